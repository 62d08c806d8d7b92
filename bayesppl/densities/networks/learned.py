"""A network whose tables are learned from counts, and their Dirichlet draws."""

import copy
import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ...data import Rows
from ...errors import require_memory
from ...numerics import log_of
from ...prediction import DrawScorer
from ...storage import State
from ..base import Options, Posterior
from ..capabilities import (
    HasLogPrior,
    HasModel,
    JoinsRows,
    LeavesOneOut,
    RaisedPrior,
    RaisesPrior,
    Sampled,
    ScoresDraws,
    SimulatesPrior,
    lacks,
    require,
)
from ..conjugate import log_dirichlet_density
from ..draw_cache import DrawCache
from .cell_draws import CellDraws, cells_read
from .coding import CodedRows, Coding
from .elimination import log_joint
from .graphs import TINY, Graphs, normalised
from .model import as_dataset, cells_of_trace, declare_tables
from .network import Network

if TYPE_CHECKING:
    import pymc as pm

#: Draws past this many numbers (1 GiB) are made again from their seeds whenever they are needed.
_MOST_KEPT = 2**27
#: Below this shape a gamma variate may underflow to zero.
_SMALL_SHAPE = 0.05
#: Past so many cells × draws, each cell is drawn by itself: sooner with a column of over `_MANY_LEVELS` levels, of
#: whose tables a row reads next to nothing. These decide which random numbers a position gets.
_MOST_WHOLE, _MOST_WHOLE_WITH_MANY_LEVELS, _MANY_LEVELS = 2**29, 2**25, 100
#: So many rows read enough of the tables to be worth drawing and keeping all of them.
_MANY_ROWS = 200


class LearnedNetwork(Network, Sampled, SimulatesPrior, HasModel, HasLogPrior, RaisesPrior, LeavesOneOut, JoinsRows):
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
        self.independent_draws = trace is None

    def label_shares(self) -> np.ndarray | None:
        """None with groups: the weights say what rows tell about the features, not how common their labels are."""
        return super().label_shares() if self.rows.design.groups is None else None

    def prepared(self, values: np.ndarray) -> DrawScorer:
        all_kept = self.graphs.n_cells * self.n_draws <= _MOST_KEPT
        if not self._by_cell or (all_kept and len(values) >= _MANY_ROWS):
            return DrawScorer(super().prepared(values).score, cheap_calls=all_kept)
        codes = self.coding.encode(values)
        return DrawScorer(
            lambda rows, draws: self._coded_draws(codes[rows], draws, cells_read(self.graphs, codes[rows]))
        )

    @property
    def _by_cell(self) -> bool:
        most = _MOST_WHOLE_WITH_MANY_LEVELS if self.graphs.sizes.max() > _MANY_LEVELS else _MOST_WHOLE
        return self.trace is None and self.graphs.n_cells * self.n_draws > most

    def drawn_tables(self, draws: np.ndarray, some_cells: np.ndarray | None = None) -> np.ndarray:
        if some_cells is not None:
            return self._cell_draws(some_cells, draws)
        if self.trace is not None:
            return np.ascontiguousarray(self._sampled[draws].T)
        key = tuple(draws.tolist())

        def make() -> np.ndarray:
            if self._by_cell:
                return self._cell_draws(np.ones(self.graphs.n_cells, dtype=bool), draws)
            streams = (np.random.default_rng([self.seed, 0x7AB1E, draw]) for draw in key)
            return np.stack([self._dirichlet(self.weights, rng) for rng in streams], axis=1)

        # Single draws are not worth the room.
        return self._cache.get(key, make, len(key) * len(self.weights) if len(key) > 1 else math.inf)

    @cached_property
    def _cell_draws(self) -> CellDraws:
        return CellDraws(self.weights, self.distributions, self.seed)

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

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        """The smoothing is the rows that the prior is worth. The structure and the bins stay."""
        assert self.draw_shape is not None
        if not self.smoothing:
            raise lacks("has no prior, because its smoothing is 0.")
        options = Options(chains=self.draw_shape[0], draws=self.draw_shape[1], seed=self.seed)
        learned = self.counts, power * self.smoothing, None, self.tuned_on_labels
        return RaisedPrior(type(self)(self.coding, self.graphs, self.rows, options, *learned), ["the tables"])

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

    def without_rows(self) -> Posterior:
        forgetful = copy.copy(self)
        forgetful.rows, forgetful.coding = self.rows.take(np.arange(0)), self.coding.without_extremes()
        return forgetful

    def state(self) -> State:
        learned = {"counts": self.counts, "smoothing": self.smoothing, "trace": self.trace}
        if not len(self.rows):  # `label_shares` still asks whether they had groups.
            learned["no_rows"] = self.rows.state()
        return {"coding": self.coding.state(), "graphs": self.graphs.state(), "learned": learned}
