"""The code that a finding offers can be pasted into a density."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesppl as bp
from bayesppl.checking import mends, shapes
from bayesppl.data import Column
from benchmarks import check as planted
from benchmarks.verdict import discrete

pytestmark = pytest.mark.slow

AWKWARD = 'it\'s "a"/{b}'
N = 1500
rng = np.random.default_rng(0)
kept = rng.random(N) < 0.7
CELLS = {
    "Normal": rng.normal(1, 2, N),
    "LogNormal": rng.lognormal(3, 0.8, N),
    "Gamma": rng.gamma(1.5, 1e-4, N),
    "SkewNormal": stats.skewnorm.rvs(-4, size=N, random_state=rng),
    "ExGaussian": rng.normal(size=N) + rng.exponential(3, N),
    "StudentT": rng.standard_t(3, N),
    "two humps": rng.normal(5 * kept),
    "three humps": rng.normal(5 * rng.integers(3, size=N)),
    "Poisson": rng.poisson(4, N),
    "NegativeBinomial": rng.negative_binomial(2, 0.2, N),
    "ZeroInflatedPoisson": kept * rng.poisson(6, N),
    "ZeroInflatedNegativeBinomial": kept * rng.negative_binomial(4, 0.3, N),
    "HurdleLogNormal": kept * rng.lognormal(size=N),
    "HurdleGamma": kept * rng.gamma(1.5, size=N),
    "spiked normal": kept * rng.normal(1, 2, N),
    "Categorical": rng.choice([1, 2, 5], N),
}


def pasted(code, before="", after=""):
    return bp.density(lambda x, y: exec(f"{before}\n{code}\n{after}", {"pm": pm, "np": np, "x": x, "y": y}))


def assert_runs(density, table):
    model = density.model(table, "state")
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


@pytest.mark.parametrize("shape", CELLS)
def test_each_shape_is_recognised_and_its_code_runs(shape):
    x, y = CELLS[shape].astype(float), np.arange(N) % 2
    assert shapes.best_shape(shapes.cells_of(x, y, np.ones(N), 2), given_parent=False) == shape
    table = pd.DataFrame({AWKWARD: x, "u": np.sin(np.arange(N)), "state": y})[:60]
    variable = mends.Variable(Column(AWKWARD), x[:60])
    if shape == "Categorical":
        table = table.astype({AWKWARD: "category"})
    else:
        parent = mends.Variable(Column("u"), table["u"].to_numpy())
        assert_runs(pasted(mends.declaration(variable, shape, 2, parent)), table)
    assert_runs(pasted(mends.declaration(variable, shape, 2)), table)


def first_finding(density, table, **options):
    return bp.fit(density, table, "state", seed=1, progress=False, correct=False, **options).check(table).findings[0]


@pytest.mark.parametrize(
    ("change", "written"),
    [
        (lambda cells, ill: cells, "observed=x[columns]"),
        (lambda cells, ill: np.exp(cells), "pm.math.log(x[columns])"),
        (lambda cells, ill: cells.assign(c=cells["c"] * np.where(ill, -1, 1)), "for k in range(2)"),
    ],
)
def test_the_code_for_correlated_numbers_runs(change, written):
    table = planted.dependence(np.random.default_rng(1))
    table = (
        change(table[["a", "c"]], table["state"] == "ill").assign(state=table["state"]).rename(columns={"a": AWKWARD})
    )
    finding = first_finding(bp.Gaussian(covariance="diagonal"), table)
    assert written in finding.mend
    assert_runs(pasted(finding.mend), table)


def test_the_code_for_dependent_categories_runs():
    rng = np.random.default_rng(1)
    table = discrete(rng).assign(b=lambda rows: rows["b"].where(rng.random(600) < 0.5, rows["a"]))
    table["c"] = rng.normal(table["a"] == "yes")
    finding = first_finding(bp.NaiveBayes(), table)
    assert (finding.kind, set(finding.columns), finding.family) == ("dependence", set("abc"), "bp.TAN()")
    assert_runs(pasted(finding.mend), table)


@pytest.mark.parametrize("n_labels", [2, 3])
def test_the_terms_for_observed_y_run(n_labels):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(3000, 3)), columns=[*"abe"]).assign(site=rng.choice([*"uvw"], 3000))
    score = table.eval("a * a + a * b + e") + 2 * (table["site"] == "u") + rng.logistic(size=3000)
    table["state"] = pd.qcut(score, n_labels, labels=False)
    shape, outcome = ("2", "Bernoulli") if n_labels == 2 else ("(2, 3)", "Categorical")
    before = f"score = x[['a', 'b']] @ pm.Normal('slope', 0, 2, shape={shape})"
    after = f"pm.{outcome}('outcome', logit_p=score, observed=y)"
    fit = bp.fit(pasted("", before, after), table[:1500], "state", estimate="map", progress=False)
    findings = fit.check(table[1500:]).findings
    assert {(one.kind, *one.columns) for one in findings} >= {
        ("curve", "a"),
        ("interaction", "a", "b"),
        ("omitted column", "e"),
        ("omitted column", "site"),
    }
    assert_runs(pasted("\n".join(one.mend for one in findings), before, after), table)
