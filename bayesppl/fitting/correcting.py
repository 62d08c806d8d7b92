"""The last step of learning: holding out the training rows, and correcting the fit if they contradict it."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import UnsupportedError
from ..notices import ModelWarning, Notice, notify
from ..prediction import WITHOUT
from .correction import FEWEST_TO_JUDGE, Corrected, learned_correction
from .held_out import held_out_of
from .record import FitRecord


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
    record = replace(record, held_out=None, correction=None)
    if not record.options.corrects or _labelled_rows(record) < FEWEST_TO_JUDGE:
        return record
    try:
        held_out = held_out_of(record)
    except UnsupportedError as error:
        notify(NotHeldOut(str(error)))
        return record
    if (correction := learned_correction(held_out, record.label_counts, record.mislabelling)) is not None:
        notify(Corrected.of(correction))
    return replace(record, held_out=held_out, correction=correction)


def _labelled_rows(record: FitRecord) -> float:
    if record.rows is None or (recording := record.rows.design.recording) is None:
        return record.n_rows
    return float(record.rows.design.seen(len(record.rows)) @ recording.labelled)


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
            held_out = held_out_of(narrower, hidden=hidden)
            narrower = replace(
                narrower,
                held_out=held_out,
                correction=learned_correction(held_out, record.label_counts, record.mislabelling),
            )
        record.narrower[names] = narrower
    return record.narrower[names]


def say_if_contradicted(record: FitRecord) -> None:
    """For a figure that comes from the model alone."""
    if record.correction is not None:
        notify(Contradicted())
