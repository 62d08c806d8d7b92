"""Raising a declared density's priors to a power: by weighting its draws, or by sampling again."""

import numpy as np
import pymc as pm
import pytensor
import xarray as xr

from ...internals.arviz import psis_log_weights
from ...internals.pymc import support_point
from ...internals.pytensor import Variable, ancestors, is_product
from ..base import Options
from ..nuts import sample_nuts
from .declaration import Declaration
from .row_graph import Point, plain_function
from .tracing import value_ancestors

#: With fewer draws, Pareto k has too short a tail to go by.
_FEWEST_DRAWS = 200
#: Weights may pass that test and still leave so small a share of the draws that their noise changes actions.
_LEAST_EFFECTIVE_SHARE = 0.25


def top_level_priors(declaration: Declaration) -> list[str]:
    """The priors that are beliefs. The distribution of effects about learned parameters is part of the model."""
    graph, model = declaration.graph, declaration.traced.model
    name_of = {value: name for name, value in graph.parameters.items()}

    def reads(variable: Variable) -> set[str]:
        return {name_of[one] for one in value_ancestors([variable]) if one in name_of}

    effects = {name for name in graph.parameters if reads(graph.prior(name))}
    # In `tau * z`, the prior of z names no parameter. It is known by what multiplies it, before any cell enters.
    products = [one for one in ancestors([step.rv for step in graph.steps]) if is_product(one)]
    multiplied: set[str] = set()
    for product in (one for one in products if value_ancestors([one]).isdisjoint(graph.cells.values())):
        factors = [names for part in product.owner.inputs if (names := reads(part))]
        multiplied.update(name for names in factors if len(names) == 1 < len(factors) for name in names)
    for column in filter(declaration.pools, range(len(declaration.rows.layout.columns))):
        multiplied.update(declaration.groups.pooled_effects(column))
    vectors = [name for name in sorted(multiplied - effects) if np.prod(declaration.shapes[name]) > 1]
    centres = plain_function([], [support_point(model[name]) for name in vectors])() if vectors else []
    effects.update(name for name, centre in zip(vectors, centres, strict=True) if not centre.any())
    potentials = [one.name for one in model.potentials if not reads(graph.prior(one.name)) & effects]
    return [name for name in graph.parameters if name not in effects] + potentials


def resampled(trace: xr.DataTree, log_weights: np.ndarray) -> xr.DataTree | None:
    """The draws, each as often as its Pareto-smoothed weight says; None if those weights are not reliable."""
    n_draws = log_weights.size
    if len(np.unique(log_weights)) < _FEWEST_DRAWS:
        return None
    (smoothed,), (pareto_k,) = psis_log_weights(-log_weights.reshape(1, -1))
    weights = np.exp(smoothed)
    if (
        not pareto_k <= min(1 - 1 / np.log10(n_draws), 0.7)
        or 1 / (weights @ weights) < _LEAST_EFFECTIVE_SHARE * n_draws
    ):
        return None
    # Evenly spaced quantiles, so that equal weights give back the very same draws.
    positions = np.searchsorted(weights.cumsum(), (np.arange(n_draws) + 0.5) / n_draws)
    chosen = np.unravel_index(positions.reshape(log_weights.shape), log_weights.shape)
    drawn = trace["posterior"].to_dataset()
    return xr.DataTree.from_dict(
        {"posterior": drawn.copy(data={name: one.values[chosen] for name, one in drawn.items()})}
    )


def sampled_again(
    declaration: Declaration, point: Point, options: Options, names: list[str], power: float
) -> xr.DataTree:
    model = declaration.sampling_model(point)
    terms = [pm.logp(model[name], model[name]) if name in declaration.shapes else model[name] for name in names]
    # A constant might be simplified away, and each power would then be compiled apart.
    pm.Potential("prior_power", pytensor.shared(power - 1.0) * sum(term.sum() for term in terms), model=model)
    return sample_nuts(model, options)
