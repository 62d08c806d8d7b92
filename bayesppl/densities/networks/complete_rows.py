"""The probability of complete rows under many draws, which is a plain product of one cell from each table."""

import numpy as np

from ...numerics import fused_kernel, lane_log
from .graphs import Graphs, cells_of

#: Every factor is at most 1, so a product that ends above this never lost a digit on its way.
_LEAST_PRODUCT = 1e-290


def put_log_joint(
    graphs: Graphs, tables: np.ndarray, slots: np.ndarray, codes: np.ndarray, start: int, out: np.ndarray
) -> np.ndarray:
    """Put `log_joint` into the (row, label, draw) `out`, from the draw `start`.

    Returns a mask of the rows that are still to do: those with a missing cell, or too improbable for a plain product.
    """
    cells, labels = np.empty((len(codes), *graphs.offset.shape), np.int64), np.zeros(len(codes), np.int64)
    for at in range(len(graphs)):
        cells[:, at] = cells_of(
            codes, labels, graphs.scope[at], graphs.stride[at], graphs.offset[at], graphs.labelled[at]
        )
    left = (codes < 0).any(axis=1)
    _put_products(slots[cells] if len(slots) else cells, graphs.labelled, tables, left, start, out)
    return left


@fused_kernel
def _put_products(
    cells: np.ndarray, labelled: np.ndarray, tables: np.ndarray, left: np.ndarray, start: int, out: np.ndarray
) -> None:
    """`cells` is over (row, graph, table), for the first label."""
    n_rows, n_graphs, n_tables = cells.shape
    width = tables.shape[1]
    product, total = np.empty(width), np.empty(width)
    for label in range(out.shape[1]):  # One label's cells are few enough to stay in the cache.
        for row in range(n_rows):
            if left[row]:
                continue
            for graph in range(n_graphs):
                own, step = cells[row, graph], labelled[graph]
                for lane in range(width):
                    product[lane] = 1 / n_graphs
                for at in range(0, n_tables - 3, 4):
                    a, b = tables[own[at] + label * step[at]], tables[own[at + 1] + label * step[at + 1]]
                    c, d = tables[own[at + 2] + label * step[at + 2]], tables[own[at + 3] + label * step[at + 3]]
                    for lane in range(width):
                        product[lane] *= (a[lane] * b[lane]) * (c[lane] * d[lane])
                for at in range(n_tables - n_tables % 4, n_tables):
                    a = tables[own[at] + label * step[at]]
                    for lane in range(width):
                        product[lane] *= a[lane]
                for lane in range(width):
                    total[lane] = total[lane] + product[lane] if graph else product[lane]
            target, too_small = out[row, label, start:], 0
            for lane in range(width):
                target[lane] = lane_log(total[lane])
                too_small += total[lane] < _LEAST_PRODUCT
            left[row] = too_small > 0
