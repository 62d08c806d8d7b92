import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import special, stats
from sklearn import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import bayesppl as bp

X, y = load_iris(return_X_y=True, as_frame=True)
y = y.map(dict(enumerate(["setosa", "versicolor", "virginica"])))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
@pytest.mark.parametrize("density", [None, bp.Gaussian(), bp.NaiveBayes()], ids=repr)
def test_scikit_learns_own_checks(density):
    check_estimator(bp.BayesClassifier(density))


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


def test_sample_weight_counts_rows_by_position():
    rows, weights = pd.DataFrame({"k": list("uvuv")}), pd.Series([8, 2, 1, 9], index=[3, 2, 1, 0])
    model = bp.BayesClassifier(bp.NaiveBayes()).fit(rows, list("aabb"), sample_weight=weights)
    assert model.predict_proba(rows)[0, 0] == pytest.approx(9 / 11)


def test_groups_reach_the_fit_by_name_as_an_array_and_through_routing(subjects):
    table, _ = subjects(30, 4, 0)
    rows, labels = table.drop(columns="y"), table["y"]
    fit = bp.fit(bp.Gaussian(), table, "y", groups="subject", seed=0)
    named = bp.BayesClassifier(bp.Gaussian(), random_state=0).fit(rows, labels, groups="subject")
    np.testing.assert_allclose(named.predict_proba(rows), fit.predict(table).proba)
    np.testing.assert_allclose(named.predict_proba(rows, per="subject"), fit.predict(table, per="subject").proba)
    assert named.predict(rows, per="subject").shape == (30,)

    cells, who, parts = rows.to_numpy()[:, :4], table["subject"], bp.BayesClassifier(bp.Gaussian())
    for part in (slice(50), slice(50, None)):
        parts.partial_fit(cells[part], labels[part], groups=who[part])
    np.testing.assert_allclose(parts.predict_proba(cells), fit.predict(table).proba)
    with sklearn.config_context(enable_metadata_routing=True):
        model = bp.BayesClassifier(bp.Gaussian()).set_fit_request(groups=True)
        folds = cross_validate(model, cells, labels, cv=GroupKFold(3), params={"groups": who}, return_estimator=True)
    assert all("Groups: 20" in repr(fold.fit_) for fold in folds["estimator"])


def test_a_counter_is_left_out_unless_features_asks_for_it():
    numbered = X.assign(position=np.arange(150))
    with pytest.warns(bp.DataWarning, match="'position' .a counter"):
        model = bp.BayesClassifier(bp.Gaussian()).fit(numbered, y)
    np.testing.assert_allclose(
        model.predict_proba(numbered), bp.BayesClassifier(bp.Gaussian()).fit(X, y).predict_proba(X)
    )
    assert "position" in bp.BayesClassifier(bp.Gaussian(), features=list(numbered)).fit(numbered, y).fit_.features


def test_gaps_unlabelled_rows_an_order_and_a_prior_for_each_row():
    rows, labels = X.mask((X > 6.5) & (y == "virginica").to_numpy()[:, None]), y.mask(y.index % 10 == 0)
    options = {"labels": ["virginica", "setosa", "versicolor"], "unlabelled": "drop", "missing": "informative"}
    with pytest.raises(bp.InputError, match='unlabelled="drop"'):
        bp.BayesClassifier(bp.Gaussian()).fit(rows, labels)
    with pytest.warns(bp.DataWarning, match="15 of 150"):
        model, fit = (
            bp.BayesClassifier(bp.Gaussian(), **options).fit(rows, labels),
            bp.fit(bp.Gaussian(), rows, labels, **options),
        )
    assert model.fit_.labels == fit.labels
    assert list(model.classes_) == sorted(fit.labels)
    prior = np.random.default_rng(0).dirichlet([1, 1, 1], 150)
    expected = fit.predict(rows, class_prior=pd.DataFrame(prior, columns=model.classes_)).proba
    np.testing.assert_allclose(model.predict_proba(rows, class_prior=prior), expected.sel(label=model.classes_))
    np.testing.assert_allclose(
        np.exp(model.predict_log_proba(rows, class_prior=prior)), expected.sel(label=model.classes_)
    )
    assert list(model.predict(rows, class_prior=prior)) == list(expected.idxmax("label").values)


def test_labels_that_scikit_learn_renumbers_keep_their_names(two_clouds):
    X, y = two_clouds[["u", "v"]], two_clouds["state"]
    loss = {"well": {"well": 0, "ill": 5}, "ill": {"well": 1, "ill": 0}}
    halves = [(np.arange(150), np.arange(150, 300)), (np.arange(150, 300), np.arange(150))]
    for options in ({"class_prior": {"well": 0.9, "ill": 0.1}}, {"rule": bp.MinRisk(loss)}):
        model = bp.BayesClassifier(bp.Gaussian(), random_state=0, **options)
        direct = clone(model).fit(X[:150], y[:150])
        with pytest.warns(bp.DataWarning, match="taken for 'ill', 'well' in that order"):
            proba = cross_val_predict(model, X, y, cv=halves, method="predict_proba")
        np.testing.assert_allclose(proba[150:], direct.predict_proba(X[150:]))
        voting = VotingClassifier([("only", model.set_params(labels=["well", "ill"]))]).fit(X[:150], y[:150])
        np.testing.assert_array_equal(voting.predict(X), direct.predict(X))
    with pytest.raises(bp.InputError, match=r"labels=\[...\]"):
        VotingClassifier([("only", bp.BayesClassifier(bp.Gaussian(), bp.NeymanPearson("ill", alpha=0.1)))]).fit(X, y)
    with pytest.raises(bp.InputError, match="class_prior names"):  # scikit-learn passes no Series.
        bp.BayesClassifier(bp.Gaussian(), class_prior={"no": 0.9, "yes": 0.1}).fit(X, (y == "ill") * 1)
