"""Auto's mixtures, kernel and boosted corrections, against true densities, scikit-learn and enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import Ridge

import bayesppl as bp
from bayesppl.densities.ensemble import symmetric_trees
from bayesppl.densities.ensemble.boosted_member import BoostedMember
from bayesppl.densities.ensemble.grid import GriddedRows
from bayesppl.densities.ensemble.kernel_member import _RIDGES, KernelMember, _ridge_by_fold
from bayesppl.densities.ensemble.mixture_member import MixtureMember
from bayesppl.densities.ensemble.training_rows import TrainingRows
from bayesppl.fitting import LabelledTable, TableArguments


def training_of(values, y):
    return TrainingRows.of(LabelledTable.of(bp.Auto(), pd.DataFrame(values), y, TableArguments()).rows)


def boosted(training, seed):
    """From a start that knows nothing."""
    return BoostedMember.trained([(None, np.zeros((len(training.judged), training.n_labels)))], training, seed)


def test_mixtures_find_the_clusters_and_integrate_a_missing_cell_out():
    rng, y = np.random.default_rng(0), np.arange(4000) % 2
    centres = np.array([[[-2, -2], [2, 1]], [[-1, 2], [3, -2]]])
    values = centres[y, rng.integers(2, size=4000)] + rng.normal(size=(4000, 2))
    training = training_of(values, y)
    member, _ = MixtureMember.trained(training, [0])
    assert (member.sizes >= 2).all()
    for query in (values[:500], values[:500] * [1, np.nan]):
        true = np.exp(np.nansum(stats.norm.logpdf(query[:, None, None], centres), axis=3)).sum(axis=2)
        found = special.softmax(member.log_density(GriddedRows(query, training.cells.grid)), axis=1)
        assert np.abs(found - true / true.sum(axis=1, keepdims=True)).mean() < 1 / np.sqrt(1000)


def test_the_kernels_folds_are_ridge_regressions_without_them():
    rng = np.random.default_rng(1)
    features, weights = rng.normal(size=(60, 20)), rng.integers(1, 4, 60).astype(float)
    targets, folds = features[:, :2] + rng.normal(size=(60, 2)), [np.arange(60) % 3 == fold for fold in range(3)]
    expected = np.empty((len(_RIDGES), 60, 2))
    for (at, ridge), tested in product(enumerate(_RIDGES), folds):
        peer = Ridge(ridge, fit_intercept=False).fit(features[~tested], targets[~tested], weights[~tested])
        expected[at, tested] = peer.predict(features[tested])
    best = expected[np.argmin(np.square(expected - targets).sum(axis=2) @ weights)]
    np.testing.assert_allclose(_ridge_by_fold(features, targets, weights, [(~own, own) for own in folds])[1], best)


def test_a_missing_cell_gives_the_kernels_mean_over_its_column():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"a": rng.normal(size=200), "b": rng.integers(5, size=200), "c": rng.choice(list("pqr"), 200)})
    training = training_of(frame, (frame.a * (frame.b - 2) + (frame.c == "p") > 0).to_numpy())
    member, values = KernelMember.trained(training, [0])[0], training.rows.values
    for column in (1, 2):
        completed = np.where(np.arange(3) == column, values, values[0])
        expected = member.log_density(GriddedRows(completed, training.cells.grid))
        gappy = GriddedRows(np.where(np.arange(3) == column, np.nan, values[:1]), training.cells.grid)
        assert np.ptp(expected) > 0.5
        np.testing.assert_allclose(member.log_density(gappy)[0], expected.mean(axis=0))


@given(st.integers(0, 100), st.sampled_from([1, 3]))
def test_a_symmetric_tree_averages_the_leaves_that_a_row_could_be_in(seed, width):
    rng = np.random.default_rng(seed)
    bins, column = rng.integers(-1, 8, (4, 20), dtype=np.int8), rng.integers(4, size=(2, 3), dtype=np.int32)
    mask, mass = rng.integers(256, size=(2, 3), dtype=np.uint64), rng.random((2, 8), np.float32)
    steps, (found, expected) = rng.standard_normal((2, 8, width), np.float32), np.zeros((2, 20, width))
    symmetric_trees.add_steps(bins, column, mask, mass, steps, found)
    for tree, row in product(range(2), range(20)):
        cuts = zip(bins[column[tree], row].tolist(), mask[tree].tolist(), strict=True)
        sides = [(0, 1) if cell < 0 else (inside >> cell & 1,) for cell, inside in cuts]
        leaves = [first + 2 * second + 4 * third for first, second, third in product(*sides)]
        expected[row] += np.average(steps[tree, leaves], axis=0, weights=mass[tree, leaves])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("n_labels", [2, 3])
def test_boosting_learns_an_interaction_that_its_start_lacks(n_labels):
    rng = np.random.default_rng(3)
    values = rng.normal(size=(3000, 3))
    logits = 2.0 * np.eye(n_labels)[((values[:, 0] > 0).astype(int) + (values[:, 1] > 0.5)) % n_labels]
    training = training_of(values, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    member, _ = boosted(training, [0])
    found = member.log_density(GriddedRows(values, training.cells.grid)) + np.log(np.bincount(training.y))
    # In nats. Ignoring the columns would cost over 0.3.
    assert special.rel_entr(special.softmax(logits, 1), special.softmax(found, 1)).sum(axis=1).mean() < 0.04


@pytest.mark.parametrize("train", [MixtureMember.trained, KernelMember.trained, boosted])
def test_held_out_scores_are_no_better_than_those_of_new_rows(train):
    rng, y = np.random.default_rng(4), np.arange(6000) % 2
    values = rng.normal(size=(6000, 30)) + np.outer(y, np.arange(30) < 1)
    training = training_of(values[:600], y[:600])
    member, held_out = train(training, [0])
    on_new = (member.log_density(GriddedRows(values[600:], training.cells.grid)).argmax(axis=1) == y[600:]).mean()
    assert on_new > 0.6
    assert (held_out.argmax(axis=1) == training.y[training.judged]).mean() < on_new + 3 * 0.5 / np.sqrt(600)
