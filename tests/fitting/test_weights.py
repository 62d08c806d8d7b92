"""A weight is how many times its row was seen."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.DataWarning", "ignore::bayesppl.ApproximationWarning")
COUNTS = pd.DataFrame({"k": list("uvuv"), "y": list("aabb"), "n": [8, 2, 1, 9]})
QUICK = {"seed": 1, "draws": 50, "chains": 1, "progress": False}


def expanded(frame):
    """With weights of 1, which say that the repeats are real."""
    return frame.loc[frame.index.repeat(frame["n"])].assign(n=1)


def weighted_table(seed, holes):
    rng, y = np.random.default_rng(seed), np.arange(60) % 3
    values = rng.normal(size=(60, 3)) + y[:, None]
    frame = pd.DataFrame(np.where(rng.random((60, 3)) < holes, np.nan, values), columns=list("uvw"))
    return frame.assign(y=y, n=rng.integers(5, size=60))


def test_a_table_of_counts_gives_laplaces_rule():
    fit = bp.fit(bp.NaiveBayes(), COUNTS, "y", weights="n")
    assert fit.features == ("k",)
    assert fit.predict({"k": "u"}).proba.sel(label="a").item() == pytest.approx(9 / 11)
    assert "to 20 rows" in repr(fit)


@pytest.mark.parametrize(
    "density",
    [*(bp.Gaussian(covariance=case) for case in ("full", "shared", "diagonal", "spherical")), bp.NaiveBayes()],
    ids=repr,
)
@given(seed=st.integers(0, 1000), holes=st.sampled_from([0, 0.1]), estimate=st.sampled_from(["posterior", "unbiased"]))
def test_statistics_are_those_of_the_expanded_table(density, seed, holes, estimate):
    table = weighted_table(seed, holes)
    weighted = bp.fit(density, table, "y", weights="n", estimate=estimate, **QUICK)
    plain = bp.fit(density, expanded(table), "y", weights="n", estimate=estimate, **QUICK)
    np.testing.assert_allclose(weighted.predict(table).proba, plain.predict(table).proba, atol=1e-6)


def test_every_kind_of_naive_bayes_takes_weights():
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    words = {name: rng.poisson(2 + step * y) for name, step in (("calls", 2), ("oil", 1), ("rust", -1))}
    table = pd.DataFrame(words).assign(
        cost=rng.lognormal(y), flag=rng.integers(2, size=40), y=y, n=1 + y + np.arange(40) % 3
    )
    density = bp.NaiveBayes(kinds={"calls": "count", "oil": "multinomial", "rust": "multinomial", "cost": "lognormal"})
    weighted, plain = (
        bp.fit(density, table, "y", weights="n", **QUICK),
        bp.fit(density, expanded(table), "y", weights="n", **QUICK),
    )
    np.testing.assert_allclose(weighted.predict(table).interval(), plain.predict(table).interval(), atol=1e-9)
    pd.testing.assert_frame_equal(weighted.simulate(20, seed=0), plain.simulate(20, seed=0))


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Auto(), bp.Stack([bp.Gaussian(), bp.TAN()])], ids=repr)
@pytest.mark.parametrize("kind", ["measurements", "patterns", "subjects"])
def test_a_stack_is_that_of_the_expanded_table(density, kind):
    table, options = weighted_table(0, 0.1), dict(QUICK)
    if kind == "patterns":
        table = table.assign(**(table[["u", "v", "w"]] > 1).astype(float), n=4 * table["n"])
    if kind == "subjects":
        table, options = table.assign(who=np.arange(60) % 15), options | {"groups": "who"}
    weighted, plain = (
        bp.fit(density, table, "y", weights="n", **options),
        bp.fit(density, expanded(table), "y", weights="n", **options),
    )
    np.testing.assert_allclose(weighted.predict(table).proba, plain.predict(table).proba, atol=1e-6)
    np.testing.assert_allclose(weighted.predict(table).interval(), plain.predict(table).interval(), atol=1e-6)


def test_a_fraction_counts_as_that_part_of_a_row():
    table = pd.DataFrame({"calls": [1, 4, 0, 7], "k": list("uvuv"), "y": list("aabb"), "n": [0.25, 1.5, 2.0, 0.5]})
    levels = bp.fit(bp.NaiveBayes(), table[["k", "y"]], "y", weights=table["n"].to_numpy())
    np.testing.assert_allclose(np.exp(levels.predict({"k": "u"}).log_density), [[1.25 / 3.75, 3 / 4.5]])
    np.testing.assert_allclose(levels.class_prior, np.array([2.75, 3.5]) / 6.25)
    rates = bp.fit(bp.NaiveBayes(kinds="count"), table.drop(columns="k"), "y", weights="n", estimate="mle")
    expected = stats.poisson.logpmf(2, [6.25 / 1.75, 3.5 / 2.5])
    np.testing.assert_allclose(rates.predict({"calls": 2}).log_density[0], expected)


@pytest.mark.parametrize(
    "density", [bp.Gaussian(), bp.NaiveBayes(), pytest.param(bp.Auto(), marks=pytest.mark.slow)], ids=repr
)
@pytest.mark.parametrize("total", [1, 1e9])
def test_the_sum_of_the_weights_is_the_amount_of_evidence(density, total, blobs):
    table = blobs(100, 2, 0)
    prediction = bp.fit(density, table, "y", weights=np.full(100, total / 100), **QUICK).predict(table)
    assert np.isfinite(prediction.proba).all()
    unweighted = bp.fit(density, table, "y", **QUICK).predict(table)
    width, plain = (np.diff(own.interval().values[:, 0]).mean() for own in (prediction, unweighted))
    if total == 1:
        assert width > 2 * plain
    elif isinstance(density, bp.Auto):  # It takes such rows for copies.
        assert width == pytest.approx(plain, rel=0.1)
    else:
        assert width < plain / 1000


def test_a_row_of_weight_zero_is_not_there():
    table = pd.concat([COUNTS, pd.DataFrame({"k": ["w"], "y": ["c"], "n": [0]})], ignore_index=True)
    fit = bp.fit(bp.NaiveBayes(), table, "y", weights="n")
    assert fit.labels == ("a", "b")
    assert fit.predict({"k": "u"}).proba.sel(label="a").item() == pytest.approx(9 / 11)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([8, -2, 1, 9], "negative in 1 of 4 rows, first at row 1"),
        ([8, np.nan, 1, 9], "missing in 1 of 4 rows"),
        ([8, np.inf, 1, 9], "infinite"),
        ([8, "many", 1, 9], "'many'"),
        ([0, 0, 0, 0], "weight of zero"),
        ([1e300, 1, 1, 1], "over the limit"),
        ([1, 2], "one value for each of 4 rows"),
        ("count", "weights column 'count' is not in the table"),
        ("y", "weights is the target"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(bp.NaiveBayes(), COUNTS, "y", weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.NaiveBayes(), bp.TAN()], ids=repr)
def test_update_follows_the_saved_weights_column(density, tmp_path):
    bp.fit(density, COUNTS.iloc[[0, 3, 1]], "y", weights="n").save(tmp_path / "fit.nc")
    fit, whole = bp.load(tmp_path / "fit.nc"), bp.fit(density, COUNTS, "y", weights="n").predict(COUNTS).proba
    np.testing.assert_allclose(fit.update(COUNTS.iloc[[2]]).predict(COUNTS).proba, whole)
    with pytest.warns(bp.DataWarning, match="weighted by 'n', which these rows lack"):
        np.testing.assert_allclose(fit.update(COUNTS.iloc[[2], :2]).predict(COUNTS).proba, whole)


@pytest.mark.slow
def test_dask_takes_weights_unlabelled_rows_and_an_order():
    table = weighted_table(3, 0.1)
    table = table.assign(y=table["y"].mask(table.index < 12))
    options = {"weights": "n", "unlabelled": "drop", "labels": [2, 0, 1]}
    with pytest.warns(bp.DataWarning, match="Left out 12 of 60 rows"):
        partitioned = bp.fit(bp.Gaussian(), dd.from_pandas(table, 6), "y", **options)
    whole = bp.fit(bp.Gaussian(), table, "y", **options)
    assert partitioned.labels == whole.labels == (2, 0, 1)
    np.testing.assert_allclose(partitioned.predict(table).proba, whole.predict(table).proba, atol=1e-6)
    with pytest.raises(bp.UnsupportedError, match="in memory"):
        bp.fit(bp.Gaussian(), dd.from_pandas(table, 6), "y", groups="n")
