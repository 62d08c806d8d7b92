"""NUTS samples the very model whose posterior the closed forms give."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")]
# A fractional count, which pm.Wishart would round down.
PRIOR = bp.GaussianPrior([100, 0], 0.5, [[400, 5], [5, 1]], 3.9)


def table(n, missing=0.0):
    rng, y = np.random.default_rng(0), np.arange(n) % 2
    values = (rng.normal(size=(n, 2)) @ [[1, 0.7], [0, 1]] + y[:, None]) * [20, 1] + [100, 0]
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values, columns=["u", "v/w"]).assign(y=np.array(["a", "b"])[y])


def test_nuts_agrees_with_exact_draws(tmp_path):
    """Each case takes long to compile, so the tests below check the others' priors and likelihoods without sampling."""
    import arviz as az

    rows, density = table(12), bp.Gaussian(parameter_prior=PRIOR)
    exact = bp.fit(density, rows, "y", seed=1, draws=5000)
    sampled = bp.fit(density, rows, "y", seed=1, sampler="nuts", draws=2000, tune=400, chains=2, progress=False)
    assert sampled.diagnostics.sampled
    for name, draws in sampled.idata["posterior"].data_vars.items():
        error = np.hypot(az.mcse(sampled.idata)[name], az.mcse(exact.idata)[name])
        gap = draws.mean(["chain", "draw"]) - exact.idata["posterior"][name].mean(["chain", "draw"])
        assert (abs(gap) < 4 * error).all()
    np.testing.assert_allclose(sampled.predict(rows).proba, exact.predict(rows).proba, atol=0.025)
    assert stats.ks_2samp(sampled.simulate(1000, seed=0)["u"], exact.simulate(5000, seed=1)["u"]).pvalue > 0.001
    sampled.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bp.load(tmp_path / "fit.nc").predict(rows).proba, sampled.predict(rows).proba)


@pytest.mark.parametrize("case", ["full", "shared", "diagonal", "spherical"])
def test_the_model_holds_the_exact_likelihood_of_incomplete_rows(case):
    from pytensor import function

    rows = table(40, missing=0.25)
    model = bp.fit(bp.Gaussian(covariance=case), rows.iloc[:25], "y").update(rows.iloc[25:]).model
    spread = model["covariance"] if case in ("full", "shared") else model["sigma"]
    evaluate = function(model.free_RVs, [model["mu"], spread, sum(model.potentials)], mode="FAST_COMPILE")
    rng = np.random.default_rng(1)
    mu, spread, found = evaluate(*(rng.uniform(0.5, 2, value.shape) for value in model.initial_point().values()))
    covariance = np.broadcast_to(
        spread if case in ("full", "shared") else spread[..., None] ** 2 * np.eye(2), (2, 2, 2)
    )
    expected = 0
    for row, label in zip(rows.values[:, :2].astype(float), (rows.y == "b").astype(int), strict=True):
        if (seen := ~np.isnan(row)).any():
            expected += stats.multivariate_normal.logpdf(row[seen], mu[label, seen], covariance[label][seen][:, seen])
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("case", ["full", "shared", "diagonal", "spherical"])
def test_the_model_holds_the_prior(case):
    import pymc as pm

    model = bp.fit(bp.Gaussian(covariance=case, parameter_prior=PRIOR), table(12), "y").model
    correlated = case in ("full", "shared")
    mu, spread = pm.draw([model["mu"], model["covariance" if correlated else "sigma"]], 600, 0, mode="FAST_COMPILE")
    variance = spread.reshape(600, -1)[:, 0] ** (1 if correlated else 2)
    expected = stats.invgamma((3.9 - correlated) / 2, scale=3.9 * (200.5 if case == "spherical" else 400) / 2)
    assert stats.kstest(variance, expected.cdf).pvalue > 0.001
    assert stats.kstest((mu[:, 0, 0] - 100) / np.sqrt(variance / 0.5), "norm").pvalue > 0.001
