"""Evaluating graphs with NumPy, for jobs too small to repay compiling."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import FunctionGraph, node_rewriter
from pytensor.graph.rewriting.basic import in2out

from .tracing import Variable

MODE = "FAST_COMPILE"


def plain_function(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable[..., list[np.ndarray]]:
    with warnings.catch_warnings(action="ignore"):
        function = pytensor.function(list(inputs), list(outputs), mode=MODE, on_unused_input="ignore")

    def quietly(*arguments: Any) -> list[np.ndarray]:
        with np.errstate(all="ignore"):  # Both branches of a switch are evaluated.
            return function(*arguments)

    return quietly


def logp_or_nan(rv: Variable, value: Variable) -> Variable:
    """`pm.logp`, with NaN where a parameter is invalid. PyMC's −inf would pass for a row that the label rules out."""
    graph = FunctionGraph(
        outputs=[pm.logp(rv, value, warn_rvs=False)], clone=True, copy_inputs=False, copy_orphans=False
    )
    in2out(_nan_if_invalid).rewrite(graph)
    return graph.outputs[0]


@node_rewriter([CheckParameterValue])
def _nan_if_invalid(graph: FunctionGraph, node: Any) -> list[Variable]:
    value, *conditions = node.inputs
    return [pt.switch(pt.all(conditions), value, np.nan).astype(value.dtype)]
