"""What the model is, whether its sampling can be trusted, and whether its simulated tables look like the real one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ... import plot
from ...data import Column, Rows
from ...densities import Simulates, replicate, require
from ...errors import UnsupportedError
from ...fitting import LEAST_ESS, MOST_R_HAT, Diagnostics, affordable_draws, record_of, sampler_figures, verdict_of
from ...wording import UNKNOWN, amount, counted, cut_short, joined, name, percent, short
from ..blocks import MOST_LISTED, Cell, Concern, Facts, Paragraph, Picture, Section, Table
from ..charts import replicate_chart, svg_of
from ..context import ReportContext

#: What fits on the page: rows of ArviZ's summary, and nodes of a network.
_MOST_PARAMETERS = 8
_MOST_NODES = 40
#: The simulated tables, a budget for all their cells, and the bins that are compared and that are drawn.
_REPLICATES = 100
_MOST_CELLS = 10_000_000
_FINE_BINS = 50
_DRAWN_BINS = 20
#: A feature fails when its gap exceeds the simulated tables' median by `_SURE_EXCESS` of their standard deviations,
#: which is high because many features are checked, and by `_LARGE_EXCESS` outright.
_SURE_EXCESS = 4.5
_LARGE_EXCESS = 0.05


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
    if diagnostics.ok:
        section.blocks.append(Paragraph(verdict_of(diagnostics), "good" if diagnostics.sampled else None))
        section.passed += ["the sampling passed ArviZ's checks"] if diagnostics.sampled else []
    else:
        text = " ".join([verdict_of(diagnostics), *diagnostics.problems[:MOST_LISTED]])
        section.blocks.append(Paragraph(text, "alarm"))
        section.concerns.append(Concern("alarm", text))
    if unsound := [fold.fit.diagnostics for fold in context.outcome.folds if not fold.fit.diagnostics.ok]:
        text = f"The sampling had problems in {len(unsound)} of {len(context.folds)} folds. {unsound[0].problems[0]}"
        section.concerns.append(Concern("caution", text))
    if diagnostics.sampled:
        section.blocks.append(_convergence(diagnostics.summary))
    section.blocks += [_detail_table(key, value) for key, value in details.items() if isinstance(value, pd.DataFrame)]
    if len(details.get("edges", ())) and len(fit.features) <= _MOST_NODES:
        chart = svg_of(lambda ax: plot.network(fit, ax=ax), (9.4, np.clip(0.22 * len(fit.features), 3, 7)))
        section.blocks.append(Picture("The network", chart, "Each arrow runs from a parent to its child.", wide=True))
    return section


def _names(columns: tuple[str, ...]) -> str:
    return joined([name(column) for column in columns], 30)


def _shown(value: Any) -> str:
    return amount(value) if isinstance(value, float) else name(value)


def _sampler_facts(diagnostics: Diagnostics) -> list[tuple[str, str]]:
    if not diagnostics.sampled:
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


@dataclass(frozen=True, eq=False)
class _Check:
    column: Column
    #: The real cells and then each replicate's, as (table, row), leaving out rows where the real cell is missing.
    cells: np.ndarray
    #: How far each of those tables lies from the replicates' average.
    gaps: np.ndarray

    @property
    def excess(self) -> float:
        return float(self.gaps[0] - np.median(self.gaps[1:]))

    @property
    def failed(self) -> bool:
        return self.excess > max(_LARGE_EXCESS, _SURE_EXCESS * float(self.gaps[1:].std()))


def predictive(context: ReportContext) -> Section:
    section, layout = Section("Posterior predictive checks"), context.rows.layout
    rows = context.rows.take(context.sample(np.clip(_MOST_CELLS / (_REPLICATES * len(layout.columns)), 50, 1000)))
    try:
        tables = np.stack([rows.values, *_replicates(context, rows)])
    except UnsupportedError:
        return section
    checks = [
        _check(column, tables[:, present, at], rows.y[present])
        for at, column in enumerate(layout.columns)
        if column.role == "feature" and (present := ~np.isnan(tables[:, :, at]).any(axis=0)).any()
    ]
    if not checks:
        return section
    checks.sort(key=lambda check: (not check.failed, -check.excess))
    failed = [name(check.column.name) for check in checks if check.failed]
    finding = "No feature stands clearly apart from them."
    if failed:
        finding = (
            f"The model does not reproduce {joined(failed, 4)} ({len(failed):,} of {counted(len(checks), 'feature')})."
        )
        harm = "The realised figures stand, but those that come from the model alone may be off."
        section.concerns.append(Concern("caution", f"{finding} {harm}"))
    lines: list[list[str | Cell]] = [
        [
            name(check.column.name),
            Cell(percent(check.gaps[0]), tone="caution" if check.failed else None),
            percent(np.quantile(check.gaps[1:], 0.95)),
        ]
        for check in checks[:8]
    ]
    note = (
        f"{cut_short(len(lines), len(checks), 'features', 'worst')}{context.sample_note(len(rows))}"
        "The gap is the share of rows out of place, within each label; 95% of simulated tables stay below the last "
        "column. It checks single features, not how they depend on each other."
    )
    section.blocks += [
        Paragraph(f"The model simulated these rows {_REPLICATES} times, keeping their labels. {finding}"),
        Table("Gap between real and simulated rows", ["Feature", "Gap", "By chance"], lines, note),
        *(_picture(check) for check in checks[:3]),
    ]
    return section


def _replicates(context: ReportContext, rows: Rows) -> list[np.ndarray]:
    posterior, rng = context.record.posterior, np.random.default_rng(context.seed)
    if not posterior.n_draws:
        return [require(posterior, Simulates).simulate(rows.y, rng) for _ in range(_REPLICATES)]
    return [
        replicate(posterior, rows, rng, int(draw))
        for draw in np.resize(affordable_draws(posterior, _REPLICATES), _REPLICATES)
    ]


def _check(column: Column, cells: np.ndarray, y: np.ndarray) -> _Check:
    """The gap is the total variation distance for levels and Kolmogorov's for numbers, averaged over the labels."""
    if _whole(cells):  # A smooth density is not at fault for missing the whole numbers.
        cells = np.round(cells)
    if column.categorical:
        bins = np.unique_inverse(cells).inverse_indices
    else:
        bins = np.searchsorted(
            np.unique(np.quantile(cells[:10], np.linspace(0, 1, _FINE_BINS), method="nearest")), cells
        )
    y, n_bins = np.unique_inverse(y).inverse_indices, int(bins.max()) + 1
    counts = _counts(y * n_bins + bins, (int(y.max()) + 1) * n_bins).reshape(len(cells), -1, n_bins)
    # Each table is compared with the others' average, so that under the model the real one is like any other.
    apart = (counts - counts.mean(axis=0)) * len(cells) / (len(cells) - 1)
    gaps = np.abs(apart).sum(axis=2) / 2 if column.categorical else np.abs(apart.cumsum(axis=2)).max(axis=2)
    return _Check(column, cells, gaps.sum(axis=1) / len(y))


def _whole(cells: np.ndarray) -> bool:
    return bool((cells[0] == np.round(cells[0])).all())


def _counts(bins: np.ndarray, n_bins: int) -> np.ndarray:
    return np.array([np.bincount(table, minlength=n_bins) for table in bins])


def _picture(check: _Check) -> Picture:
    column, cells, levels, note = check.column, check.cells, None, ""
    if column.levels is not None:
        counts = _counts(cells.astype(np.int64), column.n_levels)
        shown = np.sort(np.argsort(-counts[0], kind="stable")[:_DRAWN_BINS])
        counts, edges, levels = counts[:, shown], np.arange(len(shown) + 1) - 0.5, [column.levels[at] for at in shown]
        note = cut_short(len(shown), column.n_levels, "levels", "commonest")
    else:
        ends = (
            np.quantile(cells[0], [0.005, 0.995], method="nearest"),
            np.quantile(cells, [0.01, 0.99], method="nearest"),
        )
        low, high = np.min(ends), np.max(ends)
        edges = (
            np.histogram_bin_edges([low, high], _DRAWN_BINS)
            if high - low > 1e-9 * abs(low)
            else low + np.array([-1, 1])
        )
        if _whole(cells):
            step = np.ceil((high - low + 1) / _DRAWN_BINS)
            edges = np.arange(low - 0.5, high + step, step)
        counts = np.array([np.histogram(table, edges)[0] for table in cells])
    chart = replicate_chart(short(column.name, 50), edges, counts / cells.shape[1], levels)
    return Picture(f"{name(column.name)}, all labels together", chart, note)
