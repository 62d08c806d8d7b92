"""The subjects of a prediction with `per=`, and what is known of their rows put in their terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import Design, TableReading, UserTable, aligned, as_frame, by_first_visit
from ..errors import InputError
from ..wording import listed

#: A budget of time and memory. A subject's m rows have m (m + 1) / 2 in their histories.
_MOST_HISTORY_ROWS = 20_000_000


@dataclass(frozen=True, eq=False)
class Subjects:
    index: pd.Index
    #: Each row's position in `index`, and the rows' own index.
    codes: np.ndarray
    row_index: pd.Index

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.index))

    def rows_of(self, subjects: np.ndarray) -> np.ndarray:
        """The positions of each of these subjects' rows in turn."""
        sizes = self.sizes[subjects]
        shift = self._ends[subjects] - sizes.cumsum()
        return self._by_subject[np.arange(sizes.sum()) + shift.repeat(sizes)]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From (row, ...) to (subject, ...)."""
        totals = np.zeros((len(self.index), *values.shape[1:]))
        np.add.at(totals, self.codes, values)
        return totals

    @property
    def scored_rows(self) -> np.ndarray | slice:
        """Those that the user asked about."""
        return slice(None)

    def rows_kept_for(self, subjects: np.ndarray) -> np.ndarray | slice:
        """The rows that `take` keeps."""
        return self.rows_of(subjects)

    def take(self, subjects: np.ndarray) -> Self:
        """These subjects, with their rows in the order of `rows_of`."""
        codes = np.arange(len(subjects)).repeat(self.sizes[subjects])
        return type(self)(self.index[subjects], codes, self.row_index[self.rows_of(subjects)])

    def collapsed(self, values: Any) -> Any:
        """One entry for each subject, if `values` has one for each row."""
        if not self._are_by_row(values):
            return values
        if hasattr(values, "columns"):
            frame = as_frame(values)
            frame = frame if isinstance(values, pd.DataFrame) else frame.set_axis(self.row_index)
            return pd.DataFrame({name: self.collapsed(frame[name]) for name in frame.columns}, self.index)
        return self.of_rows(aligned(values, self.row_index, "A value for each row"))

    def of_rows(self, cells: pd.Series) -> pd.Series:
        """The one value that each subject's rows have."""
        by_subject = cells.set_axis(range(len(cells))).groupby(self.codes)
        if (varies := (by_subject.nunique() > 1).to_numpy()).any():
            raise InputError(
                f"{'A value' if cells.name is None else f'Column {cells.name!r}'} differs between the rows of "
                f"{listed(self.index[varies], 3)}, which per joins. Pass one value for each subject, indexed by it."
            )
        return by_subject.first().set_axis(self.index)

    @cached_property
    def _by_subject(self) -> np.ndarray:
        return np.argsort(self.codes, kind="stable")

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.sizes.cumsum()

    def _are_by_row(self, values: Any) -> bool:
        """Subjects may be numbered as rows are, so an index that covers the rows is theirs unless it is named."""
        if not isinstance(values, pd.Series | pd.DataFrame):
            return np.ndim(values) > 0 and len(values) == len(self.codes) != len(self.index)
        if self.index.name is not None and values.index.name == self.index.name:
            return values.index.equals(self.row_index) and not values.index.is_unique
        return len(values) >= len(self.codes) and bool(self.row_index.isin(values.index).all())


@dataclass(frozen=True, eq=False)
class Histories(Subjects):
    """In place of each subject stands each of its rows, with all those that came no later."""

    times: np.ndarray
    #: The rows by subject and then by time, and the place in that order at which each row's history ends.
    order: np.ndarray
    history_ends: np.ndarray
    #: The row whose history each entry is.
    rows: np.ndarray

    @classmethod
    def of(cls, subjects: Subjects, times: np.ndarray) -> Self:
        moments = subjects.codes * len(times) + np.unique_inverse(times).inverse_indices
        order = np.argsort(moments, kind="stable")
        ends = moments[order].searchsorted(moments, side="right")
        histories = cls(subjects.index, subjects.codes, subjects.row_index, times, order, ends, np.arange(len(order)))
        if (total := histories.sizes.sum()) > _MOST_HISTORY_ROWS:
            raise InputError(
                f"The histories of these {len(order):,} rows hold {total:,} in all, over the limit of "
                f"{_MOST_HISTORY_ROWS:,}. Pass fewer subjects at a time, or only each one's recent rows."
            )
        return histories

    @cached_property
    def sizes(self) -> np.ndarray:
        return self._ends - self.codes[self.order].searchsorted(self.codes[self.rows])

    def sums(self, values: np.ndarray) -> np.ndarray:
        totals = pd.DataFrame(values[self.order]).groupby(self.codes[self.order]).cumsum().to_numpy()
        return totals[self._ends - 1].reshape(-1, *values.shape[1:])

    @property
    def scored_rows(self) -> np.ndarray:
        return self.rows

    def rows_kept_for(self, subjects: np.ndarray) -> slice:
        return slice(None)

    def take(self, subjects: np.ndarray) -> Self:
        return replace(self, rows=self.rows[subjects])

    @cached_property
    def _by_subject(self) -> np.ndarray:
        return self.order

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.history_ends[self.rows]


@dataclass(frozen=True, eq=False, kw_only=True)
class SubjectTable(UserTable):
    """The table that `per=` joined. Its entries are the subjects, and `frame` still holds their rows."""

    subjects: Subjects
    #: How the single rows are read. A subject has no one time, and goes by its first visit.
    of_visits: TableReading

    @classmethod
    def joining(cls, table: UserTable, subjects: Subjects) -> Self:
        # Joining has used up the groups and the weights: each subject is now one answer.
        reading = replace(table.reading, groups=None, weights=None, time=None)
        return cls(table.frame, table.indexed, reading, subjects=subjects, of_visits=table.reading)

    def times(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        if self.options.get("time") is not None:
            return super().times(positions)
        times = UserTable(self.frame, self.indexed, self.of_visits).times()
        if (shared := by_first_visit(Design(self.subjects.codes, times=times)).shared) is None:
            return None
        return shared.times[np.unique(self.subjects.codes, return_index=True)[1]][positions]

    @property
    def index(self) -> pd.Index:
        return self.subjects.index

    def take(self, positions: np.ndarray) -> Self:
        frame = self.frame.iloc[self.subjects.rows_of(positions)]
        return replace(self, frame=frame, subjects=self.subjects.take(positions))

    def by_row(self, values: Any) -> Any:
        return self.subjects.collapsed(values)

    def _own_column(self, name: Any, purpose: str) -> pd.Series:
        return self.subjects.of_rows(super()._own_column(name, purpose))
