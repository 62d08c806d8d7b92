"""Recognising rows seen before without keeping them: the smallest few of their hashes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..numerics import kernel, map_blocks
from .labels import text_of
from .layout import Rows

KEPT_HASHES = 2048
_BLOCK_ROWS = 65536


@dataclass(frozen=True, eq=False)
class RowSketch:
    smallest: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        if len(hashes) > 16 * KEPT_HASHES:  # Hashes are uniform, so a cut spares sorting them all.
            low = np.unique(hashes[hashes < np.uint64(2**64 // len(hashes) * 4 * KEPT_HASHES)])
            if len(low) >= KEPT_HASHES:
                return cls(low[:KEPT_HASHES])
        return cls(np.sort(pd.unique(hashes))[:KEPT_HASHES])

    def merged(self, other: Self) -> Self:
        return self.of(np.concatenate([self.smallest, other.smallest]))

    def share_seen(self, hashes: np.ndarray) -> float:
        """The share of these rows that were sketched: exact for a small table, else from a sample. NaN if unknown."""
        if len(self.smallest) == KEPT_HASHES:
            hashes = hashes[hashes <= self.smallest[-1]]
        return float(np.isin(hashes, self.smallest).mean()) if len(hashes) else np.nan


def hash_rows(rows: Rows) -> np.ndarray:
    """Hashes of labelled rows that do not change when labels or levels are added."""
    hashes = _hash_values(rows.layout.labels)[rows.y]
    levels = [None if column.levels is None else _hash_values(column.levels) for column in rows.layout.columns]

    def mix(block: slice) -> None:
        for cells, level_hashes in zip(rows.values[block].T, levels, strict=True):
            if level_hashes is None:
                # Single precision, so that a trip through a CSV file keeps the hash.
                with np.errstate(over="ignore"):
                    patterns = cells.astype(np.float32).view(np.uint32)
            else:
                patterns = level_hashes[np.nan_to_num(cells, nan=-1).astype(np.int64)]
            mix_column(hashes[block], patterns)

    map_blocks(mix, len(rows), _BLOCK_ROWS)
    return hashes


def hash_scores(log_density: np.ndarray) -> np.ndarray:
    """Hashes of rows known only by their (row, label) log densities."""
    return pd.util.hash_pandas_object(pd.DataFrame(log_density.round(7) + 0.0), index=False).to_numpy()


def _hash_values(values: tuple[object, ...]) -> np.ndarray:
    """One hash per value, and a last one for a missing cell."""
    return pd.util.hash_array(np.array([*map(text_of, values), ""], dtype=object))


@kernel
def mix_column(hashes: np.ndarray, column: np.ndarray) -> None:
    """Fold a column of unsigned bit patterns into each row's hash."""
    for row in range(len(hashes)):
        mixed = (hashes[row] ^ np.uint64(column[row])) * np.uint64(0x9E3779B97F4A7C15)
        hashes[row] = (mixed ^ (mixed >> np.uint64(32))) + np.uint64(1)
