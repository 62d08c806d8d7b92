"""Sensitivity, specificity and predictive values, by the names that reviewers know."""

import numpy as np

from ...evaluation import diagnostic_rates, label_shares
from ...results import Estimate
from ...wording import cut_short, name, percent
from ..blocks import MOST_LISTED, Cell, Section, Table, with_interval
from ..context import PROB, ReportContext

#: The labels that fit across the page with their intervals.
_MOST_COLUMNS = 6


def predictive_values(context: ReportContext) -> Section:
    section, outcome = Section("Sensitivity, specificity and predictive values"), context.outcome
    if context.ranges is not None:  # Among selected labels they would be far off, which is verification bias.
        return section
    as_a_test = _as_a_test(context)
    section.blocks += [] if as_a_test is None else [as_a_test]
    if len(outcome.labels) <= _MOST_COLUMNS and (as_a_test is None or len(outcome.actions) > 2):
        section.blocks.append(_labels_by_action(context))
    return section


def _as_a_test(context: ReportContext) -> Table | None:
    outcome = context.outcome
    present = np.flatnonzero(outcome.label_sizes)
    shown = np.sort(present[np.argsort(-outcome.label_sizes[present], kind="stable")[:MOST_LISTED]])
    rows: list[list[str | Cell]] = []
    for at in shown:
        if (rates := diagnostic_rates(outcome, at, PROB)) is not None:
            action = outcome.action_for(at)
            how = "" if action is None or at in outcome.action_labels else f"action: {name(outcome.actions[action])}"
            rows.append([Cell(name(outcome.labels[at]), how), *(with_interval(rate, percent) for rate in rates)])
    if not rows:
        return None
    positive = "its set holds that label" if outcome.sets is not None else "it gets that label's action"
    note = cut_short(len(shown), len(present), "labels", "commonest")
    note += f"Each line reads the policy as a test for one label: a row is positive if {positive}. {_premise(context)}"
    if outcome.reasons.any():
        note += " Rows that were set aside are left out."
    header = ["Test for", "Sensitivity", "Specificity", "Positive predictive value", "Negative predictive value"]
    return Table("The policy as a test", header, rows, note)


def _labels_by_action(context: ReportContext) -> Table:
    outcome = context.outcome
    sizes = np.bincount(outcome.codes + 1, outcome.seen, len(outcome.actions) + 1)[1:]
    shown = sorted(at for at in np.argsort(-sizes, kind="stable")[:MOST_LISTED] if sizes[at])
    rows: list[list[str | Cell]] = []
    for at in shown:
        shares = np.transpose(label_shares(outcome, outcome.codes == at, PROB))
        rows.append([name(outcome.actions[at]), *(with_interval(Estimate(*share), percent) for share in shares)])
    note = cut_short(len(shown), int((sizes > 0).sum()), "actions", "commonest")
    note += f"Of the rows that get an action, these shares have each true label. {_premise(context)}"
    return Table("Predictive value of each action", ["Action", *map(name, outcome.labels)], rows, note)


def _premise(context: ReportContext) -> str:
    if context.outcome.class_prior is None:
        return "Predictive values depend on the prevalence, and these hold at that of the judged rows."
    return "Predictive values depend on the prevalence, and these hold at the class prior."
