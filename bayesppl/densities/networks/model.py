"""The conditional tables by name: as a PyMC model, as labelled draws, and sampled with NUTS.

A Dirichlet is a row of independent Beta breaks, and its multinomial counts a row of binomials. Written so, all tables
are one vector, which compiles once; a variable for each table would take many seconds apiece.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data import as_coordinate
from ...errors import require_memory
from ...internals.arviz import arviz_ready, tree_name
from ..base import Options
from ..nuts import sample_nuts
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
    names = [tree_name(name) for name in graphs.names]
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


def declare_tables(graphs: Graphs, counts: np.ndarray, smoothing: float) -> "pm.Model":
    """Each distribution is Dirichlet, and its counts, which are sufficient, multinomial.

    PyMC would truncate fractional counts, so their log likelihood Σ count · log p is a Potential.
    """
    import pymc as pm

    tables = list(named_tables(graphs, counts))
    with pm.Model(coords={dim: at.tolist() for table in tables for dim, at in table.coords.items()}) as model:
        for table in tables:
            dims, seen = tuple(table.coords), np.ascontiguousarray(table.values)
            p = pm.Dirichlet(table.name, np.full(seen.shape, float(smoothing)), dims=dims)
            if counts.dtype.kind == "f":
                pm.Potential(f"N{table.name[1:]}", _counted_log(seen, p))
            else:
                pm.Multinomial(f"N{table.name[1:]}", n=seen.sum(axis=-1), p=p, observed=seen, dims=dims)
    return model


def _counted_log(counts: np.ndarray, p: Any) -> Any:
    """Σ count · log p. Empty cells are left out, since their p may underflow to zero."""
    import pytensor.tensor as pt

    seen = np.nonzero(counts > 0)
    return (counts[seen] * pt.log(p[seen])).sum()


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


def sample_tables(graphs: Graphs, counts: np.ndarray, smoothing: float, options: Options) -> xr.DataTree:
    """The trace, with the tables under their names in the declared model."""
    import pymc as pm

    require_memory(4 * options.chains * options.draws * len(counts), "The draws", 'Use sampler="auto".')
    distributions = graphs.distributions()
    cell = np.argsort(distributions, kind="stable")  # Each distribution's levels, side by side.
    last = np.searchsorted(distributions[cell], distributions[cell], side="right") - 1
    levels_after, seen = last - np.arange(len(cell)), counts[cell]
    seen_after, broken = seen.cumsum()[last] - seen.cumsum(), levels_after > 0
    with pm.Model() as model:
        breaks = pm.Beta("breaks", float(smoothing), float(smoothing) * levels_after[broken])
        if counts.dtype.kind == "f":
            pm.Potential("counts", _counted_log(seen[broken], breaks) + _counted_log(seen_after[broken], 1 - breaks))
        else:
            pm.Binomial("counts", n=(seen + seen_after)[broken], p=breaks, observed=seen[broken])
    trace = sample_nuts(model, options)

    taken, left = np.ones((2, options.chains, options.draws, len(cell)))
    taken[..., broken] = trace["posterior"].dataset["breaks"].values
    for remaining in range(levels_after.max(), 0, -1):
        at = np.flatnonzero(levels_after == remaining)
        left[..., at + 1] = left[..., at] * (1 - taken[..., at])
    tables = as_dataset(graphs, (taken * left)[..., np.argsort(cell)])
    posterior = arviz_ready(tables.assign_coords(chain=range(options.chains), draw=range(options.draws)))
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": trace["sample_stats"].to_dataset()})
