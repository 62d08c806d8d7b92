"""Sums over each label's rows. `cells` is a C-ordered (column, row) block with NaN for missing."""

import numpy as np

from .compiling import kernel


def columns_first(values: np.ndarray) -> np.ndarray:
    """A (column, row) copy. Whatever the input's memory order, kernels then compile for one array type."""
    return np.array(values.T, order="C")


@kernel
def column_moments(cells: np.ndarray, y: np.ndarray, moments: np.ndarray) -> None:
    """Fill the zeroed (column, label, 4) array with the count, mean and centred sum of squares, and one scratch."""
    for column in range(len(cells)):
        sums = moments[column]
        for row in range(len(y)):
            cell, label = cells[column, row], np.uint64(y[row])
            if cell == cell:
                # Measuring from the label's first cell keeps the digits of a column far from zero.
                if sums[label, 0] == 0:
                    sums[label, 3] = cell
                step = cell - sums[label, 3]
                sums[label, 0] += 1
                sums[label, 1] += step
                sums[label, 2] += step * step
        for label in range(len(sums)):
            if sums[label, 0]:
                step = sums[label, 1] / sums[label, 0]
                sums[label, 2] -= step * sums[label, 1]
                sums[label, 1] = sums[label, 3] + step


@kernel
def any_between(cells: np.ndarray, lowest: np.ndarray, highest: np.ndarray, between: np.ndarray) -> None:
    """Mark the columns with a cell strictly between their extremes."""
    for column in range(len(cells)):
        for row in range(cells.shape[1]):
            if (lowest[column] < cells[column, row]) & (cells[column, row] < highest[column]):
                between[column] = True
                break


@kernel
def group_residuals(cells: np.ndarray, y: np.ndarray, means: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Subtract the (column, label) means and put each label's rows side by side, from its position in `starts`."""
    places, filled = np.empty(len(y), np.uint64), starts.copy()
    for row in range(len(y)):
        places[row] = filled[y[row]]
        filled[y[row]] += 1
    for column in range(len(cells)):
        for row in range(len(y)):
            out[column, places[row]] = cells[column, row] - means[column, np.uint64(y[row])]
