"""What became of one period: its finding, its figures, and what to do."""

import shlex
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...decisions import taken_actions
from ...notices import Notice, noting
from ...prediction import scores_of
from ...results import UNDEFINED, Estimate, bracketed
from ...wording import amount, counted, name, percent, spelled
from . import budget
from .drift import Drift, surprise_of_shares
from .mixing import PROB, LabelMix, probabilities, share_estimates
from .outcomes import changed_labels, expected_risk, real_risk
from .priced_drift import MAY_BE_CHANCE, PricedDrift, drift_in_words
from .pricing import ColumnPrice, Effect, Pricing
from .promises import broken_promise, counts_errors, exceeded_capacity, exceeds_promised_risk, is_fair_sample
from .reference import Reference
from .rows import WatchedRows

type FindingKind = Literal["stable", "class prior", "features", "outcomes"]
type Advice = Literal["nothing", "pass this class prior", "calibrate again", "fit again"]

#: With fewer independent rows, only a gross change can show. It was set by judgement.
FEWEST_ROWS = 30
_LEARNED_BY_POPULATION = "The fit learned this population's class prior, so fit again on recent labelled rows."


@dataclass(frozen=True, eq=False)
class PeriodFinding:
    finding: FindingKind
    advice: Advice
    explanation: str
    #: As in `PricedDrift`.
    changes: dict[str, tuple[str, ColumnPrice]]
    #: Of the changed features, and NaN without any.
    actions_changed: float
    cost_if_moved: Estimate
    cost_if_broken: float
    #: As (3, label); NaN where it cannot be known.
    class_prior: np.ndarray
    action_share: np.ndarray
    expected_risk: Estimate
    risk: Estimate
    n_rows: float
    n_labelled: float
    too_small: bool


def judge_period(pricing: Pricing, period: WatchedRows) -> PeriodFinding:
    reference, tested = pricing.reference, period.thinned()
    policy, drift = reference.policy, Drift.of(reference.thinned, tested)
    whole = reference.mix(period, period.log_density, reference.table.log_density)
    priced = None if drift is None else PricedDrift.of(drift, pricing, tested, whole)
    # Past a costly change, the reference no longer shows how far off the probabilities usually are.
    only_amounts = drift is not None and min(drift.culprits, default=0) >= len(reference.record.layout.columns)
    sound = whole if priced is None or priced.harmless or only_amounts else None
    by_labels = _counted_mix(reference, period) if period.labelled.all() else None
    strayed = changed_labels(reference, period, by_labels or sound) if sound and period.labelled.any() else ""
    promise, capacity = broken_promise(policy, period), exceeded_capacity(policy, period)
    class_prior = _class_prior(period, None if strayed else whole, priced)
    mix = by_labels or (None if np.isnan(class_prior).any() else sound)
    moved = 0.0 if mix is None else surprise_of_shares(mix, *reference.baseline)
    expected, real = UNDEFINED if sound is None else expected_risk(reference, period, sound), real_risk(period)
    too_small = 1 / period.sample.noise < FEWEST_ROWS - 1e-9
    about_drift = [] if priced is None else drift_in_words(priced, pricing)

    finding: FindingKind
    advice: Advice
    costly = priced is not None and not priced.harmless and priced.drift.certain
    if costly and only_amounts and not strayed:
        finding, advice = "outcomes" if promise else "features", "calibrate again"
        remedy = "If that is a fault in the data, mend it. Otherwise the fit still holds, but judge the rule anew."
        sentences = [promise, *about_drift, capacity, remedy]
    elif costly:
        finding, advice = "outcomes" if promise else "features", "fit again"
        sentences = [
            promise,
            *about_drift,
            "If that is a fault in the data, mend it. Otherwise fit again on recent rows.",
        ]
    elif strayed and not promise and real.upper - expected.value <= pricing.allowed:
        finding, advice = "outcomes", "nothing"
        sentences = [strayed, "The real loss is still within the tolerance.", *about_drift]
    elif strayed:
        finding, advice = "outcomes", "fit again"
        sentences = [strayed, promise, "Fit again on recent rows, and calibrate the rule for the new fit."]
        if not period.labelled.all():
            sentences.append("First check that the labels still to come are not mostly of one kind.")
    elif promise:
        finding, advice = "outcomes", "calibrate again"
        sentences = [promise, "Calibrate the rule again on recent labelled rows.", *about_drift]
    elif moved > -np.log(budget.CLASS_PRIOR.finding):
        advice, remedy = "nothing", MAY_BE_CHANCE
        if capacity or moved > -np.log(budget.CLASS_PRIOR.alarm):
            advice, remedy = _for_new_prior(pricing, period, class_prior[0], expected)
        finding = "features" if priced and advice == "nothing" else "class prior"
        sentences = [
            _about_prior(reference, class_prior),
            capacity,
            remedy,
            *(about_drift or ["No other change was found."]),
        ]
    elif priced:
        finding, advice, sentences = "features", "nothing", about_drift
    else:
        finding, advice = "stable", "nothing"
        sentences = ["No change was found.", "There are too few rows to show any but a gross one." if too_small else ""]
    if capacity and advice == "nothing":
        advice = "calibrate again"
        sentences = [
            *(about_drift or ["The features are like the reference's."]),
            capacity,
            "Calibrate the rule again on recent rows.",
        ]
    if period.selected_by:
        sentences.append(f"Having a label depends on {period.selected_by}, so the real loss is unknown.")
    elif policy.check_promise and period.labelled.any() and not is_fair_sample(period):
        sentences.append("The promise was not checked, because some actions' rows have labels more often than others'.")
    return PeriodFinding(
        finding=finding,
        advice=advice,
        explanation=" ".join(filter(None, sentences)),
        changes=priced.columns if priced else {},
        actions_changed=priced.if_broken.actions_changed if priced else np.nan,
        cost_if_moved=priced.if_moved if priced else UNDEFINED,
        cost_if_broken=priced.if_broken.cost if priced else np.nan,
        class_prior=class_prior,
        action_share=period.by_action(period.sample.weight)[:-1],
        expected_risk=expected,
        risk=real,
        n_rows=float(period.seen.sum()),
        n_labelled=float(period.seen @ period.labelled),
        too_small=too_small,
    )


def _counted_mix(reference: Reference, period: WatchedRows) -> LabelMix:
    """Once all labels are in, they are the best of scores."""
    new, old = (np.eye(reference.sample.n_labels)[table.rows.y] for table in (period, reference.table))
    return LabelMix.best(period.sample, reference.sample, new, old)


def _class_prior(period: WatchedRows, mix: LabelMix | None, priced: PricedDrift | None) -> np.ndarray:
    labels = range(period.rows.layout.n_labels)
    if period.labelled.all():
        return np.transpose([period.outcome.rate(period.rows.y == at, PROB) for at in labels])
    if mix is None:
        return np.full((3, len(labels)), np.nan)
    return share_estimates(mix) if priced is None else priced.class_prior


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
        f"{bracketed(share, percent)}, where {against}."
    )


def _for_new_prior(pricing: Pricing, period: WatchedRows, shares: np.ndarray, risk: Estimate) -> tuple[Advice, str]:
    reference = pricing.reference
    policy, prior = reference.policy, _rounded(reference.record.layout.labels, shares)
    python = f"class_prior={prior!r}"
    argument = spelled(python, "--class-prior " + _shell_words(prior))
    of_population = scores_of(period.decision.prediction).shares.populations is not None
    if of_population and (policy.share_limits or policy.budgets):
        return "fit again", _LEARNED_BY_POPULATION
    if policy.share_limits or policy.budgets:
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
    effect = Effect.of(anew, period.decision, probabilities(period.log_density, shares), period.sample.weight)
    would = f"would change the action for {counted(round(changed))} of this period"
    if pricing.is_harmless(effect) and risk.lower - reference.loss <= pricing.allowed:
        return "nothing", f"That class prior {would}, which is worth less than the tolerance."
    if of_population:
        return "fit again", _LEARNED_BY_POPULATION
    if reference.record.policy_id is not None:
        return "pass this class prior", f"Make a new policy with {argument}. It {would}."
    return "pass this class prior", f"Pass {argument} when you decide and when you monitor. It {would}."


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
