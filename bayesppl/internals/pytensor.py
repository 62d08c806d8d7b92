"""PyTensor's internals: the classes of its operations, its rewriter, and the Numba function inside a compiled one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, FunctionGraph, Op, node_rewriter
from pytensor.graph.basic import equal_computations
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors as ancestors
from pytensor.graph.traversal import toposort
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.scalar import Mul
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.sharedvar import TensorSharedVariable as TensorSharedVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

type Variable = Any

#: Among PyTensor's rewrites: after those for numerical stability, and before operations are fused into loops.
_BEFORE_FUSION = 48.0


def _op(variable: Variable) -> Any:
    return variable.owner and variable.owner.op


def is_shape(variable: Variable) -> bool:
    """It depends on its input's shape, and not on the values."""
    return isinstance(_op(variable), Shape | Shape_i)


def is_recast(variable: Variable) -> bool:
    """It holds its first input's values, under another dtype, a stated shape or a name."""
    return isinstance(_op(variable), SpecifyShape | ViewOp) or elementwise_name(variable) == "Cast"


def recasts(variable: Variable) -> list[Variable]:
    """The variable, what it is a recast of, and so on: the last is none."""
    return [variable, *recasts(variable.owner.inputs[0])] if is_recast(variable) else [variable]


def elementwise_name(variable: Variable) -> str:
    """Such as "Log" or "Add", if it is computed entry by entry from inputs of its own number of axes; else empty."""
    return type(variable.owner.op.scalar_op).__name__ if isinstance(_op(variable), Elemwise) else ""


def axis_order(variable: Variable) -> tuple[Any, ...]:
    """If it only rearranges its input's axes, the input's axis behind each of its own, or "x" for a new one."""
    return tuple(variable.owner.op.new_order) if isinstance(_op(variable), DimShuffle) else ()


def joined_axis(variable: Variable) -> int | None:
    """The axis along which it concatenates its inputs, if it does."""
    if not isinstance(_op(variable), Join):
        return None
    op, inputs = variable.owner.op, variable.owner.inputs
    # Older releases hold the axis as a first input.
    return int(op.axis if inputs[0].ndim else constant_value(inputs[0])) % variable.ndim


def is_row_sum(variable: Variable) -> bool:
    """It adds up each row of a matrix."""
    return isinstance(_op(variable), Sum) and variable.ndim == 1 and variable.owner.op.axis == (1,)


def constant_value(variable: Variable) -> np.ndarray:
    return np.asarray(variable.eval(mode="FAST_COMPILE"))


def frozen_constants(outputs: Sequence[Variable], cuts: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """The shared tensors above the `cuts`, such as coordinate lengths and `pm.Data`, as constants."""
    return {
        variable: pt.constant(variable.get_value())
        for variable in ancestors(outputs, blockers=list(cuts))
        if is_shared_tensor(variable) and variable not in cuts
    }


def is_shared_tensor(variable: Variable) -> bool:
    return isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType)


def is_product(variable: Variable) -> bool:
    """It is its inputs multiplied, entry by entry or as matrices."""
    op = _op(variable)
    return isinstance(getattr(op, "scalar_op", None), Mul) or isinstance(getattr(op, "core_op", op), Dot)


def indexed_axes(variable: Variable) -> dict[int, int]:
    """For `a[i, :, j]`, the axis of `a` that each array of integers indexes, by its place in `owner.inputs`."""
    if not isinstance(_op(variable), AdvancedSubtensor):
        return {}
    axes, axis = {}, 0
    for entry in variable.owner.op.idx_list:
        index = variable.owner.inputs[entry + 1] if isinstance(entry, int) else None
        if index is not None and index.dtype != "bool":
            axes[entry + 1] = axis
        axis += index.ndim if index is not None and index.dtype == "bool" else 1
    return axes


def conjuncts(condition: Variable) -> list[Variable]:
    """The arrays `a` and `b` behind `all([all(a), all(b)])`."""
    if isinstance(_op(condition), MakeVector | ScalarFromTensor) or (
        isinstance(_op(condition), All) and condition.ndim == 0
    ):
        return [part for inner in condition.owner.inputs for part in conjuncts(inner)]
    return [condition]


def rebuilt(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    amend: Callable[[Variable, list[Variable]], list[Variable]] | None = None,
) -> list[Variable]:
    """The graphs with these variables replaced, even by ones of another length, which `graph_replace` would refuse.

    `amend(old output, new inputs)` may change the inputs of each operation.
    """
    new = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        inputs = inputs if amend is None else amend(node.outputs[-1], inputs)
        if any(now is not before for now, before in zip(inputs, node.inputs, strict=True)):
            made = node.clone_with_new_inputs(inputs, strict=False).outputs
            for before, now in zip(node.outputs, made, strict=True):
                new.setdefault(before, now)
    return [new.get(output, output) for output in outputs]


def with_op_replaced(output: Variable, op: type, replacement: Callable[..., Variable]) -> Variable:
    """A copy of the graph, with `replacement(*inputs)` wherever that operation stood."""
    graph = FunctionGraph(outputs=[output], clone=True, copy_inputs=False, copy_orphans=False)
    in2out(node_rewriter([op])(lambda _, node: [replacement(*node.inputs)]), failure_callback=None).rewrite(graph)
    return graph.outputs[0]


class _ArrayKernel(Op):
    """An entry-by-entry operation that a Numba kernel does from one flat array into another."""

    __props__ = ("kernel",)

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def make_node(self, values: Variable) -> Apply:
        return Apply(self, [values], [values.type()])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.empty(inputs[0].shape)
        self.kernel(inputs[0].flatten(), outputs[0][0].reshape(-1))


@register_funcify_and_cache_key(_ArrayKernel)
def _compiled_array_kernel(op: _ArrayKernel, **_: Any) -> tuple[Any, str]:
    kernel = op.kernel

    @numba_njit
    def apply(values: np.ndarray) -> np.ndarray:
        out = np.empty(values.shape)
        kernel(np.ascontiguousarray(values).reshape(-1), out.reshape(-1))
        return out

    return apply, kernel.py_func.__qualname__  # It holds a hash of the kernel's code.


def scoring_mode(kernels: Mapping[str, Any]) -> Any:
    """log(1 + z) is compiled as it is written, and not turned into the slower log1p. `kernels` stand in for the
    operations that they are named after, on arrays whose length is not fixed.
    """

    @node_rewriter([Elemwise])
    def use_kernel(_: Any, node: Apply) -> list[Variable] | None:
        kernel, values = kernels.get(getattr(node.op.scalar_op, "name", "")), node.inputs[0]
        suits = kernel is not None and values.dtype == "float64" and None in values.type.shape
        return [_ArrayKernel(kernel)(values)] if suits else None

    return pytensor.compile.get_mode("NUMBA").excluding("local_log1p").register((in2out(use_kernel), _BEFORE_FUSION))


def surely_same(first: Sequence[Variable], second: Sequence[Variable]) -> bool:
    """Whether two graphs have the same operations and values. Some equal operations do not say that they are."""
    ours, theirs = ([one for one in ancestors(own) if isinstance(one, SharedVariable)] for own in (first, second))
    if len(first) != len(second) or len(ours) != len(theirs):
        return False
    tensors = ((one, other) for one, other in zip(ours, theirs, strict=True) if is_shared_tensor(one))
    same_values = all(np.array_equal(one.get_value(), other.get_value()) for one, other in tensors)
    return same_values and equal_computations(list(first), list(second), ours, theirs)
