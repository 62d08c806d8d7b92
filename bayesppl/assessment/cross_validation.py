"""Judging a density and a rule on rows that each fit has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..decisions.reject import Reject
from ..decisions.rule import Rule
from ..densities.contract import Density
from ..errors import InputError, UnsupportedError, require_choice, require_share, warn
from ..fitting.result import Fit
from ..kernels.bayes_formula import log_of
from ..prediction import Prediction, Shares
from ..progress import track
from .evaluation import Evaluation, checked_rule, reweighted
from .experiment import Experiment, each_warning_once
from .outcome import Outcome
from .splits import Split, splits_of

_MOST_REFITS = 2000
_MOST_SAMPLED_REFITS = 100
_MOST_KEPT_FITS = 25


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
    with each_warning_once():
        experiment = Experiment.of(density, data, target, groups, fit_options)
        splits, method = splits_of(folds, experiment.frame, experiment.y, experiment.groups, experiment.options.seed)
        return Evaluation(cross_validated(experiment, splits, method, rule, calibration), prob)


def cross_validated(
    experiment: Experiment, splits: Sequence[Split], method: str, rule: Rule, calibration: str
) -> Outcome:
    require_choice("calibration", calibration, ("auto", "held-out", "model"))
    rule._inner._check_labels(experiment.labels)
    rule._loss(experiment.labels)._table(experiment.labels, experiment.frame, experiment.frame.index)  # Fail early.
    if method == "leave-one-out":
        rows = experiment.rows(np.arange(len(experiment.y)))
        fit = experiment.fit(rows)
        if _uses_probabilities_alone(rule) and not fit._record.posterior.tuned_on_labels:
            try:
                outcome = _closed_form(experiment, fit, fit._record.posterior.leave_one_out(rows), rule)
                return reweighted(outcome, experiment.class_prior)
            except UnsupportedError:
                pass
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
        if len(splits) <= _MOST_KEPT_FITS:
            kept.append(fold)
    outcome = replace(
        Outcome.joined(parts), rule=rule, groups=experiment.groups, folds=tuple(kept), method=method, calibration=source
    )
    return reweighted(outcome, experiment.class_prior)


def calibration_source(experiment: Experiment, splits: Sequence[Split], rule: Rule, asked: str) -> str | None:
    """One way to calibrate for all folds, so that they judge one procedure."""
    if not rule._needs_calibration:
        return None
    if asked == "auto" and rule._inner._calibration is not None:
        asked = rule._inner._calibration.source
    if asked == "model" or all(experiment.calibration_split(training, rule) for training, _ in splits):
        return "held-out" if asked == "auto" else asked
    needs = zip(experiment.labels, experiment.needs(rule), strict=True)
    wanted = ", ".join(f"{count:,} rows of {label!r}" for label, count in needs if count) or "some rows"
    problem = (
        f"Calibrating this {type(rule._inner).__name__} takes {wanted}, more than a fold's training part can spare"
    )
    if asked == "held-out":
        raise InputError(f'{problem}. Add rows, use more folds, ask less of the rule, or pass calibration="model".')
    warn(f"{problem}. It was calibrated from the model instead, so its promise is only as good as the model.")
    return "model"


def _uses_probabilities_alone(rule: Rule) -> bool:
    needs_fit = isinstance(rule, Reject) and not (rule.min_stability is None and rule.min_typicality is None)
    return not (needs_fit or rule._needs_calibration)


def _closed_form(experiment: Experiment, fit: Fit, log_density: np.ndarray, rule: Rule) -> Outcome:
    record, n_labels = fit._record, len(experiment.labels)
    if record.fixed_prior is not None:
        log_prior = log_of(record.fixed_prior)[None]
    elif record.posterior.label_shares() is not None:
        raise UnsupportedError("The density learns its own label shares, which only a refit can leave a row out of.")
    else:
        own = experiment.y[:, None] == np.arange(n_labels)
        counts = record.label_counts - own + (record.options.estimate == "posterior")
        log_prior = log_of(counts / counts.sum(axis=1, keepdims=True))
    # A prediction has one class prior for all rows, so each row's own goes in with its density.
    top = np.nan_to_num(log_density.max(axis=1, keepdims=True), neginf=0.0)
    even = Shares(np.full(n_labels, 1 / n_labels))
    prediction = Prediction(experiment.frame.index, experiment.labels, log_density - top + log_prior, even)
    outcome = Outcome.of(rule, rule.decide(prediction, experiment.frame), experiment.y)
    return replace(outcome, log_density=log_density, log_prior=log_prior, method="leave-one-out in closed form")
