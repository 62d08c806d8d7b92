"""The rows that a check looks at, and the log loss by which it prices a mend."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from ..data import Rows, inner_folds, label_capped
from ..densities import HeldOut

#: Budgets of time. The first also keeps faults too slight to matter, such as a correlation of 0.05, from being found.
MOST_ROWS = 2000
_MOST_LABELS = 20
#: A label with fewer rows has no shape to speak of.
FEWEST_IN_LABEL = 5
_FOLDS = 5
#: In nats: how far a label that the model ruled out is taken to lie behind the others.
_RULED_OUT = 50.0


def without_impossible(log_density: np.ndarray) -> np.ndarray:
    possible = np.isfinite(log_density)
    lowest = np.min(log_density, axis=1, keepdims=True, where=possible, initial=0.0)
    return np.where(possible, log_density, lowest - _RULED_OUT)


@dataclass(frozen=True, eq=False)
class Sample:
    rows: Rows
    #: Where the rows stand among the held-out ones.
    positions: np.ndarray
    #: The codes of the labels that are checked, and each row's position among them.
    kept: np.ndarray
    y: np.ndarray
    log_density: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, held_out: HeldOut, shares: np.ndarray, most: int) -> Self:
        """About so many rows of the commonest labels. The largest labels are thinned first."""
        y = held_out.rows.y
        counts = np.bincount(y, minlength=len(shares)) * (shares > 0)
        kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LABELS])
        kept = kept[counts[kept] >= FEWEST_IN_LABEL]
        positions = np.flatnonzero(np.isin(y, kept))
        positions = positions[label_capped(y[positions], most)]

        rows = held_out.rows.take(positions)
        scores = without_impossible(held_out.log_density[np.ix_(positions, kept)])
        return cls(rows, positions, kept, kept.searchsorted(rows.y), scores, shares[kept] / shares[kept].sum())

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def labels(self) -> tuple[Any, ...]:
        return tuple(self.rows.layout.labels[at] for at in self.kept)

    @cached_property
    def units(self) -> np.ndarray:
        """Codes from 0 for the rows that belong together."""
        units = self.rows.design.units
        return np.arange(len(self)) if units is None else pd.factorize(units)[0]

    @cached_property
    def weight(self) -> np.ndarray:
        """Each row's part of the independent rows that all are worth (Kish)."""
        count = self.rows.design.headcount(len(self))
        if self.rows.design.stretches is not None or self.rows.design.alike_both_ways:
            return count if self.rows.weights is None else self.rows.weights
        return count * count.sum() / np.square(np.bincount(self.units, count)).sum()

    def folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Masks of the rows that learn, and of those that are held out in turn."""
        return (fold for fold in inner_folds(self.y, _FOLDS, self.rows.design, 0) if fold[1].any())

    def mean(self, values: np.ndarray) -> float:
        """Over a population with the fit's label shares."""
        return float(self.shares @ (np.bincount(self.y, self.weight * values) / np.bincount(self.y, self.weight)))

    def log_proba(self, log_density: np.ndarray) -> np.ndarray:
        return special.log_softmax(log_density + np.log(self.shares), axis=1)

    def log_loss(self, log_density: np.ndarray) -> float:
        return -self.mean(self.log_proba(log_density)[np.arange(len(self)), self.y])

    def saving(self, log_ratio: np.ndarray) -> float:
        """The log loss saved by multiplying the densities by a (row, label) ratio, to the power that helps most.

        The power is at most 1. A ratio of marginals is exact only for independent columns, and overshoots otherwise.
        """

        def loss(power: float) -> float:
            return self.log_loss(self.log_density + power * log_ratio)

        return max(0.0, loss(0) - min(loss(1), float(optimize.minimize_scalar(loss, bounds=(0, 1)).fun)))
