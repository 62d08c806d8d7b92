"""A column of one label as a histogram, in the real rows and in each replicate, for the report's pictures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .replicates import Replicated

_BINS = 20


class ReplicateBins(NamedTuple):
    column: str
    label: Any
    edges: np.ndarray
    #: As (table, bin): the real rows, and then each replicate.
    shares: np.ndarray
    #: The names of the bins, if they are levels.
    levels: Sequence[Any] | None


def binned(column: Replicated, label: int) -> ReplicateBins:
    cells, weight = column.recorded[:, column.y == label], column.weight[column.y == label]
    names = None
    if column.column.levels is not None:
        shown = np.sort(column.levels[:_BINS])
        names = [column.column.levels[int(level)] for level in shown]
        cells = np.where(np.isin(cells, shown), shown.searchsorted(cells), -1)
        edges = np.arange(len(shown) + 1) - 0.5
    else:
        ends = np.append(np.quantile(cells[0], [0.005, 0.995]), np.quantile(cells, [0.01, 0.99]))
        edges = np.linspace(ends.min(), ends.max() + (np.ptp(ends) == 0), _BINS + 1)
        if column.step:
            width = column.step * np.ceil((edges[1] - edges[0]) / column.step)
            edges = np.arange(cells[cells >= edges[0]].min() - column.step / 2, edges[-1] + width, width)
    shares = np.array([np.histogram(table, edges, weights=weight)[0] for table in cells])
    return ReplicateBins(column.column.name, column.sample.labels[label], edges, shares / weight.sum(), names)
