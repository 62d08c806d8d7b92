"""A bounded sample of the training rows, which is the same whether they come at once or in parts.

It is a priority sample (Duffield, Lund and Thorup) within each label. Equal rows are one, whose key is its hash over
its frequency, and the smallest keys stay. So a row that makes up much of the table is never lost by chance.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ..numerics import CACHED_NUMBERS, kernel, map_blocks
from .labels import hash_values
from .layout import Layout, Rows
from .sketch import mix_column

#: Budgets of time and of a saved file's size: the rows, and their cells or their scores.
_MOST_ROWS = 10_000
_MOST_NUMBERS = 2_000_000
#: However wide the table, fewer rows could not show a fault.
_FEWEST_ROWS = 1000


def sample_size(layout: Layout) -> int:
    return int(np.clip(_MOST_NUMBERS // max(len(layout.columns), layout.n_labels), _FEWEST_ROWS, _MOST_ROWS))


def bounded_sample(rows: Rows) -> Rows:
    """A copy of at most about `sample_size` rows, with their true frequencies. The largest labels are thinned first."""
    most, frequencies = sample_size(rows.layout), rows.design.frequencies
    if len(rows) <= most and (frequencies is None or frequencies.sum() <= most):
        return rows.take(np.arange(len(rows)))
    hashes, y = _exact_hashes(rows), rows.y
    positions = None
    if (np.diff(np.sort(hashes)) == 0).any():
        hashes, positions, pattern = np.unique(hashes, return_index=True, return_inverse=True)
        frequencies, y = np.bincount(pattern, frequencies), y[positions]
    kept = _smallest_of_each_label(_keys(hashes, frequencies), y, most)
    sample = rows.take(kept if positions is None else positions[kept])
    frequencies = None if frequencies is None or (frequencies[kept] == 1).all() else frequencies[kept].astype(float)
    return replace(sample, design=replace(sample.design, frequencies=frequencies))


def as_if_drawn_at_random(sample: Rows, label_totals: np.ndarray) -> Rows:
    """With each row's frequency cut to what a random sample of its label, at the same rate, would hold of it."""
    if (frequencies := sample.design.frequencies) is None:
        return sample
    rates = np.zeros(len(label_totals))
    np.maximum.at(rates, sample.y, _keys(_exact_hashes(sample), frequencies))
    rates[np.isclose(sample.times_seen, label_totals, rtol=1e-9)] = 1.0
    thinned = np.minimum(frequencies, np.maximum(frequencies * rates[sample.y], 1))
    return replace(sample, design=replace(sample.design, frequencies=thinned))


def label_capped(y: np.ndarray, most: int) -> np.ndarray:
    """The positions of about so many rows at most. The largest labels give up theirs first, at random."""
    if len(y) <= most:
        return np.arange(len(y))
    keys = np.empty(len(y))
    keys[np.random.default_rng(0).permutation(len(y))] = np.arange(len(y)) / len(y)
    return np.sort(_smallest_of_each_label(keys, y, most))


def _smallest_of_each_label(keys: np.ndarray, y: np.ndarray, most: int) -> np.ndarray:
    """The positions of about `most` rows, by label and key. The keys are uniform from 0 to 1, or smaller."""
    counts = np.bincount(y)
    ascending = np.sort(counts)
    below = np.cumsum(ascending) - ascending
    cap = max(2, int(((most - below) / np.arange(len(counts), 0, -1)).max()))
    # All but surely enough keys lie under this cut, which spares sorting the rest.
    order = np.flatnonzero(keys <= ((cap + 8 * np.sqrt(cap) + 30) / counts.clip(min=1))[y])
    order = order[np.lexsort([keys[order], y[order]])]
    return order[np.arange(len(order)) - y[order].searchsorted(y[order]) < cap]


def _keys(hashes: np.ndarray, frequencies: np.ndarray | None) -> np.ndarray:
    uniform = (hashes >> np.uint64(11)).view(np.int64) / 2**53
    return uniform if frequencies is None else uniform / np.maximum(frequencies, 1)


def _exact_hashes(rows: Rows) -> np.ndarray:
    """Unlike `hash_rows`, they tell apart all that double precision does, and ignore the order of the columns."""
    layout = rows.layout
    hashes, salts = hash_values(layout.labels)[rows.y], hash_values(layout.names)
    if rows.design.groups is not None:
        mix_column(hashes, rows.design.groups)
    elif rows.design.times is not None:
        mix_column(hashes, pd.util.hash_array(rows.design.times))
    # A level's code changes when levels are added, so a number from its spelling stands in for it.
    levels = {
        at: np.append(hash_values(column.levels) / 2**64, np.nan)
        for at, column in enumerate(layout.columns)
        if column.levels is not None
    }

    def add(block: slice) -> None:
        values = np.array(rows.values[block]) if levels else rows.values[block]
        for at, own in levels.items():
            values[:, at] = own[np.fmin(values[:, at], len(own) - 1).astype(np.int64)]
        _add_cells(hashes[block], values, salts)

    if sparse.issparse(rows.values):
        stored = sparse.coo_array(rows.values)
        _add_stored_cells(hashes, *stored.coords, stored.data, salts)
    else:
        map_blocks(add, len(rows), max(CACHED_NUMBERS // len(salts), 4096))
    mix_column(hashes, hashes >> np.uint64(29))
    return hashes


@kernel
def _cell_hash(cell: float, salt: np.uint64) -> np.uint64:
    """0 for a zero, which a sparse matrix does not store. The last bits, which a file may change, are dropped."""
    bits = np.float64(cell if cell == cell else np.inf).view(np.uint64)
    mixed = (((bits + np.uint64(128)) >> np.uint64(8)) ^ salt) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32)) if cell != 0 else np.uint64(0)


@kernel
def _add_cells(hashes: np.ndarray, values: np.ndarray, salts: np.ndarray) -> None:
    for column in range(len(salts)):
        for row in range(len(hashes)):
            hashes[row] += _cell_hash(values[row, column], salts[column])


@kernel
def _add_stored_cells(
    hashes: np.ndarray, rows: np.ndarray, columns: np.ndarray, cells: np.ndarray, salts: np.ndarray
) -> None:
    for at in range(len(cells)):
        hashes[rows[at]] += _cell_hash(cells[at], salts[columns[at]])
