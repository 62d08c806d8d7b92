"""A table as the policy saw it: its cells, scores and actions, and whichever labels it has."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ...data import (
    NO_LABEL,
    Column,
    Design,
    RowOptions,
    Rows,
    UserTable,
    by_first_visit,
    column_or_index,
    find_column,
    move_together,
    options_repeating,
    with_shared_time,
)
from ...decisions import NO_ACTION, Decision, RowTraits, Rule, describe, selection_of, taken_actions
from ...errors import AbsentColumnError, InputError
from ...fitting import (
    Fit,
    FitRecord,
    later_table,
    record_of,
    recorded_codes,
    scored_frame,
    selection_in_table,
    with_new_codes_missing,
)
from ...numerics import log_odds
from ...prediction import LabelledSample, scores_of
from ..outcome import Outcome
from ..per_subject import JoinedSubjects, grouped_by
from .samples import WeightedRows, slowest_crowding
from .summaries import NEW_LEVEL

#: A budget of time for the tests of the columns, in rows of a table, and the fewest that a label is thinned to.
#: They still show a shift of a tenth of a standard deviation.
MOST_TESTED = 5000
_FEWEST_KEPT = 200
#: So many rows to one independent draw are far beyond chance.
_CROWDED = 4


@dataclass(frozen=True, eq=False)
class WatchedRows:
    """Only rows that count: none has a weight of zero. Where subjects are decided, each has its last row here."""

    rule: Rule
    frame: pd.DataFrame
    #: As the fit encodes them. `y` is −1 for a row without a label.
    rows: Rows
    decision: Decision
    #: The reference's rows are alike in time, so the rows of a single date are one draw.
    alike_in_time: bool = False

    @classmethod
    def of_reference(cls, fit: Fit, rule: Rule, data: Any, class_prior: Any, per: Any, options: RowOptions) -> Self:
        record = record_of(fit)
        table = later_table(record, data, grouped_by(per, options, UserTable.of(data, record.reading)))
        subjects = None if per is None else table.whole.cells(per, "per")
        if (selection := selection_in_table(table, subjects, describe(rule).columns, None, None)) is not None:
            raise InputError(
                f"Having a label depends on {selection.cause}, so the labelled rows are not typical, and sound periods "
                "would look changed. Label a random sample. Or watch only the rows that get a label, and leave the "
                "others out of both tables."
            )
        return cls._decided(fit, rule, table.whole, table.positions, table.rows, class_prior, per)[0]

    @classmethod
    def of_new(cls, fit: Fit, rule: Rule, table: UserTable, class_prior: Any, per: Any) -> tuple[Self, np.ndarray]:
        """With their positions in the table."""
        record, table = record_of(fit), table.told(grouped_by(per, table.options, table))
        positions, design = table.counted()
        frame = _rows_at(table, positions)
        _, values = with_new_codes_missing(record, frame, record.encode(frame))
        rows = Rows(record.layout, values, _labels(record, frame), design)
        return cls._decided(fit, rule, table, positions, rows, class_prior, per)

    @classmethod
    def _decided(
        cls, fit: Fit, rule: Rule, table: UserTable, positions: np.ndarray, rows: Rows, class_prior: Any, per: Any
    ) -> tuple[Self, np.ndarray]:
        frame = _rows_at(table, positions)
        if per is None:
            prediction = scored_frame(record_of(fit), frame, rows.values)
        else:
            subjects = table.cells(per, "per").iloc[positions]
            prediction, sample, last = JoinedSubjects.of(fit, frame, subjects, rows.y, by_first_visit(rows.design))
            frame, positions = frame.iloc[last].set_axis(scores_of(prediction).index), positions[last]
            rows = Rows(rows.layout, rows.values[last], sample.y, sample.design)
        prediction = prediction if class_prior is None else prediction.with_class_prior(class_prior)
        return cls(rule, frame, rows, rule.decide(prediction)), positions

    def with_design(self, design: Design) -> Self:
        return replace(self, rows=replace(self.rows, design=design))

    def take(self, positions: np.ndarray) -> Self:
        parts = self.frame.iloc[positions], self.rows.take(positions), self.decision[positions]
        return type(self)(self.rule, *parts, self.alike_in_time)

    def thinned(self, *, by_label: bool = False) -> Self:
        """Evenly spaced in the order of their scores. Subjects and weighted rows would not thin fairly."""
        n_rows, design = len(self.rows), self.rows.design
        if n_rows <= MOST_TESTED or design.groups is not None or design.frequencies is not None:
            return self
        strata = self.rows.y if by_label else np.zeros(n_rows, np.int64)
        order, sizes = np.lexsort([self.ranking, strata]), np.bincount(strata)
        most = max(MOST_TESTED // int(np.count_nonzero(sizes)), _FEWEST_KEPT)
        spaced = [
            start + (np.arange(n) + 0.5) * size // n
            for start, size, n in zip(sizes.cumsum() - sizes, sizes, sizes.clip(max=most), strict=True)
            if n
        ]
        return self.take(np.sort(order[np.concatenate(spaced).astype(np.int64)]))

    @cached_property
    def ranking(self) -> np.ndarray:
        """An order of the rows that neither their units nor their places in the table decide."""
        return (
            np.nan_to_num(log_odds(self.log_density, np.zeros(self.rows.layout.n_labels))[:, 0])
            .clip(-1e6, 1e6)
            .round(7)
        )

    @cached_property
    def sample(self) -> WeightedRows:
        """Labels play no part in finding copies, so that their arrival changes no test of the features."""
        zeros, design = np.zeros(len(self.rows), np.int64), self.rows.design
        sample = WeightedRows.of(replace(self.rows, y=zeros))
        times = design.times if design.shared is None else design.shared.times
        if self.alike_in_time and times is not None and (times == times[:1]).all():
            return WeightedRows(sample.weight, np.ones(1), zeros)
        return sample

    @property
    def design(self) -> Design:
        design = self.rows.design
        if design.across_subjects is not None:
            return design
        return replace(design, units=self.sample.units if design.stretches is None else design.stretches)

    @property
    def labelled(self) -> np.ndarray:
        return self.rows.y >= 0

    @cached_property
    def selected_by(self) -> str | None:
        """What having a label depends on, among the rows of one action. None if it seems left to chance."""
        for action in np.unique(self.actions[self.labelled]) if not self.labelled.all() else ():
            own = self.take(np.flatnonzero(self.actions == action))
            table = UserTable(own.frame, options=options_repeating(own.rows.design))
            traits = partial(RowTraits, own.rows.layout, own.rows.values, own.log_density)
            if found := selection_of(
                table, np.flatnonzero(own.labelled), traits, describe(self.rule).columns, None, None
            ):
                return found.cause
        return None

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
        return losses_of(self.decision)

    @cached_property
    def outcome(self) -> Outcome:
        """Of the rows that have labels."""
        positions = np.flatnonzero(self.labelled)
        sample = LabelledSample(positions, self.rows.y[positions], self.design.take(positions))
        return Outcome.of(self.rule, self.decision, sample)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The fit's, and then any other amounts that the rule reads, which decide as much."""
        own = self.rows.layout.columns
        read = {find_column(self.frame.columns, column.name) for column in own if column.role != "context"}
        return (*own, *(Column(name) for name in describe(self.rule).columns if self.spelling(name) not in read))

    def spelling(self, name: str) -> str:
        """Of a column or a level of the index, in this table."""
        return str(column_or_index(self.frame, name, "column").name)

    def encoded(self, at: int) -> np.ndarray:
        if at < self.rows.values.shape[1]:
            return self.rows.values[:, at]
        return self.columns[at].encode(column_or_index(self.frame, self.columns[at].name, "loss's column"))

    def cells(self, at: int) -> np.ndarray:
        """A column, in which a new level is `NEW_LEVEL`. The fit's own encoding may take it for a missing cell."""
        column, cells = self.columns[at], self.encoded(at)
        if not column.categorical:
            return cells
        if (cells < column.n_levels).all():
            return cells
        written = self.frame[find_column(self.frame.columns, column.name)].notna().to_numpy()
        return np.where(written & ~(cells < column.n_levels), NEW_LEVEL, cells)


def allowing_for_time(reference: WatchedRows, new: WatchedRows, *, joined: bool) -> tuple[WatchedRows, WatchedRows]:
    """Subjects' stretches count only if the reference's move together. `joined` ones have their first visits."""
    known, later = reference.rows.design, new.rows.design
    if known.groups is None:
        if known.stretches is None:
            return reference, new
        crowding = slowest_crowding(np.column_stack([reference.rows.values, reference.rows.y]), known)
        return reference, replace(new, alike_in_time=crowding > _CROWDED)
    if not joined:
        known = with_shared_time(known, reference.rows.y)
        later = with_shared_time(later, np.full(len(new.rows), NO_LABEL), known)
    if not (alike := move_together(replace(reference.rows, design=known))):
        known, later = replace(known, shared=None), replace(later, shared=None)
    return reference.with_design(known), replace(new.with_design(later), alike_in_time=alike)


def losses_of(decision: Decision, priced_as: Decision | None = None) -> np.ndarray:
    """`priced_as` is a decision on the same rows whose amounts are the true ones."""
    codes, table = taken_actions(decision).codes, taken_actions(decision if priced_as is None else priced_as).table
    row = np.arange(len(codes)) if len(table) > 1 else 0
    return np.where((codes == NO_ACTION)[:, None], np.nan, table[row, codes])


def _rows_at(table: UserTable, positions: np.ndarray) -> pd.DataFrame:
    return table.frame if len(positions) == len(table.frame) else table.frame.iloc[positions]


def _labels(record: FitRecord, frame: pd.DataFrame) -> np.ndarray:
    target = record.layout.target
    with suppress(AbsentColumnError):
        truth = frame[find_column(frame.columns, target, "target")]
        try:
            return recorded_codes(truth.rename(target), record.layout.labels)
        except InputError as error:
            raise InputError(
                f"{error} Leave a cell empty until its label is known. If the label is a new one, fit again."
            ) from None
    return np.full(len(frame), -1)
