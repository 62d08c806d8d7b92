"""A policy decides as its fit and rule do, refers what it should not decide, and says why."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesppl as bp
from bayesppl.data import rounded_outwards

PRIOR = {"default": 0.1, "repaid": 0.9}


def test_the_saved_policy_keeps_the_class_prior_of_a_rare_fraud(tmp_path):
    rng, fraud = np.random.default_rng(0), np.arange(20_000) % 2 == 1
    fit = bp.fit(bp.Gaussian(), pd.DataFrame({"x": rng.normal(2 * fraud), "fraud": fraud}), "fraud", seed=1)
    rule = bp.MinRisk({"review": 5, "pass": {True: 1000, False: 0}})
    bp.Policy(fit, rule, class_prior={True: 0.004, False: 0.996}).save(tmp_path / "fraud.policy")
    new = {"x": rng.normal(2 * (rng.random(60_000) < 0.004))}
    for policy, prior in [(bp.load_policy(tmp_path / "fraud.policy"), 0.004), (bp.Policy(fit, rule), 0.5)]:
        # A review pays past P(fraud) = 5 / 1000, and the log likelihood ratio is 2x − 2.
        cut = (special.logit(0.005) - special.logit(prior) + 2) / 2
        expected = 0.996 * stats.norm.sf(cut) + 0.004 * stats.norm.sf(cut - 2)
        # The fitted cut has a standard error of up to 0.05, where the density is 0.1 to 0.24.
        assert (policy.decide(new).action == "review").mean() == pytest.approx(expected, abs=0.015)


def test_it_gives_the_table_of_its_fit_and_rule_with_its_id(fit, rule, loans):
    new, policy = loans(50, 1).set_axis(range(100, 150)), bp.Policy(fit, rule, class_prior=PRIOR)
    expected = rule.decide(fit.predict(new, class_prior=PRIOR)).to_pandas()
    for own in (policy, pickle.loads(pickle.dumps(policy))):
        pd.testing.assert_frame_equal(own.decide(new).to_pandas().drop(columns="policy"), expected)
    assert set(policy.decide(new)[:3].to_pandas()["policy"]) == {policy.id}
    assert policy.id in repr(policy)
    assert len(policy.decide(new[:0]).to_pandas()) == 0


@pytest.fixture(scope="module")
def odd_rows(loans):
    rows = loans(6, 1)
    rows.loc[1, ["late", "missed", "income"]] = np.nan
    rows.loc[2, "income"] = np.nan
    rows.loc[3, "late"] = np.nan
    rows.loc[4, "income"] = 5000
    rows.loc[5, "missed"] = -100
    return rows


def test_it_refers_and_says_why(fit, rule, odd_rows):
    found = bp.Policy(fit, rule).decide(odd_rows)
    assert list(found.reason.values) == ["rule", "nothing_observed", "rule", "rule", "out_of_range", "out_of_range"]
    found = bp.Policy(fit, rule, required="Income", refer="ask").decide(odd_rows).to_pandas(spread=False)
    assert list(found["reason"]) == ["rule", "required", "required", "rule", "out_of_range", "out_of_range"]
    assert list(found["action"] == "ask") == list(found["reason"] != "rule") == list(found["risk"].isna())


@pytest.mark.parametrize("refer", ["refer", "decline", "reject"])
def test_a_row_alone_gets_the_table_that_it_gets_among_others(fit, rule, odd_rows, loans, refer):
    rows = pd.concat([odd_rows, loans(20, 2)], ignore_index=True)
    policy = bp.Policy(fit, bp.Reject(rule, cost=0.7), required=["income"], refer=refer)
    together = policy.decide(rows).to_pandas(spread=False)
    alone = pd.concat([policy.decide(rows.iloc[[at]]).to_pandas(spread=False) for at in range(len(rows))])
    pd.testing.assert_frame_equal(alone, together)
    assert set(together["action"][together["reason"] == "cost"]) == {"reject"}
    np.testing.assert_allclose(together["risk"][1], {"refer": np.nan, "decline": 1, "reject": 0.7}[refer])


def test_a_required_amount_of_the_loss_refers_its_row_and_no_other(fit, loans):
    rule, rows = bp.MinRisk({"ask": 0.9, "decline": 1, "accept": {"default": "1 * amount", "repaid": 0}}), loans(9, 1)
    gappy = rows.assign(amount=rows["amount"].mask(rows.index == 4))
    found = bp.Policy(fit, rule, required=["amount"], refer="ask").decide(gappy)
    assert (found.action[4], found.reason[4]) == ("ask", "required")
    np.testing.assert_allclose(found.risk[4], [0.9, 1, np.nan], rtol=1e-15)
    np.testing.assert_array_equal(found.action.drop_isel(row=4), rule.decide(fit.predict(rows.drop(4))).action)


def test_a_broken_feed_is_refused_or_else_referred(fit, rule, loans):
    policy, cents = bp.Policy(fit, rule), loans(30, 1).assign(income=lambda rows: 100 * rows["income"])
    with pytest.raises(bp.InputError, match=r"broken feed.*Mend them or go on with check_feed=False"):
        policy.decide(cents)
    assert set(policy.decide(cents, check_feed=False).action.values) == {"refer"}


def test_the_id_follows_all_that_decides_and_nothing_else(fit, rule, loans):
    same = bp.fit(bp.Gaussian(), loans(2000, 0), "outcome", features=fit.features, draws=50, seed=2, progress=False)
    assert bp.Policy(same, rule, required=["late", "income"]).id == bp.Policy(fit, rule, required=["income", "late"]).id
    held = loans(500, 3)
    promises = [
        bp.NeymanPearson("default", alpha=0.1).calibrate(fit.predict(own), "outcome") for own in (held, held[:400])
    ]
    policies = [bp.Policy(fit, own) for own in (rule, None, bp.Reject(rule, min_proba=0.6), *promises)]
    policies += [bp.Policy(fit.update(held), rule), bp.Policy(fit, rule, class_prior=PRIOR)]
    policies += [bp.Policy(fit, rule, required=["late"]), bp.Policy(fit, rule, refer="ask")]
    assert len({policy.id for policy in policies}) == len(policies)


def test_what_cannot_make_a_policy_is_refused_at_once(fit, rule, loans):
    held = loans(500, 3)
    for arguments, words in [
        ({"rule": bp.Minimax()}, "not calibrated yet"),
        ({"rule": bp.Minimax().calibrate(fit.predict(held, without=["late"]), "outcome")}, "another fit"),
        ({"rule": bp.MinRisk({"a": {"yes": 1, "no": 0}, "b": 1})}, "lacks the label"),
        ({"required": ["age"]}, "required names 'age'"),
        ({"refer": None}, "must name an action"),
        ({"class_prior": {"default": 0.5}}, "repaid"),
    ]:
        with pytest.raises(bp.InputError, match=words):
            bp.Policy(fit, **{"rule": rule} | arguments)


def test_reasons_are_the_joint_weights_that_count_against_a_row(loans):
    train, rows = loans(2000, 0), loans(40, 1)
    rows.loc[0, "income"] = 5000
    fit = bp.fit(bp.Gaussian(), train, "outcome", features=["late", "missed", "income"], estimate="mle")
    found = bp.Policy(fit, None).reasons(rows, "default", named={"Payment history": ["late", "missed"]})

    def log_ratio(columns):
        by_label = (train.loc[train["outcome"] == label, columns] for label in ("default", "repaid"))
        bad, good = (stats.multivariate_normal(own.mean(), own.cov(ddof=0)).logpdf(rows[columns]) for own in by_label)
        return bad - good

    whole = log_ratio(["late", "missed", "income"])
    weights = pd.DataFrame(
        {"Payment history": whole - log_ratio(["income"]), "income": whole - log_ratio(["late", "missed"])}
    )
    assert set((weights > 0).sum(axis=1)) == {0, 1, 2}
    for at in range(1, len(rows)):
        expected = weights.loc[at][weights.loc[at] > 0].sort_values(ascending=False)
        assert list(found.loc[at, ["reason_1", "reason_2"]].dropna()) == list(expected.index)
        np.testing.assert_allclose(list(found.loc[at, ["weight_1", "weight_2"]].dropna()), expected, atol=1e-8)
    assert list(found.loc[0].dropna().index) == ["action", "reason", "policy"]


def test_reasons_refuse_what_they_cannot_name(fit, rule, loans):
    for against, named, words in [
        ("decline", None, "labels are 'default', 'repaid'"),
        ("default", {"History": ["late", "age"]}, "'age'"),
        ("default", {"History": ["late"], "Delay": ["late"]}, "under two reasons"),
        ("default", {"income": ["late"]}, "name of a feature"),
        ("default", ["late"], "must map"),
    ]:
        with pytest.raises(bp.InputError, match=words):
            bp.Policy(fit, rule).reasons(loans(3, 1), against, named=named)


@given(st.floats(-1e9, 1e9), st.floats(1e-3, 1e9))
def test_a_rounded_range_holds_the_true_one_and_little_more(lowest, width):
    highest = lowest + width
    low, high = rounded_outwards(np.array(lowest), np.array(highest))
    slack = 1e-15 * max(abs(lowest), abs(highest))
    assert lowest - width / 9 - slack <= low <= lowest + slack
    assert highest - slack <= high <= highest + width / 9 + slack
    assert low > 0 or lowest < 1e-300
