"""Estimating the label shares of unlabelled rows."""

import numpy as np

from ..data import Design
from ..errors import InputError
from ..progress import track
from .scoring import ScoredRows
from .unexplained import check_mixture

#: 400 replicates leave 20 beyond each end of a 90% interval. `_MOST_STEPS` caps Newton's method.
_REPLICATES = 400
_MOST_STEPS = 200


def estimate_shares(rows: ScoredRows, log_density: np.ndarray, design: Design, prob: float) -> np.ndarray:
    """The shares that best explain the rows as a mixture of the class densities, and their interval: (3, label).

    The interval is a weighted likelihood bootstrap. Each replicate takes one draw of θ, exponential weights on the
    subjects and the stretches of time, and exponential pseudo-counts that stand for the Dirichlet(1) prior.
    """
    if not np.isfinite(log_density).any():
        raise InputError("There is no row that any label could have produced, so the shares cannot be estimated.")
    record = rows.record
    posterior, rng = record.posterior, np.random.default_rng(record.options.seed)
    n_rows, n_labels = log_density.shape
    subjects, headcount = np.arange(n_rows) if design.clusters is None else design.clusters, design.headcount(n_rows)
    best = _best_shares(log_density, headcount, np.ones(n_labels), np.full(n_labels, 1 / n_labels))
    check_mixture(record, rows.values, design, best)
    draws = np.resize(posterior.spaced_draws(_REPLICATES), _REPLICATES)
    replicates, scorer = [], rows.plain_scorer()
    for at in track(range(_REPLICATES), "Estimating the class prior", show=record.options.progress):
        scores = log_density
        if posterior.n_draws > 1:
            scores = scorer.score(np.arange(n_rows), draws[at : at + 1])[0]
        weight = headcount * rng.exponential(np.ones(subjects.max() + 1))[subjects]
        if (stretches := design.shared_stretches) is not None:
            weight *= rng.exponential(np.ones(stretches.max() + 1))[stretches]
        replicates.append(_best_shares(scores, weight, rng.exponential(np.ones(n_labels)), best))
    lower, upper = np.quantile(replicates, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return np.stack([best, np.minimum(lower, best), np.maximum(upper, best)])


def _best_shares(
    log_density: np.ndarray, weight: np.ndarray, pseudo_counts: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Maximise Σᵢ wᵢ log Σₖ πₖ p(xᵢ | k) + Σₖ cₖ log πₖ, which is concave, by Newton's method.

    Subtracting (Σw + Σc) Σπ makes the free maximum sum to 1, so only positivity needs care.
    """
    top = log_density.max(axis=1)
    possible = np.isfinite(top)
    likelihood, weight = np.exp(log_density[possible] - top[possible, None]), weight[possible]
    total, shares = weight.sum() + pseudo_counts.sum(), start
    for _ in range(_MOST_STEPS):
        # In units of each share, so that a tiny one does not spoil the conditioning.
        membership = likelihood * shares / (likelihood @ shares)[:, None]
        gradient = weight @ membership + pseudo_counts - total * shares
        step = np.linalg.solve((membership.T * weight) @ membership + np.diag(pseudo_counts), gradient)
        shares = shares * (1 + step * min(1.0, 0.9 / max(-step.min(), 0.9)))
        if gradient @ step < 1e-12 and np.abs(step).max() < 1e-3:
            break
    return shares / shares.sum()
