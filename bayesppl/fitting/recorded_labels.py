"""What a fit falls back on when its density is too wrong to tell which labels are.

Such a density takes the rows that it cannot explain for wrong labels, and drifts towards clusters of its own. Learned
from the labels as recorded it cannot drift, and a correction turns its scores into probabilities of the true label.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..data import Mislabelling
from ..densities import features_contradict, with_recording
from ..notices import ModelWarning, Notice
from ..wording import spelled
from .imperfect_labels import unmixed
from .record import FitRecord, train

#: A learned rate beyond this tail of its prior may stand in for a misfit.
_TAIL = 0.005


@dataclass(frozen=True)
class LearnedAsRecorded(Notice):
    category = ModelWarning

    def message(self) -> str:
        return (
            "The density fits too badly to tell which labels are wrong, so it is learned from them as recorded, and "
            "only the class prior and the corrected probabilities allow for the stated mistakes "
            f"({spelled('correct=False', '--no-correction')} undoes that)."
        )


def may_have_drifted(record: FitRecord) -> bool:
    """Of a fit whose rows have been held out."""
    stated, learned = record.reading.mislabelling, record.mislabelling
    assert stated is not None
    assert learned is not None
    assert record.rows is not None
    below = special.betainc(*stated.counts[stated.learned].T, learned.rates[stated.learned])
    strays = bool((np.abs(below - 0.5) > 0.5 - _TAIL).any())
    return record.correction is not None or strays or features_contradict(record.posterior, record.rows)


def learned_as_recorded(record: FitRecord) -> FitRecord:
    rows, stated = record.rows, record.reading.mislabelling
    assert rows is not None
    assert rows.design.recording is not None
    assert stated is not None
    sure = replace(rows.design.recording, mislabelling=Mislabelling.none(rows.layout.n_labels), trust=1.0)
    rows = with_recording(replace(rows, y=sure.stand_ins), sure)
    own = train(record.density, rows, record.options, record.fixed_prior, record.reading, record.doubts)
    return replace(
        own,
        reading=replace(own.reading, unmixing=stated),
        file_reading=record.file_reading,
        label_counts=unmixed(own.label_counts, stated),
        share_counts=None if own.share_counts is None else unmixed(own.share_counts, stated),
        population_counts=None if own.population_counts is None else unmixed(own.population_counts, stated),
    )
