"""Directed graphs over a table's columns and its label, and where their conditional tables lie in one flat array."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np

from ...data import Layout
from ...errors import InputError, require_memory
from ...numerics import blocks, kernel
from ...storage import State
from ...wording import listed

#: The least positive entry of a table. Elimination takes it as the base of its exponents.
TINY = 2.0**-256
#: Counting and normalising hold about this many numbers for each cell.
_COPIES = 8
#: Rows × tables that are counted at a time, to bound memory.
_BLOCK_CELLS = 1_000_000


def parents_first[T: Hashable](parents: Mapping[T, Iterable[T]]) -> list[T]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " → ".join(repr(node) for node in error.args[1])
        raise InputError(f"The edges form a cycle: {cycle}. Remove or reverse one of them.") from None


class Graphs:
    """One graph, or several over the same nodes whose densities are averaged.

    Node j is column j, and the last node is the label. A column's table has the axes (parents..., itself), followed by
    the label if that is a parent. The label's own table, where it has one, has the axes (parents..., label). So the
    label is always the last axis, and the kernels take it whole; to them the label's node has one level, and pads.

    Attributes
    ----------
    scope, stride : (graph, table, place)
        The table's own node, then its parents other than the label; and the cells that one level of each spans.
    offset, labelled : (graph, table)
        The table's first cell, and whether it has the label's axis.
    order : (graph, table)
        The tables, parents first.
    """

    def __init__(self, layout: Layout, sizes: np.ndarray, parents: np.ndarray, order: np.ndarray) -> None:
        """`parents` is (graph, table, place), padded with −1. `sizes` are the columns' alone."""
        self.layout, self.parents, self.order = layout, parents, np.ascontiguousarray(order)
        self.label = label = len(sizes)
        self.sizes = np.append(sizes, 1)
        own = np.broadcast_to(np.arange(parents.shape[1]), parents.shape[:2])
        self.labelled = (parents == label).any(axis=2) | (own == label)
        others = np.sort(np.where(parents < 0, label, parents), axis=2)
        others = others[..., : (others < label).sum(axis=2).max()]
        self.scope = np.ascontiguousarray(np.concatenate([own[..., None], others], axis=2))
        innermost = np.where(self.labelled, layout.n_labels, 1)[..., None]
        with np.errstate(over="ignore"):
            spans = np.cumprod(np.concatenate([innermost, self.sizes[self.scope]], axis=2), axis=2, dtype=float)
        self._require_room(spans[..., -1])
        self.stride, self.cells = spans[..., :-1].astype(np.int64), spans[..., -1].astype(np.int64)
        self.offset = np.cumsum(self.cells).reshape(self.cells.shape) - self.cells
        self.n_cells = int(self.cells.sum())

    @classmethod
    def of(cls, layout: Layout, sizes: np.ndarray, parents: Sequence[Sequence[int]], *, label_table: bool) -> Self:
        """One graph from each node's parents. Without `label_table`, the label is a root whose shares lie elsewhere."""
        n_tables = len(sizes) + label_table
        padded = np.full((1, n_tables, max(map(len, parents))), -1)
        for node in range(n_tables):
            padded[0, node, : len(parents[node])] = parents[node]
        order = [node for node in parents_first(dict(enumerate(parents))) if node < n_tables]
        return cls(layout, sizes, padded, np.array([order]))

    @classmethod
    def of_trees(cls, layout: Layout, sizes: np.ndarray, parent: np.ndarray, order: np.ndarray) -> Self:
        """Graphs in which each column that varies has the label and at most one other `parent` (graph, column)."""
        both = np.stack([np.full_like(parent, len(sizes)), parent], axis=2)
        return cls(layout, sizes, np.where(sizes[:, None] > 1, both, -1), order)

    def __len__(self) -> int:
        return len(self.scope)

    @property
    def has_label_table(self) -> bool:
        return self.scope.shape[1] > self.label

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.layout.names, self.layout.target)

    def edges(self) -> list[tuple[str, str]]:
        """The (parent, child) pairs that every graph has."""
        names, common = self.names, (self.parents == self.parents[0]).all(axis=0) & (self.parents[0] >= 0)
        return [(names[self.parents[0, node, place]], names[node]) for node, place in np.argwhere(common)]

    def axes(self, graph: int, node: int) -> list[int]:
        """The node behind each axis of a table."""
        columns = [int(other) for other in self.scope[graph, node, ::-1] if other != self.label]
        return columns + [self.label] * bool(self.labelled[graph, node])

    def table(self, cells: np.ndarray, graph: int, node: int) -> np.ndarray:
        """A view of one table, given all cells along the last axis."""
        shape = [self.layout.n_labels if axis == self.label else self.sizes[axis] for axis in self.axes(graph, node)]
        start = self.offset[graph, node]
        return cells[..., start : start + self.cells[graph, node]].reshape(*cells.shape[:-1], *shape)

    def distributions(self) -> np.ndarray:
        """For each cell, the first cell of the distribution that it belongs to."""
        of_label = self.scope[..., 0] == self.label
        levels = np.where(of_label, self.layout.n_labels, self.sizes[self.scope[..., 0]])
        step = np.where(of_label, 1, self.stride[..., 0])
        levels, step, start = (np.repeat(each, self.cells.ravel()) for each in (levels, step, self.offset))
        cell = np.arange(self.n_cells)
        return cell - (cell - start) // step % levels * step

    def row_cells(self, graph: int, codes: np.ndarray, y: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Block by block, the cell that each row falls into, as (row, table); −1 where it lacks one of the nodes."""
        arrays = self.scope[graph], self.stride[graph], self.offset[graph], self.labelled[graph]
        for rows in blocks(len(y), _BLOCK_CELLS // len(self.sizes)):
            yield rows, cells_of(codes[rows], y[rows], *arrays)

    def count(self, codes: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """A row adds its weight to every table whose nodes it has. The counts are integers if all are whole."""
        counts = np.zeros(self.n_cells + 1, np.int64 if weights is None else float)  # The extra cell takes the −1s.
        for graph in range(len(self)):
            for rows, cells in self.row_cells(graph, codes, y):
                np.add.at(counts, cells.ravel(), 1 if weights is None else weights[rows].repeat(cells.shape[1]))
        counts = counts[:-1]
        return counts if weights is None or (counts % 1).any() else counts.astype(np.int64)

    def state(self) -> State:
        return {"parents": self.parents, "order": self.order}

    @classmethod
    def restored(cls, state: State, layout: Layout, sizes: np.ndarray) -> Self:
        return cls(layout, sizes, state["parents"], state["order"])

    def _require_room(self, cells: np.ndarray) -> None:
        graph, node = np.unravel_index(cells.argmax(), cells.shape)
        parents = [self.names[parent] for parent in self.parents[graph, node] if parent >= 0]
        require_memory(
            _COPIES * cells.sum(),
            f"The tables have {cells.sum():,.0f} cells, the largest {cells.max():,.0f} for {self.names[node]!r} given "
            f"{listed(parents)}. They",
            "Use fewer parents, levels, bins or columns, or bp.NaiveBayes.",
        )


def normalised(weights: np.ndarray, distributions: np.ndarray) -> np.ndarray:
    """Cells as probabilities. A distribution without weight, such as one whose parents never occurred, is uniform."""
    weights = np.where(np.bincount(distributions, weights)[distributions] > 0, weights, 1.0)
    shares = weights / np.bincount(distributions, weights)[distributions]
    return np.where(shares > 0, np.maximum(shares, TINY), 0.0)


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
