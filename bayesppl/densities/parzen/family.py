"""The Parzen family and its posterior."""

import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...data.layout import Layout, Rows
from ...errors import InputError, require_choice
from ...kernels.bayes_formula import log_of
from ..contract import Density, Options, Posterior, State
from ..free_form.bootstrap import Bootstrap
from ..free_form.memorised import MemorisedPosterior
from ..free_form.scaling import Scaling
from .bandwidth import best_bandwidth
from .windows import SHAPES, Windows


@dataclass(frozen=True, kw_only=True)
class Parzen(Density):
    """Parzen windows (a kernel density estimate) for each label, on numeric columns.

    Scoring is exact. Draws come from the Bayesian bootstrap, and the fit keeps the training rows.

    Parameters
    ----------
    bandwidth : float, optional
        The Gaussian kernel's standard deviation, or the half-width of the others. By default it is chosen by
        leave-one-out likelihood, and `fit.details["bandwidth"]` gives it.
    kernel : {"gaussian", "box", "epanechnikov"}
        A product over the columns. The last two rule out a row that is far from every training row.
    scale : bool
        Measure the bandwidth in each column's standard deviations. If False, it is in the data's units.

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
    _has_model = False
    _numeric_only = True

    def __post_init__(self) -> None:
        require_choice("kernel", self.kernel, list(SHAPES))
        require_choice("scale", self.scale, (True, False))
        number = isinstance(self.bandwidth, numbers.Real) and not isinstance(self.bandwidth, bool)
        if self.bandwidth is not None and not (number and 1e-150 < self.bandwidth < 1e150):
            raise InputError(f"bandwidth is {self.bandwidth!r}; it must be a positive number, or None to learn it.")

    def _settings(self) -> dict[str, Any]:
        bandwidth = None if self.bandwidth is None else float(self.bandwidth)
        return {"bandwidth": bandwidth, "kernel": self.kernel, "scale": bool(self.scale)}

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        return ParzenPosterior(rows, options, Scaling.of(rows.values, scale=self.scale), self.kernel, self.bandwidth)

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        assert rows is not None
        scaling = Scaling(**state["scaling"])
        return ParzenPosterior(rows, options, scaling, self.kernel, state["bandwidth"], state["most_groups"])


class ParzenPosterior(MemorisedPosterior):
    def __init__(
        self,
        rows: Rows,
        options: Options,
        scaling: Scaling,
        kernel: str,
        bandwidth: float | None,
        most_groups: int | None = None,
    ) -> None:
        super().__init__(rows, options, scaling, most_groups)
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
        return [self._bootstrap(label, len(windows.members)) for label, windows in enumerate(self._windows)]

    def _log_density(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray:
        return np.column_stack([self._conformity(queries, label, left_out) for label in range(self.layout.n_labels)])

    def _conformity(self, queries: np.ndarray, label: int, left_out: np.ndarray | None) -> np.ndarray:
        if left_out is None:
            return self._windows[label].log_density(queries, self.bandwidth)
        positions = np.arange(len(self.rows))
        scores = self._windows[label].log_density(queries, self.bandwidth, (left_out, positions))
        if (alone := np.isnan(scores)).any():  # Without its only row, a label is one with no rows.
            scores[alone] = self._everyone.log_density(queries[alone], self.bandwidth, (left_out[alone], positions))
        return np.fmax(scores, -np.inf)

    def _log_density_draws(self, queries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        scores = np.empty((self.layout.n_labels, len(draws), len(queries)))
        for label, (windows, bootstrap) in enumerate(zip(self._windows, self._bootstraps, strict=True)):
            terms, log_scale = windows.terms(queries, self.bandwidth)
            means = bootstrap.weighted_means(np.add.reduceat(terms, bootstrap.starts, axis=1), draws)
            scores[label] = log_of(means) + (log_scale + np.log(len(windows.members)))
        return scores.T

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        simulated = np.empty((len(y), len(self.scaling.used)))
        for label in np.unique(y):
            windows, at, weights = self._windows[label], np.flatnonzero(y == label), None
            if draw is not None:
                weights = self._bootstraps[label].weights[draw, self._bootstraps[label].group_of_row]
            simulated[at] = windows.simulate(rng.choice(len(windows.members), len(at), p=weights), self.bandwidth, rng)
        return self.scaling.restored(simulated)

    def state(self) -> State:
        return super().state() | self.details()

    def details(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth}
