"""From the argument `folds` to splits, and what a user's own splits must not get away with."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data import Design, Split, SplitPlan, copy_sets, splits_of
from ..errors import InputError
from ..notices import Notice, ignoring_warnings, notify
from .experiment import Experiment


@dataclass(frozen=True)
class DividedSubjects(Notice):
    n_divided: int
    n_splits: int

    def message(self) -> str:
        return (
            f"{self.n_divided:,} of the {self.n_splits:,} given splits train on subjects that they also test. The "
            "figures are then those for known subjects, and are likely too good for a new one. For that, give folds "
            "a number, or use a splitter that keeps groups whole."
        )


@dataclass(frozen=True)
class DividedTime(Notice):
    n_divided: int
    n_splits: int

    def message(self) -> str:
        return (
            f"{self.n_divided:,} of the {self.n_splits:,} given splits train on the stretches of time that they test. "
            "The figures are then likely too good for later rows. For those, give folds a number."
        )


@dataclass(frozen=True)
class DividedCopies(Notice):
    n_divided: int
    n_splits: int

    def message(self) -> str:
        return (
            f"{self.n_divided:,} of the {self.n_splits:,} given splits had copies of their test rows among their "
            "training rows. Those were left out of the fits."
        )


def plan_of(experiment: Experiment, folds: Any) -> SplitPlan:
    """The splits of the experiment's entries that `folds` asks for."""
    owners = experiment.owners
    if isinstance(folds, str | type) or not (hasattr(folds, "split") or isinstance(folds, Iterable)):
        return splits_of(folds, experiment.table.y[owners], experiment.design, owners, experiment.options.seed)
    splits = _among_rows_that_count(experiment, _as_given(experiment, folds))
    if experiment.design.units is not None:
        splits = _without_copies_of_test_rows(experiment, splits)
    if (subjects := experiment.table.design.subjects) is not None and (
        divided := sum(bool(np.isin(subjects[test], subjects[train]).any()) for train, test in splits)
    ):
        notify(DividedSubjects(divided, len(splits)))
    timed = experiment.design.across_subjects or experiment.design
    if divided := sum(_divides_time(timed, split) for split in splits):
        notify(DividedTime(divided, len(splits)))
    if len(owners) > len(experiment.table.y):
        splits = [(members_of(owners, train), members_of(owners, test)) for train, test in splits]
    return SplitPlan(splits, f"cross-validation on {len(splits):,} given splits")


def _divides_time(design: Design, split: Split) -> bool:
    training, test = split
    if design.times is None or design.stretches is None or design.times[training].max() <= design.times[test].min():
        return False
    return bool(np.isin(design.stretches[test], design.stretches[training]).mean() > 0.5)


def members_of(codes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The positions in `codes` of each wanted code in turn."""
    sizes = np.bincount(codes)
    shift = sizes.cumsum()[wanted] - sizes[wanted].cumsum()
    return np.argsort(codes, kind="stable")[np.arange(sizes[wanted].sum()) + shift.repeat(sizes[wanted])]


def _as_given(experiment: Experiment, folds: Any) -> list[Split]:
    """As positions in the table that the user passed."""
    rows = np.arange(len(experiment.table.whole.index))
    try:
        with ignoring_warnings(UserWarning, "The groups parameter is ignored"):  # `DividedSubjects` says more.
            pairs = folds.split(*_splitter_arguments(experiment)) if hasattr(folds, "split") else folds
            splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"folds cannot split these {len(rows):,} rows into (train, test) positions: {error}") from None
    if not splits:
        raise InputError("folds gave no splits. A generator can be used only once; pass a list.")
    for number, (train, test) in enumerate(splits, 1):
        if not len(train) or not len(test):
            raise InputError(f"Fold {number} has {len(train):,} training and {len(test):,} test rows; it needs both.")
        if shared := int(np.isin(test, train).sum()):
            raise InputError(f"Fold {number} trains on {shared:,} of its own test rows. Keep the two apart.")
    return splits


def _splitter_arguments(experiment: Experiment) -> tuple[pd.DataFrame, np.ndarray, np.ndarray | None]:
    frame, table = experiment.table.whole.frame, experiment.table
    # Rows that do not count pass for the commonest label, where they disturb a stratified splitter least.
    y = np.full(len(frame), np.bincount(table.y).argmax())
    y[table.positions] = table.y
    groups = table.whole.option("groups")
    return frame, y, None if groups is None else pd.factorize(groups, sort=True)[0]


def _among_rows_that_count(experiment: Experiment, splits: list[Split]) -> list[Split]:
    """As positions in `table.frame`. A split that tests none of its rows is skipped."""
    table = experiment.table
    if len(table.y) == len(table.whole.index):
        return splits
    position = np.full(len(table.whole.index), -1)
    position[table.positions] = np.arange(len(table.y))
    splits = [(position[train][position[train] >= 0], position[test][position[test] >= 0]) for train, test in splits]
    if not any(len(test) for _, test in splits):
        raise InputError("No test row of folds counts: each has no label, or a weight of zero.")
    _require_training_rows(splits, "has no label, or a weight of zero")
    return [(train, test) for train, test in splits if len(test)]


def _without_copies_of_test_rows(experiment: Experiment, splits: list[Split]) -> list[Split]:
    if (sets := copy_sets(experiment.table.rows)) is None:
        return splits
    apart = [(train[(sets[train] < 0) | ~np.isin(sets[train], sets[test])], test) for train, test in splits]
    _require_training_rows(apart, "is a copy of one of its test rows")
    if divided := sum(len(now[0]) < len(before[0]) for now, before in zip(apart, splits, strict=True)):
        notify(DividedCopies(divided, len(splits)))
    return apart


def _require_training_rows(splits: list[Split], why: str) -> None:
    for number, (train, test) in enumerate(splits, 1):
        if len(test) and not len(train):
            raise InputError(f"Every training row of fold {number} {why}. Give folds a number, or other splits.")
