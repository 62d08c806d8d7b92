"""Several fits judged on the same held-out rows, in such a way that their figures can be paired."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from ..data import RowOptions, UnlabelledRows, positions_of
from ..decisions import Rule, describe, letting_in, selection_in, tell_of_unlabelled
from ..errors import InputError, require_choice
from ..fitting import Fit, record_of
from ..notices import first_of_each_topic, noting
from ..prediction import LabelledSample, Prediction, scores_of
from ..wording import listed
from .evaluation import Evaluation
from .held_out import judged
from .selected import with_selection


def evaluated_fits(
    fits: Mapping[Any, Fit],
    data: Any,
    target: Any,
    rule: Rule,
    per: Any,
    *,
    calibration: str,
    prob: float,
    class_prior: Any = None,
    label_chance: Any = None,
    seed: int | None = None,
    **options: Unpack[RowOptions],
) -> dict[Any, Evaluation]:
    if of_training := [name for name in options if name not in RowOptions.__annotations__]:
        raise InputError(
            f"Fits are judged as they are, with no refit, so {listed(of_training)} would do nothing. Leave that out, "
            "or pass densities to cross-validate."
        )
    _require_same_labels(fits)
    if class_prior is None:
        _require_same_population(fits)
    _require_calibration_from_model(rule, calibration)
    if target is None:
        target = _shared_column([fit.target for fit in fits.values()], "target")
    predictions, notices = {}, {}
    weights = None if per is None else options.pop("weights", None)  # Joining uses them up.
    for name, fit in fits.items():
        with noting() as notices[name]:
            predictions[name] = fit.predict(data, class_prior=class_prior, per=per, weights=weights)
    # All are judged on one reading of the rows. The fit that sees the most columns can best tell copies from chance.
    widest = scores_of(predictions[max(fits, key=lambda name: len(record_of(fits[name]).layout.columns))])
    with noting() as of_rows:
        shared = _shared_options(predictions, letting_in(options, label_chance))
        with noting(hold=UnlabelledRows) as left_out:
            sample = widest.with_units(widest.sample(target, shared))
        table = widest.table.told(shared)
        selection = selection_in(widest, table, sample.positions, describe(rule).columns, None, label_chance)
        tell_of_unlabelled(left_out, selection)
    each = (scores_of(prediction) for prediction in predictions.values())
    noisy = next((scores for scores in each if scores.mislabelling(shared) is not None), widest)
    mislabelling, evaluations = noisy.mislabelling(shared), {}
    for name, prediction in predictions.items():
        own = LabelledSample(sample.positions, positions_of(widest.labels, prediction.labels)[sample.y], sample.design)
        if (source := scores_of(prediction).source) is not None and (share := source.share_trained_on(*own)):
            raise InputError(
                f"The fit {name!r} was trained on {share:.0%} of these rows, and they would favour the most "
                "flexible fit. Pass rows that no fit has seen, or pass the densities to cross-validate them."
            )
        with noting() as of_judging:
            calibrated = rule.calibrate_from_model(fits[name], seed=seed or 0)
            labelled, unlabelled = judged(prediction, own, calibrated, selection=selection)
        every = first_of_each_topic([*notices[name], *of_rows, *of_judging])
        evaluations[name] = with_selection(
            labelled,
            selection,
            unlabelled,
            prob,
            mislabelling=mislabelling and mislabelling.reordered(positions_of(prediction.labels, noisy.labels)),
            notices=every,
        )
    return evaluations


def _shared_options(predictions: Mapping[Any, Prediction], given: Mapping[str, Any]) -> Any:
    """A column that any one fit follows holds for all, and rows are dropped if any would drop them."""
    tables = [scores_of(prediction).table for prediction in predictions.values()]
    options = {"unlabelled": "drop" if any(table.unlabelled != "error" for table in tables) else "error"}
    for name in ("groups", "weights", "time"):
        if given.get(name) is None:
            followed = (table.option(name) for table in tables)
            options[name] = _shared_column([cells.name for cells in followed if cells is not None], name)
    return options | {name: value for name, value in given.items() if value is not None}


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
