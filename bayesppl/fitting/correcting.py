"""The last step of learning: holding out the training rows, and correcting the fit if they contradict it."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedError
from ..notices import ModelWarning, Notice, notify, noting
from ..prediction import WITHOUT
from .correction import FEWEST_TO_JUDGE, Corrected, learned_correction
from .held_out import held_out_of
from .record import FitRecord
from .recorded_labels import LearnedAsRecorded, learned_as_recorded, may_have_drifted


@dataclass(frozen=True)
class NotHeldOut(Notice):
    reason: str
    category = ModelWarning

    def message(self) -> str:
        return f"No held-out rows have borne out this density's probabilities, so judge it on new rows. {self.reason}"


@dataclass(frozen=True)
class Contradicted(Notice):
    category = ModelWarning

    def message(self) -> str:
        return (
            "This is what the model says, and held-out rows contradict the model. See fit.check() for what to mend, "
            "and bp.cross_validate for what its corrected decisions achieve."
        )


def with_correction(record: FitRecord) -> FitRecord:
    record = _corrected(_held_out(record))
    if record.held_out is not None and record.mislabelling is not None and may_have_drifted(record):
        record = _corrected(record, always=True)
        with noting(hold=Notice) as notices:
            other = _corrected(_held_out(learned_as_recorded(record)), always=True)
        if other.correction and record.correction and other.correction.log_loss < record.correction.log_loss:
            record = other
            notify(LearnedAsRecorded(), *notices)
    if record.correction is not None:
        notify(Corrected.of(record.correction))
    return record


def _held_out(record: FitRecord) -> FitRecord:
    record = replace(record, held_out=None, correction=None)
    if not record.options.corrects or record.n_labelled < FEWEST_TO_JUDGE:
        return record
    try:
        return replace(record, held_out=held_out_of(record))
    except UnsupportedError as error:
        notify(NotHeldOut(str(error)))
        return record


def _corrected(record: FitRecord, *, always: bool = False) -> FitRecord:
    if record.held_out is None:
        return record
    correction = learned_correction(record.held_out, record.label_counts, record.mislabelling, always=always)
    return replace(record, correction=correction)


def without_features(record: FitRecord, names: tuple[str, ...]) -> FitRecord:
    """The fit as it scores rows of which nothing is known in these features, not even whether the cell is there.

    What was overcounted may have been just these features' evidence, so a correction is learned again without them.
    """
    if names not in record.narrower:
        hidden = np.isin(record.layout.names, names)
        narrower = replace(
            record,
            saved_fingerprint=record.fingerprint + WITHOUT + ", ".join(names),
            gaps=record.gaps and record.gaps.without(hidden),
            ranges=record.ranges and record.ranges.without(hidden),
            held_out=None,
        )
        if record.correction is not None:
            narrower = replace(narrower, held_out=held_out_of(narrower, hidden=hidden))
            narrower = _corrected(narrower, always=record.mislabelling is not None)
        record.narrower[names] = narrower
    return record.narrower[names]


def say_if_contradicted(record: FitRecord) -> None:
    """For a figure that comes from the model alone."""
    if record.correction is not None:
        notify(Contradicted())
