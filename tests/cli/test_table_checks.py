"""The shell acts on the checks of a table as Python does, and has a flag to undo each."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.io import table_file

FIT = "fit rows.csv --target y --model gaussian --no-correction -o own.nc"


@pytest.mark.parametrize("features", ["", "--features a,b", "--drop pen"])
def test_a_subject_a_code_and_gaps(shell, subjects, features):
    rows = subjects(60, 5, 0)[0].rename(columns={"subject": "pen"})
    rows.loc[:3, "a"] = 9999
    rows.assign(b=rows.b.mask((rows.y == 1) & (rows.index % 3 > 0))).to_csv("rows.csv", index=False)
    said = ["Groups: 60 in pen", "Read as missing: 9999 in a", "A missing cell is evidence in: b"]
    shown = shell.ok(f"{FIT} {features}").stdout
    assert all(sentence in shown for sentence in said)
    assert "fit again with it" in shell.error("decide own.nc rows.csv --not-na a=9999")
    shown = shell.ok(f"{FIT} {features} --no-groups --not-na a=9999 --missing ignorable").stdout
    assert not any(sentence in shown for sentence in said)


def test_a_broken_feed_leaves_no_output_and_is_judged_as_a_whole(shell, month, monkeypatch):
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 30)
    month.assign(amount=month.amount * 100).to_csv("cents.csv", index=False)
    assert '--without "amount"' in shell.error("decide fit.nc cents.csv")
    assert "--no-feed-check" in shell.error("decide fit.nc cents.csv -o out.csv")
    assert not Path("out.csv").exists()
    month.drop(columns="amount").to_csv("lacking.csv", index=False)
    found = shell.table("decide fit.nc lacking.csv --without amount --reasons 3")
    expected = bp.load("fit.nc").predict(month, without=["amount"]).corrected.proba.sel(label="yes")
    np.testing.assert_allclose(found.p_yes, expected, atol=1e-5)
    assert "amount" not in found.to_csv()
    month.assign(amount=month.amount.mask(month.index < 40)).to_csv("late.csv", index=False)
    shell.ok("decide fit.nc late.csv -o out.csv")


def test_without_every_feature_each_row_gets_the_class_prior(shell, month):
    fit = bp.load("fit.nc")
    found = shell.table(f"decide fit.nc month.csv --without {','.join(fit.features)}")
    np.testing.assert_allclose(found.p_yes, np.full(len(month), fit.class_prior.sel(label="yes")))


def test_a_dropped_column_is_no_feature_but_may_be_the_time(shell):
    level = pd.Series(np.random.default_rng(1).normal(size=1000)).ewm(span=48).mean()
    hours = pd.date_range("2024", periods=1000, freq="h")
    rows = pd.DataFrame({"hour": hours, "a": level, "later": level.shift(-6), "y": level.shift(-6) > 0})
    rows.to_csv("rows.csv", index=False)
    shown = shell.ok(f"{FIT} --drop hour,later").stdout
    assert "Features (1): a" in shown
    assert "Time: hour" in shown


def test_an_update_keeps_a_number_that_is_said_to_be_real(shell):
    rows = pd.DataFrame({"u": np.random.default_rng(0).normal(size=400), "y": np.arange(400) % 2})
    rows.loc[396:, "u"] = 9999
    rows[:200].to_csv("rows.csv", index=False)
    rows[200:].to_csv("more.csv", index=False)
    shell.ok(FIT)
    assert "Read as missing: 9999 in u" in shell.ok("update own.nc more.csv -o new.nc").stdout
    assert "Read as missing" not in shell.ok("update own.nc more.csv -o real.nc --not-na u=9999").stdout
