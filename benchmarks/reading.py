"""`bp.read_table` against `pandas.read_csv` on the same files. The aim is to take at most twice as long."""

import csv
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesppl as bp

_MOST_TIMES = 2


def numeric(n: int, width: int = 10) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(n, width)).round(4)).add_prefix("x").assign(label=rng.integers(0, 2, n))


def mixed(n: int) -> pd.DataFrame:
    """An identifier, fractions with gaps, counts, levels and a date."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer": [f"C{number:07}" for number in range(n)],
            **{f"x{at}": rng.normal(size=n).round(4) for at in range(3)},
            "balance": np.where(rng.random(n) < 0.1, np.nan, rng.normal(1000, 500, n).round(2)),
            "visits": rng.poisson(3, n),
            "region": rng.choice(["North", "South", "Far East"], n),
            "plan": rng.choice(["basic", "plus", ""], n),
            "joined": (np.datetime64("2020-01-01") + rng.integers(0, 2000, n)).astype(str),
            "label": rng.choice(["yes", "no"], n),
        }
    )


def least_seconds(jobs: Sequence[Callable[[], object]], repeats: int) -> np.ndarray:
    """As (job, wall or CPU). The jobs take turns, so that a busy spell of the machine slows all alike."""
    times = np.empty((repeats, len(jobs), 2))
    for repeat in range(repeats):
        for at, job in enumerate(jobs):
            started = np.array([time.perf_counter(), time.process_time()])
            job()
            times[repeat, at] = [time.perf_counter(), time.process_time()] - started
    return times.min(axis=0)


def compare(what: str, table: pd.DataFrame, path: Path, **writing: object) -> None:
    table.to_csv(path, index=False, **writing)
    jobs = [partial(bp.read_table, path), partial(pd.read_csv, path)]
    ours, peer = least_seconds(jobs, repeats=int(np.clip(3e6 // table.size, 3, 30)))
    wall, cpu = ours / peer
    print(
        f"{what}, {len(table):,} rows: {wall:.2f}x pandas' time "
        f"({1e3 * ours[0]:,.1f} ms against {1e3 * peer[0]:,.1f} ms), "
        f"{cpu:.2f}x its CPU time; target {_MOST_TIMES}x {'met' if wall <= _MOST_TIMES else 'MISSED'}",
        flush=True,
    )


def main(sizes: Sequence[int] = (100, 1000, 10_000, 100_000, 1_000_000)) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for size in sizes:
            compare("Numeric", numeric(size), path)
            compare("Mixed", mixed(size), path)
        compare("Mixed with quoted text", mixed(50_000), path, quoting=csv.QUOTE_NONNUMERIC)
        compare("Numeric with 500 columns", numeric(1000, 500), path)


if __name__ == "__main__":
    main()
