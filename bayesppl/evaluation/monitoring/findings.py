"""What became of one period: its finding, its figures, and what to do."""

import shlex
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...decisions import taken_actions
from ...notices import Notice, noting
from ...results import UNDEFINED, Estimate, bracketed
from ...wording import amount, counted, joined, name, percent, spelled
from . import budget
from .drift import Drift, surprise_of_shares
from .mixing import PROB, LabelMix, share_estimates
from .outcomes import changed_labels, expected_risk, real_risk
from .promises import broken_promise, counts_errors, exceeded_capacity, exceeds_promised_risk, is_fair_sample
from .reference import Reference
from .rows import WatchedRows

type FindingKind = Literal["stable", "class prior", "features", "outcomes"]
type Advice = Literal["nothing", "pass this class prior", "calibrate again", "fit again"]

#: With fewer independent rows, only a gross change can show. It was set by judgement.
FEWEST_ROWS = 30
#: The changed columns that an explanation describes.
_MOST_DESCRIBED = 3


@dataclass(frozen=True, eq=False)
class PeriodFinding:
    finding: FindingKind
    advice: Advice
    explanation: str
    #: How each drifted column has changed, by its name.
    changes: dict[str, str]
    #: As (3, label); NaN where it cannot be known.
    class_prior: np.ndarray
    action_share: np.ndarray
    expected_risk: Estimate
    risk: Estimate
    n_rows: float
    n_labelled: float
    too_small: bool


def judge_period(reference: Reference, period: WatchedRows) -> PeriodFinding:
    policy, drift = reference.policy, Drift.of(reference, period)
    changes = {reference.record.layout.names[at]: words for at, words in drift.changes.items()}
    sound = None if drift.found else drift.mix
    by_labels = _counted_mix(reference, period) if period.labelled.all() else None
    # With changed features, the reference no longer shows how far off the probabilities usually are.
    strayed = changed_labels(reference, period, by_labels or sound) if sound and period.labelled.any() else ""
    promise, capacity = broken_promise(policy, period), exceeded_capacity(policy, period)
    mix = by_labels or (None if strayed else drift.mix)
    class_prior = _class_prior(period, mix)
    moved = mix is not None and surprise_of_shares(mix, *reference.baseline) > -np.log(budget.CLASS_PRIOR)
    expected = UNDEFINED if sound is None else expected_risk(reference, period, sound)
    too_small = 1 / period.sample.noise < FEWEST_ROWS - 1e-9

    finding: FindingKind
    advice: Advice
    if drift.found:
        finding, advice = "outcomes" if promise else "features", "fit again"
        sentences = [promise, *_about_drift(changes)]
    elif strayed:
        finding, advice = "outcomes", "fit again"
        sentences = [strayed, promise, "Fit again on recent rows, and calibrate the rule for the new fit."]
        if not period.labelled.all():
            sentences.append("First check that the labels still to come are not mostly of one kind.")
    elif promise:
        finding, advice = "outcomes", "calibrate again"
        sentences = [promise, "Calibrate the rule again on recent labelled rows."]
    elif moved:
        finding, (advice, remedy) = "class prior", _for_new_prior(reference, period, class_prior[0], expected)
        sentences = [_about_prior(reference, class_prior), capacity, remedy]
    elif capacity:
        finding, advice = "stable", "calibrate again"
        sentences = ["The features are like the reference's.", capacity, "Calibrate the rule again on recent rows."]
    else:
        finding, advice = "stable", "nothing"
        sentences = ["No change was found.", "There are too few rows to show any but a gross one." if too_small else ""]
    if policy.check_promise and period.labelled.any() and not is_fair_sample(period):
        sentences.append("The promise was not checked, because some actions' rows have labels more often than others'.")
    return PeriodFinding(
        finding,
        advice,
        " ".join(filter(None, sentences)),
        changes,
        class_prior,
        period.by_action(period.sample.weight)[:-1],
        expected,
        real_risk(period),
        float(period.seen.sum()),
        float(period.seen @ period.labelled),
        too_small,
    )


def _counted_mix(reference: Reference, period: WatchedRows) -> LabelMix:
    """Once all labels are in, they are the best of scores."""
    new, old = (np.eye(reference.sample.n_labels)[table.rows.y] for table in (period, reference.table))
    return LabelMix.best(period.sample, reference.sample, new, old)


def _class_prior(period: WatchedRows, mix: LabelMix | None) -> np.ndarray:
    labels = range(period.rows.layout.n_labels)
    if period.labelled.all():
        return np.transpose([period.outcome.rate(period.rows.y == at, PROB) for at in labels])
    return np.full((3, len(labels)), np.nan) if mix is None else share_estimates(mix)


def _about_drift(changes: dict[str, str]) -> list[str]:
    described = [f"Column {name(column)} {words}." for column, words in list(changes.items())[:_MOST_DESCRIBED]]
    if others := [name(column) for column in list(changes)[_MOST_DESCRIBED:]]:
        described.append(f"There are also changes in {joined(others)}.")
    return [
        "No class prior explains these rows.",
        *(described or ["No single column is to blame, but the columns no longer go together as they did."]),
        "If that is a fault in the data, mend it. Otherwise fit again on recent rows.",
    ]


def _about_prior(reference: Reference, class_prior: np.ndarray) -> str:
    baseline, own = reference.baseline[0], reference.sample.shares
    # On the arcsine scale a share's variance does not depend on its size. Of two labels, the rarer is named.
    distance = np.abs(np.arcsin(np.sqrt(class_prior[0])) - np.arcsin(np.sqrt(baseline))).round(6)
    at = max(range(len(own)), key=lambda at: (distance[at], -baseline[at]))
    share = Estimate(*class_prior[:, at])
    against = f"the reference has {percent(own[at])}"
    if reference.follows_prior:
        against = f"the policy's class prior is {percent(baseline[at])} and {against}"
    return (
        f"The share of {name(reference.record.layout.labels[at])} is {percent(share.value)}"
        f"{bracketed(share, percent)}, where {against}. No other change was found."
    )


def _for_new_prior(reference: Reference, period: WatchedRows, shares: np.ndarray, risk: Estimate) -> tuple[Advice, str]:
    policy, prior = reference.policy, _rounded(reference.record.layout.labels, shares)
    python = f"class_prior={prior!r}"
    argument = spelled(python, "--class-prior " + _shell_words(prior))
    if policy.share_limits:
        return "calibrate again", f"Calibrate the rule again on these rows with {argument}, and decide with it too."
    if exceeds_promised_risk(policy, reference.table, risk):
        write = percent if counts_errors(policy) else amount
        return "calibrate again", (
            f"The expected risk is now {write(risk.value)}, more than the rule promised. Calibrate a rule that is made "
            "for such a class prior."
        )
    with noting(hold=Notice):
        anew = period.rule.decide(period.decision.prediction.with_class_prior(prior), period.frame)
    changed = float(period.seen @ (taken_actions(anew).codes != taken_actions(period.decision).codes))
    if not changed and not policy.uses_class_prior:
        return "nothing", "The rule's actions do not depend on the class prior, so there is nothing to do."
    return "pass this class prior", (
        f"Pass {argument} when you decide and when you monitor. It would change the action for "
        f"{counted(round(changed))} of this period."
    )


def _rounded(labels: tuple[Any, ...], shares: np.ndarray) -> dict[Any, float]:
    """Shares to copy into a call: short, with a sum of exactly 1, and none so small as to rule a label out."""
    digits = 3 if len(labels) <= 10 and shares.min() >= 0.01 else 4 if len(labels) <= 50 else 6
    units = np.maximum(np.round(shares * 10**digits), 1)
    units[units.argmax()] += 10**digits - units.sum()
    return {label: float(count / 10**digits) for label, count in zip(labels, units, strict=True)}


def _shell_words(prior: dict[Any, float]) -> str:
    pairs = [f"{label}={share:f}".rstrip("0") for label, share in prior.items()]
    if any("," in pair for pair in pairs):
        return " --class-prior ".join(map(shlex.quote, pairs))
    return shlex.quote(",".join(pairs))
