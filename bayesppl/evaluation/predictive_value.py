"""How far a decision can be believed: predictive values, and the sensitivity and specificity that they come from."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..results import UNDEFINED, Estimate
from .outcome import Outcome


class DiagnosticRates(NamedTuple):
    """Of a decision read as a test for one label."""

    sensitivity: Estimate
    specificity: Estimate
    positive_predictive_value: Estimate
    negative_predictive_value: Estimate


def label_shares(outcome: Outcome, chosen: np.ndarray, prob: float) -> Estimate:
    """P(label | the row is among `chosen`), each part an array over the labels; NaN if no row is."""
    labels = range(len(outcome.labels))
    if outcome.class_prior is None:
        own = outcome.take(chosen)
        return Estimate(*np.transpose([own.rate(own.y == at, prob) for at in labels]))
    # The labels' numbers of rows say nothing here, so Bayes' formula joins the class prior to each label's own rate.
    of_each = [replace(outcome.take(outcome.y == at), class_prior=None) for at in labels]
    rates = np.nan_to_num([own.rate(chosen[outcome.y == at], prob) for at, own in enumerate(of_each)])
    joint = Estimate(*(outcome.class_prior * rates.T))
    others = _sums_of_others(joint)
    with np.errstate(invalid="ignore"):
        value = joint.value / joint.value.sum()
    lower, upper = _least_share(joint, others), 1 - _least_share(others, joint)
    lower, upper = (np.where(joint.upper * others.upper > 0, end, value) for end in (lower, upper))
    return Estimate(value, np.minimum(lower, value), np.maximum(upper, value))


def _sums_of_others(terms: Estimate) -> Estimate:
    """For each independent term, the sum of the rest. Distances to the limits add in squares (Zou and Donner, 2008)."""
    rest = 1 - np.eye(len(terms.value))
    total, below, above = rest @ terms.value, *(np.sqrt(rest @ (end - terms.value) ** 2) for end in terms[1:])
    return Estimate(total, total - below, total + above)


def _least_share(part: Estimate, rest: Estimate) -> np.ndarray:
    """The lower limit of part / (part + rest), from that of their ratio by the same method."""
    product, above = part.value * rest.value, part.lower * (2 * part.value - part.lower)
    below = product + np.sqrt((product**2 - above * rest.upper * (2 * rest.value - rest.upper)).clip(min=0))
    return np.divide(above, above + below, out=np.zeros_like(above), where=above > 0)


def gap_between(first: Estimate, second: Estimate) -> Estimate:
    """The difference of two independent rates, by the same method, which is Newcombe's here."""
    gap = first.value - second.value
    below = np.hypot(first.value - first.lower, second.upper - second.value)
    return Estimate(gap, gap - below, gap + np.hypot(first.upper - first.value, second.value - second.lower))


def ratio_between(first: Estimate, second: Estimate) -> Estimate:
    """Their ratio. It has no upper limit if the second may be 0, and no value if both are."""
    one, other = (Estimate(*np.array(rate, dtype=float)[:, None]) for rate in (first, second))
    with np.errstate(invalid="ignore", divide="ignore"):
        least, most = _least_share(one, other), 1 - _least_share(other, one)
        ratio = np.concatenate([one.value / other.value, least / (1 - least), most / (1 - most)])
    return UNDEFINED if np.isnan(ratio[0]) else Estimate(*ratio.tolist())


def diagnostic_rates(outcome: Outcome, label: int, prob: float) -> DiagnosticRates | None:
    """Among the rows that were not set aside. None if neither a set nor an action points to the label."""
    if outcome.sets is not None:
        positive = outcome.sets[:, label]
    elif (action := outcome.action_for(label)) is not None:
        positive = outcome.codes == action
    else:
        return None
    decided, is_label = outcome.reasons == 0, np.arange(len(outcome.labels)) == label
    right = np.where(decided, positive == (outcome.y == label), np.nan)
    sensitivity, specificity = (outcome.among(own).rate(right[own[outcome.y]], prob) for own in (is_label, ~is_label))
    if_positive, if_negative = (
        [float(part[label]) for part in label_shares(outcome, decided & side, prob)] for side in (positive, ~positive)
    )
    value, lower, upper = if_negative
    return DiagnosticRates(sensitivity, specificity, Estimate(*if_positive), Estimate(1 - value, 1 - upper, 1 - lower))
