"""A Bayesian network over the features and the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from ..data.frames import find_column
from ..errors import InputError, listed, require_choice, warn
from .networks.coding import CodedRows
from .networks.family import NetworkFamily
from .networks.graphs import Graphs, parents_first
from .networks.search import SCORES, learn_parents


@dataclass(frozen=True, kw_only=True)
class BayesNet(NetworkFamily):
    """A discrete Bayesian network in which the target is one node, and may have parents.

    Parameters
    ----------
    edges : list of (parent, child), optional
        Column names, the target's among them. A feature in no edge has no influence. By default they are learned.
    score : {"bdeu", "bic"}
        What the search for edges maximises.
    smoothing : float
        The Dirichlet prior's count in every cell of every table; 1 is Laplace's correction.
    bins : int, optional
        Cut each numeric column into this many quantile bins. By default the labels choose the cuts.

    Examples
    --------
    >>> days = pd.DataFrame({"cloud": [True, True, True, False], "rain": [True, True, False, False]})
    >>> fit = bp.fit(bp.BayesNet(edges=[("cloud", "rain")]), days, "rain")
    >>> round(fit.predict({"cloud": True}).proba.sel(label=True).item(), 4)
    0.6
    """

    edges: Sequence[tuple[str, str]] | None = None
    score: str = "bdeu"

    name: ClassVar[str] = "bayes-net"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("score", self.score, list(SCORES))
        if self.edges is not None:
            edges = _pairs(self.edges)
            _require_no_cycle(edges)
            object.__setattr__(self, "edges", edges)

    @property
    def _learns_edges(self) -> bool:
        return self.edges is None

    def _graphs(self, rows: CodedRows) -> Graphs:
        parents = learn_parents(rows, self.score) if self.edges is None else _given_parents(self.edges, rows)
        return Graphs.of(rows.layout, rows.sizes, parents, label_table=bool(parents[-1]))


def _pairs(edges: Any) -> tuple[tuple[str, str], ...]:
    form = 'edges must be a list of (parent, child) pairs, such as [("smoker", "cancer")]'
    if isinstance(edges, str) or not isinstance(edges, Iterable):
        raise InputError(f"{form}, not {edges!r}.")
    pairs = []
    for edge in edges:
        if not pd.api.types.is_list_like(edge, allow_sets=False) or len(edge) != 2:
            raise InputError(f"{form}, but it holds {edge!r}.")
        parent, child = edge
        pairs.append((str(parent), str(child)))
    return tuple(dict.fromkeys(pairs))


def _require_no_cycle(edges: Iterable[tuple[str, str]]) -> None:
    parents: dict[str, list[str]] = {}
    for parent, child in edges:
        parents.setdefault(child, []).append(parent)
    parents_first(parents)


def _given_parents(edges: Sequence[tuple[str, str]], rows: CodedRows) -> list[list[int]]:
    """A column that never varies loses its edges."""
    names, target = pd.Index([*rows.layout.names, rows.layout.target]), rows.layout.target
    found = dict.fromkeys((find_column(names, one, "node"), find_column(names, other, "node")) for one, other in edges)
    _require_no_cycle(found)
    if not any(target in edge for edge in found):
        warn(f"No edge touches the target {target!r}, so every row gets the class prior. Add its edges.")
    varies = [*(rows.sizes > 1), True]
    parents: list[list[int]] = [[] for _ in names]
    starves, starved = rows.starves(), []
    for edge in found:
        parent, child = map(names.get_loc, edge)
        if varies[parent] and varies[child]:
            parents[child].append(parent)
            if starves[parent, child]:
                starved.append(edge)
    if starved:
        warn(
            f"In some label, the parent in {listed(starved)} is missing in most rows that have the child. The child's "
            "table counts only rows that have its parents, so it may be far off. Drop the edge, or give the missing "
            "cells a level of their own."
        )
    return parents
