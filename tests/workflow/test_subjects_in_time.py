"""Subjects that share a time: what is found and held out, and what intervals, promises and monitoring allow for."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.model_selection import GroupKFold

import bayesppl as bp
from bayesppl.data import Design, SharedTime, calibration_parts, inner_folds, separated
from bayesppl.densities.held_out import psis_scores
from bayesppl.evaluation import outcome_of
from bayesppl.fitting import record_of
from benchmarks.later_rows import drifting, shops

pytestmark = pytest.mark.filterwarnings("ignore:Left out. 'date'")
QUICK = {"seed": 1, "draws": 20, "chains": 1, "progress": False}
BOTH = {"groups": "shop", "time": "date"}


def fitted(rows, density=None, **options):
    return bp.fit(density or bp.Gaussian(), rows, "y", **QUICK | options)


def answers(fit):
    return fit.predict(shops(9)[::50]).corrected.proba.values


def cohorts(seed=0, follow_up=300):
    """Patients keep their label, which those who enrol together tend to share."""
    rng, patient = np.random.default_rng(seed), np.arange(200).repeat(4)
    state, u = (drifting(200, 0.95, rng)[patient] for _ in range(2))
    date = pd.Timestamp("2020") + pd.to_timedelta(patient + np.tile(np.arange(4), 200) * follow_up // 3, "D")
    return pd.DataFrame({"shop": patient, "date": date, "u": u + 0.1 * rng.normal(size=800), "y": state > 0})


def every_day(n_shops):
    days = shops(0, n_shops=3, n_days=500).drop_duplicates("date")
    return pd.concat([days.assign(shop=shop, u=days["u"] + shop / 50) for shop in range(n_shops)], ignore_index=True)


@pytest.mark.parametrize(
    "rows", [shops(0), shops(0, n_shops=12), shops(0, of_shop=2), cohorts(), every_day(2), every_day(3)]
)
def test_a_time_that_subjects_share_is_found(rows):
    with pytest.warns(bp.DataWarning, match="taken for their time"):
        fit = fitted(rows, groups="shop", correct=False)
    named, untimed = (fitted(rows, groups="shop", time=time, correct=False) for time in ("date", False))
    np.testing.assert_array_equal(record_of(fit).rows.weights, record_of(named).rows.weights)
    assert record_of(fit).rows.weights.sum() < record_of(untimed).rows.weights.sum()


@pytest.mark.parametrize(
    ("rows", "folds", "n_fits"),
    [(shops(0), 5, 15), (shops(0), 2, 6), (cohorts(), 5, 5), (cohorts(follow_up=3), "loo", 19)],
)
def test_folds_judge_later_rows_of_other_subjects_once_each(rows, folds, n_fits):
    outcome = outcome_of(bp.cross_validate(bp.Gaussian(), rows, "y", folds=folds, correct=False, **BOTH, **QUICK))
    assert len(outcome.folds) == n_fits
    assert len(np.unique(outcome.positions)) == len(outcome) > 0.6 * len(rows)
    design = record_of(fitted(rows, **BOTH, correct=False)).rows.design
    for fold in outcome.folds:
        learned = record_of(fold.fit).rows.design
        assert learned.times.max() < design.times[fold.test].min()
        assert not np.isin(learned.groups, design.groups[fold.test]).any()


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 100), st.integers(3, 10))
def test_inner_folds_and_calibration_share_no_subject_and_no_stretch(seed, n_subjects, stay, n_folds):
    rng = np.random.default_rng(seed)
    subject, y = rng.integers(n_subjects, size=200), rng.integers(2, size=200)
    times = 1.0 * rng.integers(100, size=n_subjects)[subject] + rng.integers(stay + 1, size=200)
    design = Design(subject, units=subject, times=times, shared=SharedTime(times, 0.5))
    folds = inner_folds(y, n_folds, design, seed)
    assert (sum(tested for _, tested in folds) == 1).all()
    for learned, tested in folds:
        for kind in (subject, design.shared_stretches):
            assert not np.isin(kind[learned], kind[tested]).any()
    learned, held = calibration_parts(y, design, 3, 1, seed)
    assert not np.isin(subject[learned], subject[held]).any()
    assert times[learned].max(initial=-1) < times[held].min(initial=np.inf)


def test_reweighted_draws_leave_out_both_the_subject_and_the_stretch():
    rows = shops(0, n_shops=12)[["shop", "date", "u", "y"]]
    record = record_of(fitted(rows, **BOTH, correct=False, draws=1000))
    every = separated(record.rows)
    scores, _ = psis_scores(record.posterior, every)
    draws = record.posterior.spaced_draws(1000)
    per_draw = record.posterior.log_density_draws(every.values, draws)
    terms = per_draw[:, np.arange(len(every)), every.y] * every.weights
    for row in range(0, len(every), 40):
        out = (every.design.units == every.design.units[row]) | (
            every.design.shared_stretches == every.design.shared_stretches[row]
        )
        exact = np.log(np.average(np.exp(per_draw[:, row]), axis=0, weights=np.exp(-terms[:, out].sum(axis=1))))
        np.testing.assert_allclose(scores[row], exact, atol=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Held-out rows contradict", "ignore:Rows that are close")
@pytest.mark.parametrize("density", [bp.Auto(), bp.KNN()])
def test_no_density_learns_the_days_by_heart(density):
    fresh = pd.concat([shops(seed) for seed in range(1, 9)])
    assert bp.evaluate(fitted(shops(0), density, groups="shop").predict(fresh), "y").log_loss.value < 1.1 * np.log(2)
    assert bp.cross_validate(density, shops(0), "y", groups="shop", **QUICK).error.upper > 0.5


@pytest.mark.parametrize("density", [bp.Gaussian(), pytest.param(bp.Auto(), marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:Held-out rows contradict")
def test_order_parts_and_saving_change_nothing(density, tmp_path):
    rows = shops(0, n_shops=12)
    whole = fitted(rows, density, **BOTH)
    fitted(rows[300:], density, **BOTH).save(tmp_path / "part.nc")
    whole.save(tmp_path / "whole.nc")
    updated = bp.load(tmp_path / "part.nc").update(rows[:300])
    for other in (fitted(rows[::-1], density, **BOTH), updated, bp.load(tmp_path / "whole.nc")):
        np.testing.assert_allclose(answers(other), answers(whole), atol=1e-9)


@pytest.mark.parametrize("of_shop", [0, 1, 3])
def test_intervals_cover(of_shop):
    n_runs, held = 100, []
    for seed in range(n_runs):
        rows = shops(seed, of_shop=of_shop)
        prediction = bp.Prediction.from_proba(pd.DataFrame({False: np.full(len(rows), 0.8), True: 0.2}))
        _, lower, upper = bp.evaluate(prediction, rows["y"], groups=rows["shop"], time=rows["date"]).error
        held.append(lower <= 0.5 <= upper)
    assert np.mean(held) == pytest.approx(0.9, abs=3 * 0.3 / n_runs**0.5)


@pytest.mark.slow
def test_a_promise_is_kept_and_called_approximate():
    n_runs, kept = 100, []
    for seed in range(n_runs):
        rows = shops(seed).assign(y=lambda own: own.index % 2 == 0)
        proba = stats.norm.cdf(rows["u"] / np.hypot(1, 0.05))  # It is uniform under both labels.
        prediction = bp.Prediction.from_proba(pd.DataFrame({False: 1 - proba, True: proba}))
        rule = bp.NeymanPearson(True, alpha=0.3, delta=0.1)
        rule = rule.calibrate(prediction, rows["y"], groups=rows["shop"], time=rows["date"])
        even = np.linspace(0.001, 0.999, 500)
        kept.append(
            rule.decide(bp.Prediction.from_proba(pd.DataFrame({False: 1 - even, True: even}))).action.mean() >= 0.7
        )
    assert np.mean(kept) > 0.9 - 3 * 0.3 / n_runs**0.5
    assert "is approximate" in str(rule)


@pytest.mark.filterwarnings("ignore:There are fewer than 30", "ignore:Held-out rows contradict")
def test_monitoring_takes_neither_a_spell_nor_new_shops_for_a_change():
    def table(seed):
        rows = shops(seed)
        return rows.assign(size=np.random.default_rng(seed).normal(size=40)[rows["shop"] % 40])

    fit = fitted(table(0), **BOTH)
    findings = [bp.monitor(fit, None, table(seed), reference=table(seed + 10)).finding.item() for seed in range(1, 7)]
    assert findings.count("stable") >= 5
    assert bp.monitor(fit, None, table(1).eval("u = u + 3"), reference=table(2)).finding.item() == "features"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Held-out rows contradict")
def test_the_report_judges_both_ways(tmp_path):
    fit = fitted(shops(0), **BOTH)
    for rows, folds in ((shops(0), 3), (shops(1), None)):
        page = bp.report(fit, None, rows, tmp_path / f"{folds}.html", folds=folds).read_text()
        assert "allow for neighbours in time" in page
        assert "Loss over time" in page
        assert ("on later rows of other subjects" in page) == bool(folds)


def test_subjects_that_came_in_a_few_waves_are_judged_on_later_ones():
    rows = cohorts(follow_up=3)
    rows["date"] = pd.Timestamp("2010") + pd.to_timedelta(rows["shop"] // 70 * 700 + rows.index % 4 * 20, "D")
    assert "2-fold cross-validation on later rows" in str(bp.cross_validate(bp.Gaussian(), rows, "y", **BOTH, **QUICK))


def test_joined_subjects_go_by_their_first_visits():
    fit, rows = fitted(cohorts(), **BOTH, correct=False), cohorts(1)
    rows["shop"] += 1000
    joined, first = fit.predict(rows, per="shop"), rows.groupby("shop")["date"].min()
    assert bp.evaluate(joined, "y").error == bp.evaluate(joined, "y", time=first).error
    assert bp.evaluate(joined, "y").error.upper > bp.evaluate(joined, "y", time=False).error.upper + 0.02


def test_rows_of_one_label_keep_the_allowance_that_the_fit_knows():
    fit, rows = fitted(shops(0), **BOTH, correct=False), shops(1)
    whole, alone = (
        bp.NeymanPearson(True, alpha=0.3, delta=0.1).calibrate(fit.predict(own), "y") for own in (rows, rows[rows["y"]])
    )
    assert whole.decide(fit.predict(rows)).action.equals(alone.decide(fit.predict(rows)).action)
    with pytest.warns(bp.CalibrationWarning, match="'date' for its time, which these rows lack"):
        assert "is approximate" in str(whole.calibrate(fit.predict(rows.drop(columns="date")), "y"))


def test_what_cannot_hold_out_the_time_says_so():
    with pytest.raises(bp.InputError, match="only one kind"):
        bp.bootstrap_error(bp.Gaussian(), shops(0), "y", **BOTH)
    with pytest.warns(UserWarning, match="2 of the 2 given splits train on the stretches of time"):
        bp.cross_validate(bp.Gaussian(), shops(0), "y", folds=GroupKFold(2), correct=False, **BOTH, **QUICK)


@pytest.mark.slow
def test_an_estimated_class_prior_allows_for_the_time():
    def table(seed):
        rows = shops(seed)
        return rows.assign(u=3 * rows["y"] + np.random.default_rng(seed).normal(size=len(rows)))

    fit = fitted(table(0), **BOTH, features=["u"], correct=False)
    found = [fit.estimate_class_prior(table(seed).drop(columns="y")) for seed in range(1, 21)]
    assert sum(own.lower[1] <= 0.5 <= own.upper[1] for own in found) >= stats.binom.ppf(0.005, 20, 0.9)


@pytest.mark.filterwarnings("ignore:There are fewer than 30")
@pytest.mark.parametrize("groups", ["shop", False])
def test_monitoring_takes_the_rows_of_one_date_for_one_draw(groups):
    fit = fitted(shops(0), groups=groups, time="date", features=["u", "v", "w"], correct=False)
    new = shops(1, n_shops=300, n_days=24)
    watched = bp.monitor(fit, None, new, reference=shops(2), by=new["date"].dt.day_of_year)
    assert (watched.finding != "stable").sum() <= stats.binom.ppf(0.995, 24, 0.05)
