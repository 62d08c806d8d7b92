"""Auto's own members against SciPy, refitting and enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp
from bayesppl.data import label_capped
from bayesppl.densities.ensemble.elliptical_member import Ellipses, Shrinkage
from bayesppl.densities.ensemble.forest import Forest, ForestRecipe
from bayesppl.densities.ensemble.grid import GriddedRows
from bayesppl.densities.ensemble.training_rows import TrainingRows
from bayesppl.fitting import LabelledTable, TableArguments

COVARIANCE = np.array([[1, 0.7, 0.2], [0.7, 1, -0.3], [0.2, -0.3, 1]])
shared_or_not = pytest.mark.parametrize("pooled", [None, 5.0])


def points_of(n, seed):
    y = np.arange(n) % 3
    return np.random.default_rng(seed).multivariate_normal(np.zeros(3), COVARIANCE, n) + y[:, None], y


def covariance_of(ellipses, label):
    whitener = ellipses.whiteners[label % len(ellipses.whiteners)]
    return np.linalg.inv(whitener @ whitener.T)


def training_of(frame, y):
    return TrainingRows.of(LabelledTable.of(bp.Auto(), frame, y, TableArguments()).rows)


@shared_or_not
def test_missing_coordinates_give_the_marginal_t(pooled):
    ellipses = Ellipses.of(*points_of(60, 0), None, 3, Shrinkage(pooled, ridge=2.0))
    patterns = np.array(list(product([True, False], repeat=3))[:-1] * 2)
    query = np.where(patterns, points_of(len(patterns), 1)[0], np.nan)
    found = ellipses.distances(query).log_density(6.0)
    for (row, seen), label in product(enumerate(patterns), range(3)):
        shape = covariance_of(ellipses, label)[np.ix_(seen, seen)] * (1 + 1 / 20)
        expected = stats.multivariate_t(ellipses.means[label, seen], shape, df=6).logpdf(query[row, seen])
        assert found[row, label] == pytest.approx(expected)


@pytest.mark.parametrize("pooled", [None, 0.0])
def test_leave_one_out_equals_refitting(pooled):
    points, y = points_of(30, 2)
    found = Ellipses.of(points, y, None, 3, Shrinkage(pooled)).distances(points, y).log_density(6.0)
    for row in range(len(y)):
        refitted = Ellipses.of(np.delete(points, row, 0), np.delete(y, row), None, 3, Shrinkage(pooled))
        np.testing.assert_allclose(found[row], refitted.distances(points[[row]]).log_density(6.0)[0])


@shared_or_not
def test_incomplete_rows_recover_the_moments_where_complete_ones_would_not(pooled):
    points, y = points_of(9000, 3)
    points[points[:, 0] - y > 0.5, 1] = np.nan  # The observed cells' mean is 0.36 too low.
    ellipses = Ellipses.of(points, y, None, 3, Shrinkage(pooled))
    np.testing.assert_allclose(ellipses.means[:, 1], [0, 1, 2], atol=4 * 1.3 / np.sqrt(3000))
    np.testing.assert_allclose(covariance_of(ellipses, 1), COVARIANCE, atol=4 * 2 / np.sqrt(3000))


def test_first_order_draws_vary_as_the_normal_wishart_posterior_does():
    points, y = points_of(3000, 4)
    ellipses, rng = Ellipses.of(points, y, None, 3, Shrinkage(0.0)), np.random.default_rng(0)
    query, covariance = np.array([[2.0, 1.0, 2.0]]), covariance_of(ellipses, 0)
    exact = [
        stats.multivariate_normal(rng.multivariate_normal(ellipses.means[0], drawn / 1000), drawn).logpdf(query[0])
        for drawn in stats.invwishart(1000, 1000 * covariance).rvs(1000, rng)
    ]
    found = np.zeros((1, 3, 20_000))
    ellipses.add_deviations(query, 1e6, ellipses.scaled_noise(rng.standard_normal((3, 3, 3, 20_000))), found)
    assert found[0, 0].std() == pytest.approx(np.std(exact), rel=4 / np.sqrt(2 * 1000))


@pytest.mark.parametrize(
    "growth", [ForestRecipe("", 32, 0.5), ForestRecipe("", 32, 0.5, True), ForestRecipe("", 32, 1.0, doubt=2.0)]
)
def test_each_tree_is_a_normalised_density_with_exact_marginals(growth):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame(
        {"a": rng.choice(list("pqr"), 300), "b": rng.integers(4, size=300), "c": rng.random(300) < 0.4}
    )
    training = training_of(frame, ((frame.a == "p") ^ (frame.b > 1) ^ (rng.random(300) < 0.2)).to_numpy())
    forest, _ = Forest.trained(growth, training, [0])
    sizes = training.cells.grid.sizes
    marginals = [counts[:size] + 0.1 for counts, size in zip(training.bin_counts.sum(axis=2), sizes, strict=True)]
    first, second, third = (marginal / marginal.sum() for marginal in marginals)

    def relative_density(tree, *choices):
        bins = np.array(list(product(*choices)), dtype=np.int8)
        use = np.zeros((len(forest.trees.roots), len(bins)), dtype=bool)
        use[tree] = True
        return np.exp(forest.trees.mean_log_density(bins, use)).reshape(*map(len, choices), 2)

    for tree in (0, 7, 30):
        joint = relative_density(tree, *map(range, sizes))
        assert np.ptp(joint) > 0.5
        np.testing.assert_allclose(np.einsum("abck,a,b,c->k", joint, first, second, third), 1, rtol=1e-5)
        without_b = relative_density(tree, range(sizes[0]), [-1], range(sizes[2]))[:, 0]
        np.testing.assert_allclose(without_b, np.einsum("abck,b->ack", joint, second), rtol=1e-5)


def test_out_of_bag_scores_do_not_know_the_label():
    rng = np.random.default_rng(6)
    training = training_of(pd.DataFrame(rng.normal(size=(600, 4))), rng.integers(2, size=600))
    forest, held_out = Forest.trained(ForestRecipe("", 64, 0.5), training, [0])
    assert (forest.log_density(training.cells).argmax(axis=1) == training.y).mean() > 0.9
    assert (held_out.argmax(axis=1) == training.y).mean() == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(600))


def test_a_gross_outlier_leaves_the_other_cells_apart():
    cells = np.append(np.linspace(0, 1, 99), 1e15)
    training = training_of(pd.DataFrame({"a": cells}), np.arange(100) % 2)
    assert len(np.unique(GriddedRows(cells[:, None], training.cells.grid).bins)) > 30


@given(st.lists(st.integers(0, 60), min_size=2, max_size=6).filter(sum), st.integers(12, 200))
def test_capping_takes_from_the_largest_labels_only(counts, most):
    y = np.repeat(np.arange(len(counts)), counts)
    kept = np.bincount(y[label_capped(y, most)], minlength=len(counts))
    np.testing.assert_array_equal(kept, np.minimum(counts, kept.max()))
    assert min(most, len(y)) - len(counts) < kept.sum() <= most
