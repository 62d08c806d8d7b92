"""A compiled function serves every model of its structure, and no other: a stale one would be silently wrong."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesppl as bp
from bayesppl.densities.nuts.compiled_model import CompiledModel
from bayesppl.internals import compiled
from bayesppl.internals.pymc import general_logp
from bayesppl.internals.pytensor import rebuilt
from bayesppl.internals.structure import Structure

CELLS = np.random.default_rng(0).gamma(3, size=(30, 2))


def model(
    cells=CELLS,
    centre=0,
    spread=1,
    prior=pm.Normal,
    scale=pm.HalfNormal,
    likelihood=pm.Normal,
    mean=lambda mu, sigma, z: mu[0] + 0.3 * mu[1] * z,
    size=2,
    transform=pm.distributions.transforms.log,
    bonus=None,
    check_bounds=True,
):
    with pm.Model(check_bounds=check_bounds) as made:
        mu = prior("mu", centre, spread, shape=size)
        sigma = scale("sigma", 2, default_transform=transform)
        likelihood("a", mean(mu, sigma, cells[:, 1]), sigma, observed=cells[:, 0])
        if bonus:
            pm.Potential("bonus", bonus(mu))
    return made


def structure_and_value(made):
    """The structure, and what it gives with the values that it holds, beside PyMC's own log density."""
    point = {name: value + 0.3 for name, value in made.initial_point().items()}
    expected = made.compile_logp(mode="FAST_COMPILE")(point)
    parameters = [pt.tensor(shape=value.shape) for value in point.values()]
    (logp,) = rebuilt([general_logp(made, None, True)], dict(zip(made.value_vars, parameters, strict=True)))
    structure = Structure.of(parameters, logp)
    given = dict(zip(parameters, point.values(), strict=True)) | structure.held
    found = structure.output.eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
    assert found == pytest.approx(expected, rel=1e-6)  # PyMC takes the log of a small integer in single precision.
    return structure


NEW_VALUES = {
    "other rows": {"cells": CELLS[:17] + 1},
    "another column": {"cells": CELLS[:, ::-1]},
    "a centre that is not 0": {"centre": 2.5},
    "a spread that is not 1": {"spread": 10},
    "a spread from the rows": {"spread": CELLS.std()},
    "a factor in a formula": {"mean": lambda mu, sigma, z: mu[0] + 7 * mu[1] * z},
    "a map of a covariate": {"mean": lambda mu, sigma, z: mu[0] + 0.3 * mu[1] * np.log(z)},
}
NEW_STRUCTURES = {
    "another prior": {"prior": pm.Laplace},
    "another prior of a scale": {"scale": pm.HalfCauchy},
    "another likelihood": {"likelihood": pm.Logistic},
    "a sign": {"mean": lambda mu, sigma, z: mu[0] - 0.3 * mu[1] * z},
    "swapped entries": {"mean": lambda mu, sigma, z: mu[1] + 0.3 * mu[0] * z},
    "another parameter": {"mean": lambda mu, sigma, z: mu[0] + 0.3 * sigma * z},
    "a factor of 2": {"mean": lambda mu, sigma, z: mu[0] + 2 * mu[1] * z},
    "a factor of a half": {"mean": lambda mu, sigma, z: mu[0] + 0.5 * mu[1] * z},
    "a square": {"mean": lambda mu, sigma, z: mu[0] + mu[1] ** 2 * z},
    "a cube": {"mean": lambda mu, sigma, z: mu[0] + mu[1] ** 3 * z},
    "more parameters": {"size": 3},
    "another transform": {"transform": pm.distributions.transforms.log_exp_m1},
    "a potential": {"bonus": lambda mu: -mu.max()},
    "another potential": {"bonus": lambda mu: -mu.min()},
    "no checks": {"check_bounds": False},
}


@pytest.mark.slow
def test_every_edit_changes_either_the_structure_or_the_values_that_it_holds():
    plain = structure_and_value(model())
    for name, edit in NEW_VALUES.items():
        assert structure_and_value(model(**edit)).key == plain.key, name
    keys = {plain.key, *(structure_and_value(model(**edit)).key for edit in NEW_STRUCTURES.values())}
    assert len(keys) == 1 + len(NEW_STRUCTURES)


def test_a_matrix_that_is_declared_triangular_is_another_structure():
    def key(triangular):
        matrix = pt.tensor(shape=(2, 2))
        factor = 3 * matrix
        factor.tag.lower_triangular = triangular
        return Structure.of([matrix], pt.linalg.cholesky(factor @ factor.T)).key

    assert key(True) == key(True) != key(False)


@pytest.fixture
def compilations(monkeypatch):
    made, compile_ = [], compiled._compiled
    monkeypatch.setattr(compiled, "_compiled", lambda *arguments: made.append(1) or compile_(*arguments))
    return made


@pytest.mark.slow
def test_models_that_share_a_function_keep_their_own_values(compilations):
    edits = [{}, {"cells": CELLS[:17] + 1}, {"centre": 2.5, "spread": 10}]
    models = [CompiledModel(model(**edit), progress=False) for edit in edits]
    point = np.array([1.0, -2.0, 0.4])

    def log_posterior(point, cells=CELLS, centre=0, spread=1):
        mu, sigma = point[:2], np.exp(point[2])
        priors = stats.norm.logpdf(mu, centre, spread).sum() + stats.halfnorm.logpdf(sigma, scale=2) + point[2]
        return priors + stats.norm.logpdf(cells[:, 0], mu[0] + 0.3 * mu[1] * cells[:, 1], sigma).sum()

    for made, edit in [*zip(models, edits, strict=True)] * 2:
        value, gradient = made.log_density(point)
        assert value == pytest.approx(log_posterior(point, **edit), rel=1e-12)
        steps = 1e-6 * np.eye(3)
        slopes = [(log_posterior(point + step, **edit) - log_posterior(point - step, **edit)) / 2e-6 for step in steps]
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6)
    assert len(compilations) <= 1


@pytest.mark.slow
def test_other_rows_seeds_constants_and_loading_compile_nothing(compilations, capsys, tmp_path):
    def counts(shape, exposure):
        @bp.density
        def density(x, y):
            rate = pm.Gamma("rate", shape, 1, dims="label")
            pm.Poisson("n", (rate[y] + rate[y]) * exposure, observed=x["n"])

        return density

    def check(fit, rows, shape, exposure):
        """The predictive is negative binomial."""
        seen = rows.groupby("y")["n"].agg(["sum", "size"])
        rate = 1 + 2 * exposure * seen["size"]
        exact = stats.nbinom.logpmf([[2], [6]], shape + seen["sum"], rate / (rate + 2 * exposure))
        draws = stats.poisson.logpmf([[[[2]]], [[[6]]]], 2 * exposure * fit.idata.posterior["rate"].values)
        found = fit.predict({"n": [2, 6]}).log_density
        np.testing.assert_allclose(found, special.logsumexp(draws, axis=(1, 2)) - np.log(4000), rtol=1e-10)
        error = draws.std(axis=(1, 2)) / np.sqrt(fit.diagnostics.summary["ess_bulk"].min())
        assert (np.abs(found - exact) < 4 * error).all()

    y = np.arange(60) % 2
    rows = pd.DataFrame({"n": np.random.default_rng(0).poisson(2 + 4 * y), "y": y})
    first = bp.fit(counts(1, 0.3), rows[:20], "y", seed=0)
    assert "Compiling" in capsys.readouterr().err
    check(first, rows[:20], 1, 0.3)
    compilations.clear()

    check(first.update(rows[20:]), rows, 1, 0.3)
    edited = bp.fit(counts(40.5, 0.7), rows[10:], "y", seed=1)
    edited.save(tmp_path / "fit.nc")
    check(bp.load(tmp_path / "fit.nc", density=counts(40.5, 0.7)), rows[10:], 40.5, 0.7)
    check(first, rows[:20], 1, 0.3)
    assert not compilations
    assert "Compiling" not in capsys.readouterr().err
