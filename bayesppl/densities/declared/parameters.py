"""A declared model as a function of its parameters' values: their log prior, and a trace that holds them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph import vectorize_graph

from ...internals.pytensor import Variable
from ...notices import ignoring_warnings
from ..nuts import labelled_draws
from .declaration import Declaration
from .row_graph import Point, logp_or_nan, plain_function

#: Each parameter's values over (chain, draw, ...).
type Draws = Mapping[str, np.ndarray]


def log_terms(model: pm.Model, names: Sequence[str]) -> Callable[[Point], list[np.ndarray]]:
    """The log densities of these variables, with no Jacobian. A variable that a point lacks stays at its start.

    The model is used up: PyMC cannot copy one that has initial values.
    """
    for rv in model.free_RVs:
        model.set_initval(rv, None)
    with ignoring_warnings():
        untransformed = remove_value_transforms(model)
        terms = untransformed.logp([untransformed[name] for name in names], sum=False)
        start = untransformed.initial_point(random_seed=0)
    inputs = untransformed.value_vars
    evaluate = plain_function(inputs, terms)
    return lambda point: evaluate(*(point.get(value.name, start[value.name]) for value in inputs))


def log_prior_draws(declaration: Declaration, draws: Draws) -> dict[str, np.ndarray]:
    """The log density of each parameter and each Potential of the prior, summed to (chain, draw)."""
    graph = declaration.graph
    terms = {name: logp_or_nan(graph.prior(name), value) for name, value in graph.parameters.items()}
    terms |= {one.name: graph.prior(one.name) for one in declaration.traced.model.potentials}
    batches = {
        value: pt.tensor(dtype=value.dtype, shape=(None, *value.type.shape)) for value in graph.parameters.values()
    }
    totals = plain_function(list(batches.values()), vectorize_graph([term.sum() for term in terms.values()], batches))
    # A chain at a time. A Potential that reads no parameter has one value for all draws.
    chains = zip(*(draws[name] for name in graph.parameters), strict=True)
    found = [[np.broadcast_to(total, len(chain[0])) for total in totals(*chain)] for chain in chains]
    return dict(zip(terms, np.swapaxes(found, 0, 1), strict=True))


def derived_variables(declaration: Declaration) -> list[Variable]:
    """The Deterministics that a trace keeps."""
    traced = declaration.traced
    return [variable for variable in traced.model.deterministics if not traced.touches_rows(variable)]


def posterior_group(declaration: Declaration, draws: Draws) -> xr.Dataset:
    """The draws under the model's dimensions and coordinates, with the Deterministics that they lack."""
    model = declaration.traced.model
    if lacking := [variable for variable in derived_variables(declaration) if variable.name not in draws]:
        derive = plain_function([model[name] for name in declaration.shapes], lacking)
        names = [variable.name for variable in lacking]
        draws = {**draws, **_over_draws(lambda point: derive(*map(point.get, declaration.shapes)), names, draws)}
    return labelled_draws(model, draws)


def _over_draws(
    function: Callable[[Point], Sequence[np.ndarray]], names: Sequence[str], draws: Draws
) -> dict[str, np.ndarray]:
    shape = next(iter(draws.values())).shape[:2]
    found = [function({name: np.asarray(values[at]) for name, values in draws.items()}) for at in np.ndindex(shape)]
    by_name = zip(names, zip(*found, strict=True), strict=True)
    return {name: np.reshape(values, (*shape, *np.shape(values[0]))) for name, values in by_name}
