"""What rests on integrating out a row's unknowns: training, subjects, new groups, and the checks of cells."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.declared.declaration import Declaration
from bayesppl.evaluation import outcome_of
from bayesppl.fitting import LabelledTable, TableArguments

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning"),
]
rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "a": rng.normal(size=24),
        "b": rng.normal(size=24),
        "n": rng.poisson(4, 24),
        "age": np.linspace(0, 59, 24),
        "site": np.resize([*"pqrstu"], 24),
        "kind": np.arange(24) // 6 % 2,
    }
)
WEIGHTS = rng.uniform(0.2, 3, 24)


def means():
    return pm.Normal("mu", 0, 1, dims="label")


def declared(function, rows=ROWS, **arguments):
    return Declaration(
        function, LabelledTable.of(bp.density(function), rows, "kind", TableArguments(rows=arguments)).rows
    )


def log_likelihood(model, **point):
    return model.compile_logp(model.potentials, mode="FAST_COMPILE")(point)


MU = np.array([-0.3, 0.8])


def narrow(x, y):
    pm.Normal("a", pm.Normal("z", means()[y], 1, dims="row"), 0.1, observed=x["a"])


def chain(x, y):
    pm.Normal("b", 2 * pm.Normal("a", means()[y], 1, observed=x["a"]), 0.5, observed=x["b"])


def test_a_weight_is_a_power_of_the_rows_integral():
    declaration = declared(narrow, weights=WEIGHTS)
    expected = WEIGHTS @ stats.norm.logpdf(ROWS.a, MU[ROWS.kind], np.sqrt(1.01))
    assert log_likelihood(declaration.sampling_model({"mu": MU}), mu=MU) == pytest.approx(expected, abs=0.01)
    declaration.check_training_integrals({"mu": MU})


def test_whole_weights_give_each_repeat_a_latent_variable_of_its_own():
    model = declared(narrow, weights=np.resize([1, 3], 24)).sampling_model({"mu": MU})
    assert model.eval_rv_shapes()["z"] == (48,)
    assert [rv.name for rv in model.observed_RVs] == ["a"]


def test_a_grid_that_is_too_coarse_warns():
    def narrower(x, y):
        pm.Normal("a", pm.Normal("z", means()[y], 1, dims="row"), 0.02, observed=x["a"])

    declaration = declared(narrower, weights=WEIGHTS)
    declaration.sampling_model({"mu": MU})
    with pytest.warns(bp.ApproximationWarning, match="fixed grid"):
        declaration.check_training_integrals({"mu": MU})


def test_training_sums_out_a_regime_and_keeps_the_declared_latent_variable():
    def mixed(x, y):
        shift = 3 * pm.Bernoulli("regime", 0.3, dims="row") + pm.Normal("z", dims="row")
        pm.Normal("a", means()[y] + shift, 1, observed=x["a"])

    model, z = declared(mixed).sampling_model({"mu": MU}), np.linspace(-1, 1, 24)
    residual = ROWS.a - MU[ROWS.kind] - z
    expected = np.log(0.7 * stats.norm.pdf(residual) + 0.3 * stats.norm.pdf(residual - 3)).sum()
    assert log_likelihood(model, mu=MU, z=z) == pytest.approx(expected, rel=1e-10)


def test_training_sums_out_a_missing_count():
    def counted(x, y):
        pm.Normal("a", pm.Poisson("n", pm.math.exp(1 + means()[y]), observed=x["n"]) / 4, 1, observed=x["a"])

    rows, counts = ROWS.assign(n=ROWS.n.mask(ROWS.index % 5 == 0)), np.arange(60)[:, None]
    joint = stats.poisson.logpmf(counts, np.exp(1 + MU[ROWS.kind])) + stats.norm.logpdf(ROWS.a, counts / 4)
    expected = np.where(rows.n.isna(), special.logsumexp(joint, axis=0), joint[ROWS.n, range(24)]).sum()
    assert log_likelihood(declared(counted, rows).sampling_model({"mu": MU}), mu=MU) == pytest.approx(
        expected, abs=1e-4
    )


def test_nuts_with_missing_parents_gives_the_exact_posterior():
    rows = ROWS.assign(a=ROWS.a.mask(ROWS.index % 3 > 0))
    fit = bp.fit(bp.density(chain), rows, "kind", chains=2, draws=2000, tune=300, seed=1, progress=False)
    # A row with a tells of mu through a alone. One without has b / 2 ~ N(mu, 1 + 1 / 16).
    weight = pd.Series(np.where(rows.a.isna(), 16 / 17, 1))
    precision = 1 + weight.groupby(rows.kind).sum()
    mean = (weight * rows.a.fillna(rows.b / 2)).groupby(rows.kind).sum() / precision
    drawn, ess = fit.idata.posterior["mu"].values.reshape(-1, 2), fit.diagnostics.summary["ess_bulk"].min()
    assert list(fit.idata.posterior) == ["mu"]
    assert (np.abs(drawn.mean(axis=0) - mean) < 4 / np.sqrt(precision * ess)).all()
    np.testing.assert_allclose(drawn.var(axis=0) * precision, 1, atol=4 * np.sqrt(2 / ess))


@bp.density
def sites(x, y):
    effect = pm.LogNormal("tau", 0, 0.2) * pm.Normal("z", dims="site_level")
    pm.Normal("a", means()[y] + effect[x["site"]], 0.1, observed=x["a"])


@pytest.fixture(scope="module")
def fit(fit_on_prior_draws):
    declared_levels = ROWS.assign(site=pd.Categorical(ROWS.site, [*"pqrstuv"]))
    return fit_on_prior_draws(sites, declared_levels, "kind", draws=200)


def joint_normal(fit, rows, own_variance=0.01):
    """Over (draw, label): rows of one new site share its effect, and those of a known one take its draws."""
    mu, tau, z = (fit.idata.posterior[name].values[0] for name in ("mu", "tau", "z"))
    code = pd.Index([*"pqrstu"]).get_indexer(rows.site)
    shared = (rows.site.to_numpy()[:, None] == rows.site.to_numpy()) & (code < 0)
    return np.array(
        [
            [
                stats.multivariate_normal.logpdf(
                    rows.a, mean + scale * own[code] * (code >= 0), scale**2 * shared + own_variance * np.eye(len(rows))
                )
                for mean in by_label
            ]
            for by_label, scale, own in zip(mu, tau, z, strict=True)
        ]
    )


def averaged(per_draw):
    return special.logsumexp(per_draw, axis=0) - np.log(len(per_draw))


VISITS = pd.DataFrame(
    {"site": ["new", "p", "new", "v", "p", "v", "lone", "new"], "a": [1, 0, 1.2, -2, 0.1, -2.1, 3, 0.9]}
)


def test_the_rows_of_a_subject_share_its_effect(fit):
    prediction = fit.predict(VISITS, per="site")
    by_draw = np.stack([joint_normal(fit, rows) for _, rows in VISITS.groupby("site", sort=False)], axis=1)
    np.testing.assert_allclose(prediction.log_density, averaged(by_draw), atol=1e-6)
    np.testing.assert_array_equal(fit.predict(VISITS[VISITS.site == "v"], per="site").proba, prediction.proba[2:3])
    lower, upper = prediction.interval(0.99).values.T
    assert (lower <= upper).all()


def test_a_subjects_weighted_rows_join_as_repeated_ones_do(fit):
    seen = np.array([2, 1, 0, 1, 3, 1, 2, 1])
    expected = fit.predict(VISITS.loc[VISITS.index.repeat(seen)], per="site")
    np.testing.assert_allclose(fit.predict(VISITS, per="site", weights=seen).log_density, expected.log_density)
    with pytest.raises(bp.InputError, match="whole numbers"):
        fit.predict(VISITS, per="site", weights=seen / 2)


def test_a_subject_may_span_groups(fit):
    with pytest.warns(bp.DataWarning, match="effects for 'site', but none for the subjects"):
        prediction = fit.predict(VISITS, per=np.zeros(8))
    np.testing.assert_allclose(prediction.log_density[0], averaged(joint_normal(fit, VISITS)), atol=1e-6)


def test_a_subjects_rows_keep_their_own_latent_variables(fit_on_prior_draws):
    @bp.density
    def nested(x, y):
        effect = pm.LogNormal("tau", 0, 0.2) * pm.Normal("z", dims="site_level")
        pm.Normal("a", means()[y] + effect[x["site"]] + pm.Normal("e", 0, 0.4, dims="row"), 0.3, observed=x["a"])

    fit, rows = fit_on_prior_draws(nested, ROWS, "kind", draws=5, groups="site"), VISITS[VISITS.site == "new"]
    expected = averaged(joint_normal(fit, rows, 0.25))
    np.testing.assert_allclose(fit.predict(rows, per="site").log_density[0], expected, atol=1e-6)


@pytest.mark.usefixtures("without_nuts")
def test_cross_validation_scores_the_sites_that_a_fold_lacks_as_new():
    found = bp.cross_validate(sites, ROWS, "kind", groups="site", folds=2, draws=5, chains=1, progress=False)
    losses = []
    for fold in outcome_of(found).folds:
        mu, tau = (fold.fit.idata.posterior[name].values[0] for name in ("mu", "tau"))
        rows = ROWS.iloc[fold.test]
        density = stats.norm.pdf(rows.a.to_numpy()[:, None, None], mu, np.hypot(tau, 0.1)[:, None]).mean(axis=1)
        joint = density * fold.fit.class_prior.values
        losses += list(-np.log(joint[range(len(rows)), rows.kind] / joint.sum(axis=1)))
    assert found.log_loss.value == pytest.approx(np.mean(losses), abs=1e-6)


def test_a_row_without_a_site_is_a_new_group_and_says_so(fit):
    with pytest.warns(bp.DataWarning, match="'site' is missing in 1 rows, so each is scored as a new group"):
        found = fit.predict({"site": [None, "new"], "a": [0.5, 0.5]}).log_density.values
    np.testing.assert_array_equal(found[0], found[1])


def test_a_row_of_a_new_site_is_ranked_among_new_sites(fit_on_prior_draws, fit):
    mu, tau = (fit.idata.posterior[name].values[0] for name in ("mu", "tau"))
    a, grid = np.array([0.3, 2.0, 4.0]), np.linspace(-12, 12, 2401)
    density = stats.norm.pdf(grid[:, None, None], mu, np.hypot(tau, 0.1)[:, None]).mean(axis=1)
    at = density[np.searchsorted(grid, a)]
    expected = ((density * (density <= at[:, None])).sum(axis=1) * 0.01).max(axis=1)
    # The score that ranks them rests on 125 of the draws, whose centre is off by about 1 / √125 of a deviation of 1.4.
    np.testing.assert_allclose(fit.predict({"site": "new", "a": a}).typicality, expected, atol=2 * 0.8 / 1.4 / 125**0.5)


def test_replicated_rows_of_a_new_site_share_a_fresh_effect(fit):
    rows = pd.DataFrame({"site": ["new", "new", "other"], "a": 0.0, "kind": 0})
    copies = fit.to_arviz(rows, posterior_predictive=True, seed=0).posterior_predictive["a"].values[0]
    effects = (copies - fit.idata.posterior["mu"].values[0, :, :1]) / fit.idata.posterior["tau"].values[0, :, None]
    assert stats.kstest(effects[:, 0], "norm").pvalue > 0.001
    assert np.corrcoef(effects.T)[0, 1] > 0.97
    assert abs(np.corrcoef(effects.T)[0, 2]) < 4 / np.sqrt(200)


def test_effects_with_a_fixed_prior_warn_of_a_new_level_and_refuse_a_gap(fit_on_prior_draws):
    @bp.density
    def fixed(x, y):
        pm.Normal("a", means()[y] + pm.Normal("u", 0, 10, dims="site_level")[x["site"]], 1, observed=x["a"])

    fit = fit_on_prior_draws(fixed, ROWS, "kind")
    with pytest.warns(bp.DataWarning, match="'site' holds a level that training did not have.*fixed prior"):
        fit.predict({"site": ["P"], "a": [0.0]})
    with pytest.raises(bp.InputError, match="'site' is missing in 1 rows"):
        fit.predict({"site": [None], "a": [0.0]})


def test_a_missing_count_is_summed_over_its_bulk_and_its_spike_at_zero(fit_on_prior_draws):
    @bp.density
    def inflated(x, y):
        n = pm.ZeroInflatedPoisson("n", 0.5, 1000, observed=x["n"])
        pm.Normal("a", means()[y] + n / 1000, 0.5, observed=x["a"])

    fit, counts = fit_on_prior_draws(inflated, ROWS, "kind", draws=2), np.arange(1500)
    chances = 0.5 * (counts == 0) + 0.5 * stats.poisson.pmf(counts, 1000)
    expected = stats.norm.pdf(0.2, fit.idata.posterior["mu"].values[0, :, :, None] + counts / 1000, 0.5) @ chances
    found = fit.predict({"n": [np.nan], "a": [0.2]}).log_density[0]
    np.testing.assert_allclose(found, np.log(expected.mean(axis=0)), atol=1e-5)


def test_an_integral_that_does_not_settle_warns(fit_on_prior_draws):
    @bp.density
    def rippled(x, y):
        pm.Normal("a", means()[y] + pm.math.sin(3000 * pm.Normal("z", dims="row")), 0.01, observed=x["a"])

    fit = fit_on_prior_draws(rippled, ROWS, "kind", draws=2)
    with pytest.warns(bp.ApproximationWarning, match="left an error of up to"):
        fit.predict(ROWS[:3])


@pytest.mark.parametrize(("age", "index"), [(85, 8), (-3, -1), (60, 6)])
def test_a_computed_index_out_of_range_names_the_column_and_the_row(age, index, fit_on_prior_draws):
    @bp.density
    def by_decade(x, y):
        pm.Normal("a", pm.Normal("e", shape=(2, 6))[y, (x["age"] // 10).astype("int64")], 1, observed=x["a"])

    rows = pd.DataFrame({"a": 0.0, "age": [20, age]}, index=["Ann", "Bo"])
    with pytest.raises(
        bp.InputError, match=f"column 'age', which at row 'Bo' holds {age}.*index {index}, outside 0 to 5"
    ):
        fit_on_prior_draws(by_decade, ROWS, "kind").predict(rows)
    with pytest.raises(bp.InputError, match="column 'age', which at training row number 24"):
        fit_on_prior_draws(by_decade, ROWS.assign(age=[*ROWS.age[:23], age]), "kind")


def test_a_negative_index_whose_entry_is_thrown_away_is_allowed():
    def against_the_first(x, y):
        effect = pm.math.switch(x["site"] > 0, pm.Normal("b", shape=5)[x["site"] - 1], 0)
        pm.Normal("a", means()[y] + effect, 1, observed=x["a"])

    declared(against_the_first).check_training_rows()


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_simulated_rows_are_censored_as_often_as_the_training_rows(side, fit_on_prior_draws):
    sign, rng = 1 if side == "upper" else -1, np.random.default_rng(0)

    @bp.density
    def flagged(x, y):
        bounds = {"lower": None, "upper": None, side: pm.math.switch(x["cut"], x["t"], sign * np.inf)}
        pm.Censored("t", pm.Normal.dist(1e-3 * means()[y], 1), **bounds, observed=x["t"])

    event, limit = rng.normal(size=4000), rng.normal(0.5, 1, 4000)
    rows = pd.DataFrame({"t": sign * np.minimum(event, limit), "cut": event > limit, "kind": np.arange(4000) % 2})
    simulated = fit_on_prior_draws(flagged, rows, "kind").simulate(4000, seed=1)
    assert simulated.cut.mean() == pytest.approx(stats.norm.sf(0.5 / np.sqrt(2)), abs=4 * np.sqrt(2 * 0.25 / 4000))
    for cut in (False, True):
        assert stats.ks_2samp(simulated.t[simulated.cut == cut], rows.t[rows.cut == cut]).pvalue > 0.001
