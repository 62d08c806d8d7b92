"""A network with given tables: scoring and simulating rows."""

from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ...kernels.compiling import blocks
from ..contract import Posterior, State
from .coding import Coding
from .declaration import as_dataset
from .graphs import Graphs
from .inference import log_joint
from .sampling import sample_codes

_BLOCK_CELLS = 4_000_000
#: Draws are scored a batch at a time, few enough that their tables stay near the processor.
_BATCH_DRAWS, _BATCH_CELLS = 128, 2**23
_AFFORDABLE_PRODUCTS = 500_000_000


class Network(Posterior):
    """Known tables, which are their own single draw. `LearnedNetwork` adds uncertainty.

    A row's probability is a sum of products that take at most one cell from each distribution. The distributions are
    independent under the posterior, so the posterior predictive is exactly the network with the mean tables.
    """

    def __init__(self, coding: Coding, graphs: Graphs, tables: np.ndarray) -> None:
        self.layout, self.coding, self.graphs, self.tables = graphs.layout, coding, graphs, tables
        self.draw_shape: tuple[int, int] | None = (1, 1)
        products = graphs.offset.size * self.layout.n_labels**2
        self.affordable_rows = int(np.clip(_AFFORDABLE_PRODUCTS // products, 1000, Posterior.affordable_rows))

    def drawn_tables(self, draws: np.ndarray) -> np.ndarray:
        """(cell, draw)."""
        return np.repeat(self.tables[:, None], len(draws), axis=1)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scores = np.empty((len(values), self.layout.n_labels))
        for rows in blocks(len(values), _BLOCK_CELLS // (values.shape[1] + self.layout.n_labels)):
            given_label = self._log_given_label(self.tables[:, None], self.coding.encode(values[rows]))
            scores[rows] = given_label[..., 0] + self.coding.log_shape(values[rows])[:, None]
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        self._require_draws()
        codes, scores = self.coding.encode(values), np.empty((len(values), self.layout.n_labels, len(draws)))
        for batch in self._batches(len(draws)):
            scores[..., batch] = self._log_given_label(self.drawn_tables(draws[batch]), codes)
        scores += self.coding.log_shape(values)[:, None, None]
        return np.moveaxis(scores, 2, 0)

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is None:
            return self._simulate_from(self.tables, y, rng)
        self._require_draws()
        return self._simulate_from(self.drawn_tables(np.array([draw])).ravel(), y, rng)

    def label_shares(self) -> np.ndarray | None:
        """The network's own marginal, where the label has parents.

        P(label | θ) and p(x | label, θ) then share parameters. It is their product whose mean over draws is the
        predictive, so `log_density` is the mean of the draws weighted by P(label | θ).
        """
        return self._shares if self.graphs.has_label_table else None

    def label_share_draws(self) -> np.ndarray:
        return self._share_draws

    @cached_property
    def _shares(self) -> np.ndarray:
        return np.exp(self._log_marginal(self.tables[:, None])[:, 0])

    @cached_property
    def _share_draws(self) -> np.ndarray:
        draws = np.arange(self.n_draws)
        batches = [self._log_marginal(self.drawn_tables(draws[batch])) for batch in self._batches(len(draws))]
        return np.exp(np.hstack(batches).T)

    def parameters(self) -> xr.Dataset:
        self._require_draws()
        assert self.draw_shape is not None
        draws, cells = np.arange(self.n_draws), np.empty((self.n_draws, self.graphs.n_cells))
        for batch in self._batches(len(draws)):
            cells[batch] = self.drawn_tables(draws[batch]).T
        return as_dataset(self.graphs, cells.reshape(*self.draw_shape, -1))

    @property
    def parameter_count(self) -> int:
        return int(self.graphs.cells[self.graphs.cells > 1].sum())

    def details(self) -> dict[str, Any]:
        bins = {self.layout.names[at]: coder.edges.tolist() for at, coder in self.coding.binned.items()}
        return {"edges": self.graphs.edges(), "bin_edges": bins}

    def state(self) -> State:
        return {"coding": self.coding.state(), "graphs": self.graphs.state(), "tables": self.tables}

    def _log_given_label(self, tables: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """log P(codes | label) as (row, label, draw)."""
        joint = log_joint(self.graphs, tables, codes)
        if not self.graphs.has_label_table:
            return joint
        marginal = self._log_marginal(tables)
        scores = joint - np.where(np.isneginf(marginal), 0.0, marginal)  # A label that never occurs explains no row.
        scores[(codes[:, self.graphs.sizes > 1] < 0).all(axis=1)] = 0.0
        return scores

    def _log_marginal(self, tables: np.ndarray) -> np.ndarray:
        """log P(label) as (label, draw)."""
        nothing = np.where(self.graphs.sizes > 1, -1, 0).astype(np.int32)
        return log_joint(self.graphs, tables, nothing[None])[0]

    def _simulate_from(self, tables: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.coding.decode(sample_codes(self.graphs, tables, y, rng), rng)

    def _batches(self, n_draws: int) -> list[slice]:
        return blocks(n_draws, min(_BATCH_DRAWS, _BATCH_CELLS // self.graphs.n_cells))

    def _require_draws(self) -> None:
        if not self.n_draws:
            raise self.lacks("has no posterior draws", 'Fit with estimate="posterior".')
