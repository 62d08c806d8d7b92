"""Posterior predictive checks: do tables simulated from the model look like the real one?"""

from dataclasses import dataclass

import numpy as np

from ...data import Column, Rows
from ...errors import UnsupportedError
from ...fitting import affordable_draws
from ...wording import counted, cut_short, joined, name, percent, short
from ..blocks import Cell, Concern, Paragraph, Picture, Section, Table
from ..charts import replicate_chart
from ..context import ReportContext

_REPLICATES = 100
_MOST_CELLS = 10_000_000
_FINE_BINS = 50
_DRAWN_BINS = 20
#: A feature fails when it is further off than a typical simulated table by this much, outright and in their standard
#: deviations. The second is high because many features are checked.
_SURE_EXCESS = 4.5
_LARGE_EXCESS = 0.05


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
    posterior, rng = context.fit._record.posterior, np.random.default_rng(context.seed)
    if not posterior.n_draws:
        return [posterior.simulate(rows.y, rng) for _ in range(_REPLICATES)]
    return [
        posterior.replicate(rows, rng, int(draw))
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
