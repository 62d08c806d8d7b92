import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import bayesppl as bp

X, y = load_iris(return_X_y=True, as_frame=True)
y = y.map(dict(enumerate(["setosa", "versicolor", "virginica"])))


@pytest.mark.slow
@parametrize_with_checks([bp.BayesClassifier(), bp.BayesClassifier(bp.Gaussian())])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_feature_names_are_checked():
    check_dataframe_column_names_consistency("BayesClassifier", bp.BayesClassifier(bp.Gaussian()))


def test_it_gives_the_fits_answers_with_categories_and_missing_cells():
    mixed = X.assign(label=np.where(X.iloc[:, 0] > 5.5, "long", "short")).mask(np.eye(150, 5, dtype=bool))
    model = bp.BayesClassifier(bp.NaiveBayes()).fit(mixed, y)
    np.testing.assert_allclose(model.predict_proba(mixed), bp.fit(bp.NaiveBayes(), mixed, y).predict(mixed).proba)
    assert model.fit_.features == tuple(mixed.columns)


def test_log_probabilities_do_not_underflow():
    model = bp.BayesClassifier(bp.Gaussian(), estimate="mle").fit(X, y)
    assert model.predict_proba(X + 100).min() == 0
    normals = [stats.multivariate_normal(X[y == k].mean(axis=0), np.cov(X[y == k].T, ddof=0)) for k in model.classes_]
    joint = np.column_stack([normal.logpdf(X + 100) for normal in normals]) + np.log(np.unique_counts(y).counts)
    np.testing.assert_allclose(model.predict_log_proba(X + 100), special.log_softmax(joint, axis=1), atol=1e-6)


def test_partial_fit_from_single_label_batches_equals_one_fit():
    model = bp.BayesClassifier(bp.Gaussian())
    for start in range(0, 150, 25):
        model.partial_fit(X[start : start + 25], y[start : start + 25], classes=y.unique())
    np.testing.assert_allclose(
        model.predict_proba(X), bp.BayesClassifier(bp.Gaussian()).fit(X, y).predict_proba(X), atol=1e-9
    )


def test_a_rule_is_calibrated_and_its_actions_come_out():
    model = bp.BayesClassifier(
        bp.Gaussian(), bp.Reject(bp.NeymanPearson("virginica", alpha=0.01), min_proba=0.8), random_state=0
    )
    assert set(model.fit(X[50:], y[50:]).predict(X[50:])) == {"versicolor", "virginica", "reject"}
    assert model.rule_.rule.type1 == pytest.approx(0.01, abs=1e-4)


@pytest.mark.slow
def test_grid_search_reaches_the_densitys_arguments_in_parallel():
    wine = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), bp.BayesClassifier(bp.Gaussian()))
    grid = {"bayesclassifier__density__covariance": ["spherical", "full"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=2).fit(*wine)
    assert search.best_estimator_[-1].fit_._record.density == bp.Gaussian(covariance="full")
    assert pd.Series(search.cv_results_["mean_test_score"]).is_unique
    np.testing.assert_array_equal(cross_val_score(pipeline, *wine, n_jobs=2), cross_val_score(pipeline, *wine))
    with pytest.raises(bp.InputError, match="no argument 'k'"):
        pipeline.set_params(bayesclassifier__density__k=3)
