"""A network whose tables are known, as a BIF file gives them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ...data import Column, Layout, Rows, find_column, in_order
from ...errors import InputError, UnsupportedError
from ...storage import State
from ...wording import listed
from ..base import Density, Options, Posterior
from .bif_syntax import Node
from .coders import ConstantCoder, LevelCoder
from .coding import Coding
from .graphs import Graphs, normalised
from .network import Network

#: Published tables are rounded, as in 0.33, 0.33, 0.33.
_ROUNDING = 0.015


@dataclass(frozen=True)
class KnownNetwork(Density):
    name: ClassVar[str] = "known-network"
    _in_the_shell: ClassVar[bool] = False

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        raise UnsupportedError("Known tables have nothing to learn. Use bp.BayesNet with this network's edges.")

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        coding = Coding.restored(state["coding"])
        return Network(coding, Graphs.restored(state["graphs"], rows.layout, coding.sizes), state["tables"])


def known_network(nodes: Mapping[str, Node], target: str) -> Network:
    """The network, with one of its nodes as the label and all others as features."""
    target = find_column(pd.Index(list(nodes)), target, "node")
    features, labels = [name for name in nodes if name != target], in_order(nodes[target].levels)
    for name, node in nodes.items():
        if len(in_order(node.levels)) < len(node.levels):
            raise InputError(f"Two levels of {name!r} spell one value: {listed(node.levels)}. Rename one of them.")
    if not features or len(labels) < 2:
        raise InputError(f"A decision needs a target with two or more levels and another node; {target!r} lacks that.")
    layout = Layout(tuple(Column(name, nodes[name].levels, declared=True) for name in features), target, labels)
    coding = Coding(
        tuple(LevelCoder(column.n_levels) if column.n_levels > 1 else ConstantCoder(0) for column in layout.columns)
    )
    position = {name: at for at, name in enumerate([*features, target])}
    parents = [[position[parent] for parent in nodes[name].parents] for name in position]
    graphs = Graphs.of(layout, coding.sizes, parents, label_table=True)
    cells = np.empty(graphs.n_cells)
    for name, at in position.items():
        _require_probabilities(name, nodes)
        table, axes = nodes[name].table, [*parents[at], at]
        if graphs.label in axes:
            table = table.take([nodes[target].levels.index(label) for label in labels], axis=axes.index(graphs.label))
        graphs.table(cells, 0, at)[...] = table.transpose([axes.index(axis) for axis in graphs.axes(0, at)])
    return Network(coding, graphs, normalised(cells, graphs.distributions()))


def _require_probabilities(name: str, nodes: Mapping[str, Node]) -> None:
    node = nodes[name]
    sound = (np.abs(node.table.sum(axis=-1) - 1) <= _ROUNDING) & (node.table >= 0).all(axis=-1)
    if not sound.all():
        where = np.unravel_index(sound.argmin(), sound.shape)
        given = [f"{parent} = {nodes[parent].levels[at]}" for parent, at in zip(node.parents, where, strict=True)]
        raise InputError(
            f"The probabilities of {name!r}{' given ' if given else ''}{', '.join(given)} are "
            f"{listed(node.table[where])}; they must be at least 0 and sum to 1. Correct that line, or add it."
        )
