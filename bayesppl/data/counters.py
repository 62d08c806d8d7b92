"""Telling the numbers that were given to rows from measurements of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

#: A shorter run of numbers may be the x of a textbook's table. One that starts at 0 or 1 is suspect sooner.
_FEWEST_NUMBERS = 50
_FEWEST_FROM_ONE = 30
#: −log of the chance that as many measurements would all differ: the least that marks a counter. Less is asked of
#: numbers that are spread evenly, as a filtered counter's are and few measurements are. 4.5 is a chance of 1%.
_SURPRISE = 12.0
_SURPRISE_IF_EVEN = 4.5
#: The share of the range that the middle half of such numbers covers: 0.5 if uniform, and about 0.3 if normal.
_EVEN = 0.38
#: Those chances allow for a table of this many columns, and are made smaller for a wider one.
_USUAL_WIDTH = 10
#: The neighbours from which the density around a number is estimated.
_WINDOW = 10
#: Budgets of time: the first rows, in which most columns already fail, and the cells that must tell records apart.
_FIRST_ROWS = 256
_WITNESS_ROWS = 2000
_WITNESS_COLUMNS = 50


def whole_numbers(cells: pd.Series) -> np.ndarray | None:
    """The cells, if all that are present are whole numbers. One empty cell turns integers into floats."""
    if cells.dtype == object:
        cells = cells.infer_objects()
    if cells.dtype.kind not in "iuf":
        return None
    numbers = cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.to_numpy(dtype=float, na_value=np.nan)
    if numbers.dtype.kind == "f" and any((part > np.floor(part)).any() for part in (numbers[:_FIRST_ROWS], numbers)):
        return None
    return numbers


def one_record_each(cells: pd.Series, record: Sequence[pd.Series]) -> bool:
    """Whether the rows that share a value are all copies: equal in every column of `record`."""
    values, n_rows = _stored(cells), _FIRST_ROWS
    while True:  # A clash among the first rows is one in the whole table, so stopping early changes no answer.
        codes = pd.factorize(values[:n_rows])[0]
        present = np.flatnonzero(codes >= 0)
        # Codes are in order of first appearance, so a first row is one that raises the highest code so far.
        is_first = np.diff(np.maximum.accumulate(codes[present]), prepend=-1) > 0
        originals, later = present[is_first], present[~is_first]
        if len(later) and not all(_equal_at(column, later, originals[codes[later]]) for column in record):
            return False
        if n_rows >= len(cells):
            break
        n_rows *= 16
    counts = np.bincount(codes[present])
    return len(counts) > 0 and (counts.min() == counts.max() or _tell_apart(record, cells, originals))


def _stored(cells: pd.Series) -> Any:
    return cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array


def _equal_at(cells: pd.Series, these: np.ndarray, those: np.ndarray) -> bool:
    values = _stored(cells)
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufb":
        return np.array_equal(values[these], values[those], equal_nan=True)
    return bool(cells.array.take(these).equals(cells.array.take(those)))


def _tell_apart(record: Sequence[pd.Series], cells: pd.Series, originals: np.ndarray) -> bool:
    """Equal rows are copies only if most records differ, in columns that do not merely restate `cells`."""
    in_order = originals[cells.array.take(originals).argsort()[:_WITNESS_ROWS]]
    hashes = np.zeros(len(in_order), dtype=np.uint64)
    for column in record[:_WITNESS_COLUMNS]:
        witness = column.iloc[in_order]
        if not (witness.is_monotonic_increasing or witness.is_monotonic_decreasing):
            hashes = hashes * np.uint64(31) + pd.util.hash_array(witness.astype(str).to_numpy(dtype=object))
    return len(np.unique(hashes)) > len(in_order) / 2


def is_counter(numbers: np.ndarray, n_columns: int) -> bool:
    """Whether these whole numbers, one to a record, lie so close that measurements would surely have collided."""
    numbers = np.unique(numbers[np.isfinite(numbers)])
    if len(numbers) < _FEWEST_FROM_ONE or (len(numbers) < _FEWEST_NUMBERS and numbers[0] not in (0, 1)):
        return False
    if float(numbers[-1]) - float(numbers[0]) >= 2**62:
        return False
    steps = np.diff(numbers.astype(np.int64) if numbers.dtype.kind == "i" else numbers).astype(np.int64)
    places = np.append(0, np.cumsum(steps // np.gcd.reduce(steps)))
    # Where a share s of the places is taken, draws all differ with a log chance of −1 − (1 − s) log(1 − s) / s each.
    taken = (_WINDOW - 1) / (places[_WINDOW:] - places[:-_WINDOW] - 1)
    surprise = len(places) * np.mean(1 + special.xlog1py(1 - taken, -taken) / taken)
    quarter = len(places) // 4
    even = places[-1 - quarter] - places[quarter] >= _EVEN * places[-1]
    return bool(surprise >= (_SURPRISE_IF_EVEN if even else _SURPRISE) + np.log(max(1, n_columns / _USUAL_WIDTH)))
