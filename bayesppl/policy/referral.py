"""The rows that a policy does not trust itself to decide, and the rule that refers them to a person."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..data import UserTable, positions_of
from ..decisions import (
    REASONS,
    REFERRALS,
    Decision,
    Description,
    Loss,
    Rule,
    describe,
    distance_to_another_action,
    losses_for,
    taken_actions,
    what_if,
)
from ..errors import InputError
from ..fitting import FitRecord
from ..prediction import Prediction, scores_of
from ..wording import joined, listed, name

_REQUIRED, _NOTHING_OBSERVED, _OUT_OF_RANGE = map([*REASONS].index, REFERRALS)


@dataclass(frozen=True, eq=False)
class Referral:
    record: FitRecord
    #: Features, covariates, columns of the loss, and that of the populations.
    required: tuple[str, ...]

    @classmethod
    def of(cls, record: FitRecord, rule: Rule, required: Any) -> Self:
        columns = [*record.layout.named("feature", "covariate"), *losses_for(rule, record.layout.labels).columns]
        read = list(dict.fromkeys(filter(None, [*columns, record.reading.class_prior_by])))
        given = [required] if isinstance(required, str) or not np.iterable(required) else list(required)
        folded = {column.strip().casefold(): column for column in read}
        names = [one if one in read else folded.get(one.strip().casefold(), one) for one in map(str, given)]
        if unknown := [one for one in names if one not in read]:
            raise InputError(
                f"required names {listed(unknown)}, but the policy reads only {listed(read, 25)}. Name some of those."
            )
        return cls(record, tuple(column for column in read if column in names))

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Over the fit's columns, and infinite where no cell counts as far."""
        columns, ranges = self.record.layout.columns, self.record.ranges
        if ranges is None:
            return np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
        measured = ranges.known & [not one.categorical and one.name != self.record.reading.groups for one in columns]
        low, high = ranges.limits()
        return np.where(measured, low, -np.inf), np.where(measured, high, np.inf)

    @cached_property
    def _features(self) -> np.ndarray:
        return np.array([column.role == "feature" for column in self.record.layout.columns])

    @cached_property
    def _needed(self) -> np.ndarray:
        return np.isin(self.record.layout.names, self.required)

    def reasons(self, values: np.ndarray, table: UserTable) -> np.ndarray:
        """Positions in `REASONS`, from the encoded rows. It is 0 for a row that the rule may decide."""
        low, high = self.limits
        reasons = ((values < low) | (values > high)).any(axis=1) * _OUT_OF_RANGE
        if (missing := np.isnan(values)).any():
            reasons[missing[:, self._features].all(axis=1)] = _NOTHING_OBSERVED
            reasons[missing[:, self._needed].any(axis=1)] = _REQUIRED
        for column in self._unencoded:
            reasons[table.column(column, "required column").isna().to_numpy()] = _REQUIRED
        return reasons

    @cached_property
    def _unencoded(self) -> Sequence[str]:
        return [column for column in self.required if column not in self.record.layout.names]

    def in_words(self) -> str:
        when = ["nothing is observed"]
        if self.required:
            when.append(f"{joined([*map(name, self.required)], 12).replace(' and ', ' or ')} is missing")
        if np.isfinite(self.limits[1]).any():
            when.append("a cell is far outside the training range")
        return ", or ".join(when)


class Referring(Rule):
    """A policy's rule as reports and monitoring see it. It is never saved, since its parts are."""

    rule: Rule
    referral: Referral
    action: Any
    #: False where no judged row is referred, so that a page does not dwell on it.
    sets_aside: bool
    #: The required columns of the loss.
    _amounts: list[str]
    #: False for a `what_if`, which leaves every row to the rule inside.
    _refers: bool = True

    def __init__(self, rule: Rule, referral: Referral, action: Any, *, sets_aside: bool = False) -> None:
        amounts = [one for one in losses_for(rule, referral.record.layout.labels).columns if one in referral.required]
        self._set(rule=rule, referral=referral, action=action, sets_aside=sets_aside, _amounts=amounts)

    def decide(self, prediction: Prediction, data: Any = None) -> Decision:
        scores, unpriced = scores_of(prediction), None
        assert scores.source is not None
        rows = scores.table if data is None else scores.table.told({}, data)
        own = self.referral.reasons(scores.source.values, rows)
        if self._amounts and (own == _REQUIRED).any():  # A rule refuses a row that lacks an amount of its loss.
            amounts = losses_for(self.rule, scores.labels).cells(rows)
            unpriced = amounts[self._amounts].isna().any(axis=1).to_numpy()
            data = amounts.fillna(dict.fromkeys(self._amounts, 0.0))
        inner = self.rule.decide(prediction, data)
        if not self._refers:
            return inner
        taken = taken_actions(inner)
        actions, table, codes = inner.actions, taken.table, taken.codes
        if (aside := self._position_among(actions)) < 0:
            # Before the action of a `Reject`, which stays the last.
            aside = len(taken.choice.actions)
            actions, codes = (*actions[:aside], self.action, *actions[aside:]), codes + (codes >= aside)
            table = np.concatenate([table[:, :aside], np.full_like(table[:, :1], np.nan), table[:, aside:]], axis=1)
        if unpriced is not None:
            table = np.where(unpriced[:, None, None] & self._needs_amounts(len(actions))[:, None], np.nan, table)
        codes = np.where((own > 0) | (codes < 0), aside, codes)
        return Decision(taken.choice, actions, table, codes, np.where(own > 0, own, taken.reasons))

    def _needs_amounts(self, n_actions: int) -> np.ndarray:
        terms = losses_for(self.rule, self.referral.record.layout.labels).terms()
        needs = [any(cell.keys() - {"constant"} for cell in action) for action in terms]
        return np.array(needs + [False] * (n_actions - len(needs)))

    def _position_among(self, actions: tuple[Any, ...]) -> int:
        """It is the same in every call, and finding it takes as long as deciding a row."""
        if "_position" not in vars(self):
            self._set(_position=int(positions_of([self.action], actions)[0]))
        return vars(self)["_position"]

    def _describe(self) -> Description:
        inner, proviso = describe(self.rule), f"Choose {self.action} instead when {self.referral.in_words()}."
        return replace(
            inner,
            sentence=f"{inner.sentence} {proviso}",
            provisos=(*inner.provisos, proviso),
            sets_aside=inner.sets_aside or self.sets_aside,
            budgets=[replace(one, refers_gaps=one.column in self._amounts) for one in inner.budgets],
        )

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        losses_for(self.rule, labels)

    def _distance_to_another_action(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        loss = describe(self.rule).loss
        own = table[:, : proba.shape[1] if loss is None else len(loss.actions)]
        return distance_to_another_action(self.rule, proba, log_density, own)

    def _variant(self, loss: Loss | None) -> Rule:
        """Other losses or priors change no referral, so such questions are put to the rule inside."""
        inner = what_if(self.rule, loss)
        return self._with(rule=inner, sets_aside=False, _refers=False) if self._amounts else inner

    def _choose_again(self, *arguments: Any) -> np.ndarray:
        return self.rule._choose_again(*arguments)
