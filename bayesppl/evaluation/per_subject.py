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
    #: The position of each one's last row.
    last: np.ndarray

    @classmethod
    def of(cls, fit: Fit, frame: pd.DataFrame, per: pd.Series, y: np.ndarray, design: Design) -> Self:
        """The arguments are those of the same rows."""
        require_whole_subjects(per, y, design)
        weights = False if design.frequencies is None else design.frequencies
        prediction = fit.predict(frame, per=per, weights=weights, check_feed=False)
        subjects = scores_of(prediction).subjects
        assert subjects is not None
        by_subject = pd.DataFrame({"position": np.arange(len(y)), "y": y}).groupby(subjects.codes).max()
        last = by_subject["position"].to_numpy()
        own = Design(None if design.groups is None else design.groups[last])
        return cls(prediction, LabelledSample(np.arange(len(last)), by_subject["y"].to_numpy(), own), last)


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
