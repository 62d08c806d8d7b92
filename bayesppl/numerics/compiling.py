"""How kernels are compiled and spread over cores.

Kernels release the GIL and run on plain threads. Numba's own thread pool is unsafe under fork and under Dask's threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numba
import numpy as np

from ..progress import track

# Reordering sums lets loops vectorise; these flags still honour NaN and infinity.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}
#: The float64 numbers in one block of a job: 32 MB where the aim is to bound memory, and 3 MB where it is to stay in
#: the processor's cache. Some simulations go a block at a time, so a change also changes their seeded results.
BLOCK_NUMBERS, CACHED_NUMBERS = 4_000_000, 400_000
#: A block of `sweep` holds about `_SWEEP_NUMBERS` numbers, in 4 to 1,024 rows. The bar moves every 64 blocks.
_SWEEP_NUMBERS = 500_000
_FEWEST_ROWS, _MOST_ROWS = 4, 1024
_BLOCKS_PER_STEP = 64


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cached on disk."""
    return _compile(function, fastmath=False)


def vectorised_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, but free to reorder arithmetic, so the last bits may depend on a row's position."""
    return _compile(function, fastmath=_REORDERING)


def _compile(function: Callable[..., Any], fastmath: bool | set[str]) -> Any:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return numba.njit(**options)(function)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def blocks(length: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def map_blocks[T](work: Callable[[slice], T], length: int, size: int) -> list[T]:
    """Call `work` on consecutive slices of `range(length)`, on every core. Results keep their order."""
    parts = blocks(length, size)
    if len(parts) < 2:
        return [work(part) for part in parts]
    pool = ThreadPoolExecutor(core_count())
    try:
        return list(pool.map(work, parts))
    finally:
        pool.shutdown(cancel_futures=True)


def sweep(
    score: Callable[[slice], np.ndarray], length: int, shape: tuple[int, ...], numbers_per_row: int, *, progress: bool
) -> np.ndarray:
    """Gather `score(rows)` into a (row, *shape) array. `numbers_per_row` is the working memory that a row needs."""
    result = np.empty((length, *shape))
    size = int(np.clip(_SWEEP_NUMBERS // max(1, numbers_per_row), _FEWEST_ROWS, _MOST_ROWS))

    def fill(start: int, part: slice) -> None:
        rows = slice(start + part.start, start + part.stop)
        result[rows] = score(rows)

    for step in track(blocks(length, size * _BLOCKS_PER_STEP), "Scoring", show=progress):
        map_blocks(partial(fill, step.start), step.stop - step.start, size)
    return result
