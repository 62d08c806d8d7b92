"""Whether the rule is better than the policy that is in use now, and which rows it would treat differently."""

import numpy as np
import pandas as pd

from ...evaluation import PolicyChange
from ...results import bracketed, span
from ...wording import counted, cut_short, name, percent
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Paragraph, Section, Table, with_interval
from ..context import PROB, ReportContext


def current_policy(context: ReportContext) -> Section:
    section = Section("Against the current policy")
    if (change := context.policy_change) is None:
        return section
    if change.compared.any():
        _compare(context, change, section)
    else:
        text = "No row has a stated cost under both policies, so they cannot be compared."
        section.concerns.append(Concern("caution", "current policy", text))
        section.blocks.append(Paragraph(text, "caution"))
    share = context.outcome.rate(np.where(change.on_record, change.changed, np.nan), PROB)
    changed = counted(context.rows_in(change.changed), context.unit)
    text = f"The action would change for {changed}, which is {percent(share.value)}"
    section.blocks.append(Paragraph(f"{text}{bracketed(share, percent)}."))
    if change.changed.any():
        section.blocks += [_kinds_of_change(context, change), _changed_rows(context, change)]
    return section


def _compare(context: ReportContext, change: PolicyChange, section: Section) -> None:
    (write, unit), gap, (new, current) = context.loss_unit, change.difference(PROB), change.risks(PROB)
    figures = (
        f"its {unit.lower()} is {write(new.value)} against {write(current.value)}, a difference of "
        f"{write(gap.value)}{bracketed(gap, write)}"
    )
    if gap.upper < 0:
        finding = f"It does better than the current policy: {figures}."
        section.passed.append("the policy beats the current one")
    elif gap.lower > 0:
        finding = f"It does worse than the current policy: {figures}."
        # A rule that keeps a promise pays for it on purpose, and the current policy may not keep it.
        alarming = context.policy.minimises_risk and not context.policy.share_limits
        section.concerns.append(Concern("alarm" if alarming else "caution", "current policy", finding))
    else:
        finding = f"These rows do not tell it from the current policy: {figures}."
    section.opening += [] if gap.lower > 0 else [finding]
    section.headlines.append(Headline("Against the current policy", with_interval(gap, write)))
    note = "Both are priced by this policy's losses, and compared row by row. A difference below 0 is a saving."
    if unknown := context.rows_in(~change.on_record):
        note += f" It leaves out {counted(unknown)} with no current action."
    if unpriced := context.rows_in(change.on_record & ~change.compared):
        note += f" It leaves out {counted(unpriced)} for which one of the two actions has no stated cost."
    lines = {"This policy": new, "The current policy": current, "Difference": gap}
    rows = [[title, write(figure.value), span(figure, write)] for title, figure in lines.items()]
    section.blocks.append(Paragraph(finding))
    section.blocks.append(Table(f"{unit} of each policy", ["", unit, "90% interval"], rows, note))


def _kinds_of_change(context: ReportContext, change: PolicyChange) -> Table:
    write, names = context.loss_unit[0], [*map(name, context.outcome.actions), "none"]
    pairs, kind = np.unique(np.column_stack([change.current.codes, change.new.codes]), axis=0, return_inverse=True)
    sizes = np.bincount(kind, context.outcome.seen * change.changed)
    weight = context.outcome.weight * change.compared
    parts = np.bincount(kind, weight * np.nan_to_num(change.gaps)) / (weight.sum() or np.nan)
    parts[np.bincount(kind, change.compared) == 0] = np.nan
    commonest = [at for at in np.argsort(-sizes, kind="stable") if sizes[at]]
    rows = [
        [names[pairs[at, 0]], names[pairs[at, 1]], f"{context.rows_in(kind == at):,}", write(parts[at])]
        for at in commonest[:MOST_LISTED]
    ]
    header = ["Current action", "New action", context.units, "Part of the difference"]
    return Table("What changes", header, rows, cut_short(len(rows), len(commonest), "changes", "commonest"), wordy=[1])


def _changed_rows(context: ReportContext, change: PolicyChange) -> Table:
    changed, sizes = np.flatnonzero(change.changed), np.abs(change.gaps)
    # Rows that cost the same are listed by what the model expected to gain, which shows its firmest disagreements.
    expected = np.abs(change.new.expected_loss - change.current.expected_loss)
    order = changed[np.lexsort((-expected[changed], -sizes[changed]))]
    # Each kind of change takes its turn, or the list would show only the new policy's successes.
    kinds = pd.DataFrame({"from": change.current.codes, "to": change.new.codes, "label": change.new.y}).iloc[order]
    turn = kinds.groupby(list(kinds)).cumcount().to_numpy()
    shown = context.first_distinct(order[np.argsort(turn, kind="stable")], MOST_LISTED)
    rows: list[list[str | Cell]] = []
    for at in shown[np.argsort(change.gaps[shown], kind="stable")]:
        index, label, action = context.described(at)
        losses = ["–" if np.isnan(own.loss[at]) else f"{own.loss[at]:,.6g}" for own in (change.current, change.new)]
        rows.append([index, label, name(context.outcome.actions[change.current.codes[at]]), action, *losses])
    total = len(np.unique(context.outcome.positions[changed]))
    note = (
        f"These {len(rows)} of {total:,} are the largest changes of each kind, for better and worse."
        if len(rows) < total
        else ""
    )
    header = ["Row", "True label", "Current action", "New action", "Current loss", "New loss"]
    return Table("The rows that change", header, rows, note, wordy=[1, 2, 3])
