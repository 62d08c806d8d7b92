"""Codes that stand for a missing cell, and gaps that depend on the label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import bayesppl as bp
from bayesppl.fitting import later_table, record_of


@pytest.mark.parametrize("code", [999999, -999.9])
def test_a_code_is_missing_in_training_in_new_rows_and_in_an_update(sound, tmp_path, code):
    blank = sound(200, np.random.default_rng(0))
    blank.loc[196:, "u"] = np.nan
    coded = blank.fillna(code)
    expected = bp.fit(bp.Gaussian(), blank, "y").predict(blank).proba
    firsts = [bp.fit(bp.Gaussian(), coded[:100], "y", correct=on) for on in (True, False)]
    with pytest.warns(bp.DataWarning, match=f"'u' holds {code} in 4 cells.*not_na=."):
        fits = [bp.fit(bp.Gaussian(), coded, "y"), *(first.update(coded[100:]) for first in firsts)]
    fits[0].save(tmp_path / "fit.nc")
    for fit in (*fits, bp.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(fit.predict(coded.astype({"u": "float32"})).proba, expected, atol=1e-6)
    assert coded.u.notna().all()
    kept = bp.fit(bp.Gaussian(), coded, "y", not_na={"u": code}, estimate="mle")
    assert kept.predict(coded[-1:]).log_evidence < kept.predict(blank[-1:]).log_evidence - 10


def test_a_real_top_code_keeps_its_evidence(sound):
    rows = sound(2000, np.random.default_rng(0))
    rows.loc[rows.index[rows.y == 1][:20], "v"] = 99999
    with pytest.warns(bp.DataWarning):
        fit = bp.fit(bp.Gaussian(), rows, "y")
    # The prior is worth one gap, so 20 against none give odds of 21 to 1.
    assert fit.predict({"u": np.nan, "v": 99999}).proba[0, 1] == pytest.approx(21 / 22, abs=0.005)


def test_a_classifier_gets_its_cells_as_they_are(sound):
    rows = sound(200, np.random.default_rng(0))
    rows.loc[:3, "v"] = 999999
    with pytest.warns(bp.DataWarning, match="taken for a measurement"):
        bp.fit(DecisionTreeClassifier(), rows, "y", correct=False)


@pytest.mark.parametrize(
    ("draw", "codes"),
    [
        (lambda rng, n: rng.normal(size=n), [-999]),
        (lambda rng, n: rng.normal(size=n), [-99] * 80),
        (lambda rng, n: rng.normal(size=n), [-999, 999, 998]),
        (lambda rng, n: rng.normal(size=n), [12345.6] * 3),
        (lambda rng, n: rng.normal(120, 15, n), [9999]),
        (lambda rng, n: rng.normal(120, 15, n), [np.float32(999.9)]),
        (lambda rng, n: rng.normal(170, 10, n), [-1]),
        (lambda rng, n: rng.integers(18, 90, n), [-1] * 4),
        (lambda rng, n: rng.integers(18, 70, n), [-1]),
        (lambda rng, n: rng.integers(1, 6, n), [99] * 4),
        (lambda rng, n: rng.lognormal(10, 1, n), [-99]),
    ],
)
def test_codes_are_found(sound, doubted, draw, codes):
    rng = np.random.default_rng(0)
    rows = sound(400, rng).assign(v=[*draw(rng, 400 - len(codes)), *codes])
    assert doubted("sentinel", rows) == ["v"] * len(set(codes))


@pytest.mark.slow
def test_tails_top_codes_zeros_and_rare_flags_are_no_sentinels(doubted):
    rng, alarms = np.random.default_rng(0), []
    for n in [30, 100, 1000] * 20:
        columns = {
            "cauchy": rng.standard_cauchy(n),
            "whole cauchy": rng.standard_cauchy(n).round(),
            "claims": rng.lognormal(2, 2, n).round(),
            "top-coded": rng.normal(70, 15, n).round().clip(max=99),
            "zeros": rng.normal(1000, 5, n) * (rng.random(n) < 0.7),
            "flag": 999 * (rng.random(n) < 0.03),
            "sign": rng.integers(-1, 2, n),
            "degrees": rng.normal(15, 6, n).round(),
        }
        alarms += doubted("sentinel", pd.DataFrame(columns).assign(y=np.arange(n) % 2))
    assert len(alarms) <= 2


def with_gaps(rows, rates, rng):
    return rows.assign(v=rows.v.mask(rng.random(len(rows)) < np.array(rates)[rows.y]))


def test_gaps_that_depend_on_the_label_are_evidence():
    rng, y = np.random.default_rng(0), np.repeat(["healthy", "ill"], 100)
    rows = pd.DataFrame({"u": rng.normal(size=200), "test": rng.normal(size=200), "y": y})
    rows.loc[40:109, "test"] = np.nan
    with pytest.warns(bp.DataWarning, match="'test' is missing in 60.0% .* 'healthy' and 10.0% .*missing=.ignorable"):
        fits = [bp.fit(bp.Gaussian(), rows, "y"), bp.fit(bp.Gaussian(), rows.dropna(), "y").update(rows[40:110])]
    row = {"u": np.nan, "test": np.nan}
    for fit in fits:
        assert fit.predict(row).proba[0, 0] == pytest.approx(61 / 72, abs=1e-3)  # 6 / 7, but for the prior's one gap.
        assert fit.predict({"u": np.nan}, without=["test"]).proba[0, 0] == pytest.approx(0.5)
    assert bp.fit(bp.Gaussian(), rows, "y", missing="ignorable").predict(row).proba[0, 0] == pytest.approx(0.5)


def test_gaps_are_found_when_they_depend_on_the_label_and_not_in_many_columns_when_they_do_not(sound, doubted):
    rng = np.random.default_rng(0)
    assert all(doubted("gaps", with_gaps(sound(150, rng), [0.6, 0.1], rng)) for _ in range(30))
    for _ in range(10):
        values = np.where(rng.random((100, 50)) < 0.2, np.nan, rng.normal(size=(100, 50)))
        assert not doubted("gaps", pd.DataFrame(values).assign(y=rng.integers(3, size=100)))


def test_gaps_count_subjects(panel, doubted):
    rng, by_rows, by_subjects = np.random.default_rng(0), 0, 0
    for _ in range(20):
        rows = panel(20, 30, rng)
        rows["a"] = rows.a.mask((rng.random(20) < 0.4)[rows.s])
        by_rows += len(doubted("gaps", rows, groups=False))
        by_subjects += len(doubted("gaps", rows, groups="s"))
    assert by_subjects == 0
    assert by_rows >= 5


def test_gaps_count_weights(doubted):
    rows = pd.DataFrame({"v": [1, np.nan, 2, np.nan], "y": list("aabb")})
    assert doubted("gaps", rows, weights=[40, 60, 90, 10]) == ["v"]
    assert doubted("gaps", rows, weights=[4, 6, 9, 1]) == []


def test_a_small_batch_is_not_judged(sound):
    rng = np.random.default_rng(0)
    batch = sound(12, rng).assign(u=[-1, *range(50, 61)], y=[0, 1] * 6)
    bp.fit(bp.Gaussian(), sound(100, rng), "y").update(with_gaps(batch, [1, 0], rng))


@pytest.mark.parametrize("partitions", [None, 3])
def test_a_real_top_code_is_not_lost_among_blanks(partitions):
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    income = np.where(rng.random(4000) < np.where(y, 0.2, 0.005), 99999, rng.gamma(4, 1000, 4000).round())
    rows = pd.DataFrame({"income": np.where(rng.random(4000) < 0.3, np.nan, income), "y": y})
    table = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=partitions) if partitions else rows
    with pytest.warns(bp.DataWarning, match="99999 .* taken for a measurement"):
        top, blank = bp.fit(bp.Gaussian(), table, "y", seed=1).predict({"income": [99999, np.nan]}).proba.values[:, 1]
    assert top > 0.95
    assert blank == pytest.approx(0.5)
    with pytest.warns(bp.DataWarning) as told:
        bp.fit(bp.Gaussian(), rows.replace(99999, 99999999), "y")
    assert "counts as missing" in str(told[0].message)


@pytest.mark.parametrize("family", [bp.NaiveBayes, bp.TAN, bp.Auto])
def test_an_unknown_level_is_no_gap(family, tmp_path):
    """It was filled in, as in 90% of the ill and 40% of the well; a gap is as in the other 10% and 60%."""
    results = {"ill": ["a", "b"] * 450 + [None] * 100, "well": ["a", "b"] * 200 + [None] * 600}
    rows = pd.DataFrame(results).melt(var_name="y", value_name="test")
    with pytest.warns(bp.DataWarning, match="gap counts as evidence"):
        bp.fit(family(), rows, "y", seed=1).save(tmp_path / "fit.nc")
    with pytest.warns(bp.DataWarning, match="outside its levels"):
        prediction = bp.load(tmp_path / "fit.nc").predict({"test": ["new", None]})
    np.testing.assert_allclose(prediction.proba.sel(label="ill"), [9 / 13, 1 / 7], atol=0.002)
    np.testing.assert_allclose(prediction.interval().sel(label="ill").mean("ci_bound"), [9 / 13, 1 / 7], atol=0.01)


def test_a_gap_beside_an_unknown_level_counts_once():
    """Two tests are ordered together, so the second's presence says nothing more than the first's."""
    results = {"ill": ["a", "b"] * 450 + [None] * 100, "well": ["a", "b"] * 200 + [None] * 600}
    rows = pd.DataFrame(results).melt(var_name="y", value_name="first").eval("second = first")
    fit = bp.fit(bp.NaiveBayes(), rows, "y", missing="informative", correct=False)
    with pytest.warns(bp.DataWarning, match="outside its levels"):
        prediction = fit.predict({"first": ["new", "a"], "second": ["a", "new"]})
    np.testing.assert_allclose(prediction.proba.sel(label="ill"), 9 / 13, atol=0.002)


@pytest.mark.parametrize("code", [999999, -999, 999.9])
def test_a_code_that_only_new_rows_hold_is_missing(sound, code):
    rng = np.random.default_rng(0)
    train, blank = sound(200, rng), sound(60, rng)
    blank.loc[:9, "u"] = np.nan
    coded = blank.fillna(code)
    fit = bp.fit(bp.Gaussian(), train, "y", seed=1)
    for rows in (slice(None), slice(1)):
        with pytest.warns(bp.DataWarning, match=f"'u' holds {code}, .* count as missing .*not_na="):
            np.testing.assert_array_equal(fit.predict(coded[rows]).proba, fit.predict(blank[rows]).proba)
    with pytest.warns(bp.DataWarning, match="a usual code"):
        judged = later_table(record_of(fit), coded, {})
    np.testing.assert_array_equal(judged.rows.values, blank[["u", "v"]])
    assert judged.frame.equals(blank)
    assert coded["u"].notna().all()
    reference = sound(400, rng)
    with pytest.warns(bp.DataWarning, match="a usual code"):
        watched = bp.monitor(fit, None, coded, reference=reference)
    assert watched.to_pandas().equals(bp.monitor(fit, None, blank, reference=reference).to_pandas())
    assert set(bp.Policy(fit, bp.MinError()).decide(coded[:10]).action.values) == {"refer"}


def test_a_new_number_that_is_meant_or_near_or_no_code_is_a_measurement(sound):
    train = sound(200, np.random.default_rng(0)).eval("u = 50 + 10 * u")
    fit = bp.fit(bp.Gaussian(covariance="shared"), train, "y", not_na={"u": 999}, estimate="mle")
    cells = np.array([50, 60, 99, 999, 1234])
    scores = fit.predict({"u": cells, "v": 0.0}).log_density.values
    slopes = np.diff(scores[:, 1] - scores[:, 0]) / np.diff(cells)
    np.testing.assert_allclose(slopes, slopes[0])  # A shared covariance makes the log ratio linear.


def test_a_short_code_in_new_rows_needs_a_precedent(sound):
    train, new = sound(200, np.random.default_rng(0)), {"u": [-99, np.nan], "v": 0.0}
    far, blank = bp.fit(bp.Gaussian(), train, "y").predict(new).log_evidence.values
    assert far < blank - 10
    train.loc[:3, "v"] = -99
    with pytest.warns(bp.DataWarning, match="-99"):
        coded, blank = bp.fit(bp.Gaussian(), train, "y").predict(new).log_evidence.values
    assert coded == blank


@pytest.mark.parametrize(("code", "stray"), [(999999, 1e6), (999999, 555555), (999, 1500), (-99, -100)])
def test_a_stray_far_cell_hides_no_code(sound, code, stray):
    rows = sound(400, np.random.default_rng(0))
    rows.loc[395:, "u"] = [*[code] * 4, stray]
    with pytest.warns(bp.DataWarning) as told:
        fit = bp.fit(bp.Gaussian(), rows, "y", correct=False)
    assert record_of(fit).reading.codes == (("u", code),)
    assert any("taken for a measurement" in str(own.message) for own in told)


def test_a_run_of_codes_and_a_heap_beyond_a_long_tail_are_missing(sound):
    rng = np.random.default_rng(0)
    rows = sound(1000, rng).assign(v=np.append(rng.lognormal(10.5, 0.7, 999).clip(max=4e5), 4.8e5).round())
    rows.loc[:4, "u"], rows.loc[:39, "v"] = np.arange(995.0, 1000), 999999
    with pytest.warns(bp.DataWarning):
        codes = record_of(bp.fit(bp.Gaussian(), rows, "y", correct=False)).reading.codes
    assert set(codes) == {("v", 999999), *(("u", code) for code in range(995, 1000))}


def test_a_short_code_very_far_from_the_training_rows_is_missing(sound):
    fit = bp.fit(bp.Gaussian(), sound(200, np.random.default_rng(0)).eval("u = u / 5"), "y")
    with pytest.warns(bp.DataWarning, match="a usual code"):
        coded, blank = fit.predict({"u": [99, np.nan], "v": 0.0}).proba.values
    np.testing.assert_array_equal(coded, blank)
