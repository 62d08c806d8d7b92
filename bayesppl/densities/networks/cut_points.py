"""Where to cut a numeric column. Only the order of its values matters, so its units never do.

A cut is the position of a distinct value: it falls between that value and the next.
"""

import numpy as np
from scipy.special import xlogy

_MOST_CANDIDATES = 4096
_MOST_HALVINGS = 5
#: With this many rows for each label, a column that the labels do not cut gets four bins instead of two.
_AMPLE_ROWS = 100


def quantile_cuts(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """The cuts nearest to equal shares, given how many rows hold each distinct value. Ties are never split."""
    if len(counts) <= n_bins:
        return np.arange(len(counts) - 1)
    below = np.cumsum(counts)[:-1]
    wanted = counts.sum() * np.arange(1, n_bins) / n_bins
    return np.unique(np.searchsorted((below[:-1] + below[1:]) / 2, wanted))


def supervised_cuts(counts: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Fayyad and Irani's cuts by minimum description length, given the labels in the order of the values.

    That test finds none on a small table, or in a column that matters only together with another. Such a column is
    cut at its quantiles, so that it is not thrown away.
    """
    candidates = quantile_cuts(counts, _MOST_CANDIDATES)
    n_labels = int(y.max()) + 1
    piece = np.repeat(np.searchsorted(candidates, np.arange(len(counts))), counts)
    table = np.bincount(piece * n_labels + y, minlength=(len(candidates) + 1) * n_labels).reshape(-1, n_labels)
    if accepted := _halve(table, _MOST_HALVINGS):
        return candidates[accepted]
    return quantile_cuts(counts, 4 if len(y) >= _AMPLE_ROWS * np.count_nonzero(table.sum(axis=0)) else 2)


def _halve(table: np.ndarray, depth: int) -> list[int]:
    if len(table) < 2 or depth == 0:
        return []
    whole, below = table.sum(axis=0), table.cumsum(axis=0)[:-1]
    at = int(np.argmin(np.round(_code_length(below) + _code_length(whole - below), 9)))
    parts = np.stack([whole, below[at], whole - below[at]])
    lengths, labels, sign = _code_length(parts), np.count_nonzero(parts, axis=1), np.array([1, -1, -1])
    # log(3^k − 2), without overflow.
    choices = labels[0] * np.log(3) + np.log1p(-2 * 3.0 ** -labels[0])
    price = np.log(whole.sum() - 1) + choices - sign @ (labels * lengths / parts.sum(axis=1))
    if sign @ lengths <= price + 1e-9:
        return []
    above = _halve(table[at + 1 :], depth - 1)
    return [*_halve(table[: at + 1], depth - 1), at, *(at + 1 + cut for cut in above)]


def _code_length(counts: np.ndarray) -> np.ndarray:
    """Rows times the entropy of their labels, in nats."""
    rows = counts.sum(axis=-1)
    return xlogy(rows, rows) - xlogy(counts, counts).sum(axis=-1)
