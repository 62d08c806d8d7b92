"""The real rows beside the model's replicates of them, and where they differ beyond chance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from ..data import Column, Design, subject_and_label, with_correlation
from ..densities import KeepsCovariates, Posterior, Simulates, replicate, require
from .sample import Sample

REPLICATES = 100
#: Budgets of time: the columns that are checked singly and in pairs, and the commonest levels of each in pairs.
MOST_COLUMNS = 200
MOST_PAIRED = 50
_MOST_LEVELS = 6
#: Normal scores go by rank up to here, and on in a straight line to the second. The model has 1% of cells beyond.
_TAIL = float(special.ndtri(0.995))
_FARTHEST = 8.0
#: The least standard error granted to a correlation, so that a prior's slight pull on a strong one is no finding.
_CORRELATION_SLACK = 0.02


@dataclass(frozen=True, eq=False)
class Replicated:
    """One column of every table."""

    column: Column
    #: As (table, row): the real cells, and then each replicate's. Rows whose real cell is missing are left out.
    cells: np.ndarray
    present: np.ndarray
    sample: Sample

    @cached_property
    def y(self) -> np.ndarray:
        return self.sample.y[self.present]

    @cached_property
    def weight(self) -> np.ndarray:
        return self.sample.weight[self.present]

    @cached_property
    def step(self) -> float:
        """The grid that the real cells were recorded on, or 0."""
        if (self.cells == np.round(self.cells)).all():
            return 1.0
        gaps = np.diff(np.unique(self.cells[0]))
        if not 0 < len(gaps) < len(self.y) - 1:
            return 0.0
        multiples = gaps / gaps.min()
        on_grid = np.allclose(multiples, np.round(multiples), rtol=0, atol=0.01)
        return float(gaps.sum() / np.round(multiples).sum()) if on_grid else 0.0

    @cached_property
    def recorded(self) -> np.ndarray:
        """The cells on that grid, since a smooth density is not at fault for missing it."""
        origin = self.cells[0, np.abs(self.cells[0]).argmin()]
        return origin + np.round((self.cells - origin) / self.step) * self.step if self.step else self.cells

    @cached_property
    def levels(self) -> np.ndarray:
        """The codes that occur, the commonest first."""
        codes, counts = np.unique(self.cells, return_counts=True)
        return codes[np.argsort(-counts, kind="stable")]

    @cached_property
    def _sorted(self) -> list[np.ndarray]:
        return [np.sort(self.recorded[1:, self.y == label], axis=None) for label in range(len(self.sample.labels))]

    @cached_property
    def scores(self) -> np.ndarray:
        """Each cell as a normal quantile of what the model expects of its label."""
        scores = np.empty(self.cells.shape)
        for label in np.unique(self.y):
            scores[:, self.y == label] = self.scores_under(label, self.recorded[:, self.y == label])
        return scores

    def scores_under(self, label: int, cells: np.ndarray) -> np.ndarray:
        if not len(model := self._sorted[label]):
            return np.zeros(cells.shape)
        knots = model[(special.ndtr([-_TAIL, 1 - _TAIL, _TAIL - 1, _TAIL]) * len(model)).astype(int)]
        inside = cells.clip(knots[0], knots[3])
        distinct, at = np.unique_inverse(inside)
        rank = (model.searchsorted(distinct) + model.searchsorted(distinct, "right")) / (2 * len(model))
        width = np.where(cells < inside, knots[1] - knots[0], knots[3] - knots[2])
        beyond = (cells - inside) / np.maximum(width, self.step or np.ptp(model) * 1e-9 or 1.0)
        return (special.ndtri(rank.clip(1e-9, 1 - 1e-9))[at] + beyond).clip(-_FARTHEST, _FARTHEST)

    def shape_terms(self) -> np.ndarray:
        """Bounded (term, table, row) functions of the cells, whose means together describe the column."""
        if self.column.categorical:
            return self.cells == self.levels[: 4 * _MOST_LEVELS, None, None]
        # Neyman's smooth test, with the tails and zero, which polynomials of the rank hardly see.
        polynomials = np.polynomial.legendre.legvander(2 * special.ndtr(self.scores) - 1, 4).transpose(2, 0, 1)[1:]
        return np.concatenate([polynomials, [np.abs(self.scores) > _TAIL, self.recorded == 0]])

    @cached_property
    def paired_levels(self) -> np.ndarray:
        """Those that stand for a categorical column in pairs. Of two levels, one says it all."""
        return np.sort(self.levels)[1:] if len(self.levels) == 2 else self.levels[:_MOST_LEVELS]

    def pair_terms(self) -> np.ndarray:
        """What correlates with other columns, as (term, table, row) over all rows. It is NaN for a missing cell."""
        own = self.cells == self.paired_levels[:, None, None] if self.column.categorical else self._rank_scores()[None]
        terms = np.full((*own.shape[:2], len(self.present)), np.nan)
        terms[..., self.present] = own
        return terms

    def _rank_scores(self) -> np.ndarray:
        """Within each table and label, so that a wrong shape does not make correlations erratic."""
        scores = np.empty(self.cells.shape)
        for label in np.unique(self.y):
            ranks = stats.rankdata(self.recorded[:, self.y == label], axis=1)
            scores[:, self.y == label] = special.ndtri(ranks / (ranks.shape[1] + 1))
        return scores


def replicated_columns(
    posterior: Posterior, sample: Sample, draws: np.ndarray, rng: np.random.Generator
) -> list[Replicated]:
    """The columns that the model reads, with those first in which it takes the labels to differ most."""
    rows = sample.rows
    if posterior.n_draws or isinstance(posterior, KeepsCovariates):
        made = [replicate(posterior, rows, rng, int(draw)) for draw in np.resize(draws, REPLICATES)]
    else:
        made = [require(posterior, Simulates).simulate(rows.y, rng) for _ in range(REPLICATES)]
    tables = np.stack([rows.values, *_as_alike_as_the_real(sample, made, rng)])
    columns = [
        Replicated(column, tables[:, present, at], present, sample)
        for at, column in enumerate(rows.layout.columns)
        if column.role != "context" and (present := np.isfinite(tables[:, :, at]).all(axis=0)).any()
    ]
    return columns if len(columns) <= MOST_PAIRED else sorted(columns, key=_separation, reverse=True)[:MOST_COLUMNS]


def _separation(column: Replicated) -> float:
    cells = column.cells[1:].mean(axis=0)
    means = np.bincount(column.y, cells)[column.y] / np.bincount(column.y)[column.y]
    return float(means.var() / (column.cells[1:].var() or 1.0))


def _as_alike_as_the_real(sample: Sample, tables: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """The model simulates independent rows, whose tables would vary less than those of real subjects do.

    So each simulated row is, with chance √ρ, one that its subject's rows share. Two rows then correlate by ρ, which is
    the largest among the real columns, and each is still a draw from the model.
    """
    if sample.rows.design.units is None:
        return tables
    correlation = with_correlation(replace(sample.rows, design=Design(sample.units))).design.correlation
    together = subject_and_label(sample.units, sample.y)
    shared = np.unique(together, return_index=True)[1][together]
    return [np.where(rng.random((len(sample), 1)) < np.sqrt(correlation), table[shared], table) for table in tables]


class Figures(NamedTuple):
    """Statistics of every table, as (table, label, ...). The last label is all of them together."""

    values: np.ndarray
    #: What one row can move them by. It keeps an event that no replicate had from looking infinitely rare.
    grain: np.ndarray

    @classmethod
    def pooling(cls, values: np.ndarray, sizes: np.ndarray, slack: float = 0.0) -> Self:
        """From those of each label, and its (label, ...) numbers of rows."""
        total = sizes.sum(axis=0, keepdims=True)
        pooled = (values * sizes).sum(axis=1, keepdims=True) / total.clip(min=1e-12)
        grain = np.hypot(1 / np.concatenate([sizes, total]).clip(min=1), slack)
        return cls(np.concatenate([values, pooled], axis=1), grain)

    @property
    def departures(self) -> np.ndarray:
        """From the replicates' mean, in their standard deviations."""
        return (self.values - self.values[1:].mean(axis=0)) / np.hypot(self.values[1:].std(axis=0), self.grain)


def shape_figures(column: Replicated) -> Figures:
    by_label = np.eye(len(column.sample.labels))[column.y] * column.weight[:, None]
    sizes = by_label.sum(axis=0)
    return Figures.pooling((column.shape_terms() @ by_label / sizes.clip(min=1e-12)).transpose(1, 2, 0), sizes[:, None])


def correlation_figures(terms: np.ndarray, sample: Sample) -> Figures:
    """The (term, term) correlations within labels. Indicators of rare levels are shrunk, or they would be erratic."""
    correlations, sizes = [], []
    for label in range(len(sample.labels)):
        own = terms[..., sample.y == label].swapaxes(0, 1)
        weight = sample.weight[sample.y == label] * ~np.isnan(own[0])
        own = np.nan_to_num(own)
        size = weight.sum(axis=1, keepdims=True).clip(min=1e-12)
        own = (own - (own * weight).sum(axis=2, keepdims=True) / size) * np.sqrt(weight)
        # Each pair is scaled over the rows that have both cells.
        squares = np.square(own) @ (weight > 0).T + 1
        correlations.append(own @ own.swapaxes(1, 2) / np.sqrt(squares * squares.swapaxes(1, 2)))
        sizes.append(weight @ (weight > 0).T)
    return Figures.pooling(np.stack(correlations, axis=1), np.array(sizes), _CORRELATION_SLACK)


def threshold(departures: list[np.ndarray], error_rate: float) -> float:
    """What the largest of all these exceeds in that share of sound tables (Westfall and Young).

    A Gumbel distribution, fitted to the replicates' largest, reaches rates that so few of them could not.
    """
    largest = np.max([np.abs(own[1:]).reshape(REPLICATES, -1).max(axis=1) for own in departures], axis=0)
    standard = stats.gumbel_r
    return float(largest.mean() + largest.std() * (standard.isf(error_rate) - standard.mean()) / standard.std())
