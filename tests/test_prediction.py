from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import bayesppl as bp
from bayesppl.data import UserTable
from bayesppl.prediction import DrawScorer, LabelShares

PROBA = pd.DataFrame({"b": [0.2, 0.5], "a": [0.8, 0.5]}, index=["p", "q"])


def from_draws(log_density):
    """A prediction with equal shares from (draw, row, label) log densities."""
    source = SimpleNamespace(
        corrected=lambda _: None,
        n_draws=len(log_density),
        draw_order=np.arange(len(log_density)),
        affordable_rows=1000,
        show_progress=False,
        scorer=lambda block, own_draws: DrawScorer(lambda rows, draws: log_density[:, block][:, rows][draws]),
    )
    mean = special.logsumexp(log_density, axis=0) - np.log(len(log_density))
    return bp.Prediction(
        UserTable.without_columns(pd.RangeIndex(len(mean))), ("a", "b"), mean, LabelShares(np.array([0.5, 0.5])), source
    )


def test_a_new_class_prior_multiplies_the_odds():
    prediction = bp.Prediction.from_proba(PROBA, class_prior={"a": 0.8, "b": 0.2})
    np.testing.assert_allclose(prediction.proba, [[0.8, 0.2], [0.5, 0.5]])
    np.testing.assert_allclose(prediction.likelihood_ratio, [1, 4])
    np.testing.assert_allclose(prediction.with_class_prior({"a": 0.5, "b": 0.5}).proba.sel(row="q"), [0.2, 0.8])


def test_likelihoods_are_not_made_up_without_the_prior():
    with pytest.raises(bp.InputError, match="without their class prior"):
        _ = bp.Prediction.from_proba(PROBA).log_likelihood_ratio


@pytest.mark.parametrize(
    ("frame", "message"),
    [(PROBA * 2, "sum to 2"), (PROBA.assign(a=np.nan), "missing or negative"), (PROBA[["a"]], "at least two")],
)
def test_bad_probabilities_are_named(frame, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Prediction.from_proba(frame)


@given(st.floats(-1e18, 700))
def test_a_huge_common_term_does_not_swallow_the_prior(log_density):
    shares = LabelShares(np.array([0.9, 0.1]))
    np.testing.assert_allclose(
        bp.Prediction(UserTable.without_columns(pd.RangeIndex(1)), (0, 1), np.full((1, 2), log_density), shares).proba,
        [[0.9, 0.1]],
    )


def test_spread_weights_each_draw_by_the_rows_density():
    prediction = from_draws(np.log([[[0.9, 0.1]], [[1.0, 2.0]]]))
    decision = bp.MinError().decide(prediction)
    assert (decision.action.item(), prediction.ess.item()) == ("b", pytest.approx(1 / (0.25**2 + 0.75**2)))
    assert (decision.stability.item(), decision.regret.item()) == pytest.approx((0.75, 0.25 * 0.8))
    np.testing.assert_allclose(prediction.interval(0.4).sel(label="b"), [[2 / 3, 2 / 3]])
    np.testing.assert_allclose(prediction.interval(0.9).sel(label="b"), [[0.1, 2 / 3]])


def test_where_one_draw_carries_a_row_the_cautious_figures_are_given():
    draws = np.log(np.tile([[[0.7, 0.3]]], (200, 1, 1)))
    draws[0] = [[10, 30]]
    prediction = from_draws(draws)
    with pytest.warns(bp.ApproximationWarning, match="1 of 1 rows lie far from the training data"):
        assert bp.MinError().decide(prediction).stability.item() == pytest.approx(1 / 200)
    np.testing.assert_allclose(prediction.interval().sel(label="b"), [[0.3, 1]], atol=1e-8)


def test_results_are_immutable_and_display_labels_as_text():
    prediction = bp.Prediction.from_proba(PROBA.rename(columns={"a": "<b>a</b>"}))
    with pytest.raises(AttributeError):
        prediction.labels = ()
    with pytest.raises(ValueError, match="read-only"):
        prediction.proba.values[0] = 0
    for result in (prediction, bp.MinError().decide(prediction), bp.NeymanPearson("<b>a</b>", alpha=0.1)):
        assert "<b>a</b>" in repr(result)
        assert "&lt;b&gt;a" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
