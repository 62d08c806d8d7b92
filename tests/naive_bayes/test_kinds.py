"""Each kind against hand calculation, SciPy or scikit-learn, and how kinds are inferred."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB

import bayesppl as bp

SIX = pd.DataFrame({"a": [0, 0, 1, 1, 1, 0], "b": [0, 0, 0, 1, 1, 1], "y": list("AAABBB")})


def kinds_of(rows, **settings):
    return bp.fit(bp.NaiveBayes(**settings), rows, "y").details["kinds"]


@pytest.mark.parametrize("kinds", ["categorical", None])
def test_six_rows_by_hand(kinds):
    fit = bp.fit(bp.NaiveBayes(kinds=kinds), SIX, "y")
    with pytest.warns(bp.DataWarning, match="'a' holds 2") as caught:
        prediction = fit.predict({"a": [2, 0, np.nan], "b": [0, np.nan, np.nan]}, all_draws=True)
    np.testing.assert_allclose(prediction.proba[:, 0], [0.8, 0.6, 0.5])
    assert len(caught) == 1
    # With nothing observed, the interval is the class prior's. A tail share from 4,000 draws has an error of 0.0034.
    np.testing.assert_allclose(stats.beta(4, 4).cdf(prediction.interval()[2, 0]), [0.05, 0.95], atol=0.014)


def test_an_unseen_declared_level_gets_laplaces_share():
    rows = pd.DataFrame({"c": pd.Categorical(list("xy" * 7), list("xyz")), "y": ["A"] * 10 + ["B"] * 4})
    assert np.exp(bp.fit(bp.NaiveBayes(), rows, "y").predict({"c": "z"}).log_density[0, 0]) == pytest.approx(1 / 13)


@pytest.mark.parametrize(("settings", "estimate"), [({}, "mle"), ({"smoothing": 0}, "posterior")])
def test_only_smoothing_cures_a_zero_count(settings, estimate):
    proba = bp.fit(bp.NaiveBayes(**settings), SIX, "y", estimate=estimate).predict(SIX).proba
    assert proba.values[:, 0].tolist() == [1, 1, 1, 0, 0, 0]


def test_categories_match_scikit_learn():
    rng = np.random.default_rng(0)
    codes, y = rng.integers([2, 3, 5], size=(90, 3)), np.arange(90) % 3
    fit = bp.fit(bp.NaiveBayes(smoothing=0.3, kinds="categorical"), codes, y)
    peer = CategoricalNB(alpha=0.3).fit(codes, y)
    np.testing.assert_allclose(fit.predict(codes).proba, peer.predict_proba(codes))
    for found, expected in zip(fit._record.posterior.level_probabilities(None), peer.feature_log_prob_, strict=True):
        np.testing.assert_allclose(found[0], np.exp(expected))


def test_normal_columns_match_the_diagonal_gaussian_and_scikit_learn():
    values, y = np.random.default_rng(1).normal(size=(50, 3)), np.arange(50) % 3
    found = bp.fit(bp.NaiveBayes(), values, y, estimate="mle").predict(values).proba
    np.testing.assert_allclose(found, GaussianNB(var_smoothing=0).fit(values, y).predict_proba(values))
    fits = [bp.fit(density, values, y) for density in (bp.NaiveBayes(), bp.Gaussian(covariance="diagonal"))]
    np.testing.assert_array_equal(*(fit.predict(values).proba for fit in fits))
    np.testing.assert_array_equal(*(fit._record.posterior.gaussians(None)[1] for fit in fits))


def test_counts_are_negative_binomial_or_plugged_in_poisson():
    rows = pd.DataFrame({"n": [0, 3, 1, np.nan, 7, 9, 4], "y": list("AAAABBB")})
    query, density = np.array([0, 2, 40]), bp.NaiveBayes(kinds={"n": "count"})
    exposure = 3 + 1 / rows.n.mean()
    found = bp.fit(density, rows, "y").predict({"n": query}).log_density[:, 0]
    np.testing.assert_allclose(found, stats.nbinom.logpmf(query, 5, exposure / (exposure + 1)))
    found = bp.fit(density, rows, "y", estimate="mle").predict({"n": query}).log_density[:, 0]
    np.testing.assert_allclose(found, stats.poisson.logpmf(query, 4 / 3))


def test_log_normal_densities_are_in_the_datas_units():
    values, y = np.random.default_rng(2).lognormal(size=40), np.arange(40) % 2
    density, logs = bp.NaiveBayes(kinds="lognormal"), np.log(values[y == 0])
    found = bp.fit(density, values, y, estimate="mle").predict(values).log_density[:, 0]
    np.testing.assert_allclose(found, stats.lognorm.logpdf(values, logs.std(), scale=np.exp(logs.mean())))
    expected = bp.fit(bp.NaiveBayes(), np.log(values), y).predict(np.log(values)).proba
    np.testing.assert_allclose(bp.fit(density, values * 1e6, y).predict(values * 1e6).proba, expected)


def test_words_are_dirichlet_multinomial_and_their_plug_in_is_scikit_learns():
    counts, y = np.random.default_rng(3).poisson([3, 1, 2, 4], (30, 4)), np.arange(30) % 2
    density = bp.NaiveBayes(kinds="multinomial", smoothing=0.5)
    fit, concentration = bp.fit(density, counts, y), counts[y == 1].sum(axis=0) + 0.5
    for first in (0, 1):
        query, kept = np.where(np.arange(4) < first, np.nan, counts), counts[:, first:]
        expected = stats.dirichlet_multinomial.logpmf(kept, concentration[first:], kept.sum(axis=1))
        np.testing.assert_allclose(fit.predict(query).log_density[:, 1], expected)
    peer = MultinomialNB(alpha=1e-12).fit(counts, y)
    np.testing.assert_allclose(
        bp.fit(density, counts, y, estimate="mle").predict(counts).proba, peer.predict_proba(counts)
    )
    with pytest.raises(bp.UnsupportedError, match="typicality"):
        _ = fit.predict(counts).typicality


def test_a_word_that_is_often_missing_is_not_taken_for_rare():
    counts, y = np.random.default_rng(4).poisson(3.0, (2000, 3)).astype(float), np.arange(2000) % 2
    counts[:1600, 0] = np.nan
    shares = bp.fit(bp.NaiveBayes(kinds="multinomial"), counts, y, seed=0).idata["posterior"]["word_p"]
    np.testing.assert_allclose(shares.mean(["chain", "draw"]), 1 / 3, atol=0.03)


def test_kinds_are_inferred_cautiously():
    rng, y = np.random.default_rng(5), np.arange(400) % 2
    columns = {
        "normal": [
            rng.normal(size=400),
            rng.lognormal(size=400),
            rng.geometric(0.1, 400) - 1,
            rng.integers(18, 80, 400),
        ],
        "count": [rng.poisson(1 + 2 * y)],
        "binary": [y == 1, rng.integers(2, size=400), rng.choice([2.5, 4.0], 400), rng.choice(["m", "f"], 400)],
        "categorical": [rng.choice(list("abc"), 400)],
        "constant": [np.ones(400), np.full(400, "k"), np.zeros(400, bool)],
    }
    rows = pd.DataFrame({f"{kind} {at}": cells for kind, each in columns.items() for at, cells in enumerate(each)})
    assert kinds_of(rows.assign(y=y)) == {name: name.split()[0] for name in rows}
    assert kinds_of(rows.assign(y=y), kinds={"Count 0": "normal"})["count 0"] == "normal"


@pytest.mark.parametrize("convert", [lambda x: x * 1e6, lambda x: x * -1e-6, lambda x: x + 1e9])
def test_units_do_not_change_what_is_inferred_of_a_column_that_is_no_count(convert):
    rng, y = np.random.default_rng(6), np.arange(100) % 2
    values = np.column_stack([rng.random(100) < 0.3 + 0.4 * y, 1 + rng.poisson(1 + y), rng.lognormal(y)])
    found = bp.fit(bp.NaiveBayes(), convert(values), y).predict(convert(values)).proba
    np.testing.assert_allclose(found, bp.fit(bp.NaiveBayes(), values, y).predict(values).proba, atol=1e-5)


def test_a_cell_outside_an_inferred_kind_warns_and_outside_a_declared_one_is_refused():
    y = np.arange(400) % 2
    rows = pd.DataFrame({"n": np.random.default_rng(7).poisson(1 + y), "y": y})
    with pytest.warns(bp.DataWarning, match="'n' holds -1.0, 2.5.*normal"):
        np.testing.assert_allclose(bp.fit(bp.NaiveBayes(), rows, "y").predict({"n": [2.5, -1]}).proba, 0.5)
    with pytest.raises(bp.InputError, match=r"'n' holds 2\.5.*whole number"):
        bp.fit(bp.NaiveBayes(kinds="count"), rows, "y").predict({"n": 2.5})


def test_a_constant_category_has_no_influence():
    rows = SIX.iloc[1:].assign(c=True, d=pd.Categorical(["p"] * 5, ["p", "q"]))
    expected = bp.fit(bp.NaiveBayes(), SIX.iloc[1:], "y").predict(SIX).proba
    np.testing.assert_allclose(bp.fit(bp.NaiveBayes(), rows, "y").predict(SIX.assign(c=False, d="q")).proba, expected)


@pytest.mark.slow
def test_five_thousand_columns_give_finite_probabilities():
    rng, y = np.random.default_rng(8), np.arange(60) % 2
    values = np.hstack([rng.normal(size=(60, 2500)) + y[:, None], rng.random((60, 2500)) < 0.5])
    prediction = bp.fit(bp.NaiveBayes(), values[:50], y[:50]).predict(values[50:])
    np.testing.assert_allclose(prediction.proba[:, 1], y[50:], atol=1e-9)
    assert (prediction.log_density < -745).all()  # Their product would underflow.


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smoothing": -1}, "smoothing is -1"),
        ({"kinds": {"a": "poisson"}}, "column 'a' is 'poisson'.*'count'"),
        ({"kinds": ["normal"]}, "kinds is a list"),
        ({"kinds": {"z": "normal"}}, "'z' is not in the table"),
        ({"kinds": {"m": "count"}}, "'m' holds -1.0, 0.5"),
        ({"kinds": {"a": "lognormal"}}, "'a' holds 0.0.*positive"),
        ({"kinds": {"m": "binary"}}, "'m' has more than two values"),
        ({"kinds": {"t": "normal"}}, "'t' must be numeric"),
        ({"kinds": {"a": "multinomial"}}, "'a' is the only"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(bp.InputError, match=message):
        kinds_of(SIX.assign(m=[-1, 0.5, 1, 2, 3, 4], t=list("ababab")), **settings)
