"""From statistics to a correlated Gaussian's default prior, posterior or plug-in estimate.

Incomplete rows are handled by EM, which `Auto`'s members share. In the default prior, the pooled covariance shrinks
towards its diagonal, and each label's towards the pooled one. A strength m is the number of rows that the target counts
as: Σ ~ inverse Wishart(m + d + 1, m × target), whose mean is the target.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ...data import Layout
from ...notices import ApproximationWarning, Notice, notify
from ...numerics import complete_residuals
from ...wording import listed
from ..conjugate import Moments, flatters_leave_one_out, ratio, singular, strength_of_means
from .correlated import CorrelatedNormals, whitener_of
from .statistics import IncompleteRows, Scatter, outer_sums

#: EM stops after so many steps, and a plug-in whose last step was over `_UNSETTLED` gets a notice.
_MOST_STEPS = 1000
#: EM stops at a step this small, in standard deviations. A plug-in is an exactly defined number, so it goes further.
_POSTERIOR_TOLERANCE = 1e-7
_PLUG_IN_TOLERANCE = 1e-10
_UNSETTLED = 1e-5
#: A correlation matrix with a smaller eigenvalue is singular but for rounding.
_LEAST_EIGENVALUE = 1e-11

#: Means (label, column) and covariances (group, column, column).
type MeansAndCovariances = tuple[np.ndarray, np.ndarray]
#: The grid over which a prior's strength is averaged: 20 points a decade, from one row to practically endless.
_STRENGTHS = np.geomspace(1, 1e6, 121)
#: The diagonal counts as at most so many rows for each column. It is a matter of judgement.
_MOST_PER_COLUMN = 10.0


@dataclass(frozen=True)
class UnsettledEstimate(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"So many cells are missing that the plug-in estimate had not settled after {_MOST_STEPS:,} EM steps, and "
            'may be singular. Use estimate="posterior", or leave out the emptiest columns.'
        )


def _expected(complete: Scatter, incomplete: IncompleteRows, guess: MeansAndCovariances) -> Scatter:
    """The moments that all the rows are expected to have, were their missing cells known."""
    mean, whitener = guess[0], whitener_of(guess[1])
    precision = np.broadcast_to(whitener.mT @ whitener, complete.scatter.shape)
    count, total, scatter = np.zeros(len(mean)), np.zeros(mean.shape), np.zeros(complete.scatter.shape)
    edges = np.searchsorted(incomplete.y, np.arange(len(mean) + 1))
    for label in np.flatnonzero(np.diff(edges)):
        rows, group = slice(*edges[label : label + 2]), label % len(scatter)
        counts = incomplete.count[rows]
        residuals = np.ascontiguousarray(incomplete.points[rows] - (counts > 0)[:, None] * mean[label])
        complete_residuals(residuals, counts, precision[group].copy(), scatter[group])
        count[label], total[label] = counts.sum(), counts @ residuals
        residuals *= np.sqrt(np.where(counts > 0, counts, 1))[:, None]
        scatter[group] += residuals.T @ residuals
    step = ratio(total, count[:, None])
    scatter -= outer_sums(np.sqrt(count)[:, None] * step, len(scatter))
    return complete.merged(Scatter(count, mean + step, scatter))


def expectation_maximisation(
    complete: Scatter,
    incomplete: IncompleteRows,
    guess: MeansAndCovariances,
    maximise: Callable[[Scatter], MeansAndCovariances],
    tolerance: float = 0.0,
    most_steps: int = _MOST_STEPS,
) -> tuple[Scatter, float]:
    """The expected moments when the steps end, and the size of the last step in standard deviations."""
    rows, change = complete, 0.0
    # A mean far from zero cannot settle more finely than it is rounded.
    rounding = 4 * np.spacing(np.abs(guess[0]).max(axis=0))
    for _ in range(most_steps if len(incomplete.y) else 0):
        rows = _expected(complete, incomplete, guess)
        (mean, covariance), guess = guess, maximise(rows)
        sd = np.sqrt(np.einsum("gii->gi", covariance))
        moved = np.abs(guess[1] - covariance) / (sd[:, :, None] * sd[:, None, :])
        change = max((np.abs(guess[0] - mean) / sd).max(), moved.max()) - (rounding / sd).max()
        if change < tolerance:
            break
    return rows, change


def _first_guess(moments: Moments, mean: np.ndarray, variance: np.ndarray) -> MeansAndCovariances:
    covariances = np.atleast_2d(variance)[..., None] * np.eye(variance.shape[-1])
    return np.where(moments.count > 0, moments.mean, mean), covariances


def effective_counts(complete: Scatter, incomplete: IncompleteRows) -> np.ndarray:
    """How many rows each group's covariance rests on: the geometric mean, over pairs of columns, of those with both."""
    count = complete.by_group(complete.count)
    for group in np.unique(incomplete.y % len(count)):
        rows = incomplete.y % len(count) == group
        observed = ~np.isnan(incomplete.points[rows])
        count[group] = np.expm1(np.log1p(count[group] + (observed.T * incomplete.count[rows]) @ observed).mean())
    return count


def completed(prior: CorrelatedNormals, complete: Scatter, incomplete: IncompleteRows, moments: Moments) -> Scatter:
    """The rows' expected moments under the posterior mean of the parameters."""

    def maximise(rows: Scatter) -> MeansAndCovariances:
        posterior = prior.updated(rows)
        return posterior.mean, posterior.scale / (_strength(prior) + rows.by_group(rows.count))[:, None, None]

    squares = complete.by_group(moments.squares) + np.einsum("gii->gi", prior.scale)
    variance = squares / (complete.by_group(moments.count) + _strength(prior)[:, None])
    guess = _first_guess(moments, prior.mean, variance)
    return expectation_maximisation(complete, incomplete, guess, maximise, _POSTERIOR_TOLERANCE)[0]


def _strength(prior: CorrelatedNormals) -> np.ndarray:
    """How many rows the prior counts as in the posterior mean of each group's Σ."""
    return np.maximum(prior.dof - len(prior.columns) - 1, 1.0)


def correlated_posterior(
    prior: CorrelatedNormals, complete: Scatter, incomplete: IncompleteRows, moments: Moments
) -> CorrelatedNormals:
    """Exact for complete rows. Otherwise centred by EM, and as certain as the cells that were observed allow."""
    rows = completed(prior, complete, incomplete, moments)
    filled = prior.updated(rows)
    if not np.isnan(incomplete.points).any():
        return filled
    count = effective_counts(complete, incomplete)
    share = (_strength(prior) + count) / (_strength(prior) + rows.by_group(rows.count))
    mean_count, scale = prior.mean_count + moments.count, filled.scale * share[:, None, None]
    return replace(filled, mean_count=mean_count, scale=scale, dof=prior.dof + count, exact=False)


def correlated_plug_in(
    columns: np.ndarray, complete: Scatter, incomplete: IncompleteRows, moments: Moments, layout: Layout, estimate: str
) -> CorrelatedNormals:
    every_name = layout.names
    names = [every_name[at] for at in columns]

    def scatters(rows: Scatter) -> tuple[np.ndarray, np.ndarray]:
        """A label without rows has no share, and borrows the others' figures."""
        count = rows.by_group(rows.count)
        for group in np.flatnonzero(count):
            if why := _why_singular(rows.scatter[group], count[group], moments, names):
                raise singular(list(layout.labels) if len(count) == 1 else [layout.labels[group]], why)
        mean = np.where(rows.count[:, None] > 0, rows.mean, moments.centre)
        return mean, np.where(count[:, None, None] > 0, rows.scatter, rows.scatter.sum(axis=0))

    def divisor(rows: Scatter, lost: bool) -> np.ndarray:
        dof = rows.by_group(rows.count - lost * (rows.count > 0))
        return np.where(dof > 0, dof, dof.sum())

    def maximise(rows: Scatter) -> MeansAndCovariances:
        mean, scatter = scatters(rows)
        return mean, scatter / divisor(rows, False)[:, None, None]

    guess = _first_guess(moments, moments.centre, moments.pooled_variance())
    rows, change = expectation_maximisation(complete, incomplete, guess, maximise, _PLUG_IN_TOLERANCE)
    mean, scatter = scatters(rows)
    if change > _UNSETTLED:
        notify(UnsettledEstimate())
    exact = not np.isnan(incomplete.points).any()
    return CorrelatedNormals(
        columns, True, mean, moments.count, scatter, divisor(rows, estimate == "unbiased"), exact=exact
    )


def _why_singular(scatter: np.ndarray, count: float, moments: Moments, names: list[str]) -> str | None:
    sd = np.sqrt(np.maximum(np.diag(scatter), 0))
    if count <= len(names):
        return f"{count:,.0f} rows are too few for {len(names):,} columns"
    if len(flat := np.flatnonzero(sd <= np.sqrt(count) * np.spacing(np.abs(moments.mean).max(axis=0)))):
        return f"column {names[flat[0]]!r} does not vary in its {count:,.0f} rows"
    values, vectors = np.linalg.eigh(scatter / np.outer(sd, sd))
    if values[0] > _LEAST_EIGENVALUE:
        return None
    involved = [name for name, weight in zip(names, vectors[:, 0], strict=True) if abs(weight) > 1e-3]
    return f"the columns {listed(involved)} are collinear in its {count:,.0f} rows"


def _log_evidence(scatter: np.ndarray, dof: float, whitener: np.ndarray) -> np.ndarray:
    """log p(scatter | m) for every strength, up to a constant; `whitener` is the target's."""
    width, m = len(scatter), _STRENGTHS[:, None]
    eigenvalues = np.maximum(np.linalg.eigvalsh(whitener @ scatter @ whitener.T), 0)
    nu = m + width + 1
    gammas = -special.betaln((nu - np.arange(width)) / 2, dof / 2)
    return (gammas - dof / 2 * np.log(m) - (nu + dof) / 2 * np.log1p(eigenvalues / m)).sum(axis=1)


def _posterior_strength(
    scatters: np.ndarray, dofs: np.ndarray, targets: np.ndarray, penalty: np.ndarray | float = 0
) -> float:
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


def _reaching_prior(
    columns: np.ndarray,
    like: Scatter,
    moments: Moments,
    scales: np.ndarray,
    strengths: np.ndarray | float,
    covariances: np.ndarray,
) -> CorrelatedNormals:
    """`scales` are the targets times their `strengths`, and the labels' distances are measured by `covariances`."""
    squared_offsets = np.square(np.matvec(whitener_of(covariances), moments.offset))
    of_means = strength_of_means(moments, squared_offsets)
    # Wide enough to reach the farthest label, so that the mean's prior adds under one row's worth of covariance.
    mean_count = 1 / (1 + squared_offsets.sum(axis=1).max()) + of_means
    prior = CorrelatedNormals.prior(columns, like, moments.centre, mean_count, scales, strengths + len(columns) + 1)
    return replace(prior, tuned_on_labels=flatters_leave_one_out(moments, of_means))


def default_prior(
    columns: np.ndarray, complete: Scatter, incomplete: IncompleteRows, moments: Moments
) -> tuple[CorrelatedNormals, dict[str, float]]:
    """The prior, and its strengths by the names that `details` shows."""
    shared, diagonal = len(complete.scatter) == 1, np.diag(moments.pooled_variance())[None]
    widths = np.ones((1, len(columns))) if shared else np.sqrt(moments.narrowing())
    narrowed = widths[:, :, None] * widths[:, None, :]
    rows = complete
    if len(incomplete.y):
        targets = diagonal * narrowed
        first = _reaching_prior(columns, complete, moments, len(columns) * targets, len(columns), targets)
        rows = completed(first, complete, incomplete, moments)
    # Filled-in cells are no evidence, so each scatter is scaled back to the rows that it rests on.
    share = effective_counts(complete, incomplete) / np.maximum(rows.by_group(rows.count), 1)
    scatters, dofs = rows.scatter * share[:, None, None], rows.by_group(np.maximum(rows.count - 1, 0)) * share

    to_diagonal = _posterior_strength(scatters.sum(axis=0, keepdims=True), dofs.sum(keepdims=True), diagonal)
    # The targets come from these same rows, so without caps the posterior would claim to know more than they tell.
    to_diagonal = min(to_diagonal, _MOST_PER_COLUMN * len(columns))
    pooled_rows = float(dofs.sum() + to_diagonal)
    pooled = (scatters.sum(axis=0) + to_diagonal * diagonal) / pooled_rows
    if shared:
        prior = _reaching_prior(columns, rows, moments, to_diagonal * diagonal, to_diagonal, pooled)
        return prior, {"shrinkage_to_diagonal": to_diagonal}
    # The evidence assumes normal rows. Heavy tails make a label's scatter noisier, and also make noise in it cost more.
    heaviness = float(np.average(moments.heaviness(), weights=moments.count))
    to_pooled = _posterior_strength(
        scatters, dofs, pooled * narrowed, _pooling_penalty(dofs, to_diagonal, len(columns))
    )
    to_pooled = min(heaviness**2 * to_pooled, pooled_rows)
    # A label's own rows are in the pooled covariance too. Left in its target, they would count twice and narrow its
    # posterior. So it borrows the other rows alone, each at the share of a row that gives the same posterior mean.
    lent = to_pooled / (to_pooled + pooled_rows)
    others = (pooled * pooled_rows - scatters) * narrowed
    prior = _reaching_prior(columns, rows, moments, lent * others, lent * (pooled_rows - dofs), pooled * narrowed)
    borrowed = widths * np.sqrt(lent)
    return replace(prior, borrowed=borrowed), {"shrinkage_to_pooled": to_pooled, "shrinkage_to_diagonal": to_diagonal}
