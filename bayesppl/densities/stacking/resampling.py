"""Simulating a stack's rows: propose from the backdrop, and resample by the pool's probability of the label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...errors import UnsupportedError
from .backdrop import Backdrop
from .grid import Grid


@dataclass(frozen=True, eq=False)
class Proposals:
    values: np.ndarray
    #: With these weights, the rows are a sample of the backdrop.
    weights: np.ndarray

    @classmethod
    def of(cls, backdrop: Backdrop, grid: Grid, y: np.ndarray, size: int, rng: np.random.Generator) -> Self:
        """About `size` rows, half of them from near the labels wanted in `y`, which may be rare."""
        wanted = np.bincount(y, minlength=len(backdrop.shares)) / len(y)
        counts = np.ceil(size * (backdrop.shares + wanted) / 2).astype(np.int64)
        return cls(backdrop.simulate(grid, counts, rng), np.repeat(backdrop.shares / counts, counts))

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
