"""How often each action was taken: overall, for each label, and in each group."""

from collections import defaultdict
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from ... import plot
from ...data import in_order, positions_of
from ...decisions import NO_ACTION, REASONS, exact_rate
from ...evaluation import Evaluation
from ...wording import counted, cut_short, joined, name, percent, stated
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Picture, Section, Table, with_interval
from ..charts import interval_chart, svg_of
from ..context import PROB, ReportContext

#: Calibration aims at the limit itself, so chance alone takes half of all samples over it.
_SURE = 0.99
#: A share that is surely so many times its limit is an alarm, and not a caution. It is a matter of judgement.
_FAR_OVER = 1.25
#: A numeric column of over `_MOST_VALUES` values is cut into `_BANDS` bands. Up to `_MOST_SHARES` actions get a share.
_MOST_VALUES = 12
_BANDS = 5
_MOST_SHARES = 4


def actions(context: ReportContext) -> Section:
    evaluation, outcome, section = context.evaluation, context.outcome, Section("What it decides")
    side = max(len(outcome.labels), len(outcome.actions))
    chart = svg_of(lambda ax: plot.confusion(evaluation, ax=ax), (4.7, 2.7 if side <= 3 else 4.2))
    note = "Numbers of rows, shaded by their share of the true label."
    section.blocks += [_shares(context, section), Picture("Confusion", chart, note), _by_label(context)]
    if context.policy.sets_aside:
        aside = outcome.rate(outcome.reasons > 0, PROB)
        section.headlines.append(Headline("Set aside", with_interval(aside, percent)))
        if evaluation.coverage.value > 0:
            chart = svg_of(lambda ax: plot.error_reject(evaluation, ax=ax))
            note = "The curve takes the most probable label and sets the least certain rows aside first."
            section.blocks.append(Picture("Error against the share set aside", chart, note))
    return section


def _shares(context: ReportContext, section: Section) -> Table:
    outcome = context.outcome
    counts = np.bincount(outcome.codes + 1, minlength=len(outcome.actions) + 1)[1:]
    stated_limits = context.policy.share_limits
    limits = dict(zip(positions_of(stated_limits, outcome.actions), stated_limits.values(), strict=True))
    shown = sorted({*np.argsort(-counts, kind="stable")[:MOST_LISTED], *limits})
    rows: list[list[str | Cell]] = []
    for action in shown:
        title, share = name(outcome.actions[action]), outcome.rate(outcome.codes == action, PROB)
        limit = limits.get(action)
        # A Reject may send further rows to the same action; the limit binds them too.
        tone = None if limit is None else _excess(context, action, limit)
        if limit is not None and tone is not None:
            text = f"{title} was chosen for {percent(share.value)} of rows, over its limit of {stated(limit)}."
            section.concerns.append(Concern(tone, f"{text} Calibrate the rule on held-out rows like these."))
        first = Cell(title, "" if limit is None else f"limit {stated(limit)}")
        rows.append([first, f"{counts[action]:,}", with_interval(share, percent, tone)])
    if (none := outcome.codes == NO_ACTION).any():
        rows.append(["no action", f"{none.sum():,}", with_interval(outcome.rate(none, PROB), percent)])
    reasons = zip(REASONS.values(), np.bincount(outcome.reasons, minlength=len(REASONS)).tolist(), strict=True)
    why = [f"{counted(count)} because {reason}" for reason, count in reasons if count and reason]
    note = cut_short(len(shown), len(counts), "actions", "commonest") + (f"Set aside: {joined(why)}." if why else "")
    return Table("Share of each action", ["Action", "Rows", "Share"], rows, note)


def _excess(context: ReportContext, action: int, limit: float) -> Literal["caution", "alarm"] | None:
    least = context.outcome.sample.mean(context.outcome.codes == action, 0.0, 1.0, _SURE).lower
    return "alarm" if least > _FAR_OVER * limit else "caution" if least > limit else None


def _by_label(context: ReportContext) -> Table:
    outcome = context.outcome
    write, unit = context.loss_unit
    present = np.flatnonzero(outcome.label_sizes)
    shown = np.sort(present[np.argsort(-outcome.label_sizes[present], kind="stable")[:MOST_LISTED]])
    rows: list[list[str | Cell]] = [
        [name(outcome.labels[at]), f"{outcome.label_sizes[at]:,.0f}", with_interval(context.label_risk(at), write)]
        for at in shown
    ]
    note = cut_short(len(shown), len(present), "labels", "commonest")
    return Table(f"{unit} by true label", [name(context.fit.target), "Rows", unit], rows, note)


def groups(context: ReportContext, column: str) -> Section:
    section, outcome, stated_limits = Section(f"Rates by {name(column)}"), context.outcome, context.policy.miss_limits
    limits = dict(zip(positions_of(stated_limits, outcome.labels), stated_limits.values(), strict=True))
    write, unit = context.loss_unit
    actions = outcome.actions if len(outcome.actions) <= _MOST_SHARES else ()
    header = [name(column), "Rows", unit, "Expected", *(f"Action: {name(action)}" for action in actions)]
    # With two labels, each one's own error rate shows what a group's overall rate hides.
    missable = outcome.labels if len(outcome.labels) == 2 and (outcome.action_labels >= 0).sum() == 2 else ()
    header += [f"{name(label)} missed" for label in missable]
    rows, risks, violated = [], [], defaultdict(list)
    titles, codes = _grouping(context.frame[column])
    for code, title in enumerate(titles):
        own = outcome.take(np.flatnonzero(codes == code))
        group = Evaluation(own, PROB)
        risk, expected = with_interval(group.risk, write), write(group.expected_risk.value)
        row: list[str | Cell] = [title, f"{len(group):,}", risk, expected]
        row += [with_interval(own.rate(own.codes == action, PROB), percent) for action in range(len(actions))]
        for at in range(len(missable)):
            rate = exact_rate(own.assigned[own.y == at] == 1 - at)
            over = at in limits and rate.lower > limits[at]
            if over:
                violated[at].append(title)
            row.append(with_interval(rate, percent, "caution" if over else None))
        rows.append(row)
        risks.append((title, group.risk))
    for at, where in violated.items():
        text = f"Where {name(column)} is {joined(where)}, the miss rate is above {stated(limits[at])}."
        section.concerns.append(Concern("caution", f"{text} The promise covers all rows together, not each group."))
    note = (
        "Groups can differ in their true labels as well as in how they are treated. Small groups have wide intervals."
    )
    section.blocks.append(Table("Each group", header, rows, note))
    if not np.isnan(overall := context.evaluation.risk.value):
        chart = interval_chart(risks, unit.lower(), stressed=len(risks), mark=overall, percent=context.counts_errors)
        section.blocks.append(Picture(f"{unit} by group", chart, "The dotted line is all rows together."))
    return section


def _grouping(cells: pd.Series) -> tuple[list[str], np.ndarray]:
    """The groups' names and each row's position among them. A measurement is cut into bands; rare values are pooled."""
    codes, seen = pd.factorize(cells, sort=isinstance(cells.dtype, pd.CategoricalDtype))
    if types.is_any_real_numeric_dtype(cells) and len(seen) > _MOST_VALUES:
        values = cells.to_numpy(dtype=float, na_value=np.nan)
        cuts = np.unique(np.nanquantile(values, np.arange(1, _BANDS) / _BANDS, method="lower"))
        edges = [f"{cut:,.6g}" if abs(cut) < 1e5 else f"{cut:,.0f}" for cut in cuts]
        titles = [f"up to {edges[0]}", *(f"over {low} to {high}" for low, high in pairwise(edges)), f"over {edges[-1]}"]
        codes = np.where(codes < 0, -1, np.searchsorted(cuts, values))
    else:
        kept = np.sort(np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:MOST_LISTED])
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            kept = kept[np.argsort(positions_of(seen[kept], in_order(seen[kept])))]
        titles = [*map(name, seen[kept]), f"({len(seen) - len(kept):,} others)"]
        slots = np.full(len(seen) + 1, len(kept))
        slots[kept], slots[-1] = np.arange(len(kept)), -1
        codes = slots[codes]
    used, codes = np.unique(np.where(codes < 0, len(titles), codes), return_inverse=True)
    return [[*titles, "(missing)"][at] for at in used], codes
