"""p(x), whatever the label: the factor that turns a pool's probabilities back into class densities.

It cancels from every probability, and serves typicality, simulation and the value of information. It is a mixture over
the labels, or their clusters, each a Student-t on the numeric columns' normal scores with independent categorical ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Annotated, Self

import numpy as np

from ...data import Rows
from ...errors import UnsupportedError
from ...numerics import log_mean_exp
from ...storage import Saved, State, from_state, state_of
from .coarse_grid import CoarseGrid
from .elliptical_member import (
    Distances,
    Ellipses,
    EllipticalBlock,
    EllipticalRecipe,
    Shrinkage,
    block_states,
    fitted_blocks,
    refit_count,
    restored_blocks,
)
from .grid import Grid, GriddedRows, normal_scores
from .training_rows import Clusters, TrainingRows

#: Just enough shrinkage to keep each label's covariance invertible. It changes no probability.
_RECIPE = EllipticalRecipe("marginal", normal_scores, lambda size: Shrinkage(size + 2, ridge=1.0, floor=0.01))
#: The degrees of freedom and the scales among which leave-one-out likelihood chooses.
_TAILS = (3.0, 5.0, 8.0, 15.0, 40.0, 200.0)
_SCALES = 2 ** np.arange(-3, 1.1, 0.25)
#: A column with this many rows for each distinct value is simulated on those values alone.
_REPEATS = 10
#: The fewest and the most simulated rows that place the cuts between those values.
_CUTTING_ROWS = (1000, 4000)
#: They are few, because where the labels look alike their shares would drift far to make up a trifle.
_BALANCING_STEPS = 10


@dataclass(frozen=True, eq=False)
class MarginalDensity:
    shares: Annotated[np.ndarray, Saved("shares")]
    blocks: Annotated[list[EllipticalBlock], Saved("blocks")]
    #: (block, 2): degrees of freedom and scale, chosen by leave-one-out likelihood.
    tails: Annotated[np.ndarray, Saved("tails")]
    #: For each categorical column of the grid, the (level, label) counts.
    levels: Annotated[list[np.ndarray], Saved("levels")]
    #: Over the layout's columns: a constant's value, and NaN for the rest.
    constants: Annotated[np.ndarray, Saved("constants")]
    #: Over the grid's columns: whether cells are whole numbers, and whether they keep to the knots.
    whole: Annotated[np.ndarray, Saved("whole")]
    repeating: Annotated[np.ndarray, Saved("repeating")]
    #: Each component's label. Fits of the first release have one component for each label, and none of this.
    labels: Annotated[np.ndarray | None, Saved("labels")] = None
    #: Laid out like the grid's knots: up to where a simulated cell becomes that knot. The first release cut halfway.
    cuts: Annotated[np.ndarray | None, Saved("cuts")] = None

    @classmethod
    def of(cls, clusters: Clusters, label_shares: np.ndarray) -> Self:
        training, labels = clusters
        counts = np.bincount(training.y, training.weights, len(labels)) + 0.5
        shares = label_shares[labels] * counts / np.bincount(labels, counts)[labels]
        rows, grid, y, judged = training.rows, training.cells.grid, training.y, training.judged
        fitted, tails = [], []
        if not grid.unordered.all():
            for embedding, ellipses, held_out in fitted_blocks(_RECIPE, training, np.flatnonzero(~grid.unordered)):
                fitted.append((embedding, ellipses))
                tails.append(_best_tail(held_out, y[judged], training.weights[judged]))
        levels = _level_counts(rows, grid)
        constants = np.fmax.reduce(rows.values, axis=0)
        constants[[column.role == "context" for column in rows.layout.columns]] = np.nan
        cells = rows.values[:, grid.columns]
        whole = ~(cells % 1 > 0).any(axis=0)
        distinct = np.array([len(np.unique(column[~np.isnan(column)])) for column in cells.T])
        repeating = (distinct <= grid.sizes - 2) & (_REPEATS * distinct <= len(y))
        marginal = cls(shares, fitted, np.reshape(tails, (-1, 2)), levels, constants, whole, repeating, labels)
        return marginal._with_cuts(training) if (repeating & ~grid.unordered).any() else marginal

    def _with_cuts(self, training: TrainingRows) -> Self:
        """Each value of a column of few, such as a rating, is then simulated as often as it was seen."""
        grid, size = training.cells.grid, np.clip(2 * len(training.y), *_CUTTING_ROWS)
        smooth = self._smooth_rows(grid, np.ceil(size * self.shares).astype(np.int64), np.random.default_rng(0))
        cuts = [np.zeros(len(knots)) for knots in grid.split_knots]
        for slot in np.flatnonzero(self.repeating & ~grid.unordered):
            up_to = np.cumsum(training.bin_counts[slot, : len(cuts[slot])].sum(axis=1))
            cuts[slot] = np.quantile(smooth[:, grid.columns[slot]], up_to / up_to[-1])
        return replace(self, cuts=np.concatenate(cuts))

    @classmethod
    def restored(cls, state: State) -> Self:
        return from_state(cls, state | {"blocks": restored_blocks(state["blocks"])})

    def without_rows(self, coarse: CoarseGrid) -> Self:
        constants = self.constants.copy()
        constants[coarse.grid.columns] = np.nan
        return replace(self, blocks=coarse.blocks(self.blocks), constants=constants)

    def state(self) -> State:
        return state_of(self) | {"blocks": block_states(self.blocks)}

    @property
    def component_labels(self) -> np.ndarray:
        return np.arange(len(self.shares)) if self.labels is None else self.labels

    def balanced(self, proposals: "Proposals", proba: np.ndarray, label_shares: np.ndarray) -> Self:
        """With shares under which the mean of the proposals' P(label | x) is `label_shares`.

        Each class density then integrates to 1.
        """
        member_of = np.eye(len(self.shares))[proposals.components]
        mean_proba, shares = member_of.T @ proba / member_of.sum(axis=0)[:, None], self.shares
        for _ in range(_BALANCING_STEPS):
            shares = shares * (label_shares / (shares @ mean_proba).clip(min=label_shares / 2))[self.component_labels]
            shares /= shares.sum()
        return replace(self, shares=shares)

    def held_out_log_density(self, training: TrainingRows, values: np.ndarray) -> np.ndarray:
        """Of the judged rows' `values`, which may hide some cells, without what those rows' units taught."""
        grid, judged = training.cells.grid, training.judged
        if training.plain:
            return self.log_density(GriddedRows(values, grid), training.y[judged])
        points = [embedding(training.cells) for embedding, _ in self.blocks]

        def refitted(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
            known = (training.y[learned], training.weights[learned], training.n_labels)
            fitted = [
                (embedding, Ellipses.of(own[learned], *known, _RECIPE.shrinkage(own.shape[1])))
                for (embedding, _), own in zip(self.blocks, points, strict=True)
            ]
            fold = replace(self, blocks=fitted, levels=_level_counts(training.rows.take(learned), grid))
            return fold.log_density(GriddedRows(values[np.searchsorted(judged, tested)], grid))

        return training.fold_scores(refit_count(training.rows.values.size), refitted)

    def log_density(self, cells: GriddedRows, y: np.ndarray | None = None) -> np.ndarray:
        """With `y`, the cells are training rows, and each is left out."""
        grid, joint = cells.grid, np.log(self.shares)[None].repeat(len(cells), axis=0)
        for (embedding, ellipses), (tail, scale) in zip(self.blocks, self.tails, strict=True):
            points = embedding(cells)
            joint += (
                ellipses.log_density(points, tail, scale)
                if y is None
                else ellipses.distances(points, y).log_density(tail, scale)
            )
            knot, along = embedding.segments(cells)
            slopes = embedding.rises.take(knot) / grid.steps[embedding.source].take(knot)
            joint += np.log(np.where(np.isnan(along), 1.0, slopes.clip(min=1e-300))).sum(axis=1, keepdims=True)
        for at, table in zip(grid.columns[grid.unordered], self.levels, strict=True):
            seen = cells.values[:, at] < len(table)  # Neither missing nor a new group.
            own = 0 if y is None else y[seen, None] == np.arange(len(self.shares))
            counts = table[cells.values[seen, at].astype(np.int64)] - own
            joint[seen] += np.log(_level_shares(counts, table.sum(axis=0) - own, len(table)))
        return log_mean_exp(joint.T) + np.log(joint.shape[1])

    def simulate(self, grid: Grid, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """So many rows from each component, in order."""
        values = self._smooth_rows(grid, counts, rng)
        for slot in np.flatnonzero(~grid.unordered).tolist():
            values[:, grid.columns[slot]] = self._like_training(values[:, grid.columns[slot]], grid, slot)
        for at, table in zip(grid.columns[grid.unordered], self.levels, strict=True):
            shares = _level_shares(table, table.sum(axis=0), len(table))
            drawn = [rng.choice(len(table), count, p=own) for own, count in zip(shares.T, counts, strict=True)]
            values[:, at] = np.concatenate(drawn)
        return values

    def _smooth_rows(self, grid: Grid, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Only the numeric columns are drawn, and none is rounded."""
        values = np.tile(self.constants, (counts.sum(), 1))
        for (embedding, ellipses), (tail, scale) in zip(self.blocks, self.tails, strict=True):
            each = zip(ellipses.means, ellipses.roots, ellipses.counts, counts, strict=True)
            points = np.concatenate(
                [_student_rows(mean, root, n_seen, n, tail, scale, rng) for mean, root, n_seen, n in each]
            )
            for slot, heights, own in zip(embedding.source, embedding.heights, points.T, strict=True):
                knots = grid.split_knots[slot]
                values[:, grid.columns[slot]] = np.interp(own, heights[: len(knots)], knots)
        return values

    def _like_training(self, cells: np.ndarray, grid: Grid, slot: int) -> np.ndarray:
        """Keep counts whole and amounts positive, as members may require."""
        seen, end = grid.split_knots[slot][1:-1], grid.ends[slot]
        if self.repeating[slot]:
            cuts = (seen[1:] + seen[:-1]) / 2 if self.cuts is None else self.cuts[end - len(seen) - 1 : end - 2]
            return seen[np.searchsorted(cuts, cells)]
        if self.whole[slot]:
            cells = np.round(cells)
        return np.where(cells <= 0, seen[0], cells) if seen[0] >= 0 else cells


def _level_counts(rows: Rows, grid: Grid) -> list[np.ndarray]:
    tables = []
    for at in grid.columns[grid.unordered]:
        seen, counts = ~np.isnan(rows.values[:, at]), np.zeros((rows.layout.columns[at].n_levels, rows.layout.n_labels))
        places = (rows.values[seen, at].astype(np.int64), rows.y[seen])
        np.add.at(counts, places, 1 if rows.weights is None else rows.weights[seen])
        tables.append(counts)
    return tables


def _level_shares(counts: np.ndarray, totals: np.ndarray, n_levels: int) -> np.ndarray:
    """P(level | label) from (..., label) counts, with a prior of one row a level, centred on the pooled shares."""
    pooled = (counts.sum(axis=-1, keepdims=True) + 0.5) / (totals.sum(axis=-1, keepdims=True) + 0.5 * n_levels)
    return (counts + n_levels * pooled) / (totals + n_levels)


def _student_rows(
    mean: np.ndarray, root: np.ndarray, n_seen: float, count: int, tail: float, scale: float, rng: np.random.Generator
) -> np.ndarray:
    normal = rng.standard_normal((count, len(mean))) @ root
    return mean + normal * np.sqrt(scale * (1 + 1 / max(n_seen, 0.5)) * tail / rng.chisquare(tail, (count, 1)))


def _best_tail(distances: Distances, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    rows = np.arange(0, len(y), 1 + len(y) // 1000)
    own = Distances(distances.square[rows, y[rows], None], np.zeros((1, 1)), distances.dimension[rows])
    return max(product(_TAILS, _SCALES), key=lambda shape: weights[rows] @ own.log_density(*shape)[:, 0])


@dataclass(frozen=True, eq=False)
class Proposals:
    values: np.ndarray
    #: With these weights, the rows are a sample of the marginal density.
    weights: np.ndarray
    #: The component of that density that made each.
    components: np.ndarray

    @classmethod
    def of(cls, marginal: MarginalDensity, grid: Grid, y: np.ndarray, size: int, rng: np.random.Generator) -> Self:
        """About `size` rows, half of them from near the labels wanted in `y`, which may be rare."""
        labels, shares = marginal.component_labels, marginal.shares
        wanted = np.bincount(y, minlength=labels[-1] + 1) / len(y)
        within_label = shares / np.bincount(labels, shares)[labels]
        counts = np.ceil(size * (shares + wanted[labels] * within_label) / 2).astype(np.int64)
        components = np.repeat(np.arange(len(counts)), counts)
        return cls(marginal.simulate(grid, counts, rng), (shares / counts)[components], components)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def effective_size(self) -> float:
        return float(1 / np.square(self.weights).sum())

    def resampled(
        self, y: np.ndarray, log_proba: np.ndarray, rng: np.random.Generator, tilt: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """A row for each label in `y`. Systematic resampling repeats a proposal only when its weight demands it."""
        chosen = np.empty(len(y), dtype=np.int64)
        order = rng.permutation(len(self))
        for label, count in zip(*np.unique_counts(y), strict=True):
            mass = np.cumsum((self.weights * tilt * np.exp(log_proba[:, label]))[order])
            if not mass[-1] > 0:
                raise UnsupportedError(
                    f"The stack's members rule out one label in all of {len(self):,} proposed rows, so it cannot be "
                    "simulated. Use held-out rows instead."
                )
            picks = np.searchsorted(mass, (np.arange(count) + 1 - rng.random()) / count * mass[-1])
            chosen[y == label] = order[rng.permutation(picks)]
        return self.values[chosen]
