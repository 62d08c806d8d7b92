import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import bayesppl as bp

GRID = np.linspace(-8, 10, 3601)


def cut_of(rule, fit):
    x = np.linspace(-1, 3, 40001)
    return x[(rule.decide(fit.predict({"x": x})).action == "second").values.argmax()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranges", "cut", "risk", "worst"),
    [
        ({"second": (0.1, 0.3)}, 1.4236, 0.1387, 0.3),
        ({"first": (0.7, 0.9)}, 1.4236, 0.1387, 0.3),
        ({"second": (0.2, 0.9)}, 1.0, 0.1587, 0.5),
        ({"second": (0.1, 0.1)}, 2.0986, 0.0701, 0.1),
    ],
)
def test_two_normals_take_the_bayes_rule_of_the_worst_prior_in_range(two_normals, ranges, cut, risk, worst):
    rule = bp.Minimax(class_prior_range=ranges).calibrate_from_model(two_normals)
    # With a million rows a label, a risk has a standard error of 0.0003, and a cut that balances two 0.001.
    assert cut_of(rule, two_normals) == pytest.approx(cut, abs=0.005)
    assert rule.max_risk == pytest.approx(risk, abs=0.0012)
    assert rule.least_favorable_prior.sel(label="second") == pytest.approx(worst, abs=0.005)


@pytest.mark.slow
def test_three_labels_reach_the_greatest_bayes_risk_in_range(three_normals):
    density = stats.norm.pdf(GRID[:, None], [-2, 0, 2]) * (GRID[1] - GRID[0])
    found = optimize.minimize(
        lambda prior: (density * prior).max(axis=1).sum() - 1,
        [0.55, 0.15, 0.3],
        bounds=[(0.5, 0.8), (0, 0.2), (0, 1)],
        constraints=optimize.LinearConstraint(np.ones(3), 1, 1),
    )
    rule = bp.Minimax(class_prior_range={"A": (0.5, 0.8), "B": (0, 0.2)}).calibrate_from_model(three_normals)
    assert rule.max_risk == pytest.approx(-found.fun, abs=0.0015)


@given(st.integers(0, 10**6), st.floats(0.02, 0.6), st.floats(0, 0.35))
def test_max_risk_is_the_worse_end_of_the_range(on_a_line, seed, low, width):
    y = np.arange(200) % 2
    prediction, truth = on_a_line(np.random.default_rng(seed).normal(2 * y), (0, 2)), np.array(["A", "B"])[y]
    rule = bp.Minimax(class_prior_range={"B": (low, low + width)}).calibrate(prediction, truth)
    ends = [
        bp.evaluate(prediction, truth, rule, class_prior={"A": 1 - b, "B": b}).risk.value for b in (low, low + width)
    ]
    assert rule.max_risk == pytest.approx(max(ends))
    assert rule.max_risk_interval.lower < rule.max_risk < rule.max_risk_interval.upper


@pytest.mark.slow
@pytest.mark.parametrize("ends", [(0, 1), (0.1, 0.3), (0.3, 0.6)])
@pytest.mark.parametrize("n_rows", [30, 300])
def test_the_interval_holds_the_worst_risk_on_new_rows(on_a_line, ends, n_rows):
    rng, y, everywhere, covered = np.random.default_rng(0), np.arange(2 * n_rows) % 2, on_a_line(GRID, (0, 2)), 0
    for _ in range(300):
        prediction = on_a_line(rng.normal(2 * y), (0, 2))
        rule = bp.Minimax(class_prior_range={"B": ends}).calibrate(prediction, np.array(["A", "B"])[y])
        cut = np.append(GRID[(rule.decide(everywhere).action == "B").values], np.inf)[0]
        true = max((1 - b) * stats.norm.sf(cut) + b * stats.norm.cdf(cut, 2) for b in ends)
        covered += rule.max_risk_interval.lower <= true <= rule.max_risk_interval.upper
    assert stats.binomtest(covered, 300, 0.9, alternative="less").pvalue > 0.01


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"second": (0.3, 0.1)}, "lesser share first"),
        ({"second": 0.3}, "must be two shares"),
        ({"second": (10, 30)}, "An end of"),
        ((0.1, 0.3), "must map a label"),
        ({"third": (0.1, 0.3)}, "names 'third'"),
        ({"first": (0.1, 0.3), "second": (0.1, 0.3)}, "No class prior lies"),
    ],
)
def test_a_bad_range_is_refused(two_normals, ranges, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Minimax(class_prior_range=ranges).calibrate_from_model(two_normals)
