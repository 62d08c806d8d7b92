"""A declared density as a graph of its own, from parameters, labels and cells to each row's log density."""

import graphlib
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from ...errors import InputError
from ...internals.pymc import (
    CheckParameterValue,
    change_dist_size,
    distribution_parameters,
    observed_value,
    rvs_in_graph,
)
from ...internals.pytensor import (
    Variable,
    ancestors,
    conjuncts,
    frozen_constants,
    recasts,
    with_op_replaced,
)
from ...notices import ignoring_warnings
from .cell_maps import BARE, CellMap
from .refusals import across_rows, censoring_flags, flagged_bounds, parent_columns, why_not_integrable
from .tracing import ColumnRead, TracedModel, value_ancestors

type Point = Mapping[str, np.ndarray]
MODE = "FAST_COMPILE"
#: Held while a graph is built, or run without compiling: neither is safe in two threads at once.
BUILDING = threading.RLock()


@dataclass(frozen=True, eq=False)
class ObservedFactor:
    """One observed variable."""

    name: str
    rv: Variable
    source: ColumnRead
    #: From the cells to the values of `rv`.
    cell_map: CellMap
    #: The log density of the cells: one number for each, or one per row if they are joint.
    logp: Variable
    parents: frozenset[int]
    #: It takes whole numbers only.
    whole: bool
    #: Why a missing cell of it cannot be integrated out from under the cells that are conditioned on it, if so.
    obstacle: str | None
    #: Where columns flag the censored rows: those columns, and the places of the bounds among the inputs of `rv`.
    flags: frozenset[int]
    flagged_bounds: tuple[int, ...]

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


@dataclass(frozen=True, eq=False)
class LatentVariable:
    """An unobserved variable with an independent value for each row, or for each level of a column."""

    name: str
    #: Its prior, and the input of the row graph that stands for its value.
    rv: Variable
    value: Variable
    #: The axis that runs over the rows or levels, and the shape of the other axes.
    axis: int
    shape: tuple[int, ...]
    #: The column whose levels it runs over; None if each row has its own.
    column: int | None = None

    def resized(self, rv: Variable, length: Variable) -> Variable:
        """A copy of its prior, for so many rows or levels."""
        shape = [*self.shape[: self.axis], length, *self.shape[self.axis :]]
        return change_dist_size(rv, shape[: rv.ndim - rv.owner.op.ndim_supp])


class RowGraph:
    """The observed variables of a traced model, cut loose from its priors and its training rows."""

    def __init__(self, traced: TracedModel, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """`shapes` are those of all the unobserved variables."""
        model = self._model = traced.model
        self.parameters = {
            rv.name: pt.tensor(rv.name, dtype=rv.dtype, shape=shapes[rv.name]) for rv in traced.parameters
        }
        self.y = traced.y.type("y")
        sources = traced.observed
        self.cells = {source: shared.type() for source, shared in traced.sources.items()}
        self.n_rows = next(iter(self.cells.values())).shape[0]
        cuts = {rv: self.parameters[rv.name] for rv in traced.parameters} | {traced.y: self.y}
        cuts |= {shared: self.cells[source] for source, shared in traced.sources.items()}
        cuts[model.dim_lengths["row"]] = self.n_rows
        cuts |= frozen_constants([*model.observed_RVs, *traced.latents], cuts)
        cuts |= {rv: traced.cell_maps[rv].forward(self.cells[sources[rv]]).astype(rv.dtype) for rv in sources}
        for rv in traced.latents:
            shape = [None if axis == traced.row_axes[rv.name] else size for axis, size in enumerate(shapes[rv.name])]
            cuts[rv] = pt.tensor(rv.name, dtype=rv.dtype, shape=shape)

        def loose(rv: Variable) -> Variable:
            return substitute(rv, {old: new for old, new in cuts.items() if old is not rv})

        self.latents: list[LatentVariable] = []
        for rv in traced.latents:
            axis, size = traced.row_axes[rv.name], shapes[rv.name]
            latent = LatentVariable(rv.name, loose(rv), cuts[rv], axis, size[:axis] + size[axis + 1 :])
            _require_no_randomness(rv.name, pm.logp(latent.rv, latent.value, warn_rvs=False))
            self.latents.append(latent)
        factors = [self._factor(traced, rv, loose(rv), source) for rv, source in sources.items()]
        parents = {factor.name: factor.parents for factor in factors}
        parents |= {rv.name: frozenset(parent_columns(traced, rv)) for rv in traced.latents}
        parts: dict[str, ObservedFactor | LatentVariable] = {factor.name: factor for factor in factors}
        parts |= {latent.name: latent for latent in self.latents}
        needs = {
            name: [factor.name for factor in factors if parents[name] & set(factor.source.columns)]
            + [latent.name for latent in self.latents if latent.value in value_ancestors([part.rv])]
            for name, part in parts.items()
        }
        #: The observed and latent variables, parents before children.
        self.steps = [parts[name] for name in graphlib.TopologicalSorter(needs).static_order()]
        self.factors = [step for step in self.steps if isinstance(step, ObservedFactor)]

    def _factor(self, traced: TracedModel, rv: Variable, loose: Variable, source: ColumnRead) -> ObservedFactor:
        casts = [step for step in recasts(observed_value(traced.model, rv)) if not step.dtype.startswith("float")]
        cell_map, cells = traced.cell_maps[rv], self.cells[source]
        logp = logp_or_nan(loose, cell_map.forward(cells).astype(rv.dtype))
        if logp.ndim == 0:
            raise across_rows(repr(rv.name), " (it gives one log density for all of them)")
        _require_no_randomness(rv.name, logp)
        joint = logp.ndim < len(source.shape) and not has_marginals(rv)
        return ObservedFactor(
            rv.name,
            loose,
            source,
            cell_map,
            cell_map.with_jacobian(logp, cells),
            frozenset(parent_columns(traced, rv)),
            bool(casts),
            "it is modelled jointly with others" if joint else why_not_integrable(rv, traced.model),
            frozenset(censoring_flags(traced, rv)),
            tuple(flagged_bounds(traced, rv)),
        )

    @property
    def inputs(self) -> list[Variable]:
        """All but the latent variables."""
        return [*self.parameters.values(), self.y, *self.cells.values()]

    def arguments(self, point: Point, y: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        return [*(point[name] for name in self.parameters), y, *(source.take(values) for source in self.cells)]

    def prior(self, name: str) -> Variable:
        """A parameter's prior or a Potential, given the other parameters. What it reads of the table stays fixed."""
        cuts = {self._model[other]: parameter for other, parameter in self.parameters.items() if other != name}
        return substitute(self._model[name], cuts | frozen_constants([self._model[name]], cuts))

    def row_logp(self, factor: ObservedFactor, present: Variable, *, marginal: bool = False) -> Variable:
        """One number per row. `present` is `factor.present`, or for `marginal` says which cells are there."""
        if marginal:
            return marginal_logp(factor.rv, self.cells[factor.source], present, factor.cell_map)
        kept = pt.switch(present, factor.logp, 0.0)
        return kept if kept.ndim == 1 else kept.sum(axis=1)

    def evaluate(self, point: Point, y: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        """Each factor's log density of complete rows, without compiling. It is for graphs with no latent variable."""
        return self._plain(*self.arguments(point, y, values))

    @cached_property
    def _plain(self) -> Callable[..., list[np.ndarray]]:
        return plain_function(self.inputs, [factor.logp for factor in self.factors])


def _require_no_randomness(name: str, logp: Variable) -> None:
    if rvs_in_graph(logp):
        raise InputError(
            f"The distribution of {name!r} uses a random value that is not a parameter of the model. "
            'Name it: pm.Normal("z", ...), not pm.Normal.dist(...).'
        )


def substitute(variable: Variable, replacements: Mapping[Variable, Variable]) -> Variable:
    """The graph with these variables replaced; it is cut at each, whatever lies behind."""
    reached = set(ancestors([variable], blockers=list(replacements)))
    used = {old: new for old, new in replacements.items() if old in reached}
    return used[variable] if variable in used else graph_replace(variable, used, strict=False) if used else variable


def has_marginals(rv: Variable) -> bool:
    return isinstance(rv.owner.op, pm.MvNormal | pm.MvStudentT)


def marginal_logp(rv: Variable, cells: Variable, present: Variable, cell_map: CellMap = BARE) -> Variable:
    """The log density of the cells where `present` is true; that is (row or 1, column).

    Missing cells get unit variance, no correlation and no deviation, which leaves the determinant and the Mahalanobis
    distance of the present cells alone.
    """
    *tails, mean, scale = distribution_parameters(rv)
    value = cell_map.forward(cells).astype("float64")
    both = present[:, :, None] & present[:, None, :]
    factor = pt.linalg.cholesky(pt.switch(both, scale, np.eye(value.type.shape[1])))
    whitened = pt.linalg.solve_triangular(factor, pt.switch(present, value - mean, 0.0), lower=True, b_ndim=1)
    distance, size = pt.square(whitened).sum(axis=-1), present.sum(axis=-1)
    half_log_det = pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
    if tails:
        (nu,) = tails
        constant = pt.gammaln((nu + size) / 2) - pt.gammaln(nu / 2) - size / 2 * pt.log(nu * np.pi)
        logp = constant - half_log_det - (nu + size) / 2 * pt.log1p(distance / nu)
    else:
        logp = -0.5 * (size * np.log(2 * np.pi) + distance) - half_log_det
    return cell_map.with_jacobian(logp, cells, present)


def plain_function(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    with ignoring_warnings():
        function = pytensor.function(list(inputs), list(outputs), mode=MODE, on_unused_input="ignore")

    def quietly(*arguments: Any) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
            return function(*arguments)

    return quietly


def logp_or_nan(rv: Variable, value: Variable, by_row: Collection[Variable] = ()) -> Variable:
    """`pm.logp`, with NaN where a parameter is invalid. PyMC's −inf would pass for a row that the label rules out.

    PyMC checks a whole batch at once. A check that depends on any of `by_row` is here confined to its own row.
    """

    def confined(condition: Variable, ndim: int) -> Variable:
        if condition.ndim < ndim or value_ancestors([condition]).isdisjoint(by_row):
            return condition.all()
        return condition.all(axis=tuple(range(ndim, condition.ndim))) if condition.ndim > ndim else condition

    def checked(logp: Variable, *conditions: Variable) -> Variable:
        if not by_row:
            return pt.switch(pt.all(conditions), logp, np.nan).astype(logp.dtype)
        valid = [confined(part, logp.ndim) for condition in conditions for part in conjuncts(condition)]
        return pt.switch(reduce(pt.and_, valid, np.True_), logp, np.nan).astype(logp.dtype)

    return with_op_replaced(pm.logp(rv, value, warn_rvs=False), CheckParameterValue, checked)
