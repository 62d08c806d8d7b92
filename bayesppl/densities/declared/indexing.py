"""Indices that a density computes. Compiled code checks none, and NumPy lets a negative one wrap round."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from ...data import Layout
from ...errors import IndexOutOfRangeError
from ...internals.pytensor import Variable, indexed_axes, rebuilt
from ...wording import listed
from .row_graph import Point, RowGraph, plain_function
from .tracing import value_ancestors

#: The entries to which a negative index is sent in turn, to see whether it matters.
_REDIRECTIONS = range(-8, 8)


def with_guarded_indices(outputs: Sequence[Variable], unknowns: Collection[Variable]) -> list[Variable]:
    """Where an index depends on `unknowns`, it cannot be checked beforehand. Out of range, it then fetches NaN."""

    def guard(output: Variable, inputs: list[Variable]) -> list[Variable]:
        for place, axis in indexed_axes(output).items():
            array, index = inputs[0], inputs[place]
            if not value_ancestors([index]).isdisjoint(unknowns):
                size = array.shape[axis]
                if array.dtype.startswith("float"):
                    edge = pt.full_like(array[(slice(None),) * axis + (slice(1),)], np.nan)
                    inputs[0] = pt.concatenate([array, edge], axis=axis)
                    inputs[place] = pt.switch((index < 0) | (index >= size), size, index)
                else:
                    inputs[place] = pt.clip(index, 0, size - 1)
        return inputs

    return rebuilt(outputs, {}, guard)


class IndexBounds:
    """Checks the indices that a row's cells decide."""

    def __init__(self, graph: RowGraph, layout: Layout) -> None:
        self._graph, self._layout = graph, layout
        #: For each such index, the columns that it is computed from.
        self.columns: list[list[int]] = []
        self._outputs: list[Variable] = []
        self._redirection = pt.lscalar()
        latents = {latent.value: self._blank(latent.value, latent.axis) for latent in graph.latents}
        terms = [*(factor.logp for factor in graph.factors), *(latent.rv for latent in graph.latents)]
        self._redirected = rebuilt(terms, latents, self._record)

    def _blank(self, value: Variable, axis: int) -> Variable:
        shape = [self._graph.n_rows if at == axis else size for at, size in enumerate(value.type.shape)]
        return pt.zeros(shape, value.dtype)

    def _record(self, output: Variable, inputs: list[Variable]) -> list[Variable]:
        for place, axis in indexed_axes(output).items():
            found, index, size = value_ancestors([output.owner.inputs[place]]), inputs[place], inputs[0].shape[axis]
            columns = [at for source, cells in self._graph.cells.items() if cells in found for at in source.columns]
            if columns and found.isdisjoint(latent.value for latent in self._graph.latents):
                self.columns.append(columns)
                self._outputs += [index, size]
            if columns:
                inputs[place] = pt.switch((index < 0) | (index >= size), self._redirection % size, index)
        return inputs

    def check(self, point: Point, values: np.ndarray, y: np.ndarray | None = None) -> None:
        """`values` have no missing cell. Without `y`, the rows are checked under every label."""
        if not self.columns or not len(values):
            return
        for labels in [y] if y is not None else (np.full(len(values), at) for at in range(self._layout.n_labels)):
            found = self._indices(*self._graph.arguments(point, labels, values), 0)
            for columns, index, size in zip(self.columns, found[::2], found[1::2], strict=True):
                if not ((index < 0) | (index >= size)).any():
                    continue
                axis = index.shape.index(len(values)) if len(values) in index.shape else None
                by_row = index.reshape(1, -1) if axis is None else np.moveaxis(index, axis, 0).reshape(len(values), -1)
                bad = ((by_row < -size) | (by_row >= size)).any(axis=1)
                if len(wrapping := np.flatnonzero((by_row < 0).any(axis=1) & ~bad)):
                    bad[wrapping] = self._matters(point, labels[wrapping], values[wrapping])
                if bad.any():
                    raise self._error(int(bad.argmax()), columns, values, by_row[bad.argmax()], int(size))

    def _matters(self, point: Point, y: np.ndarray, values: np.ndarray) -> np.ndarray:
        """In `switch(k > 0, b[k - 1], 0)` the index −1 is harmless, because what it fetches is thrown away."""
        if self._graph.latents:
            return np.ones(len(y), dtype=bool)
        arguments = self._graph.arguments(point, y, values)
        totals = np.array([np.column_stack(self._terms(*arguments, entry)).sum(axis=1) for entry in _REDIRECTIONS])
        return ~np.isfinite(totals).all(axis=0) | (totals != totals[0]).any(axis=0)

    def _error(
        self, row: int, columns: list[int], values: np.ndarray, index: np.ndarray, size: int
    ) -> IndexOutOfRangeError:
        cells = self._layout.decode(values[[row]]).iloc[:, columns]
        return IndexOutOfRangeError(
            row,
            f"The density indexes with column {listed(cells.columns)}, which at {{row}} holds "
            f"{listed(cells[name].iloc[0] for name in cells)}. That gives the index "
            f"{index[(index < 0) | (index >= size)][0]}, outside 0 to {size - 1}. Correct the cell, or keep the index "
            f"in range: pm.math.clip(index, 0, {size - 1}). For categories, make the column a pandas Categorical and "
            f'size the array with dims="{cells.columns[0]}_level".',
        )

    @cached_property
    def _indices(self) -> Callable[..., list[np.ndarray]]:
        return plain_function([*self._graph.inputs, self._redirection], self._outputs)

    @cached_property
    def _terms(self) -> Callable[..., list[np.ndarray]]:
        return plain_function([*self._graph.inputs, self._redirection], self._redirected)
