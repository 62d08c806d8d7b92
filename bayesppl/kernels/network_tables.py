"""Counting into, and sampling from, the tables of a discrete network.

`densities.networks.graphs.Graphs` describes the arrays. A code of −1 is a missing cell.
"""

import numpy as np

from .compiling import kernel


@kernel
def cells_of(
    codes: np.ndarray, y: np.ndarray, scope: np.ndarray, stride: np.ndarray, offset: np.ndarray, labelled: np.ndarray
) -> np.ndarray:
    """The cell that each row falls into, as (row, table); −1 where it lacks one of the table's nodes."""
    cells = np.empty((len(codes), len(offset)), np.int64)
    for row in range(len(codes)):
        for table in range(len(offset)):
            cell, complete = offset[table] + y[row] * labelled[table], True
            for place in range(scope.shape[1]):
                code = codes[row, scope[table, place]]
                cell += code * stride[table, place]
                complete &= code >= 0
            cells[row, table] = cell if complete else -1
    return cells


@kernel
def sample_forward(
    codes: np.ndarray,
    y: np.ndarray,
    graph_of_row: np.ndarray,
    uniform: np.ndarray,
    sizes: np.ndarray,
    scope: np.ndarray,
    stride: np.ndarray,
    offset: np.ndarray,
    labelled: np.ndarray,
    order: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill each missing code, parents first, by inverting its table at `uniform`."""
    for row in range(len(codes)):
        graph = graph_of_row[row]
        for at in range(order.shape[1]):
            node = order[graph, at]
            if codes[row, node] < 0:
                cell = offset[graph, node] + y[row] * labelled[graph, node]
                for place in range(1, scope.shape[2]):
                    cell += codes[row, scope[graph, node, place]] * stride[graph, node, place]
                level, mass = 0, tables[cell]
                while mass <= uniform[row, node] and level < sizes[node] - 1:
                    level += 1
                    mass += tables[cell + level * stride[graph, node, 0]]
                codes[row, node] = level


@kernel
def pair_information(
    columns: np.ndarray,
    y: np.ndarray,
    n_labels: int,
    sizes: np.ndarray,
    n_log_n: np.ndarray,
    one: int,
    information: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Between column `one` and each earlier one: rows · I(one; other | label), over the `rows` that have both."""
    for other in range(one):
        # Position 0 of each axis takes the missing cells, so that counting needs no branch.
        counts = np.zeros((n_labels, sizes[one] + 1, sizes[other] + 1), np.int64)
        for row in range(len(y)):
            counts[y[row], columns[one, row] + 1, columns[other, row] + 1] += 1
        total, seen = 0.0, 0
        for label in range(n_labels):
            in_label = 0
            for first in range(1, sizes[one] + 1):
                margin = 0
                for second in range(1, sizes[other] + 1):
                    total += n_log_n[counts[label, first, second]]
                    margin += counts[label, first, second]
                total -= n_log_n[margin]
                in_label += margin
            for second in range(1, sizes[other] + 1):
                margin = 0
                for first in range(1, sizes[one] + 1):
                    margin += counts[label, first, second]
                total -= n_log_n[margin]
            total += n_log_n[in_label]
            seen += in_label
        information[one, other] = information[other, one] = max(total, 0.0)
        rows[one, other] = rows[other, one] = seen
