"""The shell writes a policy, and decides, reports and monitors with it as Python does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


@pytest.fixture
def policy(shell, month):
    Path("stakes.csv").write_text("action,no,yes\ncall,2,-8\nskip,0,0\n")
    shell.ok("policy fit.nc --loss stakes.csv --class-prior yes=0.2,no=0.8 --required score,region -o calls.policy")
    odd = month.assign(score=month["score"].mask(month.index == 1).mask(month.index == 2, 900))
    odd.to_csv("odd.csv", index=False)
    return bp.load_policy("calls.policy")


def test_decide_writes_what_python_gives(shell, policy):
    rows, named = bp.read_table("odd.csv"), {"Standing": ["score", "amount"]}
    same = bp.Policy(bp.load("fit.nc"), policy.rule, class_prior={"yes": 0.2, "no": 0.8}, required=["score", "region"])
    assert same.id == policy.id
    found = shell.table(
        "decide calls.policy odd.csv --no-spread --reasons 2 --against no --named Standing=score,amount"
    )
    expected = policy.decide(rows).to_pandas(spread=False).reset_index(drop=True)
    pd.testing.assert_frame_equal(found[expected.columns].astype(expected.dtypes), expected)
    assert list(found["reason"][:3]) == ["rule", "required", "out_of_range"]
    expected = policy.reasons(rows, "no", named=named, most=2).reset_index(drop=True)
    pd.testing.assert_frame_equal(found[expected.columns].astype(expected.dtypes), expected)
    assert set(found["reason_1"].dropna()) == {"Standing", "region"}
    assert np.nanmin(found["weight_2"]) > 0


@pytest.mark.slow
def test_report_and_monitor_take_it(shell, policy):
    assert policy.id in shell.ok("report odd.csv --policy calls.policy --by region -o page.html").stderr
    assert "1 row because a required cell was missing" in Path("page.html").read_text(encoding="utf-8")
    assert (
        policy.id in shell.run("monitor calls.policy odd.csv --reference odd.csv --tolerance 0.1 -o page.html").stdout
    )
    assert policy.id in Path("page.html").read_text(encoding="utf-8")


def test_nothing_may_change_what_a_policy_decides(shell, policy):
    for line, words in [
        ("decide calls.policy odd.csv --loss stakes.csv", "leave out --loss"),
        ("decide calls.policy odd.csv --class-prior yes=0.5,no=0.5 --without score", "--without, --class-prior"),
        ("report odd.csv --policy calls.policy --per id -o no.html", "leave out --per"),
        ("monitor calls.policy odd.csv --reference odd.csv --minimax -o no.html", "leave out --minimax"),
        ("update calls.policy odd.csv -o no.nc", "holds a policy, not a fit"),
        ("decide calls.policy odd.csv --against no", "--reasons"),
        ("policy fit.nc --required age -o no.policy", "'age'"),
    ]:
        assert words in shell.error(line)
    assert not list(Path().glob("no.*"))
