"""Whether the model's simulated tables look like the real one, in the bulk of each feature and in its tails."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ...data import FEW_NUMBERS, Column, Design, Rows, intraclass_correlation, subject_and_label
from ...densities import Simulates, replicate, require
from ...errors import UnsupportedError
from ...fitting import FitRecord, affordable_draws, independent_training_rows
from ...wording import UNKNOWN, counted, cut_short, joined, name, percent, short
from ..blocks import Cell, Concern, Paragraph, Picture, Section, Table
from ..charts import replicate_chart
from ..context import ENOUGH_ROWS, ReportContext

#: The simulated tables, a budget for all their cells, and the bins that are compared and that are drawn.
_REPLICATES = 100
_MOST_CELLS = 10_000_000
_FINE_BINS = 50
_DRAWN_BINS = 20
#: A figure fails when it exceeds the simulated tables' median by so many of their standard deviations, which is high
#: because many features are checked, and also by a margin that matters.
_SURE_EXCESS = 4.5
#: That margin for the gap, and as factors for the tails. Student's t passes the kurtosis's with 5 degrees of freedom
#: or fewer, and a normal density that was fitted to a t with 3 passes the variance's.
_LARGE_GAP = 0.05
_HEAVY_TAILS = 5 / 4
_TOO_WIDE = 5 / 3
#: A normal score is capped where the training rows of its label end, since a fit may know nothing beyond, but within
#: these bounds: the lower keeps tails visible in a small table, and the upper keeps one wild cell from deciding.
_SCORE_CAPS = (2.5, 3.5)
#: Fewer subjects cannot show how much subjects differ, and so what chance allows.
_FEWEST_SUBJECTS = 10


class _Tails(NamedTuple):
    """Of each table's normal scores under the model, which makes them comparable whatever the family."""

    kurtosis: np.ndarray
    #: About 0, and not about their mean.
    variance: np.ndarray

    @property
    def heavy(self) -> bool:
        """The real rows reach further out than the model allows."""
        return _stands_out(np.log(self.kurtosis), np.log(_HEAVY_TAILS))

    @property
    def empty(self) -> bool:
        """The model reaches far out where the real rows do not."""
        return _stands_out(-np.log(self.variance), np.log(_TOO_WIDE))


@dataclass(frozen=True, eq=False)
class _Check:
    column: Column
    #: The real cells and then each replicate's, as (table, row), leaving out rows where the real cell is missing.
    cells: np.ndarray
    #: Each row's share of a table.
    weight: np.ndarray
    #: How far each of those tables lies from the replicates' average.
    gaps: np.ndarray
    #: None for a column of levels, or of too few values to have tails.
    tails: _Tails | None

    @property
    def excess(self) -> float:
        return float(self.gaps[0] - np.median(self.gaps[1:]))

    @property
    def out_of_place(self) -> bool:
        return _stands_out(self.gaps, _LARGE_GAP)

    @property
    def wrong_tails(self) -> bool:
        return self.tails is not None and (self.tails.heavy or self.tails.empty)

    @property
    def failed(self) -> bool:
        return self.out_of_place or self.wrong_tails

    def widened(self, factor: float) -> Self:
        """With the simulated tables so many times as far from the model."""
        by_table = np.append(1.0, np.full(len(self.gaps) - 1, factor))
        tails = self.tails and _Tails(*(np.median(own[1:]) ** (1 - by_table) * own**by_table for own in self.tails))
        return replace(self, gaps=self.gaps * by_table, tails=tails)


def _stands_out(figures: np.ndarray, margin: float) -> bool:
    """Whether the real table's figure, which is the first, is surely and largely above the replicates'."""
    return bool(figures[0] - np.median(figures[1:]) > max(margin, _SURE_EXCESS * figures[1:].std()))


def predictive(context: ReportContext) -> Section:
    section, layout = Section("Posterior predictive checks"), context.rows.layout
    rows = context.observations(np.clip(_MOST_CELLS / (_REPLICATES * len(layout.columns)), 50, 1000))
    if rows.design.units is not None and len(np.unique(rows.design.units)) < _FEWEST_SUBJECTS:
        return section
    rng, slack = np.random.default_rng(context.seed), _slack(context, rows)
    try:
        tables = np.stack([rows.values, *_replicates(context, rows, rng)])
    except UnsupportedError:
        return section
    caps = _score_caps(context.record)
    checks = [
        _check(column, tables[:, present, at], rows.y[present], rows.design.take(present), caps, rng).widened(slack)
        for at, column in enumerate(layout.columns)
        if column.role == "feature" and (present := ~np.isnan(tables[:, :, at]).any(axis=0)).any()
    ]
    if not checks:
        return section
    checks.sort(key=lambda check: (not check.failed, -check.excess))
    finding = _finding(checks, len(checks)) or "No feature stands clearly apart from them."
    _conclude(context, section, checks)
    note = (
        f"{cut_short(min(8, len(checks)), len(checks), 'features', 'worst')}"
        f"{context.sample_note(rows.times_seen.sum())}"
        "The gap is the share of rows out of place, within each label. Tail weight is the kurtosis of their normal "
        "scores under the model, a little under 3 if it is right. 95% of simulated tables stay below the figures by "
        "chance. This checks single features, not how they depend on each other."
    )
    kept = "their labels" + ("" if rows.design.units is None else ", and how alike the rows that belong together are")
    header = ["Feature", "Gap", "By chance", "Tail weight", "By chance"]
    section.blocks += [
        Paragraph(f"The model simulated these rows {_REPLICATES} times, keeping {kept}. {finding}"),
        Table("Gap between real and simulated rows", header, [_line(check) for check in checks[:8]], note),
        *(_picture(check) for check in checks[:3]),
    ]
    return section


def _slack(context: ReportContext, rows: Rows) -> float:
    """How much further new rows lie from a sound fit by chance than its own simulations do.

    The gap's variance is the judged rows' plus the fit's. A plug-in estimate leaves out the second, and a posterior
    that counted copies or weights as evidence understates it.
    """
    record, units = context.record, rows.design.units
    if context.cross_validated or not record.n_rows or (record.posterior.n_draws and record.n_subjects is not None):
        return 1.0
    count = rows.design.headcount(len(rows))
    of_rows = np.square(count if units is None else np.bincount(units, count)).sum() / count.sum() ** 2
    admitted = 1 / record.n_rows if record.posterior.n_draws else 0.0
    return float(np.sqrt((of_rows + 1 / independent_training_rows(record)) / (of_rows + admitted)))


def _score_caps(record: FitRecord) -> np.ndarray:
    if not record.n_rows:
        return np.full(record.layout.n_labels, _SCORE_CAPS[1])
    sizes = independent_training_rows(record) * record.label_counts / record.label_counts.sum()
    return np.clip(-special.ndtri(1 / (sizes + 1)), *_SCORE_CAPS)


def _conclude(context: ReportContext, section: Section, checks: list[_Check]) -> None:
    # A sentinel or a counter is a misfit too, but the verdict names it for what it is.
    unexplained = [check for check in checks if check.column.name not in context.faulty_features]
    if finding := _finding(unexplained, len(checks)):
        harm = "The realised figures stand, but those that come from the model alone may be off."
        fault = "tails" if any(check.wrong_tails for check in unexplained) else "misfit"
        section.concerns.append(Concern("caution", fault, f"{finding} {harm}"))
    elif context.worth >= ENOUGH_ROWS and not any(check.failed for check in checks):
        tails = ", also in its tails" if any(check.tails for check in checks) else ""
        section.passed.append(f"the model reproduces each feature{tails}")


def _finding(checks: list[_Check], n_features: int) -> str:
    def names(chosen: list[_Check]) -> str:
        return joined([name(check.column.name) for check in chosen], 4)

    if not (failed := [check for check in checks if check.failed]):
        return ""
    text = f"The model does not reproduce {names(failed)} ({len(failed):,} of {counted(n_features, 'feature')})."
    if heavy := [check for check in failed if check.tails and check.tails.heavy]:
        text += (
            f" Its tails are too light for {names(heavy)}: real rows lie where it has next to none, and it is too "
            "sure of their labels. Try StudentT or Auto, or transform the column."
        )
    if empty := [check for check in failed if check.tails and check.tails.empty and not check.tails.heavy]:
        text += f" Its tails reach too far for {names(empty)}, as they do when a few training rows lay far out."
    return text


def _line(check: _Check) -> list[str | Cell]:
    line: list[str | Cell] = [
        name(check.column.name),
        Cell(percent(check.gaps[0]), tone="caution" if check.out_of_place else None),
        percent(np.quantile(check.gaps[1:], 0.95)),
    ]
    if check.tails is None:
        return [*line, UNKNOWN, UNKNOWN]
    kurtosis = check.tails.kurtosis
    real = Cell(f"{kurtosis[0]:.1f}", tone="caution" if check.tails.heavy else None)
    return [*line, real, f"{np.quantile(kurtosis[1:], 0.95):.1f}"]


def _replicates(context: ReportContext, rows: Rows, rng: np.random.Generator) -> list[np.ndarray]:
    posterior = context.record.posterior
    if not posterior.n_draws:
        return [require(posterior, Simulates).simulate(rows.y, rng) for _ in range(_REPLICATES)]
    return [
        replicate(posterior, rows, rng, int(draw))
        for draw in np.resize(affordable_draws(posterior, _REPLICATES), _REPLICATES)
    ]


def _check(
    column: Column, cells: np.ndarray, y: np.ndarray, design: Design, caps: np.ndarray, rng: np.random.Generator
) -> _Check:
    if _whole(cells):  # A smooth density is not at fault for missing the whole numbers.
        cells = np.round(cells)
    if design.units is not None:
        cells = _as_alike_as_the_real(column, cells, y, design, rng)
    labels, y = np.unique_inverse(y)
    weight = design.headcount(len(y))
    weight = weight / weight.sum()
    has_tails = not column.categorical and len(np.unique(cells[:10])) > FEW_NUMBERS
    tails = _tails(cells, y, weight, caps[labels]) if has_tails else None
    return _Check(column, cells, weight, _gaps(column, cells, y, weight), tails)


def _as_alike_as_the_real(
    column: Column, cells: np.ndarray, y: np.ndarray, design: Design, rng: np.random.Generator
) -> np.ndarray:
    """The model simulates independent rows, whose tables would vary less than those of real subjects do.

    So each simulated cell is, with chance √ρ, one that its subject's rows share. Two rows then correlate by ρ, which is
    the real column's, and each is still a draw from the model.
    """
    assert design.units is not None
    correlation = intraclass_correlation(cells[0], y, Design(design.units), categorical=column.categorical)
    together = subject_and_label(design.units, y)
    shared = np.unique(together, return_index=True)[1][together]
    shares = rng.random(cells[1:].shape) < np.sqrt(np.nan_to_num(correlation, nan=1.0))
    return np.vstack([cells[:1], np.where(shares, cells[1:, shared], cells[1:])])


def _gaps(column: Column, cells: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The total variation distance for levels and Kolmogorov's for numbers, averaged over the labels."""
    if column.categorical:
        bins = np.unique_inverse(cells).inverse_indices
    else:
        bins = np.searchsorted(
            np.unique(np.quantile(cells[:10], np.linspace(0, 1, _FINE_BINS), method="nearest")), cells
        )
    n_bins = int(bins.max()) + 1
    shares = _shares(y * n_bins + bins, weight, (int(y.max()) + 1) * n_bins).reshape(len(cells), -1, n_bins)
    # Each table is compared with the others' average, so that under the model the real one is like any other.
    apart = (shares - shares.mean(axis=0)) * len(cells) / (len(cells) - 1)
    gaps = np.abs(apart).sum(axis=2) / 2 if column.categorical else np.abs(apart.cumsum(axis=2)).max(axis=2)
    return gaps.sum(axis=1)


def _tails(cells: np.ndarray, y: np.ndarray, weight: np.ndarray, caps: np.ndarray) -> _Tails:
    """A cell's score is its rank among the simulated cells of its label, up to that label's cap."""
    scores = np.empty(cells.shape)
    for label in range(y.max() + 1):
        own = cells[:, y == label]
        rank = np.unique_inverse(own).inverse_indices
        counts = np.bincount(rank[1:].ravel(), minlength=rank.max() + 1)
        scores[:, y == label] = special.ndtri((counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1))[rank]
    squares = np.square(np.minimum(np.abs(scores), caps[y])) + 1e-12
    variance = squares @ weight
    return _Tails(squares**2 @ weight / variance**2, variance)


def _whole(cells: np.ndarray) -> bool:
    return bool((cells[0] == np.round(cells[0])).all())


def _shares(bins: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    return np.array([np.bincount(table, weight, n_bins) for table in bins])


def _picture(check: _Check) -> Picture:
    column, cells, levels, note = check.column, check.cells, None, ""
    if column.levels is not None:
        shares = _shares(cells.astype(np.int64), check.weight, column.n_levels)
        shown = np.sort(np.argsort(-shares[0], kind="stable")[:_DRAWN_BINS])
        shares, edges, levels = shares[:, shown], np.arange(len(shown) + 1) - 0.5, [column.levels[at] for at in shown]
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
        shares = np.array([np.histogram(table, edges, weights=check.weight)[0] for table in cells])
    chart = replicate_chart(short(column.name, 50), edges, shares, levels)
    return Picture(f"{name(column.name)}, all labels together", chart, note)
