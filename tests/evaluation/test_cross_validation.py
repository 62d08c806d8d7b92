import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import model_selection
from sklearn.naive_bayes import GaussianNB

import bayesppl as bp


@pytest.mark.parametrize(("covariance", "right"), [("full", 177), ("shared", 176)])
def test_wine_left_out_one_at_a_time(wine, covariance, right):
    result = bp.cross_validate(bp.Gaussian(covariance=covariance), wine, "target", folds="loo", estimate="unbiased")
    assert np.trace(result.confusion) == right
    assert "closed form" in repr(result)


@pytest.mark.parametrize(
    "options", [{}, {"estimate": "mle"}, {"estimate": "unbiased", "class_prior": {"ill": 0.1, "well": 0.9}}]
)
def test_closed_form_leave_one_out_equals_refitting_under_the_same_prior(two_clouds, options):
    rows = two_clouds.iloc[:24].assign(amount=np.arange(24.0))
    prior = None if options else bp.GaussianPrior(mean=[0, 0], mean_count=1, covariance=np.eye(2), covariance_count=4)
    rule = bp.Reject(bp.MinRisk({"treat": 3, "wait": {"well": 0, "ill": {"amount": 1}}}), min_proba=0.7)
    closed, refitted = (
        bp.cross_validate(
            bp.Gaussian(parameter_prior=prior), rows, "state", rule, folds=folds, features=["u", "v"], **options
        )
        for folds in ("loo", model_selection.LeaveOneOut())
    )
    assert "closed form" in repr(closed)
    pd.testing.assert_frame_equal(closed.to_pandas(), refitted.to_pandas())
    pd.testing.assert_frame_equal(closed.summary, refitted.summary)


def test_folds_match_scikit_learn(wine):
    splitter = model_selection.KFold(4, shuffle=True, random_state=0)
    result = bp.cross_validate(bp.Gaussian(covariance="diagonal"), wine, "target", folds=splitter, estimate="mle")
    expected = model_selection.cross_val_predict(
        GaussianNB(var_smoothing=0), wine.drop(columns="target"), wine["target"], cv=splitter, method="predict_proba"
    )
    assert result.to_pandas().filter(like="p_").to_numpy() == pytest.approx(expected, abs=1e-8)


def test_folds_are_stratified_shuffled_and_seeded(wine):
    def tests(**options):
        return [
            fold.test.tolist() for fold in bp.cross_validate(bp.Gaussian(), wine, "target", **options)._outcome.folds
        ]

    folds = tests()
    assert sorted(row for fold in folds for row in fold) == list(range(178))
    assert np.ptp([np.bincount(wine["target"].iloc[fold]) for fold in folds], axis=0).max() == 1
    assert folds == tests() != tests(seed=1)


@pytest.mark.parametrize("density", [bp.Gaussian(), bp.TAN(), bp.Parzen()], ids=repr)
@pytest.mark.parametrize("rule", [None, bp.NeymanPearson("ill", alpha=0.2)], ids=["min-error", "calibrated"])
def test_a_row_is_judged_alike_whatever_its_fellow_test_rows_hold(two_clouds, density, rule):
    split = [(np.arange(200), np.arange(200, 300))]
    spoiled = two_clouds.copy()
    spoiled.iloc[220:, :2] *= 50
    spoiled.iloc[220:, 2] = "ill"
    first, second = (bp.cross_validate(density, rows, "state", rule, folds=split) for rows in (two_clouds, spoiled))
    pd.testing.assert_frame_equal(first.to_pandas().iloc[:20], second.to_pandas().iloc[:20])


@pytest.mark.slow
def test_leave_one_out_refits_what_the_labels_tuned(two_clouds):
    rows = two_clouds.iloc[:30]
    for density in (bp.TAN(), bp.KNN()):
        asked, refitted = (
            bp.cross_validate(density, rows, "state", folds=f) for f in ("loo", model_selection.LeaveOneOut())
        )
        pd.testing.assert_frame_equal(asked.to_pandas(), refitted.to_pandas())
    many = pd.concat([two_clouds.assign(u=two_clouds["u"] + shift) for shift in np.arange(7) / 100])
    with pytest.raises(bp.InputError, match="2,100 refits"):
        bp.cross_validate(bp.Gaussian(), many, "state", bp.Minimax(), folds="loo")


def test_rows_never_or_repeatedly_tested(two_clouds):
    later = bp.cross_validate(bp.Gaussian(), two_clouds, "state", folds=model_selection.TimeSeriesSplit(2))
    assert later.to_pandas().index.equals(two_clouds.index[100:])
    splits = list(model_selection.KFold(3).split(two_clouds))
    once, thrice = (bp.cross_validate(bp.Gaussian(), two_clouds, "state", folds=splits * times) for times in (1, 3))
    assert (thrice.confusion == 3 * once.confusion).all()
    pd.testing.assert_frame_equal(once.summary, thrice.summary)


@pytest.mark.parametrize("folds", [4, "loo", model_selection.GroupKFold(3)])
def test_groups_stay_whole_and_copies_add_no_certainty(two_clouds, folds):
    people = two_clouds.iloc[:24].assign(person=np.arange(24.0))
    rows = pd.concat([people] * 6)
    result = bp.cross_validate(bp.Gaussian(), rows, "state", folds=folds, groups="person")
    for fold in result._outcome.folds:
        assert fold.fit.features == ("u", "v")
        assert (rows["person"].iloc[fold.test].value_counts() == 6).all()
    wrong = 24 * result.error.value
    assert result.error[1:] == pytest.approx(stats.beta(wrong + 0.5, 24.5 - wrong).interval(0.9), abs=0.01)


@pytest.mark.parametrize("options", [{}, {"estimate": "mle"}, {"folds": "loo"}])
def test_a_label_may_be_missing_from_a_training_part(two_clouds, options):
    rows = two_clouds.iloc[:60].copy()
    rows.iloc[0, 2] = "rare"
    result = bp.cross_validate(bp.Gaussian(covariance="shared"), rows, "state", **options)
    assert result.confusion.sum() == 60
    assert result.label_error.value.sel(label="rare") == 1


def test_notices_come_once(survey):
    rows = survey.assign(customer_id=np.arange(240))
    rows.loc[:3, "q2"] = ["odd", "odder", "oddest", "strange"]
    with pytest.warns(bp.DataWarning) as caught:
        bp.cross_validate(bp.NaiveBayes(), rows, "label")
    assert [str(warning.message)[:11] for warning in caught] == ["Left out: '", "Column 'q2'"]
    assert {warning.filename for warning in caught} == {__file__}


def test_neyman_pearson_keeps_its_promise_inside_folds_under_a_wrong_model():
    rng = np.random.default_rng(0)
    y = np.arange(6000) % 2
    rows = pd.DataFrame({"x": np.where(y, rng.normal(1, 0.5, 6000), rng.uniform(-1, 1, 6000)), "y": y})
    rule = bp.NeymanPearson(0, alpha=0.2)

    def missed(way, **options):
        return bp.cross_validate(bp.Gaussian(), rows, "y", rule, folds=2, calibration=way, **options).label_error.value[
            0
        ]

    with pytest.warns(bp.ModelWarning):
        held_out, contradicted = missed("auto"), missed("model")
    modelled = missed("model", correct=False)
    # 3,000 null rows are judged, by thresholds from 1,000.
    assert held_out == pytest.approx(0.2, abs=3 * np.sqrt(0.16 / 3000 + 0.16 / 1000))
    assert contradicted == pytest.approx(0.2, abs=3 * np.sqrt(0.16 / 3000 + 0.16 / 3000))
    assert modelled == pytest.approx((1 - stats.norm.ppf(0.8) / 3**0.5) / 2, abs=0.025)


def test_a_rule_is_calibrated_again_the_way_that_it_was(two_clouds):
    def source(rule, **options):
        return bp.cross_validate(
            bp.Gaussian(), two_clouds, "state", rule, folds=2, draws=20, **options
        )._outcome.calibration

    fit = bp.fit(bp.Gaussian(), two_clouds, "state", seed=0)
    assert source(bp.Reject(bp.Minimax(), cost=0.4)) == "held-out"
    assert source(bp.NeymanPearson("ill", alpha=0.1).calibrate_from_model(fit)) == "model"
    assert source(bp.NeymanPearson("ill", alpha=0.1, delta=0.05)) == "held-out"
    strict = bp.NeymanPearson("ill", alpha=0.05, delta=0.05)
    with pytest.warns(bp.CalibrationWarning, match="59 rows of 'ill'"):
        assert source(strict) == "model"
    with pytest.raises(bp.InputError, match="59 rows of 'ill'"):
        source(strict.calibrate(fit.predict(new := fit.simulate(1000, seed=0)), new["state"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 301}, "only 300 rows"),
        ({"folds": "ten"}, "must be a number"),
        ({"folds": [(range(200), range(150, 300))]}, "50 of its own test rows"),
        ({"folds": model_selection.GroupKFold()}, "groups"),
        ({"groups": "ward"}, "'ward' is not in the table"),
        ({"groups": np.zeros(300)}, "one group"),
        ({"seeds": 1}, "'seeds'"),
        ({"calibration": "holdout"}, "'held-out'"),
        ({"rule": bp.MinRisk({"x": {"ill": 1}, "y": 2})}, "lacks the label 'well'"),
    ],
)
def test_bad_input_is_named(two_clouds, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.cross_validate(bp.Gaussian(), two_clouds, "state", **options)
