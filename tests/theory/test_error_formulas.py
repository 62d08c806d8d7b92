import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import bayesppl as bp
from bayesppl.theory.error_formulas import enumerated_error, quadratic_form_error
from bayesppl.theory.parameters import GaussianPair

FORMULAS = (bp.bayes_error, bp.chernoff_bound, bp.bhattacharyya_bound)


def test_the_parabola(parabola):
    error, chernoff, bhattacharyya = (formula(parabola) for formula in FORMULAS)
    assert error.sizes == {"chain": 1, "draw": 1}
    assert error.attrs == {"method": "quadratic form inversion"}
    assert [error.item(), chernoff.item(), bhattacharyya.item()] == pytest.approx(
        [0.00207316, 0.00818992, 0.00819100], abs=5e-9
    )


def test_eight_dimensions(known_gaussians):
    origin = (np.zeros(8), np.eye(8))
    shifted = known_gaussians(origin, (2.56 * np.eye(8)[0], np.eye(8)))
    assert [formula(shifted).item() for formula in FORMULAS] == pytest.approx([0.1002726, 0.220392, 0.220392], abs=5e-7)
    assert bp.bayes_error(shifted).attrs["method"] == "Mahalanobis distance"
    wider = known_gaussians(origin, (np.zeros(8), 4 * np.eye(8)))
    assert [formula(wider).item() for formula in FORMULAS] == pytest.approx([0.0900133, 0.196037, 0.2048], abs=5e-7)
    # ∫ p(x | a)ˢ p(x | b)¹⁻ˢ = (4ˢ / (1 + 3s))⁴, which is least where log 4 = 3 / (1 + 3s).
    assert bp.chernoff_bound(wider).attrs["s"] == pytest.approx(1 / np.log(4) - 1 / 3)


def error_on_a_line(shift, ratio, first, second):
    """∫ min(first · N(shift, ratio), second · N(0, 1)), from the two points where they cross."""
    a, b, c = (1 - 1 / ratio) / 2, shift / ratio, np.log(first / second) - (shift**2 / ratio + np.log(ratio)) / 2
    if b * b <= 4 * a * c:
        return second if a > 0 else first
    q = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
    roots = np.sort([q / a, c / q])
    (wide, outer), (narrow, inner) = [(first, (roots - shift) / ratio**0.5), (second, roots)][:: 1 if a > 0 else -1]
    between = abs(np.diff(stats.norm.cdf(outer if outer[0] < 0 else -outer))[0])
    return wide * between + narrow * (stats.norm.cdf(inner[0]) + stats.norm.sf(inner[1]))


def test_inversion_in_one_dimension_keeps_its_digits_for_nearly_equal_variances_and_tiny_errors():
    rng = np.random.default_rng(0)
    shift = 10 ** rng.uniform(-4, 1.3, 500) * (rng.random(500) > 0.1)
    ratio = np.exp(rng.choice([-1, 1], 500) * 10 ** rng.uniform(-8, 1.2, 500))
    first = 1 / (1 + np.exp(rng.choice([0, 1, 5], 500) * rng.normal(size=500)))
    prior = np.column_stack([first, 1 - first])
    found = quadratic_form_error(GaussianPair(shift[:, None], ratio[:, None]), np.log(prior))
    expected = [error_on_a_line(*case) for case in zip(shift, ratio, *prior.T, strict=True)]
    assert min(expected) < 1e-12
    assert found == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("shift", "ratio"),
    [((0, 0), (1, 3)), ((0, 0), (0.2, 5)), ((1e-3, 1), (1 + 1e-8, 0.1)), ((2, 0), (1, 50)), ((0.5, 3), (1.01, 0.99))],
)
def test_inversion_in_two_dimensions_matches_quadrature(shift, ratio):
    def across(x):
        first = 0.3 * stats.norm.pdf(x, shift[0], ratio[0] ** 0.5)
        return error_on_a_line(shift[1], ratio[1], first, 0.7 * stats.norm.pdf(x))

    found = quadratic_form_error(GaussianPair(np.array([shift], float), np.array([ratio], float)), np.log([[0.3, 0.7]]))
    assert found[0] == pytest.approx(integrate.quad(across, -9, 9, epsabs=1e-8, limit=200)[0], abs=1e-7)


def test_no_formula_depends_on_the_axes_or_their_units(known_gaussians, parabola):
    turn = np.diag([1e6, 1e-6]) @ [[2, 1], [-1, 3]]
    moments = [([3, 6], np.diag([0.5, 2])), ([3, -2], 2 * np.eye(2))]
    turned = known_gaussians(*((turn @ mean + [1e9, 0], turn @ cov @ turn.T) for mean, cov in moments))
    assert [formula(turned).item() for formula in FORMULAS] == pytest.approx([f(parabola).item() for f in FORMULAS])


@pytest.mark.parametrize("share", [0.0, 0.02, 0.5])
def test_unequal_priors(known_gaussians, share):
    fit = known_gaussians(([0], [[1]]), ([1], [[1]]), class_prior={"a": 1 - share, "b": share})
    cut = 0.5 + np.log((1 - share) / share) if share else np.inf
    assert bp.bayes_error(fit).item() == pytest.approx(
        (1 - share) * stats.norm.sf(cut) + share * stats.norm.cdf(cut - 1)
    )
    s = np.linspace(0, 1, 10_001)
    assert bp.chernoff_bound(fit).item() == pytest.approx(
        ((1 - share) ** s * share ** (1 - s) * np.exp(s * (s - 1) / 2)).min()
    )


@given(st.integers(0, 10_000), st.integers(2, 4), st.lists(st.integers(1, 4), min_size=1, max_size=4))
def test_enumeration_matches_a_loop_over_every_row(seed, n_labels, sizes):
    rng = np.random.default_rng(seed)
    counts = [rng.integers(3, size=(2, n_labels, size)) + np.eye(size)[0] for size in sizes]  # Zeros and ties.
    tables, prior = [count / count.sum(axis=2, keepdims=True) for count in counts], rng.dirichlet(np.ones(n_labels), 2)
    right = sum(
        (prior * np.prod([table[..., value] for table, value in zip(tables, row, strict=True)], axis=0)).max(axis=1)
        for row in itertools.product(*map(range, sizes))
    )
    assert enumerated_error(tables, prior) == pytest.approx(1 - right, abs=1e-12)


def test_binary_features(three_binary):
    a, b = stats.binom.pmf(range(4), 3, 0.8), stats.binom.pmf(range(4), 3, 0.5)
    best = optimize.minimize_scalar(lambda s: (a**s * b ** (1 - s)).sum() / 2, bounds=(0, 1))
    expected = [np.minimum(a, b).sum() / 2, best.fun, np.sqrt(a * b).sum() / 2]
    assert [formula(three_binary).item() for formula in FORMULAS] == pytest.approx(expected)
    assert bp.chernoff_bound(three_binary)["s"].item() == pytest.approx(best.x, abs=1e-4)
    assert bp.bayes_error(three_binary).attrs["method"] == "enumeration"


def test_the_normal_approximation_nears_the_error_of_many_features():
    import pymc as pm

    parts = {"a": pm.Bernoulli.dist(np.full(301, 0.55)), "b": pm.Bernoulli.dist(np.full(301, 0.45))}
    fit = bp.known(parts, [f"x{at}" for at in range(301)])
    found = bp.bayes_error(fit, method="normal")
    assert found.item() == pytest.approx(stats.norm.cdf(-0.1 * 301 / 2 / np.sqrt(301 * 0.55 * 0.45)))
    assert found.item() == pytest.approx(stats.binom.cdf(150, 301, 0.55), rel=0.01)
    with pytest.raises(bp.UnsupportedError, match="too many combinations"):
        bp.bayes_error(fit, method="exact")


def test_simulation_is_within_its_standard_error(known_gaussians):
    fit = known_gaussians(([-2], [[1]]), ([0], [[1]]), ([2], [[1]]))
    runs = [bp.bayes_error(fit, rows=600, seed=seed) for seed in range(60)]
    scores = [(run.item() - 4 / 3 * stats.norm.cdf(-1)) / run.attrs["standard_error"] for run in runs]
    assert runs[0].attrs["method"] == "simulation"
    assert abs(np.mean(scores)) < 3 / 60**0.5
    assert np.std(scores) == pytest.approx(1, abs=3 / 120**0.5)
    assert bp.bhattacharyya_bound(fit).item() == pytest.approx((2 * np.exp(-4 / 8) + np.exp(-16 / 8)) / 3)
    assert bp.chernoff_bound(fit).attrs["s"] == pytest.approx([0.5] * 3)


@pytest.mark.parametrize("table", ["two_clouds", "survey"])
def test_each_draw_has_its_own_parameters_and_class_shares(table, request):
    rows = request.getfixturevalue(table).iloc[:25]
    fit = bp.fit(bp.NaiveBayes(), rows, rows.columns[-1], seed=0, chains=2, draws=20)
    exact, simulated = bp.bayes_error(fit, draws=10), bp.bayes_error(fit, method="simulation", rows=6000, draws=10)
    assert exact.attrs["method"] != "simulation"
    assert exact.std() > 10 * simulated.attrs["standard_error"]
    assert simulated.values == pytest.approx(exact.values, abs=4.5 * simulated.attrs["standard_error"])
    assert exact.values == pytest.approx(bp.bayes_error(fit).sel(draw=exact["draw"]).values)


@pytest.mark.slow
@given(st.integers(0, 10_000), st.integers(1, 5), st.sampled_from(["full", "shared", "diagonal", "discrete"]))
def test_the_error_is_below_chernoff_and_that_below_bhattacharyya(seed, width, kind):
    rng = np.random.default_rng(seed)
    y = np.arange(20) < rng.integers(3, 17)
    rows = pd.DataFrame(rng.normal(size=(20, width)) * (1 + y[:, None]) + np.outer(y, rng.normal(size=width)))
    density, rows = (bp.NaiveBayes(), rows > 0) if kind == "discrete" else (bp.Gaussian(covariance=kind), rows)
    fit = bp.fit(density, rows, y, seed=seed, chains=2, draws=10)
    error, chernoff, bhattacharyya = (formula(fit) for formula in FORMULAS)
    assert error.shape == (2, 10)
    assert (error >= 0).all()
    assert (error <= chernoff * (1 + 1e-9)).all()
    assert (chernoff <= bhattacharyya * (1 + 1e-9)).all()


@pytest.mark.parametrize("estimate", ["posterior", "mle"])
@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal"])
def test_a_constant_or_missing_column_changes_no_formula(two_clouds, estimate, covariance):
    def figures(rows):
        features = list(rows.columns.drop("state"))
        fit = bp.fit(
            bp.Gaussian(covariance=covariance), rows, "state", features=features, estimate=estimate, seed=0, draws=50
        )
        return [formula(fit).mean().item() for formula in FORMULAS]

    assert figures(two_clouds.assign(c=7.0, m=np.nan)) == pytest.approx(figures(two_clouds), rel=0.03)


@pytest.mark.slow
def test_intervals_cover_parameters_drawn_from_the_prior():
    rng, repeats, covered = np.random.default_rng(0), 200, np.zeros(2)
    grid = np.array(list(itertools.product([False, True], repeat=3)))
    for seed in range(repeats):
        share, ones = rng.dirichlet([1, 1]), rng.random((2, 3))
        y = rng.choice(2, size=41, p=share)
        while len(set(y[1:])) < 2:  # This depends on the data alone, so the posterior stays right.
            share = rng.dirichlet([1, 1])
            y = rng.choice(2, size=41, p=share)
        x = rng.random((41, 3)) < ones[y]
        fit = bp.fit(bp.NaiveBayes(), x[1:], y[1:], seed=seed, chains=1, draws=400)
        joint = share * np.where(np.vstack([x[:1], grid])[:, None], ones, 1 - ones).prod(axis=2)
        intervals = np.quantile(bp.bayes_error(fit), [0.05, 0.95]), fit.predict(x[:1]).interval(0.9).values[0, 1]
        truths = joint[1:].min(axis=1).sum(), joint[0, 1] / joint[0].sum()
        covered += [lower <= truth <= upper for (lower, upper), truth in zip(intervals, truths, strict=True)]
    assert covered / repeats == pytest.approx([0.9, 0.9], abs=3 * np.sqrt(0.09 / repeats))


def test_a_family_without_a_formula_names_what_would_work(two_clouds, wine):
    parzen, neighbours = (bp.fit(density, two_clouds, "state", seed=0) for density in (bp.Parzen(), bp.KNN()))
    for formula in (bp.discriminants, bp.decision_surface):
        with pytest.raises(bp.UnsupportedError, match=r"bp\.Gaussian"):
            formula(parzen)
    for formula in FORMULAS:
        with pytest.raises(bp.UnsupportedError, match=r"bp\.Gaussian"):
            formula(parzen, method="exact")
        with pytest.raises(bp.UnsupportedError, match="cross_validate"):
            formula(neighbours)
    with pytest.raises(bp.UnsupportedError, match="two labels, not 3"):
        bp.bayes_error(bp.fit(bp.Gaussian(), wine, "target", estimate="mle"), method="exact")
    with pytest.raises(bp.InputError, match="Expected a Fit"):
        bp.bayes_error(bp.Gaussian())
