"""The conditional tables by name: as a PyMC model, and as labelled draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ...data.labels import as_coordinate
from .graphs import Graphs

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class NamedTable:
    name: str
    #: The parents' dimensions, then the node's own.
    coords: dict[str, np.ndarray]
    #: A view of the cells, with its last axes in the order of `coords`.
    values: np.ndarray


def named_tables(graphs: Graphs, cells: np.ndarray) -> Iterator[NamedTable]:
    """The table of each node that varies. `cells` holds them all along its last axis."""
    # A DataTree takes "/" for a path.
    names = [name.replace("/", "∕") for name in graphs.names]
    dims = [*(f"{name}_level" for name in names[:-1]), "label"]
    levels = [
        as_coordinate(column.levels) if column.levels and size > 1 else np.arange(size)
        for column, size in zip(graphs.layout.columns, graphs.sizes, strict=False)
    ] + [as_coordinate(graphs.layout.labels)]
    for graph, node in np.ndindex(graphs.offset.shape):
        if len(levels[node]) > 1:
            axes = graphs.axes(graph, node)
            values = np.moveaxis(graphs.table(cells, graph, node), axes.index(node) - len(axes), -1)
            axes = [*(axis for axis in axes if axis != node), node]
            root = graphs.order[graph, 0]  # Among several graphs, it tells a node's tables apart.
            given = f"|{names[root]}" if len(graphs) > 1 and root != node else ""
            yield NamedTable(f"P({names[node]}{given})", {dims[axis]: levels[axis] for axis in axes}, values)


def declare(graphs: Graphs, counts: np.ndarray, smoothing: float) -> "pm.Model":
    """Each distribution is Dirichlet, and its counts, which are sufficient, multinomial."""
    import pymc as pm

    tables = list(named_tables(graphs, counts))
    with pm.Model(coords={dim: at.tolist() for table in tables for dim, at in table.coords.items()}) as model:
        for table in tables:
            dims, seen = tuple(table.coords), np.ascontiguousarray(table.values)
            p = pm.Dirichlet(table.name, np.full(seen.shape, float(smoothing)), dims=dims)
            pm.Multinomial(f"N{table.name[1:]}", n=seen.sum(axis=-1), p=p, observed=seen, dims=dims)
    return model


def as_dataset(graphs: Graphs, cells: np.ndarray) -> xr.Dataset:
    """Name draws that are given as (chain, draw, cell)."""
    tables = list(named_tables(graphs, cells))
    return xr.Dataset(
        {table.name: (("chain", "draw", *table.coords), table.values) for table in tables},
        {dim: at for table in tables for dim, at in table.coords.items()},
    )


def cells_of_trace(graphs: Graphs, trace: xr.DataTree) -> np.ndarray:
    """NUTS draws as (draw, cell)."""
    posterior = trace["posterior"]
    cells = np.ones((posterior.sizes["chain"] * posterior.sizes["draw"], graphs.n_cells))
    for table in named_tables(graphs, cells):
        table.values[...] = posterior.dataset[table.name].values.reshape(table.values.shape)
    return cells
