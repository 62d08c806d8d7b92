"""The subjects of a prediction with `per=`, and what is known of their rows put in their terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import aligned, as_frame, find_column
from ..errors import InputError
from ..wording import listed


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

    def take(self, subjects: np.ndarray) -> Self:
        """These subjects, with their rows in the order of `rows_of`."""
        codes = np.arange(len(subjects)).repeat(self.sizes[subjects])
        return type(self)(self.index[subjects], codes, self.row_index[self.rows_of(subjects)])

    def collapsed(self, values: Any, columns: Sequence[str] | None = None) -> Any:
        """One entry for each subject, if `values` has one for each row. Of a table, only `columns` are kept."""
        if not self._are_by_row(values):
            return values
        if hasattr(values, "columns"):
            frame = as_frame(values)
            frame = frame if isinstance(values, pd.DataFrame) else frame.set_axis(self.row_index)
            names = frame.columns if columns is None else [find_column(frame.columns, name) for name in columns]
            return pd.DataFrame({name: self.collapsed(frame[name]) for name in names}, self.index)
        cells = aligned(values, self.row_index, "A value for each row")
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
