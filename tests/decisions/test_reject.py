import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp

PREDICTION = bp.Prediction.from_proba(pd.DataFrame({"a": [0.95, 0.8, 0.6], "b": [0.05, 0.2, 0.4]}))
LOSS = bp.Loss({"run": {"a": 0, "b": 10}, "stop": 3, "inspect": 3.5})


def test_chows_rule_rejects_only_when_the_cost_is_below_the_risk():
    decision = bp.Reject(cost=0.2).decide(PREDICTION)
    assert list(decision.action.values) == ["a", "a", "reject"]
    assert list(decision.reason.values) == ["rule", "rule", "cost"]
    np.testing.assert_allclose(decision.margin, [0.15, 0, 0.2], atol=1e-12)


def test_any_threshold_triggers_and_names_itself():
    decision = bp.Reject(bp.MinRisk(LOSS), cost=2.5, min_proba=0.9, action="refer").decide(PREDICTION)
    assert list(decision.reason.values) == ["rule", "min_proba", "cost"]
    assert decision.actions == ("run", "stop", "inspect", "refer")


def test_rows_can_go_to_one_of_the_losss_own_actions():
    table = bp.Reject(bp.MinRisk(LOSS), min_proba=0.7, action="inspect").decide(PREDICTION).to_pandas()
    assert (table["action"].iloc[2], table["risk"].iloc[2]) == ("inspect", 3.5)


def test_an_action_already_called_reject_is_not_confused_with_setting_aside():
    with pytest.raises(bp.InputError, match='action="refer"'):
        bp.Reject(bp.MinRisk({"accept": {"a": 0, "b": 5}, "reject": 1}), min_proba=0.7).decide(PREDICTION)


def test_min_typicality_sets_aside_far_rows_and_few_others(two_normals):
    rule = bp.Reject(min_typicality=0.05)
    edge = 2 + stats.norm.isf(0.025)
    assert list(rule.decide(two_normals.predict({"x": [edge - 0.01, edge + 0.01]})).reason.values) == [
        "rule",
        "min_typicality",
    ]
    assert (rule.decide(two_normals.predict(two_normals.simulate(5000, seed=0))).action == "reject").mean() < 0.05


def test_min_stability_sets_aside_what_the_draws_disagree_on():
    rows = pd.DataFrame({"x": [-3.0, -2, -1, -2.5, 3, 2, 1, 2.5], "y": [*"aaaabbbb"]})
    prediction = bp.fit(bp.Gaussian(), rows, "y", seed=0).predict({"x": [-2.0, 0.05]}, all_draws=True)
    decision = bp.Reject(min_stability=0.9).decide(prediction)
    assert list(decision.reason.values) == ["rule", "min_stability"]
    np.testing.assert_array_equal(decision.stability, bp.MinError().decide(prediction).stability)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "at least one threshold"),
        ({"min_proba": 90}, "between 0 and 1"),
        ({"rule": LOSS, "cost": 1}, "one other rule"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Reject(**arguments)
