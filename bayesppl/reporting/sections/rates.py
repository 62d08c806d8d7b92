"""How often each action was taken: overall, for each label, and in each group."""

from typing import Literal

import numpy as np

from ... import plot
from ...data import positions_of
from ...decisions import NO_ACTION, REASONS
from ...results import Estimate, bracketed, span
from ...wording import amount, capitalised, counted, cut_short, joined, name, percent, short, stated
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Picture, Section, Table, with_interval
from ..charts import drawing
from ..context import PROB, ReportContext

#: Calibration aims at the limit itself, so chance alone takes half of all samples over it.
_SURE = 0.99
#: An action that is surely used so many times more, or less, than its limit has missed its mark.
_FAR = 1.25
_CALIBRATE = "Calibrate the rule on held-out rows like these."


def actions(context: ReportContext) -> Section:
    evaluation, outcome, section = context.evaluation, context.outcome, Section("What it decides")
    side = max(len(outcome.labels), len(outcome.actions))
    chart = drawing(lambda ax: plot.confusion(evaluation, ax=ax), (4.7, 2.7 if side <= 3 else 4.2))
    note = f"Numbers of {context.unit}s, shaded by their share of the true label."
    note += "" if context.partly is None else " Only labelled ones are here."
    note += "" if context.n_subjects is None else " In the shares, each subject counts once."
    section.blocks += [_shares(context, section), Picture("Confusion", chart, note), _by_label(context)]
    section.blocks += [_budgets(context, section)] if context.policy.budgets else []
    if outcome.sets is not None:
        _describe_sets(context, section)
    if context.policy.sets_aside:
        aside = context.every_row.rate(context.every_row.reasons > 0, PROB)
        section.headlines.append(Headline("Set aside", with_interval(aside, percent)))
        if outcome.weight @ (outcome.assigned >= 0) > 0 and context.ranges is None:
            chart = drawing(lambda ax: plot.error_reject(evaluation, ax=ax))
            note = "The curve takes the most probable label and sets the least certain rows aside first."
            section.blocks.append(Picture("Error against the share set aside", chart, note))
    return section


def _describe_sets(context: ReportContext, section: Section) -> None:
    evaluation = context.evaluation if context.ranges is None else context.ranges
    coverage, size = evaluation.coverage, evaluation.set_size
    held = f"{percent(coverage.value)} of all rows{bracketed(coverage, percent)}"
    if np.isnan(coverage.value):
        held = f"{span(coverage, percent)} of all rows"
    section.opening.append(f"The sets held the true label for {held}, with {amount(size.value)} labels on average.")
    section.headlines.append(Headline("Mean set size", with_interval(size)))


def _shares(context: ReportContext, section: Section) -> Table:
    outcome, shown_as = context.every_row.counting_rows(), context.presentation
    counts = np.bincount(outcome.codes + 1, outcome.seen, len(outcome.actions) + 1)[1:]
    stated_limits = context.policy.share_limits
    limits = dict(zip(positions_of(stated_limits, outcome.actions), stated_limits.values(), strict=True))
    shown = sorted({*np.argsort(-counts, kind="stable")[:MOST_LISTED], *limits})
    rows: list[list[str | Cell]] = []
    for action in [*shown, *[NO_ACTION] * (NO_ACTION in outcome.codes)]:
        title, taken = [*map(name, outcome.actions), "no action"][action], outcome.codes == action
        share, limit = outcome.rate(taken, PROB), limits.get(action)
        # A Reject may send further rows to the same action; the limit binds them too.
        tone = None if limit is None else _check_share(context, section, action, limit)
        first = Cell(title, "" if limit is None else f"limit {stated(limit)}")
        rows.append([first, f"{outcome.rows_in(taken):,}", with_interval(share, percent, tone)])
        if shown_as.rows_per_period is not None:
            rows[-1].append(f"{shown_as.in_period(share.value):,.0f}")
    reasons = [(reason, outcome.rows_in(outcome.reasons == at)) for at, reason in enumerate(REASONS.values())]
    why = [f"{counted(count)} because {reason}" for reason, count in reasons if count and reason]
    note = cut_short(len(shown), len(counts), "actions", "commonest") + (f"Set aside: {joined(why)}." if why else "")
    header = [
        "Action",
        context.units,
        "Share",
        *[capitalised(shown_as.per_period)] * (shown_as.rows_per_period is not None),
    ]
    return Table("Share of each action", header, rows, note)


def _check_share(
    context: ReportContext, section: Section, action: int, limit: float
) -> Literal["caution", "alarm"] | None:
    outcome = context.every_row.counting_rows()
    title, share = name(outcome.actions[action]), outcome.rate(outcome.codes == action, _SURE)
    tone, side = _excess(share, limit), "over"
    full = action in positions_of(context.fold_policy.full_actions, outcome.actions) and not context.policy.sets_aside
    if full and share.upper * _FAR < limit and _room_in_calibration(context, limit, share):
        tone, side = "caution", "although it is rationed to keep"
    if tone is not None:
        text = f"{title} was chosen for {percent(share.value)} of rows, {side} its limit of {stated(limit)}."
        section.concerns.append(Concern(tone, "share limit", f"{text} {_CALIBRATE}", (title,)))
    return tone


def _room_in_calibration(context: ReportContext, limit: float, share: Estimate) -> bool:
    """Whether the shortfall is more than a threshold from so few calibration rows can explain."""
    size = min(calibration.n_rows for calibration in context.calibrations)
    return bool(share.upper < limit - 3 * np.sqrt(limit * (1 - limit) / size) - 1 / size)


def _excess(use: Estimate, limit: float) -> Literal["caution", "alarm"] | None:
    return "alarm" if use.lower > _FAR * limit else "caution" if use.lower > limit else None


def _budgets(context: ReportContext, section: Section) -> Table:
    outcome, rows = context.every_row.counting_rows(), []
    for budget in context.policy.budgets:
        amounts = budget.amounts(context.cells_of(outcome)) * budget.rows
        spent = amounts * (outcome.codes == positions_of([budget.action], outcome.actions)[0])
        figure, sure = (outcome.sample.mean(spent, 0.0, amounts.mean(), prob) for prob in (PROB, _SURE))
        title = name(budget.action)
        if (tone := _excess(sure, budget.total)) is not None:
            text = (
                f"{title} took {amount(figure.value)}, over its budget of {short(budget.in_words, 120)}. {_CALIBRATE}"
            )
            section.concerns.append(Concern(tone, "budget", text, (title, budget.column)))
        rows.append([Cell(title), Cell(short(budget.in_words, 120)), with_interval(figure, amount, tone)])
    return Table("Budgets", ["Action", "Budget", "Taken"], rows, wordy=[1])


def _by_label(context: ReportContext) -> Table:
    outcome = context.outcome
    write, unit = context.loss_unit
    present = np.flatnonzero(outcome.label_sizes)
    shown = np.sort(present[np.argsort(-outcome.label_sizes[present], kind="stable")[:MOST_LISTED]])
    rows: list[list[str | Cell]] = [
        [name(outcome.labels[at]), size_cell(context, outcome.y == at), with_interval(context.label_risk(at), write)]
        for at in shown
    ]
    note = cut_short(len(shown), len(present), "labels", "commonest")
    if context.ranges is not None:
        note += "The counts are of labelled rows. Each range allows for the unlabelled ones, and for chance."
        for line, at in zip(rows, shown, strict=True):
            line[-1] = span(Estimate(*(float(part[at]) for part in context.ranges.label_risk)), write)
    return Table(f"{unit} by true label", [name(context.fit.target), context.units, unit], rows, note)


def size_cell(context: ReportContext, entries: np.ndarray) -> Cell:
    n_subjects = context.subjects_in(entries)
    return Cell(
        f"{context.rows_in(entries):,}",
        "" if n_subjects is None or context.per is not None else counted(n_subjects, "subject"),
    )
