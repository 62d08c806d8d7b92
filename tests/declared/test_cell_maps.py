"""A variable that observes a map of the cells gives densities and simulated cells in the table's own units."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import integrate, special, stats

import bayesppl as bp
from bayesppl.densities.declared.declaration import Declaration
from bayesppl.densities.declared.row_graph import plain_function
from bayesppl.fitting import LabelledTable, TableArguments

MU = np.array([[-0.5, 0.4], [-0.2, 0.9]])  # (draw, label)
DRAWS = xr.Dataset({"mu": (("chain", "draw", "label"), MU[None])})
COV = np.array([[1.0, 0.6, -0.3], [0.6, 0.8, 0.1], [-0.3, 0.1, 0.5]])
pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")


def table(n=24, seed=0):
    rng = np.random.default_rng(seed)
    positive = pd.DataFrame(rng.lognormal(size=(n, 3)), columns=[*"abc"])
    return positive.assign(
        p=rng.uniform(size=n), h=rng.normal(size=n), hue=["red", "tan"] * (n // 2), k=np.arange(n) % 2
    )


def density(likelihood):
    return bp.density(lambda x, y: likelihood(x, y, pm.Normal("mu", dims="label")[y]))


def normal_of(observed):
    def likelihood(x, y, mu):
        value = observed(x)
        pm.Normal("obs", mu if value.ndim == 1 else mu[:, None], 0.7, observed=value)

    return density(likelihood)


def declared(model):
    return Declaration(model.function, LabelledTable.of(model, table(), "k", TableArguments()).rows)


def averaged(per_draw):
    return special.logsumexp(per_draw, axis=0) - np.log(len(per_draw))


#: What is observed, and for each of its columns the same map in NumPy.
MAPS = {
    "numpy's log": (lambda x: np.log(x["a"]), {"a": np.log}),
    "named": (lambda x: pm.Deterministic("z", pt.log(x["a"] / pm.Data("unit", 3.0))), {"a": lambda a: np.log(a / 3)}),
    "logs": (
        lambda x: pt.stack([pt.log1p(x["a"]), pt.log10(x["b"]), pt.log2(x["c"] + 1), x["h"]], axis=1),
        {"a": np.log1p, "b": np.log10, "c": lambda c: np.log2(c + 1), "h": lambda h: h},
    ),
    "powers": (
        lambda x: pt.stack([pt.sqrt(x["b"]), (x["a"] ** 0.3 - 1) / 0.3, x["c"] ** 2, x["h"] ** 3, x["p"] ** -2]).T,
        {
            "b": np.sqrt,
            "a": lambda a: special.boxcox(a, 0.3),
            "c": np.square,
            "h": lambda h: h**3,
            "p": lambda p: p**-2,
        },
    ),
    "others": (
        lambda x: pt.stack(
            [pm.math.logit(x["p"]), pt.exp(-x["a"]), pt.arcsinh(x["h"] / 3), 2 / x["b"], 2 ** x["c"]], 1
        ),
        {"p": special.logit, "a": lambda a: np.exp(-a), "h": lambda h: np.arcsinh(h / 3), "b": lambda b: 2 / b}
        | {"c": np.exp2},
    ),
    "constants for each column": (
        lambda x: pt.concatenate([(1 - pt.log(x[["c", "a"]])) * np.array([2, -3]), x[["h"]] / x.train["h"].std()], 1),
        {"c": lambda c: 2 * (1 - np.log(c)), "a": lambda a: -3 * (1 - np.log(a)), "h": lambda h: h / table().h.std()},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MAPS)
def test_a_map_has_its_jacobian_and_its_inverse(name):
    observed, maps = MAPS[name]
    declaration, rows = declared(normal_of(observed)), table()
    (found,) = declaration.graph.evaluate({"mu": MU[0]}, declaration.rows.y, declaration.rows.values)
    step = 1e-6
    expected = [
        stats.norm.logpdf(g(rows[column]), MU[0, rows.k], 0.7)
        + np.log(np.abs((g(rows[column] * (1 + step)) - g(rows[column] * (1 - step))) / (2 * step * rows[column])))
        for column, g in maps.items()
    ]
    np.testing.assert_allclose(found.reshape(len(rows), -1), np.transpose(expected), rtol=1e-9, atol=1e-6)
    mapped = np.column_stack([g(rows[column]) for column, g in maps.items()]).squeeze()
    (cells,) = plain_function([], [declaration.graph.factors[0].cell_map.inverse(pt.constant(mapped))])()
    np.testing.assert_allclose(cells, rows[list(maps)].squeeze(), rtol=1e-9)


def correlated(x, y, mu):
    logs = pm.MvNormal("logs", mu[:, None] * np.ones(3), COV, observed=pm.math.log(x[["a", "b", "c"]]))
    pm.Normal("h", logs[:, 0] + pt.tanh(x["b"]), 1, observed=x["h"])


def correlated_logp(row, mu):
    cells = row[["a", "b", "c"]].to_numpy(float)
    seen = ~np.isnan(cells)
    logs = np.log(cells[seen])
    own = stats.multivariate_normal(np.full(seen.sum(), mu), COV[np.ix_(seen, seen)]).logpdf(logs) - logs.sum()
    return own + np.nan_to_num(stats.norm.logpdf(row["h"], np.log(row["a"]) + np.tanh(row["b"])))


def expected_of(logp, rows):
    """As (draw, row, label)."""
    return np.array([[[logp(row, mu) for mu in draw] for _, row in rows.iterrows()] for draw in MU])


@pytest.fixture(scope="module")
def fit():
    return bp.fit(density(correlated), table(), "k", idata=DRAWS, correct=False)


@pytest.mark.slow
def test_a_correlated_log_normal_matches_scipy_with_missing_cells(fit):
    rows = table(6, 1)
    rows.loc[0, "c"] = rows.loc[1, ["a", "h"]] = np.nan
    np.testing.assert_allclose(fit.predict(rows).log_density, averaged(expected_of(correlated_logp, rows)), rtol=1e-10)
    own = expected_of(correlated_logp, table())[:, np.arange(24), table().k]
    np.testing.assert_allclose(fit.to_arviz().log_likelihood["features"][0], own, rtol=1e-10)


@pytest.mark.slow
def test_a_missing_mapped_cell_is_integrated_from_under_its_child(fit):
    def logp(row, mu):
        return np.log(integrate.quad(lambda b: np.exp(correlated_logp(row.fillna(b), mu)), 0, np.inf)[0])

    rows = table(2, 1)[[*"abch"]].assign(b=np.nan)
    np.testing.assert_allclose(fit.predict(rows).log_density, averaged(expected_of(logp, rows)), atol=0.01)


@pytest.mark.slow
def test_a_new_cell_outside_the_domain_makes_its_row_impossible(fit):
    rows = table(4, 1).assign(a=[0.0, -1.0, -1.0, 1.0], c=[1.0, 1.0, np.nan, 1.0])
    prediction = fit.predict(rows)
    assert np.isneginf(prediction.log_density[:3]).all()
    assert np.isnan(prediction.proba[:3]).all()
    assert np.isfinite(prediction.proba[3]).all()


@pytest.mark.slow
def test_rounding_does_not_move_a_cell_into_the_domain():
    shares = bp.fit(normal_of(lambda x: pm.math.logit(x["p"] / 49)), table(), "k", idata=DRAWS, correct=False)
    rows = table(4, 1).assign(p=[49, 0, 49 - 1e-9, 1e-200])
    assert np.isfinite(shares.predict(rows).log_density.values[:, 0]).tolist() == [False, False, True, True]
    plain = bp.fit(bp.Gaussian(), table()[["a", "k"]], "k")
    assert "impossible under 'shares'." in repr(bp.compare({"shares": shares, "plain": plain}, rows))


def test_simulated_cells_are_in_the_units_of_the_table():
    one_draw = bp.fit(density(correlated), table(), "k", idata=DRAWS.isel(draw=[0]), correct=False)
    rows = one_draw.simulate(2000, seed=0)
    assert stats.kstest(rows["b"] / np.exp(MU[0, rows.k]), stats.lognorm(np.sqrt(COV[1, 1])).cdf).pvalue > 1e-3
    assert stats.kstest(rows["h"] - np.log(rows["a"]) - np.tanh(rows["b"]), "norm").pvalue > 1e-3


def test_a_negative_root_is_drawn_again_and_not_squared():
    rows = bp.fit(
        normal_of(lambda x: pt.sqrt(x["a"])), table(), "k", idata=DRAWS.isel(draw=[0]), correct=False
    ).simulate(4000, seed=0)
    roots = stats.truncnorm(-MU[0, 1] / 0.7, np.inf, MU[0, 1], 0.7)
    assert stats.kstest(np.sqrt(rows["a"][rows.k == 1]), roots.cdf).pvalue > 1e-3


@pytest.mark.slow
def test_the_estimate_is_that_of_the_mapped_table_with_weights_and_missing_cells():
    rows = table().assign(w=np.linspace(0.5, 3, 24), a=lambda rows: rows["a"].mask(rows.index < 3))
    fit = bp.fit(normal_of(lambda x: pt.log(x["a"])), rows, "k", weights="w", estimate="mle")
    expected = [np.average(np.log(own["a"]), weights=own["w"]) for _, own in rows.dropna().groupby("k")]
    np.testing.assert_allclose(fit.parameters["mu"], expected, atol=1e-6)


@pytest.mark.slow
def test_loading_notices_an_edited_map(tmp_path):
    path = tmp_path / "fit.nc"
    bp.fit(normal_of(lambda x: pt.log(x["a"] + 1)), table(), "k", idata=DRAWS, correct=False).save(path)
    assert bp.load(path, density=normal_of(lambda x: pt.log1p(x["a"]))).features == ("a",)
    for edited in (lambda x: pt.log(x["a"] + 1.001), lambda x: x["a"], lambda x: pt.abs(x["a"])):
        with pytest.raises(bp.InputError, match="not the one that this fit was sampled from"):
            bp.load(path, density=normal_of(edited))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observed", "cell"),
    [
        (lambda x: pt.log(x[["a", "p"]]), 0.0),
        (lambda x: pt.sqrt(x["p"]), 0.0),
        (lambda x: x["p"] ** 2, -0.5),
        (lambda x: pt.log(pt.square(x["p"])), -0.5),
        (lambda x: pm.math.logit(x["p"]), 1.0),
    ],
)
def test_a_training_cell_outside_the_domain_is_named(observed, cell):
    rows = table().assign(p=lambda rows: rows["p"].mask(rows.index < 2, cell))
    with pytest.raises(bp.InputError, match=f"(?s)'p' holds {cell:g}.* in 2 training rows.*arcsinh"):
        bp.fit(normal_of(observed), rows, "k")


def normal(mu, observed):
    return pm.Normal("obs", mu, 1, observed=observed)


REFUSED = {
    "clip": (lambda x, y, mu: normal(mu, pt.clip(x["a"], 0, 2)), "uses clip"),
    "round": (lambda x, y, mu: normal(mu, pt.log(pt.round(x["a"]) + 1)), "uses round"),
    "cast": (lambda x, y, mu: normal(mu, pt.log1p(x["a"].astype("int64"))), "uses cast"),
    "two cells": (lambda x, y, mu: normal(mu, pt.log(x["a"] / x["b"])), "other cells"),
    "one cell twice": (lambda x, y, mu: normal(mu, x["h"] * (1 - x["h"])), "with itself"),
    "mean of the rows": (lambda x, y, mu: normal(mu, x["a"] - x["a"].mean()), "other cells or rows"),
    "number of rows": (lambda x, y, mu: normal(mu, x["a"] / x["a"].shape[0]), "other cells or rows"),
    "a constant for each row": (lambda x, y, mu: normal(mu, x["a"] - x.train["b"].values), "other cells or rows"),
    "rotation": (lambda x, y, mu: normal(mu[:, None], x[["a", "b", "c"]] @ COV), "mixes"),
    "widened": (lambda x, y, mu: normal(mu[:, None], x["a"][:, None] * np.array([1, 2])), "repeats a column"),
    "stacked twice": (lambda x, y, mu: normal(mu[:, None], pt.stack([x["a"], pt.log(x["a"])], 1)), "observed twice"),
    "y": (lambda x, y, mu: normal(mu, x["a"] ** (y + 1)), "with y"),
    "parameter": (lambda x, y, mu: normal(mu, x["a"] ** pm.HalfNormal("power")), "depends on a parameter"),
    "categories": (lambda x, y, mu: normal(mu, pt.log1p(x["hue"])), "categories or indices in 'hue'"),
    "discrete": (lambda x, y, mu: pm.Poisson("obs", pt.exp(mu), observed=x["a"] - 1), "Jacobian"),
    "censored": (lambda x, y, mu: pm.Censored("obs", pm.Normal.dist(mu), None, 2, observed=pt.log(x["a"])), "Jacobian"),
    "hurdle": (lambda x, y, mu: pm.HurdleLogNormal("obs", 0.5, mu, 1, observed=x["a"] / 10), "Jacobian"),
    "fixed sum": (
        lambda x, y, mu: pm.Dirichlet("obs", pt.exp(mu)[:, None] * np.ones(2), observed=x[["a", "b"]] / 100),
        "Jacobian",
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_map_without_a_right_jacobian_is_refused(fault):
    likelihood, message = REFUSED[fault]
    with pytest.raises(bp.InputError, match=message):
        bp.fit(density(likelihood), table(), "k", idata=DRAWS, correct=False)
