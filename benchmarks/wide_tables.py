"""The default call on many columns or labels, in CPU seconds on one core, against the release in the same run."""

import json
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

import bayesppl as bp

from .default_call import checked_out, decided, fitted, python
from .timing import show_ratio

_RELEASE = "ab61633"
_NEW_ROWS = 300


def seconds(name: str, width: int, n_labels: int, n_rows: int = 5000, missing: float = 0.0) -> float:
    """Of a fit's first call, which has no draws kept. So great a share of all cells is `missing`."""
    settings = {"n_informative": 10, "n_redundant": 0, "n_clusters_per_class": 1, "random_state": 7}
    cells, y = make_classification(n_rows + _NEW_ROWS, width, n_classes=n_labels, **settings)
    frame = pd.DataFrame(cells).add_prefix("x").mask(np.random.default_rng(7).random(cells.shape) < missing)
    fit = fitted(name, frame[:n_rows].assign(y=y[:n_rows]))
    started = time.process_time()
    decided(fit, frame[n_rows:])
    return time.process_time() - started


def measure() -> None:
    """Print the seconds as JSON, with whichever `bayesppl` this process has."""
    warnings.simplefilter("ignore", bp.BayesWarning)
    for name, width, missing in (("Gaussian", 10, 0.01), ("Gaussian", 40, 0), ("NaiveBayes", 10, 0)):
        seconds(name, width, 5, 500, missing)  # It loads the kernels.
    columns = {f"{width} columns": seconds("Gaussian", width, 5) for width in (100, 200)}
    columns["100 columns, 1% missing"] = seconds("Gaussian", 100, 5, missing=0.01)
    # With the same rows for more labels, more decisions are close calls, which take more draws.
    labels = {
        f"{name}, {rows}": [seconds(name, 20, 5), seconds(name, 20, 50, n_rows)]
        for name in ("Gaussian", "NaiveBayes")
        for rows, n_rows in (("5,000 rows in all", 5000), ("1,000 rows a label", 50_000))
    }
    print(json.dumps([columns, labels]))


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with checked_out(_RELEASE) as release:
        before, now = (
            json.loads(python(package, "-c", "from benchmarks.wide_tables import measure; measure()"))
            for package in (release, Path(__file__).parents[1])
        )
    for case, own in now[0].items():
        show_ratio(f"Gaussian, {case}", own, before[0][case], 10)
    for case, (few, many) in now[1].items():
        earlier = before[1][case][1] / before[1][case][0]
        print(f"{case}: 50 labels cost {many / few:.1f} times 5 ({many:.2g} s), against {earlier:.1f}; target 10")
