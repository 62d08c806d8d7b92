"""Setting aside the rows that another rule is unsure of."""

import math
import numbers
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np

from ..data import RowOptions, plain, positions_of
from ..errors import InputError, require_share
from ..prediction import Prediction, scores_of
from ..wording import spelled
from .calibration import Simulator
from .decision import NO_ACTION, REASONS, Decision, taken_actions
from .description import Description
from .loss import Loss
from .min_error import MinError
from .risk import TIE, conditional_risk, of_action, with_flat_action
from .rule import Rule, describe, distance_to_another_action, what_if


class Reject(Rule):
    """Follow `rule`, but set a row aside when any one threshold triggers.

    Parameters
    ----------
    rule : a rule, default `MinError()`
    cost : float, optional
        The loss of setting a row aside. It triggers when it is below the risk of the action that `rule` chose.
    min_proba : float, optional
        Triggers when no label is this probable.
    min_stability : float, optional
        Triggers when a smaller share of the posterior draws agrees with the action. Every draw is then used.
    min_typicality : float, optional
        Triggers for a row unlike every label; it sets aside at most this share of ordinary rows.
    action : default "reject"
        What setting aside is called. It may be one of the loss's own actions, which then gives its cost.

    Raises
    ------
    InputError
        If there is no threshold, one is out of range, or `rule` is itself a `Reject`.
    """

    _name = "reject"
    rule: Rule
    cost: float | None
    min_proba: float | None
    min_stability: float | None
    min_typicality: float | None
    action: Any

    def __init__(
        self,
        rule: Rule | None = None,
        *,
        cost: float | None = None,
        min_proba: float | None = None,
        min_stability: float | None = None,
        min_typicality: float | None = None,
        action: Any = "reject",
    ) -> None:
        if isinstance(rule, Reject) or not isinstance(rule, Rule | None):
            raise InputError(
                "Reject wraps one other rule, such as bp.MinRisk(loss); give all thresholds to one Reject."
            )
        shares = {"min_proba": min_proba, "min_stability": min_stability, "min_typicality": min_typicality}
        if cost is None and all(share is None for share in shares.values()):
            raise InputError("Reject needs at least one threshold: cost, min_proba, min_stability or min_typicality.")
        if cost is not None and not (isinstance(cost, numbers.Real) and math.isfinite(cost)):
            raise InputError(f"cost is {cost!r}; it must be a finite number, in the units of the loss.")
        for name, share in shares.items():
            if share is not None:
                require_share(name, share, ends=True)
        thresholds = {
            name: None if value is None else float(value) for name, value in (shares | {"cost": cost}).items()
        }
        self._set(rule=MinError() if rule is None else rule, action=plain(action), **thresholds)

    def decide(self, prediction: Prediction, data: Any = None) -> Decision:
        inner = self.rule.decide(prediction, data)
        taken = taken_actions(inner)
        if self.min_stability is not None:
            choice = replace(taken.choice, all_draws=True)
            inner = Decision(choice, inner.actions, taken.table, taken.codes, taken.reasons)
            taken = taken_actions(inner)
        reasons = taken.reasons.copy()
        for name, triggered in self._triggers(inner).items():
            reasons[triggered & (reasons == 0)] = [*REASONS].index(name)
        actions, table = inner.actions, taken.table
        aside = positions_of([self.action], actions)[0]
        if aside == NO_ACTION:
            aside, actions, table = len(actions), (*actions, self.action), with_flat_action(table, self.cost)
        elif self.action == "reject" or self.cost is not None:
            raise InputError(
                f"{self.action!r} is already one of the rule's actions, so the two would be confused. Give setting "
                f"aside its own name, as in {spelled('Reject(..., action="refer")', '--reject-action refer')}."
            )
        return Decision(taken.choice, actions, table, np.where(reasons == 0, taken.codes, aside), reasons)

    def calibrate(
        self,
        prediction: Prediction,
        truth: Any = None,
        *,
        data: Any = None,
        against: Any = None,
        label_chance: Any = None,
        sampled_by_label: bool | None = None,
        **row_options: Unpack[RowOptions],
    ) -> Self:
        sampling = {"against": against, "label_chance": label_chance, "sampled_by_label": sampled_by_label}
        return self._with(rule=self.rule.calibrate(prediction, truth, data=data, **sampling, **row_options))

    def calibrate_from_model(self, fit: Simulator, *, seed: int = 0) -> Self:
        return self._with(rule=self.rule.calibrate_from_model(fit, seed=seed))

    def _choose_again(
        self, decision: Decision, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray, charges: np.ndarray
    ) -> np.ndarray:
        own = table[:, : len(taken_actions(decision).choice.actions)]
        codes, aside = (
            self.rule._choose(proba, log_density, own + charges),
            positions_of([self.action], decision.actions)[0],
        )
        triggers = self._quick_triggers(proba, of_action(conditional_risk(proba, own), codes), table[:, aside, 0])
        return np.where(np.any(list(triggers.values()), axis=0), aside, codes)

    def _quick_triggers(self, proba: np.ndarray, own_risk: np.ndarray, cost: Any) -> dict[str, np.ndarray]:
        triggers = {}
        if self.cost is not None:
            triggers["cost"] = cost + TIE * abs(cost) < own_risk
        if self.min_proba is not None:
            triggers["min_proba"] = proba.max(axis=1) < self.min_proba - TIE
        return triggers

    def _triggers(self, inner: Decision) -> dict[str, np.ndarray]:
        triggers = self._quick_triggers(scores_of(inner.prediction).proba, taken_actions(inner).own_risk, self.cost)
        if self.min_stability is not None:
            triggers["min_stability"] = inner.stability.values < self.min_stability - TIE
        if self.min_typicality is not None:
            triggers["min_typicality"] = inner.prediction.typicality.values < self.min_typicality
        return triggers

    def _describe(self) -> Description:
        conditions = {
            "the expected loss is above {:.4g}": self.cost,
            "no label has a probability of {:.4g} or more": self.min_proba,
            "the stability is below {:.4g}": self.min_stability,
            "the typicality is below {:.4g}": self.min_typicality,
        }
        when = " or ".join(text.format(value) for text, value in conditions.items() if value is not None)
        inner, proviso = describe(self.rule), f"Choose {self.action} instead when {when}."
        return replace(
            inner,
            sentence=f"{inner.sentence} {proviso}",
            provisos=(*inner.provisos, proviso),
            uses_stability=self.min_stability is not None,
            uses_typicality=self.min_typicality is not None,
            sets_aside=True,
            aside_cost=self.cost,
        )

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        self.rule._check_labels(labels)

    def _distance_to_another_action(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        loss = self._description.loss
        own = table[:, : proba.shape[1] if loss is None else len(loss.actions)]
        return distance_to_another_action(self.rule, proba, log_density, own)

    def _variant(self, loss: Loss | None) -> Rule:
        return self._with(rule=what_if(self.rule, loss), min_stability=None, min_typicality=None)
