"""StudentT and Mixture on rows with weights or groups."""

import warnings

import numpy as np
import pandas as pd
import pytensor
import pytest

import bayesppl as bp
from bayesppl.data import Column, Design, Layout, Rows
from bayesppl.densities.mixtures.model import MixturePrior, declare_mixture
from bayesppl.densities.mixtures.sampling import LogPosterior
from bayesppl.densities.scaling import Scaling

DENSITIES = [bp.StudentT(), bp.StudentT(covariance="diagonal"), bp.Mixture(), bp.Mixture(components=1)]
every_density = pytest.mark.parametrize("density", DENSITIES, ids=repr)


def short_fit(density, rows, draws=100, **arguments):
    """Short chains draw a warning, which is tested elsewhere."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bp.SamplingWarning)
        return bp.fit(density, rows, "y", seed=1, draws=draws, tune=150, chains=1, progress=False, **arguments)


@pytest.fixture(scope="module")
def rows(blobs):
    frame = blobs(40, 2, 0, holes=0.1)
    layout = Layout((Column("x0"), Column("x1")), "y", (0, 1), "int64")
    return Rows(layout, frame[["x0", "x1"]].to_numpy() * [1, 30], frame.y.to_numpy())


def weighted(rows, weights):
    return Rows(rows.layout, rows.values, rows.y, Design(frequencies=np.asarray(weights, dtype=float)))


def prepared(density, rows):
    scaling = Scaling.of(rows.values, robust=True, weights=rows.weights)
    values = scaling.standardised(rows.values)
    prior = MixturePrior.of(values, rows.y, 2, density._form, rows.weights)
    return scaling, prior, LogPosterior(values, rows.y, prior, density._form, rows.weights)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_scaling_is_that_of_the_expanded_table(rows, robust, scale):
    for seed in range(20):
        times = np.random.default_rng(seed).integers(1, 4, len(rows))
        found = Scaling.of(rows.values, robust=robust, weights=scale * times)
        expected = Scaling.of(rows.values.repeat(times, axis=0), robust=robust)
        np.testing.assert_allclose([found.centre, found.spread], [expected.centre, expected.spread], rtol=1e-12)


@pytest.mark.slow
@every_density
def test_whole_weights_give_the_log_posterior_of_the_expanded_table(rows, density):
    times = np.random.default_rng(0).integers(1, 150, len(rows))
    found, expected = (
        prepared(density, each)[2] for each in (weighted(rows, times), rows.take(np.arange(len(rows)).repeat(times)))
    )
    for point in map(expected.start, range(3)):
        np.testing.assert_allclose(found(point)[0], expected(point)[0], rtol=1e-10)
        np.testing.assert_allclose(found(point)[1], expected(point)[1], rtol=1e-7)


@pytest.mark.slow
@every_density
def test_the_kernel_and_the_pymc_model_agree_on_fractional_weights(rows, density):
    rows = weighted(rows, np.random.default_rng(0).uniform(0.05, 2, len(rows)))
    scaling, prior, target = prepared(density, rows)
    model = declare_mixture(rows, scaling, prior, density._form)
    logp = pytensor.function(model.value_vars, model.logp(), mode=pytensor.Mode(linker="py", optimizer=None))
    points = [target.start(seed) for seed in range(4)]
    gaps = [target(at)[0] - logp(*(at[target.positions[rv.name]] for rv in model.free_RVs)) for at in points]
    assert np.ptp(gaps) < 1e-8
    steps = 1e-5 * np.eye(len(points[0]))
    slopes = [(target(points[0] + step)[0] - target(points[0] - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(target(points[0])[1], slopes, atol=1e-5)


@pytest.mark.slow
@every_density
@pytest.mark.parametrize("weight", [1e-6, 0.12, 1e9])
def test_any_size_of_weight_gives_a_log_posterior(rows, density, weight):
    target = prepared(density, weighted(rows, np.full(len(rows), weight)))[2]
    assert np.isfinite(np.hstack(target(target.start(0)))).all()


@pytest.mark.slow
def test_a_weighted_fit_is_the_expanded_one_within_monte_carlo_error(blobs):
    frame, times = blobs(40, 2, 1), np.random.default_rng(1).integers(1, 8, 40)
    fits = (
        short_fit(bp.StudentT(), frame, 1000, weights=times),
        short_fit(bp.StudentT(), frame.loc[frame.index.repeat(times)], 1000, weights=np.ones(times.sum())),
    )
    ess = min(fit.diagnostics.summary["ess_bulk"].min() for fit in fits)
    for name in ("mu", "sigma", "nu"):
        found, expected = (fit.idata.posterior[name].values[0] for fit in fits)
        assert (np.abs(found.mean(axis=0) - expected.mean(axis=0)) < 4 * expected.std(axis=0) * np.sqrt(2 / ess)).all()


@pytest.mark.slow
@pytest.mark.parametrize("density", [bp.StudentT(), bp.Mixture()], ids=repr)
@pytest.mark.filterwarnings("ignore::bayesppl.SamplingWarning")  # It samples one chain.
def test_groups_and_weights_survive_saving_and_updating(blobs, density, tmp_path):
    frame = blobs(60, 2, 2).assign(subject=np.arange(60) % 20, n=np.linspace(0.3, 3, 60))
    short_fit(density, frame[:40], groups="subject", weights="n").save(tmp_path / "first.nc")
    bp.load(tmp_path / "first.nc").update(frame[40:]).save(tmp_path / "all.nc")
    found, expected = bp.load(tmp_path / "all.nc"), short_fit(density, frame, groups="subject", weights="n")
    for per in (None, "subject"):
        np.testing.assert_array_equal(found.predict(frame, per=per).proba, expected.predict(frame, per=per).proba)


@pytest.mark.slow
def test_groups_make_the_intervals_honest():
    """Unit normal rows, 1.5 apart by label, with 80% of the variance between subjects. Ungrouped, about half hold."""
    queries, subject, held, n_runs = pd.DataFrame({"x": [0.75]}), np.arange(30).repeat(10), [], 20
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        y = rng.integers(2, size=30)
        x = (1.5 * y + np.sqrt(0.8) * rng.normal(size=30))[subject] + np.sqrt(0.2) * rng.normal(size=300)
        frame = pd.DataFrame({"x": x, "y": y[subject]})
        lower, upper = short_fit(bp.StudentT(), frame, groups=subject).predict(queries).interval().values[0, 1]
        held.append(lower <= 0.5 <= upper)
    assert np.mean(held) > 0.9 - 3 * np.sqrt(0.9 * 0.1 / n_runs)
