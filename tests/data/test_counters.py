"""A column that numbers the rows is left out, and a measurement is not."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesppl as bp
from bayesppl.data import Unusable, unusable_columns
from bayesppl.fitting import record_of


@pytest.fixture(scope="module")
def pima(public):
    return public("MASS/Pima.tr").sort_values("type").assign(q=np.arange(1, 201))


@pytest.mark.slow
def test_one_warning_names_a_counter_and_the_saved_fit_remembers_it(pima, tmp_path):
    with pytest.warns(bp.DataWarning, match=r"'Obs' \(a counter\)") as warned:
        fit = bp.fit(bp.Gaussian(), pima.rename(columns={"q": "Obs"}), "type")
    assert len(warned) == 1
    assert "Obs" not in fit.features
    fit.save(tmp_path / "fit.nc")
    assert [(one.fault, one.columns) for one in record_of(bp.load(tmp_path / "fit.nc")).doubts] == [
        ("counter", ("Obs",))
    ]


def test_features_asks_for_it_and_update_does_not_warn_again(pima):
    fit = bp.fit(bp.Gaussian(), pima[::2], "type", features=["glu", "q"])
    assert fit.update(pima[1::2]).features == ("glu", "q")


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.sample(frac=1, random_state=0),
        lambda rows: rows.sample(frac=0.5, random_state=0),
        lambda rows: rows[rows.age > 30],
        lambda rows: rows[(rows.q < 30) | rows.q.between(90, 110) | (rows.q > 180)],
        lambda rows: rows.sample(frac=0.1, random_state=0).rename(columns={"q": "Obs"}),
        lambda rows: rows[::6].assign(q=range(34)),
        lambda rows: rows.astype({"q": float}),
        lambda rows: rows.astype({"q": object}),
        lambda rows: rows.astype({"q": "uint8"}),
        lambda rows: rows.assign(q=2**60 - 7 * rows.q),
        lambda rows: rows.assign(q=rows.q.mask(rows.q % 37 == 0)),
        lambda rows: rows.assign(q=rows.q.astype("Int64").mask(rows.q % 37 == 0)),
        lambda rows: rows.assign(q=rows.q.replace({8: 7, 60: 160, 91: 0, 92: 0, 120: 1200})),
        lambda rows: rows[["type"]].assign(flag=rows.age > 30, q=rows.q.replace(8, 7)),
        lambda rows: pd.concat([rows.assign(q=rows.q.replace(8, 7))] * 2),
        lambda rows: pd.concat([rows, rows]),
        lambda rows: pd.concat([rows, rows[:70], rows[:9]]),
    ],
)
def test_a_counter_is_found_whatever_befell_the_table(pima, doubted, change):
    rows = change(pima)
    assert doubted("counter", rows, "type") == [rows.columns[-1]]


def test_a_random_tenth_of_a_counter_is_found(sound):
    rng = np.random.default_rng(0)
    rows = sound(2000, rng).assign(q=np.arange(2000))
    assert all("q" in unusable_columns(rows.sample(frac=0.1, random_state=rng)) for _ in range(50))


def test_measurements_are_hardly_ever_taken_for_counters():
    """The worst case is a uniform column, just so wide that 1% of its samples have no two equal values."""
    rng, dropped = np.random.default_rng(0), []
    for n in (40, 60, 100, 400):
        for spread in np.geomspace(n / 4, n**2, 40):
            columns = [rng.uniform(0, 4, n), rng.normal(size=n), rng.lognormal(size=n), rng.exponential(size=n)]
            rows = pd.DataFrame(np.round(spread * np.transpose(columns))).assign(u=rng.normal(size=n))
            dropped.append(len(unusable_columns(rows)))
    assert sum(dropped) <= 2


def test_tiny_tables_an_only_column_and_a_restated_measurement_stay(sound, read):
    rng = np.random.default_rng(0)
    assert "x" in read(sound(20, rng).assign(x=range(20))).candidates
    assert read(sound(200, rng)[["y"]].assign(x=range(200))).candidates == ("x",)
    assert "rank" in read(sound(200, rng).assign(rank=range(200))).candidates
    age = rng.integers(18, 90, 1000)
    assert read(pd.DataFrame({"age": age, "born": 2020 - age, "y": age > 64})).candidates == ("age", "born")


def test_identifiers_are_left_out_of_a_table_with_copies(sound):
    rows = sound(60, np.random.default_rng(0)).assign(id=range(60), code=[f"C{at}" for at in range(60)])
    assert unusable_columns(pd.concat([rows] * 3)) == dict.fromkeys(["id", "code"], Unusable.IDENTIFIER)


def test_a_large_table_is_screened_alike_in_any_order(sound):
    rng, at = np.random.default_rng(0), np.arange(12_000)
    dates = pd.date_range("2000", periods=200).strftime("%Y-%m-%d")
    rows = sound(len(at), rng).assign(
        q=at, ward_no=at // 2, town=[f"T{one // 4}" for one in at], mixed=[*dates.repeat(2), *["none"] * 11_600]
    )
    assert unusable_columns(rows) == unusable_columns(rows.sample(frac=1, random_state=0)) == {"q": Unusable.COUNTER}


def test_the_first_rows_of_a_dask_frame_show_a_counter_but_not_a_sorted_price(sound):
    rng = np.random.default_rng(0)
    rows = sound(8000, rng).assign(q=range(8000), price=np.sort(rng.lognormal(10, 1, 8000).round()))
    with pytest.warns(bp.DataWarning, match=r"'q' \(a counter\)") as warned:
        assert bp.fit(bp.Gaussian(), dd.from_pandas(rows, 3), "y").features == ("u", "v", "price")
    assert len(warned) == 1


def test_an_identifier_with_a_slip_is_no_feature_even_alone():
    rows = pd.DataFrame({"id": np.r_[1, 1:400], "y": np.arange(400) // 200})
    with pytest.raises(bp.InputError, match="no column to learn from"):
        bp.fit(bp.Gaussian(), rows, "y")
