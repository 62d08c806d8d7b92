"""Several densities or scikit-learn classifiers judged on the same folds, or several fits on the same rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from ..data import positions_of
from ..decisions import Rule, checked_rule, describe
from ..densities import Classifier, as_density, display_name, require_proba
from ..errors import InputError, require_choice, require_share
from ..fitting import Fit, record_of
from ..notices import Notice, first_of_each_topic, notify, noting
from ..results import UNDEFINED, Estimate, Result
from ..wording import listed
from .cross_validation import cross_validated, unlabelled_outcomes
from .evaluation import Evaluation, outcome_of, partly_labelled
from .experiment import Experiment
from .folds import plan_of
from .given_fits import evaluated_fits
from .outcome import Outcome
from .partly_labelled import between
from .selected import RangeEvaluation, ends_of, with_selection

#: Each figure, and the per-row array of an outcome that it is the mean of.
_FIGURES = {"risk": "loss", "error": "wrong", "log_loss": "log_loss", "brier": "brier"}
_OF_SAMPLING = ("estimate", "sampler", "draws", "tune", "chains", "sample_kwargs")


class LabelEvaluation(Evaluation):
    """Of a classifier that gives labels alone, and so lacks the figures that judge probabilities."""

    log_loss: Estimate = UNDEFINED
    brier: Estimate = UNDEFINED
    expected_risk: Estimate = UNDEFINED
    calibration_error: float = np.nan
    auc: float = np.nan


class LabelRangeEvaluation(LabelEvaluation, RangeEvaluation):
    """The same, where some labels are unseen."""


class Comparison(Result):
    """Evaluations on the same folds or rows, and their paired differences. Made by `compare`."""

    _evaluations: dict[Any, Evaluation]

    def __init__(self, evaluations: dict[Any, Evaluation]) -> None:
        self._set(_evaluations=evaluations)

    @property
    def evaluations(self) -> Mapping[Any, Evaluation]:
        """Each density's evaluation, by name."""
        return MappingProxyType(self._evaluations)

    @property
    def best(self) -> Any:
        """The name of the density with the least risk; log loss settles a tie. None if unseen labels would decide."""
        first, *others = self._ranked()
        if isinstance(self._evaluations[first], RangeEvaluation):
            return first if all(self._ends(first, other, "risk")[1].value <= 0 for other in others) else None
        return first

    def difference(self, a: Any, b: Any, *, figure: str = "risk") -> Estimate:
        """One density's figure less another's, paired by row.

        Parameters
        ----------
        a, b
            The densities' names.
        figure : {"risk", "error", "log_loss", "brier"}

        Returns
        -------
        Estimate
            Negative where `a` does better.

        Raises
        ------
        InputError
            If a name or the figure is unknown.
        """
        require_choice("figure", figure, list(_FIGURES))
        for name in (a, b):
            require_choice("The density's name", name, list(self._evaluations))
        first, second = self._evaluations[a], self._evaluations[b]
        if isinstance(first, RangeEvaluation) and not np.isnan(getattr(second, figure).lower):
            return UNDEFINED if np.isnan(getattr(first, figure).lower) else between(*self._ends(a, b, figure))
        return _difference(first, second, figure)

    def _ends(self, a: Any, b: Any, figure: str) -> tuple[Estimate, Estimate]:
        """The difference if the unseen labels were the best for `a`, and if they were the worst."""
        first, second = (partly_labelled(self._evaluations[name]) for name in (a, b))
        assert first is not None
        assert second is not None
        in_second, per_row = positions_of(first.rows.labels, second.rows.labels), attrgetter(_FIGURES[figure])
        prob = self._evaluations[a].prob

        def pair(outcome: Outcome) -> tuple[Evaluation, Evaluation]:
            return Evaluation(outcome, prob), Evaluation(second.assuming(in_second[outcome.y]), prob)

        def gaps(outcome: Outcome) -> np.ndarray:
            with np.errstate(invalid="ignore"):
                return per_row(outcome) - per_row(outcome_of(pair(outcome)[1]))

        least, most = (_difference(*pair(outcome), figure) for outcome in first.extremes(gaps))
        return (Estimate(0.0, 0.0, 0.0),) * 2 if a == b else (least, most)

    def to_pandas(self) -> pd.DataFrame:
        """The comparison as a table.

        Returns
        -------
        DataFrame
            A row per density, best first: each figure, its paired difference from the best, and that interval.
        """
        ranked = self._ranked()
        columns = {}
        for figure in _FIGURES:
            values = [getattr(self._evaluations[name], figure).value for name in ranked]
            if not np.isnan([getattr(self._evaluations[name], figure).lower for name in ranked]).all():
                gaps = np.transpose([self.difference(name, ranked[0], figure=figure) for name in ranked])
                columns[figure] = values
                columns |= dict(
                    zip((f"{figure}_difference{end}" for end in ("", "_lower", "_upper")), gaps, strict=True)
                )
        return pd.DataFrame(columns, index=pd.Index(ranked, name="density", tupleize_cols=False))

    def _ranked(self) -> list[Any]:
        """Where labels are unseen, by the middle of each risk's range: no other can be the best whatever they are."""
        figures = [
            (result.log_loss.value, np.mean([end.value for end in ends_of(result, "risk")]))
            if isinstance(result, RangeEvaluation)
            else (result.log_loss.value, result.risk.value)
            for result in self._evaluations.values()
        ]
        names = list(self._evaluations)
        return [names[at] for at in np.lexsort(np.transpose(figures))]

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        first = next(iter(self._evaluations.values()))
        table = self.to_pandas().filter(regex="^risk|^error$|^log_loss$")
        sentences = [f"Differences are from the best, paired by row; their intervals hold {100 * first.prob:.4g}%."]
        if isinstance(first, RangeEvaluation):
            sentences[0] = sentences[0].replace("the best", "the first")
            sentences.append("The labels were selected, so each interval covers whatever the unseen ones are.")
        if bare := [name for name, result in self._evaluations.items() if isinstance(result, LabelEvaluation)]:
            sentences.append(f"The rule takes the labels of {listed(bare)} as certain, for lack of probabilities.")
        if partial := [name for name, result in self._evaluations.items() if not outcome_of(result).possible.all()]:
            sentences.append(
                f"Some rows are impossible under {listed(partial)}. Leaving those out may flatter the figures."
            )
        if (outcome := outcome_of(first)).method:
            return f"Comparison of {len(table)} densities on the same folds", sentences, table
        if describe(outcome.rule).needs is not None:
            sentences.append("The rule was calibrated for each fit by calibrate_from_model.")
        return f"Comparison of {len(table)} fits on the same {outcome.seen.sum():,.0f} rows", sentences, table


def _difference(first: Evaluation, second: Evaluation, figure: str) -> Estimate:
    value = getattr(first, figure).value - getattr(second, figure).value
    if not np.isfinite(value):
        return UNDEFINED if np.isnan(value) else Estimate(value, value, value)
    if first is second:
        return Estimate(0.0, 0.0, 0.0)
    gaps = _contributions(first, figure) - _contributions(second, figure)
    least, most = outcome_of(first).loss_range
    widest = {"risk": most - least, "error": 1.0, "brier": 2.0, "log_loss": np.abs(gaps).max()}[figure]
    return outcome_of(first).sample.mean(gaps, -widest, widest, first.prob)


def _contributions(evaluation: Evaluation, figure: str) -> np.ndarray:
    """Each row's influence on a figure that may leave rows out, such that their weighted mean is the figure."""
    outcome, mean = outcome_of(evaluation), getattr(evaluation, figure).value
    values = getattr(outcome, _FIGURES[figure])
    counted = np.isfinite(values)
    return values if counted.all() else mean + np.where(counted, values - mean, 0.0) / (outcome.weight @ counted)


def compare(
    densities: Mapping[Any, Any] | Sequence[Any],
    data: Any,
    target: Any = None,
    rule: Rule | None = None,
    *,
    per: Any = None,
    label_chance: Any = None,
    folds: Any = 5,
    calibration: str = "auto",
    prob: float = 0.9,
    **fit_options: Any,
) -> Comparison:
    """Cross-validate several densities, or scikit-learn classifiers, on the same folds; or judge fits as they are.

    Parameters
    ----------
    densities : mapping or list
        `{name: density}`, or densities to be named after their families. A classifier is judged as it is, with no
        correction unless `correct=True` is passed. If it has no `predict_proba`, its labels count as certain, and it
        has no log loss, Brier score or AUC. Or all may be fits, each of which is then judged on `data` as by
        `evaluate`, with no refit.
    data, target, rule, per, label_chance, folds, calibration, prob, **fit_options
        As for `cross_validate`. Classifiers ignore the options that concern estimation and sampling. Fits take no
        `folds`, and of the options only those for rows, `class_prior` and `seed`. Their `target` is by default their
        own, and a rule that needs calibration is calibrated from each one's model.

    Returns
    -------
    Comparison
        It has `evaluations`, `best`, `difference(a, b, figure="risk")` and `to_pandas()`.

    Raises
    ------
    InputError
        If there are fewer than two densities, a classifier fails or lacks what the rule or the weights need, and as for
        `cross_validate`. If fits are mixed with densities, differ in their labels or fixed class priors, or were
        trained on these rows.
    UnsupportedError
        If a classifier would have to simulate rows, or to give their stability or typicality.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> wine = load_wine(as_frame=True).frame
    >>> bp.compare({"new": bp.Gaussian(), "in use": DecisionTreeClassifier()}, wine, "target").best
    'new'
    >>> train, test = wine[::2], wine[1::2]
    >>> every, one = (bp.fit(bp.Gaussian(), train, "target", features=features) for features in (None, ["ash"]))
    >>> bp.compare({"all": every, "ash alone": one}, test).best
    'all'
    """
    rule, named = checked_rule(rule), _named(densities)
    require_share("prob", prob)
    given = fit_options | {"label_chance": label_chance}
    if fits := [name for name, each in named.items() if isinstance(each, Fit)]:
        if others := [name for name in named if name not in fits]:
            raise InputError(
                f"A fit, such as {fits[0]!r}, is judged on the rows as it is, but {listed(others)} would be trained on "
                "folds of them, so they would learn from different rows. Pass only fits, or only densities and "
                "classifiers."
            )
        given |= {} if np.isscalar(folds) and folds == 5 else {"folds": folds}
        with noting(hold=Notice) as every:
            evaluations = evaluated_fits(named, data, target, rule, per, calibration=calibration, prob=prob, **given)
        notify(*first_of_each_topic(every))
        return Comparison(evaluations)
    if target is None:
        raise InputError("target must name the column of labels. It may be left out only when comparing fits.")
    with noting(hold=Notice) as every:
        experiments = {name: _experiment(each, data, target, rule, per, given) for name, each in named.items()}
        # The density that sees the most columns can best tell copies from rows that are equal by chance.
        widest = max(experiments.values(), key=lambda experiment: len(experiment.table.layout.columns))
        plan, evaluations = plan_of(widest, folds), {}
        shared = list(every)
        # Classifiers go first, so that one that cannot take the table says so before any slow sampling.
        for name, experiment in sorted(
            experiments.items(), key=lambda pair: not isinstance(pair[1].density, Classifier)
        ):
            alike = replace(experiment, owners=widest.owners, design=widest.design, selection=widest.selection)
            with noting() as own:
                outcome = cross_validated(alike, plan, rule, calibration)
                unlabelled = unlabelled_outcomes(alike, outcome)
            notices = first_of_each_topic(shared + own)
            evaluations[name] = found = with_selection(
                outcome,
                alike.selection,
                unlabelled,
                prob,
                mislabelling=alike.table.reading.mislabelling,
                notices=notices,
            )
            if isinstance(experiment.density, Classifier) and not experiment.density.gives_proba:
                kind = LabelRangeEvaluation if isinstance(found, RangeEvaluation) else LabelEvaluation
                evaluations[name] = kind(outcome_of(found), prob, notices=notices, partly=partly_labelled(found))
    notify(*first_of_each_topic(every))
    return Comparison({name: evaluations[name] for name in named})


def _experiment(candidate: Any, data: Any, target: Any, rule: Rule, per: Any, options: dict[str, Any]) -> Experiment:
    if isinstance(density := as_density(candidate, data), Classifier):
        if describe(rule).needs or describe(rule).sets_aside:
            require_proba(density, f"this {type(rule).__name__}")
        # It is usually the model in use, whose own probabilities are the ones to beat.
        options = {"correct": False} | {name: value for name, value in options.items() if name not in _OF_SAMPLING}
    return Experiment.of(density, data, target, per, rule, **options)


def _named(densities: Any) -> dict[Any, Any]:
    if isinstance(densities, str) or not isinstance(densities, Mapping | Sequence) or len(densities) < 2:
        raise InputError("densities must be a list of at least two densities or fits, or a mapping from names to them.")
    if isinstance(densities, Mapping):
        return dict(densities)
    unfitted = [record_of(one).density if isinstance(one, Fit) else one for one in densities]
    families = [display_name(as_density(one)) for one in unfitted]
    in_full = [re.sub(r"\n\s*", " ", repr(one)) for one in unfitted]
    names = [name if families.count(name) == 1 else full for name, full in zip(families, in_full, strict=True)]
    numbered = [name if names.count(name) == 1 else f"{name} {at}" for at, name in enumerate(names, 1)]
    return dict(zip(numbered, densities, strict=True))
