"""Costly functions over whole arrays. PyTensor calls the C library for each entry, which takes most of a score."""

import math

import numpy as np

from ...numerics import kernel, lane_exp, lane_log, lane_log1p, vectorised_kernel


@vectorised_kernel
def array_exp(values: np.ndarray, out: np.ndarray) -> None:
    unusual = 0
    for at in range(len(values)):
        out[at] = lane_exp(min(values[at], 700.0))
        unusual += not abs(values[at]) < 700.0
    for at in range(len(values) if unusual else 0):
        if not abs(values[at]) < 700.0:
            out[at] = np.exp(values[at])


@vectorised_kernel
def array_log(values: np.ndarray, out: np.ndarray) -> None:
    unusual = 0
    for at in range(len(values)):
        out[at] = lane_log(values[at])
        unusual += not ((values[at] > 1e-300) & (values[at] < 1e300))
    for at in range(len(values) if unusual else 0):
        if not 1e-300 < values[at] < 1e300:
            out[at] = np.log(values[at])


@vectorised_kernel
def array_log1p(values: np.ndarray, out: np.ndarray) -> None:
    unusual = 0
    for at in range(len(values)):
        out[at] = lane_log1p(values[at])
        unusual += not ((values[at] >= 0) & (values[at] < 1e300))
    for at in range(len(values) if unusual else 0):
        if not 0 <= values[at] < 1e300:
            out[at] = np.log1p(values[at])


@kernel
def array_gammaln(values: np.ndarray, out: np.ndarray) -> None:
    """Mostly of a cell, which is the same at all of its row's nodes."""
    for at in range(len(values)):
        out[at] = out[at - 1] if at and values[at] == values[at - 1] else math.lgamma(values[at])


#: By the name of the operation that each stands in for.
QUICK_FUNCTIONS = {"exp": array_exp, "log": array_log, "log1p": array_log1p, "gammaln": array_gammaln}
