"""Stability, regret and intervals: exact under all draws, close to that by default, and each row's own."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bayesppl as bp
from bayesppl.fitting import log_density_draws, record_of
from bayesppl.notices import noting
from bayesppl.prediction import scores_of, spread
from bayesppl.prediction.intervals import equal_tails

#: Under some of the families, a few of the rows lie far out.
may_be_rough = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
KINDS = {"hits": "count", "size": "lognormal"}
FAMILIES = {
    "full": bp.Gaussian(),
    "shared": bp.Gaussian(covariance="shared"),
    "spherical": bp.Gaussian(covariance="spherical"),
    "naive": bp.NaiveBayes(kinds=KINDS),
    "tan": bp.TAN(),
    "aode": bp.AODE(),
    "label-parents": bp.BayesNet(edges=[("site", "y"), ("y", "u"), ("u", "v"), ("y", "v")]),
    "auto": bp.Auto(),
}
LOSS = {"act": {0: 5, 1: -2, 2: 1}, "wait": {0: 0, 1: {"size": 3}, 2: 1}, "ask": 0.9}


def table(n, seed, n_labels=3):
    rng = np.random.default_rng(seed)
    y = rng.integers(n_labels, size=n)
    rows = pd.DataFrame(rng.normal(size=(n, 2)) + y[:, None] * [1.0, -0.5], columns=["u", "v"])
    rows = rows.assign(
        hits=rng.poisson(2 + y), size=rng.lognormal(y / 3), site=rng.binomial(2, (y + 1) / 4).astype(str)
    )
    return rows.assign(v=rows["v"].mask(rng.random(n) < 0.2), y=y)


def fitted(name, n_labels=3, **options):
    features = ["u", "v", "size"] if isinstance(FAMILIES[name], bp.Gaussian) else None
    return bp.fit(FAMILIES[name], table(150, 0, n_labels), "y", features=features, seed=3, **options)


@pytest.fixture(scope="module", params=FAMILIES)
def fit(request):
    return fitted(request.param)


def figures(fit, rows, **options):
    prediction = fit.predict(rows, **options)
    decision = bp.MinRisk(LOSS).decide(prediction, rows)
    return np.column_stack([decision.stability, decision.regret, prediction.interval().values.reshape(len(rows), -1)])


def by_definition(fit, rows):
    """Over (draw, row, ...): log densities, probabilities, and weights in proportion to p(x | θ)."""
    record = record_of(fit)
    scores = log_density_draws(record, record.layout.encode(rows), np.arange(record.posterior.n_draws))
    joint = scores + np.log(record.shares.draws())[:, None]
    return scores, special.softmax(joint, axis=2), special.softmax(special.logsumexp(joint, axis=2), axis=0)


@may_be_rough
def test_all_draws_give_the_figures_of_their_definitions(fit):
    rows = table(40, 1).query("abs(u - 1) < 2.5")
    _, proba, weight = by_definition(fit, rows)
    losses = np.array([[[5, -2, 1], [0, 3 * size, 1], [0.9] * 3] for size in rows["size"]])
    risk, taken = np.einsum("drk,rak->dra", proba, losses), bp.MinRisk(LOSS).decide(fit.predict(rows), rows).risk
    taken, ess = taken.values.argmin(axis=1), 1 / np.square(weight).sum(axis=0)
    stability = (weight * (risk.argmin(axis=2) == taken)).sum(axis=0)
    regret = (weight * (risk[:, np.arange(len(rows)), taken] - risk.min(axis=2))).sum(axis=0)
    weights = np.broadcast_to(weight[..., None], proba.shape)
    ends = np.quantile(proba, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf").transpose(1, 2, 0)
    expected = np.column_stack([stability, regret, ends.reshape(len(rows), -1)])
    assert (ess > 100).sum() > 20
    # A stack's draws are centred in single precision, and a draw that weighs 1 / 4000 may then change sides.
    slack = 1e-3 if "members" in fit.details else 1e-9
    np.testing.assert_allclose(figures(fit, rows, all_draws=True)[ess > 100], expected[ess > 100], atol=slack)
    np.testing.assert_allclose(fit.predict(rows).ess, ess, rtol=1e-5)


@pytest.mark.slow
@may_be_rough
def test_the_default_is_within_its_tolerances_for_99_rows_in_100(fit):
    rows = table(1000, 2)
    gaps = np.abs(figures(fit, rows) - figures(fit, rows, all_draws=True))
    loss_range = np.maximum(5, 3 * rows["size"]) + 2
    assert (gaps > 0).any(axis=1).mean() > 0.5  # Most rows did stop early.
    assert (gaps[:, 0] <= 0.02).mean() >= 0.99
    assert (gaps[:, 1] <= 0.005 * loss_range).mean() >= 0.99
    assert (gaps[:, 2:] <= 0.02).all(axis=1).mean() >= 0.99


@pytest.mark.slow
@may_be_rough
def test_a_row_depends_on_no_other_row_block_size_or_thread_count(fit, monkeypatch):
    rows = table(150, 3)
    together = figures(fit, rows)
    # A stack's members use BLAS, whose last bits depend on the batch.
    slack = 1e-6 if "members" in fit.details else 1e-13
    np.testing.assert_allclose(
        np.vstack([figures(fit, rows[at : at + 1]) for at in range(6)]), together[:6], atol=slack
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(spread, "_STAGED_NUMBERS", 3 * 37)
    np.testing.assert_allclose(figures(fit, rows[::-1])[::-1], together, atol=slack)


@pytest.mark.parametrize(
    "rule",
    [
        bp.MinError(),
        bp.NeymanPearson(1, alpha=0.1),
        bp.Minimax({"a": {0: 0, 1: 3}, "b": {0: 1, 1: 0}}),
        bp.MinRisk({"a": {0: 0, 1: 3}, "b": {0: 1, 1: -1}, "c": 0.1}, max_share={"b": 0.2, "c": 0}),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_the_compiled_choice_is_the_rules_own(rule, monkeypatch):
    fit, rows = fitted("naive", 2, draws=150), table(200, 4, 2)
    rule = rule.calibrate(fit.predict(rows), rows["y"])
    compiled = rule.decide(fit.predict(rows)).to_pandas()
    monkeypatch.setattr(type(rule), "_as_bayes_action", lambda _: None)
    pd.testing.assert_frame_equal(rule.decide(fit.predict(rows)).to_pandas(), compiled, rtol=1e-9)
    assert compiled["stability"].min() < 0.7


def test_a_tie_in_every_draw_is_stable():
    fit = bp.fit(bp.Gaussian(), table(60, 0, 2)[["u", "y"]], "y", class_prior={0: 0.7, 1: 0.3})
    for loss in ({"a": {0: 3, 1: 0}, "b": {0: 0, 1: 7}}, {"a": {0: 3, 1: -7}, "b": 0}):
        decision = bp.MinRisk(loss).decide(fit.predict({"u": [np.nan]}))
        assert (decision.action.item(), decision.stability.item(), decision.regret.item()) == ("a", 1, 0)


@pytest.mark.parametrize("prior", [{0: 0.4, 1: 0.4, 2: 0.2}, {0: 0.2, 1: 0.4, 2: 0.4}])
def test_equally_probable_labels_are_a_stable_tie(prior):
    decision = bp.MinError().decide(
        fitted("full").predict(dict.fromkeys(["u", "v", "size"], np.nan), class_prior=prior)
    )
    assert (decision.action.item(), decision.stability.item(), decision.regret.item()) == (
        max(prior, key=prior.get),
        1,
        0,
    )


def test_an_action_that_rests_on_stability_uses_every_draw():
    fit, rows = fitted("full"), table(500, 5)
    with pytest.warns(bp.ApproximationWarning, match="lie far"):
        exact = bp.MinError().decide(fit.predict(rows, all_draws=True)).stability.values
    with pytest.warns(bp.ApproximationWarning, match="lie far"):
        decision = bp.Reject(min_stability=0.99).decide(fit.predict(rows))
    np.testing.assert_array_equal(decision.stability, exact)
    np.testing.assert_array_equal(decision.action == "reject", exact < 0.99)


def test_all_draws_holds_under_another_class_prior():
    fit, rows, prior = fitted("full"), table(50, 5), {0: 0.2, 1: 0.3, 2: 0.5}
    assert scores_of(fit.predict(rows, all_draws=True, class_prior=prior)).all_draws


def test_early_draws_of_a_sampler_come_from_every_part_of_every_chain():
    posterior = record_of(bp.fit(bp.Parzen(), table(30, 0)[["u", "y"]], "y")).posterior
    np.testing.assert_array_equal(np.sort(posterior.draw_order), np.arange(4000))
    assert np.ptp(np.bincount(posterior.draw_order[:256] // 250)) <= 3


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    fit, peaks = fitted("naive"), []
    for n_rows in (100, 25_000, 100_000):
        decision = bp.MinError().decide(fit.predict(table(n_rows, 6)))
        tracemalloc.start()
        _ = decision.stability
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 75_000 * 200  # One row's draws would take 96,000 bytes.


@given(st.integers(1, 600), st.integers(0, 10**6), st.sampled_from([0.001, 0.05, 0.19, 0.25, 0.499]), st.integers(0, 6))
def test_selection_finds_numpys_weighted_quantiles(n, seed, tail, digits):
    rng = np.random.default_rng(seed)
    values, weight = rng.random(n).round(digits), rng.lognormal(0, seed % 4 + 0.1, n) * (rng.random(n) < 0.9)
    weight[0] += 0.01
    expected = np.quantile(values, [tail, 1 - tail], weights=weight, method="inverted_cdf")
    assert equal_tails(values, weight / weight.sum(), tail, np.empty((4, n))) == tuple(expected)


def test_a_stacks_member_warns_of_its_rows_once():
    rows = table(200, 0).assign(flag=np.arange(200) % 2.0)[["u", "flag", "y"]]
    fit = bp.fit(bp.Stack([bp.NaiveBayes()]), rows, "y", seed=1)
    with pytest.warns(bp.DataWarning, match="'flag' holds 0.5"), noting() as notices:
        fit.predict(rows.assign(flag=0.5)).interval()
    assert [notice.columns for notice in notices] == [("flag",)]
