"""Calibrating a promise on rows whose labels were selected, and what is then left of its guarantee."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Design
from ..wording import counted, joined, percent
from .calibration import CalibrationRows, count_within_label
from .selection import Selection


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
    design = Design(frequencies=within * worth[rows.y], times=rows.design.times if rows.design.groups is None else None)
    return replace(rows, within_label=within, overall=overall / overall.sum(), design=design)


def selection_figures(selection: Selection, y: np.ndarray, missed: np.ndarray) -> dict[str, Any]:
    """For the rule to keep. Over the selection's rows, `missed` says for each label whether it would be a miss."""
    if not (notices := selection.notices):
        return {"by_label_chance": 1}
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
