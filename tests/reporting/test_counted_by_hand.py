"""Totals, shares and parts on the page, against sums over the rows."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp
from bayesppl.notices import Notice, noting
from bayesppl.reporting.context import ReportContext
from bayesppl.reporting.presentation import Presentation
from bayesppl.reporting.sections import costs, current_policy, predictive, rates, sensitivity

LOSS = {"approve": {"good": 0, "bad": 500}, "decline": {"good": 100, "bad": 0}}
RULE = bp.MinRisk(LOSS)


@pytest.fixture(autouse=True)
def _without_pictures(monkeypatch):
    monkeypatch.setattr(costs, "interval_chart", lambda *_, **__: "")
    for section in (rates, sensitivity):
        monkeypatch.setattr(section, "drawing", lambda *_: "")


def losses(actions, rows):
    return np.array([LOSS.get(action, {}).get(state, 0) for action, state in zip(actions, rows["state"], strict=True)])


def number(cell):
    return float(re.sub("[,%]", "", getattr(cell, "text", cell)).replace("−", "-"))


def table(section, caption):
    """By each line's first cell."""
    (found,) = (block for block in section.blocks if getattr(block, "caption", "").startswith(caption))
    return {getattr(first, "text", first): others for first, *others in found.rows}


def judged(fit, rule, rows, **options):
    shown = Presentation(rows_per_period=len(rows))
    return ReportContext.of(fit, rule, rows, None, 0, presentation=shown, **options)


def customers(loans, n, seed):
    """The bad ones have five rows each, and the good ones one."""
    rows = loans(n, seed).assign(customer=np.arange(n) + seed * n)
    rows = rows.loc[rows.index.repeat(np.where(rows["state"] == "bad", 5, 1))].reset_index(drop=True)
    return rows.assign(debt=rows["debt"] + np.random.default_rng(seed).normal(0, 0.1, len(rows)))


def test_referred_rows_add_nothing_to_a_total_and_stay_referred_under_other_assumptions(fit, loans):
    rows = loans(1000, 1).assign(noise=lambda rows: rows["noise"].mask(rows.index % 2 == 0), today="decline")
    policy = bp.Policy(fit, bp.Reject(RULE, min_proba=0.6, action="ask"), required=["noise"])
    actions = policy.decide(rows).action.values
    context, priced = judged(policy._fit, policy._referring, rows, against="today"), np.isin(actions, list(LOSS))
    lines = table(current_policy.current_policy(context), "Loss per row of each")
    new, today = losses(actions, rows).sum(), losses(rows["today"], rows)[priced].sum()
    found = [number(line[-1]) for line in lines.values()]
    np.testing.assert_allclose(found, [new, today, new - today], rtol=0.005)
    shares = table(sensitivity.sensitivity(context), "Decisions under other losses")["As it is"][1:]
    expected = [100 * np.mean(actions == action) for action in context.outcome.actions]
    np.testing.assert_allclose([*map(number, shares)], expected, atol=0.05)


def test_a_total_and_a_workload_count_every_row_of_a_subject(loans):
    train, held, rows = (customers(loans, n, seed) for n, seed in ((3000, 1), (3000, 2), (3000, 3)))
    fit = bp.fit(bp.Gaussian(), train, "state", features=["debt"], groups="customer", draws=25, progress=False)
    limited = bp.MinRisk(LOSS, max_share={"decline": 0.3})
    # Calibrating and judging each add the variance of about 1,600 equal subjects.
    slack = 3 * np.sqrt(2 * 0.3 * 0.7 / 1600)
    for rule in (limited.calibrate_from_model(fit), limited.calibrate(fit.predict(held))):
        actions = rule.decide(fit.predict(rows)).action.values
        assert np.mean(actions == "decline") == pytest.approx(0.3, abs=slack)
    context = judged(fit, rule, rows)
    total = table(costs.costs(context), "Realised")["This policy, realised"][-1]
    assert number(total) == pytest.approx(losses(actions, rows).sum(), rel=0.005)
    _, share, in_a_period = table(rates.actions(context), "Share of each")["decline"]
    assert number(share) == pytest.approx(100 * np.mean(actions == "decline"), abs=0.05)
    assert number(in_a_period) == pytest.approx(np.sum(actions == "decline"), rel=0.005)
    by_subject = limited.calibrate(fit.predict(held.drop_duplicates("customer")))
    advice = [bp.monitor(fit, own, rows, reference=held).advice.item() for own in (rule, by_subject)]
    assert advice == ["nothing", "calibrate again"]


def test_the_parts_of_a_difference_allow_for_wrong_labels(fit, loans):
    rows, rng = loans(5000, 1), np.random.default_rng(0)
    bad = rows["state"] == "bad"
    recorded = np.where(bad ^ (rng.random(5000) < np.where(bad, 0.3, 0.05)), "bad", "good")
    rows = rows.assign(state=recorded, today=np.where(bad ^ (rng.random(5000) < 0.1), "decline", "approve"))
    context = judged(fit, RULE, rows, against="today", mislabelled={"bad": 0.3, "good": 0.05})
    parts = table(current_policy.current_policy(context), "What changes").values()
    assert sum(number(line[-1]) for line in parts) == pytest.approx(context.whole.difference.value, rel=0.01)


def test_a_rare_labels_large_loss_does_not_widen_the_common_ones_interval():
    rng, fraud = np.random.default_rng(0), np.arange(4000) % 2
    rows = pd.DataFrame({"x": rng.normal(2 * fraud), "y": np.where(fraud, "fraud", "ok")})
    fit = bp.fit(bp.Gaussian(), rows[:3000], "y", class_prior={"fraud": 0.004, "ok": 0.996}, draws=25)
    rule, new = bp.MinRisk({"pass": {"ok": 0, "fraud": 1000}, "review": 5}), rows[3000:]
    reviewed, is_fraud = rule.decide(fit.predict(new)).action.values == "review", new["y"].values == "fraud"
    saved = reviewed * np.where(is_fraud, 995, -5)
    error = np.hypot(0.004 * stats.sem(saved[is_fraud]), 0.996 * stats.sem(saved[~is_fraud]))
    opening = " ".join(costs.costs(judged(fit, rule, new, sampled_by_label=True)).opening)
    lower, upper = map(number, re.search(r"more per row \(90% interval (\S+) to (\S+)\)", opening).groups())
    assert (upper - lower) / 2 == pytest.approx(stats.norm.ppf(0.95) * error, rel=0.1)


def test_a_right_density_is_not_blamed_for_the_shape_of_selected_rows(fit, loans):
    rows = loans(3000, 1).assign(state=lambda rows: rows["state"].where(rows["debt"] < 1))
    with noting(hold=Notice):
        assert not predictive.predictive(judged(fit, RULE, rows, unlabelled="drop")).concerns
    assert predictive.predictive(judged(fit, RULE, rows.dropna())).concerns
