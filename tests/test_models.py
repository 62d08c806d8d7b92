"""Each example model, fitted from the command line to data of the kind that it describes, recovers the truth."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app

pytestmark = pytest.mark.slow

MODELS = Path(__file__).parents[1] / "models"


def sensors(y, rng):
    hours = rng.uniform(1, 8, len(y))
    rows = {
        "temperature": 70 + 4 * y + 3 * rng.standard_t(4, len(y)),
        "vibration": rng.standard_t(4, len(y)),
        "hours": hours,
    }
    rows["alarms"] = rng.poisson(hours * (0.3 + 0.3 * y))
    return (
        rows,
        lambda k: (
            stats.t.logpdf(rows["temperature"], 4, 70 + 4 * k, 3)
            + stats.poisson.logpmf(rows["alarms"], hours * (0.3 + 0.3 * k))
        ),
    )


def rare_labels(y, rng):
    means = np.random.default_rng(0).normal(size=(25, 2)) * 1.5
    cells = rng.normal(means[y])
    return {"u": cells[:, 0], "v": cells[:, 1]}, lambda k: stats.norm.logpdf(cells, means[k]).sum(axis=1)


def correlated(y, rng):
    covariance = [[100, 8], [8, 1]]
    cells = rng.multivariate_normal([50, 0], covariance, len(y)) + np.outer(y, [0, 1])
    return {"u": cells[:, 0], "v": cells[:, 1]}, lambda k: stats.multivariate_normal([50, k], covariance).logpdf(cells)


def lifetimes(y, rng):
    limit = rng.choice([600.0, 1200.0], len(y))
    life = np.minimum(limit, (500 + 700 * y) * rng.weibull(1.5, len(y)))

    def log_density(k):
        weibull = stats.weibull_min(1.5, scale=500 + 700 * k)
        return np.where(life == limit, weibull.logsf(life), weibull.logpdf(life))

    return {"limit": limit, "lifetime": life}, log_density


def amounts(y, rng):
    amount = (rng.random(len(y)) < 0.3 + 0.4 * y) * rng.lognormal(3 + y)
    orders = (rng.random(len(y)) < 0.6) * rng.poisson(3, len(y))

    def log_density(k):
        return np.log(
            np.where(amount == 0, 0.7 - 0.4 * k, (0.3 + 0.4 * k) * stats.lognorm.pdf(amount, 1, scale=np.exp(3 + k)))
        )

    return {"amount": amount, "orders": orders}, log_density


@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.py")))
def test_the_model_comes_close_to_the_true_probabilities(name, tmp_path):
    make, rng, n_labels = globals()[name], np.random.default_rng(1), 25 if name == "rare_labels" else 2
    y = np.arange(200) % n_labels
    pd.DataFrame(make(y, rng)[0]).assign(kind=[f"k{label:02}" for label in y]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    model = f"{MODELS / name}.py:{name}"
    options = ["--target", "kind", "--model", model, "--seed", "1", "--draws", "300", "--tune", "400", "--chains", "2"]
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "rows.csv"), *options, "-o", str(tmp_path / "fit.nc")])
    assert result.exit_code == 0, result.output
    fit = bp.load(tmp_path / "fit.nc", density=runpy.run_path(f"{MODELS / name}.py")[name])
    assert fit.diagnostics.summary["r_hat"].max() < 1.05
    rows, log_density = make(y, rng)
    truth = special.softmax([log_density(k) for k in range(n_labels)], axis=0).T
    divergence = special.rel_entr(truth, fit.predict(rows).proba.values).sum(axis=1).mean()
    # Estimating p parameters from n rows costs about p / 2n nats of the joint density, and less of the label's.
    assert divergence < 3 * len(fit.diagnostics.summary) / (2 * 200)
    assert set(fit.simulate(5, seed=0)) == {*rows, "kind"}
