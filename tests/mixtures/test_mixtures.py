"""StudentT and Mixture."""

import dataclasses
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp
from sklearn.datasets import load_iris

import bayesppl as bp
from bayesppl.densities.mixtures.sampling import LogPosterior

pytestmark = pytest.mark.slow

DENSITIES = {
    "full": bp.StudentT(),
    "diagonal": bp.StudentT(covariance="diagonal"),
    "mixture": bp.Mixture(),
    "one component": bp.Mixture(components=1),
}
every_density = pytest.mark.parametrize("name", DENSITIES)


def short_fit(density, rows, draws=60):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The sampling has problems")
        return bp.fit(density, rows, "y", seed=1, draws=draws, tune=150, chains=2, progress=False)


def log_loss(fit, rows):
    return bp.evaluate(fit.predict(rows), rows.y).log_loss.value


@pytest.fixture(scope="module")
def rows(blobs):
    rows = blobs(60, 3, 0).assign(x1=lambda rows: 100 + 30 * (rows.x0 + rows.x1))
    rows.iloc[:12:4, 1], rows.iloc[3, [0, 2]], rows.iloc[5, :3] = np.nan, np.nan, np.nan
    return rows


@pytest.fixture(scope="module")
def fitted(rows):
    return cache(lambda name: short_fit(DENSITIES[name], rows))


def scipy_log_density(draw, x):
    """One row under one label's parameters, as `fit.idata` gives them."""
    seen = np.flatnonzero(~np.isnan(x))
    mu, sigma = draw["mu"].values[..., seen], draw["sigma"].values[..., seen]
    if "correlation" not in draw:
        return stats.t(draw["nu"].item(), mu, sigma).logpdf(x[seen]).sum()
    scale = draw["correlation"].values[..., seen, :][..., seen] * sigma[..., None] * sigma[..., None, :]
    if "nu" in draw:
        return stats.multivariate_t(mu, scale, draw["nu"].item()).logpdf(x[seen])
    parts = [stats.multivariate_normal(*part).logpdf(x[seen]) for part in zip(mu, scale, strict=True)]
    return logsumexp(parts, b=draw["weight"].values if "weight" in draw else None)


@every_density
def test_scores_match_scipy_under_the_reported_parameters(fitted, name):
    values = np.array([[0.3, 90, 1], [np.nan, 150, 0], [1e3, -1e4, 1e3], [2, np.nan, np.nan], [1e60, 1e60, 1e60]])
    posterior, parameters = fitted(name)._record.posterior, fitted(name).idata["posterior"].to_dataset()
    found = posterior.log_density_draws(values, np.arange(120))
    for position, label in [(0, 0), (59, 1), (77, 1)]:
        draw = parameters.isel(chain=position // 60, draw=position % 60, label_=label)
        np.testing.assert_allclose(found[position, :, label], [scipy_log_density(draw, x) for x in values], rtol=1e-9)
    np.testing.assert_allclose(posterior.log_density(values), logsumexp(found, axis=0) - np.log(120), rtol=1e-12)


@every_density
def test_nuts_samples_the_pymc_model(fitted, name):
    posterior, model = fitted(name)._record.posterior, fitted(name).model
    target = LogPosterior(
        posterior.scaling.standardised(posterior.rows.values), posterior.rows.y, posterior.prior, posterior.form
    )
    logp = pytensor.function(model.value_vars, model.logp(), mode=pytensor.Mode(linker="py", optimizer=None))

    def pymc(point):
        return logp(*(point[target.positions[variable.name]] for variable in model.free_RVs))

    points = [target.start(seed) for seed in range(4)]
    assert np.ptp([target(point)[0] - pymc(point) for point in points]) < 1e-8
    steps = 1e-5 * np.eye(len(points[0]))
    slopes = [(target(points[0] + step)[0] - target(points[0] - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(target(points[0])[1], slopes, atol=1e-5)
    assert set(fitted(name).idata["posterior"]) == {variable.name for variable in model.unobserved_RVs}


def test_one_component_has_the_conjugate_posterior(blobs):
    rows = blobs(40, 2, 1)
    fit = short_fit(bp.Mixture(components=1), rows, draws=1000)
    posterior = fit._record.posterior
    own, root = posterior.scaling.standardised(posterior.rows.values[::2]), posterior.prior.root[0]
    # Under a flat prior on the mean, which Normal(0, 5 sd) nearly is, Σ is inverse Wishart(df + n − 1, Ψ + scatter).
    expected = stats.invwishart(posterior.prior.df + 19, root @ root.T + 19 * np.cov(own.T))
    errors = np.sqrt(expected.var() / 1000)
    assert (np.abs(posterior.components.covariance[0, :, 0].mean(axis=0) - expected.mean()) < 4 * errors).all()


@every_density
def test_simulated_rows_follow_the_density(fitted, name):
    simulated, axis = fitted(name).simulate(4000, seed=0).query("y == 1"), np.linspace(-1500, 2000, 7000)
    marginal = fitted(name).predict(pd.DataFrame({"x0": np.nan, "x1": axis, "x2": np.nan})).log_density.values[:, 1]
    cdf = np.exp(marginal).cumsum() * (axis[1] - axis[0])
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    assert stats.kstest(simulated.x1, lambda x: np.interp(x, axis, cdf)).pvalue > 0.001
    assert (simulated.x0.corr(simulated.x1, method="spearman") > 0.3) == (name != "diagonal")


@every_density
def test_units_and_a_constant_column_change_nothing(fitted, rows, name):
    converted = rows.assign(x0=rows.x0 + 1e9, x1=rows.x1 * 1e6, x2=rows.x2 * 1e-6, constant=3.0)
    found = short_fit(DENSITIES[name], converted).predict(converted.assign(constant=4.0)).proba
    np.testing.assert_allclose(found, fitted(name).predict(rows).proba, atol=1e-6)


@pytest.mark.parametrize("name", ["full", "mixture"])
def test_update_equals_one_fit(fitted, rows, name):
    with pytest.warns(bp.SamplingWarning, match="sampling has problems"):
        updated = short_fit(DENSITIES[name], rows.iloc[:40]).update(rows.iloc[40:])
    xr.testing.assert_equal(updated.predict(rows).proba, fitted(name).predict(rows).proba)


@every_density
@pytest.mark.parametrize("width", [1, 2])
def test_labels_with_no_rows_one_row_or_an_unseen_column(table, name, width):
    values = np.array([[0, 0], [1, 2], [2, 4], [3, 6], [20, np.nan], [21, np.nan], [-30, 5], [9, 9]])[:, :width]
    record = bp.fit(bp.KNN(k=1), table(values, [0, 0, 0, 0, 1, 1, 2, 3]), "y", seed=1, draws=50, tune=150)._record
    posterior = DENSITIES[name]._posterior(
        record.rows.take(slice(7)), dataclasses.replace(record.options, progress=False)
    )
    scores = posterior.log_density(np.nan_to_num(values[:7]))
    assert np.isfinite(scores).all()
    assert list(scores[:, :3].argmax(axis=1)) == [0, 0, 0, 0, 1, 1, 2]
    assert np.isfinite(posterior.traces_to_judge()[""]["posterior"].to_dataset().to_dataarray()).all()


@pytest.mark.parametrize("name", ["full", "diagonal"])
def test_student_t_beats_gaussian_under_gross_outliers(blobs, name):
    train, test = blobs(400, 3, 2), blobs(2000, 3, 3)
    train.iloc[:20, :3] = np.random.default_rng(4).normal(0, 50, (20, 3))
    fit = bp.fit(DENSITIES[name], train, "y", seed=1, progress=False)
    assert fit.diagnostics.ok
    assert log_loss(fit, test) < 0.6 * log_loss(bp.fit(bp.Gaussian(), train, "y", seed=1, correct=False), test)


def test_student_t_learns_each_labels_tails(table):
    rng = np.random.default_rng(5)
    heavy = stats.multivariate_t([0, 0], [[4, 1], [1, 1]], df=3).rvs(800, rng)
    rows = table([*heavy, *rng.normal(size=(800, 2))], np.repeat([0, 1], 800))
    drawn = short_fit(bp.StudentT(), rows, draws=300).idata["posterior"].to_dataset()
    for name, truth in {"nu": 3, "sigma": [2, 1], "mu": [0, 0]}.items():
        draws = drawn[name].sel(label=0)
        assert (abs(draws.mean(["chain", "draw"]) - truth) < 4 * draws.std(["chain", "draw"])).all()
    assert drawn["nu"].sel(label=1).median() > 15


def test_a_mixture_beats_gaussian_on_two_clusters_whatever_their_order(table):
    def clusters(n, seed):
        rng, y = np.random.default_rng(seed), np.arange(n) % 2
        return table(rng.normal(size=(n, 2)) * (2 - y[:, None]) + y[:, None] * rng.choice([-3, 3], (n, 1)), y)

    train, test = clusters(300, 6), clusters(2000, 7)
    fit = bp.fit(bp.Mixture(), train, "y", seed=1, progress=False)
    assert fit.diagnostics.ok
    assert log_loss(fit, test) < 0.85 * log_loss(bp.fit(bp.Gaussian(), train, "y", seed=1, correct=False), test)

    def diagnosed(change):
        record = fit._record
        drawn = record.posterior.trace["posterior"].to_dataset().copy(deep=True)
        change(drawn)
        state = record.posterior.state() | {"trace": record.posterior.trace.assign(posterior=xr.DataTree(drawn))}
        posterior = record.density._restore(state, record.rows, record.options)
        return bp.Fit(dataclasses.replace(record, posterior=posterior)).diagnostics

    def swap_components_in_one_chain(drawn):
        for variable in drawn.values():
            variable.values[0] = variable.values[0, :, :, ::-1]

    def move_one_chain(drawn):
        drawn["shift"].values[0] += 0.2

    pd.testing.assert_frame_equal(diagnosed(swap_components_in_one_chain).summary, fit.diagnostics.summary, rtol=1e-6)
    assert "disagree" in diagnosed(move_one_chain).problems[0]


@pytest.mark.parametrize("name", ["full", "mixture"])
def test_iris_passes_the_diagnostics(name):
    assert bp.fit(DENSITIES[name], load_iris(as_frame=True).frame, "target", seed=1, progress=False).diagnostics.ok


def test_refusals_name_the_limit(blobs, table):
    with pytest.raises(bp.InputError, match=r"200 columns make 40,602 parameters.*diagonal"):
        bp.fit(bp.StudentT(), blobs(20, 200, 0), "y")
    with pytest.raises(bp.InputError, match="20,000 rows are too many"):
        bp.fit(bp.Mixture(components=4), blobs(20_000, 30, 0), "y")
    with pytest.raises(bp.InputError, match="patterns of missing cells"):
        bp.fit(bp.StudentT(), blobs(1000, 50, 0, holes=0.2), "y")
    with pytest.raises(bp.InputError, match="No column varies"):
        bp.fit(bp.StudentT(), table([1, 1], [0, 1]), "y")
    with pytest.raises(bp.InputError, match="components is 0"):
        bp.Mixture(components=0)
    with pytest.raises(bp.InputError, match="'full', 'diagonal'"):
        bp.StudentT(covariance="shared")
