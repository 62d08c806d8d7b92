"""Whether a rule still keeps its promise. The rule itself is asked, but at the level that monitoring can spare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from ...data import positions_of
from ...decisions import Description, JudgedRows, exact_rate
from ...results import Estimate
from ...wording import amount, name, percent, stated
from ..evaluation import Evaluation
from ..outcome import Outcome
from . import budget
from .mixing import PROB
from .rows import WatchedRows

#: The chance beyond each end of an ordinary interval.
_TAIL = (1 - PROB) / 2
#: Exact intervals are not computed further out than this.
_LEAST_TAIL = 1e-9
_SEVERITY = {"caution": 1, "alarm": 2}


@dataclass(frozen=True, eq=False)
class _StricterRows(JudgedRows):
    #: What every tail is multiplied by. At 0 the rows are no evidence at all.
    strictness: float = 1.0

    def rate(self, happened: np.ndarray, label: int, tail: float = _TAIL) -> Estimate:
        if not self.strictness:
            return super().rate(happened, label)._replace(lower=0.0, upper=1.0)
        return super().rate(happened, label, tail * self.strictness)


def counts_errors(policy: Description) -> bool:
    """Whether an error costs 1 and nothing else costs anything, so that a risk reads best as a rate."""
    return policy.loss is None and policy.aside_cost is None


def broken_promise(policy: Description, period: WatchedRows) -> str:
    """The rule's own words if the period's labels show that its promise has failed; else empty."""
    if policy.check_promise is None or not is_fair_sample(period):
        return ""
    outcome = period.outcome
    strictness = _tail_beyond_calibration(policy, budget.PROMISE, outcome.seen.sum()) / _TAIL
    risks = _label_risks(outcome, 1 - 2 * budget.PROMISE / len(outcome.labels))
    if not _doubted(policy, outcome, risks, strictness):
        return ""
    check = policy.check_promise(_judged(policy, outcome, _label_risks(outcome, PROB), 1.0))
    return "" if check is None else check.finding


def exceeds_promised_risk(policy: Description, reference: WatchedRows, risk: Estimate) -> bool:
    """Whether the rule promised less than this risk, as one made for a range of class priors may have."""
    if policy.check_promise is None or np.isnan(risk.value):
        return False
    # If every label has this risk, so has every class prior.
    return _doubted(policy, reference.outcome, [risk] * len(reference.outcome.labels), 0.0)


def exceeded_capacity(policy: Description, period: WatchedRows) -> str:
    """In words, an action that was taken more often than `max_share` allows; else empty."""
    actions = period.decision.actions
    tail = _tail_beyond_calibration(policy, budget.CAPACITY / max(len(policy.share_limits), 1), period.seen.sum())
    for at, limit in zip(positions_of(policy.share_limits, actions), policy.share_limits.values(), strict=True):
        if (share := exact_rate(period.actions == at, period.design, tail)).lower > limit:
            taken = f"{percent(share.value)} of the rows got the action {name(actions[at])}"
            return f"{taken}, over its limit of {stated(limit)}."
    return ""


def is_fair_sample(period: WatchedRows) -> bool:
    """Whether the labelled rows can stand for all: no action's rows have labels more often than chance explains."""
    counts = np.array([period.by_action(period.seen * part) for part in (period.labelled, ~period.labelled)])
    if not counts.any(axis=1).all():
        return bool(period.labelled.any())
    return bool(stats.chi2_contingency(counts[:, counts.any(axis=0)], correction=False).pvalue > 0.01)


def _tail_beyond_calibration(policy: Description, tail: float, n_rows: float) -> float:
    """A promise holds on average over calibrations, so the noise of the calibration rows counts as chance too."""
    held_out = policy.calibration is not None and policy.calibration.source == "held-out"
    ratio = n_rows / policy.calibration.n_rows if held_out and policy.calibration else 0.0
    return max(float(special.ndtr(special.ndtri(tail) * np.sqrt(1 + ratio))), _LEAST_TAIL)


def _doubted(policy: Description, outcome: Outcome, risks: Sequence[Estimate], strictness: float) -> bool:
    """Whether the rule finds this worse than no evidence. A caution may mean "exceeded", or merely "unproven"."""
    assert policy.check_promise is not None
    least, most = np.nanmin(outcome.table), np.nanmax(outcome.table)
    unknown = [risk._replace(lower=least, upper=most) for risk in risks]
    checks = [policy.check_promise(_judged(policy, outcome, *given)) for given in ((risks, strictness), (unknown, 0.0))]
    found, without_evidence = (_SEVERITY.get(str(check and check.tone), 0) for check in checks)
    return found > without_evidence


def _label_risks(outcome: Outcome, prob: float) -> list[Estimate]:
    parts: Any = np.transpose(Evaluation(outcome, prob).label_risk)
    return [Estimate(*map(float, figures)) for figures in parts]


def _judged(policy: Description, outcome: Outcome, risks: Sequence[Estimate], strictness: float) -> JudgedRows:
    return _StricterRows(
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
        strictness=strictness,
    )
