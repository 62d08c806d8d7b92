"""A row's joint density with its unknowns: its latent variables, a new group's effects, and missing cells.

The graph has one row for each point of a quadrature rule. A new group's effects get one level for each such row, so
they are laid out as a row's own latent variables are, however the function goes on to combine and index them.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from ...data import Layout
from ...internals.polynomials import degrees
from ...internals.pytensor import Variable, rebuilt
from .cell_maps import BARE
from .cell_rules import CellState
from .indexing import with_guarded_indices
from .quadrature import CONTINUOUS
from .row_graph import LatentVariable, ObservedFactor, Point, RowGraph, logp_or_nan, marginal_logp, plain_function
from .standardising import is_constrained_vector, normal_value, standardised, standardised_cells, support_of, unmapped
from .tracing import value_ancestors

#: The rows, and so the levels, on which a rewritten graph is compared with the function's own.
_ROWS_COMPARED = 32


@dataclass(frozen=True)
class Coordinate:
    """One number that may be integrated over."""

    #: The variable that it belongs to, and its place among that variable's coordinates.
    name: str
    place: int
    #: As `quadrature` names it.
    support: int
    #: The column whose new level it is an effect of, or the column whose missing cell it is.
    group: int | None = None
    cell: int | None = None
    #: The latent variables and the columns that its value is computed from.
    parents: frozenset[str | int] = frozenset()

    @property
    def key(self) -> str | int:
        return self.name if self.cell is None else self.cell


@dataclass(frozen=True)
class Term:
    """One summand of the log density."""

    name: str
    #: The columns whose cells it scores, and the coordinates whose density it is.
    cells: tuple[int, ...]
    coordinates: tuple[int, ...]
    #: The latent variables and the columns that it is computed from.
    parents: frozenset[str | int]


class LatentGraph:
    def __init__(
        self,
        graph: RowGraph,
        layout: Layout,
        effects: Sequence[LatentVariable] = (),
        open_columns: Collection[int] = (),
        *,
        one_label: bool = False,
        one_state: bool = True,
        marginal: bool = True,
        given: Mapping[str, Variable] | None = None,
    ) -> None:
        """`effects` are those of the new groups, and `open_columns` may have missing cells that others depend on.

        With `one_label` and `one_state`, all rows share `y` and the state of their cells. Without `marginal`, no
        multivariate variable may be partly absent. The latent variables in `given` take those values, and have no term.
        """
        self.parameters, self._graph, self._layout = graph.parameters, graph, layout
        width = len(layout.columns)
        self.y = pt.tensor("y", dtype="int64", shape=(1 if one_label else None,))
        self.table, self.u = pt.tensor("table", shape=(None, width)), pt.matrix("u")
        self.state = pt.tensor("state", dtype="int8", shape=(1 if one_state else None, width))
        self.coordinates: list[Coordinate] = []
        self.terms: list[Term] = []
        #: The terms side by side: a vector for a single one, and a (row, term) matrix for several.
        self.blocks: list[Variable] = []
        #: Each latent variable's value, in its own layout.
        self.values = dict(given or {})

        self._columns = [self.table[:, at] for at in range(width)]
        self._inputs = {latent.name: latent.value for latent in graph.latents}
        self._resized = {graph.y: self.y}
        for effect in effects:
            assert effect.column is not None
            self._columns[effect.column] = pt.arange(self.table.shape[0])
            shape = (*effect.shape[: effect.axis], None, *effect.shape[effect.axis :])
            self._inputs[effect.name] = self._resized[effect.value] = pt.tensor(dtype=effect.value.dtype, shape=shape)
        self._changed = {effect.column for effect in effects}
        for step in (*effects, *graph.steps):
            if isinstance(step, ObservedFactor):
                self._add_factor(step, open_columns, marginal)
            elif step.name not in self.values:
                self._add_latent(step)
        self.blocks = with_guarded_indices(self.blocks, [self.u, *self.parameters.values(), *(given or {}).values()])

    def _add_latent(self, latent: LatentVariable) -> None:
        rv = latent.resized(rebuilt([latent.rv], self._resized)[0], self.table.shape[0])
        shape = (*latent.shape[:-1], latent.shape[-1] - 1) if is_constrained_vector(rv) else latent.shape
        parents, support, size = self._parents(rv), support_of(rv), math.prod(shape)
        own = range(len(self.coordinates), len(self.coordinates) + size)
        self.coordinates += [Coordinate(latent.name, at, support, latent.column, None, parents) for at in range(size)]
        flat = self.u[:, own.start : own.stop] if size > 1 else self.u[:, own.start]
        u = pt.moveaxis(flat.reshape((self.table.shape[0], *shape)), 0, latent.axis) if shape else flat
        if (value := normal_value(rv, u)) is not None:
            (self.values[latent.name],) = self._resolved(value)
            self.blocks.append(-0.5 * (pt.square(flat) + np.log(2 * np.pi)))
            self.terms += [Term(latent.name, (), (at,), frozenset()) for at in own]
            return
        self.values[latent.name], log_jacobian = self._resolved(*standardised(rv, u, support))
        (logp,) = self._resolved(logp_or_nan(rv, self._inputs[latent.name], self._by_row))
        owners = np.reshape(own, (-1, shape[-1] if rv.owner.op.ndim_supp else 1)).tolist()
        block = pt.moveaxis(logp + log_jacobian, latent.axis, 0)
        self.blocks.append(block.reshape((-1, len(owners))) if len(owners) > 1 else block.ravel())
        self.terms += [Term(latent.name, (), tuple(some), parents | {latent.name}) for some in owners]

    def _add_factor(self, factor: ObservedFactor, open_columns: Collection[int], marginal: bool) -> None:
        (rv,), columns = rebuilt([factor.rv], self._resized), factor.source.columns
        parents, cells = self._parents(rv), self._graph.cells[factor.source]
        first, log_jacobian = len(self.coordinates), pt.constant(0.0)
        if opened := any(at in open_columns for at in columns):
            log_jacobian = self._open(factor, rv, parents)
        if factor.marginalises and marginal:
            logp = marginal_logp(rv, cells, pt.neq(self.state[:, columns], CellState.ABSENT.value), factor.cell_map)
        else:
            logp = logp_or_nan(rv, factor.cell_map.forward(cells).astype(rv.dtype), self._by_row)
            logp = factor.cell_map.with_jacobian(logp, cells)
        block = self._resolved(logp)[0] + log_jacobian
        self.blocks.append(block.ravel() if len(columns) == 1 else block)
        for some in [columns] if factor.joint else [(at,) for at in columns]:
            own = tuple(first + columns.index(at) for at in some) if opened else ()
            self.terms.append(Term(factor.name, some, own, parents | set(some)))

    def _open(self, factor: ObservedFactor, rv: Variable, parents: frozenset[str | int]) -> Variable:
        """Let coordinates stand for the factor's missing cells, and return their log Jacobian."""
        columns, first = factor.source.columns, len(self.coordinates)
        supports = [self._layout.columns[at].n_levels or support_of(rv) for at in columns]
        self.coordinates += [
            Coordinate(factor.name, place, support, None, at, parents)
            for place, (at, support) in enumerate(zip(columns, supports, strict=True))
        ]
        u = self.u[:, first : len(self.coordinates)] if factor.source.is_matrix else self.u[:, first]
        found = standardised_cells(rv, u) if factor.joint else standardised(rv, u, min(supports))
        if factor.cell_map is not BARE:
            found = unmapped(found, factor.cell_map, self._graph.cells[factor.source])
        value, log_jacobian = self._resolved(*found)
        is_open = pt.eq(self.state[:, columns if factor.source.is_matrix else columns[0]], CellState.OPEN.value)
        for place, at in enumerate(columns):
            own = (is_open[:, place], value[:, place]) if factor.source.is_matrix else (is_open, value)
            self._columns[at] = pt.switch(*own, self._columns[at])
        self._changed.update(columns)
        log_jacobian = pt.switch(is_open, log_jacobian, 0.0)
        return log_jacobian.sum(axis=1) if factor.joint else log_jacobian

    @property
    def _by_row(self) -> set[Variable]:
        return {self.y, *self._graph.cells.values(), *self._inputs.values()}

    def _parents(self, rv: Variable) -> frozenset[str | int]:
        found = value_ancestors([rv])
        columns = [at for source, cells in self._graph.cells.items() if cells in found for at in source.columns]
        return frozenset([*columns, *(name for name, value in self._inputs.items() if value in found)])

    def _resolved(self, *variables: Variable) -> list[Variable]:
        """With the row graph's cells and latent variables computed from this graph's inputs."""
        known = {self._inputs[name]: value for name, value in self.values.items()}
        for source, cells in self._graph.cells.items():
            if not source.is_matrix:
                known[cells] = self._columns[source.columns[0]].astype(source.dtype)
            elif self._changed.isdisjoint(source.columns):
                known[cells] = self.table[:, source.columns].astype(source.dtype)
            else:
                known[cells] = pt.stack([self._columns[at] for at in source.columns], axis=1).astype(source.dtype)
        return rebuilt(variables, known)

    @property
    def inputs(self) -> list[Variable]:
        return [*self.parameters.values(), self.y, self.table, self.state, self.u]

    @cached_property
    def quadratic(self) -> set[str]:
        """The variables whose log densities are at most quadratic in the coordinates."""
        found = zip(self._terms_by_name, degrees(self.blocks, self.u), strict=True)
        return {name for name, degree in found if degree <= 2}

    def weighted(self, weights: Variable) -> Variable:
        """Each row's sum of terms, given a (row or 1, term) matrix. A term of weight 0 may be undefined."""
        sums, start = [], 0
        for block, count in zip(self.blocks, self._terms_by_name.values(), strict=True):
            own = weights[:, start] if count == 1 else weights[:, start : start + count]
            kept = pt.switch(pt.eq(own, 0), 0.0, own * block)
            sums.append(kept if count == 1 else kept.sum(axis=1))
            start += count
        return sum(sums[1:], sums[0])

    def evaluate(
        self, point: Point, y: np.ndarray, values: np.ndarray, u: np.ndarray, state: np.ndarray | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each variable's (row, term) log densities, and each latent variable's value, without compiling."""
        state = np.full(values.shape[1], CellState.PRESENT, np.int8) if state is None else state
        states = np.tile(state, (self.state.type.shape[0] or len(values), 1))
        found = self._plain(*(point[name] for name in self.parameters), y[: self.y.type.shape[0]], values, states, u)
        terms = [block.reshape(len(block), -1) for block in found[: len(self.blocks)]]
        return dict(zip(self._terms_by_name, terms, strict=True)), dict(
            zip(self.values, found[len(self.blocks) :], strict=True)
        )

    def trial_coordinates(self, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Valid coordinates that differ between rows, and that each depend on their own row alone."""
        phase = np.arctan(values).sum(axis=1) + y
        u = np.sin(np.add.outer(phase, np.arange(len(self.coordinates))))
        for at, coordinate in enumerate(self.coordinates):
            if coordinate.support != CONTINUOUS:
                u[:, at] = np.floor(100 * np.abs(u[:, at])) % max(coordinate.support, 2)
        return u

    def matches(
        self, plain: "LatentGraph", point: Point, values: np.ndarray, effects: Sequence[LatentVariable]
    ) -> bool:
        """Whether it gives what the `plain` graph does, with a new group's effects in place of a level's."""
        n_levels = {effect.column: point[effect.name].shape[effect.axis] for effect in effects}
        # More rows than levels, so that anything else that has a value for each level fails.
        values = np.resize(values, (max([len(values), *n_levels.values()]) + 3, values.shape[1]))
        shared = [
            at for at, coordinate in enumerate(self.coordinates) if coordinate.group is None and coordinate.cell is None
        ]
        for label in {0, self._layout.n_labels - 1}:
            y = np.full(len(values), label)
            u = self.trial_coordinates(y, values + np.arange(len(values))[:, None])
            terms, latents = self.evaluate(point, y, values, u)
            for row in np.unique(np.linspace(0, len(values) - 1, _ROWS_COMPARED).astype(int)):
                cells, moved = values[[row]], {name: np.array(value) for name, value in point.items()}
                for effect in effects:
                    cells[0, effect.column] = level = (row + 1) % n_levels[effect.column]
                    np.moveaxis(moved[effect.name], effect.axis, 0)[level] = latents[effect.name].take(row, effect.axis)
                expected = plain.evaluate(moved, y[:1], cells, u[[row]][:, shared])[0]
                if not all(np.allclose(terms[name][row], own[0], equal_nan=True) for name, own in expected.items()):
                    return False
        return True

    @cached_property
    def _terms_by_name(self) -> Counter[str]:
        return Counter(term.name for term in self.terms)

    @cached_property
    def _plain(self) -> Callable[..., list[np.ndarray]]:
        return plain_function(self.inputs, [*self.blocks, *self.values.values()])
