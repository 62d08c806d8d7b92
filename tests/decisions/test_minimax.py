import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import bayesppl as bp


@pytest.mark.slow
def test_two_normals_with_unequal_losses(two_normals):
    loss = bp.Loss({"first": {"first": 0, "second": 5}, "second": {"first": 1, "second": 0}})
    rule = bp.Minimax(loss).calibrate_from_model(two_normals)
    # A million rows a label put standard errors of about 0.0013 on the cut and 0.0006 on the others.
    assert list(rule.decide(two_normals.predict({"x": [0.4742 - 0.006, 0.4742 + 0.006]})).action.values) == [
        "first",
        "second",
    ]
    assert (rule.max_risk, rule.lower_bound) == pytest.approx((0.3177, 0.3177), abs=0.0025)
    assert rule.least_favorable_prior.sel(label="second").item() == pytest.approx(0.364, abs=0.003)


@pytest.mark.slow
def test_three_normals():
    fit = bp.known({at: pm.Normal.dist(at, 1) for at in (-2, 0, 2)}, ["x"])
    rule = bp.Minimax().calibrate_from_model(fit)
    np.testing.assert_allclose([*rule.label_risks.values, rule.lower_bound], 0.2198, atol=0.0015)


@pytest.mark.parametrize(("likely", "unlikely"), ["ab", "ba"])
def test_a_binary_feature_leaves_a_gap_whatever_the_order(likely, unlikely):
    fit = bp.known({likely: pm.Bernoulli.dist(0.8), unlikely: pm.Bernoulli.dist(0.4)}, ["x"])
    rule = bp.Minimax().calibrate_from_model(fit)
    assert (rule.max_risk, rule.lower_bound) == pytest.approx((0.4, 1 / 3))
    assert rule.least_favorable_prior.sel(label=likely).item() == pytest.approx(1 / 3)
    assert list(rule.decide(fit.predict({"x": [0, 1]})).action.values) == [unlikely, likely]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_bound_is_the_value_of_the_randomised_game(seed):
    rng = np.random.default_rng(seed)
    n_labels, n_actions, n_values = 3 + seed % 3, 4, 12
    mass, table = rng.dirichlet(np.full(n_values, 3), n_labels), rng.random((n_actions, n_labels))
    fit = bp.known({label: pm.Categorical.dist(p) for label, p in enumerate(mass)}, "x")
    rule = bp.Minimax({f"do{at}": dict(enumerate(row)) for at, row in enumerate(table)}).calibrate_from_model(fit)
    # Minimise t over P(action | value), with every label's risk at most t.
    risks = np.einsum("kv,ak->kva", mass, table).reshape(n_labels, -1)
    one_action = np.column_stack([np.kron(np.eye(n_values), np.ones(n_actions)), np.zeros(n_values)])
    costs = np.append(np.zeros(risks.shape[1]), 1)
    game = optimize.linprog(
        costs, np.column_stack([risks, -np.ones(n_labels)]), np.zeros(n_labels), one_action, np.ones(n_values)
    )
    assert rule.lower_bound == pytest.approx(game.fun, abs=2e-4)
    taken = [int(action[2:]) for action in rule.decide(fit.predict({"x": range(n_values)})).action.values]
    assert rule.max_risk == pytest.approx((mass * table[taken].T).sum(axis=1).max())
    priors = rng.dirichlet(np.ones(n_labels), 20_000)
    bayes_rules = np.einsum("pk,kv,ak->pva", priors, mass, table).argmin(axis=2)
    assert rule.max_risk <= np.einsum("kv,pvk->pk", mass, table[bayes_rules]).max(axis=1).min() + 1e-9


@given(st.integers(0, 10**6), st.floats(0.2, 5))
def test_held_out_rows_of_two_labels_get_the_best_threshold(from_scores, seed, cost):
    truth = np.arange(40) % 2
    scores = (3 * np.random.default_rng(seed).normal(size=40) + 4 * truth + 5).round()
    loss = {"null": {"null": 0, "other": cost}, "other": {"null": 1, "other": 0}}
    rule = bp.Minimax(loss).calibrate(from_scores(scores), np.array(["null", "other"])[truth])

    def worst(leaves):
        return max(leaves[truth == 0].mean(), cost * (~leaves[truth == 1]).mean())

    assert rule.max_risk == pytest.approx(min(worst(scores > cut) for cut in [-np.inf, *scores]))
    assert rule.max_risk == pytest.approx(worst(rule.decide(from_scores(scores)).action.values == "other"))
    assert rule.lower_bound <= rule.max_risk


def test_a_miscalibrated_classifier_of_five_labels_is_equalised():
    rng, truth = np.random.default_rng(0), np.arange(10_000) % 5
    logits = 3 * (rng.normal(size=(10_000, 5)) + np.diag([1, 1.5, 2, 2.5, 3])[truth]) + [-6, 0, 0, 3, 5]
    prediction = bp.Prediction.from_proba(special.softmax(logits, axis=1))
    rule = bp.Minimax().calibrate(prediction, truth)
    errors = pd.Series(rule.decide(prediction).action.values != truth).groupby(truth).mean()
    assert errors.max() == pytest.approx(rule.max_risk)
    assert errors.max() - errors.min() < 0.005


def test_every_label_needs_calibration_rows(from_scores):
    with pytest.raises(bp.InputError, match="none of 'other'"):
        bp.Minimax().calibrate(from_scores([0.0, 1.0]), ["null", "null"])
