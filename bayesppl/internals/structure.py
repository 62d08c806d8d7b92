"""A PyTensor graph split into its structure, which is worth compiling once, and the values that it holds."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.random.type import RandomType

from .pytensor import Variable, ancestors, elementwise_name, is_shared_tensor

#: PyTensor's rewrites look for these, as in log(1 + x), so they stay in the formula. That includes those for stability.
_LITERALS = (-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, np.inf)
#: So few integers, none larger than this, are taken for a shape or some positions, and others for data or its length.
_FEW = 8


@dataclass(frozen=True, eq=False)
class Structure:
    """Whatever does not depend on the inputs has been worked out, and each result is one more input."""

    output: Variable
    held: dict[Variable, np.ndarray]
    #: It names every operation, connection, type and literal, so graphs with equal keys compute the same function.
    key: Hashable

    @classmethod
    def of(cls, inputs: Sequence[Variable], output: Variable) -> Self:
        nodes = list(toposort([output], blockers=inputs))
        varying = _descendants(inputs, nodes)
        from_data = _descendants([one for one in ancestors([output], inputs) if is_shared_tensor(one)], nodes)
        fixed = [one for one in ancestors([output], inputs) if one not in varying and isinstance(one.type, TensorType)]
        kept = list(toposort([output], blockers=[*inputs, *fixed]))
        values = _evaluated({output, *(one for node in kept for one in node.inputs)}.intersection(fixed))

        held: dict[Variable, np.ndarray] = {}
        places: dict[Hashable, Variable] = {}
        new = {one: one for one in inputs}

        def holder(variable: Variable, dtype: str) -> Variable:
            value = np.asarray(values[variable], dtype, order="C")
            # Equal numbers in formulas, such as log 2π in each normal, share one input.
            place = (variable if variable in from_data or value.size > 1 else value.tobytes(), dtype, variable.type)
            if place not in places:
                shape = [1 if length == 1 else None for length in variable.type.shape]
                places[place] = pt.tensor(dtype=dtype, shape=shape)
                places[place].tag = copy(variable.tag)
                held[places[place]] = value
            return places[place]

        def operand(node: Apply, position: int) -> Variable:
            variable = node.inputs[position]
            if variable not in values:
                return new[variable] if variable in new else _as_constant(variable)
            if _is_literal(values[variable], node, position, variable in from_data):
                return variable.type.make_constant(values[variable])
            # A prior's 2 and its 2.5 have different dtypes, which are lost in a sum or a product of doubles.
            widened = elementwise_name(node.outputs[0]) and node.outputs[0].dtype == "float64"
            return holder(variable, "float64" if widened and variable.dtype != "bool" else variable.dtype)

        for node in kept:
            made = node.clone_with_new_inputs([operand(node, at) for at in range(len(node.inputs))], strict=False)
            for before, now in zip(node.outputs, made.outputs, strict=True):
                new[before] = _broadcasting_as(before, now)
                new[before].tag = copy(before.tag)
        output = holder(output, output.dtype) if output in values else new[output]
        return cls(output, held, _key([*inputs, *held], output))


def _broadcasting_as(before: Variable, now: Variable) -> Variable:
    """An axis broadcasts only if it is known to have length 1, which a shape that is now an input does not show."""
    if not isinstance(now.type, TensorType):
        return now
    lost = [axis for axis, length in enumerate(before.type.shape) if length == 1 and now.type.shape[axis] is None]
    return pt.specify_broadcastable(now, *lost) if lost else now


def _descendants(roots: Sequence[Variable], nodes: Sequence[Apply]) -> set[Variable]:
    found = set(roots)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _evaluated(variables: set[Variable]) -> dict[Variable, np.ndarray]:
    mode = pytensor.compile.get_mode("FAST_COMPILE").including("local_check_parameter_to_ninf_switch")
    computed = [one for one in variables if not isinstance(one, Constant)]
    values = {one: np.asarray(one.data) for one in variables if isinstance(one, Constant)}
    with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
        found = pytensor.function([], computed, mode=mode)()
    return values | dict(zip(computed, map(np.asarray, found), strict=True))


def _is_literal(value: np.ndarray, node: Apply, position: int, from_data: bool) -> bool:
    """Whether it stays in the structure. That is always right, but another value then means compiling again."""
    operation = elementwise_name(node.outputs[0])
    if from_data:
        # A check of the data or of a prior's constant, which all sound models pass.
        return not operation and value.dtype == bool and value.ndim == 0
    if not operation and value.dtype.kind in "iu":
        return value.size <= _FEW and bool((value <= _FEW).all())
    return value.size == 1 and (value.item() in _LITERALS or (operation, position) == ("Pow", 1))


def _as_constant(root: Variable) -> Variable:
    """A random variable that is there only for its shape is rewritten away, but its generator would stay an input."""
    return root if isinstance(root, Constant) else Constant(root.type, root.get_value())


def _key(inputs: Sequence[Variable], output: Variable) -> Hashable:
    numbers = {variable: at for at, variable in enumerate(inputs)}

    def name(variable: Variable) -> Any:
        if variable in numbers:
            return numbers[variable]
        if isinstance(variable.type, TensorType):
            return variable.type, variable.data.shape, variable.data.tobytes()
        return variable.type if isinstance(variable.type, RandomType) else variable.signature()

    steps = []
    for node in toposort([output], blockers=inputs):
        steps.append((node.op, tuple(map(name, node.inputs)), tuple(map(_kind, node.outputs))))
        numbers |= {one: len(numbers) + at for at, one in enumerate(node.outputs)}
    return tuple(map(_kind, inputs)), tuple(steps), name(output)


def _kind(variable: Variable) -> Hashable:
    """Its type, and what rewrites may assume of it: PyMC tags a Cholesky factor as triangular."""
    return variable.type, frozenset(name for name, value in vars(variable.tag).items() if value is True)
