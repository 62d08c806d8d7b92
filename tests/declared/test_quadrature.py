"""The integration rules against closed forms, on integrands that are narrow, skewed, kinked, cut off or two-peaked."""

import numpy as np
import pytest
from scipy import special, stats

from bayesppl.densities.declared.quadrature import ACCURACY, CONTINUOUS, INTEGERS, Effort, LogIntegral, integrate

X = np.linspace(-4, 4, 41)


def integral(log_likelihood, supports, effort=Effort.QUICK):
    """For each x, under standard normal priors on the continuous coordinates."""

    def f(problems, u):
        prior = stats.norm.logpdf(u[..., np.equal(supports, CONTINUOUS)]).sum(axis=2)
        return LogIntegral(prior + log_likelihood(X[problems, None], u))

    return integrate(f, np.arange(len(X)), supports, effort)


def laplace_plus_normal(b):
    sides = [0.5 / b**2 + sign * X / b + special.log_ndtr(-1 / b - sign * X) for sign in (1, -1)]
    return np.logaddexp(*sides) - np.log(2 * b)


@pytest.mark.parametrize("noise", [1, 0.1, 0.001])
@pytest.mark.parametrize("d", range(1, 7))
def test_normal_noise_is_exact_at_any_scale(d, noise):
    found = integral(lambda x, u: stats.norm.logpdf(x, u.sum(axis=2), noise), [CONTINUOUS] * d)
    np.testing.assert_allclose(found.value, stats.norm.logpdf(X, 0, np.sqrt(d + noise**2)), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        (stats.cauchy(0, 0.1), np.log(special.voigt_profile(X, 1, 0.1))),
        (stats.laplace(0, 0.1), laplace_plus_normal(0.1)),
        (stats.expon(0, 0.1), stats.exponnorm.logpdf(X, 0.1)),
        (stats.uniform(-0.1, 0.2), np.log((stats.norm.cdf(X + 0.1) - stats.norm.cdf(X - 0.1)) / 0.2)),
    ],
    ids=["heavy tails", "kink", "jump", "two jumps"],
)
@pytest.mark.parametrize("d", [1, 2])
def test_awkward_noise_is_within_the_promise_or_says_that_it_is_not(noise, expected, d):
    found = integral(lambda x, u: noise.logpdf(x - u.sum(axis=2) / np.sqrt(d)), [CONTINUOUS] * d, Effort.THOROUGH)
    wrong = np.abs(found.value - expected) > ACCURACY
    assert not (wrong & (found.error <= ACCURACY)).any()
    assert not wrong.any() or (d == 2 and np.isfinite(noise.support()).any())


@pytest.mark.slow
@pytest.mark.parametrize("d", [3, 5])
def test_a_skewed_integrand_in_many_dimensions(d):
    found = integral(lambda x, u: special.log_ndtr(x + 3 * u.sum(axis=2) / np.sqrt(d)), [CONTINUOUS] * d)
    np.testing.assert_allclose(found.value, special.log_ndtr(X / np.sqrt(10)), atol=ACCURACY)


def test_discrete_and_continuous_coordinates_nest():
    def log_likelihood(x, u):
        regime, count = u[..., 1], u[..., 2]
        return stats.poisson.logpmf(count, 20) - np.log(2) + stats.norm.logpdf(x, u[..., 0] + regime + count / 10, 0.1)

    regime, count = np.indices((2, 100)).reshape(2, -1, 1)
    terms = stats.poisson.logpmf(count, 20) - np.log(2) + stats.norm.logpdf(X, regime + count / 10, np.sqrt(1.01))
    found = integral(log_likelihood, [CONTINUOUS, 2, INTEGERS])
    np.testing.assert_allclose(found.value, special.logsumexp(terms, axis=0), atol=1e-5)


def test_an_impossible_row_is_told_from_an_undefined_one():
    found = integral(lambda x, u: np.where(x < 0, -np.inf, np.nan) + 0 * u[..., 0], [CONTINUOUS])
    np.testing.assert_array_equal(found.value, np.where(X < 0, -np.inf, np.nan))
