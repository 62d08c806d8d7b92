"""Adding rows to a fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ..data import (
    Copies,
    Doubt,
    RowOptions,
    Rows,
    RowSketch,
    bounded_sample,
    copies_among,
    count_copies,
    doubts_about,
    hash_rows,
    prior_vector,
    require_classes,
)
from ..densities import Summarised, SummarisedDensity, posterior_from, require, statistics_of
from ..errors import InputError, UnsupportedError
from ..notices import Notice, notify
from ..wording import listed, spelled
from .later_tables import later_table, require_design
from .record import FitRecord, train, training_overlap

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
    table = later_table(record, data, options, training=True, widen=True)
    require_design(record, table)
    if record.n_subjects is None and table.design.groups is not None:
        raise InputError("The fit has no groups, so it does not know whose its rows are. Fit again on all rows.")
    frame = table.frame
    if filled := [name for name in record.layout.empty if name in frame and frame[name].notna().any()]:
        notify(StillLeftOut(columns=tuple(filled)))
    return extend_by_rows(record, table.rows, class_prior, doubts_about(frame, table.rows, record.reading.informative))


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
    if record.rows is None:
        return _with_statistics_of(new, replace(record, fixed_prior=fixed_prior), doubts)
    rows = record.rows.followed_by(new)
    kept = _all_doubts(record, [*copies_among(rows), *doubts])
    return replace(
        train(record.density, rows, record.options, fixed_prior, record.reading, kept), file_reading=record.file_reading
    )


def _all_doubts(record: FitRecord, found: list[Doubt]) -> tuple[Doubt, ...]:
    """Warn of what was found now. It replaces what was known on the same topic."""
    notify(*found)
    return tuple({doubt.topic: doubt for doubt in (*record.doubts, *found)}.values())


def _with_statistics_of(new: Rows, record: FitRecord, doubts: list[Doubt]) -> FitRecord:
    density, layout, wider, hashes = record.density, record.layout, new.layout, hash_rows(new)
    assert isinstance(density, SummarisedDensity)
    merged = require(record.posterior, Summarised).statistics.widened(layout, wider).merged(statistics_of(density, new))
    counts = new.times_seen.astype(np.result_type(new.times_seen, record.label_counts))
    counts[layout.label_positions(wider)] += record.label_counts
    copies, n_copies = copies_among(new, hashes), count_copies(new, hashes)
    observed = new if sparse.issparse(new.values) else new.take(~np.isnan(new.values).all(axis=1))
    overlap = training_overlap(record, observed)
    # Of the old rows only hashes are left. Where they repeat by chance, equal rows are ordinary.
    reused = overlap is not None and overlap.reused and overlap.by_chance < overlap.share
    if overlap is not None and reused and overlap.share * len(new) >= _FEWEST_COPIES:
        n_copies = max(n_copies, overlap.share * new.times_seen.sum())
        copies = [Copies(round(n_copies), round(counts.sum()))]
    return replace(
        record,
        doubts=_all_doubts(record, [*copies, *doubts]),
        posterior=posterior_from(density, merged, wider, record.options),
        label_counts=counts,
        sketch=record.sketch.merged(RowSketch.of(hashes, new.design.frequencies)),
        n_copies=record.n_copies + n_copies,
        saved_fingerprint=None,
        sample=None if record.sample is None else bounded_sample(record.sample.followed_by(bounded_sample(new))),
        unread=None,
    )
