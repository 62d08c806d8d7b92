"""A decision that says which policy made it."""

from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import TEXT, as_coordinate
from ..decisions import REASONS, Decision, taken_actions
from ..internals.pandas import frame_of_blocks
from ..prediction import probability_columns, scores_of


class PolicyDecision(Decision):
    #: The id of the policy.
    policy: str

    def __init__(self, decision: Decision, policy: str) -> None:
        self._set(**vars(decision), policy=policy)

    def to_pandas(self, *, spread: bool = True) -> pd.DataFrame:
        if not spread and len(self) == 1 and taken_actions(self).choice.sets is None:
            return self._one_row()
        return super().to_pandas(spread=spread).assign(policy=pd.array([self.policy] * len(self), TEXT))

    def _one_row(self) -> pd.DataFrame:
        """A service asks for this, and growing a table column by column takes longer than deciding the row."""
        taken, scores = taken_actions(self), scores_of(self.prediction)
        code, risk = taken.codes[0], taken.risk[0]
        priced = taken.choice.codes[0] if np.isnan(risk[code]) else code
        numbers = probability_columns(scores.labels, scores.proba, scores.uncorrected, scores.shares.log_prior)
        margin = np.fmin.reduce(np.where(np.arange(len(risk)) == priced, np.nan, risk)) - risk[priced]
        values = np.concatenate([*numbers.values(), [risk[code], margin]])
        reason, policy = (_text_cell(text).copy() for text in ([*REASONS][taken.reasons[0]], self.policy))
        all_text = all(isinstance(action, str) for action in self.actions)
        action = _text_cell(self.actions[code]).copy() if all_text else as_coordinate(self.actions)[[code]][None]
        last = len(values) + 2
        blocks = [
            (action, np.array([0])),
            (reason, np.array([1])),
            (values[:, None], np.arange(2, last)),
            (policy, np.array([last])),
        ]
        return frame_of_blocks(blocks, scores.index, _headings(tuple(numbers)).view())

    def __getitem__(self, rows: Any) -> Self:
        taken = taken_actions(self)
        plain = Decision(taken.choice, self.actions, taken.table, taken.codes, taken.reasons)
        return type(self)(plain[rows], self.policy)


@lru_cache(maxsize=256)
def _text_cell(text: str) -> Any:
    return pd.array([text], TEXT)


@lru_cache(maxsize=8)
def _headings(probabilities: tuple[str, ...]) -> pd.Index:
    return pd.Index(["action", "reason", *probabilities, "risk", "margin", "policy"])
