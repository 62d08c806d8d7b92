"""From statistics to a correlated Gaussian's posterior or plug-in, by EM where some rows are incomplete."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...data.layout import Layout
from ...errors import listed, warn
from ...kernels.mahalanobis import complete_residuals
from ..factors.factor import singular
from ..factors.moments import Moments, ratio
from .correlated import CorrelatedNormals, whitener_of
from .statistics import Fragments, Scatter, outer_sums

_MOST_STEPS = 1000
#: Steps of EM, in standard deviations. A posterior is approximate anyway, while a plug-in is a defined number.
_POSTERIOR_TOLERANCE = 1e-7
_PLUG_IN_TOLERANCE = 1e-10
_UNSETTLED = 1e-5
_LEAST_EIGENVALUE = 1e-11

#: Means (label, column) and covariances (group, column, column).
type Guess = tuple[np.ndarray, np.ndarray]


def expected(complete: Scatter, fragments: Fragments, guess: Guess) -> Scatter:
    """The moments that all the rows are expected to have, were their missing cells known."""
    if not len(fragments.y):
        return complete
    mean, whitener = guess[0], whitener_of(guess[1])
    precision = np.broadcast_to(whitener.mT @ whitener, complete.scatter.shape)
    count, total, scatter = np.zeros(len(mean)), np.zeros(mean.shape), np.zeros(complete.scatter.shape)
    edges = np.searchsorted(fragments.y, np.arange(len(mean) + 1))
    for label in np.flatnonzero(np.diff(edges)):
        rows, group = slice(*edges[label : label + 2]), label % len(scatter)
        counts = fragments.count[rows]
        residuals = np.ascontiguousarray(fragments.points[rows] - (counts > 0)[:, None] * mean[label])
        complete_residuals(residuals, counts, precision[group].copy(), scatter[group])
        count[label], total[label] = counts.sum(), counts @ residuals
        residuals *= np.sqrt(np.maximum(counts, 1))[:, None]
        scatter[group] += residuals.T @ residuals
    step = ratio(total, count[:, None])
    scatter -= outer_sums(np.sqrt(count)[:, None] * step, len(scatter))
    return complete.merged(Scatter(count, mean + step, scatter))


def _settled(
    complete: Scatter,
    fragments: Fragments,
    moments: Moments,
    guess: Guess,
    maximise: Callable[[Scatter], Guess],
    tolerance: float,
) -> tuple[Scatter, float]:
    """The expected moments at EM's fixed point, and the size of the last step."""
    rows, change = complete, 0.0
    # A mean far from zero cannot settle more finely than it is rounded.
    rounding = 4 * np.spacing(np.abs(moments.mean).max(axis=0))
    for _ in range(_MOST_STEPS if len(fragments.y) else 0):
        rows = expected(complete, fragments, guess)
        (mean, covariance), guess = guess, maximise(rows)
        sd = np.sqrt(np.einsum("gii->gi", covariance))
        moved = np.abs(guess[1] - covariance) / (sd[:, :, None] * sd[:, None, :])
        change = max((np.abs(guess[0] - mean) / sd).max(), moved.max()) - (rounding / sd).max()
        if change < tolerance:
            break
    return rows, change


def _first_guess(moments: Moments, mean: np.ndarray, variance: np.ndarray) -> Guess:
    return np.where(moments.count > 0, moments.mean, mean), np.atleast_2d(variance)[..., None] * np.eye(
        variance.shape[-1]
    )


def effective_counts(complete: Scatter, fragments: Fragments) -> np.ndarray:
    """How many rows each group's covariance rests on: the geometric mean, over pairs of columns, of those with both."""
    count = complete.by_group(complete.count)
    for group in np.unique(fragments.y % len(count)):
        rows = fragments.y % len(count) == group
        observed = ~np.isnan(fragments.points[rows])
        count[group] = np.expm1(np.log1p(count[group] + (observed.T * fragments.count[rows]) @ observed).mean())
    return count


def completed(prior: CorrelatedNormals, complete: Scatter, fragments: Fragments, moments: Moments) -> Scatter:
    """The rows' expected moments under the posterior mean of the parameters."""

    def maximise(rows: Scatter) -> Guess:
        posterior = prior.updated(rows)
        return posterior.mean, posterior.scale / (_strength(prior) + rows.by_group(rows.count))[:, None, None]

    squares = complete.by_group(moments.squares) + np.einsum("gii->gi", prior.scale)
    variance = squares / (complete.by_group(moments.count) + _strength(prior))
    return _settled(
        complete, fragments, moments, _first_guess(moments, prior.mean, variance), maximise, _POSTERIOR_TOLERANCE
    )[0]


def _strength(prior: CorrelatedNormals) -> float:
    """How many rows the prior counts as in the posterior mean of Σ."""
    return max(prior.dof[0] - len(prior.columns) - 1, 1.0)


def posterior(prior: CorrelatedNormals, complete: Scatter, fragments: Fragments, moments: Moments) -> CorrelatedNormals:
    """Exact for complete rows. Otherwise centred by EM, and as certain as the cells that were observed allow."""
    rows = completed(prior, complete, fragments, moments)
    filled = prior.updated(rows)
    if not np.isnan(fragments.points).any():
        return filled
    count = effective_counts(complete, fragments)
    share = (_strength(prior) + count) / (_strength(prior) + rows.by_group(rows.count))
    return replace(
        filled,
        mean_count=prior.mean_count + moments.count,
        scale=filled.scale * share[:, None, None],
        dof=prior.dof + count,
        exact=False,
    )


def plug_in(
    columns: np.ndarray, complete: Scatter, fragments: Fragments, moments: Moments, layout: Layout, estimate: str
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

    def maximise(rows: Scatter) -> Guess:
        mean, scatter = scatters(rows)
        return mean, scatter / divisor(rows, False)[:, None, None]

    guess = _first_guess(moments, moments.centre, moments.pooled_variance())
    rows, change = _settled(complete, fragments, moments, guess, maximise, _PLUG_IN_TOLERANCE)
    mean, scatter = scatters(rows)
    if change > _UNSETTLED:
        warn(
            f"So many cells are missing that the plug-in estimate had not settled after {_MOST_STEPS:,} EM steps, and "
            'may be singular. Use estimate="posterior", or leave out the emptiest columns.'
        )
    exact = not np.isnan(fragments.points).any()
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
