"""A policy's own copy of a fit, and how far its answers are from the fit's."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data import Ranges, Rows, RowSketch
from ..densities import NotAsFitted, needs_rows, without_rows
from ..fitting import FitRecord, scored
from ..notices import ApproximationWarning, Notice, notify, noting
from ..prediction import Prediction, scores_of
from ..wording import counted, listed, spelled

#: A label's mean and scatter give away its rows, if it has fewer.
_FEWEST_OF_A_LABEL = 3
#: A budget of time.
_COMPARED_ROWS = 2000
#: A probability that moves less has only been rounded otherwise.
_ROUNDING = 1e-12
#: So many levels are categories, however few the rows.
_FEW_LEVELS = 50


@dataclass(frozen=True)
class ProbabilitiesMoved(Notice):
    change: str
    mean: float
    most: float
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"{self.change}, which moves the training rows' probabilities by {self.mean:.2g} on average and "
            f"{self.most:.2g} at most ({spelled('keep_rows=True', '--keep-rows')} keeps the fit as it is)."
        )


def without_training_rows(record: FitRecord, *, keep_rows: bool) -> FitRecord:
    """It keeps the fit's fingerprint, so a calibrated rule still knows it."""
    ranges = record.ranges
    if ranges is None and record.rows is not None and isinstance(record.rows.values, np.ndarray):
        ranges = Ranges.of(record.rows.values)
    bare = replace(
        record,
        rows=None,
        sample=None,
        held_out=None,
        unread=None,
        sketch=RowSketch(np.empty(0, np.uint64)),
        ranges=ranges and ranges.rounded(),
        saved_fingerprint=record.fingerprint,
        forgotten_subjects=record.n_subjects,
        forgotten_times=record.has_times,
    )
    if keep_rows:
        return replace(bare, rows=record.rows and _without_names(record.rows))
    counts = record.label_counts
    if (few := (counts > 0) & (counts < _FEWEST_OF_A_LABEL) & (counts % 1 == 0)).any():
        labels = [label for label, scarce in zip(record.layout.labels, few, strict=True) if scarce]
        raise needs_rows(
            f"the density of {listed(labels)} would give away its {counted(round(counts[few].max()))}",
            f"Fit with at least {_FEWEST_OF_A_LABEL} rows of each label",
        )
    most_levels = max(_FEW_LEVELS, record.n_rows / _FEWEST_OF_A_LABEL) if record.n_rows else np.inf
    n_values = {column.name: column.n_levels for column in record.layout.columns if column.role == "feature"}
    if record.reading.class_prior_by is not None:
        n_values[record.reading.class_prior_by] = len(record.reading.populations)
    for name, count in n_values.items():
        if count > most_levels:
            raise needs_rows(
                f"the {count:,} values of {name!r} in {counted(record.n_rows)} would name single rows",
                "Leave that column out, or merge its rare values",
            )
    with noting(hold=NotAsFitted) as notices:
        bare = replace(bare, posterior=without_rows(record.posterior))
    for changed in (notice for notice in notices if isinstance(notice, NotAsFitted)):
        before, after = (scores_of(one.corrected).proba for one in on_training_rows(record, bare))
        moved = np.nan_to_num(np.abs(after - before)).max(axis=1)
        if moved.max() > _ROUNDING:
            notify(ProbabilitiesMoved(changed.change, float(moved.mean()), float(moved.max()), columns=changed.columns))
    return bare


def on_training_rows(record: FitRecord, bare: FitRecord) -> tuple[Prediction, Prediction]:
    """The predictions of the fit and of its copy for some of the rows that the fit keeps."""
    assert record.rows is not None
    values = record.rows.without_context().values[:: -(-len(record.rows) // _COMPARED_ROWS)]
    # Past the known levels, a subject is a new one.
    pairs = zip(record.layout.columns, bare.layout.columns, strict=True)
    unnamed = np.array([0 if old.levels == new.levels else old.n_levels for old, new in pairs])
    with noting(hold=Notice):
        index = pd.RangeIndex(len(values))
        return scored(record, values, index), scored(bare, values + unnamed, index)


def _without_names(rows: Rows) -> Rows:
    """A hash of a short name is easily undone. Its rank still says which rows belong together."""
    if (groups := rows.design.groups) is None:
        return rows
    ranks = np.unique_inverse(groups).inverse_indices.astype(groups.dtype)
    return replace(rows, design=replace(rows.design, groups=ranks))
