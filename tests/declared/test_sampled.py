"""Real NUTS fits of a conjugate model, against its closed form."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesppl as bp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")]
TRAIN = pd.DataFrame({"x": [-0.5, 0.3, 1.9, 2.4, 2.0, np.nan, 1.1], "state": [*"aabbbbb"]})
QUERY = pd.DataFrame({"x": [-3.0, -1.0, 0.5, 1.0, 3.0, 4.5, 5.5]})


@bp.density
def conjugate(x, y):
    mu = pm.Normal("mu", 0, 2, dims="label")
    pm.Normal("x", mu[y], 1, observed=x["x"])


def closed_form(rows):
    """The posterior mean and variance of each label's mu."""
    groups = rows.groupby("state")["x"]
    variance = 1 / (1 / 4 + groups.count().to_numpy())
    return variance * groups.sum().to_numpy(), variance


@pytest.fixture(scope="module")
def fit():
    return bp.fit(conjugate, TRAIN, "state", draws=4000, seed=1, progress=False)


def assert_matches_closed_form(fit, rows):
    mean, variance = closed_form(rows)
    x = QUERY.to_numpy()
    expected = stats.norm.logpdf(x, mean, np.sqrt(1 + variance))
    # The relative variance of p(x | mu) over the posterior is also closed-form.
    second_moment = stats.norm.pdf(x, mean, np.sqrt(0.5 + variance)) / (2 * np.sqrt(np.pi))
    error = np.sqrt((second_moment / np.exp(2 * expected) - 1) / fit.diagnostics.summary["ess_bulk"].min())
    assert (np.abs(fit.predict(QUERY).log_density.values - expected) < 4 * error).all()
    return expected, error


def test_the_predictive_averages_densities_not_probabilities(fit):
    expected, error = assert_matches_closed_form(fit, TRAIN)
    log_prior = np.log([3 / 9, 6 / 9])
    log_odds = np.diff(expected + log_prior)[:, 0]
    assert (np.abs(special.logit(fit.predict(QUERY).proba.values[:, 1]) - log_odds) < 4 * error.sum(axis=1)).all()
    mu = fit.idata.posterior["mu"].values.reshape(-1, 1, 2)
    wrong = special.softmax(stats.norm.logpdf(QUERY.to_numpy(), mu) + log_prior, axis=2).mean(axis=0)
    assert (np.abs(special.logit(wrong[:, 1]) - log_odds) > 8 * error.sum(axis=1)).any()


def test_intervals_match_the_posterior_given_the_row(fit):
    mean, variance = closed_form(TRAIN)
    rng = np.random.default_rng(0)
    joint = rng.dirichlet([3, 6], 400_000) * stats.norm.pdf(0.5, rng.normal(mean, np.sqrt(variance), (400_000, 2)))
    weight, proba = joint.sum(axis=1), joint[:, 1] / joint.sum(axis=1)
    prediction = fit.predict({"x": [0.5]})
    lower, upper = prediction.interval(0.8).sel(label="b").values[0]
    tails = np.average([proba < lower, proba > upper], weights=weight, axis=1)
    np.testing.assert_allclose(tails, 0.1, atol=4 * np.sqrt(0.09 / 8000))
    decision = bp.MinError().decide(prediction)
    agrees = (proba > 0.5) == (decision.action.item() == "b")
    assert decision.stability.item() == pytest.approx(np.average(agrees, weights=weight), abs=4 * np.sqrt(0.25 / 8000))
    regret = np.average(~agrees * np.abs(2 * proba - 1), weights=weight)
    assert decision.regret.item() == pytest.approx(regret, abs=4 * 0.2 / np.sqrt(8000))
    assert prediction.ess.item() / 16000 == pytest.approx(weight.mean() ** 2 / (weight**2).mean(), abs=0.02)


def test_typicality_matches_the_predictive_tail(fit):
    mean, variance = closed_form(TRAIN)
    expected = (2 * stats.norm.sf(np.abs(QUERY.to_numpy() - mean) / np.sqrt(1 + variance))).max(axis=1)
    # 4,000 reference rows, ranked by a score from 250 draws whose centre is off by about sd / √250.
    np.testing.assert_allclose(fit.predict(QUERY).typicality, expected, atol=4 * np.sqrt(0.25 / 4000 + 0.1 / 250))
    assert fit.predict({"x": [100.0]}).typicality.item() < 1e-12


@pytest.mark.parametrize("length", [1, len(TRAIN), 2500])
def test_any_batch_gives_a_row_the_same_answer(fit, length):
    batch = pd.DataFrame({"x": [*np.linspace(-2, 2, length - 1), 0.5]})
    np.testing.assert_array_equal(fit.predict(batch).proba[-1], fit.predict(QUERY).proba[2])


def test_a_far_row_warns_once_that_few_draws_carry_it(fit):
    prediction = fit.predict({"x": [0.0, 40.0]})
    with warnings.catch_warnings(record=True, action="always") as caught:
        prediction.interval()
        bp.MinError().decide(prediction).to_pandas()
    assert [(warning.message.notice.count, warning.message.notice.n_rows) for warning in caught] == [(1, 2)]


def test_a_fit_loaded_in_a_new_process_gives_identical_answers(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    script = f"""
import runpy, bayesppl as bp
here = runpy.run_path({str(Path(__file__))!r})
prediction = bp.load("fit.nc", density=here["conjugate"]).predict(here["QUERY"])
bp.MinError().decide(prediction).to_pandas().assign(typicality=prediction.typicality).to_parquet("answers")
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], cwd=tmp_path, check=True)
    prediction = fit.predict(QUERY)
    expected = bp.MinError().decide(prediction).to_pandas().assign(typicality=prediction.typicality)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "answers"), expected, check_exact=True)
    assert list(az.summary(az.from_netcdf(tmp_path / "fit.nc")).index) == ["mu[a]", "mu[b]"]


def test_pickling_keeps_the_answers(fit):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(QUERY).proba, fit.predict(QUERY).proba)


def test_update_takes_a_new_label(fit):
    later = pd.DataFrame({"x": [0.4, 4.0, 5.0], "state": [*"acc"]})
    updated = fit.update(later)
    assert (updated.labels, fit.labels) == (("a", "b", "c"), ("a", "b"))
    assert_matches_closed_form(updated, pd.concat([TRAIN, later]))


def test_arviz_gets_all_that_it_needs():
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(size=40), "state": [True, False] * 20})
    fit = bp.fit(conjugate, rows, "state", draws=500, seed=1, progress=False)
    assert fit.diagnostics.ok
    tree = fit.to_arviz(posterior_predictive=True, prior_predictive=True, seed=0)
    by_pymc = pm.compute_log_likelihood(fit.idata, model=fit.model, extend_inferencedata=False, progressbar=False)
    np.testing.assert_allclose(tree.log_likelihood["features"], by_pymc["x"])
    assert az.loo(tree).p == pytest.approx(2, abs=1)
    assert float(tree.prior_predictive["x"].var()) == pytest.approx(4 + 1, rel=4 * np.sqrt(2 / 1000))
    assert fit.idata.posterior["mu"].sel(label=True).shape == (4, 500)
    with warnings.catch_warnings(action="ignore"):
        assert len(az.compare({"one": tree, "other": tree})) == 2
        for plot in (az.plot_trace, az.plot_forest, az.plot_energy, az.plot_ppc_dist):
            plot(tree)
    plt.close("all")


def test_a_bad_fit_warns_and_says_what_to_try():
    with pytest.warns(bp.SamplingWarning, match="(?s)bulk ESS.*Raise draws"):
        fit = bp.fit(conjugate, TRAIN, "state", draws=20, tune=20, seed=1, progress=False)
    assert not fit.diagnostics.ok
    assert "Too few effective draws" in repr(fit)


def test_training_cells_outside_the_support_are_named():
    positive = bp.density(lambda x, y: pm.Exponential("x", pm.Gamma("rate", 2, 1, dims="label")[y], observed=x["x"]))
    with pytest.raises(bp.InputError, match=r"Column 'x' is impossible .* in 1 training rows, such as -0\.5"):
        bp.fit(positive, TRAIN, "state", seed=1, progress=False)
