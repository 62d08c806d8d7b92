"""Which rows train and which are judged."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError, require_count
from .copies import copy_sets, row_patterns
from .design import Design, cut_in_time, subject_and_label
from .layout import Rows

#: A budget of time and memory: the entries that weighted rows are expanded to, so that some can be held out.
_MOST_PIECES = 200_000
#: Subjects that are seen throughout are held out a third at a time, which costs about as much as five plain folds.
_SUBJECT_PARTS = 3

#: The positions of the training rows and of the test rows.
type Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Partition(Sequence[Split]):
    """Each row is tested once, in the fold that `fold_of` gives it. A split is made when it is asked for."""

    fold_of: np.ndarray

    def __len__(self) -> int:
        return int(self.fold_of.max()) + 1

    def __getitem__(self, at: Any) -> Any:
        if not 0 <= at < len(self):
            raise IndexError(at)
        return np.flatnonzero(self.fold_of != at), np.flatnonzero(self.fold_of == at)


@dataclass(frozen=True, eq=False)
class UnitsLeftOut(Sequence[Split]):
    """Each of the `tested` units is left out in turn."""

    unit_of: np.ndarray
    tested: np.ndarray

    def __len__(self) -> int:
        return len(self.tested)

    def __getitem__(self, at: Any) -> Any:
        return np.flatnonzero(self.unit_of != self.tested[at]), np.flatnonzero(self.unit_of == self.tested[at])


class SplitPlan(NamedTuple):
    splits: Sequence[Split]
    name: str
    #: Each row is left out alone, or with its copies; of a weighted row, one observation stands for all.
    one_row_each: bool = False


def separate_rows(rows: Rows, most: int = _MOST_PIECES) -> tuple[np.ndarray, Design]:
    """Decide which rows may be held out from which. Returns positions in `rows`, and those entries' design.

    The design's `units` join a subject's rows, or else those of a stretch of time, and a record's copies. Any other row
    with a frequency of 2 or more stands for separate observations, so it is listed once for each, or in fewer, heavier
    pieces past `most` entries.
    """
    if rows.design.stretches is not None:
        return np.arange(len(rows)), replace(rows.design, units=rows.design.stretches)
    design, sets = rows.design, copy_sets(rows)
    if design.subjects is not None:
        return np.arange(len(rows)), replace(design, units=_linked(design.subjects, sets))
    copied = np.zeros(len(rows), dtype=bool) if sets is None else sets >= 0
    positions, frequencies = np.arange(len(rows)), design.frequencies
    if frequencies is not None:
        room = min(1.0, most / frequencies[~copied].sum().clip(min=1))
        pieces = np.where(copied, 1, np.maximum(frequencies * room, 1)).astype(np.int64)
        positions, frequencies = positions.repeat(pieces), (frequencies / pieces).repeat(pieces)
    units = None
    if sets is not None:
        units = pd.factorize(np.where(copied[positions], sets[positions], -1 - np.arange(len(positions))))[0]
    whole_rows = frequencies is None or (frequencies == 1).all()
    return positions, Design(None, None if whole_rows else frequencies, units=units)


def _linked(subjects: np.ndarray, sets: np.ndarray | None) -> np.ndarray:
    """The subjects, with those that share a copied record as one."""
    if sets is None:
        return subjects
    from scipy.sparse import coo_array, csgraph

    copied, n_subjects = sets >= 0, subjects.max() + 1
    size = n_subjects + sets.max() + 1
    links = coo_array((np.ones(copied.sum()), (subjects[copied], n_subjects + sets[copied])), (size, size))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][subjects])[0]


def separated(rows: Rows, most: int = _MOST_PIECES) -> Rows:
    """The entries of `separate_rows`, with a unit's equal rows as one. A weighted table gives what its expansion does.

    Rows that already have their units, as a part of separated rows does, stay as they are.
    """
    if rows.design.units is not None:
        return rows
    positions, design = separate_rows(rows, most)
    if design.plain and len(positions) == len(rows):
        return replace(rows, design=design)
    rows = replace(rows.take(positions), design=design)
    if design.units is None:
        return rows
    owner = design.units if design.subjects is None else design.subjects
    if design.shared_stretches is not None:
        owner = subject_and_label(owner, design.shared_stretches)
    return _merged(rows, subject_and_label(owner, row_patterns(rows)))


def with_pieces_joined(rows: Rows) -> Rows:
    """Separated rows, with the many pieces of each heavy one as a single row again, which is quicker to learn from."""
    if rows.design.frequencies is None or rows.design.units is not None or sparse.issparse(rows.values):
        return rows
    return _merged(rows, row_patterns(rows))


def _merged(rows: Rows, entry: np.ndarray) -> Rows:
    merged = rows.take(np.unique(entry, return_index=True)[1])
    return replace(merged, design=replace(merged.design, frequencies=np.bincount(entry, rows.design.seen(len(rows)))))


def stratified(y: np.ndarray, n_folds: int, units: np.ndarray | None, seed: int) -> Partition:
    """Shuffled folds with nearly equal label shares, keeping each unit whole.

    Units are dealt out label by label, which also serves a label with fewer of them than there are folds. A unit of
    several labels goes with its rarest. So a table with copies gets the folds that it would get without them.
    """
    unit, stratum = np.arange(len(y)), y
    if units is not None:
        unit, rarest_last = pd.factorize(units)[0], np.lexsort([y, -np.bincount(y)[y]])
        stratum = np.empty(unit.max() + 1, dtype=np.int64)
        stratum[unit[rarest_last]] = y[rarest_last]
    order, fold_of = np.random.default_rng(seed).permutation(len(stratum)), np.empty(len(stratum), dtype=np.int64)
    fold_of[order[np.argsort(stratum[order], kind="stable")]] = np.arange(len(stratum)) % n_folds
    return Partition(fold_of[unit])


def inner_folds(y: np.ndarray, n_folds: int, design: Design, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the rows that learn and of those that are scored, which share no unit. A fold may score no row.

    Where the rows are alike both ways they share no stretch either. If that leaves too little to learn from, parts of
    the subjects are crossed with parts of the stretches, which makes the next square number of folds.
    """

    def parts(units: np.ndarray | None, n_parts: int) -> np.ndarray:
        return stratified(y, n_parts, units, seed).fold_of == np.arange(n_parts)[:, None]

    if not design.alike_both_ways:
        return [(~tested, tested) for tested in parts(design.units, n_folds)]
    assert design.units is not None
    stretches = design.shared_stretches
    folds = [(~np.isin(design.units, design.units[tested]), tested) for tested in parts(stretches, n_folds)]
    if all(learned.mean() >= 0.5 for learned, _ in folds):
        return folds
    side = math.ceil(math.sqrt(n_folds))
    return [(~own & ~then, own & then) for own in parts(design.units, side) for then in parts(stretches, side)]


def calibration_parts(y: np.ndarray, design: Design, n_parts: int, n_held: int, seed: int) -> Split:
    """Masks of the rows that learn and of those that calibrate. Of rows in time, those are the latest."""
    timed = design if design.groups is None else design.across_subjects
    apart = stratified(y, n_parts, design.units, seed).fold_of < n_held
    if timed is None or timed.times is None:
        return ~apart, apart
    late = cut_in_time(timed.times, design.seen(len(y)), n_parts) >= n_parts - n_held
    if design.groups is None:
        return ~late, late
    others = ~np.isin(design.groups, design.groups[late])
    return (others, late) if 2 * others.sum() >= (~late).sum() else (~late & ~apart, late & apart)


def splits_of(folds: Any, y: np.ndarray, design: Design, owners: np.ndarray, seed: int) -> SplitPlan:
    """The splits that a number or "loo" asks for, of the entries of `separate_rows`. `owners` are its positions."""
    unit_of = np.arange(len(y)) if design.units is None else design.units
    n_units, grouped = int(unit_of.max()) + 1, design.groups is not None
    if n_units < 2:
        raise InputError("All rows are in one group, so none can be held out. Check groups.")
    if isinstance(folds, str) and folds == "loo":
        stretches = design.shared_stretches if grouped else design.stretches
        if stretches is not None and (later := _later_rows(y, design, int(stretches.max()), seed)):
            return later
        if grouped:
            return SplitPlan(Partition(unit_of), "leave-one-group-out")
        # Leaving out any one observation of a row gives the same fit, so its first is enough.
        tested = np.unique(unit_of[np.unique(owners, return_index=True)[1]])
        return SplitPlan(UnitsLeftOut(unit_of, tested), "leave-one-out", one_row_each=True)
    if not isinstance(folds, numbers.Number):
        raise InputError(
            f'folds is {folds!r}; it must be a number, "loo", a scikit-learn splitter such as TimeSeriesSplit(), or '
            "a list of (train, test) positions."
        )
    require_count("folds", folds, 2)
    n_folds = int(folds)  # type: ignore[call-overload]
    if later := _later_rows(y, design, n_folds, seed):
        return later
    if n_folds > n_units:
        units = "groups" if grouped else "rows" if design.units is None else "distinct rows"
        raise InputError(f'folds is {n_folds:,}, but there are only {n_units:,} {units}. Use fewer, or "loo".')
    partition = stratified(y, n_folds, design.units, seed)
    together = " of subjects that began together" if design.times is not None else ""
    return SplitPlan(partition, f"{len(partition)}-fold cross-validation{together}")


def _later_rows(y: np.ndarray, design: Design, n_folds: int, seed: int) -> SplitPlan | None:
    """Each part of time but the first is judged by a fit to the rows before it, of other subjects.

    A subject is judged whole, from its first visit, unless its label changes and most are still being seen then. None
    without a time that the rows share.
    """
    times, count = design.times, design.headcount(len(y))
    if times is None or (design.groups is not None and design.across_subjects is None):
        return None
    start = times if design.groups is None else pd.Series(times).groupby(design.units).transform("min").to_numpy()
    part = cut_in_time(start, count, n_folds + 1)
    tests = [np.flatnonzero(part == at) for at in range(1, part.max() + 1)]
    splits = [(np.flatnonzero(times < start[test].min()), test) for test in tests]
    in_turn = len(splits) == n_folds and all(2 * len(own) >= (part <= at).sum() for at, (own, _) in enumerate(splits))
    if in_turn or not design.goes_by_visits:
        return SplitPlan(splits, f"{len(splits)}-fold cross-validation on later rows") if splits else None
    part, third = cut_in_time(times, count, n_folds + 1), stratified(y, _SUBJECT_PARTS, design.units, seed).fold_of
    splits = [
        (np.flatnonzero((part < at) & (third != own)), np.flatnonzero((part == at) & (third == own)))
        for at in range(1, part.max() + 1)
        for own in range(_SUBJECT_PARTS)
    ]
    splits = [(training, test) for training, test in splits if len(training) and len(test)]
    return SplitPlan(splits, f"{part.max()}-fold cross-validation on later rows of other subjects") if splits else None
