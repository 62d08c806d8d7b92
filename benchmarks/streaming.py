"""`bayesppl decide` on growing files: time should grow in step with the rows, and peak memory not at all."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import bayesppl as bp

_PART_ROWS = 50_000
_COMMAND = [sys.executable, "-m", "bayesppl.cli", "decide"]
#: A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def customers(n: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    buys = rng.random(n) < 0.3
    numbers = {f"x{at}": rng.normal(0.4 * buys).round(4) for at in range(6)}
    levels = {f"c{at}": np.array(["north", "south", "east"])[rng.binomial(2, 0.4 + 0.2 * buys)] for at in range(2)}
    return pd.DataFrame({"id": np.arange(n) + seed * n, **numbers, **levels, "bought": np.where(buys, "yes", "no")})


def measure(folder: Path, name: str, *options: str) -> tuple[float, float]:
    """CPU seconds and peak MB of one run."""
    arguments = [*_COMMAND, "fit.nc", name, "--keep", "id", "-o", "out.csv", *options]
    output = subprocess.run([sys.executable, "-c", _METER, *arguments], cwd=folder, stdout=subprocess.PIPE, check=True)
    seconds, megabytes = map(float, output.stdout.split())
    return seconds, megabytes


def main(sizes: Sequence[int] = (200_000, 2_000_000)) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bp.fit(bp.NaiveBayes(), customers(5000, 0).drop(columns="id"), "bought", seed=1).save(folder / "fit.nc")
        customers(10, 1).to_csv(folder / "tiny.csv", index=False)
        measure(folder, "tiny.csv")  # Fills the cache of compiled kernels.
        start_up, _ = measure(folder, "tiny.csv", "--no-spread")
        print(f"Start-up: {start_up:.1f} CPU s, left out of the rates below")
        for size in sizes:
            rows = pd.concat([customers(_PART_ROWS, seed) for seed in range(size // _PART_ROWS)], ignore_index=True)
            rows.to_csv(folder / f"{size}.csv", index=False)
            rows.to_parquet(folder / f"{size}.parquet")
        for suffix in ("csv", "parquet"):
            results = [measure(folder, f"{size}.{suffix}", "--no-spread") for size in sizes]
            for size, (seconds, peak) in zip(sizes, results, strict=True):
                on_disk = os.path.getsize(folder / f"{size}.{suffix}") / 2**20
                rate = size / (seconds - start_up)
                print(f"{suffix}, {size:,} rows ({on_disk:.0f} MB): {rate:,.0f} rows a CPU s, peak {peak:.0f} MB")
            (short, low), (long, high) = results[0], results[-1]
            growth = f"{(long - start_up) / (short - start_up):.1f}x the time and {high / low:.2f}x the memory"
            print(f"{suffix}: {sizes[-1] / sizes[0]:g}x the rows take {growth}", flush=True)
        peaks = " and ".join(f"{measure(folder, f'{size}.csv')[1]:.0f}" for size in sizes)
        print(f"With stability and regret, the peaks are {peaks} MB")


if __name__ == "__main__":
    main()
