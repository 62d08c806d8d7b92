"""NUTS on a PyMC model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ..data import as_coordinate, plain
from ..errors import InputError
from ..internals.arviz import arviz_ready
from ..notices import ignoring_warnings
from ..numerics import core_count
from ..wording import listed
from .base import Options

if TYPE_CHECKING:
    import pymc as pm


def sample_nuts(model: "pm.Model", options: Options, var_names: Sequence[str] | None = None) -> xr.DataTree:
    """The groups `posterior` and `sample_stats`."""
    import pymc as pm

    draws, chains = options.draws, options.chains
    try:
        # Convergence is judged later, in words; the compilers' own warnings are nothing that a user can act on.
        with ignoring_warnings():
            trace = pm.sample(
                model=model,
                nuts_sampler="nutpie",
                draws=draws,
                tune=options.tune,
                chains=chains,
                cores=min(chains, core_count()),
                random_seed=options.seed,
                var_names=var_names,
                progressbar=options.progress,
                quiet=not options.progress,
                compute_convergence_checks=False,
            )
    except (RuntimeError, pm.exceptions.SamplingError) as error:
        raise InputError(
            f"Sampling could not start or go on: {_starting_problem(model) or error}. Check that every observed value "
            "is possible under its distribution, and that scales and rates stay positive."
        ) from error
    if trace["posterior"].sizes["draw"] < draws or trace["posterior"].sizes["chain"] < chains:
        raise KeyboardInterrupt  # nutpie swallows the interruption and returns the draws so far.
    posterior = trace["posterior"].to_dataset()
    # nutpie turns coordinates into text or integers; give them back in the user's own types.
    coords = {dim: at for dim, at in model.coords.items() if at is not None and dim in posterior.dims}
    own = {dim: as_coordinate(list(map(plain, at))) for dim, at in coords.items()}
    stats = trace["sample_stats"].to_dataset()
    per_draw = [name for name, stat in stats.items() if stat.dims == ("chain", "draw") and stat.dtype.kind in "biuf"]
    return xr.DataTree.from_dict(
        {"posterior": arviz_ready(posterior.assign_coords(own)), "sample_stats": stats[per_draw]}
    )


def _starting_problem(model: "pm.Model") -> str | None:
    terms = model.compile_logp(sum=False, mode="FAST_COMPILE")(model.initial_point())
    variables = [*model.basic_RVs, *model.potentials]
    bad = [variable.name for variable, term in zip(variables, terms, strict=True) if not np.isfinite(term).all()]
    return f"the log density of {listed(bad)} is not finite at the starting point" if bad else None
