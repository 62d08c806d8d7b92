"""Whether a rule still keeps its promise. The rule itself is asked, but at the level that monitoring can spare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from ...data import UserTable, positions_of
from ...decisions import Description, JudgedRows, Tone, exact_rate
from ...results import Estimate
from ...wording import amount, name, percent, stated
from ..evaluation import Evaluation
from ..outcome import Outcome
from . import budget
from .mixing import PROB
from .rows import WatchedRows

#: The chance beyond each end of an ordinary interval.
_TAIL = (1 - PROB) / 2
_SEVERITY: dict[Tone | None, int] = {"caution": 1, "alarm": 2}


@dataclass(frozen=True, eq=False)
class _StricterRows(JudgedRows):
    #: What the two arms of a rate's interval are multiplied by. At infinity the rows are no evidence at all.
    stretch: float = 1.0

    def rate(self, happened: np.ndarray, label: int, tail: float = _TAIL) -> Estimate:
        return _stretched(super().rate(happened, label, tail * budget.PROMISE / _TAIL), self.stretch)


def counts_errors(policy: Description) -> bool:
    """Whether an error costs 1 and nothing else costs anything, so that a risk reads best as a rate."""
    return policy.loss is None and policy.aside_cost is None


def broken_promise(policy: Description, period: WatchedRows) -> str:
    """The rule's own words if the period's labels show that its promise has failed; else empty."""
    if policy.check_promise is None or not is_fair_sample(period):
        return ""
    outcome = period.outcome
    risks = _label_risks(outcome, 1 - 2 * budget.PROMISE / len(outcome.labels))
    if not _doubted(policy, outcome, risks, _calibration_stretch(policy, outcome.seen.sum())):
        return ""
    check = policy.check_promise(_judged(policy, outcome, _label_risks(outcome, PROB)))
    return "" if check is None else check.finding


def exceeds_promised_risk(policy: Description, reference: WatchedRows, risk: Estimate) -> bool:
    """Whether the rule promised less than this risk, as one made for a range of class priors may have."""
    if policy.check_promise is None or np.isnan(risk.value):
        return False
    # If every label has this risk, so has every class prior.
    return _doubted(policy, reference.outcome, [risk] * len(reference.outcome.labels), np.inf)


def exceeded_capacity(policy: Description, period: WatchedRows) -> str:
    """In words, an action that was taken more often than `max_share` allows, or overspent its budget; else empty."""
    actions, stretch = period.decision.actions, _calibration_stretch(policy, period.seen.sum())
    tail = budget.CAPACITY / max(len(policy.share_limits) + len(policy.budgets), 1)
    rows = period.sample.reweighted(period.seen / period.seen.sum() / period.sample.weight)  # Every row counts.

    def use(amounts: np.ndarray) -> Estimate:
        mean = float(rows.weight @ amounts)
        reach = stats.norm.isf(tail) * stretch * np.sqrt(rows.variances((amounts - mean)[:, None])[0][0])
        return Estimate(mean, mean - reach, mean + reach)

    for at, limit in zip(positions_of(policy.share_limits, actions), policy.share_limits.values(), strict=True):
        taken, design = period.actions == at, period.design
        share = _stretched(exact_rate(taken, design, tail), stretch) if design.groups is None else use(1.0 * taken)
        if share.lower > limit:
            got = f"{percent(share.value)} of the rows got the action {name(actions[at])}"
            return f"{got}, over its limit of {stated(limit)}."
    for own in policy.budgets:
        taken = period.actions == positions_of([own.action], actions)
        if (spent := use(own.rows * own.amounts(UserTable(period.frame)) * taken)).lower > own.total:
            return f"The action {name(own.action)} took {amount(spent.value)}, over its budget of {own.in_words}."
    return ""


def is_fair_sample(period: WatchedRows) -> bool:
    """Whether the labelled rows can stand for all: no action's rows have labels more often than chance explains."""
    if period.selected_by:
        return False
    counts = np.array([period.by_action(period.seen * part) for part in (period.labelled, ~period.labelled)])
    if not counts.any(axis=1).all():
        return bool(period.labelled.any())
    return bool(stats.chi2_contingency(counts[:, counts.any(axis=0)], correction=False).pvalue > 0.01)


def _calibration_stretch(policy: Description, n_rows: float) -> float:
    """A promise holds on average over calibrations, so the noise of the calibration rows counts as chance too."""
    if policy.calibration is None or policy.calibration.source == "model":
        return 1.0
    return float(np.sqrt(1 + n_rows / policy.calibration.n_rows))


def _stretched(rate: Estimate, stretch: float) -> Estimate:
    if np.isinf(stretch):
        return Estimate(rate.value, 0.0, 1.0)
    return Estimate(rate.value, *(float(np.clip(rate.value + stretch * (end - rate.value), 0, 1)) for end in rate[1:]))


def _doubted(policy: Description, outcome: Outcome, risks: Sequence[Estimate], stretch: float) -> bool:
    """Whether the rule finds this worse than no evidence. A caution may mean "exceeded", or merely "unproven"."""

    def severity(risks: Sequence[Estimate], stretch: float) -> int:
        assert policy.check_promise is not None
        check = policy.check_promise(_StricterRows(**vars(_judged(policy, outcome, risks)), stretch=stretch))
        return 0 if check is None else _SEVERITY.get(check.tone, 0)

    least, most = np.nanmin(outcome.table), np.nanmax(outcome.table)
    return severity(risks, stretch) > severity([Estimate(risk.value, least, most) for risk in risks], np.inf)


def _label_risks(outcome: Outcome, prob: float) -> list[Estimate]:
    parts: Any = np.transpose(Evaluation(outcome, prob).label_risk)
    return [Estimate(*map(float, figures)) for figures in parts]


def _judged(policy: Description, outcome: Outcome, risks: Sequence[Estimate]) -> JudgedRows:
    return JudgedRows(
        labels=outcome.labels,
        y=outcome.y,
        assigned=outcome.assigned,
        missed=outcome.missed,
        label_risks=risks,
        calibrations=[] if policy.calibration is None else [policy.calibration],
        cross_validated=False,
        held_out=True,
        write_loss=percent if counts_errors(policy) else amount,
        design=outcome.design,
    )
