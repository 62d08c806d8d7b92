"""Working through rows in blocks, on as many threads as the user allows.

Kernels release the GIL and run on plain threads. Numba's own thread pool is unsafe under fork and under Dask's threads.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from ..progress import silenced, track

#: The float64 numbers in one block of a job: 32 MB where the aim is to bound memory, and 3 MB where it is to stay in
#: the processor's cache. Some simulations go a block at a time, so a change also changes their seeded results.
BLOCK_NUMBERS, CACHED_NUMBERS = 4_000_000, 400_000
#: A block of `sweep` holds about `_SWEEP_NUMBERS` numbers, in 4 to 1,024 rows. The bar moves every 64 blocks.
_SWEEP_NUMBERS = 500_000
_FEWEST_ROWS, _MOST_ROWS = 4, 1024
_BLOCKS_PER_STEP = 64
#: joblib, Dask and batch schedulers set these in their workers.
_THREAD_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")
#: Fewer rows than this are not worth a thread of their own.
_FEWEST_SHARED_ROWS = 16

_in_shared_task = ContextVar("in_shared_task", default=False)


def core_count() -> int:
    """The cores that a job may use now. joblib knows the affinity, a container's quota and LOKY_MAX_CPU_COUNT."""
    if _in_shared_task.get():
        return 1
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


def share_rows[T](work: Callable[[slice], T], length: int, most: int) -> list[T]:
    """`map_blocks` for work that would start threads of its own: each task keeps to one core, and draws no bar.

    The tasks are of even size, and their notices reach the caller's listener.
    """
    most = max(1, most)
    cores = core_count() if length > min(most, 2 * _FEWEST_SHARED_ROWS) else 1
    n_tasks, context = cores * -(-length // (most * cores)), copy_context()
    if n_tasks < 2:
        return [work(part) for part in blocks(length, length)]

    def alone(part: slice) -> T:
        _in_shared_task.set(True)
        with silenced():
            return work(part)

    with one_blas_thread():
        return map_blocks(lambda part: context.copy().run(alone, part), length, -(-length // n_tasks))


class _BlasLimit:
    """The limit is the whole process's, so the first thread to come sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._restore = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._restore.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restore.close()


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # It has a BLAS of its own, and only libraries that are loaded can be found.

    return ThreadpoolController()


one_blas_thread = _BlasLimit()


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
