"""What the default prior makes of wide tables, and whether its intervals for a covariance cover."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import bayesppl as bp

DENSITIES = [*(bp.Gaussian(covariance=case) for case in ("shared", "diagonal", "spherical", "full")), bp.NaiveBayes()]


def wide(n_rows, width, seed, shift=0.0):
    y = np.arange(n_rows) % 2
    return np.random.default_rng(seed).normal(size=(n_rows, width)) + shift * y[:, None], y


def loss_on_new_rows(density, n_rows, width, shift=0.0):
    new, y = wide(1000, width, 1, shift)
    return log_loss(y, bp.fit(density, *wide(n_rows, width, 0, shift), correct=False).predict(new).proba)


@pytest.mark.slow
@pytest.mark.parametrize("density", DENSITIES, ids=repr)
def test_wide_noise_gives_little_confidence(density):
    assert loss_on_new_rows(density, 60, 500) < np.log(2) + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("density", DENSITIES, ids=repr)
def test_a_faint_signal_in_many_columns_is_still_found(density):
    assert loss_on_new_rows(density, 60, 500, shift=0.3) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("case", ["shared", "diagonal"])
def test_leave_one_out_on_wide_noise_is_what_new_rows_give(case):
    density = bp.Gaussian(covariance=case)
    estimate = bp.cross_validate(density, *wide(40, 200, 0), folds="loo", correct=False, progress=False).log_loss
    assert estimate.lower < loss_on_new_rows(density, 40, 200) < estimate.upper


def test_a_wide_fit_in_two_steps_or_in_other_units_is_the_same():
    (rows, y), density = wide(40, 100, 2, shift=0.1), bp.Gaussian(covariance="shared")
    expected, units = bp.fit(density, rows, y).predict(rows).proba, np.geomspace(0.01, 100, 100)
    table = pd.DataFrame(rows * units).add_prefix("x").assign(y=y)
    in_steps = bp.fit(density, table[:10], "y").update(table[10:])
    np.testing.assert_allclose(in_steps.predict(table).proba, expected, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("n_labels", "n_rows"), [(2, 100), (2, 2000), (5, 250)])
def test_intervals_for_the_covariances_of_alike_labels_cover(n_labels, n_rows):
    rng, y, covered = np.random.default_rng(3), np.arange(n_rows) % n_labels, []
    for _ in range(60):
        fit = bp.fit(bp.Gaussian(), rng.normal(size=(n_rows, 4)) + y[:, None], y, seed=1, draws=100, correct=False)
        lower, upper = np.quantile(fit.idata.posterior["covariance"], [0.05, 0.95], axis=(0, 1))
        covered.append(np.mean((lower < np.eye(4)) & (np.eye(4) < upper)))
    # Labels that are quite alike suit the prior better than most, so they may be covered somewhat more often.
    assert 0.9 - 3 * np.std(covered) / np.sqrt(60) < np.mean(covered) < 0.97
