import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesppl as bp

SCALE = np.array([[1.0, 0.5], [0.5, 2.0]])
ROWS = pd.DataFrame({"u": [0.3, 1.0, np.nan], "v": [1.0, np.nan, np.nan]})


@pytest.fixture(scope="module")
def fit():
    distributions = {
        "joint": pm.MvNormal.dist([0, 1], SCALE),
        "heavy": pm.MvStudentT.dist(nu=3, mu=[0, 1], scale=SCALE),
        "parts": [pm.Gamma.dist(2, np.float64(3)), pm.NormalMixture.dist([0.3, 0.7], [0, 2], [1, 1])],
    }
    return bp.known(distributions, ["u", "v"])


def test_log_densities_and_marginals_match_scipy(fit):
    gamma = stats.gamma(2, scale=1 / 3)
    expected = [
        [
            stats.multivariate_t([0, 1], SCALE, 3).logpdf([0.3, 1]),
            stats.multivariate_normal([0, 1], SCALE).logpdf([0.3, 1]),
            gamma.logpdf(0.3) + stats.norm.logpdf(1),
        ],
        [stats.t.logpdf(1, 3), stats.norm.logpdf(1), gamma.logpdf(1)],
        [0, 0, 0],
    ]
    np.testing.assert_allclose(fit.predict(ROWS).log_density, expected)


def test_known_parameters_leave_no_doubt(fit):
    prediction = fit.predict(ROWS)
    table = bp.MinError().decide(prediction).to_pandas()
    assert table[["stability", "regret"]].to_numpy().tolist() == [[1, 0]] * 3
    np.testing.assert_allclose(prediction.interval().sel(ci_bound="upper"), prediction.proba)


@pytest.mark.slow
def test_saving_keeps_the_distributions(fit, tmp_path):
    fit.save(tmp_path / "known.nc")
    np.testing.assert_allclose(bp.load(tmp_path / "known.nc").predict(ROWS).proba, fit.predict(ROWS).proba, rtol=1e-14)
    bp.known(dict.fromkeys("ab", pm.Truncated.dist(pm.Gamma.dist(2, 1), 0, 2)), "u").save(tmp_path / "known.nc")
    with pytest.raises(bp.InputError, match="holds no code"):
        bp.load(tmp_path / "known.nc")


def test_simulated_typicality_matches_the_tail():
    fit, x = bp.known({0: pm.Exponential.dist(1), 1: pm.Exponential.dist(2)}, "x"), np.array([0.1, 1, 3, 15, -1])
    typicality = fit.predict({"x": x}).typicality.values
    np.testing.assert_allclose(typicality[:3], np.exp(-x[:3]), atol=4 * np.sqrt(0.25 / 20_000))
    assert 0 == typicality[4] < typicality[3] < 1e-5


def test_weights_of_evidence_are_changes_in_log_odds():
    fit = bp.known({"a": pm.Bernoulli.dist([0.8, 0.3]), "b": pm.Bernoulli.dist([0.5, 0.6])}, ["u", "v"])
    weights = fit.explain({"u": [1, 0], "v": [1, None]})
    np.testing.assert_allclose(weights.sel(label="a"), np.log([[0.8 / 0.5, 0.3 / 0.6], [0.2 / 0.5, 1]]))
    np.testing.assert_allclose(weights.sel(label="b"), -weights.sel(label="a"))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda: pm.Normal.dist([0, 1]), "describes 2 columns"),
        (lambda: pm.Poisson.dist(1), "discrete under one label"),
        (lambda: pm.Normal.dist(0, -1), "invalid parameter"),
        (lambda: pm.Normal.dist(pm.Normal.dist()), "random parameter"),
        (lambda: stats.norm(), "PyMC distribution"),
    ],
)
def test_bad_distributions_are_named(second, message):
    with pytest.raises(bp.InputError, match=message):
        bp.known({"a": pm.Normal.dist(), "b": second()}, ["x"])


@pytest.mark.parametrize("shares", [(0.7, 0.29, 0.01), (0.0, 0.5, 0.5)])
def test_estimated_shares_are_the_fixed_point_of_em(shares):
    fit = bp.known({k: pm.Normal.dist(1.5 * k, 1) for k in range(3)}, "x")
    rng = np.random.default_rng(0)
    x = rng.normal(1.5 * rng.choice(3, 300, p=shares))
    likelihood, expected = stats.norm.pdf(x[:, None], 1.5 * np.arange(3)), np.full(3, 1 / 3)
    for _ in range(3000):
        expected = (expected * (likelihood.T @ (1 / (likelihood @ expected))) + 1) / 303
    estimate = fit.estimate_class_prior({"x": x})
    np.testing.assert_allclose(estimate.value, expected, atol=1e-6)
