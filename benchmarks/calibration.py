"""Whether intervals, regret and the promises of rules are honest, on problems whose true probabilities are known."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pymc as pm

import bayesppl as bp

from .truths import COLUMNS, TRUTHS, Truth

SIZES = (100, 1000, 10_000)
#: These seeds played no part in tuning.
FIRST_SEED = 7000
QUIET = {"seed": 1, "draws": 250, "progress": False}
#: Draws are taken for the first few new rows. The costly mistakes are rare, so the risk needs many more.
SPREAD_ROWS, NEW_ROWS = 1000, 10_000
MISS_COST = 100
ALPHA, DELTA = 0.05, 0.1


@bp.density
def independent_normals(x, y):
    mu = pm.Normal("mu", 0, 3, shape=(2, len(COLUMNS)))
    sigma = pm.HalfNormal("sigma", 2, shape=(2, len(COLUMNS)))
    pm.Normal("cells", mu[y], sigma[y], observed=x[COLUMNS])


#: Each with its runs and its sizes. Sampling takes long, so those families get less of both.
FAMILIES = {
    "Gaussian": (bp.Gaussian(), 20, SIZES),
    "NaiveBayes": (bp.NaiveBayes(), 20, SIZES),
    "Stack": (bp.Stack([bp.Gaussian(), bp.Parzen()]), 10, SIZES[:2]),
    "SPODE": (bp.SPODE(), 10, SIZES),
    "TAN": (bp.TAN(), 10, SIZES),
    "AODE": (bp.AODE(), 10, SIZES),
    "BayesNet": (bp.BayesNet(), 10, SIZES),
    "Parzen": (bp.Parzen(), 10, SIZES[:2]),
    "KNN": (bp.KNN(), 10, SIZES[:2]),
    "StudentT": (bp.StudentT(), 4, SIZES[1:2]),
    "Mixture": (bp.Mixture(components=2), 4, SIZES[1:2]),
    "declared": (independent_normals, 4, SIZES[1:2]),
}


def trials(density: object, truth: Truth, n_rows: int, runs: int) -> Iterator[tuple[bp.Fit, pd.DataFrame, np.ndarray]]:
    """A fit, new rows, and their true probabilities of the second label."""
    for run in range(runs):
        rng = np.random.default_rng([FIRST_SEED + run, n_rows])
        # A single family is judged as it is. benchmarks/correction.py measures what a correction makes of one.
        fit = bp.fit(density, *truth.sample(n_rows, rng), correct=isinstance(density, bp.Auto | bp.Stack), **QUIET)
        new, _ = truth.sample(NEW_ROWS, rng)
        yield fit, new, truth.proba(new)


def spread(fit: bp.Fit, new: pd.DataFrame, true: np.ndarray) -> dict[str, float]:
    prediction, true = fit.predict(new[:SPREAD_ROWS]), true[:SPREAD_ROWS]
    (lower, upper), decision = prediction.interval(0.9).values[:, 1].T, bp.MinError().decide(prediction)
    covered, tail = (lower <= true) & (true <= upper), np.abs(true - 0.5) > 0.49
    return {
        "covered": covered.mean(),
        "covered in tails": covered[tail].mean(),
        "width": np.mean(upper - lower),
        "excess error": np.mean(np.abs(2 * true - 1) * (decision.action.values != (true > 0.5))),
        "regret": decision.regret.values.mean(),
    }


def risk_over_bayes(prediction: bp.Prediction, true: np.ndarray) -> float:
    alarm = bp.MinRisk({"pass": {0: 0, 1: MISS_COST}, "alarm": {0: 1, 1: 0}}).decide(prediction).action == "alarm"
    return np.where(alarm, 1 - true, MISS_COST * true).mean() / np.minimum(1 - true, MISS_COST * true).mean()


def promise(fit: bp.Fit, prediction: bp.Prediction, true: np.ndarray) -> dict[str, float]:
    """The real miss rate under a bound that the model calibrated, and whether a bound with delta is broken."""
    try:
        rules = [bp.NeymanPearson(0, alpha=ALPHA, delta=delta).calibrate_from_model(fit) for delta in (None, DELTA)]
    except bp.UnsupportedError:
        return {}
    plain, with_delta = (np.average(rule.decide(prediction).action.values, weights=1 - true) for rule in rules)
    return {"miss rate": plain, "with delta": with_delta, "broken": with_delta > ALPHA}


def figures(density: object, truth: Truth, n_rows: int, runs: int) -> pd.Series:
    each = []
    for fit, new, true in trials(density, truth, n_rows, runs):
        prediction = fit.predict(new)
        promised = promise(fit, prediction, true) if n_rows == SIZES[1] else {}
        each.append(spread(fit, new, true) | {"risk": risk_over_bayes(prediction, true)} | promised)
    table = pd.DataFrame(each)
    means = table.mean()
    means["excess / regret"] = means.pop("excess error") / means.pop("regret")
    means["error of covered"] = table["covered"].sem()
    return means


def show(name: str, density: object, truths: list[str], runs: int, sizes: tuple[int, ...]) -> None:
    table = {(truth, size): figures(density, TRUTHS[truth], size, runs) for truth in truths for size in sizes}
    print(
        f"{name}, {runs} runs\n{pd.DataFrame(table).T.to_string(float_format='{:.3f}'.format, na_rep='')}", flush=True
    )


def covariance_coverage(second: np.ndarray, n_rows: int, runs: int = 200) -> float:
    """The share of the 90% intervals for the entries of two labels' covariances that hold them. The first is I."""
    true, covered = np.array([np.eye(len(second)), second]), []
    for run in range(runs):
        rng, y = np.random.default_rng([FIRST_SEED + run, n_rows]), np.arange(n_rows) % 2
        rows = np.matvec(np.linalg.cholesky(true)[y], rng.normal(size=(n_rows, len(second)))) + y[:, None]
        drawn = bp.fit(bp.Gaussian(), rows, y, **QUIET).idata.posterior["covariance"]
        lower, upper = np.quantile(drawn, [0.05, 0.95], axis=(0, 1))
        covered.append(((lower <= true) & (true <= upper))[:, *np.triu_indices(len(second))].mean())
    return float(np.mean(covered))


def covariances() -> None:
    for correlation in (0, 0.2, 0.7):
        shares = [covariance_coverage((1 - correlation) * np.eye(4) + correlation, size) for size in SIZES]
        print(f"Gaussian covariances, second label's correlation {correlation}: covered {np.round(shares, 2)}")


def main() -> None:
    warnings.simplefilter("ignore", bp.BayesWarning)
    show("Auto", bp.Auto(), list(TRUTHS), 20, (100, 300))
    show("Auto", bp.Auto(), list(TRUTHS), 10, SIZES[1:])
    for name, (density, runs, sizes) in FAMILIES.items():
        show(name, density, ["G", "M"], runs, sizes)
    covariances()
