"""The minimum-risk rule, with optional limits on how often an action is taken, and on what it spends."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..data import UserTable, as_coordinate, plain, positions_of
from ..errors import InputError, require_count, require_share
from ..notices import CalibrationWarning, Notice
from ..numerics import posterior_proba
from ..prediction import LabelShares, Scores
from ..wording import listed, spelled, with_shares
from .calibration import CalibrationRows
from .capacity import Budget, Limit, checked_budget, least_prices
from .description import CalibrationNeeds, Description
from .loss import Loss, as_loss
from .risk import conditional_risk
from .rule import Rule
from .stability import BayesAction

#: The standard errors by which the mean of the rows' own priors may stray from that in calibration.
_PRIOR_ERRORS = 4


@dataclass(frozen=True)
class OtherClassPrior(Notice):
    labels: tuple[Any, ...]
    calibrated_under: tuple[float, ...]
    category = CalibrationWarning

    def message(self) -> str:
        return (
            "The capacity was calibrated under another class prior "
            f"({with_shares(self.labels, self.calibrated_under)}), so it may not hold. Use that prior, or "
            "calibrate again under this one."
        )


class MinRisk(Rule):
    """Take the action with the least expected loss.

    Parameters
    ----------
    loss : Loss
    max_share : mapping, optional
        `{action: share}`: take that action for at most this share of rows, on average. Calibration turns each limit
        into a fixed surcharge on the action's risk, so rows stay independent. The share holds while the rows and the
        class prior stay as they were in calibration. With `groups` there, each subject counts once.
    budget : mapping, optional
        `{action: {column: total}}`: over the rows that get the action, that column adds up to at most this total, on
        average. Calibration turns it into a price on each unit of the column, which a decision's regret includes.
    budget_rows : int
        How many rows, whatever their actions, a budget must last for.

    Raises
    ------
    InputError
        If `max_share` or `budget` names an unknown action, or leaves no room for all the rows.

    Examples
    --------
    >>> prediction = bp.Prediction.from_proba(pd.DataFrame({"healthy": [0.8], "worn": [0.2]}))
    >>> bp.MinRisk(bp.Loss({"run": {"healthy": 0, "worn": 900}, "replace": 150})).decide(prediction).action.item()
    'replace'
    """

    _name = "min-risk"
    _mappings = ("max_share", "budget")
    loss: Loss
    max_share: dict[Any, float] | None
    budget: dict[Any, dict[str, float]] | None
    budget_rows: int | None

    def __init__(
        self,
        loss: Loss | Mapping[Any, Any],
        *,
        max_share: Mapping[Any, float] | None = None,
        budget: Mapping[Any, Mapping[str, float]] | None = None,
        budget_rows: int | None = None,
    ) -> None:
        loss = as_loss(loss)
        budget = checked_budget(budget, loss.actions)
        if (budget is None) != (budget_rows is None):
            raise InputError(
                f"A budget is for so many rows, so {spelled('budget and budget_rows', '--budget and --budget-rows')} "
                "go together. Give both."
            )
        if budget_rows is not None:
            require_count("budget_rows", budget_rows)
        if budget and len({*positions_of([*budget, *(max_share or ())], loss.actions)}) == len(loss.actions):
            raise InputError("Every action has a budget or a share, which may leave a row none. Leave one action free.")
        self._set(budget=budget, budget_rows=None if budget_rows is None else int(budget_rows))
        if max_share is not None and not isinstance(max_share, Mapping):
            raise InputError(f"max_share must map an action to its share, as in {{{loss.actions[-1]!r}: 0.1}}.")
        limits = dict(max_share or {})
        for (action, share), at in zip(limits.items(), positions_of(limits, loss.actions), strict=True):
            if at < 0:
                raise InputError(f"max_share names {action!r}, but the actions are {listed(loss.actions)}.")
            require_share(f"max_share of {action!r}", share, ends=True)
        if len(limits) == len(loss.actions) and sum(limits.values()) <= 1:
            raise InputError(
                f"max_share limits every action, to {sum(limits.values()):.3g} in all. Leave one action free."
            )
        self._set(loss=loss, max_share={plain(action): float(share) for action, share in limits.items()} or None)

    @property
    def surcharge(self) -> xr.DataArray:
        """Over `action`, what is added to its risk to keep within `max_share`: the worth of one more place."""
        amounts = self._calibrated().figures["surcharge"] if self.max_share else np.zeros(len(self.loss.actions))
        return xr.DataArray(amounts, {"action": as_coordinate(self.loss.actions)}, "action", name="surcharge")

    def _describe(self) -> Description:
        limits, budgets = self.max_share or {}, self._budgets
        clauses = [f"{action} for at most {100 * share:.4g}% of rows" for action, share in limits.items()]
        clauses += [f"{budget.action} for at most {budget.in_words}" for budget in budgets]
        charged = self._calibration.figures["surcharge"] if self._calibration else [0.0] * len(self.loss.actions)
        return Description(
            title="minimum-risk",
            sentence="Take the action with the least expected loss"
            + (f", choosing {' and '.join(clauses)}." if clauses else "."),
            loss=self.loss,
            # A capacity is about the rows' scores, not about whether they are right.
            needs=CalibrationNeeds(truth=False) if clauses else None,
            share_limits=limits,
            budgets=budgets,
            full_actions=[action for action, price in zip(self.loss.actions, charged, strict=True) if price],
        )

    @property
    def _budgets(self) -> list[Budget]:
        return [
            Budget(action, column, total, self.budget_rows or 1)
            for action, totals in (self.budget or {}).items()
            for column, total in totals.items()
        ]

    @property
    def _budget_prices(self) -> list[tuple[Budget, float]]:
        return list(zip(self._budgets, self._calibrated().figures.get("budget_prices", ()), strict=True))

    def _charges(self, rows: UserTable) -> np.ndarray:
        if not self.budget:
            return super()._charges(rows)
        charges = np.zeros((len(rows.index), len(self.loss.actions), 1))
        for budget, price in self._budget_prices:
            charges[:, positions_of([budget.action], self.loss.actions)[0], 0] += price * budget.amounts(rows)
        return charges

    def _doubts(self, scores: Scores) -> tuple[Notice, ...]:
        if not self.max_share and not self.budget:
            return ()
        figures = self._calibrated().figures
        if _same_prior(scores.shares, figures):
            return ()
        return (OtherClassPrior(scores.labels, tuple(figures["class_prior"])),)

    def _findings(self) -> list[str]:
        charged = zip(self.loss.actions, self.surcharge.values, strict=True)
        return [
            f"To keep within its share, {action} carries a surcharge of {amount:.4g}."
            for action, amount in charged
            if amount
        ] + [
            f"To keep within its budget, {budget.action} carries a surcharge of {price:.4g} × {budget.column}."
            for budget, price in self._budget_prices
            if price
        ]

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        risk = conditional_risk(proba, table)
        return risk + self._calibrated().figures["surcharge"] if self.max_share else risk

    def _as_bayes_action(self) -> BayesAction:
        return BayesAction(surcharge=np.array(self._calibrated().figures["surcharge"]) if self.max_share else 0.0)

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        risk = conditional_risk(posterior_proba(rows.log_density, rows.log_prior), rows.losses(self.loss))
        shares, budgets = self.max_share or {}, self._budgets
        limited = [*shares, *(budget.action for budget in budgets)]
        uses = [*(np.ones(len(risk)) for _ in shares), *(budget.amounts(rows.table) for budget in budgets)]
        most = [*shares.values(), *(budget.per_row for budget in budgets)]
        actions = positions_of(limited, self.loss.actions)
        if (prices := least_prices(risk, list(map(Limit, actions, uses, most)), rows)) is None:
            raise InputError(
                f"No surcharges keep {listed(dict.fromkeys(limited))} within their limits on these rows, because too "
                "many rows are alike. Raise a limit, or leave one more action free."
            )
        surcharge = np.zeros(risk.shape[1])
        surcharge[actions[: len(shares)]] = prices[: len(shares)]
        of_budgets = {"budget_prices": prices[len(shares) :].tolist()} if budgets else {}
        return {"surcharge": surcharge.tolist(), **of_budgets, **_prior_figures(rows)}


def _prior_figures(rows: CalibrationRows) -> dict[str, Any]:
    figures: dict[str, Any] = {"class_prior": rows.class_prior.tolist()}
    if rows.prior_by_row is not None:
        variance = rows.overall @ np.square(rows.prior_by_row - rows.class_prior)
        figures |= {"class_prior_variance": variance.tolist(), "size": rows.size}
    return figures


def _same_prior(shares: LabelShares, figures: dict[str, Any]) -> bool:
    """Priors that differ from row to row need only be like those in calibration, as another sample's would be."""
    prior, variance = figures["class_prior"], np.array(figures.get("class_prior_variance", 0.0))
    if np.allclose(variance, 0, atol=1e-16):
        return np.allclose(shares.mean if shares.by_row is None else shares.by_row, prior)
    if shares.by_row is None:
        return False
    error = np.sqrt(variance * (1 / figures["size"] + 1 / max(len(shares.by_row), 1e-9)))
    return bool((np.abs(shares.mean - prior) <= _PRIOR_ERRORS * error + 1e-8).all())
