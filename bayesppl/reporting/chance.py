"""How far chance alone can move a figure, where rows may be weighted, or be alike within a subject."""

import numpy as np
from scipy import special

from ..data import crossed_variance, independent_label_counts
from ..evaluation import Outcome

#: The chance that one check doubts a sound table. A dozen checks then stay well under 10% together.
FALSE_ALARMS = 0.005
#: A share is off by enough to matter at 5 points; a rare one at 1 point, if it has also halved or doubled.
_LARGE_GAP = 0.05
_LARGE_FOR_RARE = 0.01
#: A loss is off by enough to matter at this share of itself.
LARGE_IN_LOSS = 0.1


def matters(claimed: float, observed: float) -> bool:
    """Whether a share is so far from what was claimed that decisions would change."""
    gap, rarest = abs(observed - claimed), min(claimed, observed, 1 - claimed, 1 - observed)
    return gap > _LARGE_GAP or gap > max(_LARGE_FOR_RARE, rarest)


def sure_distance(n_comparisons: int) -> float:
    """The standard errors, either way, that make a finding when a check compares so many things (Bonferroni)."""
    return float(-special.ndtri(FALSE_ALARMS / 2 / max(n_comparisons, 1)))


def gap_in_errors(outcome: Outcome, claimed: np.ndarray, happened: np.ndarray, allowed: float = 0.0) -> float:
    """By how many standard errors an event came true more often than its probabilities claimed, beyond `allowed`.

    The variance is the larger of what the probabilities imply and what the rows show. Either alone would take a few
    rows for proof: the first where a rare event happened, and the second where it did not.
    """
    gaps, spread = happened - claimed - allowed, np.sqrt(claimed * (1 - claimed))
    variance = max(_variance_of_mean(outcome, gaps), _variance_of_mean(outcome, spread) / _label_gain(outcome))
    return float(outcome.unbiased_weight @ gaps / np.sqrt(variance)) if variance else 0.0


def mean_in_errors(outcome: Outcome, values: np.ndarray) -> float:
    """By how many standard errors the mean of a per-entry figure is above 0."""
    variance = _variance_of_mean(outcome, values)
    return float(outcome.unbiased_weight @ values / np.sqrt(variance)) if variance else 0.0


def independent_labels(outcome: Outcome) -> float:
    """How many independent rows would tell as much about the label shares."""
    return _label_gain(outcome) * _n_draws(outcome)


def independent_rows(outcome: Outcome) -> float:
    """How many independent rows would tell as much about the error rate of the most probable label."""
    n_rows, units = float(outcome.seen.sum()), outcome.sample.groups
    if units is None:
        return n_rows if outcome.stands_for is None else _n_draws(outcome)
    share, wrong = outcome.count / outcome.count.sum(), outcome.proba.argmax(axis=1) != outcome.y
    if outcome.sample.in_time:
        return n_rows / outcome.design.crowding(wrong)
    rate, n_draws = share @ wrong, _n_draws(outcome)
    totals = np.bincount(units, share * (wrong - rate))
    if wrong.all() or not wrong.any() or n_draws < 1.5:  # With nothing to go by, a subject's rows are all alike.
        return n_draws
    # One more subject, all of whose rows agree, keeps a few subjects from passing for many rows by luck.
    variance = totals @ totals * n_draws / (n_draws - 1) + rate * (1 - rate) / n_draws**2
    worth = float(np.clip(rate * (1 - rate) / variance, n_draws, max(n_rows, n_draws)))
    timed = outcome.design.across_subjects
    return worth if timed is None else min(worth, n_rows / timed.crowding(wrong))


def _n_draws(outcome: Outcome) -> float:
    """The rows, allowing for their chances of a label; or Kish's number of subjects, or of copied records."""
    if (units := outcome.sample.groups) is None:
        return float(outcome.count.sum() ** 2 / (outcome.count**2 / outcome.draws).sum())
    return float(outcome.count.sum() ** 2 / np.square(np.bincount(units, outcome.count)).sum())


def _variance_of_mean(outcome: Outcome, deviations: np.ndarray) -> float:
    terms, sample = outcome.unbiased_weight * deviations, outcome.sample
    if sample.groups is None:
        return float((terms**2 / outcome.draws).sum())
    each = [float(np.square(np.bincount(own.groups, terms)).sum()) for own in (sample, *(sample.crossed or ()))]  # type: ignore[arg-type]
    return crossed_variance(*each) if sample.crossed else each[0]


def _label_gain(outcome: Outcome) -> float:
    """How many independent labels a subject or a stretch is worth: one, unless labels vary within it."""
    n_labels, design = len(outcome.labels), outcome.design
    n_units = _n_draws(outcome) if outcome.sample.in_time else design.headcount(len(outcome)).sum()
    return float(independent_label_counts(outcome.y, n_labels, design).sum() / n_units)
