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

_STRENGTHS = np.geomspace(1, 1e6, 121)
_MOST_PER_COLUMN = 10.0


def _log_evidence(scatter: np.ndarray, dof: float, whitener: np.ndarray) -> np.ndarray:
    """log p(scatter | m) for every strength, up to a constant; `whitener` is the target's."""
    width, m = len(scatter), _STRENGTHS[:, None]
    eigenvalues = np.maximum(np.linalg.eigvalsh(whitener @ scatter @ whitener.T), 0)
    nu = m + width + 1
    gammas = -special.betaln((nu - np.arange(width)) / 2, dof / 2)
    return (gammas - dof / 2 * np.log(m) - (nu + dof) / 2 * np.log1p(eigenvalues / m)).sum(axis=1)


def _strength(scatters: np.ndarray, dofs: np.ndarray, targets: np.ndarray, penalty: np.ndarray | float = 0) -> float:
    """The posterior geometric mean of m, which unlike the best m moves smoothly with the data."""
    log_weight = -0.5 * np.log(_STRENGTHS) - penalty
    for scatter, dof, whitener in zip(scatters, dofs, whitener_of(targets), strict=True):
        if dof > 0:
            log_weight = log_weight + _log_evidence(scatter, dof, whitener)
    return float(np.exp(special.softmax(log_weight) @ np.log(_STRENGTHS)))


def _pooling_penalty(dofs: np.ndarray, to_diagonal: float, width: int) -> np.ndarray:
    """Laplace's term for integrating the pooled target out. Without it, a large label rewards m for matching itself."""
    nu = _STRENGTHS[:, None] + width + 1
    information = to_diagonal + width + 1 + (nu * dofs / (nu + dofs)).sum(axis=1)
    return width * (width + 1) / 4 * np.log(information)


def _prior(
    columns: np.ndarray, like: Scatter, moments: Moments, targets: np.ndarray, strength: float, covariances: np.ndarray
) -> CorrelatedNormals:
    # Wide enough to reach the farthest label, so that the mean's prior adds under one row's worth of covariance.
    farthest = np.square(whitener_of(covariances) @ moments.offset[..., None]).sum(axis=1).max()
    dof = strength + len(columns) + 1
    return CorrelatedNormals.prior(columns, like, moments.centre, 1 / (1 + farthest), strength * targets, dof)


def default_prior(
    columns: np.ndarray, complete: Scatter, fragments: Fragments, moments: Moments
) -> tuple[CorrelatedNormals, dict[str, float]]:
    """The prior, and its strengths by the names that `details` shows."""
    shared, diagonal = len(complete.scatter) == 1, np.diag(moments.pooled_variance())[None]
    widths = np.ones((1, len(columns))) if shared else np.sqrt(moments.narrowing())
    narrowed = widths[:, :, None] * widths[:, None, :]
    rows = complete
    if len(fragments.y):
        first = _prior(columns, complete, moments, diagonal * narrowed, len(columns), diagonal * narrowed)
        rows = completed(first, complete, fragments, moments)
    # Filled-in cells are no evidence, so each scatter is scaled back to the rows that it rests on.
    share = effective_counts(complete, fragments) / np.maximum(rows.by_group(rows.count), 1)
    scatters, dofs = rows.scatter * share[:, None, None], rows.by_group(np.maximum(rows.count - 1, 0)) * share

    to_diagonal = _strength(scatters.sum(axis=0, keepdims=True), dofs.sum(keepdims=True), diagonal)
    # The targets come from these same rows, so without caps the posterior would claim to know more than they tell.
    to_diagonal = min(to_diagonal, _MOST_PER_COLUMN * len(columns))
    pooled_rows = float(dofs.sum() + to_diagonal)
    pooled = (scatters.sum(axis=0) + to_diagonal * diagonal) / pooled_rows
    if shared:
        return _prior(columns, rows, moments, diagonal, to_diagonal, pooled), {"shrinkage_to_diagonal": to_diagonal}
    # The evidence assumes normal rows. Heavy tails make a label's scatter noisier, and also make noise in it cost more.
    heaviness = float(np.average(moments.heaviness(), weights=moments.count))
    to_pooled = _strength(scatters, dofs, pooled * narrowed, _pooling_penalty(dofs, to_diagonal, len(columns)))
    to_pooled = min(heaviness**2 * to_pooled, pooled_rows)
    prior = _prior(columns, rows, moments, pooled * narrowed, to_pooled, pooled * narrowed)
    borrowed = widths * np.sqrt(to_pooled / pooled_rows)
    return replace(prior, borrowed=borrowed), {"shrinkage_to_pooled": to_pooled, "shrinkage_to_diagonal": to_diagonal}
