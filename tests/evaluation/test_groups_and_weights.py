"""Evaluation of rows that belong to subjects, or were seen several times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

import bayesppl as bp
from bayesppl.evaluation import outcome_of, overall_reliability

LOSS = {"a": {"a": 0, "b": {"amount": 1}}, "b": {"a": 2, "b": 0}}


def predicted(log_odds):
    return bp.Prediction.from_proba(pd.DataFrame({"a": special.expit(-log_odds), "b": special.expit(log_odds)}))


def assert_same_figures(first, second):
    pd.testing.assert_frame_equal(first.summary, second.summary)
    for name in ("label_error", "label_coverage", "label_risk"):
        assert np.array(getattr(first, name)) == pytest.approx(np.array(getattr(second, name)), nan_ok=True)
    xr.testing.assert_allclose(first.calibration.drop_vars("rows"), second.calibration.drop_vars("rows"))
    assert (first.auc, first.calibration_error) == pytest.approx((second.auc, second.calibration_error))


@pytest.mark.slow
@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.booleans(), st.booleans())
@example(1314, False, False)
def test_whole_weights_give_the_figures_of_the_expanded_table(seed, grouped, reweight):
    rng, truth = np.random.default_rng(seed), np.array(["a", "b"] * 15)
    log_odds, weights = rng.normal(2.0 * (truth == "b") - 1), rng.integers(0, 6, 30)
    data = pd.DataFrame({"amount": rng.uniform(1, 5, 30), "who": rng.integers(12, size=30), "n": weights})
    each, rule = np.arange(30).repeat(weights), bp.Reject(bp.MinRisk(LOSS), cost=0.9)
    options = {"groups": "who" if grouped else None, "class_prior": {"a": 0.9, "b": 0.1} if reweight else None}
    weighted = bp.evaluate(predicted(log_odds), truth, rule, data=data, weights="n", **options)
    expanded = bp.evaluate(predicted(log_odds[each]), truth[each], rule, data=data.iloc[each].reset_index(), **options)
    assert_same_figures(weighted, expanded)
    xr.testing.assert_identical(weighted.confusion, expanded.confusion)
    xr.testing.assert_identical(weighted.calibration["rows"], expanded.calibration["rows"])
    assert repr(weighted).splitlines()[0] == repr(expanded).splitlines()[0]
    assert list(weighted._outcome.positions) == list(np.flatnonzero(weights))


def test_a_subject_of_equal_rows_counts_as_one_row():
    rng, truth = np.random.default_rng(0), np.array(["a", "b"] * 20)
    log_odds, who = rng.normal(2.0 * (truth == "b") - 1), np.arange(40).repeat(rng.integers(1, 30, 40))
    grouped = bp.evaluate(predicted(log_odds[who]), truth[who], groups=who)
    assert_same_figures(grouped, bp.evaluate(predicted(log_odds), truth))
    assert grouped.confusion.sum() == len(who)
    assert "40 subjects" in repr(grouped)


def subjects(n, rng, *, mixed):
    who = np.arange(n).repeat(np.ceil(rng.lognormal(1, 1.2, n)).astype(int))
    y = rng.random(len(who)) < rng.random(n)[who] if mixed else who % 2 == 1
    x = 1.7 * (y - 0.5) + np.sqrt(0.8) * rng.normal(size=n)[who] + np.sqrt(0.2) * rng.normal(size=len(who))
    return 1.7 * x, np.where(y, "b", "a"), who


def test_figures_are_means_over_subjects():
    log_odds, truth, who = subjects(50, np.random.default_rng(0), mixed=True)
    result = bp.evaluate(predicted(log_odds), truth, groups=who)
    rows = pd.DataFrame({"wrong": (log_odds > 0) != (truth == "b"), "truth": truth, "who": who})
    assert result.error.value == pytest.approx(rows.groupby("who")["wrong"].mean().mean())
    by_label = rows.groupby(["truth", "who"])["wrong"].mean().groupby("truth").mean()
    assert result.label_error.value.values == pytest.approx(by_label.to_numpy())
    assert result.auc == pytest.approx(metrics.roc_auc_score(truth, log_odds, sample_weight=1 / np.bincount(who)[who]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "mixed", "prior"), [(6, False, None), (40, True, None), (20, False, {"a": 0.9, "b": 0.1})]
)
def test_intervals_cover_with_few_and_unequal_groups(n, mixed, prior):
    rng, repeats = np.random.default_rng(0), 80

    def figures(n):
        log_odds, truth, who = subjects(n, rng, mixed=mixed)
        result, blunt = (
            bp.evaluate(predicted(scores), truth, groups=who, class_prior=prior)
            for scores in (log_odds, log_odds / 2 + 0.5)
        )
        one_bin = overall_reliability(outcome_of(result), 0.9).isel(bin=7)
        return np.array(
            [
                result.error,
                result.log_loss,
                np.array(result.label_error)[:, 0],
                [one_bin[name] for name in ("observed", "lower", "upper")],
                bp.Comparison({"own": result, "blunt": blunt}).difference("own", "blunt", figure="brier"),
            ]
        )

    population, found = figures(8000)[:, 0], np.array([figures(n) for _ in range(repeats)])
    missed = ((found[..., 1] > population) | (found[..., 2] < population)).sum(axis=0)
    tried = (~np.isnan(found[..., 0])).sum(axis=0)
    assert (missed / tried < 0.1 + 2 * np.sqrt(0.09 / tried)).all(), missed / tried


def test_rows_without_a_label_can_be_dropped():
    prediction, truth = predicted(np.array([-1.0, 1, 1, 1])), ["a", None, "b", "a"]
    with pytest.raises(bp.InputError, match="unlabelled"):
        bp.evaluate(prediction, truth)
    with pytest.warns(bp.DataWarning, match="1 of 4 rows"):
        result = bp.evaluate(prediction, truth, weights=[0.5, np.nan, 1.25, 0.25], unlabelled="drop")
    assert result.error.value == 0.125
    assert result.confusion.values.tolist() == [[0.5, 0.25], [0, 1.25]]
    assert result.to_pandas()["weight"].to_dict() == {0: 0.5, 2: 1.25, 3: 0.25}
    assert len(result.notices) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"weights": [1, -1]}, "negative"), ({"groups": [1, None]}, "missing"), ({"groups": "who"}, "data=")],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.evaluate(predicted(np.zeros(2)), ["a", "b"], **options)
