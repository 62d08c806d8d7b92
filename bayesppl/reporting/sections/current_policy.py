"""Whether the rule is better than the policy that is in use now, and which rows it would treat differently."""

import numpy as np
import pandas as pd

from ...evaluation import PolicyChange
from ...results import bracketed
from ...wording import counted, cut_short, name, percent
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Paragraph, Section, Table, in_range, with_interval
from ..context import PROB, ReportContext
from .totals import MeanLoss, figures, headings, in_a_period

#: A trial's size is given for a true share so far from the break-even, and for one half as far.
_FAR_FROM_BREAK_EVEN = 0.1


def current_policy(context: ReportContext) -> Section:
    section = Section("Against the current policy")
    if (change := context.policy_change) is None:
        return section
    if change.undetermined.any():
        _compare_in_range(context, change, section)
    elif change.compared.any():
        _compare(context, change, section)
    else:
        text = "No row has a stated cost under both policies, so they cannot be compared."
        section.concerns.append(Concern("caution", "current policy", text))
        section.blocks.append(Paragraph(text, "caution"))
    rows = context.every_row if change.partly is None else change.partly.rows
    share = rows.rate(np.where(change.on_record, change.changed, np.nan), PROB)
    changed = counted(change.new.rows_in(change.changed), context.unit)
    text = f"The action would change for {changed}, which is {percent(share.value)}"
    section.blocks.append(Paragraph(f"{text}{bracketed(share, percent)}."))
    if change.changed.any():
        section.blocks += [_kinds_of_change(context, change), _changed_rows(context, change)]
    return section


def _compare(context: ReportContext, change: PolicyChange, section: Section) -> None:
    (write, unit), difference = context.loss_unit, _difference(change)
    lines, gap = {"Difference": difference}, difference.estimate
    found = f"a difference of {write(gap.value)}{bracketed(gap, write)}"
    if context.ranges is None:
        new, current = (
            MeanLoss(risk, own, np.where(change.compared, own.loss, np.nan))
            for risk, own in zip(change.risks(PROB), (change.new, change.current), strict=True)
        )
        lines = {"This policy": new, "The current policy": current} | lines
        found = f"its {unit.lower()} is {write(new.estimate.value)} against {write(current.estimate.value)}, {found}"
    else:
        found += ", which no unseen label could alter"
    if gap.upper < 0:
        finding = f"It does better than the current policy: {found}."
        section.passed.append("the policy beats the current one")
    elif gap.lower > 0:
        finding = f"It does worse than the current policy: {found}."
        section.concerns.append(_worse(context, finding))
    else:
        finding = f"These rows do not tell it from the current policy: {found}."
    section.opening += [] if gap.lower > 0 else [finding]
    section.opening += in_a_period(context, "the difference from the current policy", difference)
    if change.partly is not None:
        section.opening += change.in_words(PROB, write, context.unit)
        if gap.lower <= 0 <= gap.upper:
            section.opening += _more_of_the_same(context, change)
    section.headlines.append(Headline("Against the current policy", with_interval(gap, write)))
    rows = [[title, *figures(context, loss)] for title, loss in lines.items()]
    section.blocks += [Paragraph(finding), Table(f"{unit} of each policy", headings(context), rows, _note(change))]


def _difference(change: PolicyChange) -> MeanLoss:
    return MeanLoss(change.difference(PROB), change.new, change.gaps)


def _compare_in_range(context: ReportContext, change: PolicyChange, section: Section) -> None:
    """It is better or worse only if it is so whatever the unseen labels are."""
    write, (least, most) = context.loss_unit[0], map(_difference, change.extremes)
    best, worst = least.estimate, most.estimate
    if worst.upper < 0:
        finding = "It does better than the current policy, whatever the unseen labels are."
        section.passed.append("the policy beats the current one, whatever the unseen labels are")
    elif best.lower > 0:
        finding = "It does worse than the current policy, whatever the unseen labels are."
        section.concerns.append(_worse(context, finding))
    else:
        finding = "These rows cannot show whether it beats the current policy."
    section.opening += [finding, *change.in_words(PROB, write, context.unit)]
    section.opening += in_a_period(context, "the difference", least, most)
    section.headlines.append(Headline("Against the current policy", in_range(best, worst, write)))
    if 0 < (share := change.break_even) < 1:
        far = min(_FAR_FROM_BREAK_EVEN, share / 2, (1 - share) / 2)
        few, many = (float(f"{change.rows_to_settle(distance, PROB):.2g}") for distance in (far, far / 2))
        section.opening.append(
            f"Taking the new action for about {few:,.0f} such {context.unit}s, chosen at random, would settle it if "
            f"the true share is {100 * far:.2g} points from that, and for {many:,.0f} if it is {50 * far:.2g}."
        )
        section.headlines.append(Headline("Break-even", Cell(percent(share), "of the unlabelled changes")))
    ends = {"If every unseen label is the best for it": least, "If every one is the worst": most}
    rows = [[title, *figures(context, loss)] for title, loss in ends.items()]
    header, note = headings(context), _note(change)
    if len(change.new.table) > 1:
        note += " The break-even takes large and small amounts to turn out badly equally often."
    section.blocks += [Paragraph(finding), Table("The difference that the labels allow", header, rows, note)]


def _worse(context: ReportContext, finding: str) -> Concern:
    """A rule that keeps a promise pays for it on purpose, and the current policy may not keep it."""
    alarming = context.policy.minimises_risk and context.policy.needs is None
    return Concern("alarm" if alarming else "caution", "current policy", finding)


def _more_of_the_same(context: ReportContext, change: PolicyChange) -> list[str]:
    """How many rows that were labelled by chance would settle it, if there are such rows."""
    stands_for = change.new.stands_for
    n_drawn = 0 if stands_for is None else change.new.seen @ (stands_for > 1)
    if not n_drawn or not np.isfinite(growth := change.growth_to_settle(PROB)):
        return []
    return [
        f"If that is the true difference, it would take about {float(f'{growth * n_drawn:.2g}'):,.0f} randomly "
        f"labelled {context.unit}s to settle it, in a table that is larger in proportion. This one has {n_drawn:,.0f}."
    ]


def _note(change: PolicyChange) -> str:
    note = "Both are priced by this policy's losses, and compared row by row. A difference below 0 is a saving."
    if unknown := change.new.rows_in(~change.on_record):
        note += f" It leaves out {counted(unknown)} with no current action."
    if unpriced := change.new.rows_in(change.on_record & ~change.compared):
        note += f" It leaves out {counted(unpriced)} for which one of the two actions has no stated cost."
    return note


def _kinds_of_change(context: ReportContext, change: PolicyChange) -> Table:
    write, names = context.loss_unit[0], [*map(name, context.outcome.actions), "none"]
    pairs, kind = np.unique(np.column_stack([change.current.codes, change.new.codes]), axis=0, return_inverse=True)
    sizes = np.bincount(kind, change.new.seen * change.changed)
    commonest = [at for at in np.argsort(-sizes, kind="stable") if sizes[at]]

    def part(own: PolicyChange, at: int) -> float:
        weight = own.new.unbiased_weight * own.compared
        return weight @ np.nan_to_num(own.gaps * (kind == at)) / weight.sum() if weight[kind == at].any() else np.nan

    header = ["Current action", "New action", context.units, "Unlabelled", "Part of the difference"]
    rows = [
        [
            *(names[action] for action in pairs[at]),
            *(f"{change.new.rows_in(own):,}" for own in (kind == at, (kind == at) & ~change.labelled)),
            " to ".join(dict.fromkeys(write(part(own, at)) for own in change.extremes)),
        ]
        for at in commonest[:MOST_LISTED]
    ]
    if change.partly is None:
        for line in (header, *rows):
            del line[3]
    return Table("What changes", header, rows, cut_short(len(rows), len(commonest), "changes", "commonest"), wordy=[1])


def _changed_rows(context: ReportContext, change: PolicyChange) -> Table:
    changed, sizes = np.flatnonzero(change.changed & change.new.as_recorded), np.abs(change.gaps) * change.labelled
    # Rows that cost the same are listed by what the model expected to gain, which shows its firmest disagreements.
    expected = np.abs(change.new.expected_loss - change.current.expected_loss)
    order = changed[np.lexsort((-expected[changed], -sizes[changed]))]
    # Each kind of change takes its turn, or the list would show only the new policy's successes.
    y, new = np.where(change.labelled, change.new.y, -1), change.new
    kinds = pd.DataFrame({"from": change.current.codes, "to": new.codes, "label": y}).iloc[order]
    turn = kinds.groupby(list(kinds)).cumcount().to_numpy()
    order = order[np.argsort(turn, kind="stable")]
    shown = order[~pd.Index(new.positions[order]).duplicated()][:MOST_LISTED]
    gaps = np.where(change.labelled, change.gaps, np.nan)
    labels, actions = [*map(name, new.labels), "unknown"], [*map(name, new.actions), "none"]
    rows: list[list[str | Cell]] = []
    for at in shown[np.argsort(gaps[shown], kind="stable")]:
        both = (change.current, new)
        losses = ["–" if y[at] < 0 or np.isnan(own.loss[at]) else f"{own.loss[at]:,.6g}" for own in both]
        rows.append([context.row_name(new, at), labels[y[at]], *(actions[own.codes[at]] for own in both), *losses])
    total = len(np.unique(new.positions[changed]))
    note = (
        f"These {len(rows)} of {total:,} are the largest changes of each kind, for better and worse."
        if len(rows) < total
        else ""
    )
    header = [context.row_heading, context.label_heading, "Current action", "New action", "Current loss", "New loss"]
    return Table("The rows that change", header, rows, note, wordy=[1, 2, 3])
