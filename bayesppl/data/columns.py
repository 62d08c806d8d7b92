"""Typed columns: numeric or categorical, and those that cannot serve as evidence."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pandas.api import types

from ..errors import InputError, warn
from ..wording import listed
from .labels import as_coordinate, in_order, plain, positions_of

_MOST_NUMBERED_LEVELS = 12
_MOST_STRAY_WORDS = 5
_SAMPLE_ROWS = 5000
_FEWEST_ROWS = 20
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index|rownames?|unnamed: 0)\.?$|^id[\W_]|编号|序号)|[a-z](Id|ID)$"
)
_DATE_LIKE = r"\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/., ]+\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}|\d{4}年\d"


@dataclass(frozen=True)
class Column:
    name: str
    #: None for a numeric column. A categorical cell is encoded as its position here.
    levels: tuple[Any, ...] | None = None
    #: The levels were declared (a pandas Categorical, or booleans), so they keep their order, seen or not.
    declared: bool = False
    #: A numeric column whose dtype was an integer.
    integer: bool = False
    #: A covariate is conditioned on. A context column serves only in training, so new rows need not have it.
    role: Literal["feature", "covariate", "context"] = "feature"

    @classmethod
    def of(cls, cells: pd.Series, *, categorical: bool | None = None) -> Self:
        """Type a column by its dtype, unless `categorical` says otherwise."""
        name = str(cells.name)
        held = types.infer_dtype(cells, skipna=True)
        if held in ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period", "complex"):
            raise InputError(f"Column {name!r} holds {held} values. Derive a number from it, or leave it out.")
        if categorical is None:
            if held in ("mixed", "mixed-integer", "string") and has_stray_text(cells):
                numeric_cells(cells, name)  # Raises, naming the cell.
            categorical = held not in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
        if not categorical:
            return cls(name, integer=held in ("integer", "boolean"))
        if held == "categorical":
            return cls(name, tuple(map(plain, cells.dtype.categories)), declared=True)
        if held == "boolean":
            return cls(name, (False, True), declared=True)
        return cls(name, in_order(_whole(level) for level in _factorize(cells)[1]))

    @property
    def categorical(self) -> bool:
        return self.levels is not None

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
        codes, seen = _factorize(cells)
        positions = positions_of(seen, self.levels)
        if (positions < 0).any():
            warn(
                f"Column {self.name!r} holds {listed(seen[positions < 0])}, outside its levels "
                f"({listed(self.levels)}). Those cells count as missing."
            )
        return np.append(np.where(positions < 0, np.nan, positions), np.nan)[codes]

    def decode(self, values: np.ndarray) -> Any:
        missing = np.isnan(values)
        if self.levels is None:
            whole = self.integer and not missing.any() and (values == np.round(values)).all()
            return values.astype(np.int64) if whole else values
        codes = np.where(missing, -1, values).astype(np.int64)
        if self.levels == (False, True) and isinstance(self.levels[0], bool) and not missing.any():
            return codes == 1
        return pd.Categorical.from_codes(codes, pd.Index(as_coordinate(self.levels)).infer_objects())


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


def _factorize(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(cells)
    except TypeError:
        raise InputError(
            f"Column {cells.name!r} holds lists or other objects; a cell must be a number or text."
        ) from None


def _whole(level: Any) -> Any:
    """pandas turns an integer column into floats as soon as one cell is missing."""
    return int(level) if isinstance(level, float) and level.is_integer() else level


def has_stray_text(cells: pd.Series) -> bool:
    """Whether these are numbers with a few words among them, and not categories such as 2, 3, 4, 5more."""
    codes, seen = _factorize(cells)
    is_number = pd.to_numeric(pd.Series(seen, dtype=object), errors="coerce").notna().to_numpy()
    if is_number.all() or is_number[codes[codes >= 0]].mean() <= 0.5:
        return False
    return bool(is_number.sum() > _MOST_NUMBERED_LEVELS and (~is_number).sum() <= _MOST_STRAY_WORDS)


def unusable_columns(frame: pd.DataFrame) -> dict[str, str]:
    """Each column to leave out, with what it is: "an identifier", "a date", "free text" or "empty"."""
    reasons = {name: _reason(name, frame[name]) for name in frame.columns}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(name: str, cells: pd.Series) -> str | None:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return None
    sample = cells.iloc[:: max(1, len(cells) // _SAMPLE_ROWS)].dropna()
    if sample.empty:
        return "empty" if cells.isna().all() else None
    held = types.infer_dtype(sample)
    if held in ("datetime64", "datetime", "date", "time", "period"):
        return "a date"
    if held == "floating" and (sample % 1 == 0).all():  # One empty cell turns integers into floats.
        held = "integer"
    named_as_identifier = bool(_IDENTIFIER_NAME.search(name)) and len(sample) >= 10 and held in ("integer", "string")
    if named_as_identifier and sample.is_unique:
        return "an identifier"
    if held != "string" or has_stray_text(sample):
        return None
    if _holds_dates(sample.iloc[:200].astype(str)):
        return "a date"
    if len(sample) >= _FEWEST_ROWS and sample.nunique() > 0.9 * len(sample):
        return "free text" if sample.str.contains(" ").mean() > 0.5 else "an identifier"
    wordy = sample.str.count(" ").mean() >= 4
    return "free text" if wordy and sample.nunique() > max(_FEWEST_ROWS, len(sample) / 4) else None


def _holds_dates(sample: pd.Series) -> bool:
    if sample.str.match(_DATE_LIKE).mean() < 0.9:
        return False
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            sample.str.replace("[年月]", "-", regex=True).str.rstrip("日"), errors="coerce", format="mixed", utc=True
        )
    return bool(dates.notna().mean() >= 0.9)
