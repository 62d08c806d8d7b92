"""Figures and promises are about the true labels, although the recorded ones are sometimes wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesppl as bp

RATES = {"ill": 0.2, "well": 0.05}
LOSS = bp.Loss({"ill": {"ill": 0, "well": 1}, "well": {"ill": 5, "well": 0}})


def patients(n, seed, rates=RATES):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < 0.3
    recorded = ill ^ (rng.random(n) < np.where(ill, rates["ill"], rates["well"]))
    columns = {"true": np.where(ill, "ill", "well"), "state": np.where(recorded, "ill", "well")}
    return pd.DataFrame({"a": rng.normal(2.0 * ill), **columns})


def too_sure(rows):
    """Five times the right log odds, so that the model would blame its own mistakes on the labels."""
    ill = special.expit(5 * (2 * rows["a"] - 2 + np.log(3 / 7)))
    return bp.Prediction.from_proba(pd.DataFrame({"ill": ill, "well": 1 - ill}))


def test_the_confusion_table_is_unmixed_as_by_hand():
    rows = patients(2000, 0)
    result = bp.evaluate(too_sure(rows), rows["state"], bp.MinRisk(LOSS), mislabelled=RATES)
    recorded = bp.evaluate(too_sure(rows), rows["state"], bp.MinRisk(LOSS)).confusion.values
    expected = np.linalg.solve(np.array([[0.8, 0.2], [0.05, 0.95]]).T, recorded)
    assert result.confusion.values == pytest.approx(expected)
    assert result.risk.value == pytest.approx((5 * expected[0, 1] + expected[1, 0]) / 2000)
    assert result.label_error.value.values[0] == pytest.approx(expected[0, 1] / expected[0].sum())
    assert list(result.to_pandas()["label"]) == list(rows["state"])


@pytest.mark.parametrize("class_prior", [None, {"ill": 0.1, "well": 0.9}])
def test_intervals_cover_the_true_error(class_prior):
    cut, share = 1 - np.log(3 / 7) / 2, (class_prior or {"ill": 0.3})["ill"]
    true = share * stats.norm.cdf(cut - 2) + (1 - share) * stats.norm.sf(cut)
    found = []
    for rows in (patients(500, seed) for seed in range(150)):
        found.append(bp.evaluate(too_sure(rows), rows["state"], mislabelled=RATES, class_prior=class_prior).error)
    value, lower, upper = np.transpose(found)
    assert abs(value.mean() - true) < 3 * value.std() / np.sqrt(150)
    assert abs(np.mean((lower <= true) & (true <= upper)) - 0.9) < 3 * np.sqrt(0.09 / 150)


def test_doubt_about_the_rates_widens_an_interval():
    rows = patients(5000, 1)
    known, doubted = (
        bp.evaluate(too_sure(rows), rows["state"], mislabelled=own).error
        for own in (RATES, {"ill": (10, 40), "well": (2.5, 47.5)})
    )
    assert doubted.value == pytest.approx(known.value)
    assert doubted.upper - doubted.lower > 2 * (known.upper - known.lower)


@pytest.mark.parametrize("delta", [None, 0.1])
def test_a_promise_holds_for_the_true_label(delta):
    missed = []
    for rows in (patients(2000, seed) for seed in range(150)):
        ratio = 2 * rows["a"] - 2
        prediction = bp.Prediction.from_likelihood(
            pd.DataFrame({"ill": np.exp(ratio), "well": 1.0}), {"ill": 0.3, "well": 0.7}
        )
        rule = bp.NeymanPearson("ill", alpha=0.1, delta=delta).calibrate(prediction, rows["state"], mislabelled=RATES)
        missed.append(stats.norm.cdf((2 - rule.log_threshold) / 2 - 2))
    if delta is None:
        assert 0.085 < np.mean(missed) < 0.1 + 3 * np.std(missed) / np.sqrt(150)
    else:
        assert np.mean(np.array(missed) > 0.1) < delta + 3 * np.sqrt(0.09 / 150)
    assert "approximate, from held-out rows that were weighted to allow for wrong labels" in rule.guarantee


@pytest.fixture(scope="module")
def fit():
    return bp.fit(bp.Gaussian(), patients(1500, 2), "state", features=["a"], mislabelled=RATES, estimate="mle")


def test_later_labels_are_taken_to_be_as_wrong_as_the_fits_unless_told(fit):
    rows = patients(4000, 3)
    recorded, true = bp.evaluate(fit.predict(rows), "state"), bp.evaluate(fit.predict(rows), "true", mislabelled=False)
    assert recorded.error.lower < true.error.value < recorded.error.upper
    assert recorded.auc == pytest.approx(true.auc, abs=0.02)
    assert "given that 20.0% of ill and 5.0% of well are recorded as another" in str(recorded)
    assert bp.evaluate(fit.predict(rows), "state", mislabelled=False).error.lower > true.error.upper


@pytest.mark.parametrize("folds", [None, 2])
def test_the_report_judges_the_true_labels(fit, folds, tmp_path):
    rows = patients(1500, 2 if folds else 4)
    held_out = patients(1500, 5)
    rule = bp.LabelSets(0.9).calibrate(fit.predict(held_out), "state")
    bp.report(fit, rule, rows, tmp_path / "report.html", folds=folds)
    page = (tmp_path / "report.html").read_text()
    assert "20.0% of ill and 5.0% of well" in page
    assert "1,500 rows" in page
    assert ">violated<" not in page.lower()
