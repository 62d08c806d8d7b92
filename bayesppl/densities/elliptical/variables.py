"""The free variables and their priors, stated once for both the PyMC model and the sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.labels import as_coordinate
from ...data.layout import Layout
from ..free_form.scaling import Scaling
from .form import Form
from .prior import Prior

#: Weights are Dirichlet with this concentration. Near weight 0, nothing would hold a component's other parameters.
_WEIGHT_CONCENTRATION = 4.0


@dataclass(frozen=True, eq=False)
class Variable:
    """Normal(0, `scale`), or Gamma(`alpha`, `scale`) where `alpha` is positive. Both arrays have the full shape."""

    dims: tuple[str, ...]
    alpha: np.ndarray
    scale: np.ndarray


def variables(prior: Prior, form: Form) -> dict[str, Variable]:
    n_labels, width = prior.centre.shape
    sizes = {"label": n_labels, "component": form.parts, "feature": width, "pair": width * (width - 1) // 2}

    def variable(dims: tuple[str, ...], alpha: Any, scale: Any) -> Variable:
        full = np.zeros([sizes[dim] for dim in dims])
        return Variable(dims, full + alpha, full + scale)

    shift_sd = prior.shift_sd if form.components is None else prior.shift_sd[:, None]
    # chi_square and lower are Bartlett's decomposition of a Wishart precision matrix.
    df = prior.df - np.arange(width) * (not form.diagonal)
    found = {
        "shift": variable((*form.dims, "feature"), 0, shift_sd),
        "chi_square": variable((*form.dims, "feature"), df / 2, 2),
    }
    if width > 1 and not form.diagonal:
        found["lower"] = variable((*form.dims, "pair"), 0, 1)
    if form.components is None:
        found["extra_nu"] = variable(("label",), 2, 10)
    elif form.components > 1:
        found["mass"] = variable(form.dims, _WEIGHT_CONCENTRATION, 1)
    return found


def coordinates(layout: Layout, scaling: Scaling, form: Form) -> dict[str, np.ndarray]:
    names = as_coordinate([layout.names[at] for at in scaling.used])
    coords = {"label": as_coordinate(layout.labels), "feature": names}
    if not form.diagonal:
        coords["other_feature"] = names
    if not form.diagonal and len(names) > 1:
        coords["pair"] = np.arange(len(names) * (len(names) - 1) // 2)
    return coords | ({} if form.components is None else {"component": np.arange(form.components)})
