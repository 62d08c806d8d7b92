"""The members of `Auto` that are Gaussian or Student-t, with shrunken covariances, in some embedding of the columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Annotated, Self

import numpy as np
from scipy import special

from ...numerics import CACHED_NUMBERS, any_missing, blocks, complete_residuals, kernel
from ...storage import Saved, State, from_state, state_of
from ..conjugate import columns_first
from ..gaussian import (
    MeansAndCovariances,
    Scatter,
    distances,
    downdated,
    expectation_maximisation,
    split_by_completeness,
    whitener_of,
)
from .coarse_grid import CoarseGrid
from .grid import Embedding, GriddedRows, Reshaping
from .member import MEMBER_DRAWS, Member, Trained
from .training_rows import TrainingRows

#: A budget, with no test of convergence: EM takes `_EM_STEPS` steps, all but the last on about `_EARLY_EM_ROWS` rows.
_EM_STEPS = 8
_EARLY_EM_ROWS = 3000
#: A wider table is cut into blocks of columns that are independent given the label, so cost is linear in the width.
_MOST_SHARED = 400
_MOST_SEPARATE = 128
_MOST_COVARIANCE_NUMBERS = 200_000
#: Where no closed form leaves a row out: the refits, which are few once they hold over `_MANY_CELLS` coordinates.
_MOST_REFITS = 15
_FEWEST_REFITS = 4
_MANY_CELLS = 500_000
#: The coordinates that are embedded at a time, to stay in the cache.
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

    def strengths(self, rows: Scatter) -> np.ndarray:
        return rows.by_group(rows.count) + (self.pooled or 0.0)

    def covariances(self, rows: Scatter) -> np.ndarray:
        strengths, pooled = self.strengths(rows)[:, None, None], rows.scatter.sum(axis=0) / rows.count.sum()
        ridge = (self.ridge + self.ridge_share * strengths) * np.diag(np.diag(pooled) + self.floor)
        return (rows.scatter + (self.pooled or 0.0) * pooled + ridge) / strengths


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
    means: Annotated[np.ndarray, Saved("means")]
    counts: Annotated[np.ndarray, Saved("counts")]
    #: (1 or label, coordinate, coordinate): triangular, with `whitener @ whitener.T` the inverse covariance.
    whiteners: Annotated[np.ndarray, Saved("whiteners")]
    #: The rows behind each covariance, and the share of the pooled scatter that is in it.
    strengths: Annotated[np.ndarray, Saved("strengths")]
    pooled_share: Annotated[float, Saved("pooled_share")]

    @classmethod
    def of(
        cls, points: np.ndarray, y: np.ndarray, weights: np.ndarray | None, n_labels: int, shrinkage: Shrinkage
    ) -> Self:
        """Fit to (row, coordinate) `points`, by EM where some are missing."""
        split = partial(split_by_completeness, n_labels=n_labels, n_groups=1 if shrinkage.pooled is None else n_labels)
        rows, incomplete = split(points, y, weights)

        def maximise(expected: Scatter) -> MeansAndCovariances:
            return expected.mean, shrinkage.covariances(expected)

        if len(incomplete.y):
            early = slice(None, None, 1 + len(y) // _EARLY_EM_ROWS)
            # At the start, a missing coordinate is standard normal.
            own = None if weights is None else weights[early]
            start = split(np.nan_to_num(points[early]), y[early], own)[0]
            missing = np.isnan(points[early]) * (1 if own is None else own[:, None])
            unseen = start.by_group(np.array([missing[y[early] == k].sum(axis=0) for k in range(n_labels)]))
            start = replace(start, scatter=start.scatter + unseen[:, :, None] * np.eye(points.shape[1]))
            some = (rows, incomplete) if early.step == 1 else split(points[early], y[early], own)
            start, _ = expectation_maximisation(*some, maximise(start), maximise, most_steps=_EM_STEPS - 1)
            rows, _ = expectation_maximisation(rows, incomplete, maximise(start), maximise, most_steps=1)
        whiteners = np.ascontiguousarray(whitener_of(shrinkage.covariances(rows)).mT)
        share = 1.0 if shrinkage.pooled is None else shrinkage.pooled / rows.count.sum()
        return cls(rows.mean, rows.count, whiteners, shrinkage.strengths(rows), share)

    @cached_property
    def roots(self) -> np.ndarray:
        """Standard normal rows times a root have its covariance."""
        return np.linalg.inv(self.whiteners)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.whiteners @ self.whiteners.mT

    @property
    def shared(self) -> bool:
        return len(self.whiteners) == 1

    def distances(self, points: np.ndarray, y: np.ndarray | None = None) -> Distances:
        """From each label. With `y`, each point is a training row, and is left out of the means and covariances."""
        dimension = (~np.isnan(points)).sum(axis=1, keepdims=True).astype(float)
        if y is None:
            square, log_determinant = self._of_new_rows(points)
            counts = self.counts
        else:
            square, log_determinant = self._left_out(points, y, dimension)
            counts = self.counts - (y[:, None] == np.arange(len(self.means)))
        widening = 1 + 1 / np.maximum(counts, 0.5)  # The predictive is wider by the uncertainty of the mean.
        return Distances(square / widening, log_determinant + dimension * np.log(widening), dimension)

    def log_density(self, points: np.ndarray, tail: float, scale: float = 1.0) -> np.ndarray:
        """As `Distances.log_density`, for new rows."""
        if len(points) != 1 or any_missing(points):
            return self.distances(points).log_density(tail, scale)
        # The kernel would fill all its lanes for the one row, and the rest is the same for every complete row.
        if (tail, scale) not in self._at_the_means:
            widening, dimension = 1 + 1 / np.maximum(self.counts, 0.5), np.full((1, 1), float(points.shape[1]))
            centre = Distances(np.zeros((1, 1)), self._log_determinants + dimension * np.log(widening), dimension)
            self._at_the_means[tail, scale] = centre.log_density(tail, scale), widening * tail * scale
        peak, width = self._at_the_means[tail, scale]
        white = (points[0] - self.means.reshape(len(self.whiteners), -1, points.shape[1])) @ self.whiteners
        return peak - (tail + points.shape[1]) / 2 * np.log1p(np.vecdot(white, white).ravel() / width)

    @cached_property
    def _at_the_means(self) -> dict[tuple[float, float], tuple[np.ndarray, np.ndarray]]:
        return {}

    def _of_new_rows(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.means.reshape(len(self.whiteners), -1, points.shape[1])
        square, log_determinant = distances(columns_first(points), means, self._lower_whiteners)
        return square.reshape(len(self.means), len(points)).T, log_determinant[:, 0].T

    @cached_property
    def _log_determinants(self) -> np.ndarray:
        return -2 * np.log(np.einsum("gii->gi", self.whiteners)).sum(axis=1)[None]

    @cached_property
    def _lower_whiteners(self) -> np.ndarray:
        return np.ascontiguousarray(self.whiteners.mT)

    def _left_out(self, points: np.ndarray, y: np.ndarray, dimension: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Without its row, a scatter matrix loses a multiple of that row's residual."""
        square, log_determinant = np.empty((2, len(points), len(self.means)))
        for rows, labels, white, own_determinant in self._whitened(points, y):
            strength, white, residual = self.strengths[labels.start], white[:, :-1], white[:, -1:]
            own = y[rows, None] == np.arange(len(self.means))[labels]
            stretch = (self.counts / np.maximum(self.counts - 1, 1))[y[rows], None]
            lost = stretch * (self.pooled_share + (0 if self.shared else own)) / strength
            left_out, log_kept, _ = downdated([np.sqrt(lost)[..., None] * residual], white)
            fewer = 1 - (1 if self.shared else own) / max(strength, 2.0)
            square[rows, labels] = left_out * np.where(own, stretch**2, 1.0) * fewer
            log_determinant[rows, labels] = own_determinant[:, None] + (log_kept - dimension[rows] * np.log(fewer))
        return square, log_determinant

    def scaled_noise(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For `add_deviations`, from standard normals over (label, coordinate, 3, draw): e/√n, a/√(2n) and b side by
        side, and the mean of the product of the last two for one coordinate.

        For a whitened residual u, a mean's draw adds u·e/√n to the log density. A covariance's adds a term of variance
        |u|⁴/2n, for which (u·a)(u·b)/√(2n) has the right moments.
        """
        group = np.arange(len(noise)) % len(self.whiteners)
        of_mean = noise[:, :, 0] / np.sqrt(np.maximum(self.counts, 1.0))[:, None, None]
        first, second = noise[group, :, 1] / np.sqrt(2 * self.strengths[group])[:, None, None], noise[group, :, 2]
        return np.dstack([of_mean, first, second]), (first * second).mean(axis=1)

    def add_deviations(
        self, points: np.ndarray, tail: float, noise: tuple[np.ndarray, np.ndarray], moved: np.ndarray
    ) -> None:
        """Add how draws of the means and covariances move the log density, to first order, to (row, label, draw)."""
        dimension = (~np.isnan(points)).sum(axis=1).astype(float)
        for rows, labels, white, _ in self._whitened(points, None):
            along = white.transpose(1, 0, 2) @ noise[0][labels]
            pull = (tail + dimension[rows, None]) / (tail + np.vecdot(white, white))
            _add_deviations(along, pull, noise[1][labels], dimension[rows], labels.start, moved[rows])

    def _whitened(
        self, points: np.ndarray, y: np.ndarray | None
    ) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray]]:
        """Rows, the labels of one covariance, their (row, label, coordinate) residuals, and log determinants.

        With `y`, one more residual follows: that from each row's own mean.
        """
        width = points.shape[1] * (len(self.means) if self.shared else 1)
        for rows in blocks(len(points), CACHED_NUMBERS // width):
            block, present = points[rows], np.where(np.isnan(points[rows]), 0.0, points[rows])
            gappy = np.flatnonzero(np.isnan(block).any(axis=1))
            for group, whitener in enumerate(self.whiteners):
                labels = slice(0, len(self.means)) if self.shared else slice(group, group + 1)
                row_white = present @ whitener
                white = row_white[:, None] - self.means[labels] @ whitener
                if y is not None:
                    white = np.concatenate([white, (row_white - (self.means @ whitener)[y[rows]])[:, None]], axis=1)
                log_determinant = np.full(len(white), -2 * np.log(np.diag(whitener)).sum())
                if len(gappy):
                    residuals = block[gappy, None] - self.means[labels]
                    if y is not None:
                        residuals = np.hstack([residuals, (block[gappy] - self.means[y[rows][gappy]])[:, None]])
                    flat, precision = residuals.reshape(-1, len(whitener)), self.precisions[group]
                    added = complete_residuals(flat, np.zeros(len(flat)), precision, np.empty((0, 0)))
                    log_determinant[gappy] += added[:: residuals.shape[1]]
                    white[gappy] = (flat @ whitener).reshape(residuals.shape)
                yield rows, labels, white, log_determinant


@kernel
def _add_deviations(
    along: np.ndarray, pull: np.ndarray, trace: np.ndarray, dimension: np.ndarray, first_label: int, moved: np.ndarray
) -> None:
    n_draws = moved.shape[2]
    for label in range(len(along)):
        for row in range(len(moved)):
            own, target = along[label, row], moved[row, first_label + label]
            first, second, weight, size = own[n_draws:], own[2 * n_draws :], pull[row, label], dimension[row]
            for draw in range(n_draws):
                both = own[draw] + first[draw] * second[draw]
                target[draw] += weight * both - trace[label, draw] * size


@dataclass(frozen=True)
class EllipticalRecipe:
    name: str
    shape: Reshaping
    #: Given a block's dimension.
    shrinkage: Callable[[int], Shrinkage]
    #: Degrees of freedom. None takes the number of rows, as a Gaussian's posterior predictive does.
    tail: float | None = None


@dataclass(eq=False)
class EllipticalMember(Member):
    name: str
    columns: np.ndarray
    blocks: list[EllipticalBlock]
    tail: float
    seed: list[int]
    held_out: str = "leave-one-out"

    @classmethod
    def trained(cls, recipe: EllipticalRecipe, training: TrainingRows, seed: list[int]) -> Trained:
        grid, judged = training.cells.grid, training.judged
        tail = recipe.tail or training.weights.sum() + 2.0
        fitted, scores = [], np.zeros((len(judged), training.n_labels))
        for embedding, ellipses, held_out in fitted_blocks(recipe, training, np.arange(len(grid.columns))):
            fitted.append((embedding, ellipses))
            scores += held_out.log_density(tail)
        return cls(recipe.name, grid.columns, fitted, tail, seed, cls.held_out if training.plain else "folds"), scores

    @classmethod
    def restored(cls, state: State, training: TrainingRows) -> Self:
        held_out = cls.held_out if training.plain else "folds"
        parts = (restored_blocks(state["blocks"]), state["tail"], state["seed"], held_out)
        return cls(state["name"], training.cells.grid.columns, *parts)

    def without_rows(self, coarse: CoarseGrid) -> Self:
        return replace(self, blocks=coarse.blocks(self.blocks))

    def state(self) -> State:
        return {"name": self.name, "blocks": block_states(self.blocks), "tail": self.tail, "seed": self.seed}

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        return reduce(
            np.add, (ellipses.log_density(embedding(cells), self.tail) for embedding, ellipses in self.blocks)
        )

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray:
        moved = np.zeros((len(cells), len(self.blocks[0][1].means), MEMBER_DRAWS))
        for (embedding, ellipses), noise in zip(self.blocks, self._noise, strict=True):
            ellipses.add_deviations(embedding(cells), self.tail, noise, moved)
        return moved.transpose(2, 0, 1)

    @cached_property
    def _noise(self) -> list[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(self.seed)
        return [own.scaled_noise(rng.standard_normal((*own.means.shape, 3, MEMBER_DRAWS))) for _, own in self.blocks]


def fitted_blocks(
    recipe: EllipticalRecipe, training: TrainingRows, slots: np.ndarray
) -> Iterator[tuple[Embedding, Ellipses, Distances]]:
    """For each block of the grid's columns in `slots`: its embedding and ellipses, and the held-out distances."""
    cells = training.cells
    whole = Embedding.of(cells, training.bin_counts, recipe.shape, slots)
    most = _MOST_SHARED
    if recipe.shrinkage(1).pooled is not None:
        most = int(np.clip(np.sqrt(_MOST_COVARIANCE_NUMBERS / training.n_labels), 16, _MOST_SEPARATE))
    size = len(whole.source)
    # A column's coordinates stay together, in the block of its first.
    block_of = np.searchsorted(whole.source, whole.source) * -(-size // most) // max(size, 1)
    for block in np.unique(block_of):
        embedding = Embedding(whole.source[block_of == block], whole.heights[block_of == block])
        points = np.empty((len(cells), len(embedding.source)))
        for rows in blocks(len(cells), _EMBEDDED_NUMBERS // points.shape[1]):
            points[rows] = embedding(cells.take(rows))
        shrinkage = recipe.shrinkage(points.shape[1])
        ellipses = Ellipses.of(points, training.y, training.rows.weights, training.n_labels, shrinkage)
        if training.plain:
            yield embedding, ellipses, ellipses.distances(points[training.judged], training.y[training.judged])
        else:
            yield embedding, ellipses, _refitted_distances(points, training, shrinkage)


def refit_count(n_cells: int) -> int:
    return _MOST_REFITS if n_cells < _MANY_CELLS else _FEWEST_REFITS


def _refitted_distances(points: np.ndarray, training: TrainingRows, shrinkage: Shrinkage) -> Distances:
    def refitted(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
        fitted = Ellipses.of(
            points[learned], training.y[learned], training.weights[learned], training.n_labels, shrinkage
        )
        own = fitted.distances(points[tested])
        return np.hstack([own.square, own.log_determinant, own.dimension])

    joined = training.fold_scores(refit_count(points.size), refitted)
    return Distances(*np.split(joined, [training.n_labels, -1], axis=1))


def block_states(fitted: list[EllipticalBlock]) -> list[list[State]]:
    return [[state_of(embedding), state_of(ellipses)] for embedding, ellipses in fitted]


def restored_blocks(states: list[list[State]]) -> list[EllipticalBlock]:
    return [(from_state(Embedding, embedding), from_state(Ellipses, ellipses)) for embedding, ellipses in states]
