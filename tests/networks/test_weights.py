"""Networks on rows with weights or groups."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp

FAMILIES = [bp.TAN(), bp.TAN(bins=3), bp.SPODE(), bp.AODE(), bp.BayesNet(), bp.BayesNet(score="bic")]
TALLY = pd.DataFrame({"k": [*"uvwuvw"], "y": [*"aaabbb"], "n": [2.5, 0.12, 0.0, 0.7, 1.3, 4.25]})


def fit(density, rows, **arguments):
    """Copies and the like draw warnings, which are tested elsewhere."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bp.DataWarning)
        return bp.fit(density, rows, "y", **{"seed": 0, "draws": 50, "progress": False} | arguments)


def mixed_rows(n, seed):
    """Every kind of column, dependent on each other, and one that is mostly missing."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    a = rng.normal(size=n) + y
    rows = pd.DataFrame({"a": a, "tied": np.round(2 * a + rng.normal(size=n)), "few": rng.integers(3, size=n) + 0.5})
    rows["level"] = pd.Categorical.from_codes((a + rng.normal(size=n) > 1).astype(int), ["low", "high"])
    rows["scarce"] = np.where(rng.random(n) < 0.7, np.nan, a + rng.normal(size=n) / 4)
    return rows.mask(rng.random(rows.shape) < 0.1).assign(y=y)


def assert_same_network(found, expected, queries):
    np.testing.assert_allclose(found.predict(queries).log_density, expected.predict(queries).log_density, atol=1e-9)
    assert found.details.keys() == expected.details.keys()
    for name, detail in expected.details.items():
        if name == "conditional_mutual_information":
            np.testing.assert_allclose(found.details[name], detail, atol=1e-7)
        else:
            assert found.details[name] == detail


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from(FAMILIES), st.integers(12, 60), st.sampled_from([2, 4, 40]), st.integers(0, 1000))
def test_whole_weights_give_the_expanded_table(density, n, most, seed):
    rows, weights = mixed_rows(n, seed), np.random.default_rng(seed).integers(1, most + 1, n)
    features, queries = list(rows.columns[:-1]), mixed_rows(30, seed + 1)
    weighted = fit(density, rows, weights=weights, features=features)
    expanded = fit(density, rows.loc[rows.index.repeat(weights)], weights=np.ones(weights.sum()), features=features)
    assert_same_network(weighted, expanded, queries[[*weighted._record.layout.names]])
    np.testing.assert_allclose(weighted.predict(rows).interval(), expanded.predict(rows).interval(), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("density", FAMILIES, ids=repr)
def test_a_subject_whose_rows_are_all_equal_counts_once(density):
    rows = mixed_rows(120, 0)
    repeated = rows.assign(subject=rows.index).loc[rows.index.repeat(np.random.default_rng(0).integers(1, 12, 120))]
    assert_same_network(fit(density, repeated, groups="subject"), fit(density, rows), mixed_rows(30, 1))


def test_repeated_rows_of_noise_earn_no_cuts_or_edges_once_their_subjects_are_known():
    rng = np.random.default_rng(0)
    subject = np.arange(40).repeat(20)
    noise = rng.normal(size=(40, 3))[subject] + rng.normal(size=(800, 3)) / 100
    rows = pd.DataFrame(noise, columns=[*"abc"]).assign(y=subject % 2)
    fooled, grouped = fit(bp.BayesNet(), rows), fit(bp.BayesNet(), rows, groups=subject)
    assert max(map(len, fooled.details["bin_edges"].values())) > 5
    assert len(fooled.details["edges"]) > 2
    assert [len(edges) for edges in grouped.details["bin_edges"].values()] == [1, 1, 1]
    assert grouped.details["edges"] == []


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_table_is_dirichlet_in_the_weighted_counts(scale):
    counts = scale * TALLY.n.to_numpy().reshape(2, 3)
    found = fit(bp.TAN(), TALLY.assign(n=counts.ravel()), weights="n").predict(TALLY[:3]).log_density
    np.testing.assert_allclose(np.exp(found).T, (counts + 1) / (counts + 1).sum(axis=1, keepdims=True))


@pytest.mark.slow
@pytest.mark.parametrize("density", FAMILIES, ids=repr)
@pytest.mark.parametrize("scale", [1e-9, 0.12, 1e9])
def test_any_size_of_weight_gives_a_density(density, scale):
    rows = mixed_rows(60, 2)
    weighted = fit(density, rows, weights=scale * np.random.default_rng(0).lognormal(0, 3, 60))
    assert np.isfinite(weighted.predict(mixed_rows(30, 3)).log_density).all()


@pytest.mark.slow
def test_nuts_and_the_model_take_fractional_counts():
    sampled, shape = fit(bp.TAN(), TALLY, weights="n", sampler="nuts", draws=1000), TALLY.n.to_numpy().reshape(2, 3) + 1
    exact = [stats.dirichlet(own) for own in shape]
    error = np.sqrt([own.var() for own in exact]) / np.sqrt(sampled.diagnostics.summary["ess_bulk"].min())
    drawn = sampled.idata.posterior["P(k)"].mean(["chain", "draw"]).values
    assert (np.abs(drawn - [own.mean() for own in exact]) < 4 * error).all()

    model = sampled.model
    logp, transform = model.compile_logp(jacobian=False, mode="FAST_COMPILE"), model.rvs_to_transforms[model["P(k)"]]
    gaps = [
        logp({model.value_vars[0].name: transform.forward(p).eval(mode="FAST_COMPILE")})
        - sum(own.logpdf(row) for own, row in zip(exact, p, strict=True))
        for p in np.random.default_rng(0).dirichlet(np.ones(3), (3, 2))
    ]
    assert np.ptp(gaps) < 1e-9


def test_a_target_with_parents_takes_its_shares_from_the_subjects():
    subject = np.arange(40).repeat(10)
    rows = pd.DataFrame({"site": np.where(subject % 2, "east", "west"), "y": np.arange(400) % 10 == 0})
    network, plain = (fit(density, rows, groups=subject) for density in (bp.BayesNet(edges=[("site", "y")]), bp.TAN()))
    # A tenth of every subject's rows are True, yet each label's rows weigh 1 in each subject.
    np.testing.assert_allclose(network.predict(rows[:1]).proba, plain.predict(rows[:1]).proba)
    assert network.predict(rows[:1]).proba.values[0, 1] == pytest.approx(41 / 402)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.TAN(), bp.BayesNet()], ids=repr)
def test_groups_and_weights_survive_saving_and_updating(density, tmp_path):
    rows = mixed_rows(90, 4).assign(subject=np.arange(90) % 30, n=np.linspace(0.3, 3, 90))
    fit(density, rows[:50], groups="subject", weights="n").save(tmp_path / "first.nc")
    bp.load(tmp_path / "first.nc").update(rows[50:]).save(tmp_path / "all.nc")
    found, expected = bp.load(tmp_path / "all.nc"), fit(density, rows, groups="subject", weights="n")
    assert_same_network(found, expected, rows)
    np.testing.assert_allclose(found.predict(rows, per="subject").proba, expected.predict(rows, per="subject").proba)


@pytest.mark.parametrize("density", [bp.TAN(), bp.SPODE(), bp.AODE(), bp.BayesNet()], ids=repr)
def test_a_subjects_equal_rows_are_joined_as_one(density):
    rows = mixed_rows(60, 5).assign(subject=range(60))
    thrice = rows.loc[rows.index.repeat(3)]
    grouped = fit(density, thrice, groups="subject", estimate="mle")
    seen = grouped.predict(rows)
    np.testing.assert_allclose(grouped.predict(thrice, per="subject").proba, seen.proba, atol=1e-6)


@pytest.mark.slow
def test_groups_make_the_intervals_honest():
    """Each subject keeps its own level of each column in nine rows of ten."""
    share, n_runs = np.array([0.3, 0.7]), 40
    queries, held = pd.DataFrame({"u": [True], "v": [True]}), []
    truth = special.softmax(2 * np.log(share))[1]
    for seed in range(n_runs):
        rng, subject = np.random.default_rng(seed), np.arange(60).repeat(10)
        y = rng.integers(2, size=60)
        own, fresh = rng.random((60, 2))[subject], rng.random((600, 2))
        cells = np.where(rng.random((600, 2)) < 0.9, own, fresh) < share[y[subject], None]
        rows = pd.DataFrame(cells, columns=["u", "v"]).assign(y=y[subject])
        intervals = [
            fit(bp.TAN(), rows, groups=groups, draws=100).predict(queries).interval() for groups in (None, subject)
        ]
        held.append([lower <= truth <= upper for lower, upper in (each.values[0, 1] for each in intervals)])
    without, with_groups = np.mean(held, axis=0)
    assert without < 0.9 - 3 * np.sqrt(0.9 * 0.1 / n_runs) < with_groups
