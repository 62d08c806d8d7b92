"""Whether the decisions of a wrong density are borne out, whether a right one is left alone, and what that costs."""

import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_breast_cancer, load_digits

import bayesppl as bp

from .gaussian import table as normal_table
from .tables import Source, Table, read
from .timing import best_seconds

MOST_ROWS = 10_000
#: Small tables are split more often, since one split's realised loss is mostly chance.
JUDGED_ROWS = 12_000
NULL_RUNS = 100

_TUNED: list[Source] = [
    ("ISLR", "College", "Private", []),
    ("modeldata", "credit_data", "Status", []),
    ("ISLR", "OJ", "Purchase", []),
    ("modeldata", "mlc_churn", "churn", ["state"]),
    ("modeldata", "lending_club", "Class", []),
    ("openintro", "email", "spam", ["time"]),
    ("MASS", "biopsy", "class", ["ID"]),
    ("modeldata", "hpc_data", "class", []),
    ("ISLR", "Caravan", "Purchase", []),
    ("MASS", "Pima.te", "type", []),
    ("MASS", "fgl", "type", []),
    ("modeldata", "cells", "class", ["case"]),
    ("ggplot2", "diamonds", "cut", []),
]
#: No choice in the correction was made with these in view. The first four are very skewed, and full of zeros.
_SET_ASIDE: list[Source] = [
    ("DAAG", "spam7", "yesno", []),
    ("AER", "NMES1988", "insurance", []),
    ("AER", "DoctorVisits", "private", []),
    ("AER", "CreditCard", "owner", []),
    ("AER", "HMDA", "deny", []),
    ("ISLR", "Default", "default", []),
    ("modeldata", "wa_churn", "churn", []),
    ("modeldata", "stackoverflow", "Remote", []),
    ("carData", "Chile", "vote", []),
    ("modeldata", "attrition", "Attrition", []),
    ("AER", "SwissLabor", "participation", []),
    ("ISLR", "Auto", "origin", ["name"]),
]
_RIGHT_KINDS = (
    *("one column", "independent", "weak", "correlated", "rare label", "four labels", "levels"),
    *("missing cells", "subjects", "only noise"),
)
#: Each with whether it takes the numeric columns alone.
DENSITIES = {
    "independent normals": (bp.Gaussian(covariance="diagonal"), True),
    "Gaussian": (bp.Gaussian(), True),
    "NaiveBayes": (bp.NaiveBayes(), False),
}


def tuned_on() -> Iterator[Table]:
    features, target = load_breast_cancer(as_frame=True, return_X_y=True)
    yield "breast cancer", features.iloc[:, :10], target.to_numpy()
    features, target = load_digits(as_frame=True, return_X_y=True)
    yield "digits", features, target.to_numpy()
    yield from (read(source, MOST_ROWS) for source in _TUNED)


def complete_numbers(features: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    numbers = features.select_dtypes("number").astype(float)
    complete = numbers.notna().all(axis=1).to_numpy()
    return numbers[complete], y[complete]


def costly_misses(y: np.ndarray) -> bp.MinRisk:
    """Missing the rarest label costs 10, and any other mistake 1."""
    labels, rare = range(y.max() + 1), np.bincount(y).argmin()
    return bp.MinRisk({act: {true: (act != true) * (10 if true == rare else 1) for true in labels} for act in labels})


def counts_of(fit: bp.Fit, rule: bp.MinRisk, rows: pd.DataFrame, y: np.ndarray, rare: int) -> pd.Series:
    prediction = fit.predict(rows)
    judged, proba = bp.evaluate(prediction, y, rule), prediction.corrected.proba.values
    sure = proba.max(axis=1) > 0.99
    counts = {
        "corrected": fit.correction is not None,
        "stated": judged.expected_risk.value,
        "real": judged.risk.value,
        "log loss": judged.log_loss.value,
        "sure": sure.sum(),
        "sure and wrong": (sure & (proba.argmax(axis=1) != y)).sum(),
    }
    if (fit.class_prior[rare] * len(y)).item() > 30:
        promise = bp.NeymanPearson({rare: 0.05}).calibrate_from_model(fit)
        counts["missed"] = np.mean(promise.decide(prediction).action.values[y == rare] != rare)
    return pd.Series(counts, dtype=float)


def one_split(learn: Callable[..., bp.Fit], rows: pd.DataFrame, y: np.ndarray, seed: int) -> pd.Series:
    """Halves for the losses. For stability, two thirds each train a fit, and the last is decided by both."""
    order, rule = np.random.default_rng(seed).permutation(len(y)), costly_misses(y)
    train, test = np.array_split(order, 2)
    counts = counts_of(learn(rows.iloc[train], y[train]), rule, rows.iloc[test], y[test], np.bincount(y).argmin())
    *thirds, judged = np.array_split(order, 3)
    first, again = (rule.decide(learn(rows.iloc[own], y[own]).predict(rows.iloc[judged[:500]])) for own in thirds)
    stable = first.stability.values >= 0.99
    counts["stable"], counts["stable and changed"] = stable.sum(), (first.action != again.action).values[stable].sum()
    return counts


def summary(counts: pd.Series) -> dict[str, float]:
    return {
        "corrected": counts["corrected"],
        "stated/real": counts["stated"] / counts["real"],
        "log loss": counts["log loss"],
        "sure": counts["sure"],
        "wrong of sure": counts["sure and wrong"] / (counts["sure"] or np.nan),
        "changed of stable": counts.get("stable and changed", np.nan) / counts.get("stable", np.nan),
        "missed of 5%": counts.get("missed", np.nan),
    }


def real_tables(title: str, tables: Iterator[Table], correct: bool = True) -> None:
    means = {}
    for name, features, labels in tables:
        for family, (density, numeric) in DENSITIES.items():
            rows, y = complete_numbers(features, labels) if numeric else (features, labels)
            learn = partial(bp.fit, density, labels=list(range(y.max() + 1)), seed=1, progress=False, correct=correct)
            seeds = range(int(np.clip(2 * JUDGED_ROWS / len(y), 4, 12)))
            means[name, len(y) // 2, family] = pd.DataFrame(one_split(learn, rows, y, seed) for seed in seeds).mean()
    table = pd.DataFrame({key: summary(counts) for key, counts in means.items()}).T
    print(f"{title}, with correct={correct}", table.round(3).to_string(), sep="\n")
    print("All together:", pd.Series(summary(pd.DataFrame(means).mean(axis=1))).round(3).to_dict(), flush=True)


def independent_normals(x, y):
    for column in x.train.columns.drop("label"):
        centre, spread = x.train[column].mean(), x.train[column].std()
        mu = pm.Normal(f"mu of {column}", centre, 2 * spread, dims="label")
        sigma = pm.HalfNormal(f"sigma of {column}", 2 * spread, dims="label")
        pm.Normal(column, mu[y], sigma[y], observed=x[column])


def declared() -> None:
    """Even rows train and odd rows judge. The time is that of the fit alone, once PyTensor's cache is warm."""
    for name, features, labels in tuned_on():
        if name in ("breast cancer", "College", "credit_data"):
            rows, y = complete_numbers(features.dropna(), labels[features.notna().all(axis=1)])
            learn = partial(bp.fit, bp.density(independent_normals), rows[::2], y[::2], seed=1, progress=False)
            learn()
            seconds = {}
            for correct in (False, True):
                started, fit = time.perf_counter(), learn(correct=correct)
                seconds[correct] = time.perf_counter() - started
                counts = counts_of(fit, costly_misses(y), rows[1::2], y[1::2], np.bincount(y).argmin())
                print(f"{name}, correct={correct}:", counts.round(3).to_dict(), flush=True)
            print(f"  added time: {seconds[True] / seconds[False] - 1:.0%} of {seconds[False]:.0f} s", flush=True)


def right_table(kind: str, n_rows: int, rng: np.random.Generator) -> tuple[object, pd.DataFrame, np.ndarray]:
    """A family, and rows that it describes exactly."""
    n_labels = 4 if kind == "four labels" else 2
    y = (rng.random(n_rows) < 0.2).astype(int) if kind == "rare label" else rng.integers(n_labels, size=n_rows)
    if kind == "levels":
        chances = rng.dirichlet(np.full(3, 2.0), (n_labels, 6))[y]
        return bp.NaiveBayes(), pd.DataFrame((rng.random((n_rows, 6, 1)) > chances.cumsum(2)).sum(2)).astype(str), y
    width, apart = {"one column": (1, 1.0), "weak": (4, 0.3), "only noise": (10, 0.0)}.get(kind, (5, 0.7))
    values = rng.normal(size=(n_rows, width)) + rng.normal(0, apart, (n_labels, width))[y]
    if kind == "missing cells":
        return bp.Gaussian(), pd.DataFrame(values).mask(rng.random(values.shape) < 0.1), y
    if kind == "subjects":
        subject = np.arange(n_rows) // 3
        visits = pd.DataFrame(values[subject] + rng.normal(0, 0.5, values.shape)).assign(subject=subject)
        return bp.Gaussian(covariance="diagonal"), visits, y[subject]
    if kind in ("correlated", "rare label"):
        return bp.Gaussian(), pd.DataFrame(values + rng.normal(size=(n_rows, 1))), y
    return bp.Gaussian(covariance="diagonal"), pd.DataFrame(values), y


def right_models() -> None:
    rng, shares = np.random.default_rng(2026), {}
    for kind, n_rows in itertools.product(_RIGHT_KINDS, (60, 300, 3000)):
        learn = partial(bp.fit, progress=False, groups="subject" if kind == "subjects" else None)
        fits = (learn(*right_table(kind, n_rows, rng)) for _ in range(NULL_RUNS))
        shares[kind, n_rows] = np.mean([fit.correction is not None for fit in fits])
    print("Right models that were corrected", pd.Series(shares).unstack(sort=False).to_string(), sep="\n", flush=True)


def added_time() -> None:
    for n_labels in (2, 5):
        frame = normal_table(1_000_000, 20, n_labels)
        for name, density in (("right", bp.Gaussian()), ("wrong", bp.Gaussian(covariance="diagonal"))):
            plain, whole = (
                best_seconds(partial(bp.fit, density, frame, "state", correct=on), 9) for on in (False, True)
            )
            print(
                f"1,000,000 rows, {n_labels} labels, a {name} Gaussian: {whole / plain - 1:.0%} more than {plain:.2f} s"
            )


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    real_tables("Tables that were tuned on", tuned_on())
    for correct in (False, True):
        real_tables("Tables that were set aside", (read(source, MOST_ROWS) for source in _SET_ASIDE), correct)
    right_models()
    declared()
    added_time()


if __name__ == "__main__":
    main()
