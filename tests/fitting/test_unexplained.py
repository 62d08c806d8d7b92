"""`estimate_class_prior` warns when more has changed than the labels' shares, and seldom otherwise."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp

QUICK = {"seed": 0, "draws": 25, "progress": False}
WARNING = "No mixture of the labels explains these rows"


def readings(seed, prevalence=0.05, n=1000):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < prevalence
    return pd.DataFrame({"x": rng.normal(2 * ill), "ill": ill})


@pytest.mark.slow
@pytest.mark.parametrize("drift", [1, -1])
@pytest.mark.parametrize("known", [False, True])
def test_a_drifting_instrument(drift, known):
    fit = bp.fit(bp.Gaussian(), readings(0, n=4000), "ill", **QUICK)
    if known:
        fit = bp.known({False: pm.Normal.dist(0, 1), True: pm.Normal.dist(2, 1)}, "x")
    with pytest.warns(bp.DataWarning, match=f"{WARNING}, above all in 'x'"):
        fit.estimate_class_prior(readings(1)[["x"]] + drift)


def test_a_level_that_has_become_common():
    def table(seed, share):
        return readings(seed, 0.3).assign(ward=np.where(np.arange(1000) < 1000 * share, "east", "west"))

    with pytest.warns(bp.DataWarning, match="above all in 'ward'"):
        bp.fit(bp.NaiveBayes(), table(0, 0.3), "ill", **QUICK).estimate_class_prior(table(1, 0.6))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [np.positive, np.exp], ids=["right density", "wrong density"])
def test_new_shares_alone_seldom_warn(shape):
    runs, warned = 40, 0
    for seed in range(runs):
        train, new = (
            readings(2 * seed + at, share).assign(x=lambda rows: shape(rows["x"] / 2))
            for at, share in enumerate([0.1, 0.3])
        )
        fit = bp.fit(bp.Gaussian(), train, "ill", **QUICK)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit.estimate_class_prior(new)
        warned += any(WARNING in str(one.message) for one in caught)
    assert warned / runs <= 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)
