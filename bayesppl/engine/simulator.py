"""Drawing rows from PyMC variables."""

import threading
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pymc.pytensorf import compile as compile_with_updates
from pymc.pytensorf import find_rng_nodes, reseed_rngs

from ..errors import UnsupportedError
from .plain_functions import MODE
from .row_graph import Point, RowGraph
from .tracing import Variable


class RandomFunction:
    """A random variable as a function of its inputs, with NumPy's samplers and no compiling."""

    def __init__(self, inputs: Sequence[Variable], rv: Variable, name: str) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._function = compile_with_updates(list(inputs), rv, mode=MODE, on_unused_input="ignore")
        self._generators, self._name = find_rng_nodes([rv]), name

    def seed(self, rng: np.random.Generator) -> None:
        reseed_rngs(self._generators, int(rng.integers(2**62)))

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
    def __init__(self, graph: RowGraph) -> None:
        self._graph, self._lock = graph, threading.Lock()
        self._functions = [RandomFunction(graph.inputs, factor.rv, factor.name) for factor in graph.factors]

    def fill(
        self, values: np.ndarray, y: np.ndarray, groups: Iterable[tuple[Point, np.ndarray]], rng: np.random.Generator
    ) -> None:
        """Overwrite the observed columns of each group of rows under its parameters, parents before children."""
        with self._lock:
            for function in self._functions:
                function.seed(rng)
            for point, rows in groups:
                block = values[rows]
                for factor, function in zip(self._graph.factors, self._functions, strict=True):
                    drawn = function(*self._graph.arguments(point, y[rows], block))
                    block[:, list(factor.source.columns)] = drawn.reshape(len(rows), -1)
                values[rows] = block
