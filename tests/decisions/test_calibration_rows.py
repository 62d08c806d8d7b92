"""Calibration on rows with groups, weights, copies or priors of their own."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp

LOSS = {"wait": {"null": 0, "other": {"amount": 1}}, "act": {"null": 2, "other": 0}, "ask": 0.4}


def patients(n, seed, visits=6):
    rng = np.random.default_rng(seed)
    who = np.arange(n).repeat(visits)
    x = (0.9 * rng.normal(size=(n, 3)) + np.outer(np.arange(n) % 2, [1.5, 0.75, 0]))[who]
    rows = pd.DataFrame(x + 0.45 * rng.normal(size=x.shape), columns=list("abc"))
    return rows.assign(patient=who, state=np.array(["null", "other"])[who % 2], amount=rng.uniform(1, 5, n)[who])


@pytest.fixture(scope="module")
def fit():
    options = {"features": list("abc"), "groups": "patient", "labels": ["other", "null"], "draws": 50, "seed": 0}
    return bp.fit(bp.Gaussian(), patients(60, 0), "state", **options)


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.booleans())
def test_whole_weights_give_the_rule_of_the_expanded_table(from_scores, seed, grouped):
    rng = np.random.default_rng(seed)
    truth, weights = np.array(["null", "other"] * 40), rng.integers(0, 5, 80)
    scores, groups = rng.normal(truth == "other").round(rng.choice([1, 6])), rng.integers(60, size=80)
    data, each = pd.DataFrame({"amount": rng.uniform(1, 5, 80)}), np.arange(80).repeat(weights)

    def both(rule):
        return (
            rule.calibrate(
                from_scores(scores[rows]),
                truth[rows],
                data=data.iloc[rows].reset_index(drop=True),
                groups=groups[rows] if grouped else None,
                weights=times,
            )
            for rows, times in ((np.arange(80), weights), (each, None))
        )

    for delta in (None, 0.1):
        weighted, expanded = both(bp.NeymanPearson("null", alpha=0.25, delta=delta))
        assert (weighted.log_threshold, weighted.guarantee) == (expanded.log_threshold, expanded.guarantee)
        assert (weighted.type1, weighted.power) == pytest.approx((expanded.type1, expanded.power))
    weighted, expanded = both(bp.Reject(bp.MinRisk(LOSS, max_share={"ask": 0.2}), min_proba=0.55))
    assert weighted.rule.surcharge.values == pytest.approx(expanded.rule.surcharge.values)
    weighted, expanded = both(bp.Minimax(LOSS))
    assert weighted.max_risk == pytest.approx(expanded.max_risk)


def test_weights_may_be_huge_or_fractions(from_scores):
    prediction, rule = from_scores(np.arange(100) / 10), bp.NeymanPearson("null", alpha=0.105, delta=0.05)
    assert rule.calibrate(prediction, ["null"] * 100, weights=np.full(100, 1e12)).type1 == pytest.approx(0.1)
    halved = rule.calibrate(prediction, ["null"] * 100, weights=np.full(100, 0.5))
    assert stats.binom.cdf(1, 50, 0.105) < 0.05 < stats.binom.cdf(2, 50, 0.105)
    assert 1 / 50 <= halved.type1 < 2 / 50
    with pytest.raises(bp.InputError, match=r"28 held-out rows .* there are 12\.5"):
        rule.calibrate(prediction, ["null"] * 100, weights=np.full(100, 0.125))


@pytest.mark.parametrize("delta", [None, 0.05])
@pytest.mark.parametrize("n", [29, 60, 500])
def test_subjects_of_one_score_give_the_binomial_rule(from_scores, delta, n):
    rng, rule = np.random.default_rng(n), bp.NeymanPearson("null", alpha=0.1, delta=delta)
    scores = rng.normal(size=n)
    expected = rule.calibrate(from_scores(scores), ["null"] * n).log_threshold
    for who in (np.arange(n), rng.permutation(np.arange(n).repeat(rng.integers(1, 9, n)))):
        assert rule.calibrate(from_scores(scores[who]), ["null"] * len(who), groups=who).log_threshold == expected


@pytest.mark.slow
@pytest.mark.parametrize("delta", [None, 0.05])
@pytest.mark.parametrize("case", ["equal", "sizes follow the scores", "labels vary"])
def test_the_promise_holds_for_a_new_subject(from_scores, delta, case):
    rng, repeats, rule, missed = np.random.default_rng(0), 250, bp.NeymanPearson("null", alpha=0.1, delta=delta), []
    n = 30 if case == "equal" else 80
    for _ in range(repeats):
        effects = rng.normal(size=n)
        who = np.arange(n).repeat(np.where(effects < 0, 20, 1) if case == "sizes follow the scores" else 10)
        truth = np.full(len(who), "null", dtype=object)
        if case == "labels vary":  # Subjects that score high have fewer null rows, but each has one.
            truth[(rng.random(len(who)) < special.expit(2 * effects[who])) & (np.arange(len(who)) % 10 > 0)] = "other"
        scores = np.sqrt(0.8) * effects[who] + np.sqrt(0.2) * rng.normal(size=len(who))
        missed.append(stats.norm.sf(rule.calibrate(from_scores(scores), truth, groups=who).log_threshold))
    if delta is None:  # The new subject that may be missed altogether costs at most 1 / n.
        assert 0.1 - 1 / n < np.mean(missed) < 0.1 + 3 * stats.sem(missed)
    else:
        assert np.mean(np.array(missed) > 0.1) <= 0.05
        assert np.mean(missed) > (0.01 if n == 30 else 0.04)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "least"), [(1, 8 / 41), (5, 0.18)])
def test_a_capacity_holds_for_the_rows_of_new_subjects(from_scores, size, least):
    """Those who score above 0 have `size` rows each. Allowing for one more such subject costs up to 0.8 × 5 / 240."""
    rng, rule = np.random.default_rng(0), bp.MinRisk({"a": {"null": 0, "other": 1}, "b": 0}, max_share={"b": 0.2})
    shares = []
    for _ in range(200):
        effects = rng.normal(size=40 if size == 1 else 80)
        who = np.arange(len(effects)).repeat(np.where(effects > 0, size, 1))
        calibrated = rule.calibrate(from_scores(effects[who]), groups=who, sampled_by_label=False)
        subjects = stats.norm.sf(special.logit(calibrated.surcharge.sel(action="b").item()))
        shares.append(subjects * size / ((size + 1) / 2))
    assert least - 3 * stats.sem(shares) < np.mean(shares) < 0.2 + 3 * stats.sem(shares)


def test_minimax_counts_a_subject_once(from_scores):
    rng, truth = np.random.default_rng(0), np.array(["null", "other"] * 30)
    scores, who = rng.normal(truth == "other"), np.arange(60).repeat(rng.integers(1, 30, 60))
    grouped = bp.Minimax().calibrate(from_scores(scores[who]), truth[who], groups=who)
    assert grouped.max_risk == pytest.approx(bp.Minimax().calibrate(from_scores(scores), truth).max_risk)


def test_the_fits_groups_are_followed_and_named(fit, tmp_path):
    rule, held = bp.NeymanPearson("null", alpha=0.1, delta=0.05), patients(60, 1)
    rule.calibrate(fit.predict(held), held["state"]).save(tmp_path / "rule.json")
    assert "from 30 held-out subjects with rows of null" in bp.load_rule(tmp_path / "rule.json").guarantee
    with pytest.raises(bp.InputError, match=r"29 held-out subjects .* there are 20\. Add subjects"):
        rule.calibrate(fit.predict(held[:240]), held["state"])
    assert "no two are of one subject" in rule.calibrate(fit.predict(held[list("abc")]), held["state"]).guarantee


def test_new_rows_of_training_subjects_are_flagged():
    rows = patients(60, 0).drop(columns="amount")
    fit, later = bp.fit(bp.Gaussian(), rows[::2], "state", groups="patient", seed=0), rows[1::2]
    with pytest.warns(bp.CalibrationWarning, match="100% of these rows' subjects"):
        rule = bp.NeymanPearson("null", alpha=0.1).calibrate(fit.predict(later), later["state"])
    assert rule.guarantee.startswith("None.")
    with pytest.warns(bp.CalibrationWarning, match="100% of these rows' subjects"):
        assert len(bp.evaluate(fit.predict(later), later["state"]).notices) == 1


def test_copies_add_nothing_to_a_promise():
    train, held = (patients(200, seed, visits=1)[["a", "b", "state"]] for seed in (0, 1))
    fit, rule = bp.fit(bp.Gaussian(), train, "state", seed=0), bp.NeymanPearson("null", alpha=0.1, delta=0.05)
    thrice = pd.concat([held] * 3, ignore_index=True)
    with pytest.warns(bp.DataWarning, match="400 of 600 rows are copies"):
        copied = rule.calibrate(fit.predict(thrice), thrice["state"])
    assert "100 held-out rows" in copied.guarantee
    assert copied.log_threshold == rule.calibrate(fit.predict(held), held["state"]).log_threshold
    grouped = rule.calibrate(fit.predict(thrice), thrice["state"], groups=np.arange(600) % 200)
    assert grouped.log_threshold == pytest.approx(rule.calibrate(fit.predict(held), held["state"]).log_threshold)
    assert "300 held-out rows" in rule.calibrate(fit.predict(held), held["state"], weights=[3] * 200).guarantee


def test_only_the_same_table_of_a_few_patterns_passes_for_the_training_rows():
    patterns = pd.DataFrame({"k": list("uvuv"), "y": list("aabb")})
    train, other = (patterns.loc[np.arange(4).repeat(counts)] for counts in ([40, 10, 5, 45], [38, 12, 8, 42]))
    fit, rule = bp.fit(bp.NaiveBayes(), train, "y", seed=0), bp.NeymanPearson("a", alpha=0.3)
    assert "distribution-free" in rule.calibrate(fit.predict(other), other["y"]).guarantee
    for same, weights in ((train.sample(frac=1, random_state=0), None), (patterns, [40, 10, 5, 45])):
        with pytest.warns(bp.CalibrationWarning, match="repeat training rows"):
            rule.calibrate(fit.predict(same), same["y"], weights=weights)


def test_rows_without_a_label_need_no_amount(fit):
    held = patients(40, 1)
    gappy, rule = held.copy(), bp.Minimax(LOSS)
    gappy.loc[:29, ["state", "amount"]] = np.nan
    with pytest.warns(bp.DataWarning, match="30 of 240 rows"):
        dropped = rule.calibrate(fit.predict(gappy), gappy["state"], data=gappy, unlabelled="drop")
    assert dropped.max_risk == pytest.approx(rule.calibrate(fit.predict(held[30:]), held["state"], data=held).max_risk)
    with pytest.warns(bp.DataWarning, match="30 of 240 rows"):
        result = bp.evaluate(fit.predict(gappy), gappy["state"], dropped, data=gappy, unlabelled="drop")
    assert result.label_risk.value.values == pytest.approx(dropped.label_risks.values)


def test_a_capacity_allows_for_each_rows_own_prior(fit):
    def predict(seed, ill=(0.02, 0.5)):
        rows = patients(2000, seed, visits=1)
        prior = np.random.default_rng(seed).choice(ill, 2000)
        return fit.predict(rows, class_prior=pd.DataFrame({"null": 1 - prior, "other": prior})), rows

    prediction, held = predict(1)
    rule = bp.MinRisk(LOSS, max_share={"ask": 0.1}).calibrate(prediction, data=held)
    assert (rule.decide(prediction, held).action == "ask").mean() == pytest.approx(0.1, abs=1e-3)
    assert (rule.decide(*predict(2)).action == "ask").mean() == pytest.approx(0.1, abs=3 * np.sqrt(0.18 / 2000))
    for other in (predict(2, (0.3, 0.7)), (fit.predict(held), held)):
        with pytest.warns(bp.CalibrationWarning, match="another class prior"):
            rule.decide(*other)


@pytest.mark.parametrize("own_priors", [False, True])
@pytest.mark.parametrize(
    "rule",
    [
        bp.MinRisk(LOSS, max_share={"ask": 0.2}),
        bp.Reject(bp.Minimax(LOSS), min_stability=0.6),
        bp.NeymanPearson("null", alpha=0.2, delta=0.1),
    ],
    ids=["capacity", "minimax", "neyman-pearson"],
)
@pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
def test_joined_rows_take_truth_and_amounts_by_row_or_by_subject(fit, rule, own_priors):
    rows = patients(50, 2).sample(frac=1, random_state=0)
    people, ill = rows.groupby("patient").first(), rows["amount"] / 6
    prediction = fit.predict(
        rows, per="patient", class_prior=pd.DataFrame({"null": 1 - ill, "other": ill}) if own_priors else None
    )
    tables = []
    for data in (rows, people):
        calibrated = rule.calibrate(prediction, data["state"], data=data)
        result = bp.evaluate(prediction, data["state"], calibrated, data=data)
        tables.append(calibrated.decide(prediction, data).to_pandas().join(result.to_pandas()["loss"]))
        assert list(result.confusion.label) == list(result.label_risk.value.label) == ["other", "null"]
    pd.testing.assert_frame_equal(*tables)
    assert len(tables[0]) == 50
    assert tables[0]["stability"].between(0, 1).all()
