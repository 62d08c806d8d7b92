"""Which rows train and which are judged."""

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


def splits_of(folds: Any, y: np.ndarray, design: Design, owners: np.ndarray, seed: int) -> SplitPlan:
    """The splits that a number or "loo" asks for, of the entries of `separate_rows`. `owners` are its positions."""
    unit_of = np.arange(len(y)) if design.units is None else design.units
    n_units, grouped = int(unit_of.max()) + 1, design.groups is not None
    if n_units < 2:
        raise InputError("All rows are in one group, so none can be held out. Check groups.")
    if isinstance(folds, str) and folds == "loo":
        if not grouped and (later := _later_rows(design, n_units - 1)):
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
    if later := _later_rows(design, n_folds):
        return later
    if n_folds > n_units:
        units = "groups" if grouped else "rows" if design.units is None else "distinct rows"
        raise InputError(f'folds is {n_folds:,}, but there are only {n_units:,} {units}. Use fewer, or "loo".')
    partition = stratified(y, n_folds, design.units, seed)
    overlap = " of subjects that overlap in time" if design.times is not None else ""
    return SplitPlan(partition, f"{len(partition)}-fold cross-validation{overlap}")


def _later_rows(design: Design, n_folds: int) -> SplitPlan | None:
    """Each part of time but the first is judged by a fit to the units that ended before it began.

    A subject goes with its first visit. None without times, or if most earlier subjects are still being seen then, as
    when times count from each one's enrolment.
    """
    if design.times is None:
        return None
    start = end = design.times
    if design.groups is not None:
        start, end = (pd.Series(design.times).groupby(design.units).transform(at).to_numpy() for at in ("min", "max"))
    part = cut_in_time(start, design.headcount(len(start)), n_folds + 1)
    tests = [np.flatnonzero(part == at) for at in range(1, part.max() + 1)]
    splits = [(np.flatnonzero(end < start[test].min()), test) for test in tests]
    if design.groups is not None and (
        len(splits) < n_folds or any(2 * len(own) < (part <= at).sum() for at, (own, _) in enumerate(splits))
    ):
        return None
    return SplitPlan(splits, f"{len(splits)}-fold cross-validation on later rows")
