"""Exact inference against brute-force enumeration, and at sizes where only logarithms would survive."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.networks import elimination

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.DataWarning", "ignore::bayesppl.ApproximationWarning")


def draws_of(fit, rows):
    posterior = fit._record.posterior
    return posterior.log_density_draws(posterior.layout.encode(rows), np.arange(posterior.n_draws))


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([0.5, 1, 3]), st.sampled_from([0, 0.2]))
def test_a_fitted_network_equals_enumeration(oracle, seed, n_nodes, smoothing, missing):
    truth = oracle.random(seed, n_nodes)
    rows, queries = truth.sample(150, seed, missing=missing, keep=["n0"]), truth.sample(30, seed + 1, missing=0.45)
    prediction = bp.fit(bp.BayesNet(edges=truth.edges, smoothing=smoothing), rows, "n0", draws=2).predict(queries)
    expected = oracle.counted(rows, truth.edges, smoothing)
    np.testing.assert_allclose(np.exp(prediction.log_density), expected.given_label(queries, "n0"), rtol=1e-10)
    if not truth.parents["n0"]:  # The label shares have their own prior, whatever the smoothing.
        expected.tables["n0"] = oracle.counted(rows, truth.edges).tables["n0"]
    joint = expected.with_label(queries, "n0")
    np.testing.assert_allclose(prediction.proba, joint / joint.sum(axis=1, keepdims=True), rtol=1e-10)


@pytest.mark.parametrize("estimate", ["posterior", "mle", "unbiased"])
@pytest.mark.parametrize("density", [bp.TAN(), bp.SPODE(), bp.SPODE(parent="n3")], ids=repr)
def test_a_tree_equals_enumeration(oracle, density, estimate):
    truth = oracle.random(3, 6)
    rows, queries = truth.sample(80, 0, missing=0.1, keep=["n0"]), truth.sample(60, 1, missing=0.4)
    fit = bp.fit(density, rows, "n0", estimate=estimate)
    assert len(fit.details["edges"]) == 5 + 4
    expected = oracle.counted(rows, fit.details["edges"], estimate == "posterior").given_label(queries, "n0")
    np.testing.assert_allclose(np.exp(fit.predict(queries).log_density), expected, rtol=1e-10)


def test_aode_is_the_normalised_mean_of_its_members(oracle):
    truth = oracle.random(4, 5)
    rows, queries = truth.sample(80, 0, missing=0.1, keep=["n0"]), truth.sample(60, 1, missing=0.4)
    fit, features = bp.fit(bp.AODE(), rows, "n0"), rows.columns.drop("n0")
    stars = [[*(("n0", x) for x in features), *((top, x) for x in features if x != top)] for top in features]
    expected = np.mean([oracle.counted(rows, edges).given_label(queries, "n0") for edges in stars], axis=0)
    np.testing.assert_allclose(np.exp(fit.predict(queries).log_density), expected, rtol=1e-10)
    every_row = truth.joint()[0][features].drop_duplicates()
    np.testing.assert_allclose(np.exp(fit.predict(every_row).log_density).sum("row"), 1)
    assert fit.model is None


def test_each_draw_is_the_network_of_its_own_tables(oracle):
    truth = oracle.random(5, 6)
    target = next(name for name, parents in truth.parents.items() if len(parents) > 1)
    queries = truth.sample(20, 1, missing=0.5)
    fit = bp.fit(bp.BayesNet(edges=truth.edges), truth.sample(60, 0), target, draws=100, chains=2, seed=0)
    scores, shares = draws_of(fit, queries), fit._record.shares.draws()
    dims = {name: "label_" if name == target else f"{name}_level" for name in truth.levels}
    for draw in (0, 150):
        drawn = fit.idata["posterior"].to_dataset().isel(chain=draw // 100, draw=draw % 100)
        drawn = drawn.sel({dims[name]: levels for name, levels in truth.levels.items()})
        tables = {
            name: drawn[f"P({name})"].transpose(*(dims[node] for node in [*parents, name])).values
            for name, parents in truth.parents.items()
        }
        expected = oracle(truth.levels, truth.parents, tables).with_label(queries, target)
        np.testing.assert_allclose(np.exp(scores[draw]) * shares[draw], expected, rtol=1e-10)


def test_with_parents_of_the_target_the_joint_draws_average_to_the_prediction(oracle):
    truth = oracle.random(5, 6)
    target = next(name for name, parents in truth.parents.items() if len(parents) > 1)
    queries = truth.sample(20, 1, missing=0.5)
    fit = bp.fit(bp.BayesNet(edges=truth.edges), truth.sample(25, 0), target, seed=0)
    joint = np.exp(draws_of(fit, queries)) * fit._record.shares.draws()[:, None]
    expected = np.exp(fit.predict(queries).log_density.values) * fit.class_prior.values
    assert (np.abs(joint.mean(axis=0) - expected) < 4.5 * joint.std(axis=0) / np.sqrt(4000)).all()


def test_draws_split_for_memory_give_the_same_answers(oracle, monkeypatch):
    truth = oracle.random(6, 6)
    fit = bp.fit(bp.BayesNet(edges=truth.edges), truth.sample(60, 0), "n0", draws=7, chains=1)
    queries = truth.sample(20, 1, missing=0.6)
    whole = draws_of(fit, queries)
    monkeypatch.setattr(elimination, "_COMFORTABLE_NUMBERS", 40)
    np.testing.assert_array_equal(draws_of(fit, queries), whole)


@pytest.mark.parametrize("family", ["given", "aode"])
def test_simulated_rows_follow_the_density(oracle, family):
    truth = oracle.random(5, 5)
    target = max(truth.parents, key=lambda name: len(truth.parents[name]))
    density = bp.BayesNet(edges=truth.edges) if family == "given" else bp.AODE()
    fit = bp.fit(density, truth.sample(60, 0), target, draws=3, seed=0)
    posterior, every_row = fit._record.posterior, truth.joint()[0][list(fit.features)].drop_duplicates()
    for draw, scores in ((None, fit.predict(every_row).log_density.values), (5, draws_of(fit, every_row)[5])):
        for label in range(len(fit.labels)):
            rows = posterior.layout.decode(posterior.simulate(np.full(40_000, label), np.random.default_rng(0), draw))
            seen = rows.value_counts().reindex(pd.MultiIndex.from_frame(every_row), fill_value=0)
            assert stats.chisquare(seen, 40_000 * np.exp(scores[:, label])).pvalue > 1e-3


@pytest.mark.slow
def test_a_missing_parent_of_thousands_does_not_underflow():
    rng = np.random.default_rng(0)
    y, top = np.arange(60) % 2, np.arange(60) % 3
    cells = rng.random((60, 2000)) < 0.2 + 0.2 * top[:, None] + 0.1 * y[:, None]
    rows = pd.DataFrame(cells).rename(columns=str).assign(top=top.astype(str), y=y)
    fit = bp.fit(bp.SPODE(parent="top"), rows, "y")
    query = np.vstack([cells[0], rng.random(2000) < 0.5, np.arange(2000) < 1000])
    expected = np.empty((3, 2, 3))
    for label, level in np.ndindex(2, 3):
        p = (cells[(y == label) & (top == level)].sum(axis=0) + 1) / 12
        expected[:, label, level] = np.log(np.where(query, p, 1 - p)).sum(axis=1) + np.log(11 / 33)
    found = fit.predict(pd.DataFrame(query).assign(top=None)).log_density
    assert np.exp(found).max() == 0
    np.testing.assert_allclose(found, special.logsumexp(expected, axis=2), rtol=1e-12)


def test_an_elimination_too_large_is_refused_by_name_and_only_when_needed():
    roots = [f"r{at}" for at in range(34)]
    pairs = [(one, other) for one in roots for other in roots if one < other]
    edges = [("y", "r0"), *((parent, f"{one}&{other}") for one, other in pairs for parent in (one, other))]
    names = list(dict.fromkeys(name for edge in edges for name in edge))
    rows = pd.DataFrame(np.random.default_rng(0).random((40, len(names))) < 0.5, columns=names)
    fit = bp.fit(bp.BayesNet(edges=edges), rows, "y")
    every = rows.iloc[[0] * 256].copy()
    every[roots[:8]] = np.arange(256)[:, None] >> np.arange(8) & 1 == 1
    summed = special.logsumexp(fit.predict(every).log_density, axis=0)
    np.testing.assert_allclose(fit.predict(rows[:1].assign(**dict.fromkeys(roots[:8]))).log_density[0], summed)
    with pytest.raises(bp.InputError, match=r"elimination of the unobserved 'r\d+'.*GiB.*Observe"):
        fit.predict(rows.assign(**dict.fromkeys(roots)))
