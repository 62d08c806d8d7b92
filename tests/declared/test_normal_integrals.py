"""Normal effects in a normal mean, against the multivariate normal that they add up to."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.declared import integrator
from bayesppl.evaluation import outcome_of

pytestmark = pytest.mark.slow

CHOL = np.linalg.cholesky(0.5 + 0.5 * np.eye(4))


@bp.density
def two_markers(x, y):
    """An intercept and a slope for each patient and marker, and a disturbance that both markers share at a visit."""
    mu = pm.Normal("mu", shape=(2, 2))
    effects = pm.MvNormal("effects", np.zeros(4), chol=pm.LogNormal("tau", 0, 0.3) * CHOL, shape=(6, 4))[x["id"]]
    day = pm.Normal("day", 0, 0.4, dims="row")
    for at, name in enumerate("ab"):
        pm.Normal(name, mu[y, at] + effects[:, 2 * at] + effects[:, 2 * at + 1] * x["t"] + day, 0.3, observed=x[name])


def visits(ids, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(len(ids), 3)), columns=[*"abt"]).assign(id=ids)


def exact(fit, rows):
    """Over (draw, label), for one new patient's rows."""
    t, cells = rows["t"].to_numpy(), rows[["a", "b"]].to_numpy().T.ravel()
    design = np.kron(np.eye(2), np.column_stack([np.ones(len(t)), t])) @ CHOL
    noise = np.kron(0.4**2 + 0.3**2 * np.eye(2), np.eye(len(t)))
    seen, drawn = ~np.isnan(cells), fit.idata.posterior.isel(chain=0)
    return np.array(
        [
            stats.multivariate_normal.logpdf(
                cells[seen] - mu.repeat(len(t), axis=1)[:, seen],
                cov=(tau**2 * design @ design.T + noise)[np.ix_(seen, seen)],
            )
            for mu, tau in zip(drawn["mu"].values, drawn["tau"].values, strict=True)
        ]
    )


def averaged(log_density):
    return special.logsumexp(log_density, axis=0) - np.log(len(log_density))


@pytest.fixture(scope="module")
def fit(fit_on_prior_draws):
    train = visits(np.resize([*"uvwxyz"], 24), 0)
    return fit_on_prior_draws(two_markers, train.assign(y=np.arange(24) // 6 % 2), "y", draws=5)


def test_rows_and_subjects_need_no_quadrature(fit, monkeypatch):
    monkeypatch.delattr(integrator, "integrate")
    rows = visits(np.random.default_rng(0).permutation([*"ABBCCC", *"D" * 150]), 1)
    rows.loc[::4, "a"] = np.nan
    joined = fit.predict(rows, per="id").log_density
    for name, own in rows.groupby("id"):
        np.testing.assert_allclose(joined.sel(row=name), averaged(exact(fit, own)), rtol=1e-8)
        np.testing.assert_allclose(fit.predict(own, per="id").log_density[0], joined.sel(row=name), rtol=1e-13)
    expected = [averaged(exact(fit, rows[at : at + 1])) for at in range(8)]
    np.testing.assert_allclose(fit.predict(rows[:8]).log_density, expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
def test_a_row_so_far_out_that_rounding_spoils_the_closed_form_is_still_right(fit):
    rows = visits([*"AABB"], 2).assign(a=[0, 1, 1e5, 1e5])
    expected = [averaged(exact(fit, own)) for _, own in rows.groupby("id")]
    np.testing.assert_allclose(fit.predict(rows, per="id").log_density, expected, rtol=1e-9, atol=1e-6)


def test_a_running_answer_is_that_of_the_visits_so_far(fit):
    rows = visits([*"ABABAAB"], 3)
    found = fit.predict(rows, per="id", running=True, time="t").log_density
    expected = [averaged(exact(fit, rows[(rows["id"] == one.id) & (rows["t"] <= one.t)])) for one in rows.itertuples()]
    np.testing.assert_allclose(found, expected, rtol=1e-8)


@bp.density
def patients(x, y):
    effect = pm.HalfNormal("tau") * pm.Normal("z", dims="id_level")
    pm.Normal("a", pm.Normal("mu", dims="label")[y] + effect[x["id"]], 1, observed=x["a"])


@bp.density
def of_known_spread(x, y):
    pm.Normal("a", pm.Normal("mu", dims="label")[y] + pm.Normal("z", dims="id_level")[x["id"]], 1, observed=x["a"])


def test_subjects_with_effects_and_one_label_each_are_the_groups(fit_on_prior_draws, without_nuts):
    """Half of the patients are ill, and they come five times as often."""
    patient = np.arange(40).repeat(np.resize([2, 10], 40))
    rows = visits([f"p{one}" for one in patient], 4).assign(y=patient % 2)
    with pytest.warns(bp.BayesWarning, match="'id' has its own effect and only one label"):
        assert fit_on_prior_draws(patients, rows, "y").class_prior[1] == pytest.approx(0.5)
    with pytest.warns(bp.BayesWarning):
        result = bp.cross_validate(patients, rows, "y", folds=2, draws=5, chains=1, correct=False)
    one, other = (set(patient[fold.test]) for fold in outcome_of(result).folds)
    assert one.isdisjoint(other)
    assert fit_on_prior_draws(patients, rows, "y", groups=False).class_prior[1] == pytest.approx(201 / 242)
    slip = rows.assign(y=rows["y"].mask(np.arange(240) == 3, 0))
    for density, table in ((patients, slip), (of_known_spread, rows)):
        with pytest.warns(bp.BayesWarning, match="'id' has its own effect and only one label"):
            assert fit_on_prior_draws(density, table, "y").class_prior[1] == pytest.approx(0.5, abs=0.005)
    sites = rows.assign(y=np.arange(240) % 4 == 0)
    assert fit_on_prior_draws(patients, sites, "y").class_prior[1] == pytest.approx(61 / 242)
