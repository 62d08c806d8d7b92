"""NUTS on a PyMC model."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..data import as_coordinate, plain
from ..errors import InputError
from ..internals.arviz import arviz_ready
from ..numerics import core_count
from ..wording import listed


def sample_nuts(
    model: pm.Model,
    *,
    draws: int,
    tune: int,
    chains: int,
    seed: int,
    progress: bool,
    var_names: Sequence[str] | None = None,
    **nuts: Any,
) -> xr.DataTree:
    """The groups `posterior` and `sample_stats`. `nuts` holds nutpie's options, such as `target_accept`."""
    try:
        # Convergence is judged later, in words; the compilers' own warnings are nothing that a user can act on.
        with warnings.catch_warnings(action="ignore"):
            trace = pm.sample(
                model=model,
                nuts_sampler="nutpie",
                draws=draws,
                tune=tune,
                chains=chains,
                cores=min(chains, core_count()),
                random_seed=seed,
                var_names=var_names,
                progressbar=progress,
                quiet=not progress,
                compute_convergence_checks=False,
                nuts=nuts,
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
    own = {dim: _coordinate(at) for dim, at in model.coords.items() if at is not None and dim in posterior.dims}
    stats = trace["sample_stats"].to_dataset()
    per_draw = [name for name, stat in stats.items() if stat.dims == ("chain", "draw") and stat.dtype.kind in "biuf"]
    return xr.DataTree.from_dict(
        {"posterior": arviz_ready(posterior.assign_coords(own)), "sample_stats": stats[per_draw]}
    )


def _coordinate(values: Sequence[Any]) -> np.ndarray:
    return as_coordinate([plain(value) for value in values])


def _starting_problem(model: pm.Model) -> str | None:
    terms = model.compile_logp(sum=False, mode="FAST_COMPILE")(model.initial_point())
    variables = [*model.basic_RVs, *model.potentials]
    bad = [variable.name for variable, term in zip(variables, terms, strict=True) if not np.isfinite(term).all()]
    return f"the log density of {listed(bad)} is not finite at the starting point" if bad else None
