"""How often each action was taken: overall, for each label, and in each group."""

from collections import defaultdict
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from ... import plot
from ...data import in_order, positions_of
from ...decisions import NO_ACTION, REASONS, describe, exact_rate
from ...evaluation import Evaluation, Outcome
from ...results import bracketed
from ...wording import amount, counted, cut_short, joined, name, percent, stated
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Picture, Section, Table, with_interval
from ..charts import drawing, interval_chart
from ..context import PROB, ReportContext
from .group_calibration import check_groups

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
    chart = drawing(lambda ax: plot.confusion(evaluation, ax=ax), (4.7, 2.7 if side <= 3 else 4.2))
    note = f"Numbers of {context.unit}s, shaded by their share of the true label."
    note += "" if context.n_subjects is None else " In the shares, each subject counts once."
    section.blocks += [_shares(context, section), Picture("Confusion", chart, note), _by_label(context)]
    if outcome.sets is not None:
        _describe_sets(context, section)
    if context.policy.sets_aside:
        aside = outcome.rate(outcome.reasons > 0, PROB)
        section.headlines.append(Headline("Set aside", with_interval(aside, percent)))
        if outcome.weight @ (outcome.assigned >= 0) > 0:
            chart = drawing(lambda ax: plot.error_reject(evaluation, ax=ax))
            note = "The curve takes the most probable label and sets the least certain rows aside first."
            section.blocks.append(Picture("Error against the share set aside", chart, note))
    return section


def _describe_sets(context: ReportContext, section: Section) -> None:
    coverage, size = context.evaluation.coverage, context.evaluation.set_size
    section.opening.append(
        f"The sets held the true label for {percent(coverage.value)} of all rows{bracketed(coverage, percent)}, with "
        f"{amount(size.value)} labels on average."
    )
    section.headlines.append(Headline("Mean set size", with_interval(size)))


def _shares(context: ReportContext, section: Section) -> Table:
    outcome = context.outcome
    counts = np.bincount(outcome.codes + 1, outcome.seen, len(outcome.actions) + 1)[1:]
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
            section.concerns.append(
                Concern(tone, "share limit", f"{text} Calibrate the rule on held-out rows like these.", (title,))
            )
        first = Cell(title, "" if limit is None else f"limit {stated(limit)}")
        rows.append([first, f"{context.rows_in(outcome.codes == action):,}", with_interval(share, percent, tone)])
    if (none := outcome.codes == NO_ACTION).any():
        rows.append(["no action", f"{context.rows_in(none):,}", with_interval(outcome.rate(none, PROB), percent)])
    reasons = [(reason, context.rows_in(outcome.reasons == at)) for at, reason in enumerate(REASONS.values())]
    why = [f"{counted(count)} because {reason}" for reason, count in reasons if count and reason]
    note = cut_short(len(shown), len(counts), "actions", "commonest") + (f"Set aside: {joined(why)}." if why else "")
    return Table("Share of each action", ["Action", context.units, "Share"], rows, note)


def _excess(context: ReportContext, action: int, limit: float) -> Literal["caution", "alarm"] | None:
    least = context.outcome.sample.mean(context.outcome.codes == action, 0.0, 1.0, _SURE).lower
    return "alarm" if least > _FAR_OVER * limit else "caution" if least > limit else None


def _by_label(context: ReportContext) -> Table:
    outcome = context.outcome
    write, unit = context.loss_unit
    present = np.flatnonzero(outcome.label_sizes)
    shown = np.sort(present[np.argsort(-outcome.label_sizes[present], kind="stable")[:MOST_LISTED]])
    rows: list[list[str | Cell]] = [
        [name(outcome.labels[at]), _size(context, outcome.y == at), with_interval(context.label_risk(at), write)]
        for at in shown
    ]
    note = cut_short(len(shown), len(present), "labels", "commonest")
    return Table(f"{unit} by true label", [name(context.fit.target), context.units, unit], rows, note)


def _size(context: ReportContext, entries: np.ndarray) -> Cell:
    n_subjects = context.subjects_in(entries)
    return Cell(
        f"{context.rows_in(entries):,}",
        "" if n_subjects is None or context.per is not None else counted(n_subjects, "subject"),
    )


def groups(context: ReportContext, column: str) -> Section:
    section, outcome = Section(f"Rates by {name(column)}"), context.outcome
    stated_limits = describe(context.folds[0].rule).miss_limits  # Calibrated, so it knows the labels.
    limits = dict(zip(positions_of(stated_limits, outcome.labels), stated_limits.values(), strict=True))
    write, unit = context.loss_unit
    actions = outcome.actions if len(outcome.actions) <= _MOST_SHARES and outcome.sets is None else ()
    header = [name(column), context.units, unit, "Expected", *(f"Action: {name(action)}" for action in actions)]
    # With two labels, each one's own error rate shows what a group's overall rate hides. So does a bounded label's.
    of_two = len(outcome.labels) == 2 and (outcome.action_labels >= 0).sum() == 2
    missable = [0, 1] if of_two else sorted(limits)[:_MOST_SHARES]
    header += [f"{name(outcome.labels[at])} missed" for at in missable]
    rows, risks, violated = [], [], defaultdict(list)
    titles, codes = _grouping(context.frame[column], outcome.count)
    calibration = check_groups(context, section, column, titles, codes)
    for code, title in enumerate(titles):
        own = outcome.take(np.flatnonzero(codes == code))
        group = Evaluation(own, PROB)
        risk, expected = with_interval(group.risk, write), write(group.expected_risk.value)
        row: list[str | Cell] = [title, _size(context, codes == code), risk, expected]
        row += [with_interval(own.rate(own.codes == action, PROB), percent) for action in range(len(actions))]
        for at in missable:
            of_label = own.take(own.y == at)
            rate = exact_rate(of_label.missed, of_label.design)
            over = at in limits and rate.lower > limits[at] and _surely_over(of_label, limits[at], len(titles))
            if over:
                violated[at].append(title)
            row.append(with_interval(rate, percent, "caution" if over else None))
        rows.append(row)
        risks.append((title, group.risk))
    for at, where in violated.items():
        of = f" of {name(outcome.labels[at])}" if len(limits) > 1 else ""
        text = f"Where {name(column)} is {joined(where)}, the miss rate{of} is above {stated(limits[at])}."
        section.concerns.append(
            Concern(
                "caution",
                "group promise",
                f"{text} The promise covers all rows together, not each group.",
                (column, str(at)),
            )
        )
    note = (
        "Groups can differ in their true labels as well as in how they are treated. Small groups have wide intervals."
    )
    section.blocks.append(Table("Each group", header, rows, note))
    section.blocks += calibration
    if not np.isnan(overall := context.evaluation.risk.value):
        chart = interval_chart(risks, unit.lower(), stressed=len(risks), mark=overall, percent=context.counts_errors)
        section.blocks.append(Picture(f"{unit} by group", chart, "The dotted line is all rows together."))
    return section


def _surely_over(outcome: Outcome, limit: float, n_groups: int) -> bool:
    """Of many groups that each miss exactly the limit, some look worse by chance, so they share one interval's tail."""
    return outcome.rate(outcome.missed, 1 - (1 - PROB) / n_groups).lower > limit


def _grouping(cells: pd.Series, count: np.ndarray | None = None) -> tuple[list[str], np.ndarray]:
    """The groups' names and each row's position among them. A measurement is cut into bands; rare values are pooled.

    `count` is what each row counts for, if not 1.
    """
    codes, seen = pd.factorize(cells, sort=isinstance(cells.dtype, pd.CategoricalDtype))
    if types.is_any_real_numeric_dtype(cells) and len(seen) > _MOST_VALUES:
        values = cells.to_numpy(dtype=float, na_value=np.nan)
        cuts = np.unique(np.nanquantile(values, np.arange(1, _BANDS) / _BANDS, method="inverted_cdf", weights=count))
        edges = [f"{cut:,.6g}" if abs(cut) < 1e5 else f"{cut:,.0f}" for cut in cuts]
        titles = [f"up to {edges[0]}", *(f"over {low} to {high}" for low, high in pairwise(edges)), f"over {edges[-1]}"]
        codes = np.where(codes < 0, -1, np.searchsorted(cuts, values))
    else:
        kept = np.sort(np.argsort(-np.bincount(codes + 1, count)[1:].round(9), kind="stable")[:MOST_LISTED])
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            kept = kept[np.argsort(positions_of(seen[kept], in_order(seen[kept])))]
        titles = [*map(name, seen[kept]), f"({len(seen) - len(kept):,} others)"]
        slots = np.full(len(seen) + 1, len(kept))
        slots[kept], slots[-1] = np.arange(len(kept)), -1
        codes = slots[codes]
    used, codes = np.unique(np.where(codes < 0, len(titles), codes), return_inverse=True)
    return [[*titles, "(missing)"][at] for at in used], codes
