"""Simulating a network's nodes given the label."""

import math

import numpy as np

from ...errors import listed, require_memory
from ...kernels.network_tables import sample_forward
from .graphs import Graphs
from .inference import elimination_order

#: The nodes of a table's axes, in increasing order, and the table.
type Factor = tuple[list[int], np.ndarray]


def sample_codes(graphs: Graphs, tables: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row of codes for each label position in `y`, each from a graph chosen at random."""
    y = np.array(y, dtype=np.int64)
    codes = np.tile(np.where(graphs.sizes > 1, -1, 0).astype(np.int32), (len(y), 1))
    if graphs.has_label_table:
        _sample_ancestors(graphs, tables, codes, y, rng)
    arrays = graphs.sizes, graphs.scope, graphs.stride, graphs.offset, graphs.labelled, graphs.order
    sample_forward(codes, y, rng.integers(len(graphs), size=len(y)), rng.random(codes.shape), *arrays, tables)
    return codes


def _sample_ancestors(
    graphs: Graphs, tables: np.ndarray, codes: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> None:
    """The label is evidence about its ancestors. Sum them out one by one, then sample them in the reverse order."""
    order = elimination_order(graphs, 0, graphs.sizes > 1).tolist()
    sizes = [*graphs.sizes[:-1].tolist(), graphs.layout.n_labels]
    factors = [_factor(graphs, tables, node) for node in [*order, graphs.label]]
    conditionals = []
    for node in order:
        touching = [factor for factor in factors if node in factor[0]]
        factors = [factor for factor in factors if node not in factor[0]]
        axes = sorted({axis for scope, _ in touching for axis in scope})
        require_memory(
            2 * math.prod(sizes[axis] for axis in axes),
            f"Simulating {listed(graphs.names[axis] for axis in axes)} together",
            "Use a network with fewer edges above the target.",
        )
        joint = np.ones(())
        for scope, table in touching:
            joint = joint * table.reshape([sizes[axis] if axis in scope else 1 for axis in axes])
            joint /= joint.max()
        running = np.moveaxis(joint, axes.index(node), -1).cumsum(axis=-1)
        given = [axis for axis in axes if axis != node]
        factors.append((given, running[..., -1]))
        conditionals.append((node, given, running))
    for node, given, running in reversed(conditionals):
        mass = running[tuple(y if axis == graphs.label else codes[:, axis] for axis in given)]
        codes[:, node] = (mass[..., :-1] <= (rng.random(len(y)) * mass[..., -1])[:, None]).sum(axis=1)


def _factor(graphs: Graphs, tables: np.ndarray, node: int) -> Factor:
    axes = graphs.axes(0, node)
    return sorted(axes), graphs.table(tables, 0, node).transpose(np.argsort(axes))
