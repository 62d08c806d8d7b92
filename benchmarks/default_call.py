"""Decisions with their stability, and intervals: against the first release, and against scikit-learn.

The release is taken from the git history, and each side is timed in a process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.naive_bayes import GaussianNB

import bayesppl as bp

from .streaming import customers
from .timing import best_seconds, show_ratio

_RELEASE, _ROOT = "7ac258d", Path(__file__).parents[1]
_FAMILIES = ("Auto", "Gaussian", "NaiveBayes", "TAN")
_PEERS = {"Auto": HistGradientBoostingClassifier, "Gaussian": QuadraticDiscriminantAnalysis, "NaiveBayes": GaussianNB}
#: The rows that are timed, now and on the release. Both take the same time for each row at any greater length.
_ROWS, _RELEASE_ROWS = 10_000, 1000
_SHELL_ROWS, _RELEASE_SHELL_ROWS = 1_000_000, 40_000


def table(n_labels: int, n_rows: int = 2000, seed: int = 2026) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Labelled training rows of 16 columns, half of which tell overlapping labels apart, and new rows."""
    settings = {"n_informative": 8, "n_redundant": 0, "n_clusters_per_class": 1, "random_state": seed}
    cells, y = make_classification(n_rows + _ROWS, 16, n_classes=n_labels, **settings)
    frame = pd.DataFrame(cells).add_prefix("x")
    return frame[:n_rows].assign(y=y[:n_rows]), frame[n_rows:]


def fitted(name: str, rows: pd.DataFrame) -> bp.Fit:
    return bp.fit(getattr(bp, name)(), rows, "y", seed=1, progress=False)


def decided(fit: bp.Fit, rows: pd.DataFrame) -> pd.DataFrame:
    return bp.MinError().decide(fit.predict(rows)).to_pandas()


def seconds_of(fit: bp.Fit, rows: pd.DataFrame) -> dict[str, float]:
    """For each row."""
    one, rule = rows[:1], bp.MinError()
    jobs = {"default call": lambda own: decided(fit, own), "interval": lambda own: fit.predict(own).interval()}
    for job in jobs.values():
        job(rows[:300])
    seconds = {
        name: best_seconds(lambda job=job: job(rows), 3, warm_up=False) / len(rows) for name, job in jobs.items()
    }
    return seconds | {
        "probabilities": best_seconds(lambda: fit.predict(rows).proba) / len(rows),
        "one row": best_seconds(lambda: rule.decide(fit.predict(one)).action.item(), 200),
    }


def measure(n_rows: int) -> None:
    """Print the seconds of every job as JSON, with whichever `bayesppl` this process has."""
    from . import declared

    warnings.simplefilter("ignore", bp.BayesWarning)
    seconds = {}
    for name in _FAMILIES:
        for n_labels in (2, 10):
            rows, new = table(n_labels)
            seconds[f"{name}, {n_labels} labels"] = seconds_of(fitted(name, rows), new[:n_rows])
    density = bp.density(lambda x, y: declared.diagonal(x[declared.COLUMNS], y))
    fit = bp.fit(density, declared.table(600, 10), "kind", tune=300, seed=1, progress=False)
    seconds["Declared diagonal Student-t"] = seconds_of(fit, declared.table(n_rows, 11))
    print(json.dumps(seconds))


def python(package: Path, *arguments: str) -> str:
    """Run Python with the `bayesppl` that stands in the folder `package`."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package), str(_ROOT)])}
    done = subprocess.run([sys.executable, "-P", *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


@contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """A folder with the `bayesppl` of that commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit, "bayesppl"], cwd=_ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


def against_release(release: Path) -> None:
    before, now = (
        json.loads(python(package, "-c", f"from benchmarks.default_call import measure; measure({n_rows})"))
        for package, n_rows in ((release, _RELEASE_ROWS), (_ROOT, _ROWS))
    )
    for case, seconds in now.items():
        targets = {"default call": 15, "interval": 15, "one row": 3}
        targets |= {"default call": 5, "interval": 5, "probabilities": 2} if case.startswith("Declared") else {}
        for job, target in targets.items():
            show_ratio(f"{case}, {job} ({1 / seconds[job]:,.0f} a second)", seconds[job], before[case][job], target)


def in_the_shell(release: Path) -> None:
    """Both sides load a fit that the release saved. With spread, its time is scaled up from fewer rows."""
    for n_rows in (10, _RELEASE_SHELL_ROWS, _SHELL_ROWS):
        customers(n_rows, 1).to_csv(release / f"{n_rows}.csv", index=False)
    customers(5000, 0).drop(columns="id").to_csv(release / "history.csv", index=False)
    shell, saved = ("-m", "bayesppl.cli"), str(release / "fit.nc")
    options = ("--target", "bought", "--model", "naive-bayes", "--seed", "1", "-o", saved)
    python(release, *shell, "fit", str(release / "history.csv"), *options)

    def seconds(package: Path, n_rows: int, *more: str) -> float:
        arguments = ("decide", saved, str(release / f"{n_rows}.csv"), "-o", str(release / "out.csv"), *more)
        return best_seconds(lambda: python(package, *shell, *arguments), 1, warm_up=n_rows == 10)

    start_up, _ = seconds(release, 10), seconds(_ROOT, 10)
    scaled = start_up + (seconds(release, _RELEASE_SHELL_ROWS) - start_up) * _SHELL_ROWS / _RELEASE_SHELL_ROWS
    show_ratio("bayesppl decide", seconds(_ROOT, _SHELL_ROWS), scaled, 10)
    show_ratio("With --no-spread", *(seconds(package, _SHELL_ROWS, "--no-spread") for package in (_ROOT, release)), 3)


def many_levels() -> None:
    rng = np.random.default_rng(0)
    y, code = rng.integers(2, size=20_000), rng.integers(500, size=20_000)
    rows = pd.DataFrame({"y": y, "code": code, "branch": (code + y * rng.integers(3, size=len(y))) % 500}).astype(str)
    fit = fitted("TAN", rows)
    fitted("TAN", rows).predict(rows[:1]).interval()  # It loads the kernels, and leaves `fit` without draws.
    seconds = best_seconds(lambda: fit.predict(rows[:1]).interval(), 1, warm_up=False)
    print(f"One interval under TAN with two columns of 500 levels: {seconds:.2f} s; target 2")


def against_scikit_learn(name: str) -> None:
    (rows, new), rng = table(2), np.random.default_rng(0)
    fit, samples = fitted(name, rows), [rows.sample(frac=1, replace=True, random_state=rng) for _ in range(100)]
    peers = [_PEERS[name]().fit(sample[new.columns], sample["y"]) for sample in samples]
    jobs = {
        "default call": lambda: decided(fit, new),
        "probabilities": lambda: fit.predict(new).proba,
        f"{_PEERS[name].__name__}.predict_proba": lambda: peers[0].predict_proba(new),
        "a bootstrap of 100": lambda: [peer.predict_proba(new) for peer in peers],
    }
    rates = "; ".join(f"{job} {len(new) / best_seconds(run):,.0f}" for job, run in jobs.items())
    print(f"{name}, rows a second: {rates}", flush=True)


def against_all_draws(name: str, n_labels: int, n_rows: int) -> np.ndarray:
    """The shares of the rows whose stability, regret and ends are all within their tolerances."""
    rows, new = table(n_labels, n_rows)
    fit = fitted(name, rows)
    staged, exact = (fit.predict(new[:2000], all_draws=every) for every in (False, True))
    found, expected = (bp.MinError().decide(own).to_pandas()[["stability", "regret"]] for own in (staged, exact))
    gaps = (found - expected).abs()
    ends = abs(staged.interval() - exact.interval()).max(["label", "ci_bound"]).values
    return np.mean([gaps["stability"] <= 0.02, gaps["regret"] <= 0.005, ends <= 0.02], axis=1)


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    with checked_out(_RELEASE) as release:
        against_release(release)
        in_the_shell(release)
    many_levels()
    for name in _PEERS:
        against_scikit_learn(name)
    shares = [against_all_draws(name, labels, rows) for name in _FAMILIES for labels in (2, 10) for rows in (200, 2000)]
    print(
        "Within tolerance on the worst table: stability {:.2%}, regret {:.2%}, ends {:.2%}".format(*np.min(shares, 0))
    )
