"""Scoring through the model's own graph equals SciPy, draw by draw, for every supported shape of model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.declared.declaration import Declaration
from bayesppl.fitting import LabelledTable, TableArguments

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")]
SHAPE = np.array([[1.0, 0, 0], [0.6, 0.8, 0], [-0.3, 0.2, 0.9]])


def table(n, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 11)), columns=[*"abcdefghkm", "child"])
    return frame.assign(
        hours=rng.integers(1, 4, n),
        count=rng.poisson(3, n),
        colour=rng.choice(["blue", "green", "red"], n),
        shade=rng.choice(["dark", "light"], n),
        shift=rng.integers(0, 3, n),
        life=np.minimum(rng.exponential(size=n), 1.5),
        note=[f"text {i}" for i in range(n)],
        when=pd.Timestamp("2020-01-01"),
        kind=np.arange(n) % 3,
    )


@bp.density
def univariate(x, y):
    centre = pm.Normal("centre", 0, 1)
    mu = pm.Normal("mu", centre, x.train["k"].std(), dims="label")
    rate = pm.Gamma("rate", 4, 4, dims="label")
    pm.Deterministic("per_row", mu[y])
    pm.StudentT("ab", nu=4, mu=mu[y][:, None], sigma=[1, 2], observed=x[["a", "b"]])
    pm.Poisson("count", rate[y] * x["hours"], observed=x["count"], dims="row")
    c = pm.NormalMixture("c", [0.3, 0.7], mu[y][:, None] + np.array([-1, 1]), 1, observed=x["c"])
    pm.Normal("child", 3 * c + x["a"] + pt.constant([0.0, 1.0, 5.0])[x["shift"]], 0.5, observed=x["child"])
    pm.Censored("life", pm.Exponential.dist(rate[y]), lower=None, upper=1.5, observed=x["life"])
    pm.CustomDist("m", mu[y], dist=lambda mu, size: pm.Laplace.dist(mu, 1, size=size), observed=x["m"])
    p = pm.Dirichlet("p", np.ones(3), dims=("label", "colour_level"))
    q = pm.Dirichlet("q", np.ones(2), dims=("label", "colour_level", "shade_level"))
    pm.Categorical("colour", p[y], observed=x["colour"])
    pm.Categorical("shade", q[y, x["colour"]], observed=x["shade"])


def univariate_terms(draws, rows):
    """Each column's log density from SciPy, as (draw, row, label)."""
    mu, rate = draws["mu"].values[0][:, None], draws["rate"].values[0][:, None]
    cell = {name: rows[name].to_numpy()[:, None] for name in rows}
    colour = rows["colour"].map({"blue": 0, "green": 1, "red": 2}).to_numpy()
    shade = (rows["shade"] == "light").to_numpy().astype(int)
    child_mean = 3 * cell["c"] + cell["a"] + np.array([0, 1, 5])[cell["shift"]]
    return {
        "a": stats.t.logpdf(cell["a"], 4, mu),
        "b": stats.t.logpdf(cell["b"], 4, mu, 2),
        "count": stats.poisson.logpmf(cell["count"], rate * cell["hours"]),
        "c": np.log(0.3 * stats.norm.pdf(cell["c"], mu - 1) + 0.7 * stats.norm.pdf(cell["c"], mu + 1)),
        "child": stats.norm.logpdf(cell["child"], child_mean + 0 * mu, 0.5),
        "life": np.where(cell["life"] == 1.5, -1.5 * rate, stats.expon.logpdf(cell["life"], scale=1 / rate)),
        "m": stats.laplace.logpdf(cell["m"], mu),
        "colour": np.log(draws["p"].values[0][:, :, colour]).transpose(0, 2, 1),
        "shade": np.log(draws["q"].values[0][:, :, colour, shade]).transpose(0, 2, 1),
    }


@bp.density
def multivariate(x, y):
    mu = pm.Normal("mu", 0, 1, shape=(3, 3))
    scale = pm.LogNormal("scale", 0, 0.3, dims="label")
    chol = scale[:, None, None] * SHAPE
    pm.MvNormal("abc", mu[y], chol=chol[y], observed=x[["a", "b", "c"]])
    pm.MvStudentT("def", nu=5, mu=mu[y], chol=chol[y], observed=x[["d", "e", "f"]])


def multivariate_logp(mu, scale, row):
    total = 0.0
    for names, family, extra in (
        (["a", "b", "c"], stats.multivariate_normal, ()),
        (["d", "e", "f"], stats.multivariate_t, (5,)),
    ):
        cells = row[names].to_numpy(dtype=float)
        if (seen := ~np.isnan(cells)).any():
            total += family(mu[seen], (scale**2 * SHAPE @ SHAPE.T)[np.ix_(seen, seen)], *extra).logpdf(cells[seen])
    return total


def averaged(per_draw):
    return special.logsumexp(per_draw, axis=0) - np.log(len(per_draw))


@pytest.fixture(scope="module")
def fit(fit_on_prior_draws):
    return fit_on_prior_draws(univariate, table(40, 0), "kind")


def test_roles_follow_what_is_read_and_observed(fit):
    assert set(fit.features) == {"a", "b", "c", "child", "count", "life", "m", "colour", "shade"}
    assert fit.covariates == ("hours", "shift")


def test_univariate_shapes_match_scipy(fit):
    rows = table(25, 1).assign(hours=2.5).drop(columns=["k", "note", "kind"])
    expected = averaged(sum(univariate_terms(fit.idata.posterior, rows).values()))
    np.testing.assert_allclose(fit.predict(rows).log_density, expected, rtol=1e-10)


@pytest.mark.parametrize("hidden", [["b"], ["count", "hours"], ["child", "c", "a"], ["life", "m", "shade"]])
def test_a_missing_cell_drops_its_term(fit, hidden):
    rows = table(6, 2)
    terms = univariate_terms(fit.idata.posterior, rows)
    expected = averaged(sum(term for name, term in terms.items() if name not in hidden))
    np.testing.assert_allclose(fit.predict(rows.assign(**dict.fromkeys(hidden))).log_density, expected, rtol=1e-10)


def test_a_missing_categorical_parent_is_summed_out(fit):
    rows = table(6, 3)
    by_colour = [fit.predict(rows.assign(colour=colour)).log_density for colour in ("blue", "green", "red")]
    with pytest.warns(bp.DataWarning, match="'colour' holds 'pink'"):
        found = fit.predict(rows.assign(colour=["pink", None, *rows["colour"][2:]])).log_density
    np.testing.assert_allclose(found[:2], special.logsumexp(by_colour, axis=0)[:2])
    np.testing.assert_allclose(found[2:], fit.predict(rows).log_density[2:])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"hours": np.nan}, "'hours' is missing"),
        ({"hours": [1, 1, -1, 1], "count": 0}, r"row 2 \(hours = -1"),
        ({"count": 2.7}, "'count' as whole numbers"),
        ({"shift": -1}, "indexes with column 'shift'"),
        ({"shift": 3}, "indexes with column 'shift'"),
    ],
)
def test_cells_that_pymc_would_misread_are_refused(fit, cells, message):
    with pytest.raises(bp.InputError, match=message):
        fit.predict(table(4, 4).assign(**cells))


def test_a_row_outside_every_support_is_impossible_and_harms_no_other(fit):
    rows = table(3, 5)
    decision = bp.MinError().decide(fit.predict(rows.assign(count=[-1, *rows["count"][1:]])))
    assert list(decision.reason.values) == ["impossible", "rule", "rule"]
    np.testing.assert_array_equal(decision.prediction.proba[1:], fit.predict(rows).proba[1:])


def test_simulation_keeps_the_dependence_between_columns(fit):
    rows = fit.simulate(4000, seed=0)
    residual = rows["child"] - 3 * rows["c"] - rows["a"] - np.array([0, 1, 5])[rows["shift"]]
    assert stats.kstest(residual, stats.norm(0, 0.5).cdf).pvalue > 0.001
    assert set(rows["hours"]) == {1, 2, 3}
    assert rows["life"].max() == 1.5
    pd.testing.assert_frame_equal(rows, fit.simulate(4000, seed=0))


def test_a_missing_continuous_parent_is_integrated_out(fit):
    rows, grid = table(2, 6), np.linspace(-9, 9, 901)
    each = [univariate_terms(fit.idata.posterior, rows.iloc[[at] * len(grid)].assign(c=grid)) for at in range(2)]
    expected = [averaged(special.logsumexp(sum(terms.values()), axis=1) + np.log(0.02)) for terms in each]
    np.testing.assert_allclose(fit.predict(rows.assign(c=np.nan)).log_density, expected, atol=0.01)
    assert fit.explain(rows).notnull().all()


def holed(rows, seed):
    return rows.assign(**rows[list("abcdef")].mask(np.random.default_rng(seed).random((len(rows), 6)) < 0.3))


def test_multivariate_shapes_and_their_marginals_match_scipy(fit_on_prior_draws):
    fit = fit_on_prior_draws(multivariate, table(20, 0), "kind", draws=5)
    rows = pd.concat([table(3, 1), holed(table(12, 2), 3)])
    mu, scale = fit.idata.posterior["mu"].values[0], fit.idata.posterior["scale"].values[0]
    per_draw = [
        [[multivariate_logp(mu[s, k], scale[s, k], row) for k in range(3)] for _, row in rows.iterrows()]
        for s in range(5)
    ]
    np.testing.assert_allclose(fit.predict(rows).log_density, averaged(np.array(per_draw)), rtol=1e-10)


def test_the_sampled_likelihood_uses_incomplete_rows_exactly():
    rows = pd.concat([table(9, 1), holed(table(12, 2), 3)])
    declaration = Declaration(
        multivariate.function, LabelledTable.of(multivariate, rows, "kind", TableArguments()).rows
    )
    point = declaration.trial_point()
    model = declaration.sampling_model(point)
    logp = model.compile_logp(model.potentials, mode="FAST_COMPILE")(
        {"mu": point["mu"], "scale_log__": np.log(point["scale"])}
    )
    expected = sum(
        multivariate_logp(point["mu"][row.kind], point["scale"][row.kind], row) for _, row in rows.iterrows()
    )
    assert logp == pytest.approx(expected, rel=1e-10)


def test_a_function_that_cannot_broadcast_y_and_has_only_a_logp(fit_on_prior_draws):
    @bp.density
    def stacked(x, y):
        mu = pm.Normal("mu", 0, 1, dims="label")
        pm.Normal("ab", pt.stack([mu[y], mu[y] + x["h"]], axis=1), 1, observed=x[["a", "b"]])
        pm.CustomDist("c", mu[y], logp=lambda value, mu: -abs(value - mu) - np.log(2), observed=x["c"])

    fit, rows = fit_on_prior_draws(stacked, table(20, 0), "kind"), table(5, 1)
    mu = fit.idata.posterior["mu"].values[0][:, None]
    a, b, c, h = (rows[name].to_numpy()[:, None] for name in "abch")
    expected = stats.norm.logpdf(a, mu) + stats.norm.logpdf(b, mu + h) + stats.laplace.logpdf(c, mu)
    np.testing.assert_allclose(fit.predict(rows).log_density, averaged(expected), rtol=1e-10)
    with pytest.raises(bp.UnsupportedError, match="'c' has a log density but no way to draw"):
        fit.simulate(5)
