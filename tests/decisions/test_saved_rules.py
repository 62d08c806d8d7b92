import json

import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp

LOSS = bp.Loss({"go": {"first": 0, "second": {"x": 2, "constant": 9}}, "stop": 3, 7: 2})
RULES = [
    bp.MinError(),
    bp.MinRisk(LOSS),
    bp.MinRisk(LOSS, max_share={7: 0, "stop": 0.2}),
    bp.NeymanPearson("first", alpha=0.1, delta=0.1),
    bp.Reject(bp.Minimax(LOSS), cost=2.5, min_typicality=0.1, action="转交"),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_a_rule_and_its_calibration_round_trip_as_strict_json(rule, two_normals, tmp_path):
    rows = two_normals.simulate(300, seed=0)
    prediction = two_normals.predict(rows)
    rule = rule.calibrate(prediction, rows["label"], data=rows)
    rule.save(tmp_path / "rule.json")
    json.loads((tmp_path / "rule.json").read_bytes(), parse_constant=pytest.fail)
    loaded = bp.load_rule(tmp_path / "rule.json")
    assert repr(loaded) == repr(rule)
    pd.testing.assert_frame_equal(
        loaded.decide(prediction, rows).to_pandas(), rule.decide(prediction, rows).to_pandas()
    )


def test_a_calibrated_rule_refuses_another_fit(two_normals, tmp_path):
    rows = two_normals.simulate(100, seed=0)
    rule = bp.Reject(bp.NeymanPearson("first", alpha=0.1), min_proba=0.6).calibrate(
        two_normals.predict(rows), rows["label"]
    )
    two_normals.save(tmp_path / "fit.nc")
    assert len(rule.decide(bp.load(tmp_path / "fit.nc").predict(rows))) == 100
    other = bp.known({"first": pm.Normal.dist(0, 1), "second": pm.Normal.dist(2.1, 1)}, ["x"])
    for prediction in (other.predict(rows), bp.Prediction.from_proba(pd.DataFrame({"first": [1], "second": [0]}))):
        with pytest.raises(bp.InputError, match="another fit"):
            rule.decide(prediction)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"bayesppl_rule_format": 1, "ty', "truncated"),
        ("[1]", "another kind"),
        ('{"bayesppl_rule_format": 99}', "Upgrade"),
    ],
)
def test_a_bad_file_names_its_cause(text, message, tmp_path):
    (tmp_path / "rule.json").write_text(text)
    with pytest.raises(bp.InputError, match=message):
        bp.load_rule(tmp_path / "rule.json")


def test_a_subclass_saves_as_the_rule_that_it_extends_and_deciding_changes_nothing_in_it(tmp_path):
    class Replace(bp.MinRisk):
        def __init__(self, price):
            super().__init__({"run": {"fine": 0, "worn": 9}, "replace": price})

    rule = Replace(3)
    before = dict(vars(rule))
    rule.decide(bp.Prediction.from_proba({"fine": [0.5], "worn": [0.5]}))
    rule.save(tmp_path / "rule.json")
    assert bp.load_rule(tmp_path / "rule.json").loss == rule.loss
    assert vars(rule) == before
