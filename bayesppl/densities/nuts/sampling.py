"""NUTS on a PyMC model, and the user's settings for it."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data import as_coordinate, plain
from ...errors import InputError, require_count, require_share
from ...internals.arviz import arviz_ready, tree_name
from ...notices import ignoring_warnings
from ...numerics import core_count
from ...storage import Flattened
from ...wording import listed
from ..base import Options, SampleKwargs

if TYPE_CHECKING:
    import pymc as pm

# The limits of Vehtari and others (2021), "Rank-normalization, folding, and localization".
MOST_R_HAT = 1.01
LEAST_ESS = 400
#: Each variable over (chain, draw, ...), and the sampler's statistics.
type _Sampled = tuple[dict[str, np.ndarray], xr.Dataset]

#: The arguments of `pm.sample` that `fit` does not set itself, and that a saved file can hold.
_SAMPLE_KWARGS = (
    *("target_accept", "max_treedepth", "nuts", "nuts_sampler", "init", "initvals", "jitter_max_retries", "n_init"),
    *("cores", "blas_cores", "mp_ctx", "backend", "compile_kwargs"),
)
#: Those that need nothing of PyMC.
_NUTPIE_KWARGS = {"target_accept", "max_treedepth", "cores"}


def checked_sample_kwargs(given: Any) -> SampleKwargs | None:
    if given is None or isinstance(given, SampleKwargs):
        return given
    if not isinstance(given, Mapping) or not isinstance(given.get("nuts", {}), dict):
        raise InputError(f'sample_kwargs is {given!r}; it must be a mapping such as {{"target_accept": 0.95}}.')
    if unknown := [name for name in given if name not in _SAMPLE_KWARGS]:
        raise InputError(
            f"sample_kwargs names {listed(unknown)}, but takes only {listed(_SAMPLE_KWARGS, 20)}. Give draws, tune, "
            "chains, seed and progress to fit itself. For anything else, sample density.model(...) and pass idata."
        )
    settings = given.get("nuts", {}) | dict(given)
    if "target_accept" in settings:
        require_share("target_accept", settings["target_accept"])
    for name in {"max_treedepth", "cores"} & set(settings):
        require_count(name, settings[name])
    try:
        json.dumps(Flattened.of(dict(given)).outline)
    except TypeError as error:
        raise InputError(
            f"sample_kwargs is saved with the fit, so it takes numbers, text and arrays: {error}."
        ) from None
    return SampleKwargs(deepcopy(dict(given))) if given else None


def sample_points(model: Any, options: Options, seed: int, **defaults: Any) -> tuple[np.ndarray, xr.Dataset]:
    """nutpie's draws of a model from `internals.nutpie`, over (chain, draw, number), and its statistics."""
    import nutpie

    given = options.sampler_arguments
    nuts = given.pop("nuts", {})
    if others := [name for name in given if name not in _NUTPIE_KWARGS]:
        raise InputError(
            f"sample_kwargs names {listed(others)}, but this family calls nutpie without PyMC. It takes "
            "target_accept, max_treedepth, cores, and nutpie's own settings under nuts."
        )
    settings = {"maxdepth" if name == "max_treedepth" else name: value for name, value in (nuts | given).items()}
    try:
        trace = nutpie.sample(
            model,
            draws=options.draws,
            tune=max(options.tune, 1),  # nutpie panics without tuning.
            chains=options.chains,
            seed=seed,
            save_warmup=False,
            progress_bar=options.progress,
            **({"cores": min(options.chains, core_count())} | defaults | settings),
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise _refused_settings(options, error) from error.__cause__
    points = trace["posterior"]["point"].values
    if points.shape[:2] != options.draw_shape or np.isnan(points).any():
        raise KeyboardInterrupt  # nutpie swallows the interruption and returns the draws so far.
    return points, trace["sample_stats"].to_dataset()


def _refused_settings(options: Options, error: Exception) -> Exception:
    """What to raise for an error from a sampler, which may be about the user's settings."""
    if not options.sample_kwargs:
        return error
    return InputError(f"The sampler failed with sample_kwargs={options.sampler_arguments!r}: {error}")


def with_tree_names(model: "pm.Model") -> "pm.Model":
    """Rename, in place, the dimensions that a sampler could not put in a DataTree."""
    for dim in [dim for dim in model.coords if dim != tree_name(dim)]:
        model.add_coord(tree_name(dim), model.coords.pop(dim), length=model.dim_lengths.pop(dim))
    for name, dims in model.named_vars_to_dims.items():
        model.named_vars_to_dims[name] = tuple(dim and tree_name(dim) for dim in dims)
    return model


def statistics_per_draw(stats: xr.Dataset) -> xr.Dataset:
    return stats[[name for name, stat in stats.items() if stat.dims == ("chain", "draw") and stat.dtype.kind in "biuf"]]


def dims_of(model: "pm.Model", name: str) -> list[str]:
    """As ArviZ names them."""
    declared = model.named_vars_to_dims.get(name) or [None] * model[name].ndim
    return [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]


def labelled_draws(model: "pm.Model", draws: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Arrays over (chain, draw, ...), under the model's dimensions and with its coordinates in the user's own types."""
    group = xr.Dataset({name: (("chain", "draw", *dims_of(model, name)), values) for name, values in draws.items()})
    own = {dim: model.coords.get(dim) or range(size) for dim, size in group.sizes.items()}
    return arviz_ready(group.assign_coords({dim: as_coordinate(list(map(plain, at))) for dim, at in own.items()}))


def sample_nuts(model: "pm.Model", options: Options, names: Sequence[str] | None = None) -> xr.DataTree:
    """The groups `posterior`, with these variables or all, and `sample_stats`. The model is used up."""
    import pymc as pm

    sample = _sample_compiled if _NUTPIE_KWARGS.issuperset(options.sampler_arguments) else _sample_with_pymc
    try:
        # Convergence is judged later, in words; the compilers' own warnings are nothing that a user can act on.
        with ignoring_warnings():
            draws, stats = sample(with_tree_names(model), options, names)
    except (RuntimeError, pm.exceptions.SamplingError) as error:
        raise InputError(
            f"Sampling could not start or go on: {_starting_problem(model) or error}. Check that every observed value "
            "is possible under its distribution, and that scales and rates stay positive."
        ) from error
    return xr.DataTree.from_dict(
        {"posterior": labelled_draws(model, draws), "sample_stats": statistics_per_draw(stats)}
    )


def _sample_compiled(model: "pm.Model", options: Options, names: Sequence[str] | None) -> _Sampled:
    from .compiled_model import CompiledModel

    compiled = CompiledModel(model, progress=options.progress)
    # The seed that `pm.sample` would give nutpie.
    seed = int(np.random.default_rng(options.seed).spawn(1)[0].integers(2**30))
    points, stats = sample_points(compiled.for_nutpie(), options, seed)
    return compiled.constrained(points, names), stats


def _sample_with_pymc(model: "pm.Model", options: Options, names: Sequence[str] | None) -> _Sampled:
    import pymc as pm

    settings: dict[str, Any] = {"nuts_sampler": "nutpie", "cores": min(options.chains, core_count())}
    settings |= options.sampler_arguments
    if "max_treedepth" in settings:
        settings.setdefault("nuts", {})["max_treedepth"] = settings.pop("max_treedepth")
    try:
        trace = pm.sample(
            model=model,
            draws=options.draws,
            tune=options.tune,
            chains=options.chains,
            random_seed=options.seed,
            var_names=names,
            progressbar=options.progress,
            quiet=not options.progress,
            compute_convergence_checks=False,
            **settings,
        )
    except (TypeError, ValueError, AttributeError, KeyError, ImportError, NotImplementedError) as error:
        raise _refused_settings(options, error) from error.__cause__
    posterior = trace["posterior"].to_dataset()
    if (posterior.sizes["chain"], posterior.sizes["draw"]) != options.draw_shape:
        raise KeyboardInterrupt  # nutpie swallows the interruption and returns the draws so far.
    draws = {str(name): one.values for name, one in posterior.items() if name in (names or model.named_vars)}
    return draws, trace["sample_stats"].to_dataset()


def _starting_problem(model: "pm.Model") -> str | None:
    terms = model.compile_logp(sum=False, mode="FAST_COMPILE")(model.initial_point())
    variables = [*model.basic_RVs, *model.potentials]
    bad = [variable.name for variable, term in zip(variables, terms, strict=True) if not np.isfinite(term).all()]
    return f"the log density of {listed(bad)} is not finite at the starting point" if bad else None
