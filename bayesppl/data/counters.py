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
#: The records that may have been given another's number by a slip: this share of the numbers, and so many at most.
_SLIPS = 0.05
_MOST_SLIPS = 100
#: Budgets of time: the first rows, in which most columns already fail, and the cells that must tell records apart.
_FIRST_ROWS = 512
_WITNESS_ROWS = 2000
_WITNESS_COLUMNS = 50


def whole_numbers(cells: pd.Series) -> np.ndarray | None:
    """The cells, if all that are present are whole numbers. One empty cell turns integers into floats."""
    if cells.dtype == object:
        cells = cells.infer_objects()
    if cells.dtype.kind not in "iuf":
        return None
    numbers = distinct_numbers(cells)
    if numbers.dtype.kind == "f" and any((part > np.floor(part)).any() for part in (numbers[:_FIRST_ROWS], numbers)):
        return None
    return numbers


def distinct_numbers(cells: pd.Series) -> np.ndarray:
    """With NaN for a gap. Integers that are too long for a float are moved down, so that they still differ."""
    if isinstance(cells.dtype, np.dtype):
        return cells.to_numpy()
    numbers = cells.to_numpy(dtype=float, na_value=np.nan)
    if cells.dtype.kind in "iu" and (np.abs(numbers) >= 2**53).any():
        exact = cells.dropna().to_numpy()
        numbers[~np.isnan(numbers)] = (exact - exact.min()).astype(np.uint64) + 2.0**32
    return numbers


def slips_in(cells: pd.Series, record: Sequence[pd.Series]) -> int | None:
    """How many records have another's value, or None if more than a few do. Copies are equal in all of `record`."""
    values = _stored(cells)
    n_rows = _FIRST_ROWS
    while True:  # A slip among the first rows is one in the whole table, so stopping early changes no answer.
        codes = pd.factorize(values[:n_rows])[0]
        counts = np.bincount(codes + 1, minlength=1)[1:]
        whole = n_rows >= len(cells)
        most = min(_SLIPS * len(counts), _MOST_SLIPS) if whole else _MOST_SLIPS
        shared = np.flatnonzero(np.append(counts, 0)[codes] > 1)
        if (slips := _further_records(codes[shared], shared, record, most)) > most:
            return None
        if whole:
            break
        n_rows *= 16
    if not len(counts):
        return None
    repeats = int(counts.sum()) - len(counts)
    originals = np.unique(codes, return_index=True)[1][-len(counts) :]
    if counts.min() == counts.max() or _tell_apart(record, cells, originals):
        return slips
    return repeats if repeats <= most else None


def _stored(cells: pd.Series) -> Any:
    return cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array


def _further_records(codes: np.ndarray, positions: np.ndarray, record: Sequence[pd.Series], most: float) -> int:
    """The distinct records among these rows, beyond one for each code. It stops counting past `most`."""
    n_codes = len(pd.unique(codes))
    further = 0
    for column in record if n_codes else ():
        cells = _stored(column)[positions]
        if cells.dtype == object:  # It may hold lists, which have no hash.
            cells = np.array(list(map(str, cells)))
        own, seen = pd.factorize(cells, use_na_sentinel=False)
        codes, records = pd.factorize(codes * len(seen) + own)
        if (further := len(records) - n_codes) > most:
            break
    return further


def _tell_apart(record: Sequence[pd.Series], cells: pd.Series, originals: np.ndarray) -> bool:
    """Equal rows are copies only if most records differ, in columns that do not merely restate `cells`."""
    in_order = originals[cells.array.take(originals).argsort()[:_WITNESS_ROWS]]
    hashes = np.zeros(len(in_order), dtype=np.uint64)
    for column in record[:_WITNESS_COLUMNS]:
        witness = column.iloc[in_order]
        if not (witness.is_monotonic_increasing or witness.is_monotonic_decreasing):
            hashes = hashes * np.uint64(31) + pd.util.hash_array(witness.astype(str).to_numpy(dtype=object))
    return len(np.unique(hashes)) > len(in_order) / 2


def is_counter(numbers: np.ndarray, n_columns: int, slips: int) -> bool:
    """Whether these whole numbers lie so close that measurements would surely have collided more than `slips` times."""
    numbers = np.unique(numbers[np.isfinite(numbers)])
    if len(numbers) < _FEWEST_FROM_ONE or (len(numbers) < _FEWEST_NUMBERS and numbers[0] not in (0, 1)):
        return False
    if float(numbers[-1]) - float(numbers[0]) >= 2**62:
        return False
    steps = np.diff(numbers.astype(np.int64) if numbers.dtype.kind == "i" else numbers).astype(np.int64)
    places = np.append(0, np.cumsum(steps // np.gcd.reduce(steps)))
    # Where a share s of the places is taken, draws all differ with a log chance of −1 − (1 − s) log(1 − s) / s each.
    taken = (_WINDOW - 1) / (places[_WINDOW:] - places[:-_WINDOW] - 1)
    collisions = len(places) * np.mean(1 + special.xlog1py(1 - taken, -taken) / taken)
    surprise = -np.log(max(special.pdtr(slips, collisions), 1e-300))
    quarter = len(places) // 4
    even = places[-1 - quarter] - places[quarter] >= _EVEN * places[-1]
    return bool(surprise >= (_SURPRISE_IF_EVEN if even else _SURPRISE) + np.log(max(1, n_columns / _USUAL_WIDTH)))
