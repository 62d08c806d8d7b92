"""The members of `Auto` that catch interactions and spikes: pools of Pólya trees.

A tree partitions the bins of the grid into boxes. Each label has its own mass in each box, and within a box the columns
are independent with their pooled marginals. That is a normalised density for every label, with exact marginals.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy import special

from ...data import inner_folds
from ...numerics import map_blocks
from ...storage import Saved, State, from_state, state_of
from ..held_out import share_worth
from . import polya_trees
from .coarse_grid import CoarseGrid
from .grid import GriddedRows
from .member import MEMBER_DRAWS, Member, Trained
from .training_rows import TrainingRows

#: Trees come in rounds of four, and each row is left out of one tree in every round.
_FOLDS = 4
#: Budgets of time: the rows that one tree sees, and the columns that one node tries (or √columns, if that is more).
_MOST_TREE_ROWS = 30_000
_MOST_TRIED = 40
#: A tree has roughly this many nodes at most, or fewer with over 20 labels.
_NODES = 2000
#: The rows' worth of the Beta prior at each cut, for an average label. It was tuned with `Auto`'s other settings.
_PRIOR_ROWS = 0.5
#: Budgets of time: the trees and the rows from which a forest's spread is estimated, and the rows in one task.
_REDRAWN_TREES = 16
_REDRAWN_ROWS = 10_000
_SCORED_ROWS = 1024
#: The running products of one task, which every tree goes over, stay in the cache.
_SCORED_NUMBERS = 30_000


@dataclass(frozen=True)
class ForestRecipe:
    name: str
    n_trees: int
    #: The share of the columns that a node tries, at one random cut each or at every cut.
    tried: float
    random_cuts: bool = False
    #: The prior log odds that a cut makes no difference between the labels.
    doubt: float | None = None
    #: With groups, whether a tree sees only as many rows as they are worth.
    discounted: bool = True


@dataclass(frozen=True, eq=False)
class Trees:
    """Trees laid end to end, in the arrays that the module `polya_trees` describes."""

    roots: Annotated[np.ndarray, Saved("roots")]
    column: Annotated[np.ndarray, Saved("column")]
    mask: Annotated[np.ndarray, Saved("mask")]
    child: Annotated[np.ndarray, Saved("child")]
    share: Annotated[np.ndarray, Saved("share")]
    #: (node, label), relative to the product of the pooled marginals.
    density: Annotated[np.ndarray, Saved("density")]

    def mean_log_density(self, bins: np.ndarray, use: np.ndarray | None = None) -> np.ndarray:
        """Over the trees, or over those that (tree, row) `use` names."""
        total = np.zeros((len(bins), self.density.shape[1]))

        def score(rows: slice) -> None:
            own = np.ones((len(self.roots), rows.stop - rows.start), bool) if use is None else use[:, rows].copy()
            polya_trees.add_log_densities(
                bins[rows], self.roots, self.column, self.mask, self.child, self.share, self.density, own, total[rows]
            )
            total[rows] /= len(self.roots) if use is None else own.sum(axis=0)[:, None]

        map_blocks(score, len(bins), min(_SCORED_ROWS, _SCORED_NUMBERS // total.shape[1]))
        return total


@dataclass(eq=False)
class Forest(Member):
    name: str
    trees: Trees
    #: The rows' worth of each label's Beta prior.
    prior: np.ndarray
    doubt: float | None
    seed: list[int]
    training: TrainingRows
    discounted: bool = True
    #: Those of `_redrawn`, in a policy, which has no rows to redraw them from.
    drawn_densities: np.ndarray | None = None

    held_out = "out-of-bag"

    def __post_init__(self) -> None:
        self.columns = self.training.cells.grid.columns

    @classmethod
    def trained(cls, recipe: ForestRecipe, training: TrainingRows, seed: list[int]) -> Trained:
        cells, y, n_labels = training.cells, training.y, training.n_labels
        by_column, n_rows = np.ascontiguousarray(cells.bins.T), len(y)
        weights, units = _tree_weights(training, recipe.discounted), training.units
        counts = np.bincount(y, weights, n_labels)
        prior = _PRIOR_ROWS * n_labels * (counts + 1) / (counts.sum() + n_labels)
        bin_mass = training.bin_counts.sum(axis=2) + 0.1 * (
            np.arange(polya_trees.MOST_BINS) < cells.grid.sizes[:, None]
        )
        n_tried = int(np.clip(np.ceil(recipe.tried * len(by_column)), 2, max(_MOST_TRIED, np.sqrt(len(by_column)))))
        size = min(int(np.ceil(counts.sum())), _MOST_TREE_ROWS)
        fewest = max(3, int(2 * size * max(1, n_labels / 20) / _NODES))
        x_log_x = special.xlogy(np.arange(size + 1), np.arange(size + 1))
        unused = np.ones((recipe.n_trees, len(training.judged)), dtype=bool)

        def grow_rounds(rounds: slice) -> list[tuple[np.ndarray, ...]]:
            grown = []
            for round_ in range(rounds.start, rounds.stop):
                # A fixed seed: like an exact family's, these probabilities do not depend on the fit's seed.
                rng = np.random.default_rng([round_, recipe.random_cuts, recipe.n_trees])
                turn = rng.permutation(units.max() + 1)[units]
                if training.rows.design.alike_both_ways:
                    folds = inner_folds(np.zeros_like(y), _FOLDS, training.rows.design, round_)
                else:
                    folds = [(~own, own) for own in turn % _FOLDS == np.arange(_FOLDS)[:, None]]
                for fold, (inside, outside) in enumerate(folds):
                    if training.plain:
                        inside &= turn < _MOST_TREE_ROWS * _FOLDS // (_FOLDS - 1)
                        outside |= ~inside
                    seen = np.flatnonzero(inside) if training.plain else _resampled(weights * inside, units, size, rng)
                    unused[round_ * _FOLDS + fold] = outside[training.judged]
                    settings = (n_tried, recipe.random_cuts, fewest, x_log_x, rng)
                    *tree, tally = polya_trees.grow(by_column, cells.grid.unordered, y, n_labels, seen, *settings)
                    share = polya_trees.reference_shares(*tree, bin_mass)
                    density = _densities(tree[2], share, tally.reshape(-1, 1, n_labels), prior, recipe.doubt)
                    grown.append((*tree, share, density))
            return grown

        n_rounds = recipe.n_trees // _FOLDS
        parts = map_blocks(grow_rounds, n_rounds, n_rounds if n_rows < 400 else 2)
        grown = [tree for part in parts for tree in part]
        roots = np.cumsum([0, *(len(tree[0]) for tree in grown[:-1])])
        trees = Trees(roots, *map(np.concatenate, zip(*grown, strict=True)))
        forest = cls(recipe.name, trees, prior, recipe.doubt, seed, training, recipe.discounted)
        return forest, trees.mean_log_density(cells.bins[training.judged], unused)

    @classmethod
    def restored(cls, state: State, training: TrainingRows) -> Self:
        trees = from_state(Trees, state["trees"])
        optional = state.get("discounted", True), state.get("drawn_densities")
        return cls(state["name"], trees, state["prior"], state["doubt"], state["seed"], training, *optional)

    def state(self) -> State:
        plain = {"name": self.name, "prior": self.prior, "doubt": self.doubt, "seed": self.seed}
        if self.drawn_densities is not None:
            plain["drawn_densities"] = self.drawn_densities
        return (
            plain | ({} if self.training.plain else {"discounted": self.discounted}) | {"trees": state_of(self.trees)}
        )

    def without_rows(self, coarse: CoarseGrid) -> Self:
        training = self.training.emptied(coarse.grid)
        return replace(self, training=training, drawn_densities=self._redrawn.density.astype(np.float32))

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        return self.trees.mean_log_density(cells.bins)

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray:
        return self._redrawn.mean_log_density(cells.bins).reshape(len(cells), -1, MEMBER_DRAWS).transpose(2, 0, 1)

    @cached_property
    def _redrawn(self) -> Trees:
        """The first few trees with masses from a Bayesian bootstrap, whose row weights the trees share."""
        if self.drawn_densities is not None:
            density = self.drawn_densities.astype(float)
            return replace(self.trees, roots=self.trees.roots[:_REDRAWN_TREES], density=density)
        trees, rng, step = self.trees, np.random.default_rng(self.seed), 1 + len(self.training.y) // _REDRAWN_ROWS
        bins, y = self.training.cells.take(slice(None, None, step)).bins, self.training.y[::step].copy()
        # Each row kept stands for `step` rows, and varies as their sum would. A subject's rows vary as one.
        worth = step * _tree_weights(self.training, self.discounted)[::step, None]
        if self.training.rows.design.units is None:
            weights = rng.gamma(worth, size=(len(y), MEMBER_DRAWS))
        else:
            units = self.training.units[::step]
            sizes = np.bincount(self.training.units)
            stands_for = (step * np.bincount(units, minlength=len(sizes)) / sizes).clip(min=1)[:, None]
            weights = worth * (rng.gamma(stands_for, size=(len(sizes), MEMBER_DRAWS)) / stands_for)[units]
        densities = []
        for nodes in map(slice, trees.roots[:_REDRAWN_TREES], trees.roots[1:]):
            column, mask, child, share = trees.column[nodes], trees.mask[nodes], trees.child[nodes], trees.share[nodes]
            counts = np.zeros((len(column), MEMBER_DRAWS, len(self.prior)))
            polya_trees.recount(bins, y, weights, column, mask, child, share, counts, rng)
            densities.append(_densities(child, share, counts, self.prior, self.doubt))
        return replace(trees, roots=trees.roots[:_REDRAWN_TREES], density=np.concatenate(densities))


def _tree_weights(training: TrainingRows, discounted: bool) -> np.ndarray:
    design = training.rows.design
    seen = design.seen(len(training.y))
    return (
        training.weights
        if discounted or (not design.correlation and design.groups is None)
        else seen * share_worth(seen)
    )


def _resampled(weights: np.ndarray, units: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """As many rows as the weights add up to, by systematic sampling, so that each unit gets its share of them."""
    order = np.lexsort([rng.random(len(units)), units])
    running = weights[order].cumsum()
    size = min(round(running[-1]), most)
    return np.sort(order[np.searchsorted(running, (np.arange(size) + 1 - rng.random()) / max(size, 1) * running[-1])])


def _densities(
    child: np.ndarray, share: np.ndarray, counts: np.ndarray, prior: np.ndarray, doubt: float | None
) -> np.ndarray:
    densities = polya_trees.node_densities(child, share, counts, prior, -np.inf if doubt is None else doubt)
    return densities.mT.reshape(len(child), -1)
