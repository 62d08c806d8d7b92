"""Rates by group."""

from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.api import types

from ...data import in_order, positions_of
from ...decisions import NeymanPearson
from ...wording import amount, joined, name, percent, stated
from ..blocks import MOST_LISTED, Cell, Concern, Picture, Section, Table, with_interval
from ..charts import interval_chart
from ..context import ReportContext
from .promise import exact_rate, verdict_on

_MOST_VALUES = 12
_BANDS = 5
_MOST_SHARES = 4


def groups(context: ReportContext, column: str) -> Section:
    section, outcome, rule = Section(f"Rates by {name(column)}"), context.outcome, context.rule._inner
    write, unit = (percent, "Error rate") if context.counts_errors else (amount, "Loss per row")
    actions = outcome.actions if len(outcome.actions) <= _MOST_SHARES else ()
    header = [name(column), "Rows", unit, "Expected", *(f"Action: {name(action)}" for action in actions)]
    # With two labels, each one's own error rate shows what a group's overall rate hides.
    missable = outcome.labels if len(outcome.labels) == 2 and (outcome.action_labels >= 0).sum() == 2 else ()
    header += [f"{name(label)} missed" for label in missable]
    rows, risks, violated = [], [], []
    titles, codes = _grouping(context.frame[column])
    for code, title in enumerate(titles):
        group = context.evaluation._subset(np.flatnonzero(codes == code))
        own = group._outcome
        row: list[str | Cell] = [
            title,
            f"{len(group):,}",
            with_interval(group.risk, write),
            write(group.expected_risk.value),
        ]
        row += [with_interval(group._rate(own.codes == action), percent) for action in range(len(actions))]
        for at in range(len(missable)):
            rate = exact_rate(own.assigned[own.y == at] == 1 - at)
            bounded = isinstance(rule, NeymanPearson) and rule._null_position(outcome.labels) == at
            over = bounded and verdict_on(rate, rule.alpha) == "violated"  # type: ignore[attr-defined]
            violated += [title] * over
            row.append(with_interval(rate, percent, "caution" if over else None))
        rows.append(row)
        risks.append((title, group.risk))
    if violated and isinstance(rule, NeymanPearson):
        text = f"Where {name(column)} is {joined(violated)}, the miss rate is above {stated(rule.alpha)}."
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
