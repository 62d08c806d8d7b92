"""What has changed in a period's columns beyond its class prior, and which columns are to blame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from . import budget
from .mixing import LabelMix, MeanGaps
from .reference import HiddenColumns, Reference, probabilities
from .rows import WatchedRows
from .summaries import NumberSummary

#: Budgets of time. Each round scores the rows once for each suspect. Later rounds hide all failing columns at once.
_CAREFUL_ROUNDS = 4
_SUSPECTS = 2


@dataclass(frozen=True, eq=False)
class DriftTrial:
    """All the tests of the features, under the class prior that the columns not in `hidden` give."""

    reference: Reference
    period: WatchedRows
    hidden: HiddenColumns = frozenset()

    @cached_property
    def log_densities(self) -> tuple[np.ndarray, np.ndarray]:
        return self.reference.log_densities(self.period, self.hidden)

    @cached_property
    def mix(self) -> LabelMix:
        new, old = (probabilities(part, self.reference.scoring_prior) for part in self.log_densities)
        return LabelMix.best(self.period.sample, self.reference.sample, new, old)

    def gaps(self, at: int, mix: LabelMix) -> MeanGaps:
        summary = self.reference.columns[at]
        return mix.gaps(summary.functions(self.period.cells(at)), summary.functions(self.reference.cells[at]))

    def surprises_under(self, mix: LabelMix) -> dict[int, float]:
        return {at: self.gaps(at, mix).surprise(summary.weights) for at, summary in self.reference.columns.items()}

    @cached_property
    def surprises(self) -> dict[int, float]:
        return self.surprises_under(self.mix)

    @cached_property
    def surprise_of_scores(self) -> float:
        each = []
        for new, old in zip(*(self.reference.score_columns(part).T for part in self.log_densities), strict=True):
            summary = NumberSummary.of(old, self.reference.table.sample.weight)
            each.append(self.mix.gaps(summary.functions(new), summary.functions(old)).surprise(summary.weights))
        return max(max(each) - np.log(len(each)), 0.0)

    @cached_property
    def failing(self) -> HiddenColumns:
        limit = np.log(max(len(self.surprises), 1) / budget.COLUMNS)
        return frozenset(at for at, surprise in self.surprises.items() if surprise > limit)

    @property
    def explained(self) -> bool:
        """Whether a class prior explains all that is not hidden."""
        return self.failing <= self.hidden and self.surprise_of_scores <= -np.log(budget.SCORES)

    @property
    def misfit(self) -> float:
        """How much is left to explain. A new class prior counts too, since one change is likelier than two."""
        visible = sum(surprise for at, surprise in self.surprises.items() if at not in self.hidden)
        moved = min(surprise_of_shares(self.mix, *self.reference.baseline), -np.log(budget.CLASS_PRIOR))
        return visible + self.surprise_of_scores + moved

    def without(self, columns: HiddenColumns) -> Self:
        return type(self)(self.reference, self.period, self.hidden | columns)

    def suspects(self) -> list[int]:
        """A column that rules the estimate of the class prior hides behind it, but not behind the old class prior."""
        visible = [at for at in self.surprises if at not in self.hidden]
        under_baseline = self.surprises_under(self.mix.fixed_at(*self.reference.baseline))
        worst = sorted(visible, key=lambda at: -self.surprises[at])[:_SUSPECTS]
        return list(dict.fromkeys([*worst, *sorted(visible, key=lambda at: -under_baseline[at])[:1]]))


@dataclass(frozen=True, eq=False)
class Drift:
    #: No class prior explains the period.
    found: bool
    #: How each culprit has changed, by its position. There may be none, if only the columns' dependence has changed.
    changes: dict[int, str]
    #: From the columns that have not changed; None if they cannot be told from the others.
    mix: LabelMix | None

    @classmethod
    def of(cls, reference: Reference, period: WatchedRows) -> Self:
        """A changed column corrupts the estimated class prior, and sound columns then seem to stray from that.

        So the column whose absence best explains the others is hidden, the prior estimated again, and so on.
        """
        first = trial = DriftTrial(reference, period)
        if first.explained:
            return cls(False, {}, first.mix)
        while not trial.explained and len(trial.hidden) < len(reference.columns):
            if len(trial.hidden) < _CAREFUL_ROUNDS:
                trial = min((trial.without(frozenset([at])) for at in trial.suspects()), key=lambda one: one.misfit)
            elif trial.failing <= trial.hidden:
                break
            else:
                trial = trial.without(trial.failing)
        blind = len(trial.hidden) == len(reference.columns)
        # Without the column that told the labels apart, the prior is so uncertain that it may excuse that column.
        witness, culprits = (trial, trial.failing) if trial.failing else (first, first.failing)
        if len(reference.columns) == 1:
            witness, culprits = first, trial.hidden
        changes = {at: reference.columns[at].in_words(witness.gaps(at, witness.mix)) for at in sorted(culprits)}
        return cls(True, changes, trial.mix if trial.explained and not blind else None)


def surprise_of_shares(mix: LabelMix, shares: np.ndarray, noise: float) -> float:
    """Against the period having these shares. Unlike a test of π̂, it holds however weak the scores are."""
    tested = slice(1 if len(shares) == 2 else 0, None)
    return mix.fixed_at(shares, noise).gaps(mix.new_scores[:, tested], mix.old_scores[:, tested]).surprise()
