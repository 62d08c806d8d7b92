"""The default prior of a correlated Gaussian, chosen from the statistics.

The pooled covariance shrinks towards its diagonal, and each label's towards the pooled one. A strength m is the
number of rows that the target counts as: Σ ~ inverse Wishart(m + d + 1, m × target), whose mean is the target.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from ..factors.moments import Moments
from .correlated import CorrelatedNormals, whitener_of
from .learning import completed, effective_counts
from .statistics import Fragments, Scatter

_STRENGTHS = np.geomspace(1, 1e6, 241)


def _log_evidence(scatter: np.ndarray, dof: float, whitener: np.ndarray) -> np.ndarray:
    """log p(scatter | m) for every strength, up to a constant; `whitener` is the target's."""
    width, m = len(scatter), _STRENGTHS[:, None]
    eigenvalues = np.maximum(np.linalg.eigvalsh(whitener @ scatter @ whitener.T), 0)
    nu = m + width + 1
    gammas = -special.betaln((nu - np.arange(width)) / 2, dof / 2)
    return (gammas - dof / 2 * np.log(m) - (nu + dof) / 2 * np.log1p(eigenvalues / m)).sum(axis=1)


def _strength(scatters: np.ndarray, dofs: np.ndarray, target: np.ndarray) -> float:
    """The posterior geometric mean of m. Unlike the best m, it moves smoothly with the data, even where they say little."""
    whitener = whitener_of(target)
    log_weight = -0.5 * np.log(_STRENGTHS)
    for scatter, dof in zip(scatters[dofs > 0], dofs[dofs > 0], strict=True):
        log_weight = log_weight + _log_evidence(scatter, dof, whitener)
    return float(np.exp(special.softmax(log_weight) @ np.log(_STRENGTHS)))


def _prior(
    columns: np.ndarray, like: Scatter, moments: Moments, target: np.ndarray, strength: float, metric: np.ndarray
) -> CorrelatedNormals:
    # Wide enough to reach the farthest label, so that the mean's prior adds under one row's worth of covariance.
    mean_count = 1 / (1 + np.square(moments.offset @ whitener_of(metric).T).sum(axis=1).max())
    return CorrelatedNormals.prior(
        columns, like, moments.centre, mean_count, strength * target, strength + len(columns) + 1
    )


def default_prior(
    columns: np.ndarray, complete: Scatter, fragments: Fragments, moments: Moments
) -> tuple[CorrelatedNormals, dict[str, float]]:
    """The prior, and its strengths by the names that `details` shows."""
    diagonal = np.diag(moments.pooled_variance())
    rows = completed(_prior(columns, complete, moments, diagonal, len(columns), diagonal), complete, fragments, moments)
    # Filled-in cells are no evidence, so each scatter is scaled back to the rows that it rests on.
    share = effective_counts(complete, fragments) / np.maximum(rows.by_group(rows.count), 1)
    scatters, dofs = rows.scatter * share[:, None, None], rows.by_group(np.maximum(rows.count - 1, 0)) * share

    to_diagonal = _strength(scatters.sum(axis=0)[None], dofs.sum(keepdims=True), diagonal)
    pooled = (scatters.sum(axis=0) + to_diagonal * diagonal) / (dofs.sum() + to_diagonal)
    if len(scatters) == 1:
        return _prior(columns, rows, moments, diagonal, to_diagonal, pooled), {"shrinkage_to_diagonal": to_diagonal}
    to_pooled = _strength(scatters, dofs, pooled)
    prior = replace(
        _prior(columns, rows, moments, pooled, to_pooled, pooled), borrowed=to_pooled / (dofs.sum() + to_diagonal)
    )
    return prior, {"shrinkage_to_pooled": to_pooled, "shrinkage_to_diagonal": to_diagonal}
