"""Adding rows to a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    MANY_COPIES,
    Copies,
    Doubt,
    Ranges,
    RowOptions,
    Rows,
    RowSketch,
    Sentinel,
    bounded_sample,
    count_copies,
    hash_rows,
    informative_gaps,
    likely_subjects,
    likely_time,
    prior_vector,
    require_classes,
    require_one_clock,
    sentinels_in,
    with_codes,
    without_copies,
)
from ..densities import (
    Summarised,
    SummarisedDensity,
    integrates_gaps,
    posterior_from,
    require,
    require_unedited,
    statistics_of,
)
from ..errors import InputError, UnsupportedError
from ..notices import Notice, notify
from ..wording import listed, spelled
from .later_tables import later_table, require_design
from .record import FitRecord, latest_doubts, train, training_overlap
from .selected_labels import selection_doubts

#: In a small batch, a record or two that the fit has seen are a large share, but nothing to warn of.
_FEWEST_COPIES = 3


@dataclass(frozen=True)
class StillLeftOut(Notice):
    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} was empty in training, so it stays left out. To use it, fit again on all "
            "rows."
        )


def extend(record: FitRecord, data: Any, class_prior: Any, options: RowOptions) -> FitRecord:
    """What `train` would give on the old rows and these together."""
    if record.n_rows == 0:
        raise UnsupportedError("Known parameters have nothing to learn. Use bp.fit with a family such as bp.Gaussian.")
    if options.get("mislabelled") is not None:
        raise InputError("An update takes its labels to be as often wrong as the fit's. Fit again on all rows.")
    require_unedited(record.posterior)
    table = later_table(record, data, options, training=True, widen=True)
    if table.reading.needs_recording:
        if _every_training_row(record) is None:
            raise InputError("The fit keeps too little of its rows to weigh unlabelled ones. Fit again on all rows.")
        settings = replace(record.reading, unlabelled=table.reading.unlabelled, populations=table.reading.populations)
        record = replace(record, reading=settings)
    require_design(record, table)
    if record.n_subjects is None and table.design.groups is not None:
        raise InputError("The fit has no groups, so it does not know whose its rows are. Fit again on all rows.")
    if not record.has_times and table.design.times is not None:
        raise InputError("The fit has no time, so it does not know when its rows were seen. Fit again on all rows.")
    if record.has_times and table.design.times is None:
        doubts = tuple(doubt for doubt in record.doubts if doubt.fault != "time")
        record = replace(record, reading=replace(record.reading, time=None, found_time=False), doubts=doubts)
    if record.rows is not None and record.rows.design.times is not None and table.design.times is not None:
        require_one_clock(record.rows.design.times, table.design.times)
    frame = table.frame
    if filled := [name for name in record.layout.empty if name in frame and frame[name].notna().any()]:
        notify(StillLeftOut(columns=tuple(filled)))
    # Whose the old rows were is not known, so it is too late to act. A feature has been meant as one so far.
    subjects = [] if options.get("groups") is False else likely_subjects(frame, table.rows.as_recorded())
    unused = [doubt for doubt in subjects if doubt.columns[0] in (*table.unread_names, *frame.index.names)]
    if options.get("time") is None and (time := likely_time(frame, table.rows.as_recorded())) is not None:
        unused.append(replace(time, handled=False))
    return extend_by_rows(record, table.rows, class_prior, [*unused, *selection_doubts(table.labelled())])


def extend_by_rows(record: FitRecord, new: Rows, class_prior: Any, doubts: list[Doubt]) -> FitRecord:
    """The layout of `new` is at least as wide as the fit's, and `doubts` are its faults."""
    layout, wider = record.layout, new.layout
    if wider.labels != layout.labels:
        require_classes(wider.target, wider.labels, record.n_rows + len(new), wider.label_dtype)
    fixed_prior = record.fixed_prior if class_prior is None else prior_vector(class_prior, wider.labels)
    if fixed_prior is not None and len(fixed_prior) != wider.n_labels:
        added = [label for label in wider.labels if label not in layout.labels]
        raise InputError(
            f"The rows add the label {listed(added)}, which the fixed class prior lacks. "
            f"{spelled('Pass class_prior to update', 'Pass --class-prior')}."
        )
    record = replace(record, fixed_prior=fixed_prior)
    if (old := _every_training_row(record)) is None:
        return _with_statistics_of(new, record, doubts)
    rows, record = _with_codes_missing(old.followed_by(new), record, doubts)
    trained = train(record.density, rows, record.options, fixed_prior, record.reading, record.doubts)
    return replace(trained, file_reading=record.file_reading)


def _every_training_row(record: FitRecord) -> Rows | None:
    """The sample of a small table is all of it, and lets the checks see the old rows and the new together."""
    sample = record.sample
    if (
        sample is None
        or sparse.issparse(sample.values)
        or not np.allclose(sample.times_seen, record.label_counts, 1e-9)
    ):
        return record.rows
    return sample if sample.design.frequencies is None or not record.reading.drops_copies else None


def _with_codes_missing(rows: Rows, record: FitRecord, doubts: list[Doubt]) -> tuple[Rows, FitRecord]:
    """The record comes back with those codes, and with these doubts beside its own."""
    found = (
        []
        if sparse.issparse(rows.values)
        else sentinels_in(rows.as_recorded(), record.reading, handle=integrates_gaps(record.density))
    )
    if _every_training_row(record) is None:
        found = [doubt if _is_new(doubt, record) else replace(doubt, handled=False) for doubt in found]
    reading = with_codes(record.reading, found)
    if reading != record.reading:
        cells = reading.with_codes_missing(pd.DataFrame(rows.values, columns=rows.layout.names))
        rows = replace(rows, values=cells.to_numpy())
    notify(*doubts, *found)
    return rows, replace(record, reading=reading, doubts=latest_doubts(*record.doubts, *doubts, *found))


def _is_new(code: Sentinel, record: FitRecord) -> bool:
    """What statistics have taken in cannot be taken out."""
    at = [record.layout.names.index(name) for name in code.columns]
    ranges = record.ranges
    return ranges is not None and not ((ranges.lowest[at] <= code.value) & (code.value <= ranges.highest[at])).any()


def _without_known_rows(new: Rows, record: FitRecord) -> tuple[Rows, list[Doubt]]:
    """Without the copies among them, or of the old rows, of which only hashes are left."""
    if not record.reading.drops_copies or new.design.frequencies is not None or sparse.issparse(new.values):
        return new, []
    kept = without_copies(new, record.reading)[0]
    n_rows = record.n_rows + len(new)
    overlap = training_overlap(record, kept.take(~np.isnan(kept.values).all(axis=1)))
    # Where the old rows repeat by chance, equal rows are ordinary.
    reused = overlap is not None and overlap.reused and overlap.by_chance < overlap.share
    if overlap is not None and reused and overlap.share * len(kept) >= max(_FEWEST_COPIES, MANY_COPIES * n_rows):
        if overlap.sampled:
            raise InputError(
                f"About {overlap.share:.0%} of these rows are copies of rows that the fit has learned from, and it "
                "keeps too little to tell which. Leave them out, or fit again on all rows. If the repeats are real, "
                f"say so with {spelled('weights=', '--weights')}, even of 1."
            )
        kept = kept.take(~np.isin(hash_rows(kept), record.sketch.smallest))
    return kept, [Copies(len(new) - len(kept), n_rows, handled=True)] if len(kept) < len(new) else []


def _with_statistics_of(new: Rows, record: FitRecord, doubts: list[Doubt]) -> FitRecord:
    new, record = _with_codes_missing(new, record, doubts)
    new, found = _without_known_rows(new, record)
    dense = not sparse.issparse(new.values)
    found += informative_gaps(new, record.reading) if dense and record.reading.finds_gaps else []
    notify(*found)
    density, layout, wider, hashes = record.density, record.layout, new.layout, hash_rows(new)
    assert isinstance(density, SummarisedDensity)
    merged = require(record.posterior, Summarised).statistics.widened(layout, wider).merged(statistics_of(density, new))
    counts = new.times_seen.astype(np.result_type(new.times_seen, record.label_counts))
    counts[layout.label_positions(wider)] += record.label_counts
    return replace(
        record,
        doubts=latest_doubts(*record.doubts, *found),
        posterior=posterior_from(density, merged, wider, record.options),
        label_counts=counts,
        sketch=record.sketch.merged(RowSketch.of(hashes, new.design.frequencies)),
        n_copies=record.n_copies + count_copies(new, hashes),
        saved_fingerprint=None,
        sample=None if record.sample is None else bounded_sample(record.sample.followed_by(bounded_sample(new))),
        unread=None,
        ranges=record.ranges.merged(Ranges.of(new.values)) if dense and record.ranges is not None else None,
    )
