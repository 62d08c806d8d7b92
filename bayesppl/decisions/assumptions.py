"""The class prior and the costs behind a decision, and the factor on each at which a row's action changes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ..numerics import BLOCK_NUMBERS, blocks
from ..prediction import Prediction, scores_of
from .decision import NO_ACTION, Decision, taken_actions
from .loss import Loss
from .risk import TIE, of_action, rows_of
from .rule import Rule, describe, losses_for, what_if

#: A break-even is looked for up to this factor either way. Beyond it, risks would keep too few digits of the change.
FARTHEST = 1e6
#: A search goes that far in steps of 15%, and then halves the step that held the change, to ten digits.
_STEPS = 100
_HALVINGS = 30
#: The costs of a loss with more actions × labels are not varied, since each takes a pass over them all.
_MOST_LOSS_CELLS = 2500


@dataclass(frozen=True, eq=False)
class DecidedRows:
    """All that a rule acted on, so that it can decide again with one thing changed. Its calibration stays."""

    rule: Rule
    decision: Decision
    codes: np.ndarray
    proba: np.ndarray
    log_density: np.ndarray
    table: np.ndarray
    #: As in `Choice`.
    charges: np.ndarray

    @classmethod
    def of(cls, rule: Rule, prediction: Prediction, data: Any = None) -> Self:
        """Setting aside by stability or typicality is left out."""
        rule, labels = what_if(rule), prediction.labels
        if describe(rule).loss is None and describe(rule).uses_losses and len(labels) ** 2 <= _MOST_LOSS_CELLS:
            rule = what_if(rule, Loss({one: {other: float(one != other) for other in labels} for one in labels}))
        decision = rule.decide(prediction, data)
        taken, scores = taken_actions(decision), scores_of(decision.prediction)
        return cls(rule, decision, taken.codes, scores.proba, scores.log_density, taken.table, taken.choice.charges)

    def take(self, rows: slice | np.ndarray) -> Self:
        own = {name: getattr(self, name)[rows] for name in ("codes", "proba", "log_density")}
        return replace(self, **own, table=rows_of(self.table, rows), charges=rows_of(self.charges, rows))

    def decided_again(self) -> np.ndarray:
        return np.where(np.isnan(self.proba[:, 0]), self.codes, self._chosen(self.proba, self.log_density))

    def _chosen(self, proba: np.ndarray, log_density: np.ndarray) -> np.ndarray:
        return self.rule._choose_again(self.decision, proba, log_density, self.table, self.charges)

    def thresholds(self, label: int, other: int | None = None) -> list[tuple[float, Any]]:
        """The probabilities of a label at which the action changes, each with the action above it.

        The rest is the `other` label's, by default the other of two. There are none if rows of equal probability may
        get different actions.
        """
        log_prior, n_labels = scores_of(self.decision.prediction).shares.log_prior, self.proba.shape[1]
        if (other is None and n_labels != 2) or max(len(self.table), len(self.charges), len(log_prior)) > 1:
            return []
        pair = [label, 1 - label if other is None else other]

        def actions(log_odds: np.ndarray) -> np.ndarray:
            log_proba = np.full((len(log_odds), n_labels), -np.inf)
            log_proba[:, pair] = special.log_expit(np.outer(log_odds, [1, -1]))
            log_density = log_proba - np.maximum(log_prior, -1e300)
            return self._chosen(np.exp(log_proba), log_density)

        grid, step = np.linspace(-2 * np.log(FARTHEST), 2 * np.log(FARTHEST), 100 * _STEPS, retstep=True)
        above = grid[1:][np.diff(actions(grid)) != 0]
        if not len(above):
            return []
        codes = actions(above)
        for _ in range(_HALVINGS):
            step /= 2
            above = np.where(actions(above - step) == codes, above - step, above)
        return [
            (float(special.expit(cut)), self.decision.actions[code]) for cut, code in zip(above, codes, strict=True)
        ]

    def class_shares(self) -> list["ClassShare"]:
        own = describe(self.rule)
        labels = self.decision.prediction.labels if own.uses_class_prior or own.sets_aside else ()
        return [ClassShare(f"share of {label}", at) for at, label in enumerate(labels)]

    def costs(self, most: int) -> list["Cost"]:
        """Each cost that is not 0, or if there are more than `most`, all those of each action together."""
        own, labels, actions = describe(self.rule), self.decision.prediction.labels, self.decision.actions
        if math.prod(self.table.shape[1:]) > _MOST_LOSS_CELLS:
            return []
        terms = losses_for(self.rule, labels).terms() if own.uses_losses or own.aside_cost is not None else []
        by_action = dict(enumerate(terms))
        if own.aside_cost is not None:
            by_action[len(actions) - 1] = [{"constant": own.aside_cost}] * len(labels)
        singly, together = [], []
        for action, row in by_action.items():
            name, priced = f"loss of {actions[action]}", [at for at, cell in enumerate(row) if any(cell.values())]
            flat = all(cell == row[0] for cell in row)
            whole = [Cost(name, action, tuple(priced), alike=all(row[at] == row[priced[0]] for at in priced))]
            together += whole if priced else []
            singly += whole if flat and priced else [Cost(f"{name} if {labels[at]}", action, (at,)) for at in priced]
        return singly if len(singly) <= most else together


@dataclass(frozen=True)
class Assumption(ABC):
    """Something that a factor multiplies. A factor is one number, or one for each row."""

    name: str

    @abstractmethod
    def value(self, rows: DecidedRows, factor: Any) -> np.ndarray:
        """What it then is, over rows, or once for all."""

    @abstractmethod
    def _scaled(self, rows: DecidedRows, factor: np.ndarray) -> tuple[DecidedRows, np.ndarray]:
        """The rows, and a multiple of each one's risks that makes them linear in the (row or 1, 1) factor."""

    def actions(self, rows: DecidedRows, factor: Any) -> np.ndarray:
        return self._scaled(rows, np.reshape(factor, (-1, 1)))[0].decided_again()

    def break_even(self, rows: DecidedRows, end: float) -> tuple[np.ndarray, np.ndarray]:
        """On the way from 1 to `end`, the factor at which each row's action first changes, and its new action."""
        factors, codes = np.full(len(rows.codes), np.nan), np.full(len(rows.codes), NO_ACTION)
        solve = self._searched if rows.rule._as_bayes_action() is None else self._crossing
        for block in blocks(len(codes), BLOCK_NUMBERS // math.prod(rows.table.shape[1:])):
            changed, factor, code = solve(rows.take(block), end)
            factors[block][changed], codes[block][changed] = factor, code
        return factors, codes

    def _crossing(self, rows: DecidedRows, end: float) -> tuple[np.ndarray, ...]:
        """Each action's extra risk is a straight line in the factor. The first to reach 0 takes over."""
        changed = np.flatnonzero(self.actions(rows, end) != rows.codes)
        rows = rows.take(changed)

        def extra_risk(factor: float) -> np.ndarray:
            scaled, multiple = self._scaled(rows, np.array([[factor]]))
            risk = rows.rule._risks(scaled.proba, scaled.log_density, scaled.table) + scaled.charges[..., 0]
            own = of_action(risk, rows.codes)[:, None]
            return multiple * np.where(np.abs(risk - own) <= TIE * np.abs(own), 0.0, risk - own)

        here, there = extra_risk(1.0).clip(min=0), extra_risk(end)
        with np.errstate(invalid="ignore", divide="ignore"):
            way = np.where(there < 0, here / (here - there), 1.0)
        first = way.min(axis=1, keepdims=True)
        # Of lines that cross at one point, the steepest is the least beyond it.
        steepest = np.where(way <= first * (1 + 1e-12), there, np.inf).argmin(axis=1)
        return changed, 1 + first[:, 0] * (end - 1), steepest

    def _searched(self, rows: DecidedRows, end: float) -> tuple[np.ndarray, ...]:
        """An action may be left and taken again, so the ends alone do not tell."""
        step, beyond = end ** (1 / _STEPS), np.full(len(rows.codes), np.nan)
        for factor in step ** np.arange(1, _STEPS + 1):
            due = np.flatnonzero(np.isnan(beyond))
            beyond[due[self.actions(rows.take(due), factor) != rows.codes[due]]] = factor
        changed = np.flatnonzero(~np.isnan(beyond))
        rows, beyond = rows.take(changed), beyond[changed]
        for _ in range(_HALVINGS):
            step **= 0.5
            beyond = np.where(self.actions(rows, beyond / step) != rows.codes, beyond / step, beyond)
        return changed, beyond, self.actions(rows, beyond)


@dataclass(frozen=True)
class ClassShare(Assumption):
    """The factor multiplies a label's prior odds, so the other labels keep their proportions."""

    label: int

    def value(self, rows: DecidedRows, factor: Any) -> np.ndarray:
        share = np.exp(scores_of(rows.decision.prediction).shares.log_prior[:, self.label])
        return share * factor / (share * factor + 1 - share)

    def _scaled(self, rows: DecidedRows, factor: np.ndarray) -> tuple[DecidedRows, np.ndarray]:
        joint = rows.proba * np.where(np.arange(rows.proba.shape[1]) == self.label, factor, 1.0)
        total = joint.sum(axis=1, keepdims=True)
        return replace(rows, proba=joint / total), total


@dataclass(frozen=True)
class Cost(Assumption):
    """The factor multiplies an action's losses under some labels."""

    action: int
    labels: tuple[int, ...]
    #: If they differ, they have no one size, and the factor stands for it.
    alike: bool = True

    def value(self, rows: DecidedRows, factor: Any) -> np.ndarray:
        return factor * (rows.table[:, self.action, self.labels[0]] if self.alike else np.ones(1))

    def _scaled(self, rows: DecidedRows, factor: np.ndarray) -> tuple[DecidedRows, np.ndarray]:
        cells = np.zeros(rows.table.shape[1:], bool)
        cells[self.action, self.labels] = True
        return replace(rows, table=rows.table * np.where(cells, factor[..., None], 1.0)), np.ones(1)
