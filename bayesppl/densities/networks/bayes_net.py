"""A Bayesian network over the features and the target, with given edges or those of a tabu search."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from ...data import find_column
from ...errors import InputError, require_choice
from ...notices import Notice, notify
from ...wording import listed
from ..scaling import weights_at
from .coding import CodedRows
from .families import NetworkFamily
from .graphs import Graphs, parents_first

#: Budgets of time and memory for the search: its columns, a node's parents, and the cells of one table.
_MOST_COLUMNS = 500
_MOST_PARENTS = 5
_MOST_CELLS = 1_000_000
#: BDeu's imaginary sample size.
_PRIOR_ROWS = 1.0
#: How many moves in a row may fail to improve on the best graph, and how many are barred from being undone.
_PATIENCE, _MEMORY = 50, 10
#: Differences below this many nats are rounding. Equivalent graphs differ by no more.
_TIE = 1e-6


@dataclass(frozen=True)
class StarvedEdges(Notice):
    edges: tuple[tuple[str, str], ...]

    def message(self) -> str:
        return (
            f"In some label, the parent in {listed(self.edges)} is missing in most rows that have the child. The "
            "child's table counts only rows that have its parents, so it may be far off. Drop the edge, or give the "
            "missing cells a level of their own."
        )


@dataclass(frozen=True)
class TargetWithoutEdges(Notice):
    def message(self) -> str:
        return f"No edge touches the target {listed(self.columns)}, so every row gets the class prior. Add its edges."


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

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if an edge names an unknown column.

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
        notify(TargetWithoutEdges(columns=(target,)))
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
        notify(StarvedEdges(tuple(starved), columns=tuple(dict.fromkeys(itertools.chain(*starved)))))
    return parents


def _bdeu(counts: np.ndarray, n_configurations: int) -> float:
    """The log marginal likelihood of (parent configuration, level) counts. Empty configurations may be left out."""
    each = _PRIOR_ROWS / n_configurations
    cell, seen = each / counts.shape[1], counts[counts > 0]
    return (gammaln(each) - gammaln(each + counts.sum(axis=1))).sum() + (gammaln(cell + seen) - gammaln(cell)).sum()


def _bic(counts: np.ndarray, n_configurations: int) -> float:
    rows = counts.sum(axis=1)
    penalty = math.log(max(rows.sum(), 2)) / 2 * n_configurations * (counts.shape[1] - 1)
    return xlogy(counts, counts).sum() - xlogy(rows, rows).sum() - penalty


SCORES = {"bdeu": _bdeu, "bic": _bic}


class _FamilyScores:
    def __init__(self, rows: CodedRows, score: str) -> None:
        self.sizes = [*rows.sizes.tolist(), rows.layout.n_labels]
        self._columns = np.vstack([rows.codes[:, :-1].T, rows.y]).astype(np.int32, order="C")
        self._incomplete = (self._columns < 0).any(axis=1).tolist()
        self._weights = rows.weights
        self._score = SCORES[score]
        self.of = cache(self._compute)

    def _compute(self, node: int, parents: frozenset[int]) -> float:
        """What the parents add to the node's score on the rows that have them all.

        Measuring against no parents on the same rows keeps a parent from winning merely by being often missing.
        """
        n_configurations = math.prod(self.sizes[parent] for parent in parents)
        if not parents:
            return 0.0
        if len(parents) > _MOST_PARENTS or n_configurations * self.sizes[node] > _MOST_CELLS:
            return -math.inf
        family = [*sorted(parents), node]
        cell, weights = self._columns[family[0]], self._weights
        for member in family[1:]:
            cell = cell * self.sizes[member] + self._columns[member]
        if incomplete := [member for member in family if self._incomplete[member]]:
            complete = (self._columns[incomplete] >= 0).all(axis=0)
            cell, weights = cell[complete], weights_at(weights, complete)
        counts = np.bincount(cell, weights, n_configurations * self.sizes[node]).reshape(n_configurations, -1)
        counts = counts[counts.any(axis=1)]
        return self._score(counts, n_configurations) - self._score(counts.sum(axis=0, keepdims=True), 1)


def learn_parents(rows: CodedRows, score: str) -> list[list[int]]:
    """Each node's parents, the label's last. From no edges, a move adds, removes or reverses one."""
    if len(rows.varying) > _MOST_COLUMNS:
        raise InputError(
            f"Learning the edges among {len(rows.varying):,} columns is over the limit of {_MOST_COLUMNS}. "
            "Give the edges, choose fewer features, or use bp.TAN."
        )
    scores, label = _FamilyScores(rows, score), len(rows.sizes)
    # The label comes first, so that among equivalent graphs it is a parent and not a child. The columns that say
    # least about it follow: the search turns their edges first, and each of several causes says little by itself.
    nodes = [label, *rows.varying[::-1].tolist()]
    barred = rows.starves() | np.eye(label + 1, dtype=bool)
    # If a parent of the label were missing more often in one label, the label shares would come out wrong.
    barred[:label, label] = rows.missing_cells > 0
    candidates = [np.flatnonzero(~barred[nodes, node]).tolist() for node in nodes]
    edge = np.zeros((len(nodes), len(nodes)), dtype=bool)
    gain = np.full(edge.shape, -np.inf)  # Of switching the edge [parent, child] on or off.
    by_family = np.zeros(len(nodes))

    def rescore(child: int) -> None:
        parents = frozenset(nodes[at] for at in np.flatnonzero(edge[:, child]))
        now = by_family[child] = scores.of(nodes[child], parents)
        for at in candidates[child]:
            gain[at, child] = scores.of(nodes[child], parents ^ {nodes[at]}) - now

    for child in range(len(nodes)):
        rescore(child)
    best, best_score, ahead, stale = edge.copy(), 0.0, 0.0, 0
    recent: deque[tuple[int, int]] = deque(maxlen=_MEMORY)
    while stale < _PATIENCE:
        moves = _legal_gains(edge, gain)
        if ahead + moves.max() <= _TIE:  # A move to a new best graph is never barred.
            for one, other in recent:
                moves[:, [one, other], [other, one]] = -np.inf
        if np.isneginf(moves.max()):
            break
        reverse, parent, child = map(int, np.unravel_index(np.argmax(moves >= moves.max() - _TIE), moves.shape))
        edge[parent, child] ^= True
        rescore(child)
        if reverse:
            edge[child, parent] = True
            rescore(parent)
        recent.append((parent, child))
        stale += 1
        # Summed afresh: under huge weights, the rounding errors of a cycle of moves would pass for endless gains.
        if (ahead := by_family.sum() - best_score) > _TIE:
            best, best_score, ahead, stale = edge.copy(), by_family.sum(), 0.0, 0
            recent.clear()
    parents: list[list[int]] = [[] for _ in range(label + 1)]
    for parent, child in np.argwhere(best):
        parents[nodes[child]].append(nodes[parent])
    return parents


def _legal_gains(edge: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The gain of switching, and of reversing, each edge, as (2, parent, child); −inf where a cycle would form."""
    parents = {child: np.flatnonzero(column).tolist() for child, column in enumerate(edge.T)}
    far_above = np.zeros_like(edge)  # [node, other]: a path of two or more edges leads from other to node.
    above = edge.T.copy()
    for node in parents_first(parents):
        far_above[node] = above[parents[node]].any(axis=0)
        above[node] |= far_above[node]
    return np.stack([np.where(above, -np.inf, gain), np.where(edge & ~far_above.T, gain + gain.T, -np.inf)])
