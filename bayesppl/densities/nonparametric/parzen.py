"""Parzen windows: a kernel on every training row, with a bandwidth chosen by leave-one-out likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...data import Rows
from ...errors import InputError, is_number, require_choice
from ...numerics import lane_log, log_of, scale_by_largest, sweep, vectorised_kernel
from ...storage import State, from_state
from ..base import Density, Options, Posterior
from ..capabilities import Simulates
from ..scaling import Scaling
from .bootstrap import Bootstrap
from .memorised import TILE_POINTS, MemorisedPosterior, restored_label_order, squared_distances
from .sample import StandardisedRows, entries_of, scaling_and_label_order

#: An identifier for each query and one for each training row. A query ignores the rows that share its identifier.
type LeftOut = tuple[np.ndarray, np.ndarray] | None
#: The bandwidths tried are the data's spread × 2^(step / 16). The search narrows from whole octaves.
_STEPS_PER_OCTAVE = 16
_OCTAVES = range(4, -11, -1)
#: No row costs more than about this many nats, so that one wild row cannot widen every window.
_WORST_SURPRISE = 100
GAUSSIAN, BOX, EPANECHNIKOV = range(3)


@dataclass(frozen=True, kw_only=True)
class Parzen(Density):
    """Parzen windows (a kernel density estimate) for each label, on numeric columns.

    Scoring is exact. Draws come from the Bayesian bootstrap, and the fit keeps the training rows. A subject's rows,
    like a record's copies, are left out together and share one bootstrap weight.

    Parameters
    ----------
    bandwidth : float, optional
        The Gaussian kernel's standard deviation, or the half-width of the others. By default it is chosen by
        leave-one-out likelihood, and `fit.details["bandwidth"]` gives it.
    kernel : {"gaussian", "box", "epanechnikov"}
        A product over the columns. The last two rule out a row that is far from every training row.
    scale : bool
        Measure the bandwidth in each column's standard deviations. If False, it is in the data's units.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a column holds categories.

    Examples
    --------
    >>> rows = pd.DataFrame({"x": [0.0, 1.0, 1.5, 4.0], "label": ["a", "a", "b", "b"]})
    >>> fit = bp.fit(bp.Parzen(bandwidth=1, kernel="box", scale=False), rows, "label")
    >>> np.exp(fit.predict(pd.DataFrame({"x": [0.8]})).log_density.values)
    array([[0.5 , 0.25]])
    """

    bandwidth: float | None = None
    kernel: str = "gaussian"
    scale: bool = True

    name = "parzen"
    _numeric_only = True

    def __post_init__(self) -> None:
        require_choice("kernel", self.kernel, list(SHAPES))
        require_choice("scale", self.scale, (True, False))
        if self.bandwidth is not None and not (is_number(self.bandwidth) and 1e-150 < self.bandwidth < 1e150):
            raise InputError(f"bandwidth is {self.bandwidth!r}; it must be a positive number, or None to learn it.")

    def _settings(self) -> dict[str, Any]:
        bandwidth = None if self.bandwidth is None else float(self.bandwidth)
        return {"bandwidth": bandwidth, "kernel": self.kernel, "scale": bool(self.scale)}

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        entries = entries_of(rows)
        scaling, label_order = scaling_and_label_order(rows, entries, scale=self.scale)
        return ParzenPosterior(entries, options, scaling, label_order, self.kernel, self.bandwidth)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        scaling = from_state(Scaling, state["scaling"])
        label_order = restored_label_order(state, rows)
        return ParzenPosterior(
            entries_of(rows), options, scaling, label_order, self.kernel, state["bandwidth"], state["most_groups"]
        )


class Windows:
    """A mean of product kernels. Where a row lacks a cell, that factor is the label's own estimate for the column."""

    def __init__(self, sample: StandardisedRows, label: int | None, kernel: str) -> None:
        """A label with nothing observed, like `None`, borrows everyone's rows."""
        self.shape, self.slack = SHAPES[kernel], sample.slack
        informative = ~np.isnan(sample.values).all(axis=1)
        own = informative & (sample.y == label)
        pooled = np.flatnonzero(informative) if informative.any() else np.zeros(1, np.int64)
        self.members = np.flatnonzero(own) if own.any() else np.random.default_rng(0).permutation(pooled)
        self.weights, self.mass = sample.weights_of(self.members), sample.weights[self.members].sum()
        self.points = np.ascontiguousarray(sample.values[self.members].T)
        #: For each column with missing cells, the rows that stand in for them, their values and their weights.
        self.donors: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray | None]] = {}
        for column in np.flatnonzero(np.isnan(self.points).any(axis=1)).tolist():
            at = sample.donors(label if own.any() and label is not None else -1, column)
            self.donors[column] = at, sample.values[at, column], sample.weights_of(at)

    def log_density(self, queries: np.ndarray, bandwidth: float, left_out: LeftOut = None) -> np.ndarray:
        """NaN where every row is left out."""
        terms, log_scale = self.terms(queries, bandwidth, left_out)
        return log_of(terms.sum(axis=1)) + log_scale

    def terms(self, queries: np.ndarray, bandwidth: float, left_out: LeftOut = None) -> tuple[np.ndarray, np.ndarray]:
        """(query, row) terms, and for each query the log of the factor that turns their sum into its density."""
        absent = np.zeros(queries.shape)
        for column, (at, cells, weights) in self.donors.items():
            query, slack = queries[:, [column]], self.slack[[column]]
            terms = log_windows(query, cells[None], self.shape.code, bandwidth, slack, np.zeros(query.shape))
            log_scale = _to_mean(terms, at, weights, left_out)
            # With its only donor left out, a row has no estimate for the column and so lends no density.
            absent[:, column] = np.fmax(log_of(terms.sum(axis=1)) + log_scale, -np.inf)
        if self.shape.code == GAUSSIAN and not self.donors:
            terms = squared_distances(queries, self.points, -0.5 / bandwidth**2)
        else:
            terms = log_windows(queries, self.points, self.shape.code, bandwidth, self.slack, absent)
        log_area = (~np.isnan(queries)).sum(axis=1) * np.log(self.shape.area * bandwidth)
        return terms, _to_mean(terms, self.members, self.weights, left_out) - log_area

    def simulate(self, chosen: np.ndarray, bandwidth: float, rng: np.random.Generator) -> np.ndarray:
        """A row from each of the chosen windows."""
        centres = self.points[:, chosen].T.copy()
        for column, (_, cells, weights) in self.donors.items():
            missing = np.isnan(centres[:, column])
            centres[missing, column] = rng.choice(cells, missing.sum(), p=_shares(weights))
        return centres + bandwidth * self.shape.noise(rng, centres.shape)


class ParzenPosterior(MemorisedPosterior, Simulates):
    def __init__(
        self,
        rows: Rows,
        options: Options,
        scaling: Scaling,
        label_order: np.ndarray,
        kernel: str,
        bandwidth: float | None,
        most_groups: int | None = None,
    ) -> None:
        super().__init__(rows, options, scaling, label_order, most_groups)
        self.kernel, self.tuned_on_labels = kernel, bandwidth is None
        self.bandwidth = best_bandwidth(self.sample, self._windows) if bandwidth is None else float(bandwidth)

    @cached_property
    def _windows(self) -> list[Windows]:
        return [Windows(self.sample, label, self.kernel) for label in range(self.layout.n_labels)]

    @cached_property
    def _everyone(self) -> Windows:
        return Windows(self.sample, None, self.kernel)

    @cached_property
    def _bootstraps(self) -> list[Bootstrap]:
        return self._bootstraps_of({label: windows.members for label, windows in enumerate(self._windows)})

    def _log_density(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        return np.column_stack([self._conformity(queries, label, left_out) for label in range(self.layout.n_labels)])

    def _conformity(self, queries: np.ndarray, label: int, left_out: np.ndarray | None) -> np.ndarray:
        if left_out is None:
            return self._windows[label].log_density(queries, self.bandwidth)
        units = self.sample.units
        scores = self._windows[label].log_density(queries, self.bandwidth, (units[left_out], units))
        if (alone := np.isnan(scores)).any():  # Without its only unit, a label is one with no rows.
            scores[alone] = self._everyone.log_density(queries[alone], self.bandwidth, (units[left_out[alone]], units))
        return np.fmax(scores, -np.inf)

    def _log_density_draws(self, queries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        scores = np.empty((self.layout.n_labels, len(draws), len(queries)))
        for label, (windows, bootstrap) in enumerate(zip(self._windows, self._bootstraps, strict=True)):
            terms, log_scale = windows.terms(queries, self.bandwidth)
            means = bootstrap.weighted_means(bootstrap.group_sums(terms), draws)
            scores[label] = log_of(means) + (log_scale + np.log(windows.mass))
        return scores.T

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        simulated = np.empty((len(y), len(self.scaling.used)))
        for label in np.unique(y):
            windows, at = self._windows[label], np.flatnonzero(y == label)
            shares = _shares(windows.weights)
            if draw is not None:
                bootstrap = self._bootstraps[label]
                shares = bootstrap.weights[draw, bootstrap.group_of_row] * self.sample.weights[windows.members]
            simulated[at] = windows.simulate(rng.choice(len(windows.members), len(at), p=shares), self.bandwidth, rng)
        return self.scaling.restored(simulated)

    def state(self) -> State:
        return super().state() | {"bandwidth": self.bandwidth}

    def details(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth}


@dataclass(frozen=True)
class WindowShape:
    code: int
    #: The area under the window of height 1 and bandwidth 1.
    area: float
    noise: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


SHAPES = {
    "gaussian": WindowShape(GAUSSIAN, np.sqrt(2 * np.pi), lambda rng, size: rng.standard_normal(size)),
    "box": WindowShape(BOX, 2.0, lambda rng, size: rng.uniform(-1, 1, size)),
    "epanechnikov": WindowShape(EPANECHNIKOV, 4 / 3, lambda rng, size: 2 * rng.beta(2, 2, size) - 1),
}


def _shares(weights: np.ndarray | None) -> np.ndarray | None:
    return None if weights is None else weights / weights.sum()


def _to_mean(terms: np.ndarray, rows: np.ndarray, weights: np.ndarray | None, left_out: LeftOut) -> np.ndarray:
    """Exponentiate and weight log terms in place, safely. Returns the log of the factor that makes their sum a mean."""
    kept = np.full(len(terms), float(len(rows)) if weights is None else weights.sum())
    if left_out is not None:
        ignored = left_out[0][:, None] == left_out[1][rows]
        terms[ignored] = -np.inf
        kept = kept - np.count_nonzero(ignored, axis=1) if weights is None else np.einsum("qr,r->q", ~ignored, weights)
    log_scale = scale_by_largest(terms)
    if weights is not None:
        terms *= weights
    return log_scale - np.log(np.where(kept > 0, kept, np.nan))


def best_bandwidth(sample: StandardisedRows, windows: list[Windows]) -> float:
    """The bandwidth under which each row is likeliest, given the rows of its label in other units."""
    if sample.values.shape[1] == 0:
        return 1.0
    spreads = sample.spreads()
    unit = float(np.sqrt(np.square(spreads).mean()))
    units = sample.tuning_units()
    informative = ~np.isnan(sample.values).all(axis=1)
    varied = [label for label, own in enumerate(windows) if np.ptp(units[own.members]) > 0]
    probes, weights = sample.probes(np.flatnonzero(informative & np.isin(sample.y, varied)))
    if len(probes) == 0:
        return unit / 2
    # A rounded value stands for its whole cell. Without this, ties would drive the bandwidth to zero.
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (len(probes), len(spreads)))
    queries = sample.values[probes] + jitter * np.minimum(sample.steps(), spreads)
    floor = -_WORST_SURPRISE - (~np.isnan(queries)).sum(axis=1) * (3 + np.log(unit))

    def bandwidth(step: int) -> float:
        return unit * 2 ** (step / _STEPS_PER_OCTAVE)

    @cache
    def likelihood(step: int) -> float:
        def score(part: slice) -> np.ndarray:
            at, scores = probes[part], floor[part].copy()
            for label in np.unique(sample.y[at]):
                own = sample.y[at] == label
                left_out = units[at[own]], units
                scores[own] = windows[label].log_density(queries[part][own], bandwidth(step), left_out)
            return np.maximum(scores, floor[part])

        return float((weights * sweep(score, len(probes), (), len(sample.y), progress=False)).sum())

    best = max((octave * _STEPS_PER_OCTAVE for octave in _OCTAVES), key=likelihood)
    for stride in (8, 4, 2, 1):
        best = max((best + stride, best, best - stride), key=likelihood)
    return bandwidth(best)


@vectorised_kernel
def log_windows(
    queries: np.ndarray, points: np.ndarray, shape: int, bandwidth: float, slack: np.ndarray, absent: np.ndarray
) -> np.ndarray:
    """The log of a product window of height 1, as (query, point). `points` is (column, point).

    A query's missing cell adds nothing; a point's adds `absent[query, column]`. A box reaches `slack[column]` further.
    """
    terms = np.empty((len(queries), points.shape[1]))
    inverse = 1 / bandwidth
    for start in range(0, points.shape[1], TILE_POINTS):
        for query in range(len(queries)):
            total = terms[query, start : start + TILE_POINTS]
            total[:] = 0.0
            for column in range(len(points)):
                x, cells, other = (
                    queries[query, column],
                    points[column, start : start + TILE_POINTS],
                    absent[query, column],
                )
                if np.isnan(x):
                    continue
                if shape == GAUSSIAN:
                    for i in range(len(total)):
                        u = (x - cells[i]) * inverse
                        total[i] += other if np.isnan(u) else -0.5 * u * u
                elif shape == BOX:
                    reach = bandwidth + slack[column]
                    for i in range(len(total)):
                        gap = abs(x - cells[i])
                        total[i] += other if np.isnan(gap) else 0.0 if gap <= reach else -np.inf
                else:
                    reach = bandwidth - slack[column]
                    for i in range(len(total)):
                        gap = abs(x - cells[i])
                        inside = lane_log(1 - (gap * inverse) ** 2)
                        total[i] += other if np.isnan(gap) else inside if gap < reach else -np.inf
    return terms
