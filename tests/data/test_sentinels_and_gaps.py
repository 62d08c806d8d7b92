"""Codes that stand for a missing cell, and gaps that depend on the label."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp


def test_a_sentinel_is_named_and_both_remedies_work(sound, tmp_path):
    data = sound(200, np.random.default_rng(0))
    data.loc[:2, "v"] = 999999
    with pytest.warns(bp.DataWarning, match=r"'v' holds 999999 in 3 cells.*na=\{'v': 999999\}"):
        bp.fit(bp.Gaussian(), data, "y")
    data.to_csv(tmp_path / "rows.csv", index=False)
    for mended in (bp.read_table(tmp_path / "rows.csv", na={"v": 999999}), data.replace({"v": 999999}, np.nan)):
        assert mended["v"].isna().sum() == 3
        bp.fit(bp.Gaussian(), mended, "y")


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


def test_gaps_that_depend_on_the_label_are_named_with_their_rates():
    rng, y = np.random.default_rng(0), np.repeat(["healthy", "ill"], 100)
    rows = pd.DataFrame({"u": rng.normal(size=200), "test": rng.normal(size=200), "y": y})
    rows.loc[40:109, "test"] = np.nan
    with pytest.warns(bp.DataWarning, match="'test' is missing in 60.0% .* 'healthy' and 10.0% .*missing=.informative"):
        bp.fit(bp.Gaussian(), rows, "y")
    bp.fit(bp.Gaussian(), rows, "y", missing=["test"])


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
        by_rows += len(doubted("gaps", rows))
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
