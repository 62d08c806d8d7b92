"""The member of `Auto` that corrects the smooth ones, by gradient boosting from the pool of their held-out scores.

The folds' models grow side by side, and stop together when their held-out rows gain no more.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from scipy import special

from ...numerics import map_blocks
from ...storage import Saved
from . import symmetric_trees
from .coarse_grid import CoarseGrid
from .grid import GriddedRows
from .member import FoldedMember, Trained
from .pool import HeldOutRows, Pool
from .training_rows import TrainingRows

_FOLDS = 5
#: The trees that grow between two looks at the held-out rows, the most looks, and the looks in vain before stopping.
_TREES_PER_LOOK = 20
_MOST_LOOKS = 20
_PATIENCE = 2
#: The share of the columns that a cut tries, and the most.
_TRIED = 0.4
_MOST_TRIED = 24
_SCORED_ROWS = 1024


@dataclass(eq=False)
class BoostedMember(FoldedMember):
    #: The arrays that the module `symmetric_trees` describes, over (fold, tree, ...).
    column: Annotated[np.ndarray, Saved("column")]
    mask: Annotated[np.ndarray, Saved("mask")]
    mass: Annotated[np.ndarray, Saved("mass")]
    steps: Annotated[np.ndarray, Saved("steps")]

    @classmethod
    def trained(cls, smooth: list[Trained], training: TrainingRows, seed: list[int]) -> Trained | None:
        """None if the trees find nothing to correct."""
        grid, judged, scores = training.cells.grid, HeldOutRows.of(training), np.array([own for _, own in smooth])
        pool = Pool.of(scores, judged, grouped=training.rows.design.groups is not None)
        start = pool.log_proba(pool.terms(scores, judged.presence), judged.presence, judged.gap_scores)
        # The trees take the labels in order of appearance, so that their names decide no cut.
        order = pd.unique(np.append(judged.y, np.arange(training.n_labels)))
        place = np.argsort(order)
        y = place[judged.y]
        start = start.take(order, axis=1)
        start = start if training.n_labels > 2 else start[:, 1:] - start[:, :1]
        bins = np.ascontiguousarray(training.cells.bins[training.judged].T)
        learning, folds = zip(*training.folds(_FOLDS), strict=True)
        corrected, held_out = np.tile(start, (len(folds), 1, 1)), start.copy()
        n_tried = int(np.clip(np.ceil(_TRIED * len(bins)), min(2, len(bins)), _MOST_TRIED))
        # Fixed seeds: like an exact family's, these probabilities do not depend on the fit's seed.
        rngs = [np.random.default_rng(fold) for fold in range(len(folds))]

        def grow(fold: slice) -> tuple[np.ndarray, ...]:
            at = fold.start
            rows = (bins, grid.sizes, grid.unordered, y, judged.worth * (learning[at][training.judged] & ~folds[at]))
            return symmetric_trees.boost(*rows, corrected[at], _TREES_PER_LOOK, n_tried, rngs[at])

        def loss() -> float:
            log_proba = special.log_softmax(_by_label(held_out), axis=1)
            return -log_proba[np.arange(len(y)), y] @ judged.worth

        grown: list[list[np.ndarray]] = []
        least, n_kept, best = loss() - 1e-6, 0, start
        while len(grown) < min(_MOST_LOOKS, n_kept + _PATIENCE):
            grown.append([np.stack(part) for part in zip(*map_blocks(grow, len(folds), 1), strict=True)])
            for own, tested in zip(corrected, folds, strict=True):
                held_out[tested] = own[tested]
            if (latest := loss()) < least:
                least, n_kept, best = latest, len(grown), held_out.copy()
        if not n_kept:
            return None
        column, mask, mass, steps = (np.concatenate(part, axis=1) for part in zip(*grown[:n_kept], strict=True))
        if training.n_labels > 2:
            steps = steps.take(place, axis=-1)
        elif order[0] == 1:
            steps = -steps
        member = cls("boosted corrections", grid.columns, seed, column, mask, mass, steps)
        return member, _by_label(best - start)[:, place]

    def without_rows(self, coarse: CoarseGrid) -> "BoostedMember":
        return self

    def scores_by_fold(self, cells: GriddedRows) -> np.ndarray:
        bins, scores = cells.bins, np.zeros((len(self.steps), len(cells), self.steps.shape[-1]))

        def add(rows: slice) -> None:
            by_column = np.ascontiguousarray(bins[rows].T)
            for *trees, own in zip(self.column, self.mask, self.mass, self.steps, scores, strict=True):
                symmetric_trees.add_steps(by_column, *trees, own[rows])

        map_blocks(add, len(cells), _SCORED_ROWS)
        return _by_label(scores)


def _by_label(scores: np.ndarray) -> np.ndarray:
    return scores if scores.shape[-1] > 1 else np.concatenate([np.zeros(scores.shape), scores], axis=-1)
