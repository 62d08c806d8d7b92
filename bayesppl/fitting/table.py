"""A labelled table, and how a fit settles which of its columns are evidence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Doubt,
    Layout,
    LeftOutCounter,
    RowOptions,
    Rows,
    TableReading,
    Unusable,
    UserTable,
    copies_among,
    distinct_labels,
    doubts_about,
    find_column,
    label_capped,
    label_codes,
    ordered_labels,
    require_classes,
    sample_size,
)
from ..densities import Density, named_columns, picks_its_columns, screened_out, typed_columns
from ..errors import AbsentColumnError, InputError
from ..notices import Notice, notify
from ..wording import listed, spelled


@dataclass(frozen=True)
class LeftOutColumns(Notice):
    reasons: tuple[Unusable, ...]

    def message(self) -> str:
        each = "; ".join(f"{name!r} ({why.value})" for name, why in zip(self.columns, self.reasons, strict=True))
        return f"Left out: {each}. To use such a column, name it in {spelled('features', '--features')}."


@dataclass(frozen=True)
class UnseenLabels(Notice):
    labels: tuple[Any, ...]

    def message(self) -> str:
        return f"No training row has the label {listed(self.labels)}, so its density comes from the prior alone."


@dataclass(frozen=True, kw_only=True)
class TableArguments:
    """The arguments of `fit` that concern the table, as the user gave them."""

    features: Sequence[str] | None = None
    rows: RowOptions = field(default_factory=RowOptions)
    labels: Sequence[Any] | None = None
    missing: str | Sequence[str] = "ignorable"
    #: Empty columns stay, for the estimator's `partial_fit`, whose later rows may fill them.
    keep_empty: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.missing, str) or pd.api.types.is_list_like(self.missing)):
            raise InputError(
                f'missing is {self.missing!r}; it must be "ignorable", "informative" or a list of columns.'
            )

    @property
    def needs_all_rows(self) -> bool:
        """What is learned about subjects and gaps cannot be added up from statistics."""
        groups = self.rows.get("groups")
        return not (groups is None or groups is False) or not np.array_equal(self.missing, "ignorable")


@dataclass(frozen=True)
class Screening:
    #: The columns to offer the density.
    candidates: tuple[str, ...]
    #: The columns that are left out for being empty.
    empty: tuple[str, ...] = ()
    #: The counters that were left out. A warning has named them, so they are only to be saved.
    doubts: tuple[Doubt, ...] = ()
    #: The counters and subjects, which are numbers like any other in an array.
    numbering: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        density: Density,
        frame: pd.DataFrame,
        target: str,
        given: TableArguments,
        reading: TableReading,
        grouped: bool,
    ) -> Self:
        named = named_columns(density) - {target}
        asked_for = [name for name in frame.columns if name in named]
        if (features := given.features) is not None:
            wanted = [features] if isinstance(features, str) else features
            names = tuple(dict.fromkeys(find_column(frame.columns, name, "feature") for name in wanted))
            if target in names:
                raise InputError(f"features includes the target {target!r}. Take it out.")
            return cls(_some(tuple(dict.fromkeys([*names, *asked_for])), target, ""))
        # A declared density picks its own columns, and may give each subject an effect.
        reserved = {target, *reading.design_columns} - ({reading.groups} if picks_its_columns(density) else set())
        others = [name for name in frame.columns if name not in reserved and name not in asked_for]
        left_out = screened_out(density, frame[others], frame[target], grouped=grouped)
        left_out = {name: why for name, why in left_out.items() if not (why is Unusable.EMPTY and given.keep_empty)}
        # A subject gets a warning of its own, among the doubts, which says that it is left out.
        told = {name: reason for name, reason in left_out.items() if reason is not Unusable.SUBJECT}
        notice = LeftOutColumns(tuple(told.values()), columns=tuple(told))
        offered = {*others, *asked_for} - left_out.keys()
        names = _some(tuple(name for name in frame.columns if name in offered), target, f" {notice}" if told else "")
        if told:
            notify(notice)
        return cls(
            names,
            tuple(name for name, reason in left_out.items() if reason is Unusable.EMPTY),
            tuple(LeftOutCounter(columns=(name,)) for name, reason in left_out.items() if reason is Unusable.COUNTER),
            tuple(name for name, reason in left_out.items() if reason in (Unusable.COUNTER, Unusable.SUBJECT)),
        )


@dataclass(frozen=True, eq=False)
class UnreadColumns:
    """A bounded number of labelled rows, beside the columns of their table that the density does not read."""

    rows: Rows
    cells: pd.DataFrame


@dataclass(frozen=True, eq=False)
class LabelledTable:
    #: The table as it was passed, and where the rows that count stand in it.
    whole: UserTable
    positions: np.ndarray
    #: Those rows, with all their columns, and encoded.
    frame: pd.DataFrame
    rows: Rows
    reading: TableReading
    #: The columns that the density was offered. It may not use them all.
    candidates: tuple[str, ...] = ()
    #: What screening found, and has warned of.
    screened: tuple[Doubt, ...] = ()

    @classmethod
    def of(cls, density: Density, data: Any, target: Any, given: TableArguments) -> Self:
        whole, target = with_labels(UserTable.of(data).told(given.rows), target)
        reading = whole.reading_in_force(target)
        positions, design = whole.counted(whole.frame[target])
        frame = whole.frame if len(positions) == len(whole.frame) else whole.frame.iloc[positions]
        labels, y = labels_of(frame[target], design, given.labels)
        screening = Screening.of(density, frame, target, given, reading, design.groups is not None)
        layout = replace(layout_of(density, frame, target, screening.candidates, labels), empty=screening.empty)
        reading = replace(reading, informative=_informative_columns(given.missing, layout))
        if others := {*reading.design_columns, *screening.numbering} & set(frame.columns):
            used = others.union(layout.named("feature", "covariate"))
            reading = replace(reading, array_columns=tuple(name for name in frame.columns if name in used))
        rows = Rows(layout, layout.encode(frame, training=True), y, design)
        return cls(whole, positions, frame, rows, reading, screening.candidates, screening.doubts)

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @property
    def y(self) -> np.ndarray:
        return self.rows.y

    @property
    def design(self) -> Design:
        return self.rows.design

    @property
    def target(self) -> str:
        """As this table spells it."""
        return find_column(self.frame.columns, self.layout.target, "target")

    @property
    def unread_names(self) -> list[str]:
        """The columns that neither the density nor the design reads."""
        read = set()
        for name in (self.target, *self.layout.named("feature", "covariate"), *self.reading.design_columns):
            with suppress(AbsentColumnError):
                read.add(find_column(self.frame.columns, name))
        return [name for name in self.frame.columns if name not in read]

    def unread(self) -> UnreadColumns:
        kept = label_capped(self.y, sample_size(self.layout))
        return UnreadColumns(self.rows.take(kept), self.frame[self.unread_names].iloc[kept].reset_index(drop=True))

    def doubts(self) -> tuple[Doubt, ...]:
        """Warn of the table's faults, and return them."""
        doubts = (*copies_among(self.rows), *doubts_about(self.frame, self.rows, self.reading.informative))
        notify(*doubts)
        return (*self.screened, *doubts)


def with_labels(table: UserTable, target: Any) -> tuple[UserTable, str]:
    """The table with its labels as a column, and that column's name."""
    frame = table.frame
    if len(frame) == 0:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    if np.ndim(target) == 0:
        return table, find_column(frame.columns, target, "target")
    name, labels = str(getattr(target, "name", None) or "label"), table.cells(target, "target")
    while name in frame and not frame[name].equals(labels):  # A feature of that name must not be overwritten.
        name += "_"
    frame[name] = labels  # `UserTable.of` made this frame, so the user's is untouched.
    return table, name


def labels_of(truth: pd.Series, design: Design, order: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The labels, in any `order` that was given, and each row's position among them."""
    labels, y = distinct_labels(truth)
    if order is None:
        require_classes(str(truth.name), labels, int(max(len(y), design.seen(len(y)).sum())), str(truth.dtype))
        return labels, y
    labels = in_given_order(order, labels)
    return labels, label_codes(truth, labels)


def in_given_order(order: Any, seen: tuple[Any, ...]) -> tuple[Any, ...]:
    labels = ordered_labels(order, seen)
    if unseen := tuple(label for label in labels if label not in seen):
        notify(UnseenLabels(unseen))
    return labels


def _some(names: tuple[str, ...], target: str, why: str) -> tuple[str, ...]:
    if not names:
        raise InputError(f"There is no column to learn from besides the target {target!r}.{why}")
    return names


def layout_of(
    density: Density, frame: pd.DataFrame, target: str, candidates: Sequence[str], labels: tuple[Any, ...]
) -> Layout:
    columns = typed_columns(density, frame[list(candidates)], frame[target])
    dtype = str(frame[target].dtype)
    # The argument `labels` may add one of another type than the rows have.
    return Layout(
        columns, target, labels, dtype if dtype == "category" or len(set(map(type, labels))) < 2 else "object"
    )


def _informative_columns(missing: str | Sequence[str], layout: Layout) -> tuple[str, ...]:
    features = layout.named("feature")
    if isinstance(missing, str):
        if missing in ("ignorable", "informative"):
            return features if missing == "informative" else ()
        missing = [missing]
    try:
        named = {find_column(pd.Index(features), name) for name in missing}
    except AbsentColumnError as error:
        raise InputError(
            f'missing names {error.column!r}. It must be "ignorable", "informative", or some of the features: '
            f"{listed(features, 25)}."
        ) from None
    return tuple(name for name in features if name in named)
