"""Figures from labels that a policy selected: ranges against enumeration, and known chances against the truth."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp
from bayesppl.evaluation import ends_of, gap_between, partly_labelled, policy_change_of, ratio_between
from bayesppl.evaluation.intervals import rate_interval
from bayesppl.notices import Notice, noting

RULE = bp.MinRisk({"approve": {"good": 0, "bad": 500}, "decline": {"good": 100, "bad": 0}})


def loans(seed, n=1200):
    """Today's policy approves by `hunch`, which the model does not see, and by `debt`."""
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.3
    rows = pd.DataFrame({"debt": rng.normal(1.5 * bad), "age": rng.normal(0.5 * bad), "hunch": rng.normal(bad)})
    approved = rows["debt"] + 2 * rows["hunch"] < 1
    truth = pd.Series(np.where(bad, "bad", "good"))
    chance = np.where(approved, 1, 0.2)
    today = np.where(approved, "approve", "decline")
    explored = truth.where(rng.random(n) < chance)
    return rows.assign(today=today, truth=truth, seen=truth.where(approved), chance=chance, explored=explored)


def scored(rows):
    bad = special.expit(1.5 * rows["debt"] - 1.125 + special.logit(0.3))
    return bp.Prediction.from_proba(pd.DataFrame({"bad": bad, "good": 1 - bad}))


def judged(rows, truth="seen", **options):
    with noting(hold=Notice):
        return bp.evaluate(scored(rows), truth, RULE, data=rows, against="today", unlabelled="drop", **options)


def test_the_range_and_the_break_even_are_those_of_the_arithmetic():
    rows = loans(0)
    with pytest.warns(bp.CalibrationWarning, match="depends on the current action"):
        result = bp.evaluate(scored(rows), "seen", RULE, data=rows, against="today", unlabelled="drop")
    new = RULE.decide(scored(rows)).action.values
    now_approved, now_declined = ((new == action) & (rows["today"] != action) for action in ("approve", "decline"))
    known = np.where(rows["truth"] == "bad", -500, 100)[now_declined].sum()
    least, most = (known - 100 * now_approved.sum()) / 1200, (known + 500 * now_approved.sum()) / 1200
    assert result.break_even == pytest.approx(-least / (most - least))
    assert np.isnan([result.difference.value, result.risk.value, result.auc]).all()
    assert result.difference.lower < least < judged(rows, "truth").difference.value < most < result.difference.upper
    assert f"{(now_approved | now_declined).sum()} of 1,200 rows, and {now_approved.sum()} of those have no" in str(
        result
    )
    assert result.counted.risk == judged(rows.dropna(subset="seen")).risk
    assert result.expected_risk == judged(rows, "truth").expected_risk


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_every_range_is_that_of_all_the_labels_that_there_could_be(seed):
    rng, labels = np.random.default_rng(seed), list("abc")
    prediction = bp.Prediction.from_proba(pd.DataFrame(rng.dirichlet([1, 1, 1], 9), columns=labels))
    rule = bp.MinRisk({action: {label: {"amount": rng.random()} for label in labels} for action in labels})
    rows, known = pd.DataFrame({"amount": rng.uniform(1, 9, 9)}), [*labels, *rng.choice(labels, 3)]
    with noting(hold=Notice):
        result = bp.evaluate(prediction, [*known, *[None] * 3], rule, data=rows, label_chance=[1] * 6 + [0] * 3)
    each = [
        bp.evaluate(prediction, [*known, *rest], rule, data=rows).to_pandas()
        for rest in itertools.product(labels, repeat=3)
    ]
    risks, errors = [own["loss"].mean() for own in each], [(own["label"] != own["action"]).mean() for own in each]
    for name, values in (("risk", risks), ("error", errors)):
        assert [end.value for end in ends_of(result, name)] == pytest.approx([min(values), max(values)])
    of_a = [own["loss"][own["label"] == "a"].mean() for own in each]
    extremes = partly_labelled(result).extremes_among(0, lambda outcome: outcome.loss)
    assert [own.loss[own.y == 0].mean() for own in extremes] == pytest.approx([min(of_a), max(of_a)])
    assert result.label_risk.lower[0] <= min(of_a) <= max(of_a) <= result.label_risk.upper[0]


def test_labels_that_are_missing_at_random_give_the_figures_of_the_labelled_rows():
    for seed in range(10):
        rows = loans(seed)
        rows["seen"] = rows["truth"].mask(np.random.default_rng(seed + 100).random(1200) < 0.4)
        assert judged(rows).summary.equals(judged(rows.dropna(subset="seen")).summary)


def test_known_chances_give_unbiased_figures_whose_intervals_cover():
    truth = judged(loans(999, 400_000), "truth")
    results = [judged(loans(seed), "explored", label_chance="chance") for seed in range(100)]
    for name in ("risk", "difference"):
        (value, lower, upper), true = np.transpose([getattr(own, name) for own in results]), getattr(truth, name).value
        assert abs(value.mean() - true) < 3 * stats.sem(value)
        assert ((lower < true) & (true < upper)).sum() >= stats.binom.ppf(0.01, 100, 0.9)
        assert (upper - lower).mean() < 1.3 * 2 * 1.645 * value.std()


def test_the_rows_that_it_asks_for_do_settle_the_question():
    """The changed rows' rate is set ten points below the break-even, and the trial's rows all get their labels."""
    rows = loans(1, 20_000)
    result, rng, settled = judged(rows), np.random.default_rng(0), []
    change = policy_change_of(result)
    n_rows = round(change.rows_to_settle(0.1, 0.9) / change.undetermined.mean())
    for _ in range(400):
        drawn = rng.integers(20_000, size=n_rows)
        tried = np.where(rng.random(n_rows) < result.break_even - 0.1, 500, -100)
        gaps = np.where(change.undetermined[drawn], tried, change.gaps[drawn])
        settled.append(gaps.mean() + 1.645 * stats.sem(gaps) < 0)
    assert 0.8 - 3 * np.sqrt(0.16 / 400) < np.mean(settled) < 0.97


def test_a_chance_that_gave_no_label_leaves_its_rows_unseen():
    rows = loans(0)
    assert judged(rows, label_chance=np.where(rows["chance"] == 1, 1, 1e-4)).risk[1:] == pytest.approx(
        judged(rows).risk[1:]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_chance": "debt"}, "outside 0 to 1"),
        ({"label_chance": np.zeros(1200)}, "0 although there is a label"),
        ({"label_chance": np.full(1200, np.nan)}, "missing in 1,200"),
        ({"label_chance": "chance"}, r"chance of about 20.0%, but 0.0% of them"),
        ({"class_prior": {"bad": 0.1, "good": 0.9}}, "cannot be reweighted"),
    ],
)
def test_what_contradicts_the_labels_is_refused(options, message):
    with pytest.raises(bp.InputError, match=message):
        judged(loans(0), **options)


def test_weights_give_the_ranges_of_the_expanded_table():
    rows = loans(0, 300).assign(n=np.arange(300) % 3 + 1)
    expanded = rows.loc[rows.index.repeat(rows["n"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(judged(rows, weights="n").summary, judged(expanded).summary)


@pytest.mark.parametrize("options", [{"folds": 3}, {"folds": "loo"}, {"folds": 3, "per": "who"}])
def test_cross_validation_counts_the_unlabelled_rows(options):
    rows = loans(0, 400)
    rows = rows.loc[rows.index.repeat(2 if "per" in options else 1)].rename_axis("who").reset_index()
    rows["debt"] += np.random.default_rng(0).normal(0, 0.1, len(rows))
    with pytest.warns(bp.CalibrationWarning, match="depends on 'debt'"):
        result = bp.cross_validate(
            bp.Gaussian(), rows, "seen", features=["debt"], unlabelled="drop", draws=10, **options
        )
    least, most = ends_of(result, "error")
    assert most.value - least.value == pytest.approx(rows["seen"].isna().mean())
    assert "Evaluation of 400 rows" in str(result)


def test_folds_in_time_count_the_unlabelled_rows_of_the_time_that_they_judge():
    rows = loans(0, 400).assign(day=np.arange(400))
    with noting(hold=Notice):
        options = {"features": ["debt"], "time": "day", "unlabelled": "drop", "folds": 2, "draws": 10}
        result = bp.cross_validate(bp.Gaussian(), rows, "seen", **options)
    assert f"Evaluation of {400 - result.to_pandas().index.min()} rows" in str(result)


def test_no_candidate_is_best_on_the_strength_of_unseen_labels():
    rows, other = loans(0, 600)[["debt", "age", "seen"]], loans(1, 600)
    fits = {name: bp.fit(bp.Gaussian(), other, "truth", features=[name], draws=10) for name in ("debt", "age")}
    with noting(hold=Notice):
        of_fits = bp.compare(fits, rows, "seen", unlabelled="drop")
        candidates = {"full": bp.Gaussian(), "naive": bp.NaiveBayes()}
        by_folds = bp.compare(candidates, rows, "seen", RULE, folds=2, unlabelled="drop", draws=10)
        with pytest.raises(bp.InputError, match="cross_validate"):
            bp.bootstrap_error(bp.Gaussian(), rows, "seen", unlabelled="drop")
    true = bp.compare(fits, loans(0, 600), "truth").difference("debt", "age")
    value, lower, upper = of_fits.difference("debt", "age")
    assert np.isnan(value)
    assert lower < true.value < upper
    assert of_fits.best is by_folds.best is None
    assert "labels were selected" in str(by_folds)


def test_cross_validation_takes_the_chances_and_does_not_learn_from_them():
    rows = loans(0)[["debt", "chance", "explored"]]
    result = bp.cross_validate(bp.Gaussian(), rows, "explored", RULE, label_chance="chance", folds=2, draws=10)
    weights = 1 / rows["chance"][rows["explored"].notna()]
    weights[weights > 1] = (rows["chance"] < 1).sum() / (weights > 1).sum()
    assert result.risk.value == pytest.approx(np.average(result.to_pandas()["loss"], weights=weights))
    assert result._outcome.folds[0].fit.features == ("debt",)


@pytest.mark.parametrize(("rates", "sizes"), [((0.3, 0.2), (80, 400)), ((0.05, 0.1), (200, 200))])
def test_gaps_and_ratios_between_rates_cover(rates, sizes):
    seen = np.random.default_rng(0).binomial(sizes, rates, (1000, 2)) / sizes
    pairs = [
        [bp.Estimate(*one) for one in zip(own, *rate_interval(own, np.array(sizes), 0.9), strict=True)] for own in seen
    ]
    for contrast, true in ((gap_between, rates[0] - rates[1]), (ratio_between, rates[0] / rates[1])):
        _, lower, upper = np.transpose([contrast(*pair) for pair in pairs])
        assert ((lower <= true) & (true <= upper)).mean() == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 1000))


def test_labels_that_were_selected_by_the_amount_at_stake(tmp_path):
    rng = np.random.default_rng(0)
    bad = rng.random(2000) < 0.25
    rows = pd.DataFrame(
        {"s": rng.normal(1.2 * bad), "sum": rng.lognormal(6, 1, 2000), "y": np.where(bad, "bad", "good")}
    )
    rule = bp.MinRisk({"approve": {"bad": {"sum": 0.6}, "good": 0}, "decline": {"bad": 0, "good": {"sum": 0.15}}})
    fit, later = bp.fit(bp.Gaussian(), rows[:1000], "y", features=["s"], seed=1, draws=50), rows[1000:]
    counted = bp.evaluate(fit.predict(later), "y", rule).risk.value
    small = later.assign(y=later["y"].where(later["sum"] < 400))
    for judge in (
        lambda: bp.evaluate(fit.predict(small), "y", rule, unlabelled="drop"),
        lambda: bp.cross_validate(bp.Gaussian(), small, "y", rule, features=["s"], unlabelled="drop", draws=50),
    ):
        with pytest.warns(bp.CalibrationWarning, match="depends on 'sum'"):
            risk = judge().risk
        assert np.isnan(risk.value)
        assert risk.lower < counted < risk.upper
    bp.report(fit, rule, small, tmp_path / "page.html", unlabelled="drop")
    assert "The labels were selected" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("per", [None, "customer"])
def test_the_folds_set_a_capacity_on_the_unlabelled_rows_too(per):
    """They are the riskiest, so a limit that was set on the others would be far exceeded."""
    rows = loans(0, 3000).assign(customer=np.arange(3000))
    rows = rows if per is None else pd.concat([rows, rows.assign(age=rows["age"] + 0.1)], ignore_index=True)
    rule = bp.MinRisk(RULE.loss, max_share={"decline": 0.2})
    with noting(hold=Notice):
        result = bp.cross_validate(
            bp.Gaussian(), rows, "seen", rule, per=per, features=["debt", "age"], unlabelled="drop"
        )
    declined = partly_labelled(result).rows.codes == 1
    assert declined.mean() == pytest.approx(0.2, abs=3 * np.sqrt(0.2 * 0.8 / 3000))
