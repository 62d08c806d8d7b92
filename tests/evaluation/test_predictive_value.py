import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp
from bayesppl.evaluation import diagnostic_rates, outcome_of

LABELS = np.array(["ill", "well", "worn"])


def judged(y, called, n_labels=2, rule=None, **options):
    proba = pd.DataFrame(
        np.where(np.eye(n_labels)[called], n_labels + 1, 1) / (2 * n_labels), columns=LABELS[:n_labels]
    )
    return bp.evaluate(bp.Prediction.from_proba(proba), LABELS[y], rule, **options)


def screening(**options):
    """A sensitivity of 0.9 and a specificity of 0.95, in as many ill rows as well ones."""
    return judged(np.repeat([0, 1], 200), np.repeat([0, 1, 0, 1], [180, 20, 10, 190]), **options)


def test_a_rare_illness_gives_the_textbook_values():
    value = screening(class_prior={"ill": 0.02, "well": 0.98}).predictive_value.value
    assert value.dims == ("action", "label")
    np.testing.assert_allclose(np.diag(value), [0.2687, 0.9979], atol=5e-5)


def test_without_a_class_prior_it_is_a_plain_rate_with_jeffreys_interval():
    found = [float(part.sel(action="ill", label="ill")) for part in screening().predictive_value]
    assert found == pytest.approx([180 / 190, *stats.beta.ppf([0.05, 0.95], 180.5, 10.5)])


def test_the_four_rates_of_a_test_go_together():
    rates = diagnostic_rates(outcome_of(screening(class_prior={"ill": 0.02, "well": 0.98})), 0, 0.9)
    assert [rate.value for rate in rates] == pytest.approx([0.9, 0.95, 0.2687, 0.9979], abs=5e-5)
    assert rates.specificity[1:] == pytest.approx(stats.beta.ppf([0.05, 0.95], 190.5, 10.5))


def test_an_action_never_taken_has_no_value_and_the_rest_are_shown():
    rule = bp.Reject(min_proba=0.1)
    for options in ({}, {"class_prior": {"ill": 0.02, "well": 0.98}}):
        estimate = screening(rule=rule, **options).predictive_value
        assert all(part.sel(action="reject").isnull().all() for part in estimate)
    assert repr(estimate).splitlines()[0].startswith("ill, ill: 0.2687 (0.1")


def test_no_false_alarm_in_few_rows_proves_little():
    y = np.repeat([0, 1], 50)
    _, lower, upper = judged(y, y, class_prior={"ill": 0.01, "well": 0.99}).predictive_value
    # Jeffreys' limit on the false alarms is 3.8%, against which 1% of ill rows are a fifth.
    assert (float(lower[0, 0]), float(upper[0, 0])) == pytest.approx((0.21, 1), abs=0.01)


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_it_is_the_weighted_share_of_each_label(seed, fixed, grouped):
    rng, y = np.random.default_rng(seed), np.arange(60) % 3
    called, prior, times = rng.integers(3, size=60), rng.dirichlet([1, 1, 1]), rng.integers(1, 4, 60)
    options = {"class_prior": dict(zip(LABELS, prior, strict=True))} if fixed else {}
    options |= {"groups": np.arange(60) % 30} if grouped else {"weights": times}
    value, lower, upper = judged(y, called, 3, **options).predictive_value
    weight = np.ones(60) if grouped else times.astype(float)
    weight *= (prior / np.bincount(y, weight))[y] if fixed else 1
    np.testing.assert_allclose(value, pd.crosstab(called, y, weight, aggfunc="sum", normalize="index"))
    assert ((lower >= 0) & (lower <= value) & (value <= upper) & (upper <= 1)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "repeats"), [(60, 1), (400, 1), (100, 3)])
def test_intervals_cover_under_a_class_prior(n_rows, repeats):
    prior, rates = np.array([0.02, 0.9, 0.08]), np.array([[0.85, 0.05, 0.1], [0.05, 0.9, 0.05], [0.2, 0.2, 0.6]])
    true = (prior[:, None] * rates / (prior @ rates)).T
    rng, y, covered = np.random.default_rng(0), np.arange(3 * n_rows) % 3, 0
    options = {"class_prior": dict(zip(LABELS, prior, strict=True))}
    options |= {} if repeats == 1 else {"groups": np.arange(len(y)).repeat(repeats)}
    for _ in range(400):
        called = (rng.random(len(y))[:, None] > rates.cumsum(axis=1)[y]).sum(axis=1)
        _, lower, upper = judged(y.repeat(repeats), called.repeat(repeats), 3, **options).predictive_value
        covered += (lower.values <= true) & (true <= upper.values)
    # Counts are discrete, so at any one truth a 90% interval covers a few points more or less.
    error = 3 * np.sqrt(0.09 / 400)
    assert covered.min() / 400 > 0.87 - error
    assert covered.mean() / 400 == pytest.approx(0.9, abs=error)
