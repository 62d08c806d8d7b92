"""A 64-bit hash of each row."""

import numpy as np

from .compiling import kernel


@kernel
def mix_column(hashes: np.ndarray, column: np.ndarray) -> None:
    """Fold a column of unsigned bit patterns into each row's hash."""
    for row in range(len(hashes)):
        mixed = (hashes[row] ^ np.uint64(column[row])) * np.uint64(0x9E3779B97F4A7C15)
        hashes[row] = (mixed ^ (mixed >> np.uint64(32))) + np.uint64(1)
