"""Rows in time: how their times are read and found, what is held out, and what the intervals allow for."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app
from bayesppl.data import Design, cut_in_time, separated
from bayesppl.data.dates import times_of
from bayesppl.data.neighbours import LikelyTime
from bayesppl.densities.held_out import folds_of
from bayesppl.evaluation import JoinedSubjects, outcome_of
from bayesppl.fitting import LabelledTable, TableArguments, record_of
from benchmarks.later_rows import drifting

pytestmark = pytest.mark.filterwarnings("ignore:Left out. '(when|__index_level_0__)'")
QUICK = {"seed": 1, "draws": 20, "chains": 1, "progress": False}


def hours(n=600, correlation=0.9, seed=0):
    rng = np.random.default_rng(seed)
    y = drifting(n, correlation, rng) > 0
    columns = {"u": drifting(n, correlation, rng) + y, "v": drifting(n, correlation, rng) - y}
    return pd.DataFrame(columns).assign(when=pd.date_range("2024-03-10", periods=n, freq="h"), y=y)


def visits(calendar):
    rng, patient, visit = np.random.default_rng(0), np.arange(60).repeat(4), np.tile(np.arange(4), 60)
    u = patient % 2 + rng.normal(size=60)[patient] + rng.normal(size=240)
    return pd.DataFrame({"patient": patient, "day": visit + calendar * patient, "u": u, "y": patient % 2})


def fitted(rows, density=None, **options):
    return bp.fit(density or bp.Gaussian(), rows, "y", **QUICK | options)


def found(rows):
    with pytest.warns(bp.DataWarning, match="taken for their time .time=False undoes that"):
        return fitted(rows)


def answers(fit):
    return fit.predict(hours(30, seed=9)).corrected.proba.values


@pytest.mark.parametrize(
    "write",
    [
        lambda when: when,
        lambda when: when.dt.as_unit("s").dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
        lambda when: when.dt.tz_localize("UTC").dt.tz_convert("America/New_York").astype(str),
        lambda when: when.dt.to_period("h"),
        lambda when: when.astype(object),
        lambda when: when.astype(str).astype("category"),
        lambda when: when.dt.strftime("%d/%m/%Y %H:%M"),
        lambda when: when.dt.strftime("%m/%d/%y %I:%M %p"),
        lambda when: when.dt.strftime("%b %d, %Y at %H:%M:%S"),
    ],
)
def test_a_date_is_the_same_time_however_it_is_written(write):
    when = hours(120)["when"].mask(np.arange(120) == 7)  # New York's clocks go forward on the first day.
    expected = np.where(when.isna(), np.nan, 1710028800 + 3600 * np.arange(120))
    np.testing.assert_array_equal(times_of(write(when).where(when.notna())), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["9", "10", "11.5"],
        ["2023Q4", "2024-Q1", "2024 Q2"],
        ["Dec 2023", "Jan 2024", "Feb 2024"],
        pd.to_timedelta([1, 2, 30], "D"),
        pd.Categorical(["spring", "summer", "autumn"], ["spring", "summer", "autumn"], ordered=True),
    ],
)
def test_other_times_keep_their_order(cells):
    assert (np.diff(times_of(pd.Series(cells))) > 0).all()


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["03/04/2024", "04/03/2024"], "whether the day or the month"),
        (["early", "late"], "neither numbers nor dates"),
        ([1.0, None], "time is missing in 50 of 100 rows"),
        ([5, 5], "one time"),
    ],
)
def test_times_that_give_no_order_are_refused(cells, words):
    with pytest.raises(bp.InputError, match=words):
        bp.cross_validate(bp.Gaussian(), hours(100).assign(when=cells * 50), "y", time="when")


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 4)), min_size=1, max_size=40), st.integers(1, 8))
def test_parts_follow_time_keep_ties_and_are_those_of_the_expanded_table(rows, n_parts):
    times, seen = np.transpose(rows)
    part = cut_in_time(times, seen, n_parts)
    assert part.max() < n_parts
    assert (part[:, None] <= part)[times[:, None] <= times].all()
    assert (cut_in_time(times.repeat(seen), np.ones(seen.sum()), n_parts) == part.repeat(seen)).all()


def test_a_date_column_or_index_is_found_and_can_be_undone():
    rows = hours()
    named = fitted(rows, time="when")
    for table in (rows, rows.set_index("when"), rows.set_index("when").rename_axis(None), rows.astype({"when": str})):
        fit = found(table)
        np.testing.assert_allclose(answers(fit), answers(named))
        assert bp.evaluate(fit.predict(table), "y").error == bp.evaluate(named.predict(rows), "y").error
    np.testing.assert_array_equal(answers(fitted(rows, time=False)), answers(fitted(rows.drop(columns="when"))))
    assert not np.allclose(answers(named), answers(fitted(rows, time=False)))


@pytest.mark.filterwarnings("ignore:.* are copies")
def test_dates_that_carry_nothing_are_left_alone():
    rows = hours()
    shuffled = rows.assign(when=np.random.default_rng(0).permutation(rows["when"]))
    born = shuffled.assign(u=(shuffled["when"].max() - shuffled["when"]).dt.days)
    collected = shuffled.sort_values("y").assign(when=rows["when"].to_numpy())
    for table in (shuffled, pd.concat([shuffled] * 5), born, collected, hours(correlation=0)):
        assert not record_of(fitted(table)).has_times


def test_episodes_of_a_rare_label_in_one_half_show_the_time():
    rows = hours(1000, correlation=0.98).assign(y=np.isin(np.arange(1000) // 40, [14, 18, 22]))
    np.testing.assert_allclose(answers(found(rows)), answers(fitted(rows, time="when")))


@pytest.mark.parametrize("style", ["%m/%d/%Y %H:%M", "%d/%m/%y %H:%M", "%d-%m-%Y %H:%M"])
@pytest.mark.parametrize("stored", [str, "category", pd.ArrowDtype(pa.string())])
def test_later_dates_are_read_in_the_order_that_the_fits_own_showed(style, stored, tmp_path):
    rows = hours(700)
    written = rows.assign(when=rows["when"].dt.strftime(style).astype(stored))
    march = rows["when"] < "2024-04"
    fitted(written[march], time="when").save(tmp_path / "fit.nc")
    updated = bp.load(tmp_path / "fit.nc").update(written[~march])
    np.testing.assert_array_equal(record_of(updated).rows.design.times, times_of(rows["when"]))


@pytest.mark.parametrize("visits_each", [3, 10, 40])
@pytest.mark.parametrize("days_apart", [0.01, 1, 30])
def test_a_subjects_own_visits_show_no_time(subjects, visits_each, days_apart):
    for seed in range(5):
        rows = subjects(80, visits_each, seed)[0]
        enrolled = np.random.default_rng(seed).uniform(0, 365, 80)[rows["subject"]]
        days = enrolled + days_apart * (rows.index % visits_each)
        rows["when"] = pd.Timestamp("2024") + pd.to_timedelta(days, "D")
        assert not LabelledTable.of(bp.Gaussian(), rows, "y", TableArguments(rows={"groups": "subject"})).doubts


def test_a_found_date_may_have_a_few_blanks_which_never_train_for_an_earlier_row():
    rows = hours().assign(when=lambda own: own["when"].mask(own.index % 50 == 0))
    with pytest.warns(bp.DataWarning, match="taken for their time"):
        outcome = outcome_of(bp.cross_validate(bp.Gaussian(), rows, "y", **QUICK))
    assert (outcome.fold_of[outcome.positions % 50 == 0] == 4).sum() == 12
    with pytest.warns(bp.DataWarning, match="Give every row its date"):
        assert not record_of(fitted(rows.assign(when=rows["when"].mask(rows.index % 3 == 0)))).has_times


@pytest.mark.filterwarnings("ignore:The times are left out", "ignore:There are fewer than 30")
@pytest.mark.parametrize("when", [None, np.nan, " ", "03/04/2024", "soon"])
def test_a_found_date_that_is_lost_later_stops_no_judging_and_is_missed(when):
    fit, reference = found(hours()), hours(100, seed=1)
    later = hours(100, seed=2).drop(columns="when").assign(**{} if when is None else {"when": when})
    with pytest.warns(bp.CalibrationWarning, match="'when' for its time, which these rows lack"):
        assert bp.evaluate(fit.predict(later), "y").error == bp.evaluate(fit.predict(later), "y", time=False).error
    with pytest.warns(bp.CalibrationWarning, match="which these rows lack"):
        assert "distribution-free" not in str(bp.NeymanPearson(False, alpha=0.2).calibrate(fit.predict(later), "y"))
    with pytest.warns(bp.CalibrationWarning, match="which these rows lack"):
        bp.monitor(fit, None, later, reference=reference)
    with pytest.raises(bp.InputError, match="time=False to do without"):
        fit.update(later)


@pytest.mark.parametrize("blank", [None, ""])
def test_a_found_subject_that_is_blank_later_is_not_one_subject_nor_many(blank):
    rows = visits(0).drop(columns="day").astype({"patient": str})
    with pytest.warns(bp.DataWarning, match="taken for their subject"):
        fit = fitted(rows)
    later = rows.assign(u=rows["u"] + 0.1, patient="new" + rows["patient"])
    assert record_of(fit.update(later.assign(patient=later["patient"].mask(later.index < 4, blank)))).n_subjects == 123
    with pytest.warns(bp.CalibrationWarning, match="'patient' for its groups, which these rows lack"):
        bp.evaluate(fit.predict(later.assign(patient=blank)), "y")
    with pytest.raises(bp.InputError, match="or is blank"):
        fit.update(later.assign(patient=blank))


@pytest.mark.parametrize("folds", [3, "loo"])
def test_cross_validation_judges_only_later_rows(folds):
    rows = hours(200).assign(when=np.arange(200) // 3).sample(frac=1, random_state=0)
    outcome = outcome_of(bp.cross_validate(bp.Gaussian(), rows, "y", time="when", folds=folds, correct=False, **QUICK))
    assert len(outcome.folds) == (3 if folds == 3 else 13)
    for fold in outcome.folds:
        learned = np.sort(record_of(fold.fit).rows.design.times)
        np.testing.assert_array_equal(learned, np.sort(rows["when"][rows["when"] < rows["when"].iloc[fold.test].min()]))


def test_inner_folds_hold_out_whole_stretches():
    rows = separated(record_of(fitted(hours(), time="when")).rows)
    for learned, _ in folds_of(rows, np.arange(600), 5):
        by_stretch = learned[np.argsort(rows.design.times)].reshape(20, 30)
        assert (by_stretch == by_stretch[:, :1]).all()


@pytest.mark.parametrize("density", [bp.Gaussian(), pytest.param(bp.Auto(), marks=pytest.mark.slow)])
def test_order_parts_and_saving_change_nothing(density, tmp_path):
    rows = hours(300).assign(when=np.arange(300) // 4)
    whole = fitted(rows, density, time="when")
    fitted(rows[150:], density, time="when").save(tmp_path / "fit.nc")
    for other in (fitted(rows[::-1], density, time="when"), bp.load(tmp_path / "fit.nc").update(rows[:150])):
        np.testing.assert_allclose(answers(other), answers(whole), atol=1e-9)


def test_one_outage_is_no_informative_gap():
    rows = hours().assign(y=np.arange(600) // 40 % 2, u=lambda own: own["u"].mask(own.index // 40 == 3))
    with pytest.warns(bp.DataWarning, match="A gap counts"):
        fitted(rows, time=False)
    assert not record_of(fitted(rows, time="when")).reading.informative


def test_weights_give_what_the_expanded_table_does():
    rows = hours(300).assign(n=np.arange(300) % 3 + 1)
    expanded = rows.loc[rows.index.repeat(rows["n"])].assign(n=1)
    first, second = (
        bp.cross_validate(bp.Gaussian(), table, "y", time="when", weights="n", **QUICK) for table in (rows, expanded)
    )
    np.testing.assert_allclose([first.error, first.brier], [second.error, second.brier], atol=1e-8)


@pytest.mark.parametrize("first", [0, 45492, 20240315, 1.7e12])
def test_update_does_not_order_dates_among_numbers(first):
    dated, numbered = hours(60), hours(60, seed=1).assign(when=first + np.arange(60))
    for old, new in ((dated, numbered), (numbered, dated)):
        with pytest.raises(bp.InputError, match="numbers in the other"):
            fitted(old, time="when", correct=False).update(new)
    assert record_of(fitted(numbered, time="when", correct=False).update(dated.assign(when=first + 5000))).has_times


def test_update_needs_times_if_and_only_if_the_fit_has_them():
    rows = hours()
    fit, undated = fitted(rows[:300], time="when"), rows.drop(columns="when")
    with pytest.raises(bp.InputError, match="'when' is not in the table"):
        fit.update(undated[300:])
    np.testing.assert_allclose(answers(fit.update(undated[300:], time=False)), answers(fitted(undated)))
    with pytest.raises(bp.InputError, match="no time"):
        fitted(undated[:300]).update(rows[300:], time="when")
    with pytest.warns(bp.DataWarning, match="fit on all rows with time="):
        assert LikelyTime(columns=("when",)) in fitted(rows[:50]).update(rows[50:]).notices


def test_intervals_cover_under_autocorrelation():
    rng, n_runs = np.random.default_rng(0), 200
    prediction = bp.Prediction.from_proba(pd.DataFrame({False: np.full(1000, 0.8), True: 0.2}))
    errors = [
        bp.evaluate(prediction, drifting(1000, 0.9, rng) < stats.norm.ppf(0.2), time=np.arange(1000)).error
        for _ in range(n_runs)
    ]
    assert np.mean([lower <= 0.2 <= upper for _, lower, upper in errors]) == pytest.approx(
        0.9, abs=3 * 0.3 / n_runs**0.5
    )


def test_crowding_is_that_of_an_autoregression():
    rng, design = np.random.default_rng(0), Design(times=np.arange(20_000.0))
    found = [design.crowding(drifting(20_000, 0.8, rng)) for _ in range(100)]
    exact = (1 + 0.8) / (1 - 0.8) * (stats.t.ppf(0.05, 19) / stats.norm.ppf(0.05)) ** 2
    # Allowing for like stretches multiplies it by 1 + 2 E max(r, 0), where r is about N(0, 1 / 20).
    assert np.mean(found) == pytest.approx(exact * (1 + 2 / np.sqrt(2 * np.pi * 20)), abs=3 * stats.sem(found))


def test_no_error_in_a_few_spells_proves_little():
    sure = np.repeat([0.99, 0.7, 0.9, 0.6], 100)
    prediction = bp.Prediction.from_proba(pd.DataFrame({"a": sure, "b": 1 - sure}))
    timed, plain = (bp.evaluate(prediction, ["a"] * 400, time=time).error for time in (np.arange(400), None))
    assert timed.upper > 10 * plain.upper


def test_a_promise_counts_neighbours_for_less():
    fit, held = fitted(hours(), time="when"), hours(3000, seed=1)
    rule, prediction = bp.NeymanPearson(True, alpha=0.2, delta=0.1), fit.predict(held)
    timed, plain = (
        bp.evaluate(prediction, "y", rule.calibrate(prediction, "y", time=time)).label_error.value[1]
        for time in (None, False)
    )
    assert timed < plain - 0.02
    with pytest.raises(bp.InputError, match="Neighbours in time are alike"):
        bp.NeymanPearson(True, alpha=0.005, delta=0.1).calibrate(prediction, "y")


def test_monitoring_takes_no_spell_for_a_change():
    fit, reference = fitted(hours(), time="when"), hours(2000, seed=1)
    with pytest.warns(bp.ApproximationWarning, match="independent rows"):
        assert bp.monitor(fit, None, hours(700, seed=2), reference=reference).finding.item() == "stable"
    assert bp.monitor(fit, None, hours(700, seed=2), reference=reference, time=False).finding.item() != "stable"


def test_time_since_enrolment_changes_no_figure_of_the_subjects():
    rows = visits(calendar=False)
    timed = bp.cross_validate(bp.Gaussian(), rows, "y", groups="patient", time="day", **QUICK)
    plain = bp.cross_validate(bp.Gaussian(), rows.drop(columns="day"), "y", groups="patient", **QUICK)
    assert (timed.log_loss, timed.error) == (plain.log_loss, plain.error)


def test_subjects_that_follow_one_another_are_judged_later_and_whole(tmp_path):
    rows = visits(calendar=True)
    outcome = outcome_of(bp.cross_validate(bp.Gaussian(), rows, "y", groups="patient", time="day", **QUICK))
    assert len(outcome.folds) == 5
    for fold in outcome.folds:
        assert record_of(fold.fit).rows.design.times.max() < rows["day"].iloc[fold.test].min()
        assert (rows["patient"].iloc[fold.test].value_counts() == 4).all()


def test_a_subjects_rows_are_ordered_by_the_fits_time():
    rows = visits(calendar=False).sample(frac=1, random_state=0)
    fit = fitted(rows, groups="patient", time="day")
    by_date = rows.assign(day=(pd.Timestamp("2024-01-30") + pd.to_timedelta(rows["day"], "D")).dt.strftime("%d %b %Y"))
    running = fit.predict(by_date, per="patient", running=True).proba.values
    joined = fit.predict(rows, per="patient")
    last = JoinedSubjects.of(fit, rows, rows["patient"], rows["y"].to_numpy(), record_of(fit).rows.design).last
    assert (rows["day"].iloc[last] == 3).all()
    np.testing.assert_allclose(running[last], joined.proba.values)
    with pytest.warns(bp.CalibrationWarning, match="trained on"):
        assert len(bp.evaluate(joined, "y")) == 60


def test_a_declared_density_may_read_the_time():
    @bp.density
    def trend(x, y):
        pm.Normal("u", pm.Normal("mu", dims="label")[y] + pm.Normal("slope") * x["when"], 1, observed=x["u"])

    table = LabelledTable.of(trend, hours().assign(when=np.arange(600)), "y", TableArguments(rows={"time": "when"}))
    assert table.layout.named("covariate") == ("when",)
    assert table.design.stretches.max() == 19


def test_the_estimator_takes_times_and_dask_refuses_them():
    rows = hours().assign(when=np.arange(600) / 2)
    model = bp.BayesClassifier(bp.Gaussian(), random_state=1).fit(rows.drop(columns="y"), rows["y"], time=rows["when"])
    np.testing.assert_allclose(answers(model.fit_), answers(fitted(rows, time="when")))
    partitions = dd.from_pandas(hours(), 2)
    for time, words in ((None, "pass time=False"), ("when", "time, .* need all the training rows")):
        with pytest.raises(bp.UnsupportedError, match=words):
            fitted(partitions, time=time)
    assert fitted(partitions, time=False).features == ("u", "v")


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("rows.csv", lambda rows, path: rows.to_csv(path, index=False, date_format="%d.%m.%Y %H:%M")),
        ("rows.dta", lambda rows, path: rows.to_stata(path, write_index=False)),
        ("rows.parquet", lambda rows, path: rows.set_index("when").to_parquet(path)),
    ],
)
@pytest.mark.slow
def test_the_shell_finds_follows_and_undoes_the_time(file, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = hours()
    write(rows[:300], file)
    write(rows[300:], f"more_{file}")

    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stderr

    fit = f"fit {file} --target y --model gaussian --draws 20"
    assert "--no-time undoes" in run(f"{fit} -o found.nc")
    assert "undoes" not in run(f"{fit} --time when -o named.nc")
    run(f"{fit} --no-time -o plain.nc")
    run(f"update found.nc more_{file} -o both.nc")
    np.testing.assert_array_equal(record_of(bp.load("both.nc")).rows.design.times, times_of(rows["when"]))
    assert [record_of(bp.load(name)).reading.time for name in ("named.nc", "plain.nc")] == ["when", None]


@pytest.mark.slow
def test_the_report_shows_loss_over_time_on_later_rows(tmp_path):
    rows = hours(300).assign(when=lambda own: own["when"].mask(own.index == 5))
    fit = found(rows)
    page = bp.report(fit, None, rows, tmp_path / "folds.html", folds=2).read_text()
    assert "2-fold cross-validation on later rows" in page
    assert re.search("(?s)Realised and expected, period by period.*2024-Mar", page)
    page = bp.report(fit, None, hours(100, seed=1).drop(columns="when"), tmp_path / "bare.html").read_text()
    assert "lack their times" in page
    assert "Loss over time" not in page


@pytest.mark.parametrize(
    "write",
    [
        lambda when: when.astype(str).astype("category"),
        lambda when: when.dt.strftime("%d%b%Y"),
        lambda when: when.dt.strftime("%d%b%Y:%H:%M:%S").str.upper(),
        lambda when: when.dt.strftime("%a, %d %b %Y %H:%M"),
        lambda when: when.dt.strftime("%Y%m%d"),
        lambda when: when.dt.strftime("%Y%m%d").astype(int),
        lambda when: when.dt.strftime("%Y%m%d").astype(float),
    ],
)
def test_a_date_is_found_however_it_is_written(write):
    rows = hours().assign(when=pd.date_range("2024-03-10", periods=150).repeat(4))
    np.testing.assert_allclose(answers(found(rows.assign(when=write(rows["when"])))), answers(found(rows)))


def test_amounts_as_large_as_dates_stay_a_feature():
    rows = hours().assign(when=np.random.default_rng(0).integers(20_000_000, 20_300_000, 600))
    assert "when" in fitted(rows).features


def test_the_day_of_the_year_is_no_subject_beside_a_date():
    rows = hours(1200, 0.97)
    record = record_of(found(rows.assign(doy=rows["when"].dt.day_of_year)))
    assert [doubt.fault for doubt in record.doubts] == ["time"]


def test_a_found_date_is_told_of_once():
    with pytest.warns(bp.DataWarning) as told:
        fitted(hours(), correct=False)
    assert len(told) == 1


@pytest.mark.parametrize("density", [bp.NaiveBayes(), bp.TAN()])
def test_a_column_of_words_may_begin_late(density):
    rows = hours(300).assign(word=lambda own: own["y"].map({True: "up", False: "down"}).where(own.index > 150))
    as_text, as_objects = (
        bp.cross_validate(density, rows.astype({"word": kind}), "y", time="when", correct=False, **QUICK).error.value
        for kind in ("string", object)
    )
    assert as_objects == pytest.approx(as_text, abs=0.01)


@pytest.mark.parametrize(
    "write",
    [
        lambda when: when.dt.strftime("%Y-%m"),
        lambda when: when.dt.strftime("%b %Y"),
        lambda when: when.dt.strftime("%m/%Y"),
        lambda when: when.dt.strftime("%Y%m").astype(int),
        lambda when: when.dt.strftime("%Y%m%d%H%M%S").astype(int),
        lambda when: when.dt.to_period("Q").astype(str),
        lambda when: when.dt.as_unit("s").astype(int),
        lambda when: when.dt.as_unit("ms").astype(int),
    ],
)
def test_months_quarters_and_stamps_are_found(write):
    rows = hours().drop(columns="when").assign(created_at=pd.date_range("1990", periods=150, freq="QS").repeat(4))
    np.testing.assert_allclose(answers(found(rows.assign(created_at=write(rows["created_at"])))), answers(found(rows)))


def test_a_word_among_found_dates_is_a_blank():
    rows = hours().astype({"when": str})
    worded, blank = (rows.assign(when=rows["when"].mask(rows.index % 50 == 0, cell)) for cell in ("unknown", None))
    np.testing.assert_array_equal(answers(found(worded)), answers(found(blank)))
