"""A PyMC model as a function of one unconstrained vector, compiled once for all models of its structure."""

import math
import threading
from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import carray
from pytensor.graph import vectorize_graph

from ..internals.compiled import CompiledGraph, call_graph
from ..internals.nutpie import compiled_model_of
from ..internals.pymc import general_logp, starting_points, with_gradient
from ..internals.pytensor import rebuilt
from ..numerics import blocks, callback, kernel

#: The draws that are constrained at once, which bounds the memory of a Deterministic's intermediate arrays.
_BLOCK_DRAWS = 500


class CompiledModel:
    def __init__(self, model: pm.Model, *, progress: bool) -> None:
        """The model is used up."""
        self._model = model
        self._start = starting_points(model)
        self._starting = threading.Lock()
        self._shapes = [value.shape for value in self._start(0)]
        self._ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        parameters = [pt.tensor(shape=shape) for shape in self._shapes]
        (logp,) = rebuilt([general_logp(model)], dict(zip(model.value_vars, parameters, strict=True)))
        self._call = CompiledGraph(parameters, [], logp, with_gradient, progress=progress).given()

    def for_nutpie(self) -> Any:
        return compiled_model_of(_log_posterior, self._call.directory, int(self._ends[-1]), self._first_point)

    def _first_point(self, seed: int) -> np.ndarray:
        with self._starting:
            return np.concatenate([np.ravel(value) for value in self._start(seed)], dtype=float)

    def constrained(self, points: np.ndarray, names: Collection[str] | None) -> dict[str, np.ndarray]:
        """From (chain, draw, number) to these unobserved variables, or all of them, over (chain, draw, ...)."""
        model = self._model
        wanted = [one for one in model.unobserved_value_vars if one.name in (names or model.named_vars)]
        batches = [pt.tensor(shape=(None, *value.type.shape)) for value in model.value_vars]
        outputs = vectorize_graph(wanted, dict(zip(model.value_vars, batches, strict=True)))
        function = pytensor.function(batches, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
        flat = points.reshape(-1, points.shape[2])
        found = []
        for block in (flat[part] for part in blocks(len(flat), _BLOCK_DRAWS)):
            parts = zip(np.split(block, self._ends[:-1], axis=1), self._shapes, strict=True)
            with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
                values = function(*(part.reshape(len(block), *shape) for part, shape in parts))
            # A Deterministic that no parameter enters has one value for all draws.
            pairs = zip(values, wanted, strict=True)
            found.append([np.broadcast_to(one, (len(block), *one.shape[one.ndim - rv.ndim :])) for one, rv in pairs])
        joined = (np.concatenate(parts, dtype=float) for parts in zip(*found, strict=True))
        return {rv.name: one.reshape(*points.shape[:2], *one.shape[1:]) for rv, one in zip(wanted, joined, strict=True)}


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
