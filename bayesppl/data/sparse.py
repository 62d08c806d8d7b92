"""Sparse matrices, such as word counts, in which a cell that is not stored is 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import InputError


def sparse_cells(data: Any, names: Sequence[str] | None = None) -> sparse.csr_array:
    """A float64 copy that stores each cell at most once, and no zero. `names` are the columns that it must have."""
    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise InputError(f"The sparse matrix holds {data.dtype} in the shape {data.shape}; it must be rows of numbers.")
    if names is not None and data.shape[1] != len(names):
        raise InputError(
            f"The sparse matrix has {data.shape[1]:,} columns, but the fit has {len(names):,}. Encode new rows with "
            "the vocabulary of the training rows."
        )
    cells = sparse.csr_array(data, dtype=float, copy=True)
    cells.sum_duplicates()
    cells.eliminate_zeros()
    if (infinite := np.isinf(cells.data)).any():
        row, column = (int(at[infinite.argmax()]) for at in cells.tocoo().coords)
        raise InputError(
            f"The sparse matrix is infinite in row {row}, column {column}. Correct the cell, or make it missing (NaN)."
        )
    return cells
