"""A labelled table, read as a fit reads it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    NO_LABEL,
    DateOrder,
    Design,
    Doubt,
    Layout,
    MeasuredSubjects,
    ModelledSubjects,
    Rows,
    TableReading,
    UserTable,
    allowed_for_by_time,
    distinct_labels,
    find_column,
    label_capped,
    label_codes,
    likely_time,
    ordered_labels,
    require_classes,
    sample_size,
    scale_of,
    sentinels_in,
    with_codes,
)
from ..densities import (
    Density,
    integrates_gaps,
    typed_columns,
)
from ..errors import AbsentColumnError, InputError
from ..notices import Notice, notify, noting
from ..wording import listed
from .candidates import LeftOutColumns, Screening, subjects_other_names, unnamed_subject
from .imperfect_labels import recorded_codes, with_stand_ins, with_what_was_recorded
from .populations import with_populations
from .table_arguments import TableArguments, without_target


@dataclass(frozen=True)
class UnseenLabels(Notice):
    labels: tuple[Any, ...]

    def message(self) -> str:
        return f"No training row has the label {listed(self.labels)}, so its density comes from the prior alone."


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
    #: What reading it found, and has warned of.
    doubts: tuple[Doubt, ...] = ()
    #: Where rows without a label are learned from too: the table of all rows, whose `rows` have their recording.
    with_unlabelled: "LabelledTable | None" = None

    @classmethod
    def of(cls, density: Density, data: Any, target: Any, given: TableArguments) -> Self:
        if target is None:
            given = without_target(given)
        whole, target = with_labels(UserTable.of(data).told(given.rows), target)
        reading = given.reading_of(whole, target, density)
        positions, design = whole.counted(None if reading.unlabelled == "use" else whole.frame[target])
        frame = whole.frame if len(positions) == len(whole.frame) else whole.frame.iloc[positions]
        labels, recorded = _recorded_labels(frame[target], design, given.labels, reading)
        reading = with_populations(replace(reading, mislabelling=whole.mislabelling(labels)), frame)
        # To the checks, "no label" is one more label.
        y, blank = np.where(recorded == NO_LABEL, len(labels), recorded), (recorded == NO_LABEL).any()
        with noting(hold=LeftOutColumns) as left_out:  # One of them may yet be taken for the time.
            screening = Screening.of(density, frame.assign(**{target: y}) if blank else frame, target, given, reading)
        candidates = screening.candidates

        def encoded(frame: pd.DataFrame) -> Rows:
            layout = replace(layout_of(density, frame, target, candidates, labels), empty=screening.empty)
            return with_what_was_recorded(
                Rows(layout, layout.encode(frame, training=True), recorded, design), frame, reading
            )

        # Rows that share a time are alike too.
        untimed = frame if reading.time in (None, *candidates) else frame.drop(columns=reading.time, errors="ignore")
        subject = unnamed_subject(
            density, with_stand_ins(untimed, target, labels), target, candidates, given, y, design
        )
        if subject is not None and subject.handled:
            reading = replace(reading, groups=subject.columns[0], found_groups=True)
            if not isinstance(subject, ModelledSubjects | MeasuredSubjects):
                candidates = tuple(name for name in candidates if name != reading.groups)
            unweighted = UserTable(frame, reading=replace(reading, weights=None, time=None))
            design = replace(design, groups=unweighted.counted()[1].groups)
        aliases = subjects_other_names(density, frame, candidates, given, design)
        candidates = tuple(name for name in candidates if name not in aliases)
        rows = encoded(frame)
        sentinels = sentinels_in(rows.as_recorded(), reading, handle=integrates_gaps(density))
        reading = with_codes(reading, sentinels)
        if reading.codes:
            frame = reading.with_codes_missing(frame)
            with noting(hold=Notice):  # The columns were typed a moment ago.
                rows = encoded(frame)
        time = likely_time(frame, rows.as_recorded()) if given.rows.get("time") is None else None
        if time is not None and time.handled:
            reading = replace(reading, time=time.columns[0], found_time=True)
            rows = replace(rows, design=replace(rows.design, times=UserTable(frame, reading=reading).times()))
        if reading.time is not None:
            reading = replace(reading, date_order=DateOrder.of(UserTable(frame, reading=reading).option("time")))
        if subject and not subject.handled and allowed_for_by_time(frame, subject.columns[0], rows.design):
            subject = None
        doubts = [*filter(None, [subject, time]), *sentinels]
        notify(*filter(None, (own.but(reading.time) for own in left_out if isinstance(own, LeftOutColumns))), *doubts)
        reading = replace(reading, informative=_informative_columns(given.missing, rows.layout))
        if others := {*reading.design_columns, *screening.numbering, *aliases} & set(frame.columns):
            used = others.union(rows.layout.named("feature", "covariate"))
            reading = replace(reading, array_columns=tuple(name for name in frame.columns if name in used))
        faults = [doubt for doubt in doubts if not isinstance(doubt, ModelledSubjects)]
        return cls(whole, positions, frame, rows, reading, candidates, (*screening.doubts, *faults)).labelled()

    def labelled(self) -> Self:
        """Only the rows that have a label, which are those that can be judged."""
        if (recording := self.design.recording) is None or recording.labelled.all():
            return self
        kept = np.flatnonzero(recording.labelled)
        frame, rows = self.frame.iloc[kept], self.rows.take(kept)
        return replace(self, positions=self.positions[kept], frame=frame, rows=rows, with_unlabelled=self)

    @property
    def training_rows(self) -> Rows:
        return (self.with_unlabelled or self).rows

    def training_part(self, density: Density, positions: np.ndarray, design: Design) -> Rows:
        """Some rows, with any unlabelled ones that they may learn from. The columns are typed again from these."""
        frame, y = self.frame.iloc[positions], self.y[positions]
        if (every := self.with_unlabelled) is not None:
            assert every.design.recording is not None
            usable, own = ~every.design.recording.labelled, every.design
            if own.groups is not None and design.groups is not None:
                usable &= ~np.isin(own.groups, np.setdiff1d(np.asarray(self.design.groups), design.groups))
            if own.times is not None and design.times is not None:
                usable &= own.times <= design.times.max()
            frame, y = pd.concat([frame, every.frame[usable]]), np.append(y, np.full(usable.sum(), NO_LABEL))
            design = design.followed_by(len(positions), own.take(usable), int(usable.sum()))
        # A column of words may still be empty in an early part, and would pass for one of numbers.
        unstarted = [own for own in self.layout.columns if own.categorical and frame[own.name].isna().all()]
        frame = frame.astype({own.name: pd.CategoricalDtype(own.levels) for own in unstarted})
        layout = layout_of(density, frame, self.layout.target, self.candidates, self.layout.labels)
        return with_what_was_recorded(Rows(layout, layout.encode(frame, training=True), y, design), frame, self.reading)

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


def _recorded_labels(
    truth: pd.Series, design: Design, order: Any, reading: TableReading
) -> tuple[tuple[Any, ...], np.ndarray]:
    """As `labels_of`, with NO_LABEL for a row that is learned from without one."""
    if reading.unlabelled != "use" or not truth.hasnans:
        return labels_of(truth, design, order)
    with noting(hold=UnseenLabels):  # Its density comes from the unlabelled rows too.
        labels = labels_of(truth.dropna(), design.take(truth.notna().to_numpy()), order)[0]
    return labels, recorded_codes(truth, labels)


def with_labels(table: UserTable, target: Any) -> tuple[UserTable, str]:
    """The table with its labels as a column, and that column's name."""
    frame = table.frame
    if len(frame) == 0:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    if target is None:
        target = np.full(len(frame), None)
    if not pd.api.types.is_list_like(target):
        return table, find_column(frame.columns, target, "target")
    name, labels = str(getattr(target, "name", None) or "label"), table.cells(target, "target")
    while name in frame and not frame[name].equals(labels):  # A feature of that name must not be overwritten.
        name += "_"
    frame[name] = labels  # `UserTable.of` made this frame, so the user's is untouched.
    return table, name


def labels_of(truth: pd.Series, design: Design, order: Any) -> tuple[tuple[Any, ...], np.ndarray]:
    """The labels, in any `order` that was given or else in the target's own, and each row's position among them."""
    labels, y = distinct_labels(truth)
    if order is None:
        require_classes(str(truth.name), labels, int(max(len(y), design.seen(len(y)).sum())), str(truth.dtype))
        if not (scale := scale_of(truth)):
            return labels, y
        order = TableReading(scale=scale).along_scale(labels)
    labels = in_given_order(order, labels)
    return labels, label_codes(truth, labels)


def in_given_order(order: Any, seen: tuple[Any, ...]) -> tuple[Any, ...]:
    labels = ordered_labels(order, seen)
    if unseen := tuple(label for label in labels if label not in seen):
        notify(UnseenLabels(unseen))
    return labels


def layout_of(
    density: Density, frame: pd.DataFrame, target: str, candidates: Sequence[str], labels: tuple[Any, ...]
) -> Layout:
    columns = typed_columns(density, frame[list(candidates)], with_stand_ins(frame, target, labels)[target])
    dtype = "category" if scale_of(frame[target]) else str(frame[target].dtype)
    # The argument `labels` may add one of another type than the rows have.
    return Layout(
        columns, target, labels, dtype if dtype == "category" or len(set(map(type, labels))) < 2 else "object"
    )


def _informative_columns(missing: str | Sequence[str], layout: Layout) -> tuple[str, ...]:
    features = layout.named("feature")
    if isinstance(missing, str):
        if missing in ("auto", "ignorable", "informative"):
            return features if missing == "informative" else ()
        missing = [missing]
    try:
        named = {find_column(pd.Index(features), name) for name in missing}
    except AbsentColumnError as error:
        raise InputError(
            f'missing names {error.column!r}. It must be "auto", "ignorable", "informative", or some of the features: '
            f"{listed(features, 25)}."
        ) from None
    return tuple(name for name in features if name in named)
