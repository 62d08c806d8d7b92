"""The edges that are learned, and those that are refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

import bayesppl as bp
from bayesppl.densities.networks.bayes_net import SCORES


def noisy(rng, bits, flip=0.1):
    return bits ^ (rng.random(len(bits)) < flip)


@pytest.fixture(scope="module")
def collider():
    """a → y ← b and y → c → d, beside a column of noise."""
    rng = np.random.default_rng(0)
    a, b, noise = rng.random((3, 3000)) < 0.5
    y = noisy(rng, a | b)
    c = noisy(rng, y)
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": noisy(rng, c), "noise": noise, "y": y})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_tan_is_the_maximum_spanning_tree_of_conditional_mutual_information(oracle, seed):
    rows = oracle.random(seed, 7).sample(300, seed)
    fit = bp.fit(bp.TAN(), rows, "n0")
    information = np.zeros((6, 6))
    for (i, one), (j, other) in itertools.combinations(enumerate(fit.features), 2):
        parts = [len(part) * mutual_info_score(part[one], part[other]) for _, part in rows.groupby("n0")]
        information[i, j] = sum(parts) / len(rows)
    np.testing.assert_allclose(np.triu(fit.details["conditional_mutual_information"], 1), information, atol=1e-9)
    tree = {frozenset((fit.features[i], fit.features[j])) for i, j in np.argwhere(minimum_spanning_tree(-information))}
    assert {frozenset(edge) for edge in fit.details["edges"]} == tree | {frozenset(("n0", x)) for x in fit.features}


def test_spode_finds_the_common_parent():
    rng = np.random.default_rng(0)
    y, hub = rng.random((2, 400)) < 0.5
    spokes = {name: noisy(rng, hub ^ y) for name in "abc"}
    fit = bp.fit(
        bp.SPODE(), pd.DataFrame({**spokes, "many": rng.choice(list("pqrstuvw"), 400), "hub": hub, "y": y}), "y"
    )
    assert fit.details["parent"] == "hub"


@pytest.mark.parametrize("score", ["bdeu", "bic"])
def test_the_search_recovers_parents_of_the_target(collider, score):
    edges = bp.fit(bp.BayesNet(score=score), collider, "y", draws=2).details["edges"]
    assert set(edges) == {("a", "y"), ("b", "y"), ("y", "c"), ("c", "d")}


def test_a_parent_gains_nothing_by_being_missing(collider):
    holes = collider.astype("boolean").assign(noise=lambda rows: rows.noise.mask(rows.index % 5 < 3))
    assert not any("noise" in edge for edge in bp.fit(bp.BayesNet(), holes, "y", draws=2).details["edges"])


def test_the_scores_are_the_marginal_and_the_penalised_likelihood():
    counts = np.array([[3, 1, 0], [2, 2, 5]])  # Two of four parent configurations occurred.
    orderings = sum(stats.multinomial.logpmf(row, row.sum(), [1 / 3] * 3) + row.sum() * np.log(3) for row in counts)
    marginal = sum(stats.dirichlet_multinomial.logpmf(row, [1 / 12] * 3, row.sum()) for row in counts)
    assert SCORES["bdeu"](counts, 4) == pytest.approx(marginal - orderings)
    fitted = -sum(row.sum() * stats.entropy(row) for row in counts)
    assert SCORES["bic"](counts, 4) == pytest.approx(fitted - 4 * 2 / 2 * np.log(13))


@pytest.mark.parametrize("density", [bp.TAN(), bp.SPODE(), bp.SPODE(parent="a"), bp.AODE(), bp.BayesNet()], ids=repr)
def test_a_column_that_one_label_lacks_wastes_no_other_column(density):
    rng = np.random.default_rng(0)
    y = np.arange(600) % 2 == 0
    b = noisy(rng, y, 0.05)
    rows = pd.DataFrame({"a": pd.Series(noisy(rng, b), dtype="boolean").mask(y), "b": b, "y": y})
    with pytest.warns(bp.DataWarning, match="'a' is missing in 100"):
        fit = bp.fit(density, rows, "y")
    found = np.exp(fit.predict({"a": None, "b": True}).log_density.sel(label=True).item())
    assert found == pytest.approx(b[y].mean(), abs=0.01)


def test_a_given_edge_that_wastes_its_child_is_warned_of(collider):
    holes = collider.astype({"c": "boolean"}).assign(c=lambda rows: rows.c.mask(rows.y))
    with (
        pytest.warns(bp.DataWarning, match="'c' is missing in 100"),
        pytest.warns(bp.DataWarning, match=r"\('c', 'd'\) is missing in most rows"),
    ):
        bp.fit(bp.BayesNet(edges=[("y", "c"), ("y", "d"), ("c", "d")]), holes, "y")


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.TAN(), bp.SPODE(parent="k"), bp.AODE(), bp.BayesNet()], ids=repr)
def test_constant_and_empty_columns_have_no_influence(collider, density):
    rows = collider.iloc[:200]
    plain = bp.BayesNet(edges=[("y", x) for x in rows.columns[:-1]]) if isinstance(density, bp.SPODE) else density
    extra = rows.assign(k=True, empty=np.nan)[["k", "empty", *rows.columns]]
    fit = bp.fit(density, extra, "y", features=list(extra.columns[:-1]))
    expected = bp.fit(plain, rows, "y").predict(rows).proba
    np.testing.assert_allclose(fit.predict(rows.assign(k=False, empty=3.0)).proba, expected, rtol=1e-12)
    assert fit.simulate(20, seed=0)["k"].all()
    alone = bp.fit(density, extra, "y", features=["k"])
    np.testing.assert_allclose(alone.predict({"k": False}).interval(1e-6)[0, :, 0], alone.class_prior, atol=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bp.BayesNet(edges=[("a", "b"), ("b", "y"), ("y", "a")]), r"cycle: '\w' → '\w' → '\w' → '\w'"),
        (lambda: bp.BayesNet(edges=[("a", "a")]), "cycle: 'a' → 'a'"),
        (lambda: bp.BayesNet(edges=[("a", "y"), ("Y", "A")]), "cycle"),
        (lambda: bp.BayesNet(edges=[("a", "y"), ("y", "zebra")]), "'zebra' is not in the table.*'noise'"),
        (lambda: bp.BayesNet(edges=("ab", "cd")), "pairs.*'ab'"),
        (lambda: bp.BayesNet(edges=[("a", "b", "c")]), "pairs"),
        (lambda: bp.BayesNet(edges=3), "pairs"),
        (lambda: bp.BayesNet(score="aic"), "'bdeu', 'bic'"),
        (lambda: bp.SPODE(parent="zebra"), "parent 'zebra'"),
        (lambda: bp.SPODE(parent="y"), "is the target"),
        (lambda: bp.TAN(smoothing=0), "smoothing is 0.*mle"),
        (lambda: bp.TAN(smoothing=float("nan")), "smoothing is nan"),
        (lambda: bp.AODE(bins=1), "bins is 1"),
    ],
)
def test_bad_arguments_are_named(collider, make, message):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(make(), collider, "y")


def test_a_target_without_edges_is_warned_of(collider):
    with pytest.warns(bp.DataWarning, match="No edge touches the target 'y'"):
        bp.fit(bp.BayesNet(edges=[("a", "b")]), collider, "y")


@pytest.mark.slow
def test_sizes_past_the_limits_are_refused_by_name():
    rows = pd.DataFrame(np.random.default_rng(0).random((30, 502)) < 0.5).rename(columns=lambda at: f"x{at}")
    with pytest.raises(bp.InputError, match=r"for 'x0' given 'x1', 'x2'.*GiB"):
        bp.fit(bp.BayesNet(edges=[(f"x{at}", "x0") for at in range(1, 80)]), rows, "x0")
    with pytest.raises(bp.InputError, match=r"501 columns.*limit of 500"):
        bp.fit(bp.BayesNet(), rows, "x0")
    codes = pd.Categorical(range(30), categories=range(50_000))
    with pytest.raises(bp.InputError, match=r"table of 'zip', 'street'.*GiB"):
        bp.fit(bp.TAN(), rows[["x0", "x1"]].assign(zip=codes, street=codes), "x0")
