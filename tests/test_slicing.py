import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp

LOSS = {"treat": {"ill": 0, "well": {"u": 0.1, "constant": 1}}, "wait": {"ill": 3, "well": 0}}
RULE = bp.Reject(bp.MinRisk(LOSS), min_proba=0.6)


@pytest.fixture(scope="module")
def fit(two_clouds):
    return bp.fit(bp.Gaussian(), two_clouds[:60], "state", seed=0, draws=50)


@given(st.slices(40) | st.lists(st.integers(-40, 39), unique_by=lambda at: at % 40), st.booleans())
def test_a_slice_is_what_those_rows_alone_would_get(fit, two_clouds, chosen, own_priors):
    rows = two_clouds[60:100]
    priors = pd.DataFrame({"ill": np.linspace(0.1, 0.9, 40), "well": np.linspace(0.9, 0.1, 40)}, rows.index)
    whole = RULE.decide(fit.predict(rows, class_prior=priors if own_priors else None), rows)
    part = rows.iloc[chosen]
    alone = RULE.decide(fit.predict(part, class_prior=priors.iloc[chosen] if own_priors else None), part)
    pd.testing.assert_frame_equal(whole[chosen].to_pandas(), alone.to_pandas())
    np.testing.assert_allclose(whole.prediction[chosen].interval(), alone.prediction.interval())
    np.testing.assert_allclose(whole.prediction[chosen].typicality, alone.prediction.typicality)


def test_slicing_scores_nothing_again(fit, two_clouds, monkeypatch):
    decision = RULE.decide(fit.predict(two_clouds), two_clouds)
    expected = decision.to_pandas()
    for method in ("log_density", "prepared"):
        monkeypatch.setattr(type(fit._record.posterior), method, None)
    pd.testing.assert_frame_equal(decision[10:20].to_pandas(), expected[10:20])


def test_a_mask_is_matched_by_index_and_a_slice_can_be_evaluated(fit, two_clouds):
    rows = two_clouds[60:]
    prediction, high = fit.predict(rows), rows["u"] > 0
    assert prediction[high.sort_index()].to_pandas().equals(prediction.to_pandas()[high])
    assert len(prediction[prediction.proba.sel(label="ill") > 0.5]) == (prediction.proba.values[:, 0] > 0.5).sum()
    alone = bp.evaluate(fit.predict(rows[high]), rows["state"][high])
    assert bp.evaluate(prediction[high], rows["state"][high]).error == alone.error


def test_joined_rows_are_sliced_by_subject(subjects):
    rows, _ = subjects(60, 3, 0)
    fit, later = bp.fit(bp.Gaussian(), rows, "y", groups="subject", seed=0, draws=50), subjects(10, 3, 1)[0]
    whole, alone = fit.predict(later, per="subject")[4:], fit.predict(later[12:], per="subject")
    pd.testing.assert_frame_equal(whole.to_pandas(), alone.to_pandas())
    np.testing.assert_allclose(whole.interval(), alone.interval())


@pytest.mark.parametrize("key", ["ill", 300, [True, False], (0, 1), 0.5])
def test_other_keys_are_refused(fit, two_clouds, key):
    with pytest.raises(bp.InputError, match="Rows are chosen by"):
        fit.predict(two_clouds)[key]


def test_log_evidence_is_the_log_density_of_the_mixture():
    fit = bp.known({"a": pm.Normal.dist(0, 1), "b": pm.Normal.dist(2, 3)}, "x")
    x = np.array([-1.0, 4.0, 500.0, np.nan])
    found = fit.predict({"x": x}, class_prior={"a": 0.3, "b": 0.7}).log_evidence
    expected = np.logaddexp(np.log(0.3) + stats.norm.logpdf(x[:3]), np.log(0.7) + stats.norm.logpdf(x[:3], 2, 3))
    assert found.dims == ("row",)
    np.testing.assert_allclose(found, [*expected, 0], atol=1e-12)


def test_bare_probabilities_have_no_evidence():
    with pytest.raises(bp.UnsupportedError):
        _ = bp.Prediction.from_proba(pd.DataFrame({"a": [0.5], "b": [0.5]})).log_evidence
