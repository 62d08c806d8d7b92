import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.io import table_file


def assert_same(table, decision):
    pd.testing.assert_frame_equal(table, decision.to_pandas(), check_dtype=False, check_column_type=False, rtol=1e-9)


@pytest.mark.slow
def test_output_is_the_decision_table(shell, month):
    prediction = bp.load("fit.nc").predict(month)
    assert_same(shell.table("decide fit.nc month.csv"), bp.MinError().decide(prediction))
    shell.ok("decide fit.nc month.csv --loss loss.csv -o out.csv")
    assert_same(pd.read_csv("out.csv"), bp.MinRisk(bp.Loss.read("loss.csv")).decide(prediction))
    assert "stability" not in shell.table("decide fit.nc month.csv --no-spread")


def test_class_prior(shell, month):
    prediction = bp.load("fit.nc").predict(month, class_prior={"no": 0.95, "yes": 0.05})
    assert_same(shell.table("decide fit.nc month.csv --class-prior no=0.95,yes=0.05"), bp.MinError().decide(prediction))
    assert "sums to 1.1" in shell.error("decide fit.nc month.csv --class-prior no=0.9 --class-prior yes=0.2")


def test_loss_may_depend_on_a_column_that_is_no_feature(shell, month):
    Path("loss.csv").write_text("action,no,yes\ncall,20,-0.1 * Worth\nskip,0,0\n")
    assert "'Worth' is not in the table" in shell.error("decide fit.nc month.csv --loss loss.csv")
    month.assign(worth=np.arange(120) * 10.0).to_csv("month.csv")
    table = shell.table("decide fit.nc month.csv --loss loss.csv")
    np.testing.assert_allclose(table["risk"], np.minimum(0, 20 * table["p_no"] - np.arange(120) * table["p_yes"]))
    month.assign(worth=[1, None] * 60).to_csv("month.csv")
    assert "first at row 3" in shell.error("decide fit.nc month.csv --loss loss.csv")


@pytest.mark.parametrize("name", ["month.csv", "month.parquet", "month.xlsx"])
def test_neither_format_nor_blocks_change_the_answer(shell, month, monkeypatch, name):
    rows = month.iloc[:30].assign(
        score=month["score"].mask(month.index < 8), region=month["region"].sort_values().values[:30]
    )
    rows.to_csv("month.csv", index=False)
    rows.to_parquet("month.parquet")
    rows.to_excel("month.xlsx", index=False)
    options = "--loss loss.csv --keep id --reasons 2"
    whole = shell.table(f"decide fit.nc month.csv {options}", dtype={"id": str})
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 7)
    pd.testing.assert_frame_equal(shell.table(f"decide fit.nc {name} {options}", dtype={"id": str}), whole, rtol=1e-12)


def test_notice_is_not_repeated_for_each_block(shell, month, monkeypatch):
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 30)
    month.assign(region=["east"] * 60 + ["west"] * 60).to_csv("month.csv")
    notices = shell.ok("decide fit.nc month.csv --no-feed-check").stderr
    assert notices.count("outside its levels") == 1
    assert "other values" in notices
    assert "Warning" not in notices


def test_late_error_leaves_no_output(shell, month, monkeypatch):
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 50)
    month.assign(score=[*month["score"][:-1], "[red]oops"]).to_csv("month.csv")
    Path("out.csv").write_text("last month")
    before = sorted(Path().iterdir())
    for destination in ("", "-o out.csv", "-o new.csv"):
        assert "row 121 has '[red]oops'" in shell.error(f"decide fit.nc month.csv {destination}")
    assert (sorted(Path().iterdir()), Path("out.csv").read_text()) == (before, "last month")


def test_file_without_rows_gives_the_header(shell, month):
    month[:0].to_csv("none.csv", index=False)
    month[:0].to_parquet("none.parquet")
    header = shell.ok("decide fit.nc month.csv --keep id --reasons 1").stdout.splitlines()[:1]
    for name in ("none.csv", "none.parquet"):
        assert shell.ok(f"decide fit.nc {name} --keep id --reasons 1").stdout.splitlines() == header


def test_kept_columns_are_copied_as_written(shell, month):
    ids = ["007", "12345678901234567890123", "1.50", "NA", "", "a,\rb"]
    month[:6].assign(id=ids, risk="high").to_csv("month.csv", index=False, quoting=csv.QUOTE_ALL)
    shell.ok("decide fit.nc month.csv --keep ID,risk -o out.csv")
    table = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert table.columns[:3].tolist() == ["id", "input_risk", "action"]
    assert table["id"].tolist() == ids
    month[:2].assign(id=pd.array([2**62 + 1, None], "Int64")).to_parquet("month.parquet")
    assert shell.table("decide fit.nc month.parquet --keep id", dtype=str)["id"][0] == str(2**62 + 1)


def test_text_does_not_become_a_formula(shell, month):
    Path("loss.csv").write_text("action,no,yes\n=1+1,-2,-8\nskip,0,0\n")
    cells = ["=A1", "+A1", "-1+2", "@SUM(A1)", "-1.5", "+3e-4", "-"]
    month[:7].assign(**{"=note": cells}).to_csv("month.csv")
    rows = list(csv.DictReader(io.StringIO(shell.ok("decide fit.nc month.csv --loss loss.csv --keep =note").stdout)))
    assert [row["'=note"] for row in rows] == ["'=A1", "'+A1", "'-1+2", "'@SUM(A1)", "-1.5", "+3e-4", "-"]
    assert {row["action"] for row in rows} == {"'=1+1"}
    assert all(float(row["risk"]) < 0 for row in rows)


def test_reasons_are_the_strongest_weights_with_their_values(shell, month):
    table = shell.table("decide fit.nc month.csv --loss loss.csv --reasons 5")
    weights = bp.load("fit.nc").explain(month).sel(label="yes").to_pandas()
    assert table.filter(like="reason_").shape[1] == 3
    for row in range(len(month)):
        for rank, name in enumerate(weights.loc[row].abs().sort_values(ascending=False).index, 1):
            found = re.fullmatch(r"(\w+) = (\S+) \((\S+) for (yes|no)\)", table[f"reason_{rank}"][row])
            assert found.group(1, 2) == (name, str(month[name][row]))
            signed = float(found[3]) * (1 if found[4] == "yes" else -1)
            assert signed == pytest.approx(weights[name][row], rel=0.005)


def test_missing_cell_is_no_reason(shell):
    Path("month.csv").write_text("score,amount,region\n3,?,\n")
    table = shell.table("decide fit.nc month.csv --reasons 2")
    assert table["reason_1"][0].startswith("score = 3 (")
    assert table["reason_2"].isna().all()
