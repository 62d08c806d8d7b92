"""An order of a table's rows, columns and labels that only its cells decide.

A family that uses random numbers, or breaks ties, goes through the table in this order. Then no order, name or unit
changes a probability.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.util import hash_array

from ..data import Column, Rows, real_steps

#: After two rounds a row's key knows the rows that share a value with it, and those that share one with them.
_ROUNDS = 2


class ContentOrder(NamedTuple):
    """Each is a permutation of positions, as good as random."""

    rows: np.ndarray
    columns: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """By colour refinement: a value's key hashes those of its rows, and a row's those of its values.

        Names break the ties that are left, as between two columns of the same ranks.
        """
        columns = rows.layout.columns
        coded = {at: _coded(column, rows.values[:, at]) for at, column in enumerate(columns)}
        # A constant column is no evidence, so it must not reshuffle the others.
        coded = {at: (codes, keys) for at, (codes, keys) in coded.items() if len(keys) > 2}
        labels = pd.factorize(rows.y)[0]
        coded[-1] = labels, np.zeros(labels.max() + 1, np.uint64)
        row_keys = hash_array(_ranks(rows.design.seen(len(rows))).astype(np.uint64))
        for _ in range(_ROUNDS):
            of_values = np.zeros(len(rows), np.uint64)
            for codes, keys in coded.values():
                np.add.at(keys, codes, row_keys)
                keys[:] = hash_array(keys + hash_array(keys).sum())
                of_values += keys[codes]
            row_keys = hash_array(row_keys + of_values)
        column_keys = np.array([coded[at][1].sum() if at in coded else 0 for at in range(len(columns))], np.uint64)
        column_order = np.lexsort([np.array(rows.layout.names), column_keys])
        ties = [own for own in (rows.design.times, rows.design.groups, rows.design.frequencies) if own is not None]
        row_order = np.lexsort([*ties, rows.y, *rows.values.T[column_order], row_keys])
        return cls(row_order, column_order, pd.unique(np.append(rows.y[row_order], np.arange(rows.layout.n_labels))))


def _coded(column: Column, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's code, which is 0 if it is missing, and each code's first key. Levels all start alike."""
    seen = ~np.isnan(cells)
    codes = np.zeros(len(cells), np.int32)
    codes[seen] = _ranks(cells[seen])
    keys = np.arange(codes.max() + 1, dtype=np.uint64)
    return codes, keys if column.levels in (None, (False, True)) else keys.clip(max=1) << np.uint64(32)


def _ranks(cells: np.ndarray) -> np.ndarray:
    """From 1, and equal for cells that differ only by rounding."""
    distinct, position = np.unique(cells, return_inverse=True)
    return np.cumsum(np.append(True, real_steps(distinct)))[position] if len(cells) else position
