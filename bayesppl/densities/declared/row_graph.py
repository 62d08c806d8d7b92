"""A declared density as a graph of its own, from parameters, labels and cells to each row's log density."""

import graphlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from ...errors import InputError
from ...internals.pymc import CheckParameterValue, distribution_parameters, observed_value, rvs_in_graph
from ...internals.pytensor import Variable, ancestors, is_shared_tensor, with_op_replaced
from ...notices import ignoring_warnings
from .refusals import across_rows, parent_columns
from .tracing import ColumnRead, TracedModel

type Point = Mapping[str, np.ndarray]
MODE = "FAST_COMPILE"


@dataclass(frozen=True, eq=False)
class ObservedFactor:
    """One observed variable."""

    name: str
    rv: Variable
    source: ColumnRead
    #: The log density: one number per cell, or one per row if the cells are joint.
    logp: Variable
    parents: frozenset[int]
    #: It takes whole numbers only.
    whole: bool

    @property
    def joint(self) -> bool:
        return self.logp.ndim < len(self.source.shape)

    @property
    def marginalises(self) -> bool:
        return self.joint and has_marginals(self.rv)

    def present(self, missing: np.ndarray) -> np.ndarray:
        """Which entries of `logp` count, given the table's missing cells."""
        cells = ~missing[:, list(self.source.columns)]
        return np.ascontiguousarray(cells.all(axis=1) if self.logp.ndim == 1 else cells)

    def partly_missing(self, missing: np.ndarray) -> np.ndarray:
        cells = missing[:, list(self.source.columns)]
        return cells.any(axis=1) & ~cells.all(axis=1) & self.joint


class RowGraph:
    """The observed variables of a traced model, cut loose from its priors and its training rows."""

    def __init__(self, traced: TracedModel, shapes: Mapping[str, tuple[int, ...]]) -> None:
        model = traced.model
        self.parameters = {rv.name: pt.tensor(rv.name, dtype=rv.dtype, shape=shapes[rv.name]) for rv in model.free_RVs}
        self.y = traced.y.type("y")
        sources = {rv: traced.observed_source(rv) for rv in model.observed_RVs}
        self.cells = {source: shared.type() for source, shared in traced.sources.items()}
        cuts = {rv: self.parameters[rv.name] for rv in model.free_RVs} | {traced.y: self.y}
        cuts |= {shared: self.cells[source] for source, shared in traced.sources.items()}
        cuts[model.dim_lengths["row"]] = next(iter(self.cells.values())).shape[0]
        cuts |= frozen_constants(model.observed_RVs, cuts)
        factors = {}
        for rv, source in sources.items():
            assert source is not None
            others = {
                other: self.cells[held].astype(other.dtype)
                for other, held in sources.items()
                if held and other is not rv
            }
            loose = substitute(rv, cuts | others)
            casts = [step for step in ancestors([observed_value(model, rv)]) if not step.dtype.startswith("float")]
            logp = logp_or_nan(loose, self.cells[source].astype(rv.dtype))
            if logp.ndim == 0:
                raise across_rows(repr(rv.name), " (it gives one log density for all of them)")
            if rvs_in_graph(logp):
                raise InputError(
                    f"The distribution of {rv.name!r} uses a random value that is not a parameter of the model. "
                    'Name it: pm.Normal("z", ...), not pm.Normal.dist(...).'
                )
            factors[rv.name] = ObservedFactor(
                rv.name, loose, source, logp, frozenset(parent_columns(traced, rv)), bool(casts)
            )
        needs = {
            name: [other.name for other in factors.values() if factor.parents & set(other.source.columns)]
            for name, factor in factors.items()
        }
        #: Parents before children.
        self.factors = [factors[name] for name in graphlib.TopologicalSorter(needs).static_order()]

    @property
    def inputs(self) -> list[Variable]:
        return [*self.parameters.values(), self.y, *self.cells.values()]

    def arguments(self, point: Point, y: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        return [*(point[name] for name in self.parameters), y, *(source.take(values) for source in self.cells)]

    def row_logp(self, factor: ObservedFactor, present: Variable, *, marginal: bool = False) -> Variable:
        """One number per row. `present` is `factor.present`, or for `marginal` says which cells are there."""
        if marginal:
            return marginal_logp(factor.rv, self.cells[factor.source].astype("float64"), present)
        kept = pt.switch(present, factor.logp, 0.0)
        return kept if kept.ndim == 1 else kept.sum(axis=1)

    def evaluate(self, point: Point, y: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        """Each factor's log density of complete rows, without compiling."""
        return self._plain(*self.arguments(point, y, values))

    @cached_property
    def _plain(self) -> Callable[..., list[np.ndarray]]:
        return plain_function(self.inputs, [factor.logp for factor in self.factors])


def substitute(variable: Variable, replacements: Mapping[Variable, Variable]) -> Variable:
    """The graph with these variables replaced; it is cut at each, whatever lies behind."""
    reached = set(ancestors([variable], blockers=list(replacements)))
    used = {old: new for old, new in replacements.items() if old in reached}
    return used[variable] if variable in used else graph_replace(variable, used, strict=False) if used else variable


def frozen_constants(outputs: Sequence[Variable], cuts: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """Coordinate lengths and the user's own `pm.Data`, as constants."""
    return {
        variable: pt.constant(variable.get_value())
        for variable in ancestors(outputs, blockers=list(cuts))
        if is_shared_tensor(variable) and variable not in cuts
    }


def has_marginals(rv: Variable) -> bool:
    return isinstance(rv.owner.op, pm.MvNormal | pm.MvStudentT)


def marginal_logp(rv: Variable, value: Variable, present: Variable) -> Variable:
    """The log density of the cells where `present` is true; that is (row or 1, column).

    Missing cells get unit variance, no correlation and no deviation, which leaves the determinant and the Mahalanobis
    distance of the present cells alone.
    """
    *tails, mean, scale = distribution_parameters(rv)
    both = present[:, :, None] & present[:, None, :]
    factor = pt.linalg.cholesky(pt.switch(both, scale, np.eye(value.type.shape[1])))
    whitened = pt.linalg.solve_triangular(factor, pt.switch(present, value - mean, 0.0), lower=True, b_ndim=1)
    distance, size = pt.square(whitened).sum(axis=-1), present.sum(axis=-1)
    half_log_det = pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
    if not tails:
        return -0.5 * (size * np.log(2 * np.pi) + distance) - half_log_det
    (nu,) = tails
    constant = pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(nu * np.pi)
    return constant - half_log_det - (nu + size) / 2 * pt.log1p(distance / nu)


def plain_function(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    with ignoring_warnings():
        function = pytensor.function(list(inputs), list(outputs), mode=MODE, on_unused_input="ignore")

    def quietly(*arguments: Any) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
            return function(*arguments)

    return quietly


def logp_or_nan(rv: Variable, value: Variable) -> Variable:
    """`pm.logp`, with NaN where a parameter is invalid. PyMC's −inf would pass for a row that the label rules out."""

    def checked(logp: Variable, *conditions: Variable) -> Variable:
        return pt.switch(pt.all(conditions), logp, np.nan).astype(logp.dtype)

    return with_op_replaced(pm.logp(rv, value, warn_rvs=False), CheckParameterValue, checked)
