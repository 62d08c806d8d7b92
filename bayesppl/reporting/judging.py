"""From a report's table to what happened to its labelled rows: held out, joined into subjects, or by folds."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import Design, RowOptions, by_first_visit, options_repeating, with_shared_time
from ..decisions import Rule
from ..densities import require_unedited
from ..errors import AbsentColumnError, InputError
from ..evaluation import JoinedSubjects, Outcome, judged, outcome_by_folds, reweighted
from ..fitting import Fit, FitRecord, LabelledTable, later_table, scored_frame, with_training_design
from ..prediction import LabelledSample, scores_of
from ..wording import listed, spelled


def read_table(record: FitRecord, data: Any, options: RowOptions) -> LabelledTable:
    try:
        return with_training_design(record, later_table(record, data, options))
    except AbsentColumnError as error:
        if error.column != record.layout.target:
            raise
        raise InputError(
            f"{error} A report compares decisions with the true labels, so it needs labelled rows. For rows without "
            "labels, use rule.decide(fit.predict(rows)) or `bayesppl decide`."
        ) from None


def log_density_of(record: FitRecord, frame: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    return scores_of(scored_frame(record, frame, values).corrected).log_density


def on_held_out_rows(record: FitRecord, rule: Rule, table: LabelledTable) -> Outcome:
    prediction = scored_frame(record, table.frame, table.rows.values)
    sample = LabelledSample(np.arange(len(table.y)), table.y, with_shared_time(table.design, table.y, record.design))
    return judged(prediction, scores_of(prediction).with_units(sample), rule)[0]


def on_held_out_subjects(fit: Fit, rule: Rule, table: LabelledTable, per: pd.Series) -> Outcome:
    prediction, sample, last = JoinedSubjects.of(fit, table.frame, per, table.y, by_first_visit(table.design))
    return replace(judged(prediction, sample, rule)[0], positions=last).take(np.argsort(last))


def by_folds(record: FitRecord, rule: Rule, table: LabelledTable, per: Any, folds: int, seed: int) -> Outcome:
    _require_as_trained(record, table)
    require_unedited(record.posterior)
    layout, reading, labelled = record.layout, record.reading, table
    if table.whole.unlabelled == "use" and per is None:  # The folds learn from the unlabelled rows, as the fit did.
        table = later_table(record, table.whole.frame, table.whole.options, widen=True)
    options: dict[str, Any] = {**asdict(record.options), **options_repeating(table.design, table.reading)}
    prior = None if record.fixed_prior is None else dict(zip(layout.labels, record.fixed_prior, strict=True))
    options.update(seed=seed, features=layout.names, class_prior=prior)
    options.update(labels=list(layout.labels), missing="auto" if reading.finds_gaps else list(reading.informative))
    not_na = {name: [code for own, code in reading.not_na if own in (name, None)] for name in layout.names}
    options.update(not_na=not_na, mislabelled=reading.mislabelling, class_prior_by=reading.class_prior_by)
    options.update(unlabelled=table.whole.unlabelled)
    if not reading.drops_copies and table.design.frequencies is None:
        options.update(weights=np.ones(len(table.y)))
    options.update(sample_kwargs=record.options.sampler_arguments)
    outcome = outcome_by_folds(record.density, table.frame, table.target, rule, per, folds, **options)
    return replace(outcome, positions=labelled.positions.searchsorted(table.positions[outcome.positions]))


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


def as_the_population(record: FitRecord, outcome: Outcome) -> Outcome:
    """Rows that were sampled by label, reweighted to the class prior."""
    if outcome.folds and not record.shares.fixed:
        raise InputError(
            "The rows were sampled by label, so the class prior that the fit learned from them is not the "
            f"population's. Give the fit the real one with {spelled('class_prior=', '--class-prior')}."
        )
    return reweighted(outcome, record.shares.mean, insist=True)
