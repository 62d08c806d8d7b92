"""On a wide table a row's scores are drawn without a covariance matrix, and must be distributed as with one."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.gaussian import correlated
from bayesppl.fitting import record_of

pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
WIDTH = 6
N_DRAWS = 20_000


@pytest.fixture(autouse=True)
def every_table_is_wide(monkeypatch):
    monkeypatch.setattr(correlated, "_FEW_PARAMETERS", 0)


def table(n_rows, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    cells = rng.normal(size=(n_rows, WIDTH)).cumsum(axis=1) * (1 + y[:, None] / 4) + y[:, None]
    return pd.DataFrame(cells).add_prefix("x").mask(rng.random(cells.shape) < missing).assign(y=y)


def fitted(rows, **options):
    return bp.fit(bp.Gaussian(), rows, "y", seed=1, progress=False, **{"correct": False, **options})


NEW = table(12, 0.3, seed=1)


@pytest.mark.parametrize(
    ("n_rows", "missing"), [(12, 0), (60, 0), (600, 0), pytest.param(600, 0.1, marks=pytest.mark.slow)]
)
def test_scores_are_distributed_as_under_whole_draws(n_rows, missing):
    posterior = record_of(fitted(table(n_rows, missing), draws=N_DRAWS // 4)).posterior
    values = table(4, seed=2).drop(columns="y").to_numpy(copy=True)
    values[1, 2] = values[2, 1:] = values[3] = np.nan
    draws = np.arange(N_DRAWS)
    found = posterior._marginal_draws(values.T.copy()).score(np.arange(4), draws)
    assert not found[:, 3].any()
    tests = stats.ks_2samp(found[:, :3], posterior.log_density_draws(values[:3], draws), method="asymp")
    assert tests.pvalue.min() > 0.001 / tests.pvalue.size
    # Their mean is the closed-form predictive.
    ratios = np.exp(found - posterior.log_density(values))
    assert (np.abs(ratios.mean(axis=0) - 1) <= 4 * stats.sem(ratios)).all()


def test_stability_and_regret_agree_with_scipys_wishart():
    fit = fitted(table(90), class_prior=dict.fromkeys(range(3), 1 / 3))
    (factor,) = record_of(fit).posterior.factors
    rng = np.random.default_rng(3)
    rows = table(20, seed=4).drop(columns="y")
    scores = np.empty((3, len(rows), N_DRAWS))
    for label in range(3):
        roots = np.linalg.cholesky(
            stats.wishart.rvs(factor.dof[label], np.linalg.inv(factor.scale[label]), N_DRAWS, rng)
        )
        white = (rows.to_numpy() - factor.mean[label]) @ roots
        white -= rng.normal(size=(N_DRAWS, 1, WIDTH)) / np.sqrt(factor.mean_count[label])
        scores[label] = np.log(np.einsum("dii->di", roots)).sum(axis=1) - (white**2).sum(axis=2).T / 2
    weights = special.softmax(special.logsumexp(scores, axis=0), axis=1)
    proba = special.softmax(scores, axis=0)
    found = bp.MinError().decide(fit.predict(rows)).to_pandas()
    regret = proba.max(axis=0) - proba[found["action"], np.arange(len(rows))]
    # Each is allowed its tolerance for stopping early, and four standard errors of the 4,000 draws.
    for name, drawn, tolerance in (("stability", regret == 0, 0.02), ("regret", regret, 0.005)):
        expected = (weights * drawn).sum(axis=1)
        error = np.sqrt((weights**2 * (drawn - expected[:, None]) ** 2).sum(axis=1) * (1 + N_DRAWS / 4000))
        assert (np.abs(found[name] - expected) < tolerance + 4 * error).all()


def test_a_row_gets_the_same_figures_alone():
    rows = table(90)
    together = bp.MinError().decide(fitted(rows).predict(NEW)).to_pandas()
    for at in (0, 5, 11):
        alone = bp.MinError().decide(fitted(rows).predict(NEW.iloc[[at]])).to_pandas()
        pd.testing.assert_frame_equal(alone, together.iloc[[at]], rtol=1e-9)


def test_an_action_rests_only_on_the_fits_own_draws(monkeypatch):
    def stabilities():
        prediction = fitted(table(90)).predict(NEW)
        rules = (bp.Reject(bp.MinError(), min_stability=0.8), bp.MinError())
        return [rule.decide(prediction).stability.values.tolist() for rule in rules]

    wide = stabilities()
    monkeypatch.setattr(correlated, "_FEW_PARAMETERS", np.inf)
    narrow = stabilities()
    assert wide[0] == narrow[0]
    assert wide[1] != narrow[1]


def test_a_column_that_was_mostly_missing_needs_whole_draws():
    rows = table(300)
    rows.loc[30:, "x0"] = np.nan
    assert record_of(fitted(rows)).posterior._marginal_draws is None
