"""`density.model`, draws that were made elsewhere, the sampler's settings, and awkward names."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesppl as bp
from bayesppl.reporting.context import ReportContext

pytestmark = pytest.mark.slow

RATES = np.random.default_rng(0).gamma([20, 50], 0.1, (2000, 2))
LABELS = {"label": ["fine", "worn"]}


@bp.density
def counts(x, y):
    rate = pm.Gamma("rate", 2, 1, dims="label")
    pm.Deterministic("ratio", rate[1] / rate[0])
    pm.Poisson("alarms", rate[y], observed=x["alarms"])


def exact(alarms):
    by_label = alarms.groupby("state")["alarms"]
    return stats.gamma(2 + by_label.sum(), scale=1 / (1 + by_label.size()))


def test_draws_of_pm_sample_on_the_model_give_the_posterior(alarms):
    idata = pm.sample(model=counts.model(alarms, "state"), chains=2, tune=300, random_seed=0, progressbar=False)
    fit = bp.fit(counts, alarms, "state", idata=idata)
    assert "Sampling looks sound" in repr(fit)
    np.testing.assert_allclose(fit.parameters["rate"], exact(alarms).mean(), atol=4 * 0.35 / np.sqrt(1000))
    with pytest.warns(bp.DataWarning, match="observed other values of 'alarms'"):
        bp.fit(counts, alarms[:100], "state", idata=idata)


def test_draws_of_advi_are_taken_but_not_called_sound(alarms):
    with counts.model(alarms, "state"):
        idata = pm.fit(50, random_seed=0, progressbar=False).sample(2000, random_seed=0)
    fit = bp.fit(counts, alarms, "state", idata=idata)
    assert "cannot be checked" in repr(fit)
    np.testing.assert_allclose(fit.parameters["rate"], idata["posterior"]["rate"].mean(["chain", "draw"]))


def test_given_draws_score_exactly_in_any_order_of_labels_and_are_never_reused(alarms, as_idata, tmp_path):
    fit = bp.fit(counts, alarms, "state", idata=as_idata({"label": ["worn", "fine"]}, rate=(RATES[:, ::-1], "label")))
    fit.save(tmp_path / "fit.nc")
    fit = bp.load(tmp_path / "fit.nc", density=counts)
    prediction = fit.predict({"alarms": [4]})
    np.testing.assert_allclose(np.exp(prediction.log_density[0]), stats.poisson.pmf(4, RATES).mean(axis=0))
    assert prediction.interval().shape == (1, 2, 2)
    assert fit.parameters["ratio"] == pytest.approx((RATES[:, 1] / RATES[:, 0]).mean())
    for again in (lambda: fit.update(alarms), lambda: bp.report(fit, None, alarms, tmp_path / "page.html", folds=2)):
        with pytest.raises(bp.UnsupportedError, match="made elsewhere"):
            again()
    with pytest.raises(bp.InputError, match="has seen every row"):
        bp.cross_validate(counts, alarms, "state", idata=fit.idata)


@pytest.mark.parametrize(
    ("coords", "variables", "words"),
    [
        (LABELS, {"mean": (RATES, "label")}, "no draws of 'rate'"),
        (None, {"rate": (RATES[:, [0, 1, 1]], "label")}, r"must have the shape \(2,\)"),
        ({"label": ["good", "worn"]}, {"rate": (RATES, "label")}, "for 'good', 'worn'"),
        (LABELS, {"rate": (RATES * np.nan, "label")}, "missing or infinite"),
        (LABELS, {"rate": (-RATES, "label")}, "prior of 'rate' rules out"),
    ],
)
def test_draws_of_another_model_are_refused(alarms, as_idata, coords, variables, words):
    with pytest.raises(bp.InputError, match=words):
        bp.fit(counts, alarms, "state", idata=as_idata(coords, **variables))


def test_another_order_of_labels_is_refused_where_it_changes_the_meaning(alarms, as_idata):
    @bp.density
    def shifted(x, y):
        pm.Poisson("alarms", pm.Gamma("rate", 2, 1, dims="label")[y] + y, observed=x["alarms"])

    @bp.density
    def logistic(x, y):
        pm.Bernoulli("worn", logit_p=pm.Normal("slope") * x["alarms"], observed=y)

    with pytest.raises(bp.InputError, match="in the order 'worn', 'fine'"):
        bp.fit(shifted, alarms, "state", idata=as_idata({"label": ["worn", "fine"]}, rate=(RATES, "label")))
    idata = as_idata(slope=(RATES[:, 0],))
    idata["observed_data"] = xr.Dataset({"worn": ("row", (alarms["state"] == "fine").to_numpy(int))})
    with pytest.raises(bp.InputError, match="in the order 'worn', 'fine'"):
        bp.fit(logistic, alarms, "state", idata=idata)


def test_other_misuses_of_idata_are_named(alarms, as_idata):
    idata = as_idata(LABELS, rate=(RATES, "label"), slope=(RATES[:, 0],))
    with pytest.warns(bp.DataWarning, match="'slope', which this density does not declare"):
        bp.fit(counts, alarms, "state", idata=idata)
    with pytest.raises(bp.InputError, match="no posterior draws"):
        bp.fit(counts, alarms, "state", idata={"rate": RATES})
    with pytest.raises(bp.InputError, match="nothing is sampled"):
        bp.fit(counts, alarms, "state", idata=idata, estimate="mle")
    with pytest.raises(bp.UnsupportedError, match="makes its own draws"):
        bp.fit(bp.Gaussian(), alarms, "state", idata=idata)


@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
def test_the_samplers_settings_reach_every_fold_and_outlast_saving(two_clouds, tmp_path):
    def depth(fit):
        return int(fit.idata["sample_stats"]["depth"].max())

    options = {"draws": 30, "tune": 30, "chains": 1, "progress": False, "sample_kwargs": {"max_treedepth": 1}}
    folds = bp.cross_validate(bp.StudentT(), two_clouds, "state", folds=2, **options)._outcome.folds
    folds[0].fit.save(tmp_path / "fit.nc")
    updated = bp.load(tmp_path / "fit.nc").update(two_clouds.iloc[folds[0].test])
    assert [*(depth(fold.fit) for fold in folds), depth(updated)] == [1, 1, 1]
    context = ReportContext.of(updated, bp.MinError(), two_clouds, 2, 0)
    assert [depth(fold.fit) for fold in context.folds] == [1, 1]
    with pytest.raises(bp.InputError, match="failed with sample_kwargs"):
        bp.fit(bp.StudentT(), two_clouds, "state", sample_kwargs={"nuts": {"no_such_setting": 1}})


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"draws": 5}, "to fit itself"), ({"target_accept": 95}, "between 0 and 1"), ({"init": len}, "saved"), (1, "map")],
)
def test_bad_settings_are_refused_before_sampling(alarms, settings, words):
    with pytest.raises(bp.InputError, match=words):
        bp.fit(counts, alarms, "state", sample_kwargs=settings)


def test_any_name_is_sampled_saved_and_shown_to_arviz(alarms, tmp_path):
    @bp.density
    def homes(x, y):
        p = pm.Dirichlet("p own/rent", np.ones((2, 2)), dims=("label", "own/rent_level"))
        pm.Categorical("own/rent", p[y], observed=x["own/rent"])
        for name in ("draw", "alarms:"):
            pm.Poisson(name, pm.Gamma(f"rate {name}", 2, 1, dims="label")[y], observed=x[name])

    rows = pd.DataFrame({"own/rent": np.where(alarms["alarms"] > 3, "own", "rent"), "state": alarms["state"]})
    rows = rows.assign(**{"draw": alarms["alarms"].to_numpy()[::-1], "alarms:": np.arange(120) % 7})
    fit = bp.fit(homes, rows, "state", chains=2, tune=300, seed=0, sample_kwargs={"target_accept": 0.97})
    assert fit.idata["sample_stats"]["mean_tree_accept"].mean() > 0.94
    seen = pd.crosstab(rows["state"], rows["own/rent"]).to_numpy() + 1
    np.testing.assert_allclose(fit.parameters["p own∕rent"], seen / seen.sum(axis=1, keepdims=True), atol=0.01)
    assert set(fit.to_arviz()["observed_data"]) == {"own∕rent", "draw_", "alarms:"}
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(bp.load(tmp_path / "fit.nc", homes).predict(rows).proba, fit.predict(rows).proba)
    assert bp.fit(homes, rows, "state", idata=fit.idata).parameters.keys() == fit.parameters.keys()


@pytest.mark.parametrize("way", ["logp", "dist"])
def test_a_known_custom_distribution_loads_when_it_is_passed_again(way, tmp_path):
    def laplace(centre):
        if way == "dist":
            return pm.CustomDist.dist(centre, dist=lambda centre, size: centre + pm.Laplace.dist(0, 1, size=size))
        return pm.CustomDist.dist(centre, logp=lambda value, centre: -abs(value - centre) - np.log(2))

    def given(centre):
        return {"noise": pm.Normal.dist(0, 1), "signal": laplace(centre)}

    fit, path = bp.known(given(2.0), "x"), tmp_path / "known.nc"
    fit.save(path)
    for again in (given(2.0), fit):
        found = bp.load(path, density=again).predict({"x": [0.5]}).log_density[0]
        np.testing.assert_allclose(found, [stats.norm.logpdf(0.5), stats.laplace.logpdf(0.5, 2)])
    with pytest.raises(bp.InputError, match="holds no code"):
        bp.load(path)
    with pytest.raises(bp.InputError, match="'signal' is not the one"):
        bp.load(path, density=given(2.01))
