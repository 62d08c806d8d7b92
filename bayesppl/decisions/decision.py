"""What a rule decided for each row, at what risk, and how surely."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data import as_coordinate, over_rows
from ..prediction import Prediction
from ..results import Result

#: Risks this close, relative to their size, are tied: rounding must not decide between equal actions.
TIE = 1e-12
#: (proba, log density, loss table) → each row's action position. The first two are (..., row, label).
type Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

REASONS = ("rule", "impossible", "cost", "min_proba", "min_stability", "min_typicality")
NO_ACTION = -1


def conditional_risk(proba: np.ndarray, table: np.ndarray) -> np.ndarray:
    """R(action | x) = Σ loss(action, label) P(label | x), from (..., row, label) and (row or 1, action, label)."""
    risk = _expected(proba, table)
    if (table < 0).any():  # Gains and losses that cancel leave only rounding, which must not break a tie at zero.
        risk[np.abs(risk) <= TIE * _expected(proba, np.abs(table))] = 0.0
    return risk


def _expected(proba: np.ndarray, table: np.ndarray) -> np.ndarray:
    # einsum sums each row in a fixed order; BLAS would let the last bits depend on the batch.
    return np.einsum("...rk,rak->...ra", proba, np.broadcast_to(table, (proba.shape[-2], *table.shape[1:])))


def least_risky(risk: np.ndarray) -> np.ndarray:
    """The first action whose risk is the least."""
    least = risk.min(axis=-1, keepdims=True)
    return (risk <= least + TIE * np.abs(least)).argmax(axis=-1)


def of_action(risk: np.ndarray, action: np.ndarray) -> np.ndarray:
    return np.take_along_axis(risk, np.broadcast_to(action, risk.shape[:-1])[..., None], axis=-1)[..., 0]


def rows_of(table: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    return table if len(table) == 1 else table[rows]


@dataclass(frozen=True, eq=False)
class Choice:
    """What the rule inside any `Reject` chose."""

    prediction: Prediction
    actions: tuple[Any, ...]
    table: np.ndarray
    choose: Chooser

    @cached_property
    def codes(self) -> np.ndarray:
        proba = self.prediction._proba
        return np.where(np.isnan(proba[:, 0]), NO_ACTION, self.choose(proba, self.prediction._log_density, self.table))

    @cached_property
    def stability_and_regret(self) -> tuple[np.ndarray, np.ndarray]:
        stability, regret = np.full((2, len(self.codes)), np.nan)
        for block in self.prediction._draw_blocks("Stability and regret"):
            table, taken = rows_of(self.table, block.rows), self.codes[block.rows]
            knowing = self.choose(block.proba, block.log_density, table)
            risk = conditional_risk(block.proba, table)
            stability[block.rows] = block.cautious_mean(knowing == taken, np.minimum).clip(max=1)
            # A rule that does not minimise risk can lose by knowing θ, which then saves nothing.
            saving = block.cautious_mean(of_action(risk, taken) - of_action(risk, knowing), np.maximum)
            regret[block.rows] = saving.clip(min=0)
        stability[self.codes == NO_ACTION] = regret[self.codes == NO_ACTION] = np.nan
        return stability, regret


class Decision(Result):
    """The action for each row, with its risk and how sure it is. Made by a rule's `decide`.

    Attributes
    ----------
    actions : tuple
        Every action that the rule can take.
    prediction : Prediction
    """

    actions: tuple[Any, ...]
    prediction: Prediction
    _choice: Choice
    #: The losses as (row or 1, action, label); NaN for a reject action without a cost.
    _table: np.ndarray
    #: Each row's position in `actions`, or NO_ACTION.
    _codes: np.ndarray
    #: Each row's position in REASONS.
    _reasons: np.ndarray

    def __init__(
        self, choice: Choice, actions: tuple[Any, ...], table: np.ndarray, codes: np.ndarray, reasons: np.ndarray
    ) -> None:
        self._set(prediction=choice.prediction, actions=actions)
        self._set(_choice=choice, _table=table, _codes=codes, _reasons=reasons)

    @property
    def action(self) -> xr.DataArray:
        """The action for each row; None for a row that every label rules out."""
        some_impossible = (self._codes == NO_ACTION).any()
        names = np.array([*self.actions, None], dtype=object) if some_impossible else as_coordinate(self.actions)
        return self._over_rows(names[self._codes], "action")

    @property
    def reason(self) -> xr.DataArray:
        """Why: "rule", "impossible", or the argument of `Reject` that triggered."""
        return self._over_rows(np.array(REASONS, dtype=object)[self._reasons], "reason")

    @property
    def risk(self) -> xr.DataArray:
        """The expected loss of every action, over (row, action), under the prediction's class prior."""
        return over_rows(self._risk, self.prediction._index, "risk", action=self.actions)

    @property
    def margin(self) -> xr.DataArray:
        """The next best action's extra risk; negative where a constraint overrode the least risky action."""
        taken = np.where(np.isnan(self._taken_risk), self._choice.codes, self._codes)
        others = np.where(np.arange(len(self.actions)) == taken[:, None], np.nan, self._risk)
        return self._over_rows(np.fmin.reduce(others, axis=1) - of_action(self._risk, taken), "margin")

    @property
    def stability(self) -> xr.DataArray:
        """The share of posterior draws under which the rule, inside any `Reject`, takes the same action."""
        return self._over_rows(self._choice.stability_and_regret[0], "stability")

    @property
    def regret(self) -> xr.DataArray:
        """The expected loss that knowing θ would save."""
        return self._over_rows(self._choice.stability_and_regret[1], "regret")

    def to_pandas(self, *, spread: bool = True) -> pd.DataFrame:
        """One row per input row: action, reason, `p_<label>`, the action's risk, margin, stability and regret.

        The last two score the rows under every draw; `spread=False` skips them. Without draws they are left out.
        """
        table = self.prediction.to_pandas()
        text = all(isinstance(action, str) for action in self.actions)
        table.insert(0, "action", pd.array(self.action.values, "str") if text else self.action.values.copy())
        table.insert(1, "reason", pd.array(self.reason.values, "str"))
        table["risk"], table["margin"] = self._taken_risk, self.margin.values
        if spread and self.prediction._has_draws:
            table["stability"], table["regret"] = self._choice.stability_and_regret
        return table

    def __len__(self) -> int:
        return len(self._codes)

    @cached_property
    def _risk(self) -> np.ndarray:
        return conditional_risk(self.prediction._proba, self._table)

    @property
    def _taken_risk(self) -> np.ndarray:
        return of_action(self._risk, self._codes)

    def _over_rows(self, values: np.ndarray, name: str) -> xr.DataArray:
        return over_rows(values, self.prediction._index, name)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        counts = np.bincount(self._codes + 1, minlength=len(self.actions) + 1)
        shares = [f"{action} {count:,}" for action, count in zip(self.actions, counts[1:], strict=True)]
        shares += [f"no action (impossible) {counts[0]:,}"] if counts[0] else []
        # Showing a result must not start a long computation.
        spread = len(self) <= 200 or "stability_and_regret" in vars(self._choice)
        return f"Decision for {len(self):,} rows", [", ".join(shares)], self.to_pandas(spread=spread)
