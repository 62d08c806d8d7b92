"""`per=` gives one answer for each subject."""

import numpy as np
import pandas as pd
import pytest

import bayesppl as bp

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
QUICK = {"seed": 1, "draws": 200, "chains": 2, "progress": False}
SIZES = np.tile([1, 1, 2, 2, 5, 5, 20, 20], 25)


@pytest.fixture(scope="module")
def fit(subjects):
    return bp.fit(bp.Gaussian(), subjects(200, 5, 0)[0], "y", groups="subject", **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.Gaussian(), bp.NaiveBayes(), bp.Auto()], ids=repr)
@pytest.mark.parametrize("between", [0.2, 0.8])
def test_the_log_likelihood_ratio_is_the_sum_over_the_design_effect(density, between, subjects):
    fit = bp.fit(density, subjects(1500, 5, 0, between)[0], "y", groups="subject", **QUICK)
    new, truth = subjects(200, SIZES, 1, between)
    exact = np.bincount(new["subject"], np.log(truth / (1 - truth))) / (1 + between * (SIZES - 1))
    found = fit.predict(new, per="subject").log_likelihood_ratio.values
    for size in (1, 5, 20):
        # Over training tables this slope has a standard deviation of up to 0.08. A plain sum would make it 5 or 16.
        slope = found[size == SIZES] @ exact[size == SIZES] / np.square(exact[size == SIZES]).sum()
        assert slope == pytest.approx(1, abs=3 * 0.08)
    assert np.corrcoef(found, exact)[0, 1] > 0.98


def test_the_rows_of_a_subject_share_the_doubt_about_the_parameters(subjects):
    """With a known variance and independent rows, the mean of m rows is N(posterior mean, 1 / m + 1 / n)."""
    train, _ = subjects(10, 4, 0, between=0)
    prior = bp.GaussianPrior(mean=0, mean_count=1e-6, covariance=1, covariance_count=1e7)
    fit = bp.fit(bp.Gaussian(parameter_prior=prior), train, "y", features=["a"], groups="subject", seed=1)
    assert fit._record.score_correlation == 0
    means = train.groupby("y")["a"].mean().to_numpy()
    new = pd.DataFrame({"a": np.full(20, means.mean() + 0.1), "subject": 0})
    exact = -np.diff(np.square(new["a"][0] - means)) / (2 * (1 / 20 + 1 / 20))
    assert abs(exact) > 0.5
    joined = fit.predict(new, per="subject", weights=np.ones(len(new)))
    assert joined.log_likelihood_ratio.item() == pytest.approx(exact.item(), abs=0.25)


def test_subjects_come_in_order_of_first_appearance_and_depend_on_no_other(fit, subjects):
    new = subjects(8, [1, 3, 2, 4, 1, 2, 3, 2], 1)[0].sample(frac=1, random_state=0)
    new = new.assign(patient="p" + new["subject"].astype(str))
    table = bp.MinError().decide(fit.predict(new, per="patient")).to_pandas()
    assert list(table.index) == list(new["patient"].unique())
    assert table.index.name == "patient"
    alone = bp.MinError().decide(fit.predict(new[new["patient"] == "p3"], per="patient")).to_pandas()
    pd.testing.assert_frame_equal(alone, table.loc[["p3"]])
    single = bp.MinError().decide(fit.predict(new[new["patient"] == "p0"])).to_pandas()
    pd.testing.assert_frame_equal(single.set_axis(table.loc[["p0"]].index), table.loc[["p0"]])
    assert fit.predict(new.iloc[:0], per="patient").to_pandas().empty


def test_an_empty_row_changes_nothing(fit, subjects):
    new, _ = subjects(1, 3, 1)
    padded = pd.concat([new, pd.DataFrame({"subject": [0, 0]})])
    np.testing.assert_allclose(fit.predict(padded, per="subject").proba, fit.predict(new, per="subject").proba)


def test_labels_losses_and_priors_may_be_given_by_row_or_by_subject(fit, subjects):
    new, _ = subjects(40, 3, 1)  # The subjects are numbered as the first rows are.
    new = new.assign(amount=1.0 + new["subject"])
    by_subject, prediction = new.groupby("subject").first(), fit.predict(new, per="subject")
    rule = bp.MinRisk({"pass": {0: 0, 1: {"amount": 1}}, "treat": 10})
    expected = bp.evaluate(prediction, by_subject["y"], rule, data=by_subject).to_pandas()
    assert list(expected["label"]) == [0, 1] * 20
    for truth in (new["y"], new["y"].to_numpy(), by_subject["y"].to_numpy(), new["y"][::-1]):
        pd.testing.assert_frame_equal(bp.evaluate(prediction, truth, rule, data=new).to_pandas(), expected)
    prior = pd.DataFrame({0: 1 - new["amount"] / 50, 1: new["amount"] / 50})
    np.testing.assert_allclose(prediction.with_class_prior(prior).class_prior.sel(label=1), by_subject["amount"] / 50)
    with pytest.raises(bp.InputError, match="'amount' differs between the rows of 0, 1, 2"):
        rule.decide(prediction, new.assign(amount=new["a"]))


def test_a_rule_calibrated_on_rows_does_not_decide_subjects(fit, subjects):
    held_out, _ = subjects(100, 3, 2)
    rule = bp.NeymanPearson(0, alpha=0.1)
    with pytest.raises(bp.InputError, match="joined with per="):
        rule.calibrate(fit.predict(held_out), held_out["y"]).decide(fit.predict(held_out, per="subject"))
    joined = fit.predict(held_out, per="subject")
    assert bp.evaluate(joined, held_out["y"], rule.calibrate(joined, held_out["y"])).label_error.value[0] <= 0.1


def test_it_needs_a_correlation_and_a_family_that_can_join(subjects):
    table, _ = subjects(20, 3, 0)
    for fit, message in (
        (bp.fit(bp.Gaussian(), table.drop(columns="subject"), "y"), "Fit it with groups="),
        (bp.fit(bp.Gaussian(), table[::3], "y", groups="subject"), "several rows"),
        (bp.fit(bp.KNN(), table, "y", groups="subject"), "cannot join"),
    ):
        with pytest.raises(bp.UnsupportedError, match=message):
            fit.predict(table, per="subject")
