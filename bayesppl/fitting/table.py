"""A user's labelled table: which rows count, whose they are, and which columns are evidence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Doubt,
    Layout,
    LeftOutCounter,
    Rows,
    Unusable,
    aligned,
    as_frame,
    by_position,
    column_or_index,
    copies_among,
    distinct_labels,
    doubts_about,
    find_column,
    has_index,
    label_capped,
    label_codes,
    ordered_labels,
    require_classes,
    rows_that_count,
    sample_size,
)
from ..densities import Density, picks_its_columns, screened_out, typed_columns
from ..errors import AbsentColumnError, InputError, require_choice
from ..notices import Notice, notify
from ..storage import Saved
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
    groups: Any = None
    weights: Any = None
    labels: Sequence[Any] | None = None
    unlabelled: str = "error"
    missing: str | Sequence[str] = "ignorable"
    #: Empty columns stay, for the estimator's `partial_fit`, whose later rows may fill them.
    keep_empty: bool = False

    def __post_init__(self) -> None:
        require_choice("unlabelled", self.unlabelled, ("error", "drop"))
        if not (isinstance(self.missing, str) or pd.api.types.is_list_like(self.missing)):
            raise InputError(
                f'missing is {self.missing!r}; it must be "ignorable", "informative" or a list of columns.'
            )


@dataclass(frozen=True)
class TableSettings:
    """What a fit keeps of those arguments, so that later tables are read as the first was."""

    #: The columns that held the groups and the weights, if they were columns.
    groups: Annotated[str | None, Saved("groups")] = None
    weights: Annotated[str | None, Saved("weights")] = None
    unlabelled: Annotated[str, Saved("unlabelled")] = "error"
    #: The features whose gaps are evidence.
    informative: Annotated[tuple[str, ...], Saved("informative", tuple)] = ()
    #: The features in their places among groups, weights and counters, for an array that still has those.
    array_columns: Annotated[tuple[str, ...], Saved("array_columns", tuple)] = ()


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
        cls, density: Density, frame: pd.DataFrame, target: str, given: TableArguments, settings: TableSettings
    ) -> Self:
        if (features := given.features) is not None:
            wanted = [features] if isinstance(features, str) else features
            names = tuple(dict.fromkeys(find_column(frame.columns, name, "feature") for name in wanted))
            if target in names:
                raise InputError(f"features includes the target {target!r}. Take it out.")
            return cls(_some(names, target, ""))
        # A declared density picks its own columns, and may give each subject an effect.
        reserved = {target, settings.weights, None if picks_its_columns(density) else settings.groups}
        others = [name for name in frame.columns if name not in reserved]
        left_out = screened_out(density, frame[others], frame[target], grouped=given.groups is not None)
        left_out = {name: why for name, why in left_out.items() if not (why is Unusable.EMPTY and given.keep_empty)}
        # A subject gets a warning of its own, among the doubts, which says that it is left out.
        told = {name: reason for name, reason in left_out.items() if reason is not Unusable.SUBJECT}
        notice = LeftOutColumns(tuple(told.values()), columns=tuple(told))
        names = _some(tuple(name for name in others if name not in left_out), target, f" {notice}" if told else "")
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

    @classmethod
    def of(cls, frame: pd.DataFrame, rows: Rows, settings: TableSettings) -> Self:
        read = [rows.layout.target, *rows.layout.named("feature", "covariate"), settings.groups, settings.weights]
        spellings = set()
        for name in filter(None, read):
            with suppress(AbsentColumnError):
                spellings.add(find_column(frame.columns, name))
        kept = label_capped(rows.y, sample_size(rows.layout))
        return cls(rows.take(kept), frame.iloc[kept].drop(columns=list(spellings)).reset_index(drop=True))


@dataclass(frozen=True, eq=False)
class LabelledTable:
    #: The rows that count, with all their columns, and where each stands among the `n_given` that the user passed.
    frame: pd.DataFrame
    positions: np.ndarray
    n_given: int
    layout: Layout
    #: The columns that the density was offered. It may not use them all.
    candidates: tuple[str, ...]
    y: np.ndarray
    design: Design
    settings: TableSettings
    #: What screening found, and has warned of.
    screened: tuple[Doubt, ...] = ()

    @classmethod
    def of(cls, density: Density, data: Any, target: Any, given: TableArguments) -> Self:
        whole, target = labelled_frame(data, target)
        groups, weights = (
            values if has_index(data) else by_position(values, len(whole)) for values in (given.groups, given.weights)
        )
        settings = TableSettings(
            column_named_by(groups, whole, target, "groups"),
            column_named_by(weights, whole, target, "weights"),
            given.unlabelled,
        )
        positions, design = rows_that_count(whole[target], groups, weights, whole, given.unlabelled)
        frame = whole if len(positions) == len(whole) else whole.iloc[positions]
        labels, y = distinct_labels(frame[target])
        if given.labels is None:
            require_classes(target, labels, int(max(len(y), design.seen(len(y)).sum())), str(frame[target].dtype))
        else:
            labels = in_given_order(given.labels, labels)
            y = label_codes(frame[target], labels)
        screening = Screening.of(density, frame, target, given, settings)
        layout = replace(layout_of(density, frame, target, screening.candidates, labels), empty=screening.empty)
        settings = replace(settings, informative=_informative_columns(given.missing, layout))
        if others := {settings.groups, settings.weights, *screening.numbering} & set(frame.columns):
            used = others.union(layout.named("feature", "covariate"))
            settings = replace(settings, array_columns=tuple(name for name in frame.columns if name in used))
        return cls(frame, positions, len(whole), layout, screening.candidates, y, design, settings, screening.doubts)

    def rows(self) -> Rows:
        return Rows(self.layout, self.layout.encode(self.frame, training=True), self.y, self.design)

    def unread(self, rows: Rows) -> UnreadColumns | None:
        """None if the density reads every column. `rows` are the table's own."""
        read = {self.layout.target, *self.layout.named("feature", "covariate")}
        others = set(self.frame.columns) - read - {self.settings.groups, self.settings.weights}
        return UnreadColumns.of(self.frame, rows, self.settings) if others else None

    def doubts(self, rows: Rows) -> tuple[Doubt, ...]:
        """Warn of the table's faults, and return them. `rows` are its own."""
        doubts = (*copies_among(rows), *doubts_about(self.frame, rows, self.settings.informative))
        notify(*doubts)
        return (*self.screened, *doubts)


def labelled_frame(data: Any, target: Any) -> tuple[pd.DataFrame, str]:
    """The table with its labels as a column, and that column's name."""
    frame = as_frame(data)
    if len(frame) == 0:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    if np.ndim(target) == 0:
        return frame, find_column(frame.columns, target, "target")
    name = str(getattr(target, "name", None) or "label")
    labels = aligned(target if has_index(data) else by_position(target, len(frame)), frame.index, "target")
    while name in frame and not frame[name].equals(labels):  # A feature of that name must not be overwritten.
        name += "_"
    frame[name] = labels
    return frame, name


def in_given_order(order: Any, seen: tuple[Any, ...]) -> tuple[Any, ...]:
    labels = ordered_labels(order, seen)
    if unseen := tuple(label for label in labels if label not in seen):
        notify(UnseenLabels(unseen))
    return labels


def column_named_by(values: Any, frame: pd.DataFrame, target: str, argument: str) -> str | None:
    """The column that `groups` or `weights` names. Passing the column itself comes to the same."""
    if values is None:
        return None
    if np.ndim(values) == 0:
        name = str(column_or_index(frame, values, f"{argument} column").name)
    elif not (isinstance(values, pd.Series) and (name := str(values.name)) in frame and frame[name].equals(values)):
        # An amount may serve as a weight and as a feature, but a subject's name is never evidence.
        return _column_holding(values, frame.drop(columns=target)) if argument == "groups" else None
    if name == target:
        raise InputError(f"{argument} is the target {target!r}. Name another column.")
    return name


def _column_holding(groups: Any, frame: pd.DataFrame) -> str | None:
    if np.shape(groups) != (len(frame),) or pd.isna(wanted := np.asarray(groups, dtype=object)).any():
        return None
    alike = (name for name, cell in frame.iloc[:1].astype(object).iloc[0].dropna().items() if cell == wanted[0])
    return next((str(name) for name in alike if list(frame[name].dropna()) == list(wanted)), None)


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
