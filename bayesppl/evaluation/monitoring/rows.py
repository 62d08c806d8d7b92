"""A table as the policy saw it: its cells, scores and actions, and whichever labels it has."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ...data import Design, RowOptions, Rows, UserTable, find_column, label_codes
from ...decisions import NO_ACTION, Decision, Rule, taken_actions
from ...errors import AbsentColumnError, InputError
from ...fitting import FitRecord, later_table, scored_frame
from ...prediction import LabelledSample, scores_of
from ..outcome import Outcome
from .samples import WeightedRows
from .summaries import NEW_LEVEL


@dataclass(frozen=True, eq=False)
class WatchedRows:
    """Only rows that count: none has a weight of zero."""

    rule: Rule
    frame: pd.DataFrame
    #: As the fit encodes them. `y` is −1 for a row without a label.
    rows: Rows
    decision: Decision

    @classmethod
    def of_reference(cls, record: FitRecord, rule: Rule, data: Any, class_prior: Any, options: RowOptions) -> Self:
        table = later_table(record, data, options)
        return cls._decided(record, rule, table.frame, table.rows, class_prior)

    @classmethod
    def of_new(cls, record: FitRecord, rule: Rule, table: UserTable, class_prior: Any) -> tuple[Self, np.ndarray]:
        """With their positions in the table."""
        positions, design = table.counted()
        frame = table.frame if len(positions) == len(table.frame) else table.frame.iloc[positions]
        rows = Rows(record.layout, record.encode(frame), _labels(record, frame), design)
        return cls._decided(record, rule, frame, rows, class_prior), positions

    @classmethod
    def _decided(cls, record: FitRecord, rule: Rule, frame: pd.DataFrame, rows: Rows, class_prior: Any) -> Self:
        prediction = scored_frame(record, frame, rows.values)
        prediction = prediction if class_prior is None else prediction.with_class_prior(class_prior)
        return cls(rule, frame, rows, rule.decide(prediction))

    def take(self, positions: np.ndarray) -> Self:
        parts = self.frame.iloc[positions], self.rows.take(positions), self.decision[positions]
        return type(self)(self.rule, *parts)

    @cached_property
    def sample(self) -> WeightedRows:
        """Labels play no part in finding copies, so that their arrival changes no test of the features."""
        return WeightedRows.of(replace(self.rows, y=np.zeros(len(self.rows), np.int64)))

    @property
    def design(self) -> Design:
        return replace(self.rows.design, units=self.sample.units)

    @property
    def labelled(self) -> np.ndarray:
        return self.rows.y >= 0

    @property
    def seen(self) -> np.ndarray:
        return self.rows.design.seen(len(self.rows))

    @property
    def log_density(self) -> np.ndarray:
        return scores_of(self.decision.prediction).log_density

    @cached_property
    def actions(self) -> np.ndarray:
        """Each row's position among the actions. A row that got none has the position after the last."""
        codes = taken_actions(self.decision).codes
        return np.where(codes == NO_ACTION, len(self.decision.actions), codes)

    def by_action(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.actions, values, len(self.decision.actions) + 1)

    @cached_property
    def losses(self) -> np.ndarray:
        """What each row's action costs under each label. NaN without an action, or for one without a cost."""
        taken = taken_actions(self.decision)
        row = np.arange(len(taken.codes)) if len(taken.table) > 1 else 0
        return np.where((taken.codes == NO_ACTION)[:, None], np.nan, taken.table[row, taken.codes])

    @cached_property
    def outcome(self) -> Outcome:
        """Of the rows that have labels."""
        positions = np.flatnonzero(self.labelled)
        sample = LabelledSample(positions, self.rows.y[positions], self.design.take(positions))
        return Outcome.of(self.rule, self.decision, sample)

    def cells(self, at: int) -> np.ndarray:
        """A column, in which a new level is `NEW_LEVEL`. The fit's own encoding may take it for a missing cell."""
        column, cells = self.rows.layout.columns[at], self.rows.values[:, at]
        if not column.categorical:
            return cells
        written = self.frame[find_column(self.frame.columns, column.name)].notna().to_numpy()
        return np.where(written & ~(cells < column.n_levels), NEW_LEVEL, cells)


def _labels(record: FitRecord, frame: pd.DataFrame) -> np.ndarray:
    y, target = np.full(len(frame), -1), record.layout.target
    with suppress(AbsentColumnError):
        truth = frame[find_column(frame.columns, target, "target")]
        known = truth.notna().to_numpy()
        try:
            y[known] = label_codes(truth[known], record.layout.labels, f"The target {target!r}")
        except InputError as error:
            raise InputError(
                f"{error} Leave a cell empty until its label is known. If the label is a new one, fit again."
            ) from None
    return y
