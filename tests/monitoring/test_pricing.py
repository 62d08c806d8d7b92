"""What a change is said to cost, against formulas; and that only a costly one needs attention."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp
from bayesppl.evaluation.monitoring.distortion import distorted_levels, distorted_numbers

QUICK = {"seed": 0, "draws": 10, "progress": False}


def test_a_column_without_evidence_is_found_priced_and_let_be(watch, patients):
    reference = patients(1, 5000)
    moved = [patients(seed, 5000).assign(c=lambda rows: rows["c"] + 0.3) for seed in range(2, 6)]
    result = watch(*moved, reference=reference)
    assert set(zip(result.finding.values, result.advice.values, strict=True)) == {("features", "nothing")}
    assert not result.needs_attention.any()
    assert (result.actions_changed < 0.01).all()
    # The labels lie 1.8 apart, at a prevalence of 30%. The reference's error rate has a standard error of 0.005.
    distance = np.hypot(1.5, 1)
    cut = distance / 2 + np.log(0.7 / 0.3) / distance
    error = 0.7 * stats.norm.sf(cut) + 0.3 * stats.norm.cdf(cut - distance)
    np.testing.assert_allclose(result.expected_risk.value, error, atol=0.02)
    assert watch(moved[0], reference=reference, tolerance=0).advice.item() == "fit again"


def test_a_harmless_change_hides_no_other(watch, patients):
    def moved(rows):
        return rows.assign(c=rows["c"] + 1)

    shuffled = patients(2).assign(state=patients(9)["state"])
    result = watch(moved(patients(3, prevalence=0.6)), moved(shuffled), labelled=True)
    assert list(result.advice.values) == ["pass this class prior", "fit again"]
    assert watch(moved(patients(3, prevalence=0.6))).advice.item() == "pass this class prior"


@pytest.fixture(scope="module")
def one_test():
    """N(0, 1) against N(2, 1) in equal shares, so the best cut is at 1; beside a column of noise."""

    def table(seed, n=20_000):
        rng, y = np.random.default_rng(seed), np.arange(n) % 2
        return pd.DataFrame({"noise": rng.normal(size=n), "x": rng.normal(2 * y), "y": y})

    return bp.fit(bp.Gaussian(), table(0), "y", **QUICK), table


def test_both_prices_of_a_shift_are_those_of_the_formulas(one_test, watch):
    fit, table = one_test
    rows, normal = table(2), stats.norm
    result = watch(rows.assign(x=rows["x"] + 1, noise=rows["noise"] + 2), fit=fit, reference=table(1))
    before = normal.cdf(-1)
    broken = (normal.sf(0) + normal.cdf(-2)) / 2 - before
    x = np.linspace(-8, 12, 4001)
    density = (normal.pdf(x - 1) + normal.pdf(x - 3)) / 2
    moved = np.trapezoid(density / (1 + np.exp(np.abs(2 * x - 2))), x) - before
    # The shift is known to 0.03 from 5,000 rows of each table, and the cost rises by 0.17 for each unit of it.
    assert result.cost_if_broken.item() == pytest.approx(broken, abs=0.015)
    assert result.actions_changed.item() == pytest.approx(
        (normal.cdf(1) - normal.cdf(0) + normal.cdf(-1) - normal.cdf(-2)) / 2, abs=0.02
    )
    value, lower, upper = (part.item() for part in result.cost_if_moved)
    assert abs(value - moved) < upper - lower
    assert result.needs_attention.item()
    changes = result.changes.loc[0]
    assert list(changes.index) == ["x", "noise"]
    assert changes.loc["x", "cost_if_moved"] == pytest.approx(moved, abs=0.015)


def test_a_column_that_goes_blank_costs_the_evidence_that_it_gave(one_test, watch):
    fit, table = one_test
    rows = table(2, 4000)
    result = watch(rows.assign(x=rows["x"].mask(rows.index % 8 < 2)), fit=fit, reference=table(1, 4000))
    assert result.cost_if_broken.item() == pytest.approx((0.5 - stats.norm.cdf(-1)) / 4, abs=0.015)


def test_a_change_that_lowers_the_loss_may_still_break_a_promise(one_test, watch):
    fit, table = one_test
    rule, rows = bp.NeymanPearson(1, alpha=0.02).calibrate(fit.predict(table(3, 4000)), "y"), table(2, 4000)
    result = watch(rows.assign(x=rows["x"] - 0.5), fit=fit, rule=rule, reference=table(1, 4000))
    assert result.cost_if_broken.item() < 0
    assert result.needs_attention.item()


def test_rows_that_are_referred_at_no_stated_cost_still_need_attention(fit, patients, reference):
    rows = patients(2)
    policy, gappy = bp.Policy(fit, None, required=["d"]), rows.assign(d=rows["d"].mask(rows.index % 4 == 0))
    assert not bp.monitor(fit, None, gappy, reference=reference).needs_attention.item()
    result = policy.monitor(gappy, reference=reference)
    assert result.needs_attention.item()
    assert result.actions_changed.item() == pytest.approx(0.25, abs=0.01)


def test_a_small_new_class_prior_in_many_rows_is_found_and_let_be(one_test, watch):
    fit, table = one_test
    rows = table(2)
    result = watch(rows[(rows["y"] == 0) | (rows.index % 20 > 1)], fit=fit, reference=table(1), labelled=True)
    assert (result.finding.item(), result.advice.item()) == ("class prior", "nothing")


def test_the_prevalence_after_a_drift_is_covered_or_left_out(watch):
    """The strong column moves plainly. The weak one moves too little to show, and by itself suggests an epidemic."""

    def table(seed, drift=0.0):
        rng = np.random.default_rng(seed)
        y = rng.random(4000) < 0.02
        return pd.DataFrame({"strong": rng.normal(3 * y) - drift, "weak": rng.normal(0.6 * y) + drift / 7, "y": y})

    fit = bp.fit(bp.Gaussian(), table(0), "y", **QUICK)
    result = watch(*(table(seed, 1.0) for seed in range(2, 12)), fit=fit, reference=table(1))
    lower, upper = (part.sel(label=True).values for part in result.class_prior[1:])
    assert (np.isnan(lower) | ((lower <= 0.02) & (upper >= 0.02))).all()


@pytest.mark.parametrize("tolerance", [-0.1, np.nan, "5%", None])
def test_a_tolerance_is_a_share(fit, reference, tolerance):
    with pytest.raises(bp.InputError, match="tolerance is"):
        bp.monitor(fit, None, reference, reference=reference, tolerance=tolerance)


@given(st.integers(0, 10**6), st.floats(0, 0.9))
def test_a_distorted_column_has_the_periods_distribution(seed, blank):
    rng, n = np.random.default_rng(seed), 4000
    even, chance = np.full(n, 1 / n), rng.random((2, n))
    old, new = rng.integers(4, size=n) * 1.0, np.where(rng.random(n) < blank, np.nan, rng.poisson(2, n))
    for found in (distorted_numbers(old, even, new, even, chance), distorted_levels(old, even, new, even, chance, 0.0)):
        ours, theirs = (pd.Series(cells).fillna(-1).value_counts(normalize=True) for cells in (found, new))
        assert ours.sub(theirs, fill_value=0).abs().max() < 4.5 * np.sqrt(0.25 / n)


@pytest.mark.parametrize("features", [["x"], ["x", "amount"]])
def test_an_amount_of_the_loss_is_watched_and_priced_by_what_is_truly_at_stake(one_test, watch, features):
    def table(seed):
        return one_test[1](seed, 5000).assign(amount=np.random.default_rng(seed).uniform(500, 1500, 5000))

    fit = bp.fit(bp.NaiveBayes(), table(0), "y", features=features, **QUICK)
    rule, rows = bp.MinRisk({"approve": {0: 0, 1: "0.5 * amount"}, "decline": {0: 100, 1: 0}}), table(2)
    broken = rows.assign(amount=rows["amount"] / 2)
    result = watch(rows, broken, fit=fit, rule=rule, reference=table(1))
    assert result.drifted.sel(feature="amount").values.tolist() == [False, True]
    approved = [rule.decide(fit.predict(own, check_feed=False)).action.values == "approve" for own in (rows, broken)]
    before, after = (np.where(own, 0.5 * rows["amount"] * rows["y"], 100 * (1 - rows["y"])) for own in approved)
    assert result.cost_if_broken[1] == pytest.approx(np.mean(after - before), abs=3 * stats.sem(after - before))
