import warnings

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import bayesppl as bp


def prior_draws(model, options):
    draws, chains, seed = options.draws, options.chains, options.seed
    proper = [rv for rv in model.free_RVs if not isinstance(rv.owner.op, pm.Flat)]
    drawn = pm.draw(proper, draws=draws * chains, random_seed=seed, mode="FAST_COMPILE")
    posterior = {
        rv.name: (("chain", "draw", *(f"{rv.name}{axis}" for axis in range(rv.ndim))), values[None])
        for rv, values in zip(proper, drawn, strict=True)
    }
    energy = np.random.default_rng(seed).normal(size=(1, draws))
    stats = {"diverging": (("chain", "draw"), energy > 99), "energy": (("chain", "draw"), energy)}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(stats)})


@pytest.fixture
def without_nuts(monkeypatch):
    """For calls that fit by themselves, as cross-validation does."""
    monkeypatch.setattr("bayesppl.densities.declared.posterior.sample_nuts", prior_draws)


@pytest.fixture(scope="session")
def fit_on_prior_draws():
    """Fit with prior draws in place of NUTS: enough to check scoring, which is exact for any draws."""

    def fit(density, data, target, draws=20, **arguments):
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
            patch.setattr("bayesppl.densities.declared.posterior.sample_nuts", prior_draws)
            warnings.simplefilter("ignore", bp.SamplingWarning)
            return bp.fit(
                density, data, target, draws=draws, chains=1, seed=0, progress=False, correct=False, **arguments
            )

    return fit
