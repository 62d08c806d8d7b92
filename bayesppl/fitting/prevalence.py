"""Estimating the label shares of unlabelled rows."""

import numpy as np
from scipy import optimize, special

from ..errors import InputError
from ..progress import track
from .record import Record

_REPLICATES = 400


def estimate_shares(record: Record, values: np.ndarray, log_density: np.ndarray, prob: float) -> np.ndarray:
    """The shares that best explain the rows as a mixture of the class densities, and their interval: (3, label).

    The interval is a weighted likelihood bootstrap. Each replicate takes one draw of θ, exponential weights on the
    rows, and exponential pseudo-counts that stand for the Dirichlet(1) prior.
    """
    if not np.isfinite(log_density).any():
        raise InputError("There is no row that any label could have produced, so the shares cannot be estimated.")
    posterior, rng = record.posterior, np.random.default_rng(record.options.seed)
    n_rows, n_labels = log_density.shape
    best = _best_shares(log_density, np.ones(n_rows), np.ones(n_labels), np.zeros(n_labels))
    draws = np.resize(posterior.spaced_draws(_REPLICATES), _REPLICATES)
    replicates = []
    for at in track(range(_REPLICATES), "Estimating the class prior", show=record.options.progress):
        scores = posterior.log_density_draws(values, draws[at : at + 1])[0] if posterior.n_draws > 1 else log_density
        replicates.append(
            _best_shares(scores, rng.exponential(np.ones(n_rows)), rng.exponential(np.ones(n_labels)), np.log(best))
        )
    lower, upper = np.quantile(replicates, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    return np.stack([best, np.minimum(lower, best), np.maximum(upper, best)])


def _best_shares(
    log_density: np.ndarray, weight: np.ndarray, pseudo_counts: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Maximise Σᵢ wᵢ log Σₖ πₖ p(xᵢ | k) + Σₖ cₖ log πₖ, which is concave in π."""
    top = log_density.max(axis=1)
    possible = np.isfinite(top)
    likelihood, weight = np.exp(log_density[possible] - top[possible, None]), weight[possible]
    total = weight.sum() + pseudo_counts.sum()

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        log_shares = special.log_softmax(logits)
        shares = np.exp(log_shares)
        mixture = likelihood @ shares
        expected_counts = shares * ((weight / mixture) @ likelihood) + pseudo_counts
        return -(weight @ np.log(mixture) + pseudo_counts @ log_shares), total * shares - expected_counts

    bounds = [(-40, 40)] * len(start)
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-13})
    return special.softmax(found.x)
