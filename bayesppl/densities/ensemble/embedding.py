"""Coordinates in which mixed and skewed columns can share one covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from .grid import GriddedRows, mid_ranks
from .polya_trees import MOST_BINS

#: From a numeric column's knots and the rows at each, the (coordinate, knot) heights.
type Reshaping = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOST_HATS = 10
#: The lower a coordinate, the more the ridge shrinks it. These are against 1 for a column's standard deviation.
_HAT_HEIGHT = 0.16
_LEVEL_HEIGHT = 1.7


@dataclass(frozen=True, eq=False)
class Embedding:
    """Each coordinate is linear between the knots of one column of the grid."""

    #: Each coordinate's column of the grid, in order.
    source: np.ndarray
    #: (coordinate, knot).
    heights: np.ndarray

    @classmethod
    def of(cls, cells: GriddedRows, counts: np.ndarray, shape: Reshaping, slots: np.ndarray) -> Self:
        """For the grid's columns in `slots`, with (column, bin) `counts`. Levels become indicators."""
        grid, tables = cells.grid, []
        for slot in slots:
            own = counts[slot, : grid.sizes[slot]]
            table = _indicators(own) if grid.unordered[slot] else shape(grid.split_knots[slot], own)
            tables.append(table - (table @ own / own.sum())[:, None])
        source = np.repeat(slots, [len(table) for table in tables])
        heights = np.zeros((len(source), MOST_BINS))
        for start, table in zip(np.searchsorted(source, slots), tables, strict=True):
            heights[start : start + len(table), : table.shape[1]] = table
        return cls(source, heights)

    def __call__(self, cells: GriddedRows) -> np.ndarray:
        """(row, coordinate), with NaN where the column is missing."""
        knot, beyond = self.segments(cells)
        return self.heights.take(knot) + beyond * np.diff(self.heights, append=0.0).take(knot)

    def segments(self, cells: GriddedRows) -> tuple[np.ndarray, np.ndarray]:
        """Where in the flattened heights each coordinate's segment starts, and how far along it the cell is."""
        first, last = self.source[0], self.source[-1] + 1
        positions = cells.positions[:, first:last]
        knot = np.fmin(np.fmax(positions, 0), cells.grid.sizes[first:last] - 2).astype(np.int64)
        starts = MOST_BINS * np.arange(len(self.source))
        return knot.take(self.source - first, axis=1) + starts, (positions - knot).take(self.source - first, axis=1)


def as_measured(knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return _standardised(knots - knots[1], counts)[None]


def unskewed(knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The shifted logarithm, from either end, under which the column is likeliest to be normal."""
    plain = _standardised(knots - knots[1], counts)
    if len(knots) < 5:
        return plain[None]
    shifts = np.array([100, 3, 1, 0.3, 0.1, 0.03])[:, None, None]
    from_end = np.stack([plain - plain[1], plain[-2] - plain])
    logs = np.log(from_end.clip(min=0) + shifts)
    candidates = (logs + from_end.clip(max=0) / shifts).reshape(-1, len(knots))
    shares = counts / counts.sum()
    variances = np.square(candidates - (candidates @ shares)[:, None]) @ shares
    # A symmetric column ties, and rounding must not decide.
    likelihood = -logs.reshape(candidates.shape) @ shares - np.log(variances) / 2 - 1e-5 * np.arange(len(candidates))
    return _standardised(candidates[likelihood.argmax()], counts)[None]


def normal_scores(knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An increasing map that makes the column nearly normal, with more bends the more rows there are."""
    scores = special.ndtri(mid_ranks(counts[1:-1]))
    steps = np.linspace(scores[0], scores[-1], int(np.clip(counts.sum() ** (1 / 3) + 1, 3, 24)))
    bends = np.unique(np.abs(scores - steps[:, None] - 1e-9).argmin(axis=1))
    at, scores = knots[1:-1][bends], scores[bends]
    # Beyond the training rows it goes on at its average slope.
    rise = scores[-1] - scores[0]
    heights = np.interp(knots, [knots[0], *at, knots[-1]], [scores[0] - rise, *scores, scores[-1] + rise])
    return _standardised(heights, counts)[None]


def splines(knots: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The unskewed column, and hat functions of its rank that let each label bend it."""
    trend = unskewed(knots, counts)
    if len(knots) < 5:
        return trend
    ranks = np.pad(mid_ranks(counts[1:-1]), 1, mode="edge")
    peaks = np.linspace(0, 1, min(_MOST_HATS, len(knots) - 2))
    return np.vstack([trend, _HAT_HEIGHT * (1 - np.abs(ranks - peaks[:, None]) / peaks[1]).clip(min=0)])


def _indicators(counts: np.ndarray) -> np.ndarray:
    """A level that no row had lies at the centre, so it speaks for no label."""
    seen = np.flatnonzero(counts)
    table = np.eye(len(counts))[seen]
    table[:, counts == 0] = (counts[seen] / counts.sum())[:, None]
    return 2 * table[:1] if len(seen) == 2 else _LEVEL_HEIGHT * table


def _standardised(heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    centred = heights - heights @ counts / counts.sum()
    centred /= np.abs(centred).max()
    return centred / np.sqrt(np.square(centred) @ counts / counts.sum())
