"""The rows that a report judges, what happened to them, and samples of them for the costly questions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import Overlap, Rows, find_column, hash_scores
from ..decisions import Calibration, Description, Rule, describe
from ..errors import InputError
from ..evaluation import Evaluation, Fold, Outcome, cross_validate, evaluate, outcome_of
from ..fitting import Fit, FitRecord, affordable_draws, record_of, scored, training_overlap
from ..prediction import Prediction
from ..results import Estimate
from ..wording import amount, listed, name, percent

#: The probability inside every interval of the report.
PROB = 0.9
#: All the draws of a default fit.
_MOST_DRAWS = 4000
#: Draws × actions × labels: the risks behind one row's stability.
_MOST_RISKS = 2_000_000


@dataclass(frozen=True, eq=False)
class FoldRows:
    """Some rows, with the fit and the rule that decided them: under cross-validation, those of their fold."""

    positions: np.ndarray
    fit: Fit
    rule: Rule
    frame: pd.DataFrame
    values: np.ndarray
    prediction: Prediction


@dataclass(frozen=True, eq=False)
class ReportContext:
    fit: Fit
    rule: Rule
    frame: pd.DataFrame
    #: The frame as `fit` encodes it.
    rows: Rows
    #: Its entries are the frame's rows, in order.
    evaluation: Evaluation
    seed: int

    @classmethod
    def of(cls, fit: Fit, rule: Rule, frame: pd.DataFrame, folds: int | None, seed: int) -> Self:
        record, layout = record_of(fit), record_of(fit).layout
        target = _target_column(fit, frame)
        values = layout.encode(frame)
        if folds is None:
            prediction = scored(record, values, frame.index)
            evaluation = evaluate(prediction, frame[target], rule, data=frame, prob=PROB)
        else:
            prior = None if record.fixed_prior is None else dict(zip(fit.labels, record.fixed_prior, strict=True))
            options = asdict(record.options)
            options.update(seed=seed, features=layout.names, class_prior=prior)
            evaluation = cross_validate(record.density, frame, target, rule, folds=folds, prob=PROB, **options)
            if evaluation.labels != fit.labels:
                raise InputError(
                    f"With folds, data must be the rows that the fit was trained on, but its labels are "
                    f"{listed(evaluation.labels)} and the fit's are {listed(fit.labels)}. Otherwise leave folds out."
                )
        return cls(fit, rule, frame, Rows(layout, values, outcome_of(evaluation).y), evaluation, seed)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def record(self) -> FitRecord:
        return record_of(self.fit)

    @property
    def policy(self) -> Description:
        return describe(self.rule)

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.evaluation)

    @property
    def cross_validated(self) -> bool:
        return bool(self.outcome.folds)

    @cached_property
    def folds(self) -> list[Fold]:
        """Without cross-validation, one fold that holds every row."""
        return list(self.outcome.folds) or [Fold(np.arange(len(self)), self.fit, self.rule)]

    @property
    def counts_errors(self) -> bool:
        """The rule has no loss of its own, so an error costs 1 and reads best as a rate."""
        return self.policy.loss is None and self.policy.aside_cost is None

    @property
    def loss_unit(self) -> tuple[Callable[[float], str], str]:
        """How to write a mean loss, and what to call it."""
        return (percent, "Error rate") if self.counts_errors else (amount, "Loss per row")

    @property
    def calibrations(self) -> list[Calibration]:
        """Of each fold's rule; none if it needs none."""
        return [own for fold in self.folds if (own := describe(fold.rule).calibration) is not None]

    @property
    def affordable_rows(self) -> int:
        """How many rows the fit scores in a second or two."""
        return self.record.posterior.affordable_rows

    @property
    def n_draws(self) -> int:
        """How many posterior draws stand behind the prediction of a `FoldRows`."""
        most = np.clip(_MOST_RISKS // self.outcome.table[0].size, 50, _MOST_DRAWS)
        return len(affordable_draws(self.record.posterior, int(most)))

    def label_risk(self, label: int) -> Estimate:
        return Estimate(*(float(part[label]) for part in self.evaluation.label_risk))

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """How far the rows repeat the training rows and the calibration rows. Cross-validation keeps them apart."""
        if self.cross_validated:
            return []
        found = [
            training_overlap(self.record, self.rows),
            _calibration_overlap(self.rule, self.outcome.log_density),
        ]
        return [overlap for overlap in found if overlap is not None]

    def sample(self, most: float) -> np.ndarray:
        """The positions of at most so many random rows. A smaller sample is the start of a larger one."""
        return self._shuffled[: int(most)]

    def sample_note(self, size: int) -> str:
        return f"From a random sample of {size:,} of the {len(self):,} rows. " if size < len(self) else ""

    def parts(self, positions: np.ndarray) -> list[FoldRows]:
        parts = []
        for fold in self.folds:
            if len(own := np.sort(positions[np.isin(positions, fold.test)])):
                record, frame = record_of(fold.fit), self.frame.iloc[own]
                values = record.layout.encode(frame)
                prediction = scored(record, values, frame.index, self.outcome.log_density[own], self.n_draws)
                parts.append(FoldRows(own, fold.fit, fold.rule, frame, values, prediction))
        return parts

    def described(self, position: int) -> list[str]:
        """A row's index, true label and action."""
        outcome = self.outcome
        action = (*outcome.actions, "none")[outcome.codes[position]]
        index = self.frame.index[position : position + 1].tolist()[0]
        return [name(index), name(outcome.labels[outcome.y[position]]), name(action)]

    def cell(self, position: int, column: str) -> Any:
        return self.frame[find_column(self.frame.columns, column)].iloc[position]

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(self))


def _target_column(fit: Fit, frame: pd.DataFrame) -> str:
    if not len(frame):
        raise InputError("The table has no rows to judge.")
    try:
        return find_column(frame.columns, fit.target, "target")
    except InputError as error:
        raise InputError(
            f"{error} A report compares decisions with the true labels, so it needs labelled rows. For rows without "
            "labels, use rule.decide(fit.predict(rows)) or `bayesppl decide`."
        ) from None


def _calibration_overlap(rule: Rule, log_density: np.ndarray) -> Overlap | None:
    calibration = describe(rule).calibration
    if calibration is None or calibration.source == "model":
        return None
    return Overlap.of("calibration", calibration.sketch, calibration.n_rows, hash_scores(log_density))
