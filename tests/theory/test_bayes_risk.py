import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp
from bayesppl.theory.bayes_error import two_label_risk

MISS_COSTS_FIVE = {"wait": {"a": 0, "b": 5}, "treat": {"a": 1, "b": 0}}
TRIAGE = MISS_COSTS_FIVE | {"test": {"a": 0.2, "b": 0.6}, "never best": 3, "reward": {"a": 4, "b": -0.5}}
THREE_LABELS = {"x": {"a": 0, "b": 2, "c": 9}, "y": {"a": 1, "b": -1, "c": 3}, "z": {"a": 4, "b": 1, "c": 0}, "ask": 1}
GRID = np.linspace(-20, 20, 400_001)


def as_array(loss, labels="ab"):
    return np.array(
        [[entry[label] if isinstance(entry, dict) else entry for label in labels] for entry in loss.values()]
    )


def on_a_line(loss, prior, *normals):
    joint = np.array([share * stats.norm.pdf(GRID, *normal) for share, normal in zip(prior, normals, strict=True)])
    return np.trapezoid((as_array(loss, "abc"[: len(prior)]) @ joint).min(axis=0), GRID)


@pytest.fixture(scope="module")
def textbook(known_gaussians):
    return known_gaussians(([0], [[1]]), ([2], [[1]]))


@pytest.fixture(scope="module")
def three(known_gaussians):
    return known_gaussians(([-2], [[1]]), ([0], [[1]]), ([2], [[1]]))


@pytest.mark.slow
def test_a_miss_that_costs_five(textbook):
    risk, cut = bp.bayes_risk(textbook, bp.Loss(MISS_COSTS_FIVE)), 1 - np.log(5) / 2
    assert (risk.name, risk.sizes) == ("bayes_risk", {"chain": 1, "draw": 1})
    assert risk.attrs == {"method": "Mahalanobis distance"}
    assert risk.item() == pytest.approx((stats.norm.sf(cut) + 5 * stats.norm.cdf(cut - 2)) / 2)
    assert round(risk.item(), 4) == 0.3002
    assert bp.bayes_risk(textbook, MISS_COSTS_FIVE, method="normal").item() == pytest.approx(risk.item())
    assert bp.decision_surface(textbook, loss=MISS_COSTS_FIVE, digits=4) == "x1 = 0.1953"


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.1, 0.5])
@pytest.mark.parametrize("spread", [1, 2])
def test_many_actions_match_quadrature(known_gaussians, share, spread):
    fit = known_gaussians(([0], [[1]]), ([2], [[spread**2]]), class_prior={"a": 1 - share, "b": share})
    expected = on_a_line(TRIAGE, [1 - share, share], (0, 1), (2, spread))
    assert bp.bayes_risk(fit, TRIAGE, method="exact").item() == pytest.approx(expected, abs=1e-7)
    simulated = bp.bayes_risk(fit, TRIAGE, method="simulation", rows=20_000)
    assert simulated.item() == pytest.approx(expected, abs=4 * simulated.attrs["standard_error"] + 1e-12)


@given(st.integers(0, 10_000), st.integers(2, 7))
def test_the_moves_along_the_hull_add_up_to_the_least_loss(seed, n_actions):
    rng = np.random.default_rng(seed)
    losses, joint = rng.integers(-2, 3, (n_actions, 2)).astype(float), rng.random((20, 2))  # Ties and gains.
    found = two_label_risk(losses, joint, lambda weighted: weighted.min(axis=1))
    assert found == pytest.approx((joint @ losses.T).min(axis=1))


@pytest.mark.parametrize(("labels", "loss"), [("ab", TRIAGE), ("abc", THREE_LABELS)])
def test_enumeration_matches_the_rule_on_every_possible_row(labels, loss):
    rng = np.random.default_rng(0)
    y = rng.integers(len(labels), size=60)
    rows = pd.DataFrame(rng.random((60, 4)) < 0.2 + 0.3 * y[:, None])
    fit = bp.fit(bp.NaiveBayes(), rows, np.array(list(labels))[y], estimate="mle")
    every = fit.predict(np.array(list(itertools.product([False, True], repeat=4))))
    joint = np.exp(every.log_density.values) * fit.class_prior.values
    risk = bp.bayes_risk(fit, loss)
    assert risk.attrs["method"] == "enumeration"
    assert risk.item() == pytest.approx((joint @ as_array(loss, labels).T).min(axis=1).sum())


@pytest.mark.parametrize("method", ["auto", "normal", "simulation"])
@pytest.mark.parametrize("table", ["two_clouds", "survey"])
def test_with_unit_losses_it_is_the_error_under_each_draw(table, method, request):
    rows = request.getfixturevalue(table)
    rows = rows[rows.iloc[:, -1].isin(rows.iloc[:, -1].unique()[:2])]
    fit = bp.fit(bp.NaiveBayes(), rows, rows.columns[-1], seed=0, chains=2, draws=10)
    loss = {action: {label: int(label != action) for label in fit.labels} for action in fit.labels}
    options = {"method": method, "draws": 3, "rows": 100, "seed": 4}
    risk, error = bp.bayes_risk(fit, loss, **options), bp.bayes_error(fit, **options)
    assert risk.shape == (2, 3)
    assert risk.values == pytest.approx(error.values)
    assert risk.attrs == pytest.approx(error.attrs)


def test_simulation_is_within_its_standard_error(three):
    truth = on_a_line(THREE_LABELS, [1 / 3] * 3, (-2, 1), (0, 1), (2, 1))
    runs = [bp.bayes_risk(three, THREE_LABELS, rows=600, seed=seed) for seed in range(100)]
    scores = [(run.item() - truth) / run.attrs["standard_error"] for run in runs]
    assert abs(np.mean(scores)) < 3 / 100**0.5
    assert np.std(scores) == pytest.approx(1, abs=3 / 200**0.5)


def test_a_loss_may_depend_on_a_feature(textbook):
    loss = {"wait": {"a": 0, "b": {"x1": 2, "constant": 3}}, "treat": {"a": 1, "b": 0}}
    expected = np.trapezoid(np.minimum(stats.norm.pdf(GRID), (2 * GRID + 3) * stats.norm.pdf(GRID, 2)), GRID) / 2
    risk = bp.bayes_risk(textbook, loss, rows=100_000)
    assert risk.item() == pytest.approx(expected, abs=4 * risk.attrs["standard_error"])
    for method in ("exact", "normal"):
        with pytest.raises(bp.UnsupportedError, match="'x1', so its risk has no formula"):
            bp.bayes_risk(textbook, loss, method=method)
    with pytest.raises(bp.UnsupportedError, match="each row has a surface of its own"):
        bp.decision_surface(textbook, loss=loss)


def test_a_loss_that_does_not_suit_the_fit_is_refused(textbook, three):
    with pytest.raises(bp.InputError, match="'amount', which the fit does not model"):
        bp.bayes_risk(textbook, {"wait": {"a": 0, "b": {"amount": 1}}, "treat": 1})
    with pytest.raises(bp.InputError, match="lacks the label 'c'"):
        bp.bayes_risk(three, MISS_COSTS_FIVE)
    with pytest.raises(bp.InputError, match="A loss is a mapping"):
        bp.bayes_risk(textbook, None)
    with pytest.raises(bp.InputError, match="two different actions among 'wait', 'treat', 'test'"):
        bp.decision_surface(textbook, "a", "b", loss=TRIAGE)
    with pytest.raises(bp.UnsupportedError, match="differ under 3 labels"):
        bp.decision_surface(three, "x", "z", loss=THREE_LABELS)


@pytest.mark.parametrize("actions", [("wait", "test"), ("treat", "test"), ("treat", "wait")])
def test_two_actions_are_equally_risky_on_their_surface(known_gaussians, actions):
    fit = known_gaussians(([0], [[1]]), ([2], [[4]]), class_prior={"a": 0.9, "b": 0.1})
    roots = [float(part.split("=")[1]) for part in bp.decision_surface(fit, *actions, loss=TRIAGE).split(" or ")]
    first, second = as_array({name: TRIAGE[name] for name in actions}) @ fit.predict({"x1": roots}).proba.values.T
    assert len(roots) == 2
    assert first == pytest.approx(second, rel=1e-6)


def test_a_third_label_that_costs_both_actions_alike_moves_no_surface(three):
    loss = {"low": {"a": 7, "b": 0, "c": 5}, "high": {"a": 7, "b": 1, "c": 0}}
    assert bp.decision_surface(three, loss=loss, digits=4) == "x1 = 0.1953"


def test_an_action_that_is_always_better_has_no_surface(known_gaussians, textbook):
    assert "treat is the less risky everywhere" in bp.decision_surface(textbook, "never best", "treat", loss=TRIAGE)
    assert "equally risky everywhere" in bp.decision_surface(textbook, loss={"this": 1, "that": 1})
    for variance in (1, 4):
        fit = known_gaussians(([0], [[1]]), ([0], [[variance]]))
        assert bp.decision_surface(fit, loss=MISS_COSTS_FIVE).endswith("treat is the less risky everywhere.")
