"""Which rows train and which are judged."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, require_count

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


class SplitPlan(NamedTuple):
    splits: Sequence[Split]
    name: str
    #: Each row is left out alone, so a closed form may stand in for the refits.
    one_row_each: bool = False


def stratified(y: np.ndarray, n_folds: int, groups: np.ndarray | None, seed: int) -> Partition:
    """Shuffled folds with nearly equal label shares, keeping each group whole."""
    fold_of = np.empty(len(y), dtype=np.int64)
    if groups is None:
        # Dealing the rows out, label by label, also serves labels with fewer rows than there are folds.
        order = np.random.default_rng(seed).permutation(len(y))
        fold_of[order[np.argsort(y[order], kind="stable")]] = np.arange(len(y)) % n_folds
        return Partition(fold_of)
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    splitter = StratifiedGroupKFold if np.unique_counts(y).counts.min() >= n_folds else GroupKFold
    for at, (_, test) in enumerate(splitter(n_folds, shuffle=True, random_state=seed % 2**32).split(y, y, groups)):
        fold_of[test] = at
    return Partition(np.unique_inverse(fold_of).inverse_indices)  # A fold may have come out empty.


def splits_of(folds: Any, frame: pd.DataFrame, y: np.ndarray, groups: np.ndarray | None, seed: int) -> SplitPlan:
    """The splits that the argument `folds` asks for."""
    units, n_units = ("rows", len(y)) if groups is None else ("groups", int(groups.max()) + 1)
    if n_units < 2:
        raise InputError("All rows are in one group, so none can be held out. Check groups.")
    if isinstance(folds, str) and folds == "loo":
        if groups is None:
            return SplitPlan(Partition(np.arange(len(y))), "leave-one-out", one_row_each=True)
        return SplitPlan(Partition(groups), "leave-one-group-out")
    if isinstance(folds, numbers.Number):
        require_count("folds", folds, 2)
        n_folds = int(folds)  # type: ignore[call-overload]
        if n_folds > n_units:
            raise InputError(f'folds is {n_folds:,}, but there are only {n_units:,} {units}. Use fewer, or "loo".')
        partition = stratified(y, n_folds, groups, seed)
        return SplitPlan(partition, f"{len(partition)}-fold cross-validation")
    if isinstance(folds, str | type) or not (hasattr(folds, "split") or isinstance(folds, Iterable)):
        raise InputError(
            f'folds is {folds!r}; it must be a number, "loo", a scikit-learn splitter such as TimeSeriesSplit(), or '
            "a list of (train, test) positions."
        )
    try:
        pairs = folds.split(frame, y, groups) if hasattr(folds, "split") else folds
        splits = [(np.arange(len(y))[np.asarray(train)], np.arange(len(y))[np.asarray(test)]) for train, test in pairs]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"folds cannot split these {len(y):,} rows into (train, test) positions: {error}") from None
    if not splits:
        raise InputError("folds gave no splits. A generator can be used only once; pass a list.")
    for number, (train, test) in enumerate(splits, 1):
        if not len(train) or not len(test):
            raise InputError(f"Fold {number} has {len(train):,} training and {len(test):,} test rows; it needs both.")
        if shared := int(np.isin(test, train).sum()):
            raise InputError(f"Fold {number} trains on {shared:,} of its own test rows. Keep the two apart.")
    return SplitPlan(splits, f"cross-validation on {len(splits):,} given splits")
