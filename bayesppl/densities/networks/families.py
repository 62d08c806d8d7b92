"""What the families of conditional tables share, and those that add one parent to each feature: TAN, SPODE, AODE."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Rows, find_column, plain
from ...errors import InputError, is_number, require_count, require_memory
from ...storage import State
from ..base import Density, Options, Posterior
from .coding import CodedRows, Coding, log_likelihood_gains
from .graphs import Graphs
from .learned import LearnedNetwork
from .model import sample_tables

#: The numbers that describe one table, besides its cells.
_TABLE_OVERHEAD = 20


@dataclass(frozen=True, kw_only=True)
class NetworkFamily(Density):
    smoothing: float = 1
    bins: int | None = None

    _has_plug_ins: ClassVar[bool] = True
    _has_model: ClassVar[bool] = True
    _network: ClassVar[type[LearnedNetwork]] = LearnedNetwork

    def __post_init__(self) -> None:
        if not is_number(self.smoothing) or not 0 < self.smoothing < math.inf:
            raise InputError(
                f"smoothing is {self.smoothing!r}; it must be a positive number, such as 1. For raw frequencies, fit "
                'with estimate="mle".'
            )
        object.__setattr__(self, "smoothing", plain(self.smoothing))
        if self.bins is not None:
            require_count("bins", self.bins, 2)
            object.__setattr__(self, "bins", int(self.bins))

    @property
    def _learns_edges(self) -> bool:
        return True

    @abstractmethod
    def _graphs(self, rows: CodedRows) -> Graphs: ...

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        coding = Coding.learned(rows, self.bins)
        coded = CodedRows.of(rows, coding)
        graphs = self._graphs(coded)
        counts, trace = graphs.count(coded.codes, coded.y, coded.weights), None
        if options.sampler == "nuts" and len(coded.varying):
            trace = sample_tables(graphs, counts, self.smoothing, options)
        return self._network(coding, graphs, rows, options, counts, self.smoothing, trace, self._learns_edges)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        coding = Coding.restored(state["coding"])
        graphs = Graphs.restored(state["graphs"], rows.layout, coding.sizes)
        if "no_rows" in state["learned"]:
            rows = Rows.restored(state["learned"]["no_rows"], rows.layout)
        counts, smoothing, trace = (state["learned"][key] for key in ("counts", "smoothing", "trace"))
        return self._network(coding, graphs, rows, options, counts, smoothing, trace, self._learns_edges)


class TreeNetwork(LearnedNetwork):
    def details(self) -> dict[str, Any]:
        if not len(self.rows):  # A policy keeps none.
            return super().details()
        return super().details() | {"conditional_mutual_information": self._information}

    @cached_property
    def _information(self) -> xr.DataArray:
        gains, shared = log_likelihood_gains(CodedRows.of(self.rows, self.coding))
        nats = np.divide(gains, shared, out=np.full_like(gains, np.nan), where=shared > 0)
        nats.flags.writeable = False
        names = list(self.layout.names)
        return xr.DataArray(nats, coords={"feature": names, "other": names}, name="conditional_mutual_information")


@dataclass(frozen=True, kw_only=True)
class TAN(NetworkFamily):
    """Naive Bayes plus the tree of features with the most conditional mutual information (Chow–Liu).

    Parameters
    ----------
    smoothing : float
        The Dirichlet prior's count in every cell of every table; 1 is Laplace's correction.
    bins : int, optional
        Cut each numeric column into this many quantile bins. By default the labels choose the cuts.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if the tables are too large.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.TAN(), load_iris(as_frame=True).frame, "target")
    >>> len(fit.details["edges"])  # Four from the target, and three in the tree.
    7
    """

    name: ClassVar[str] = "tan"
    _network: ClassVar[type[LearnedNetwork]] = TreeNetwork

    def _graphs(self, rows: CodedRows) -> Graphs:
        """Prim's maximum spanning tree. A column that no parent suits starts a tree, the most complete one first."""
        gains, _ = log_likelihood_gains(rows)
        suits = ~rows.starves()[:-1, :-1] & (rows.sizes > 1)[:, None]
        parent, order = np.full(len(gains), -1), np.arange(len(gains))
        best, waiting = -1.0 - rows.missing_cells, np.ones(len(gains), dtype=bool)
        for step in range(len(gains)):
            order[step] = node = rows.precedence[np.argmax(np.where(waiting, best, -np.inf)[rows.precedence])]
            waiting[node] = False
            better = waiting & suits[node] & (rows.sizes > 1) & (gains[node] > best)
            parent[better], best[better] = node, gains[node, better]
        return Graphs.of_trees(rows.layout, rows.sizes, parent[None], order[None])


class SuperParentNetwork(LearnedNetwork):
    def details(self) -> dict[str, Any]:
        parent = self.graphs.parents[0, :, 1].max()
        return super().details() | {"parent": None if parent < 0 else self.layout.names[parent]}


@dataclass(frozen=True, kw_only=True)
class SPODE(NetworkFamily):
    """Naive Bayes in which every feature also depends on one other feature, the super-parent.

    Parameters
    ----------
    parent : str, optional
        The super-parent. By default it is the feature that gives the best BIC.
    smoothing : float
        The Dirichlet prior's count in every cell of every table; 1 is Laplace's correction.
    bins : int, optional
        Cut each numeric column into this many quantile bins. By default the labels choose the cuts.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if `parent` is no feature.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.SPODE(parent="petal width (cm)"), load_iris(as_frame=True).frame, "target")
    >>> ("petal width (cm)", "sepal width (cm)") in fit.details["edges"]
    True
    """

    parent: str | None = None

    name: ClassVar[str] = "spode"
    _network: ClassVar[type[LearnedNetwork]] = SuperParentNetwork

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parent is not None:
            object.__setattr__(self, "parent", str(self.parent))

    @property
    def _learns_edges(self) -> bool:
        return self.parent is None

    def _graphs(self, rows: CodedRows) -> Graphs:
        if self.parent is None:
            return star_graphs(rows, _best_parent(rows))
        if self.parent == rows.layout.target:
            raise InputError(f"parent is the target {self.parent!r}, which is a parent already. Name a feature.")
        at = rows.layout.names.index(find_column(pd.Index(rows.layout.names), self.parent, "parent"))
        return star_graphs(rows, np.intersect1d([at], rows.varying))


def star_graphs(rows: CodedRows, super_parents: np.ndarray) -> Graphs:
    """One graph for each super-parent; naive Bayes if there is none."""
    centre = (super_parents if len(super_parents) else np.array([-1]))[:, None]
    is_other = np.arange(len(rows.sizes)) != centre
    parent = np.where(is_other & ~rows.starves()[centre[:, 0], :-1], centre, -1)
    return Graphs.of_trees(rows.layout, rows.sizes, parent, np.argsort(is_other, axis=1, kind="stable"))


def _best_parent(rows: CodedRows) -> np.ndarray:
    gains, _ = log_likelihood_gains(rows)
    free, is_child = rows.sizes - 1, ~rows.starves()[:-1, :-1]
    np.fill_diagonal(is_child, False)
    gains -= np.log(max(rows.total_weight, 2)) / 2 * rows.layout.n_labels * np.outer(free, free)
    bic = np.round(gains.sum(axis=1, where=is_child), 6)
    return rows.varying[np.argsort(-bic[rows.varying], kind="stable")[:1]]


class AveragedNetworks(LearnedNetwork):
    def model(self) -> None:
        return None

    def details(self) -> dict[str, Any]:
        varying = np.flatnonzero(self.coding.sizes > 1)
        return super().details() | {"parents": [self.layout.names[at] for at in varying]}


@dataclass(frozen=True, kw_only=True)
class AODE(NetworkFamily):
    """The equal mixture of one `SPODE` for each feature, so that no structure has to be chosen.

    Time and memory grow with the square of the number of features.

    Parameters
    ----------
    smoothing : float
        The Dirichlet prior's count in every cell of every table; 1 is Laplace's correction.
    bins : int, optional
        Cut each numeric column into this many quantile bins. By default the labels choose the cuts.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if the tables are too large.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.AODE(), load_iris(as_frame=True).frame, "target")
    >>> len(fit.details["parents"])
    4
    """

    name: ClassVar[str] = "aode"
    _has_model: ClassVar[bool] = False
    _network: ClassVar[type[LearnedNetwork]] = AveragedNetworks

    @property
    def _learns_edges(self) -> bool:
        return False

    def _graphs(self, rows: CodedRows) -> Graphs:
        require_memory(
            _TABLE_OVERHEAD * len(rows.sizes) ** 2,
            f"A table for every pair of {len(rows.sizes):,} columns",
            "Choose fewer features, or use bp.NaiveBayes.",
        )
        return star_graphs(rows, np.sort(rows.varying))
