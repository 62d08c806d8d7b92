"""The options of each command, given together, have the effect that they have in Python."""

import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app

#: The same rows three times, each file needing its reading options.
READINGS = {
    "odd.csv": "--sep ; --encoding cp1252 --decimal , --thousands . --skip-rows 1 --header --units-row --totals-row "
    "--case merge --na x=-99",
    "rows.xlsx": "--sheet rows --no-units-row --no-totals-row",
    "bare.csv": "--no-header",
}
LOSS = {"call": {"no": 2, "yes": -8}, "skip": 0}
PRIOR = "--class-prior no=0.7,yes=0.3"
FITTING = "--model naive-bayes --set smoothing=2 --kind x=normal --estimate posterior --sampler auto --draws 20 "
FITTING += "--tune 5 --chains 2 --seed 1"
#: The options, the rule that they stand for, and words of its report.
RULES = [
    (
        "--loss loss.csv --loss-encoding utf-16 --max-share call=0.4 --calibrate odd.csv",
        bp.MinRisk(LOSS, max_share={"call": 0.4}),
        "choosing call for at most 40% of rows",
    ),
    ("--null yes --alpha 0.2 --delta 0.1", bp.NeymanPearson("yes", alpha=0.2, delta=0.1), "Miss at most 20% of yes"),
    (
        "--minimax --reject-cost 0.4 --min-proba 0.7 --min-stability 0.9 --min-typicality 0.05 --reject-action ask",
        bp.Reject(bp.Minimax(), cost=0.4, min_proba=0.7, min_stability=0.9, min_typicality=0.05, action="ask"),
        "Choose ask instead",
    ),
    ("--rule saved.json", bp.Reject(min_proba=0.8), "no label has a probability of 0.8"),
]


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


@pytest.fixture(scope="module")
def rows():
    rng, yes = np.random.default_rng(0), np.arange(60) % 2
    x = pd.Series(rng.normal(1000 + 2 * yes).round(2)).mask(np.arange(60) == 7)
    return pd.DataFrame({"x": x, "town": rng.choice(["Köln", "Bonn"], 60), "y": np.array(["no", "yes"])[yes]})


@pytest.fixture(scope="module")
def fit(rows):
    return bp.fit(bp.NaiveBayes(smoothing=2, kinds={"x": "normal"}), rows, "y", draws=20, chains=2, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, rows):
    with chdir(tmp_path_factory.mktemp("script")):
        marks = str.maketrans(",.", ".,")
        x = [f"{value:,.2f}".translate(marks) if value == value else "-99" for value in rows["x"]]
        odd = rows.assign(x=x, town=rows["town"].mask(rows.index == 3, rows["town"].str.upper()))
        lines = ["Export;of;today", "x;town;y", "mm;;", odd.to_csv(sep=";", header=False, index=False) + "Total;;"]
        Path("odd.csv").write_text("\n".join(lines), encoding="cp1252")
        with pd.ExcelWriter("rows.xlsx") as book:
            rows.head(3).to_excel(book, sheet_name="first", index=False)
            rows.to_excel(book, sheet_name="rows", index=False)
        rows.to_csv("bare.csv", header=False, index=False)
        Path("loss.csv").write_text("action,no,yes\ncall,2,-8\nskip,0,0\n", encoding="utf-16")
        RULES[-1][1].save("saved.json")
        run(f"fit rows.xlsx --sheet rows --target y {FITTING} -o fit.nc")
        run(f"fit bare.csv --no-header --target column3 {FITTING.replace('x=', 'column1=')} -o bare.nc")
        return Path.cwd()


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def fit_for(file):
    return "bare.nc" if file == "bare.csv" else "fit.nc"


def proba(fit, rows, **options):
    names = dict(zip(rows.columns, [*fit.features, fit.target], strict=True))
    return fit.predict(rows.rename(columns=names), **options).proba.values


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*rows are copies")
def test_every_option_of_fit_and_update_has_its_effect(rows, fit):
    shares = {"no": 0.7, "yes": 0.3}
    for file, reading in READINGS.items():
        target, first = ("column3", "column1") if file == "bare.csv" else ("y", "x")
        run(f"fit {file} {reading} --target {target} {FITTING.replace('x=', first + '=')} {PRIOR} -o new.nc")
        np.testing.assert_allclose(proba(bp.load("new.nc"), rows), proba(fit, rows, class_prior=shares))
        run(f"update {fit_for(file)} {file} {reading} --model naive-bayes {PRIOR} --output new.nc")
        np.testing.assert_allclose(proba(bp.load("new.nc"), rows), proba(fit.update(rows), rows, class_prior=shares))
    run("update fit.nc rows.xlsx -o new.nc")
    run(f"fit rows.xlsx --sheet rows --target y {FITTING} --features x,town --drop town --output new.nc")
    assert bp.load("new.nc").features == ("x",)
    assert bp.load("new.nc").idata["posterior"]["mu"].shape[:2] == (2, 20)


@pytest.mark.slow
def test_every_option_of_rule_and_decide_has_its_effect(rows, fit):
    prediction = fit.predict(rows, class_prior={"no": 0.7, "yes": 0.3})
    common = f"{READINGS['odd.csv']} --model naive-bayes {PRIOR} --seed 3"
    for flags, rule, _ in RULES:
        if "--calibrate" in flags:
            expected = rule.calibrate(prediction, rows["y"]).decide(prediction)
        else:
            expected = rule.calibrate_from_model(fit, seed=3).decide(prediction)
        run(f"rule fit.nc {flags} {common} -o rule.json")
        run("decide fit.nc rows.xlsx --rule rule.json --no-spread -o saved.csv " + PRIOR)
        run(f"decide fit.nc odd.csv {flags} {common} --spread --keep y --reasons 1 --output direct.csv")
        saved, direct = pd.read_csv("saved.csv"), pd.read_csv("direct.csv")
        assert list(saved["action"]) == list(direct["action"]) == list(expected.action.values)
        assert set(direct.columns) - set(saved.columns) == {"y", "stability", "regret", "reason_1"}
    with pytest.warns(bp.CalibrationWarning, match="repeat training rows"):
        minimax = bp.Minimax().calibrate(prediction, rows["y"])
    for file in ("rows.xlsx", "bare.csv"):
        run(f"rule {fit_for(file)} --minimax --calibrate {file} {READINGS[file]} --output rule.json")
        assert bp.load_rule("rule.json").max_risk == minimax.max_risk
        run(f"decide {fit_for(file)} {file} {READINGS[file]} -o direct.csv")
        np.testing.assert_allclose(pd.read_csv("direct.csv")[["p_no", "p_yes"]], proba(fit, rows))


@pytest.mark.slow
def test_every_option_of_report_has_its_effect():
    for (flags, _, words), file in zip(RULES, ["odd.csv", "odd.csv", "bare.csv", "rows.xlsx"], strict=True):
        run(f"report {file} {READINGS[file]} --fit {fit_for(file)} {flags} -o report.html")
        assert words in Path("report.html").read_text(encoding="utf-8")
    columns = "--features x,town --drop town --by town"
    run(f"report rows.xlsx --sheet rows --target y {FITTING} {columns} {PRIOR} --output report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Features (1)", "Rates by town", "2 chains of 20", "prior was fixed"))
