"""What the families made of conditional tables have in common. Each adds only its structure."""

import math
import numbers
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from ...data.labels import plain
from ...data.layout import Layout, Rows
from ...errors import InputError, require_count
from ..contract import Density, Options, Posterior, State
from .coding import CodedRows, Coding
from .graphs import Graphs
from .learned import LearnedNetwork


@dataclass(frozen=True, kw_only=True)
class NetworkFamily(Density):
    smoothing: float = 1
    bins: int | None = None

    _has_plug_ins: ClassVar[bool] = True
    _network: ClassVar[type[LearnedNetwork]] = LearnedNetwork

    def __post_init__(self) -> None:
        number = isinstance(self.smoothing, numbers.Real) and not isinstance(self.smoothing, bool)
        if not number or not 0 < self.smoothing < math.inf:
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
        counts, trace = graphs.count(coded.codes, coded.y), None
        if options.sampler == "nuts" and len(coded.varying):
            from .nuts import sample_tables

            trace = sample_tables(graphs, counts, self.smoothing, options)
        network = self._network(coding, graphs, rows, options, counts, self.smoothing, trace)
        network.tuned_on_labels = self._learns_edges or coding.has_chosen_cuts
        return network

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        assert rows is not None
        coding = Coding.restored(state["coding"])
        graphs = Graphs(layout, coding.sizes, **state["graphs"])
        return self._network(coding, graphs, rows, options, **state["learned"])
