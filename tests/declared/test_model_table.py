"""Models as PyMC analysts write them, each taken through the whole workflow, or refused with a rewrite.

A model's oracle is its log density under one draw `p` and one label `k`, from SciPy and dense sums.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import interpolate, special, stats

import bayesppl as bp

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning"),
]
SITES = ["s0", "s1", "s2", "s3", "s4"]
Z = np.linspace(-9, 9, 6001)[:, None]
KNOTS = np.r_[[-2.0] * 3, np.linspace(-2, 2, 4), [2.0] * 3]


def table(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return frame.assign(
        h=np.linspace(-2, 2, n),
        n=rng.poisson(3, n),
        trials=rng.integers(12, 20, n),
        age=np.linspace(0, 59, n),
        t=rng.exponential(size=n),
        cut=np.arange(n) % 3 == 0,
        site=np.resize(SITES, n),
        code=np.arange(n) % 5,
        rater=np.resize([*"uvw"], n),
        kind=np.arange(n) // 3 % 2,
    )


TRAIN = table(30, 0)


@dataclass
class Shape:
    function: Callable
    oracle: Callable
    #: Cells that replace those of the new rows.
    cells: dict = field(default_factory=dict)
    #: In nats.
    tolerance: float = 0.01


SHAPES = {}


def shape(oracle, tolerance=0.01, **cells):
    return lambda function: SHAPES.setdefault(function.__name__, Shape(function, oracle, cells, tolerance))


def over_z(log_likelihood, prior=stats.norm, grid=Z):
    return special.logsumexp(log_likelihood + prior.logpdf(grid), axis=0) + np.log(grid[1, 0] - grid[0, 0])


def means():
    return pm.Normal("mu", 0, 1, dims="label")


def scale(name="tau", about=1.0):
    return pm.LogNormal(name, np.log(about), 0.2)


def normal(cells, mean, *deviations):
    return stats.norm.logpdf(cells, mean, np.sqrt(sum(np.square(one) for one in deviations)))


def by_site(r, effects, known, new):
    """`known(effect)` in the rows of a training site, and `new` in the others."""
    codes = pd.Index(SITES).get_indexer(r.site)
    return np.where(codes >= 0, known(effects[codes]), new)


NEW_SITES = ["s1", "east", "s4", "west", "east", "s0"]


# Models with nothing to integrate out.


@shape(lambda p, k, r: normal(r.a, p.e[k, (r.age // 10).astype(int)], 1), 1e-9)
def computed_index(x, y):
    e = pm.Normal("e", 0, 1, shape=(2, 6))
    pm.Normal("a", e[y, (x["age"] // 10).astype("int64")], 1, observed=x["a"])


@shape(lambda p, k, r: stats.binom.logpmf(r.n, r.trials, p.share[k]), 1e-9)
def binomial(x, y):
    pm.Binomial("n", n=x["trials"], p=pm.Beta("share", 4, 9, dims="label")[y], observed=x["n"])


def hsgp_curve(p, h):
    """The basis of Solin and Särkkä on [−3, 3], weighted by the spectral density of the kernel."""
    omega = np.pi * np.arange(1, 9) / 6
    spectrum = np.sqrt(2 * np.pi) * p.ell * np.exp(-0.5 * (p.ell * omega) ** 2)
    return np.sin(np.outer(h + 3, omega)) / np.sqrt(3) @ (np.sqrt(spectrum) * p.f_hsgp_coeffs)


@shape(lambda p, k, r: normal(r.a, p.mu[k] + hsgp_curve(p, r.h), 1), 1e-9, h=np.linspace(-1, 0.5, 6))
def hsgp(x, y):
    gp = pm.gp.HSGP(m=[8], c=1.5, cov_func=pm.gp.cov.ExpQuad(1, ls=scale("ell")))
    pm.Normal("a", means()[y] + gp.prior("f", X=x["h"][:, None]), 1, observed=x["a"])


@shape(lambda p, k, r: normal(r.a, p.mu[k] + interpolate.BSpline(KNOTS, p.w, 3)(r.h), 1), 0.005)
def spline(x, y):
    grid = np.linspace(x.train["h"].min(), x.train["h"].max(), 200)
    basis = interpolate.BSpline.design_matrix(grid, KNOTS, 3).toarray()
    curve = pt.interp(x["h"], grid, basis @ pm.Normal("w", 0, 1, shape=6))
    pm.Normal("a", means()[y] + curve, 1, observed=x["a"])


def flagged_weibull(r, shape, scale):
    weibull = stats.weibull_min(shape, scale=scale)
    return np.where(r.cut, weibull.logsf(r.t), weibull.logpdf(r.t))


@shape(lambda p, k, r: flagged_weibull(r, p.tau, np.exp(p.mu[k])), 1e-9)
def censored_by_flag(x, y):
    upper = pm.math.switch(x["cut"], x["t"], np.inf)
    pm.Censored("t", pm.Weibull.dist(scale(), pm.math.exp(means()[y])), lower=None, upper=upper, observed=x["t"])


# A latent variable for each row.


@shape(lambda p, k, r: normal(r.a, p.mu[k], p.tau, 0.1), 1e-6)
def centred_latent_ten_times_the_noise(x, y):
    pm.Normal("a", pm.Normal("z", means()[y], scale(), shape=y.shape[0]), 0.1, observed=x["a"])


@shape(lambda p, k, r: over_z(stats.poisson.logpmf(r.n, np.exp(p.mu[k] + p.tau * Z))), n=[0, 1, 3, 30, 400, 2])
def poisson_lognormal(x, y):
    rate = pm.Deterministic("rate", pm.math.exp(means()[y] + scale(about=2) * pm.Normal("z", dims="row")))
    pm.Poisson("n", rate, observed=x["n"])


@shape(lambda p, k, r: stats.nbinom.logpmf(r.n, p.tau, p.tau / (p.tau + np.exp(p.mu[k]))), n=[0, 1, 3, 30, 90, 2])
def gamma_frailty(x, y):
    alpha = scale(about=0.5)
    frailty = pm.Gamma("frailty", alpha, alpha, shape=len(x.train))
    pm.Poisson("n", pm.math.exp(means()[y]) * frailty, observed=x["n"])


@shape(lambda p, k, r: over_z(flagged_weibull(r, 1.5, np.exp(p.mu[k] + p.tau * Z))))
def censored_frailty(x, y):
    life = pm.math.exp(means()[y] + scale() * pm.Normal("z", shape=len(x.train)))
    upper = pm.math.switch(x["cut"], x["t"], np.inf)
    pm.Censored("t", pm.Weibull.dist(1.5, life), lower=None, upper=upper, observed=x["t"])


@shape(lambda p, k, r: over_z(stats.t.logpdf(r.a, 3, p.mu[k] + Z**2, 0.1)), a=[-1, 0, 1, 2, 4, 9])
def two_narrow_peaks(x, y):
    pm.StudentT("a", nu=3, mu=means()[y] + pm.Normal("z", dims="row") ** 2, sigma=0.1, observed=x["a"])


@shape(
    lambda p, k, r: np.logaddexp(*(np.log(w) + normal(r.a, p.mu[k] + 3 * s, 1) for s, w in enumerate([0.7, 0.3]))), 1e-9
)
def bernoulli_regime(x, y):
    pm.Normal("a", means()[y] + 3 * pm.Bernoulli("regime", 0.3, dims="row"), 1, observed=x["a"])


@shape(lambda p, k, r: special.logsumexp(np.log(p.w[k])[:, None] + normal(r.a, p.m[:, None], p.tau, 0.2), axis=0))
def categorical_regime_with_a_latent(x, y):
    regime = pm.Categorical("regime", pm.Dirichlet("w", np.ones(3), shape=(2, 3))[y], dims="row")
    level = pm.Normal("level", pm.Normal("m", 0, 3, shape=3)[regime], scale(), dims="row")
    pm.Normal("a", level, 0.2, observed=x["a"])


@shape(lambda p, k, r: stats.poisson.logpmf(r.n, 0.2 * np.exp(3 + p.mu[k])), 1e-5, n=[0, 1, 3, 17, 30, 90])
def latent_count(x, y):
    present = pm.Poisson("present", pm.math.exp(3 + means()[y]), dims="row")
    pm.Binomial("n", present, 0.2, observed=x["n"])


@shape(lambda p, k, r: normal(r.a, p.mu[k], p.tau, 0.3) + normal(r.b, p.mu[k], p.tau, 0.3), 1e-6)
def latent_for_each_cell(x, y):
    pm.Normal("ab", means()[y][:, None] + scale() * pm.Normal("z", shape=(y.shape[0], 2)), 0.3, observed=x[["a", "b"]])


# New groups.


@shape(
    lambda p, k, r: by_site(r, p.u, lambda u: normal(r.a, p.mu[k] + u, 0.1), normal(r.a, p.mu[k], p.tau, 0.1)),
    1e-6,
    site=NEW_SITES,
)
def centred_sites(x, y):
    pm.Normal("a", means()[y] + pm.Normal("u", 0, scale(), dims="site_level")[x["site"]], 0.1, observed=x["a"])


@shape(lambda p, k, r: over_z(stats.poisson.logpmf(r.n, np.exp(p.mu[k] + p.tau * Z))), site="east")
def non_centred_sites_by_label(x, y):
    z = pm.Normal("z", shape=(2, x.train["site"].nunique()))
    effect = pm.Deterministic("effect", means()[:, None] + scale() * z)
    pm.Poisson("n", pm.math.exp(effect[y, x["site"]]), observed=x["n"])


CHOL = np.array([[1.0, 0.0], [0.6, 0.8]])


@shape(lambda p, k, r: normal(r.a, p.mu[k], p.tau * (1 + 0.6 * r.h), p.tau * 0.8 * r.h, 0.2), 1e-6, site="east")
def correlated_random_slopes(x, y):
    effects = pm.MvNormal("effects", np.zeros(2), chol=scale() * CHOL, shape=(5, 2))[x["site"]]
    pm.Normal("a", means()[y] + effects[:, 0] + effects[:, 1] * x["h"], 0.2, observed=x["a"])


@shape(lambda p, k, r: normal(r.a, p.mu[k], p.tau, p.rho, 0.5, 0.3), 1e-6, code=[5, 6, 7, 8, 9, 9], rater="new")
def crossed_groups_and_a_latent(x, y):
    site = scale() * pm.Normal("z", shape=5)[x["code"]]
    rater = pm.Normal("rater", 0, scale("rho"), dims="rater_level")[x["rater"]]
    pm.Normal("a", means()[y] + site + rater + pm.Normal("e", 0, 0.5, dims="row"), 0.3, observed=x["a"])


@shape(lambda p, k, r: np.log(p.alpha[k] / p.alpha[k].sum())[pd.Index([*"uvw"]).get_indexer(r.rater)], site="east")
def dirichlet_sites(x, y):
    alpha = pm.Gamma("alpha", 8, 4, dims=("label", "rater_level"))
    shares = pm.Dirichlet("shares", alpha, dims=("site_level", "label", "rater_level"))
    pm.Categorical("rater", shares[x["site"], y], observed=x["rater"])


# Missing cells that others are conditioned on.


@shape(lambda p, k, r: normal(r.b, 5 * p.mu[k], 5 * p.tau, 0.5), 1e-6, a=np.nan)
def missing_parent(x, y):
    a = pm.Normal("a", means()[y], scale(), observed=x["a"])
    pm.Normal("b", 5 * a, 0.5, observed=x["b"])


@shape(
    lambda p, k, r: (
        normal(r.b, p.mu[k], 1) + over_z(stats.poisson.logpmf(r.n, np.exp(p.mu[k] + 0.6 * (r.b - p.mu[k]) + 0.8 * Z)))
    ),
    a=np.nan,
)
def missing_part_of_a_vector(x, y):
    pm.MvNormal("ab", means()[y][:, None] * np.ones(2), chol=CHOL, observed=x[["a", "b"]])
    pm.Poisson("n", pm.math.exp(x["a"]), observed=x["n"])


@pytest.mark.parametrize("name", SHAPES)
def test_a_model_goes_through_the_whole_workflow(name, fit_on_prior_draws, tmp_path, caplog):
    case, rows = SHAPES[name], table(6, 1).assign(**SHAPES[name].cells)
    density = bp.density(case.function)
    fit = fit_on_prior_draws(density, TRAIN, "kind", draws=10)
    posterior = fit.idata.posterior
    assert all(len(TRAIN) not in draws.shape for draws in posterior.values())
    points = [SimpleNamespace(**{name: draws.values[0, at] for name, draws in posterior.items()}) for at in range(10)]
    cells = SimpleNamespace(**{column: rows[column].to_numpy() for column in rows})
    with np.errstate(all="ignore"):
        expected = np.array([[case.oracle(point, k, cells) for k in range(2)] for point in points]).transpose(0, 2, 1)

    fit.save(tmp_path / "fit.nc")
    loaded = bp.load(tmp_path / "fit.nc", density=density)
    prediction = loaded.predict(rows)
    mean = special.logsumexp(expected, axis=0) - np.log(10)
    np.testing.assert_allclose(prediction.log_density, mean, atol=case.tolerance, rtol=1e-12)
    # BLAS adds up a product in another order for one row than for several.
    np.testing.assert_array_max_ulp(loaded.predict(rows[3:4]).log_density, prediction.log_density[3:4], 2)
    by_draw = loaded.to_arviz(rows).log_likelihood["features"].values[0]
    np.testing.assert_allclose(by_draw, expected[:, range(6), rows["kind"]], atol=case.tolerance, rtol=1e-9)
    lower, upper = prediction.interval(0.9).values.T
    assert ((lower >= 0) & (lower <= upper) & (upper <= 1)).all()
    assert ((prediction.typicality >= 0) & (prediction.typicality <= 1)).all()

    # Under its own density, a simulated row's P(label | x) is calibrated: the residuals are centred, and say nothing.
    simulated = loaded.simulate(150, seed=0)
    proba = loaded.predict(simulated).proba.values[:, 1]
    for weight in (1, proba - 0.5):
        error = np.sqrt(np.sum(weight**2 * proba * (1 - proba)))
        assert abs(np.sum(weight * (simulated["kind"] - proba))) <= 4 * error + 1e-9
    assert not caplog.records  # PyTensor logs a failed rewrite, and goes on.


def observed(x, y, term):
    pm.Normal("a", means()[y] + term, 1, observed=x["a"])


def centred(effects):
    return effects - effects.mean()


REFUSED = {
    "random walk over rows": (
        lambda x, y: observed(x, y, pm.GaussianRandomWalk("z", init_dist=pm.Normal.dist(), dims="row")),
        "(?s)ties the rows together.*HSGP",
    ),
    "exact process": (
        lambda x, y: observed(x, y, pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1)).prior("f", x[["h"]])),
        "(?s)across rows.*HSGP",
    ),
    "basis of the training rows": (
        lambda x, y: observed(x, y, np.vander(x.train["h"], 3) @ pm.Normal("w", shape=3)),
        "(?s)across rows.*interp",
    ),
    "SciPy on a column": (
        lambda x, y: observed(x, y, interpolate.BSpline.design_matrix(x["h"], KNOTS, 3)),
        "(?s)symbolic.*interp",
    ),
    "censoring by a potential": (
        lambda x, y: (observed(x, y, 0), pm.Potential("cut", -x["cut"] * x["t"])),
        "(?s)Potential 'cut'.*pm.Censored",
    ),
    "discrete effect": (
        lambda x, y: observed(x, y, pm.Bernoulli("on", 0.5, dims="site_level")[x["site"]]),
        "(?s)discrete parameter.*pm.Beta",
    ),
    "seven dimensions": (
        lambda x, y: observed(x, y, pm.Normal("z", shape=(y.shape[0], 7)).sum(axis=1)),
        "(?s)7 continuous dimensions.*limit of 6.*MvNormal",
    ),
    "effects that sum to zero": (
        lambda x, y: observed(x, y, pm.ZeroSumNormal("u", dims="site_level")[x["site"]]),
        "(?s)ties the levels of 'u'.*pm.Normal",
    ),
    "effects less their mean": (
        lambda x, y: observed(x, y, centred(pm.Normal("u", dims="site_level"))[x["site"]]),
        "(?s)lets one depend on another.*pm.Normal",
    ),
    "a trait of each training site": (
        lambda x, y: observed(x, y, pm.Normal("u", np.arange(5), dims="site_level")[x["site"]]),
        "(?s)treats the levels of 'u' differently.*trait",
    ),
    "a site picked out by its code": (
        lambda x, y: observed(x, y, pm.Normal("u", dims="site_level")[x["site"]] + pm.math.eq(x["site"], 3)),
        "(?s)treats the levels of 'u' differently.*trait",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_gives_a_new_row_no_density_is_refused_with_a_rewrite(name, fit_on_prior_draws):
    function, message = REFUSED[name]
    with pytest.raises(bp.InputError, match=message):
        fit_on_prior_draws(bp.density(function), TRAIN, "kind").predict(table(6, 1).assign(site="east"))
