"""An unknown as a function of standard coordinates, in which its distribution has its bulk within a few units of 0."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...internals.pymc import (
    default_transform,
    distribution_parameters,
    mixture_components,
    support_point,
    without_inflation,
)
from ...internals.pytensor import Variable
from .cell_maps import CellMap
from .quadrature import CONTINUOUS, INTEGERS

#: Past this many units, the coordinate of a distribution that is not normal stretches exponentially, to span its tails.
_STRETCH = 3.0
#: The widest scale that is taken for a variable on a log or logit scale.
_WIDEST_TRANSFORMED = 10.0


class Standardised(NamedTuple):
    value: Variable
    #: log |d value / d coordinates|, in the shape of the variable's log density.
    log_jacobian: Variable


def support_of(rv: Variable) -> int:
    """As `quadrature` names it."""
    if rv.dtype.startswith("float"):
        return CONTINUOUS
    if isinstance(rv.owner.op, pm.Categorical):
        return distribution_parameters(rv)[0].type.shape[-1] or INTEGERS
    return 2 if isinstance(rv.owner.op, pm.Bernoulli) else INTEGERS


def is_constrained_vector(rv: Variable) -> bool:
    """Its entries have a fixed sum, so it has one coordinate fewer than entries."""
    return rv.owner.op.ndim_supp == 1 and default_transform(rv) is not None


def normal_value(rv: Variable, u: Variable) -> Variable | None:
    """The value of a normal variable whose coordinates `u` are independent standard normals; None for any other."""
    if not isinstance(rv.owner.op, pm.Normal | pm.MvNormal):
        return None
    mean, spread = distribution_parameters(rv)
    if isinstance(rv.owner.op, pm.Normal):
        return mean + pt.switch(spread > 0, spread, np.nan) * u
    return mean + (pt.linalg.cholesky(spread) * u[..., None, :]).sum(axis=-1)


def standardised(rv: Variable, u: Variable, support: int) -> Standardised:
    """`u` has the variable's shape."""
    if support > 0:
        return Standardised(u.astype(rv.dtype), pt.constant(0.0))
    if support == INTEGERS:
        return _count(rv, u.astype("int64"))
    if isinstance(rv.owner.op, pm.Normal):
        return Standardised(normal_value(rv, u), pt.log(distribution_parameters(rv)[1]))
    transform, vector = default_transform(rv), rv.owner.op.ndim_supp == 1
    centre, scale = _centre_and_scale(rv, transform)
    free = centre + scale * _STRETCH * pt.sinh(u / _STRETCH)
    stretch = pt.log(scale * pt.cosh(u / _STRETCH))
    value, log_jacobian = _constrained(rv, transform, free)
    return Standardised(value, log_jacobian + (stretch.sum(axis=-1) if vector else stretch))


def standardised_cells(rv: Variable, u: Variable) -> Standardised:
    """For an `MvNormal` or `MvStudentT`, cell by cell, so that any of them can be integrated over alone."""
    *tails, mean, covariance = distribution_parameters(rv)
    scale = pt.sqrt(pt.diagonal(covariance, axis1=-2, axis2=-1))
    if not tails:
        return Standardised(mean + scale * u, pt.log(scale) + pt.zeros_like(u))
    return Standardised(mean + scale * _STRETCH * pt.sinh(u / _STRETCH), pt.log(scale * pt.cosh(u / _STRETCH)))


def unmapped(mapped: Standardised, cell_map: CellMap, stand_ins: Variable) -> Standardised:
    """The cells behind a value. One that no cell has is impossible, and what is conditioned on it sees a stand-in."""
    cells = cell_map.inverse(mapped.value)
    impossible = pt.isnan(cells)
    cells = pt.switch(impossible, stand_ins, cells)
    return Standardised(cells, pt.switch(impossible, -np.inf, mapped.log_jacobian - cell_map.log_slopes(cells)))


def _count(rv: Variable, offset: Variable) -> Standardised:
    """Counted from a typical value, but with 0 first, since a zero-inflated count has a second peak there."""
    centre = support_point(without_inflation(rv))
    value = pt.switch(pt.eq(offset, 0), 0, centre + offset - (offset > 0))
    counted_before = pt.eq(value, 0) & pt.neq(offset, 0)
    # What is conditioned on it must not see a value that it cannot take, such as a negative one.
    impossible = counted_before | pt.isinf(pm.logp(rv, value, warn_rvs=False))
    return Standardised(pt.switch(impossible, centre, value).astype(rv.dtype), pt.switch(impossible, -np.inf, 0.0))


def _constrained(rv: Variable, transform: Any, free: Variable) -> tuple[Variable, Variable]:
    if transform is None:
        return free, pt.constant(0.0)
    return transform.backward(free, *rv.owner.inputs), transform.log_jac_det(free, *rv.owner.inputs)


def _centre_and_scale(rv: Variable, transform: Any) -> tuple[Variable, Variable]:
    """Without constraints: a typical value, and the deviation of the normal whose density is as high there."""
    typical = support_point(rv)
    centre = typical if transform is None else transform.forward(typical, *rv.owner.inputs)
    if rv.owner.op.ndim_supp:
        return centre, pt.constant(1.0)
    if transform is None and (components := mixture_components(rv)):
        # A mixture's mean may lie in a trough, so its scale is taken to span the components.
        places = [_centre_and_scale(component, None) for component in components]
        if len(components) == 1:
            return centre, (pt.abs(places[0][0] - centre[..., None]) + places[0][1]).max(axis=-1)
        return centre, pt.stack([pt.abs(own - centre) + scale for own, scale in places]).max(axis=0)
    height = pm.logp(rv, typical, warn_rvs=False) + _constrained(rv, transform, centre)[1]
    scale = pt.exp(-height) / np.sqrt(2 * np.pi)
    return centre, scale if transform is None else pt.minimum(scale, _WIDEST_TRANSFORMED)
