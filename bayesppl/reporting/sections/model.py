"""What the model is, and whether its sampling can be trusted."""

from typing import Any

import numpy as np
import pandas as pd

from ... import plot
from ...fitting import LEAST_ESS, MOST_R_HAT, Diagnostics, has_sampler_checks, record_of, sampler_figures, verdict_of
from ...wording import UNKNOWN, amount, cut_short, joined, name, short
from ..blocks import MOST_LISTED, Cell, Concern, Facts, Paragraph, Picture, Section, Table
from ..charts import drawing
from ..context import ReportContext

#: What fits on the page: rows of ArviZ's summary, and nodes of a network.
_MOST_PARAMETERS = 8
_MOST_NODES = 40


def model(context: ReportContext) -> Section:
    fit, section = context.fit, Section("The model and its diagnostics")
    record, diagnostics, details = record_of(fit), fit.diagnostics, fit.details
    facts = [("Density", short(repr(record.density), 300)), (f"Features ({len(fit.features):,})", _names(fit.features))]
    facts += [("Covariates", _names(fit.covariates))] if fit.covariates else []
    facts += [
        (key.replace("_", " ").capitalize(), _shown(value)) for key, value in details.items() if np.isscalar(value)
    ]
    if record.posterior.n_draws > 1:
        facts.append(("Posterior draws", "{:,} chains of {:,}".format(*record.posterior.draw_shape or ())))
    section.blocks += [Facts(facts + _sampler_facts(diagnostics))]
    if (
        diagnostics.ok
        and record.options.sampler == "given"
        and diagnostics.sampled
        and not has_sampler_checks(diagnostics)
    ):
        section.blocks.append(Paragraph(verdict_of(diagnostics), "caution"))
        section.concerns.append(Concern("caution", "sampling", verdict_of(diagnostics)))
    elif diagnostics.ok:
        section.blocks.append(Paragraph(verdict_of(diagnostics), "good" if diagnostics.sampled else None))
        section.passed += ["the sampling passed ArviZ's checks"] if diagnostics.sampled else []
    else:
        text = " ".join([verdict_of(diagnostics), *diagnostics.problems[:MOST_LISTED]])
        section.blocks.append(Paragraph(text, "alarm"))
        section.concerns.append(Concern("alarm", "sampling", text))
    if unsound := [fold.fit.diagnostics for fold in context.outcome.folds if not fold.fit.diagnostics.ok]:
        text = f"The sampling had problems in {len(unsound)} of {len(context.folds)} folds. {unsound[0].problems[0]}"
        section.concerns.append(Concern("caution", "sampling", text))
    if diagnostics.sampled:
        section.blocks.append(_convergence(diagnostics.summary))
    section.blocks += [_detail_table(key, value) for key, value in details.items() if isinstance(value, pd.DataFrame)]
    if len(details.get("edges", ())) and len(fit.features) <= _MOST_NODES:
        chart = drawing(lambda ax: plot.network(fit, ax=ax), (9.4, np.clip(0.22 * len(fit.features), 3, 7)))
        section.blocks.append(Picture("The network", chart, "Each arrow runs from a parent to its child.", wide=True))
    return section


def _names(columns: tuple[str, ...]) -> str:
    return joined([name(column) for column in columns], 30)


def _shown(value: Any) -> str:
    return amount(value) if isinstance(value, float) else name(value)


def _sampler_facts(diagnostics: Diagnostics) -> list[tuple[str, str]]:
    if not has_sampler_checks(diagnostics):
        return []
    divergences, bfmi = sampler_figures(diagnostics)
    return [("Divergences", f"{divergences:,}"), ("Lowest BFMI", amount(bfmi))]


def _convergence(summary: pd.DataFrame) -> Table:
    least_ess = summary[["ess_bulk", "ess_tail"]].min(axis=1)
    ranked = summary.assign(bad=summary["r_hat"] > MOST_R_HAT, ess=-least_ess).sort_values(
        ["bad", "ess"], ascending=False
    )
    rows: list[list[str | Cell]] = [
        [
            name(parameter),
            amount(row["mean"]),
            amount(row["sd"]),
            *(_checked(row[ess], ",.0f", row[ess] < LEAST_ESS) for ess in ("ess_bulk", "ess_tail")),
            _checked(row["r_hat"], ".3f", row["bad"]),
        ]
        for parameter, row in ranked.head(_MOST_PARAMETERS).iterrows()
    ]
    note = cut_short(len(rows), len(summary), "parameters", "worst sampled")
    note += f"R-hat should be at most {MOST_R_HAT}, and each effective sample size (ESS) at least {LEAST_ESS}."
    return Table("ArviZ summary", ["Parameter", "Mean", "SD", "Bulk ESS", "Tail ESS", "R-hat"], rows, note)


def _checked(value: float, form: str, bad: bool) -> Cell:
    return Cell(UNKNOWN if np.isnan(value) else format(value, form), tone="alarm" if bad else None)


def _detail_table(key: str, table: pd.DataFrame) -> Table:
    shown = table.reset_index(drop=isinstance(table.index, pd.RangeIndex)).head(MOST_LISTED).iloc[:, :8]
    rows = [[_shown(cell) for cell in row] for row in shown.itertuples(index=False)]
    header = ["" if title == "index" else name(title).replace("_", " ").capitalize() for title in shown.columns]
    return Table(key.capitalize(), header, rows, cut_short(len(rows), len(table), key))
