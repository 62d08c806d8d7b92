"""Scoring a declared density, against PyMC's own way: `set_data` and `compute_log_likelihood` for each label."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

import bayesppl as bp

from .timing import best_seconds, show_ratio

COLUMNS, LABELS = [f"x{at}" for at in range(8)], 3


def diagonal(cells, y):
    mu = pm.Normal("mu", 0, 3, shape=(LABELS, 8))
    sigma = pm.HalfNormal("sigma", 2, shape=(LABELS, 8))
    pm.StudentT("cells", nu=pm.Gamma("nu", 2, 0.1), mu=mu[y], sigma=sigma[y], observed=cells)


def full(cells, y):
    mu = pm.Normal("mu", 0, 3, shape=(LABELS, 8))
    spread = pm.HalfNormal.dist(2)
    factors = [
        pm.LKJCholeskyCov(f"chol{k}", n=8, eta=2, sd_dist=spread, store_in_trace=False)[0] for k in range(LABELS)
    ]
    pm.MvStudentT("cells", nu=pm.Gamma("nu", 2, 0.1), mu=mu[y], chol=pt.stack(factors)[y], observed=cells)


def table(n, seed):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % LABELS
    return pd.DataFrame(rng.standard_t(5, (n, 8)) + y[:, None], columns=COLUMNS).assign(kind=y)


def pymc_loop(likelihood, fit, rows):
    with pm.Model() as model:
        likelihood(pm.Data("x", rows[COLUMNS].to_numpy()), pm.Data("y", rows["kind"].to_numpy()))

    def score(averaged=False):
        scores = []
        for label in range(LABELS):
            pm.set_data({"y": np.full(len(rows), label)}, model=model)
            logp = pm.compute_log_likelihood(fit.idata, model=model, extend_inferencedata=False, progressbar=False)
            if averaged:  # Only to check the answers; the peer is not charged for it.
                scores.append(logsumexp(logp["cells"].values.reshape(1000, len(rows), -1).sum(axis=2), axis=0))
        return np.transpose(scores) - np.log(1000)

    return score


def compare(likelihood, target):
    density = bp.density(lambda x, y: likelihood(x[COLUMNS], y))
    fit = bp.fit(density, table(300, 0), "kind", draws=500, chains=2, seed=1, progress=False)
    rows = table(5000, 1)
    np.testing.assert_allclose(
        fit.predict(rows[:20]).log_density, pymc_loop(likelihood, fit, rows[:20])(True), rtol=1e-8
    )
    ours = best_seconds(lambda: fit.predict(rows).proba)
    show_ratio(
        f"Declared {likelihood.__name__} Student-t",
        ours,
        best_seconds(pymc_loop(likelihood, fit, rows), 1, warm_up=False),
        target,
    )
    return fit


def main():
    warnings.simplefilter("ignore", bp.BayesWarning)
    fit = compare(diagonal, target=4)
    compare(full, target=15)
    rows = table(200_000, 2)
    tracemalloc.start()
    fit.predict(rows).proba  # noqa: B018
    print(
        f"Scoring 200,000 rows: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at peak, result included; target 300"
    )
    tracemalloc.stop()
