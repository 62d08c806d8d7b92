"""The report and the monitoring judge what the policy really does."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

PRIOR = {"default": 0.1, "repaid": 0.9}


@pytest.fixture(scope="module")
def policy(fit, rule):
    return bp.Policy(fit, rule, class_prior=PRIOR, required=["income"])


@pytest.fixture(scope="module")
def gappy(loans):
    return lambda n, seed: loans(n, seed, 0.1).assign(income=lambda rows: rows["income"].mask(rows.index % 10 == 0))


@pytest.mark.slow
def test_the_report_has_the_prior_and_the_referred_rows(policy, gappy, tmp_path):
    rows = gappy(600, 1)
    page = policy.report(rows, tmp_path / "report.html", title="Loans").read_text(encoding="utf-8")
    declined = (policy.decide(rows).action == "decline").sum().item()
    for words in ("60 rows because a required cell was missing", f">{declined}<", "prior was fixed", policy.id):
        assert words in page


@pytest.mark.slow
def test_a_network_is_reported_on_with_rows_that_lack_an_amount_of_the_loss(loans, tmp_path):
    fit = bp.fit(bp.TAN(), loans(500, 0), "outcome", draws=10, seed=1)
    rule = bp.Reject(bp.MinRisk({"decline": 1, "accept": {"default": "1 * amount", "repaid": 0}}), cost=0.9)
    rows = loans(200, 1).assign(amount=lambda rows: rows["amount"].mask(rows.index < 7))
    page = bp.Policy(fit, rule, required=["amount"]).report(rows, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "7 rows because a required cell was missing" in page


def test_monitoring_counts_the_policys_own_actions_under_its_own_prior(policy, gappy, tmp_path):
    rows = gappy(1000, 4)
    watch = policy.monitor(rows.drop(columns="outcome"), reference=gappy(1000, 3))
    shares = pd.Series(policy.decide(rows).action.values).value_counts(normalize=True)
    np.testing.assert_allclose(watch.action_share[0], shares[list(watch.actions)])
    assert shares["refer"] == 0.1
    assert watch.finding.item() == "stable"
    assert list(watch.to_pandas()["policy"]) == [policy.id]
    assert policy.id in repr(watch)
    assert policy.id in bp.monitoring_report(watch, tmp_path / "page.html").read_text(encoding="utf-8")


def test_options_that_would_judge_something_else_are_refused(policy, gappy, tmp_path):
    rows = gappy(100, 1)
    with pytest.raises(bp.InputError, match="takes no folds"):
        policy.report(rows, tmp_path / "report.html", folds=5)
    with pytest.raises(bp.InputError, match="takes no class_prior"):
        policy.monitor(rows, reference=rows, class_prior=PRIOR)


@pytest.mark.slow
def test_the_report_states_the_threshold_and_the_referrals_even_if_no_row_is_referred(fit, loans, tmp_path):
    rule = bp.MinRisk(
        {"decline": {"default": 0, "repaid": "1 * amount"}, "accept": {"default": "3 * amount", "repaid": 0}}
    )
    page = bp.Policy(fit, rule).report(loans(200, 1), tmp_path / "report.html").read_text(encoding="utf-8")
    assert "when the chance of default is over 25%, and otherwise accept. Choose refer instead when" in page
    assert "thresholds depend" not in page
