"""exp and log as plain arithmetic. A loop that calls the C library's cannot use the processor's vector lanes."""

import math

import numpy as np

from .compiling import vectorised_kernel

_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
#: The rows that go through a kernel side by side: a multiple of every processor's vector width.
LANES = 64


@vectorised_kernel
def lane_exp(x: float) -> float:
    """exp(x) for x ≤ 700, to about 14 digits; 0 below −700."""
    clipped = x if x > -700.0 else -700.0
    twos = np.floor(clipped * (1 / _LOG_2) + 0.5)
    rest = clipped - twos * _LOG_2
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    power = np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)
    return series * power if x > -700.0 else 0.0


@vectorised_kernel
def lane_log(x: float) -> float:
    """log(x) for a finite x above 1e-307, to about 15 digits."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (twos << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + np.float64(np.int32(twos)) * _LOG_2


@vectorised_kernel
def largest(values: np.ndarray) -> float:
    # With the sign folded, doubles sort as integers, and an integer maximum vectorises.
    bits, most = values.view(np.int64), np.int64(-(2**63))
    for i in range(len(bits)):
        most = max(most, bits[i] ^ ((bits[i] >> 63) & (2**63 - 1)))
    return np.int64(most ^ ((most >> 63) & (2**63 - 1))).view(np.float64)


@vectorised_kernel
def scale_by_largest(terms: np.ndarray) -> np.ndarray:
    """Replace each row of log terms by exp(term − the row's largest), and return the largest."""
    tops = np.empty(len(terms))
    for at in range(len(terms)):
        row = terms[at]
        tops[at] = largest(row)
        top = tops[at] if tops[at] > -np.inf else 0.0
        for i in range(len(row)):
            row[i] = lane_exp(row[i] - top)
    return tops


def any_missing(cells: np.ndarray) -> bool:
    return bool(np.isnan(cells.max(initial=0.0)))


@vectorised_kernel
def lane_log1p(x: float) -> float:
    """log(1 + x) for x ≥ 0, to about 13 digits, in a form that vectorises."""
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    logarithm = lane_log(1 + x)
    return series if x < 2e-3 else logarithm if x < np.inf else x


@vectorised_kernel
def log1p_in_place(values: np.ndarray) -> None:
    for at in range(len(values)):
        values[at] = lane_log1p(values[at])


@vectorised_kernel
def load_lanes(cells: np.ndarray, start: int, lanes: np.ndarray) -> int:
    """Copy the rows from `start` into the flat (column, lane) buffer, and say how many there were."""
    width = min(LANES, cells.shape[1] - start)
    for column in range(len(cells)):
        source, target = cells[column, start:], lanes[column * LANES :]
        for lane in range(width):
            target[lane] = source[lane]
    return width
