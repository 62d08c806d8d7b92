"""Several fits judged on the same held-out rows, in such a way that their figures can be paired."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import as_frame, find_column, positions_of
from ..decisions import Rule, describe
from ..errors import InputError, require_choice
from ..fitting import Fit, record_of
from ..notices import Notice, first_of_each_topic, noting
from ..prediction import scores_of
from ..wording import listed
from .evaluation import Evaluation, evaluate, outcome_of


def evaluated_fits(
    fits: Mapping[Any, Fit],
    data: Any,
    target: Any,
    rule: Rule,
    *,
    groups: Any,
    weights: Any,
    calibration: str,
    prob: float,
    unlabelled: str = "error",
    class_prior: Any = None,
    seed: int | None = None,
    **of_training: Any,
) -> dict[Any, Evaluation]:
    if of_training:
        raise InputError(
            f"Fits are judged as they are, with no refit, so {listed(of_training)} would do nothing. Leave that out, "
            "or pass densities to cross-validate."
        )
    _require_same_labels(fits)
    if class_prior is None:
        _require_same_population(fits)
    _require_calibration_from_model(rule, calibration)
    frame = as_frame(data)
    if target is None:
        target = _shared_column([fit.target for fit in fits.values()], "target")
    truth = target if np.ndim(target) else frame[find_column(frame.columns, target, "target")]
    if groups is None:
        own = [record_of(fit).settings.groups for fit in fits.values()]
        groups = _shared_column([name for name in own if name and name in (*frame, *frame.index.names)], "groups")
    evaluations = {}
    for name, fit in fits.items():
        with noting() as notices:
            prediction = fit.predict(data, class_prior=class_prior)
            scores = scores_of(prediction)
            with noting(hold=Notice):  # `evaluate` says the same of the rows.
                sample = scores.sample(truth, groups, weights, data, unlabelled)
            if scores.source is not None and (share := scores.source.share_trained_on(*sample)):
                raise InputError(
                    f"The fit {name!r} was trained on {share:.0%} of these rows, and they would favour the most "
                    "flexible fit. Pass rows that no fit has seen, or pass the densities to cross-validate them."
                )
            calibrated = rule.calibrate_from_model(fit, seed=seed or 0)
            found = evaluate(
                prediction, truth, calibrated, data=data, groups=groups, weights=weights, unlabelled=unlabelled
            )
        evaluations[name] = Evaluation(outcome_of(found), prob, notices=first_of_each_topic(notices))
    return evaluations


def _require_same_labels(fits: Mapping[Any, Fit]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if len(fit.labels) != len(first.labels) or (positions_of(fit.labels, first.labels) < 0).any():
            raise InputError(
                f"The fit {name!r} has the labels {listed(fit.labels)}, but {first_name!r} has {listed(first.labels)}. "
                "Give bp.fit the same labels= for both."
            )


def _require_same_population(fits: Mapping[Any, Fit]) -> None:
    """A fit's figures are reweighted to the class prior that it fixed."""
    (first_name, first), *others = fits.items()
    shares = record_of(first).fixed_prior
    for name, fit in others:
        own = record_of(fit).fixed_prior
        if own is None or shares is None:
            same = own is shares
        else:
            same = np.allclose(own[positions_of(first.labels, fit.labels)], shares)
        if not same:
            raise InputError(
                f"The fits {first_name!r} and {name!r} do not fix the same class prior, so their figures would be of "
                "different populations. Pass class_prior=, which then holds for all."
            )


def _require_calibration_from_model(rule: Rule, asked: str) -> None:
    require_choice("calibration", asked, ("auto", "held-out", "model"))
    own = describe(rule)
    if asked == "auto" and own.calibration is not None:
        asked = own.calibration.source
    if own.needs is not None and asked == "held-out":
        raise InputError(
            f"Each fit needs its own calibration of this {own.title} rule, and the rows that judge it cannot give one. "
            'Pass calibration="model". Or calibrate it for each fit on other rows, and call bp.evaluate on each.'
        )


def _shared_column(names: list[Any], argument: str) -> Any:
    """The one column that the fits name; None if they name none."""
    if len(distinct := list(dict.fromkeys(names))) > 1:
        raise InputError(f"The fits differ in their {argument}: {listed(distinct)}. Pass {argument}= to choose one.")
    return distinct[0] if distinct else None
