"""Super-parent one-dependence estimator."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..data.frames import find_column
from ..errors import InputError
from .networks.coding import CodedRows
from .networks.dependence import log_likelihood_gains
from .networks.family import NetworkFamily
from .networks.graphs import Graphs
from .networks.learned import LearnedNetwork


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
    gains -= np.log(len(rows.y)) / 2 * rows.layout.n_labels * np.outer(free, free)
    bic = np.round(gains.sum(axis=1, where=is_child), 6)
    return rows.varying[np.argsort(-bic[rows.varying], kind="stable")[:1]]
