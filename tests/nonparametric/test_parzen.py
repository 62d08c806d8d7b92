import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import bayesppl as bp

ORACLES = {"gaussian": stats.norm(), "box": stats.uniform(-1, 2), "epanechnikov": stats.beta(2, 2, -1, 2)}
every_kernel = pytest.mark.parametrize("kernel", ORACLES)


def fit(rows, **settings):
    return bp.fit(bp.Parzen(**settings), rows, "y", seed=1, draws=500, progress=False)


def test_exact_between_the_points_of_a_grid(table):
    grid = np.array(list(itertools.product(range(10), repeat=2)))
    rows = table([*grid, *grid + 100], [0] * 100 + [1] * 100)
    model = bp.fit(bp.Parzen(bandwidth=0.05, scale=False), rows, "y", groups=False)  # A line looks like a subject.
    near, far = model.predict(table([[4.5, 4.5]])).log_density.values[0]
    assert near == pytest.approx(-99.0653, abs=5e-5)
    assert far == pytest.approx(2 * stats.norm(100, 0.05).logpdf(4.5) - np.log(100), rel=1e-12)


@given(st.sampled_from(list(ORACLES)), st.integers(1, 10), st.floats(0.1, 3), st.booleans(), st.integers(0, 99))
def test_it_is_a_mean_of_product_kernels(table, kernel, width, bandwidth, scale, seed):
    rng, y = np.random.default_rng(seed), np.arange(21) % 3
    units = rng.uniform(0.5, 3, width)
    values, queries = rng.normal(size=(21, width)) * units, rng.normal(size=(9, width)) * units
    queries[rng.random(queries.shape) < 0.3] = np.nan
    reach = bandwidth * (values.std(axis=0) if scale else 1)
    terms = np.nansum(ORACLES[kernel].logpdf((queries[:, None] - values) / reach) - np.log(reach), axis=2)
    expected = np.column_stack([logsumexp(terms[:, y == label], axis=1) - np.log(7) for label in range(3)])
    model = fit(table(values, y), bandwidth=bandwidth, kernel=kernel, scale=scale)
    np.testing.assert_allclose(model.predict(table(queries)).log_density, expected, atol=1e-9)


@pytest.mark.slow
@every_kernel
def test_it_integrates_to_one_and_a_missing_cell_integrates_out(blobs, table, kernel):
    rows = blobs(30, 2, 0, holes=0.2).assign(x1=lambda rows: 10 * rows.x1)
    model, axis = fit(rows, bandwidth=0.8, kernel=kernel), np.linspace(-8, 9, 500)
    step = axis[1] - axis[0]
    grid = np.stack(np.meshgrid(axis, 10 * axis, indexing="ij"), axis=-1).reshape(-1, 2)
    density = np.exp(model.predict(table(grid)).log_density.values).reshape(500, 500, 2)
    # A box spans about 50 steps, and its edges fall between them.
    tolerance = 0.02 if kernel == "box" else 1e-3
    np.testing.assert_allclose(density.sum(axis=(0, 1)) * 10 * step**2, 1, atol=tolerance)
    marginal = np.exp(model.predict(table(axis).assign(x1=np.nan)).log_density.values)
    np.testing.assert_allclose(density.sum(axis=1) * 10 * step, marginal, atol=tolerance)


def test_each_column_keeps_all_its_observed_cells(blobs, table):
    rows, points = blobs(60, 2, 1, holes=0.3), np.linspace(-2, 3, 7)
    found = fit(rows, bandwidth=0.4, scale=False).predict(table(points).assign(x1=np.nan)).log_density.values
    cells = rows.x0[rows.y == 1].dropna().to_numpy()
    np.testing.assert_allclose(np.exp(found[:, 1]), stats.norm(cells, 0.4).pdf(points[:, None]).mean(axis=1))


def test_a_box_far_from_all_rows_is_impossible(blobs, table):
    prediction = fit(blobs(40, 2, 0), kernel="box").predict(table([[50, 50], [0, 0]]))
    assert list(bp.MinError().decide(prediction).reason.values) == ["impossible", "rule"]
    assert np.isnan(prediction.proba[0]).all()


@pytest.mark.parametrize("unit", [1, 0.1, 1e-6])
def test_a_box_includes_its_edge_despite_rounding(table, unit):
    model = fit(table(np.arange(8) * unit, [0, 1] * 4), bandwidth=unit, kernel="box", scale=False)
    density = np.exp(model.predict(table([3 * unit])).log_density.values[0])
    np.testing.assert_allclose(density * 8 * unit, [2, 1])


def test_the_bandwidth_maximises_the_leave_one_out_likelihood(blobs):
    rows = blobs(200, 2, 2)
    values, y = rows[["x0", "x1"]].to_numpy(), rows.y.to_numpy()
    squares = np.square(values[:, None] - values).sum(axis=2)
    squares[(y[:, None] != y) | np.eye(200, dtype=bool)] = np.inf
    widths = np.geomspace(0.1, 2, 300)
    best = max(widths, key=lambda h: (logsumexp(-squares / (2 * h * h), axis=1) - 2 * np.log(h)).sum())
    chosen = fit(rows, scale=False).details["bandwidth"]
    assert chosen == pytest.approx(best, rel=2 ** (1 / 16) - 1)
    larger = rows.assign(x0=rows.x0 * 1e6, x1=rows.x1 * 1e6)
    assert fit(larger, scale=False).details["bandwidth"] == pytest.approx(1e6 * chosen)


@pytest.mark.parametrize("width", [1, 3])
def test_copies_rounding_and_a_wild_row_barely_move_the_bandwidth(blobs, width):
    rows = blobs(300, width, 3)
    wild = rows.assign(x0=[1000, *rows.x0[1:]])
    plain = fit(rows, scale=False).details["bandwidth"]
    with pytest.warns(bp.DataWarning, match="rows are copies"):
        assert fit(pd.concat([rows] * 3), scale=False).details["bandwidth"] == pytest.approx(plain)
    for awkward in (rows.round(1), wild):
        assert plain / 4 < fit(awkward, scale=False).details["bandwidth"] < 1.5 * plain


def test_binary_columns_are_neither_blurred_nor_spikes(table):
    values = np.random.default_rng(0).integers(2, size=(200, 2))
    model = fit(table(values, values.sum(axis=1) % 2))
    assert model.details["bandwidth"] > 0.05
    assert (model.predict(table([[0, 1], [1, 0]])).proba.sel(label=1) > 0.99).all()


@every_kernel
def test_leave_one_out_equals_refitting(blobs, kernel):
    rows = blobs(16, 2, 4, holes=0.2).assign(y=[2, *np.arange(15) % 2])
    settings = {"bandwidth": 1.2, "kernel": kernel, "scale": False}
    record = fit(rows, **settings)._record
    found = record.posterior.leave_one_out(record.rows)
    for at in range(16):
        others = record.density._posterior(record.rows.take(np.arange(16) != at), record.options)
        np.testing.assert_allclose(found[at], others.log_density(record.rows.values[[at]])[0], atol=1e-10)


@pytest.mark.parametrize("n", [100, 6000], ids=["a weight per row", "grouped rows"])
def test_draws_have_the_mean_and_variance_of_the_bayesian_bootstrap(blobs, n):
    rows, points = blobs(n, 1, 5), np.array([[-1.0], [0.5]])
    posterior = fit(rows, bandwidth=0.3, scale=False)._record.posterior
    draws = np.exp(posterior.log_density_draws(points, np.arange(2000))[..., 0])
    kernels = stats.norm(rows.x0[rows.y == 0], 0.3).pdf(points)
    variance = kernels.var(axis=1) / (n / 2 + 1)
    assert (np.abs(draws.mean(axis=0) - kernels.mean(axis=1)) < 4 * np.sqrt(variance / 2000)).all()
    # 2,000 draws and 1,024 groups give the variance a relative error of √(2/2000 + 2/1024).
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=4 * 0.055)
    np.testing.assert_allclose(np.exp(posterior.log_density_draws(points, np.array([7]))[0, :, 0]), draws[7])


@every_kernel
def test_simulated_rows_follow_the_density(table, kernel):
    simulated = fit(table([0, 1, 7, 9], [0, 0, 1, 1]), bandwidth=2, kernel=kernel, scale=False).simulate(4000, seed=0)
    cdf = ORACLES[kernel].cdf
    assert stats.kstest(simulated.x0[simulated.y == 0], lambda x: (cdf(x / 2) + cdf((x - 1) / 2)) / 2).pvalue > 0.001


@pytest.mark.parametrize("settings", [{"bandwidth": b} for b in (0, -1, np.nan, np.inf, "1", True)] + [{"kernel": "x"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(bp.InputError, match=next(iter(settings))):
        bp.Parzen(**settings)
