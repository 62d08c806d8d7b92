"""What has changed in a period's columns beyond its class prior, and which columns are to blame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from . import budget
from .mixing import LabelMix
from .reference import Reference
from .rows import WatchedRows
from .summaries import LevelSummary, NumberSummary

type HiddenColumns = frozenset[int]

#: A budget of time. Each of these rounds tries two suspects. Later rounds hide all failing columns at once.
_CAREFUL_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class ComparedColumn:
    """One column of a period and of the reference."""

    summary: NumberSummary | LevelSummary
    #: The summary's functions, as (row, function).
    new: np.ndarray
    old: np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, reference: Reference, period: WatchedRows, at: int) -> Self:
        own, cells = reference.columns[at], period.cells(at)
        summary = own.beside(cells, period.sample.weight / period.sample.noise)
        old = reference.functions(at) if summary is own else summary.functions(reference.cells[at])
        return cls(summary, summary.functions(cells), old, cells)

    def surprise(self, mix: LabelMix) -> float:
        return mix.gaps(self.new, self.old).surprise(self.summary.weights)

    def in_words(self, mix: LabelMix) -> str:
        return self.summary.in_words(mix.gaps(self.new, self.old))


@dataclass(frozen=True, eq=False)
class DriftTrial:
    """The tests of the columns, under the class prior that those not in `hidden` give."""

    reference: Reference
    period: WatchedRows
    columns: dict[int, ComparedColumn]
    #: The (row, label) log densities of the period and the reference, by those columns.
    log_densities: tuple[np.ndarray, np.ndarray]
    hidden: HiddenColumns = frozenset()

    @cached_property
    def mix(self) -> LabelMix:
        return self.reference.mix(self.period, *self.log_densities)

    @cached_property
    def surprises(self) -> dict[int, float]:
        """Of the columns that are not hidden."""
        return {at: column.surprise(self.mix) for at, column in self.columns.items() if at not in self.hidden}

    @cached_property
    def failing(self) -> HiddenColumns:
        return frozenset(at for at, surprise in self.surprises.items() if surprise > self.limit(budget.COLUMNS.finding))

    def limit(self, level: float) -> float:
        return float(np.log(max(len(self.columns), 1) / level))

    @property
    def misfit(self) -> float:
        """How much is left to explain. A new class prior counts too, since one change is likelier than two."""
        moved = min(surprise_of_shares(self.mix, *self.reference.baseline), -np.log(budget.CLASS_PRIOR.finding))
        return sum(self.surprises.values()) + moved

    def without(self, columns: HiddenColumns) -> Self:
        """Any scores that depend on the other columns alone will do, so the fit is not asked again."""
        hidden = self.hidden | columns
        visible = {at: column.cells for at, column in self.columns.items() if at not in hidden}
        scores = self.reference.column_scores.log_densities(visible, len(self.period.rows))
        return type(self)(self.reference, self.period, self.columns, scores, hidden)


@dataclass(frozen=True, eq=False)
class Drift:
    #: By their positions. There may be none, if only the columns' dependence has changed.
    culprits: dict[int, ComparedColumn]
    #: The evidence is enough for an alarm.
    certain: bool
    #: From the columns that have not changed; None if they cannot be told from the others.
    mix: LabelMix | None

    @classmethod
    def of(cls, reference: Reference, period: WatchedRows) -> Self | None:
        """None if a class prior explains the period.

        A changed column corrupts the estimated class prior, and sound columns then seem to stray from that. So the
        column whose absence best explains the others is hidden, the prior estimated again, and so on.
        """
        columns = {at: ComparedColumn.of(reference, period, at) for at in reference.columns}
        first = DriftTrial(reference, period, columns, (period.log_density, reference.table.log_density))
        certain = max(first.surprises.values(), default=0.0) > first.limit(budget.COLUMNS.alarm)
        if not certain:
            of_scores = _surprise_of_scores(first)
            if not first.failing and of_scores <= -np.log(budget.SCORES.finding):
                return None
            certain = of_scores > -np.log(budget.SCORES.alarm)
        trial = _without_culprits(first)
        limit = first.limit(budget.COLUMNS.finding)
        blamed = trial.failing | {at for at in trial.hidden if columns[at].surprise(trial.mix) > limit}
        # Without the column that told the labels apart, the prior is so uncertain that it may excuse that column.
        blamed = trial.hidden if len(columns) == 1 else blamed or first.failing
        explained = blamed and trial.surprises and not trial.failing
        return cls({at: columns[at] for at in sorted(blamed)}, certain, trial.mix if explained else None)


def _without_culprits(first: DriftTrial) -> DriftTrial:
    # A column that rules the estimate of the class prior hides behind it, but not behind the old class prior.
    baseline = first.mix.fixed_at(*first.reference.baseline)
    under_baseline = {at: column.surprise(baseline) for at, column in first.columns.items()}
    trial = first
    while trial.surprises and (trial.failing or trial is first):
        if len(trial.hidden) >= _CAREFUL_ROUNDS:
            trial = trial.without(trial.failing)
            continue
        suspects = sorted({max(trial.surprises, key=by.__getitem__) for by in (trial.surprises, under_baseline)})
        trial = min((trial.without(frozenset([at])) for at in suspects), key=lambda one: one.misfit)
    return trial


def _surprise_of_scores(trial: DriftTrial) -> float:
    new, each = trial.reference.score_columns(trial.period.log_density), []
    for own, (summary, old) in zip(new.T, trial.reference.score_summaries, strict=True):
        each.append(trial.mix.gaps(summary.functions(own), old).surprise(summary.weights))
    return max(max(each) - np.log(len(each)), 0.0)


def surprise_of_shares(mix: LabelMix, shares: np.ndarray, noise: float) -> float:
    """Against the period having these shares. Unlike a test of π̂, it holds however weak the scores are."""
    tested = slice(1 if len(shares) == 2 else 0, None)
    return mix.fixed_at(shares, noise).gaps(mix.new_scores[:, tested], mix.old_scores[:, tested]).surprise()
