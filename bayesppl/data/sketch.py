"""Recognising rows seen before, beyond the repeats that chance brings, from the smallest few of their hashes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..numerics import kernel, map_blocks
from .labels import hash_values
from .layout import Rows

#: Saved files hold this many hashes, which count distinct rows to within about 1 / √2048, or 2%.
_KEPT_HASHES = 2048
#: One block's hashes stay in the cache.
_BLOCK_ROWS = 65536
#: A few repeated records are ordinary, and move no figure much.
NEGLIGIBLE = 0.02


@dataclass(frozen=True, eq=False)
class RowSketch:
    smallest: np.ndarray
    #: The sum of all the hashes, which only the same table has, in any order. Files of format 1 lack it.
    total: int | None = None

    @classmethod
    def of(cls, hashes: np.ndarray, frequencies: np.ndarray | None = None) -> Self:
        return cls(_smallest(hashes), _total(hashes, frequencies))

    def merged(self, other: Self) -> Self:
        total = None if self.total is None or other.total is None else (self.total + other.total) % 2**64
        return type(self)(_smallest(np.concatenate([self.smallest, other.smallest])), total)

    def share_seen(self, hashes: np.ndarray) -> float:
        """The share of these rows that were sketched: exact for a small table, else from a sample. NaN if unknown."""
        if len(self.smallest) == _KEPT_HASHES:
            hashes = hashes[hashes <= self.smallest[-1]]
        return float(np.isin(hashes, self.smallest).mean()) if len(hashes) else np.nan


def _smallest(hashes: np.ndarray) -> np.ndarray:
    if len(hashes) > 16 * _KEPT_HASHES:  # Hashes are uniform, so a cut spares sorting them all.
        low = np.unique(hashes[hashes < np.uint64(2**64 // len(hashes) * 4 * _KEPT_HASHES)])
        if len(low) >= _KEPT_HASHES:
            return low[:_KEPT_HASHES]
    return np.sort(pd.unique(hashes))[:_KEPT_HASHES]


def _total(hashes: np.ndarray, frequencies: np.ndarray | None) -> int:
    return int((hashes if frequencies is None else hashes * np.ceil(frequencies).astype(np.uint64)).sum())


def _telling(hashes: np.ndarray, frequencies: np.ndarray | None) -> bool:
    """Whether another table would have these counts under once in 50 times. The labels' sizes may settle two."""
    counts = np.sort(np.bincount(pd.factorize(hashes)[0], frequencies))[:-2]
    return bool(np.log(4 * np.pi * counts.clip(min=1)).sum() / 2 > np.log(50))


def hash_rows(rows: Rows) -> np.ndarray:
    """Hashes of labelled rows that do not change when labels or levels are added."""
    hashes = hash_values(rows.layout.labels)[rows.y]
    if sparse.issparse(rows.values):
        return hashes + _hash_stored_cells(rows.values)
    # The last hash is that of a missing cell, and of a level that training did not have.
    levels = [None if column.levels is None else hash_values([*column.levels, ""]) for column in rows.layout.columns]

    def mix(block: slice) -> None:
        for cells, level_hashes in zip(rows.values[block].T, levels, strict=True):
            if level_hashes is None:
                _mix_numbers(hashes[block], cells)
            else:
                mix_column(hashes[block], level_hashes[np.fmin(cells, len(level_hashes) - 1).astype(np.int64)])

    map_blocks(mix, len(rows), _BLOCK_ROWS)
    return hashes


def _hash_stored_cells(cells: sparse.csr_array) -> np.ndarray:
    """For each row, the sum of a hash of each stored cell and its column."""
    hashes = pd.util.hash_array(cells.indices.astype(np.int64))
    _mix_numbers(hashes, cells.data)
    return np.diff(np.append(np.uint64(0), hashes.cumsum())[cells.indptr])


def hash_scores(log_density: np.ndarray) -> np.ndarray:
    """Hashes of rows known only by their (row, label) log densities."""
    return pd.util.hash_pandas_object(pd.DataFrame(log_density.round(7) + 0.0), index=False).to_numpy()


@kernel
def _mixed(running: np.uint64, pattern: np.uint64) -> np.uint64:
    mixed = (running ^ pattern) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) + np.uint64(1)


@kernel
def mix_column(hashes: np.ndarray, column: np.ndarray) -> None:
    """Fold a column of unsigned bit patterns into each row's hash."""
    for row in range(len(hashes)):
        hashes[row] = _mixed(hashes[row], np.uint64(column[row]))


@kernel
def _mix_numbers(hashes: np.ndarray, cells: np.ndarray) -> None:
    """Only by what survives a trip through a file: single precision, one NaN, and one zero."""
    for row in range(len(hashes)):
        cell = np.float32(cells[row] + 0.0 if cells[row] == cells[row] else np.nan)
        hashes[row] = _mixed(hashes[row], np.uint64(np.float32(cell).view(np.uint32)))


@dataclass(frozen=True)
class Overlap:
    #: "training" or "calibration".
    kind: str
    #: The share of the judged rows that equal one of those rows; NaN if none could be checked.
    share: float
    #: The most that the share would be for new rows.
    by_chance: float
    reused: bool
    #: The share is from a sample of the rows.
    sampled: bool

    @classmethod
    def of(
        cls, kind: str, sketch: RowSketch, n_sketched: float, hashes: np.ndarray, frequencies: np.ndarray | None = None
    ) -> Self:
        """`n_sketched` leaves out copies, which say nothing about how often rows are equal by chance."""
        sampled = len(sketch.smallest) == _KEPT_HASHES
        covered = float(sketch.smallest[-1]) / 2**64 if sampled else 1.0
        repeats = max(0.0, 1 - len(sketch.smallest) / covered / n_sketched)
        if sampled and repeats < 3 / np.sqrt(_KEPT_HASHES):  # Within the error of counting distinct rows from a sketch.
            repeats = 0.0
        # A new row matches about as often as an old row matches another (Good–Turing): at most twice the repeats.
        by_chance = min(1.0, 2 * repeats)
        share = sketch.share_seen(hashes)
        most = min(1.0, by_chance + 2 / n_sketched)  # A few rows may hold no repeat by luck.
        noise = 3 * np.sqrt(most * (1 - most) * (1 / max(covered * len(hashes), 1) + 2 / n_sketched))
        # Where every row repeats by chance, the same rows still give themselves away by their counts.
        same_table = share == 1 and sketch.total == _total(hashes, frequencies) and _telling(hashes, frequencies)
        return cls(kind, share, by_chance, bool(same_table or share > most + noise + NEGLIGIBLE), sampled)

    @property
    def ruled_out(self) -> bool:
        return not self.reused and self.share < 0.1
