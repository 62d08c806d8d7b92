"""What naive Bayes keeps of its training rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse

from ...data import Layout, Rows
from ...storage import Saved
from ...wording import listed
from ..conjugate import Factor, FactorStatistics, Moments, nearest_whole, unsupported_cells
from .categoricals import Categoricals
from .counts import COUNT_SUPPORT, WORD_SUPPORT, Multinomial, not_counts
from .log_normals import POSITIVE_SUPPORT


def level_starts(layout: Layout) -> np.ndarray:
    """Where each column's levels start when all are laid end to end, and where the last end."""
    return np.cumsum([0, *(column.n_levels for column in layout.columns)])


@dataclass(frozen=True, eq=False)
class NaiveStatistics(FactorStatistics):
    #: Over all columns; a categorical one is empty, and a log-normal one is in logarithms.
    moments: Annotated[Moments, Saved("moments", Moments)]
    #: (label, level), with the categorical columns' levels end to end, and where each column's start.
    level_counts: Annotated[np.ndarray, Saved("level_counts")]
    starts: Annotated[np.ndarray, Saved("starts")]
    #: One column: each row's total over the multinomial columns.
    lengths: Annotated[Moments, Saved("lengths", Moments)]
    #: Some multinomial cell is a fraction.
    fractional: Annotated[bool, Saved("fractional")] = False

    @classmethod
    def of(cls, rows: Rows, declared: np.ndarray) -> Self:
        """`declared` is each column's kind, or "" where it is to be inferred."""
        values, y, weights, n_labels = rows.values, rows.y, rows.weights, rows.layout.n_labels
        _require_support(rows, declared == "count", not_counts, COUNT_SUPPORT)
        _require_support(rows, declared == "multinomial", lambda cells: cells < 0, WORD_SUPPORT)
        _require_support(rows, declared == "lognormal", lambda cells: cells <= 0, POSITIVE_SUPPORT)
        starts = level_starts(rows.layout)
        level_counts, coded = np.zeros((n_labels, starts[-1])), np.array([c.categorical for c in rows.layout.columns])
        for at in np.flatnonzero(coded):
            size, codes = starts[at + 1] - starts[at], values[:, at]
            cells = y * (size + 1) + np.where(np.isnan(codes), size, codes).astype(np.int64)
            table = np.bincount(cells, weights, n_labels * (size + 1)).reshape(n_labels, -1)
            level_counts[:, starts[at] : starts[at + 1]] = table[:, :-1]
        if coded.any() or (declared == "lognormal").any():
            values = np.array(values)
            values[:, coded] = np.nan
            values[:, declared == "lognormal"] = np.log(values[:, declared == "lognormal"])
        counted = slice(None if (declared == "multinomial").any() else 0)
        words = sparse.csr_array(values[counted][:, np.flatnonzero(declared == "multinomial")])
        words.data = np.nan_to_num(words.data)
        totals, fractional = words.sum(axis=1)[:, None], bool((words.data % 1).any())
        lengths = Moments.of(totals, y[counted], n_labels, None if weights is None else weights[counted])
        return cls(Moments.of(values, y, n_labels, weights), level_counts, starts, lengths, fractional)

    def merged(self, other: Self) -> Self:
        moments, lengths = self.moments.merged(other.moments), self.lengths.merged(other.lengths)
        level_counts = self.level_counts + other.level_counts
        return type(self)(moments, level_counts, self.starts, lengths, self.fractional or other.fractional)

    def widened(self, layout: Layout, wider: Layout) -> Self:
        starts = level_starts(wider)
        places = [starts[at] + layout.level_positions(wider, at) for at in self.categorical]
        level_counts = np.zeros((wider.n_labels, starts[-1]))
        if places:
            level_counts[np.ix_(layout.label_positions(wider), np.concatenate(places))] = self.level_counts
        moments, lengths = self.moments.widened(layout, wider), self.lengths.widened(layout, wider)
        return type(self)(moments, level_counts, starts, lengths, self.fractional)

    @property
    def categorical(self) -> list[int]:
        return np.flatnonzero(np.diff(self.starts)).tolist()

    def table(self, column: int) -> np.ndarray:
        """A categorical column's (label, level) counts, or a two-valued numeric column's."""
        if self.starts[column] < self.starts[column + 1]:
            return self.level_counts[:, self.starts[column] : self.starts[column + 1]]
        lowest, highest = self.moments.lowest[column], self.moments.highest[column]
        count, mean = self.moments.count[:, column], self.moments.mean[:, column]
        high = nearest_whole(count * (mean - lowest) / (highest - lowest))
        return np.column_stack([count - high, high]).clip(min=0) + 0.0

    def without_rows(self) -> Self:
        return replace(self, moments=self.moments.without_extremes(), lengths=self.lengths.without_extremes())

    def summary_for(self, factor: Factor) -> Any:
        if isinstance(factor, Categoricals):
            return np.hstack([self.table(at) for at in factor.columns])
        moments = self.moments.take(factor.columns)
        return Multinomial.totals(moments) if isinstance(factor, Multinomial) else moments


def _require_support(rows: Rows, chosen: np.ndarray, outside: Any, support: str) -> None:
    """In a sparse matrix only the stored cells are checked: its kinds all allow 0."""
    given: Any = rows.values[:, np.flatnonzero(chosen)]
    cells = given.data if sparse.issparse(given) else given
    if (bad := outside(cells)).any():
        places = given.indices[bad] if sparse.issparse(given) else np.nonzero(bad)[1]
        name = rows.layout.names[np.flatnonzero(chosen)[places.min()]]
        raise unsupported_cells(name, listed(np.unique(cells[bad][places == places.min()]), 3), support)
