"""A rule against the policy that is in use now, on the same rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ..data import positions_of, text_of
from ..decisions import NO_ACTION
from ..errors import InputError
from ..io import folded
from ..results import Estimate
from ..wording import amount, counted, listed, name, percent
from .outcome import Outcome
from .partly_labelled import PartlyLabelled, between

#: The chance that the rows which `rows_to_settle` asks for do settle the question.
_POWER = 0.8


@dataclass(frozen=True, eq=False)
class PolicyChange:
    """Both policies are priced by the rule's loss."""

    new: Outcome
    current: Outcome
    #: If the labels were selected. The outcomes then hold every row, with a label or without.
    partly: PartlyLabelled | None = None

    @classmethod
    def of(cls, outcome: Outcome, current_actions: pd.Series, partly: PartlyLabelled | None = None) -> Self:
        """`current_actions` is over the table that the positions refer to, with a missing cell where none is known."""
        outcome = outcome if partly is None else partly.weighted
        codes, seen = pd.factorize(current_actions.iloc[outcome.positions])
        if not len(seen):
            raise InputError("against holds no action at all. Give what the current policy did with each row.")
        positions = np.append(_action_positions(list(seen), outcome.actions), NO_ACTION)
        return cls(outcome, _taking(outcome, positions[codes]), partly)

    @classmethod
    def from_always(cls, action: int, partly: PartlyLabelled) -> Self:
        return cls(partly.weighted, _taking(partly.weighted, np.full(len(partly.rows), action)), partly)

    @property
    def labelled(self) -> np.ndarray:
        return np.ones(len(self.new), dtype=bool) if self.partly is None else self.partly.labelled

    @property
    def undetermined(self) -> np.ndarray:
        """The unseen entries on whose labels the difference depends."""
        best, worst = self.extremes
        return self.compared & (best.gaps != worst.gaps)

    @cached_property
    def extremes(self) -> tuple[Self, Self]:
        """If every unseen label were the best for the change, and if it were the worst."""
        if self.partly is None or not self.partly.unseen.any():
            return self, self

        def under(outcome: Outcome) -> Any:
            return type(self)(outcome, _taking(outcome, self.current.codes))

        best, worst = self.partly.extremes(lambda outcome: under(outcome).gaps)
        return under(best), under(worst)

    @property
    def break_even(self) -> float:
        """The share of the undetermined entries that may turn out for the worst before the change costs anything.

        It is below 0 or over 1 where no share would tip the balance, and NaN if none is undetermined.
        """
        least, most = (own.new.weight @ np.nan_to_num(own.gaps) for own in self.extremes)
        return float(-least / (most - least)) if self.undetermined.any() else np.nan

    def rows_to_settle(self, distance: float, prob: float) -> int:
        """How many of them, labelled at random, would tell the break-even from a share so far from it."""
        share, (best, worst) = self.break_even, self.extremes
        least, most = (np.nan_to_num(own.gaps) * own.new.weight for own in (best, worst))
        # The break-even is an estimate too, from the other rows, which come in proportion to these.
        even = least + share * (most - least)
        own = (even**2 / self.new.draws).sum() / (most - least).sum() ** 2 * (self.new.draws @ self.undetermined)
        if_even, if_not = (
            np.sqrt(own + max(one * (1 - one) for one in (share - away, share + away))) for away in (0, distance)
        )
        errors = special.ndtri((1 + prob) / 2) * if_even + special.ndtri(_POWER) * if_not
        return int(np.ceil((errors / distance) ** 2))

    def growth_to_settle(self, prob: float) -> float:
        """How many times as large a table would tell the policies apart, if the difference is as estimated."""
        gap, sure = self.difference(prob), special.ndtri((1 + prob) / 2)
        error = (gap.upper - gap.lower) / 2 / sure
        return float(((sure + special.ndtri(_POWER)) * error / gap.value) ** 2) if gap.value else np.inf

    @cached_property
    def gaps(self) -> np.ndarray:
        """What each row costs under the rule, less what it costs now; NaN if either has no stated cost."""
        return self.new.loss - self.current.loss

    @property
    def compared(self) -> np.ndarray:
        return ~np.isnan(self.gaps)

    @property
    def on_record(self) -> np.ndarray:
        return self.current.codes != NO_ACTION

    @property
    def changed(self) -> np.ndarray:
        return self.on_record & (self.new.codes != self.current.codes)

    def risks(self, prob: float) -> tuple[Estimate, Estimate]:
        """The mean loss of the rule and of the current policy, on the rows that both price. None may be unseen."""
        new, current = (
            own.sample.mean(np.where(self.compared, own.loss, np.nan), *own.loss_range, prob)
            for own in (self.new, self.current)
        )
        return new, current

    def difference(self, prob: float) -> Estimate:
        """The mean of `gaps`. A row not yet seen may differ by all that the actions can, even if no seen row does."""
        best, worst = self.extremes
        if best is not self:
            return between(best.difference(prob), worst.difference(prob))
        typical = self.new.table.mean(axis=0)
        widest = np.nanmax(typical, axis=0) - np.nanmin(typical, axis=0)
        widest = widest.max() if self.new.class_prior is None else widest
        return self.new.sample.mean(self.gaps, -widest, widest, prob)

    def in_words(self, prob: float, write: Callable[[float], str] = amount, unit: str = "row") -> list[str]:
        """What changes, and what the difference depends on if labels are unseen."""
        n_changed, n_unlabelled = (round(self.new.seen @ own) for own in (self.changed, self.changed & ~self.labelled))
        changes = f"It changes the action for {n_changed:,} of {counted(round(self.new.seen @ self.on_record), unit)}"
        if self.partly is None:
            return [f"{changes}."]
        sentences = [f"{changes}, and {n_unlabelled:,} of those have no label."]
        if not self.undetermined.any():
            return sentences
        least, most = (own.difference(prob).value for own in self.extremes)
        ends = [f"a {'saving' if end < 0 else 'cost'} of {write(abs(end))}" for end in (least, most)]
        sentences.append(f"The labels allow anything from {ends[0]} to {ends[1]} per {unit}.")
        if 0 < self.break_even < 1:
            those = counted(round(self.new.seen @ self.undetermined), f"unlabelled {unit}")
            sentences.append(
                f"It breaks even at {percent(self.break_even)}: it saves only if a smaller share of those {those} "
                f"{self._turn_out_badly}."
            )
        return sentences

    @property
    def _turn_out_badly(self) -> str:
        worst = np.unique(self.extremes[1].new.y[self.undetermined])
        if len(worst) == 1 and len(self.new.labels) == 2:
            return f"are {name(self.new.labels[worst[0]])}"
        return "have the label that is worst for their new action, where the rest have the best"


def _taking(outcome: Outcome, codes: np.ndarray) -> Outcome:
    return replace(outcome, codes=codes, reasons=np.zeros_like(outcome.reasons), sets=None)


def _action_positions(given: list[Any], actions: tuple[Any, ...]) -> np.ndarray:
    """People type the actions, so letter case counts only where it tells two actions apart."""
    plainly = [folded(text_of(action)) for action in actions]
    positions = positions_of(given, actions)
    for at in np.flatnonzero(positions < 0):
        if plainly.count(typed := folded(text_of(given[at]))) == 1:
            positions[at] = plainly.index(typed)
    if unknown := [action for action, at in zip(given, positions, strict=True) if at < 0]:
        raise InputError(
            f"against holds {listed(unknown)}, but the rule's actions are {listed(actions)}. The current policy is "
            "priced by the rule's loss, so call its actions by those names, or add them to the loss."
        )
    return positions
