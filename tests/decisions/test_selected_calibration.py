"""Telling selected labels from those that are missing at random, and calibrating on them."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.decisions.dependence import Trait, _fisher, clearest_dependence
from bayesppl.notices import Notice, noting


def scored(x):
    """The true probabilities, where 30% are bad and lie 1.5 higher."""
    bad = special.expit(1.5 * x - 1.125 + special.logit(0.3))
    return bp.Prediction.from_proba(pd.DataFrame({"bad": bad, "good": 1 - bad}), class_prior={"bad": 0.3, "good": 0.7})


def loans(seed, n=2000):
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.3
    return rng, rng.normal(1.5 * bad), pd.Series(np.where(bad, "bad", "good"))


def test_each_question_gets_fishers_tails():
    tables = np.array([[8, 2, 1, 5], [40, 0, 300, 9], [3, 30, 50, 51]])
    tails = [
        [stats.fisher_exact(own.reshape(2, 2), alternative=side).pvalue for side in ("less", "greater")]
        for own in tables
    ]
    assert _fisher(tables) == pytest.approx(2 * np.min(tails, axis=1))


@pytest.mark.parametrize("size", [1, 10])
def test_labels_that_are_missing_at_random_keep_the_error_rate(size):
    """With subjects of ten rows, which are alike and lose their labels together."""
    rng, units, alarms = np.random.default_rng(0), np.arange(400) // size, 0
    for _ in range(200):
        cells = rng.normal(size=(3, 400))[:, units] + rng.normal(0, 0.3, (3, 400))
        traits = [Trait("a", cells[0]), Trait("b", np.exp(cells[1])), Trait("c", 1.0 * (cells[2] > 1.5), True)]
        labelled = (rng.random(400) < rng.uniform(0.5, 0.95))[units]
        alarms += clearest_dependence(labelled, traits, np.ones(400), units if size > 1 else None, 0.05) is not None
    assert alarms <= stats.binom.ppf(0.99, 200, 0.05)


@pytest.mark.parametrize("chosen", [lambda x: x < 1, lambda x: abs(x) < 1, lambda x: x < 2])
def test_the_column_that_selected_them_is_named(chosen):
    noise, x = np.random.default_rng(0).normal(size=(2, 500))
    assert clearest_dependence(chosen(x), [Trait("noise", noise), Trait("x", x)], np.ones(500), None, 0.005) == "x"


def test_a_promise_on_selected_labels_has_no_guarantee_and_gives_its_range(tmp_path):
    _, x, truth = loans(0)
    with pytest.warns(bp.CalibrationWarning, match="labels were selected"):
        rule = bp.NeymanPearson({"good": 0.1}).calibrate(scored(x), truth.where(x < 1), unlabelled="drop")
    missed, good = rule.decide(scored(x)).action.values != "good", (truth == "good") & (x < 1)
    least, most = (missed[good | ((x >= 1) & joining)].mean() for joining in (~missed, missed))
    rule.save(tmp_path / "rule.json")
    guarantee = bp.load_rule(tmp_path / "rule.json").guarantee
    assert guarantee.startswith("None.")
    assert f"from {least:.1%} to {most:.1%} of good" in guarantee


def test_sets_and_minimax_claim_nothing_either():
    _, x, truth = loans(0)
    with noting(hold=Notice):
        sets, minimax = (
            rule.calibrate(scored(x), truth.where(x < 1), unlabelled="drop") for rule in (bp.LabelSets(), bp.Minimax())
        )
    assert sets.guarantee.startswith("None.")
    assert np.isnan(minimax.max_risk_interval.upper)
    assert "nothing is guaranteed" in str(minimax)


def test_a_current_action_reveals_what_the_features_do_not():
    rng, x, truth = loans(0)
    today, rule = np.where(rng.random(2000) < 0.3, "decline", "approve"), bp.NeymanPearson({"good": 0.1})
    seen = truth.where(today == "approve")
    with pytest.warns(bp.DataWarning, match="Left out"):
        assert "distribution-free" in rule.calibrate(scored(x), seen, unlabelled="drop").guarantee
    with pytest.warns(bp.CalibrationWarning, match="the current action"):
        assert rule.calibrate(scored(x), seen, against=today, unlabelled="drop").guarantee.startswith("None.")


def test_known_chances_keep_the_promise_on_average():
    rates = []
    for seed in range(60):
        rng, x, truth = loans(seed)
        chance = np.where(x < 0.5, 1, 0.15)
        rule = bp.NeymanPearson("good", alpha=0.1)
        rule = rule.calibrate(scored(x), truth.where(rng.random(2000) < chance), label_chance=chance)
        rates.append(stats.norm.sf((rule.log_threshold + 1.125) / 1.5))
    assert "approximate" in rule.guarantee
    assert 0.08 < np.mean(rates) < 0.1 + 3 * stats.sem(rates)


def test_a_capacity_counts_the_unlabelled_rows_too():
    _, x, truth = loans(0)
    rule = bp.MinRisk({"pass": {"good": 0, "bad": 100}, "review": 1}, max_share={"review": 0.1})
    on_all = rule.calibrate(scored(x), sampled_by_label=False)
    assert rule.calibrate(scored(x), truth.where(x < 1), unlabelled="drop").surcharge.equals(on_all.surcharge)
