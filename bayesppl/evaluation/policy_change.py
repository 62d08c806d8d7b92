"""A rule against the policy that is in use now, on the same rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import positions_of, text_of
from ..decisions import NO_ACTION
from ..errors import InputError
from ..io import folded
from ..results import Estimate
from ..wording import listed
from .outcome import Outcome


@dataclass(frozen=True, eq=False)
class PolicyChange:
    """Both policies are priced by the rule's loss."""

    new: Outcome
    current: Outcome

    @classmethod
    def of(cls, outcome: Outcome, current_actions: pd.Series) -> Self:
        """`current_actions` has one for each entry, or a missing cell where none is on record."""
        codes, seen = pd.factorize(current_actions)
        if not len(seen):
            raise InputError("against holds no action at all. Give what the current policy did with each row.")
        positions = np.append(_action_positions(list(seen), outcome.actions), NO_ACTION)
        return cls(outcome, replace(outcome, codes=positions[codes], reasons=np.zeros_like(outcome.reasons), sets=None))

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
        """The mean loss of the rule and of the current policy, on the rows that both price."""
        new, current = (
            own.sample.mean(np.where(self.compared, own.loss, np.nan), *own.loss_range, prob)
            for own in (self.new, self.current)
        )
        return new, current

    def difference(self, prob: float) -> Estimate:
        """The mean of `gaps`. A row not yet seen may differ by all that the actions can, even if no seen row does."""
        typical = self.new.table.mean(axis=0)
        widest = np.nanmax(typical, axis=0) - np.nanmin(typical, axis=0)
        widest = widest.max() if self.new.class_prior is None else widest
        return self.new.sample.mean(self.gaps, -widest, widest, prob)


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
