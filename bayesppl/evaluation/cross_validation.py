"""Judging a density and a rule on rows that each fit has not seen."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Design,
    Rows,
    Split,
    SplitPlan,
    aligned,
    as_coordinate,
    by_position,
    distinct_labels,
    find_column,
    has_index,
    prior_vector,
    require_classes,
    splits_of,
    stratified,
)
from ..decisions import CalibrationNeeds, Rule, checked_rule, describe, losses_for
from ..densities import Density, ModelsLabel, Options, left_out_scores, screened_out
from ..errors import InputError, UnsupportedError, require_choice, require_share
from ..fitting import (
    Fit,
    FitRecord,
    TableSettings,
    candidate_columns,
    checked_options,
    diagnosed_fit,
    labelled_frame,
    layout_of,
    record_of,
    train,
)
from ..notices import CalibrationWarning, Notice, first_of_each_topic, notify, noting
from ..numerics import log_of
from ..prediction import LabelledSample, LabelShares, Prediction
from ..progress import track
from ..wording import listed
from .evaluation import Evaluation, reweighted
from .outcome import Fold, Outcome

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
    category = CalibrationWarning

    def message(self, remedy: str = "") -> str:
        wanted = [
            f"{count:,} rows of {label!r}" for label, count in zip(self.labels, self.needed, strict=True) if count
        ]
        remedy = remedy or "It was calibrated from the model instead, so its promise is only as good as the model."
        return (
            f"Calibrating this {self.rule} rule takes {', '.join(wanted) or 'some rows'}, more than a fold's training "
            f"part can spare. {remedy}"
        )


def cross_validate(
    density: Density,
    data: Any,
    target: Any,
    rule: Rule | None = None,
    *,
    folds: Any = 5,
    groups: Any = None,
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
    folds : int, "loo", scikit-learn splitter, or list of (train, test) positions
        A number gives stratified, shuffled folds. "loo" leaves out one row at a time, in closed form if the family can.
    groups : str or array, optional
        Rows of one group, such as a patient, stay on one side of each split. A column named here is no feature.
    calibration : {"auto", "held-out", "model"}
        How a rule that needs it is calibrated inside each fold. "auto" repeats the way that the rule was calibrated,
        or else holds out a part of the training rows, or warns and uses the model if they are too few.
    prob : float
        The probability that each interval holds.
    **fit_options
        Passed to `fit`. `seed` also shuffles the folds, and is 0 by default. Rates are reweighted to `class_prior`.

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
        experiment = Experiment.of(density, data, target, groups, fit_options)
        splits = splits_of(folds, experiment.frame, experiment.y, experiment.groups, experiment.options.seed)
        outcome = cross_validated(experiment, splits, rule, calibration)
    evaluation = Evaluation(outcome, prob, notices=first_of_each_topic(notices))
    notify(*evaluation.notices)
    return evaluation


@dataclass(frozen=True, eq=False)
class Experiment:
    density: Density
    frame: pd.DataFrame
    target: str
    labels: tuple[Any, ...]
    y: np.ndarray
    #: The candidate columns. Their kinds and levels are found again in each training part.
    features: tuple[str, ...]
    #: Codes from 0; rows with one code stay on one side of every split.
    groups: np.ndarray | None
    class_prior: np.ndarray | None
    options: Options

    @classmethod
    def of(cls, density: Density, data: Any, target: Any, groups: Any, fit_options: dict[str, Any]) -> Self:
        settings = dict(fit_options)
        for name in settings:
            require_choice("An option of fit", name, ["features", "class_prior", *(f.name for f in fields(Options))])
        features, class_prior = settings.pop("features", None), settings.pop("class_prior", None)
        seed = settings.pop("seed", None)
        options = checked_options(density, 0 if seed is None else seed, Options(**settings))
        frame, target = labelled_frame(data, target)
        labels, y = distinct_labels(frame[target])
        require_classes(target, labels, len(y), str(frame[target].dtype))
        candidates, groups = frame, groups if has_index(data) else by_position(groups, len(frame))
        if groups is not None and np.ndim(groups) == 0:
            name = find_column(frame.columns, groups, "groups column")
            if name == target:
                raise InputError(f"groups is the target {target!r}, so no fold would know its test rows' label.")
            groups, candidates = frame[name], frame.drop(columns=name) if features is None else frame
        layout = layout_of(
            density,
            candidates,
            target,
            candidate_columns(density, candidates, target, features, TableSettings())[0],
            labels,
        )
        layout.encode(frame, training=True)  # Refuse a bad cell now, not after several slow fits.
        return cls(
            density,
            frame,
            target,
            labels,
            y,
            _candidate_columns(density, candidates, target, features),
            None if groups is None else _group_codes(groups, frame.index),
            None if class_prior is None else prior_vector(class_prior, labels),
            options,
        )

    def rows(self, positions: np.ndarray) -> Rows:
        part = self.frame.iloc[positions]
        layout = layout_of(
            self.density, part, self.target, [find_column(part.columns, name) for name in self.features], self.labels
        )
        return Rows(layout, layout.encode(part, training=True), self.y[positions])

    def fit(self, rows: Rows) -> Fit:
        try:
            return diagnosed_fit(
                lambda: train(self.density, rows, replace(self.options, progress=False), self.class_prior)
            )
        except InputError as error:
            if len(rows) == len(self.y):
                raise
            raise InputError(f"Fitting a fold's {len(rows):,} of the {len(self.y):,} rows failed. {error}") from None

    def run(self, split: Split, rule: Rule, calibration: str | None) -> tuple[Outcome, Fold]:
        """Fit, calibrate by "held-out" or "model" if at all, and decide the test rows."""
        training, test = split
        if calibration == "held-out":
            parts = self.calibration_split(training, rule)
            assert parts is not None
            fit, held = self.fit(self.rows(parts[0])), self.frame.iloc[parts[1]]
            rule = rule.calibrate(fit.predict(held), as_coordinate(self.labels)[self.y[parts[1]]], data=held)
        else:
            fit = self.fit(self.rows(training))
            rule = rule.calibrate_from_model(fit, seed=self.options.seed)
        judged = self.frame.iloc[test]
        decision = rule.decide(fit.predict(judged), judged)
        return replace(
            Outcome.of(
                rule,
                decision,
                LabelledSample(
                    np.arange(len(test)), self.y[test], Design(units=None if self.groups is None else self.groups[test])
                ),
            ),
            positions=test,
        ), Fold(test, fit, rule)

    def calibration_split(self, training: np.ndarray, rule: Rule) -> Split | None:
        """Hold out a third of the training rows, or a half or two thirds if the rule needs it; else None."""
        y, groups = self.y[training], None if self.groups is None else self.groups[training]
        needed = _needed_rows(rule, self.labels)
        n_units = len(y) if groups is None else len(np.unique(groups))
        for n_parts, held_parts in ((3, 1), (2, 1), (3, 2)):
            if n_parts <= n_units:
                held = stratified(y, n_parts, groups, self.options.seed).fold_of < held_parts
                if not held.all() and (np.bincount(y[held], minlength=len(self.labels)) >= needed).all():
                    return training[~held], training[held]
        return None


def cross_validated(experiment: Experiment, plan: SplitPlan, rule: Rule, calibration: str) -> Outcome:
    require_choice("calibration", calibration, ("auto", "held-out", "model"))
    losses_for(rule, experiment.labels).table(experiment.frame, experiment.frame.index)  # Fail early.
    splits = plan.splits
    if plan.one_row_each:
        rows = experiment.rows(np.arange(len(experiment.y)))
        fit = experiment.fit(rows)
        own = describe(rule)
        if not (own.needs or own.uses_stability or own.uses_typicality):
            with suppress(UnsupportedError):
                return reweighted(_closed_form(experiment, record_of(fit), rows, rule), experiment.class_prior)
        most = _MOST_SAMPLED_REFITS if fit.diagnostics.sampled else _MOST_REFITS
        if len(splits) > most:
            raise InputError(
                f"Leave-one-out has no closed form for this density and rule, and {len(splits):,} refits are over the "
                f"limit of {most:,}. Use folds=10, or insist with folds=sklearn.model_selection.LeaveOneOut()."
            )
    source = calibration_source(experiment, splits, rule, calibration)
    parts, kept = [], []
    for at in track(range(len(splits)), "Cross-validating", show=experiment.options.progress):
        part, fold = experiment.run(splits[at], rule, source)
        parts.append(part)
        if len(splits) <= MOST_KEPT_FITS:
            kept.append(fold)
    outcome = replace(Outcome.joined(parts), rule=rule, folds=tuple(kept))
    return reweighted(replace(outcome, method=plan.name, calibration=source), experiment.class_prior)


def calibration_source(experiment: Experiment, splits: Sequence[Split], rule: Rule, asked: str) -> str | None:
    """One way to calibrate for all folds, so that they judge one procedure."""
    own = describe(rule)
    if own.needs is None:
        return None
    if asked == "auto" and own.calibration is not None:
        asked = own.calibration.source
    if asked == "model" or all(experiment.calibration_split(training, rule) for training, _ in splits):
        return "held-out" if asked == "auto" else asked
    shortage = TooFewToCalibrate(own.title, experiment.labels, tuple(_needed_rows(rule, experiment.labels)))
    if asked == "held-out":
        raise InputError(
            shortage.message('Add rows, use more folds, ask less of the rule, or pass calibration="model".')
        )
    notify(shortage)
    return "model"


def _needed_rows(rule: Rule, labels: tuple[Any, ...]) -> np.ndarray:
    return (describe(rule).needs or CalibrationNeeds()).rows(labels)


def _closed_form(experiment: Experiment, record: FitRecord, rows: Rows, rule: Rule) -> Outcome:
    log_density, n_labels = left_out_scores(record.posterior, rows), len(experiment.labels)
    if record.fixed_prior is not None:
        log_prior = log_of(record.fixed_prior)[None]
    elif isinstance(record.posterior, ModelsLabel) and record.posterior.label_shares() is not None:
        raise UnsupportedError("The density learns its own label shares, which only a refit can leave a row out of.")
    else:
        own = experiment.y[:, None] == np.arange(n_labels)
        counts = record.label_counts - own + (record.options.estimate == "posterior")
        log_prior = log_of(counts / counts.sum(axis=1, keepdims=True))
    # A prediction has one class prior for all rows, so each row's own goes in with its density.
    top = np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)
    even = LabelShares(np.full(n_labels, 1 / n_labels))
    prediction = Prediction(experiment.frame.index, experiment.labels, log_density - top + log_prior, even)
    outcome = Outcome.of(
        rule, rule.decide(prediction, experiment.frame), LabelledSample(np.arange(len(rows)), rows.y, Design())
    )
    return replace(outcome, log_density=log_density, log_prior=log_prior, method="leave-one-out in closed form")


def _candidate_columns(density: Density, frame: pd.DataFrame, target: str, features: Any) -> tuple[str, ...]:
    if features is not None:
        return (features,) if isinstance(features, str) else tuple(features)
    others = frame.drop(columns=target)
    left_out = screened_out(density, others)
    return tuple(name for name in others.columns if name not in left_out)


def _group_codes(groups: Any, index: pd.Index) -> np.ndarray:
    cells = aligned(groups, index, "groups")
    if cells.ndim != 1:
        raise InputError("groups is a table; pass one column, or its name.")
    codes = pd.factorize(cells, sort=True)[0]
    if (codes < 0).any():
        raise InputError(
            f"groups is missing in {(codes < 0).sum():,} rows, first at row {listed(index[codes < 0][:1])}. "
            "Give every row a group."
        )
    return codes
