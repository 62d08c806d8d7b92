"""The columns that name groups, such as sites, and the effects that a new group would have."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...data import Rows
from ...errors import MissingCellError
from ...internals.pytensor import ancestors, is_product
from ...notices import Notice
from ...wording import listed
from .latent_graph import LatentGraph
from .refusals import why_not_integrable
from .row_graph import LatentVariable, Point, RowGraph
from .tracing import TracedModel, value_ancestors


@dataclass(frozen=True)
class UnpooledLevels(Notice):
    count: int

    def message(self) -> str:
        return (
            f"In {self.count:,} rows, column {listed(self.columns)} holds a level that training did not have. Its "
            "effects have a fixed prior, which the other levels did not inform, and they are integrated over that. "
            "Check the spelling, or give the effects a learned scale."
        )


@dataclass(frozen=True)
class UnnamedGroups(Notice):
    count: int

    def message(self) -> str:
        return f"Column {listed(self.columns)} is missing in {self.count:,} rows, so each is scored as a new group."


@dataclass(frozen=True)
class Population:
    """The distribution of one column's groups."""

    #: Parents before children.
    effects: tuple[LatentVariable, ...]
    #: Its spread or its centre is learned from the known groups.
    learned: bool = False
    #: Why the model gives no effects to a new group, if it does not.
    obstacle: str | None = None


class Groups:
    def __init__(self, traced: TracedModel, graph: RowGraph, plain: LatentGraph, probes: Rows, point: Point) -> None:
        """`plain` is the graph with no new group, and `probes` are a few complete rows."""
        self._traced, self._graph, self._plain, self._probes, self._point = traced, graph, plain, probes, point
        self._populations: dict[int, Population] = {}

    def population(self, column: int) -> Population:
        if column not in self._populations:
            effects = self._effects(column)
            self._populations[column] = Population(effects, self._is_learned(effects), self._obstacle(effects))
        return self._populations[column]

    def effects(self, columns: Collection[int]) -> list[LatentVariable]:
        """Those of a row that is new in all these columns, parents before children."""
        effects = [effect for column in columns for effect in self.population(column).effects]
        order = list(self._graph.parameters)
        if len({effect.name for effect in effects}) < len(effects):
            raise self.refusal(list(columns), "one of their effects runs over both")
        return sorted(effects, key=lambda effect: order.index(effect.name))

    def pooled_effects(self, column: int) -> list[str]:
        """Those of the column's effects that come from a learned population."""
        return [effect.name for effect in self.population(column).effects if self._is_learned((effect,))]

    def refusal(self, columns: list[int], why: str) -> MissingCellError:
        names = [self._traced.layout.names[at] for at in columns]
        return MissingCellError(
            f"Column {listed(names)} holds a level that training did not have, and the density cannot score a new "
            f"one, because {why}. Correct the cell, or draw each level's effect independently from one population, "
            "and read any trait of the level from a column:\n"
            f'    z = pm.Normal("z", 0, 1, dims="{names[0]}_level")\n'
            f'    effect = pm.HalfNormal("tau", 1) * z[x["{names[0]}"]] + slope * x["trait"]'
        )

    def _effects(self, column: int) -> tuple[LatentVariable, ...]:
        dims, effects = self._traced.model.named_vars_to_dims, []
        coordinate = f"{self._traced.layout.names[column]}_level"
        for name, parameter in self._graph.parameters.items():
            shape = parameter.type.shape
            named = [axis for axis, dim in enumerate(dims.get(name, ())) if dim == coordinate]
            for axis in named or [axis for axis in range(len(shape)) if self._runs_over(name, axis, column)]:
                rest = shape[:axis] + shape[axis + 1 :]
                effects.append(LatentVariable(name, self._graph.prior(name), parameter, axis, rest, column))
        return tuple(effects)

    def _runs_over(self, name: str, axis: int, column: int) -> bool:
        """Whether a change to one slice of a parameter reaches the rows of that level, and no others."""
        probes, size = self._probes, self._point[name].shape[axis]
        levels = np.unique([0, 1, *probes.values[:, column]]).astype(int)
        if size <= levels.max():
            return False
        values, y = np.tile(probes.values, (len(levels), 1)), np.tile(probes.y, len(levels))
        values[:, column] = levels.repeat(len(probes))
        u, reached = self._plain.trial_coordinates(y, values), []

        def terms(point: Point) -> np.ndarray:
            return np.hstack(list(self._plain.evaluate(point, y, values, u)[0].values()))

        with contextlib.suppress(IndexError):  # Level 0 or 1 may not exist.
            before = terms(self._point)
            for level in (0, 1):
                moved = np.array(self._point[name])
                np.moveaxis(moved, axis, 0)[level] = moved.take(1 - level, axis)
                same = np.isclose(terms({**self._point, name: moved}), before, rtol=1e-13, atol=0, equal_nan=True)
                reached.append(set(values[~same.all(axis=1), column]))
        return reached == [{0}, {1}]

    def _is_learned(self, effects: tuple[LatentVariable, ...]) -> bool:
        """Another parameter enters their prior, or scales them."""
        own = {effect.value for effect in effects}
        others = set(self._graph.parameters.values()) - own
        if others & value_ancestors(effect.rv for effect in effects):
            return True
        steps = ancestors([step.rv for step in self._graph.steps])
        products = [[value_ancestors([part]) for part in step.owner.inputs] for step in steps if is_product(step)]
        return any(
            any(own & part for part in parts) and any(others & part and not own & part for part in parts)
            for parts in products
        )

    def _obstacle(self, effects: tuple[LatentVariable, ...]) -> str | None:
        if not effects:
            return "no parameter has a value for each level"
        model, names = self._traced.model, {effect.name for effect in effects}
        others = [rv for rv in self._traced.parameters if rv.name not in names]
        behind = value_ancestors([*others, *model.potentials])
        for effect in effects:
            rv = model[effect.name]
            if effect.axis >= rv.ndim - rv.owner.op.ndim_supp or rv in behind or len(names) < len(effects):
                return f"the prior ties the levels of {effect.name!r} together"
            if why := why_not_integrable(rv, model):
                return f"{effect.name!r} cannot be integrated out: {why}"
        # Whatever goes wrong with another number of levels, the function depends on that number.
        with contextlib.suppress(Exception):
            graph = LatentGraph(self._graph, self._traced.layout, effects)
            if graph.matches(self._plain, self._point, self._probes.values, effects):
                return None
        return f"it treats the levels of {listed(sorted(names))} differently, or lets one depend on another"
