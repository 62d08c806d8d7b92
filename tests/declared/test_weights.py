"""Declared densities on rows with weights or groups."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = pytest.mark.slow
PUMPS = pd.DataFrame(
    {
        "alarms": [0, 3, 1, 7, 4, 9],
        "hours": [1.0, 2.0, 0.5, 1.5, 3.0, 2.5],
        "y": [*"aaabbb"],
        "n": [0.12, 2.5, 1.0, 0.4, 6.0, 0.75],
    }
)


@bp.density
def poisson(x, y):
    rate = pm.Gamma("rate", 2, 1, dims="label")
    pm.Poisson("alarms", rate[y] * x["hours"], observed=x["alarms"])


@bp.density
def scaled_by_the_rows(x, y):
    mu = pm.Normal("mu", x.train[["x0", "x1"]].median().to_numpy(), x["x0"].std(), shape=(2, 2))
    pm.MvNormal("pair", mu[y], np.array([[1, 0.3], [0.3, 1]]), observed=x[["x0", "x1"]])
    pm.Normal("x2", mu[y, 0], x.train["x2"].std(), observed=x["x2"])


@bp.density
def normal(x, y):
    mu = pm.Normal("mu", 0, 10, dims="label")
    pm.Normal("x", mu[y], 1, observed=x["x"])


def log_posterior(fit):
    model = fit.model
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    return lambda *values: logp({variable.name: at for variable, at in zip(model.value_vars, values, strict=True)})


def gamma_posterior(rows):
    sums = rows[["alarms", "hours"]].mul(rows.n, axis=0).groupby(rows.y).sum()
    return stats.gamma(2 + sums.alarms.to_numpy(), scale=1 / (1 + sums.hours.to_numpy()))


@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")  # It samples one chain.
def test_fractional_weights_give_the_poisson_gamma_posterior_through_saving_and_updating(fit_on_prior_draws, tmp_path):
    # The update samples afresh, so only it needs NUTS.
    fit_on_prior_draws(poisson, PUMPS[:4], "y", draws=3000, weights="n").save(tmp_path / "first.nc")
    fit, exact = bp.load(tmp_path / "first.nc", density=poisson).update(PUMPS[4:]), gamma_posterior(PUMPS)
    drawn, ess = fit.idata.posterior["rate"].values.reshape(-1, 2), fit.diagnostics.summary["ess_bulk"].min()
    assert (np.abs(drawn.mean(axis=0) - exact.mean()) < 4 * exact.std() / np.sqrt(ess)).all()
    logp = log_posterior(fit)
    assert np.ptp([logp(np.log(rate)) - exact.logpdf(rate).sum() for rate in drawn[::1000]]) < 1e-9


def test_whole_weights_give_the_model_of_the_expanded_table(fit_on_prior_draws, blobs):
    rows, times = blobs(20, 3, 0), np.random.default_rng(0).integers(1, 9, 20)
    rows.iloc[:3, 1], rows.iloc[2:5, 2] = np.nan, np.nan
    found = log_posterior(fit_on_prior_draws(scaled_by_the_rows, rows, "y", weights=times))
    expected = log_posterior(
        fit_on_prior_draws(scaled_by_the_rows, rows.loc[rows.index.repeat(times)], "y", weights=np.ones(times.sum()))
    )
    for mu in np.random.default_rng(1).normal(size=(3, 2, 2)):
        assert found(mu) == pytest.approx(expected(mu), rel=1e-12)


def test_huge_weights_keep_their_proportions_in_the_training_frame_and_lose_no_row(fit_on_prior_draws):
    shown = []

    @bp.density
    def watched(x, y):
        shown.append(x.train)
        poisson.function(x, y)

    weights = np.array([1e9, 3e9, 1e-3, 1, 1, 1])
    fit_on_prior_draws(watched, PUMPS, "y", weights=weights)
    assert len(shown[-1]) < 200_000
    assert set(shown[-1].hours) == set(PUMPS.hours)
    assert shown[-1].hours.mean() == pytest.approx(np.average(PUMPS.hours, weights=weights), rel=1e-4)


def test_covariates_are_resampled_by_weight(fit_on_prior_draws):
    simulated = fit_on_prior_draws(poisson, PUMPS, "y", weights="n").simulate(4000, seed=0)
    counts = simulated.hours.value_counts()[PUMPS.hours.to_numpy()]
    assert stats.chisquare(counts, 4000 * PUMPS.n / PUMPS.n.sum()).pvalue > 0.001


def subjects(seed, n_subjects=30):
    """Unit normal rows, 1.5 apart by label, with 80% of the variance between subjects."""
    rng, subject = np.random.default_rng(seed), np.arange(n_subjects).repeat(10)
    noise = np.sqrt(0.8) * rng.normal(size=n_subjects)[subject] + np.sqrt(0.2) * rng.normal(size=len(subject))
    return pd.DataFrame({"x": noise + 1.5 * (subject % 2), "y": subject % 2, "subject": pd.Categorical(subject)})


def test_groups_widen_the_posterior_to_the_true_error_of_the_mean(fit_on_prior_draws):
    fit = fit_on_prior_draws(normal, subjects(0, 400), "y", groups="subject")
    logp, step = log_posterior(fit), np.array([1.0, 0.0])
    precision = 2 * logp(0 * step) - logp(step) - logp(-step)
    # The variance of a label's mean is (0.8 + 0.2 / 10) / 200. From 400 subjects, the correlation is known to 0.013.
    assert 200 / precision == pytest.approx(0.82, abs=4 * 0.013)
    with pytest.raises(bp.UnsupportedError, match="cannot join"):
        fit.predict(subjects(1), per="subject")


def test_a_density_that_models_the_subjects_is_not_discounted(fit_on_prior_draws):
    @bp.density
    def by_subject(x, y):
        mu, effect = pm.Normal("mu", 0, 10, dims="label"), pm.Normal("effect", 0, 1, dims="subject_level")
        pm.Normal("x", mu[y] + effect[x["subject"]], 0.5, observed=x["x"])

    grouped, plain = (fit_on_prior_draws(by_subject, subjects(0), "y", groups=by) for by in ("subject", False))
    point = np.array([0.1, 1.2]), np.linspace(-1, 1, 30)
    assert log_posterior(grouped)(*point) == log_posterior(plain)(*point)
    assert [rv.name for rv in grouped.model.observed_RVs] == ["x"]
