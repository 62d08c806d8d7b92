"""The rows that a report judges, what happened to them, and samples of them for the costly questions."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Overlap,
    RowOptions,
    Rows,
    UserTable,
    find_column,
    hash_scores,
    options_repeating,
    separate_rows,
    subject_codes,
)
from ..decisions import Calibration, Description, MinError, Rule, describe
from ..densities import HeldOut
from ..errors import AbsentColumnError, InputError
from ..evaluation import (
    Evaluation,
    Fold,
    JoinedSubjects,
    Outcome,
    PolicyChange,
    cross_validate,
    evaluated,
    grouped_by,
    outcome_of,
)
from ..fitting import (
    Fit,
    FitRecord,
    LabelledTable,
    affordable_draws,
    later_table,
    record_of,
    scored,
    scored_frame,
    training_overlap,
    with_training_design,
)
from ..notices import Notice, noting
from ..prediction import KnownSubjects, LabelledSample, Prediction, scores_of
from ..results import Estimate
from ..wording import amount, counted, listed, name, percent, spelled
from .chance import independent_rows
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
    #: What the current policy did with each row of the table, if that was given.
    current_actions: pd.Series | None
    evaluation: Evaluation
    seed: int
    #: What reading and judging the rows warned of.
    notices: tuple[Notice, ...]
    #: Each row's subject, if the policy decides about those. They are then the entries, and each has its last row.
    per: pd.Series | None = None
    #: False for `single_rows` of such a policy, which takes no action on any one of them.
    acts: bool = True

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
        **options: Unpack[RowOptions],
    ) -> Self:
        record = record_of(fit)
        with noting() as notices:
            table = _read(record, data, grouped_by(per, options, UserTable.of(data, record.reading)))
            current = None if against is None else table.whole.cells(against, "against").iloc[table.positions]
            per = None if per is None else table.whole.cells(per, "per").iloc[table.positions]
            if folds is not None:
                evaluation = _by_folds(record, rule, table, per, folds, seed)
            elif per is not None:
                evaluation = _held_out_subjects(fit, rule, table, per)
            else:
                evaluation = _held_out(record, rule, table)
        return cls(fit, rule, table, current, evaluation, seed, tuple(notices), per)

    @cached_property
    def single_rows(self) -> Self:
        """For the sections about the cells and the density. Where subjects are decided, rows take the least error."""
        if self.per is None:
            return self
        table, rule, parts = self.table, MinError(), []
        for fold in self.folds:
            rows = self._rows_of_subjects(fold.test)
            own = replace(table, frame=table.frame.iloc[rows], rows=table.rows.take(rows))
            parts.append(replace(outcome_of(_held_out(record_of(fold.fit), rule, own)), positions=rows))
        folds = tuple(replace(fold, rule=rule) for fold in self.outcome.folds)
        outcome = replace(Outcome.joined(parts, table.design.seen(len(table.y))), folds=folds)
        return type(self)(self.fit, rule, table, None, Evaluation(outcome, PROB), self.seed, self.notices, acts=False)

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
        return replace(self.table.rows.take(self._in_table), design=self.outcome.design)

    @cached_property
    def policy_change(self) -> PolicyChange | None:
        current = self.current_actions
        return None if current is None else PolicyChange.of(self.outcome, current.iloc[self._in_table])

    @property
    def _in_table(self) -> np.ndarray | slice:
        return slice(None) if len(self) == len(self.table.rows) else self.outcome.positions

    def rows_in(self, entries: np.ndarray | slice) -> int:
        """How many rows these entries stand for, by their weights. Any at all are at least one."""
        seen = self.outcome.seen[entries]
        return max(round(seen.sum()), min(len(seen), 1))

    def share_of(self, entries: np.ndarray) -> float:
        """The share of the judged rows, with each subject counted once, whatever the class prior."""
        return float(self.outcome.count[entries].sum() / self.outcome.count.sum())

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
            return f"{counted(len(self), 'subject')} with {counted(len(self.table.y))}"
        return counted(self.n_rows) + ("" if self.n_subjects is None else f" of {counted(self.n_subjects, 'subject')}")

    @cached_property
    def worth(self) -> float:
        """How many independent rows would tell as much."""
        return independent_rows(self.outcome)

    @cached_property
    def faults(self) -> TableFaults:
        return TableFaults.of(self.record, self.table, self.seed)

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
        return (percent, "Error rate") if self.counts_errors else (amount, f"Loss per {self.unit}")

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
        found = [
            training_overlap(self.record, self.table.rows),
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
        return positions[~pd.Index(self.outcome.positions[positions]).duplicated()][:most]

    def parts(self, positions: np.ndarray) -> list[FoldRows]:
        parts = []
        for fold in self.folds:
            if len(own := np.sort(positions[np.isin(positions, fold.test)])):
                record, frame = record_of(fold.fit), self.frame.iloc[own]
                values = record.encode(frame)
                predict = partial(self._predicted, own)
                if self.per is None:
                    prediction = scored(record, values, frame.index, self.outcome.model_log_density[own], self.n_draws)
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


def _read(record: FitRecord, data: Any, options: RowOptions) -> LabelledTable:
    try:
        return with_training_design(record, later_table(record, data, options))
    except AbsentColumnError as error:
        if error.column != record.layout.target:
            raise
        raise InputError(
            f"{error} A report compares decisions with the true labels, so it needs labelled rows. For rows without "
            "labels, use rule.decide(fit.predict(rows)) or `bayesppl decide`."
        ) from None


def _held_out(record: FitRecord, rule: Rule, table: LabelledTable) -> Evaluation:
    prediction = scored_frame(record, table.frame, table.rows.values)
    sample = LabelledSample(np.arange(len(table.y)), table.y, table.design)
    return evaluated(prediction, scores_of(prediction).with_units(sample), rule, None, PROB)


def _held_out_subjects(fit: Fit, rule: Rule, table: LabelledTable, per: pd.Series) -> Evaluation:
    prediction, sample, last = JoinedSubjects.of(fit, table.frame, per, table.y, table.design)
    found = evaluated(prediction, sample, rule, None, PROB)
    outcome = replace(outcome_of(found), positions=last).take(np.argsort(last))
    return Evaluation(outcome, PROB, notices=found.notices)


def _by_folds(record: FitRecord, rule: Rule, table: LabelledTable, per: Any, folds: int, seed: int) -> Evaluation:
    _require_as_trained(record, table)
    layout, reading = record.layout, record.reading
    options: dict[str, Any] = {**asdict(record.options), **options_repeating(table.design, table.reading)}
    prior = None if record.fixed_prior is None else dict(zip(layout.labels, record.fixed_prior, strict=True))
    options.update(seed=seed, features=layout.names, class_prior=prior)
    options.update(labels=list(layout.labels), missing="auto" if reading.finds_gaps else list(reading.informative))
    not_na = {name: [code for own, code in reading.not_na if own in (name, None)] for name in layout.names}
    options.update(not_na=not_na)
    if not reading.drops_copies and table.design.frequencies is None:
        options.update(weights=np.ones(len(table.y)))
    options.update(sample_kwargs=record.options.sampler_arguments)
    return cross_validate(record.density, table.frame, table.target, rule, per=per, folds=folds, prob=PROB, **options)


def _require_as_trained(record: FitRecord, table: LabelledTable) -> None:
    labels, present = record.layout.labels, np.unique(table.y)
    if not np.isin(np.flatnonzero(record.label_counts), present).all():
        raise InputError(
            f"With folds, data must be the rows that the fit was trained on, but its labels are "
            f"{listed(labels[at] for at in present)} and the fit's are {listed(labels)}. Otherwise leave folds out."
        )
    trained, found = options_repeating(record.rows.design if record.rows else Design()), options_repeating(table.design)
    for option in trained:
        undone = option == "time" and table.whole.options.get("time") is False
        if trained.get(option) is not False and found.get(option) is False and not undone:
            raise InputError(
                f"The fit has {option}, and these rows are not its training rows in their order, so the folds cannot "
                f"follow it. Give the rows' {option}: {spelled(f'{option}=...', f'--{option} COLUMN')}."
            )


def _calibration_overlap(rule: Rule, outcome: Outcome) -> Overlap | None:
    calibration = describe(rule).calibration
    if calibration is None or calibration.source != "held-out":
        return None
    hashes = hash_scores(outcome.log_density)
    return Overlap.of("calibration", calibration.sketch, calibration.n_rows, hashes, outcome.design.frequencies)
