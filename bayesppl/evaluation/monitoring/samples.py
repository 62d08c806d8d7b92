"""Rows as a sample: what each weighs in a mean, and which of them are independent draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ...data import Design, Rows, cut_in_time, separate_rows

#: Up to this many labels, a dense product is the quicker.
_FEW_LABELS = 8


def slowest_crowding(values: np.ndarray, design: Design) -> float:
    ranks = (np.unique_inverse(cells).inverse_indices for cells in values.T)
    return max((design.crowding(own) for own in ranks if own.any()), default=1.0)


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """A unit is a subject, a stretch of time, a record with its copies, or else a single row."""

    #: Each row's share of the population. They sum to 1.
    weight: np.ndarray
    #: How many independent draws each unit stands for: more than one if it is a row that was seen several times.
    draws: np.ndarray
    #: Each row's unit, as codes from 0. None if every row is its own.
    units: np.ndarray | None
    #: Subjects that move together have two kinds of unit. This is the sample by the kind of which there are more.
    crossed: "WeightedRows | None" = None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        if (timed := rows.design.across_subjects) is not None:
            by_subject = cls.of(replace(rows, design=replace(rows.design, shared=None)))
            by_stretch = replace(cls.of(replace(rows, design=timed)), weight=by_subject.weight)
            finer, coarser = sorted((by_subject, by_stretch), key=lambda own: own.noise)
            return replace(coarser, crossed=finer)
        count, (positions, design) = rows.design.headcount(len(rows)), separate_rows(rows)
        if design.times is not None and design.stretches is not None:
            # A stretch counts as one draw, so it is cut no longer than the slowest column needs.
            crowding = slowest_crowding(rows.values, design)
            units = cut_in_time(design.times, count, max(design.stretches.max() + 1, count.sum() // crowding**2))
            return cls(count / count.sum(), np.ones(units.max() + 1), units)
        if design.units is None:
            return cls(count / count.sum(), count, None)
        _, first, pieces = np.unique(positions, return_index=True, return_counts=True)
        _, member, units = np.unique(design.units[first], return_index=True, return_inverse=True)
        return cls(count / count.sum(), pieces[member].astype(float), units)

    def reweighted(self, factor: np.ndarray) -> Self:
        return replace(self, weight=self.weight * factor, crossed=self.crossed and self.crossed.reweighted(factor))

    @cached_property
    def _unit_weight(self) -> np.ndarray:
        return self.weight if self.units is None else np.bincount(self.units, self.weight)

    @cached_property
    def _summing(self) -> sparse.csr_array:
        return sparse.csr_array((self.weight, (self.units, np.arange(len(self.weight)))))

    @cached_property
    def noise(self) -> float:
        """The variance of a mean over that of one draw: 1 / n for n equal draws."""
        return float(self._unit_weight**2 @ (1 / self.draws))

    @cached_property
    def heaviest(self) -> float:
        """The most that one draw weighs."""
        return float((self._unit_weight / self.draws).max())

    def variances(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (row, function) deviations: the variance of their mean, and that of one draw."""
        if self.units is None:
            of_mean, of_draw = np.array([self.weight**2 / self.draws, self.weight]) @ np.square(deviations)
            return of_mean, of_draw
        squares = np.square(self._summing @ deviations)
        of_mean, of_draw = (1 / self.draws) @ squares, (1 / self._unit_weight.clip(min=1e-100)) @ squares
        if self.crossed is None:
            return of_mean, of_draw
        also_of_mean, also_of_draw = self.crossed.variances(deviations)
        return of_mean + also_of_mean, of_draw + also_of_draw * self.crossed.noise / self.noise


@dataclass(frozen=True, eq=False)
class ReferenceSample:
    sample: WeightedRows
    y: np.ndarray
    n_labels: int

    @cached_property
    def shares(self) -> np.ndarray:
        return np.bincount(self.y, self.sample.weight, self.n_labels)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many independent draws each label's rows are worth."""
        noise = np.array([self.sample.reweighted(self.y == at).noise for at in range(self.n_labels)])
        return self.shares**2 / noise.clip(min=1e-300)

    @cached_property
    def _averaging(self) -> sparse.csr_array | np.ndarray:
        weight = self.sample.weight / self.shares[self.y]
        averaging = sparse.csr_array((weight, (self.y, np.arange(len(self.y)))), (self.n_labels, len(self.y)))
        return averaging.toarray() if self.n_labels <= _FEW_LABELS else averaging

    def label_means(self, values: np.ndarray) -> np.ndarray:
        """From (row, function) to (label, function)."""
        return self._averaging @ values

    def within_labels(self, values: np.ndarray) -> np.ndarray:
        """Deviations from each label's mean, with Bessel's correction."""
        deviations = (values.T - self.label_means(values).T.take(self.y, axis=1)).T
        deviations *= self._bessel
        return deviations

    @cached_property
    def _bessel(self) -> np.ndarray:
        return np.sqrt(self.sizes / (self.sizes - 1))[self.y, None]

    def under(self, shares: np.ndarray) -> WeightedRows:
        """As a sample of a population with these label shares."""
        return self.sample.reweighted((shares / self.shares)[self.y])
