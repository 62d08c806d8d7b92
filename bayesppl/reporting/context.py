"""The rows that a report judges, what happened to them, and samples of them for the costly questions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from ..data import (
    MANY_COPIES,
    NewSentinel,
    Overlap,
    RowOptions,
    Rows,
    UserTable,
    find_column,
    hash_scores,
    separate_rows,
    subject_codes,
)
from ..decisions import Calibration, Description, MinError, Rule, describe, letting_in
from ..densities import HeldOut
from ..errors import InputError
from ..evaluation import (
    Evaluation,
    Fold,
    JoinedSubjects,
    Outcome,
    PartlyLabelled,
    PolicyChange,
    RangeEvaluation,
    decided_by,
    grouped_by,
    outcome_of,
    partly_labelled,
    policy_change_of,
    with_selection,
)
from ..fitting import (
    Fit,
    FitRecord,
    LabelledTable,
    affordable_draws,
    record_of,
    scored,
    selection_in_table,
    training_overlap,
)
from ..notices import Notice, noting
from ..prediction import KnownSubjects, Prediction
from ..results import Estimate
from ..wording import counted, name, percent, spelled
from .chance import independent_rows
from .judging import as_the_population, by_folds, log_density_of, on_held_out_rows, on_held_out_subjects, read_table
from .presentation import Presentation
from .table_faults import TableFaults

#: The probability inside every interval of the report.
PROB = 0.9
#: With fewer independent rows, a check that finds nothing says little, and is not listed as passed.
ENOUGH_ROWS = 100
#: With this share of reused rows or subjects, the figures are not to be relied on.
MUCH_REUSED = 0.2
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
    #: For another fit of the same density to answer about them.
    predict: Callable[[Fit], Prediction]


@dataclass(frozen=True, eq=False)
class ReportContext:
    """A position is that of an entry of the evaluation. A weighted row may be several, each with part of its weight."""

    fit: Fit
    rule: Rule
    table: LabelledTable
    #: Of the labelled rows, as the page leads with them. Its positions are in `table.frame`.
    evaluation: Evaluation
    seed: int
    #: What reading and judging the rows warned of.
    notices: tuple[Notice, ...]
    #: Each row's subject, if the policy decides about those. They are then the entries, and each has its last row.
    per: pd.Series | None = None
    #: False for `single_rows` of such a policy, which takes no action on any one of them.
    acts: bool = True
    #: The actions depend on the density's shape, and not only on the probabilities that the rows can check.
    rests_on_density: bool = False
    presentation: Presentation = field(default_factory=Presentation)
    #: With the current policy, and with the unlabelled rows if the labels were selected. Its positions are in the
    #: table as it was passed.
    whole: Evaluation | None = None

    @classmethod
    def of(
        cls,
        fit: Fit,
        rule: Rule,
        data: Any,
        folds: int | None,
        seed: int,
        against: Any = None,
        per: Any = None,
        *,
        label_chance: Any = None,
        sampled_by_label: bool = False,
        presentation: Presentation | None = None,
        **options: Unpack[RowOptions],
    ) -> Self:
        record = record_of(fit)
        with noting() as notices:
            options = grouped_by(per, letting_in(options, label_chance), UserTable.of(data, record.reading))
            table = read_table(record, data, options)
            current = None if against is None else table.whole.cells(against, "against")
            subjects = None if per is None else table.whole.cells(per, "per")
            per = None if subjects is None else subjects.iloc[table.positions]
            # A fit is surer of its training rows, so under cross-validation its scores would tell them apart.
            score = partial(log_density_of, record, table.whole.frame) if folds is None else None
            selection = selection_in_table(table, subjects, describe(rule).columns, current, label_chance, score)
            if sampled_by_label and selection is not None and selection.notices:
                raise InputError(
                    f"{selection.notices[0].finding} So the rows cannot be reweighted as a sample by label. Leave out "
                    f"{spelled('sampled_by_label', '--sampled-by-label')}. {selection.notices[0].remedy}"
                )
            if folds is not None:
                outcome = by_folds(record, rule, table, per, folds, seed)
            elif per is not None:
                outcome = on_held_out_subjects(fit, rule, table, per)
            else:
                outcome = on_held_out_rows(record, rule, table)
        outcome = as_the_population(record, outcome) if sampled_by_label else outcome.as_counted()
        unlabelled = []
        if selection is not None:
            deciders = outcome.folds or [Fold(outcome.positions, fit, rule)]
            unlabelled = decided_by(deciders, selection, table.whole.frame, subjects)
        said = options.get("mislabelled") is not None
        mislabelling = table.whole.mislabelling(record.layout.labels) if said else record.mislabelling
        placed = replace(outcome, positions=table.positions[outcome.positions])
        whole = with_selection(placed, selection, unlabelled, PROB, current_actions=current, mislabelling=mislabelling)
        positions = table.positions.searchsorted(outcome_of(whole).positions)
        evaluation = Evaluation(replace(outcome_of(whole), positions=positions), PROB)
        context = cls(fit, rule, table, evaluation, seed, tuple(notices), per, whole=whole)
        simulated = any(calibration.source == "model" for calibration in context.calibrations)
        rests_on_density = simulated or context.policy.uses_typicality
        return replace(context, presentation=presentation or Presentation(), rests_on_density=rests_on_density)

    @cached_property
    def single_rows(self) -> Self:
        """For the sections about the cells and the density. Where subjects are decided, rows take the least error."""
        if self.per is None:
            return self
        table, rule, parts = self.table, MinError(), []
        for fold in self.folds:
            rows = self._rows_of_subjects(fold.test)
            own = replace(table, frame=table.frame.iloc[rows], rows=table.rows.take(rows))
            parts.append(replace(on_held_out_rows(record_of(fold.fit), rule, own).as_counted(), positions=rows))
        folds = tuple(replace(fold, rule=rule) for fold in self.outcome.folds)
        outcome = replace(Outcome.joined(parts, table.design.seen(len(table.y))), folds=folds)
        return replace(self, rule=rule, evaluation=Evaluation(outcome, PROB), per=None, acts=False)

    def _rows_of_subjects(self, entries: np.ndarray) -> np.ndarray:
        assert self.per is not None
        codes = subject_codes(self.per, "per")[0]
        return np.flatnonzero(np.isin(codes, codes[self.outcome.positions[entries]]))

    def __len__(self) -> int:
        return len(self.outcome)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Each entry's row."""
        frame = self.table.frame.iloc[self._in_table]
        return frame if self.per is None else frame.set_axis(self.outcome.index)

    @cached_property
    def rows(self) -> Rows:
        """Each entry as the fit encodes it."""
        return replace(self.table.rows.take(self._in_table), y=self.outcome.y, design=self.outcome.design)

    @property
    def policy_change(self) -> PolicyChange | None:
        return None if self.whole is None else policy_change_of(self.whole)

    @property
    def partly(self) -> PartlyLabelled | None:
        """None unless the labels were selected."""
        return None if self.whole is None else partly_labelled(self.whole)

    @property
    def ranges(self) -> RangeEvaluation | None:
        """None unless some labels are unseen."""
        return self.whole if isinstance(self.whole, RangeEvaluation) else None

    @cached_property
    def placed(self) -> Outcome:
        """The outcome with its positions in the table as it was passed."""
        return replace(self.outcome, positions=self.table.positions[self.outcome.positions])

    @property
    def every_row(self) -> Outcome:
        """The same for what needs no label, with the unlabelled rows if they are unlike the others."""
        # Reweighting to a class prior takes the labels.
        return self.placed if self.partly is None or self.outcome.class_prior is not None else self.partly.rows

    @cached_property
    def under_class_prior(self) -> Evaluation | None:
        """The rows reweighted to the class prior; None if a label has no rows, or some labels are unseen."""
        prior = self.record.shares.mean
        if self.ranges is not None or (prior[self.outcome.label_sizes == 0] > 0).any():
            return None
        return Evaluation(replace(self.outcome, class_prior=prior), PROB)

    @property
    def _in_table(self) -> np.ndarray | slice:
        return slice(None) if len(self) == len(self.table.rows) else self.outcome.positions

    def rows_in(self, entries: np.ndarray | slice) -> int:
        return self.outcome.rows_in(entries)

    def share_of(self, entries: np.ndarray) -> float:
        """The share of the judged rows, with each subject counted once, whatever the class prior."""
        return float(self.outcome.draws[entries].sum() / self.outcome.draws.sum())

    def subjects_in(self, entries: np.ndarray | slice) -> int | None:
        """None without groups."""
        groups = self.outcome.design.groups
        return None if groups is None else len(np.unique(groups[entries]))

    @property
    def n_rows(self) -> int:
        return self.rows_in(slice(None))

    @cached_property
    def n_subjects(self) -> int | None:
        return self.subjects_in(slice(None))

    @property
    def size(self) -> str:
        """Such as "600 rows of 60 subjects"."""
        if self.per is not None:
            return f"{counted(self.n_rows, 'subject')} with {counted(len(self.table.y))}"
        return counted(self.n_rows) + ("" if self.n_subjects is None else f" of {counted(self.n_subjects, 'subject')}")

    @cached_property
    def worth(self) -> float:
        """How many independent rows would tell as much."""
        return independent_rows(self.outcome)

    @cached_property
    def faults(self) -> TableFaults:
        found = TableFaults.of(self.record, self.table, self.seed)
        new_codes = {notice.topic: notice for notice in self.notices if isinstance(notice, NewSentinel)}
        return TableFaults(found.training, [*found.judged, *new_codes.values()])

    @cached_property
    def faulty_features(self) -> set[str]:
        """Those whose cells are not what they seem, which is why no density fits them."""
        found = [*self.faults.training, *self.faults.judged]
        no_measurement = [doubt for doubt in found if doubt.fault in ("subjects", "counter", "sentinel")]
        return {column for doubt in no_measurement for column in doubt.columns if column in self.fit.features}

    @property
    def share_of_training_subjects(self) -> float:
        return max((notice.share for notice in self.notices if isinstance(notice, KnownSubjects)), default=0.0)

    @property
    def record(self) -> FitRecord:
        return record_of(self.fit)

    @property
    def policy(self) -> Description:
        return describe(self.rule)

    @property
    def fold_policy(self) -> Description:
        """Of a rule that is calibrated: under cross-validation, the first fold's."""
        return describe(self.folds[0].rule)

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.evaluation)

    @property
    def cross_validated(self) -> bool:
        return bool(self.outcome.folds)

    @cached_property
    def folds(self) -> list[Fold]:
        """With the positions of their entries. Without cross-validation, one fold that holds them all."""
        outcome = self.outcome
        folds = [replace(fold, test=np.flatnonzero(outcome.fold_of == at)) for at, fold in enumerate(outcome.folds)]
        return folds or [Fold(np.arange(len(self)), self.fit, self.rule)]

    @property
    def unit(self) -> str:
        """What one decision is about."""
        return "row" if self.per is None else "subject"

    @property
    def units(self) -> str:
        """The heading of a column that counts decisions."""
        return f"{self.unit.capitalize()}s"

    @property
    def counts_errors(self) -> bool:
        """The rule has no loss of its own, so an error costs 1 and reads best as a rate."""
        return self.policy.loss is None and self.policy.aside_cost is None

    @property
    def loss_unit(self) -> tuple[Callable[[float], str], str]:
        """How to write a mean loss, and what to call it."""
        return (percent, "Error rate") if self.counts_errors else (self.presentation.money, f"Loss per {self.unit}")

    def total(self, per_row: float) -> str:
        """A mean loss as a period's total."""
        total = self.presentation.in_period(per_row)
        return self.presentation.money(total)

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
        if self.per is not None:
            return self.record.posterior.n_draws
        most = np.clip(_MOST_RISKS // self.outcome.table[0].size, 50, _MOST_DRAWS)
        return len(affordable_draws(self.record.posterior, int(most)))

    def label_risk(self, label: int) -> Estimate:
        return Estimate(*(float(part[label]) for part in self.evaluation.label_risk))

    @cached_property
    def overlaps(self) -> list[Overlap]:
        """How far the rows repeat the training rows and the calibration rows. Cross-validation keeps them apart."""
        if self.cross_validated:
            return []
        # Sound tables hold a few repeated records, and any split puts some of those on both sides.
        few = self.record.n_copies < MANY_COPIES * self.record.n_rows
        found = [
            training_overlap(replace(self.record, n_copies=0) if few else self.record, self.table.rows),
            _calibration_overlap(self.rule, self.outcome),
        ]
        return [overlap for overlap in found if overlap is not None]

    def sample(self, most: float) -> np.ndarray:
        """The positions of at most so many random entries. A smaller sample is the start of a larger one."""
        return self._shuffled[: int(most)]

    def observations(self, most: int) -> HeldOut:
        """At most so many random rows, which are independent unless they share a unit of their design."""
        rows, units = self.rows, self.outcome.sample.groups
        if rows.design.frequencies is None or units is not None:
            positions, design = np.arange(len(rows)), replace(rows.design, units=units)
        else:
            positions, design = separate_rows(rows)
        chosen = np.random.default_rng(self.seed).permutation(len(positions))[:most]
        rows = replace(rows.take(positions[chosen]), design=design.take(chosen))
        return HeldOut(rows, self.outcome.model_log_density[positions[chosen]], "judged rows")

    def sample_note(self, n_rows: float) -> str:
        """For a sample that stands for so many rows."""
        return (
            f"From a random sample of {n_rows:,.0f} of the {self.n_rows:,} {self.unit}s. "
            if n_rows < self.n_rows - 0.5
            else ""
        )

    def among(self, positions: np.ndarray) -> str:
        """A sample's size in words."""
        return counted(
            self.rows_in(positions), ("" if len(positions) == len(self) else "randomly sampled ") + self.unit
        )

    def first_distinct(self, positions: np.ndarray, most: int) -> np.ndarray:
        """The first of these entries, with a row of the table listed once."""
        positions = positions[self.outcome.as_recorded[positions]]
        return positions[~pd.Index(self.outcome.positions[positions]).duplicated()][:most]

    def parts(self, positions: np.ndarray) -> list[FoldRows]:
        parts = []
        for fold in self.folds:
            if len(own := np.sort(positions[np.isin(positions, fold.test)])):
                record, frame = record_of(fold.fit), self.frame.iloc[own]
                values = record.encode(frame)
                predict = partial(self._predicted, own)
                if self.per is None:
                    log_density, shares = self.outcome.model_log_density[own], record.shares_of(UserTable(frame))
                    prediction = scored(record, values, frame.index, log_density, self.n_draws, shares=shares)
                else:
                    prediction = predict(fold.fit)
                parts.append(FoldRows(own, fold.fit, fold.rule, frame, values, prediction.corrected, predict))
        return parts

    def _predicted(self, entries: np.ndarray, fit: Fit) -> Prediction:
        if self.per is None:
            return fit.predict(self.frame.iloc[entries])
        rows, table = self._rows_of_subjects(entries), self.table
        frame, per = table.frame.iloc[rows], self.per.iloc[rows]
        joined = JoinedSubjects.of(fit, frame, per, table.y[rows], table.design.take(rows))
        return joined.prediction[np.argsort(joined.last)]

    def described(self, position: int) -> list[str]:
        """A row's name, true label and action."""
        outcome = self.placed
        action = (*outcome.actions, "none")[outcome.codes[position]]
        return [self.row_name(outcome, position), name(outcome.labels[outcome.y[position]]), name(action)]

    @property
    def row_heading(self) -> str:
        if self.presentation.identifiers is not False:
            return self.unit.capitalize()
        return "Position" if self.per is None else "Position of last row"

    @property
    def label_heading(self) -> str:
        return "True label" if self.outcome.mislabelling is None else "Recorded label"

    def row_name(self, placed: Outcome, entry: int) -> str:
        """Its position in the table as it was passed, unless the user asked for identifiers."""
        asked, position = self.presentation.identifiers, int(placed.positions[entry])
        if asked is False:
            return str(position)
        if asked is True:
            return name(placed.index[entry : entry + 1].tolist()[0])
        return name(self.table.whole.cells(asked, "identifiers").iloc[position : position + 1].tolist()[0])

    def cells_of(self, placed: Outcome) -> UserTable:
        """The entries' rows, from the table as it was passed."""
        return self.table.whole.take(placed.positions)

    def cell(self, position: int, column: str) -> Any:
        return self.frame[find_column(self.frame.columns, column)].iloc[position]

    @cached_property
    def _shuffled(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(self))


def _calibration_overlap(rule: Rule, outcome: Outcome) -> Overlap | None:
    calibration = describe(rule).calibration
    if calibration is None or calibration.source != "held-out" or not len(calibration.sketch.smallest):
        return None
    hashes = hash_scores(outcome.log_density)
    return Overlap.of("calibration", calibration.sketch, calibration.n_rows, hashes, outcome.design.frequencies)
