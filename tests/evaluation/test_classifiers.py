"""Classifiers as densities. The oracles are scikit-learn's own answers, and a density that equals one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import special, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import bayesppl as bp

FOLDS = KFold(4, shuffle=True, random_state=0)
LOSS = {"treat": {"well": 1, "ill": 0}, "wait": {"well": 0, "ill": 5}, "test": 0.6}


def judged(classifier, data, target="state", rule=None, **options):
    return bp.compare({"ours": bp.NaiveBayes(), "theirs": classifier}, data, target, rule, **options).evaluations[
        "theirs"
    ]


def proba(evaluation):
    return evaluation.to_pandas().filter(like="p_").to_numpy()


def assert_twins_agree(rows, rule=None, classifier=None, **options):
    twins = [bp.Gaussian(covariance="diagonal"), classifier or GaussianNB(var_smoothing=0)]
    ours, theirs = bp.compare(twins, rows, "state", rule, estimate="mle", **options).evaluations.values()
    pd.testing.assert_frame_equal(theirs.to_pandas(), ours.to_pandas())
    pd.testing.assert_frame_equal(theirs.summary, ours.summary)


@pytest.mark.parametrize(
    "rule",
    [
        None,
        bp.MinRisk(LOSS),
        bp.MinRisk(LOSS, max_share={"test": 0.1}),
        bp.MinRisk({"treat": {"well": {"v": 0.1, "constant": 1}, "ill": 0}, "wait": {"well": 0, "ill": 5}}),
        bp.NeymanPearson("ill", alpha=0.1),
        bp.Reject(bp.Minimax(), min_proba=0.7),
    ],
    ids=lambda rule: type(rule).__name__,
)
@pytest.mark.parametrize("class_prior", [None, {"ill": 0.1, "well": 0.9}])
def test_a_classifier_that_equals_a_density_meets_the_same_folds_and_calibration_rows(two_clouds, rule, class_prior):
    assert_twins_agree(two_clouds, rule, class_prior=class_prior, labels=["well", "ill"], seed=2)


@pytest.mark.parametrize("step", [1, 0.7])
def test_weights_reach_it(two_clouds, step):
    rows = two_clouds.assign(seen=np.arange(300) % 4 * step)
    assert_twins_agree(rows, bp.NeymanPearson("ill", alpha=0.1), weights="seen")
    with sklearn.config_context(enable_metadata_routing=True):
        assert_twins_agree(
            rows, None, make_pipeline(FunctionTransformer(), GaussianNB(var_smoothing=0)), weights="seen"
        )


def test_leaving_one_out_refits_it(two_clouds):
    assert_twins_agree(two_clouds[:30], folds="loo")


def test_rows_are_repeated_for_a_classifier_that_takes_no_weights(two_clouds):
    x, y, seen = two_clouds[["u", "v"]].to_numpy(), two_clouds["state"].to_numpy(), 1 + np.arange(300) % 3
    model, (train, test) = make_pipeline(StandardScaler(), KNeighborsClassifier()), next(FOLDS.split(x))
    found = judged(model, x, y, folds=[(train, test)], weights=seen)
    repeated = train.repeat(seen[train])
    np.testing.assert_allclose(proba(found), model.fit(x[repeated], y[repeated]).predict_proba(x[test]))
    with pytest.raises(bp.InputError, match="KNeighborsClassifier takes no sample_weight"):
        judged(model, x, y, weights=seen / 2)


def test_subjects_stay_whole_and_reach_a_search_that_splits_by_them(subjects):
    rows = subjects(40, 5, 0, between=0.99)[0]
    # The nearest neighbour would be the subject's own row, and right every time.
    assert judged(KNeighborsClassifier(1), rows, "y", groups="subject").error.lower > 0.1
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 25]}, cv=GroupKFold(3))
    given = {"groups": rows["subject"], "cv": GroupKFold(5), "params": {"groups": rows["subject"]}}
    expected = cross_val_predict(search, rows[list("abcd")], rows["y"], method="predict_proba", **given)
    np.testing.assert_allclose(proba(judged(search, rows, "y", groups="subject", folds=GroupKFold(5))), expected)


def test_a_pipeline_gets_the_columns_as_they_are_and_text_that_it_names(two_clouds):
    notes = [f"note {at} says {state if at % 3 else 'little'}" for at, state in enumerate(two_clouds["state"])]
    rows = two_clouds.assign(side=np.where(two_clouds["v"] > 0, "up", "down"), note=notes, id=np.arange(300))
    columns = make_column_transformer((OneHotEncoder(), ["side"]), (CountVectorizer(), "note"), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression())
    with pytest.warns(bp.DataWarning, match="Left out: .*'id'"):
        found = judged(model, rows, folds=FOLDS)
    expected = cross_val_predict(
        model, rows.drop(columns=["state", "id"]), rows["state"], cv=FOLDS, method="predict_proba"
    )
    np.testing.assert_allclose(proba(found), expected)


def test_an_array_stays_an_array(two_clouds):
    x, y = two_clouds[["u", "v"]].to_numpy(), two_clouds["state"].to_numpy()
    model = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), StandardScaler(copy=False), GaussianNB())
    expected = cross_val_predict(GaussianNB(), x[:, :1], y, cv=FOLDS, method="predict_proba")
    np.testing.assert_allclose(proba(judged(model, x, y, folds=FOLDS)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [(False, True), (-1, 7), (0.5, 1.5), (1.0, 2.0), ("10", "9"), (1, "other")])
@pytest.mark.parametrize("classifier", [GaussianNB(), LinearSVC()], ids=repr)
def test_labels_keep_their_type(two_clouds, labels, classifier):
    x, y = two_clouds[["u", "v"]], (two_clouds["state"] == "ill").to_numpy(int)
    found = judged(classifier, x, pd.Series([labels[at] for at in y], x.index), folds=FOLDS)
    assert {(type(label), label) for label in found.labels} == {(type(label), label) for label in labels}
    assert found.to_pandas()["action"].tolist() == [labels[at] for at in cross_val_predict(classifier, x, y, cv=FOLDS)]


def test_a_label_that_a_fold_lacks_gets_no_probability(two_clouds):
    rows = two_clouds.assign(state=["a rare one", *two_clouds["state"][1:]])
    found = judged(LogisticRegression(), rows, folds=[(np.arange(100, 300), np.arange(100))])
    expected = (
        LogisticRegression().fit(rows[["u", "v"]][100:], rows["state"][100:]).predict_proba(rows[["u", "v"]][:100])
    )
    np.testing.assert_allclose(proba(found), np.column_stack([np.zeros(100), expected]))


def test_it_is_cloned_and_seeded(two_clouds):
    forest = make_pipeline(StandardScaler(), RandomForestClassifier(5))
    before = pickle.dumps(forest)
    first, second = (bp.compare([forest, bp.Gaussian()], two_clouds, "state") for _ in range(2))
    assert pickle.dumps(forest) == before
    assert list(first.evaluations) == ["RandomForestClassifier", "gaussian"]
    pd.testing.assert_frame_equal(first.to_pandas(), second.to_pandas())


def test_labels_without_probabilities_are_judged_as_certain(two_clouds):
    rule = bp.MinRisk(LOSS)
    comparison = bp.compare([LinearSVC(), bp.Gaussian()], two_clouds, "state", rule, folds=FOLDS)
    given = cross_val_predict(LinearSVC(), two_clouds[["u", "v"]], two_clouds["state"], cv=FOLDS)
    found = comparison.evaluations["LinearSVC"]
    assert found.risk.value == pytest.approx(np.mean((given != two_clouds["state"]) * np.where(given == "ill", 1, 5)))
    assert list(found.summary.index) == ["risk"]
    assert np.isnan(comparison.to_pandas().loc["LinearSVC", ["log_loss", "brier_difference"]]).all()
    assert "labels of 'LinearSVC' as certain" in repr(comparison)


def test_a_second_class_prior_is_warned_of(two_clouds):
    with pytest.warns(bp.CalibrationWarning, match="its class_weight has moved them already"):
        judged(LogisticRegression(class_weight={"ill": 3}), two_clouds, class_prior={"ill": 0.1, "well": 0.9})


@pytest.mark.parametrize(
    ("classifier", "options", "kind", "words"),
    [
        (GaussianNB, {}, bp.InputError, r"call it: GaussianNB\(\)"),
        (LinearRegression(), {}, bp.InputError, "LinearRegression is no classifier"),
        (GaussianMixture(2), {}, bp.InputError, "GaussianMixture is no classifier"),
        (make_pipeline(StandardScaler()), {}, bp.InputError, "StandardScaler is no classifier"),
        (LinearSVC(), {"rule": bp.Minimax()}, bp.InputError, "no predict_proba.*CalibratedClassifierCV"),
        (LinearSVC(), {"rule": bp.Reject(cost=0.1)}, bp.InputError, "no predict_proba"),
        (
            GaussianNB(),
            {"rule": bp.Reject(min_stability=0.9)},
            bp.UnsupportedError,
            "stability and regret need posterior draws",
        ),
        (GaussianNB(), {"rule": bp.Minimax(), "calibration": "model"}, bp.UnsupportedError, "held-out"),
        (GaussianNB(), {"rule": bp.NeymanPearson("ill", alpha=0.001)}, bp.InputError, "or ask less of the rule"),
    ],
)
def test_what_a_classifier_cannot_do_is_refused(two_clouds, classifier, options, kind, words):
    with pytest.raises(kind, match=words):
        judged(classifier, two_clouds, **options)


def test_its_own_failure_is_passed_on_under_its_name(survey):
    with pytest.raises(bp.InputError, match=r"LogisticRegression\(\) failed.*'q2'.*an encoder.*could not convert"):
        judged(LogisticRegression(), survey, "label")


class Bare:
    """It has the two methods, and nothing else of scikit-learn."""

    def fit(self, X, y):
        self.inner = LogisticRegression().fit(X, y)

    def predict_proba(self, X):
        return self.inner.predict_proba(X)


@pytest.mark.parametrize("classifier", [LogisticRegression(), Bare()], ids=["scikit-learn's", "bare"])
def test_a_fit_gives_its_probabilities_and_moves_them_by_bayes_formula(two_clouds, classifier):
    train, new = two_clouds[:200], two_clouds[200:]
    fit = bp.fit(classifier, train, "state", labels=["well", "ill"])
    expected = LogisticRegression().fit(train[["u", "v"]], train["state"]).predict_proba(new[["u", "v"]])[:, ::-1]
    np.testing.assert_allclose(fit.predict(new[["v", "u"]]).proba, expected)
    moved = expected / train["state"].value_counts(normalize=True)[["well", "ill"]].to_numpy() * [0.9, 0.1]
    found = fit.predict(new, class_prior={"well": 0.9, "ill": 0.1}).proba
    np.testing.assert_allclose(found, moved / moved.sum(axis=1, keepdims=True))
    assert not hasattr(classifier, "classes_")
    updated = bp.fit(classifier, train[:90], "state", labels=["well", "ill"]).update(train[90:])
    np.testing.assert_allclose(updated.predict(new).proba, expected)


def test_new_levels_text_and_dates_reach_it_as_they_are(two_clouds):
    rows = two_clouds.assign(
        side=np.where(two_clouds["v"] > 0, "up", "down"),
        note=[f"note {at} says {state if at % 3 else 'little'}" for at, state in enumerate(two_clouds["state"])],
        day=pd.date_range("2024-01-01", periods=300),
    )
    train, new = rows[:200], rows[200:].assign(side="upwards")
    steps = make_column_transformer(
        (FunctionTransformer(lambda frame: frame["side"].str.len().to_frame()), ["side"]),
        (FunctionTransformer(lambda frame: frame["day"].dt.day.to_frame()), ["day"]),
        (CountVectorizer(), "note"),
        remainder="passthrough",
    )
    model = make_pipeline(steps, LogisticRegression())
    found = bp.fit(model, train, "state", correct=False).predict(new).proba
    expected = model.fit(train.drop(columns="state"), train["state"]).predict_proba(new.drop(columns="state"))
    np.testing.assert_allclose(found, expected)


def test_an_overconfident_one_is_corrected_except_as_the_model_to_beat(two_clouds):
    rng = np.random.default_rng(0)
    echoes = two_clouds.assign(**{f"u{at}": two_clouds["u"] + rng.normal(0, 0.1, 300) for at in range(8)})
    as_it_is = judged(GaussianNB(), echoes, folds=FOLDS)
    corrected = bp.cross_validate(GaussianNB(), echoes, "state", folds=FOLDS)
    expected = cross_val_predict(
        GaussianNB(), echoes.drop(columns="state"), echoes["state"], cv=FOLDS, method="predict_proba"
    )
    np.testing.assert_allclose(proba(as_it_is), expected, atol=1e-12)
    assert corrected.log_loss.upper < as_it_is.log_loss.lower


def test_it_joins_a_stack(two_clouds):
    fit = bp.fit(bp.Stack([bp.NaiveBayes(), LogisticRegression()]), two_clouds, "state")
    members = fit.details["members"]
    assert members.loc["LogisticRegression()", "held_out"] == "folds"
    assert members.loc["LogisticRegression()", "log_loss"] == pytest.approx(members["log_loss"].iloc[0], abs=0.02)
    assert np.isfinite(fit.predict(two_clouds[:5]).interval()).all()


def test_in_a_stack_it_gets_text_as_text(two_clouds):
    rows = two_clouds.assign(hint=two_clouds["state"].where(two_clouds["v"] > -0.5, "none").astype(object))
    text_alone = make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include=object)))
    fit = bp.fit(bp.Stack([make_pipeline(text_alone, LogisticRegression())]), rows, "state")
    assert fit.predict(rows[rows["hint"] == "ill"]).proba.sel(label="ill").min() > 0.9


@pytest.mark.slow
def test_in_a_stack_its_intervals_hold_the_true_probabilities():
    covered = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(500, 10))
        truth = special.expit(x[:, 0] - x[:, 1])
        fit = bp.fit(bp.Stack([LogisticRegression()]), x[:300], rng.random(300) < truth[:300], draws=100)
        lower, upper = fit.predict(x[300:]).interval(0.9).values[:, 1].T
        covered.append(np.mean((lower < truth[300:]) & (truth[300:] < upper)))
    assert np.mean(covered) > 0.9 - 3 * stats.sem(covered)


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: bp.Stack([one])], ids=["alone", "stacked"])
def test_its_fit_cannot_be_saved_but_its_rule_can(two_clouds, tmp_path, wrap):
    train, held = two_clouds[:150], two_clouds[150:]
    fit, again, other = (bp.fit(wrap(LogisticRegression(tol=tol)), train, "state") for tol in (1e-4, 1e-4, 0.1))
    with pytest.raises(bp.UnsupportedError, match=r"LogisticRegression\(\), which only a pickle could store"):
        fit.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
    bp.NeymanPearson({"ill": 0.2}).calibrate(fit.predict(held), "state").save(tmp_path / "rule.json")
    rule = bp.load_rule(tmp_path / "rule.json")
    assert bp.evaluate(pickle.loads(pickle.dumps(again)).predict(held), "state", rule).label_error.value[0] <= 0.2
    with pytest.raises(bp.InputError, match="calibrated for another fit"):
        rule.decide(other.predict(held))


def test_the_estimator_searches_its_arguments(two_clouds):
    grid, x = {"density__n_neighbors": [1, 25]}, two_clouds[["u", "v"]]
    search = GridSearchCV(bp.BayesClassifier(KNeighborsClassifier(), correct=False), grid, cv=FOLDS)
    expected = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 25]}, cv=FOLDS)
    scores = [one.fit(x, two_clouds["state"]).cv_results_["mean_test_score"] for one in (search, expected)]
    np.testing.assert_allclose(*scores)


def test_a_fit_needs_probabilities(two_clouds):
    with pytest.raises(bp.InputError, match=r"no predict_proba.*CalibratedClassifierCV"):
        bp.fit(LinearSVC(), two_clouds, "state")


@pytest.mark.slow
def test_it_has_a_report_and_a_check(two_clouds, tmp_path):
    curved = two_clouds.assign(state=np.where(two_clouds["v"].abs() + two_clouds["u"] / 3 > 0.9, "ill", "well"))
    fit = bp.fit(LogisticRegression(), curved[:200], "state")
    assert fit.check().findings[0].columns == ("v",)
    assert (
        "LogisticRegression, fitted to 200 rows" in bp.report(fit, None, curved[200:], tmp_path / "a.html").read_text()
    )


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_subject_counts_once_in_the_class_prior(class_weight):
    subject = np.arange(200).repeat([2, 10] * 100)
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(subject % 2), "y": subject % 2})
    fit = bp.fit(LogisticRegression(class_weight=class_weight), rows, "y", groups=subject, correct=False)
    # Half of the subjects have each label, and 0.5 lies midway. The log odds there have a standard error of 0.09.
    assert fit.predict({"x": [0.5]}).proba.values[0, 1] == pytest.approx(0.5, abs=3 * 0.09 / 4)
