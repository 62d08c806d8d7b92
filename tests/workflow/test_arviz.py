"""The groups of `to_arviz`, put through ArviZ's own functions."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesppl as bp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")]  # In ArviZ itself.


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # One row lies 3.8 deviations out, with k near 0.7.
def test_loo_of_the_label_is_the_exact_leave_one_out_log_loss(two_clouds):
    fits = {name: bp.fit(bp.Gaussian(), two_clouds, "state", features=[name], seed=0) for name in "vu"}
    trees = {name: fit.to_arviz(two_clouds, log_likelihood="label") for name, fit in fits.items()}
    exact = bp.cross_validate(bp.Gaussian(), two_clouds, "state", features=["u"], folds="loo")
    # The Monte Carlo error of the sum is about 0.05; without leaving rows out it would be 2 higher.
    assert az.loo(trees["u"]).elpd == pytest.approx(-300 * exact.log_loss.value, abs=0.2)
    assert list(az.compare(trees).index) == ["u", "v"]
    with pytest.raises(bp.InputError, match="True, False or"):
        fits["u"].to_arviz(two_clouds, log_likelihood="labels")


def test_one_tree_serves_loo_its_pit_and_the_sensitivity_to_the_prior(two_clouds):
    fit = bp.fit(bp.Gaussian(), two_clouds, "state", draws=500, seed=0)
    tree = fit.to_arviz(two_clouds, posterior_predictive=True, seed=0)
    by_label = two_clouds.groupby("state")["u"]
    expected = stats.norm.cdf(two_clouds["u"], by_label.transform("mean"), by_label.transform("std"))
    np.testing.assert_allclose(az.loo_pit(tree)["u"], expected, atol=0.05)
    assert az.loo(tree).elpd == az.loo(fit.to_arviz(two_clouds)).elpd
    assert az.psense_summary(tree).equals(az.psense_summary(fit.to_arviz(two_clouds)))


def test_the_log_prior_of_a_declared_density_includes_its_potentials(alarms, as_idata):
    @bp.density
    def counts(x, y):
        rate = pm.Gamma("rate", 200, 100, dims="label", initval=[1, 3])
        pm.Potential("alike", -((rate[0] - rate[1]) ** 2))
        pm.Poisson("alarms", rate[y], observed=x["alarms"])

    rates = np.random.default_rng(0).gamma([340, 440], [1 / 170, 1 / 150], (2000, 2))
    tree = bp.fit(counts, alarms, "state", idata=as_idata(rate=(rates, "label"))).to_arviz()
    np.testing.assert_allclose(tree["log_prior"]["rate"][0], stats.gamma.logpdf(rates, 200, scale=0.01).sum(axis=1))
    np.testing.assert_allclose(tree["log_prior"]["alike"][0], -(np.diff(rates)[:, 0] ** 2))
    assert "conflict" in az.psense_summary(tree)["diagnosis"].iloc[1]


def log_prior(density, rows, target):
    fit = bp.fit(density, rows, target, draws=3, chains=1, seed=0)
    tree = fit.to_arviz(rows)
    return tree["posterior"].to_dataset().isel(chain=0), sum(tree["log_prior"].data_vars.values()).values[0], fit


def test_the_log_prior_of_a_gaussian_is_normal_inverse_wishart(two_clouds):
    drawn, found, fit = log_prior(bp.Gaussian(), two_clouds, "state")
    (prior,) = fit._record.posterior.priors
    for total, means, covariances in zip(found, drawn["mu"].values, drawn["covariance"].values, strict=True):
        assert total == pytest.approx(
            sum(
                stats.invwishart.logpdf(covariances[k], prior.dof[k], prior.scale[k])
                + stats.multivariate_normal.logpdf(means[k], prior.mean[k], covariances[k] / prior.mean_count[k, 0])
                for k in range(2)
            )
        )


@pytest.mark.parametrize("density", [bp.NaiveBayes(smoothing=3), bp.TAN(smoothing=3)], ids=repr)
def test_the_log_prior_of_tables_is_dirichlet(density, survey):
    drawn, found, _ = log_prior(density, survey[["q3", "label"]], "label")
    (tables,) = drawn.data_vars.values()
    np.testing.assert_allclose(found, [sum(stats.dirichlet.logpdf(p, [3] * 3) for p in own) for own in tables.values])


@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_a_mixture_has_a_log_prior_and_parameters(two_clouds):
    fit = bp.fit(bp.Mixture(), two_clouds, "state", draws=50, tune=50, chains=1, seed=0, progress=False)
    drawn, model = fit.idata["posterior"].to_dataset().isel(chain=0, draw=0), fit.model
    for rv in model.free_RVs:
        expected = pm.logp(rv, drawn[rv.name].values).sum().eval(mode="FAST_COMPILE")
        assert fit.to_arviz()["log_prior"][rv.name][0, 0] == pytest.approx(expected)
    assert set(fit.parameters) == {"mu", "sigma", "correlation", "weight"}
    np.testing.assert_allclose(fit.parameters["weight"].sum("component"), 1)


@pytest.mark.parametrize("density", [bp.Parzen(), bp.KNN(), bp.Stack([bp.Parzen()])], ids=repr)
@pytest.mark.parametrize("kind", [True, "label"])
def test_bootstrap_draws_are_kept_from_psis(density, kind, two_clouds):
    fit = bp.fit(density, two_clouds, "state", draws=20, seed=0)
    with pytest.raises(bp.UnsupportedError, match="no posterior"):
        fit.to_arviz(log_likelihood=kind)
    assert "log_likelihood" not in fit.to_arviz(log_likelihood=False).children


def test_a_stack_warns_that_loo_may_flatter_it(two_clouds):
    with pytest.warns(bp.ApproximationWarning, match="may flatter"):
        bp.fit(bp.Stack([bp.Gaussian()]), two_clouds, "state", draws=20, seed=0).to_arviz()
