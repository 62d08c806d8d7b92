"""The pool's weights and their uncertainty, against scores whose right weights are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special

from bayesppl.densities.ensemble.pool import HeldOutRows, Pool


def pooled(scores, y, presence):
    return Pool.of(scores, HeldOutRows(y, presence, np.ones(len(y)), np.arange(len(y)), np.zeros(scores.shape[1:])))


def evidence(n, rng):
    """Labels, and the exact log likelihoods of two independent normal columns, as (column, row, label)."""
    y = rng.integers(2, size=n)
    return y, -np.square(rng.normal(y, size=(2, n))[..., None] - np.arange(2)) / 2


def test_it_undoes_overconfidence_and_bias_and_ignores_noise():
    rng = np.random.default_rng(0)
    y, (first, second) = evidence(20_000, rng)
    scores = np.stack([4 * first, second / 2 + [0, 0.25], rng.normal(size=first.shape)])
    pool = pooled(scores, y, np.ones(len(y)))
    error = np.sqrt(np.diag(np.linalg.inv(pool.precision)))[:3]
    assert (np.abs(pool.weights - [0.25, 2, 0]) < 4 * error + 0.01).all()
    found = np.exp(pool.log_proba(pool.terms(scores, np.ones(len(y))), np.ones(len(y))))
    assert np.abs(found - special.softmax(first + second, axis=1)).mean() < 0.015


def test_the_weights_intervals_cover():
    rng, covered = np.random.default_rng(1), []
    for _ in range(60):
        y, scores = evidence(400, rng)
        drawn = pooled(scores, y, np.ones(400)).draws(400, rng)[:, :2]
        assert (drawn >= 0).all()
        lower, upper = np.quantile(drawn, [0.1, 0.9], axis=0)
        covered += list((lower < 1) & (upper > 1))
    assert np.mean(covered) == pytest.approx(0.8, abs=3.5 * np.sqrt(0.16 / 120))


def test_few_separable_rows_do_not_buy_certainty():
    def doubt(n):
        y = np.arange(n) % 2
        scores, presence = 50.0 * np.eye(2)[y][None], np.ones(n)
        pool = pooled(scores, y, presence)
        return np.exp(pool.log_proba(pool.terms(scores, presence), presence)[0, 1])

    assert doubt(6) > 1e-3 > doubt(600)


@given(arrays(float, (3, 12, 3), elements=st.floats(-1e12, 1e3) | st.just(-np.inf)), st.sampled_from([0.0, 0.3, 1.0]))
def test_any_scores_give_probabilities(scores, share):
    presence = np.where(np.arange(12) < 4, share, 1.0)
    pool = pooled(scores, np.arange(12) % 3, presence)
    assert (pool.weights > 0).all()
    np.testing.assert_allclose(np.exp(pool.log_proba(pool.terms(scores, presence), presence)).sum(axis=1), 1)
