import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp

GRID = np.linspace(-8, 8, 3201)
MEANS, LABELS = np.array([-2, 0, 2]), np.array(list("ABC"))


def test_two_normals_share_the_set_between_their_quantiles(two_normals):
    rule, x = bp.LabelSets(0.95).calibrate_from_model(two_normals), np.linspace(-6, 8, 140001)
    decision = rule.decide(two_normals.predict({"x": x}))
    assert (decision.sets.dims, decision.sets.dtype) == (("row", "label"), bool)
    # A quantile of a million rows has a standard error of 0.0021.
    np.testing.assert_allclose(x[decision.sets.all("label")][[0, -1]], [0.3551, 1.6449], atol=0.0085)
    density = (stats.norm.pdf(x) + stats.norm.pdf(x, 2)) / 2
    assert np.average(decision.sets.sum("label"), weights=density) == pytest.approx(1.3112, abs=0.003)
    assert list(decision[[0, 70000, -1]].action.values) == ["first", "several labels", "second"]


def test_a_mapping_sets_each_coverage_whatever_the_class_prior(two_normals):
    rule, x = bp.LabelSets({"first": 0.8, "second": 0.99}).calibrate_from_model(two_normals), np.linspace(-2, 4, 6001)
    sets = rule.decide(two_normals.predict({"x": x}, class_prior={"first": 0.99, "second": 0.01})).sets
    np.testing.assert_allclose(x[sets.all("label")][[0, -1]], stats.norm.ppf([0.01, 0.8], [2, 0]), atol=0.015)


def test_a_row_between_two_far_labels_has_an_empty_set(two_normals):
    decision = bp.LabelSets(0.6).calibrate_from_model(two_normals).decide(two_normals.predict({"x": [1.0]}))
    assert not decision.sets.any()
    assert decision.action.item() == "no label"


@given(st.integers(0, 10**6), st.integers(19, 80), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_each_threshold_is_the_conformal_order_statistic(on_a_line, seed, n_rows, coverage):
    y = np.arange(3 * n_rows) % 3
    prediction = on_a_line(np.random.default_rng(seed).normal(MEANS[y]))
    rule = bp.LabelSets(coverage).calibrate(prediction, LABELS[y])
    rank = int(np.ceil((n_rows + 1) * coverage - 1e-9))
    expected = [np.sort(prediction.proba.values[y == at, at])[-rank] for at in range(3)]
    np.testing.assert_allclose(rule.min_proba, expected, rtol=1e-9)
    held = rule.decide(prediction).sets.values[np.arange(len(y)), y]
    assert np.bincount(y, held).tolist() == [rank] * 3


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 5])
def test_coverage_holds_under_a_wrong_model(on_a_line, repeats):
    rng, y, everywhere, covered = np.random.default_rng(0), np.arange(3 * 29) % 3, on_a_line(GRID), []
    groups = None if repeats == 1 else np.arange(len(y)).repeat(repeats)
    for _ in range(400):
        x = rng.normal(MEANS[y] / 2, 1.5).repeat(repeats)
        rule = bp.LabelSets(0.9).calibrate(on_a_line(x), LABELS[y].repeat(repeats), groups=groups)
        weights = stats.norm.pdf(GRID[:, None], MEANS / 2, 1.5)
        covered.append(np.average(rule.decide(everywhere).sets, axis=0, weights=weights))
    assert (np.abs(np.mean(covered, axis=0) - 0.9) < 4 * stats.sem(covered)).all()


def test_a_label_with_too_few_rows_is_in_every_set(on_a_line):
    y = np.array([0] * 40 + [1] * 40 + [2] * 5)
    with pytest.warns(bp.CalibrationWarning, match="rows of 'C' .* at least 19"):
        rule = bp.LabelSets().calibrate(on_a_line(np.random.default_rng(0).normal(MEANS[y])), LABELS[y])
    assert rule.decide(on_a_line(GRID)).sets.sel(label="C").all()


def test_evaluation_gives_coverage_and_size(on_a_line):
    rng, y = np.random.default_rng(1), np.arange(600) % 3
    first, second = (on_a_line(rng.normal(MEANS[y])) for _ in range(2))
    rule = bp.LabelSets(0.9).calibrate(first, LABELS[y])
    sets, evaluation = rule.decide(second).sets.values, bp.evaluate(second, LABELS[y], rule)
    held = sets[np.arange(600), y]
    assert evaluation.coverage[:] == pytest.approx(
        (held.mean(), *stats.beta.ppf([0.05, 0.95], held.sum() + 0.5, (~held).sum() + 0.5)), abs=0.001
    )
    np.testing.assert_allclose(evaluation.label_coverage.value, np.bincount(y, held) / 200)
    assert evaluation.set_size.value == pytest.approx(sets.sum() / 600)
    assert "set_size" in evaluation.summary.index
    assert (evaluation.to_pandas()[["in_A", "in_B", "in_C"]].to_numpy() == sets).all()
    assert "set_size" not in bp.evaluate(second, LABELS[y]).summary.index


def test_stability_is_the_share_of_draws_with_the_same_set(two_clouds):
    fit = bp.fit(bp.Gaussian(covariance="shared"), two_clouds[:40], "state", seed=0, draws=100)
    rule = bp.LabelSets(0.9).calibrate(fit.predict(two_clouds[40:]), two_clouds["state"][40:])
    rows = two_clouds[40:70]
    decision = rule.decide(fit.predict(rows, all_draws=True))
    means, covariances = fit._record.posterior.gaussians(np.arange(400))
    covariances = np.broadcast_to(covariances, (400, 2, 2, 2))
    density = np.array(
        [
            [stats.multivariate_normal.pdf(rows[["u", "v"]], *own) for own in zip(*draw, strict=True)]
            for draw in zip(means, covariances, strict=True)
        ]
    ).transpose(0, 2, 1)
    joint = density * fit.class_prior.values
    same = ((joint / joint.sum(axis=2, keepdims=True) >= rule.min_proba.values) == decision.sets.values).all(axis=2)
    weight = joint.sum(axis=2)
    # The class prior is drawn too, which moves each draw's weight a little.
    np.testing.assert_allclose(decision.stability, np.average(same, axis=0, weights=weight), atol=0.03)
    assert decision.stability.min() < 0.7
    assert decision.regret.isnull().all()


def test_other_rules_have_no_sets(on_a_line):
    with pytest.raises(bp.UnsupportedError, match="LabelSets"):
        _ = bp.MinError().decide(on_a_line([0.0])).sets


@pytest.mark.parametrize(
    ("coverage", "message"),
    [(95, "coverage"), ({"A": 0.9}, "lacks 'B', 'C'"), ({"D": 0.9}, "names 'D'"), ({"A": 0}, "coverage of 'A'")],
)
def test_a_bad_coverage_is_refused(on_a_line, coverage, message):
    with pytest.raises(bp.InputError, match=message):
        bp.LabelSets(coverage).calibrate(on_a_line(np.arange(90.0) / 30), pd.Series(LABELS[np.arange(90) % 3]))
