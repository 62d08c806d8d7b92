"""What the policy is, for the top of the report."""

import numpy as np

from ..decisions import DecidedRows, in_thresholds
from ..wording import capitalised, joined, name, short
from .context import ReportContext


def policy_in_words(context: ReportContext) -> str:
    policy, thresholds = context.policy, _thresholds(context)
    sentences = [] if thresholds is None else [thresholds]
    # Where thresholds are all that there is to a rule, they take the place of its aim.
    if thresholds is None or policy.needs is not None:
        sentences.append(short(policy.sentence, 600))
    else:
        sentences += [short(proviso, 600) for proviso in policy.provisos]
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
    ranked = entries[np.argsort(stakes[entries], kind="stable")]
    places = [len(ranked) // 2, *([np.argmax(stakes[ranked] > 0), -1] if columns else [])]
    parts = [context.parts(ranked[[place]])[0] for place in places]
    words, *others = (in_thresholds(DecidedRows.of(part.rule, part.prediction, part.frame)) for part in parts)
    if words is None:
        return None
    # The losses may all be in proportion to one amount.
    for_every_row = not columns or (len(columns) == 1 and set(others) == {words} and np.ptp(stakes[entries]) > 0)
    if context.cross_validated and context.policy.needs is not None:
        words += " (as calibrated in the first fold)"
    if for_every_row:
        return f"{capitalised(words)}."
    typical = parts[0].positions[0]
    amounts = joined([f"{name(column)} is {float(context.cell(typical, column)):,.6g}" for column in columns])
    depend = f"The thresholds depend on {joined([*map(name, columns)])}."
    return f"{depend} For a typical {context.unit}, whose {amounts}, {words}."
