"""The free variables and their priors, stated once for both the sampler and the PyMC model, and that model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data import Layout, Rows, as_coordinate, missing_patterns
from ..scaling import Scaling
from .prior import MixtureForm, MixturePrior

if TYPE_CHECKING:
    import pymc as pm
#: Weights are Dirichlet with this concentration. Near weight 0, nothing would hold a component's other parameters.
_WEIGHT_CONCENTRATION = 4.0


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """Normal(0, `scale`), or Gamma(`alpha`, `scale`) where `alpha` is positive. Both arrays have the full shape."""

    dims: tuple[str, ...]
    alpha: np.ndarray
    scale: np.ndarray


def free_variables(prior: MixturePrior, form: MixtureForm) -> dict[str, FreeVariable]:
    n_labels, width = prior.centre.shape
    sizes = {"label": n_labels, "component": form.parts, "feature": width, "pair": width * (width - 1) // 2}

    def variable(dims: tuple[str, ...], alpha: Any, scale: Any) -> FreeVariable:
        full = np.zeros([sizes[dim] for dim in dims])
        return FreeVariable(dims, full + alpha, full + scale)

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


def coordinates(layout: Layout, scaling: Scaling, form: MixtureForm) -> dict[str, np.ndarray]:
    names = as_coordinate([layout.names[at] for at in scaling.used])
    coords = {"label": as_coordinate(layout.labels), "feature": names}
    if not form.diagonal:
        coords["other_feature"] = names
    if not form.diagonal and len(names) > 1:
        coords["pair"] = np.arange(len(names) * (len(names) - 1) // 2)
    return coords | ({} if form.components is None else {"component": np.arange(form.components)})


def declare_mixture(rows: Rows, scaling: Scaling, prior: MixturePrior, form: MixtureForm) -> "pm.Model":
    """It has an observed variable for each label and pattern of missing cells."""
    import pymc as pm

    with pm.Model(coords=coordinates(rows.layout, scaling, form)) as model:
        free = {
            name: pm.Gamma(name, variable.alpha, 1 / variable.scale, dims=variable.dims)
            if variable.alpha.any()
            else pm.Normal(name, 0, variable.scale, dims=variable.dims)
            for name, variable in free_variables(prior, form).items()
        }
        mu, sigma, covariance = _in_units(free, scaling, prior, form)
        nu: Any = pm.Deterministic("nu", 1 + free["extra_nu"], dims="label") if "extra_nu" in free else None
        if "mass" in free:
            weight = pm.Deterministic("weight", free["mass"] / free["mass"].sum(axis=1, keepdims=True), dims=form.dims)
        for label in range(rows.layout.n_labels):
            own = rows.values[rows.y == label][:, scaling.used]
            for number, (missing, at) in enumerate(missing_patterns(np.isnan(own))):
                if missing.all():
                    continue
                name, seen = f"x_{label}_{number}", np.flatnonzero(~missing)
                observed, centre = own[at][:, seen], mu[label][..., seen]
                if form.diagonal:
                    pm.StudentT(name, nu=nu[label], mu=centre, sigma=sigma[label][seen], observed=observed)
                    continue
                scale = covariance[label][..., seen, :][..., seen]
                if nu is not None:
                    pm.MvStudentT(name, nu=nu[label], mu=centre, scale=scale, observed=observed)
                elif form.parts == 1:
                    pm.MvNormal(name, centre[0], scale[0], observed=observed)
                else:
                    pm.Mixture(name, weight[label], pm.MvNormal.dist(centre, scale), observed=observed)
    return model


def _in_units(free: dict[str, Any], scaling: Scaling, prior: MixturePrior, form: MixtureForm) -> tuple[Any, Any, Any]:
    import pymc as pm
    import pytensor.tensor as pt

    width, each = len(scaling.used), form.dims
    centre, root = scaling.centre + scaling.spread * prior.centre, prior.root
    if form.diagonal:
        root = scaling.spread * root
        mu, sigma, covariance = centre + root * free["shift"], root / pt.sqrt(free["chi_square"]), None
    else:
        root = scaling.spread[:, None] * root
        if form.components is not None:
            centre, root = centre[:, None], root[:, None]
        triangle = pt.sqrt(free["chi_square"])[..., None] * np.eye(width)
        if width > 1:
            triangle = triangle[(..., *np.tril_indices(width, -1))].set(free["lower"])
        factor = root @ pt.linalg.inv(triangle).mT
        mu, covariance = centre + (root * free["shift"][..., None, :]).sum(axis=-1), factor @ factor.mT
        sigma = pt.sqrt(pt.square(factor).sum(axis=-1))
        correlation = covariance / (sigma[..., None] * sigma[..., None, :])
        pm.Deterministic("correlation", correlation, dims=(*each, "feature", "other_feature"))
    dims = (*each, "feature")
    return pm.Deterministic("mu", mu, dims=dims), pm.Deterministic("sigma", sigma, dims=dims), covariance
