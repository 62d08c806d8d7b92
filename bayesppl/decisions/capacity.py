"""Limits on what an action may use, of the rows or of a column's sum, and the prices that keep them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data import UserTable, numeric_cells, plain, positions_of
from ..errors import InputError, is_number
from ..wording import counted, listed
from .calibration import CalibrationRows
from .loss import Loss, amounts_in

#: Rounds of raising prices, after which the limits are taken to be out of reach.
_MOST_ROUNDS = 500


@dataclass(frozen=True)
class Budget:
    """The most that a column may add up to, over the rows that get an action, among so many rows in all."""

    action: Any
    column: str
    total: float
    rows: float
    #: What each unit of the column adds to the action's risk, once that is calibrated.
    price: float = 0.0
    #: Whether a policy refers the rows that lack the amount, which then take nothing.
    refers_gaps: bool = False

    @property
    def per_row(self) -> float:
        return self.total / self.rows

    @property
    def in_words(self) -> str:
        among = "per row" if self.rows == 1 else f"in every {counted(round(self.rows))}"
        return f"{self.total:,.10g} of {self.column} {among}"

    def amounts(self, rows: UserTable) -> np.ndarray:
        if self.refers_gaps:
            amounts = np.nan_to_num(numeric_cells(rows.column(self.column, "budget's column"), self.column))
        else:
            amounts = amounts_in(rows, self.column, "budget")
        if (negative := amounts < 0).any():
            raise InputError(
                f"The budget is on column {self.column!r}, which is negative in {negative.sum():,} of "
                f"{len(amounts):,} rows, first at row {listed(rows.index[negative][:1])}. It must be 0 or more."
            )
        return amounts


class Limit(NamedTuple):
    #: The action's position, what each row would use if it got it, and the most that a row may use on average.
    action: int
    use: np.ndarray
    most: float


def charges_of(budgets: Sequence[Budget], loss: Loss | None, rows: UserTable) -> np.ndarray:
    """Over (row, action, 1), what the budgets add to the losses that a choice weighs."""
    assert loss is not None
    charges = np.zeros((len(rows.index), len(loss.actions), 1))
    for budget in budgets:
        charges[:, positions_of([budget.action], loss.actions)[0], 0] += budget.price * budget.amounts(rows)
    return charges


def checked_budget(given: Any, actions: tuple[Any, ...]) -> dict[Any, dict[str, float]] | None:
    if given is None:
        return None
    if not isinstance(given, Mapping) or not all(isinstance(own, Mapping) and own for own in given.values()):
        example = f"{{{actions[0]!r}: {{'amount': 500000}}}}"
        raise InputError(f"budget must map an action to a column and its greatest sum, as in {example}.")
    for (action, totals), at in zip(given.items(), positions_of(given, actions), strict=True):
        if at < 0:
            raise InputError(f"budget names {action!r}, but the actions are {listed(actions)}.")
        for column, total in totals.items():
            if not is_number(total) or not 0 < total < math.inf:
                raise InputError(f"The budget of {action!r} on {column!r} is {total!r}; it must be a number above 0.")
    return {plain(action): {str(name): float(own[name]) for name in own} for action, own in given.items()} or None


def least_prices(risk: np.ndarray, limits: Sequence[Limit], rows: CalibrationRows) -> np.ndarray | None:
    """For each limit, what a unit of use must add to its action's risk. None if no prices keep them all."""
    possible = ~np.isnan(risk[:, 0])
    risk, weight, uses = risk[possible], rows.overall[possible], [limit.use[possible] for limit in limits]
    prices = np.array([np.inf if limit.most == 0 else 0.0 for limit in limits])
    # A new row exceeds the k-th largest of n held-out rows with probability k / (n + 1). So it is for subjects and
    # for amounts, if the new one is allowed for as a large one (conformal risk control).
    unseen = 0.0 if rows.simulated else rows.large_draw
    # Raising one price sends rows to the other limited actions, so go round until none needs raising.
    for _ in range(_MOST_ROUNDS):
        before = prices.copy()
        for at, (limit, use) in enumerate(zip(limits, uses, strict=True)):
            charged = risk.copy()
            for other in set(range(len(limits))) - {at}:
                charged[:, limits[other].action] += prices[other] * uses[other]
            advantage = np.delete(charged, limit.action, axis=1).min(axis=1) - charged[:, limit.action]
            using, room = use > 0, limit.most * (1 + unseen) - unseen * use.max(initial=0)
            if prices[at] < np.inf:
                prices[at] = max(prices[at], _price(advantage[using] / use[using], (weight * use)[using], room))
        if np.allclose(prices, before, rtol=1e-7, atol=0):
            return prices
    return None


def _price(advantage: np.ndarray, weight: np.ndarray, room: float) -> float:
    """The least price that leaves an action attractive to rows of at most `room` in weight."""
    order = np.argsort(-advantage)
    first_refused = np.searchsorted(np.cumsum(weight[order]), room + 1e-12 * max(room, 1), side="right")
    if first_refused == len(order) or advantage[order[first_refused]] < 0:
        return 0.0
    # A little more, so that the rows tied at the limit are all refused.
    return float(
        advantage[order[first_refused]] + 1e-9 * (np.abs(advantage[np.isfinite(advantage)]).max(initial=0) or 1)
    )
