"""A column's kind depends on its values, and an ordered target keeps its order."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import bayesppl as bp

SCALE = ["low", "medium", "high"]


@pytest.mark.parametrize("stored", [float, "float32", "Int64", "Float64", object, "double[pyarrow]", Decimal])
def test_counts_stay_counts_however_they_are_stored(stored):
    y = np.arange(600) % 2
    counts = pd.DataFrame({"calls": np.random.default_rng(0).poisson(1 + y), "y": y})
    other = counts.assign(calls=counts.calls.map(stored) if stored is Decimal else counts.calls.astype(stored))
    expected = bp.fit(bp.NaiveBayes(), counts, "y").predict(counts).proba
    np.testing.assert_array_equal(bp.fit(bp.NaiveBayes(), other, "y").predict(counts).proba, expected)
    fit = bp.fit(bp.NaiveBayes(), other.assign(calls=other.calls.mask(other.index == 0)), "y")
    assert fit.details["kinds"] == {"calls": "count"}
    assert fit.update({"calls": [0.5], "y": [0]}).details["kinds"] == {"calls": "normal"}
    assert bp.fit(bp.NaiveBayes(), sparse.csr_array(counts[["calls"]] * 1.0), y).details["kinds"] == {"x0": "count"}


@pytest.fixture(scope="module")
def graded():
    rng, grade = np.random.default_rng(0), np.arange(150) % 3
    return pd.DataFrame({"x": rng.normal(grade), "y": pd.Categorical.from_codes(grade, SCALE, ordered=True)})


def test_an_ordered_target_keeps_its_order_everywhere(graded, tmp_path):
    bp.fit(bp.Gaussian(), graded[graded.y != "medium"], "y").save(tmp_path / "fit.nc")
    fits = [
        bp.fit(bp.Gaussian(), graded, "y"),
        bp.fit(bp.Gaussian(), graded[["x"]], graded.y.array),
        bp.fit(bp.Gaussian(), graded[["x"]], pd.CategoricalIndex(graded.y)),
        bp.fit(bp.Gaussian(), graded[["x"]], pl.Series(graded.y.tolist(), dtype=pl.Enum(SCALE))),
        bp.load(tmp_path / "fit.nc").update(graded[graded.y == "medium"].astype({"y": str})),
        bp.fit(bp.Gaussian(), dd.from_pandas(graded.sort_values("y"), 3), "y"),
        bp.BayesClassifier(bp.Gaussian()).fit(graded[["x"]], graded.y).fit_,
    ]
    for fit in fits:
        assert list(fit.labels) == SCALE
        np.testing.assert_allclose(fit.predict(graded).proba, fits[0].predict(graded).proba)
    assert list(bp.fit(bp.Gaussian(), graded, "y", labels=SCALE[::-1]).labels) == SCALE[::-1]


def test_the_ranked_probability_score_follows_the_scale(graded):
    prediction = bp.Prediction.from_proba(pd.DataFrame([[0.5, 0.3, 0.2]], columns=SCALE))
    found = bp.evaluate(prediction, graded.y[:1]).ranked_probability_score.value
    assert found == pytest.approx(((0.5 - 1) ** 2 + (0.8 - 1) ** 2) / 2)
    assert "ranked_probability_score" in bp.cross_validate(bp.Gaussian(), graded, "y").summary.index
    assert "ranked_probability_score" not in bp.evaluate(prediction, ["low"]).summary.index


def test_a_target_that_arrow_holds_keeps_its_order(tmp_path):
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(np.arange(90) % 3)})
    rows["y"] = pd.Categorical(SCALE * 30, SCALE, ordered=True)
    rows.to_parquet(tmp_path / "rows.parquet")
    arrow = pd.read_parquet(tmp_path / "rows.parquet", dtype_backend="pyarrow")
    fits = [bp.fit(bp.Gaussian(), own, "y", seed=1) for own in (rows, arrow)]
    assert fits[1].labels == bp.fit(bp.Gaussian(), arrow[["x"]], arrow["y"].array).labels == tuple(SCALE)
    scores = [
        bp.evaluate(fit.predict(own.assign(x=own.x + 0.1)), "y").ranked_probability_score.value
        for fit, own in zip(fits, (rows, arrow), strict=True)
    ]
    assert scores[1] == pytest.approx(scores[0])
    assert set(fits[1].simulate(50, seed=1)["y"]) == set(SCALE)


def test_dask_keeps_the_order_of_a_target_that_it_reads_from_parquet(tmp_path):
    scale = ["low", "medium", "high"]
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=90), "y": pd.Categorical(scale * 30, scale, True)})
    rows.to_parquet(tmp_path / "rows.parquet")
    table = pytest.importorskip("dask.dataframe").read_parquet(tmp_path / "rows.parquet")
    assert list(bp.fit(bp.Gaussian(), table, "y").labels) == scale
