"""Each rule that needs calibration gives the same decisions from every entry point."""

import io
import shlex
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.distributed import decide

LOSS = {1: {1: 0, 2: 1, 3: 4}, 2: {1: 1, 2: 0, 3: 2}, 3: {1: 1, 2: 1, 3: 0}}
RULES = {
    "--max-miss 1=0.2,3=0.15 --delta 0.2 --loss loss.csv": bp.NeymanPearson({1: 0.2, 3: 0.15}, LOSS, 0.2),
    "--max-miss 2=0.2 --min-proba 0.6": bp.Reject(bp.NeymanPearson({2: 0.2}), min_proba=0.6),
    "--coverage 0.9": bp.LabelSets(0.9),
    "--coverage 1=0.9,2=0.8 --coverage 3=0.7 --min-typicality 0.05": bp.Reject(
        bp.LabelSets({1: 0.9, 2: 0.8, 3: 0.7}), min_typicality=0.05
    ),
    "--class-prior-range 3=0.5:0.7 --loss loss.csv": bp.Minimax(LOSS, class_prior_range={3: (0.5, 0.7)}),
    "--minimax --class-prior-range 1=0:0.1 --reject-cost 0.3": bp.Reject(
        bp.Minimax(class_prior_range={1: (0, 0.1)}), cost=0.3
    ),
}
every_rule = pytest.mark.parametrize("options", RULES)


def grades(seed):
    rng, y = np.random.default_rng(seed), np.arange(450) % 3
    return pd.DataFrame({"u": rng.normal(2 * y), "v": rng.normal(y == 1), "who": np.arange(450) % 225, "y": y + 1})


@pytest.fixture(scope="module")
def fit():
    return bp.fit(bp.Gaussian(), grades(0).drop(columns="who"), "y", seed=1, draws=50)


def calibrated(rule, fit):
    return rule.calibrate(fit.predict(grades(1)), grades(1)["y"], groups=grades(1)["who"])


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def in_a_folder(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    grades(1).to_csv("held.csv", index=False)
    grades(2).assign(now=2).to_csv("new.csv", index=False)
    bp.Loss(LOSS).to_pandas().to_csv("loss.csv", index=False)


@pytest.mark.slow
@every_rule
def test_the_shell_a_saved_rule_and_dask_agree_with_python(options, fit, in_a_folder):
    rule, rows = calibrated(RULES[options], fit), grades(2)
    expected = rule.decide(fit.predict(rows)).to_pandas()
    rule.save("saved.json")
    assert run(f"rule fit.nc {options} --calibrate held.csv --groups who -o shell.json").exit_code == 0
    assert run("decide fit.nc new.csv --rule shell.json -o list.parquet").exit_code == 0
    found = [
        bp.load_rule("saved.json").decide(fit.predict(rows)).to_pandas(),
        decide(fit, rule, dd.from_pandas(rows, 3)).compute(scheduler="synchronous"),
        pd.read_csv(io.StringIO(run("decide fit.nc new.csv --rule saved.json").stdout)),
        pd.read_parquet("list.parquet"),
    ]
    for table in found:
        assert list(table) == list(expected)
        assert list(map(str, table["action"])) == list(map(str, expected["action"]))
        np.testing.assert_allclose(table.iloc[:, 2:].astype(float), expected.iloc[:, 2:].astype(float), atol=1e-5)


@pytest.mark.slow
@every_rule
def test_the_estimator_calibrates_from_the_model(options, fit):
    rows, rule = grades(0), RULES[options]
    model = bp.BayesClassifier(bp.Gaussian(), rule=rule, draws=50, random_state=1).fit(rows[["u", "v"]], rows["y"])
    expected = rule.calibrate_from_model(model.fit_, seed=1).decide(model.fit_.predict(rows)).action
    assert list(model.predict(rows[["u", "v"]])) == list(expected.values)


@pytest.mark.slow
@every_rule
def test_a_cross_validated_report_checks_the_promise(options, in_a_folder):
    line = f"report new.csv --target y --model gaussian --draws 25 --groups who --against now {options} -o page.html"
    result = run(line)
    assert result.exit_code == 0, result.stderr
    assert "Not used as evidence: 'now'" in result.stderr
    page = Path("page.html").read_text(encoding="utf-8")
    assert "The promise" in page
    assert "Against the current policy" in page


def test_cross_validation_keeps_each_coverage():
    rows = pd.concat([grades(seed) for seed in range(4)], ignore_index=True).drop(columns="who")
    rule = bp.LabelSets({1: 0.95, 2: 0.8, 3: 0.6})
    found = bp.cross_validate(bp.Gaussian(), rows, "y", rule, seed=0).label_coverage.value
    np.testing.assert_allclose(found, [0.95, 0.8, 0.6], atol=3 * np.sqrt(0.24 / 600))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--coverage 0.9 --loss loss.csv", "takes no --loss"),
        ("--coverage most", "write it as in --coverage 0.95"),
        ("--max-miss 1=0.1 --null 2 --alpha 0.1", "takes no --null, --alpha"),
        ("--max-miss 1", "write it as in --max-miss"),
        ("--delta 0.1", "or else --max-miss"),
        ("--class-prior-range 1=0.1-0.3", "write it as in --class-prior-range yes=0.1:0.3"),
        ("--class-prior-range 4=0.1:0.3", "names '4'"),
    ],
)
def test_the_shell_names_what_is_wrong_with_a_rule(in_a_folder, options, message):
    result = run(f"rule fit.nc {options} -o rule.json")
    assert result.exit_code == 1
    assert message in result.stderr
