"""What Parzen and KNN have in common."""

import numpy as np
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = pytest.mark.parametrize("density", [bp.Parzen(), bp.KNN()], ids=["parzen", "knn"])


def fit(density, rows, missing="auto"):
    return bp.fit(density, rows, "y", missing=missing, seed=1, draws=100, progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "holes"), [(1, 0), (20, 0), (3, 0.15)])
def test_real_rows_are_typical_as_often_as_promised(density, blobs, width, holes):
    def apart(rows):
        return rows.assign(**{name: rows[name] + 20 * rows.y for name in rows.columns[:-1]})

    model = fit(density, apart(blobs(1000, width, 0, holes)))
    typicality = model.predict(apart(blobs(1000, width, 1))).typicality.values
    # Both the training rows and the new ones are samples of 1,000.
    assert abs((typicality < 0.1).mean() - 0.1) < 4 * np.sqrt(2 * 0.09 / 1000)
    assert model.predict(blobs(2, width, 2).assign(x0=1000.0)).typicality.max() < 0.005


def test_a_label_that_never_shows_a_column_still_wins_where_it_lives(density, blobs, table):
    rows = blobs(200, 2, 0).assign(x0=lambda rows: rows.x0 + 4 * rows.y, x1=lambda rows: rows.x1.where(rows.y == 0))
    model = fit(density, rows, missing="ignorable")
    proba = model.predict(table([[0, 0], [5.5, 0]])).proba.values
    assert (np.diagonal(proba) > 0.95).all()


def test_columns_that_never_vary_leave_the_prior(density, table):
    model = fit(density, table([[1, 2]] * 5, [0, 0, 0, 1, 1]))
    prediction = model.predict(table([[1, 2], [7, np.nan]]))
    np.testing.assert_allclose(prediction.proba, [model.class_prior] * 2)
    # The interval is then the class prior's own. KNN's has no Dirichlet(1) prior.
    share = stats.beta(3, 2) if isinstance(density, bp.KNN) else stats.beta(4, 3)
    error = np.sqrt(0.05 * 0.95 / model._record.posterior.n_draws)
    np.testing.assert_allclose(share.cdf(prediction.interval()[:, 0]), [[0.05, 0.95]] * 2, atol=4 * error)
    assert (prediction.typicality == 1).all()


def test_one_row_per_label_and_a_label_with_none(density, table):
    record = fit(density, table([[0, 0], [5, 5], [9, 1]], [0, 1, 2]))._record
    posterior = density._posterior(record.rows.take(slice(2)), record.options)
    values = np.array([[0.1, 0.1], [4.9, np.nan], [1e200, -1e200]])
    assert list(posterior.log_density(values)[:2].argmax(axis=1)) == [0, 1]
    for scores in (posterior.log_density_draws(values, np.arange(5)), posterior.typicality(values)):
        assert (scores < np.inf).all()


def test_tuning_on_the_labels_is_declared(density, blobs):
    fixed = bp.KNN(k=3) if isinstance(density, bp.KNN) else bp.Parzen(bandwidth=1)
    assert fit(density, blobs(20, 1, 0))._record.posterior.tuned_on_labels
    assert not fit(fixed, blobs(20, 1, 0))._record.posterior.tuned_on_labels
