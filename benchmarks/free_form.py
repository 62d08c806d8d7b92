"""Parzen against scikit-learn's KernelDensity, and diagonal StudentT against a loop in PyMC."""

import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import logsumexp
from sklearn.neighbors import KernelDensity

import bayesppl as bp

from .timing import best_seconds, show_ratio

COLUMNS = [f"x{at}" for at in range(8)]


def labelled(n_rows: int, n_labels: int, seed: int, nu: float = 1e6) -> pd.DataFrame:
    y = np.arange(n_rows) % n_labels
    values = np.random.default_rng(seed).standard_t(nu, (n_rows, len(COLUMNS))) + 0.5 * y[:, None]
    return pd.DataFrame(values, columns=COLUMNS).assign(label=y)


def parzen() -> None:
    train, queries = labelled(10_000, 2, 0), labelled(10_000, 2, 1)[COLUMNS]
    fit = bp.fit(bp.Parzen(bandwidth=0.5, scale=False), train, "label", seed=0, progress=False)
    peers = [KernelDensity(bandwidth=0.5).fit(rows[COLUMNS]) for _, rows in train.groupby("label")]

    def peer(rows: pd.DataFrame) -> np.ndarray:
        return np.column_stack([one.score_samples(rows) for one in peers])

    np.testing.assert_allclose(fit.predict(queries[:100]).log_density, peer(queries[:100]), atol=1e-4)
    ours = best_seconds(lambda: fit.predict(queries).proba)
    show_ratio("Parzen scoring, 10,000 by 10,000 rows", ours, best_seconds(lambda: peer(queries), 1, warm_up=False), 10)
    tracemalloc.start()
    fit.predict(queries)
    print(f"Parzen scoring, peak memory: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB (all pairs: 763 MiB)")
    tracemalloc.stop()


def tuning() -> None:
    for density in (bp.Parzen(), bp.KNN()):
        bp.fit(density, labelled(100, 2, 0), "label")
        for n_rows in (50_000, 200_000):
            rows, started = labelled(n_rows, 2, 0), time.perf_counter()
            bp.fit(density, rows, "label", progress=False)
            print(f"{type(density).__name__}, leave-one-out on {n_rows:,} rows: {time.perf_counter() - started:.2g} s")


def student_t() -> None:
    train, queries = labelled(600, 3, 0, nu=4), labelled(5000, 3, 1, nu=4)[COLUMNS]
    with warnings.catch_warnings(action="ignore", category=bp.BayesWarning):
        fit = bp.fit(bp.StudentT(covariance="diagonal"), train, "label", draws=250, seed=0, progress=False)
    draws = xr.DataTree.from_dict({"posterior": fit.idata["posterior"].to_dataset()[["mu", "sigma", "nu"]]})
    with pm.Model() as model:
        x, y = pm.Data("x", queries.to_numpy()), pm.Data("y", np.zeros(len(queries), int))
        mu, sigma, nu = pm.Flat("mu", shape=(3, 8)), pm.Flat("sigma", shape=(3, 8)), pm.Flat("nu", shape=3)
        pm.StudentT("cells", nu=nu[y][:, None], mu=mu[y], sigma=sigma[y], observed=x)

    def peer() -> list[xr.Dataset]:
        return [for_label(label) for label in range(3)]

    def for_label(label: int) -> xr.Dataset:
        pm.set_data({"y": np.full(len(queries), label)}, model=model)
        return pm.compute_log_likelihood(draws, model=model, extend_inferencedata=False, progressbar=False)

    expected = logsumexp(for_label(2)["cells"].values.sum(axis=-1), axis=(0, 1)) - np.log(1000)
    np.testing.assert_allclose(fit.predict(queries).log_density.sel(label=2), expected, atol=1e-6)
    ours = best_seconds(lambda: fit.predict(queries).proba)
    show_ratio("Diagonal StudentT scoring, 5,000 rows, 1,000 draws", ours, best_seconds(peer, 2, warm_up=False), 15)


def main() -> None:
    parzen()
    student_t()
    tuning()


if __name__ == "__main__":
    main()
