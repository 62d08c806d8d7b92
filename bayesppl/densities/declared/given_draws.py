"""Draws that were made elsewhere, checked against the model that they are said to be of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...data import positions_of
from ...errors import InputError
from ...internals.arviz import tree_name
from ...internals.pymc import observed_value
from ...notices import Notice, notify
from ...wording import listed
from ..nuts import dims_of, statistics_per_draw
from .declaration import Declaration
from .parameters import Draws, log_prior_draws, log_terms, posterior_group
from .row_graph import plain_function

#: A budget of time: about how many draws of each chain are checked against the priors' support.
_CHECKED_DRAWS = 50
_REMEDY = "Sample the model that density.model(data, target) returns, for the same rows and labels."


@dataclass(frozen=True)
class ForeignVariables(Notice):
    names: tuple[str, ...]

    def message(self) -> str:
        return (
            f"idata holds {listed(self.names)}, which this density does not declare. If the draws are of another "
            "model, the probabilities are wrong. Otherwise drop those variables."
        )


@dataclass(frozen=True)
class DrawnFromOtherRows(Notice):
    names: tuple[str, ...]

    def message(self) -> str:
        return (
            f"idata observed other values of {listed(self.names)} than these rows hold. The label shares and x.train "
            "come from these rows, so the probabilities may be wrong. Pass the rows that were sampled."
        )


def given_trace(declaration: Declaration, idata: Any) -> xr.DataTree:
    """The groups `posterior` and, if the sampler left any, `sample_stats`."""
    posterior = idata if isinstance(idata, xr.Dataset) else _group(idata, "posterior")
    if posterior is None or not posterior.sizes.get("chain") or not posterior.sizes.get("draw"):
        raise InputError(
            f"idata is a {type(idata).__name__} with no posterior draws over (chain, draw). Pass what pm.sample "
            "returns, or after pm.fit what approximation.sample(1000) returns."
        )
    model = declaration.traced.model
    if absent := [name for name in declaration.shapes if name not in posterior.data_vars]:
        raise InputError(f"idata has no draws of {listed(absent)}; it has {listed(posterior.data_vars)}. {_REMEDY}")
    ordered = {name: _with_model_axes(model, posterior[name], shape) for name, shape in declaration.shapes.items()}
    draws = {name: _in_model_order(model, drawn) for name, drawn in ordered.items()}
    _check_values(declaration, draws)
    _check_label_order(declaration, ordered, draws)
    _check_observations(declaration, _group(idata, "observed_data"))
    known = {*model.named_vars, *(value.name for value in model.value_vars)}
    if not known.issuperset(posterior.data_vars):  # The model that is sampled may add unknowns for missing cells.
        known.update(declaration.sampling_model(declaration.trial_point()).named_vars)
    if foreign := tuple(str(name) for name in posterior.data_vars if name not in known):
        notify(ForeignVariables(foreign))
    groups = {"posterior": posterior_group(declaration, draws)}
    stats = _group(idata, "sample_stats")
    if stats is not None and all(stats.sizes.get(dim) == posterior.sizes[dim] for dim in ("chain", "draw")):
        numbers = {dim: groups["posterior"][dim] for dim in ("chain", "draw")}
        groups["sample_stats"] = statistics_per_draw(stats).assign_coords(numbers).copy(deep=True)
    return xr.DataTree.from_dict(groups)


def _group(idata: Any, name: str) -> xr.Dataset | None:
    group = getattr(idata, name, None)
    return group.to_dataset() if isinstance(group, xr.DataTree) else group if isinstance(group, xr.Dataset) else None


def _with_model_axes(model: pm.Model, drawn: xr.DataArray, shape: tuple[int, ...]) -> xr.DataArray:
    name = str(drawn.name)
    if "label_" in drawn.dims:  # As in a fit's own idata.
        drawn = drawn.drop_vars("label", errors="ignore").rename(label_="label")
    dims = [tree_name(dim) for dim in dims_of(model, name)]
    if {"chain", "draw"} <= set(drawn.dims):
        drawn = drawn.transpose("chain", "draw", *(dims if set(dims) <= set(drawn.dims) else ()), ...)
    if drawn.dims[:2] != ("chain", "draw") or drawn.shape[2:] != shape:
        raise InputError(
            f"idata has {name!r} with the sizes {dict(drawn.sizes)}, but each draw must have the shape {shape}, over "
            f"({listed(dims)}). {_REMEDY}"
        )
    return drawn


def _in_model_order(model: pm.Model, drawn: xr.DataArray) -> np.ndarray:
    """An axis is matched by its coordinate, unless that only numbers it."""
    name = str(drawn.name)
    values = np.array(drawn.values, dtype=model[name].dtype, order="C")
    for axis, dim in enumerate(dims_of(model, name), 2):
        wanted, given = model.coords.get(dim), list(drawn[drawn.dims[axis]].values)
        if wanted is None or drawn.dims[axis] not in drawn.coords or list(map(str, given)) == list(map(str, wanted)):
            continue
        positions, numbered = positions_of(wanted, given), given == list(range(len(given)))
        if len(set(positions) - {-1}) == len(wanted) and (drawn.dims[axis] == tree_name(dim) or not numbered):
            values = values.take(positions, axis=axis)
        elif not numbered:
            raise InputError(
                f"idata has {name!r} for {listed(given)}, but the model's {dim!r} is {listed(wanted)}. {_REMEDY}"
            )
    return values


def _check_values(declaration: Declaration, draws: Draws) -> None:
    if bad := [name for name, values in draws.items() if not np.isfinite(values).all()]:
        raise InputError(f"idata has missing or infinite draws of {listed(bad)}. Sample again, or drop those draws.")
    some = {name: values[:, :: max(1, values.shape[1] // _CHECKED_DRAWS)] for name, values in draws.items()}
    if bad := [name for name, logp in log_prior_draws(declaration, some).items() if not (logp > -np.inf).all()]:
        raise InputError(
            f"idata has draws that the prior of {listed(bad)} rules out, such as a negative scale. Pass the parameters "
            f"themselves, not their transforms. {_REMEDY}"
        )


def _check_label_order(declaration: Declaration, given: dict[str, xr.DataArray], draws: Draws) -> None:
    """Draws for another order of the labels were put in this one. That is right only if `y` merely picks an entry."""
    model = declaration.traced.model
    labels = model.coords["label"]
    orders = [
        list(drawn[drawn.dims[2 + dims_of(model, name).index("label")]].values)
        for name, drawn in given.items()
        if "label" in dims_of(model, name) and not np.array_equal(drawn.values, draws[name])
    ]
    other = next((order for order in orders if (positions_of(labels, order) > np.arange(len(labels))).any()), None)
    if other is None:
        return

    def log_likelihood(y: np.ndarray, point: dict[str, np.ndarray]) -> float:
        traced = declaration.retrace()
        traced.y.set_value(y[traced.y.get_value()])
        names = [rv.name for rv in traced.model.basic_RVs if rv.name not in declaration.shapes]
        return sum(float(np.sum(term)) for term in log_terms(traced.model, names)(point))

    # With observed=y the rows have a single label here, and the order is also in the meaning of every coefficient.
    if declaration.rows.layout.n_labels > 1:
        ours = {name: np.asarray(values[0, 0]) for name, values in draws.items()}
        theirs = dict(ours)
        for name in ours:
            for axis in np.flatnonzero(np.array(dims_of(model, name)) == "label"):
                theirs[name] = theirs[name].take(positions_of(other, labels), axis=axis)
        as_drawn = log_likelihood(positions_of(labels, other), theirs)
        if np.isclose(as_drawn, log_likelihood(np.arange(len(labels)), ours), rtol=1e-9):
            return
    raise _other_order(other, labels)


def _check_observations(declaration: Declaration, observed: xr.Dataset | None) -> None:
    if observed is None:
        return
    traced, layout, differing = declaration.traced, declaration.rows.layout, []
    for rv, source in traced.observed.items():
        if rv.name not in observed.data_vars:
            continue
        (ours,), theirs = plain_function([], [observed_value(traced.model, rv)])(), observed[rv.name].values
        if ours.shape != theirs.shape or not np.allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0)):
            differing.append(rv.name)
        is_label = layout.n_labels == 1 and source.columns == (len(layout.columns) - 1,)
        if is_label and ours.shape == theirs.shape and (ours != theirs).any():
            pairs = np.unique(np.column_stack([theirs, ours]).astype(np.int64), axis=0)
            if len(pairs) == len(np.unique(ours)) == len(np.unique(theirs)):
                labels = traced.model.coords["label"]
                raise _other_order([labels[at] for at in pairs[:, 1]], labels)
    if differing:
        notify(DrawnFromOtherRows(tuple(differing)))


def _other_order(theirs: list[Any], labels: tuple[Any, ...]) -> InputError:
    return InputError(
        f"idata has the labels in the order {listed(theirs)}, but this fit has {listed(labels)}, and the meaning of "
        "the parameters depends on it. Pass the same labels= to density.model and to bp.fit."
    )
