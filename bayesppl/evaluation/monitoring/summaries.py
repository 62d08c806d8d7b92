"""The functions of a column whose means are compared with the reference's, and how a gap in them is put in words."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from ...wording import amount, name, percent
from .mixing import MeanGaps

#: The shares of the reference that lie below each cut.
_CUTS = (0.05, 0.25, 0.5, 0.75, 0.95)
#: The mean and the spread of the normal scores find most changes, so each gets this many indicators' part of the level.
_SCORE_WEIGHT = 5.0
#: Normal scores stop at this tail, so that a few far cells do not rule their mean.
_TAIL = 0.005
#: Single precision, which a trip through a file may have cost.
_ROUNDING = 1e-6
#: Rarer levels are counted together.
_MOST_LEVELS = 30
#: Normal scores that cut a column into bins, which are finer in the tails, where a rare label tends to lie.
_BIN_EDGES = np.arange(-2.25, 2.3, 0.5)
#: A gap of so many standard errors is worth naming, once its column has been found to differ.
_PLAIN = 3.0
#: The code of a level that the fit does not know.
NEW_LEVEL = -1.0


@dataclass(frozen=True, eq=False)
class NumberSummary:
    """Its functions: missing, above each cut, below and above the reference's range, the normal score, its square."""

    knots: np.ndarray
    scores: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, weight: np.ndarray) -> Self:
        if not (present := ~np.isnan(cells)).any():
            return cls(np.zeros(1), np.zeros(1), np.empty(0))
        knots, rank = np.unique_inverse(cells[present])
        mass = np.bincount(rank, weight[present]) / weight[present].sum()
        scores = special.ndtri((mass.cumsum() - mass / 2).clip(_TAIL, 1 - _TAIL))
        # A cut lies between two values, so that rounding cannot move a heap of equal cells across it.
        before = np.searchsorted(mass.cumsum(), np.array(_CUTS) - 1e-9).clip(max=len(knots) - 2)
        before = np.unique(before[before >= 0])
        return cls(knots, scores, knots[before] / 2 + knots[before + 1] / 2)

    @property
    def weights(self) -> np.ndarray:
        return np.append(np.ones(len(self.cuts) + 3), [_SCORE_WEIGHT] * 2)

    @property
    def n_bins(self) -> int:
        return len(_BIN_EDGES) + 2

    def bins(self, cells: np.ndarray) -> np.ndarray:
        """A missing cell has the last, since NaN sorts last."""
        return self._edges.searchsorted(cells) + np.isnan(cells)

    @cached_property
    def _edges(self) -> np.ndarray:
        above = self.scores.searchsorted(_BIN_EDGES).clip(max=len(self.knots) - 1)
        return self.knots[above] / 2 + self.knots[(above - 1).clip(min=0)] / 2

    def beside(self, cells: np.ndarray, draws: np.ndarray) -> Self:
        return self

    def score(self, cells: np.ndarray) -> np.ndarray:
        """Near a standard normal quantile of the cell's rank in the reference; 0 if it is missing."""
        return np.where(np.isnan(cells), 0.0, np.interp(cells, self.knots, self.scores))

    def functions(self, cells: np.ndarray) -> np.ndarray:
        (low, high), score, missing = self.knots[[0, -1]], self.score(cells), np.isnan(cells)
        slack = _ROUNDING * max(abs(low), abs(high))
        outside = [cells < low - slack, cells > high + slack]
        return np.vstack([missing, cells > self.cuts[:, None], *outside, score, np.square(score) - ~missing]).T

    def in_words(self, gaps: MeanGaps) -> str:
        low, high = (amount(end) for end in self.knots[[0, -1]])
        events = ["missing", *(f"above {amount(cut)}" for cut in self.cuts), f"below {low}", f"above {high}"]
        return _plainest_gap(events, gaps, first=[0])


@dataclass(frozen=True, eq=False)
class LevelSummary:
    """Its functions: missing, a new level, each common level, and any other."""

    codes: np.ndarray
    levels: tuple[Any, ...]
    #: How many independent rows of the reference have each level.
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, draws: np.ndarray, levels: tuple[Any, ...]) -> Self:
        counts = _level_counts(cells, draws, len(levels))
        return cls(_commonest(counts), levels, counts)

    def beside(self, cells: np.ndarray, draws: np.ndarray) -> Self:
        """With the levels that are commonest in the reference and this period together.

        Those that lead in the reference alone do so partly by luck, and every period would then seem to lack them.
        """
        if len(self.levels) <= _MOST_LEVELS:
            return self
        return replace(self, codes=_commonest(self.counts + _level_counts(cells, draws, len(self.levels))))

    @property
    def n_bins(self) -> int:
        return len(self.levels) + 2

    def bins(self, cells: np.ndarray) -> np.ndarray:
        """A new level has the first, and a missing cell the last."""
        return np.where(np.isnan(cells), len(self.levels), cells).astype(np.int64) + 1

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.codes) + 3)

    def score(self, cells: np.ndarray) -> np.ndarray:
        """Positive for the commonest level, and negative for any other."""
        return np.where(np.isnan(cells), 0.0, np.where(np.isin(cells, self.codes[:1]), 1.0, -1.0))

    def functions(self, cells: np.ndarray) -> np.ndarray:
        common = cells == self.codes[:, None]
        others = (cells >= 0) & ~common.any(axis=0)
        return np.vstack([np.isnan(cells), cells == NEW_LEVEL, common, others]).T.astype(float)

    def in_words(self, gaps: MeanGaps) -> str:
        common = [f"“{name(self.levels[code])}”" for code in self.codes]
        return _plainest_gap(["missing", "a new level", *common, "one of its rarer levels"], gaps, first=[0, 1])


def _level_counts(cells: np.ndarray, draws: np.ndarray, n_levels: int) -> np.ndarray:
    return np.bincount(cells[cells >= 0].astype(np.int64), draws[cells >= 0], n_levels)


def _commonest(counts: np.ndarray) -> np.ndarray:
    return np.argsort(-counts.round(6), kind="stable")[:_MOST_LEVELS]


def _plainest_gap(events: list[str], gaps: MeanGaps, first: list[int]) -> str:
    """The events at `first` come before any other, because they leave fewer rows for all the others."""
    distance = np.abs(gaps.z[: len(events)])
    at = max(first, key=lambda at: distance[at])
    at = at if distance[at] > _PLAIN else int(distance.round(6).argmax())
    observed, expected = (percent(float(np.clip(part[at], 0, 1))) for part in (gaps.observed, gaps.expected))
    return f"is {events[at]} in {observed} of the rows, where {expected} was expected"
