"""Faults of a labelled table that would make a fit to it, or a figure from it, confidently wrong."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..notices import Notice
from ..storage import State
from ..wording import spelled
from .copies import copy_sets, row_patterns
from .layout import Rows


@dataclass(frozen=True)
class Doubt(Notice):
    """A notice about the training table. A fit keeps it, so that a report made later can repeat it."""

    @property
    def fault(self) -> str:
        """Its kind, as saved files name it."""
        raise NotImplementedError

    @property
    def topic(self) -> Hashable:
        return self.fault, self.columns

    def state(self) -> State:
        return {"fault": self.fault, "columns": self.columns, "message": self.message()}


@dataclass(frozen=True)
class SavedDoubt(Doubt):
    kind: str
    text: str

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(state["fault"], state["message"], columns=tuple(state["columns"]))

    @property
    def fault(self) -> str:
        return self.kind

    def message(self) -> str:
        return self.text


@dataclass(frozen=True)
class LeftOutCounter(Doubt):
    """Screening has warned of it already, along with the other columns that it left out."""

    fault = "counter"

    def message(self) -> str:
        return (
            f"Column {self.columns[0]!r} is a counter: it numbers the rows, so it was left out. If it is a "
            f"measurement, name it in {spelled('features', '--features')}."
        )


@dataclass(frozen=True)
class Copies(Doubt):
    count: int
    n_rows: int
    fault = "copies"

    def message(self) -> str:
        return (
            f"{self.count:,} of {self.n_rows:,} rows are copies of other rows, far more than chance explains. A row "
            "and its copies are always held out together, but most families count each copy as evidence. If they "
            "were added by mistake, remove the duplicates."
        )


def copies_among(rows: Rows, hashes: np.ndarray | None = None) -> list[Doubt]:
    """A weight is meant, so only rows that stand in the table several times count."""
    listed = Rows(rows.layout, rows.values, rows.y)
    if copy_sets(listed, hashes) is None:
        return []
    return [Copies(len(rows) - int(row_patterns(listed).max()) - 1, len(rows))]
