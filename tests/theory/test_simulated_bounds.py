import numpy as np
import pytest
from scipy import optimize

import bayesppl as bp

BOUNDS = pytest.mark.parametrize("bound", [bp.chernoff_bound, bp.bhattacharyya_bound])


@pytest.fixture(scope="module")
def exponentials():
    import pymc as pm

    return bp.known({"a": pm.Exponential.dist(1), "b": pm.Exponential.dist(3)}, ["x"])


def near(result, expected):
    return result.values == pytest.approx(expected, abs=4 * result.attrs["standard_error"])


@pytest.mark.slow
def test_exponentials_of_rates_one_and_three(exponentials):
    best = optimize.minimize_scalar(lambda s: 3 ** (1 - s) / (s + 3 * (1 - s)) / 2, bounds=(0, 1))
    chernoff, bhattacharyya = bp.chernoff_bound(exponentials), bp.bhattacharyya_bound(exponentials)
    assert set(bhattacharyya.attrs) == {"method", "standard_error", "rows"}
    # Each row's term is √(p q) / (p + q) = 1 / (2 cosh(log(p / q) / 2)), and each label has half of the rows.
    x = np.linspace(0, 30, 30_001)
    term, densities = 0.5 / np.cosh(x - np.log(3) / 2), [np.exp(-x), 3 * np.exp(-3 * x)]
    variance = np.mean([np.trapezoid(p * term**2, x) - np.trapezoid(p * term, x) ** 2 for p in densities])
    expected = np.sqrt(variance / bhattacharyya.attrs["rows"])
    assert bhattacharyya.attrs["standard_error"] == pytest.approx(expected, rel=0.01)
    assert near(bhattacharyya, 3**0.5 / 4)
    assert near(chernoff, best.fun)
    assert chernoff["s"].item() == chernoff.attrs["s"] == pytest.approx(best.x, abs=0.01)
    assert near(bp.bayes_error(exponentials), (1 - 3**-0.5 + 3**-1.5) / 2)


@pytest.mark.slow
@BOUNDS
@pytest.mark.parametrize(
    ("moments", "prior"),
    [
        ([([0], [[1]]), ([0], [[100]])], {"a": 0.5, "b": 0.5}),  # The likelihood ratio has no finite variance.
        ([([0], [[1]]), ([3], [[2]])], {"a": 0.99, "b": 0.01}),
        ([([-2], [[1]]), ([0], [[3]]), ([2], [[1]])], {"a": 0.2, "b": 0.5, "c": 0.3}),
    ],
)
def test_the_standard_error_is_that_of_repeated_simulations(known_gaussians, bound, moments, prior):
    fit, repeats = known_gaussians(*moments, class_prior=prior), 150
    runs = [bound(fit, method="simulation", rows=3000, seed=seed) for seed in range(repeats)]
    scores = (np.ravel(runs) - bound(fit).item()) / [run.attrs["standard_error"] for run in runs]
    assert abs(scores.mean()) < 3 / repeats**0.5
    assert scores.std() == pytest.approx(1, abs=3 / (2 * repeats) ** 0.5)


@BOUNDS
def test_the_standard_error_allows_for_an_overlap_that_no_row_met(known_gaussians, bound):
    fit = known_gaussians(([0], [[1]]), ([9], [[1]]))
    runs = [bound(fit, method="simulation", rows=200, seed=seed) for seed in range(20)]
    assert np.median(runs) < bound(fit).item() / 2
    assert all(near(run, bound(fit).item()) for run in runs)


@BOUNDS
@pytest.mark.parametrize("table", ["two_clouds", "survey"])
def test_each_draw_is_simulated_under_its_own_parameters(bound, table, request):
    rows = request.getfixturevalue(table).iloc[:25]
    fit = bp.fit(bp.NaiveBayes(), rows, rows.columns[-1], seed=0, chains=2, draws=5)
    exact, simulated = bound(fit), bound(fit, method="simulation", rows=6000)
    assert exact.std() > 10 * simulated.attrs["standard_error"]
    assert near(simulated, exact.values)
    assert set(simulated.coords) == set(exact.coords)
    assert np.shape(simulated.attrs.get("s")) == np.shape(exact.attrs.get("s"))


@pytest.mark.slow
def test_supports_that_differ_and_a_label_with_no_share():
    import pymc as pm

    parts = {"a": pm.Uniform.dist(0, 1), "b": pm.Uniform.dist(0, 4), "c": pm.Uniform.dist(5, 6), "d": pm.Normal.dist()}
    fit = bp.known(parts, ["x"], class_prior={"a": 0.4, "b": 0.4, "c": 0.2, "d": 0})
    assert near(bp.bhattacharyya_bound(fit, rows=40_000), 0.4 * 0.25**0.5)
    assert near(bp.chernoff_bound(fit, rows=40_000), 0.4 * 0.25)  # At s = 0, where it is the Bayes error.


@BOUNDS
def test_bad_options_are_refused(parabola, bound):
    for name, value in [("method", "normal"), ("rows", 1), ("seed", -1)]:
        with pytest.raises(bp.InputError, match=f"{name} is"):
            bound(parabola, **{name: value})
