"""Functions that would run and give wrong answers are refused before sampling, with a way to write them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesppl as bp

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": rng.gamma(3, size=30), "h": rng.normal(size=30), "state": np.arange(30) % 2})


def normal(mean, observed):
    return pm.Normal("obs", mean, 1, observed=observed)


WRONG = {
    "potential on a column": (
        lambda x, y, mu: (normal(mu[y], x["a"]), pm.Potential("extra", -((x["h"] - mu[0]) ** 2))),
        "(?s)Potential 'extra'.*CustomDist",
    ),
    "potential on y": (lambda x, y, mu: (normal(mu[y], x["a"]), pm.Potential("extra", -mu[y])), "Potential 'extra'"),
    "potential on a latent": (
        lambda x, y, mu: (normal(mu[y] + (z := pm.Normal("z", dims="row")), x["a"]), pm.Potential("extra", z.sum())),
        "Potential 'extra'",
    ),
    "mean of a latent": (lambda x, y, mu: normal(mu[y] + pm.Normal("z", dims="row").mean(), x["a"]), "across rows"),
    "improper latent": (lambda x, y, mu: normal(mu[y] + pm.Flat("z", dims="row"), x["a"]), "'z' cannot be.*improper"),
    "prior from a latent": (
        lambda x, y, mu: normal(mu[y] + pm.Normal("b", pm.Normal("z", dims="row")[0]), x["a"]),
        "prior of 'b' depends",
    ),
    "mean of a covariate": (
        lambda x, y, mu: normal(mu[y] + x["h"] - x["h"].mean(), x["a"]),
        "(?s)across rows.*x.train",
    ),
    "mean of itself": (lambda x, y, mu: normal(mu[y] + x["a"].mean(), x["a"]), "(?s)across rows.*x.train"),
    "zero slope on a sum": (lambda x, y, mu: normal(mu[y] + pm.Normal("b") * pt.cumsum(x["h"]), x["a"]), "across rows"),
    "large sum": (lambda x, y, mu: normal(mu[y] + ((x["h"] * 0 + 1).sum() > 25), x["a"]), "across rows"),
    "mean of y": (lambda x, y, mu: normal(mu[y] + y.mean(), x["a"]), "across rows"),
    "count of rows": (lambda x, y, mu: normal(mu[y] / x["a"].shape[0], x["a"]), "across rows"),
    "training column": (lambda x, y, mu: normal(mu[y] + x.train["h"].values, x["a"]), "across rows"),
    "size of a column": (lambda x, y, mu: normal(mu[y], pt.abs(x["h"])), "(?s)bare column.*uses abs.*LogNormal"),
    "subset": (lambda x, y, mu: normal(mu[0], x["a"][pt.eq(y, 0)]), "bare column"),
    "subset by ==": (lambda x, y, mu: normal(mu[0], x["a"][y == 0]), "pm.math.eq"),
    "switch by ==": (lambda x, y, mu: normal(mu[y] + pt.switch(y == 1, x["h"], 0), x["a"]), "pm.math.eq"),
    "x.train": (lambda x, y, mu: normal(mu[y], x.train["a"]), "bare column"),
    "no y": (lambda x, y, mu: normal(mu[0], x["a"]), r"(?s)ignores y.*mu\[y\]"),
    "only the shape of y": (lambda x, y, mu: pm.Normal("o", mu[0], observed=x["a"], shape=y.shape), "ignores y"),
    "twice": (lambda x, y, mu: (normal(mu[y], x["a"]), pm.Normal("o", mu[y], observed=x["a"])), "observed twice"),
    "cycle": (lambda x, y, mu: (normal(mu[y] + x["h"], x["a"]), pm.Normal("o", x["a"], observed=x["h"])), "its own"),
    "nothing observed": (lambda x, y, mu: None, "observes no column"),
    "discrete": (lambda x, y, mu: normal(mu[y] + pm.Bernoulli("b", 0.5), x["a"]), "'b' is a discrete"),
    "unnamed randomness": (lambda x, y, mu: normal(mu[y] + pm.Normal.dist(), x["a"]), "random value"),
    "absent column": (lambda x, y, mu: normal(mu[y], x["b"]), "'b' is not in the table.*'a', 'h'"),
    "target": (lambda x, y, mu: normal(mu[y], x["state"]), "reads the target"),
    "fractional count": (lambda x, y, mu: pm.Poisson("o", pt.exp(mu[y]), observed=x["a"]), "whole numbers"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_function_is_refused(fault, fit_on_prior_draws):
    likelihood, message = WRONG[fault]
    with pytest.raises(bp.InputError, match=message):
        fit_on_prior_draws(bp.density(lambda x, y: likelihood(x, y, pm.Normal("mu", dims="label"))), ROWS, "state")


def test_priors_may_summarise_columns_and_have_potentials(fit_on_prior_draws):
    @bp.density
    def allowed(x, y):
        mu = pm.Normal("mu", x["a"].mean(), x.train.groupby("state")["h"].std().max(), dims="label")
        pm.Potential("ordered", -pt.softplus(mu[0] - mu[1]))
        normal(mu[y], x["a"])

    fit = fit_on_prior_draws(allowed, ROWS, "state")
    assert (fit.features, fit.covariates) == (("a",), ())


def test_a_missing_covariate_in_training_names_the_column(fit_on_prior_draws):
    regression = bp.density(lambda x, y: normal(pm.Normal("mu", dims="label")[y] * x["h"], x["a"]))
    with pytest.raises(bp.InputError, match="'h' is missing in 1 rows"):
        fit_on_prior_draws(regression, ROWS.assign(h=ROWS["h"].mask(ROWS.index == 4)), "state")
    with pytest.raises(bp.InputError, match="'h' is infinite"):
        fit_on_prior_draws(regression, ROWS.assign(h=np.inf), "state")


def editable(prior_sd=1.0, nu=4, column="a", name="mu", slope=1.0):
    @bp.density
    def model(x, y):
        mu = pm.Normal(name, 0, prior_sd, dims="label")
        pm.StudentT("obs", nu=nu, mu=slope * mu[y], sigma=1, observed=x[column])

    return model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_loading_needs_the_same_function(fit_on_prior_draws, tmp_path):
    path = tmp_path / "fit.nc"
    fit_on_prior_draws(editable(), ROWS, "state").save(path)
    assert bp.load(path, density=editable()).features == ("a",)
    with pytest.raises(bp.InputError, match="density=model"):
        bp.load(path)
    for edit in ({"prior_sd": 1.001}, {"nu": 5}, {"column": "h"}, {"name": "centre"}, {"slope": -1.0}):
        with pytest.raises(bp.InputError, match="not the one that this fit was sampled from"):
            bp.load(path, density=editable(**edit))


@pytest.mark.parametrize(
    ("read", "error", "words"),
    [
        (lambda x: x["when"], bp.InputError, "'when' holds datetime64"),
        (lambda x: x.train["when"].dt.year, bp.InputError, "'when' holds datetime64"),
        (lambda x: x.train[["when", "a"]]["when"].dt.year, bp.InputError, "'when' holds datetime64"),
        (lambda x: x.train.dropna(subset=["when"]), bp.InputError, "'when' holds datetime64"),
        (lambda x: x.train.dropna(subset=["typo"]), KeyError, "typo"),
    ],
)
def test_a_faulty_column_is_named_however_it_is_read(read, error, words):
    @bp.density
    def model(x, y):
        read(x)
        pm.Normal("a", pm.Normal("mu", dims="label")[y], observed=x["a"])

    rows = pd.DataFrame({"a": [0.1, 1.2], "broken": [np.inf, 1], "when": pd.to_datetime(["2020", "2021"]), "y": [0, 1]})
    with pytest.raises(error, match=words):
        bp.fit(model, rows, "y")


@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_a_fit_is_not_fitted_again_under_an_edited_constant(fit_on_prior_draws, tmp_path):
    prior = {"sd": 0.1}

    @bp.density
    def model(x, y):
        normal(pm.Normal("mu", 0, prior["sd"], dims="label")[y], x["a"])

    fit = fit_on_prior_draws(model, ROWS, "state")
    prior["sd"] = 10
    with pytest.raises(bp.InputError, match="differs in 'mu'"):
        fit.update(ROWS.assign(a=ROWS["a"] + 1))
    with pytest.raises(bp.InputError, match="differs in 'mu'"):
        bp.report(fit, bp.MinError(), ROWS, tmp_path / "report.html", folds=2)
