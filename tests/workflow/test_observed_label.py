"""Functions with `observed=y`, which declare P(label | x)."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import bayesppl as bp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")]  # In ArviZ itself.

RNG = np.random.default_rng(0)
A, B = RNG.normal(-1, 0.2, 2000), RNG.normal([1.5, -0.5], 0.2, (2000, 2))


@bp.density
def logistic(x, y):
    a, b = pm.Normal("a", 0, 3), pm.Normal("b", 0, 3, shape=2)
    pm.Bernoulli("label", logit_p=a + x[["u", "v"]] @ b, observed=y)


def by_draw(rows):
    return special.expit(A[:, None] + B @ rows[["u", "v"]].to_numpy().T)


@pytest.fixture(scope="module")
def fit(patients, as_idata):
    return bp.fit(logistic, patients(300, 0), "state", idata=as_idata(a=(A,), b=(B, "b_dim_0")), progress=False)


def test_probabilities_intervals_and_stability_are_those_of_equally_weighted_draws(fit, patients):
    new = patients(20, 1)
    prediction, drawn = fit.predict(new, all_draws=True), by_draw(new)
    np.testing.assert_allclose(prediction.proba.sel(label="sick"), drawn.mean(axis=0), rtol=1e-10)
    bounds = np.quantile(drawn, [0.05, 0.95], axis=0, method="inverted_cdf").T
    np.testing.assert_allclose(prediction.interval().sel(label="sick"), bounds, atol=2e-3)
    agreeing = ((drawn > 0.5) == (drawn.mean(axis=0) > 0.5)).mean(axis=0)
    np.testing.assert_allclose(bp.MinError().decide(prediction).stability, agreeing)


def test_a_new_class_prior_reweights_by_the_training_shares(fit, patients):
    new, share = patients(20, 1), (patients(300, 0)["state"] == "sick").mean()
    assert fit.class_prior.sel(label="sick") == pytest.approx(share)
    shifted = fit.predict(new, class_prior={"healthy": 0.1, "sick": 0.9})
    ratio = special.logit(by_draw(new).mean(axis=0)) - special.logit(share)
    np.testing.assert_allclose(shifted.log_likelihood_ratio, ratio, atol=1e-9)
    np.testing.assert_allclose(shifted.proba.sel(label="sick"), special.expit(ratio + special.logit(0.9)))
    np.testing.assert_allclose(shifted.ess, 2000)


def test_a_missing_predictor_is_refused_unless_the_row_is_empty(fit):
    with pytest.raises(bp.InputError, match="'v' is missing"):
        fit.predict({"u": [1.0], "v": [None]})
    np.testing.assert_allclose(fit.predict({"u": [None], "v": [None]}).proba[0], fit.class_prior)


def test_what_needs_a_density_of_the_features_is_unsupported(fit, patients):
    new = patients(5, 1)
    for ask in [
        lambda: fit.predict(new).typicality,
        lambda: fit.predict(new).log_density,
        lambda: fit.simulate(3),
        lambda: fit.explain(new),
        lambda: fit.to_arviz(prior_predictive=True),
        lambda: bp.NeymanPearson("healthy", alpha=0.1).calibrate_from_model(fit),
        lambda: bp.bayes_error(fit),
        lambda: bp.value_of_information(fit, new, bp.Loss({"treat": 1, "wait": {"healthy": 0, "sick": 5}})),
        lambda: bp.plot.class_densities(fit),
    ]:
        with pytest.raises(bp.UnsupportedError, match="observed=y"):
            ask()


def test_rules_calibrate_on_held_out_rows_and_the_report_leaves_out_the_rest(fit, patients, tmp_path):
    held, new = patients(1500, 1), patients(1500, 2)
    rule = bp.NeymanPearson("healthy", alpha=0.1).calibrate(fit.predict(held), held["state"])
    missed = bp.evaluate(fit.predict(new), new["state"], rule).label_error.value.sel(label="healthy")
    assert missed == pytest.approx(0.1, abs=0.04)  # Three standard errors, from 1,000 rows on each side.
    assert bp.plot.decision_regions(fit, rule=bp.Minimax().calibrate(fit.predict(held), held["state"]))
    page = bp.report(fit, rule, new[:300], tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Stability" in page
    assert "made elsewhere" in page
    assert not [words for words in ("Weight of evidence", "Strongest reasons", "typicality") if words in page]


def test_it_is_saved_and_pickled_and_an_edit_is_refused(fit, patients, tmp_path):
    @bp.density
    def probit(x, y):
        a, b = pm.Normal("a", 0, 3), pm.Normal("b", 0, 3, shape=2)
        pm.Bernoulli("label", pm.math.invprobit(a + x[["u", "v"]] @ b), observed=y)

    new = patients(5, 1)
    fit.save(tmp_path / "fit.nc")
    for again in (bp.load(tmp_path / "fit.nc", density=logistic), pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(again.predict(new).proba, fit.predict(new).proba)
    with pytest.raises(bp.InputError, match="differs in 'label_value'"):
        bp.load(tmp_path / "fit.nc", density=probit)


def test_arviz_gets_the_likelihood_of_the_labels(fit, patients):
    rows, tree = patients(300, 0), fit.to_arviz(posterior_predictive=True, seed=0)
    expected = stats.bernoulli.logpmf(rows["state"] == "sick", by_draw(rows))
    np.testing.assert_allclose(tree["log_likelihood"]["label"][0], expected, atol=1e-9)
    np.testing.assert_allclose(tree["posterior_predictive"]["label"][0].mean("draw"), by_draw(rows).mean(0), atol=0.05)
    assert az.loo_pit(tree)["label"].shape == (300,)


def test_softmax_by_maximum_likelihood_is_that_of_scikit_learn():
    @bp.density
    def softmax(x, y):
        assert list(x.train["kind"].unique()[:1]) == list(rows["kind"][:1])
        a, b = pm.ZeroSumNormal("a", dims="label"), pm.ZeroSumNormal("b", dims="label")
        pm.Categorical("kind", logit_p=a + x["u"][:, None] * b, observed=y)

    rng = np.random.default_rng(1)
    y = rng.integers(3, size=200)
    rows = pd.DataFrame({"u": rng.normal(y), "kind": np.array(list("abc"))[y]})
    fit = bp.fit(softmax, rows, "kind", estimate="mle")
    peer = LogisticRegression(alpha=0, tol=1e-10, max_iter=1000).fit(rows[["u"]], rows["kind"])
    np.testing.assert_allclose(fit.predict(rows).proba, peer.predict_proba(rows[["u"]]), atol=1e-5)
    np.testing.assert_allclose(fit.parameters["b"].sel(label=["a", "b", "c"]), peer.coef_[:, 0], atol=1e-4)


def test_subjects_with_one_label_each_count_once(patients):
    rows = patients(100, 3).assign(subject=np.arange(100))
    repeated = rows.loc[rows.index.repeat(np.where(rows["state"] == "sick", 5, 2))].reset_index(drop=True)
    point = {"a": np.array(0.3), "b": np.array([1.0, -1.0])}
    once, grouped = logistic.model(rows, "state"), logistic.model(repeated, "state", groups="subject")
    assert grouped.compile_logp(mode="FAST_COMPILE")(point) == pytest.approx(
        once.compile_logp(mode="FAST_COMPILE")(point)
    )


def test_a_function_may_observe_features_as_well(alarms, as_idata):
    @bp.density
    def joint(x, y):
        pm.Bernoulli("worn", pm.Beta("share", 1, 1), observed=y)
        pm.Poisson("alarms", pm.Gamma("rate", 2, 1, dims="label")[y], observed=x["alarms"])

    rng = np.random.default_rng(2)
    share, rate = rng.beta(4, 6, 2000), rng.gamma([20, 50], 0.1, (2000, 2))
    fit = bp.fit(joint, alarms, "state", idata=as_idata(share=(share,), rate=(rate, "label")))
    expected = (np.column_stack([1 - share, share]) * stats.poisson.pmf(4, rate)).mean(axis=0)
    np.testing.assert_allclose(fit.predict({"alarms": [4]}).proba[0], expected / expected.sum())


@pytest.mark.parametrize(
    "observe",
    [
        lambda score, y: pm.Normal("outcome", score, observed=y),
        lambda score, y: pm.Poisson("outcome", pm.math.exp(score), observed=y),
        lambda score, y: pm.Bernoulli("outcome", logit_p=score, observed=y),
    ],
)
def test_a_distribution_that_is_not_over_the_labels_is_refused(observe):
    rows = pd.DataFrame({"u": np.linspace(0, 1, 30), "kind": list("abc") * 10})
    with pytest.raises(bp.InputError, match="no distribution over the 3 labels"):
        bp.fit(bp.density(lambda x, y: observe(pm.Normal("b") * x["u"], y)), rows, "kind")


def test_it_joins_a_stack_inside_the_estimator_which_passes_on_the_samplers_settings(patients):
    rows, new = patients(400, 0), patients(200, 1)
    model = bp.BayesClassifier(
        bp.Stack([logistic, bp.Gaussian()]), chains=2, tune=300, random_state=0, sample_kwargs={"max_treedepth": 7}
    ).fit(rows[["u", "v"]], rows["state"])
    assert model.fit_.details["members"].loc["logistic", "held_out"] == "PSIS-LOO"
    truth = special.expit(-1 + 1.5 * new["u"] - 0.5 * new["v"])
    # Three coefficients from 400 rows leave an error of about 0.03.
    assert np.abs(model.predict_proba(new[["u", "v"]])[:, 1] - truth).mean() < 0.06
    assert len(model.fit_.simulate(5, seed=0)) == 5
