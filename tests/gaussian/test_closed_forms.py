"""The four cases against textbook formulas evaluated with SciPy."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesppl as bp

CASES = ["full", "shared", "diagonal", "spherical"]
MEAN, KAPPA, NU = np.array([0.5, -1, 2]), 0.7, 4.5
COVARIANCE = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 3]])
PRIOR = bp.GaussianPrior(MEAN, KAPPA, COVARIANCE, NU)
every_case = pytest.mark.parametrize("case", CASES)


def table(n, seed, missing=0.0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 3
    values = rng.normal(size=(n, 3)) @ [[1, 0.6, 0], [0, 1, 0.4], [0, 0, 2]] * (1 + y[:, None] / 2) + y[:, None]
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values, columns=["u", "v", "w"]).assign(y=y)


TRAIN, QUERY = table(30, 0), table(70, 1, missing=0.3)


def textbook(case, train, label):
    """The predictive's location, shape matrix and degrees of freedom."""

    def gain(rows):
        step = rows.mean(axis=0) - MEAN
        return np.cov(rows.T, ddof=0) * len(rows) + KAPPA * len(rows) / (KAPPA + len(rows)) * np.outer(step, step)

    groups = [rows.values[:, :3] for _, rows in train.groupby("y")]
    own, n = groups[label], len(groups[label])
    scale = NU * COVARIANCE + (gain(own) if case in ("full", "diagonal") else sum(map(gain, groups)))
    scale, dof = {
        "full": (scale, NU + n - 2),
        "shared": (scale, NU + len(train) - 2),
        "diagonal": (np.diag(np.diag(scale)), NU + n),
        "spherical": ((np.trace(scale) - 2 / 3 * NU * np.trace(COVARIANCE)) * np.eye(3), NU + 3 * len(train)),
    }[case]
    return (KAPPA * MEAN + own.sum(axis=0)) / (KAPPA + n), scale * (1 + 1 / (KAPPA + n)) / dof, dof


def textbook_log_density(case, train, label, row):
    location, shape, dof = textbook(case, train, label)
    seen = ~np.isnan(row)
    if case == "diagonal" or not seen.any():
        return stats.t.logpdf(row, dof, location, np.sqrt(np.diag(shape)))[seen].sum()
    return stats.multivariate_t.logpdf(row[seen], location[seen], shape[np.ix_(seen, seen)], df=dof)


def by_hand(case, train=TRAIN, **options):
    return bp.fit(bp.Gaussian(covariance=case, parameter_prior=PRIOR), train, "y", seed=1, **options)


@pytest.mark.slow
@every_case
def test_the_predictive_is_the_textbook_t_with_missing_cells_integrated_out(case):
    expected = [[textbook_log_density(case, TRAIN, k, row) for k in range(3)] for row in QUERY.values[:, :3]]
    np.testing.assert_allclose(by_hand(case).predict(QUERY).log_density, expected, rtol=1e-10)


@every_case
@pytest.mark.parametrize("estimate", ["mle", "unbiased"])
def test_plug_ins_use_their_divisors(case, estimate):
    train, lost = TRAIN.iloc[:-1], estimate == "unbiased"
    fit = bp.fit(bp.Gaussian(covariance=case), train, "y", estimate=estimate)
    groups = [rows.values[:, :3] for _, rows in train.groupby("y")]
    pooled = sum(len(rows) * np.cov(rows.T, ddof=0) for rows in groups) / (len(train) - 3 * lost)
    for label, rows in enumerate(groups):
        own = np.cov(rows.T, ddof=int(lost))
        covariance = dict(zip(CASES, [own, pooled, np.diag(np.diag(own)), np.trace(pooled) / 3], strict=True))[case]
        expected = stats.multivariate_normal.logpdf(train.values[:, :3], rows.mean(axis=0), covariance)
        np.testing.assert_allclose(fit.predict(train).log_density[:, label], expected, rtol=1e-10)
    np.testing.assert_allclose(fit.class_prior, np.array([10, 10, 9]) / 29)
    with pytest.raises(bp.UnsupportedError, match="plug-in"):
        fit.predict(train).interval()


@every_case
def test_each_draw_scores_as_its_own_parameters_say(case):
    fit = by_hand(case, draws=300, chains=2)
    posterior, values, draws = fit._record.posterior, QUERY.values[:8, :3], np.array([599, 3, 260])
    means, covariances = posterior.gaussians(draws)
    np.testing.assert_array_equal(fit.idata["posterior"]["mu"].values.reshape(600, 3, 3)[draws], means)
    found = posterior.log_density_draws(values, draws)
    for draw, row, label in np.ndindex(found.shape):
        seen = ~np.isnan(values[row])
        mean, covariance = means[draw, label, seen], covariances[draw, label][np.ix_(seen, seen)]
        expected = stats.multivariate_normal.logpdf(values[row, seen], mean, covariance) if seen.any() else 0
        assert found[draw, row, label] == pytest.approx(expected, rel=1e-9)


@every_case
def test_draws_and_simulated_rows_follow_the_textbook(case):
    fit = by_hand(case)
    posterior, rng = fit._record.posterior, np.random.default_rng(0)
    location, shape, dof = textbook(case, TRAIN, 1)
    marginal = stats.t(dof, location[2], np.sqrt(shape[2, 2]))
    assert stats.kstest(posterior.simulate(np.ones(20_000, int), rng)[:, 2], marginal.cdf).pvalue > 0.001
    by_draw = [posterior.simulate(np.array([1]), rng, draw)[0, 2] for draw in range(1500)]
    assert stats.kstest(by_draw, marginal.cdf).pvalue > 0.001
    means, covariances = posterior.gaussians(np.arange(4000))
    spread = stats.t(dof, location[2], np.sqrt(shape[2, 2] / (KAPPA + 11)))
    assert stats.kstest(means[:, 1, 2], spread.cdf).pvalue > 0.001
    error = covariances.std(axis=0) / np.sqrt(4000)
    assert (np.abs(covariances.mean(axis=0) - posterior.gaussians(None)[1][0]) <= 4 * error).all()


@every_case
@pytest.mark.parametrize("estimate", ["posterior", "mle"])
def test_typicality_is_uniform_on_simulated_rows(case, estimate):
    posterior = by_hand(case, estimate=estimate)._record.posterior
    rows = posterior.simulate(np.full(1000, 2), np.random.default_rng(1))
    rows[::2, 1] = np.nan
    # The diagonal predictive's is ranked among 1,000 simulated rows, which adds as much error again.
    assert stats.kstest(posterior.typicality(rows)[:, 2], "uniform").statistic < 1.95 * np.sqrt(2 / 1000)


@pytest.mark.slow
@every_case
@pytest.mark.parametrize("estimate", ["posterior", "mle", "unbiased"])
def test_leave_one_out_equals_refitting(case, estimate):
    train = table(24, 2, missing=0.15 * (case in ("diagonal", "spherical")))
    posterior = by_hand(case, train, estimate=estimate)._record.posterior
    refits = [by_hand(case, train.drop(at), estimate=estimate).predict(train.loc[[at]]) for at in train.index[:9]]
    found = posterior.leave_one_out(posterior.layout.rows(train))
    np.testing.assert_allclose(found[:9], [refit.log_density[0] for refit in refits], rtol=1e-8)


@pytest.mark.slow
@every_case
@settings(max_examples=8)
@given(cuts=st.lists(st.integers(4, 59), min_size=1, max_size=3, unique=True), missing=st.sampled_from([0, 0.2]))
def test_learning_in_steps_equals_one_fit(case, cuts, missing):
    rows = table(60, 3, missing).sort_values("y", ascending=False).iloc[np.r_[0, 1, 20, 21, 2:20, 22:60]]
    edges, density = [*sorted(cuts), 60], bp.Gaussian(covariance=case)
    fit = bp.fit(density, rows.iloc[: edges[0]], "y", features=["u", "v", "w"])
    for start, stop in pairwise(edges):
        fit = fit.update(rows.iloc[start:stop])
    np.testing.assert_allclose(fit.predict(QUERY).proba, bp.fit(density, rows, "y").predict(QUERY).proba, atol=1e-8)


@pytest.mark.slow
@every_case
def test_many_blocks_of_rows_give_what_one_does(case):
    rows = table(45_000, 4)
    fit = by_hand(case, rows)
    found = fit.predict(rows).log_density.values
    for at in (0, 20_001, 44_999):
        assert found[at, 1] == pytest.approx(textbook_log_density(case, rows, 1, rows.values[at, :3]), abs=1e-8)
        np.testing.assert_array_equal(fit.predict(rows.iloc[[at]]).log_density[0], found[at])


@every_case
def test_a_very_strong_prior_is_known_parameters(case):
    density = bp.Gaussian(covariance=case, parameter_prior=bp.GaussianPrior(1, 1e13, 4, 1e13))
    expected = stats.norm.logpdf(TRAIN.values[:, :3], 1, 2).sum(axis=1)
    np.testing.assert_allclose(bp.fit(density, TRAIN, "y").predict(TRAIN).log_density[:, 0], expected, rtol=1e-8)


def test_rows_astronomically_far_away_keep_their_t_tails():
    row = np.array([1e120, -1e120, 1e120])
    found = by_hand("diagonal").predict(row[None]).log_density[0, 0]
    assert found == pytest.approx(textbook_log_density("diagonal", TRAIN, 0, row))


def test_the_prior_predictive_draws_from_the_prior():
    tree = by_hand("full").to_arviz(TRAIN, log_likelihood=False, prior_predictive=True, seed=0)
    variance = stats.invgamma((NU - 2) / 2, scale=NU * COVARIANCE[2, 2] / 2)
    assert stats.kstest(tree["prior"]["covariance"].values[..., 2, 2].ravel(), variance.cdf).pvalue > 0.001
    cells = stats.t(NU - 2, MEAN[2], np.sqrt(NU * COVARIANCE[2, 2] * (1 + 1 / KAPPA) / (NU - 2)))
    assert stats.kstest(tree["prior_predictive"]["w"].values[0, :, :3].ravel(), cells.cdf).pvalue > 0.001


def test_a_prior_is_matched_by_name_and_survives_saving(tmp_path):
    names, order = ["u", "v", "w"], ["w", "u", "v"]
    covariance = pd.DataFrame(COVARIANCE, names, names).loc[order, order]
    prior = bp.GaussianPrior(pd.Series(MEAN, names)[order], KAPPA, covariance=covariance, covariance_count=NU)
    bp.fit(bp.Gaussian(parameter_prior=prior), TRAIN.iloc[:12], "y").save(tmp_path / "fit.nc")
    updated = bp.load(tmp_path / "fit.nc").update(TRAIN.iloc[12:])
    np.testing.assert_allclose(updated.predict(QUERY).proba, by_hand("full").predict(QUERY).proba, rtol=1e-10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 0, 1, 5), "mean_count is 0"),
        ((0, 1, 1, np.nan), "covariance_count is nan"),
        (("high", 1, 1, 5), "mean must be a finite number"),
        ((0, 1, [[1, 2], [2, 1]], 5), "positive definite"),
        ((0, 1, [1, -1, 1], 5), "positive variance"),
        (([0, 0], 1, 1, 5), r"shape \(2,\).*'u', 'v', 'w'"),
        (({"u": 0, "v": 0}, 1, 1, 5), "lacks the feature 'w'"),
        ((0, 1, 1, 2), "proper only above 2"),
    ],
)
def test_a_bad_prior_is_refused(arguments, message):
    with pytest.raises(bp.InputError, match=message):
        bp.fit(bp.Gaussian(parameter_prior=bp.GaussianPrior(*arguments)), TRAIN, "y")
