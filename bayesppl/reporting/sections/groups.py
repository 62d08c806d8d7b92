"""How each group of a `by` column is treated, and how far the groups differ."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.api import types

from ...data import in_order, positions_of
from ...decisions import exact_rate
from ...evaluation import Evaluation, Outcome, gap_between, ratio_between
from ...results import Estimate
from ...wording import amount, joined, name, percent, stated
from ..blocks import MOST_LISTED, Cell, Concern, Picture, Section, Table, with_interval
from ..charts import interval_chart
from ..context import PROB, ReportContext
from .group_calibration import check_groups
from .rates import size_cell

#: A numeric column of over `_MOST_VALUES` values is cut into `_BANDS` bands. Up to `_MOST_SHARES` actions get a share.
_MOST_VALUES = 12
_BANDS = 5
_MOST_SHARES = 4


def groups(context: ReportContext, column: str) -> Section:
    section, outcome, every = Section(f"Rates by {name(column)}"), context.placed, context.every_row
    titles, codes_of_all = _grouping(context.cells_of(every).frame[column], every.count)
    of_position = np.zeros(len(context.table.whole.index), np.int64)
    of_position[every.positions] = codes_of_all
    codes = of_position[outcome.positions]
    calibration = check_groups(context, section, column, titles, codes)
    actions = outcome.actions if len(outcome.actions) <= _MOST_SHARES and outcome.sets is None else ()
    whole_groups = [every.take(codes_of_all == code) for code in range(len(titles))]
    shares = {
        f"Action: {name(action)}": [own.rate(own.codes == at, PROB) for own in whole_groups]
        for at, action in enumerate(actions)
    }
    sizes = [own.seen.sum() for own in whole_groups]
    if context.ranges is not None:
        rows: list[list[str | Cell]] = [
            [title, f"{sizes[at]:,.0f}", *(with_interval(each[at], percent) for each in shares.values())]
            for at, title in enumerate(titles)
        ]
        note = "Losses and error rates are left out, since the labels were selected, and not alike in each group."
        section.blocks.append(Table("Each group", [name(column), context.units, *shares], rows, note))
        section.blocks += _contrasts(column, titles, sizes, shares)
        return section

    write, unit = context.loss_unit
    each = [outcome.take(codes == code) for code in range(len(titles))]
    evaluations = [Evaluation(own, PROB) for own in each]
    misses, over = _miss_rates(context, section, column, titles, each)
    rows = [
        [
            title,
            size_cell(context, codes == at),
            with_interval(evaluations[at].risk, write),
            write(evaluations[at].expected_risk.value),
            *(with_interval(rates[at], percent) for rates in shares.values()),
            *(
                with_interval(rates[at], percent, "caution" if title in over[key] else None)
                for key, rates in misses.items()
            ),
        ]
        for at, title in enumerate(titles)
    ]
    note = (
        "Groups can differ in their true labels as well as in how they are treated. Small groups have wide intervals."
    )
    section.blocks.append(
        Table("Each group", [name(column), context.units, unit, "Expected", *shares, *misses], rows, note)
    )
    errors = {"Error rate": [own.error for own in evaluations]} if (outcome.assigned >= 0).any() else {}
    section.blocks += [*_contrasts(column, titles, sizes, shares | errors | misses), *calibration]
    if not np.isnan(overall := context.evaluation.risk.value):
        risks = [(title, own.risk) for title, own in zip(titles, evaluations, strict=True)]
        chart = interval_chart(risks, unit.lower(), stressed=len(risks), mark=overall, percent=context.counts_errors)
        section.blocks.append(Picture(f"{unit} by group", chart, "The dotted line is all rows together."))
    return section


def _miss_rates(
    context: ReportContext, section: Section, column: str, titles: Sequence[str], each: Sequence[Outcome]
) -> tuple[dict[str, list[Estimate]], dict[str, list[str]]]:
    """Under each heading, the groups' rates, and the groups that are surely over a bound."""
    outcome, stated_limits = context.outcome, context.fold_policy.miss_limits
    limits = dict(zip(positions_of(stated_limits, outcome.labels), stated_limits.values(), strict=True))
    # With two labels, each one's own error rate shows what a group's overall rate hides. So does a bounded label's.
    of_two = len(outcome.labels) == 2 and None not in map(outcome.action_for, (0, 1))
    rates, over = defaultdict(list), defaultdict(list)
    for at in [0, 1] if of_two else sorted(limits)[:_MOST_SHARES]:
        label, action = name(outcome.labels[at]), outcome.action_for(at)
        named, heading = True, f"{label} missed"
        if action is not None and at not in outcome.action_labels:
            named, heading = False, f"{label} not given {name(outcome.actions[action])}"
        for title, group in zip(titles, each, strict=True):
            own = group.take(group.y == at)
            missed = own.missed if named else (own.codes != action) & (own.reasons == 0)
            exact = own.stands_for is None and own.unmixing is None
            rate = exact_rate(missed, own.design) if exact else own.rate(missed, PROB)
            rates[heading].append(rate)
            if at in limits and rate.lower > limits[at] and _surely_over(own, limits[at], len(titles)):
                over[heading].append(title)
        if over[heading]:
            of = f" of {label}" if len(limits) > 1 else ""
            text = (
                f"Where {name(column)} is {joined(over[heading])}, the miss rate{of} is above {stated(limits[at])}. "
                "The promise covers all rows together, not each group."
            )
            section.concerns.append(Concern("caution", "group promise", text, (column, str(at))))
    return rates, over


def _surely_over(outcome: Outcome, limit: float, n_groups: int) -> bool:
    """Of many groups that each miss exactly the limit, some look worse by chance, so they share one interval's tail."""
    return outcome.rate(outcome.missed, 1 - (1 - PROB) / n_groups).lower > limit


def _contrasts(
    column: str, titles: Sequence[str], sizes: Sequence[float], rates: dict[str, list[Estimate]]
) -> list[Table]:
    """Each group against the largest."""
    if len(titles) < 2 or not rates:
        return []
    base = int(np.argmax(sizes))
    header, largest = [name(column), *rates], f"{name(column)} {titles[base]}"
    kinds = (
        (
            f"Gaps from {largest}",
            gap_between,
            _points,
            "Each is the group's rate less that of the largest group, in points.",
        ),
        (f"Ratios to {largest}", ratio_between, amount, "Each is the group's rate over that of the largest group."),
    )
    return [
        Table(
            caption,
            header,
            [
                [title, *(with_interval(contrast(each[at], each[base]), write) for each in rates.values())]
                for at, title in enumerate(titles)
                if at != base
            ],
            f"{note} The intervals take the groups as independent, and hold one at a time.",
        )
        for caption, contrast, write, note in kinds
    ]


def _points(gap: float) -> str:
    return ("+" if gap > 0 else "") + percent(gap).removesuffix("%")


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
