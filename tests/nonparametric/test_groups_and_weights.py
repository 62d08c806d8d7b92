"""Parzen and KNN on rows that have weights, copies or subjects."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp
from bayesppl.data import separated
from bayesppl.densities.nonparametric.knn import KNNPosterior
from bayesppl.densities.nonparametric.parzen import ParzenPosterior

pytestmark = pytest.mark.filterwarnings("ignore:.*rows are copies:bayesppl.DataWarning")
both = pytest.mark.parametrize("density", [bp.Parzen(), bp.KNN()], ids=["parzen", "knn"])
SHIFT = np.array([1.5, 0.75])
COLUMNS = ["x0", "x1"]


def fit(density, rows, draws=50, **design):
    return bp.fit(density, rows, "y", seed=1, draws=draws, progress=False, **design)


def subjects(n, size, seed):
    """Each has one label. The columns are unit normal, with 80% of their variance between subjects."""
    rng, subject = np.random.default_rng(seed), np.arange(n).repeat(size)
    centres = np.sqrt(0.8) * rng.normal(size=(n, 2)) + np.outer(np.arange(n) % 2, SHIFT)
    values = centres[subject] + np.sqrt(0.2) * rng.normal(size=(len(subject), 2))
    return pd.DataFrame(values, columns=COLUMNS).assign(subject=subject, y=subject % 2)


def expanded(rows, weights):
    return rows.iloc[np.arange(len(rows)).repeat(weights)].reset_index(drop=True)


def assert_same_answers(found, expected, queries):
    assert found.details == pytest.approx(expected.details)
    found, expected = found.predict(queries), expected.predict(queries)
    for name in ("log_density", "proba", "typicality"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)
    np.testing.assert_allclose(found.interval(), expected.interval(), atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A gap counts as evidence:bayesppl.DataWarning")  # Copies can make it seem so.
@both
@seed(12)
@settings(max_examples=15)
@given(st.sampled_from([0, 1, 9]), st.sampled_from([0, 0.15]), st.booleans(), st.integers(0, 99))
def test_whole_weights_equal_the_expanded_table_in_any_order(density, blobs, digits, holes, grouped, start):
    rows, weights = blobs(40, 2, start, holes).round(digits), np.random.default_rng(start).integers(0, 5, 40)
    rows, design = (rows.assign(subject=np.arange(40) // 3), {"groups": "subject"}) if grouped else (rows, {})
    long = expanded(rows, weights).sample(frac=1, random_state=0)
    found = fit(density, rows, weights=weights, **design)
    assert_same_answers(found, fit(density, long, weights=np.ones(len(long)), **design), blobs(8, 2, 100, holes))


def test_fractional_weights_give_a_weighted_sum_of_kernels(blobs, table):
    rows, weights = blobs(40, 2, 0, holes=0.2), np.random.default_rng(0).uniform(0.1, 3, 40)
    points = np.linspace(-2, 3, 7)
    model = fit(bp.Parzen(bandwidth=0.4), rows, weights=weights)
    found = model.predict(table(points).assign(x1=np.nan)).log_density.values
    seen = rows.x0.notna().to_numpy()
    spread, own = np.sqrt(np.cov(rows.x0[seen], aweights=weights[seen], ddof=0)), seen & (rows.y == 1)
    kernels = stats.norm(rows.x0[own], 0.4 * spread).pdf(points[:, None])
    np.testing.assert_allclose(np.exp(found[:, 1]), np.average(kernels, axis=1, weights=weights[own]))


@pytest.mark.parametrize("heaviest", [0.3, 4])
def test_k_counts_weight_and_the_last_row_gives_what_is_left(blobs, heaviest):
    rows, queries = blobs(40, 2, 1), blobs(20, 2, 2)
    weights = np.random.default_rng(1).uniform(0.01, heaviest, 40)
    order = np.square(queries[COLUMNS].to_numpy()[:, None] - rows[COLUMNS].to_numpy()).sum(axis=2).argsort(axis=1)
    votes = np.diff(np.minimum(weights[order].cumsum(axis=1), 5), prepend=0)
    found = fit(bp.KNN(k=5, scale=False), rows, weights=weights).predict(queries).proba.sel(label=1)
    np.testing.assert_allclose(found, (votes * rows.y.to_numpy()[order]).sum(axis=1) / 5, atol=1e-12)


def test_k_may_exceed_the_rows_but_not_their_weight(blobs):
    rows, weights = blobs(10, 2, 0), np.full(10, 1.25)
    assert fit(bp.KNN(k=12), rows, weights=weights).details["k"] == 12
    with pytest.raises(bp.InputError, match=r"k is 13, but there are only 12\.5 "):
        fit(bp.KNN(k=13), rows, weights=weights)


@both
@pytest.mark.parametrize("times", [3, 10**6])
def test_a_record_with_its_copies_counts_once(density, blobs, times):
    rows, queries = blobs(60, 2, 3), blobs(20, 2, 4)
    prior = {"class_prior": {0: 0.5, 1: 0.5}}
    once = fit(density, rows, 1000, **prior).predict(queries)
    copied = fit(density, rows, 1000, weights=np.full(60, times), **prior).predict(queries)
    np.testing.assert_allclose(copied.proba, once.proba, atol=1e-9)
    np.testing.assert_allclose(copied.typicality, once.typicality, atol=1e-9)
    # From 4,000 draws, each end has an error of at most 0.005.
    np.testing.assert_allclose(copied.interval(), once.interval(), atol=4 * np.sqrt(2) * 0.005)


@pytest.mark.slow
@both
def test_a_huge_contingency_table_counts_in_full_in_little_memory(density, table):
    rows, counts = table([0, 1, 0, 1], [0, 0, 1, 1]), np.array([8e6, 2e6, 1e6, 9e6])
    fit(density, rows).predict(rows).interval()  # Compiling takes memory of its own.
    tracemalloc.start()
    model = fit(density, rows, 250, weights=counts)
    interval = model.predict(table([0])).interval().values[0, 0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < counts.sum() * 8 / 2  # Half of one expanded column.
    expected = stats.beta(counts[0], counts[2])
    # In standard deviations, an end has an error of 0.07 from 1,000 draws and 0.04 from 1,024 groups.
    np.testing.assert_allclose(interval, expected.ppf([0.05, 0.95]), atol=4 * 0.08 * expected.std())


@pytest.mark.slow
@both
def test_tiny_and_lopsided_weights_give_finite_answers(density, blobs):
    rows = blobs(30, 2, 0)
    for weights in (np.full(30, 1e-6), np.r_[1e12, np.ones(29)], np.r_[1e-200, np.ones(29)]):
        record = fit(density, rows, weights=weights)._record
        posterior, values = record.posterior, record.rows.values
        assert np.isfinite(posterior.log_density_draws(values, np.arange(200)).max(axis=2)).all()
        assert np.isfinite(posterior.typicality(values)).all()
        if isinstance(density, bp.KNN):
            assert (posterior.label_share_draws() > 0).all()


def test_tuning_leaves_whole_subjects_out():
    rows = subjects(24, 5, 0)
    values, y, subject = rows[COLUMNS].to_numpy(), rows.y.to_numpy(), rows.subject.to_numpy()
    squares = np.where(subject[:, None] == subject, np.inf, np.square(values[:, None] - values).sum(axis=2))

    neighbours = y[squares.argsort(axis=1)]
    ks = [*range(1, 32, 2), 35, 41, 47, 55, 65, 75, 87, 101]
    best = min(ks, key=lambda k: np.square(neighbours[:, :k].mean(axis=1) - y).sum())
    assert fit(bp.KNN(scale=False), rows, groups="subject").details["k"] == best

    own = np.where(y[:, None] == y, squares, np.inf)
    widths = np.geomspace(0.1, 2, 200)
    best = max(widths, key=lambda h: (special.logsumexp(-own / (2 * h * h), axis=1) - 2 * np.log(h)).sum())
    chosen = fit(bp.Parzen(scale=False), rows, groups="subject").details["bandwidth"]
    assert chosen == pytest.approx(best, rel=2 ** (1 / 16) - 1)


def test_with_equal_subjects_k_counts_rows():
    rows, queries = subjects(12, 7, 1), subjects(20, 1, 2)
    found = fit(bp.KNN(k=9), rows, groups="subject").predict(queries)
    expected = fit(bp.KNN(k=9), rows.drop(columns="subject")).predict(queries)
    np.testing.assert_allclose(found.log_density, expected.log_density)
    np.testing.assert_allclose(found.proba, expected.proba, atol=1e-12)


def test_label_shares_count_subjects():
    rows = subjects(9, [20, 2, 20, 2, 20, 2, 20, 2, 20], 0)
    model = fit(bp.KNN(), rows, 500, groups="subject")
    np.testing.assert_allclose(model.class_prior, [5 / 9, 4 / 9])
    assert stats.kstest(model._record.posterior.label_share_draws()[:, 0], stats.beta(5, 4).cdf).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("n", [20, 4000], ids=["a weight per subject", "grouped subjects"])
def test_draws_have_the_variance_of_a_bootstrap_over_subjects(n):
    rows, points = subjects(n, 4, 3), np.array([[-0.5, np.nan], [0.5, np.nan]])
    posterior = fit(bp.Parzen(bandwidth=0.5, scale=False), rows, 500, groups="subject")._record.posterior
    draws = np.exp(posterior.log_density_draws(points, np.arange(2000))[..., 0])
    by_subject = stats.norm(rows.x0[rows.y == 0], 0.5).pdf(points[:, :1]).reshape(2, -1, 4).mean(axis=2)
    variance = by_subject.var(axis=1) / (n / 2 + 1)
    assert (np.abs(draws.mean(axis=0) - by_subject.mean(axis=1)) < 4 * np.sqrt(variance / 2000)).all()
    # 2,000 draws and 1,024 groups give the variance a relative error of √(2/2000 + 2/1024).
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=4 * 0.055)


@pytest.mark.parametrize("density", [bp.Parzen(), bp.KNN(k=10)], ids=["parzen", "knn"])
def test_a_subject_has_one_weight_for_all_its_labels(density):
    """Every subject looks the same under both labels, so no reweighting of subjects can tell them apart."""
    rows = subjects(10, 3, 4)
    posterior = fit(density, pd.concat([rows.assign(y=0), rows.assign(y=1)]), groups="subject")._record.posterior
    draws = posterior.log_density_draws(np.zeros((1, 2)), np.arange(50))
    np.testing.assert_allclose(draws[..., 0], draws[..., 1])
    assert draws.std() > 0.05


def test_simulated_rows_follow_the_weights(table):
    rows = table([0, 10, 20, 30], [0, 0, 1, 1])
    model = fit(bp.Parzen(bandwidth=0.1, scale=False), rows, weights=[0.9, 0.1, 1, 1])
    posterior, rng, y = model._record.posterior, np.random.default_rng(0), np.zeros(4000, int)
    assert stats.binomtest((posterior.simulate(y, rng) < 5).sum(), 4000, 0.9).pvalue > 0.001
    for draw in range(3):
        share = (
            np.exp(posterior.log_density_draws(np.zeros((1, 1)), np.array([draw]))[0, 0, 0]) / stats.norm.pdf(0) / 10
        )
        assert stats.binomtest((posterior.simulate(y, rng, draw) < 5).sum(), 4000, min(share, 1)).pvalue > 0.001


@pytest.mark.slow
@both
def test_new_subjects_are_typical_as_often_as_promised(density):
    rare = []
    for run in range(20):
        new = subjects(200, 1, 100 + run)
        posterior = fit(density, subjects(60, 10, run), groups="subject")._record.posterior
        rare.append((posterior.typicality(new[COLUMNS].to_numpy())[np.arange(200), new.y] <= 0.1).mean())
    assert abs(np.mean(rare) - 0.1) < 4 * stats.sem(rare)


@pytest.mark.slow
@both
def test_groups_improve_the_score_and_the_intervals_on_new_subjects(density):
    def figures(run, grouped):
        rows, new = subjects(30, 10, run), subjects(100, 1, 100 + run)
        subject = rows.pop("subject")
        truth = special.expit(new[COLUMNS].to_numpy() @ SHIFT - SHIFT @ SHIFT / 2)
        prediction = fit(density, rows, groups=subject if grouped else None).predict(new)
        lower, upper = prediction.interval().values[:, 1].T
        return np.square(prediction.proba.values[:, 1] - truth).mean(), ((lower <= truth) & (truth <= upper)).mean()

    gains = [np.subtract(figures(run, grouped=True), figures(run, grouped=False)) for run in range(20)]
    assert (np.mean(gains, axis=0) * [-1, 1] > 2 * stats.sem(gains)).all()


@pytest.mark.slow
@both
@pytest.mark.parametrize("design", [{"groups": "subject"}, {"weights": "n"}, {}], ids=["groups", "weights", "copies"])
def test_saving_and_updating_keep_the_answers(density, design, tmp_path):
    rows = subjects(12, 3, 5).assign(n=np.arange(36) % 4 + 0.5)
    rows = rows[[*COLUMNS, "y", *design.values()]]
    rows = rows if design else expanded(rows, 2)
    whole = fit(density, rows, **design)
    whole.save(tmp_path / "fit.nc")
    assert_same_answers(bp.load(tmp_path / "fit.nc"), whole, rows[:8])
    assert_same_answers(fit(density, rows[:20], **design).update(rows[20:]), whole, rows[:8])


@both
def test_a_state_that_does_not_mention_copies_gives_the_densities_of_separate_rows(blobs, density):
    """So a file of format 1 keeps its probabilities."""
    record = fit(density, expanded(blobs(18, 2, 0, holes=0.2), 3))._record  # Too few for the copies to be dropped.
    state = {name: value for name, value in record.posterior.state().items() if name != "separated"}
    if "k" in state:
        separate = KNNPosterior(
            record.rows, record.options, record.posterior.scaling, record.posterior.label_order, state["k"]
        )
    else:
        separate = ParzenPosterior(
            record.rows,
            record.options,
            record.posterior.scaling,
            record.posterior.label_order,
            "gaussian",
            state["bandwidth"],
        )
    restored = record.density._restore(state, record.rows, record.options)
    values = np.random.default_rng(0).normal(size=(50, 2))
    np.testing.assert_allclose(restored.log_density(values), separate.log_density(values))
    with pytest.raises(bp.UnsupportedError, match="leave-one-out"):
        record.posterior.leave_one_out(record.rows)


@both
def test_a_part_of_separated_rows_may_lack_a_label_or_hold_one_subject(density):
    record = fit(density, subjects(8, 3, 6).assign(x1=lambda rows: rows.x1.mask(rows.y == 1)), groups="subject")._record
    rows, values = separated(record.rows), np.array([[0.0, 0.0], [1.0, np.nan]])
    ungrouped = replace(rows, design=replace(rows.design, groups=None))
    for part in (rows.take(rows.y == 0), rows.take(rows.design.units == 3), ungrouped.take(rows.y == 0)):
        posterior = density._posterior(part, record.options)
        for scores in (posterior.log_density_draws(values, np.arange(5)), posterior.typicality(values)):
            assert (scores < np.inf).all()
