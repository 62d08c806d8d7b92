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
        """Prim's maximum spanning tree, grown from the first of the most complete columns."""
        n_columns, candidates = len(rows.sizes), rows.possible_parents()
        parent, order = np.full(n_columns, -1), np.arange(n_columns)
        if len(candidates):
            gains, _ = log_likelihood_gains(rows)
            may_be_parent, placed = np.isin(order, candidates), np.zeros(n_columns, dtype=bool)
            best = np.zeros(n_columns)
            best[candidates[np.argmin((rows.codes[:, candidates] < 0).sum(axis=0))]] = np.inf
            for step in range(n_columns):
                # Columns that can only be leaves come last, when every possible parent has made its offer.
                waiting = np.flatnonzero(~placed & (may_be_parent | (step >= len(candidates))))
                order[step] = node = waiting[np.argmax(best[waiting])]
                placed[node] = True
                if may_be_parent[node]:
                    better = ~placed & ((gains[node] > best) | (parent < 0))
                    parent[better], best[better] = node, gains[node, better]
        return Graphs.of_trees(rows.layout, rows.sizes, parent[None], order[None])
