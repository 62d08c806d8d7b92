"""A grid whose knots are no training cells, for a policy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...data import FEWEST_TO_SHARE
from ..capabilities import needs_rows
from .grid import Embedding, Grid
from .training_rows import TrainingRows

#: A knot is rounded to at most these shares of its wider gap and of its column's range. More would move rows between
#: bins, and less would blur little.
_OF_THE_GAP = 1 / 8
_OF_THE_RANGE = 1 / 32


@dataclass(frozen=True, eq=False)
class CoarseGrid:
    training: TrainingRows
    grid: Grid

    @classmethod
    def of(cls, training: TrainingRows) -> Self:
        grid = training.cells.grid
        knots = list(grid.split_knots)
        for slot in np.flatnonzero(~grid.unordered):
            cells, inner = np.sort(training.rows.values[:, grid.columns[slot]]), knots[slot][1:-1]
            private = cells.searchsorted(inner, "right") - cells.searchsorted(inner, "left") < FEWEST_TO_SHARE
            if 2 * private.sum() > len(cells):
                name = training.rows.layout.names[grid.columns[slot]]
                raise needs_rows(
                    f"with only {len(cells):,} rows, this density's grid for {name!r} is most of that column",
                    "Use a family such as bp.Gaussian",
                )
            knots[slot] = _rounded(knots[slot], private)
        return cls(training, replace(grid, knots=np.concatenate([np.empty(0), *knots])))

    def embedding(self, fine: Embedding) -> Embedding:
        """The same coordinates, read off at the new knots."""
        heights, before = fine.heights.copy(), self.training.cells.grid
        for own, slot in zip(heights, fine.source, strict=True):
            if not before.unordered[slot]:
                old, new = before.split_knots[slot], self.grid.split_knots[slot]
                piece = (old.searchsorted(new, "right") - 1).clip(0, len(old) - 2)
                own[: len(old)] = own[piece] + (new - old[piece]) / np.diff(old)[piece] * np.diff(own)[piece]
        return replace(fine, heights=heights)

    def blocks[T](self, blocks: list[tuple[Embedding, T]]) -> list[tuple[Embedding, T]]:
        return [(self.embedding(embedding), ellipses) for embedding, ellipses in blocks]


def _rounded(knots: np.ndarray, private: np.ndarray) -> np.ndarray:
    """Each moves into its wider gap, so no two meet, and the extremes move outwards."""
    inner, gaps = knots[1:-1], np.diff(knots)
    most = np.minimum(_OF_THE_GAP * np.maximum(gaps[:-1], gaps[1:]), _OF_THE_RANGE * gaps[0])
    step, upwards = 2 ** np.floor(np.log2(most)), gaps[1:] > gaps[:-1]
    upwards[[0, -1]] = False, True
    inner = np.where(private, np.where(upwards, np.ceil(inner / step), np.floor(inner / step)) * step, inner)
    reach = inner[-1] - inner[0]
    return np.concatenate([[inner[0] - reach], inner, [inner[-1] + reach]])
