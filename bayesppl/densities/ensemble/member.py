"""What a stack asks of each member."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ...data import Rows
from ..base import State
from .grid import Grid, GriddedRows, bin_counts

#: How many of its own posterior draws a member contributes.
MEMBER_DRAWS = 48
_MOST_JUDGED = 20_000
_MOST_JUDGED_SCORES = 1_000_000


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows that members learn from."""

    rows: Rows
    cells: GriddedRows
    #: The rows whose held-out scores decide the weights.
    judged: np.ndarray

    @classmethod
    def of(cls, rows: Rows, grid: Grid | None = None) -> Self:
        """The rows are sorted, so that the order in which they came decides no fold and no tree."""
        grid = grid or Grid.of(rows)
        rows = rows.take(np.lexsort([rows.y, *rows.values.T[grid.columns[::-1]]]))
        most = min(_MOST_JUDGED, _MOST_JUDGED_SCORES // rows.layout.n_labels)
        return cls(rows, GriddedRows(rows.values, grid), label_capped(rows.y, most))

    @property
    def y(self) -> np.ndarray:
        return self.rows.y

    @property
    def n_labels(self) -> int:
        return self.rows.layout.n_labels

    @cached_property
    def bin_counts(self) -> np.ndarray:
        """Over the grid's (column, bin, label)."""
        return bin_counts(self.cells, self.y, self.n_labels)


def label_capped(y: np.ndarray, most: int) -> np.ndarray:
    """The positions of about so many rows at most. The largest labels give up theirs first, at random."""
    if len(y) <= most:
        return np.arange(len(y))
    counts = np.bincount(y)
    ascending = np.sort(counts)
    below = np.cumsum(ascending) - ascending
    cap = max(2, int(((most - below) / np.arange(len(counts), 0, -1)).max()))
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y[order], kind="stable")]
    return np.sort(order[np.arange(len(y)) - (np.cumsum(counts) - counts)[y[order]] < cap])


class Member(ABC):
    name: str
    #: How its scores for the judged rows were held out, in words.
    held_out: str
    #: The positions of the stack's columns that it reads.
    columns: np.ndarray
    affordable_rows: int = 200_000

    @abstractmethod
    def log_density(self, cells: GriddedRows) -> np.ndarray:
        """(row, label), up to a term that the labels share."""

    @abstractmethod
    def log_density_draws(self, cells: GriddedRows) -> np.ndarray | None:
        """(`MEMBER_DRAWS`, row, label), up to a term that the draws share; None if it has no draws."""

    @abstractmethod
    def state(self) -> State: ...

    def identity(self) -> State:
        return self.state()

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}


#: A member, and its held-out (row, label) log densities for the judged rows.
type Trained = tuple[Member, np.ndarray]


def fields_of(part: Any) -> State:
    """A dataclass's own fields, without copying them."""
    return {name: getattr(part, name) for name in part.__dataclass_fields__}
