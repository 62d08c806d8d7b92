"""Rows with missing cells, and rows unlike any label."""

import numpy as np

from ...decisions import exact_rate
from ...densities import ReadsCells
from ...errors import UnsupportedError
from ...evaluation import Evaluation
from ...wording import counted, cut_short, joined, name, percent, stated
from ..blocks import Cell, Concern, Paragraph, Section, Table, with_interval
from ..context import ENOUGH_ROWS, PROB, ReportContext

#: The typicality below which a row is counted, and a budget for the rows that are looked at.
_ATYPICAL = 0.01
_MOST_ROWS = 5000
#: Typicality by simulation scores each label's reference rows under every label, for each pattern of missing cells.
_MOST_LABELS = 30
_REFERENCE_ROWS = 1000


def unusual(context: ReportContext) -> Section:
    section = Section("Missing and atypical rows")
    if impossible := context.rows_in(~context.outcome.possible):
        text = f"No label could have produced {counted(impossible)}. Such a row has no probabilities."
        section.concerns.append(Concern("caution", "impossible rows", text))
        section.blocks.append(Paragraph(text, "caution"))
    missing = _missing_cells(context, section)
    atypical = _atypical_rows(context, section)
    section.blocks += [*missing, *atypical]
    return section


def _missing_cells(context: ReportContext, section: Section) -> list[Table]:
    incomplete, counts, shares = np.zeros(len(context), dtype=bool), {}, {}
    for column, cells in zip(context.rows.layout.columns, context.rows.values.T, strict=True):
        if column.role != "context" and (missing := np.isnan(cells)).any():
            incomplete |= missing
            counts[column.name] = context.rows_in(missing)
            shares[column.name] = context.share_of(missing)
    if not counts:
        section.blocks.append(Paragraph("No judged row has a missing cell."))
        return []
    text = (
        f"There is a missing cell, or a value outside a column's levels, in {counted(context.rows_in(incomplete))} "
        f"({percent(context.share_of(incomplete))})."
    )
    if isinstance(context.record.posterior, ReadsCells):
        text += " The classifier gets such cells as they are."
    else:
        text += " Such cells are integrated out, never filled in."
    if evidence := [name(column) for column in _informative(context) if column in counts]:
        text += f" In {joined(evidence, 12)}, that a cell is missing is itself evidence about the label."
    section.blocks.append(Paragraph(text))
    worst = sorted(counts, key=lambda column: -counts[column])[:10]
    by_column = [[name(column), f"{counts[column]:,}", percent(shares[column])] for column in worst]
    write, unit = context.loss_unit
    by_kind: list[list[str | Cell]] = [
        [kind, f"{context.rows_in(rows):,}", with_interval(Evaluation(context.outcome.take(rows), PROB).risk, write)]
        for kind, rows in (("Complete", ~incomplete), ("Incomplete", incomplete))
        if rows.any()
    ]
    note = cut_short(len(worst), len(counts), "columns", "worst")
    return [
        Table("Missing cells", ["Column", "Rows", "Share"], by_column, note),
        Table("What missing cells cost", ["", "Rows", unit], by_kind),
    ]


def _informative(context: ReportContext) -> list[str]:
    """The columns whose gaps the fit learned from. One that had none in training says nothing by a gap."""
    record = context.record
    return [] if record.gaps is None else [record.layout.names[table.column] for table in record.gaps.tables]


def _atypical_rows(context: ReportContext, section: Section) -> list[Table]:
    outcome = context.outcome
    if len(outcome.labels) > _MOST_LABELS:
        section.blocks.append(Paragraph(f"Atypical rows are not looked for with more than {_MOST_LABELS} labels."))
        return []
    parts = context.parts(_affordable_sample(context))
    try:
        typicality = np.concatenate([part.prediction.typicality.values for part in parts])
    except UnsupportedError:
        return []
    positions, atypical = np.concatenate([part.positions for part in parts]), typicality < _ATYPICAL
    rate, among = exact_rate(atypical, outcome.design.take(positions)), context.among(positions)
    text = (
        f"Rows unlike every label (typicality below {_ATYPICAL}) make up {percent(rate.value)} of {among}. "
        f"If the model were right, they would be at most about {stated(_ATYPICAL)}."
    )
    # Of few rows, the share says something only if it is far too high.
    if context.rows_in(positions) >= ENOUGH_ROWS or rate.lower > 3 * _ATYPICAL:
        section.blocks.append(Paragraph(text))
    if rate.lower <= 3 * _ATYPICAL:
        if rate.lower <= _ATYPICAL and min(context.worth, context.rows_in(positions)) >= ENOUGH_ROWS:
            section.passed.append("no more rows are atypical than the model expects")
    elif not context.faulty_features:  # A sentinel or a counter makes rows atypical, and is named for what it is.
        text += " The rows may have changed, or the model's tails are too light."
        section.concerns.append(Concern("caution", "tails", text, if_harmful=not context.rests_on_density))
    of_entry = dict(zip(positions, typicality, strict=True))
    rows: list[list[str | Cell]] = [
        [*context.described(at), f"{of_entry[at]:.4f}" if of_entry[at] >= 1e-4 else "<0.0001"]
        for at in context.first_distinct(positions[np.argsort(typicality, kind="stable")[: atypical.sum()]], 5)
    ]
    header = [context.row_heading, context.label_heading, "Action" if context.acts else "Most probable", "Typicality"]
    return [Table("The least typical rows", header, rows, wordy=(1, 2))] if rows else []


def _affordable_sample(context: ReportContext) -> np.ndarray:
    """Random rows, up to the one that brings a pattern of missing cells too many."""
    positions = context.sample(np.clip(context.affordable_rows / 4, 200, _MOST_ROWS))
    cost = _REFERENCE_ROWS * len(context.fit.labels) ** 2 * len(context.folds)
    most_patterns = max(8, 4 * context.affordable_rows // cost)
    patterns = np.packbits(np.isnan(context.rows.values[positions]), axis=1)
    first_seen = np.sort(np.unique(patterns, axis=0, return_index=True)[1])
    return positions[: first_seen[most_patterns]] if len(first_seen) > most_patterns else positions
