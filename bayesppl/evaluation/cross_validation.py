"""Judging a density and a rule on rows that each fit has not seen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Design, Rows, Split, SplitPlan, UserTable, label_capped, sample_size, stratified
from ..decisions import Rule, checked_rule, describe, losses_for
from ..densities import HeldOut, ModelsLabel, left_out_scores, require_proba
from ..errors import InputError, UnsupportedError, require_choice, require_share
from ..fitting import Fit, FitRecord, corrected_scores, learned_correction, record_of
from ..notices import CalibrationWarning, Notice, first_of_each_topic, notify, noting
from ..numerics import log_of
from ..prediction import LabelledSample, LabelShares, Prediction
from ..progress import track
from .evaluation import Evaluation, reweighted
from .experiment import Experiment
from .folds import plan_of
from .outcome import Outcome
from .partly_labelled import decided_by
from .selected import with_selection

#: Budgets of time: the most refits that leave-one-out may take, without NUTS and with it.
_MOST_REFITS = 2000
_MOST_SAMPLED_REFITS = 100
#: With more folds, their fits are let go to save memory.
MOST_KEPT_FITS = 25


@dataclass(frozen=True)
class TooFewToCalibrate(Notice):
    rule: str
    labels: tuple[Any, ...]
    needed: tuple[int, ...]
    grouped: bool = False
    category = CalibrationWarning

    def message(self, remedy: str = "") -> str:
        kind = "subjects" if self.grouped else "rows"
        wanted = [
            f"{count:,} {kind} of {label!r}" for label, count in zip(self.labels, self.needed, strict=True) if count
        ]
        remedy = remedy or "It was calibrated from the model instead, so its promise is only as good as the model."
        return (
            f"Calibrating this {self.rule} rule takes {', '.join(wanted) or 'some ' + kind}, more than a fold's "
            f"training part can spare. {remedy}"
        )


def cross_validate(
    density: Any,
    data: Any,
    target: Any,
    rule: Rule | None = None,
    *,
    per: Any = None,
    label_chance: Any = None,
    folds: Any = 5,
    calibration: str = "auto",
    prob: float = 0.9,
    **fit_options: Any,
) -> Evaluation:
    """Judge a density and a rule by fitting without each fold in turn.

    Parameters
    ----------
    density, data, target
        As for `fit`.
    rule : a rule, default `MinError()`
    per : str or array, optional
        Judge one decision for each subject, from all of its rows, as in `Fit.predict`. Unless `groups` are given, the
        subjects are the groups. A rule is then calibrated on held-out subjects.
    label_chance : str or array, optional
        As in `evaluate`. It is no feature, and the folds' fits and calibrations do not use it.
    folds : int, "loo", scikit-learn splitter, or list of (train, test) positions
        A number gives stratified, shuffled folds. "loo" leaves out one row at a time, in closed form if the family can.
        Positions refer to `data` as it is passed. Copies of a row are never on both sides of a split.
        The closed form keeps the levels, the scaling and the default prior that all rows set, so it equals refitting
        only under an explicit prior or a plug-in estimate. It is not used where the labels tuned something, for a rule
        that needs calibration, stability or typicality, for informative gaps or copies, or for weights other than
        counts of discrete patterns. scikit-learn's `LeaveOneOut()` always refits, without a limit. Weights give the
        folds of the expanded table, though past 200,000 observations several move together.
        With `time`, the rows are cut into one part more, and each but the first is judged by a fit to those before it.
        If subjects are seen throughout and their labels change, each part is judged a third of the subjects at a time.
    calibration : {"auto", "held-out", "model"}
        How a rule that needs it is calibrated inside each fold. "auto" repeats the way that the rule was calibrated,
        or else holds out a part of the training rows, or warns and uses the model if they are too few.
    prob : float
        The probability that each interval holds.
    **fit_options
        Passed to `fit`, such as `groups`, `time` and `missing`. Each of the `groups` stays on one side of each split
        and counts once in the figures; given splits that divide one are used, with a warning. `seed` also shuffles the
        folds, and is 0 by default. Rates are reweighted to `class_prior`.

    Returns
    -------
    Evaluation
        Of every row that a fold tested. A warning that several folds give is shown once.

    Raises
    ------
    InputError
        If the rows cannot be split as asked, or a fold cannot be fitted or calibrated.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> result = bp.cross_validate(bp.Gaussian(), wine, "target", folds="loo", estimate="unbiased")
    >>> int(np.trace(result.confusion))
    177
    """
    rule = checked_rule(rule)
    require_share("prob", prob)
    with noting(hold=Notice) as notices:
        experiment = Experiment.of(density, data, target, per, rule, label_chance=label_chance, **fit_options)
        require_proba(experiment.density, "cross_validate")
        outcome = cross_validated(experiment, plan_of(experiment, folds), rule, calibration)
        unlabelled = unlabelled_outcomes(experiment, outcome)
    evaluation = with_selection(
        outcome,
        experiment.selection,
        unlabelled,
        prob,
        mislabelling=experiment.mislabelling_in(outcome),
        notices=first_of_each_topic(notices),
    )
    notify(*evaluation.notices)
    return evaluation


def outcome_by_folds(density: Any, data: Any, target: Any, rule: Rule, per: Any, folds: int, **options: Any) -> Outcome:
    """Of the labelled rows, with their labels as they were recorded."""
    with noting(hold=Notice) as notices:
        experiment = Experiment.of(density, data, target, per, rule, **options)
        outcome = cross_validated(experiment, plan_of(experiment, folds), rule, "auto")
    notify(*first_of_each_topic(notices))
    return outcome


def cross_validated(experiment: Experiment, plan: SplitPlan, rule: Rule, calibration: str) -> Outcome:
    require_choice("calibration", calibration, ("auto", "held-out", "model"))
    table, splits = experiment.table, plan.splits
    losses_for(rule, experiment.labels).table(UserTable(table.frame))  # Fail early.
    parts, kept, left = [], [], np.arange(len(splits))
    if plan.one_row_each and experiment.per is None:
        fit, closed = _fit_and_closed_form(experiment, rule)
        if closed is not None:
            if (units := experiment.design.units) is None:
                return reweighted(replace(closed, method="leave-one-out in closed form"), experiment.class_prior)
            copied = np.bincount(units) > 1  # These are refitted. Split number n leaves out unit n.
            parts, left = [closed.take(~copied[units])], np.flatnonzero(copied)
        most = _MOST_SAMPLED_REFITS if fit.diagnostics.sampled else _MOST_REFITS
        if len(left) > most:
            raise InputError(
                f"Leave-one-out has no closed form for this density, rule and table, and {len(left):,} refits are over "
                f"the limit of {most:,}. Use folds=10, or insist with folds=sklearn.model_selection.LeaveOneOut()."
            )
    source = calibration_source(experiment, splits, rule, calibration)
    keeps_fits = not parts and len(left) <= MOST_KEPT_FITS
    for at in track(left.tolist(), "Cross-validating", show=experiment.options.progress):
        part, fold = experiment.run(splits[at], rule, source)
        parts.append(part)
        if keeps_fits:
            kept.append(fold)
    # Joining a subject's rows has used up their weights.
    design = table.design if experiment.per is None else Design()
    frequencies = np.bincount(table.positions, design.seen(len(table.y)))
    outcome = replace(Outcome.joined(parts, frequencies), rule=rule, folds=tuple(kept))
    if plan.one_row_each and design.frequencies is not None:
        outcome = replace(outcome, design=replace(outcome.design, frequencies=outcome.seen))
    return reweighted(replace(outcome, method=plan.name, calibration=source), experiment.class_prior)


def unlabelled_outcomes(experiment: Experiment, labelled: Outcome) -> list[Outcome]:
    """If the labels were selected, the other rows as the folds decide them; or as one fit does, if none were kept."""
    if experiment.selection is None:
        return []
    every_row = experiment.entries
    folds = labelled.folds or [experiment.run((every_row, every_row), labelled.rule, labelled.calibration)[1]]
    return decided_by(folds, experiment.selection, experiment.whole_frame, experiment.per_in_whole)


def calibration_source(experiment: Experiment, splits: Sequence[Split], rule: Rule, asked: str) -> str | None:
    """One way to calibrate for all folds, so that they judge one procedure."""
    own = describe(rule)
    if own.needs is None:
        return None
    if asked == "auto" and own.calibration is not None:
        asked = "held-out" if own.calibration.source == "held-out" else "model"
    if asked == "model" and not experiment.can_calibrate_from_model:
        cannot = "A classifier cannot simulate rows" if experiment.per is None else "No model simulates whole subjects"
        raise UnsupportedError(
            f'{cannot}, so the rule cannot be calibrated from its model. Pass calibration="held-out".'
        )
    if asked == "model" or all(experiment.calibration_split(training, own.needs) for training, _ in splits):
        return "held-out" if asked == "auto" else asked
    needed, grouped = tuple(own.needs.rows(experiment.labels)), experiment.design.groups is not None
    shortage = TooFewToCalibrate(own.title, experiment.labels, needed, grouped)
    if not experiment.can_calibrate_from_model:
        raise InputError(shortage.message("Add rows, use more folds, or ask less of the rule."))
    if asked == "held-out":
        raise InputError(
            shortage.message('Add rows, use more folds, ask less of the rule, or pass calibration="model".')
        )
    notify(shortage)
    return "model"


def _fit_and_closed_form(experiment: Experiment, rule: Rule) -> tuple[Fit, Outcome | None]:
    """The fit to all rows, and the outcome of leaving out one observation of each, if a closed form gives it."""
    owners, design, own = experiment.owners, experiment.design, describe(rule)
    # A closed form takes out a row that was seen once, so a weighted table must be expanded in full.
    single = design.plain or experiment.table.design.frequencies is None
    if not single or experiment.table.reading.needs_recording or own.needs or own.uses_stability or own.uses_typicality:
        return experiment.fit(experiment.rows(experiment.sample(experiment.entries))), None
    rows = experiment.rows(LabelledSample(owners, experiment.table.y[owners], Design()))
    fit = experiment.fit(rows)
    with suppress(UnsupportedError):
        return fit, _closed_form(experiment, record_of(fit), rows, rule)
    return fit, None


def _closed_form(experiment: Experiment, record: FitRecord, rows: Rows, rule: Rule) -> Outcome:
    if record.gaps is not None:
        raise UnsupportedError("Only a refit can leave a row out of what the gaps say.")
    table, n_labels = experiment.table, len(experiment.labels)
    every_row = np.arange(len(table.y))
    held_out, first = (
        HeldOut(rows, left_out_scores(record.posterior, rows), "leave-one-out"),
        experiment.owners.searchsorted(every_row),
    )
    log_density = (held_out.log_density if record.correction is None else _cross_corrected(held_out, experiment))[first]
    if record.fixed_prior is not None:
        log_prior = log_of(record.fixed_prior)[None]
    elif isinstance(record.posterior, ModelsLabel) and record.posterior.label_shares() is not None:
        raise UnsupportedError("The density learns its own label shares, which only a refit can leave a row out of.")
    else:
        own = table.y[:, None] == np.arange(n_labels)
        counts = record.label_counts - own + (record.options.estimate == "posterior")
        log_prior = log_of(counts / counts.sum(axis=1, keepdims=True))
    # A prediction has one class prior for all rows, so each row's own goes in with its density.
    top = np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)
    even = LabelShares(np.full(n_labels, 1 / n_labels))
    prediction = Prediction(UserTable(table.frame), experiment.labels, log_density - top + log_prior, even)
    sample = LabelledSample(every_row, table.y, replace(table.design, units=experiment.design.units))
    outcome = experiment.outcome(rule, rule.decide(prediction), sample)
    return replace(outcome, log_density=log_density, model_log_density=held_out.log_density[first], log_prior=log_prior)


def _cross_corrected(held_out: HeldOut, experiment: Experiment) -> np.ndarray:
    """Each tenth of the rows goes through the correction that the others' scores give, so none has seen its label."""
    rows, scores = held_out.rows, np.array(held_out.log_density)
    for learned, tested in stratified(rows.y, 10, experiment.design.units, experiment.options.seed):
        learned = learned[label_capped(rows.y[learned], sample_size(rows.layout))]
        others = replace(held_out, rows=rows.take(learned), log_density=held_out.log_density[learned])
        if (correction := learned_correction(others, rows.times_seen)) is not None:
            scores[tested] = corrected_scores(correction, held_out.log_density[tested])
    return scores
