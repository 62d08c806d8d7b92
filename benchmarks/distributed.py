"""Fitting and deciding 1 and 10 million Parquet rows on two worker processes: time and peak memory."""

import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import bayesppl as bp
from bayesppl.distributed import decide

PARTITION_ROWS = 125_000


def write(folder, n_rows):
    folder.mkdir()
    for part in range(n_rows // PARTITION_ROWS):
        rng = np.random.default_rng(part)
        y = rng.integers(3, size=PARTITION_ROWS)
        frame = pd.DataFrame(rng.normal(size=(PARTITION_ROWS, 10)) + y[:, None] / 2).add_prefix("x")
        frame.assign(kind=y).to_parquet(folder / f"{part:04}.parquet")


def job(folder):
    rows = dd.read_parquet(folder)
    fit = bp.fit(bp.Gaussian(), rows, "kind", seed=0)
    decide(fit, bp.MinError(), rows, spread=False).to_parquet(f"{folder}-decided")


def peak_megabytes():
    # ru_maxrss would carry over the peak of the process that started the worker.
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        / 1024
    )


def main():
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch, "warm"), 4 * PARTITION_ROWS)
        for n_rows in (1_000_000, 10_000_000):
            write(folder := Path(scratch, str(n_rows)), n_rows)
            cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            with cluster, Client(cluster) as client:
                job(Path(scratch, "warm"))
                started = time.perf_counter()
                job(folder)
                results.append((time.perf_counter() - started, max(client.run(peak_megabytes).values())))
            print(f"Dask, {n_rows:,} rows: {results[-1][0]:.1f} s, worker peak {results[-1][1]:.0f} MB", flush=True)
    time_ratio, memory_ratio = np.divide(results[1], results[0])
    print(f"Ten times the rows: {time_ratio:.1f}x the time, {memory_ratio:.2f}x the memory")
