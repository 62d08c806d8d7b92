"""Sparse matrices and fractions of words, against the dense table and against scikit-learn."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
WORDS, PRESENCE = bp.NaiveBayes(kinds="multinomial"), bp.NaiveBayes(kinds="binary")


def documents(n, width, seed, rate=0.3):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    return rng.poisson(np.random.default_rng(0).gamma(2, rate / 2, (3, width))[y]), y


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@given(st.integers(0, 10**6), st.sampled_from(["multinomial", "binary", "count", "normal", None]), st.booleans())
def test_a_sparse_matrix_gives_the_answers_of_the_dense_table(seed, kind, awkward):
    (counts, y), rng = documents(40, 7, seed), np.random.default_rng(seed)
    cells, weights = np.minimum(counts, 1 if kind == "binary" else 99), None
    if awkward:  # Gaps, weights, and a word that never occurs.
        cells, weights = np.where(rng.random(cells.shape) < 0.05, np.nan, cells), rng.integers(0, 4, 40) / 2
        cells[:, 3] = 0
    options = {"weights": weights, "seed": 1, "draws": 10, "features": None}
    found = bp.fit(bp.NaiveBayes(kinds=kind), sparse.coo_matrix(cells), y, **options).predict(sparse.csc_array(cells))
    expected = bp.fit(bp.NaiveBayes(kinds=kind), cells, y, **options).predict(cells)
    np.testing.assert_allclose(found.log_density, expected.log_density, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-7)


def test_presence_is_scikit_learns_bernoulli():
    counts, y = documents(300, 40, 1)
    cells, prior = sparse.csr_matrix(counts > 0), [0.2, 0.3, 0.5]
    found = bp.BayesClassifier(PRESENCE, class_prior=dict(enumerate(prior))).fit(cells, y).predict_proba(cells)
    np.testing.assert_allclose(found, BernoulliNB(class_prior=prior).fit(cells, y).predict_proba(cells), atol=1e-10)


@pytest.mark.parametrize("dense", [False, True])
def test_tf_idf_is_scikit_learns_multinomial(dense):
    counts, y = documents(300, 20, 2, rate=1)
    cells = TfidfTransformer().fit_transform(counts)
    cells = cells.toarray() if dense else cells
    found = bp.BayesClassifier(WORDS, estimate="mle").fit(cells, y).predict_proba(cells)
    np.testing.assert_allclose(found, MultinomialNB(alpha=1e-12).fit(cells, y).predict_proba(cells), atol=1e-9)


def test_the_predictive_of_fractions_is_the_mean_over_the_dirichlet():
    cells, y, row = np.array([[0.5, 0.25], [0.2, 1.5], [1.25, 0], [0, 0.7]]), [0, 1, 0, 1], np.array([0.3, 0.6])
    means = [
        stats.beta(*(1 + cells[label::2].sum(axis=0))).expect(lambda p: p ** row[0] * (1 - p) ** row[1])
        for label in (0, 1)
    ]
    fit = bp.fit(WORDS, cells, y)
    np.testing.assert_allclose(fit.predict(row[None]).proba[0], special.softmax(np.log(means)), atol=1e-7)
    with pytest.raises(bp.UnsupportedError, match="fractions"):
        fit.simulate(5)
    with pytest.raises(bp.InputError, match=r"'x1' holds -0.6"):
        fit.predict(sparse.csr_array(row[None] * [1, -1]))


def test_it_follows_a_vectoriser_in_a_pipeline():
    texts = ["cheap pills now", "cheap watches", "lunch at noon", "meeting at noon today"]
    model = make_pipeline(CountVectorizer(), bp.BayesClassifier(WORDS)).fit(texts, ["spam", "spam", "ham", "ham"])
    assert list(model.predict(["cheap cheap", "noon"])) == ["spam", "ham"]


@pytest.mark.slow
def test_batches_saving_and_rules_agree_with_one_fit(tmp_path):
    counts, y = documents(300, 30, 3)
    cells, order = sparse.csr_array(counts), np.argsort(-y, kind="stable")
    model, whole = bp.BayesClassifier(WORDS), bp.fit(WORDS, cells, pd.Series(y, index=np.arange(300)[::-1]), draws=20)
    for batch in np.array_split(order, 2):  # The second brings a label that sorts first.
        model.partial_fit(cells[batch], y[batch])
    whole.save(tmp_path / "words.nc")
    prediction = bp.load(tmp_path / "words.nc").predict(cells)
    np.testing.assert_allclose(model.predict_proba(cells), prediction.proba, atol=1e-10)
    assert bp.MinError().decide(prediction).to_pandas()["stability"].between(0, 1).all()
    assert bp.evaluate(prediction, y).error.value == pytest.approx(1 - model.score(cells, y))
    np.testing.assert_allclose(whole.estimate_class_prior(cells), whole.estimate_class_prior(counts), atol=1e-6)
    with pytest.warns(bp.CalibrationWarning, match="repeat training rows"):
        bp.Minimax().calibrate(prediction, y)


@pytest.mark.slow
@pytest.mark.parametrize("density", [WORDS, PRESENCE])
def test_it_is_never_made_dense(density):
    """Dense, these cells would take 800 MB."""
    rng = np.random.default_rng(4)
    at = rng.integers(10_000, size=(2, 100_000))
    cells, y = sparse.csr_array((np.ones(100_000, bool), tuple(at))), np.arange(10_000) % 2
    bp.BayesClassifier(density).fit(cells[:100], y[:100]).predict(cells[:1])
    tracemalloc.start()
    bp.BayesClassifier(density).fit(cells, y).predict(cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_what_cannot_take_a_sparse_matrix_says_so():
    counts, y = documents(30, 5, 5)
    cells = sparse.csr_array(counts)
    for density in (bp.Auto(), bp.Gaussian(), bp.NaiveBayes(kinds="lognormal")):
        with pytest.raises(bp.InputError, match=r"takes no sparse matrix.*toarray"):
            bp.BayesClassifier(density).fit(cells, y)
    with pytest.raises(bp.UnsupportedError, match="groups"):
        bp.fit(WORDS, cells, y, groups=np.arange(30) // 2)
    fit = bp.fit(WORDS, cells, y)
    with pytest.raises(bp.InputError, match="4 columns, but the fit has 5"):
        fit.predict(cells[:, :4])
    with pytest.raises(bp.InputError, match="infinite in row 0, column 2"):
        fit.predict(sparse.csr_array([[0, 0, np.inf, 0, 0]]))
    with pytest.raises(bp.InputError, match="toarray"):
        fit.explain(cells)
