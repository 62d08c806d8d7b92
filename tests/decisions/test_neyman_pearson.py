import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesppl as bp


@pytest.mark.parametrize("null", ["first", "second"])
def test_two_normals_cut_at_the_normal_quantile(two_normals, null):
    rule = bp.NeymanPearson(null, alpha=0.05).calibrate_from_model(two_normals)
    # The log likelihood ratio is 2x − 2; a quantile of a million rows has a standard error of 0.0021.
    assert rule.log_threshold / 2 + 1 == pytest.approx(1.6449, abs=0.0085)
    assert rule.power == pytest.approx(0.6388, abs=0.004)
    assert rule.type1 == pytest.approx(0.05, abs=1e-5)
    assert "model" in rule.guarantee
    x = np.array([1.6, 1.7]) if null == "first" else 2 - np.array([1.6, 1.7])
    for class_prior in (None, {"first": 0.99, "second": 0.01}):
        actions = rule.decide(two_normals.predict({"x": x}, class_prior=class_prior)).action.values
        assert list(actions == null) == [True, False]


def test_a_discrete_feature_stays_within_alpha_without_randomising():
    fit = bp.known({0: pm.Binomial.dist(10, 0.3), 1: pm.Binomial.dist(10, 0.6)}, "x")
    rule = bp.NeymanPearson(0, alpha=0.05).calibrate_from_model(fit)
    assert (rule.type1, rule.power) == pytest.approx((stats.binom.sf(5, 10, 0.3), stats.binom.sf(5, 10, 0.6)), abs=1e-5)
    assert list(rule.decide(fit.predict({"x": [5, 6]})).action.values) == [0, 1]


def test_held_out_needs_59_null_rows_and_with_100_takes_the_99th(from_scores):
    rule, scores = bp.NeymanPearson("null", alpha=0.05, delta=0.05), np.random.default_rng(0).normal(size=100)
    with pytest.raises(bp.InputError, match=r"at least 59 .* there are 58"):
        rule.calibrate(from_scores(scores[:58]), ["null"] * 58)
    assert rule.calibrate(from_scores(scores[:59]), ["null"] * 59).log_threshold == pytest.approx(scores[:59].max())
    calibrated = rule.calibrate(from_scores(scores), ["null"] * 100)
    assert calibrated.log_threshold == pytest.approx(np.sort(scores)[98])
    assert "distribution-free" in calibrated.guarantee
    assert (calibrated.decide(from_scores(scores)).action == "other").sum() == 1


@pytest.mark.parametrize("null", ["a", "b"])
@pytest.mark.parametrize(("p_null", "expected"), [(0.0, [True, True, True]), (1.0, [False, False, True])])
def test_an_infinite_threshold_keeps_the_bound(null, p_null, expected):
    """A null that its own rows rule out is never left. If they rule out the other, it is left wherever it can be."""

    def prediction(p):
        columns = [p, 1 - p] if null == "a" else [1 - p, p]
        return bp.Prediction.from_proba(pd.DataFrame(dict(zip("ab", columns, strict=True))))

    rule = bp.NeymanPearson(null, alpha=0.1).calibrate(prediction(np.full(20, p_null)), [null] * 20)
    assert np.isinf(rule.log_threshold)
    assert rule.type1 == 0
    assert list(rule.decide(prediction(np.array([0, 0.5, 1]))).action.values == null) == expected


def true_errors(rule, from_scores, n_rows):
    rng = np.random.default_rng(1)
    rules = [rule.calibrate(from_scores(rng.normal(size=n_rows)), ["null"] * n_rows) for _ in range(600)]
    return stats.norm.sf([rule.log_threshold for rule in rules])


@pytest.mark.slow
def test_violations_stay_within_delta(from_scores):
    violated = true_errors(bp.NeymanPearson("null", alpha=0.05, delta=0.05), from_scores, 100) > 0.05
    assert stats.binomtest(violated.sum(), 600, 0.05, alternative="greater").pvalue > 0.01
    assert stats.binomtest(violated.sum(), 600, stats.binom.cdf(1, 100, 0.05)).pvalue > 0.001


@pytest.mark.slow
def test_without_delta_the_error_is_alpha_on_average(from_scores):
    errors = true_errors(bp.NeymanPearson("null", alpha=0.1), from_scores, 29)
    assert errors.mean() == pytest.approx(0.1, abs=4 * stats.sem(errors))


def test_delta_from_the_model_is_a_posterior_probability():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"x": rng.normal(size=40) + 3 * (np.arange(40) % 2), "y": np.arange(40) % 2})
    fit = bp.fit(bp.Gaussian(covariance="shared"), rows, "y", seed=0)
    rule = bp.NeymanPearson(0, alpha=0.1, delta=0.1).calibrate_from_model(fit)
    grid = np.linspace(-1, 4, 5001)
    cut = grid[rule.decide(fit.predict({"x": grid})).action.values.argmax()]
    means, covariances = fit._record.posterior.gaussians(np.arange(4000))
    violated = stats.norm.sf(cut, means[:, 0, 0], np.sqrt(covariances[:, 0, 0, 0])) > 0.1
    assert violated.mean() == pytest.approx(0.1, abs=3 * np.sqrt(0.09 / 200))


def test_another_classifiers_probabilities_serve_without_their_prior():
    p = np.linspace(0.01, 0.99, 99)
    prediction = bp.Prediction.from_proba(pd.DataFrame({"ill": p, "well": 1 - p}))
    rule = bp.NeymanPearson("well", alpha=0.1).calibrate(prediction, ["well"] * 99)
    assert (rule.decide(prediction).action == "ill").sum() == 9


def test_misuse_is_named(two_normals):
    with pytest.raises(bp.InputError, match="not calibrated"):
        bp.NeymanPearson("first", alpha=0.1).decide(two_normals.predict({"x": [0.0]}))
    with pytest.raises(bp.InputError, match="null is 'third'"):
        bp.NeymanPearson("third", alpha=0.1).calibrate_from_model(two_normals)
    with pytest.raises(bp.InputError, match="two labels, not 3"):
        bp.NeymanPearson(0, alpha=0.1).calibrate(bp.Prediction.from_proba(np.eye(3)), [0, 1, 2])
    with pytest.raises(bp.InputError, match="alpha is 5"):
        bp.NeymanPearson(0, alpha=5)


def test_training_rows_give_no_guarantee():
    rows = pd.DataFrame({"x": np.random.default_rng(3).normal(size=100), "y": np.arange(100) % 2})
    prediction = bp.fit(bp.Gaussian(), rows, "y").predict(rows)
    with pytest.warns(bp.CalibrationWarning, match="100% of the calibration rows repeat training rows"):
        rule = bp.NeymanPearson(0, alpha=0.1).calibrate(prediction, rows["y"])
    assert rule.guarantee.startswith("None.")


def test_probabilities_with_and_without_their_prior_are_not_mixed():
    p = np.linspace(0.01, 0.99, 99)
    frame = pd.DataFrame({"ill": p, "well": 1 - p})
    stated = bp.Prediction.from_proba(frame, class_prior={"ill": 0.1, "well": 0.9})
    with pytest.raises(bp.InputError, match="different scales"):
        bp.NeymanPearson("ill", alpha=0.1).calibrate(stated, ["ill"] * 99).decide(bp.Prediction.from_proba(frame))
