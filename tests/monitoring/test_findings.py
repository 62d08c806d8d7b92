"""What each kind of change is called, and what is advised."""

import ast
import re

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesppl as bp

QUICK = {"seed": 0, "draws": 25, "progress": False}
LOSS = {"treat": {"ill": 1, "well": 2}, "wait": {"ill": 6, "well": 0}}


def named(result, period=0):
    drifted = result.drifted.sel(period=period)
    return list(drifted.feature.values[drifted.values])


def found(result):
    return list(zip(result.finding.values, result.advice.values, strict=True))


def calibrated(rule, fit, rows):
    return rule.calibrate(fit.predict(rows), rows["state"], data=rows)


def test_the_four_findings(watch, patients):
    rows, unseen = patients(2), patients(2, prevalence=0.5)["state"]
    tables = rows, patients(3, prevalence=0.56), rows.assign(b=rows["b"] - 1), rows.assign(state=unseen)
    result = watch(*tables, labelled=True)
    assert found(result) == [
        ("stable", "nothing"),
        ("class prior", "pass this class prior"),
        ("features", "fit again"),
        ("outcomes", "fit again"),
    ]
    assert list(result.needs_attention.values) == [False, True, True, True]
    assert f"{(unseen == 'ill').mean():.1%} are ill" in result.explanation.values[3]
    assert list(watch(*tables).finding.values) == ["stable", "class prior", "features", "stable"]


@pytest.mark.parametrize("drift", [1, -1])
def test_a_drifting_instrument_is_no_epidemic(drift):
    rng = np.random.default_rng(0)
    train, reference, new = (pd.DataFrame({"x": rng.normal(2 * y), "y": y}) for y in rng.random((3, 1000)) < 0.05)
    result = bp.monitor(bp.fit(bp.Gaussian(), train, "y", **QUICK), None, new[["x"]] + drift, reference=reference)
    assert (found(result), named(result, "all")) == ([("features", "fit again")], ["x"])
    assert np.isnan([result.class_prior.value[0, 0], result.expected_risk.value[0]]).all()


@pytest.mark.parametrize("moved", [["a"], ["b"], ["d"], ["a", "d"], list("abcd")])
def test_only_the_culprits_are_named(watch, patients, moved):
    rows = patients(4)
    result = watch(rows.assign(**{name: rows[name] * 2.54 + 1 for name in moved}))
    assert named(result) == moved
    _, lower, upper = (part.sel(label="ill").item() for part in result.class_prior)
    assert lower < 0.3 < upper if moved == ["d"] else np.isnan(lower)


def test_columns_that_part_ways_are_found_though_each_is_as_it_was(watch, patients):
    def tied(seed):
        rows = patients(seed)
        return rows.assign(d=0.9 * rows["c"] + 0.44 * rows["d"])

    rows, fit = tied(2), bp.fit(bp.Gaussian(), tied(0), "state", **QUICK)
    result = watch(rows.assign(d=rows["d"].to_numpy()[::-1]), fit=fit, reference=tied(1))
    assert (result.finding.item(), named(result)) == ("features", [])
    assert "no longer go together" in result.explanation.item()


@pytest.mark.parametrize("missing", ["ignorable", "informative"])
def test_gaps_levels_and_new_levels(watch, patients, missing):
    def table(seed):
        rows = patients(seed)
        return rows.assign(c=np.where(rows["c"] > 0, "north", "south"), d=rows["d"].mask(rows["d"] > 2))

    fit, rows, some = bp.fit(bp.NaiveBayes(), table(0), "state", missing=missing, **QUICK), table(2), np.arange(1000)
    changed = [
        rows.assign(b=rows["b"].mask(some < 100)),
        rows.assign(c=rows["c"].mask(some < 50, "west")),
        rows.assign(c=rows["c"].mask(some < 300, "north")),
        rows.assign(a=np.nan),
    ]
    with pytest.warns(bp.DataWarning, match="'west'"):
        result = watch(*changed, fit=fit, reference=table(1))
    assert [named(result, at) for at in range(4)] == [["b"], ["c"], ["c"], ["a"]]
    words = ["b is missing in 10.0%", "c is a new level in 5.0%", "c is “", "a is missing in 100.0%"]
    assert all(part in text for part, text in zip(words, result.explanation.values, strict=True))


def test_single_precision_and_a_heap_of_equal_cells_raise_no_alarm(watch, patients):
    def table(seed):
        return patients(seed).assign(c=lambda rows: np.where(rows["c"] > 1, 0.7, 0.1))

    fit, rows = bp.fit(bp.Gaussian(), table(0), "state", **QUICK), table(2)
    result = watch(rows.astype({"c": "float32"}), fit=fit, reference=table(1))
    assert result.finding.item() == "stable"
    assert named(watch(rows.assign(c=rows["c"].replace(0.7, 0.9)), fit=fit, reference=table(1))) == ["c"]


def test_the_advised_class_prior_settles_the_finding(watch, patients, fit):
    rows = patients(3, prevalence=0.56)
    text = watch(rows).explanation.item()
    prior = ast.literal_eval(re.search(r"class_prior=({.*?})", text)[1])
    assert found(watch(rows, class_prior=prior)) == [("stable", "nothing")]
    before, after = (bp.MinError().decide(fit.predict(rows, class_prior=one)).action for one in (None, prior))
    assert f"for {(before != after).sum().item()} rows" in text


def test_the_class_prior_is_compared_with_the_policys_and_not_the_references(watch, patients):
    enriched = patients(1, prevalence=0.6)
    assert watch(patients(2), reference=enriched).finding.item() == "stable"
    balanced = bp.fit(bp.Gaussian(), patients(0, prevalence=0.5), "state", **QUICK)
    assert found(watch(patients(2), fit=balanced)) == [("class prior", "pass this class prior")]
    rule = calibrated(bp.NeymanPearson("ill", alpha=0.1), balanced, patients(5))
    assert watch(patients(2), fit=balanced, rule=rule).finding.item() == "stable"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (bp.MinRisk(LOSS), "pass this class prior"),
        (bp.MinRisk(LOSS, max_share={"treat": 0.3}), "calibrate again"),
        (bp.Reject(min_proba=0.8), "pass this class prior"),
        (bp.NeymanPearson("ill", alpha=0.1), "nothing"),
        (bp.NeymanPearson({"ill": 0.1}), "nothing"),
        (bp.Reject(bp.NeymanPearson("ill", alpha=0.1), min_proba=0.7), "pass this class prior"),
        (bp.LabelSets(0.9), "nothing"),
        (bp.Minimax(), "nothing"),
        (bp.Minimax(class_prior_range={"ill": (0.2, 0.8)}), "nothing"),
        (bp.Minimax(class_prior_range={"ill": (0.2, 0.3)}), "calibrate again"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_each_rule_gets_the_advice_that_suits_it(watch, patients, fit, rule, advice):
    rule, tables = calibrated(rule, fit, patients(5, 3000)), (patients(2), patients(3, prevalence=0.7))
    for labelled in (False, True):
        result = watch(*tables, rule=rule, labelled=labelled)
        assert found(result) == [("stable", "nothing"), ("class prior", advice)]
    evaluation = bp.evaluate(fit.predict(tables[1]), tables[1]["state"], rule)
    np.testing.assert_allclose([part[1] for part in result.risk], evaluation.risk)
    np.testing.assert_allclose(result.action_share[1], evaluation.confusion.sum("label") / 1000)


@pytest.mark.parametrize("rule", [bp.NeymanPearson("ill", alpha=0.05), bp.LabelSets(0.95), bp.Minimax()], ids=type)
def test_a_promise_that_the_rows_break(watch, patients, fit, rule):
    """It was calibrated on patients who were more plainly ill, though the probabilities are still right."""
    easy = patients(5).assign(a=lambda rows: rows["a"] + 2 * (rows["state"] == "ill"))
    rule = calibrated(rule, fit, easy)
    assert found(watch(patients(2), rule=rule, labelled=True)) == [("outcomes", "calibrate again")]
    assert found(watch(patients(2), rule=rule)) == [("stable", "nothing")]


def test_a_capacity_that_is_exceeded_needs_no_labels(watch, patients, fit):
    rule = calibrated(bp.MinRisk(LOSS, max_share={"treat": 0.2}), fit, patients(5, prevalence=0.1))
    result = watch(patients(2), rule=rule)
    assert found(result) == [("stable", "calibrate again")]
    assert "over its limit of 20%" in result.explanation.item()


def test_a_budget_is_overspent_when_only_the_amounts_grow(patients, fit):
    def priced(seed, mean):
        return patients(seed).assign(price=lambda rows: np.random.default_rng(seed).exponential(mean, len(rows)))

    rule = bp.MinRisk(LOSS, budget={"treat": {"price": 1500}}, budget_rows=100)
    rule = rule.calibrate(fit.predict(priced(5, 100)), "state")
    months = pd.concat(
        {f"2027-{at:02}": priced(10 + at, 100 if at < 12 else 20) for at in range(1, 13)}, names=["month"]
    )
    assert not bp.monitor(fit, rule, months, reference=priced(6, 100), by="month").needs_attention.any()
    roomy = bp.MinRisk(LOSS, budget={"treat": {"price": 6000}}, budget_rows=100)
    result = bp.monitor(
        fit, roomy.calibrate(fit.predict(priced(5, 100)), "state"), priced(7, 400), reference=priced(6, 100)
    )
    assert found(result) == [("features", "calibrate again")]
    assert "over its budget of 6,000 of price in every 100 rows" in result.explanation.item()


def test_labels_for_the_rows_of_one_action(watch, patients, fit):
    """Only those who were left to wait show whether they were ill. Treating costs the same either way."""
    rule, rows = bp.MinRisk({"treat": 2, "wait": {"ill": 6, "well": 0}}), patients(2, 3000)
    waited = rule.decide(fit.predict(rows)).action.values == "wait"
    worse = rows["state"].mask(np.arange(3000) % 10 == 0, "ill")
    result = watch(
        *(rows.assign(state=truth.where(waited)) for truth in (rows["state"], worse)), rule=rule, labelled=True
    )
    assert list(result.finding.values) == ["stable", "outcomes"]
    assert result.risk.value[0] == pytest.approx(bp.evaluate(fit.predict(rows), rows["state"], rule).risk.value)


def test_what_such_labels_cannot_show_is_left_unsaid(watch, patients, fit):
    rule, rows = calibrated(bp.NeymanPearson("ill", alpha=0.1), fit, patients(5)), patients(2)
    called_well = rule.decide(fit.predict(rows)).action.values == "well"
    result = watch(rows.assign(state=rows["state"].where(called_well)), rule=rule, labelled=True)
    assert result.finding.item() == "stable"
    assert "promise was not checked" in result.explanation.item()
    assert np.isnan(result.risk.value.item())


def test_labels_that_come_to_depend_on_another_column(watch, patients):
    rows = patients(2, 2000)
    swapped = rows.assign(c=np.where(rows["state"] == "ill", 0.7, -0.3) + 0.89 * rows["c"])
    result = watch(swapped, labelled=True)
    assert result.finding.item() == "outcomes"
    assert "depend on c" in result.explanation.item()


def test_the_expected_risk_follows_the_amounts_in_a_loss(watch, patients):
    rule = bp.MinRisk({"treat": {"ill": 0, "well": {"size": 1}}, "wait": {"ill": {"size": 3}, "well": 0}})
    rows = patients(2, 4000)
    result = watch(rows.assign(size=10.0), rule=rule, reference=patients(1).assign(size=1.0), labelled=True)
    assert found(result) == [("features", "calibrate again")]
    # The real risk has a standard error of about 4% of itself.
    assert result.expected_risk.value.item() == pytest.approx(result.risk.value.item(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.KNN(), bp.TAN(), bp.Auto()], ids=type)
def test_other_families(watch, patients, density):
    fit, rows = bp.fit(density, patients(0, 400), "state", **QUICK), patients(2, 600)
    result = watch(rows, patients(3, 600, 0.7), rows.assign(a=rows["a"] + 1), fit=fit, reference=patients(1, 600))
    assert (list(result.finding.values), named(result, 2)) == (["stable", "class prior", "features"], ["a"])


@pytest.mark.slow
def test_a_regression_cannot_integrate_a_column_out_and_still_names_it(watch, patients):
    @bp.density
    def logistic(x, y):
        pm.Bernoulli(
            "y", logit_p=pm.Normal("base", 0, 3) + pm.Normal("u") * x["a"] + pm.Normal("v") * x["b"], observed=y
        )

    fit, rows = bp.fit(logistic, patients(0), "state", estimate="map", progress=False), patients(2)
    result = watch(rows, patients(3, prevalence=0.6), rows.assign(a=2.54 * rows["a"]), fit=fit)
    assert (list(result.finding.values), named(result, 2)) == (["stable", "class prior", "features"], ["a"])
    assert result.cost_if_broken[2] > 0.05 * result.expected_risk.value[0]


def test_rows_that_every_label_rules_out(watch):
    def table(seed):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=500)
        return pd.DataFrame({"hours": rng.exponential(1 + 4 * y), "label": y})

    fit, rows = bp.known({0: pm.Exponential.dist(1), 1: pm.Exponential.dist(0.2)}, "hours"), table(2)
    result = watch(
        rows, rows.assign(hours=rows["hours"] - 1), fit=fit, reference=table(1).rename(columns={"label": fit.target})
    )
    assert list(result.finding.values) == ["stable", "features"]
    assert result.action_share[1].sum() == pytest.approx((rows["hours"] >= 1).mean())


def test_selected_labels_give_no_real_loss_and_no_reference(watch, patients):
    rows = patients(2, 3000)
    chosen = rows.assign(state=rows["state"].where(rows["c"] < 0))
    at_random = rows.assign(state=rows["state"].where(rows.index % 2 == 0))
    result = watch(chosen, at_random, rows, labelled=True)
    unknown, sampled, counted = result.to_pandas()["risk"]
    assert np.isnan(unknown)
    assert "Having a label depends on 'c'" in result.explanation.values[0]
    assert sampled == pytest.approx(counted, abs=3 * np.sqrt(counted / 3000))
    with (
        pytest.raises(bp.InputError, match="In the reference: Having a label depends on 'c'"),
        pytest.warns(bp.DataWarning),
    ):
        watch(patients(3), reference=chosen, unlabelled="drop")
