"""Auto's log loss against six peers on public tables, and what it costs.

`python -m benchmarks.auto GERMAN.csv` adds the cross-validated cost on the Statlog German credit table, whose column
`class` is 1 for a good loan and 2 for a bad one.
"""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import datasets
from sklearn.model_selection import BaseCrossValidator

import bayesppl as bp

from . import tables
from .peers import PEERS, held_out_log_loss
from .timing import best_seconds


def auto(train: pd.DataFrame, y: np.ndarray, test: pd.DataFrame) -> np.ndarray:
    return bp.fit(bp.Auto(), train, y, progress=False).predict(test).proba.to_numpy()


def log_losses(some: Iterable[tables.Table], splits: BaseCrossValidator) -> pd.DataFrame:
    classifiers = PEERS | {"Auto": auto}
    table = pd.DataFrame.from_dict(
        {name: [held_out_log_loss(one, *rows, splits) for one in classifiers.values()] for name, *rows in some},
        orient="index",
        columns=list(classifiers),
    )
    table["to best"] = table["Auto"] / table[list(PEERS)].min(axis=1)
    print(table.to_string(float_format="{:.3f}".format))
    for peer in ("CatBoost", "logistic"):
        print(f"Against {peer}, geometric mean: {gmean(table['Auto'] / table[peer]):.3f}")
    return table


def accuracy() -> None:
    tuned_on = log_losses(tables.tuned_on(), tables.FOLDS)
    show("The tuning tables against the best peer, geometric mean", gmean(tuned_on["to best"]), 0.92)
    large = log_losses(tables.large(), tables.ONE_SPLIT)
    show("The large tables against CatBoost, geometric mean", gmean(large["Auto"] / large["CatBoost"]), 0.97)
    set_aside = log_losses(tables.set_aside(), tables.FOLDS)
    show("The tables set aside against the best peer, geometric mean", gmean(set_aside["to best"]), 0.90)


def mixed(n_rows: int) -> pd.DataFrame:
    """Thirty columns, six of them categorical, with a tenth of three columns missing."""
    values, y = datasets.make_classification(n_rows, 30, n_informative=10, n_classes=3, random_state=0)
    frame = pd.DataFrame(values).add_prefix("x")
    for name in frame.columns[:6]:
        frame[name] = pd.qcut(frame[name], 5, labels=list("abcde"))
    holed = frame.columns[5:8]
    frame[holed] = frame[holed].mask(np.random.default_rng(0).random((n_rows, 3)) < 0.1)
    return frame.assign(label=y)


def cost() -> None:
    small, large = mixed(tables.MOST_ROWS), mixed(100_000)
    seconds = best_seconds(lambda: bp.fit(bp.Auto(), small, "label", progress=False))
    show("Seconds to fit 2,500 rows of 30 columns", seconds, 10)
    longer = best_seconds(lambda: bp.fit(bp.Auto(), large, "label", progress=False), 1, warm_up=False)
    print(f"Fitting 100,000 rows: {longer:.1f} s, {longer / seconds:.0f} times as long for 40 times the rows")


def german_credit(path: Path) -> None:
    loans = pd.read_csv(path)
    rule = bp.MinRisk(bp.Loss({"accept": {1: 0, 2: 5}, "refuse": {1: 1, 2: 0}}))
    for density in (bp.Auto(), bp.NaiveBayes()):
        runs = [bp.cross_validate(density, loans, "class", rule, seed=seed, progress=False) for seed in range(5)]
        risk, loss = np.mean([(run.risk.value, run.log_loss.value) for run in runs], axis=0)
        print(f"German credit, {density!r}, five shuffles: cost {risk:.3f}, log loss {loss:.3f}")


def show(what: str, figure: float, most: float) -> None:
    print(f"{what}: {figure:.3f}; target at most {most:g} {'met' if figure <= most else 'MISSED'}", flush=True)


def main(german: Path | None = None) -> None:
    warnings.simplefilter("ignore", bp.DataWarning)
    cost()  # First, so that compiling is in no table's time.
    accuracy()
    if german is not None:
        german_credit(german)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
