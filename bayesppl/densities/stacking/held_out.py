"""Any density's scores for training rows that it did not learn from."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import special

from ...data.layout import Rows
from ...errors import UnsupportedError
from ...kernels.compiling import blocks
from ..contract import Posterior

_FOLDS = 5
_FEWEST_DRAWS = 200
_BLOCK_NUMBERS = 4_000_000
#: PSIS is trusted while at most this share of the rows have a Pareto k past ArviZ's limit.
_MOST_UNRELIABLE = 0.02


def held_out_scores(
    posterior: Posterior, rows: Rows, judged: np.ndarray, train: Callable[[Rows], Posterior]
) -> tuple[np.ndarray, str]:
    """log p(x | label) over (judged row, label), by the cheapest sound way, and that way's name."""
    # Bins or edges that the labels chose have seen every row, and would flatter the member.
    if posterior.tuned_on_labels:
        return fold_scores(rows, judged, train), "folds"
    with suppress(UnsupportedError):
        return posterior.leave_one_out(rows)[judged], "leave-one-out"
    if posterior.trace is not None and posterior.n_draws >= _FEWEST_DRAWS:
        scores, pareto_k = psis_scores(posterior, rows.take(judged))
        if np.mean(pareto_k > min(1 - 1 / np.log10(posterior.n_draws), 0.7)) <= _MOST_UNRELIABLE:
            return scores, "PSIS-LOO"
    return fold_scores(rows, judged, train), "folds"


def psis_scores(posterior: Posterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Weighting each draw by 1 / p(row | its label, θ) removes the row from θ, for every label. Also Pareto k."""
    from arviz_stats.base import array_stats

    draws = np.arange(posterior.n_draws)
    scores, pareto_k = np.empty((len(rows), rows.layout.n_labels)), np.zeros(len(rows))
    for part in blocks(len(rows), _BLOCK_NUMBERS // (len(draws) * rows.layout.n_labels)):
        per_draw = posterior.log_density_draws(rows.values[part], draws)
        own = per_draw[:, np.arange(per_draw.shape[1]), rows.y[part]].T
        # A row that every draw scores alike, such as an empty one, has no tail to smooth.
        varies = np.ptp(own, axis=1) > 1e-9
        log_weights = np.zeros(own.shape)
        if varies.any():
            with warnings.catch_warnings(action="ignore"):  # The caller judges the Pareto k values.
                log_weights[varies], pareto_k[part][varies] = array_stats.psislw(own[varies])
        scores[part] = special.logsumexp(per_draw + special.log_softmax(log_weights, axis=1).T[..., None], axis=0)
    return scores, pareto_k


def fold_scores(rows: Rows, judged: np.ndarray, train: Callable[[Rows], Posterior]) -> np.ndarray:
    """By refitting, in stratified folds."""
    order = np.random.default_rng(0).permutation(len(rows))
    fold_of = np.empty(len(rows), dtype=np.int64)
    fold_of[order[np.argsort(rows.y[order], kind="stable")]] = np.arange(len(rows)) % _FOLDS
    scores = np.empty((len(judged), rows.layout.n_labels))
    for fold in np.unique(fold_of[judged]):
        inside = fold_of[judged] == fold
        scores[inside] = train(rows.take(fold_of != fold)).log_density(rows.values[judged[inside]])
    return scores
