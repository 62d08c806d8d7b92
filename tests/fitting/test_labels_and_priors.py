"""Rows without a label, the labels' order, and a prior for each row."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
ORDER = ["low", "medium", "high"]


@pytest.fixture(scope="module")
def grades():
    y = np.arange(90) % 3
    return pd.DataFrame({"x": np.random.default_rng(0).normal(y), "grade": np.array(ORDER)[y]})


def test_unlabelled_rows_are_refused_or_left_out_with_a_count(grades, tmp_path):
    gappy = grades.assign(grade=grades["grade"].mask(grades.index % 10 == 4))
    with pytest.raises(bp.InputError, match=r'missing in 9 of 90 rows.*unlabelled="drop"'):
        bp.fit(bp.Gaussian(), gappy, "grade")
    with pytest.warns(bp.DataWarning, match="Left out 5 of 50 rows, which have no label"):
        bp.fit(bp.Gaussian(), gappy[:50], "grade", unlabelled="drop").save(tmp_path / "fit.nc")
    with pytest.warns(bp.DataWarning, match="Left out 4 of 40 rows"):
        updated = bp.load(tmp_path / "fit.nc").update(gappy[50:])
    expected = bp.fit(bp.Gaussian(), gappy.dropna(), "grade")
    np.testing.assert_allclose(updated.predict(grades).proba, expected.predict(grades).proba)
    with pytest.raises(bp.InputError, match="unlabelled is 'skip'"):
        bp.fit(bp.Gaussian(), gappy, "grade", unlabelled="skip")


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Gaussian(), bp.TAN()], ids=repr)
def test_the_given_order_holds_everywhere(density, grades, tmp_path):
    bp.fit(density, grades[:60], "grade", labels=ORDER).save(tmp_path / "fit.nc")
    fit = bp.load(tmp_path / "fit.nc").update(grades[60:])
    prediction = fit.predict(grades)
    assert list(fit.labels) == list(fit.idata["posterior"]["label"].values) == ORDER
    assert list(prediction.to_pandas()) == [f"p_{label}" for label in ORDER]
    assert list(bp.evaluate(prediction, grades["grade"]).confusion["label"].values) == ORDER
    assert list(bp.cross_validate(density, grades, "grade", labels=ORDER).labels) == ORDER
    sorted_fit = bp.fit(density, grades, "grade")
    assert list(sorted_fit.labels) == sorted(ORDER)
    np.testing.assert_allclose(prediction.proba, sorted_fit.predict(grades).proba.sel(label=ORDER))
    assert fit.update(grades[:2].assign(grade="extreme")).labels == (*ORDER, "extreme")


def test_the_order_must_list_every_label_once(grades):
    for labels, message in (
        (ORDER[:2], "holds 'high', which labels does not list"),
        (ORDER * 2, "twice"),
        ("low", "list"),
    ):
        with pytest.raises(bp.InputError, match=message):
            bp.fit(bp.Gaussian(), grades, "grade", labels=labels)
    with pytest.warns(bp.DataWarning, match="No training row has the label 'extreme'"):
        fit = bp.fit(bp.Gaussian(), grades, "grade", labels=[*ORDER, "extreme"])
    assert fit.class_prior.sel(label="extreme") == pytest.approx(1 / 94)
    with pytest.warns(bp.DataWarning, match="'other'"):
        numbered = bp.fit(bp.Gaussian(), grades["x"].to_frame(), grades.index % 3, labels=[2, 1, 0, "other"])
    assert set(numbered.simulate(2000, seed=0)["label"]) == {2, 1, 0, "other"}


def test_each_row_gets_the_answer_of_its_own_prior(grades):
    fit, rows = bp.fit(bp.Gaussian(), grades, "grade", seed=1, draws=100), grades[:4]
    priors = pd.DataFrame([[0.1, 0.2, 0.7], [1, 0, 0], [0.5, 0.3, 0.2], [0.3, 0.3, 0.4]], columns=ORDER)

    def answers(rows, prior):
        prediction = fit.predict(rows, class_prior=prior)
        table = bp.MinError().decide(prediction).to_pandas()
        weights = fit.explain(rows, class_prior=prior).values[:, 0, 1]
        return table.assign(lower=prediction.interval().values[:, 1, 0], weight=weights)

    expected = pd.concat(answers(rows[at : at + 1], priors.loc[at]) for at in range(4))
    for given in (priors, priors[::-1], fit.predict(rows, class_prior=priors).class_prior):
        pd.testing.assert_frame_equal(answers(rows, given), expected)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (pd.DataFrame({"low": [0.5] * 2, "high": 0.5}), "one column for each label"),
        (pd.DataFrame([[10, 20, 70]] * 2, columns=ORDER), "is 70.0, 10.0, 20.0 at row 0"),
        (pd.DataFrame([[0.5, 0.5, 0], [np.nan, 0.5, 0.5]], columns=ORDER), "at row 1"),
        (pd.DataFrame([[0.5, 0.5, 0]], columns=ORDER), "lacks 1 rows"),
    ],
)
def test_a_bad_table_of_priors_is_refused(prior, message, grades):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(bp.Gaussian(), grades, "grade").predict(grades[:2], class_prior=prior)


@pytest.mark.slow
def test_dask_matches_priors_only_by_an_index_that_it_can_trust(grades):
    import dask.dataframe as dd

    fit, rows = bp.fit(bp.Gaussian(), grades, "grade"), dd.from_pandas(grades, 3)
    priors = pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1, 1], 90), columns=ORDER)
    found = bp.distributed.decide(fit, bp.MinError(), rows, class_prior=priors, spread=False).compute()
    np.testing.assert_allclose(found["p_low"], fit.predict(grades, class_prior=priors).proba.sel(label="low"))
    with pytest.raises(bp.InputError, match="known divisions"):
        bp.distributed.decide(fit, bp.MinError(), rows.reset_index(drop=True), class_prior=priors)
