"""`compare` judges fits on the rows given, as `evaluate` would."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

LOSS = bp.Loss({"no": {"no": 0, "yes": {"cost": 1}}, "yes": {"no": 1, "yes": 0}})


def table(seed, n=200):
    rng = np.random.default_rng(seed)
    yes = np.arange(n) // 2 % 3 == 0
    columns = {"a": rng.normal(1.5 * yes), "b": rng.normal(0.5 * yes), "cost": rng.uniform(1, 5, n)}
    return pd.DataFrame(columns | {"who": 1000 * seed + np.arange(n) // 2, "y": np.where(yes, "yes", "no")})


TRAIN, TEST = table(0), table(1)


def fitted(features=("a",), density=None, rows=TRAIN, **options):
    columns = [*features, "y", "who"] if "groups" in options else [*features, "y"]
    return bp.fit(density or bp.Gaussian(), rows[columns], "y", **options)


@pytest.fixture(scope="module")
def fits():
    return {"b": fitted("b", labels=["yes", "no"]), "both": fitted("ab")}


@pytest.mark.parametrize("options", [{}, {"groups": "who"}, {"weights": np.arange(200) % 3, "prob": 0.5}])
def test_each_fit_gets_what_evaluate_gives(fits, options):
    comparison = bp.compare(fits, TEST, "y", bp.MinRisk(LOSS), **options)
    for name, fit in fits.items():
        alone = bp.evaluate(fit.predict(TEST), TEST["y"], bp.MinRisk(LOSS), data=TEST, **options)
        pd.testing.assert_frame_equal(comparison.evaluations[name].summary, alone.summary)
    assert comparison.best == "both"


def test_differences_are_paired_by_row_whatever_the_order_of_the_labels(fits):
    comparison = bp.compare(fits, TEST)
    proba = {name: fit.predict(TEST).to_pandas() for name, fit in fits.items()}
    losses = {name: -np.log(own["p_yes"].where(TEST["y"] == "yes", own["p_no"])) for name, own in proba.items()}
    gap = comparison.difference("b", "both", figure="log_loss")
    assert gap.value == pytest.approx((losses["b"] - losses["both"]).mean())
    in_order = bp.compare(fits | {"b": fitted("b")}, TEST)
    assert tuple(gap) == pytest.approx(tuple(in_order.difference("b", "both", figure="log_loss")))
    assert "2 fits on the same 200 rows" in repr(comparison)
    assert "folds" not in repr(comparison)


def test_a_list_is_named_after_the_families():
    names = bp.compare([fitted(), fitted(density=bp.NaiveBayes())], TEST).evaluations
    assert list(names) == list(bp.compare([bp.Gaussian(), bp.NaiveBayes()], TEST[["a", "y"]], "y").evaluations)
    assert len(bp.compare([fitted("a"), fitted("b")], TEST).evaluations) == 2


def test_the_groups_of_one_fit_hold_for_all(fits):
    rows = TEST.drop(index=range(0, 100, 2))
    comparison = bp.compare(fits | {"grouped": fitted(groups="who")}, rows)
    assert comparison.evaluations["b"].error == bp.evaluate(fits["b"].predict(rows), rows["y"], groups="who").error


def test_unlabelled_rows_are_dropped_with_one_warning(fits):
    with pytest.warns(bp.DataWarning) as caught:
        comparison = bp.compare(fits, TEST.assign(y=TEST["y"].mask(TEST.index < 7)), unlabelled="drop")
    assert (len(caught), len(comparison.evaluations["b"])) == (1, 193)


def test_a_class_prior_holds_for_all(fits):
    prior = {"no": 0.9, "yes": 0.1}
    fixed = {"b": fitted("b", labels=["yes", "no"], class_prior=prior), "both": fitted("ab", class_prior=prior)}
    pd.testing.assert_frame_equal(
        bp.compare(fits, TEST, class_prior=prior).to_pandas(), bp.compare(fixed, TEST).to_pandas()
    )
    with pytest.raises(bp.InputError, match="same class prior"):
        bp.compare(fits | {"b": fixed["b"]}, TEST)


@pytest.mark.slow
def test_each_fit_calibrates_the_rule_for_itself(fits):
    rule = bp.NeymanPearson({"yes": 0.2})
    comparison = bp.compare(fits, TEST, rule=rule)
    for name, fit in fits.items():
        alone = bp.evaluate(fit.predict(TEST), TEST["y"], rule.calibrate_from_model(fit))
        assert comparison.evaluations[name].error == alone.error
    assert "by calibrate_from_model" in repr(comparison)
    held = table(2)
    rule = rule.calibrate(fits["b"].predict(held), held["y"])
    with pytest.raises(bp.InputError, match='calibration="model"'):
        bp.compare(fits, TEST, rule=rule)
    pd.testing.assert_frame_equal(
        bp.compare(fits, TEST, "y", rule, calibration="model").to_pandas(), comparison.to_pandas()
    )


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda: fitted(rows=pd.concat([TRAIN, TEST[:100]])), {}, "'other' was trained on 50% of these rows"),
        (lambda: fitted(rows=TRAIN.replace({"yes": "si"})), {}, "'other' has the labels"),
        (lambda: bp.fit(bp.Gaussian(), TRAIN[["a"]].assign(z=TRAIN["y"]), "z"), {}, "differ in their target"),
        (bp.Gaussian, {}, "only fits, or only densities"),
        (fitted, {"folds": 10}, "'folds' would do nothing"),
        (fitted, {"draws": 10}, "'draws' would do nothing"),
    ],
)
def test_what_cannot_be_compared_fairly_is_refused(fits, other, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.compare(fits | {"other": other()}, TEST, **options)


def test_densities_need_a_target():
    with pytest.raises(bp.InputError, match="only when comparing fits"):
        bp.compare([bp.Gaussian(), bp.NaiveBayes()], TEST)
