"""The shell's options for groups, weights, gaps and labels give Python's answers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

GAUSSIAN = "--model gaussian --seed 1 --draws 50"


@pytest.fixture
def visits(shell, subjects):
    """Three files of patients, and a fit to the first."""
    tables = {}
    for seed, name in enumerate(["first", "held", "new"]):
        table = subjects(60, np.tile([2, 3, 5], 20), seed)[0].round(3).sample(frac=1, random_state=0, ignore_index=True)
        tables[name] = table.assign(subject=[f"{100 * seed + at:04}" for at in table["subject"]])
        tables[name].to_csv(f"{name}.csv", index=False)
    assert "the groups" in shell.ok(f"fit first.csv --target y --groups Subject {GAUSSIAN} -o fit.nc").stderr
    return tables


def fitted(table, **options):
    return bp.fit(bp.Gaussian(), table, "y", seed=1, draws=50, **options)


@pytest.mark.slow
def test_groups_are_saved_and_followed_by_update_and_calibration(shell, visits):
    shell.ok("update fit.nc new.csv -o more.nc")
    whole, held = fitted(pd.concat([visits["first"], visits["new"]]), groups="subject"), visits["held"]
    np.testing.assert_allclose(shell.table("decide more.nc held.csv")["p_1"], whole.predict(held).proba[:, 1])
    shell.ok("rule more.nc --null 0 --alpha 0.2 --delta 0.1 --calibrate held.csv -o rule.json")
    expected = bp.NeymanPearson(0, alpha=0.2, delta=0.1).calibrate(whole.predict(held), held["y"], groups="subject")
    assert bp.load_rule("rule.json").guarantee == expected.guarantee
    assert bp.load_rule("rule.json").log_threshold == pytest.approx(expected.log_threshold)
    assert "use --per" in shell.error("decide fit.nc new.csv --groups subject")


@pytest.mark.slow
def test_per_follows_the_fits_weights(shell, visits):
    first, new = (visits[name].assign(n=lambda rows: 1 + np.arange(len(rows)) % 2) for name in ("first", "new"))
    fit = fitted(first, groups="subject", weights="n")
    fit.save("counted.nc")
    new.to_csv("counted.csv", index=False)
    expected = fit.predict(new.loc[new.index.repeat(new["n"])].drop(columns="n"), per="subject").corrected
    np.testing.assert_allclose(shell.table("decide counted.nc counted.csv --per subject")["p_1"], expected.proba[:, 1])


def test_per_writes_one_row_for_each_subject(shell, visits):
    fit, new, held = fitted(visits["first"], groups="subject"), visits["new"], visits["held"]
    found = shell.table("decide fit.nc new.csv --per subject --keep y", dtype={"subject": str})
    expected = bp.MinError().decide(fit.predict(new, per="subject")).to_pandas()
    expected.insert(0, "y", new.groupby("subject")["y"].first())
    pd.testing.assert_frame_equal(found, expected.reset_index(), check_dtype=False)

    shell.ok("rule fit.nc --per subject --null 0 --alpha 0.2 --calibrate held.csv -o rule.json")
    rule = bp.NeymanPearson(0, alpha=0.2).calibrate(fit.predict(held, per="subject"), held["y"])
    found = shell.table("decide fit.nc new.csv --per subject --rule rule.json")
    assert list(found["action"]) == list(rule.decide(fit.predict(new, per="subject")).action.values)
    assert "joined with --per" in shell.error("decide fit.nc new.csv --rule rule.json")
    assert "--calibrate DATA" in shell.error("decide fit.nc new.csv --per subject --minimax")
    assert "'a' differs between the rows" in shell.error("decide fit.nc new.csv --per subject --keep a")
    assert "cannot go with --per" in shell.error("decide fit.nc new.csv --per subject --reasons 1")


@pytest.mark.slow
def test_a_report_counts_the_subjects(shell, visits):
    for line in ("new.csv --fit fit.nc", f"first.csv --target y --groups subject {GAUSSIAN}"):
        shell.ok(f"report {line} -o report.html")
        assert "60 subjects" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_weights_unlabelled_rows_and_the_labels_order(shell):
    Path("counts.csv").write_text("k,y,n\nu,a,8\nv,a,2\nu,b,1\nv,b,9\nu,,50\n")
    line = "fit counts.csv --target y --model naive-bayes --weights n --labels b,a -o fit.nc"
    assert "--unlabelled drop" in shell.error(line)
    assert "Left out 1 of 5 rows" in shell.ok(f"{line} --unlabelled drop").stderr
    found = shell.table("decide fit.nc counts.csv")
    assert list(found.filter(like="p_")) == ["p_b", "p_a"]
    assert found["p_a"][0] == pytest.approx(9 / 11)
    shell.ok("update fit.nc counts.csv -o twice.nc")
    assert shell.table("decide twice.nc counts.csv")["p_a"][0] == pytest.approx(17 / 20)
    Path("held.csv").write_text("k,y,n\nu,a,30\nv,a,4\nv,b,9\nu,,5\n")
    calibrated = shell.ok("rule fit.nc --null a --alpha 0.3 --calibrate held.csv --weights n -o rule.json")
    assert "34 held-out rows of a" in calibrated.stdout


@pytest.mark.slow
@pytest.mark.parametrize("option", ["informative", "Score"])
def test_a_gap_is_evidence_and_a_reason(option, shell, history):
    table = history.assign(score=history["score"].mask((history["bought"] == "no") & (history.index % 2 == 0)))
    table.to_csv("gaps.csv", index=False)
    line = "fit gaps.csv --target bought --model naive-bayes -o fit.nc"
    assert "--missing ignorable" in shell.ok(line).stderr
    shell.ok(f"{line} --missing {option}")
    found = shell.table("decide fit.nc gaps.csv --reasons 1 --no-spread")
    expected = bp.fit(bp.NaiveBayes(), table.drop(columns="id"), "bought", missing="informative").predict(table)
    np.testing.assert_allclose(found["p_no"], expected.proba[:, 0])
    assert found["reason_1"][table["score"].isna()].str.fullmatch(r"score is missing \(.* for no\)").all()


def test_a_column_gives_each_row_its_prior(shell, month):
    table = month.assign(chance=np.linspace(0, 1, len(month)).round(3))
    table.assign(rest=1 - table["chance"]).to_csv("sites.csv", index=False)
    prior = pd.DataFrame({"yes": table["chance"], "no": 1 - table["chance"]})
    expected = bp.load("fit.nc").predict(table, class_prior=prior).proba.sel(label="yes")
    for option in ("yes=chance", "yes=chance,no=rest"):
        np.testing.assert_allclose(shell.table(f"decide fit.nc sites.csv --class-prior {option}")["p_yes"], expected)
    assert "invalid in" in shell.error("decide fit.nc sites.csv --class-prior yes=amount")
    assert "labels are 'no', 'yes'" in shell.error("decide fit.nc sites.csv --class-prior maybe=chance")
