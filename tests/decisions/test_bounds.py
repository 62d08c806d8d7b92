import itertools

import numpy as np
import pytest
from scipy import stats

from bayesppl.data import Design
from bayesppl.decisions.bounds import chance_of_mean_above, exact_rate


def by_race(limit, shares):
    """The chance that the exponential waits of the shares above the limit outlast those of the shares below it."""
    scales = np.append(shares, 1) - limit
    above, below = scales[scales > 0], -scales[scales < 0]
    chance = np.zeros((len(above) + 1, len(below) + 1))
    chance[:-1, -1] = 1
    for (i, a), (j, b) in itertools.product(list(enumerate(above))[::-1], list(enumerate(below))[::-1]):
        chance[i, j] = (a * chance[i, j + 1] + b * chance[i + 1, j]) / (a + b)
    return chance[0, 0]


@pytest.mark.parametrize("n", [1, 2, 5, 30, 150])
def test_the_integral_matches_an_exact_recursion(n):
    rng = np.random.default_rng(n)
    for _ in range(10):
        shares = rng.beta(*10 ** rng.uniform(-1, 1, 2), n).round(rng.choice([1, 5]))
        limit = min(0.99, shares.mean() + rng.uniform(0.001, 0.1))
        assert chance_of_mean_above(limit, shares) == pytest.approx(by_race(limit, shares), abs=1e-7)


@pytest.mark.parametrize("middle", [0.1, 0.25, 0.6])
def test_the_bound_fails_no_more_often_than_it_says_in_any_population_of_three_shares(middle):
    n, limit, points = 14, 0.3, np.array([0, middle, 1])
    samples = np.array([(n - a - b, a, b) for a in range(n + 1) for b in range(n + 1 - a)])
    p_values = np.array([chance_of_mean_above(limit, points.repeat(counts)) for counts in samples])
    for of_middle in np.linspace(0, min(limit / middle, (1 - limit) / (1 - middle)), 20, endpoint=False):
        of_one = limit - middle * of_middle
        chances = stats.multinomial.pmf(samples, n, [1 - of_middle - of_one, of_middle, of_one])
        for delta in (0.01, 0.05, 0.2):
            assert chances[p_values <= delta].sum() <= delta


@pytest.mark.parametrize("hits", [0, 3, 12])
def test_a_rate_counts_weights_in_full_and_subjects_once(hits):
    happened, sizes = np.arange(12) < hits, np.arange(1, 13)
    weighted = exact_rate(happened, Design(frequencies=sizes.astype(float)))
    assert weighted[1:] == pytest.approx(stats.binomtest(sizes[:hits].sum(), sizes.sum()).proportion_ci(0.9))
    grouped = exact_rate(happened.repeat(sizes), Design(groups=np.arange(12).repeat(sizes)))
    assert grouped == pytest.approx((hits / 12, *stats.binomtest(hits, 12).proportion_ci(0.9)))


def test_subjects_that_agree_narrow_the_interval():
    groups = np.arange(40).repeat(10)
    alike, apart = (exact_rate(happened, Design(groups)) for happened in (np.arange(400) % 10 < 3, groups < 12))
    assert apart.lower < alike.lower < 0.3 < alike.upper < apart.upper
