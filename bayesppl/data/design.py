"""How rows were sampled: whose they are, how often each was seen, and when."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import special

from ..errors import InputError
from ..storage import Saved
from ..wording import listed
from .columns import numeric_cells
from .labels import hash_values
from .recording import Recording

#: Past this total, float64 no longer counts single rows.
_MOST_WEIGHT = 1e15
#: Time is cut into so many stretches, or the root of the rows if that is less. More would be too short to be unlike
#: their neighbours, and fewer would widen an interval by over 5% for want of degrees of freedom.
_MOST_STRETCHES = 20
#: Over so many, chance gives this design effect in 5% of tables (χ² with 19 degrees of freedom).
BEYOND_CHANCE = 1.6


@dataclass(frozen=True, eq=False)
class SharedTime:
    """The time in which the rows of different subjects may be alike."""

    #: For each row: its own time, or its subject's first visit.
    times: Annotated[np.ndarray, Saved("times")]
    #: How alike the rows of different subjects are within a stretch. It is learned in training, if it is beyond chance.
    correlation: Annotated[float, Saved("correlation")] = 0.0


@dataclass(frozen=True, eq=False)
class Design:
    """The groups and weights of some rows. By default every row is its own subject, and was seen once."""

    #: A hash of each row's subject, which is the same in every table.
    groups: Annotated[np.ndarray | None, Saved("groups")] = None
    #: How many times each row was seen. All are positive.
    frequencies: Annotated[np.ndarray | None, Saved("frequencies")] = None
    #: How alike one subject's rows of one label are, or a stretch's rows, from 0 to 1. It is learned in training.
    correlation: Annotated[float, Saved("correlation")] = 0.0
    #: Codes of the rows that are held out together, once `separate_rows` has found them. None if each stands alone.
    units: Annotated[np.ndarray | None, Saved("units")] = None
    #: When each row was seen, as `times_of` reads it. A row without a date has inf.
    times: Annotated[np.ndarray | None, Saved("times")] = None
    #: Of training rows whose labels may be missing or wrong, or that have populations. `Rows.y` is then only a guess.
    recording: Annotated[Recording | None, Saved("recording", Recording)] = None
    #: Of rows with both subjects and times, once `with_shared_time` has seen their labels.
    shared: Annotated[SharedTime | None, Saved("shared", SharedTime)] = None

    @property
    def plain(self) -> bool:
        return self.groups is None and self.frequencies is None and self.units is None and self.times is None

    @cached_property
    def subjects(self) -> np.ndarray | None:
        """The groups as codes from 0, in order of first appearance."""
        return None if self.groups is None else pd.factorize(self.groups)[0]

    @cached_property
    def stretches(self) -> np.ndarray | None:
        """Codes that rise with time. None if the rows have no order, or have subjects: see `across_subjects`."""
        if self.times is None or self.groups is not None or (self.times == self.times[:1]).all():
            return None
        if self.units is not None:
            return self.units
        seen = self.seen(len(self.times))
        return cut_in_time(self.times, seen, int(np.clip(np.sqrt(seen.sum()), 2, _MOST_STRETCHES)))

    @cached_property
    def across_subjects(self) -> "Design | None":
        """The same rows in their shared time, as if they had no subjects. None unless that has stretches."""
        if self.shared is None:
            return None
        timed = Design(frequencies=self.frequencies, correlation=self.shared.correlation, times=self.shared.times)
        return None if timed.stretches is None else timed

    @property
    def shared_stretches(self) -> np.ndarray | None:
        return None if self.across_subjects is None else self.across_subjects.stretches

    @property
    def goes_by_visits(self) -> bool:
        """Whether the shared time is each row's own, and not its subject's first."""
        return self.shared is not None and np.array_equal(self.shared.times, np.asarray(self.times))

    @property
    def alike_both_ways(self) -> bool:
        """Whether training found the rows of a stretch alike, as well as those of a subject."""
        return self.across_subjects is not None and self.across_subjects.correlation > 0

    @property
    def clusters(self) -> np.ndarray | None:
        """Codes of the rows that may be alike, where only one kind can be allowed for. None with neither kind."""
        if self.alike_both_ways:
            return self.shared_stretches
        return self.stretches if self.groups is None else self.subjects

    @property
    def typical_stretch_size(self) -> float:
        """The mean, over the rows, of how many rows their stretch has."""
        assert self.stretches is not None
        sizes = np.bincount(self.stretches, self.seen(len(self.stretches)))
        return float(sizes @ sizes / sizes.sum())

    def crowding(self, values: np.ndarray, tail: float = 0.05) -> float:
        """How many rows are worth one independent row, for a bound on the mean of `values`. 1 without stretches."""
        if self.stretches is None:
            return 1.0
        seen = self.seen(len(values))
        return crowding_of(values - np.average(values, weights=seen), seen, self.stretches, tail)

    def seen(self, n_rows: int) -> np.ndarray:
        """Each row's frequency."""
        return np.ones(n_rows) if self.frequencies is None else self.frequencies

    def evidence(self, y: np.ndarray) -> np.ndarray | None:
        """How many independent rows each row is worth: the power on its likelihood. None without groups or weights.

        The mean of m rows with correlation ρ varies as that of m / (1 + ρ (m − 1)) independent ones (Kish). All rows of
        a subject get that one discount, whatever their labels, or a trait that makes a label frequent would be hidden.
        Each label's weights are then scaled to add up to the independent rows that its weighted mean is worth.
        Rows in time all get the discount of a typical stretch, whose variance adds to that of any subjects.
        """
        seen = self.seen(len(y))
        if self.correlation and self.stretches is not None:
            return seen / (1 + self.correlation * max(self.typical_stretch_size - 1, 0))
        if self.subjects is None:
            return self.frequencies

        def design_effect(codes: np.ndarray) -> np.ndarray:
            return 1 + self.correlation * np.maximum(np.bincount(codes, seen) - 1, 0)[codes]

        discount = 1 / design_effect(self.subjects)
        variance = np.bincount(y, seen * discount**2 * design_effect(subject_and_label(self.subjects, y)))
        worth = seen * discount * np.bincount(y, seen * discount)[y] / variance[y]
        if (timed := self.across_subjects) is None:
            return worth
        return worth / (1 + timed.correlation * max(timed.typical_stretch_size - 1, 0) * worth.sum() / seen.sum())

    def headcount(self, n_rows: int) -> np.ndarray:
        """What each row counts for in a rate or a mean loss: its frequency, or its share of its subject."""
        seen = self.seen(n_rows)
        return seen if self.subjects is None else seen / np.bincount(self.subjects, seen)[self.subjects]

    def counting_rows(self) -> Self:
        """For a workload or a sum, to which every row adds. A subject's rows are still taken to be alike."""
        if self.groups is None:
            return self
        return type(self)(frequencies=self.frequencies, units=self.subjects, shared=self.shared)

    def with_units_of(self, rows: np.ndarray) -> Self:
        """Entries of one row belong together, as those of a subject or a stretch already do."""
        return (
            replace(self, units=rows) if self.groups is None and self.units is None and self.stretches is None else self
        )

    def followed_by(self, n_rows: int, later: Self, n_later: int) -> Self:
        """The groups, weights and times of these rows and then of later ones."""
        unweighted = self.frequencies is None and later.frequencies is None
        return type(self)(
            None if self.groups is None or later.groups is None else np.concatenate([self.groups, later.groups]),
            None if unweighted else np.concatenate([self.seen(n_rows), later.seen(n_later)]),
            times=None if self.times is None or later.times is None else np.concatenate([self.times, later.times]),
        )

    def take(self, rows: np.ndarray | slice) -> Self:
        arrays = {name: getattr(self, name) for name in ("groups", "frequencies", "units", "times")}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        shared = self.shared and replace(self.shared, times=self.shared.times[rows])
        return replace(self, **taken, recording=self.recording and self.recording.take(rows), shared=shared)


def cut_in_time(times: np.ndarray, seen: np.ndarray, n_parts: int) -> np.ndarray:
    """Codes from 0, in the order of time, for at most so many parts of nearly equal weight. Ties stay together."""
    moment = np.unique_inverse(times).inverse_indices
    sizes = np.bincount(moment, seen)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return np.unique_inverse(np.floor(middles * n_parts + 1e-9)).inverse_indices[moment]


def crowding_of(deviations: np.ndarray, count: np.ndarray, stretches: np.ndarray, tail: float) -> float:
    """The variance of a mean by batch means, over that of independent rows. It is at least 1.

    It is then widened as Student's quantile at `tail` is over the normal one, since the stretches are few.
    """
    stretch = np.unique_inverse(stretches).inverse_indices
    shares = np.bincount(stretch, count) / count.sum()
    dof, squares = 1 / (shares @ shares) - 1, count @ deviations**2
    if len(shares) < 2 or squares < 1e-24 * count.sum():  # With nothing to go by, a stretch's rows are all alike.
        return max(1.0, count.sum() / (dof + 1))
    totals = np.bincount(stretch, count * deviations)
    ratio = totals @ totals / squares * (dof + 1) / dof
    if ratio > BEYOND_CHANCE:  # Then the stretches may be like their neighbours too. Centring takes 1 / B off that.
        ratio *= 1 + 2 * max(totals[1:] @ totals[:-1] / (totals @ totals) + 1 / len(totals), 0)
    ratio *= (special.stdtrit(max(dof, 1), tail) / special.ndtri(tail)) ** 2
    return float(np.clip(ratio, 1, max(count.sum(), 1)))


def subject_and_label(subjects: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Codes from 0 for the rows that share both."""
    return pd.factorize(subjects * (int(y.max(initial=0)) + 1) + y)[0]


def subject_codes(cells: pd.Series, argument: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct values, which are in order of first appearance. 7 and "7" are one."""
    try:
        codes, seen = pd.factorize(cells)
    except TypeError:
        raise InputError(f"{argument} holds lists or other objects; a value must be a number or text.") from None
    if seen.dtype.kind == "O":  # Blank text is what a file's empty cell may have become.
        codes = np.where(np.isin(codes, np.flatnonzero(seen.astype(str).str.strip() == "")), -1, codes)
    if (codes < 0).any():
        raise InputError(
            f"{argument} is missing in {(codes < 0).sum():,} rows, first at row {listed(cells.index[codes < 0][:1])}. "
            "Give every row a group."
        )
    merged = pd.factorize(hash_values(seen))[0]
    return merged[codes], seen[np.unique(merged, return_index=True)[1]]


def frequencies_of(cells: pd.Series) -> np.ndarray:
    frequencies = np.array(numeric_cells(cells, str(cells.name or "weights")))
    for bad, fault in ((np.isnan(frequencies), "missing"), (frequencies < 0, "negative")):
        if bad.any():
            raise InputError(
                f"weights is {fault} in {bad.sum():,} of {len(bad):,} rows, first at row {listed(cells.index[bad][:1])}"
                ". A weight is how many times its row was seen, so it must be a number, 0 or more."
            )
    if frequencies.sum() > _MOST_WEIGHT:
        raise InputError(
            f"weights add up to {frequencies.sum():.3g} rows, over the limit of {_MOST_WEIGHT:g}. Scale them down."
        )
    return frequencies
