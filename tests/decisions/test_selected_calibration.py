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


def test_rows_that_share_an_index_are_calibrated_alike():
    _, x, truth = loans(0)
    rows = pd.DataFrame({"amount": 1 + np.arange(2000) % 5, "y": truth.where(x < 1)}).set_axis(np.arange(2000) // 2)
    prediction = bp.Prediction.from_proba(scored(x).proba.to_pandas().set_axis(rows.index))
    rule = bp.NeymanPearson({"good": 0.1}, {"good": {"good": 0, "bad": {"amount": 1}}, "bad": 1})
    with pytest.warns(bp.CalibrationWarning, match="labels were selected"):
        assert rule.calibrate(prediction, "y", data=rows, unlabelled="drop").guarantee.startswith("None.")


def test_a_capacity_counts_the_unlabelled_rows_too():
    _, x, truth = loans(0)
    rule = bp.MinRisk({"pass": {"good": 0, "bad": 100}, "review": 1}, max_share={"review": 0.1})
    on_all = rule.calibrate(scored(x), sampled_by_label=False)
    assert rule.calibrate(scored(x), truth.where(x < 1), unlabelled="drop").surcharge.equals(on_all.surcharge)


def applicants(chosen, seed=0):
    rng, x, truth = loans(seed)
    return pd.DataFrame({"x": x, "y": truth.where(x < 1 if chosen else rng.random(len(x)) < 0.6)})


def by_update(rows, **options):
    return bp.fit(bp.Gaussian(), rows[:200].dropna(), "y", seed=1).update(rows[200:], **options)


def by_dask(rows, **options):
    partitions = pytest.importorskip("dask.dataframe").from_pandas(rows.sort_values("y"), npartitions=3, sort=False)
    return bp.fit(bp.Gaussian(), partitions, "y", seed=1, **options)


def at_once(rows, **options):
    return bp.fit(bp.Gaussian(), rows, "y", seed=1, draws=100, tune=100, **options)


@pytest.mark.filterwarnings("ignore::bayesppl.DataWarning")
@pytest.mark.parametrize(
    ("learn", "unlabelled"),
    [(at_once, "drop"), (by_update, "drop"), (by_dask, "drop"), pytest.param(at_once, "use", marks=pytest.mark.slow)],
)
def test_a_fit_of_selected_labels_gives_no_guarantee(learn, unlabelled, tmp_path):
    with pytest.warns(bp.DataWarning, match="Having a label depends on 'x'"):
        learn(applicants(chosen=True), unlabelled=unlabelled).save(tmp_path / "fit.nc")
    fit = bp.load(tmp_path / "fit.nc")
    with pytest.warns(bp.CalibrationWarning, match="no guarantee"):
        bp.NeymanPearson({"good": 0.1}).calibrate_from_model(fit).save(tmp_path / "rule.json")
    assert bp.load_rule(tmp_path / "rule.json").guarantee.startswith("None.")
    with pytest.warns(bp.CalibrationWarning, match="no guarantee"):
        assert "nothing is guaranteed" in str(bp.Minimax().calibrate_from_model(fit))
    with pytest.raises(bp.InputError, match="a capacity would miss its mark"):
        bp.MinRisk({"check": 1, "pass": {"bad": 9, "good": 0}}, max_share={"check": 0.1}).calibrate_from_model(fit)


@pytest.mark.parametrize("learn", [at_once, by_update, by_dask])
def test_a_fit_of_labels_that_are_missing_at_random_keeps_its_promise(learn):
    with pytest.warns(bp.DataWarning, match="Left out"):
        fit = learn(applicants(chosen=False), unlabelled="drop")
    assert bp.NeymanPearson({"good": 0.1}).calibrate_from_model(fit).guarantee.startswith("Misses at most 10%")


@pytest.mark.parametrize("stray", ["total", np.inf])
def test_a_stray_cell_in_a_row_that_is_left_out_stops_no_fit(stray):
    rows = applicants(chosen=False).astype({"x": type(stray) if stray == np.inf else object})
    rows.loc[len(rows)] = [stray, None]
    with pytest.warns(bp.DataWarning, match="Left out"):
        assert at_once(rows, unlabelled="drop").labels == ("bad", "good")
    with pytest.warns(bp.DataWarning, match="Left out"):
        assert at_once(rows, unlabelled="drop", weights=[1] * (len(rows) - 1) + [stray]).labels == ("bad", "good")
    with pytest.warns(bp.DataWarning, match="Left out"):
        assert bp.cross_validate(bp.Gaussian(), rows, "y", unlabelled="drop").error.value < 0.3
