import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, MultinomialNB

import bayesppl as bp
from bayesppl.densities import density_state

SMOOTHED = bp.NaiveBayes(smooth_plug_ins=True)
ROWS = pd.DataFrame({"x": np.arange(6.0), "colour": list("rrgggr"), "label": list("AAABBB")})
NEW = pd.DataFrame({"x": [2.0], "colour": ["g"]})


def first_proba(fit):
    return fit.predict(NEW).proba.values[0, 0]


def counts(top):
    rng, y = np.random.default_rng(0), np.arange(30) % 4 % 3
    return rng.binomial(top, rng.uniform(0.1, 0.9, (3, 5))[y]), y


def test_the_textbook_example():
    assert first_proba(bp.fit(SMOOTHED, ROWS, "label", estimate="mle")) == pytest.approx(0.863484, abs=5e-7)
    assert first_proba(bp.fit(bp.NaiveBayes(), ROWS, "label", estimate="mle")) == pytest.approx(0.825901, abs=5e-7)
    assert first_proba(bp.fit(SMOOTHED, ROWS, "label")) == first_proba(bp.fit(bp.NaiveBayes(), ROWS, "label"))


@pytest.mark.parametrize("smoothing", [1, 0.3])
@pytest.mark.parametrize(
    ("kind", "top", "peer", "form"),
    [
        ("categorical", 2, CategoricalNB, np.asarray),
        ("binary", 1, BernoulliNB, np.asarray),
        ("binary", 1, BernoulliNB, sparse.csr_array),
        ("multinomial", 4, MultinomialNB, np.asarray),
        ("multinomial", 4, MultinomialNB, sparse.csr_array),
    ],
)
def test_it_agrees_with_scikit_learn(kind, top, peer, form, smoothing):
    x, y = counts(top)
    fit = bp.fit(bp.NaiveBayes(kinds=kind, smoothing=smoothing, smooth_plug_ins=True), form(x), y, estimate="mle")
    np.testing.assert_allclose(fit.predict(form(x)).proba, peer(alpha=smoothing).fit(x, y).predict_proba(x))


@pytest.mark.parametrize(("kind", "top"), [("binary", 1), ("multinomial", 4)])
def test_leave_one_out_in_closed_form_equals_refitting(kind, top):
    density = bp.NaiveBayes(kinds=kind, smooth_plug_ins=True)
    closed, refitted = (
        bp.cross_validate(density, *counts(top), folds=folds, estimate="mle") for folds in ("loo", LeaveOneOut())
    )
    assert "closed form" in repr(closed)
    assert closed.log_loss.value == pytest.approx(refitted.log_loss.value)


def test_a_label_with_no_cell_in_a_column_takes_its_levels_as_equally_likely():
    rows = ROWS.assign(colour=["r", "r", "g", None, None, None])
    fit = bp.fit(SMOOTHED, rows, "label", features=["colour"], estimate="mle")
    np.testing.assert_allclose(np.exp(fit.predict(NEW).log_density), [[2 / 5, 1 / 2]])
    np.testing.assert_allclose(fit.parameters["p"], [[2 / 5, 3 / 5], [1 / 2, 1 / 2]])
    with pytest.raises(bp.InputError, match="no value in column 'colour'"):
        bp.fit(bp.NaiveBayes(smoothing=0, smooth_plug_ins=True), rows, "label", estimate="mle")


def test_it_survives_saving_updating_and_the_estimator(tmp_path):
    bp.fit(SMOOTHED, ROWS.iloc[[0, 1, 3, 5]], "label", estimate="mle").save(tmp_path / "fit.nc")
    updated = bp.load(tmp_path / "fit.nc").update(ROWS.iloc[[2, 4]])
    assert first_proba(updated) == pytest.approx(0.863484, abs=5e-7)
    assert "smooth_plug_ins=True" in repr(updated)
    estimator = clone(bp.BayesClassifier(bp.NaiveBayes(), estimate="mle").set_params(density__smooth_plug_ins=True))
    found = estimator.fit(ROWS[list(NEW)], ROWS["label"]).predict_proba(NEW)
    assert found[0, 0] == pytest.approx(0.863484, abs=5e-7)


def test_without_the_option_nothing_shows_it():
    assert repr(bp.NaiveBayes()) == "NaiveBayes(smoothing=1, kinds=None)"
    assert density_state(bp.NaiveBayes())["settings"] == {"smoothing": 1.0, "kinds": None}


def test_the_option_is_a_truth_value():
    with pytest.raises(bp.InputError, match=r"smooth_plug_ins is 0\.5"):
        bp.NaiveBayes(smooth_plug_ins=0.5)
