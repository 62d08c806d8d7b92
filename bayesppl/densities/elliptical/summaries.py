"""The draws as people read them, and as convergence is judged."""

import numpy as np
import xarray as xr

from ...data.layout import Rows
from ..free_form.scaling import Scaling
from .components import Components
from .form import Form

_PROBES = 5


def in_units(free: xr.Dataset, components: Components, scaling: Scaling, form: Form) -> xr.Dataset:
    """The sampled variables, after `mu`, `sigma`, `correlation`, and `nu` or `weight`, in the data's units."""
    found = {
        "mu": _over_draws(scaling.centre + scaling.spread * components.mu, free, *form.dims, "feature"),
        "sigma": _over_draws(scaling.spread * components.sigma, free, *form.dims, "feature"),
    }
    if components.covariance is not None:
        correlation = components.covariance / (components.sigma[..., None] * components.sigma[..., None, :])
        found["correlation"] = _over_draws(correlation, free, *form.dims, "feature", "other_feature")
    if form.components is None:
        found["nu"] = _over_draws(components.nu, free, "label")
    if form.parts > 1:
        found["weight"] = _over_draws(components.weight, free, *form.dims)
    return xr.Dataset(found).merge(free)


def to_judge(posterior: xr.Dataset, components: Components, rows: Rows, scaling: Scaling, form: Form) -> xr.Dataset:
    """For a mixture, only what stays the same when its components swap places."""
    if form.parts == 1:
        judged = posterior[[name for name in ("mu", "sigma", "nu") if name in posterior]]
        if "lower" not in posterior:
            return judged
        first, second = np.triu_indices(len(scaling.used), 1)
        names, pairs = posterior["feature"].values, posterior["correlation"].values[..., first, second]
        coords = {"pair": [f"{names[i]} ~ {names[j]}" for i, j in zip(first, second, strict=True)]}
        return judged.assign(correlation=((*judged["mu"].dims[:-1], "pair"), pairs)).assign_coords(coords)
    weight = components.weight[..., None]
    mean = (weight * components.mu).sum(axis=2)
    variance = (weight * (components.sigma**2 + (components.mu - mean[:, :, None]) ** 2)).sum(axis=2)
    found = {
        "overall_mean": _over_draws(scaling.centre + scaling.spread * mean, posterior, "label_", "feature"),
        "overall_sd": _over_draws(scaling.spread * np.sqrt(variance), posterior, "label_", "feature"),
        "log_density": _over_draws(_at_probes(components, rows, scaling), posterior, "label_", "probe"),
    }
    return xr.Dataset(found, posterior["mu"].isel(component=0, drop=True).coords)


def _at_probes(components: Components, rows: Rows, scaling: Scaling) -> np.ndarray:
    """Each label's log density at a few of its rows (at the centre if it has none), as (label, draw, probe)."""
    n_labels, n_draws = components.nu.shape
    scores = np.empty((n_labels, n_draws, _PROBES))
    for label in range(n_labels):
        own = scaling.standardised(rows.values[rows.y == label])
        own = own[~np.isnan(own).all(axis=1)]
        own = own if len(own) else np.zeros((1, len(scaling.used)))
        for slot, probe in enumerate(own[np.linspace(0, len(own) - 1, _PROBES).astype(np.int64)]):
            columns = np.flatnonzero(~np.isnan(probe))
            score = components.score(label, probe[columns].reshape(-1, 1), columns, np.arange(n_draws))
            scores[label, :, slot] = score[:, 0] + scaling.log_jacobian(probe[None])
    return scores


def _over_draws(by_label: np.ndarray, like: xr.Dataset, *dims: str) -> xr.Variable:
    """From (label, draw, ...) to (chain, draw, *dims). A Student-t's only component loses its axis."""
    rest = by_label.shape[by_label.ndim - len(dims) + 1 :]
    shape = (like.sizes["chain"], like.sizes["draw"], len(by_label), *rest)
    return xr.Variable(("chain", "draw", *dims), by_label.swapaxes(0, 1).reshape(shape))
