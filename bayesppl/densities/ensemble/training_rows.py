"""The rows that a stack's members learn from, and which of them are held out together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ...data import Design, Rows, informative_gaps, label_capped, separated
from ...storage import State, from_state
from ..base import Options
from ..gaps import Gaps
from ..held_out import folds_of, scores_by_fold, share_worth
from ..ordering import ContentOrder
from .grid import Grid, GriddedRows, bin_counts, relevance

#: Budgets of time: the held-out rows, and rows × labels, that the pool's few weights are fitted to.
_MOST_JUDGED = 20_000
_MOST_JUDGED_SCORES = 1_000_000
#: The chance that any column of a table of noise passes for clear evidence.
_FALSE_ALARM = 0.05


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows, the grid's columns and their levels are in `ContentOrder`, which alone decides folds and trees."""

    rows: Rows
    cells: GriddedRows
    #: The rows whose held-out scores decide the weights.
    judged: np.ndarray
    #: Their positions among the fit's own rows, once those are capped. None if groups, weights or copies have changed
    #: them, and a saved fit then holds them too.
    positions: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows, most: int | None = None) -> Self:
        """At most about so many. Dropping rows of the largest labels leaves every class density as it was."""
        apart = separated(rows)
        kept = _with_copies_discounted(apart.take(label_capped(apart.y, most or len(apart))))
        order = ContentOrder.of(kept)
        kept = kept.take(order.rows)
        unchanged = rows.design.plain and apart.design.plain
        return cls._on_grid(kept, Grid.of(kept, order.columns), order.rows if unchanged else None)

    @classmethod
    def restored(cls, state: State, rows: Rows, most: int | None = None) -> Self:
        """From a stack's state, and the fit's own rows."""
        grid = from_state(Grid, state["grid"])
        if "rows" in state:
            return cls._on_grid(Rows.restored(state["rows"], rows.layout), grid, None)
        kept = rows.take(label_capped(rows.y, most or len(rows)))
        positions = state.get("positions")
        if positions is None:  # Before format 3, the saved held-out scores follow the rows sorted by their cells.
            positions = np.lexsort([kept.y, *kept.values.T[grid.columns[::-1]]])
        return cls._on_grid(kept.take(positions), grid, positions)

    @classmethod
    def _on_grid(cls, rows: Rows, grid: Grid, positions: np.ndarray | None) -> Self:
        most = min(_MOST_JUDGED, _MOST_JUDGED_SCORES // rows.layout.n_labels)
        return cls(rows, GriddedRows(rows.values, grid), label_capped(rows.y, most), positions)

    def emptied(self, grid: Grid) -> Self:
        rows = self.rows.take(np.arange(0))
        return type(self)(rows, GriddedRows(rows.values, grid), np.arange(0), None)

    def state(self) -> State:
        return {"rows": self.rows.state()} if self.positions is None else {"positions": self.positions}

    @property
    def y(self) -> np.ndarray:
        return self.rows.y

    @property
    def n_labels(self) -> int:
        return self.rows.layout.n_labels

    @property
    def plain(self) -> bool:
        """Every row counts once and can be left out alone, so closed forms stand in for refits."""
        return self.rows.design.plain

    @cached_property
    def weights(self) -> np.ndarray:
        """How many independent rows each is worth."""
        return np.ones(len(self.y)) if self.rows.weights is None else self.rows.weights

    @cached_property
    def units(self) -> np.ndarray:
        """Codes from 0 of the rows that are held out together."""
        units = self.rows.design.units
        return np.arange(len(self.y)) if units is None else pd.factorize(units)[0]

    @cached_property
    def bin_counts(self) -> np.ndarray:
        """Over the grid's (column, bin, label)."""
        return bin_counts(self.cells, self.y, self.weights, self.n_labels)

    @cached_property
    def _relevance(self) -> tuple[np.ndarray, np.ndarray]:
        return relevance(self.bin_counts, self.cells.grid.unordered)

    @cached_property
    def evidence(self) -> np.ndarray:
        """Over the layout's columns: each one's information about the label; 0 for all but features that vary."""
        columns = self.rows.layout.columns
        evidence = np.zeros(len(columns))
        evidence[self.cells.grid.columns] = self._relevance[0]
        return evidence * [column.role == "feature" for column in columns]

    @cached_property
    def clear_evidence(self) -> np.ndarray:
        """Over the grid's columns, and 0 unless it is beyond chance.

        So a member may favour columns by it, and still not flatter its held-out scores on a wide table of noise.
        """
        information, p_value = self._relevance
        return np.where(p_value < _FALSE_ALARM / len(p_value), information, 0.0)

    @cached_property
    def gap_scores(self) -> np.ndarray:
        """log P(the row's gaps | label) as (row, label), for the columns that some labels lack more often than others.

        Whatever is fitted to the labels starts from these. Otherwise it would learn to read the gaps, and then take any
        value in such a column for evidence.
        """
        names = [name for doubt in informative_gaps(self.rows) for name in doubt.columns]
        gaps = Gaps.learned(self.rows, tuple(names), Options()) if names else None
        return np.zeros((len(self.y), self.n_labels)) if gaps is None else gaps.log_density(self.rows.values)

    def folds(self, n_folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return folds_of(self.rows, self.judged, n_folds)

    def fold_scores(self, n_folds: int, score: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        return scores_by_fold(self.rows, self.judged, n_folds, score)


class Clusters(NamedTuple):
    #: The training rows, each with its cluster in place of its label.
    training: TrainingRows
    #: Each cluster's label.
    labels: np.ndarray

    @classmethod
    def of(cls, training: TrainingRows, cluster: np.ndarray, labels: np.ndarray) -> Self:
        layout = replace(training.rows.layout, labels=tuple(range(len(labels))))
        return cls(replace(training, rows=replace(training.rows, layout=layout, y=cluster)), labels)


def _with_copies_discounted(rows: Rows) -> Rows:
    """Among a subject's rows or a stretch's, the correlation has done that already."""
    design = rows.design
    if design.units is None or design.stretches is not None:
        return rows
    alone = len(np.unique(design.units)) == len(rows)
    if design.groups is None:
        seen = design.seen(len(rows))
        design = replace(design, frequencies=seen * share_worth(seen))
    once_each = np.allclose(design.seen(len(rows)), 1, rtol=1e-12, atol=0)
    return replace(rows, design=Design() if once_each and alone else design)
