"""Predictive values, the current policy, and the promises of the rules for many labels, as the page gives them."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp
from bayesppl.evaluation import PolicyChange, outcome_of

LOSS = bp.Loss({"lend": {"bad": {"amount": 1}, "good": 0}, "refuse": {"bad": 0, "good": {"amount": 0.2}}})
RULE = bp.MinRisk(LOSS)


def losses_of(actions, rows):
    bad = rows["state"] == "bad"
    return rows["amount"] * np.where(actions == "lend", bad, 0.2 * ~bad)


@pytest.fixture(scope="module")
def rows(loans):
    rows = loans(800, 1).set_axis(np.arange(800)[::-1] + 5000)
    return rows.assign(now=np.where(rows["debt"] + rows["noise"] > 1.5, "refuse", "lend"))


@pytest.fixture(scope="module")
def page(written, fit, rows):
    return written(fit, RULE, rows, against="now")


@pytest.mark.slow
def test_the_page_gives_the_four_rates_by_their_names(page, fit, rows):
    refused, bad = RULE.decide(fit.predict(rows), rows).action.values == "refuse", (rows["state"] == "bad").values
    header, line = page.tables["The policy as a test"][:2]
    assert header[1:] == ["Sensitivity", "Specificity", "Positive predictive value", "Negative predictive value"]
    assert line[0] == "bad action: refuse"
    expected = [refused[bad].mean(), 1 - refused[~bad].mean(), bad[refused].mean(), 1 - bad[~refused].mean()]
    assert [cell.split()[0] for cell in line[1:]] == [f"{share:.1%}" for share in expected]


def test_the_difference_is_paired_and_the_changed_rows_are_listed(page, fit, rows):
    actions = RULE.decide(fit.predict(rows), rows).action.values
    gaps = losses_of(actions, rows) - losses_of(rows["now"], rows)
    _, value, ends = page.tables["Loss per row of each policy"][3]
    assert float(value.replace("−", "-")) == pytest.approx(gaps.mean(), abs=0.05)
    normal = stats.norm.interval(0.9, gaps.mean(), stats.sem(gaps))
    assert [float(end) for end in ends.replace("−", "-").split(" to ")] == pytest.approx(
        normal, abs=stats.sem(gaps) / 4
    )
    assert f"would change for {(actions != rows['now']).sum()} rows" in page.text
    listed = [rows.index[int(line[0])] for line in page.tables["The rows that change"][1:]]
    largest = gaps.abs()[gaps != 0].groupby([rows["now"], rows["state"]]).nlargest(3).index.get_level_values(-1)
    assert len(listed) == 20
    assert set(largest) <= set(listed)
    assert gaps[listed].is_monotonic_increasing
    assert "It does better than the current policy" in page.top


@pytest.mark.slow
def test_a_policy_that_is_worse_than_the_current_one_is_an_alarm(written, fit, rows):
    page = written(fit, RULE, rows, against=np.where(rows["state"] == "bad", " Refuse", "LEND"))
    assert "Do not rely on it" in page.top
    assert "It does worse than the current policy" in page.top


@pytest.mark.slow
def test_rows_without_a_current_action_or_a_label_are_left_out(written, fit, rows):
    gappy = rows.assign(now=rows["now"].mask(np.arange(800) < 100), state=rows["state"].mask(np.arange(800) >= 700))
    page = written(fit, RULE, gappy, against=gappy["now"].sort_index(), unlabelled="drop")
    whole = written(fit, RULE, rows[100:700], against="now")
    assert page.tables["What changes"] == whole.tables["What changes"]
    assert "leaves out 100 rows with no current action" in page.text


@pytest.mark.parametrize(
    ("against", "message"),
    [("branch", "against holds '.*', but the rule's actions are"), ("absent", "absent"), ([None] * 800, "no action")],
)
def test_actions_that_the_loss_cannot_price_are_refused(tmp_path, fit, rows, against, message):
    with pytest.raises(bp.InputError, match=message):
        bp.report(fit, RULE, rows, tmp_path / "page.html", against=against)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("n_subjects", "repeats"), [(60, 1), (600, 1), (100, 4)])
def test_the_interval_of_the_difference_covers(n_subjects, repeats):
    rng, covered = np.random.default_rng(0), 0
    true = stats.norm.sf(1) - (stats.norm.sf(1.8) + stats.norm.cdf(-0.2)) / 2
    for _ in range(500):
        y = rng.integers(2, size=n_subjects).repeat(repeats)
        x = 2 * y + rng.normal(size=n_subjects).repeat(repeats)
        prediction = bp.Prediction.from_proba(pd.DataFrame({0: x < 1, 1: x >= 1}).astype(float))
        groups = None if repeats == 1 else np.arange(n_subjects).repeat(repeats)
        outcome = outcome_of(bp.evaluate(prediction, y, groups=groups))
        gap = PolicyChange.of(outcome, pd.Series(x > 1.8).astype(int)).difference(0.9)
        covered += gap.lower <= true <= gap.upper
    assert covered / 500 == pytest.approx(0.92, abs=0.02 + 3 * np.sqrt(0.09 / 500))


@pytest.mark.slow
def test_label_sets_are_checked_against_their_coverage(written, fit, loans, rows):
    held_out = loans(2000, 2)
    rule = bp.LabelSets(0.95).calibrate(fit.predict(held_out), held_out["state"])
    page, sets = written(fit, rule, rows, by="branch"), rule.decide(fit.predict(rows)).sets
    missed = 1 - sets.sel(label="bad").values[rows["state"] == "bad"].mean()
    assert page.tables["Misses"][1][2].startswith(f"{missed:.1%}")
    size = float(re.search(r"with (\S+) labels on average", page.top)[1])
    assert size == pytest.approx(float(sets.sum()) / 800, abs=0.0051)
    assert "The promise to miss" not in page.top
    # Sets from this fit's own density miss 6.6% of the good loans, as 200,000 new rows show.
    from_model = written(fit, bp.LabelSets(0.95).calibrate_from_model(fit), rows)
    assert "is violated: it missed" in from_model.top
    assert "The threshold came from the model" in from_model.top
    assert "nan" not in page.text.split()
    drifted = written(fit, rule, rows.assign(debt=rows["debt"] - 1))
    assert "is violated: it missed" in drifted.top
