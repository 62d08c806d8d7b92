import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesppl as bp

PREDICTION = bp.Prediction.from_proba(pd.DataFrame({1: [0.75], 2: [0.25]}))


def test_a_file_matches_labels_and_actions_by_text(tmp_path):
    (tmp_path / "loss.csv").write_text("Action;2;1\n1;5;0\n2;0;1\nNone;0.6 * loan-size - 2;0.5\n")
    decision = bp.MinRisk(bp.Loss.read(tmp_path / "loss.csv")).decide(PREDICTION, {"loan-size": [10]})
    assert decision.actions == (1, 2, "None")
    assert decision.risk.values.tolist() == [[1.25, 0.75, 1.375]]


@given(st.lists(st.integers(-(10**9), 10**9).map(lambda number: number / 1e7), min_size=3, max_size=3))
def test_the_table_form_round_trips(numbers):
    terms = dict(zip(["amount due", "constant", "x2"], numbers, strict=True))
    loss = bp.Loss({"go": {"a": terms, "b": 1e-7}, "stop": {"a": -3, "b": 0}})
    assert bp.Loss(loss.to_pandas()) == loss


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"go": {1: 0}, "stop": 1}, "'go' lacks the label 2"),
        ({"go": {1: 0, 2: 1, 3: 1}, "stop": 1}, "names 3"),
        ({"go": 1}, "at least two actions"),
        ({"go": float("nan"), "stop": 1}, "finite number"),
        ({"go": float("inf"), "stop": 1}, "finite number"),
        ({"go": "1,5", "stop": 1}, "decimal point"),
        ({"go": "1 000", "stop": 1}, "thousands"),
        ({"go": "2 * a * 3", "stop": 1}, "finite number"),
        (pd.DataFrame({"action": ["go", "go"], 1: 0, 2: 1}), "twice"),
        (pd.DataFrame({"choice": ["go", "stop"], 1: 0, 2: 1}), "'action' is not in"),
        ("loss.csv", "Loss.read"),
    ],
)
def test_a_bad_loss_names_its_cause(table, message):
    with pytest.raises(bp.InputError, match=message):
        bp.MinRisk(bp.Loss(table)).decide(PREDICTION)
