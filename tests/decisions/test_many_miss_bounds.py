import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesppl as bp

GRID = np.linspace(-8, 8, 3201)
MEANS, LABELS = np.array([-2, 0, 2]), np.array(list("ABC"))
#: What a miss costs depends on the action, and one action is no label.
UNEVEN = {
    "A": {"A": 0, "B": 1, "C": 6},
    "B": {"A": 2, "B": 0, "C": 1},
    "C": {"A": 3, "B": 2, "C": 0},
    "ask": 0.6,
}


def cuts_of(rule, fit):
    x = np.linspace(-3, 3, 60001)
    actions = rule.decide(fit.predict({"x": x})).action.values
    return x[1:][actions[1:] != actions[:-1]]


def true_misses(rule, prediction, means=MEANS):
    """By quadrature over `GRID`."""
    missed = rule.decide(prediction).action.values[:, None] != LABELS
    return (stats.norm.pdf(GRID[:, None], means) * missed).sum(axis=0) * (GRID[1] - GRID[0])


@pytest.mark.parametrize(
    ("bounds", "cut", "misses"),
    [({"B": 0.1}, 1.6449, [0.3612, 0.1, 0.3612]), ({"A": 0.05, "C": 0.05}, 0.3551, [0.05, 0.7225, 0.05])],
)
def test_three_normals_cut_at_the_normal_quantiles(three_normals, bounds, cut, misses):
    rule = bp.NeymanPearson(bounds).calibrate_from_model(three_normals)
    # Such a quantile of 600,000 rows has a standard error of 0.003, which moves B's misses by 0.001 a side.
    np.testing.assert_allclose(cuts_of(rule, three_normals), [-cut, cut], atol=0.011)
    np.testing.assert_allclose(rule.miss_rates, misses, atol=0.006)


@pytest.mark.slow
def test_bounds_that_cannot_all_hold_are_refused_with_the_least_common_one(three_normals):
    with pytest.raises(bp.InputError, match="infeasible") as refusal:
        bp.NeymanPearson(dict.fromkeys("ABC", 0.1)).calibrate_from_model(three_normals)
    assert least_common(refusal) == pytest.approx(0.2198, abs=0.0015)


def least_common(refusal):
    return float(re.search(r"least common bound for these labels is (\d\.\d+)", str(refusal.value))[1])


@pytest.mark.slow
@given(st.integers(0, 10**6), st.sampled_from([None, 0.1]), st.sampled_from(["AB", "ABC"]))
def test_the_bound_that_a_refusal_names_can_be_kept(on_a_line, seed, delta, bounded):
    rng, y = np.random.default_rng(seed), np.arange(900) % 3
    prediction = on_a_line(rng.normal(MEANS[y] / 2), MEANS / 2)
    with pytest.raises(bp.InputError, match="infeasible") as refusal:
        bp.NeymanPearson(dict.fromkeys(bounded, 0.05), delta=delta).calibrate(prediction, LABELS[y])
    rule = bp.NeymanPearson(dict.fromkeys(bounded, least_common(refusal)), delta=delta).calibrate(prediction, LABELS[y])
    assert (rule.miss_rates.sel(label=list(bounded)) <= least_common(refusal)).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", [None, UNEVEN])
@pytest.mark.parametrize("bounds", [{"A": 0.1}, {"A": 0.1, "B": 0.45}, {"A": 0.3, "B": 0.25, "C": 0.2}])
def test_the_risk_is_that_of_the_linear_programme(three_normals, bounds, loss):
    table = (
        1 - np.eye(3) if loss is None else bp.Loss(loss).to_pandas().set_index("action")[list("ABC")].to_numpy(float)
    )
    x = np.linspace(-7, 7, 701)
    mass = stats.norm.pdf(x[:, None], MEANS) * (x[1] - x[0])
    found = optimize.linprog(
        (mass @ table.T / 3).ravel(),
        A_ub=[-np.outer(mass[:, at], np.arange(len(table)) == at).ravel() for at in range(len(bounds))],
        b_ub=[alpha - 1 for alpha in bounds.values()],
        A_eq=np.kron(np.eye(len(x)), np.ones(len(table))),
        b_eq=np.ones(len(x)),
    )
    rule = bp.NeymanPearson(bounds, loss).calibrate_from_model(three_normals)
    decision = rule.decide(three_normals.predict({"x": GRID}))
    taken = table[pd.Index(decision.actions).get_indexer(decision.action.values)]
    risk = (stats.norm.pdf(GRID[:, None], MEANS) * taken).sum() * (GRID[1] - GRID[0]) / 3
    assert risk == pytest.approx(found.fun, abs=0.003)
    assert (true_misses(rule, decision.prediction)[: len(bounds)] <= np.array([*bounds.values()]) + 0.003).all()


def test_a_bound_that_the_plain_rule_keeps_changes_nothing(three_normals):
    prediction = three_normals.predict({"x": GRID + 1e-4})
    rule = bp.NeymanPearson({"A": 0.9}, UNEVEN).calibrate_from_model(three_normals)
    assert (rule.decide(prediction).action == bp.MinRisk(UNEVEN).decide(prediction).action).all()


def test_one_bound_on_two_labels_cuts_where_a_single_null_does(from_scores):
    scores, truth = np.random.default_rng(0).normal(size=200), ["null", "other"] * 100
    rules = bp.NeymanPearson({"null": 0.1}, delta=0.1), bp.NeymanPearson("null", alpha=0.1, delta=0.1)
    mapping, single = (rule.calibrate(from_scores(scores), truth).decide(from_scores(scores)).action for rule in rules)
    assert (mapping == single).all()


def simulated_misses(rule, on_a_line, n_rows=150, repeats=1):
    """The true miss rates of 400 calibrations. The model is wrong: the rows' means are 0.8 of its own."""
    rng, y, everywhere = np.random.default_rng(1), np.arange(3 * n_rows) % 3, on_a_line(GRID)
    groups = None if repeats == 1 else np.arange(len(y)).repeat(repeats)
    for _ in range(400):
        x = rng.normal(0.8 * MEANS[y], 0.9).repeat(repeats) + rng.normal(0, np.sqrt(0.19), len(y) * repeats)
        calibrated = rule.calibrate(on_a_line(x), LABELS[y].repeat(repeats), groups=groups)
        yield true_misses(calibrated, everywhere, 0.8 * MEANS)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "repeats"), [(None, 1), (UNEVEN, 1), (None, 4)])
def test_all_bounds_hold_together_but_for_delta(on_a_line, loss, repeats):
    rule = bp.NeymanPearson({"A": 0.15, "B": 0.7}, loss, delta=0.2)
    limits = np.array([rule.null.get(label, 1) for label in LABELS])
    violated = (np.array([*simulated_misses(rule, on_a_line, repeats=repeats)]) > limits).any(axis=1)
    assert stats.binomtest(violated.sum(), len(violated), 0.2, alternative="greater").pvalue > 0.01
    assert violated.mean() > 0.05  # It is not kept by being far too careful.


@pytest.mark.slow
def test_without_delta_neighbouring_bounds_hold_on_average(on_a_line):
    misses = np.array([*simulated_misses(bp.NeymanPearson({"A": 0.2, "B": 0.35}), on_a_line, n_rows=299)])[:, :2]
    excess = misses.mean(axis=0) - [0.2, 0.35]
    assert (excess < 4 * stats.sem(misses)).all()
    assert (excess > -0.01).all()  # In a few samples the bound on B does not bind.


def test_weights_count_as_repeated_rows(on_a_line):
    rng, y = np.random.default_rng(2), np.arange(300) % 3
    x, times, rule = rng.normal(MEANS[y]), rng.integers(1, 4, 300), bp.NeymanPearson({"A": 0.1, "B": 0.35})
    weighted = rule.calibrate(on_a_line(x), LABELS[y], weights=times)
    repeated = rule.calibrate(on_a_line(x.repeat(times)), LABELS[y].repeat(times))
    assert (weighted.decide(on_a_line(GRID)).action == repeated.decide(on_a_line(GRID)).action).all()
    assert weighted.guarantee == repeated.guarantee


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bp.NeymanPearson({}), "names no label"),
        (lambda: bp.NeymanPearson({"A": 1.5}), "The bound of 'A'"),
        (lambda: bp.NeymanPearson({"A": 0.1}, alpha=0.1), "Give either"),
        (lambda: bp.NeymanPearson("A"), "Give either"),
        (lambda: bp.NeymanPearson({"D": 0.1}), "names 'D', but the labels are"),
        (lambda: bp.NeymanPearson({"A": 0.1}, {"go": 1, "stop": 2}), "action of that name"),
        (lambda: bp.NeymanPearson({"A": 0.01, "B": 0.5}, delta=0.1), "at least 299 held-out rows of the label 'A'"),
        (lambda: bp.NeymanPearson("A", alpha=0.1), r"Use NeymanPearson\(\{'A': 0.1\}\)"),
    ],
)
def test_bad_bounds_are_refused(on_a_line, make, message):
    y = np.arange(90) % 3
    with pytest.raises(bp.InputError, match=message):
        make().calibrate(on_a_line(np.random.default_rng(0).normal(MEANS[y])), LABELS[y])
