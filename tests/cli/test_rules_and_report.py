import json
from pathlib import Path

import numpy as np
import pytest

import bayesppl as bp

LOSS = bp.Loss({"call": {"no": 2, "yes": -8}, "skip": {"no": 0, "yes": 0}})
RULES = {
    "": bp.MinError(),
    "--loss loss.csv": bp.MinRisk(LOSS),
    "--loss loss.csv --max-share call=0.2 --calibrate month.csv": bp.MinRisk(LOSS, max_share={"call": 0.2}),
    "--null yes --alpha 0.2 --delta 0.1 --calibrate month.csv": bp.NeymanPearson("yes", alpha=0.2, delta=0.1),
    "--minimax --calibrate month.csv": bp.Minimax(),
    "--minimax --loss loss.csv --min-proba 0.7 --calibrate month.csv": bp.Reject(bp.Minimax(LOSS), min_proba=0.7),
    "--reject-cost 0.2 --min-stability 0.9 --min-typicality 0.05 --reject-action refer": bp.Reject(
        cost=0.2, min_stability=0.9, min_typicality=0.05, action="refer"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("options", RULES)
def test_every_rule_is_the_library_rule(shell, load, history, month, options):
    fit = load("fit.nc")
    rule = RULES[options].calibrate(fit.predict(month), month["bought"])
    rule.save("expected.json")
    shell.ok(f"rule fit.nc {options} -o rule.json")
    assert json.loads(Path("rule.json").read_bytes()) == json.loads(Path("expected.json").read_bytes())
    actions = rule.decide(fit.predict(history)).action.values.tolist()
    for chosen in (options, "--rule rule.json"):
        assert shell.table(f"decide fit.nc history.csv {chosen} --no-spread")["action"].tolist() == actions


def test_calibration_from_the_model_says_so(shell):
    assert "from the model" in shell.ok("rule fit.nc --null yes --alpha 0.1 --seed 3 -o rule.json").stderr
    expected = bp.NeymanPearson("yes", alpha=0.1).calibrate_from_model(bp.load("fit.nc"), seed=3)
    assert bp.load_rule("rule.json").log_threshold == expected.log_threshold


def test_calibration_on_training_rows_is_flagged(shell):
    assert "repeat training rows" in shell.ok("rule fit.nc --minimax --calibrate history.csv -o rule.json").stderr
    assert "repeat training rows" not in shell.ok("rule fit.nc --minimax --calibrate month.csv -o rule.json").stderr


def test_capacity_on_an_unlabelled_list_and_again_after_an_update(shell, month):
    month.drop(columns="bought").to_csv("list.csv", index=False)
    shell.ok("rule fit.nc --loss loss.csv --max-share call=0.2 --calibrate list.csv -o rule.json")
    shell.ok("update fit.nc month.csv -o new.nc")
    assert "bayesppl rule" in shell.error("decide new.nc list.csv --rule rule.json")
    shell.ok("rule new.nc --rule rule.json --calibrate list.csv -o new.json")
    assert 22 <= np.sum(shell.table("decide new.nc list.csv --rule new.json")["action"] == "call") <= 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rule rule.json --loss loss.csv", "--loss cannot go with it"),
        ("--rule loss.csv", "not a whole saved rule"),
        ("--alpha 0.1", "needs both"),
        ("--null maybe --alpha 0.1", "the labels are 'no', 'yes'"),
        ("--null yes --alpha 0.1 --minimax", "takes no --minimax"),
        ("--null yes --alpha 0.01 --delta 0.01 --calibrate month.csv", "needs at least 459"),
        ("--max-share call=0.1", "needs --loss"),
        ("--reject-action refer", "needs --reject-cost"),
        ("--calibrate month.csv", "nothing to calibrate"),
        ("--loss month.csv", "month.csv: The column 'action'"),
    ],
)
def test_rule_options_that_do_not_fit(shell, options, message):
    assert message in shell.error(f"decide fit.nc month.csv {options}")


def test_loss_file_has_its_own_encoding(shell):
    Path("loss.csv").write_bytes("action,no,yes\n打电话,2,-8\n跳过,0,0\n".encode("gbk"))
    assert "--loss-encoding" in shell.error("decide fit.nc month.csv --loss loss.csv")
    table = shell.table("decide fit.nc month.csv --loss loss.csv --loss-encoding gbk")
    assert set(table["action"]) == {"打电话", "跳过"}


@pytest.mark.slow
def test_report_by_cross_validation_with_a_dropped_group_and_amount(shell):
    Path("loss.csv").write_text("action,no,yes\ncall,20,-0.1 * amount\nskip,0,0\n")
    shell.ok(
        "report history.csv --target bought --model gaussian --draws 50 --features score --by Region "
        "--loss loss.csv --max-share call=0.2 --seed 1 -o report.html"
    )
    page = Path("report.html").read_text(encoding="utf-8")
    assert "cross-validation" in page
    assert "nörth" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Give either"),
        ("--target bought --fit fit.nc", "Give either"),
        ("--fit fit.nc --drop score", "--drop would shape a new fit"),
        ("--fit fit.nc --by hue", "'hue' is not in the table"),
        ("--target bought --minimax --calibrate history.csv", "each fold calibrates"),
    ],
)
def test_report_options_that_do_not_fit(shell, options, message):
    assert message in shell.error(f"report month.csv {options} -o report.html")
