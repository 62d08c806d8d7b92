"""PyMC's internals: how it builds distributions, checks parameters, seeds graphs and keeps a model's variables."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pymc as pm
from pymc.distributions.shape_utils import change_dist_size as change_dist_size
from pymc.logprob.utils import CheckParameterValue as CheckParameterValue
from pymc.pytensorf import compile as compile_with_updates
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pymc.pytensorf import rvs_in_graph as rvs_in_graph
from pytensor.tensor.random.op import RandomVariable

from .pytensor import Variable


def is_distribution(rv: Any) -> bool:
    return isinstance(getattr(getattr(rv, "owner", None), "op", None), RandomVariable | pm.SymbolicRandomVariable)


def distribution_parameters(rv: Variable) -> list[Variable]:
    """In the form that PyMC holds them, which may differ from the one that the user gave."""
    return rv.owner.op.dist_params(rv.owner)


def own_distributions() -> dict[str, Any]:
    """PyMC's own distributions: a saved file can only name one of these, so loading runs no code from it."""
    exported = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    return {name: cls for name, cls in exported.items() if isinstance(getattr(cls, "rv_type", None), type)}


def distribution_name(rv: Variable) -> str | None:
    return next((name for name, cls in own_distributions().items() if type(rv.owner.op) is cls.rv_type), None)


def distribution(name: str, parameters: list[Variable], size: list[int] | None) -> Variable:
    """Undo `distribution_parameters`. The base class takes them as they are; a subclass would reparametrise them."""
    return pm.Distribution.dist.__func__(own_distributions()[name], parameters, size=size)


def random_function(
    inputs: Sequence[Variable], rv: Variable, mode: str
) -> tuple[Callable[..., Any], Callable[[int], None]]:
    """A function that draws from `rv` afresh on each call, and another that seeds it."""
    function = compile_with_updates(list(inputs), rv, mode=mode, on_unused_input="ignore")
    return function, partial(reseed_rngs, find_rng_nodes([rv]))


def observed_value(model: pm.Model, rv: Variable) -> Variable:
    return model.rvs_to_values[rv]


def forget(model: pm.Model, variable: Variable) -> None:
    """Take an observed variable or a deterministic out of a model."""
    (model.observed_RVs if variable in model.observed_RVs else model.deterministics).remove(variable)
    del model.named_vars[variable.name]
    model.named_vars_to_dims.pop(variable.name, None)
    model.rvs_to_transforms.pop(variable, None)
    model.values_to_rvs.pop(model.rvs_to_values.pop(variable, None), None)
