"""Calibrating a promise on rows whose labels were selected, and what is then left of its guarantee."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Design, positions_of
from ..errors import InputError
from ..notices import CalibrationWarning, Notice, notify
from ..wording import counted, joined, percent, spelled
from .calibration import CalibrationRows, count_within_label
from .decision import NO_ACTION, Decision, taken_actions
from .description import CalibrationNeeds
from .selection import Selection


@dataclass(frozen=True)
class FitOfSelectedLabels(Notice):
    category = CalibrationWarning

    def message(self) -> str:
        return (
            "The fit's labels were selected, so it cannot speak for rows like its unlabelled ones, and the rule has no "
            "guarantee. For one, calibrate on held-out rows that all had a known chance of being labelled."
        )


def selected_in_training(needs: CalibrationNeeds) -> dict[str, Any]:
    """Figures for a rule that is calibrated from such a fit, which no longer knows how many rows were unseen."""
    if not needs.truth:
        raise InputError(
            "The fit's labels were selected, so its rows are not typical and a capacity would miss its mark. Calibrate "
            f"on typical rows, with labels or not: {spelled('rule.calibrate(fit.predict(rows))', '--calibrate DATA')}."
        )
    notify(FitOfSelectedLabels())
    return {"unseen_rows": np.nan}


def by_chance_of_label(rows: CalibrationRows, stands_for: np.ndarray) -> CalibrationRows:
    """Each row weighs what it stands for, and each label's rows add up to as many as they are worth (Kish)."""
    own = count_within_label(rows.y, rows.design)
    weights, worth = own * stands_for, np.zeros(len(rows.labels))
    for label in np.unique(rows.y):
        of_label = rows.y == label
        if (subjects := rows.design.take(of_label).subjects) is None:
            squares = own[of_label] @ stands_for[of_label] ** 2
        else:
            squares = np.square(np.bincount(subjects, weights[of_label])).sum()
        worth[label] = weights[of_label].sum() ** 2 / squares
    within, overall = weights / np.bincount(rows.y, weights)[rows.y], rows.overall * stands_for
    timed = rows.design if rows.design.groups is None else rows.design.across_subjects
    design = Design(frequencies=within * worth[rows.y], times=None if timed is None else timed.times)
    return replace(rows, within_label=within, overall=overall / overall.sum(), design=design)


def selection_figures(selection: Selection, y: np.ndarray, decision: Decision) -> dict[str, Any]:
    """For the rule to keep. `y` and the decision are of the selection's rows, and `y` is −1 without a label."""
    if not (notices := selection.notices):
        return {"by_label_chance": 1}
    taken = taken_actions(decision)
    # Over (row, label), whether the row would be missed if it had that label.
    if taken.choice.sets is not None:
        missed = ~taken.choice.sets
    else:
        codes = taken.codes[:, None]
        missed = (codes != positions_of(decision.prediction.labels, decision.actions)) & (codes != NO_ACTION)
    weight = selection.design.headcount(len(y)) * selection.stands_for
    own = (y[:, None] == np.arange(missed.shape[1])) * weight[:, None]
    unseen = selection.unseen * weight
    # The rate is least if just the unseen rows that would be found have the label, and most if just the others do.
    hits, size = (own * missed).sum(axis=0), own.sum(axis=0)
    with np.errstate(invalid="ignore"):
        least, most = hits / (size + unseen @ ~missed), (hits + unseen @ missed) / (size + unseen @ missed)
    return {"unseen_rows": notices[0].n_unseen, "least_miss_rates": least.tolist(), "most_miss_rates": most.tolist()}


def unseen_in_words(figures: Mapping[str, Any], bounded: Mapping[Any, int]) -> str:
    """`bounded` holds the position of each label that has a bound."""
    ranges = [
        f"{percent(figures['least_miss_rates'][at])} to {percent(figures['most_miss_rates'][at])} of {label}"
        for label, at in bounded.items()
    ]
    unseen = counted(round(figures["unseen_rows"]), "unlabelled row")
    return f"Depending on the {unseen}, it missed anything from {joined(ranges)} there."
