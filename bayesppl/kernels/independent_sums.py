"""Log densities that are sums over independent columns, skipping missing cells.

`cells` is (column, row), parameters are (component, column) and `out` is (component, row). A component is a label, or
a label under one draw. Rows go through in lanes of a fixed width, so that each meets the very same arithmetic.
"""

import numpy as np

from .compiling import kernel, vectorised_kernel
from .lanes import lane_log

LANES = 64
_LONGEST_PRODUCT = 32


def any_missing(cells: np.ndarray) -> bool:
    return bool(np.isnan(cells.max(initial=0.0)))


@vectorised_kernel
def _log1p(x: float) -> float:
    """log(1 + x) for x ≥ 0, to about 13 digits, in a form that vectorises."""
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    logarithm = lane_log(1 + x)
    return series if x < 2e-3 else logarithm if x < np.inf else x


@vectorised_kernel
def log1p_in_place(values: np.ndarray) -> None:
    for at in range(len(values)):
        values[at] = _log1p(values[at])


@vectorised_kernel
def load_lanes(cells: np.ndarray, start: int, lanes: np.ndarray) -> int:
    """Copy the rows from `start` into the flat (column, lane) buffer, and say how many there were."""
    width = min(LANES, cells.shape[1] - start)
    for column in range(len(cells)):
        source, target = cells[column, start:], lanes[column * LANES :]
        for lane in range(width):
            target[lane] = source[lane]
    return width


@vectorised_kernel
def quadratic_sums(
    cells: np.ndarray, mean: np.ndarray, weight: np.ndarray, constant: np.ndarray, out: np.ndarray
) -> None:
    """Σ constant + weight (x − mean)²."""
    lanes, total = np.zeros(len(cells) * LANES), np.empty(LANES)
    for start in range(0, cells.shape[1], LANES):
        width = load_lanes(cells, start, lanes)
        for component in range(len(mean)):
            total[:] = 0.0
            for column in range(len(cells)):
                m, w, c = mean[component, column], weight[component, column], constant[component, column]
                for lane in range(LANES):
                    step = lanes[np.uint64(column * LANES + lane)] - m
                    total[lane] += c + w * step * step if step == step else 0.0
            target = out[component, start:]
            for lane in range(width):
                target[lane] = total[lane]


@vectorised_kernel
def student_sums(
    cells: np.ndarray, mean: np.ndarray, weight: np.ndarray, constant: np.ndarray, power: np.ndarray, out: np.ndarray
) -> None:
    """Σ constant − power log(1 + weight (x − mean)²). Neighbouring columns of equal power share one logarithm."""
    lanes, total, excess = np.zeros(len(cells) * LANES), np.empty(LANES), np.zeros(LANES)
    for start in range(0, cells.shape[1], LANES):
        width = load_lanes(cells, start, lanes)
        for component in range(len(mean)):
            total[:] = 0.0
            first = 0
            for column in range(len(cells)):
                m, w, c = mean[component, column], weight[component, column], constant[component, column]
                for lane in range(LANES):
                    step = lanes[np.uint64(column * LANES + lane)] - m
                    term = w * step * step if step == step else 0.0
                    total[lane] += c if step == step else 0.0
                    excess[lane] += term + term * excess[lane]  # The product less one, which keeps small terms' digits.
                after, p = column + 1, power[component, column]
                if after < len(cells) and after - first < _LONGEST_PRODUCT and power[component, after] == p:
                    continue
                overflows = 0
                for lane in range(LANES):
                    logarithm = _log1p(excess[lane])
                    total[lane] -= p * logarithm if excess[lane] < np.inf else 0.0
                    overflows += not excess[lane] < np.inf
                for lane in range(width if overflows else 0):
                    for each in range(after if excess[lane] < np.inf else first, after):
                        step = lanes[each * LANES + lane] - mean[component, each]
                        if step == step:
                            total[lane] -= p * np.log1p(weight[component, each] * step * step)
                excess[:] = 0.0
                first = after
            target = out[component, start:]
            for lane in range(width):
                target[lane] = total[lane]


@kernel
def table_sums(places: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Add up the (component, place) table's entries at each row's (column, row) places."""
    for component in range(len(table)):
        entries, total = table[component], out[component]
        for column in range(len(places)):
            for row in range(places.shape[1]):
                total[row] += entries[places[column, row]]
