"""Working through rows in blocks, on as many threads as the user allows.

Kernels release the GIL and run on plain threads. Numba's own thread pool is unsafe under fork and under Dask's threads.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np

from ..progress import track

#: The float64 numbers in one block of a job: 32 MB where the aim is to bound memory, and 3 MB where it is to stay in
#: the processor's cache. Some simulations go a block at a time, so a change also changes their seeded results.
BLOCK_NUMBERS, CACHED_NUMBERS = 4_000_000, 400_000
#: A block of `sweep` holds about `_SWEEP_NUMBERS` numbers, in 4 to 1,024 rows. The bar moves every 64 blocks.
_SWEEP_NUMBERS = 500_000
_FEWEST_ROWS, _MOST_ROWS = 4, 1024
_BLOCKS_PER_STEP = 64
#: joblib, Dask and batch schedulers set these in their workers.
_THREAD_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")


def core_count() -> int:
    """The cores that a job may use now. joblib knows the affinity, a container's quota and LOKY_MAX_CPU_COUNT."""
    # OpenMP takes a list, whose first entry is for the outermost level.
    stated = [os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_LIMITS]
    limits = [int(limit) for limit in stated if limit.isdecimal() and int(limit) > 0]
    # A worker of joblib's that was given no limit is one of several threads, which share the cores already.
    if not limits and joblib.parallel.get_active_backend()[0].nesting_level:
        return 1
    return min([joblib.cpu_count(), *limits])


def blocks(length: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def map_blocks[T](work: Callable[[slice], T], length: int, size: int) -> list[T]:
    """Call `work` on consecutive slices of `range(length)`, on every core. Results keep their order."""
    parts = blocks(length, size)
    if len(parts) < 2 or (n_threads := core_count()) == 1:
        return [work(part) for part in parts]
    pool = ThreadPoolExecutor(n_threads)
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
