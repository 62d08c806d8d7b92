"""Timing and reporting shared by the benchmarks. Speed is always a ratio to a peer in the same run."""

import time
from collections.abc import Callable


def best_seconds(job: Callable[[], object], repeats: int = 3, *, warm_up: bool = True) -> float:
    if warm_up:
        job()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


def show_ratio(what: str, ours: float, peer: float, target: float) -> None:
    verdict = "met" if peer / ours >= target else "MISSED"
    print(f"{what}: {peer / ours:.1f}x ({ours:.3g} s against {peer:.3g} s); target {target:g}x {verdict}", flush=True)
