"""Whether the labelled rows of a table were selected, and what a fit remembers of that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data import Doubt, find_column
from ..decisions import RowTraits, Selection, selection_of
from ..errors import InputError
from ..notices import Notice, noting
from .table import LabelledTable


@dataclass(frozen=True)
class SelectedInTraining(Doubt):
    cause: str
    fault = "selection"

    def message(self) -> str:
        return (
            f"Having a label depends on {self.cause}, so the labelled rows are not typical. What the fit says of rows "
            "like the unlabelled ones rests on its model alone."
        )


def selection_doubts(table: LabelledTable) -> list[Doubt]:
    """They count as handled, because no rule then takes a guarantee from the fit."""
    if not 0 < len(table.positions) < len(table.whole.index):
        return []
    try:
        selection = selection_in_table(table, None, (), None, None)
    except InputError:  # A row whose weight, subject or time cannot be read is no case, and the fit does not need it.
        return []
    return [] if selection is None else [SelectedInTraining(selection.cause, handled=True)]


def selection_in_table(
    table: LabelledTable,
    per: pd.Series | None,
    amounts: Sequence[str],
    against: Any,
    label_chance: Any,
    score: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Selection | None:
    """`per` is over the whole table, and `score` gives the log densities of its encoded rows, if those are new."""
    whole = table.whole
    # One label serves all of a subject's rows.
    labelled = table.positions if per is None else np.flatnonzero(per.isin(per.iloc[table.positions]) | per.isna())

    def traits() -> RowTraits:
        with noting(hold=Notice):  # The rows that count have had their say.
            values = table.layout.encode(table.reading.with_codes_missing(_without_stray_cells(table)))
            return RowTraits(table.layout, values, None if score is None else score(values))

    return selection_of(whole, labelled, traits, amounts, against, label_chance)


def _without_stray_cells(table: LabelledTable) -> pd.DataFrame:
    """The whole table. A row without a label is only left out, so what is no number in it must not stop the call."""
    frame, layout = table.whole.frame, table.layout
    numeric = [column.name for column in layout.columns if not column.categorical and column.role != "context"]
    names = [find_column(frame.columns, name) for name in numeric]
    numbers = {name: pd.to_numeric(frame[name], errors="coerce").replace([-np.inf, np.inf], np.nan) for name in names}
    return frame.assign(**numbers)
