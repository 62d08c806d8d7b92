"""Columns that cannot serve as evidence. No answer here depends on the order of the rows."""

import re
from collections.abc import Sequence
from enum import Enum

import numpy as np
import pandas as pd
from pandas.api import types

from ..notices import ignoring_warnings
from .columns import factorized, stray_text
from .counters import is_counter, slips_in, whole_numbers

#: Text is judged on `_SAMPLE_ROWS` cells, of which `_DATE_ROWS` are parsed as dates.
_SAMPLE_ROWS = 5000
_DATE_ROWS = 200
#: The distinct values that show a column to be an identifier: with such a name, without, and among copied rows.
_FEWEST_NAMED = 10
_FEWEST_ROWS = 20
_FEWEST_COPIED = 50
#: The rows of a value that something can be learned from.
_COMMON = 5
#: The largest mean step of a column that is taken for a counter because of its name.
_WIDEST_STEP = 20
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index|rownames?|unnamed: 0)\.?$|^id[\W_]|编号|序号)|[a-z](Id|ID)$"
)
_COUNTER_NAME = re.compile(r"(?i)obs(ervation)?\.?|row(_?num)?|rec(ord)?|case|seq(uence)?|serial|idx|#")
#: A rank is a measurement, though it looks like a counter.
_RANK_NAME = re.compile(r"(?i)(^|[\W_])rank(ing)?($|[\W_\d])")
_DATE_LIKE = (
    r"(?:[A-Za-z]{3,9},? )?"  # A weekday.
    r"(?:\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/., ]+\d{2,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}|\d{4}年\d"
    r"|\d{1,2}[A-Za-z]{3}\d{4}|(?:19|20)\d\d[01]\d[0-3]\d$"
    # Months and quarters.
    r"|(?:19|20)\d\d(?:[-/](?:0[1-9]|1[0-2])|-?Q[1-4])$|(?:[A-Za-z]{3,9}[ -]|(?:0?[1-9]|1[0-2])/)(?:19|20)\d\d$)"
)
#: How dates are written as numbers: the digits, and their format.
_DATE_NUMBERS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
#: Under such a name, seconds or milliseconds from 1970 to between 1989 and 2039 are dates too.
_STAMP_NAME = re.compile(r"(?i)time|date|epoch|created|(^|[\W_])(ts|at)$")
_STAMPS = (6e8, 2.2e9)


class Unusable(Enum):
    """Why a column is no evidence."""

    IDENTIFIER = "an identifier"
    COUNTER = "a counter"
    SUBJECT = "a subject"
    DATE = "a date"
    FREE_TEXT = "free text"
    EMPTY = "empty"


def unusable_columns(frame: pd.DataFrame, target: pd.Series | None = None) -> dict[str, Unusable]:
    """The columns to leave out, and why. The labels in `target` help to tell a copied row from a repeated value."""
    columns = {str(name): cells for name, cells in frame.items()}
    reasons = {name: reason for name, cells in columns.items() if (reason := _reason(name, cells))}
    usable = [cells for name, cells in columns.items() if name not in reasons]
    record = usable if target is None else [target, *usable]
    numbering = {str(cells.name): reason for cells in usable if (reason := numbers_the_records(cells, record))}
    if len(numbering) == len(usable):  # With nothing else to learn from, all but the named ones must be meant.
        numbering = {name: reason for name, reason in numbering.items() if _IDENTIFIER_NAME.search(name)}
    reasons |= numbering
    return {name: reasons[name] for name in columns if name in reasons}


def is_date(cells: pd.Series) -> bool:
    """Whether a column holds dates, stored or written as such. Its first cells rule most columns out at once."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = pd.Series(cells.cat.categories)
    if types.is_numeric_dtype(cells):
        return _numbers_are_dates(cells)
    first = cells.dropna().iloc[:_FEWEST_ROWS].astype(str)
    may_be = isinstance(cells.dtype, pd.PeriodDtype) or any(re.match(_DATE_LIKE, text) for text in first)
    return may_be and _reason("", cells) is Unusable.DATE


def _numbers_are_dates(cells: pd.Series) -> bool:
    """As in 20240315 or 202403. Of other numbers of that size, under an eighth are dates."""
    if cells.dtype.kind not in "iuf" or any(pd.notna(cell) and cell < 190001 for cell in cells.array[:5]):
        return False
    if cells.isna().all():
        return False
    lowest, highest = float(cells.min()), float(cells.max())
    stamps = any(_STAMPS[0] < lowest / unit and highest / unit < _STAMPS[1] for unit in (1, 1000))
    digits = next((n for n in _DATE_NUMBERS if 1.9 * 10 ** (n - 1) < lowest and highest < 2.1 * 10 ** (n - 1)), None)
    if not (digits or stamps) or len(numbers := pd.Series(cells.dropna().unique())) < _FEWEST_ROWS:
        return False
    if digits is None or (numbers % 1).any():
        return stamps and bool(_STAMP_NAME.search(str(cells.name)))
    texts = numbers.astype(np.int64).astype(str)
    return bool(pd.to_datetime(texts, format=_DATE_NUMBERS[digits], errors="coerce").notna().all())


def _reason(name: str, cells: pd.Series) -> Unusable | None:
    """What a column shows on its own."""
    if isinstance(cells.dtype, pd.CategoricalDtype):  # A few dates may be meant as batches.
        if len(cells.cat.categories) >= _FEWEST_ROWS and is_date(cells):
            return Unusable.DATE
        return (
            Unusable.IDENTIFIER if _mostly_seen_once(np.bincount(cells.cat.codes.to_numpy(np.int64) + 1)[1:]) else None
        )
    if pd.isna(cells.array[:1]).all() and cells.isna().all():
        return Unusable.EMPTY
    held = types.infer_dtype(cells.dropna() if cells.dtype == object else cells)
    if held in ("datetime64", "datetime", "date", "time", "period") or _numbers_are_dates(cells):
        return Unusable.DATE
    if _IDENTIFIER_NAME.search(name) and (held == "string" or whole_numbers(cells) is not None):
        present = cells.dropna()
        if len(present) >= _FEWEST_NAMED and present.is_unique:
            return Unusable.IDENTIFIER
    return _reason_of_text(name, cells) if held == "string" else None


def _reason_of_text(name: str, cells: pd.Series) -> Unusable | None:
    codes, seen = factorized(cells)
    counts = np.bincount(codes + 1)[1:]
    n_cells = int(counts.sum())
    by_hash = np.argsort(pd.util.hash_array(seen.to_numpy(dtype=object), categorize=False))

    def sampled(size: int) -> pd.Series:
        """Cells at even steps, once equal ones stand together in the order of their hashes."""
        steps = np.linspace(0, n_cells, min(size, n_cells), endpoint=False)
        return pd.Series(seen[by_hash[np.searchsorted(counts[by_hash].cumsum(), steps, side="right")]])

    sample = sampled(_SAMPLE_ROWS)
    if (stray := stray_text(*factorized(sample), name)) and stray.slips:
        return None
    if _holds_dates(sampled(_DATE_ROWS).astype(str)):
        return Unusable.DATE
    # The distinct values to be expected in a random sample of that size.
    n_distinct = (1 - (1 - len(sample) / n_cells) ** np.sort(counts)).sum()
    if (len(sample) >= _FEWEST_ROWS and n_distinct > 0.9 * len(sample)) or _mostly_seen_once(counts):
        return Unusable.FREE_TEXT if sample.str.contains(" ").mean() > 0.5 else Unusable.IDENTIFIER
    varied = n_distinct > max(_FEWEST_ROWS, len(sample) / 4)
    return Unusable.FREE_TEXT if varied and sample.str.count(" ").mean() >= 4 else None


def _mostly_seen_once(counts: np.ndarray) -> bool:
    """With hardly a common value either, the column is no evidence, and would only put names into a fit."""
    once, common = np.count_nonzero(counts == 1), counts[counts >= _COMMON].sum()
    return bool(once >= _FEWEST_COPIED and 2 * once > counts.sum() and 10 * common < counts.sum())


def _holds_dates(sample: pd.Series) -> bool:
    if sample.str.match(_DATE_LIKE).mean() < 0.9:
        return False
    sample = sample.str.replace(r"([A-Za-z]{3}\d{4}):", r"\1 ", regex=True)  # SAS writes 15MAR2024:09:30:00.
    with ignoring_warnings():
        dates = pd.to_datetime(
            sample.str.replace("[年月]", "-", regex=True).str.rstrip("日"), errors="coerce", format="mixed", utc=True
        )
    return bool(dates.notna().mean() >= 0.9)


def numbers_the_records(cells: pd.Series, record: Sequence[pd.Series]) -> Unusable | None:
    """Whether a column gives each record a value of its own, but for a few slips. A record's copies share it."""
    name, numbers = str(cells.name), whole_numbers(cells)
    is_text = numbers is None and cells.dtype.kind == "O" and types.infer_dtype(cells) == "string"
    if not (is_text or numbers is not None) or (slips := slips_in(cells, record)) is None:
        return None
    n_values = cells.nunique() if numbers is None else len(pd.unique(numbers[~np.isnan(numbers)]))
    if _IDENTIFIER_NAME.search(name) and n_values >= _FEWEST_NAMED:
        return Unusable.IDENTIFIER
    if numbers is None:
        return Unusable.IDENTIFIER if n_values >= _FEWEST_COPIED else None
    # The name is not enough: "obs" may as well hold what was observed.
    named = _COUNTER_NAME.fullmatch(name.strip()) and n_values >= _FEWEST_NAMED
    if named and float(np.nanmax(numbers)) - float(np.nanmin(numbers)) <= _WIDEST_STEP * n_values:
        return Unusable.COUNTER
    return Unusable.COUNTER if is_counter(numbers, len(record), slips) and not _RANK_NAME.search(name) else None
