"""Missing cells as evidence: P(which cells are missing | label), the factor that `missing="informative"` adds.

Columns are taken from the most complete to the least. Whether one is missing has a Beta–Bernoulli model for each label,
given at most one earlier column. So tests that are ordered together count once, and a gap that another feature explains
does not repeat that feature's evidence.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np
from scipy import special

from ..data import Column, Rows, are_gaps, as_if_drawn_at_random, bounded_sample
from ..errors import InputError
from ..storage import Saved, State, from_state, state_of
from .base import Cached, Options
from .draw_cache import DrawCache

#: A numeric parent is cut at its median, or into so many bins. One with no cuts tells only whether it is missing.
_BINS = (1, 2, 4, 8)
#: A categorical parent with more levels tells only whether it is missing.
_MOST_LEVELS = 20
#: Rows × columns × columns with gaps, past which the search for parents would take minutes.
_MOST_WORK = 2e10
#: A budget of time: past so many rows, the parents are chosen on a sample.
_MOST_SEARCHED = 20_000
#: The draws that are kept: 80 MB.
_KEPT_NUMBERS = 10_000_000


@dataclass(frozen=True, eq=False)
class GapTable:
    #: Positions in the layout; the parent's is −1 if there is none.
    column: Annotated[int, Saved("column")]
    parent: Annotated[int, Saved("parent")]
    cuts: Annotated[np.ndarray, Saved("cuts")]
    #: Beta parameters over (state, label, present or missing). The states are the parent's bins, then a missing
    #: parent, and last a parent of which nothing is known.
    concentration: Annotated[np.ndarray, Saved("concentration")]
    #: Set in fits of format 2, whose probabilities must stay as they were.
    unknown_level_is_gap: Annotated[bool, Saved("unknown_level_is_gap")] = False

    def gaps(self, cells: np.ndarray) -> np.ndarray:
        return np.isnan(cells) if self.unknown_level_is_gap else are_gaps(cells)

    def states(self, values: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        last = len(self.concentration) - 1
        if self.parent < 0:
            return np.full(len(values), last)
        cells = values[:, self.parent]
        # Of an unknown level, only its presence is known.
        unread = np.isnan(cells) & ~self.gaps(cells)
        states = np.where(unread, last if len(self.cuts) else 0, _binned(cells, self.cuts))
        return np.where(unknown[:, self.parent], last, states)

    @property
    def chances(self) -> np.ndarray:
        return self.concentration / self.concentration.sum(axis=2, keepdims=True)


@dataclass(frozen=True, eq=False)
class Gaps(Cached):
    #: Parents first.
    tables: list[GapTable]
    options: Options

    @classmethod
    def learned(cls, rows: Rows, names: tuple[str, ...], options: Options) -> Self | None:
        """None if no training row lacks one of these columns, so that a gap there says nothing of the label."""
        layout, missing = rows.layout, are_gaps(rows.values)
        order = np.argsort((_weights(rows) @ missing).round(9), kind="stable")
        order = order[[layout.columns[at].role != "context" for at in order]]
        gappy = np.array([at for at in order if layout.names[at] in names and missing[:, at].any()], dtype=np.int64)
        if len(rows) * len(order) * len(gappy) > _MOST_WORK:
            raise InputError(
                f"Learning from the gaps of {len(gappy):,} columns in {len(rows):,} rows is over the limit. List in "
                "missing only the columns whose absence means something."
            )
        if not len(gappy):
            return None
        searched = rows if len(rows) <= _MOST_SEARCHED else as_if_drawn_at_random(bounded_sample(rows), rows.times_seen)
        parents = _best_parents(searched, order, gappy)
        return cls([_table(rows, int(at), *parent) for at, parent in zip(gappy, parents, strict=True)], options)

    @classmethod
    def restored(cls, state: list[State], options: Options) -> Self:
        return cls([from_state(GapTable, table) for table in state], options)

    def state(self) -> list[State]:
        return [state_of(table) for table in self.tables]

    def without(self, hidden: np.ndarray) -> Self | None:
        """For rows of which nothing is known in a mask of columns, not even whether the cell is there."""
        tables = [table for table in self.tables if not hidden[table.column]]
        tables = [replace(table, parent=-1) if hidden[table.parent] else table for table in tables]
        return replace(self, tables=tables) if tables else None

    def log_density(self, values: np.ndarray, unknown: np.ndarray | None = None) -> np.ndarray:
        """Over (row, label). `unknown` marks the cells that were hidden, of which not even the absence is known."""
        return self._total(values, unknown, (table.chances[None] for table in self.tables))[0]

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray, unknown: np.ndarray | None = None) -> np.ndarray:
        return self._total(values, unknown, (self._drawn(at)[draws] for at in range(len(self.tables))))

    def punched(self, values: np.ndarray, y: np.ndarray, rng: np.random.Generator, draw: int | None) -> np.ndarray:
        """Simulated rows, with cells missing as they are in rows of their labels."""
        values, known = np.array(values), np.zeros(values.shape, dtype=bool)
        for at, table in enumerate(self.tables):
            chances = table.chances if draw is None else self._drawn(at)[draw]
            values[rng.random(len(y)) < chances[table.states(values, known), y, 1], table.column] = np.nan
        return values

    def _total(self, values: np.ndarray, unknown: np.ndarray | None, chances: Iterable[np.ndarray]) -> np.ndarray:
        """From each table's (draw, state, label, present or missing) chances to (draw, row, label)."""
        unknown = np.broadcast_to(False if unknown is None else unknown, values.shape)
        total = np.zeros((1, 1, 1))
        for table, own in zip(self.tables, chances, strict=True):
            gap = table.gaps(values[:, table.column]).astype(np.int64)
            terms = np.log(own).transpose(0, 1, 3, 2)[:, table.states(values, unknown), gap]
            total = total + terms * ~unknown[:, table.column, None]
        return total

    def _drawn(self, at: int) -> np.ndarray:
        n_draws = self.options.chains * self.options.draws
        return self._cache.get(at, partial(self._draw, at, n_draws), n_draws * self.tables[at].concentration.size)

    def _draw(self, at: int, n_draws: int) -> np.ndarray:
        concentration, rng = self.tables[at].concentration, np.random.default_rng([self.options.seed, 0x6A95, at])
        masses = rng.standard_gamma(concentration, (n_draws, *concentration.shape))
        return masses / masses.sum(axis=3, keepdims=True)

    @cached_property
    def _cache(self) -> DrawCache[np.ndarray]:
        return DrawCache(_KEPT_NUMBERS)


def _weights(rows: Rows) -> np.ndarray:
    return np.ones(len(rows)) if rows.weights is None else rows.weights


def _counts(rows: Rows, gaps: np.ndarray, parent: int, cuts: np.ndarray) -> np.ndarray:
    """From (row, gappy column) indicators to (gappy column, the parent's state, label, present or missing)."""
    from scipy.sparse import csc_array

    n_labels, n_states = rows.layout.n_labels, 1 if parent < 0 else len(cuts) + 2
    cell = rows.y if parent < 0 else _binned(rows.values[:, parent], cuts) * n_labels + rows.y
    member = csc_array((_weights(rows), cell, np.arange(len(rows) + 1)), (n_states * n_labels, len(rows)))
    missing, total = (member @ gaps).T, member.sum(axis=1)
    return np.stack([np.maximum(total - missing, 0), missing], axis=2).reshape(-1, n_states, n_labels, 2)


def _table(rows: Rows, column: int, parent: int, cuts: np.ndarray) -> GapTable:
    gaps = are_gaps(rows.values[:, [column]]).astype(float)
    counts = _counts(rows, gaps, parent, cuts)[0]
    if parent >= 0:
        counts = np.concatenate([counts, counts.sum(axis=0, keepdims=True)])
    return GapTable(column, parent, cuts, _with_prior(counts))


def _best_parents(rows: Rows, order: np.ndarray, gappy: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each gappy column, the earlier column and the cuts with the best BIC, or none."""
    gaps = are_gaps(rows.values[:, gappy]).astype(float)
    parents = [(-1, np.empty(0))] * len(gappy)
    rank = np.zeros(len(rows.layout.columns), dtype=np.int64)
    rank[order] = np.arange(len(order))
    # With many candidates one fits by luck, so each pays for having been picked.
    best = _bic(_counts(rows, gaps, -1, np.empty(0))) + np.log(len(order))
    for parent in order[: rank[gappy].max()]:
        for cuts in _codings(rows.layout.columns[parent], rows.values[:, parent], _weights(rows)):
            scores = _bic(_counts(rows, gaps, parent, cuts))
            for slot in np.flatnonzero((scores > best + 1e-6) & (rank[gappy] > rank[parent])):
                best[slot], parents[slot] = scores[slot], (int(parent), cuts)
    return parents


def _codings(column: Column, cells: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    present = ~np.isnan(cells)
    if column.categorical:
        return [np.empty(0), *([np.arange(column.n_levels - 1) + 0.5] if column.n_levels <= _MOST_LEVELS else [])]
    values, value = np.unique_inverse(cells[present])
    if len(values) < 2:
        return [np.empty(0)]
    below = np.bincount(value, weights[present]).cumsum() / weights[present].sum()
    last_in_bin = (np.searchsorted(below, np.arange(1, bins) / bins - 1e-9).clip(max=len(values) - 2) for bins in _BINS)
    # Not quite half way, where rounded data often lie and a change of units could tip them.
    return [values[at] + 0.497 * (values[at + 1] - values[at]) for at in map(np.unique, last_in_bin)]


def _binned(cells: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(cells), len(cuts) + 1, np.searchsorted(cuts, cells))


def _bic(counts: np.ndarray) -> np.ndarray:
    sizes = counts.sum(axis=3)
    likelihood = special.xlogy(counts, counts).sum(axis=3) - special.xlogy(sizes, sizes)
    return (likelihood - np.log1p(sizes) / 2 - (sizes > 0)).sum(axis=(1, 2))


def _with_prior(counts: np.ndarray) -> np.ndarray:
    """The prior has the rate of all labels together, and is worth one case of the rarer outcome.

    A single gap then shifts the odds twofold at most, however rare gaps are.
    """
    pooled = counts.sum(axis=1, keepdims=True) + 0.5
    return counts + pooled / pooled.min(axis=2, keepdims=True)
