"""Each column reduced to a few dozen knots, and the bins and coordinates that members define on them in any units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import special

from ...data import Rows, real_steps, varies
from ...numerics import kernel
from ...storage import Saved
from .polya_trees import MOST_BINS

#: A column's knots at even steps of rank, and of value. Four more stand at its ends and beyond them.
_QUANTILE_KNOTS = 38
_EVEN_KNOTS = MOST_BINS - _QUANTILE_KNOTS - 4
#: Where a bin ends between two knots. Rounded data often lie just half way, where a change of units could tip them.
_BETWEEN = 0.4972135955
#: From a numeric column's knots and the (knot, label) rows, the (coordinate, knot) heights.
type Reshaping = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: What is added to a column before its logarithm is taken, in standard deviations. The first barely bends it.
_SHIFTS = np.array([100, 3, 1, 0.3, 0.1, 0.03])
#: The nats a row that a logarithm must gain, and the share of the rows at one knot that makes a spike. These and the
#: next were tuned on the tuning tables of benchmarks/tables.py.
_WORTH_UNSKEWING = 0.05
_SPIKE = 0.2
#: The height of a level's indicator, against 1 for a column's standard deviation. A ridge shrinks a low one more.
_LEVEL_HEIGHT = 1.7


@dataclass(frozen=True, eq=False)
class GriddedRows:
    """A block of rows, in the forms that members read."""

    values: np.ndarray
    grid: "Grid"

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each cell of the grid's columns as a fractional knot number, extrapolated past the ends; NaN if missing."""
        grid = self.grid
        positions = np.empty((len(self), len(grid.columns)))
        _locate(self.values.take(grid.columns, axis=1), grid.knots, grid.ends, grid.unordered, positions)
        return positions

    @cached_property
    def bins(self) -> np.ndarray:
        """The nearest knot; −1 if missing."""
        nearest = np.clip(self.positions + _BETWEEN, 0, self.grid.sizes - 1)
        return np.where(np.isnan(nearest), -1, nearest).astype(np.int8)

    def take(self, rows: np.ndarray | slice) -> Self:
        taken = type(self)(self.values[rows], self.grid)
        if "positions" in vars(self):
            vars(taken)["positions"] = self.positions[rows]
        return taken


@dataclass(frozen=True, eq=False)
class Grid:
    #: The positions of the layout's columns that vary in training. The others are no evidence.
    columns: Annotated[np.ndarray, Saved("columns")]
    unordered: Annotated[np.ndarray, Saved("unordered")]
    #: End to end: a numeric column's knots, or the bin of each of a categorical column's levels.
    knots: Annotated[np.ndarray, Saved("knots")]
    ends: Annotated[np.ndarray, Saved("ends")]

    @classmethod
    def of(cls, rows: Rows, column_order: np.ndarray) -> Self:
        kept, knots = [], []
        for at in column_order.tolist():
            column = rows.layout.columns[at]
            cells = rows.values[~np.isnan(rows.values[:, at]), at]
            if column.role != "context" and len(cells) and varies(cells.min(), cells.max()):
                kept.append(at)
                knots.append(_level_bins(cells, column.n_levels) if column.categorical else _numeric_knots(cells))
        unordered = np.array([rows.layout.columns[at].categorical for at in kept], dtype=bool)
        ends = np.cumsum([len(own) for own in knots], dtype=np.int64)
        return cls(np.array(kept, dtype=np.int64), unordered, np.concatenate([np.empty(0), *knots]), ends)

    @cached_property
    def steps(self) -> np.ndarray:
        """(column, knot): how far the next knot of a numeric column is; 1 elsewhere."""
        steps = np.ones((len(self.columns), MOST_BINS))
        for slot in np.flatnonzero(~self.unordered):
            steps[slot, : self.sizes[slot] - 1] = np.diff(self.split_knots[slot])
        return steps

    @cached_property
    def split_knots(self) -> list[np.ndarray]:
        return np.split(self.knots, self.ends)[:-1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of bins in each column."""
        pairs = zip(self.unordered, self.split_knots, strict=True)
        return np.array([knots.max() + 1 if unordered else len(knots) for unordered, knots in pairs], dtype=np.int64)


def bin_counts(cells: GriddedRows, y: np.ndarray, weights: np.ndarray, n_labels: int) -> np.ndarray:
    """The rows in each (column, bin, label)."""
    counts = np.zeros((cells.bins.shape[1], MOST_BINS + 1, n_labels))
    for slot, bins in enumerate(cells.bins.T):
        counts[slot].flat = np.bincount((bins.astype(np.int64) + 1) * n_labels + y, weights, counts[slot].size)
    return counts[:, 1:]


def relevance(counts: np.ndarray, unordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mutual information with the label, and the chance of so much in a column of noise (the G-test).

    The information is less what chance would give on average, and never quite zero.
    """
    information, p_value = np.zeros((2, len(counts)))
    for slot, table in enumerate(counts):
        if not unordered[slot]:
            eighth = (8 * mid_ranks(table.sum(axis=1))).astype(np.int64).clip(max=7)
            table = np.eye(8)[eighth].T @ table
        by_bin, by_label = table.sum(axis=1), table.sum(axis=0)
        entropy = special.entr(by_bin).sum() + special.entr(by_label).sum() - special.entr(table.sum())
        chance = (np.count_nonzero(by_bin) - 1) * (np.count_nonzero(by_label) - 1) / 2
        nats = max(entropy - special.entr(table).sum(), 0.0)
        information[slot] = (max(nats - chance, 0.0) + 0.1) / table.sum()
        p_value[slot] = special.chdtrc(max(2 * chance, 1), 2 * nats)
    return information, p_value


def mid_ranks(counts: np.ndarray) -> np.ndarray:
    """The share of rows below the middle of each bin."""
    return (np.cumsum(counts) - counts / 2) / counts.sum()


def _level_bins(cells: np.ndarray, n_levels: int) -> np.ndarray:
    """The commonest levels get a bin each, and among equals the first to appear. Any others share the last."""
    appearance, levels = pd.factorize(cells.astype(np.int64))
    common = levels[np.argsort(-np.bincount(appearance), kind="stable")[: MOST_BINS - 1]]
    bins = np.full(n_levels, float(len(common)))
    bins[common] = np.arange(len(common))
    return bins


def _numeric_knots(cells: np.ndarray) -> np.ndarray:
    """Cells at even steps of rank and of value, so that both spikes and tails are resolved.

    One more knot lies a whole range beyond each end.
    """
    cells = np.sort(cells)
    trim = len(cells) // 500
    low, high = cells[trim], cells[-1 - trim]
    knots = np.unique(cells)
    if len(knots) > MOST_BINS - 2:
        by_rank = np.linspace(0, len(cells) - 1, _QUANTILE_KNOTS + 2).astype(np.int64)
        by_value = np.searchsorted(cells, low + (high - low) * (np.arange(_EVEN_KNOTS) + _BETWEEN) / _EVEN_KNOTS)
        knots = np.unique(cells[np.concatenate([by_rank, by_value])])
    middle_half = cells[3 * len(cells) // 4] - cells[len(cells) // 4]
    apart = real_steps(knots) & (np.diff(knots) > 1e-9 * middle_half)
    knots = knots[np.append(True, apart)] if apart.any() else knots[[0, -1]]
    reach = knots[-1] - knots[0]
    return np.concatenate([[knots[0] - reach], knots, [knots[-1] + reach]])


@dataclass(frozen=True, eq=False)
class Embedding:
    """Coordinates in which mixed columns can share a covariance. Each is linear between the knots of one column."""

    #: Each coordinate's column of the grid, in order.
    source: Annotated[np.ndarray, Saved("source")]
    #: (coordinate, knot).
    heights: Annotated[np.ndarray, Saved("heights")]

    @classmethod
    def of(cls, cells: GriddedRows, counts: np.ndarray, shape: Reshaping, slots: np.ndarray) -> Self:
        """For the grid's columns in `slots`, with (column, bin, label) `counts`. Levels become indicators."""
        grid, tables = cells.grid, []
        for slot in slots:
            by_label = counts[slot, : grid.sizes[slot]]
            own = by_label.sum(axis=1)
            table = _indicators(own) if grid.unordered[slot] else shape(grid.split_knots[slot], by_label)
            tables.append(table - (table @ own / own.sum())[:, None])
        source = np.repeat(slots, [len(table) for table in tables])
        heights = np.zeros((len(source), MOST_BINS))
        for start, table in zip(np.searchsorted(source, slots), tables, strict=True):
            heights[start : start + len(table), : table.shape[1]] = table
        return cls(source, heights)

    def __call__(self, cells: GriddedRows) -> np.ndarray:
        """(row, coordinate), with NaN where the column is missing."""
        points = np.empty((len(cells), len(self.source)))
        _interpolate(cells.positions, cells.grid.sizes, self.source, self.heights, points)
        return points

    @cached_property
    def rises(self) -> np.ndarray:
        """(coordinate, knot): how much higher the next knot is."""
        return np.diff(self.heights, append=0.0)

    def segments(self, cells: GriddedRows) -> tuple[np.ndarray, np.ndarray]:
        """Where in the flattened heights each coordinate's segment starts, and how far along it the cell is."""
        first, last = self.source[0], self.source[-1] + 1
        positions = cells.positions[:, first:last]
        knot = np.fmin(np.fmax(positions, 0), cells.grid.sizes[first:last] - 2).astype(np.int64)
        starts = MOST_BINS * np.arange(len(self.source))
        return knot.take(self.source - first, axis=1) + starts, (positions - knot).take(self.source - first, axis=1)


@kernel
def _locate(cells: np.ndarray, knots: np.ndarray, ends: np.ndarray, unordered: np.ndarray, out: np.ndarray) -> None:
    for slot in range(len(ends)):
        own = knots[ends[slot - 1] if slot else 0 : ends[slot]]
        for row in range(len(cells)):
            cell = cells[row, slot]
            if cell != cell:
                out[row, slot] = np.nan
            elif unordered[slot]:
                out[row, slot] = own[int(min(max(cell, 0), len(own) - 1))]
            else:
                inside, low = min(max(cell, own[0]), own[-1]), 0
                for knot in range(1, len(own) - 1):
                    low += own[knot] <= inside
                along = low + (inside - own[low]) / (own[low + 1] - own[low])
                out[row, slot] = along + min(max((cell - inside) / (own[1] - own[0]), -1e50), 1e50)


@kernel
def _interpolate(
    positions: np.ndarray, sizes: np.ndarray, source: np.ndarray, heights: np.ndarray, points: np.ndarray
) -> None:
    for row in range(len(points)):
        for at in range(len(source)):
            position = positions[row, source[at]]
            knot = int(min(position if position > 0 else 0.0, sizes[source[at]] - 2))
            points[row, at] = heights[at, knot] + (position - knot) * (heights[at, knot + 1] - heights[at, knot])


def unskewed(knots: np.ndarray, by_label: np.ndarray) -> np.ndarray:
    """The shifted logarithm, from either end, under which each label's cells are likeliest to be normal.

    A column is left as it is if that gains little, or if it has a spike, which no logarithm makes normal.
    """
    counts = by_label.sum(axis=1)
    shares = counts / counts.sum()
    plain = _standardised(knots - knots[1], counts)
    if shares.max() > _SPIKE:
        return plain[None]
    from_end = np.stack([plain - plain[1], plain[-2] - plain])
    logs = np.log(from_end.clip(min=0) + _SHIFTS[:, None, None])
    candidates = (logs + from_end.clip(max=0) / _SHIFTS[:, None, None]).reshape(-1, len(knots))
    spread = np.log(_variances_by_label(candidates, by_label)) @ by_label.sum(axis=0) / counts.sum()
    # A symmetric column ties, and rounding must not decide.
    likelihood = -logs.reshape(candidates.shape) @ shares - spread / 2 - 1e-5 * np.arange(len(candidates))
    if likelihood.max() < likelihood[0] + _WORTH_UNSKEWING:
        return plain[None]
    return _standardised(candidates[likelihood.argmax()], counts)[None]


def _variances_by_label(heights: np.ndarray, by_label: np.ndarray) -> np.ndarray:
    """Of (candidate, knot) heights, as (candidate, label). Each is drawn towards the pooled one by ten rows."""
    rows = by_label.sum(axis=0)
    means = heights @ by_label / rows.clip(min=1e-9)
    scatter = (np.square(heights[:, :, None] - means[:, None]) * by_label).sum(axis=1)
    pooled = scatter.sum(axis=1, keepdims=True) / rows.sum()
    return (scatter + 10 * pooled) / (rows + 10)


def normal_scores(knots: np.ndarray, by_label: np.ndarray) -> np.ndarray:
    """An increasing map that makes the column nearly normal, with more bends the more rows there are."""
    counts = by_label.sum(axis=1)
    scores = special.ndtri(mid_ranks(counts[1:-1]).clip(1e-12, 1 - 1e-12))
    steps = np.linspace(scores[0], scores[-1], int(np.clip(counts.sum() ** (1 / 3) + 1, 3, 24)))
    bends = np.unique(np.abs(scores - steps[:, None] - 1e-9).argmin(axis=1))
    at, scores = knots[1:-1][bends], scores[bends]
    # Beyond the training rows it goes on at its average slope.
    rise = scores[-1] - scores[0]
    heights = np.interp(knots, [knots[0], *at, knots[-1]], [scores[0] - rise, *scores, scores[-1] + rise])
    return _standardised(heights, counts)[None]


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
