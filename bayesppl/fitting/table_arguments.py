"""The arguments of `fit` that concern the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import (
    RowOptions,
    TableReading,
    UserTable,
    find_column,
    scale_of,
)
from ..densities import (
    Density,
    integrates_gaps,
)
from ..errors import InputError, is_number
from ..wording import spelled


class AllBut(tuple[str, ...]):
    """As `features`: the columns that the checks pick, but for these, which may still be the subject or the time."""


@dataclass(frozen=True, kw_only=True)
class TableArguments:
    """The arguments of `fit` that concern the table, as the user gave them."""

    features: Sequence[str] | None = None
    no_features: tuple[str, ...] = ()
    rows: RowOptions = field(default_factory=RowOptions)
    labels: Sequence[Any] | None = None
    missing: str | Sequence[str] = "auto"
    not_na: Any = None
    class_prior_by: Any = None
    #: Empty columns stay, for the estimator's `partial_fit`, whose later rows may fill them.
    keep_empty: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.missing, str) or pd.api.types.is_list_like(self.missing)):
            raise InputError(
                f'missing is {self.missing!r}; it must be "auto", "ignorable", "informative" or a list of columns.'
            )

    @property
    def needs_all_rows(self) -> bool:
        """What is learned about subjects, time, gaps and true labels cannot be added up from statistics."""
        options = [self.class_prior_by, *map(self.rows.get, ("groups", "time", "mislabelled"))]
        named = any(own is not None and own is not False for own in options)
        return named or self.rows.get("unlabelled") == "use" or str(self.missing) not in ("auto", "ignorable")

    def reading_of(self, table: UserTable, target: str, density: Density) -> TableReading:
        """What the user has said of the table, and what is left to the checks."""
        if (
            np.ndim(by := self.class_prior_by)
            or (by := by and str(table.column(by, "class_prior_by column").name)) == target
        ):
            raise InputError("class_prior_by must be the name of a column, other than the target.")
        return replace(
            table.reading_in_force(target),
            class_prior_by=by,
            not_na=_real_values(self.not_na, table.frame.columns),
            finds_gaps=str(self.missing) == "auto" and integrates_gaps(density),
            drops_copies=table.option("weights") is None,
            scale=scale_of(table.frame[target]),
        )


def without_target(given: TableArguments) -> TableArguments:
    if given.labels is None or given.rows.get("unlabelled") == "drop":
        raise InputError(
            f"There is no target. Name its column; or, to fit with no labels at all, list them in "
            f"{spelled('labels=', '--labels')}."
        )
    return replace(given, rows=given.rows | RowOptions(unlabelled="use"))


def _real_values(not_na: Any, columns: pd.Index) -> tuple[tuple[str | None, float], ...]:
    by_column = not_na if isinstance(not_na, Mapping) else {None: [] if not_na is None else not_na}
    pairs = [(name, value) for name, values in by_column.items() for value in np.ravel(values).tolist()]
    if not all(is_number(value) for _, value in pairs):
        raise InputError(f"not_na is {not_na!r}; it must be a number, a list, or a mapping from a column to either.")
    return tuple(
        (None if name is None else find_column(columns, name, "not_na column"), float(value)) for name, value in pairs
    )
