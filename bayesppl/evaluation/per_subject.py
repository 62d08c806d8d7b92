"""Judging a policy that decides about subjects: each is one entry, for which its last row stands."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..data import Design, RowOptions, UserTable, subject_codes
from ..errors import InputError
from ..fitting import Fit
from ..prediction import LabelledSample, Prediction, scores_of
from ..wording import listed


class JoinedSubjects(NamedTuple):
    prediction: Prediction
    #: Of all the subjects. The label of one that has none is −1.
    sample: LabelledSample
    #: The position of each one's last row: the latest, if the rows have times.
    last: np.ndarray

    @classmethod
    def of(cls, fit: Fit, frame: pd.DataFrame, per: pd.Series | None, y: np.ndarray, design: Design) -> Self:
        """The arguments are those of the same rows. Without `per`, each row stands for itself."""
        if per is None:
            every = np.arange(len(y))
            return cls(fit.predict(frame, check_feed=False), LabelledSample(every, y, design), every)
        require_whole_subjects(per, y, design)
        weights = False if design.frequencies is None else design.frequencies
        prediction = fit.predict(frame, per=per, weights=weights, check_feed=False)
        subjects = scores_of(prediction).subjects
        assert subjects is not None
        order = np.arange(len(y))
        if design.times is not None:  # A row's cells break ties, and one without a date is not taken for the latest.
            cells = pd.util.hash_pandas_object(frame.astype(str), index=False).to_numpy()
            order = np.lexsort([cells, design.times, np.isfinite(design.times)])
        last = pd.Series(order).groupby(subjects.codes[order]).last().to_numpy()
        labels = pd.Series(y).groupby(subjects.codes).max().to_numpy()
        own = Design(design.groups, times=design.times, shared=design.shared).take(last)
        return cls(prediction, LabelledSample(np.arange(len(last)), labels, own), last)


def grouped_by(per: Any, options: RowOptions, table: UserTable | None = None) -> RowOptions:
    """The subjects that `per` joins are the groups, unless there are others."""
    has_groups = options.get("groups") is not None or (table is not None and table.option("groups") is not None)
    return options if per is None or has_groups else options | RowOptions(groups=per)


def require_whole_subjects(per: pd.Series, y: np.ndarray, design: Design) -> None:
    codes, names = subject_codes(per, "per")
    labelled = y >= 0
    if len(mixed := _with_several(codes[labelled], y[labelled])):
        raise InputError(
            f"per gives one answer for each subject, but the label changes within {listed(names[mixed], 3)}. Leave per "
            "out to judge single rows."
        )
    groups = np.arange(len(codes)) if design.groups is None else design.groups
    if len(divided := _with_several(codes, groups)):
        raise InputError(
            f"The rows of {listed(names[divided], 3)}, which per joins, are not in one group, so they could not be "
            "held out together. Leave groups out, or name a column whose groups hold whole subjects."
        )


def _with_several(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    distinct = pd.Series(values).groupby(codes).nunique()
    return distinct.index[distinct > 1].to_numpy()
