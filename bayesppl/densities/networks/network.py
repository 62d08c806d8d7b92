"""A network's posterior, with tables that are known or learned: scoring and simulating rows."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ...data import Rows
from ...errors import require_memory
from ...numerics import BLOCK_NUMBERS, blocks, kernel, log_of
from ...storage import State
from ...wording import listed
from ..base import Options, Posterior
from ..capabilities import (
    HasLogPrior,
    HasModel,
    HasParameters,
    HasPointParameters,
    JoinsRows,
    LeavesOneOut,
    ModelsLabel,
    Sampled,
    Saveable,
    ScoresDraws,
    SimulatesPrior,
    lacks,
    require,
)
from ..conjugate import log_dirichlet_density
from ..draw_cache import DrawCache
from ..typicality import TypicalBySimulation
from .coding import CodedRows, Coding
from .elimination import elimination_order, log_joint
from .graphs import TINY, Graphs, normalised
from .model import as_dataset, cells_of_trace, declare_tables

if TYPE_CHECKING:
    import pymc as pm

#: Draws are scored a batch at a time, few enough that their tables stay near the processor.
_BATCH_DRAWS, _BATCH_CELLS = 128, 2**23
#: The multiplications that take a few seconds.
_AFFORDABLE_PRODUCTS = 500_000_000
#: The nodes of a table's axes, in increasing order, and the table.
type NodeTable = tuple[list[int], np.ndarray]
#: Draws past this many numbers (1 GiB) are made again from their seeds whenever they are needed.
_MOST_KEPT = 2**27
#: Below this shape a gamma variate may underflow to zero.
_SMALL_SHAPE = 0.05


class Network(TypicalBySimulation, ScoresDraws, ModelsLabel, HasParameters, HasPointParameters, Saveable):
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
        for rows in blocks(len(values), BLOCK_NUMBERS // (values.shape[1] + self.layout.n_labels)):
            given_label = self._log_given_label(self.tables[:, None], self.coding.encode(values[rows]))
            scores[rows] = given_label[..., 0] + self.coding.log_shape(values[rows])[:, None]
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        require(self, ScoresDraws)
        codes, scores = self.coding.encode(values), np.empty((len(values), self.layout.n_labels, len(draws)))
        for batch in self._batches(len(draws)):
            scores[..., batch] = self._log_given_label(self.drawn_tables(draws[batch]), codes)
        scores += self.coding.log_shape(values)[:, None, None]
        return np.moveaxis(scores, 2, 0)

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


class LearnedNetwork(Network, Sampled, SimulatesPrior, HasModel, HasLogPrior, LeavesOneOut, JoinsRows):
    """Every distribution is Dirichlet(counts + smoothing); a plug-in takes the raw frequencies."""

    def __init__(
        self,
        coding: Coding,
        graphs: Graphs,
        rows: Rows,
        options: Options,
        counts: np.ndarray,
        smoothing: float,
        trace: xr.DataTree | None,
        learned_edges: bool,
    ) -> None:
        self.rows, self.seed, self.counts, self.smoothing, self.trace = rows, options.seed, counts, smoothing, trace
        self.weights = counts + (float(smoothing) if options.estimate == "posterior" else 0.0)
        self.distributions = graphs.distributions()
        mean = self.weights if trace is None else cells_of_trace(graphs, trace).mean(axis=0)
        super().__init__(coding, graphs, normalised(mean, self.distributions))
        self.draw_shape, self.tuned_on_labels = options.draw_shape, learned_edges or coding.has_chosen_cuts

    def label_shares(self) -> np.ndarray | None:
        """None with groups: the weights say what rows tell about the features, not how common their labels are."""
        return super().label_shares() if self.rows.design.groups is None else None

    def drawn_tables(self, draws: np.ndarray) -> np.ndarray:
        if self.trace is not None:
            return np.ascontiguousarray(self._sampled[draws].T)
        key = tuple(draws.tolist())

        def make() -> np.ndarray:
            streams = (np.random.default_rng([self.seed, 0x7AB1E, draw]) for draw in key)
            return np.stack([self._dirichlet(self.weights, rng) for rng in streams], axis=1)

        # Single draws are not worth the room.
        return self._cache.get(key, make, len(key) * len(self.weights) if len(key) > 1 else math.inf)

    @cached_property
    def _cache(self) -> DrawCache[np.ndarray]:
        return DrawCache(_MOST_KEPT)

    @cached_property
    def _sampled(self) -> np.ndarray:
        assert self.trace is not None
        return np.maximum(cells_of_trace(self.graphs, self.trace), TINY)

    def _dirichlet(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.smoothing >= _SMALL_SHAPE:
            gammas = rng.standard_gamma(weights)
        else:  # Gamma(a) is Gamma(a + 1) · U^(1/a), whose logarithm is safe.
            logs = np.log(rng.standard_gamma(weights + 1)) - rng.standard_exponential(len(weights)) / weights
            top = np.full(len(logs), -np.inf)
            np.maximum.at(top, self.distributions, logs)
            gammas = np.exp(logs - top[self.distributions])
        gammas /= np.bincount(self.distributions, gammas)[self.distributions]
        return np.maximum(gammas, TINY, out=gammas)

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        require(self, ScoresDraws)
        require_memory(n_draws * self.graphs.n_cells, "The prior draws", "Use fewer columns, levels or bins.")
        prior = np.full(self.graphs.n_cells, float(self.smoothing))
        cells = np.stack([self._dirichlet(prior, rng) for _ in range(n_draws)])
        values = np.stack([self._simulate_from(tables, rows.y, rng) for tables in cells])
        return as_dataset(self.graphs, cells[None]), values

    def log_prior(self) -> xr.Dataset:
        assert self.draw_shape is not None
        if not self.smoothing:
            return xr.Dataset()
        draws, alpha = np.arange(self.n_draws), np.full(self.graphs.n_cells, float(self.smoothing))
        sums = np.bincount(self.distributions, alpha)
        terms = [
            log_dirichlet_density(log_of(self.drawn_tables(draws[batch]).T), alpha, sums[sums > 0])
            for batch in self._batches(len(draws))
        ]
        return xr.Dataset({"tables": (("chain", "draw"), np.concatenate(terms).reshape(self.draw_shape))})

    def model(self) -> "pm.Model | None":
        return declare_tables(self.graphs, self.counts, self.smoothing)

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        """The structure and the bins stay those of all rows.

        A row was counted only in the tables whose nodes it has, and those are plain factors of its density whatever
        else is missing. So leaving it out multiplies that density by one ratio for each of them.
        """
        graphs = self.graphs
        if graphs.has_label_table:
            raise lacks("has no closed-form leave-one-out, because its target has parents. Use folds.")
        coded, tables = CodedRows.of(rows, self.coding), normalised(self.weights, self.distributions)
        log_ratio = np.append(self._log_ratio_without_one(tables), 0.0)
        total = np.full((len(rows), self.layout.n_labels), -np.inf)
        for graph in range(len(graphs)):
            scores, labelled = log_joint(graphs, tables[:, None], coded.codes, [graph])[..., 0], graphs.labelled[graph]
            for part, cells in graphs.row_cells(graph, coded.codes, coded.y):
                ratios, block = log_ratio[cells], scores[part]
                block += ratios.sum(axis=1, where=~labelled, keepdims=True)
                block[np.arange(len(block)), coded.y[part]] += ratios.sum(axis=1, where=labelled)
            total = np.logaddexp(total, scores)
        return total - np.log(len(graphs)) + self.coding.log_shape(rows.values)[:, None]

    def _log_ratio_without_one(self, tables: np.ndarray) -> np.ndarray:
        """For each cell that has a row, the change in its log probability when that row is taken away."""
        seen = np.flatnonzero(self.counts)
        rows, levels = (np.bincount(self.distributions, each)[self.distributions[seen]] for each in (self.counts, None))
        prior = self.smoothing if self.n_draws else 0.0
        rest = rows - 1 + levels * prior
        share = np.divide(self.counts[seen] - 1 + prior, rest, out=1 / levels, where=rest > 0)
        log_ratio = np.zeros(len(tables))
        log_ratio[seen] = log_of(share) - np.log(tables[seen])
        return log_ratio

    def state(self) -> State:
        learned = {"counts": self.counts, "smoothing": self.smoothing, "trace": self.trace}
        return {"coding": self.coding.state(), "graphs": self.graphs.state(), "learned": learned}
