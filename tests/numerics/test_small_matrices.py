import numpy as np
import pytest

from bayesppl.numerics import placed_points, symmetric_eigen

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_jacobis_method_agrees_with_lapack(d):
    halves = np.random.default_rng(d).normal(size=(50, d, d)) * np.logspace(-3, 3, d)
    matrices = np.concatenate([halves + halves.mT, np.ones((1, d, d)), np.zeros((1, d, d))])
    values, vectors = symmetric_eigen(matrices)
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(matrices), atol=1e-10)
    np.testing.assert_allclose(vectors.mT @ (values[..., None] * vectors), matrices, atol=1e-10)
    np.testing.assert_allclose(vectors @ vectors.mT - np.eye(d), 0, atol=1e-14)


@pytest.mark.parametrize("n_sets", [1, 5])
def test_points_are_placed_as_by_a_matrix_product(n_sets):
    rng = np.random.default_rng(0)
    origins, steps, axes = rng.normal(size=(5, 3)), rng.normal(size=(n_sets, 4, 3)), rng.normal(size=(5, 3, 3))
    np.testing.assert_allclose(placed_points(origins, steps, axes), origins[:, None] + steps @ axes, atol=1e-14)
