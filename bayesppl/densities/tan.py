"""Tree-augmented naive Bayes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from .networks.coding import CodedRows
from .networks.dependence import log_likelihood_gains
from .networks.family import NetworkFamily
from .networks.graphs import Graphs
from .networks.learned import LearnedNetwork


class TreeNetwork(LearnedNetwork):
    def details(self) -> dict[str, Any]:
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
            order[step] = node = np.argmax(np.where(waiting, best, -np.inf))
            waiting[node] = False
            better = waiting & suits[node] & (rows.sizes > 1) & (gains[node] > best)
            parent[better], best[better] = node, gains[node, better]
        return Graphs.of_trees(rows.layout, rows.sizes, parent[None], order[None])
