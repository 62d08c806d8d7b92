"""Scoring rows a block at a time, on every core."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...kernels.compiling import blocks, map_blocks
from ...progress import track

_BLOCK_NUMBERS = 500_000
_FEWEST_ROWS, _MOST_ROWS = 4, 1024
_BLOCKS_PER_STEP = 64


def sweep(
    score: Callable[[slice], np.ndarray], length: int, shape: tuple[int, ...], numbers_per_row: int, *, progress: bool
) -> np.ndarray:
    """Gather `score(rows)` into a (row, *shape) array. `numbers_per_row` is the working memory that a row needs."""
    result = np.empty((length, *shape))
    size = int(np.clip(_BLOCK_NUMBERS // max(1, numbers_per_row), _FEWEST_ROWS, _MOST_ROWS))

    def fill(start: int, part: slice) -> None:
        rows = slice(start + part.start, start + part.stop)
        result[rows] = score(rows)

    for step in track(blocks(length, size * _BLOCKS_PER_STEP), "Scoring", show=progress):
        map_blocks(partial(fill, step.start), step.stop - step.start, size)
    return result
