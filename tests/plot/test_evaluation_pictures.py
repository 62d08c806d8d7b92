import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import bayesppl as bp
from bayesppl import plot


@pytest.fixture(scope="module")
def judge(textbook, textbook_fit):
    return lambda rule=None: bp.evaluate(textbook_fit.predict(textbook), textbook["label"], rule)


def point(ax):
    (only,) = [line.get_xydata()[0] for line in ax.lines if len(line.get_xydata()) == 1]
    return only


def curve(ax):
    return max(ax.lines, key=lambda line: len(line.get_xydata())).get_xydata().T


@pytest.mark.parametrize(("null", "found"), [("a", "b"), ("b", "a")])
def test_roc_marks_the_neyman_pearson_point(textbook, textbook_fit, judge, ax, null, found):
    with pytest.warns(bp.CalibrationWarning, match="repeat training rows"):
        rule = bp.NeymanPearson(null, alpha=0.05).calibrate(textbook_fit.predict(textbook), textbook["label"])
    plot.roc(judge(rule), ax=ax)
    assert point(ax) == pytest.approx([0.05, 0.6388], abs=2e-3)
    false, true = curve(ax)
    np.testing.assert_allclose(true[false > 0.01], norm.cdf(norm.ppf(false[false > 0.01]) + 2), atol=5e-3)
    assert ax.get_xlabel() == f"{null} called {found}"


def test_risk_curve_peaks_at_the_minimax_point(judge, ax):
    plot.risk_by_prior(judge(bp.MinRisk({"a": {"a": 0, "b": 5}, "b": {"a": 1, "b": 0}})), ax=ax)
    assert point(ax) == pytest.approx([0.364, 0.3177], abs=2e-3)
    prior, risk = curve(ax)
    cut = 1 + np.log((1 - prior) / (5 * prior)) / 2
    np.testing.assert_allclose(risk, (1 - prior) * norm.sf(cut) + 5 * prior * norm.cdf(cut - 2), atol=2e-3)
    kept = 1 - np.log(5) / 2
    assert ax.lines[1].get_ydata() == pytest.approx([norm.sf(kept), 5 * norm.cdf(kept - 2)], abs=2e-3)


def test_risk_curve_needs_every_label(textbook, textbook_fit):
    rows = textbook[:10]
    with pytest.raises(bp.InputError, match="none of 'b'"):
        plot.risk_by_prior(bp.evaluate(textbook_fit.predict(rows), rows["label"]))


def test_error_falls_with_rejection_as_chow_says(judge, ax):
    plot.error_reject(judge(bp.Reject(min_proba=0.8)), ax=ax)
    half_width = np.log(4) / 2
    aside = norm.cdf(1 + half_width) - norm.cdf(1 - half_width)
    expected = [aside, norm.sf(1 + half_width) / (1 - aside)]
    assert point(ax) == pytest.approx(expected, abs=1e-3)
    rejected, error = curve(ax)[:, ::-1]
    assert np.interp([0, aside], rejected, error) == pytest.approx([norm.sf(1), expected[1]], abs=1e-3)


def test_a_true_model_lies_on_the_diagonal(judge, ax):
    predicted, observed = curve(plot.calibration(judge(), ax=ax))
    assert len(predicted) == 10
    np.testing.assert_allclose(observed, predicted, atol=5e-3)


def test_confusion_has_labels_down_and_actions_across(judge, ax):
    plot.confusion(judge(bp.MinRisk({"a": {"a": 0, "b": 5}, "b": {"a": 1, "b": 0}, "ask": 9})), ax=ax)
    counts = {text.get_position(): int(text.get_text().split()[0].replace(",", "")) for text in ax.texts}
    assert counts[1, 0] == pytest.approx(4000 * norm.sf(1 - np.log(5) / 2), abs=2)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["a", "b", "ask"]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", "b"]


def test_confusion_prints_weighted_rows_and_shares_of_subjects(ax):
    prediction = bp.Prediction.from_proba(pd.DataFrame({"a": [0.9, 0.1, 0.1], "b": [0.1, 0.9, 0.9]}))
    plot.confusion(bp.evaluate(prediction, ["a", "a", "b"], groups=[1, 2, 3], weights=[3000, 0.5, 2]), ax=ax)
    assert [text.get_text() for text in ax.texts] == ["3,000\n50.0%", "0.500\n50.0%", "0\n0.0%", "2\n100.0%"]
