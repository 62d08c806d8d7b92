"""A network's posterior, with tables that are known or learned: scoring and simulating rows."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...errors import require_memory
from ...numerics import BLOCK_NUMBERS, DRAW_LANES, blocks, kernel
from ...prediction import DrawScorer
from ...storage import State
from ...wording import listed
from ..base import Posterior
from ..capabilities import (
    HasParameters,
    HasPointParameters,
    ModelsLabel,
    PreparesDraws,
    Saveable,
    ScoresDraws,
    require,
)
from ..typicality import TypicalBySimulation
from .coding import Coding
from .complete_rows import put_log_joint
from .elimination import WHOLE, elimination_order, log_joint
from .graphs import Graphs
from .model import as_dataset

if TYPE_CHECKING:
    pass

#: The cells × draws in one batch (256 MB).
_BATCH_CELLS = 2**25
#: The multiplications that take a few seconds.
_AFFORDABLE_PRODUCTS = 500_000_000
#: The nodes of a table's axes, in increasing order, and the table.
type NodeTable = tuple[list[int], np.ndarray]


class Network(
    TypicalBySimulation, ScoresDraws, PreparesDraws, ModelsLabel, HasParameters, HasPointParameters, Saveable
):
    """Known tables, which are their own single draw. `LearnedNetwork` adds uncertainty.

    A row's probability is a sum of products that take at most one cell from each distribution. The distributions are
    independent under the posterior, so the posterior predictive is exactly the network with the mean tables.
    """

    def __init__(self, coding: Coding, graphs: Graphs, tables: np.ndarray) -> None:
        self.layout, self.coding, self.graphs, self.tables = graphs.layout, coding, graphs, tables
        self.draw_shape: tuple[int, int] | None = (1, 1)
        products = graphs.offset.size * self.layout.n_labels**2
        self.affordable_rows = int(np.clip(_AFFORDABLE_PRODUCTS // products, 1000, Posterior.affordable_rows))

    def drawn_tables(self, draws: np.ndarray, some_cells: np.ndarray | None = None) -> np.ndarray:
        """(cell, draw). Only a network that draws cell by cell is ever given a mask of `some_cells`."""
        return np.repeat(self.tables[:, None], len(draws), axis=1)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scores = np.empty((len(values), self.layout.n_labels))
        for rows in blocks(len(values), BLOCK_NUMBERS // (values.shape[1] + self.layout.n_labels)):
            codes = self.coding.encode(values[rows])
            joint = log_joint(self.graphs, self.tables[:, None], codes)
            self._condition_on_label(joint, self.tables[:, None], codes)
            scores[rows] = joint[..., 0] + self.coding.log_shape(values[rows])[:, None]
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        require(self, ScoresDraws)
        scores = self.prepared(values).score(np.arange(len(values)), draws)
        scores += self.coding.log_shape(values)[:, None]
        return scores

    def prepared(self, values: np.ndarray) -> DrawScorer:
        """Its scores lack the shapes within the bins, which all labels and draws share."""
        codes = self.coding.encode(values)
        return DrawScorer(lambda rows, draws: self._coded_draws(codes[rows], draws), cheap_calls=True)

    def _coded_draws(self, codes: np.ndarray, draws: np.ndarray, some_cells: np.ndarray | None = None) -> np.ndarray:
        """log P(codes | label, θ) as (draw, row, label). The mask `some_cells` may say which cells are enough."""
        scores = np.empty((len(codes), self.layout.n_labels, len(draws)))
        slots = WHOLE if some_cells is None else some_cells.cumsum() - 1
        for batch in self._batches(len(draws), self.graphs.n_cells if some_cells is None else slots[-1] + 1):
            tables, own = self.drawn_tables(draws[batch], some_cells), scores[..., batch]
            if (left := put_log_joint(self.graphs, tables, slots, codes, batch.start, scores)).any():
                own[left] = log_joint(self.graphs, tables, codes[left], slots=slots)
            self._condition_on_label(own, tables, codes, slots)
        return scores.transpose(2, 0, 1)

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is None:
            return self._simulate_from(self.tables, y, rng)
        require(self, ScoresDraws)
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
        require(self, ScoresDraws)
        assert self.draw_shape is not None
        draws, cells = np.arange(self.n_draws), np.empty((self.n_draws, self.graphs.n_cells))
        for batch in self._batches(len(draws)):
            cells[batch] = self.drawn_tables(draws[batch]).T
        return as_dataset(self.graphs, cells.reshape(*self.draw_shape, -1))

    def point_parameters(self) -> xr.Dataset:
        return as_dataset(self.graphs, self.tables[None, None]).isel(chain=0, draw=0)

    @property
    def parameter_count(self) -> int:
        return int(self.graphs.cells[self.graphs.cells > 1].sum())

    def details(self) -> dict[str, Any]:
        bins = {self.layout.names[at]: coder.edges.tolist() for at, coder in self.coding.binned.items()}
        return {"edges": self.graphs.edges(), "bin_edges": bins}

    def without_rows(self) -> Posterior:
        return self

    def state(self) -> State:
        return {"coding": self.coding.state(), "graphs": self.graphs.state(), "tables": self.tables}

    def _condition_on_label(
        self, joint: np.ndarray, tables: np.ndarray, codes: np.ndarray, slots: np.ndarray = WHOLE
    ) -> None:
        """Turn the (row, label, draw) log product of the tables into log P(codes | label)."""
        if self.graphs.has_label_table:
            marginal = self._log_marginal(tables, slots)
            joint -= np.where(np.isneginf(marginal), 0.0, marginal)  # A label that never occurs explains no row.
            joint[(codes[:, self.graphs.sizes > 1] < 0).all(axis=1)] = 0.0

    def _log_marginal(self, tables: np.ndarray, slots: np.ndarray = WHOLE) -> np.ndarray:
        """log P(label) as (label, draw)."""
        nothing = np.where(self.graphs.sizes > 1, -1, 0).astype(np.int32)
        return log_joint(self.graphs, tables, nothing[None], slots=slots)[0]

    def _simulate_from(self, tables: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.coding.decode(sample_codes(self.graphs, tables, y, rng), rng)

    def _batches(self, n_draws: int, n_cells: int | None = None) -> list[slice]:
        return blocks(n_draws, min(DRAW_LANES, _BATCH_CELLS // (n_cells or self.graphs.n_cells)))


def sample_codes(graphs: Graphs, tables: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row of codes for each label position in `y`, each from a graph chosen at random."""
    y = np.array(y, dtype=np.int64)
    codes = np.tile(np.where(graphs.sizes > 1, -1, 0).astype(np.int32), (len(y), 1))
    if graphs.has_label_table:
        _sample_ancestors(graphs, tables, codes, y, rng)
    arrays = graphs.sizes, graphs.scope, graphs.stride, graphs.offset, graphs.labelled, graphs.order
    sample_forward(codes, y, rng.integers(len(graphs), size=len(y)), rng.random(codes.shape), *arrays, tables)
    return codes


def _sample_ancestors(
    graphs: Graphs, tables: np.ndarray, codes: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> None:
    """The label is evidence about its ancestors. Sum them out one by one, then sample them in the reverse order."""
    order = elimination_order(graphs, 0, graphs.sizes > 1).tolist()
    sizes = [*graphs.sizes[:-1].tolist(), graphs.layout.n_labels]
    factors = [_factor(graphs, tables, node) for node in [*order, graphs.label]]
    conditionals = []
    for node in order:
        touching = [factor for factor in factors if node in factor[0]]
        factors = [factor for factor in factors if node not in factor[0]]
        axes = sorted({axis for scope, _ in touching for axis in scope})
        require_memory(
            2 * math.prod(sizes[axis] for axis in axes),
            f"Simulating {listed(graphs.names[axis] for axis in axes)} together",
            "Use a network with fewer edges above the target.",
        )
        joint = np.ones(())
        for scope, table in touching:
            joint = joint * table.reshape([sizes[axis] if axis in scope else 1 for axis in axes])
            joint /= joint.max()
        running = np.moveaxis(joint, axes.index(node), -1).cumsum(axis=-1)
        given = [axis for axis in axes if axis != node]
        factors.append((given, running[..., -1]))
        conditionals.append((node, given, running))
    for node, given, running in reversed(conditionals):
        mass = running[tuple(y if axis == graphs.label else codes[:, axis] for axis in given)]
        codes[:, node] = (mass[..., :-1] <= (rng.random(len(y)) * mass[..., -1])[:, None]).sum(axis=1)


def _factor(graphs: Graphs, tables: np.ndarray, node: int) -> NodeTable:
    axes = graphs.axes(0, node)
    return sorted(axes), graphs.table(tables, 0, node).transpose(np.argsort(axes))


@kernel
def sample_forward(
    codes: np.ndarray,
    y: np.ndarray,
    graph_of_row: np.ndarray,
    uniform: np.ndarray,
    sizes: np.ndarray,
    scope: np.ndarray,
    stride: np.ndarray,
    offset: np.ndarray,
    labelled: np.ndarray,
    order: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Fill each missing code, parents first, by inverting its table at `uniform`."""
    for row in range(len(codes)):
        graph = graph_of_row[row]
        for at in range(order.shape[1]):
            node = order[graph, at]
            if codes[row, node] < 0:
                cell = offset[graph, node] + y[row] * labelled[graph, node]
                for place in range(1, scope.shape[2]):
                    cell += codes[row, scope[graph, node, place]] * stride[graph, node, place]
                level, mass = 0, tables[cell]
                while mass <= uniform[row, node] and level < sizes[node] - 1:
                    level += 1
                    mass += tables[cell + level * stride[graph, node, 0]]
                codes[row, node] = level
