"""The members of `Auto` that are Gaussian or Student-t, with shrunken covariances, in some embedding of the columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ...numerics import blocks, project_out
from ..base import State
from .embedding import Embedding, Reshaping
from .grid import Grid, GriddedRows
from .member import MEMBER_DRAWS, Member, Trained, TrainingRows, fields_of

_EM_STEPS = 8
_EARLY_EM_ROWS = 3000
_WHITENED_NUMBERS = 400_000
_NOTHING = np.zeros((0, 0))
#: A wider table is cut into blocks of columns that are independent given the label, so cost is linear in the width.
_MOST_SHARED = 400
_MOST_SEPARATE = 128
_MOST_COVARIANCE_NUMBERS = 200_000
_EMBEDDED_NUMBERS = 500_000

type EllipticalBlock = tuple[Embedding, Ellipses]


@dataclass(frozen=True)
class Shrinkage:
    """What is added to a label's scatter matrix, in rows' worth."""

    #: Of the pooled covariance. None gives every label that covariance itself.
    pooled: float | None
    #: Of the pooled variances alone: a number of rows, and a share of the rows behind the matrix.
    ridge: float = 0.0
    ridge_share: float = 0.0
    #: Added to those variances, which are about 1, so that a coordinate constant within the labels has one.
    floor: float = 0.1


@dataclass(frozen=True)
class Distances:
    """Over (row, label): the squared Mahalanobis distance and the log determinant. Over (row, 1): the dimension."""

    square: np.ndarray
    log_determinant: np.ndarray
    dimension: np.ndarray

    def log_density(self, tail: float, scale: float = 1.0) -> np.ndarray:
        """Of a multivariate t with `tail` degrees of freedom, and the covariance times `scale` as its shape."""
        power = (tail + self.dimension) / 2
        constant = special.gammaln(power) - special.gammaln(tail / 2)
        constant -= self.dimension / 2 * np.log(tail * np.pi * scale)
        return constant - self.log_determinant / 2 - power * np.log1p(self.square / (tail * scale))


@dataclass(frozen=True, eq=False)
class Ellipses:
    #: (label, coordinate), and the rows behind each mean.
    means: np.ndarray
    counts: np.ndarray
    #: (1 or label, coordinate, coordinate): triangular, with `whitener @ whitener.T` the inverse covariance.
    whiteners: np.ndarray
    #: The rows behind each covariance, and the share of the pooled scatter that is in it.
    strengths: np.ndarray
    pooled_share: float

    @classmethod
    def of(cls, points: np.ndarray, y: np.ndarray, n_labels: int, shrinkage: Shrinkage) -> Self:
        """Fit to (row, coordinate) `points`, by EM where some are missing."""
        incomplete = np.isnan(points).any(axis=1)
        if not incomplete.any():
            return cls._maximised(points, y, np.zeros((n_labels, 1, 1)), shrinkage)
        early = slice(None, None, 1 + len(y) // _EARLY_EM_ROWS)
        missing = np.isnan(points[early])
        hidden = np.stack([np.diag(missing[y[early] == k].sum(axis=0)) for k in range(n_labels)])
        fitted = cls._maximised(np.where(missing, 0.0, points[early]), y[early], hidden * 1.0, shrinkage)
        for rows in [early] * (_EM_STEPS - 1) + [slice(None)]:
            completed, hidden = fitted._expected(points[rows], y[rows])
            fitted = cls._maximised(completed, y[rows], hidden, shrinkage)
        return fitted

    @classmethod
    def _maximised(cls, points: np.ndarray, y: np.ndarray, hidden: np.ndarray, shrinkage: Shrinkage) -> Self:
        n_labels, size = len(hidden), points.shape[1]
        counts = np.bincount(y, minlength=n_labels).astype(float)
        means, scatter = np.zeros((n_labels, size)), np.zeros((1 if shrinkage.pooled is None else n_labels, size, size))
        for k in np.flatnonzero(counts):
            own = points[y == k]
            means[k] = own.mean(axis=0)
            own -= means[k]
            scatter[k % len(scatter)] += own.T @ own + hidden[k]
        pooled = scatter.sum(axis=0) / len(y)
        if shrinkage.pooled is None:
            strengths, share = np.array([float(len(y))]), 1.0
        else:
            strengths, share = counts + shrinkage.pooled, shrinkage.pooled / len(y)
            scatter += shrinkage.pooled * pooled
        ridge = shrinkage.ridge + shrinkage.ridge_share * strengths
        scatter += ridge[:, None, None] * np.diag(np.diag(pooled) + shrinkage.floor)
        whiteners = np.linalg.inv(np.linalg.cholesky(scatter / strengths[:, None, None])).transpose(0, 2, 1)
        return cls(means, counts, np.ascontiguousarray(whiteners), strengths, share)

    def _expected(self, points: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points with their conditional means filled in, and each label's sum of conditional covariances."""
        missing = np.isnan(points)
        completed, hidden = points.copy(), np.zeros((len(self.means), *self.whiteners.shape[1:]))
        for k, mean in enumerate(self.means):
            rows, group = np.flatnonzero((y == k) & missing.any(axis=1)), k % len(self.whiteners)
            white = np.where(missing[rows], 0.0, points[rows] - mean) @ self.whiteners[group]
            project_out(white.reshape(-1, 1, len(mean)), self.whiteners[group], missing[rows], hidden[k])
            completed[rows] = mean + white @ self.roots[group]
        return completed, hidden

    @cached_property
    def roots(self) -> np.ndarray:
        """Standard normal rows times a root have its covariance."""
        return np.linalg.inv(self.whiteners)

    @property
    def shared(self) -> bool:
        return len(self.whiteners) == 1

    def distances(self, points: np.ndarray, y: np.ndarray | None = None) -> Distances:
        """From each label. With `y`, each point is a training row, and is left out of the means and covariances."""
        square, log_determinant = np.empty((2, len(points), len(self.means)))
        dimension = (~np.isnan(points)).sum(axis=1, keepdims=True).astype(float)
        for rows, labels, white, own_determinant in self._whitened(points, y):
            group = labels.start
            counts, strength = self.counts[labels], self.strengths[group]
            log_determinant[rows, labels] = own_determinant[:, None]
            if y is None:
                square[rows, labels] = np.einsum("rkd,rkd->rk", white, white)
            else:
                # Without its row, a scatter matrix loses a multiple of that row's residual: Sherman and Morrison.
                white, residual = white[:, :-1], white[:, -1]
                own = y[rows, None] == np.arange(len(self.means))[labels]
                stretch = (self.counts / np.maximum(self.counts - 1, 1))[y[rows], None]
                lost = stretch * (self.pooled_share + (0 if self.shared else own)) / strength
                kept = np.maximum(1 - lost * np.square(residual).sum(axis=1, keepdims=True), 1e-9)
                along = np.einsum("rkd,rd->rk", white, residual)
                downdated = np.einsum("rkd,rkd->rk", white, white) + lost * along**2 / kept
                fewer = 1 - (1 if self.shared else own) / max(strength, 2.0)
                square[rows, labels] = downdated * np.where(own, stretch**2, 1.0) * fewer
                log_determinant[rows, labels] += np.log(kept) - dimension[rows] * np.log(fewer)
                counts = counts - own
            # The predictive is wider by the uncertainty of the mean.
            widening = 1 + 1 / np.maximum(counts, 0.5)
            square[rows, labels] /= widening
            log_determinant[rows, labels] += dimension[rows] * np.log(widening)
        return Distances(square, log_determinant, dimension)

    def deviations(self, points: np.ndarray, tail: float, noise: np.ndarray) -> np.ndarray:
        """How posterior draws of the means and covariances move the log density, to first order: (draw, row, label).

        `noise` is standard normal, over (label, coordinate, 3, draw). For a whitened residual u, a mean's draw adds
        u·e/√n, and a covariance's adds a term of variance |u|⁴/2n, for which (u·a)(u·b)/√(2n) has the right moments.
        """
        n_draws = noise.shape[-1]
        moved = np.empty((len(points), len(self.means), n_draws))
        dimension = (~np.isnan(points)).sum(axis=1, keepdims=True)
        for rows, labels, white, _ in self._whitened(points, None):
            for slot, k in enumerate(range(len(self.means))[labels]):
                own, group = white[:, slot], labels.start
                pull = (tail + dimension[rows]) / (tail + np.square(own).sum(axis=1, keepdims=True))
                first, second = noise[group, :, 1], noise[group, :, 2]
                trace = (first * second).sum(axis=0) * dimension[rows] / len(first)
                by_mean = pull * (own @ noise[k, :, 0]) / np.sqrt(max(self.counts[k], 1.0))
                by_covariance = (pull * (own @ first) * (own @ second) - trace) / np.sqrt(2 * self.strengths[group])
                moved[rows, k] = by_mean + by_covariance
        return moved.transpose(2, 0, 1)

    def _whitened(
        self, points: np.ndarray, y: np.ndarray | None
    ) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        """Rows, the labels of one covariance, their (row, label, coordinate) residuals, and log determinants.

        With `y`, one more residual follows: that from each row's own mean.
        """
        width = points.shape[1] * (len(self.means) if self.shared else 1)
        for rows in blocks(len(points), _WHITENED_NUMBERS // width):
            missing = np.isnan(points[rows])
            present, incomplete = np.where(missing, 0.0, points[rows]), missing.any()
            for group, whitener in enumerate(self.whiteners):
                labels = slice(0, len(self.means)) if self.shared else slice(group, group + 1)
                row_white = present @ whitener
                white = row_white[:, None] - self.means[labels] @ whitener
                if y is not None:
                    white = np.concatenate([white, (row_white - (self.means @ whitener)[y[rows]])[:, None]], axis=1)
                log_determinant = np.full(len(white), -2 * np.log(np.diag(whitener)).sum())
                if incomplete:
                    log_determinant += project_out(white, whitener, missing, _NOTHING)
                yield rows, labels, white, log_determinant


@dataclass(frozen=True)
class EllipticalRecipe:
    name: str
    shape: Reshaping
    #: Given a block's dimension and the mean number of rows in a label.
    shrinkage: Callable[[int, float], Shrinkage]
    #: Degrees of freedom. None takes the number of rows, as a Gaussian's posterior predictive does.
    tail: float | None = None


@dataclass(eq=False)
class EllipticalMember(Member):
    name: str
    columns: np.ndarray
    blocks: list[EllipticalBlock]
    tail: float
    seed: list[int]

    held_out = "leave-one-out"

    @classmethod
    def trained(cls, recipe: EllipticalRecipe, training: TrainingRows, seed: list[int]) -> Trained:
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

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        scores = (ellipses.distances(embedding(cells)).log_density(self.tail) for embedding, ellipses in self.blocks)
        return np.sum(list(scores), axis=0)

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray:
        moved = np.zeros((MEMBER_DRAWS, len(cells), len(self.blocks[0][1].means)))
        for (embedding, ellipses), noise in zip(self.blocks, self._noise, strict=True):
            moved += ellipses.deviations(embedding(cells), self.tail, noise)
        return moved

    @cached_property
    def _noise(self) -> list[np.ndarray]:
        rng = np.random.default_rng(self.seed)
        return [rng.standard_normal((*ellipses.means.shape, 3, MEMBER_DRAWS)) for _, ellipses in self.blocks]


def fitted_blocks(
    recipe: EllipticalRecipe, training: TrainingRows, slots: np.ndarray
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


def block_states(fitted: list[EllipticalBlock]) -> list[list[State]]:
    return [[fields_of(embedding), fields_of(ellipses)] for embedding, ellipses in fitted]


def restored_blocks(states: list[list[State]]) -> list[EllipticalBlock]:
    return [(Embedding(**embedding), Ellipses(**ellipses)) for embedding, ellipses in states]
