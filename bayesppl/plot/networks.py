"""The structure of a Bayesian network."""

from graphlib import TopologicalSorter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from ..errors import UnsupportedError
from ..fitting import Fit, record_of
from ..wording import printed_width, short
from .style import GREY, INK, axes_or_new, colour, finish

_FONT_POINTS = 9.0

type Edges = list[tuple[str, str]]


def network(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """A network's columns, with an arrow from each parent to its child. The target is coloured.

    Parameters
    ----------
    fit : Fit
        One whose `details` has `edges`: `TAN`, `SPODE`, `BayesNet` or `read_bif`.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    UnsupportedError
        If the density has no edges. For `AODE`, only those that all its members share are drawn.
    """
    if "edges" not in record_of(fit).posterior.details():
        raise UnsupportedError("This fit's density is no single network. bp.TAN, bp.SPODE and bp.BayesNet are.")
    nodes, edges, note = _graph(fit)
    layers = _layers(nodes, edges)
    # A node with the room around it, in font sizes.
    node = np.array([max(printed_width(short(name, 20)) for name in nodes) + 1.5, 2.4])
    broad = max(map(len, layers))
    needs = {"down": node * [broad, len(layers) * 1.5], "right": (node + np.array([2.5, 0])) * [len(layers), broad]}
    if ax is None:
        need = min(needs.values(), key=lambda need: (need / [4, 3]).max())
        ax = axes_or_new(None, tuple(np.clip(need * _FONT_POINTS / 72 + 0.5, (5, 3.5), 24)))
    room = np.array(ax.get_position().size) * ax.figure.bbox.size * 72 / ax.figure.dpi
    way = max(needs, key=lambda way: (room / needs[way]).min())
    size = float(np.clip((room / needs[way]).min(), 4, _FONT_POINTS + 1))

    place, depth, boxes = {}, {}, {}
    for level, layer in enumerate(layers):
        for slot, name in enumerate(layer):
            along, across = (level + 0.5) / len(layers), (slot + 0.5) / len(layer)
            place[name], depth[name] = (across, 1 - along) if way == "down" else (along, 1 - across), level
            fill = np.array(to_rgba(colour(1))) * 0.5 + 0.5 if name == fit.target else "#eef3f8"
            box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": GREY, "linewidth": 0.7}
            boxes[name] = ax.text(
                *place[name], short(name, 20), ha="center", va="center", size=size, bbox=box, zorder=4
            )
    for parent, child in edges:
        arrow = {
            "arrowstyle": "-|>",
            "color": colour(6) if parent == fit.target else INK,
            "linewidth": 0.8,
            "patchA": boxes[parent].get_bbox_patch(),
            "patchB": boxes[child].get_bbox_patch(),
            # An arrow that skips a layer bends, so that it does not seem to start at a node on its way.
            "connectionstyle": f"arc3,rad={0.2 * (depth[child] - depth[parent] > 1)}",
        }
        ax.annotate("", place[child], place[parent], arrowprops=arrow, zorder=5)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_axis_off()
    return finish(ax, "", "", note=note)


def _graph(fit: Fit) -> tuple[list[str], Edges, str]:
    edges = [(str(parent), str(child)) for parent, child in fit.details["edges"]]
    between = [edge for edge in edges if fit.target not in edge]
    to_all = [(fit.target, name) for name in fit.features]
    if between and set(to_all) <= set(edges):  # An arrow from the target to each would hide the rest.
        return list(fit.features), between, f"{short(fit.target)} is also a parent of every feature"
    return [fit.target, *fit.features], edges, ""


def _layers(nodes: list[str], edges: Edges) -> list[list[str]]:
    """Every parent before its children, and each layer ordered so that few arrows cross."""
    parents: dict[str, list[str]] = {name: [] for name in nodes}
    children: dict[str, list[str]] = {name: [] for name in nodes}
    for parent, child in edges:
        parents[child].append(parent)
        children[parent].append(child)
    depth: dict[str, int] = {}
    order = list(TopologicalSorter(parents).static_order())
    for name in order:
        depth[name] = 1 + max((depth[parent] for parent in parents[name]), default=-1)
    for name in reversed(order):
        if len(children[name]) > len(parents[name]):
            depth[name] = min(depth[child] for child in children[name]) - 1
    layers = [[name for name in nodes if depth[name] == level] for level in sorted(set(depth.values()))]
    across = {name: (slot + 0.5) / len(layer) for layer in layers for slot, name in enumerate(layer)}
    for neighbours, sweep in [(parents, layers), (children, layers[::-1])] * 3 + [(parents, layers)]:
        for layer in sweep:
            layer.sort(key=lambda name: np.mean([across[other] for other in neighbours[name] or [name]]))
            across |= {name: (slot + 0.5) / len(layer) for slot, name in enumerate(layer)}
    return layers
