import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import calibration, metrics

import bayesppl as bp

FIGURES = ("error", "coverage", "risk", "expected_risk", "log_loss", "brier")


def calibrated(n, seed=0, labels="abc", sharpness=1.5):
    rng = np.random.default_rng(seed)
    proba = special.softmax(sharpness * rng.normal(size=(n, len(labels))), axis=1)
    truth = np.array(list(labels))[(rng.random((n, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1)]
    return bp.Prediction.from_proba(pd.DataFrame(proba, columns=list(labels))), truth


def two_labels(second):
    return bp.Prediction.from_proba(pd.DataFrame({"a": 1 - np.array(second), "b": second}))


@pytest.mark.parametrize("prior", [None, {"a": 0.7, "b": 0.2, "c": 0.1}])
def test_figures_match_scikit_learn(prior):
    prediction, truth = calibrated(400)
    result = bp.evaluate(prediction, truth, class_prior=prior)
    proba = prediction.proba.values
    chosen = np.array(list("abc"))[proba.argmax(axis=1)]
    weight = {"sample_weight": prior and [prior[label] / (truth == label).sum() for label in truth]}
    assert (result.confusion.values == metrics.confusion_matrix(truth, chosen)).all()
    assert result.error.value == pytest.approx(metrics.zero_one_loss(truth, chosen, **weight))
    assert result.risk == pytest.approx(result.error)
    assert result.log_loss.value == pytest.approx(metrics.log_loss(truth, proba, **weight))
    assert result.brier.value == pytest.approx(metrics.brier_score_loss(truth, proba, **weight))
    assert result.auc == pytest.approx(metrics.roc_auc_score(truth, proba, multi_class="ovr", **weight))
    assert result.label_error.value.values == pytest.approx(1 - metrics.recall_score(truth, chosen, average=None))
    assert result.expected_risk.value == pytest.approx(
        np.average(1 - proba.max(axis=1), weights=weight["sample_weight"])
    )


def test_calibration_and_roc_match_scikit_learn():
    prediction, truth = calibrated(2000, labels="ab")
    result, second = bp.evaluate(prediction, truth), prediction.proba.values[:, 1]
    observed, predicted = calibration.calibration_curve(truth == "b", second, n_bins=10, strategy="uniform")
    curve = result.calibration.sel(label="b")
    assert curve["observed"].values == pytest.approx(observed)
    assert curve["predicted"].values == pytest.approx(predicted)
    shares = np.histogram(second, 10, (0, 1))[0] / 2000
    assert result.calibration_error == pytest.approx(shares @ abs(observed - predicted))
    false, true, cuts = metrics.roc_curve(truth == "b", second)
    roc = result.roc()
    assert np.trapezoid(true, false) == pytest.approx(roc.attrs["auc"])
    point = roc.isel(point=100)
    assert (second[truth == "b"] >= point["threshold"].item() - 1e-12).mean() == pytest.approx(
        point["true_positive_rate"]
    )
    assert np.abs(cuts - point["threshold"].item()).min() < 0.01


def test_probabilities_that_round_to_one_keep_their_order_and_their_log_loss():
    prediction = bp.Prediction.from_likelihood(
        pd.DataFrame({"a": [1e-300, 1e-200, 1e-100], "b": [1e300, 1.0, 1.0]}), {"a": 0.5, "b": 0.5}
    )
    result = bp.evaluate(prediction, ["a", "b", "b"])
    assert result.auc == 0
    assert result.log_loss.value == pytest.approx(0.5 * 600 * np.log(10))


def test_a_rate_has_jeffreys_interval_even_when_no_error_was_seen():
    result = bp.evaluate(two_labels([0.1] * 40), ["a"] * 37 + ["b"] * 3, prob=0.8)
    assert result.error[1:] == pytest.approx(stats.beta(3.5, 37.5).interval(0.8))
    flawless = bp.evaluate(two_labels([0.0] * 20 + [1.0] * 20), ["a"] * 20 + ["b"] * 20)
    assert flawless.error == pytest.approx((0, 0, stats.beta(0.5, 40.5).ppf(0.95)))
    assert all(getattr(flawless, name).upper > 0.01 for name in ("risk", "log_loss", "brier"))


def test_a_loss_interval_matches_dirichlet_draws():
    loss = bp.Loss({"run": {"a": 0, "b": 900}, "stop": {"a": 200, "b": 100}})
    truth = ["a"] * 50 + ["b"] * 2 + ["a"] * 8 + ["b"] * 10
    result = bp.evaluate(two_labels([0.01] * 52 + [0.9] * 18), truth, bp.MinRisk(loss))
    rng, with_the_prior_row = np.random.default_rng(0), ([51, 2, 8, 10], [50, 3, 8, 10])
    draws = np.vstack([rng.dirichlet(counts, 100_000) for counts in with_the_prior_row]) @ [0, 900, 200, 100]
    assert result.risk[1:] == pytest.approx(np.quantile(draws, [0.05, 0.95]), rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [None, {"a": 0.8, "b": 0.15, "c": 0.05}])
def test_intervals_cover_the_population_figures(prior):
    loss = bp.Loss({"a": {"a": 0, "b": 3, "c": 10}, "b": {"a": 1, "b": 0, "c": 4}, "c": {"a": 2, "b": 1, "c": 0}})
    rule, repeats = bp.Reject(bp.MinRisk(loss), cost=0.8), 200
    population = bp.evaluate(*calibrated(200_000, sharpness=3), rule, class_prior=prior)
    covered = dict.fromkeys(FIGURES, 0)
    for seed in range(1, repeats + 1):
        # At any one size, a rate's coverage swings with where the counts fall.
        result = bp.evaluate(*calibrated(60 + seed, seed, sharpness=3), rule, class_prior=prior)
        for name in FIGURES:
            _, lower, upper = getattr(result, name)
            covered[name] += lower <= getattr(population, name).value <= upper
    # Three standard errors below 90%; the prior's row at the worst case makes the intervals for losses cautious.
    assert all(0.9 - 3 * np.sqrt(0.09 / repeats) < count / repeats < 0.98 for count in covered.values()), covered


def test_a_flawless_common_label_does_not_lift_the_lower_end():
    def covers(missed):
        prediction = two_labels([0.1] * (170 + missed) + [0.9] * (100 - missed))
        error = bp.evaluate(prediction, ["a"] * 170 + ["b"] * 100, class_prior={"a": 0.98, "b": 0.02}).error
        return error.lower <= 0.02 * 0.5 <= error.upper

    assert sum(stats.binom.pmf(missed, 100, 0.5) for missed in range(30, 71) if covers(missed)) > 0.89


def test_actions_that_are_no_label_lower_the_coverage():
    prediction, truth = two_labels([0.05, 0.05, 0.5, 0.95, 0.45]), ["a", "b", "a", "b", "b"]
    priced = bp.evaluate(prediction, truth, bp.Reject(cost=0.2))
    assert (priced.error.value, priced.coverage.value, priced.risk.value) == pytest.approx((1 / 3, 0.6, 1.4 / 5))
    assert priced.confusion.sel(action="reject").values.tolist() == [1, 1]
    assert priced.label_coverage.value.values == pytest.approx([1 / 2, 2 / 3])
    unpriced = bp.evaluate(prediction, truth, bp.Reject(min_proba=0.8))
    assert unpriced.risk.value == pytest.approx(1 / 3)
    assert "leaves out 2 rows" in repr(unpriced)


def test_error_is_left_out_where_no_action_is_a_label():
    rule = bp.MinRisk({"lend": {"a": 0, "b": {"amount": 0.5}}, "refuse": 10})
    rows = pd.DataFrame({"amount": [100, 40, 1000]})
    result = bp.evaluate(two_labels([0.1, 0.1, 0.1]), ["b", "a", "b"], rule, data=rows)
    assert np.isnan(result.error).all()
    assert "error" not in repr(result) + result._repr_html_()
    assert result.to_pandas()["loss"].tolist() == [50, 0, 10]
    assert (result.risk.value, result.expected_risk.value) == pytest.approx((20, 17 / 3))


def test_an_impossible_row_counts_only_against_the_coverage():
    likelihood = pd.DataFrame({"a": [0.0, 0.9, 0.1], "b": [0.0, 0.1, 0.9]})
    result = bp.evaluate(bp.Prediction.from_likelihood(likelihood, {"a": 0.5, "b": 0.5}), ["a", "a", "b"])
    assert (result.coverage.value, result.error.value, result.risk.value) == (0.75, 0, 0)
    assert result.log_loss.value == pytest.approx(-np.log(0.9))
    assert result.confusion.sum() == 2
    assert result.to_pandas()["reason"].tolist() == ["impossible", "rule", "rule"]


def test_certainty_in_the_wrong_label_has_infinite_log_loss():
    assert bp.evaluate(two_labels([0.0, 0.5]), ["b", "a"]).log_loss == (np.inf,) * 3


def test_a_fixed_prior_reweights_and_a_given_one_changes_no_action():
    likelihood = pd.DataFrame({"a": [1, 1, 0.01, 1], "b": [0.1, 0.1, 1, 2]})
    prediction, truth = bp.Prediction.from_likelihood(likelihood, {"a": 0.9, "b": 0.1}), ["a", "a", "b", "b"]
    assert bp.evaluate(prediction, truth).error.value == pytest.approx(0.1 * 0.5)
    assert bp.evaluate(prediction, truth, class_prior={"a": 0.2, "b": 0.8}).error.value == pytest.approx(0.8 * 0.5)
    with pytest.raises(bp.InputError, match="share to 'b'"):
        bp.evaluate(prediction, ["a"] * 4, class_prior={"a": 0.2, "b": 0.8})
    with pytest.warns(bp.DataWarning, match="share to 'b'"):
        assert bp.evaluate(prediction, ["a"] * 4).error.value == 0.25


def test_a_group_keeps_its_own_label_shares():
    result = bp.evaluate(two_labels([0.1] * 6), list("aaaabb"), class_prior={"a": 0.9, "b": 0.1})
    group = bp.Evaluation(result._outcome.take(np.array([0, 4, 5])))
    assert group.error.value == pytest.approx(0.1 / (0.1 + 0.9 / 4))


@pytest.mark.slow
@given(st.integers(1, 30), st.integers(0, 10_000), st.booleans())
def test_intervals_hold_their_values_whatever_the_row_order(n, seed, reweight):
    prediction, truth = calibrated(n, seed, "ab")
    prior = {"a": 0.99, "b": 0.01} if reweight and len(set(truth)) == 2 else None
    rule = bp.Reject(cost=0.3)
    result = bp.evaluate(prediction, truth, rule, class_prior=prior)
    backwards = bp.Prediction.from_proba(prediction.proba.to_pandas().iloc[::-1])
    again = bp.evaluate(backwards, pd.Series(truth), rule, class_prior=prior)
    assert (result.summary["lower"] <= result.summary["value"] + 1e-15).all()
    assert (result.summary["value"] <= result.summary["upper"] + 1e-15).all()
    assert (result.summary["lower"] >= 0).all()
    assert again.summary.values == pytest.approx(result.summary.values, abs=1e-6)


def test_evaluating_scores_no_draws_and_the_result_is_immutable(two_clouds, monkeypatch):
    prediction = bp.fit(bp.Gaussian(), two_clouds, "state", seed=0).predict(two_clouds)
    monkeypatch.setattr("bayesppl.prediction.Scores._stages", None)
    result = bp.evaluate(prediction, two_clouds["state"].sort_index())
    assert "Evaluation of 300 rows" in repr(result)
    assert pickle.loads(pickle.dumps(result)).error == result.error
    assert result.error.value < 0.3
    with pytest.raises(AttributeError):
        result.error = 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: bp.evaluate(p.proba, ["a", "b"]), "takes a Prediction"),
        (lambda p: bp.evaluate(p, ["a"]), "each of 2 rows"),
        (lambda p: bp.evaluate(p, ["a", "z"]), "'z'"),
        (lambda p: bp.evaluate(p, ["a", "b"], {"x": 1, "y": 2}), "rule is a dict"),
        (lambda p: bp.evaluate(p, ["a", "b"], bp.Minimax()), "not calibrated"),
        (lambda p: bp.evaluate(p, ["a", "b"], prob=90), "prob is 90"),
        (lambda p: bp.evaluate(p, ["a", "b"]).roc("z"), "one of the labels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(bp.InputError, match=message):
        call(two_labels([0.2, 0.7]))


def test_every_threshold_reproduces_its_point_of_the_roc_curve(two_clouds):
    fit = bp.fit(bp.Gaussian(covariance="shared"), two_clouds, "state")
    far = two_clouds.assign(u=two_clouds.u * np.where(np.arange(300) % 4, 1, 40))  # Some probabilities round to 1.
    prediction, well = fit.predict(far), (far.state == "well").to_numpy()
    curve = bp.evaluate(prediction, "state").roc()
    called = prediction.corrected.proba.values[:, 1] >= curve["threshold"].values[:, None]
    np.testing.assert_allclose(called[:, well].mean(axis=1), curve["true_positive_rate"], atol=1e-12)
    np.testing.assert_allclose(called[:, ~well].mean(axis=1), curve["false_positive_rate"], atol=1e-12)
