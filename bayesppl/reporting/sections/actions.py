"""How often each action was taken, and for which labels."""

from typing import Literal

import numpy as np

from ... import plot
from ...data import positions_of
from ...decisions import NO_ACTION, REASONS, Reject
from ...wording import amount, counted, cut_short, joined, name, percent, stated
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Picture, Section, Table, with_interval
from ..charts import svg_of
from ..context import ReportContext

#: Calibration aims at the limit itself, so chance alone takes half of all samples over it.
_SURE = 0.99
_FAR_OVER = 1.25
_WHY = {
    "impossible": "no label could have produced them",
    "cost": "deciding them would cost more",
    "min_proba": "no label was probable enough",
    "min_stability": "the action was unstable",
    "min_typicality": "they were atypical",
}


def actions(context: ReportContext) -> Section:
    evaluation, outcome, section = context.evaluation, context.outcome, Section("What it decides")
    side = max(len(outcome.labels), len(outcome.actions))
    chart = svg_of(lambda ax: plot.confusion(evaluation, ax=ax), (4.7, 2.7 if side <= 3 else 4.2))
    note = "Numbers of rows, shaded by their share of the true label."
    section.blocks += [_shares(context, section), Picture("Confusion", chart, note), _by_label(context)]
    if isinstance(context.rule, Reject):
        aside = evaluation._rate(outcome.reasons > 0)
        section.headlines.append(Headline("Set aside", with_interval(aside, percent)))
        if evaluation.coverage.value > 0:
            chart = svg_of(lambda ax: plot.error_reject(evaluation, ax=ax))
            note = "The curve takes the most probable label and sets the least certain rows aside first."
            section.blocks.append(Picture("Error against the share set aside", chart, note))
    return section


def _shares(context: ReportContext, section: Section) -> Table:
    evaluation, outcome = context.evaluation, context.outcome
    counts = np.bincount(outcome.codes + 1, minlength=len(outcome.actions) + 1)[1:]
    stated_limits = getattr(context.rule._inner, "max_share", None) or {}
    limits = dict(zip(positions_of(stated_limits, outcome.actions), stated_limits.values(), strict=True))
    shown = sorted({*np.argsort(-counts, kind="stable")[:MOST_LISTED], *limits})
    rows: list[list[str | Cell]] = []
    for action in shown:
        title, share = name(outcome.actions[action]), evaluation._rate(outcome.codes == action)
        limit = limits.get(action)
        # A Reject may send further rows to the same action; the limit binds them too.
        tone = None if limit is None else _excess(context, action, limit)
        if limit is not None and tone is not None:
            text = f"{title} was chosen for {percent(share.value)} of rows, over its limit of {stated(limit)}."
            section.concerns.append(Concern(tone, f"{text} Calibrate the rule on held-out rows like these."))
        first = Cell(title, "" if limit is None else f"limit {stated(limit)}")
        rows.append([first, f"{counts[action]:,}", with_interval(share, percent, tone)])
    if (none := outcome.codes == NO_ACTION).any():
        rows.append(["no action", f"{none.sum():,}", with_interval(evaluation._rate(none), percent)])
    reasons = zip(REASONS, np.bincount(outcome.reasons, minlength=len(REASONS)).tolist(), strict=True)
    why = [f"{counted(count)} because {_WHY[reason]}" for reason, count in reasons if count and reason != "rule"]
    note = cut_short(len(shown), len(counts), "actions", "commonest") + f"Set aside: {joined(why)}." * bool(why)
    return Table("Share of each action", ["Action", "Rows", "Share"], rows, note)


def _excess(context: ReportContext, action: int, limit: float) -> Literal["caution", "alarm"] | None:
    least = context.outcome.sample.mean(context.outcome.codes == action, 0.0, 1.0, _SURE).lower
    return "alarm" if least > _FAR_OVER * limit else "caution" if least > limit else None


def _by_label(context: ReportContext) -> Table:
    outcome = context.outcome
    write, unit = (percent, "Error rate") if context.counts_errors else (amount, "Loss per row")
    present = np.flatnonzero(outcome.label_sizes)
    shown = np.sort(present[np.argsort(-outcome.label_sizes[present], kind="stable")[:MOST_LISTED]])
    rows: list[list[str | Cell]] = [
        [name(outcome.labels[at]), f"{outcome.label_sizes[at]:,.0f}", with_interval(context.label_risk(at), write)]
        for at in shown
    ]
    note = cut_short(len(shown), len(present), "labels", "commonest")
    return Table(f"{unit} by true label", [name(context.fit.target), "Rows", unit], rows, note)
