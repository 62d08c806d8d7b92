"""Which rows of a user's table a report judges, whose they are, and what each weighs. By default it follows the fit."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Rows,
    column_or_index,
    find_column,
    hash_rows,
    label_codes,
    per_row,
    rows_that_count,
)
from ..errors import AbsentColumnError, InputError
from ..fitting import FitRecord, weights_column
from ..notices import Notice, noting
from ..wording import listed, spelled


@dataclass(frozen=True, eq=False)
class JudgedTable:
    #: The rows that have a label and a weight above 0, with all their columns, and as the fit encodes them.
    frame: pd.DataFrame
    rows: Rows
    target: str
    #: Each is a column's name, an array with a value for each of those rows, or None.
    groups: Any
    weights: Any
    #: What the current policy did with each of those rows, if that was given.
    current_actions: pd.Series | None = None

    @classmethod
    def of(
        cls,
        record: FitRecord,
        frame: pd.DataFrame,
        groups: Any,
        weights: Any,
        unlabelled: str | None,
        *,
        refits: bool,
        against: Any = None,
    ) -> Self:
        """`refits` says that the density will be fitted again to these rows, which needs all that the fit was told."""
        layout, target = record.layout, _target_column(record, frame)
        groups = _groups_column(record, frame) if groups is None else groups
        with noting(hold=Notice):  # New rows often lack the weights. The page says so, but it is no doubt.
            weights = weights_column(record, frame) if weights is None else weights
        unlabelled = record.settings.unlabelled if unlabelled is None else unlabelled
        positions, design = rows_that_count(frame[target], groups, weights, frame, unlabelled)
        groups, weights = _kept(groups, frame, positions, "groups"), _kept(weights, frame, positions, "weights")
        current = None if against is None else per_row(against, frame, frame.index, "against").iloc[positions]
        frame = frame if len(positions) == len(frame) else frame.iloc[positions]
        y = label_codes(frame[target], layout.labels, f"The target {target!r}")
        rows = Rows(layout, layout.encode(frame), y, design)
        if refits:
            _require_training_labels(record, y)
        trained = Design() if record.rows is None else record.rows.design
        lacks_groups = groups is None and trained.groups is not None
        lacks_weights = weights is None and trained.frequencies is not None
        if (lacks_groups or lacks_weights) and _is_training_table(record, rows):
            groups = trained.groups if lacks_groups else groups
            weights = trained.frequencies if lacks_weights else weights
            design = Design(
                trained.groups if lacks_groups else design.groups,
                trained.frequencies if lacks_weights else design.frequencies,
            )
        elif refits and (lacks_groups or lacks_weights):
            absent = "groups" if lacks_groups else "weights"
            raise InputError(
                f"The fit has {absent}, and these rows are not its training rows in their order, so the folds cannot "
                f"follow it. Give the rows' {absent}: {spelled(f'{absent}=...', f'--{absent} COLUMN')}."
            )
        return cls(frame, Rows(layout, rows.values, y, design), target, groups, weights, current)


def _target_column(record: FitRecord, frame: pd.DataFrame) -> str:
    if not len(frame):
        raise InputError("The table has no rows to judge.")
    try:
        return find_column(frame.columns, record.layout.target, "target")
    except InputError as error:
        raise InputError(
            f"{error} A report compares decisions with the true labels, so it needs labelled rows. For rows without "
            "labels, use rule.decide(fit.predict(rows)) or `bayesppl decide`."
        ) from None


def _groups_column(record: FitRecord, frame: pd.DataFrame) -> str | None:
    if record.settings.groups is not None:
        with suppress(AbsentColumnError):
            return str(column_or_index(frame, record.settings.groups, "groups column").name)
    return None


def _kept(values: Any, frame: pd.DataFrame, positions: np.ndarray, argument: str) -> Any:
    return values if np.ndim(values) == 0 else per_row(values, frame, frame.index, argument).to_numpy()[positions]


def _require_training_labels(record: FitRecord, y: np.ndarray) -> None:
    labels, present = record.layout.labels, np.unique(y)
    if not np.isin(np.flatnonzero(record.label_counts), present).all():
        raise InputError(
            f"With folds, data must be the rows that the fit was trained on, but its labels are "
            f"{listed(labels[at] for at in present)} and the fit's are {listed(labels)}. Otherwise leave folds out."
        )


def _is_training_table(record: FitRecord, rows: Rows) -> bool:
    assert record.rows is not None
    trained = record.rows.without_context()
    return len(trained) == len(rows) and np.array_equal(hash_rows(trained), hash_rows(rows))
