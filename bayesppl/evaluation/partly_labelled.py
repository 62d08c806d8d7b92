"""Judged rows whose labels were selected, and the best and the worst that the unseen labels could be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ..data import NO_LABEL, Design, with_shared_time
from ..decisions import Selection
from ..notices import Notice, noting
from ..results import Estimate
from .outcome import Fold, Outcome
from .per_subject import JoinedSubjects

#: A figure of each entry, such as its loss; NaN where it has none.
type PerRow = Callable[[Outcome], np.ndarray]


@dataclass(frozen=True, eq=False)
class PartlyLabelled:
    selection: Selection
    #: Every row, counted as it is, for what needs no label. An unlabelled one has a stand-in.
    rows: Outcome
    #: Each entry's place in the selection's arrays.
    places: np.ndarray
    #: The label shares that figures are reweighted to, which they can be only if no entry is unseen.
    class_prior: np.ndarray | None = None

    @classmethod
    def of(cls, selection: Selection, labelled: Outcome, unlabelled: Sequence[Outcome]) -> Self:
        """The outcomes' positions are in the table as it was passed."""
        parts = [replace(part, design=Design(), stands_for=None, class_prior=None) for part in (labelled, *unlabelled)]
        if labelled.unmixing is not None:
            parts[1:] = [replace(part, unmixing=np.ones((len(part), labelled.unmixing.shape[1]))) for part in parts[1:]]
        frequencies = np.bincount(
            np.concatenate([part.positions for part in parts]), np.concatenate([part.seen for part in parts])
        )
        rows = Outcome.joined(parts, frequencies)
        forward = selection.design.groups is None or labelled.design.shared is not None
        if labelled.method and (times := selection.design.times) is not None and forward:
            # Folds in time judge none of the earliest labelled rows, so the unlabelled ones of that time stay out too.
            rows = rows.take(times[selection.at(rows.positions)] >= times[selection.at(labelled.positions)].min())
        places = selection.at(rows.positions)
        design = replace(selection.design.take(places), frequencies=None if (rows.seen == 1).all() else rows.seen)
        design = design if rows.unmixing is None else design.with_units_of(places)
        if labelled.design.shared is not None:
            design = with_shared_time(design, np.where(selection.labelled[places], rows.y, NO_LABEL))
        return cls(selection, replace(rows, design=design).recounted(), places)

    @property
    def labelled(self) -> np.ndarray:
        return self.selection.labelled[self.places]

    @property
    def unseen(self) -> np.ndarray:
        """The unlabelled entries that no labelled one speaks for."""
        return self.selection.unseen[self.places]

    @cached_property
    def weighted(self) -> Outcome:
        """The entries, each counting for the rows that it stands for."""
        return replace(weighted_by(self.selection, self.rows, self.rows.positions), class_prior=self.class_prior)

    def assuming(self, labels: np.ndarray | int) -> Outcome:
        """With these labels for the unseen entries."""
        return replace(self.weighted, y=np.where(self.unseen, labels, self.rows.y)).recounted()

    def extremes(self, figure: PerRow) -> tuple[Outcome, Outcome]:
        """Under the unseen labels that make the figure's mean least, and under those that make it most."""
        each = np.nan_to_num([figure(self.assuming(label)) for label in range(len(self.rows.labels))])
        return self.assuming(each.argmin(axis=0)), self.assuming(each.argmax(axis=0))

    def extremes_among(self, label: int, figure: PerRow) -> tuple[Outcome, Outcome]:
        """The same for its mean among the rows of one label, which an unseen entry may join or stay out of."""
        joined = self.assuming(label)
        values, count = figure(joined).astype(float), joined.count
        counts = ~np.isnan(values)
        known, free = counts & ~self.unseen & (joined.y == label), np.flatnonzero(counts & self.unseen)
        found = []
        for sign in (1, -1):
            # Entries join from the most extreme on, for as long as that moves the mean further.
            order = free[np.argsort(sign * values[free], kind="stable")]
            totals = np.append(count[known] @ values[known], (count * values)[order]).cumsum()
            sizes = np.append(count[known].sum(), count[order]).cumsum()
            means = np.divide(sign * totals, sizes, out=np.full(len(sizes), np.inf), where=sizes > 0)
            labels = np.full(len(values), (label + 1) % len(joined.labels))
            labels[order[: means.argmin()]] = label
            found.append(self.assuming(labels))
        return found[0], found[1]

    def miss_rate(self, label: int, prob: float) -> Estimate:
        only = np.arange(len(self.rows.labels)) == label
        each = (outcome.among(only) for outcome in self.extremes_among(label, lambda outcome: outcome.missed))
        return between(*(own.rate(own.missed, prob) for own in each))


def between(least: Estimate, most: Estimate) -> Estimate:
    """A figure that lies between two others. It has a value only if they agree."""
    value = np.where(np.isclose(least.value, most.value, rtol=1e-12, atol=0), least.value, np.nan)[()]
    return Estimate(value, np.minimum(least.lower, most.lower), np.maximum(least.upper, most.upper))


def weighted_by(selection: Selection, outcome: Outcome, positions: np.ndarray) -> Outcome:
    """By one over each entry's chance of being labelled, if that is known. `positions` are in the whole table."""
    if not selection.chances_given:
        return outcome
    return replace(outcome, stands_for=selection.stands_for[selection.at(positions)]).recounted()


def decided_by(
    folds: Sequence[Fold], selection: Selection, frame: pd.DataFrame, per: pd.Series | None
) -> list[Outcome]:
    """The unlabelled rows of the whole table. No fold has seen them, so they are dealt to the folds in turn."""
    positions, y, design = selection.unlabelled
    whose = np.arange(len(y)) if per is None else pd.factorize(per.iloc[positions])[0]
    outcomes = []
    for at, fold in enumerate(folds):
        if not (own := whose % len(folds) == at).any():
            continue
        rows, subjects = frame.iloc[positions[own]], None if per is None else per.iloc[positions[own]]
        with noting(hold=Notice):
            prediction, sample, entries = JoinedSubjects.of(fold.fit, rows, subjects, y[own], design.take(own))
            outcome = Outcome.of(fold.rule, fold.rule.decide(prediction), sample)
        outcomes.append(replace(outcome, positions=positions[own][entries]))
    return outcomes
