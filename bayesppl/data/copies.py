"""Telling copies of a record from rows that are equal by chance, as rows of a few discrete columns are."""

import numpy as np
import pandas as pd

from .layout import Rows
from .sketch import NEGLIGIBLE, hash_rows, mix_column

#: Where chance would put this many rows on a pattern, repeating it is ordinary.
_CROWDED = 0.5
#: Rarer patterns are copies if they repeat so many times as often as chance explains. The slack is for columns that
#: depend on each other, and was set on discrete public tables (votes, biopsies, the ALARM network) to raise no alarm.
_SLACK = 4.0
#: The rows, picked by hash so that copies stay together, on which a large table is first checked for any repeats.
_SAMPLE_ROWS = 20_000
#: So few patterns are a contingency table, if no column has more than `_FEW_VALUES` values.
_FEW_PATTERNS = 64
_FEW_VALUES = 6


def copy_sets(rows: Rows, hashes: np.ndarray | None = None) -> np.ndarray | None:
    """For each row, a code that its copies share, or −1 if rows equal to it are ordinary. None if copies are few.

    A frequency counts as that many equal rows. `hashes` are those of `hash_rows`, if they are at hand.
    """
    seen = rows.design.seen(len(rows))
    if not len(rows) or not _may_repeat(hash_rows(rows) if hashes is None else hashes, seen):
        return None
    pattern = row_patterns(rows)
    count, distinct = np.bincount(pattern, seen), rows.take(np.unique(pattern, return_index=True)[1])
    if _is_contingency_table(distinct):
        return None
    by_chance = _expected_equals(distinct, count)
    rare = by_chance < _CROWDED
    repeated, expected = (rare & (count > 1)).sum(), -np.expm1(-by_chance[rare]).sum()
    surplus = np.maximum(count[rare] - 1, 0).sum()
    if surplus < NEGLIGIBLE * count.sum() or repeated < _SLACK * expected + 2 * np.sqrt(expected) + 1:
        return None
    return np.where(rare[pattern], pattern, -1)


def count_copies(rows: Rows, hashes: np.ndarray | None = None) -> float:
    """How many rows are copies of an earlier one, counted by their frequencies."""
    if (sets := copy_sets(rows, hashes)) is None:
        return 0.0
    return float(np.maximum(np.bincount(sets[sets >= 0], rows.design.seen(len(rows))[sets >= 0]) - 1, 0).sum())


def row_patterns(rows: Rows) -> np.ndarray:
    """Codes from 0, in order of first appearance, that rows share when their labels and all their cells are equal."""
    hashes = rows.y.astype(np.uint64)
    for at, cells in enumerate(rows.values.T):
        hashes += _cell_hashes(cells, at)
    return pd.factorize(hashes)[0]


def _cell_hashes(cells: np.ndarray, column: int) -> np.ndarray:
    """They are added up over a row, so that one column's can be taken out again."""
    # The last few bits are rounded away, which a trip through a file can change.
    bits = (np.where(np.isnan(cells), np.nan, cells + 0.0).view(np.uint64) + np.uint64(128)) >> np.uint64(8)
    hashes = np.full(len(cells), 2 * column + 1, np.uint64) * np.uint64(0xD6E8FEB86659FD93)
    for _ in range(2):
        mix_column(hashes, bits)
    return hashes


def _may_repeat(hashes: np.ndarray, seen: np.ndarray) -> bool:
    if len(hashes) > _SAMPLE_ROWS:
        sampled = hashes < np.uint64(2**64 // len(hashes) * _SAMPLE_ROWS)
        hashes, seen = hashes[sampled], seen[sampled]
    count = np.bincount(pd.factorize(hashes)[0], seen)
    return bool(len(count) and np.maximum(count - 1, 0).sum() >= NEGLIGIBLE / 2 * count.sum())


def _is_contingency_table(distinct: Rows) -> bool:
    most_values = min(_FEW_VALUES, len(distinct))
    return len(distinct) <= _FEW_PATTERNS and all(
        column.categorical or len(np.unique(cells)) <= most_values
        for column, cells in zip(distinct.layout.columns, distinct.values.T, strict=True)
    )


def _expected_equals(distinct: Rows, count: np.ndarray) -> np.ndarray:
    """How many other distinct records chance would make equal to each pattern.

    It is the larger of two estimates. One takes the columns as independent within a label. The other starts from the
    patterns that differ in a single cell, which are common where columns depend on each other.
    """
    y, n_patterns = distinct.y, len(distinct)
    label_sizes = np.bincount(y)[y]
    hashes = y.astype(np.uint64) + sum(_cell_hashes(cells, at) for at, cells in enumerate(distinct.values.T))
    independent, from_neighbours = label_sizes.astype(float), np.zeros(n_patterns)
    for at, cells in enumerate(distinct.values.T):
        values, value = np.unique(cells, return_inverse=True)  # It takes all NaNs for one value.
        pair = pd.factorize(value * distinct.layout.n_labels + y)[0]
        share = np.maximum((np.bincount(pair)[pair] - 1) / np.maximum(label_sizes - 1, 1), _resolution(values))
        others = pd.factorize(hashes - _cell_hashes(cells, at))[0]
        neighbours = np.bincount(others, count)[others] - count
        odds = share / np.maximum(1 - share, 1 / label_sizes)
        independent, from_neighbours = independent * share, np.maximum(from_neighbours, neighbours * odds)
    return np.maximum(independent, from_neighbours)


def _resolution(values: np.ndarray) -> float:
    """The chance of any one value, were the column spread evenly over steps as fine as its finest."""
    values = values[~np.isnan(values)] / 2
    return float(1 / (1 + (values[-1] - values[0]) / np.diff(values).min())) if len(values) > 1 else 0.5
