"""The members of `Auto` that are Gaussian or Student-t in some embedding of the columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...kernels.compiling import blocks
from ..contract import State
from .ellipses import Ellipses, Shrinkage
from .embedding import Embedding, Shape
from .grid import Cells, Grid
from .member import MEMBER_DRAWS, Member, Trained, Training, fields_of

#: A wider table is cut into blocks of columns that are independent given the label, so cost is linear in the width.
_MOST_SHARED = 400
_MOST_SEPARATE = 128
_MOST_COVARIANCE_NUMBERS = 200_000
_EMBEDDED_NUMBERS = 500_000

type Block = tuple[Embedding, Ellipses]


@dataclass(frozen=True)
class Recipe:
    name: str
    shape: Shape
    #: Given a block's dimension and the mean number of rows in a label.
    shrinkage: Callable[[int, float], Shrinkage]
    #: Degrees of freedom. None takes the number of rows, as a Gaussian's posterior predictive does.
    tail: float | None = None


@dataclass(eq=False)
class Elliptical(Member):
    name: str
    columns: np.ndarray
    blocks: list[Block]
    tail: float
    seed: list[int]

    held_out = "leave-one-out"

    @classmethod
    def trained(cls, recipe: Recipe, training: Training, seed: list[int]) -> Trained:
        grid, judged = training.cells.grid, training.judged
        tail = recipe.tail or len(training.y) + 2.0
        fitted, scores = [], np.zeros((len(judged), training.n_labels))
        for embedding, ellipses, points in fitted_blocks(recipe, training, np.arange(len(grid.columns))):
            fitted.append((embedding, ellipses))
            scores += ellipses.distances(points[judged], training.y[judged]).log_density(tail)
        return cls(recipe.name, grid.columns, fitted, tail, seed), scores

    @classmethod
    def restored(cls, state: State, grid: Grid) -> Self:
        return cls(state["name"], grid.columns, restored_blocks(state["blocks"]), state["tail"], state["seed"])

    def state(self) -> State:
        return {"name": self.name, "blocks": block_states(self.blocks), "tail": self.tail, "seed": self.seed}

    def log_density(self, cells: Cells) -> np.ndarray:
        scores = (ellipses.distances(embedding(cells)).log_density(self.tail) for embedding, ellipses in self.blocks)
        return np.sum(list(scores), axis=0)

    def log_density_draws(self, cells: Cells) -> np.ndarray:
        moved = np.zeros((MEMBER_DRAWS, len(cells), len(self.blocks[0][1].means)))
        for (embedding, ellipses), noise in zip(self.blocks, self._noise, strict=True):
            moved += ellipses.deviations(embedding(cells), self.tail, noise)
        return moved

    @cached_property
    def _noise(self) -> list[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        return [rng.standard_normal((*ellipses.means.shape, 3, MEMBER_DRAWS)) for _, ellipses in self.blocks]


def fitted_blocks(
    recipe: Recipe, training: Training, slots: np.ndarray
) -> Iterator[tuple[Embedding, Ellipses, np.ndarray]]:
    """For each block of the grid's columns in `slots`: its embedding, its ellipses and the embedded rows."""
    cells, per_label = training.cells, len(training.y) / training.n_labels
    whole = Embedding.of(cells, training.bin_counts.sum(axis=2), recipe.shape, slots)
    most = _MOST_SHARED
    if recipe.shrinkage(1, per_label).pooled is not None:
        most = int(np.clip(np.sqrt(_MOST_COVARIANCE_NUMBERS / training.n_labels), 16, _MOST_SEPARATE))
    size = len(whole.source)
    # A column's coordinates stay together, in the block of its first.
    block_of = np.searchsorted(whole.source, whole.source) * -(-size // most) // max(size, 1)
    for block in np.unique(block_of):
        embedding = Embedding(whole.source[block_of == block], whole.heights[block_of == block])
        points = np.empty((len(cells), len(embedding.source)))
        for rows in blocks(len(cells), _EMBEDDED_NUMBERS // points.shape[1]):
            points[rows] = embedding(cells.take(rows))
        shrinkage = recipe.shrinkage(points.shape[1], per_label)
        yield embedding, Ellipses.of(points, training.y, training.n_labels, shrinkage), points


def block_states(fitted: list[Block]) -> list[list[State]]:
    return [[fields_of(embedding), fields_of(ellipses)] for embedding, ellipses in fitted]


def restored_blocks(states: list[list[State]]) -> list[Block]:
    return [(Embedding(**embedding), Ellipses(**ellipses)) for embedding, ellipses in states]
