import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import bayesppl as bp


def fit(rows, **settings):
    return bp.fit(bp.KNN(**settings), rows, "y", seed=1, progress=False, correct=False)


@given(st.integers(1, 12), st.booleans(), st.integers(0, 99))
def test_minimum_error_is_the_majority_vote(table, k, scale, seed):
    rng, y = np.random.default_rng(seed), np.repeat([0, 1, 2], [30, 8, 2])
    values, queries = rng.normal(size=(40, 3)) * [1, 5, 0.2], rng.normal(size=(50, 3))
    unit = values.std(axis=0) if scale else 1
    peer = KNeighborsClassifier(k).fit(values / unit, y)
    prediction = fit(table(values, y), k=k, scale=scale).predict(table(queries))
    np.testing.assert_allclose(prediction.proba, peer.predict_proba(queries / unit), atol=1e-12)
    np.testing.assert_array_equal(bp.MinError().decide(prediction).action, peer.predict(queries / unit))


def test_the_density_is_votes_over_rows_and_volume(table):
    model = fit(table([[1, 0], [0, 2], [3, 0], [9, 9], [8, 9]], [0, 1, 0, 1, 1]), k=3, scale=False)
    density = np.exp(model.predict(table([[0, 0], [0.25, np.nan]])).log_density.values)
    np.testing.assert_allclose(density, np.array([2 / 2, 1 / 3]) / np.array([[9 * np.pi], [2 * 2.75]]))


def test_tied_rows_share_the_last_votes(table):
    model = fit(table([0.1, 0.2, 0.2, 0.4, 0.3], [0, 1, 1, 1, 0]), k=2)
    np.testing.assert_allclose(model.predict(table([0.3, 0.15])).proba, [[1 / 2, 1 / 2], [1 / 3, 2 / 3]])


def test_neither_row_order_nor_units_break_ties():
    rows = load_iris(as_frame=True).frame.set_axis([*"abcd", "y"], axis=1)
    rows.iloc[::7, 1] = np.nan
    moved = rows.assign(a=rows.a + 1e9, b=rows.b * 1e-6)
    expected = fit(rows).predict(rows)
    found = fit(moved.sample(frac=1, random_state=0)).predict(moved)
    np.testing.assert_allclose(found.proba, expected.proba, atol=1e-12)
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-12)


def test_duplicates_have_a_finite_density(table):
    prediction = fit(table([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1]), k=2).predict(table([0]))
    # The ball reaches half way to the next row, so its length is 1. Its two votes are shared 3 to 1, over 3 rows each.
    np.testing.assert_allclose(np.exp(prediction.log_density), [[1.5 / 3, 0.5 / 3]])
    np.testing.assert_allclose(prediction.proba, [[0.75, 0.25]])


def test_k_has_the_best_leave_one_out_brier_score_and_ignores_copies(blobs):
    rows = blobs(32, 2, 0)
    neighbours = rows.y.to_numpy()[NearestNeighbors(n_neighbors=31).fit(rows[["x0", "x1"]]).kneighbors()[1]]
    best = min(range(1, 32, 2), key=lambda k: np.square(neighbours[:, :k].mean(axis=1) - rows.y).sum())
    assert fit(rows, scale=False).details["k"] == best > 1
    with pytest.warns(bp.DataWarning, match="rows are copies"):
        assert fit(pd.concat([rows, rows]), scale=False).details["k"] == best


def test_leave_one_out_equals_refitting(blobs):
    record = fit(blobs(20, 2, 1).round(0).assign(y=[2, *np.arange(19) % 2]), k=3, scale=False)._record
    found = record.posterior.leave_one_out(record.rows)
    for at in range(20):
        others = record.density._posterior(record.rows.take(np.arange(20) != at), record.options)
        np.testing.assert_allclose(found[at], others.log_density(record.rows.values[[at]])[0], atol=1e-10)


def test_the_interval_is_that_of_a_beta_distribution_of_the_votes(blobs, table):
    prediction = fit(blobs(2000, 1, 2), k=20).predict(table([0.75]))
    votes = 20 * prediction.proba.values[0]
    # The quantiles' Monte Carlo error is about 0.004.
    np.testing.assert_allclose(prediction.interval()[0, 0], stats.beta(*votes).ppf([0.05, 0.95]), atol=0.016)


def test_it_refuses_what_it_cannot_do(blobs):
    with pytest.raises(bp.UnsupportedError, match="simulate"):
        fit(blobs(10, 1, 0)).simulate(5)
    with pytest.raises(bp.InputError, match="k is 11, but there are only 10"):
        fit(blobs(10, 1, 0), k=11)
    with pytest.raises(bp.InputError, match=r"k is 2\.5"):
        bp.KNN(k=2.5)
