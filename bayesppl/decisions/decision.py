"""What a rule decided for each row, at what risk, and how surely."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import TEXT, as_coordinate, over_rows
from ..errors import UnsupportedError
from ..notices import Notice
from ..prediction import Prediction, scores_of
from ..results import Result
from ..wording import counted
from .risk import conditional_risk, of_action, rows_of
from .stability import BayesAction, Chooser, SetMaker, SetTally, StabilityTally

#: Why a row got its action, and how a report says so of the rows that were set aside.
REASONS = {
    "rule": "",
    "impossible": "no label could have produced them",
    "cost": "deciding them would cost more",
    "min_proba": "no label was probable enough",
    "min_stability": "the action was unstable",
    "min_typicality": "they were atypical",
    "required": "a required cell was missing",
    "nothing_observed": "nothing was observed",
    "out_of_range": "a cell was far outside the training range",
}
#: Those for which a policy refers a row, whatever its rule would choose. It gives the first that applies.
REFERRALS = ("required", "nothing_observed", "out_of_range")
NO_ACTION = -1


@dataclass(frozen=True, eq=False)
class Choice:
    """What the rule inside any `Reject` chose."""

    prediction: Prediction
    actions: tuple[Any, ...]
    table: np.ndarray
    choose: Chooser
    bayes_action: BayesAction | None
    notices: tuple[Notice, ...]
    #: An action rests on the stability, so no row stops early.
    all_draws: bool = False
    #: For a rule that answers with sets of labels.
    make_sets: SetMaker | None = None
    #: Over (row or 1, action, 1), what a budget adds to the losses that the choice weighs.
    charges: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1)))

    @property
    def charged(self) -> np.ndarray:
        return self.table + self.charges if self.charges.any() else self.table

    @cached_property
    def codes(self) -> np.ndarray:
        scores = scores_of(self.prediction)
        return np.where(
            np.isnan(scores.proba[:, 0]), NO_ACTION, self.choose(scores.proba, scores.log_density, self.charged)
        )

    @cached_property
    def sets(self) -> np.ndarray | None:
        return None if self.make_sets is None else self.make_sets(scores_of(self.prediction).log_density)

    @cached_property
    def stability_and_regret(self) -> np.ndarray:
        """As (2, row). A set has no loss, and so no regret."""
        figures = np.empty((2, len(self.codes)))
        tally = StabilityTally(figures, self.codes, self.charged, self.choose, self.bayes_action)
        if self.make_sets is not None and self.sets is not None:
            tally = SetTally(
                figures, self.codes, np.nan_to_num(self.table), self.choose, None, self.sets, self.make_sets
            )
        scores_of(self.prediction).add_up_draws(tally, "Stability and regret", all_draws=self.all_draws)
        if self.sets is not None:
            figures[1] = np.nan
        return figures

    def take(self, positions: np.ndarray) -> Self:
        by_row: dict[str, Any] = {name: rows_of(getattr(self, name), positions) for name in ("table", "charges")}
        taken = replace(self, prediction=self.prediction[positions], **by_row)
        vars(taken)["codes"] = self.codes[positions]
        if "stability_and_regret" in vars(self):
            vars(taken)["stability_and_regret"] = self.stability_and_regret[:, positions]
        return taken


@dataclass(frozen=True, eq=False)
class TakenActions:
    """A decision as plain arrays, for the other packages."""

    choice: Choice
    #: The losses as (row or 1, action, label); NaN for a reject action without a cost.
    table: np.ndarray
    #: Each row's position among the actions, or NO_ACTION.
    codes: np.ndarray
    #: Each row's position in REASONS.
    reasons: np.ndarray

    @cached_property
    def risk(self) -> np.ndarray:
        return conditional_risk(scores_of(self.choice.prediction).proba, self.table)

    @property
    def own_risk(self) -> np.ndarray:
        return of_action(self.risk, self.codes)


class Decision(Result):
    """The action for each row, with its risk and how sure it is. Made by a rule's `decide`.

    Square brackets choose rows without deciding them again: `decision[:100]`, a list of positions, or a mask.

    Attributes
    ----------
    actions : tuple
        Every action that the rule can take.
    prediction : Prediction
        The one that the rule acted on, which is corrected if its fit has a correction.
    """

    actions: tuple[Any, ...]
    prediction: Prediction
    _taken: TakenActions

    def __init__(
        self, choice: Choice, actions: tuple[Any, ...], table: np.ndarray, codes: np.ndarray, reasons: np.ndarray
    ) -> None:
        self._set(prediction=choice.prediction, actions=actions, _taken=TakenActions(choice, table, codes, reasons))

    @property
    def notices(self) -> tuple[Notice, ...]:
        """What scoring and deciding these rows warned of."""
        return self.prediction.notices + self._taken.choice.notices

    @property
    def action(self) -> xr.DataArray:
        """The action for each row; None for a row that every label rules out."""
        some_impossible = (self._taken.codes == NO_ACTION).any()
        names = np.array([*self.actions, None], dtype=object) if some_impossible else as_coordinate(self.actions)
        return self._over_rows(names[self._taken.codes], "action")

    @property
    def reason(self) -> xr.DataArray:
        """Over `row`: "rule", "impossible", or the argument of `Reject` that triggered."""
        return self._over_rows(np.array([*REASONS], dtype=object)[self._taken.reasons], "reason")

    @property
    def sets(self) -> xr.DataArray:
        """Over (row, label), whether the label is in the row's set. Only `LabelSets` gives sets."""
        if (sets := self._taken.choice.sets) is None:
            raise UnsupportedError("This rule gives one action for each row. For sets of labels, use bp.LabelSets.")
        return over_rows(sets, scores_of(self.prediction).index, "sets", label=self.prediction.labels)

    @property
    def risk(self) -> xr.DataArray:
        """The expected loss of every action, over (row, action), under the prediction's class prior."""
        return over_rows(self._taken.risk, scores_of(self.prediction).index, "risk", action=self.actions)

    @property
    def margin(self) -> xr.DataArray:
        """The next best action's extra risk, over `row`; negative where a constraint overrode the least risky one."""
        taken = np.where(np.isnan(self._taken.own_risk), self._taken.choice.codes, self._taken.codes)
        others = np.where(np.arange(len(self.actions)) == taken[:, None], np.nan, self._taken.risk)
        return self._over_rows(np.fmin.reduce(others, axis=1) - of_action(self._taken.risk, taken), "margin")

    @property
    def stability(self) -> xr.DataArray:
        """Over `row`, the share of posterior draws under which the rule, inside any `Reject`, takes the same action.

        Under `LabelSets`, it is the share that gives the same set.
        """
        return self._over_rows(self._taken.choice.stability_and_regret[0], "stability")

    @property
    def regret(self) -> xr.DataArray:
        """The expected loss that knowing θ would save, over `row`."""
        return self._over_rows(self._taken.choice.stability_and_regret[1], "regret")

    def to_pandas(self, *, spread: bool = True) -> pd.DataFrame:
        """The decisions as a table.

        Parameters
        ----------
        spread : bool
            False leaves out stability and regret, which score each row under many draws. So does a fit without draws.

        Returns
        -------
        DataFrame
            Under the input's index: action, reason, `p_<label>`, the action's risk, margin, stability and regret.
            A correction adds the model's own `model_p_<label>`, and sets add `in_<label>`.
        """
        table = self.prediction.to_pandas()
        if all(isinstance(action, str) for action in self.actions):
            table.insert(0, "action", pd.array(self.actions, TEXT).take(self._taken.codes, allow_fill=True))
        else:
            table.insert(0, "action", self.action.values.copy())
        table.insert(1, "reason", pd.array([*REASONS], TEXT).take(self._taken.reasons))
        if (sets := self._taken.choice.sets) is not None:
            table = pd.concat([table, set_columns(sets, self.prediction.labels, table.index)], axis="columns")
        table["risk"], table["margin"] = self._taken.own_risk, self.margin.values
        if spread and scores_of(self.prediction).has_draws:
            table["stability"], table["regret"] = self._taken.choice.stability_and_regret
        return table

    def __len__(self) -> int:
        return len(self._taken.codes)

    def __getitem__(self, rows: Any) -> Self:
        own, at = self._taken, scores_of(self.prediction).positions(rows)
        return type(self)(own.choice.take(at), self.actions, rows_of(own.table, at), own.codes[at], own.reasons[at])

    #: As in `Prediction`.
    __iter__ = None

    def _over_rows(self, values: np.ndarray, name: str) -> xr.DataArray:
        return over_rows(values, scores_of(self.prediction).index, name)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        counts = np.bincount(self._taken.codes + 1, minlength=len(self.actions) + 1)
        shares = [f"{action} {count:,}" for action, count in zip(self.actions, counts[1:], strict=True)]
        shares += [f"no action (impossible) {counts[0]:,}"] if counts[0] else []
        # Showing a result must not start a long computation.
        spread = len(self) <= 200 or "stability_and_regret" in vars(self._taken.choice)
        return f"Decision for {counted(len(self))}", [", ".join(shares)], self.to_pandas(spread=spread)


def set_columns(sets: np.ndarray, labels: tuple[Any, ...], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(sets, index, [f"in_{label}" for label in labels])


def taken_actions(decision: Decision) -> TakenActions:
    return decision._taken
