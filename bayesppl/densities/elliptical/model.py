"""The PyMC model, in the data's units."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data.frames import missing_patterns
from ...data.layout import Rows
from ..free_form.scaling import Scaling
from .form import Form
from .prior import Prior
from .variables import coordinates, variables


def declare(rows: Rows, scaling: Scaling, prior: Prior, form: Form) -> pm.Model:
    """It has an observed variable for each label and pattern of missing cells."""
    with pm.Model(coords=coordinates(rows.layout, scaling, form)) as model:
        free = {
            name: pm.Gamma(name, variable.alpha, 1 / variable.scale, dims=variable.dims)
            if variable.alpha.any()
            else pm.Normal(name, 0, variable.scale, dims=variable.dims)
            for name, variable in variables(prior, form).items()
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


def _in_units(free: dict[str, Any], scaling: Scaling, prior: Prior, form: Form) -> tuple[Any, Any, Any]:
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
