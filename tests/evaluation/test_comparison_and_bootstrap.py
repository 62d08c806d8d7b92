import numpy as np
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

import bayesppl as bp


def test_densities_share_their_folds_and_differences_are_paired(two_clouds):
    densities = {"full": bp.Gaussian(), "shared": bp.Gaussian(covariance="shared"), "tan": bp.TAN()}
    comparison = bp.compare(densities, two_clouds, "state", seed=3)
    alone = {name: bp.cross_validate(density, two_clouds, "state", seed=3) for name, density in densities.items()}
    assert comparison.evaluations["tan"].risk == alone["tan"].risk
    assert alone[comparison.best].risk.value == min(result.risk.value for result in alone.values())
    table = comparison.to_pandas()
    assert table["risk_difference"].to_numpy() == pytest.approx(table["risk"] - table["risk"].min())
    gaps = alone["tan"].to_pandas()["loss"] - alone["full"].to_pandas()["loss"]
    expected = (gaps.mean(), *stats.norm.interval(0.9, gaps.mean(), stats.sem(gaps)))
    assert comparison.difference("tan", "full") == pytest.approx(expected, abs=0.15 * stats.sem(gaps))
    _, lower, upper = comparison.difference("shared", "full", figure="log_loss")
    assert upper - lower < (alone["full"].log_loss.upper - alone["full"].log_loss.lower) / 3
    assert "3 densities" in repr(comparison)


def test_a_difference_is_of_the_two_figures_even_where_they_cover_other_rows(two_clouds):
    densities = [bp.Gaussian(), bp.Gaussian(covariance="spherical"), bp.TAN()]
    comparison = bp.compare(densities, two_clouds, "state", bp.Reject(min_proba=0.8))
    first, _, last = comparison.evaluations
    assert last == "tan"
    expected = comparison.evaluations[first].error.value - comparison.evaluations[last].error.value
    assert comparison.difference(first, last, figure="error").value == pytest.approx(expected)
    with pytest.raises(bp.InputError, match="at least two"):
        bp.compare(bp.Gaussian(), two_clouds, "state")


def test_the_bootstrap_matches_its_definition_worked_with_scikit_learn(two_clouds):
    x, y = two_clouds[["u", "v"]].to_numpy()[:60], two_clouds["state"].to_numpy(str)[:60]
    found = bp.bootstrap_error(bp.Gaussian(covariance="diagonal"), x, y, replicates=30, estimate="mle", seed=5)
    rng, wrong = np.random.default_rng(5), np.empty((30, 60))
    for replicate in wrong:
        resample = rng.integers(60, size=60)
        replicate[:] = GaussianNB(var_smoothing=0).fit(x[resample], y[resample]).predict(x) != y
        replicate[resample] = np.nan
    given = GaussianNB(var_smoothing=0).fit(x, y).predict(x)
    apparent, left_out, shuffled = (given != y).mean(), np.nanmean(wrong, axis=0).mean(), (given != y[:, None]).mean()
    rate = (left_out - apparent) / (shuffled - apparent)
    plain = 0.368 * apparent + 0.632 * left_out
    assert float(found) == pytest.approx(plain + (left_out - apparent) * 0.368 * 0.632 * rate / (1 - 0.368 * rate))


def test_the_bootstrap_sees_through_a_density_that_memorises_noise():
    x = np.random.default_rng(0).normal(size=(200, 3))
    found = bp.bootstrap_error(bp.Parzen(bandwidth=0.01), x, np.arange(200) % 2, replicates=20, correct=False)
    assert found.attrs["apparent"] == 0
    assert float(found) == pytest.approx(0.5, abs=0.11)  # Three standard errors; plain .632 would give 0.32.
