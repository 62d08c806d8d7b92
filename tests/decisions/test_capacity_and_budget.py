"""Capacities on balanced rows, budgets on a column's sum, and losses that are products of columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesppl as bp
from bayesppl.decisions import DecidedRows, in_thresholds

FRAUD = {"pass": {"ok": 0, "fraud": 1000}, "review": 5}
LENDING = {"lend": {"ok": {"amount": -0.2}, "fraud": {"amount": 1}}, "refuse": 0}


def cases(n, prevalence, seed):
    rng = np.random.default_rng(seed)
    fraud = rng.random(n) < prevalence
    columns = {"x": rng.normal(2 * fraud), "amount": rng.uniform(100, 2000, n), "rate": rng.random(n)}
    return pd.DataFrame(columns | {"y": np.where(fraud, "fraud", "ok")})


@pytest.fixture(scope="module")
def fit():
    prior = {"fraud": 0.004, "ok": 0.996}
    return bp.fit(bp.Gaussian(), cases(2000, 0.5, 0), "y", features=["x"], class_prior=prior, seed=0, draws=25)


@pytest.mark.parametrize("seed", [0, 1])
def test_balanced_rows_without_labels_are_refused_or_reweighted(fit, seed):
    """The rows of seed 0 are the training rows."""
    rule, balanced = bp.MinRisk(FRAUD, max_share={"review": 0.05}), fit.predict(cases(2000, 0.5, seed))
    with pytest.raises(bp.InputError, match=r"other label shares.*review for 0\.\d+% of rows.*sampled_by_label=True"):
        rule.calibrate(balanced)
    real = fit.predict(cases(50_000, 0.004, 2))
    reweighted, plain = (
        (rule.calibrate(balanced, sampled_by_label=stated).decide(real).action == "review").mean().item()
        for stated in (True, False)
    )
    assert reweighted == pytest.approx(0.05, abs=3 * np.sqrt(0.05 * 0.95 / 1000))
    assert plain < 0.002


@pytest.mark.parametrize("prevalence", [0.004, 0.01])
def test_rows_like_the_population_need_no_statement(fit, prevalence):
    rule = bp.MinRisk(FRAUD, max_share={"review": 0.05})
    for seed in range(1, 6):
        rows = fit.predict(cases(5000, prevalence, seed))
        assert rule.calibrate(rows).surcharge.equals(rule.calibrate(rows, sampled_by_label=False).surcharge)


def test_a_budget_is_kept_on_average_and_is_nearly_used_up(fit):
    rule, new = bp.MinRisk(LENDING, budget={"lend": {"amount": 400_000}}, budget_rows=1000), cases(20_000, 0.004, 0)
    prediction, spent = fit.predict(new), []
    for seed in range(1, 41):
        calibrated = rule.calibrate(fit.predict(cases(300, 0.004, seed)), sampled_by_label=False)
        spent.append(1000 * (new["amount"] * (calibrated.decide(prediction).action == "lend").values).mean())
    # Allowing for one more row, and stopping short of the next, each cost at most 2,000 in 300 rows.
    assert 400_000 - 2 * 2000 * 1000 / 300 - 3 * stats.sem(spent) < np.mean(spent) < 400_000 + 3 * stats.sem(spent)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), total=st.floats(50, 600), share=st.floats(0.1, 0.9))
def test_prices_come_within_a_few_rows_of_the_linear_programme(seed, total, share):
    rng = np.random.default_rng(seed)
    fraud, rows = rng.beta(1, 8, 200), pd.DataFrame({"amount": rng.uniform(100, 2000, 200)})
    prediction = bp.Prediction.from_proba(pd.DataFrame({"fraud": fraud, "ok": 1 - fraud}))
    loss = {"lend": {"ok": -200, "fraud": {"amount": 1}}, "refuse": 0}
    rule = bp.MinRisk(loss, budget={"lend": {"amount": total}}, budget_rows=1).calibrate(prediction, data=rows)
    lent, risk = (rule.decide(prediction, rows).action == "lend").values, fraud * rows["amount"] - 200 * (1 - fraud)
    spent = rows["amount"] @ lent
    assert spent <= 200 * total
    best = optimize.linprog(risk, [rows["amount"]], [spent], bounds=(0, 1))
    assert risk @ lent == pytest.approx(best.fun)
    both = bp.MinRisk(loss, max_share={"lend": share}, budget={"lend": {"amount": total}}, budget_rows=1)
    lent = (both.calibrate(prediction, data=rows).decide(prediction, rows).action == "lend").values
    assert lent.mean() <= share
    assert rows["amount"] @ lent <= 200 * total


def test_a_budget_is_saved_sliced_wrapped_and_varied(fit, tmp_path):
    rows = cases(300, 0.004, 1)
    loss = {"lend": {"ok": -100, "fraud": 5000}, "refuse": 0}
    rule = bp.MinRisk(loss, budget={"lend": {"amount": 400}}, budget_rows=1).calibrate(fit.predict(rows))
    rule.save(tmp_path / "rule.json")
    decision = bp.load_rule(tmp_path / "rule.json").decide(fit.predict(rows))
    assert decision.action.equals(rule.decide(fit.predict(rows)).action)
    assert 0.2 < (decision.action == "lend").mean() < 0.8
    assert np.median(decision[100:].stability) == 1
    careful = bp.Reject(rule, min_proba=0.5)
    assert (DecidedRows.of(careful, fit.predict(rows)).decided_again() == (decision.action == "refuse")).all()
    factor = bp.sensitivity(fit, rule, rows[:20]).break_even_factor.sel(assumption="loss of lend if ok")
    price, fraud = float(str(rule).split("surcharge of ")[1].split()[0]), fit.predict(rows[:20]).proba.values[:, 0]
    expected = (5000 * fraud + price * rows["amount"][:20]) / (100 * (1 - fraud))
    assert factor.max("direction").values == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": {"lend": 5}, "budget_rows": 1}, "an action to a column"),
        ({"budget": {"give": {"amount": 5}}, "budget_rows": 1}, "names 'give'"),
        ({"budget": {"lend": {"amount": -5}}, "budget_rows": 1}, "above 0"),
        ({"budget": {"lend": {"amount": 5}}}, "budget_rows"),
        ({"budget": {"lend": {"amount": 5}}, "budget_rows": 1, "max_share": {"refuse": 0.5}}, "one action free"),
        ({"budget": {"lend": {"x": 5}}, "budget_rows": 1}, "'x', which is negative"),
    ],
)
def test_a_bad_budget_names_its_cause(fit, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.MinRisk(LENDING, **options).calibrate(fit.predict(cases(50, 0.004, 1)))


@pytest.mark.parametrize(
    "cell",
    ["0.6 * amount*rate + 10", {"amount * rate": 0.6, "constant": 10}, {("amount", "rate"): 0.6, "constant": 10}],
)
def test_a_cost_may_be_a_product_of_columns(fit, cell, tmp_path):
    rows, loss = cases(20, 0.5, 1), bp.Loss({"pass": {"ok": 0, "fraud": cell}, "review": 5})
    assert loss.columns == ("amount", "rate")
    assert bp.Loss(loss.to_pandas()).to_pandas().equals(loss.to_pandas())
    bp.MinRisk(loss).save(tmp_path / "rule.json")
    decision = bp.load_rule(tmp_path / "rule.json").decide(fit.predict(rows))
    expected = decision.prediction.proba.sel(label="fraud").values * (0.6 * rows["amount"] * rows["rate"] + 10)
    assert decision.risk.sel(action="pass").values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shares", "loss", "words"),
    [
        (
            {"fine": 0.8, "wear": 0.2},
            {"run": {"fine": 0, "wear": 1000}, "overhaul": 150},
            "choose overhaul when the chance of wear is over 15%, and otherwise run",
        ),
        (
            {"fine": 0.8, "wear": 0.2},
            {"run": {"fine": 0, "wear": 30}, "swap": {"fine": 8, "wear": 0}, "look": 1},
            "choose swap when the chance of wear is over 87.5%, or else look when it is over 3.33%, and otherwise run",
        ),
        (
            {"fine": 0.8, "rust": 0.1, "wear": 0.1},
            {"run": {"fine": 0, "rust": 400, "wear": 400}, "stop": 100},
            "choose stop when the chance of rust or wear is over 25%, and otherwise run",
        ),
        ({"fine": 0.8, "rust": 0.1, "wear": 0.1}, {"run": {"fine": 0, "rust": 300, "wear": 400}, "stop": 100}, None),
    ],
)
def test_a_rule_comes_to_thresholds_where_one_probability_decides(shares, loss, words):
    prediction = bp.Prediction.from_proba(pd.DataFrame([shares]), class_prior=shares)
    assert in_thresholds(DecidedRows.of(bp.MinRisk(loss), prediction)) == words
