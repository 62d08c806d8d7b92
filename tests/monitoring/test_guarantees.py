"""The stated rates, simulated with new training and reference rows in every run; and the figures, from formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp
from bayesppl.evaluation.monitoring.mixing import NoisyMean, bounded_interval
from benchmarks.monitoring import CASES, one_run, sound_year

QUICK = {"seed": 0, "draws": 10, "progress": False}


def slack(rate, runs):
    return 3 * np.sqrt(rate * (1 - rate) / runs)


@pytest.mark.slow
def test_the_targets_under_a_right_and_a_wrong_density():
    runs = pd.DataFrame([one_run(CASES[name], seed) for name in ("right", "wrong") for seed in range(5000, 5025)])
    for figure, rate in runs.mean().items():
        if figure.endswith(("flagged", "another named")):
            assert rate <= 0.05 + slack(0.05, len(runs)), figure
        else:
            wanted = 0.8 if figure.endswith("found") else 0.9
            assert rate >= wanted - slack(wanted, len(runs)), figure


@pytest.mark.slow
def test_sound_years_are_quiet_however_many_levels_a_column_has():
    years = pd.DataFrame([sound_year(n_levels, seed) for n_levels in (100, 1000) for seed in range(12)])
    assert years["periods flagged"].mean() <= 0.05 + slack(0.05, 12 * len(years))
    assert years["years with an alarm"].mean() <= 0.1 + slack(0.1, len(years))


@pytest.mark.slow
def test_subjects_count_once(subjects, watch):
    """Taken as independent, the same rows are flagged most of the time."""

    def table(seed):
        return subjects(60, 8, seed)[0].assign(subject=lambda rows: rows["subject"] + 100 * seed)

    flagged = []
    for seed in range(0, 200, 5):
        fit = bp.fit(bp.Gaussian(), table(seed), "y", groups="subject", **QUICK)
        result = watch(table(seed + 2), table(seed + 3), fit=fit, reference=table(seed + 1), labelled=True)
        flagged += list(result.finding.values != "stable")
    assert np.mean(flagged) <= 0.05 + slack(0.05, 40)
    reference, *new = (table(seed).drop(columns="subject") for seed in range(300, 321))
    with pytest.warns(bp.CalibrationWarning, match="subjects of the (new rows|reference) are unknown"):
        result = watch(*new, fit=fit, reference=reference)
    assert (result.finding != "stable").mean() > 0.5


@pytest.mark.slow
def test_a_promise_that_holds_on_average_is_not_called_broken(watch, patients, fit):
    """Its true miss rate is above alpha after half of all calibrations, which so large a period could show."""
    flagged = []
    for seed in range(100, 220, 3):
        held = patients(seed, 200)
        rule = bp.NeymanPearson("ill", alpha=0.1).calibrate(fit.predict(held), held["state"])
        result = watch(patients(seed + 1, 5000), rule=rule, reference=patients(seed + 2), labelled=True)
        flagged.append(result.finding.item() != "stable")
    assert np.mean(flagged) <= 0.05 + slack(0.05, len(flagged))


def test_tiny_periods_are_seldom_flagged_and_say_so(watch, patients):
    with pytest.warns(bp.ApproximationWarning, match="fewer than 30 independent rows in 60 periods"):
        result = watch(*(patients(seed, 1 + seed % 6) for seed in range(100, 160)))
    assert (result.finding != "stable").mean() <= 0.05 + slack(0.05, 60)
    covered = (result.class_prior.lower[:, 0] <= 0.3) & (result.class_prior.upper[:, 0] >= 0.3)
    assert covered.mean() >= 0.9 - slack(0.9, 60)
    assert "too few rows" in result.explanation.values[0]


def test_with_one_yes_or_no_test_it_is_rogan_and_gladens_estimate():
    def tested(ill_yes, ill_no, well_yes, well_no):
        cells = {"test": ["yes", "no"] * 2, "ill": [True, True, False, False]}
        return pd.DataFrame(cells).assign(n=[ill_yes, ill_no, well_yes, well_no])

    fit = bp.fit(bp.NaiveBayes(), tested(70, 30, 90, 310), "ill", weights="n", **QUICK)
    new = pd.DataFrame({"test": ["yes", "no"], "n": [4500, 5500]})
    result = bp.monitor(fit, None, new, reference=tested(1600, 400, 800, 7200))
    share = (0.45 - 0.1) / (0.8 - 0.1)
    error = np.sqrt(0.45 * 0.55 / 10_000 + share**2 * 0.8 * 0.2 / 2000 + (1 - share) ** 2 * 0.1 * 0.9 / 8000) / 0.7
    expected = share + np.array([0, -1, 1]) * stats.norm.ppf(0.95) * error
    np.testing.assert_allclose([part[0, 1] for part in result.class_prior], expected, atol=2e-4)
    # The policy calls nobody ill or everyone who tests so, by the fit's own class prior.
    called = result.action_share.sel(action=True).item() > 0
    assert result.expected_risk.value.item() == pytest.approx(
        share * 0.2 + (1 - share) * 0.1 if called else share, abs=1e-3
    )


@pytest.mark.parametrize("hits", [0, 3, 40, 80])
def test_a_counted_share_gets_wilsons_interval(hits):
    share = hits / 80
    found = bounded_interval(share, NoisyMean(share, share * (1 - share) / 80, 1e9), 1 / 80)
    np.testing.assert_allclose(found[1:], stats.binomtest(hits, 80).proportion_ci(0.9, "wilson"), atol=1e-8)


@pytest.mark.parametrize("estimate", [0.0, -0.005, -0.02])
def test_an_estimate_that_chance_puts_below_zero_does_not_rule_the_label_out(estimate):
    found = bounded_interval(0.0, NoisyMean(estimate, 0.005**2, 1e9), 1e-12)
    np.testing.assert_allclose(found[1:], [0, stats.norm.ppf(0.95) * 0.005], atol=1e-8)


def test_a_model_that_knows_nothing_says_so_and_still_finds_drift(watch, patients):
    fit, rows = bp.fit(bp.Gaussian(), patients(0), "state", features=["c", "d"], **QUICK), patients(2)
    result = watch(rows, rows.assign(c=rows["c"] + 0.5), fit=fit)
    assert (result.class_prior.upper - result.class_prior.lower)[0, 0] > 0.6
    assert result.drifted.values.tolist() == [[False, False], [True, False]]


def test_weights_give_the_figures_of_the_expanded_table(watch, patients, fit):
    tables = [patients(seed, 300).assign(n=np.arange(300) % 4) for seed in (1, 2)]
    weighted = watch(tables[1], reference=tables[0], weights="n").to_pandas()
    reference, new = (table.loc[table.index.repeat(table["n"])] for table in tables)
    pd.testing.assert_frame_equal(weighted, watch(new, reference=reference).to_pandas())


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(10, 10**6), st.floats(0, 1), st.floats(-1, 1), st.floats(0, 1), st.sampled_from([1e-6, 1e6]))
def test_units_order_and_other_periods_change_nothing(watch, patients, seed, prevalence, drift, labelled, unit):
    rows = patients(seed, 150, prevalence)
    rows = rows.assign(b=rows["b"] + drift, state=rows["state"].where(rows.index < 150 * labelled))
    results = []
    for scale, order, others in ((1, 1, []), (unit, -1, [patients(3, 50)])):
        train, reference, *new = (
            table.assign(b=table["b"] * scale)[::order] for table in (patients(0, 300), patients(1, 300), rows, *others)
        )
        fit = bp.fit(bp.Gaussian(), train, "state", **QUICK)
        results.append(watch(*new, fit=fit, reference=reference, labelled=True))
    one, other = (result.to_pandas().drop(columns="explanation")[:1] for result in results)
    pd.testing.assert_frame_equal(one, other, atol=1e-6)
    for value, lower, upper in (results[0].class_prior, results[0].expected_risk, results[0].risk):
        assert (np.isnan(value) | ((lower >= 0) & (lower <= value) & (value <= upper) & (upper <= 1))).all()
