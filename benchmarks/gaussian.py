"""Gaussian and naive Bayes against scikit-learn, and exact draws against NUTS."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import bayesppl as bp

from .timing import best_seconds, show_ratio

#: The density, its peer, and how many times faster it is to predict.
CASES: dict[str, tuple[object, Callable[[], object], float]] = {
    "full": (bp.Gaussian(), QuadraticDiscriminantAnalysis, 5),
    "shared": (bp.Gaussian(covariance="shared"), LinearDiscriminantAnalysis, 1),
    "diagonal": (bp.Gaussian(covariance="diagonal"), GaussianNB, 5),
    "naive Bayes": (bp.NaiveBayes(), GaussianNB, 5),
}


def table(n_rows: int, n_columns: int, n_labels: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    y = rng.integers(n_labels, size=n_rows)
    values = rng.normal(size=(n_rows, n_columns)) * rng.uniform(0.7, 1.4, (n_labels, n_columns))[y]
    values += rng.normal(size=(n_rows, 1)) + rng.normal(0, 0.5, (n_labels, n_columns))[y]
    return pd.DataFrame(values).add_prefix("x").assign(state=y)


def proba(fit: bp.Fit, rows: pd.DataFrame) -> object:
    return fit.predict(rows).proba


def against_scikit_learn() -> None:
    frame = table(1_000_000, 20, 5)
    features = frame.drop(columns="state")
    print("1,000,000 rows, 20 columns, 5 labels")
    for name, (density, make_peer, target) in CASES.items():
        peer = make_peer()
        ours = best_seconds(partial(bp.fit, density, frame, "state"), 5)
        theirs = best_seconds(partial(peer.fit, features, frame["state"]), warm_up=False)
        show_ratio(f"{name}, fit, against {make_peer.__name__}", ours, theirs, 2)
        ours = best_seconds(partial(proba, bp.fit(density, frame, "state"), features), 5)
        theirs = best_seconds(partial(peer.predict_proba, features), warm_up=False)
        show_ratio(f"{name}, predict, against {make_peer.__name__}", ours, theirs, target)


def awkward_tables() -> None:
    holed, wide = table(100_000, 20, 5), table(2000, 5000, 5)
    holed.iloc[:, :20] = holed.iloc[:, :20].mask(np.random.default_rng(1).random((len(holed), 20)) < 0.1)
    for name, density, frame in [
        ("full, 100,000 rows of 20 columns, 10% missing", bp.Gaussian(), holed),
        ("naive Bayes, 2,000 rows of 5,000 columns", bp.NaiveBayes(), wide),
    ]:
        fitting = best_seconds(partial(bp.fit, density, frame, "state"), 1)
        predicting = best_seconds(partial(proba, bp.fit(density, frame, "state"), frame), 1)
        print(f"{name}: fit {fitting:.2f} s, predict {predicting:.2f} s", flush=True)


def against_nuts() -> None:
    frame = table(600, 4, 3)

    def draws(sampler: str) -> object:
        return bp.fit(bp.Gaussian(), frame, "state", sampler=sampler, seed=1, progress=False).idata

    with warnings.catch_warnings(action="ignore"):
        exact, sampled = best_seconds(partial(draws, "auto")), best_seconds(partial(draws, "nuts"), 1)
    show_ratio("4,000 exact draws of the full model (4 columns, 3 labels), against NUTS", exact, sampled, 100)


def main() -> None:
    against_scikit_learn()
    awkward_tables()
    against_nuts()


if __name__ == "__main__":
    main()
