"""Maximum likelihood and the posterior mode of declared densities, and `fit.parameters` of every family."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesppl as bp
from bayesppl.densities.mixtures.components import aligned_components


@bp.density
def counts(x, y):
    pm.Poisson("alarms", pm.Gamma("rate", 20, 1, dims="label")[y], observed=x["alarms"])


@bp.density
def normal(x, y):
    mu, sigma = pm.Normal("mu", dims="label"), pm.HalfNormal("sigma", dims="label")
    pm.Normal("u", mu[y], sigma[y], observed=x["u"])


@pytest.mark.slow
def test_maximum_likelihood_gives_each_labels_mean_and_the_fit_works_without_draws(alarms, tmp_path):
    rows = pd.concat([alarms, pd.DataFrame({"alarms": 0, "state": ["new"] * 3})])
    bp.fit(counts, rows, "state", estimate="mle").save(tmp_path / "fit.nc")
    fit = bp.load(tmp_path / "fit.nc", density=counts)
    means = rows.groupby("state")["alarms"].mean()
    np.testing.assert_allclose(fit.parameters["rate"].sel(label=list(means.index)), means, atol=1e-8)
    assert "plug-in" in repr(fit)
    with pytest.raises(bp.UnsupportedError, match="posterior draws"):
        fit.predict(rows).interval()


@pytest.mark.slow
@pytest.mark.parametrize(("estimate", "events", "exposure"), [("mle", 0, 0), ("map", 19, 1)])
def test_weights_count_and_the_mode_has_no_jacobian(alarms, estimate, events, exposure):
    weights = 1 + np.arange(len(alarms)) % 3
    totals = pd.DataFrame({"events": weights * alarms["alarms"], "rows": weights}).groupby(alarms["state"]).sum()
    fit = bp.fit(counts, alarms, "state", weights=weights, estimate=estimate)
    np.testing.assert_allclose(fit.parameters["rate"], (totals["events"] + events) / (totals["rows"] + exposure))


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_maximum_likelihood_does_not_depend_on_the_units(two_clouds, unit):
    rows = two_clouds.assign(u=unit * (two_clouds["u"] + 100))
    found, by_label = bp.fit(normal, rows, "state", estimate="mle").parameters, rows.groupby("state")["u"]
    np.testing.assert_allclose(found["mu"], by_label.mean(), rtol=1e-8)
    np.testing.assert_allclose(found["sigma"], by_label.std(ddof=0), rtol=1e-6)


def pooled(x, y):
    pm.Normal("u", pm.Normal("mu", pm.Normal("centre"), dims="label")[y], observed=x["u"])


def redundant(x, y):
    pm.Normal("u", pm.HalfNormal("scale") * pm.Normal("mu", dims="label")[y], observed=x["u"])


def separated(x, y):
    pm.Bernoulli("state", logit_p=pm.Normal("slope") * (x["u"] - 2.5), observed=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "cells", "words"),
    [
        (pooled, [1, 2, 3, 4], "no single finite value of 'centre'"),
        (redundant, [1, 2, 3, 4], "no single finite value of 'scale', 'mu'"),
        (separated, [1, 2, 3, 4], "no single finite value of 'slope'"),
        (normal, [1, 2, 3, 3], "does not settle"),
        (normal, [1, 2, 0, 0], "does not settle"),
    ],
)
def test_an_estimate_that_does_not_exist_is_refused(function, cells, words):
    rows = pd.DataFrame({"u": np.array(cells, dtype=float), "state": list("aabb")})
    with pytest.raises(bp.InputError, match=words):
        bp.fit(bp.density(function), rows, "state", estimate="mle")


def test_only_a_declared_density_has_a_mode(alarms):
    with pytest.raises(bp.UnsupportedError, match="no 'map' estimate"):
        bp.fit(bp.Gaussian(), alarms, "state", estimate="map")
    with pytest.raises(bp.UnsupportedError, match="no 'unbiased' estimate"):
        bp.fit(counts, alarms, "state", estimate="unbiased")


@pytest.mark.parametrize(
    "density",
    [
        *(bp.Gaussian(covariance=kind) for kind in ("full", "shared", "diagonal", "spherical")),
        *(bp.NaiveBayes(kinds=kind) for kind in ("count", "lognormal", "categorical", "multinomial")),
        bp.TAN(),
    ],
    ids=repr,
)
def test_parameters_are_the_mean_of_the_exact_draws(density):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(1 + rng.poisson(2, (40, 2)), columns=["a", "b"]).assign(y=["no", "yes"] * 20)
    fit = bp.fit(density, rows, "y", seed=0)
    drawn = fit.idata["posterior"].to_dataset()
    assert fit.parameters.keys() == set(drawn)
    for name, mean in fit.parameters.items():
        error = np.abs(drawn[name].mean(["chain", "draw"]).values - mean.values)
        assert (error <= 4.5 * drawn[name].std(["chain", "draw"]).values / np.sqrt(4000) + 1e-12).all()
        assert "label_" not in mean.dims


def test_parameters_of_plug_ins_and_of_a_family_without_any(two_clouds):
    ill = two_clouds[two_clouds["state"] == "ill"][["u", "v"]]
    full = bp.fit(bp.Gaussian(), two_clouds, "state", estimate="mle").parameters
    np.testing.assert_allclose(full["mu"].sel(label="ill"), ill.mean())
    np.testing.assert_allclose(full["covariance"].sel(label="ill"), ill.cov(ddof=0))
    naive = bp.fit(bp.NaiveBayes(), two_clouds, "state", estimate="unbiased").parameters
    np.testing.assert_allclose(naive["sigma"].sel(label="ill"), ill.std())
    assert bp.fit(bp.KNN(k=3), two_clouds, "state").parameters == {}


def test_swapped_components_are_matched_before_they_are_averaged():
    dims, mu = (
        ("chain", "draw", "label", "component", "feature"),
        np.array([[0.0, 5], [5.2, 0.2]]).reshape(2, 1, 1, 2, 1),
    )
    weight = np.array([[0.3, 0.7], [0.7, 0.3]]).reshape(2, 1, 1, 2)
    drawn = xr.Dataset({"mu": (dims, mu), "sigma": (dims, 1 + 0 * mu), "weight": (dims[:4], weight)})
    mean = aligned_components(drawn.assign_coords(component=[0, 1])).mean(["chain", "draw"])
    np.testing.assert_allclose([mean["mu"].values.ravel(), mean["weight"].values.ravel()], [[0.1, 5.1], [0.3, 0.7]])
