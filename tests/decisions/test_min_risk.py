import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp

THREE = bp.Prediction.from_proba(pd.DataFrame({"a": [0.7], "b": [0.2], "c": [0.1]}))
LOSSES = {"one": {"a": 0, "b": 4, "c": 20}, "two": {"a": 1, "b": 0, "c": 5}, "three": {"a": 1, "b": 1, "c": 0}}


def binary(p, index=None):
    return bp.Prediction.from_proba(pd.DataFrame({"bad": p, "good": 1 - np.asarray(p)}, index=index))


def test_the_textbook_cell_example():
    prediction = bp.Prediction.from_likelihood(pd.DataFrame({1: [0.2], 2: [0.4]}), {1: 0.9, 2: 0.1})
    np.testing.assert_allclose(prediction.proba, [[9 / 11, 2 / 11]])
    decision = bp.MinRisk(bp.Loss({1: {1: 0, 2: 6}, 2: {1: 1, 2: 0}})).decide(prediction)
    np.testing.assert_allclose(decision.risk, [[12 / 11, 9 / 11]])
    assert (bp.MinError().decide(prediction).action.item(), decision.action.item()) == (1, 2)
    assert decision.margin.item() == pytest.approx(3 / 11)


def test_three_labels_and_a_fourth_action():
    decision = bp.MinRisk(bp.Loss(LOSSES)).decide(THREE)
    np.testing.assert_allclose(decision.risk, [[2.8, 1.2, 0.9]])
    assert decision.action.item() == "three"
    assert bp.MinRisk(bp.Loss(LOSSES | {"four": 0.5})).decide(THREE).action.item() == "four"


def test_reordering_the_table_changes_nothing():
    for actions, labels in itertools.product(itertools.permutations(LOSSES), itertools.permutations("abc")):
        loss = bp.Loss({action: {label: LOSSES[action][label] for label in labels} for action in actions})
        decision = bp.MinRisk(loss).decide(THREE)
        assert decision.actions == actions
        np.testing.assert_allclose(decision.risk.sel(action=list(LOSSES)), [[2.8, 1.2, 0.9]])


def test_ties_go_to_the_first_action_despite_rounding():
    for order in (["two", "flat"], ["flat", "two"]):
        loss = {"two": LOSSES["two"], "flat": 1.2}
        assert bp.MinRisk({action: loss[action] for action in order}).decide(THREE).action.item() == order[0]


@given(st.integers(0, 10**6), st.floats(0.01, 100))
def test_scaling_a_loss_or_shifting_a_label_changes_no_action(seed, scale):
    rng = np.random.default_rng(seed)
    proba, table = rng.dirichlet(np.ones(3), 20), rng.normal(size=(4, 3))
    for used in (table, scale * table + rng.normal(size=3)):
        rule = bp.MinRisk({f"do{at}": dict(enumerate(row)) for at, row in enumerate(used)})
        expected = [f"do{at}" for at in (proba @ table.T).argmin(axis=1)]
        assert list(rule.decide(bp.Prediction.from_proba(proba)).action.values) == expected


def test_an_impossible_row_has_no_action():
    prediction = bp.Prediction.from_likelihood(pd.DataFrame({"a": [0, 1], "b": [0, 3]}), {"a": 0.5, "b": 0.5})
    table = bp.MinError().decide(prediction).to_pandas()
    assert table.iloc[0].drop("reason").isna().all()
    assert list(table["reason"]) == ["impossible", "rule"]
    assert list(bp.Reject(min_proba=0.5).decide(prediction).action.values) == ["reject", "b"]


def test_without_draws_there_is_no_stability():
    decision = bp.MinError().decide(THREE)
    assert "stability" not in decision.to_pandas()
    with pytest.raises(bp.UnsupportedError, match="posterior draws"):
        _ = decision.stability


CREDIT = bp.Loss({"approve": {"good": 0, "bad": {"amount": 0.6, "constant": 10}}, "refuse": {"good": 50, "bad": 0}})


def test_a_loss_that_depends_on_the_row_aligns_by_index():
    rows = pd.DataFrame({"amount": [5000, 100]}, index=["large", "small"])
    decision = bp.MinRisk(CREDIT).decide(binary([0.1, 0.1], ["small", "large"]), rows)
    np.testing.assert_allclose(decision.risk, [[7, 45], [301, 45]])
    assert list(decision.action.values) == ["approve", "refuse"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "pass the rows"),
        ({"amount": [np.nan]}, "'amount', which is missing"),
        ({"sum": [1]}, "'amount' is not in"),
    ],
)
def test_a_missing_amount_is_an_error(rows, message):
    with pytest.raises(bp.InputError, match=message):
        bp.MinRisk(CREDIT).decide(binary([0.1]), rows)


REFER = bp.Loss({"approve": {"good": 0, "bad": 1}, "refuse": {"good": 1, "bad": 0}, "refer": 0.1})


def test_a_capacity_holds_on_average_over_calibrations():
    rng, shares = np.random.default_rng(0), []
    for _ in range(300):
        rule = bp.MinRisk(REFER, max_share={"refer": 0.1}).calibrate(binary(rng.random(39)))
        shares.append(1 - 2 * (0.1 + rule.surcharge.sel(action="refer").item()))  # P(min(p, 1 − p) > its risk).
    assert np.mean(shares) == pytest.approx(0.1, abs=4 * stats.sem(shares))


def test_several_capacities_hold_together_and_a_slack_one_costs_nothing():
    prediction = binary(np.random.default_rng(1).random(5000))
    rule = bp.MinRisk(REFER, max_share={"refer": 0.1, "refuse": 0.2}).calibrate(prediction)
    shares = rule.decide(prediction).to_pandas()["action"].value_counts(normalize=True)
    np.testing.assert_allclose(shares[["refer", "refuse"]], [0.1, 0.2], atol=1e-3)
    assert not bp.MinRisk(REFER, max_share={"refer": 0.95}).calibrate(prediction).surcharge.any()
    closed = bp.MinRisk(REFER, max_share={"refer": 0}).calibrate(prediction)
    assert "refer" not in closed.decide(prediction).action.values


def test_a_capacity_is_kept_when_rows_tie():
    prediction = binary([0.5] * 30 + [0.01] * 70)
    rule = bp.MinRisk(REFER, max_share={"refer": 0.1}).calibrate(prediction)
    assert "refer" not in rule.decide(prediction).action.values


@pytest.mark.slow
def test_a_capacity_from_the_model_matches_the_closed_form():
    fit = bp.known({"bad": pm.Normal.dist(-1, 1), "good": pm.Normal.dist(1, 1)}, "x")
    rule = bp.MinRisk(REFER, max_share={"refer": 0.1})
    with pytest.raises(bp.InputError, match="not calibrated"):
        rule.decide(fit.predict({"x": [0.0]}))
    edge = stats.foldnorm(1).ppf(0.1)
    decision = rule.calibrate_from_model(fit).decide(fit.predict({"x": [-1.02 * edge, 0.98 * edge, 1.02 * edge]}))
    assert list(decision.action.values) == ["refuse", "refer", "approve"]
    with pytest.warns(bp.CalibrationWarning, match="another class prior"):
        rule.calibrate_from_model(fit).decide(fit.predict({"x": [0.0]}, class_prior={"bad": 0.1, "good": 0.9}))


def test_breaking_even_is_a_tie():
    for percent in range(1, 100):
        rule = bp.MinRisk({"lend": {"bad": 100 - percent, "good": -percent}, "wait": 0})
        assert rule.decide(binary([percent / 100])).action.item() == "lend"
