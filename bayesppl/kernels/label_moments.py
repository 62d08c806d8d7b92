"""Sums over each label's rows. `cells` is a C-ordered (column, row) block with NaN for missing."""

import numpy as np

from .compiling import kernel, vectorised_kernel


def columns_first(values: np.ndarray) -> np.ndarray:
    """A (column, row) copy. Whatever the input's memory order, kernels then compile for one array type."""
    return np.array(values.T, order="C")


def grouped(cells: np.ndarray, y: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells with each label's rows side by side, and the edges between the labels."""
    edges, out = np.append(0, np.bincount(y, minlength=n_labels).cumsum()), np.empty(cells.shape)
    _group(cells, y.astype(np.int64), edges, out)
    return out, edges


@kernel
def _group(cells: np.ndarray, y: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    order, filled = np.empty(len(y), np.uint32), edges.copy()
    for row in range(len(y)):
        order[filled[y[row]]] = row
        filled[y[row]] += 1
    for column in range(len(cells)):
        source, target = cells[column], out[column]
        for place in range(len(y)):
            target[place] = source[order[place]]


@vectorised_kernel
def column_moments(cells: np.ndarray, edges: np.ndarray, moments: np.ndarray) -> None:
    """Fill the zeroed (5, label, column) array with the count, the mean and the centred sums of powers 2 to 4."""
    for column in range(len(cells)):
        for label in range(len(edges) - 1):
            own = cells[column, edges[label] : edges[label + 1]]
            # Measuring from the label's first cell keeps the digits of a column far from zero.
            origin = np.nan
            for origin in own:
                if origin == origin:
                    break
            count = total = squares = cubes = fourths = 0.0
            for row in range(len(own)):
                step = own[row] - origin
                count += 1.0 if step == step else 0.0
                total += step if step == step else 0.0
            if count == 0:
                continue
            mean = origin + total / count
            for row in range(len(own)):
                step = own[row] - mean if own[row] == own[row] else 0.0
                squares += step * step
                cubes += step * step * step
                fourths += step * step * (step * step)
            for order, moment in enumerate((count, mean, squares, cubes, fourths)):
                moments[order, label, column] = moment


@kernel
def any_between(cells: np.ndarray, lowest: np.ndarray, highest: np.ndarray, between: np.ndarray) -> None:
    """Mark the columns with a cell strictly between their extremes."""
    for column in range(len(cells)):
        for row in range(cells.shape[1]):
            if (lowest[column] < cells[column, row]) & (cells[column, row] < highest[column]):
                between[column] = True
                break
