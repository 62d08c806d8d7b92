import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesppl as bp

TABLE = np.array([[0, 6.0], [1, 0]])
LOSS = bp.Loss({"pass": {"a": 0, "b": 6}, "stop": {"a": 1, "b": 0}})


def saving(joint, table=TABLE):
    """From P(value, label | what is known), up to a constant, as (value, label)."""
    risk = joint @ table.T / joint.sum()
    return risk.sum(axis=0).min() - risk.min(axis=1).sum()


def joint_over(fit, row, name, values):
    prediction = fit.predict(pd.DataFrame({**row, name: values}))
    return np.exp(prediction.log_density.values) * fit.class_prior.values


@pytest.mark.parametrize("density", [bp.NaiveBayes(), bp.TAN(), bp.AODE()], ids=repr)
def test_categories_match_enumeration_with_a_loss_that_depends_on_the_row(survey, density):
    fit = bp.fit(density, survey, "label", seed=0)
    rows = survey.iloc[:8].mask(np.random.default_rng(0).random((8, 4)) < 0.6).assign(amount=np.arange(1.0, 9))
    loss = {"x": {0: 0, 1: {"amount": 1}, 2: 3}, "y": {0: 4, 1: 0, 2: 2}, "z": 2.1}
    found = bp.value_of_information(fit, rows, loss, costs={"q3": 0.25})
    assert found.dims == ("row", "feature")
    assert (found.notnull().values == rows[list(fit.features)].isna().to_numpy()).all()
    assert found.max() > 0.1
    for (at, name), value in found.to_series().dropna().items():
        table = np.array([[0, rows["amount"][at], 3], [4, 0, 2], [2.1] * 3])
        joint = joint_over(fit, rows.loc[at], name, survey[name].unique())
        assert value == pytest.approx(saving(joint, table) - 0.25 * (name == "q3"), abs=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("correlation", "seen", "unit"), [(0, 0.3, 1), (0.8, -1, 1e-6), (0.99999, 1, 1), (0.9, 300, 1e6)]
)
def test_a_normal_feature_matches_its_closed_form(known_gaussians, correlation, seen, unit):
    spread = np.sqrt(1 - correlation**2)
    covariance = np.array([[1, correlation * unit], [correlation * unit, unit**2]])
    fit = known_gaussians(
        ([0, 0], covariance), ([0, 1.5 * spread * unit], covariance), class_prior={"a": 0.8, "b": 0.2}
    )
    cut = np.log(0.8 / (6 * 0.2)) / 1.5 + 0.75
    expected = 0.8 - (0.8 * stats.norm.sf(cut) + 1.2 * stats.norm.cdf(cut - 1.5))
    found = bp.value_of_information(fit, {"x1": [seen], "x2": [np.nan]}, LOSS)
    assert found.sel(feature="x2").item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_counts_skewed_and_censored_features():
    import pymc as pm

    def parts(rate):
        censored = pm.Censored.dist(pm.Normal.dist(rate, 2), lower=None, upper=3.5)
        share = pm.Beta.dist(rate, 0.6)
        return [
            pm.Poisson.dist(rate),
            pm.Poisson.dist(1e6 + 500 * rate),
            pm.Gamma.dist(0.5, 1 / rate**2),
            censored,
            share,
        ]

    fit = bp.known({"a": parts(2.0), "b": parts(5.0)}, ["few", "many", "skewed", "capped", "share"])
    found = bp.value_of_information(fit, dict.fromkeys(fit.features, np.nan), LOSS, class_prior={"a": 0.8, "b": 0.2})
    rate, prior = np.array([2, 5]), np.array([0.8, 0.2])
    masses = [
        stats.poisson.pmf(np.arange(60)[:, None], rate),
        stats.poisson.pmf(np.arange(990_000, 1_015_000)[:, None], 1e6 + 500 * rate),
        np.diff(stats.gamma.cdf(np.linspace(0, 30, 30_000)[:, None] ** 2, 0.5, scale=rate**2), axis=0),
        np.diff(stats.norm.cdf(np.append(np.linspace(-12, 3.5, 30_000), np.inf)[:, None], rate, 2), axis=0),
        np.diff(stats.beta.cdf(np.linspace(0, 1, 30_000)[:, None], rate, 0.6), axis=0),
    ]
    expected = [saving(mass * prior) for mass in masses]
    assert found.values[0, 0] == pytest.approx(expected[0], abs=1e-9)
    assert found.values[0] == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize(
    ("density", "tolerance"), [(bp.Gaussian(), 1e-5), (bp.Parzen(), 1e-5), (bp.TAN(), 2e-3)], ids=repr
)
def test_a_fitted_density_matches_a_fine_grid_and_rows_are_independent(two_clouds, density, tolerance):
    fit = bp.fit(density, two_clouds.replace({"well": "a", "ill": "b"}), "state", seed=0)
    rows = pd.DataFrame({"u": np.nan, "v": [-1.5, np.nan, 0.4]})
    found = bp.value_of_information(fit, rows, LOSS)
    for at, row in rows.iterrows():
        expected = saving(joint_over(fit, row, "u", np.linspace(-15, 15, 30_001)))
        assert found.values[at, 0] == pytest.approx(expected, abs=tolerance)
        assert bp.value_of_information(fit, rows.loc[[at]], LOSS).values[0, 0] == pytest.approx(found.values[at, 0])
    assert found.max() > 0.01


def test_a_constant_column_is_worth_only_its_cost(two_clouds):
    fit = bp.fit(bp.Gaussian(), two_clouds.assign(c=2.5), "state", seed=0)
    loss = {"treat": 1, "wait": {"well": 0, "ill": 3}}
    assert bp.value_of_information(fit, {"u": 0.5, "v": 0, "c": np.nan}, loss, costs=2).values[0, 2] == -2


@pytest.mark.parametrize(
    ("costs", "message"), [({"x9": 1}, "costs names 'x9'"), ({"x1": -1}, "0 or more"), ("1", "'1'")]
)
def test_bad_costs_are_named(parabola, costs, message):
    with pytest.raises(bp.InputError, match=message):
        bp.value_of_information(parabola, {"x1": np.nan, "x2": 0}, LOSS, costs=costs)


def test_kinds_that_refuse_some_values_are_asked_only_about_the_rest():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    rows = pd.DataFrame(
        {"calls": rng.poisson(2 + 3 * y), "spend": rng.lognormal(y), "flag": (rng.random(100) < 0.2 + y / 2) * 2.5}
    )
    kinds = {"calls": "count", "spend": "lognormal", "flag": "binary"}
    fit = bp.fit(bp.NaiveBayes(kinds=kinds), rows, np.where(y, "b", "a"), seed=0)
    row, spend = dict.fromkeys(kinds, np.nan), np.exp(np.linspace(-12, 12, 20_001))
    joints = [
        joint_over(fit, row, "calls", np.arange(200)),
        joint_over(fit, row, "spend", spend) * spend[:, None],
        joint_over(fit, row, "flag", [0, 2.5]),
    ]
    table = np.array([[0, 1.2], [1, 0]])
    found = bp.value_of_information(fit, row, {"pass": {"a": 0, "b": 1.2}, "stop": {"a": 1, "b": 0}})
    assert found.values[0] == pytest.approx([saving(joint, table) for joint in joints], abs=1e-5)
