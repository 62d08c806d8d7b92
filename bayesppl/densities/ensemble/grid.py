"""Each column reduced to a few dozen knots, on which bins and transforms are defined whatever the units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ...data import Rows
from .polya_trees import MOST_BINS

_QUANTILE_KNOTS = 38
_EVEN_KNOTS = MOST_BINS - _QUANTILE_KNOTS - 4
#: Where a bin ends between two knots. Rounded data often lie just half way, where a change of units could tip them.
_BETWEEN = 0.4972135955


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
        for slot, (at, knots) in enumerate(zip(grid.columns, grid.split_knots, strict=True)):
            cells = self.values[:, at]
            if grid.unordered[slot]:
                positions[:, slot] = np.interp(cells, np.arange(len(knots)), knots)
            else:
                inside = np.clip(cells, knots[0], knots[-1])
                beyond = np.clip((cells - inside) / (knots[1] - knots[0]), -1e50, 1e50)
                positions[:, slot] = np.interp(inside, knots, np.arange(len(knots))) + beyond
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
    columns: np.ndarray
    unordered: np.ndarray
    #: End to end: a numeric column's knots, or the bin of each of a categorical column's levels.
    knots: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Self:
        kept, knots = [], []
        for at, column in enumerate(rows.layout.columns):
            cells = np.sort(rows.values[~np.isnan(rows.values[:, at]), at])
            if column.role != "context" and len(cells) and cells[0] < cells[-1]:
                kept.append(at)
                knots.append(_level_bins(cells, column.n_levels) if column.categorical else _numeric_knots(cells))
        unordered = np.array([rows.layout.columns[at].categorical for at in kept], dtype=bool)
        ends = np.cumsum([len(own) for own in knots], dtype=np.int64)
        return cls(np.array(kept, dtype=np.int64), unordered, np.concatenate([np.empty(0), *knots]), ends)

    @cached_property
    def split_knots(self) -> list[np.ndarray]:
        return np.split(self.knots, self.ends)[:-1]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of bins in each column."""
        pairs = zip(self.unordered, self.split_knots, strict=True)
        return np.array([knots.max() + 1 if unordered else len(knots) for unordered, knots in pairs], dtype=np.int64)


def bin_counts(cells: GriddedRows, y: np.ndarray, n_labels: int) -> np.ndarray:
    """The rows in each (column, bin, label)."""
    counts = np.zeros((cells.bins.shape[1], MOST_BINS + 1, n_labels))
    for slot, bins in enumerate(cells.bins.T):
        counts[slot].flat = np.bincount((bins.astype(np.int64) + 1) * n_labels + y, minlength=counts[slot].size)
    return counts[:, 1:]


def relevance(counts: np.ndarray, unordered: np.ndarray) -> np.ndarray:
    """Each column's mutual information with the label, less what chance would give, and never quite zero."""
    information = np.zeros(len(counts))
    for slot, table in enumerate(counts):
        if not unordered[slot]:
            eighth = (8 * mid_ranks(table.sum(axis=1))).astype(np.int64).clip(max=7)
            table = np.eye(8)[eighth].T @ table
        by_bin, by_label = table.sum(axis=1), table.sum(axis=0)
        entropy = special.entr(by_bin).sum() + special.entr(by_label).sum() - special.entr(table.sum())
        chance = (np.count_nonzero(by_bin) - 1) * (np.count_nonzero(by_label) - 1) / 2
        information[slot] = (max(entropy - special.entr(table).sum() - chance, 0.0) + 0.1) / table.sum()
    return information


def mid_ranks(counts: np.ndarray) -> np.ndarray:
    """The share of rows below the middle of each bin."""
    return (np.cumsum(counts) - counts / 2) / counts.sum()


def _level_bins(cells: np.ndarray, n_levels: int) -> np.ndarray:
    """The commonest levels get a bin each, in order. Any others, seen or not, share the last."""
    counts = np.bincount(cells.astype(np.int64), minlength=n_levels)
    common = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_BINS - 1, np.count_nonzero(counts))])
    bins = np.full(n_levels, float(len(common)))
    bins[common] = np.arange(len(common))
    return bins


def _numeric_knots(cells: np.ndarray) -> np.ndarray:
    """Sorted cells at even steps of rank and of value, so that both spikes and tails are resolved.

    One more knot lies a whole range beyond each end.
    """
    trim = len(cells) // 500
    low, high = cells[trim], cells[-1 - trim]
    knots = np.unique(cells)
    if len(knots) > MOST_BINS - 2:
        by_rank = np.linspace(0, len(cells) - 1, _QUANTILE_KNOTS + 2).astype(np.int64)
        by_value = np.searchsorted(cells, low + (high - low) * (np.arange(_EVEN_KNOTS) + _BETWEEN) / _EVEN_KNOTS)
        knots = np.unique(cells[np.concatenate([by_rank, by_value])])
    # Values such as 0.1 + 0.2 and 0.3 are one value.
    middle_half = cells[3 * len(cells) // 4] - cells[len(cells) // 4]
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * middle_half]
    reach = knots[-1] - knots[0]
    return np.concatenate([[knots[0] - reach], knots, [knots[-1] + reach]])
