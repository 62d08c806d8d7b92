"""Bins, and the density that they make."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_iris

import bayesppl as bp


def one_column(x, y, **settings):
    return bp.fit(bp.TAN(**settings), pd.DataFrame({"x": x, "y": y}), "y", seed=0)


def density(fit, x):
    return np.exp(fit.predict(pd.DataFrame({"x": x})).log_density.values)


def test_supervised_cuts_of_iris_are_the_published_ones():
    # Fayyad and Irani's method on iris, as Weka's supervised Discretize gives it.
    published = [[5.55, 6.15], [2.95, 3.35], [2.45, 4.75], [0.8, 1.75]]
    edges = bp.fit(bp.TAN(), load_iris(as_frame=True).frame, "target").details["bin_edges"]
    np.testing.assert_allclose(list(edges.values()), published, atol=0.002)


def test_quantile_bins_ignore_the_labels():
    x = np.random.default_rng(0).lognormal(size=200)
    edges = one_column(x, x > 1, bins=5).details["bin_edges"]["x"]
    assert edges == one_column(x, np.arange(200) % 3, bins=5).details["bin_edges"]["x"]
    assert np.bincount(np.searchsorted(edges, x)).tolist() == [40] * 5


def test_a_small_table_keeps_its_information():
    fit = one_column(np.arange(10.0), list("aaababbabb"))
    low, high = fit.predict(pd.DataFrame({"x": [1.0, 8.0]})).proba.sel(label="b").values
    assert (low, high) == pytest.approx((2 / 7, 5 / 7))


def test_columns_that_matter_only_together_are_kept():
    x = np.random.default_rng(0).normal(size=(800, 2))
    y = x.prod(axis=1) > 0
    found = bp.fit(bp.TAN(), x[:400], y[:400]).predict(x[400:]).proba.values[:, 1]
    assert ((found > 0.5) == y[400:]).mean() > 0.9


def test_zeros_and_ones_are_levels_whatever_their_type():
    bits = pd.DataFrame(np.random.default_rng(0).random((100, 4)) < 0.4)
    y = np.arange(100) % 2
    expected = bp.fit(bp.AODE(), bits, y).predict(bits).log_density
    for rows in (bits.astype(int), bits * 1e-6 + 5):
        np.testing.assert_allclose(bp.fit(bp.AODE(), rows, y).predict(rows).log_density, expected, rtol=1e-12)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([None, 3]), st.sampled_from([(1e6, 0), (1e-6, 0), (1, 1e9), (0.1, 3)]))
def test_units_change_nothing_even_midway_between_training_values(seed, bins, units):
    rng = np.random.default_rng(seed)
    y = np.arange(30) % 2
    x, grid = 2 * rng.integers(0, rng.integers(3, 20), 30) + 4 * y, np.arange(-3, 48)
    scale, shift = units
    expected = one_column(x, y, bins=bins).predict(grid).proba
    found = one_column(x * float(scale) + shift, y, bins=bins).predict(grid * scale + shift).proba
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize("integer", [False, True])
def test_the_density_is_proper_and_is_what_simulate_draws(integer):
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    x = 4 * rng.gamma(2, size=40) + 6 * y
    fit, step = one_column(x.astype(int) if integer else x, y), 1 if integer else 0.002
    grid = np.arange(-150, 300, step)
    cumulative = step * density(fit, grid).cumsum(axis=0)
    np.testing.assert_allclose(cumulative[-1], 1, atol=1e-6 if integer else 1e-3)
    for label, rows in fit.simulate(100_000, seed=1).groupby("y"):
        assert rows["x"].dtype.kind == ("i" if integer else "f")
        seen = np.searchsorted(np.sort(rows["x"]), grid, side="right") / len(rows)
        assert np.abs(seen - cumulative[:, label]).max() < stats.kstwo.isf(1e-3, len(rows))


@pytest.mark.parametrize("kind", ["float", "integer", "few"])
def test_a_far_row_is_atypical_and_keeps_the_outer_bins_probabilities(kind):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    x = rng.normal(size=300) + 2 * y
    x = {"float": x, "integer": (10 * x).astype(int), "few": (x > 1) * 1.0}[kind]
    far = x.mean() + x.std() * np.array([30, 1e3, 1e30, -30, -1e300])
    prediction = one_column(x, y).predict(np.array([x.max(), x.min(), np.median(x), *far]))
    assert prediction.typicality[2] > 0.1
    assert (prediction.typicality[3:] < 1e-3).all()
    np.testing.assert_allclose(prediction.proba[3:], prediction.proba[[0, 0, 0, 1, 1]], rtol=1e-9)


def test_rounding_noise_is_not_variation():
    fit = one_column([0.3, 0.1 + 0.2] * 10, [0, 1] * 10)
    np.testing.assert_array_equal(density(fit, [0.3, 0.1 + 0.2]), 1)
