"""A density and a labelled table, ready to be fitted on some of its rows and judged on others."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    NO_LABEL,
    Design,
    Doubt,
    Mislabelling,
    RowOptions,
    Rows,
    Split,
    UnlabelledRows,
    UserTable,
    as_coordinate,
    as_frame,
    by_first_visit,
    calibration_parts,
    options_repeating,
    prior_vector,
    separate_rows,
    settled,
    with_shared_time,
)
from ..decisions import CalibrationNeeds, Decision, Rule, Selection, describe, letting_in, tell_of_unlabelled
from ..densities import Density, Options, as_density, may_simulate
from ..errors import InputError, require_choice
from ..fitting import (
    Fit,
    LabelledTable,
    TableArguments,
    checked_options,
    learned_fit,
    record_of,
    selection_in_table,
    train,
)
from ..notices import notify, noting
from ..prediction import LabelledSample, Prediction
from .outcome import Fold, Outcome
from .per_subject import JoinedSubjects, grouped_by, require_whole_subjects


@dataclass(frozen=True, eq=False)
class Experiment:
    """Its splits are of entries: the table's rows, or the pieces that `separate_rows` cut weighted ones into."""

    density: Density
    table: LabelledTable
    #: Each entry's position in `table.frame`, and the entries' design, whose units no split may divide.
    owners: np.ndarray
    design: Design
    class_prior: np.ndarray | None
    options: Options
    #: For each row of `table.frame`, the subject that is decided about, if single rows are not.
    per: pd.Series | None
    #: None unless the labels were selected. With it, `per` for each row of the table as it was passed.
    selection: Selection | None = None
    per_in_whole: pd.Series | None = None

    @classmethod
    def of(
        cls, density: Any, data: Any, target: Any, per: Any = None, rule: Rule | None = None, /, **fit_options: Any
    ) -> Self:
        density = as_density(density, data)
        of_rows = list(RowOptions.__annotations__)
        of_table = ["features", "labels", "missing", "not_na", "class_prior_by"]
        if fit_options.pop("idata", None) is not None:
            raise InputError("idata has seen every row, but each fold must be fitted without its own. Leave idata out.")
        label_chance = fit_options.pop("label_chance", None)
        for name in fit_options:
            valid = [*of_table, *of_rows, "class_prior", *(field.name for field in fields(Options))]
            require_choice("An option of fit", name, valid)

        def taken(names: list[str]) -> Any:
            return {name: fit_options.pop(name) for name in names if name in fit_options}

        given = TableArguments(rows=grouped_by(per, letting_in(taken(of_rows), label_chance)), **taken(of_table))
        if label_chance is not None and np.ndim(label_chance) == 0:  # The policy that set it is no evidence.
            label_chance = UserTable.of(data).cells(label_chance, "label_chance")
            if given.features is None:
                data = as_frame(data).drop(columns=label_chance.name, errors="ignore")
        class_prior, seed = fit_options.pop("class_prior", None), fit_options.pop("seed", None)
        options = checked_options(density, 0 if seed is None else seed, Options(**fit_options))
        with noting(hold=UnlabelledRows) as left_out:
            table = LabelledTable.of(density, data, target, given)  # This refuses a bad cell before any slow fit.
        if not len(table.y):
            raise InputError("No row has a label, so there is nothing to judge a fold by.")
        if table.design.times is not None and table.design.groups is None and table.design.stretches is None:
            raise InputError("All rows have one time, so none is later than another. Check time.")
        notify(*settled(table.rows, table.reading)[2])
        prior = None if class_prior is None else prior_vector(class_prior, table.layout.labels)
        per_in_whole = None if per is None else table.whole.cells(per, "per")
        if per_in_whole is not None:
            per = per_in_whole.iloc[table.positions]
            require_whole_subjects(per, table.y, table.design)
        selection = selection_in_table(table, per_in_whole, describe(rule).columns if rule else (), None, label_chance)
        tell_of_unlabelled(left_out, selection)
        owners, design = separate_rows(table.rows)
        design = with_shared_time(design, table.y[owners]) if per is None else by_first_visit(design)
        return cls(density, table, owners, design, prior, options, per, selection, per_in_whole)

    @property
    def can_calibrate_from_model(self) -> bool:
        return may_simulate(self.density) and self.per is None

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.table.layout.labels

    @property
    def entries(self) -> np.ndarray:
        return np.arange(len(self.owners))

    @property
    def whole_frame(self) -> pd.DataFrame:
        """With the rows that have no label."""
        return self.table.reading.with_codes_missing(self.table.whole.frame)

    def mislabelling_in(self, outcome: Outcome) -> Mislabelling | None:
        """As the first fold learned it, which is from most of the rows."""
        return record_of(outcome.folds[0].fit).mislabelling if outcome.folds else self.table.reading.mislabelling

    def sample(self, entries: np.ndarray) -> LabelledSample:
        """Some entries as rows of `table.frame`, as a user would pass them: a row's pieces are one row again."""
        positions, design = self.owners[entries], replace(self.design, units=None).take(entries)
        if len(self.owners) > len(self.table.y):
            frequencies = np.bincount(positions, design.seen(len(entries)))
            positions = np.flatnonzero(frequencies)
            design = Design(frequencies=frequencies[positions])
        return LabelledSample(positions, self.table.y[positions], design)

    def rows(self, sample: LabelledSample) -> Rows:
        """The kinds and levels of the columns are found again in each part."""
        return self.table.training_part(self.density, sample.positions, sample.design)

    def fit(self, rows: Rows) -> Fit:
        options, n_rows = replace(self.options, progress=False), len(self.table.y)
        try:
            with noting(hold=Doubt):  # They were told of the whole table.
                return learned_fit(lambda: train(self.density, rows, options, self.class_prior, self.table.reading))
        except InputError as error:
            if len(rows) == n_rows:
                raise
            raise InputError(f"Fitting a fold's {len(rows):,} of the {n_rows:,} rows failed. {error}") from None

    def trained(self, entries: np.ndarray) -> Fit:
        return self.fit(self.rows(self.sample(entries)))

    def run(self, split: Split, rule: Rule, calibration: str | None) -> tuple[Outcome, Fold]:
        """Fit, calibrate by "held-out" or "model" if at all, and decide the test entries."""
        training, test = split
        if calibration == "held-out":
            parts = self.calibration_split(training, describe(rule).needs or CalibrationNeeds())
            assert parts is not None
            fit = self.trained(parts[0])
            try:
                rule = self._calibrated(rule, fit, parts[1])
            except InputError as error:
                raise InputError(f"Calibrating on {len(parts[1]):,} rows of a fold failed. {error}") from None
        else:
            fit = self.trained(training)
            if calibration == "model":
                rule = rule.calibrate_from_model(fit, seed=self.options.seed)
        outcome = self.judge(fit, rule, test)
        return outcome, Fold(outcome.positions, fit, rule)

    def _calibrated(self, rule: Rule, fit: Fit, entries: np.ndarray) -> Rule:
        held = self.sample(entries)
        if self.selection is None or (describe(rule).needs or CalibrationNeeds()).truth:
            prediction, (_, y, design) = self._predicted(fit, held)
            return rule.calibrate(prediction, as_coordinate(self.labels)[y], **options_repeating(design))
        # A capacity must serve the unlabelled rows too. They all count, by the share of the others that is held out.
        others, seen = self.selection.unlabelled, self.design.seen(len(self.owners))
        positions = np.append(self.table.positions[held.positions], others.positions)
        per = None if self.per_in_whole is None else self.per_in_whole.iloc[positions]
        design = held.design.followed_by(len(held.y), others.design, len(others.y))
        prediction, cases, last = JoinedSubjects.of(
            fit, self.whole_frame.iloc[positions], per, np.append(held.y, np.full(len(others.y), NO_LABEL)), design
        )
        weights = cases.design.seen(len(last)) * np.where(cases.y == NO_LABEL, seen[entries].sum() / seen.sum(), 1)
        return rule.calibrate(prediction, sampled_by_label=False, **options_repeating(Design(frequencies=weights)))

    def judge(self, fit: Fit, rule: Rule, test: np.ndarray) -> Outcome:
        sample = self.sample(test)
        if self.design.units is not None:  # The intervals need each entry's unit, so pieces stay apart.
            positions = self.owners[test]
            sample = LabelledSample(positions, self.table.y[positions], self.design.take(test))
        prediction, sample = self._predicted(fit, sample)
        return self.outcome(rule, rule.decide(prediction), sample)

    def _predicted(self, fit: Fit, sample: LabelledSample) -> tuple[Prediction, LabelledSample]:
        """Of these rows or of their subjects, with the sample of just those."""
        positions, y, design = sample
        per = None if self.per is None else self.per.iloc[positions]
        prediction, own, last = JoinedSubjects.of(fit, self.table.frame.iloc[positions], per, y, design)
        return prediction, LabelledSample(positions[last], own.y, own.design)

    def outcome(self, rule: Rule, decision: Decision, sample: LabelledSample) -> Outcome:
        """Of a decision on just the rows of `sample`."""
        outcome = Outcome.of(rule, decision, LabelledSample(np.arange(len(sample.y)), sample.y, sample.design))
        return replace(outcome, positions=self.table.positions[sample.positions], scale=self.table.reading.scale)

    def calibration_split(self, training: np.ndarray, needs: CalibrationNeeds) -> Split | None:
        """Hold out a third of the training units, or a half or two thirds if the rule needs it; else None."""
        y, design = self.table.y[self.owners[training]], self.design.take(training)
        n_units = len(y) if design.units is None else len(np.unique(design.units))
        for n_parts, n_held in ((3, 1), (2, 1), (3, 2)):
            if n_parts <= n_units:
                learned, held = calibration_parts(y, design, n_parts, n_held, self.options.seed)
                if held.any() and learned.any() and needs.met_by(self.labels, y[held], design.take(held)):
                    return training[learned], training[held]
        return None
