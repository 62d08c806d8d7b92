"""PyTensor graphs as machine code, compiled once for each structure and called by address.

Every graph has the same signature, so the loops that call one, and nutpie's, are compiled once for all models.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import cgutils, types
from numba.extending import intrinsic
from pytensor.compile.aliasing import add_supervisor_to_fgraph
from pytensor.graph import Constant, FunctionGraph
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    cache_key_for_constant,
    numba_funcify_ensure_cache,
    numba_njit,
    numba_typify,
)

from ..notices import ignoring_warnings
from ..progress import announce
from .pytensor import Variable
from .structure import Structure

#: The addresses of the parameters, of the directory and of the result, and the result's length.
_SIGNATURE = types.void(types.int64, types.int64, types.int64, types.int64)
#: From a graph's output and its parameters to all that is returned, and the mode that rewrites it.
type Recipe = Callable[[Variable, Sequence[Variable]], tuple[list[Variable], Any]]

_compiling = threading.Lock()
_functions: dict[Hashable, Any] = {}
_operations: dict[str, Any] = {}


@dataclass(frozen=True, eq=False)
class Call:
    """A compiled graph with all that it reads but the parameters. It must outlive every use of its directory."""

    #: One row for the code's address, and then one for each array: its address and its shape.
    directory: np.ndarray
    #: What those addresses belong to.
    owners: Any


class CompiledGraph:
    """A function of `parameters`, which are doubles of known shapes that lie side by side, and of other `inputs`."""

    def __init__(
        self,
        parameters: Sequence[Variable],
        inputs: Sequence[Variable],
        output: Variable,
        recipe: Recipe,
        *,
        progress: bool = False,
    ) -> None:
        with _compiling, ignoring_warnings():  # The compilers' own warnings are nothing that a user can act on.
            structure = Structure.of([*parameters, *inputs], output)
            self._inputs = [*inputs, *structure.held]
            key = recipe, len(parameters), structure.key
            self._function = _functions.get(key)
            if self._function is None:
                announce(
                    "Compiling the model. Other rows, seeds and constants will not need this again.", show=progress
                )
                outputs, mode = recipe(structure.output, parameters)
                self._function, identified = _compiled(parameters, self._inputs, outputs, mode)
                if identified:
                    _functions[key] = self._function
        (code,) = self._function.overloads.values()
        self._held = list(structure.held.values())
        self._directory = np.zeros((1 + len(self._inputs), _directory_width(self._inputs)), np.int64)
        self._directory[0, 0] = code.library.get_pointer_to_function(code.fndesc.llvm_func_name)
        _enter(self._held, self._inputs[len(inputs) :], self._directory[1 + len(inputs) :])

    def given(self, *values: np.ndarray) -> Call:
        """The values of the `inputs`. One that is contiguous and of the right type is not copied."""
        inputs = self._inputs[: len(self._inputs) - len(self._held)]
        arrays = [np.asarray(value, variable.dtype, order="C") for value, variable in zip(values, inputs, strict=True)]
        directory = self._directory.copy()
        _enter(arrays, inputs, directory[1:])
        return Call(directory, (self, arrays))


def _enter(arrays: Sequence[np.ndarray], variables: Sequence[Variable], rows: np.ndarray) -> None:
    for array, variable, row in zip(arrays, variables, rows, strict=False):
        # The compiled code trusts the declared shape, and would read past the end of a smaller array.
        for declared, length in zip(variable.type.shape, array.shape, strict=True):
            assert declared in (None, length)
        row[: 1 + array.ndim] = array.ctypes.data, *array.shape


def _directory_width(inputs: Sequence[Variable]) -> int:
    return 1 + max((variable.ndim for variable in inputs), default=0)


def _compiled(
    parameters: Sequence[Variable], inputs: Sequence[Variable], outputs: list[Variable], mode: Any
) -> tuple[Any, bool]:
    """The Numba function, and whether PyTensor can identify each of its operations, so that it may be kept."""
    graph = FunctionGraph([*parameters, *inputs], [pt.cast(output, "float64") for output in outputs], clone=True)
    add_supervisor_to_fgraph(graph, [pytensor.In(variable) for variable in graph.inputs], accept_inplace=True)
    mode.optimizer.rewrite(graph)

    names = {variable: f"v{at}" for at, variable in enumerate(graph.inputs)}
    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "pointer": _pointer, "put": _put}
    lines = _views(graph.inputs[: len(parameters)], graph.inputs[len(parameters) :])
    keys: list[str | None] = []

    def name(variable: Variable) -> str:
        if variable not in names:
            names[variable] = f"v{len(names)}"
            if isinstance(variable, Constant):
                scope[names[variable]] = numba_typify(variable.data, variable=variable)
                keys.append(cache_key_for_constant(variable.data))
        return names[variable]

    for at, node in enumerate(graph.toposort()):
        function, key = numba_funcify_ensure_cache(node.op, node=node)
        # PyTensor's key tells operations apart only together with the types of their operands.
        operands = [(one.type, isinstance(one, Constant)) for one in [*node.inputs, *node.outputs]]
        key = key and f"{key} {operands}"
        scope[f"op{at}"] = _operations.setdefault(key, function) if key else function
        keys.append(key)
        lines.append(f"{', '.join(map(name, node.outputs))} = op{at}({', '.join(map(name, node.inputs))})")
    lines += [f"result = put(result, np.asarray({name(output)}))" for output in graph.outputs]
    lines += ["if len(result): raise ValueError('The result has another length than the rows.')"]

    source = "\n    ".join(["def graph(theta, address, out, size):", *lines])
    identified = None not in keys
    digest = hashlib.sha256(
        Path(__file__).read_bytes() + repr((source, keys, pytensor.config.numba__fastmath)).encode()
    )
    plain = compile_numba_function_src(source, "graph", scope, cache_key=digest.hexdigest() if identified else None)
    return numba_njit(_SIGNATURE, cache=identified and pytensor.config.numba__cache)(plain), identified


def _views(parameters: Sequence[Variable], inputs: Sequence[Variable]) -> list[str]:
    """The lines of source that see arrays at the addresses."""
    lines = [
        f"directory = carray(pointer(address), ({1 + len(inputs)}, {_directory_width(inputs)}), np.int64)",
        "result = carray(pointer(out), size, np.float64)",
    ]
    offset = 0
    for at, parameter in enumerate(parameters):
        lines.append(f"v{at} = carray(pointer(theta + {8 * offset}), {parameter.type.shape}, np.float64)")
        offset += math.prod(parameter.type.shape)
    for row, variable in enumerate(inputs, start=1):
        shape = "".join(f"{size or f'directory[{row}, {axis}]'}, " for axis, size in enumerate(variable.type.shape, 1))
        dtype = "np.bool_" if variable.dtype == "bool" else f"np.{variable.dtype}"
        lines.append(f"v{len(parameters) + row - 1} = carray(pointer(directory[{row}, 0]), ({shape}), {dtype})")
    return lines


@numba_njit
def _put(result: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Write the values at the start of the result, and return the rest of it."""
    flat = np.ascontiguousarray(values).reshape(-1)  # Numba's `flat` misreads a view that has no axes.
    if len(flat) > len(result):
        raise ValueError("The result has another length than the rows.")
    for at in range(len(flat)):
        result[at] = flat[at]
    return result[len(flat) :]


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), lower


@intrinsic
def call_graph(_: Any, directory: Any, theta: Any, result: Any) -> Any:
    """In a kernel, run a `Call`'s graph on the parameters `theta`. The arrays are contiguous. Exceptions pass on."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        directory, theta, result = (context.make_array(kind)(context, builder, value) for kind, value in pairs)
        kind = context.call_conv.get_function_type(types.void, _SIGNATURE.args)
        function = builder.inttoptr(builder.load(directory.data), kind.as_pointer())
        passed = [builder.ptrtoint(array.data, cgutils.intp_t) for array in (theta, directory, result)]
        status, _ = context.call_conv.call_function(
            builder, function, types.void, _SIGNATURE.args, [*passed, result.nitems]
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return (
        (types.void(directory, theta, result), lower)
        if all(one.layout == "C" for one in (directory, theta, result))
        else None
    )
