import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

import bayesppl as bp
from bayesppl import plot
from bayesppl.evaluation import outcome_of
from bayesppl.plot.net_benefit import net_benefit


def evaluation(p, ill, **options):
    prediction = bp.Prediction.from_proba(pd.DataFrame({"fine": 1 - p, "ill": p}))
    return bp.evaluate(prediction, np.where(ill, "ill", "fine"), **options)


def drawn(ax):
    """The model's curve, its band and acting on all, by threshold."""
    (thresholds, curve), (_, everyone) = (line.get_data() for line in ax.lines[:2])
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    return pd.DataFrame({"curve": curve, "all": everyone, "lower": band.min(), "upper": band.max()}, thresholds)


def sample(n, seed, share=0.3):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < share
    return expit(2 * rng.normal(2 * ill) - 2 + logit(share)), ill


def true_benefit(threshold, share=0.3):
    cut = 1 + (logit(threshold) - logit(share)) / 2
    return share * norm.sf(cut - 2) - (1 - share) * norm.sf(cut) * threshold / (1 - threshold)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [None, 0.02])
@pytest.mark.parametrize("design", [None, "weights", "groups"])
def test_it_matches_a_direct_count(ax, design, prior):
    (p, ill), codes = sample(200, 0), np.random.default_rng(1).integers(40, size=200)
    p = p.round(1)  # These fall on thresholds.
    options = {design: codes} if design else {}
    shares = None if prior is None else {"fine": 1 - prior, "ill": prior}
    found = drawn(plot.decision_curve(evaluation(p, ill, class_prior=shares, **options), ax=ax))
    count = {None: np.ones(200), "weights": codes, "groups": 1 / np.bincount(codes)[codes]}[design]
    share = prior or count[ill].sum() / count.sum()
    for threshold, row in found.iterrows():
        hit, alarm = (count[own & (p >= threshold)].sum() / count[own].sum() for own in (ill, ~ill))
        harm = (1 - share) * threshold / (1 - threshold)
        assert [row["curve"], row["all"]] == pytest.approx([share * hit - harm * alarm, share - harm])
        assert row["lower"] - 1e-12 <= row["curve"] <= row["upper"] + 1e-12
    assert list(ax.lines[2].get_ydata()) == [0, 0]
    assert (found.index < share).sum() >= 5


def test_weights_count_as_rows_and_copies_in_a_group_count_once(ax):
    (p, ill), rows = sample(100, 0), np.arange(100).repeat(3)

    def figures(*arguments, **options):
        ax.clear()
        return drawn(plot.decision_curve(evaluation(*arguments, **options), ax=ax))

    pd.testing.assert_frame_equal(figures(p, ill, weights=np.full(100, 3)), figures(p[rows], ill[rows]))
    pd.testing.assert_frame_equal(figures(p[rows], ill[rows], groups=rows), figures(p, ill))


@pytest.mark.slow
@pytest.mark.parametrize("class_prior", [None, {"fine": 0.7, "ill": 0.3}])
def test_the_band_covers_the_true_net_benefit(class_prior):
    repeats, thresholds, covered = 400, np.array([0.1, 0.3, 0.6]), np.zeros(3)
    for seed in range(repeats):
        outcome = outcome_of(evaluation(*sample(400, seed), class_prior=class_prior))
        _, lower, upper = np.transpose([net_benefit(outcome, 1, threshold, 0.9) for threshold in thresholds])
        covered += (lower <= true_benefit(thresholds)) & (true_benefit(thresholds) <= upper)
    assert list(covered / repeats) == pytest.approx([0.9] * 3, abs=3 * np.sqrt(0.09 / repeats))


def test_one_of_several_labels_is_named(ax):
    prediction = bp.Prediction.from_proba(pd.DataFrame({1: [0.7, 0.4, 0.1], 2: [0.2, 0.5, 0.3], 3: [0.1, 0.1, 0.6]}))
    judged = bp.evaluate(prediction, [1, 2, 2])
    assert drawn(plot.decision_curve(judged, label=1, ax=ax))["curve"][0.25] == pytest.approx((1 - 1 / 3) / 3)
    for label, words in [(None, "needs one of the labels"), (4, "label is 4"), (3, "No judged row")]:
        with pytest.raises(bp.InputError, match=words):
            plot.decision_curve(judged, label=label, ax=ax)
