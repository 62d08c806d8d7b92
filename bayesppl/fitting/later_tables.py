"""Labelled rows that come after a fit, read as its own table was."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import (
    NO_LABEL,
    Design,
    RowOptions,
    TableReading,
    UserTable,
    find_column,
    hash_rows,
    new_sentinels,
    with_codes,
)
from ..densities import integrates_gaps
from ..errors import AbsentColumnError, InputError
from ..notices import Notice, notify
from ..wording import listed, spelled
from .imperfect_labels import with_stand_ins, with_what_was_recorded
from .populations import with_populations
from .record import FitRecord
from .table import LabelledTable


@dataclass(frozen=True)
class WithoutWeights(Notice):
    def message(self) -> str:
        return f"The fit was weighted by {listed(self.columns)}, which these rows lack, so each of them counts once."


def later_table(
    record: FitRecord, data: Any, options: RowOptions, *, training: bool = False, widen: bool = False
) -> LabelledTable:
    """For `training`, it must have the columns that serve only there. To `widen` is to admit new labels and levels."""
    whole = UserTable.of(data, record.reading).told(options)
    if not len(whole.index):
        raise InputError("The table has no rows.")
    unlabelled_too = widen and whole.unlabelled == "use"
    try:
        target = find_column(whole.frame.columns, record.layout.target, "target")
    except AbsentColumnError:
        if not unlabelled_too:
            raise
        whole.frame[target := record.layout.target] = None  # `UserTable.of` made this frame.
    positions, design = whole.counted(None if unlabelled_too else whole.frame[target])
    frame = whole.frame if len(positions) == len(whole.frame) else whole.frame.iloc[positions]
    filled = with_stand_ins(frame, target, record.layout.labels) if unlabelled_too else frame
    layout = record.layout.widened_by(filled) if widen else record.layout
    if (
        layout.labels != record.layout.labels
        and record.reading.along_scale(record.layout.labels) == record.layout.labels
    ):
        layout = replace(layout, labels=record.reading.along_scale(layout.labels))
    with record.encoding():
        rows = layout.rows(filled, design, training=training)
    reading = whole.reading_in_force(target)
    if not widen:
        frame, values = with_new_codes_missing(record, frame, rows.values)
        return LabelledTable(whole, positions, frame, replace(rows, values=values), reading)
    reading = with_populations(
        replace(reading, unlabelled="use" if unlabelled_too else record.reading.unlabelled), frame
    )
    rows = with_what_was_recorded(replace(rows, y=np.where(frame[target].isna(), NO_LABEL, rows.y)), frame, reading)
    return LabelledTable(whole, positions, frame, rows, reading)


def with_new_codes_missing(
    record: FitRecord, frame: pd.DataFrame, values: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows to score and their encoding, without the codes that training never met. A policy refers those rows."""
    if record.ranges is None or record.policy_id is not None:
        return frame, values
    found = new_sentinels(values, record.layout, record.ranges, record.reading)
    if not found or not integrates_gaps(record.density):
        return frame, values
    notify(*found)
    values = np.array(values)
    for code in found:
        cells = values[:, record.layout.names.index(code.columns[0])]
        cells[cells == code.value] = np.nan
    return with_codes(TableReading(), found).with_codes_missing(frame), values


def with_training_design(record: FitRecord, table: LabelledTable) -> LabelledTable:
    """The training rows, in their order, get back the groups, weights and times that the fit was given as arrays."""
    trained, design = record.rows, table.design
    if trained is None or trained.design.plain or len(trained) != len(table.rows):
        return table
    if not np.array_equal(hash_rows(trained.without_context()), hash_rows(table.rows.without_context())):
        return table

    def recalled(option: str, found: np.ndarray | None, kept: np.ndarray | None) -> np.ndarray | None:
        return kept if found is None and table.whole.options.get(option) is None else found

    design = Design(
        recalled("groups", design.groups, trained.design.groups),
        recalled("weights", design.frequencies, trained.design.frequencies),
        times=recalled("time", design.times, trained.design.times),
    )
    return replace(table, rows=replace(table.rows, design=design))


def require_design(record: FitRecord, table: LabelledTable) -> None:
    """Rows that are learned from, or that a density is held to, must be counted as the fit's own were."""
    if record.n_subjects is not None and table.design.groups is None:
        own = record.reading.groups
        lacking = "" if own is None else f", but its groups column {own!r} is not in the table, or is blank"
        raise InputError(
            f"The fit has groups{lacking}. Pass {spelled('groups=', '--groups')} to say whose these rows are too."
        )
    if record.has_times and table.design.times is None and table.whole.options.get("time") is None:
        own = record.reading.time
        lacking = "" if own is None else f", but {own!r} is not in the table, or is blank or unreadable"
        raise InputError(
            f"The fit knows when its rows were seen{lacking}. Pass {spelled('time=', '--time')} to say so of these "
            f"too, or {spelled('time=False', '--no-time')} to do without."
        )
    unsaid = table.design.frequencies is None and table.whole.options.get("weights") is None
    if record.reading.weights is not None and unsaid:
        notify(WithoutWeights(columns=(record.reading.weights,)))
