"""The shell gives what Python does for labels that are missing or wrong."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


@pytest.fixture
def rows(shell):
    rng = np.random.default_rng(0)
    site = rng.choice(["north", "south"], 200)
    ill = rng.random(200) < np.where(site == "north", 0.2, 0.6)
    state = pd.Series(np.where(ill ^ (rng.random(200) < 0.1), "ill", "well")).where(rng.random(200) < 0.8)
    rows = pd.DataFrame({"a": rng.normal(4.0 * ill).round(3), "site": site, "state": state})
    rows.to_csv("rows.csv", index=False)
    return rows


@pytest.mark.filterwarnings("ignore:The .* rows without a label")
@pytest.mark.parametrize("option", ["0.1", "ill=0.1,well=0.1", "ill=0.1 --mislabelled well=0.1", "table.csv"])
def test_a_fit_and_its_decisions(shell, rows, option):
    Path("table.csv").write_text("true;well;ill\nill;0,1;0,9\nwell;0,9;0,1\n")
    flags = f"--unlabelled use --mislabelled {option} --class-prior-by site --estimate mle"
    shell.ok(f"fit rows.csv --target state --model gaussian {flags} -o noisy.nc")
    options = {"unlabelled": "use", "mislabelled": 0.1, "class_prior_by": "site", "estimate": "mle"}
    expected = bp.fit(bp.Gaussian(), rows, "state", **options).predict(rows).proba.sel(label="ill")
    assert np.allclose(shell.table("decide noisy.nc rows.csv")["p_ill"], expected, atol=1e-5)
    estimator = bp.BayesClassifier(bp.Gaussian(), **options).fit(rows[["a", "site"]], rows["state"])
    assert np.allclose(estimator.predict_proba(rows[["a", "site"]])[:, 0], expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name the column of labels with --target"),
        ("--labels well,ill --features a", "do not say which is which"),
        ("--target state --mislabelled ill=often", "which is no file"),
        ("--target state --mislabelled 0.1 --mislabelled ill=0.2", "one chance for all labels"),
    ],
)
def test_what_is_refused(shell, rows, flags, message):
    result = shell.run(f"fit rows.csv --model gaussian {flags} -o refused.nc")
    assert result.exit_code != 0
    assert message in " ".join(result.stderr.split())
    assert not Path("refused.nc").exists()


@pytest.mark.filterwarnings("ignore:The .* rows without a label")
@pytest.mark.parametrize("unlabelled", ["drop", "use"])
def test_blanks_leave_whole_labels_whole(shell, rows, unlabelled):
    rows.assign(state=rows["state"].map({"ill": "1", "well": "0"})).to_csv("rows.csv", index=False)
    shell.ok(f"fit rows.csv --target state --features a --model gaussian --unlabelled {unlabelled} -o whole.nc")
    found = shell.table("decide whole.nc rows.csv")
    assert {"p_0", "p_1"} < set(found)
    assert found["action"].dtype == np.int64
    shell.ok("update whole.nc rows.csv -o more.nc")
    shell.ok("report rows.csv --target state --features a --model gaussian --unlabelled drop -o page.html")
