"""The windows of one label, in standardised units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...kernels import neighbours
from ...kernels.bayes_formula import log_of
from ...kernels.lanes import scale_by_largest
from ..free_form.sample import Sample

#: For each query, the rows to ignore: (a number for each query, a number for each row of the sample) that match.
type LeftOut = tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True)
class Shape:
    code: int
    #: The area under the window of height 1 and bandwidth 1.
    area: float
    noise: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


SHAPES = {
    "gaussian": Shape(neighbours.GAUSSIAN, np.sqrt(2 * np.pi), lambda rng, size: rng.standard_normal(size)),
    "box": Shape(neighbours.BOX, 2.0, lambda rng, size: rng.uniform(-1, 1, size)),
    "epanechnikov": Shape(neighbours.EPANECHNIKOV, 4 / 3, lambda rng, size: 2 * rng.beta(2, 2, size) - 1),
}


class Windows:
    """A mean of product kernels. Where a row lacks a cell, that factor is the label's own estimate for the column."""

    def __init__(self, sample: Sample, label: int | None, kernel: str) -> None:
        """A label with nothing observed, like `None`, borrows everyone's rows."""
        self.shape, self.slack = SHAPES[kernel], sample.slack
        informative = ~np.isnan(sample.values).all(axis=1)
        own = informative & (sample.y == label)
        pooled = np.flatnonzero(informative) if informative.any() else np.zeros(1, np.int64)
        self.members = np.flatnonzero(own) if own.any() else np.random.default_rng(0).permutation(pooled)
        self.points = np.ascontiguousarray(sample.values[self.members].T)
        #: For each column with missing cells, the rows that stand in for them and their values.
        self.donors: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for column in np.flatnonzero(np.isnan(self.points).any(axis=1)).tolist():
            at = sample.donors(label if own.any() and label is not None else -1, column)
            self.donors[column] = at, sample.values[at, column]

    def log_density(self, queries: np.ndarray, bandwidth: float, left_out: LeftOut = None) -> np.ndarray:
        """NaN where every row is left out."""
        terms, log_scale = self.terms(queries, bandwidth, left_out)
        return log_of(terms.sum(axis=1)) + log_scale

    def terms(self, queries: np.ndarray, bandwidth: float, left_out: LeftOut = None) -> tuple[np.ndarray, np.ndarray]:
        """(query, row) terms, and for each query the log of the factor that turns their sum into its density."""
        absent = np.zeros(queries.shape)
        for column, (at, cells) in self.donors.items():
            query, slack = queries[:, [column]], self.slack[[column]]
            terms = neighbours.log_windows(query, cells[None], self.shape.code, bandwidth, slack, np.zeros(query.shape))
            log_scale = _to_mean(terms, at, left_out)
            # With its only donor left out, a row has no estimate for the column and so lends no density.
            absent[:, column] = np.fmax(log_of(terms.sum(axis=1)) + log_scale, -np.inf)
        if self.shape.code == neighbours.GAUSSIAN and not self.donors:
            terms = neighbours.squared_distances(queries, self.points, -0.5 / bandwidth**2)
        else:
            terms = neighbours.log_windows(queries, self.points, self.shape.code, bandwidth, self.slack, absent)
        log_area = (~np.isnan(queries)).sum(axis=1) * np.log(self.shape.area * bandwidth)
        return terms, _to_mean(terms, self.members, left_out) - log_area

    def simulate(self, chosen: np.ndarray, bandwidth: float, rng: np.random.Generator) -> np.ndarray:
        """A row from each of the chosen windows."""
        centres = self.points[:, chosen].T.copy()
        for column, (_, cells) in self.donors.items():
            missing = np.isnan(centres[:, column])
            centres[missing, column] = rng.choice(cells, missing.sum())
        return centres + bandwidth * self.shape.noise(rng, centres.shape)


def _to_mean(terms: np.ndarray, rows: np.ndarray, left_out: LeftOut) -> np.ndarray:
    """Exponentiate log terms in place, safely. Returns the log of the factor that makes their sum a mean."""
    kept = np.full(len(terms), float(len(rows)))
    if left_out is not None:
        ignored = left_out[0][:, None] == left_out[1][rows]
        terms[ignored] = -np.inf
        kept -= np.count_nonzero(ignored, axis=1)
    return scale_by_largest(terms) - np.log(np.where(kept > 0, kept, np.nan))
