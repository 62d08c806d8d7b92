"""Judging a density and a rule on rows that each fit has not seen."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Rows,
    Split,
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
    unusable_columns,
)
from ..decisions import Minimax, NeymanPearson, Reject, Rule
from ..densities import Density, Options
from ..errors import BayesWarning, InputError, UnsupportedError, require_choice, require_share, warn
from ..fitting import Fit, checked_options, labelled_frame, layout_of, train
from ..numerics import log_of
from ..prediction import LabelShares, Prediction
from ..progress import track
from ..wording import listed
from .evaluation import Evaluation, checked_rule, reweighted
from .outcome import Fold, Outcome

_MOST_REFITS = 2000
_MOST_SAMPLED_REFITS = 100
MOST_KEPT_FITS = 25
#: With fewer held-out rows of a label, a minimax rule would balance noise.
_FEWEST_FOR_MINIMAX = 10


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
        if settings.get("seed") is None:
            settings["seed"] = 0
        options = checked_options(density, **settings)
        frame, target = labelled_frame(data, target)
        labels, y = distinct_labels(frame[target])
        require_classes(target, labels, len(y), str(frame[target].dtype))
        candidates, groups = frame, groups if has_index(data) else by_position(groups, len(frame))
        if groups is not None and np.ndim(groups) == 0:
            name = find_column(frame.columns, groups, "groups column")
            if name == target:
                raise InputError(f"groups is the target {target!r}, so no fold would know its test rows' label.")
            groups, candidates = frame[name], frame.drop(columns=name) if features is None else frame
        layout = layout_of(density, candidates, target, features, labels)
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
        layout = layout_of(self.density, part, self.target, self.features, self.labels)
        return Rows(layout, layout.encode(part, training=True), self.y[positions])

    def fit(self, rows: Rows) -> Fit:
        try:
            return Fit(train(self.density, rows, replace(self.options, progress=False), self.class_prior))._announced()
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
        return Outcome.of(rule, decision, self.y[test], test), Fold(test, fit, rule, decision)

    def calibration_split(self, training: np.ndarray, rule: Rule) -> Split | None:
        """Hold out a third of the training rows, or a half or two thirds if the rule needs it; else None."""
        y, groups = self.y[training], None if self.groups is None else self.groups[training]
        n_units = len(y) if groups is None else len(np.unique(groups))
        for n_parts, held_parts in ((3, 1), (2, 1), (3, 2)):
            if n_parts <= n_units:
                held = stratified(y, n_parts, groups, self.options.seed).fold_of < held_parts
                if not held.all() and (np.bincount(y[held], minlength=len(self.labels)) >= self.needs(rule)).all():
                    return training[~held], training[held]
        return None

    def needs(self, rule: Rule) -> np.ndarray:
        """How many held-out rows of each label the rule's calibration takes."""
        inner = rule._inner
        needed = np.full(len(self.labels), _FEWEST_FOR_MINIMAX if isinstance(inner, Minimax) else 0)
        if isinstance(inner, NeymanPearson):
            needed[inner._null_position(self.labels)] = inner._fewest_held_out
        return needed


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
        if len(splits) <= MOST_KEPT_FITS:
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
    even = LabelShares(np.full(n_labels, 1 / n_labels))
    prediction = Prediction(experiment.frame.index, experiment.labels, log_density - top + log_prior, even)
    outcome = Outcome.of(rule, rule.decide(prediction, experiment.frame), experiment.y)
    return replace(outcome, log_density=log_density, log_prior=log_prior, method="leave-one-out in closed form")


def _candidate_columns(density: Density, frame: pd.DataFrame, target: str, features: Any) -> tuple[str, ...]:
    if features is not None:
        return (features,) if isinstance(features, str) else tuple(features)
    others = frame.drop(columns=target)
    left_out = unusable_columns(others) if density._screens_columns else {}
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


class each_warning_once:
    """Hold back warnings, then give the first of each kind: folds repeat them with other numbers.

    Under `contextlib.contextmanager`, they would point at contextlib and not at the user's line.
    """

    def __enter__(self) -> None:
        self._catching = warnings.catch_warnings(record=True, action="always", category=BayesWarning)
        self._caught = self._catching.__enter__()

    def __exit__(self, error_type: Any, *details: Any) -> None:
        self._catching.__exit__(error_type, *details)
        kinds: dict[str, list[warnings.WarningMessage]] = {}
        for warning in self._caught if error_type is None else ():
            # Its first clause, up to any figure or listed value, tells what a warning is about.
            kinds.setdefault(re.split(r"\s\d|\. | holds ", str(warning.message))[0], []).append(warning)
        for first, *others in kinds.values():
            if first.category is BayesWarning:
                differing = {str(other.message) for other in others} - {str(first.message)}
                warn(str(first.message) + " Other folds gave similar warnings." * bool(differing))
            else:
                warnings.warn_explicit(first.message, first.category, first.filename, first.lineno)
