"""Drawing rows from a declared density, each with fresh latent variables."""

import threading
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...internals.pymc import random_function
from ...internals.pytensor import Variable
from ...notices import ignoring_warnings
from .cell_maps import BARE
from .censoring import FlaggedCensoring
from .declaration import Declaration
from .row_graph import BUILDING, MODE, LatentVariable, Point

#: A budget of time. Where half of a distribution lies beyond the range of its map, one row in 10^15 outlasts it.
_MOST_ATTEMPTS = 50


class RandomFunction:
    """A random variable as a function of its inputs, with NumPy's samplers and no compiling."""

    def __init__(self, inputs: Sequence[Variable], rv: Variable, name: str) -> None:
        with ignoring_warnings():
            self._function, self._seed = random_function(inputs, rv, MODE)
        self._name = name

    def seed(self, rng: np.random.Generator) -> None:
        self._seed(int(rng.integers(2**62)))

    def __call__(self, *arguments: Any) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                return self._function(*arguments)
        except NotImplementedError:
            raise UnsupportedError(
                f"{self._name!r} has a log density but no way to draw from it, so the density cannot simulate rows. "
                "Give the CustomDist a dist= or random= function, or use held-out rows."
            ) from None


class RowSimulator:
    def __init__(self, declaration: Declaration) -> None:
        graph = self._graph = declaration.graph
        self._declaration, self._lock = declaration, threading.Lock()
        self._censoring = {
            factor.name: FlaggedCensoring(graph, factor, declaration.rows, declaration.trial_point())
            for factor in graph.factors
            if factor.flagged_bounds
        }
        self._functions, self._effects, inputs = [], dict[str, RandomFunction](), graph.inputs
        for step in graph.steps:
            rv = step.resized(step.rv, graph.n_rows) if isinstance(step, LatentVariable) else step.rv
            rv = self._censoring[step.name].rv if step.name in self._censoring else rv
            drawn = rv if isinstance(step, LatentVariable) else step.cell_map.inverse(rv)
            self._functions.append(RandomFunction(inputs, drawn, step.name))
            if isinstance(step, LatentVariable):
                inputs = [*inputs, step.value]

    def fill(
        self, values: np.ndarray, y: np.ndarray, groups: Iterable[tuple[Point, np.ndarray]], rng: np.random.Generator
    ) -> None:
        """Overwrite the observed columns of each group of rows under its parameters, parents before children.

        A row with a value that no cell has, such as a negative square root, is drawn again, and at last left empty.
        """
        observed = [at for factor in self._graph.factors for at in factor.source.columns]
        with self._lock:
            for function in self._functions:
                function.seed(rng)
            for point, rows in groups:
                left = rows
                for _ in range(_MOST_ATTEMPTS):
                    values[left], failed = self._drawn(values[left], y[left], point, rng)
                    if not len(left := left[failed]):
                        break
                values[np.ix_(left, observed)] = np.nan

    def _drawn(
        self, block: np.ndarray, y: np.ndarray, point: Point, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The block with new cells, and which of its rows failed to get some."""
        latents, failed = list[np.ndarray](), np.zeros(len(y), dtype=bool)
        for step, function in zip(self._graph.steps, self._functions, strict=True):
            drawn = function(*self._graph.arguments(point, y, block), *latents)
            if isinstance(step, LatentVariable):
                latents.append(drawn)
                continue
            columns, cells = list(step.source.columns), drawn.reshape(len(y), -1)
            if step.cell_map is not BARE:
                failed |= np.isnan(cells).any(axis=1)
                cells = np.where(np.isnan(cells), self._declaration.stand_ins[columns], cells)
            block[:, columns] = cells
            if step.name in self._censoring:
                self._censoring[step.name].censor(block, rng)
        return block, failed

    def with_new_groups(self, point: Point, columns: Collection[int], rng: np.random.Generator) -> Point:
        """The parameters, with the effects of every level of these columns drawn afresh from their population."""
        point = dict(point)
        for effect in self._declaration.groups.effects(columns) if columns else ():
            with BUILDING:
                if effect.name not in self._effects:
                    inputs = list(self._graph.parameters.values())
                    self._effects[effect.name] = RandomFunction(inputs, effect.rv, effect.name)
                self._effects[effect.name].seed(rng)
                point[effect.name] = self._effects[effect.name](*(point[name] for name in self._graph.parameters))
        return point
