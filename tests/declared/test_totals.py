"""Counts that are conditioned on their own total."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import bayesppl as bp

SHARES = np.array([[[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], [[0.3, 0.3, 0.4], [0.5, 0.2, 0.3]]])  # (draw, label, word)
DRAWS = xr.Dataset({"p": (("chain", "draw", "label", "word"), SHARES[None])})
WORDS, OTHERS = ["a", "b", "c"], ["d", "e", "f"]
pytestmark = pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")


def table(n=20, seed=0):
    counts = np.random.default_rng(seed).poisson(np.arange(n)[:, None], (n, 6))
    return pd.DataFrame(counts, columns=WORDS + OTHERS, dtype=float).assign(k=np.arange(n) % 2)


@bp.density
def words(x, y):
    p = pm.Dirichlet("p", np.ones(3), shape=(2, 3))
    pm.Multinomial("words", n=x[WORDS].sum(axis=1), p=p[y], observed=x[WORDS])
    pm.DirichletMultinomial("others", n=x[OTHERS].sum(axis=-1), a=5 * p[y], observed=x[OTHERS])


@pytest.fixture(scope="module")
def fit():
    return bp.fit(words, table(), "k", idata=DRAWS, correct=False)


@pytest.mark.slow
def test_counts_match_scipy_given_their_totals(fit):
    rows = table(8, 1)
    first, second = (rows[columns].to_numpy(int)[:, None] for columns in (WORDS, OTHERS))
    own = stats.multinomial.logpmf(first, first.sum(axis=-1), SHARES[:, None])
    others = stats.dirichlet_multinomial.logpmf(second, 5 * SHARES[:, None], second.sum(axis=-1))
    rows.loc[3, OTHERS], others[:, 3] = np.nan, 0
    expected = special.logsumexp(own + others, axis=0) - np.log(2)
    np.testing.assert_allclose(fit.predict(rows).log_density, expected, atol=1e-10)


@pytest.mark.slow
def test_replicates_keep_each_total_and_simulation_takes_real_ones(fit):
    copies = fit.to_arviz(log_likelihood=False, posterior_predictive=True).posterior_predictive
    for columns in (WORDS, OTHERS):
        assert (sum(copies[column] for column in columns) == table()[columns].sum(axis=1).to_numpy()).all()
    assert (copies["a"] != table()["a"].to_numpy()).any()
    holed = table().assign(a=1000.0 * np.arange(20))
    holed.loc[5:, WORDS] = np.nan
    simulated = bp.fit(words, holed, "k", idata=DRAWS, correct=False).simulate(200, seed=0)
    assert set(simulated[WORDS].sum(axis=1)) == set(holed[WORDS][:5].sum(axis=1))


def test_a_fit_of_counts_loads(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert bp.load(tmp_path / "fit.nc", density=words).features == (*WORDS, *OTHERS)


def test_one_missing_count_is_an_error(fit):
    with pytest.raises(bp.InputError, match="'b' is missing in 20 rows"):
        fit.predict(table().assign(b=np.nan))


@pytest.mark.parametrize(
    "parameters",
    [
        lambda x, p: (x[WORDS].max(axis=1), p),
        lambda x, p: (x[["a", "b"]].sum(axis=1), p),
        lambda x, p: (x[WORDS].sum(axis=1), pm.math.softmax(p + x[WORDS], axis=1)),
    ],
)
def test_nothing_but_the_total_may_read_the_counts(parameters):
    @bp.density
    def wrong(x, y):
        pm.Multinomial("words", *parameters(x, pm.Dirichlet("p", np.ones(3), shape=(2, 3))[y]), observed=x[WORDS])

    with pytest.raises(bp.InputError, match=r"(?s)its own distribution.*n=x\[columns\].sum"):
        bp.fit(wrong, table(), "k")
