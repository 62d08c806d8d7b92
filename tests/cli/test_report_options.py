"""Selected labels, budgets and the page's options, from the shell."""

from pathlib import Path

import numpy as np
import pytest

import bayesppl as bp
from bayesppl.reporting import charts


@pytest.fixture(autouse=True)
def _without_pictures(monkeypatch):
    monkeypatch.setattr(charts, "svg_of", lambda *_: "")


@pytest.fixture
def called(shell, history):
    """Only customers who were called show whether they buy. Half of those with a low score were called at random."""
    chance = np.where(history["score"] > 0.5, 1, 0.5)
    rows = history.assign(chance=chance, today=np.where(chance == 1, "call", "skip"), id="C" + history["id"])
    rows["bought"] = rows["bought"].where(np.random.default_rng(0).random(300) < chance)
    rows.to_csv("called.csv", index=False)
    return rows


def test_selected_labels_give_a_range_unless_their_chances_are_given(shell, called):
    line = "report called.csv --loss loss.csv --against today -o page.html"
    shell.ok(f"{line} --fit fit.nc --unlabelled drop")
    assert "chance of that with --label-chance" in Path("page.html").read_text()
    shell.ok(f"{line} --fit fit.nc --label-chance chance --unit $ --rows-per-period 900 --period week --identifiers id")
    fit, rule = bp.load("fit.nc"), bp.MinRisk(bp.Loss.read("loss.csv"))
    risk, page = (
        bp.evaluate(fit.predict(called), "bought", rule, label_chance="chance").risk,
        Path("page.html").read_text(),
    )
    assert f"the loss per row was −${-risk.value:.2f}" in page
    assert "At 900 rows per week" in page
    assert "C000" in page
    shell.ok(f"{line} --target bought --model naive-bayes --draws 10 --label-chance chance")
    page = Path("page.html").read_text()
    assert "weighted by their chances" in page
    assert "<dd>score, amount and region</dd>" in page


def test_a_promise_takes_the_chances(shell, called, month):
    month.assign(chance=1).to_csv("month.csv", index=False)
    line = "rule fit.nc --max-miss yes=0.2 -o rule.json --label-chance chance"
    assert "weighted by their chances" in shell.ok(f"{line} --calibrate month.csv").stdout
    assert "--calibrate" in shell.error(line)


def test_a_budget_and_a_product_of_columns(shell, month):
    Path("loss.csv").write_text("action,no,yes\ncall,2,-0.01 * amount * score\nskip,0,0\n")
    line = "decide fit.nc month.csv --loss loss.csv --calibrate month.csv --no-spread --budget"
    actions = shell.table(f"{line} call:amount=30000 --budget-rows 120")["action"]
    assert 30_000 - 3 * month["amount"].max() < month["amount"] @ (actions == "call") <= 30_000
    assert "--budget-rows" in shell.error(f"{line} call:amount=30000")
    assert "approve:amount=500000" in shell.error(f"{line} call=30,000 --budget-rows 120")


def test_a_capacity_asks_how_unlabelled_rows_were_sampled(shell, month):
    month.drop(columns="bought").to_csv("list.csv", index=False)
    Path("loss.csv").write_text("action,no,yes\ncall,1,-900\nskip,0,0\n")
    line = (
        "rule fit.nc --loss loss.csv --max-share call=0.2 --class-prior yes=0.01,no=0.99 --calibrate list.csv -o r.json"
    )
    assert "--no-sampled-by-label" in shell.error(line)
    surcharges = []
    for flag in ("--sampled-by-label", "--no-sampled-by-label"):
        shell.ok(f"{line} {flag}")
        surcharges.append(bp.load_rule("r.json").surcharge.max())
    assert surcharges[0] < surcharges[1]
