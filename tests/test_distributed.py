"""Dask, on a real cluster of two worker processes."""

import os
import signal
import sys
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from distributed import Client, LocalCluster

import bayesppl as bp
from bayesppl.distributed import decide

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning", "ignore::bayesppl.SamplingWarning"),
]

rng = np.random.default_rng(0)
#: Sorted, so that most partitions lack a label and a level, and the first lacks a whole column.
ROWS = pd.DataFrame(
    {
        "u": rng.normal(size=600) + np.repeat([0, 1, 2], 200),
        "v": np.where(np.arange(600) < 110, np.nan, rng.normal(size=600)),
        "site": np.repeat(["west", "north", "east", "south"], 150),
        "amount": rng.gamma(2, 10, 600),
        "state": np.repeat(["worn", "fine", "broken"], 200),
    }
)
RULE = bp.Reject(bp.MinRisk({"run": {"fine": 0, "worn": 3, "broken": {"amount": 1}}, "stop": 4}), min_typicality=0.02)
OPTIONS = {"missing": "ignorable", "seed": 1, "draws": 100, "chains": 2, "progress": False}


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, silence_logs=50)
    with cluster, Client(cluster) as client:
        yield client


def partitioned(*cuts):
    return dd.from_map(lambda start, stop: ROWS[start:stop], (0, *cuts), (*cuts, 600), meta=ROWS[:0])


def in_memory(fit):
    return RULE.decide(fit.predict(ROWS), ROWS).to_pandas()


@pytest.mark.parametrize("cuts", [(), (0, 1, 100, 100, 450), tuple(range(30, 600, 30))], ids=["one", "ragged", "many"])
@pytest.mark.parametrize(
    ("density", "features"), [(bp.Gaussian(), ["u", "v"]), (bp.NaiveBayes(), None)], ids=["gaussian", "naive"]
)
def test_fitting_and_deciding_equal_memory_whatever_the_partitions(client, density, features, cuts):
    whole = bp.fit(density, ROWS, "state", features=features, **OPTIONS)
    fit = bp.fit(density, partitioned(*cuts), "state", features=features, **OPTIONS)
    np.testing.assert_allclose(fit.predict(ROWS).proba, whole.predict(ROWS).proba, atol=1e-7)
    pd.testing.assert_frame_equal(decide(whole, RULE, partitioned(*cuts)).compute(), in_memory(whole))


@pytest.mark.parametrize("every", [False, True])
def test_partitions_stop_at_the_same_draws_as_memory(client, every):
    fit = bp.fit(bp.NaiveBayes(), ROWS, "state", missing="ignorable", seed=1)
    expected = RULE.decide(fit.predict(ROWS, all_draws=every), ROWS).to_pandas()
    pd.testing.assert_frame_equal(decide(fit, RULE, partitioned(1, 250), all_draws=every).compute(), expected)


def test_a_family_that_keeps_its_rows_decides_but_does_not_fit(client):
    with pytest.raises(bp.UnsupportedError, match="sample"):
        bp.fit(bp.Auto(), partitioned(), "state")
    fit = bp.fit(bp.Auto(), ROWS, "state", **OPTIONS)
    found = decide(fit, RULE, partitioned(250), keep=["site"]).compute()
    pd.testing.assert_frame_equal(found.drop(columns="site"), in_memory(fit))
    assert list(found["site"]) == list(ROWS["site"])


def test_a_declared_density_compiles_once_in_each_worker(client):
    @bp.density
    def shifted(x, y):
        pm.Normal("u", pm.Normal("mu", 0, 2, dims="label")[y], 1, observed=x["u"])

    def count_compilations():
        from bayesppl.densities.declared import scorer

        original, scorer.compilations = scorer._compile, []
        scorer._compile = lambda *arguments: scorer.compilations.append(1) or original(*arguments)

    fit = bp.fit(shifted, ROWS, "state", tune=100, **OPTIONS)
    expected = in_memory(fit)
    client.run(count_compilations)
    pd.testing.assert_frame_equal(decide(fit, RULE, partitioned(*range(50, 600, 50))).compute(), expected)
    assert max(client.run(lambda: len(sys.modules["bayesppl.densities.declared.scorer"].compilations)).values()) == 1


def test_the_result_is_lazy_and_mistakes_show_at_once(client):
    fit = bp.fit(bp.NaiveBayes(), ROWS, "state", **OPTIONS)
    unreadable = dd.from_map(lambda _: 1 / 0, [0], meta=ROWS[:0])
    assert list(decide(fit, RULE, unreadable).columns) == list(in_memory(fit).columns)
    with pytest.raises(bp.InputError, match="'u' is not in"):
        decide(fit, RULE, unreadable.drop(columns="u"))


def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    def dying_once(marker):
        def read(start):
            if start == 400 and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return ROWS[start : start + 50]

        return dd.from_map(read, range(0, 600, 50), meta=ROWS[:0])

    whole = bp.fit(bp.NaiveBayes(), ROWS, "state", **OPTIONS)
    fit = bp.fit(bp.NaiveBayes(), dying_once(tmp_path / "fit"), "state", **OPTIONS)
    np.testing.assert_allclose(fit.predict(ROWS).proba, whole.predict(ROWS).proba, atol=1e-9)
    pd.testing.assert_frame_equal(decide(whole, RULE, dying_once(tmp_path / "decide")).compute(), in_memory(whole))
    assert len(list(tmp_path.iterdir())) == 2


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    with pytest.raises(ImportError, match=r"bayesppl\[dask\]"):
        decide(None, RULE, None)


def test_a_rare_code_in_a_late_partition_is_missing_as_it_is_in_memory(blobs):
    rows = blobs(30_000, 2, 0)
    rows.loc[29_000, "x0"] = 999999
    with pytest.warns(bp.DataWarning, match="holds 999999"):
        fits = [bp.fit(bp.Gaussian(), table, "y", correct=False) for table in (dd.from_pandas(rows, 3), rows)]
    np.testing.assert_allclose(*(fit.predict(rows[28_990:29_010]).proba for fit in fits))


def test_what_needs_all_rows_is_refused_with_the_argument_that_settles_it(blobs, subjects):
    rows = blobs(200, 2, 0)
    for table, option in (
        (subjects(30, 10, 0)[0].rename(columns={"subject": "pen"}), {"groups": False}),
        (pd.concat([rows] * 3, ignore_index=True).assign(n=1), {"weights": "n"}),
        (rows.assign(x0=rows.x0.mask((rows.y == 1) & (rows.index > 50))), {"missing": "ignorable"}),
    ):
        with pytest.raises(bp.UnsupportedError, match=f"{next(iter(option))}="):
            bp.fit(bp.Gaussian(), dd.from_pandas(table, 3), "y")
        fits = [bp.fit(bp.Gaussian(), own, "y", correct=False, **option) for own in (dd.from_pandas(table, 3), table)]
        np.testing.assert_allclose(*(fit.predict(table).proba for fit in fits), atol=1e-6)


def test_decimals_are_numbers(blobs):
    rows = blobs(200, 2, 0).round(2)
    decimals = rows.assign(x0=rows.x0.astype(str).map(Decimal))
    found = bp.fit(bp.Gaussian(), dd.from_pandas(decimals, 3), "y")
    decided = decide(found, bp.MinError(), dd.from_pandas(decimals, 3), spread=False).compute()
    np.testing.assert_allclose(decided.p_1, bp.fit(bp.Gaussian(), rows, "y").predict(rows).proba[:, 1])
