"""Averaged one-dependence estimators."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..errors import require_memory
from .networks.coding import CodedRows
from .networks.family import NetworkFamily
from .networks.graphs import Graphs
from .networks.learned import LearnedNetwork
from .spode import star_graphs

#: The numbers that describe one table, besides its cells.
_TABLE_OVERHEAD = 20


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
        return star_graphs(rows, rows.varying)
