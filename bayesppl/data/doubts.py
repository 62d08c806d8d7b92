"""Faults of a labelled table that would make a fit to it, or a figure from it, confidently wrong."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

from ..notices import Notice
from ..storage import State
from ..wording import spelled


@dataclass(frozen=True)
class Doubt(Notice):
    """A notice about the training table. A fit keeps it, so that a report made later can repeat it."""

    #: The fit has acted on it.
    handled: bool = field(default=False, kw_only=True)

    @property
    def fault(self) -> str:
        """Its kind, as saved files name it."""
        raise NotImplementedError

    @property
    def topic(self) -> Hashable:
        return self.fault, self.columns

    def state(self) -> State:
        return {"fault": self.fault, "columns": self.columns, "message": self.message(), "handled": self.handled}


@dataclass(frozen=True)
class SavedDoubt(Doubt):
    kind: str
    text: str

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(
            state["fault"], state["message"], columns=tuple(state["columns"]), handled=state.get("handled", False)
        )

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
            f"{self.count:,} of {self.n_rows:,} rows are copies of other rows, far more than chance explains, so they "
            f"add no evidence (if the repeats are real, say so with {spelled('weights=', '--weights')}, even of 1)."
        )
