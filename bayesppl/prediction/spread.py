"""Taking the draws in stages, and stopping for each row once its figures are known well enough.

Every row meets the same draws in the same order, and only its own figures decide where it stops.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from ..numerics import BLOCK_NUMBERS, CACHED_NUMBERS, DRAW_LANES, blocks, log_of, share_rows
from ..progress import track
from .draw_weights import DrawSums, fewest_effective, weigh_rows

#: The draws that a stage adds. Fewer would miss a 2% share of dissenting draws more than once in a hundred.
_STAGE = DRAW_LANES
#: A row stops early only with an effective size of an eighth of its draws, or with enough to stand alone.
_EFFECTIVE_SHARE = 1 / 8
#: The rows × labels that go through the stages together, so that the few which reach a late stage still fill a task.
_STAGED_NUMBERS = 65536
#: The fewest rows that should share one reading of the draws' parameters.
_TASK_ROWS = 64


class DrawScorer(NamedTuple):
    #: From positions of rows and of draws to log p(x | label, θ) over (draw, row, label), up to a term of the row's.
    score: Callable[[np.ndarray, np.ndarray], np.ndarray]
    #: A call costs so little by itself that its scores may as well be few enough to stay in the cache.
    cheap_calls: bool = False


class Draws(Protocol):
    """Rows that can be scored under each posterior draw."""

    @property
    def draw_order(self) -> np.ndarray:
        """The positions of all the draws, in an order whose every beginning stands for the whole."""

    @property
    def affordable_rows(self) -> int: ...

    @property
    def show_progress(self) -> bool: ...

    def scorer(self, rows: slice, *, own_draws: bool) -> DrawScorer:
        """Its positions count from the start of these rows. Without `own_draws`, any that suit each row will do."""


class DrawBlock(NamedTuple):
    """Some rows under some draws."""

    rows: np.ndarray
    #: log p(x | label, θ) as (row, label, draw), up to a term of the row's.
    log_density: np.ndarray
    #: Over (row or 1, label, draw or 1).
    log_prior: np.ndarray
    #: False where p(x) does not depend on θ.
    weighted: bool


class RunningTally(Protocol):
    """For means over the draws, to which each stage adds."""

    @property
    def n_figures(self) -> int: ...

    def add(self, block: DrawBlock, sums: np.ndarray) -> None:
        """Add to these rows' `DrawSums.array`."""

    def settle(self, rows: np.ndarray, sums: DrawSums, count: int, fewest: float) -> np.ndarray:
        """Store the figures from `count` draws, and return how many independent draws each row needs.

        A row with an effective size below `fewest` gets cautious figures.
        """


#: For figures that need their draws all at once. Given `fewest`, it stores them as `settle` does, and returns each
#: row's effective size and the independent draws that it needs.
type WholeTally = Callable[[DrawBlock, float], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Stages:
    """Both ways through the draws return each row's effective size under all, or inf where it stopped early."""

    source: Draws
    n_rows: int
    #: Over (row or 1, label, draw or 1).
    prior: np.ndarray
    weighted: bool
    all_draws: bool
    description: str
    #: Each row's position in `prior`, where rows share a few.
    prior_of_row: np.ndarray | None = None

    def added_up(self, tally: RunningTally) -> np.ndarray:
        ess = np.full(self.n_rows, np.inf)
        for start, due, scorer in self._row_blocks():
            sums = DrawSums.empty(len(due), tally.n_figures)
            for stage in self._tracked(blocks(len(self._order), _STAGE)):
                self._each_block(partial(_add, tally, sums), scorer, start, due, stage)
                if stage.stop == len(self._order):
                    tally.settle(start + due, sums, stage.stop, fewest_effective(stage.stop))
                    ess[start + due] = sums.ess
                elif not self.all_draws:
                    needed = self._needed(tally.settle(start + due, sums, stage.stop, 0.0), sums.ess, stage.stop)
                    due, sums = due[needed > stage.stop], DrawSums(sums.array[needed > stage.stop])
                    if not len(due):
                        break
        return ess

    def afresh(self, tally: WholeTally) -> np.ndarray:
        """A row that needs more draws starts again with at least twice as many."""
        ess, n_draws = np.full(self.n_rows, np.inf), len(self._order)
        for start, rows, scorer in self._row_blocks():
            needed, count = np.zeros(len(rows)), n_draws if self.all_draws else _STAGE
            while count < n_draws:
                if len(due := rows[needed <= count]):
                    own, independent = self._whole(tally, scorer, start, due, count)
                    more = self._needed(independent, own, count)
                    needed[due] = np.where(more > count, more, np.nan)
                count *= 2
            if len(due := rows[~np.isnan(needed)]):
                ess[start + due] = self._whole(tally, scorer, start, due, n_draws)[0]
        return ess

    @cached_property
    def _order(self) -> np.ndarray:
        return self.source.draw_order

    def _row_blocks(self) -> Iterator[tuple[int, np.ndarray, DrawScorer]]:
        n_labels = self.prior.shape[1]
        size = min(self.source.affordable_rows * n_labels, _STAGED_NUMBERS // n_labels)
        for rows in self._tracked(blocks(self.n_rows, size)):
            yield rows.start, np.arange(rows.stop - rows.start), self.source.scorer(rows, own_draws=self.all_draws)

    def _tracked(self, steps: list[slice]) -> Iterator[slice]:
        return track(steps, self.description, show=self.source.show_progress)

    def _needed(self, independent: np.ndarray, ess: np.ndarray, count: int) -> np.ndarray:
        """How many of the fit's own draws will do, since they are taken without replacement."""
        n_draws = len(self._order)
        with np.errstate(divide="ignore"):
            needed = np.nan_to_num(1 / (1 / independent + 1 / n_draws), nan=n_draws)
        enough = ess >= min(count * _EFFECTIVE_SHARE, fewest_effective(n_draws))
        return np.where(enough, needed, np.maximum(needed, count + 1))

    def _whole(self, tally: WholeTally, scorer: DrawScorer, start: int, due: np.ndarray, count: int) -> np.ndarray:
        fewest = fewest_effective(count) if count == len(self._order) else 0.0
        return np.hstack(self._each_block(lambda block, _: tally(block, fewest), scorer, start, due, slice(0, count)))

    def _each_block[T](
        self, work: Callable[[DrawBlock, slice], T], scorer: DrawScorer, start: int, due: np.ndarray, stage: slice
    ) -> list[T]:
        """Score the rows that are `due` under the draws of a stage. `work` also gets each block's part of `due`."""
        draws = self._order[stage]
        prior = self.prior if self.prior.shape[2] == 1 else self.prior.take(draws, axis=2)
        shared = np.ascontiguousarray(log_of(prior)) if len(prior) == 1 else None

        def task(part: slice) -> T:
            rows, scores = start + due[part], scorer.score(due[part], draws).transpose(1, 2, 0)
            places = rows if self.prior_of_row is None else self.prior_of_row[rows]
            log_prior = np.ascontiguousarray(log_of(prior[places])) if shared is None else shared
            return work(DrawBlock(rows, np.require(scores, float, ["C", "W"]), log_prior, self.weighted), part)

        per_row = len(draws) * self.prior.shape[1]
        cached = max(_TASK_ROWS, CACHED_NUMBERS // per_row) if scorer.cheap_calls else len(due)
        return share_rows(task, len(due), min(cached, BLOCK_NUMBERS // per_row))


def _add(tally: RunningTally, sums: DrawSums, block: DrawBlock, part: slice) -> None:
    tally.add(block, sums.array[part])


class EffectiveSizes:
    """The `RunningTally` that has no figures of its own."""

    n_figures = 0

    def add(self, block: DrawBlock, sums: np.ndarray) -> None:
        proba = np.empty((1, *block.log_density.shape[1:]))
        weigh_rows(block.log_density, block.log_prior, block.weighted, proba, sums)

    def settle(self, rows: np.ndarray, sums: DrawSums, count: int, fewest: float) -> np.ndarray:
        return np.zeros(len(rows))
