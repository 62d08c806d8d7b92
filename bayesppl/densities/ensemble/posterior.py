"""A trained stack: p(x | label) = p(x) · P(label | x) / share, from the marginal density and the pool."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Layout, Rows, as_coordinate, correlation_of_scores
from ...errors import UndefinedRowError, require_memory
from ...notices import notify
from ...numerics import CACHED_NUMBERS, blocks, share_rows
from ...prediction import DrawScorer
from ...progress import track
from ...storage import Saved, State, from_state, state_of
from ..base import Options
from ..capabilities import (
    ChoosesDiagnostics,
    ForgetsRows,
    HasIdentity,
    HasParameters,
    JoinsRows,
    KeepsHeldOutScores,
    NotAsFitted,
    PreparesDraws,
    Saveable,
    ScoresDraws,
    lacks,
)
from ..draw_cache import DrawCache
from ..typicality import SimulatedTypicality, TypicalBySimulation, tail_share
from .coarse_grid import CoarseGrid
from .grid import Grid, GriddedRows
from .marginal import MarginalDensity, Proposals
from .member import MEMBER_DRAWS, FamilyMember, Member, Trained
from .pool import HeldOutRows, Pool, presence_of
from .pool_draws import DrawTerms, PoolDraws
from .training_rows import Clusters, TrainingRows

#: Budgets of memory: the rows that are scored, and that are simulated, at a time.
_BLOCK_ROWS = 2048
_SIMULATED_ROWS = 30_000
#: The rows in one step of the progress bar.
_STEP_ROWS = 16 * _BLOCK_ROWS
#: Simulation makes this many proposals for each row, and at least `_FEWEST_PROPOSALS`, so that few rows repeat.
_PROPOSALS_PER_ROW = 3
_FEWEST_PROPOSALS = 2000
#: Budgets for the proposals that are scored once and resampled under each draw: their rows, and their numbers.
_RESERVOIR_ROWS = 10_000
_RESERVOIR_NUMBERS = 20_000_000
#: The fewest and the most proposals that measure the mass of each class density.
_BALANCING_ROWS = (1000, 3000)
#: p(x) takes its clusters from a member with over this weight.
_LEADING_WEIGHT = 1 / 3


@dataclass(eq=False)
class StackPosterior(
    TypicalBySimulation,
    ScoresDraws,
    PreparesDraws,
    HasParameters,
    ChoosesDiagnostics,
    JoinsRows,
    KeepsHeldOutScores,
    Saveable,
    ForgetsRows,
    HasIdentity,
):
    layout: Layout
    options: Options
    grid: Grid
    members: list[Member]
    pool: Pool
    marginal: MarginalDensity
    #: Over the layout's columns: each one's information about the label; 0 for all but features that vary.
    evidence: Annotated[np.ndarray, Saved("evidence")]
    #: Each member's log loss on the held-out rows, alone and uncalibrated.
    log_losses: Annotated[np.ndarray, Saved("log_losses")]
    n_rows: Annotated[int, Saved("n_rows")]
    #: For each label, the sorted held-out log densities of its complete training rows.
    held_out: Annotated[list[np.ndarray], Saved("held_out")]
    training: TrainingRows
    #: The held-out (row, label) log densities of the judged rows. Fits of the first release lack them.
    judged_scores: Annotated[np.ndarray | None, Saved("judged_scores")] = None
    #: Of one subject's held-out scores. The fit saves it.
    held_out_correlation: float = np.nan

    def __post_init__(self) -> None:
        self.draw_shape, self.independent_draws = self.options.draw_shape, True
        bootstrapped = any(member.has_bootstrap_draws for member in self.members)
        self.kind_of_draws = "bootstrap" if bootstrapped else "approximate"
        # A simulated row costs the scoring of its proposals as well as its own.
        seconds_per_row = (1 + _PROPOSALS_PER_ROW) * (2e-5 + 5e-7 * len(self.grid.columns) * self.layout.n_labels)
        own = 3 / (seconds_per_row * self.layout.n_labels)
        theirs = min((member.affordable_rows for member in self.members), default=200_000)
        self.affordable_rows = int(max(1000, min(own, theirs / (1 + _PROPOSALS_PER_ROW))))

    @classmethod
    def pooled(cls, trained: list[Trained], training: TrainingRows, options: Options, *, balance: bool = False) -> Self:
        """`balance` makes the class densities integrate to 1. It needs members that score any row, and quickly."""
        layout, grid, evidence = training.rows.layout, training.cells.grid, training.evidence
        judged = HeldOutRows.of(training)
        y, presence = judged.y, judged.presence
        scores = np.reshape([own for _, own in trained], (len(trained), len(y), layout.n_labels))
        members = [member for member, _ in trained]
        grouped = training.rows.design.groups is not None
        pool = Pool.of(scores, judged, grouped=grouped, may_overstate=_all_families(members)).with_bend(scores, judged)
        clusters = _clusters(members, pool, training)
        marginal = MarginalDensity.of(clusters, pool.shares)
        losses, n_rows = pool.log_losses(scores, judged), max(1, round(training.weights.sum()))
        posterior = cls(layout, options, grid, members, pool, marginal, evidence, losses, n_rows, [], training)
        if balance:
            posterior.marginal = posterior._balanced_marginal()
        log_proba = pool.log_proba(pool.terms(scores, presence), presence)
        held_out = posterior._log_density(training.cells.take(training.judged), log_proba, clusters.training)
        if grouped:
            design = training.rows.design.take(training.judged)
            posterior.held_out_correlation = correlation_of_scores(log_proba, y, design)
        posterior.held_out = [np.sort(held_out[(y == k) & (presence == 1), k]) for k in range(layout.n_labels)]
        posterior.judged_scores = held_out
        return posterior

    @classmethod
    def restored(cls, state: State, training: TrainingRows, options: Options, members: list[Member]) -> Self:
        return from_state(
            cls,
            state,
            layout=training.rows.layout,
            options=options,
            grid=training.cells.grid,
            members=members,
            # A fit of format 1 that was saved again holds None for what it lacked.
            pool=from_state(Pool, {key: value for key, value in state["pool"].items() if value is not None}),
            marginal=MarginalDensity.restored(state["backdrop"]),
            training=training,
        )

    def state(self) -> State:
        return self._own_state() | {"members": [member.state() for member in self.members]}

    def without_rows(self) -> Self:
        coarse = CoarseGrid.of(self.training)
        if not _all_families(self.members):
            notify(
                NotAsFitted("Auto's knots and kernel centres were training cells, so the policy has stand-ins for them")
            )
        return replace(
            self,
            grid=coarse.grid,
            members=[member.without_rows(coarse) for member in self.members],
            marginal=self.marginal.without_rows(coarse),
            held_out=[np.floor(own * 100) / 100 for own in self.held_out],  # A histogram, which still ranks a row.
            training=self.training.emptied(coarse.grid),
            judged_scores=None,
        )

    def identity(self) -> State:
        return self._own_state() | {"members": [member.identity() for member in self.members]}

    def _own_state(self) -> State:
        parts = {"grid": state_of(self.grid), "pool": state_of(self.pool), "backdrop": self.marginal.state()}
        return parts | state_of(self) | self.training.state()

    def log_density(self, values: np.ndarray) -> np.ndarray:
        def score(cells: GriddedRows) -> np.ndarray:
            return self._log_density(cells, self._pooled_scores(cells)[2])

        scores = np.empty((len(values), self.layout.n_labels))
        for rows in track(blocks(len(values), _STEP_ROWS), "Scoring", show=self.options.progress):
            scores[rows] = np.concatenate(self._each_block(score, values, rows, 1))
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        require_memory(2 * len(values) * self._term_count, "A stack's draws for these rows", "Pass a sample of them.")
        if not len(values):
            return np.empty((len(draws), 0, self.layout.n_labels))
        return self._draws.log_proba(self._remembered(self._density_terms, values), draws)

    def prepared(self, values: np.ndarray) -> DrawScorer:
        terms = self._draw_terms(values, rough=True)
        known = replace(terms, to_mean=terms.to_mean - np.log(self.pool.shares))
        return DrawScorer(lambda rows, draws: self._draws.log_proba(known.take(rows), draws), cheap_calls=True)

    def held_out_scores(self) -> tuple[Rows, np.ndarray]:
        if self.judged_scores is None:
            raise lacks("was saved without its held-out scores. Fit it again.")
        return self.training.rows.take(self.training.judged), self.judged_scores

    def score_correlation(self, rows: Rows) -> float:
        return self.held_out_correlation

    def typicality(self, values: np.ndarray) -> np.ndarray:
        """Real rows are less tidy than simulated ones, so a complete row takes the larger of its ranks among both."""
        scores, complete = self._remembered(self.log_density, values), presence_of(values, self.evidence) == 1
        ranks = self._simulated_typicality(values)
        for k, own in enumerate(self.held_out):
            if len(own):
                ranks[complete, k] = np.maximum(ranks[complete, k], tail_share(scores[complete, k], own))
        return ranks

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is not None:
            proposals, terms = self._reservoir
            # p(x) is uncertain too: these weights vary as a Bayesian bootstrap of the training rows would.
            own = np.random.default_rng([self.options.seed, 0xBACD, draw])
            bootstrap = own.gamma(self.n_rows / proposals.effective_size, size=len(proposals.values)) + 1e-12
            return proposals.resampled(y, self._draws.log_proba(terms, np.array([draw]))[0], rng, bootstrap)
        values = np.empty((len(y), len(self.layout.columns)))
        for rows in blocks(len(y), _SIMULATED_ROWS):
            size = max(_FEWEST_PROPOSALS, _PROPOSALS_PER_ROW * len(y[rows]))
            proposals = Proposals.of(self.marginal, self.grid, y[rows], size, rng)
            values[rows] = proposals.resampled(y[rows], self._log_proba(proposals.values), rng)
        return values

    def parameters(self) -> xr.Dataset:
        drawn = self._draws.coefficients.reshape(self.options.chains, self.options.draws, -1)
        weights, offsets = np.split(drawn, [len(self.members)], axis=2)
        variables = {"offset": (("chain", "draw", "label"), offsets)}
        coords: dict[str, Any] = {"label": as_coordinate(self.layout.labels)}
        if self.members:
            variables["weight"], coords["member"] = (("chain", "draw", "member"), weights), self._names
        return xr.Dataset(variables, coords)

    @property
    def parameter_count(self) -> int:
        return len(self.pool.coefficients)

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        return {name: trace for member in self.members for name, trace in member.traces_to_judge().items()}

    def details(self) -> dict[str, Any]:
        lower, upper = np.quantile(self._draws.coefficients[:, : len(self.members)], [0.05, 0.95], axis=0)
        table = {"weight": self.pool.weights, "lower": lower, "upper": upper, "log_loss": self.log_losses}
        held_out = [member.held_out for member in self.members]
        return {"members": pd.DataFrame(table | {"held_out": held_out}, pd.Index(self._names, name="member"))}

    @property
    def _names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def _term_count(self) -> int:
        """How many numbers the draws keep for one row."""
        return self.layout.n_labels * (len(self.members) + MEMBER_DRAWS + 5)

    def _each_block[T](self, work: Callable[[GriddedRows], T], values: np.ndarray, rows: slice, copies: int) -> list[T]:
        """`work` on the blocks of these rows, on every core. It holds `copies` numbers for each row and label."""
        own = values[rows]

        def task(part: slice) -> T:
            try:
                return work(GriddedRows(own[part], self.grid))
            except UndefinedRowError as error:
                error.position += (rows.start or 0) + part.start
                raise

        width = max(len(self.layout.columns), copies * self.layout.n_labels)
        if _all_families(self.members):
            # Families start their own threads, and warn of what they find in each block.
            return [task(part) for part in blocks(len(own), min(4 * _BLOCK_ROWS, 4 * CACHED_NUMBERS // width))]
        return share_rows(task, len(own), min(_BLOCK_ROWS, CACHED_NUMBERS // width))

    def _pooled_scores(self, cells: GriddedRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The members' (member, row, label) terms, each row's presence, and the pool's log P(label | x)."""
        shape = (len(self.members), len(cells), self.layout.n_labels)
        scores = np.reshape([member.log_density(cells) for member in self.members], shape)
        presence = presence_of(cells.values, self.evidence)
        scores[:, presence == 0] = 0.0
        terms = self.pool.terms(scores, presence)
        ruled_out = (scores == -np.inf).all(axis=0) & bool(self.members)
        return terms, presence, np.where(ruled_out, -np.inf, self.pool.log_proba(terms, presence))

    def _log_proba(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate(self._each_block(lambda cells: self._pooled_scores(cells)[2], values, slice(None), 1))

    def _balanced_marginal(self) -> MarginalDensity:
        labels, size = np.arange(self.layout.n_labels), int(np.clip(2 * self.n_rows, *_BALANCING_ROWS))
        proposals = Proposals.of(self.marginal, self.grid, labels, size, np.random.default_rng(0))
        return self.marginal.balanced(proposals, np.exp(self._log_proba(proposals.values)), self.pool.shares)

    def _log_density(
        self, cells: GriddedRows, log_proba: np.ndarray, held_out_of: TrainingRows | None = None
    ) -> np.ndarray:
        def log_marginal(own: GriddedRows) -> np.ndarray:
            if held_out_of is None:
                return self.marginal.log_density(own)
            return self.marginal.held_out_log_density(held_out_of, own.values)

        marginal = log_marginal(cells)
        if self.layout.named("covariate"):
            marginal -= log_marginal(GriddedRows(np.where(self.evidence > 0, np.nan, cells.values), self.grid))
        scores = marginal[:, None] + log_proba - np.log(self.pool.shares)
        return np.where(presence_of(cells.values, self.evidence)[:, None] > 0, scores, 0.0)

    def _draw_terms(self, values: np.ndarray, *, rough: bool = False) -> DrawTerms:
        def of_block(cells: GriddedRows) -> DrawTerms:
            terms, presence, log_proba = self._pooled_scores(cells)
            drawn = (member.log_density_draws(cells) for member in self.members)
            return draws.terms(terms, drawn, presence, log_proba, rough=rough)

        draws = self._draws
        return DrawTerms.joined(self._each_block(of_block, values, slice(None), 4 * MEMBER_DRAWS))

    def _density_terms(self, values: np.ndarray) -> DrawTerms:
        """With these, the draws' `log_proba` are log densities."""
        terms, parts = self._draw_terms(values), self._each_block(self._to_density, values, slice(None), 1)
        return replace(terms, to_mean=terms.to_mean + np.concatenate(parts))

    def _to_density(self, cells: GriddedRows) -> np.ndarray:
        shares = np.log(self.pool.shares)
        return self._log_density(cells, np.tile(shares, (len(cells), 1))) - shares

    @cached_property
    def _draws(self) -> PoolDraws:
        read = np.zeros((len(self.members), len(self.layout.columns)))
        for own, member in zip(read, self.members, strict=True):
            own[member.columns] = 1.0
        return PoolDraws(self.pool, (read * self.evidence) @ read.T, self.n_rows, self.n_draws, self.options.seed)

    def _remembered[T](self, work: Callable[[np.ndarray], T], values: np.ndarray) -> T:
        """Callers that go draw by draw, or label by label, ask about the same rows each time."""
        return self._latest[work.__name__].get(values.tobytes(), lambda: work(values))

    @cached_property
    def _latest(self) -> dict[str, DrawCache[Any]]:
        return defaultdict(lambda: DrawCache(0))

    @cached_property
    def _simulated_typicality(self) -> SimulatedTypicality:
        def score(values: np.ndarray, label: int) -> np.ndarray:
            return self._remembered(self.log_density, values)[:, label]

        return SimulatedTypicality(self.simulate, score, self.layout, max(1000, self.affordable_rows // 5))

    @cached_property
    def _reservoir(self) -> tuple[Proposals, DrawTerms]:
        """Rows that are scored once, and resampled under each draw."""
        rng, labels = np.random.default_rng([self.options.seed, 0x2E5E]), np.arange(self.layout.n_labels)
        size = min(_RESERVOIR_ROWS, len(labels) * self.affordable_rows, _RESERVOIR_NUMBERS // self._term_count)
        proposals = Proposals.of(self.marginal, self.grid, labels, size, rng)
        return proposals, self._draw_terms(proposals.values)


def _all_families(members: list[Member]) -> bool:
    """As in a `Stack`, and not in `Auto`."""
    return all(isinstance(member, FamilyMember) for member in members)


def _clusters(members: list[Member], pool: Pool, training: TrainingRows) -> Clusters:
    """Without a leading member's clusters, a missing cell would not give the marginal of the pool's class densities."""
    leading = (member for member, weight in zip(members, pool.weights, strict=True) if weight > _LEADING_WEIGHT)
    found = filter(None, (member.clusters(training) for member in leading))
    return next(found, Clusters(training, np.arange(training.n_labels)))
