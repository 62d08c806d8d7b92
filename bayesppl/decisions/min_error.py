"""The minimum-error rule."""

from typing import Any

import numpy as np

from .description import Description
from .loss import Loss
from .min_risk import MinRisk
from .rule import Rule, describe
from .stability import BayesAction


class MinError(Rule):
    """Take the most probable label."""

    _name = "min-error"

    def _describe(self) -> Description:
        return Description(title="minimum-error", sentence="Take the most probable label.")

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        return -proba

    def _as_bayes_action(self) -> BayesAction:
        return BayesAction()

    def _variant(self, loss: Loss | None) -> Rule:
        return self if loss is None else MinRisk(loss)


def checked_rule(rule: Any) -> Rule:
    """An argument `rule`, whose default is `MinError()`."""
    rule = MinError() if rule is None else rule
    describe(rule)
    return rule
