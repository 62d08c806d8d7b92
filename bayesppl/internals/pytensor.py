"""PyTensor's internals: the classes of its operations, its rewriter, and the Numba function inside a compiled one."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph import FunctionGraph, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors as ancestors
from pytensor.scalar import Add, Cast, Sub
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.sharedvar import TensorSharedVariable as TensorSharedVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

type Variable = Any


def _op(variable: Variable) -> Any:
    return variable.owner and variable.owner.op


def is_shape(variable: Variable) -> bool:
    """It depends on its input's shape, and not on the values."""
    return isinstance(_op(variable), Shape | Shape_i)


def is_recast(variable: Variable) -> bool:
    """It holds its first input's values, under another dtype or a stated shape."""
    return isinstance(_op(variable), SpecifyShape) or isinstance(getattr(_op(variable), "scalar_op", None), Cast)


def is_shift(variable: Variable) -> bool:
    """It is its inputs recast, reshaped, added or subtracted."""
    return isinstance(_op(variable), DimShuffle) or isinstance(
        getattr(_op(variable), "scalar_op", None), Add | Sub | Cast
    )


def is_shared_tensor(variable: Variable) -> bool:
    return isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType)


def index_arrays(variable: Variable) -> list[Variable]:
    """The arrays that it was indexed with, as in `a[y]`; none for any other variable."""
    return variable.owner.inputs[1:] if isinstance(_op(variable), AdvancedSubtensor) else []


def with_op_replaced(output: Variable, op: type, replacement: Callable[..., Variable]) -> Variable:
    """A copy of the graph, with `replacement(*inputs)` wherever that operation stood."""
    graph = FunctionGraph(outputs=[output], clone=True, copy_inputs=False, copy_orphans=False)
    in2out(node_rewriter([op])(lambda _, node: [replacement(*node.inputs)])).rewrite(graph)
    return graph.outputs[0]


def numba_function(inputs: Sequence[Variable], output: Variable) -> Any:
    """The bare Numba function, which returns a tuple. Its Python wrapper holds the GIL and cannot be shared.

    log(1 + z) is compiled as it is written, and not turned into the slower log1p.
    """
    mode = pytensor.compile.get_mode("NUMBA").excluding("local_log1p")
    return pytensor.function(list(inputs), output, mode=mode, on_unused_input="ignore").vm.jit_fn
