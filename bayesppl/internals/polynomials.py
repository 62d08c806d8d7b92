"""The degree of a PyTensor graph as a polynomial in one of its inputs."""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from .pytensor import Variable, axis_order, elementwise_name, is_product, is_recast, is_shape


def degrees(outputs: Sequence[Variable], variable: Variable) -> list[float]:
    """An upper bound for each output. It is infinite past any operation that is not known to keep a polynomial one."""
    found = defaultdict[Variable, float](float, {variable: 1.0})
    for node in toposort(outputs):
        given = [found[one] for one in node.inputs]
        found |= dict.fromkeys(node.outputs, _degree(node, given) if any(given) else 0.0)
    return [found[output] for output in outputs]


def _degree(node: Apply, given: list[float]) -> float:
    output = node.outputs[0]
    operation = elementwise_name(output) or type(getattr(node.op, "core_op", None)).__name__
    if is_shape(output):
        return 0.0
    if operation == "Second":  # Its first input gives only a shape.
        return given[1]
    if not getattr(output, "dtype", "").startswith("float"):
        return math.inf
    if operation in ("Add", "Sub", "Neg") or isinstance(node.op, Join | MakeVector):
        return max(given)
    if is_product(output):
        return sum(given)
    if operation == "Sqr" or (operation == "Pow" and _is_two(node.inputs[1])):
        return 2 * given[0]
    if operation in ("Switch", "SolveTriangular"):
        return math.inf if given[0] else max(given)
    rearranges = isinstance(node.op, DimShuffle | Reshape | Subtensor | AdvancedSubtensor | Alloc | Sum)
    if rearranges or is_recast(output) or operation == "TrueDiv":
        return math.inf if any(given[1:]) else given[0]
    return math.inf


def _is_two(exponent: Variable) -> bool:
    if axis_order(exponent):
        return _is_two(exponent.owner.inputs[0])
    return isinstance(exponent, Constant) and bool((exponent.data == 2).all())
