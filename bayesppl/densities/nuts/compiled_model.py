"""A PyMC model as a function of one unconstrained vector, compiled once for all models of its structure."""

import math
import threading
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import carray
from pytensor.graph import vectorize_graph

from ...internals.compiled import Call, CompiledGraph, call_graph
from ...internals.nutpie import compiled_model_of
from ...internals.pymc import general_logp, starting_points, with_gradient
from ...internals.pytensor import Variable, rebuilt
from ...numerics import blocks, callback, kernel

#: The draws that are constrained at once, which bounds the memory of a Deterministic's intermediate arrays.
_BLOCK_DRAWS = 500


class CompiledModel:
    """The model is used up. For an optimiser, `terms` are the variables whose log densities count, with no Jacobian.

    The shared variables in `data` may be given other values at any time.
    """

    def __init__(
        self, model: pm.Model, terms: Sequence[Variable] | None = None, *, data: Sequence[Variable] = (), progress: bool
    ) -> None:
        self._data = data
        self._model = model
        self._terms = terms
        self._progress = progress
        self._start = starting_points(model, jittered=terms is None)
        self._starting = threading.Lock()
        self._shapes = [value.shape for value in self._start(0)]
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes])

    def start(self, seed: int) -> np.ndarray:
        with self._starting:
            return np.concatenate([np.ravel(value) for value in self._start(seed)], dtype=float)

    def split(self, points: np.ndarray) -> list[np.ndarray]:
        """The last axis, as a part for each free variable."""
        parts = zip(np.split(points, self._ends[:-1], axis=-1), self._shapes, strict=True)
        return [part.reshape((*points.shape[:-1], *shape)) for part, shape in parts]

    def log_density(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient. It is −inf where either cannot be computed."""
        gradient, call = np.empty(len(point)), self._call()
        return _evaluate(call.directory, np.ascontiguousarray(point), gradient), gradient

    def for_nutpie(self, starts: np.ndarray | None = None) -> Any:
        """Each chain starts at one of the (point, number) `starts`, or else at random. This must outlive the result."""
        start = self.start if starts is None else lambda seed: np.random.default_rng(seed).choice(starts)
        self._sampled = self._call()
        return compiled_model_of(_log_posterior, self._sampled.directory, int(self._ends[-1]), start)

    def constrained(self, points: np.ndarray, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """From (..., number) to these unobserved variables, or all of them, over the same leading axes."""
        model = self._model
        wanted = [one for one in model.unobserved_value_vars if one.name in (names or model.named_vars)]
        batches = [pt.tensor(shape=(None, *value.type.shape)) for value in model.value_vars]
        outputs = vectorize_graph(wanted, dict(zip(model.value_vars, batches, strict=True)))
        function = pytensor.function(batches, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
        flat = points.reshape(-1, points.shape[-1])
        found = []
        for block in (flat[part] for part in blocks(len(flat), _BLOCK_DRAWS)):
            with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
                pairs = zip(function(*self.split(block)), wanted, strict=True)
            # A Deterministic that no parameter enters has one value for all draws.
            found.append([np.broadcast_to(one, (len(block), *one.shape[one.ndim - rv.ndim :])) for one, rv in pairs])
        joined = zip(wanted, (np.concatenate(parts, dtype=float) for parts in zip(*found, strict=True)), strict=True)
        return {rv.name: values.reshape((*points.shape[:-1], *values.shape[1:])) for rv, values in joined}

    def _call(self) -> Call:
        return self._graph.given(*(variable.get_value() for variable in self._data))

    @cached_property
    def _graph(self) -> CompiledGraph:
        parameters, inputs = [pt.tensor(shape=shape) for shape in self._shapes], [one.type() for one in self._data]
        logp = general_logp(self._model, self._terms, jacobian=self._terms is None)
        replaced = dict(zip([*self._model.value_vars, *self._data], [*parameters, *inputs], strict=True))
        return CompiledGraph(parameters, inputs, rebuilt([logp], replaced)[0], with_gradient, progress=self._progress)


@kernel
def _evaluate(directory: np.ndarray, point: np.ndarray, gradient: np.ndarray) -> float:
    """Fill in the gradient and return the log density, which is −inf if either cannot be computed."""
    found = np.empty(len(point) + 1)
    try:
        call_graph(directory, point, found)
    except Exception:
        return -np.inf
    for at in range(len(point)):
        gradient[at] = found[at]
        if not np.isfinite(found[at]):
            return -np.inf
    return found[-1] if np.isfinite(found[-1]) else -np.inf


@callback("int64(uint64, CPointer(float64), CPointer(float64), CPointer(float64), CPointer(int64))")
def _log_posterior(size: int, point: Any, gradient: Any, log_density: Any, directory: Any) -> int:
    log_density[0] = _evaluate(carray(directory, (1, 1)), carray(point, size), carray(gradient, size))
    return 1 if log_density[0] == -np.inf else 0
