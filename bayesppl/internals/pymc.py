"""PyMC's internals: how it builds distributions, checks parameters, seeds graphs and keeps a model's variables."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import support_point as support_point
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.shape_utils import change_dist_size as change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import CheckParameterValue as CheckParameterValue
from pymc.pytensorf import compile as compile_with_updates
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pymc.pytensorf import rvs_in_graph as rvs_in_graph
from pytensor.compile import get_mode
from pytensor.graph import Constant, rewrite_graph
from pytensor.tensor.random.op import RandomVariable

from ..notices import ignoring_warnings
from .pytensor import Variable, ancestors, rebuilt, with_op_replaced

#: The parameters that NumPy's samplers take only as integers, by their places among a distribution's own.
_COUNTS = {pm.Binomial: (0,), pm.BetaBinomial: (0,), pm.Multinomial: (0,), pm.HyperGeometric: (0, 1, 2)}


def is_distribution(rv: Any) -> bool:
    return isinstance(getattr(getattr(rv, "owner", None), "op", None), RandomVariable | pm.SymbolicRandomVariable)


def distribution_parameters(rv: Variable) -> list[Variable]:
    """In the form that PyMC holds them, which may differ from the one that the user gave."""
    return rv.owner.op.dist_params(rv.owner)


def default_transform(rv: Variable) -> Any:
    """The map from its support to the real line; None if it needs none."""
    return _default_transform(rv.owner.op, rv)


def is_censored(rv: Variable) -> bool:
    """If so, `owner.inputs` are the distribution and its lower and upper bounds."""
    return isinstance(rv.owner.op, CensoredRV)


def mixture_components(rv: Variable) -> list[Variable]:
    """Several, or one with the components along its last axis; none if it is no mixture."""
    return distribution_parameters(rv)[1:] if isinstance(rv.owner.op, MixtureRV) else []


def without_inflation(rv: Variable) -> Variable:
    """The plain count inside a zero-inflated one; any other distribution as it is."""
    components = mixture_components(rv)
    inflated = len(components) == 2 and isinstance(components[0].owner.op, pm.DiracDelta)
    return components[1] if inflated else rv


def may_have_point_masses(rv: Variable) -> bool:
    """Whether a distribution over the real numbers may put mass on single values, as a censored one does."""
    kinds = CensoredRV | _HurdleRV | CustomDistRV | CustomSymbolicDistRV | pm.DiracDelta
    return isinstance(rv.owner.op, kinds) or any(map(may_have_point_masses, mixture_components(rv)))


def has_full_density(rv: Variable) -> bool:
    """Whether it is continuous in each of its entries: it has no point mass, and no constraint such as a fixed sum."""
    if not rv.dtype.startswith("float") or may_have_point_masses(rv):
        return False
    if components := mixture_components(rv):
        return all(map(has_full_density, components))
    return rv.owner.op.ndim_supp == 0 or default_transform(rv) is None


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
    (rv,) = rebuilt([rv], {}, _with_whole_counts)
    function = compile_with_updates(list(inputs), rv, mode=mode, on_unused_input="ignore")
    return function, partial(reseed_rngs, find_rng_nodes([rv]))


def _with_whole_counts(output: Variable, inputs: list[Variable]) -> list[Variable]:
    places = next((places for kind, places in _COUNTS.items() if isinstance(output.owner.op, kind)), ())
    # The generator and the size come first.
    return [value.astype("int64") if at - 2 in places else value for at, value in enumerate(inputs)]


def observed_value(model: pm.Model, rv: Variable) -> Variable:
    return model.rvs_to_values[rv]


def general_logp(model: pm.Model, terms: Sequence[Variable] | None, jacobian: bool) -> Variable:
    """`model.logp`, in a form that does not depend on the constants in its distributions. The model is used up.

    A prior's 0 or 1 would otherwise pass for part of a formula, and be simplified away.
    """
    nodes = {rv.owner for rv in ancestors(model.basic_RVs) if isinstance(getattr(rv.owner, "op", None), RandomVariable)}
    for node in (node for node in nodes if node.outputs[-1].dtype.startswith("float")):
        # The generator and the size come first.
        for at, parameter in enumerate(node.inputs[2:], start=2):
            roots = [one for one in ancestors([parameter]) if one.owner is None]
            if all(isinstance(root, Constant) for root in roots) and not _is_infinite(parameter):
                node.inputs[at] = parameter + pytensor.shared(np.float64(0))
    with ignoring_warnings():
        logp = model.logp(terms, jacobian)
    return logp if model.check_bounds else with_op_replaced(logp, CheckParameterValue, lambda checked, *_: checked)


def _is_infinite(bound: Variable) -> bool:
    """PyMC knows by this that a distribution has no such bound."""
    return isinstance(bound, Constant) and bool(np.isinf(bound.data).all())


def with_gradient(logp: Variable, parameters: Sequence[Variable]) -> tuple[list[Variable], Any]:
    """The gradients and then the log density, and the mode in which an invalid parameter gives −inf."""
    logp = rewrite_graph(logp, include=["canonicalize", "stabilize"], clone=False)
    gradients = pytensor.grad(logp, list(parameters), disconnected_inputs="ignore")
    return [*gradients, logp], get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")


def starting_points(model: pm.Model, jittered: bool) -> Callable[[int], list[np.ndarray]]:
    """From a seed to a start for each of `model.value_vars`."""
    start = make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs if jittered else ()))
    return lambda seed: list(start(seed).values())


def forget(model: pm.Model, variable: Variable) -> None:
    """Take a random variable or a deterministic out of a model."""
    next(kind for kind in (model.observed_RVs, model.free_RVs, model.deterministics) if variable in kind).remove(
        variable
    )
    model.rvs_to_initial_values.pop(variable, None)
    del model.named_vars[variable.name]
    model.named_vars_to_dims.pop(variable.name, None)
    model.rvs_to_transforms.pop(variable, None)
    model.values_to_rvs.pop(model.rvs_to_values.pop(variable, None), None)
