"""What the policy is, for the top of the report."""

import numpy as np

from ..decisions import DecidedRows, in_thresholds
from ..wording import capitalised, joined, name, short
from .context import ReportContext


def policy_in_words(context: ReportContext) -> str:
    policy, thresholds = context.policy, _thresholds(context)
    sentences = [] if thresholds is None else [thresholds]
    # Where thresholds are all that there is to a rule, they take the place of its aim.
    if thresholds is None or policy.needs is not None or policy.sets_aside:
        sentences.append(short(policy.sentence, 600))
    if thresholds is None and policy.loss is None:
        sentences.append(f"The labels of {name(context.fit.target)} are {joined([*map(name, context.fit.labels)])}.")
    elif thresholds is None:
        sentences.append(f"The actions are {joined([*map(name, context.outcome.actions)])}.")
    if policy.check_promise is None and not context.cross_validated:  # A promise has a section of its own.
        sentences += policy.findings
    return " ".join(sentences)


def _thresholds(context: ReportContext) -> str | None:
    """Where they depend on the row's amounts, those of the row whose stakes are in the middle."""
    columns, entries = context.policy.columns, context.folds[0].test
    stakes = np.nansum(np.abs(context.outcome.table), axis=(1, 2)) + np.zeros(len(context))
    for budget in context.policy.budgets:
        stakes += budget.amounts(context.cells_of(context.placed))
    (part,) = context.parts(entries[np.argsort(stakes[entries], kind="stable")[[len(entries) // 2]]])
    if (words := in_thresholds(DecidedRows.of(part.rule, part.prediction, part.frame))) is None:
        return None
    if context.cross_validated and context.policy.needs is not None:
        words += " (as calibrated in the first fold)"
    if not columns:
        return f"{capitalised(words)}."
    amounts = joined([f"{name(column)} is {float(context.cell(part.positions[0], column)):,.6g}" for column in columns])
    depend = f"The thresholds depend on {joined([*map(name, columns)])}."
    return f"{depend} For a typical {context.unit}, whose {amounts}, {words}."
