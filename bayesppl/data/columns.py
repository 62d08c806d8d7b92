"""Typed columns: numeric or categorical."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pandas.api import types

from ..errors import InputError
from ..notices import Notice, notify
from ..storage import Saved
from ..wording import listed
from .labels import as_coordinate, in_order, plain, positions_of

#: Numbers this close, relative to their size, differ only by the rounding of some arithmetic, such as a short sum.
ROUNDING = 16 * np.finfo(float).eps
#: Up to this many distinct whole numbers may be levels. Twelve admits months and rating scales.
FEW_NUMBERS = 12
#: Up to this many distinct words among a frame's numbers are slips, to be corrected. More may be meant.
_FEW_WORDS = 5
#: A budget of time: the first rows, in which most measurements already show a fraction.
_FIRST_ROWS = 256
#: A cell that holds none of its column's levels. It is a NaN, which densities integrate out. Its payload tells it from
#: a gap, as R's tells NA from NaN.
_UNKNOWN_LEVEL = np.uint64(0x7FF8_0000_0000_0001)


@dataclass(frozen=True)
class UnknownLevels(Notice):
    values: tuple[Any, ...]
    levels: tuple[Any, ...]

    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} holds {listed(self.values)}, outside its levels ({listed(self.levels)}). "
            "Those cells count as missing."
        )


@dataclass(frozen=True)
class StrayText(Notice):
    words: tuple[Any, ...]
    #: They are so few that the column is refused.
    slips: bool

    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} looks like numbers with stray text ({listed(self.words, 3)}), but was read "
            "as categories. Correct those cells or make them missing; if it does hold categories, make it a pandas "
            "Categorical."
        )


@dataclass(frozen=True)
class Column:
    name: Annotated[str, Saved("name")]
    #: None for a numeric column. A categorical cell is encoded as its position here.
    levels: Annotated[tuple[Any, ...] | None, Saved("levels", tuple)] = None
    #: The levels were declared (a pandas Categorical, or booleans), so they keep their order, seen or not.
    declared: Annotated[bool, Saved("declared")] = False
    #: A numeric column that held only whole numbers, however they were stored.
    integer: Annotated[bool, Saved("integer")] = False
    #: A covariate is conditioned on. A context column serves only in training, so new rows need not have it.
    role: Annotated[Literal["feature", "covariate", "context"], Saved("role")] = "feature"
    #: The type that it came in, for a classifier, which is handed its cells in that type again.
    dtype: Any = field(default=None, compare=False)
    #: A covariate whose levels each have an effect and only one label, which that effect learns.
    names_subjects: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, cells: pd.Series, *, categorical: bool | None = None) -> Self:
        """Type a column by its dtype, unless `categorical` says otherwise."""
        name = str(cells.name)
        held = types.infer_dtype(cells, skipna=True)
        if held in ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period", "complex"):
            raise InputError(f"Column {name!r} holds {held} values. Derive a number from it, or leave it out.")
        inferred = categorical is None
        if held in ("integer", "floating", "mixed-integer-float", "decimal", "empty") if inferred else not categorical:
            return cls(name, integer=held in ("integer", "boolean") or _all_whole(cells))
        if held == "categorical":
            return cls(name, tuple(map(plain, cells.dtype.categories)), declared=True)
        if held == "boolean":
            return cls(name, (False, True), declared=True)
        codes, seen = factorized(cells)
        if inferred and held in ("mixed", "mixed-integer", "string") and (stray := stray_text(codes, seen, name)):
            if stray.slips:
                numeric_cells(cells, name)  # Raises, naming the cell.
            notify(stray)
        return cls(name, in_order(map(_whole, seen)))

    @property
    def categorical(self) -> bool:
        return self.levels is not None

    @property
    def read_by_classifier(self) -> bool:
        """A classifier integrates out no cell, but makes of a gap what it has learned to."""
        return self.dtype is not None

    @property
    def n_levels(self) -> int:
        return len(self.levels or ())

    def union(self, other: Self) -> Self:
        """This column once it has also seen `other`'s rows."""
        if self.levels is None or other.levels is None:
            return replace(self, integer=self.integer and other.integer)
        new = [level for level, at in zip(other.levels, positions_of(other.levels, self.levels), strict=True) if at < 0]
        return replace(self, levels=(*self.levels, *new) if self.declared else in_order([*self.levels, *new]))

    def encode(self, cells: pd.Series) -> np.ndarray:
        if self.levels is None:
            return numeric_cells(cells, self.name)
        codes, seen = factorized(cells)
        positions = positions_of(seen, self.levels)
        if self.role == "covariate":
            # A density may take a new level for a new group, so each gets a code of its own, past the known ones.
            positions = np.where(positions < 0, self.n_levels + np.cumsum(positions < 0) - 1, positions)
        if (positions < 0).any():
            notify(UnknownLevels(tuple(seen[positions < 0]), self.levels, columns=(self.name,)))
        return np.append(np.where(positions < 0, _UNKNOWN_LEVEL.view(float), positions), np.nan)[codes]

    def encode_plain(self, cell: Any) -> float | None:
        """One cell, if it is NaN, a finite number, or one of the levels in that level's own type."""
        kind = type(cell)
        if kind is float and math.isnan(cell):
            return cell
        if self.levels is None:
            return cell if kind in (float, int) and abs(cell) < 1e300 else None
        return self._codes.get((kind, cell)) if kind in (str, int, float, bool) else None

    @cached_property
    def _codes(self) -> dict[tuple[type, Any], int]:
        return {(type(level), level): code for code, level in enumerate(self.levels or ())}

    def decode(self, values: np.ndarray) -> Any:
        missing = np.isnan(values)
        if self.levels is None:
            whole = self.integer and not missing.any() and (values == np.round(values)).all()
            return values.astype(np.int64) if whole else values
        missing = missing | (values >= self.n_levels)
        codes = np.where(missing, -1, values).astype(np.int64)
        if self.levels == (False, True) and isinstance(self.levels[0], bool) and not missing.any():
            return codes == 1
        return pd.Categorical.from_codes(codes, pd.Index(as_coordinate(self.levels)).infer_objects())


def are_gaps(values: np.ndarray) -> np.ndarray:
    """Which encoded cells were empty. One with an unknown level has no value either, but it was filled in."""
    return np.isnan(values) & (values.view(np.uint64) != _UNKNOWN_LEVEL)


def numeric_cells(cells: pd.Series, name: str) -> np.ndarray:
    """A column as float64. Text and infinities are errors that name the cell."""
    if types.is_numeric_dtype(cells) and not types.is_complex_dtype(cells):
        values = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        values = pd.to_numeric(cells.astype(object), errors="coerce")
        bad = (values.isna() & cells.notna()).to_numpy() | types.is_complex_dtype(values)
        if bad.any():
            raise InputError(
                f"Column {name!r} must be numeric, but row {listed(cells.index[bad][:1])} holds "
                f"{listed(cells[bad][:1])}. Correct the cell, or leave it empty if it is missing. If the column "
                "holds categories, make it a pandas Categorical when fitting."
            )
        values = values.to_numpy(dtype=float, na_value=np.nan)
    infinite = np.isinf(values)
    if infinite.any():
        raise InputError(
            f"Column {name!r} is infinite in {infinite.sum():,} of {len(values):,} rows, first at row "
            f"{listed(cells.index[infinite][:1])}. Correct the cells, or make them missing (NaN)."
        )
    return values


def _floats(cells: pd.Series) -> np.ndarray:
    """NaN where a cell is no number, which `numeric_cells` will name."""
    numbers = cells if types.is_numeric_dtype(cells) else pd.to_numeric(cells.astype(object), errors="coerce")
    return numbers.to_numpy(dtype=float, na_value=np.nan)


def _all_whole(cells: pd.Series) -> bool:
    """From 2⁵³ on a float has no room for a fraction, and so tells nothing."""
    parts = map(_floats, (cells.iloc[:_FIRST_ROWS], cells))
    return not any(((part > np.floor(part)) | (np.abs(part) >= 2**53)).any() for part in parts)


def without_codes(cells: pd.Series, code: float) -> pd.Series:
    """Missing where a cell is the code, to the single precision in which some files store it."""
    return cells.mask(np.isclose(_floats(cells), code, rtol=1e-7, atol=0))


def varies(lowest: Any, highest: Any) -> Any:
    """Whether a column with these extremes holds more than one value. 0.3 and 0.1 + 0.2 differ only by rounding."""
    return highest / 2 - lowest / 2 > ROUNDING / 2 * np.maximum(np.abs(lowest), np.abs(highest))


def negligible_step(cells: np.ndarray) -> float:
    """0.1 + 0.2 − 0.3 differs from 0 only by rounding, which nothing but the column's other values can tell."""
    distinct = np.unique(cells)
    return float(ROUNDING * (distinct[3 * len(distinct) // 4] - distinct[len(distinct) // 4]))


def real_steps(ascending: np.ndarray) -> np.ndarray:
    """Which of a column's sorted cells differ from the next by more than rounding."""
    return varies(ascending[:-1], ascending[1:]) & (np.diff(ascending) > negligible_step(ascending))


def factorized(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(cells)
    except TypeError:
        raise InputError(
            f"Column {cells.name!r} holds lists or other objects; a cell must be a number or text."
        ) from None


def _whole(level: Any) -> Any:
    """pandas turns an integer column into floats as soon as one cell is missing."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def are_numbers(words: pd.Series, numbers: np.ndarray) -> bool:
    """Whether a column of these words and numbers is meant as numbers, and not as levels such as 2, 3, 4, 5more."""
    distinct, n_values, n_cells = words.unique(), len(np.unique(numbers)), len(words) + len(numbers)
    if len(words) >= len(numbers) and len(distinct) >= n_values:
        return False
    if len(words) > n_cells / 10 and len(distinct) > max(20, n_values / 10):
        return False  # Codes, some of which have no letter.
    few_levels = n_values <= min(FEW_NUMBERS, len(numbers) / 2) and (numbers == np.round(numbers)).all()
    # A level is a word that recurs; a dash or a spreadsheet's #VALUE! stands for a missing number.
    recurring = len(words) >= max(2 * len(distinct), n_cells / 20)
    spelled_out = (any(one.isalpha() or one.isdecimal() for one in word.partition("#")[0]) for word in distinct)
    return not (few_levels and recurring and all(spelled_out))


def stray_text(codes: np.ndarray, seen: pd.Index, name: str) -> StrayText | None:
    """A frame records that a column is text, so there a few distinct numbers are levels whatever stands beside them."""
    values = pd.to_numeric(pd.Series(seen, dtype=object), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    is_word, present = np.isnan(values), codes[codes >= 0]
    if (~is_word).sum() <= FEW_NUMBERS or not is_word.any():
        return None
    words, numbers = pd.Series(seen.map(str)[present[is_word[present]]]), values[present[~is_word[present]]]
    slips = is_word.sum() <= _FEW_WORDS and len(words) < len(numbers)
    return StrayText(tuple(seen[is_word]), slips, columns=(name,)) if are_numbers(words, numbers) else None
