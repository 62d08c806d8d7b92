"""A trained stack: p(x | label) = p(x) · P(label | x) / share, with p(x) the backdrop's and P(label | x) the pool's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data.labels import as_coordinate
from ...data.layout import Layout
from ...errors import UndefinedRowError
from ...kernels.compiling import blocks
from ...progress import track
from ..contract import Options, Posterior, State
from .backdrop import Backdrop
from .draws import DrawTerms, PoolDraws
from .grid import Cells, Grid, relevance
from .member import MEMBER_DRAWS, Member, Trained, Training, fields_of
from .pool import Pool
from .resampling import Proposals

_BLOCK_NUMBERS = 400_000
_BLOCK_ROWS = 8192
_SIMULATED_ROWS = 30_000
_PROPOSALS_PER_ROW = 3
_FEWEST_PROPOSALS = 2000
_RESERVOIR_ROWS = 12_000


@dataclass(eq=False)
class StackPosterior(Posterior):
    layout: Layout
    options: Options
    grid: Grid
    members: list[Member]
    pool: Pool
    backdrop: Backdrop
    #: Over the layout's columns: each one's share of the evidence about the label.
    evidence: np.ndarray
    #: Each member's log loss on the held-out rows, alone and uncalibrated.
    log_losses: np.ndarray
    n_rows: int

    tuned_on_labels = True

    def __post_init__(self) -> None:
        self.draw_shape = self.options.draw_shape
        seconds_per_row = 2e-5 + 3e-7 * len(self.grid.columns) * self.layout.n_labels
        own = 1.5 / (seconds_per_row * self.layout.n_labels)
        theirs = min((member.affordable_rows for member in self.members), default=200_000)
        self.affordable_rows = int(max(1000, min(own, theirs / (1 + _PROPOSALS_PER_ROW))))

    @classmethod
    def pooled(cls, trained: list[Trained], training: Training, options: Options) -> Self:
        layout, grid, y = training.rows.layout, training.cells.grid, training.y[training.judged]
        evidence = np.zeros(len(layout.columns))
        evidence[grid.columns] = relevance(training.bin_counts, grid.unordered)
        evidence *= [column.role == "feature" for column in layout.columns]
        scores = np.reshape([own for _, own in trained], (len(trained), len(y), layout.n_labels))
        presence = _presence(training.rows.values[training.judged], evidence)
        pool = Pool.of(scores, y, presence)
        members, backdrop = [member for member, _ in trained], Backdrop.of(training, pool.shares)
        return cls(
            layout, options, grid, members, pool, backdrop, evidence, pool.log_losses(scores, y), len(training.y)
        )

    @classmethod
    def restored(cls, state: State, layout: Layout, options: Options, members: list[Member]) -> Self:
        parts = (Grid(**state["grid"]), members, Pool(**state["pool"]), Backdrop.restored(state["backdrop"]))
        return cls(layout, options, *parts, state["evidence"], state["log_losses"], state["n_rows"])

    def state(self) -> State:
        return self._own_state() | {"members": [member.state() for member in self.members]}

    def identity(self) -> State:
        return self._own_state() | {"members": [member.identity() for member in self.members]}

    def _own_state(self) -> State:
        parts = {"grid": fields_of(self.grid), "pool": fields_of(self.pool), "backdrop": self.backdrop.state()}
        return parts | {"evidence": self.evidence, "log_losses": self.log_losses, "n_rows": self.n_rows}

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scores = np.empty((len(values), self.layout.n_labels))
        for rows in track(self._blocks(len(values), 1), "Scoring", show=self.options.progress):
            cells = Cells(values[rows], self.grid)
            try:
                scores[rows] = self._log_density(cells, self._judge(cells)[2])
            except UndefinedRowError as error:
                raise UndefinedRowError(rows.start + error.position) from None
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        # Callers that go draw by draw ask about the same rows each time.
        key, known = values.tobytes(), self._last_rows.get("terms")
        if known is None or known[0] != key:
            known = self._last_rows["terms"] = (key, self._draw_terms(values))
        return self._draws.log_density(known[1], draws)

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is not None:
            proposals, terms = self._reservoir
            # The backdrop is uncertain too: these weights vary as a Bayesian bootstrap of the training rows would.
            own = np.random.default_rng([self.options.seed, 0xBACD, draw])
            bootstrap = own.gamma(self.n_rows / proposals.effective_size, size=len(proposals.values)) + 1e-12
            return proposals.resampled(y, self._draws.log_proba(terms, np.array([draw]))[0], rng, bootstrap)
        values = np.empty((len(y), len(self.layout.columns)))
        for rows in blocks(len(y), _SIMULATED_ROWS):
            size = max(_FEWEST_PROPOSALS, _PROPOSALS_PER_ROW * len(y[rows]))
            proposals = Proposals.of(self.backdrop, self.grid, y[rows], size, rng)
            parts = [self._judge(Cells(proposals.values[part], self.grid)) for part in self._blocks(len(proposals), 1)]
            values[rows] = proposals.resampled(y[rows], np.concatenate([part[2] for part in parts]), rng)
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

    def _blocks(self, n_rows: int, copies: int) -> list[slice]:
        width = max(len(self.layout.columns), copies * self.layout.n_labels)
        return blocks(n_rows, min(_BLOCK_ROWS, _BLOCK_NUMBERS // width))

    def _judge(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The members' (member, row, label) terms, each row's presence, and the pool's log P(label | x)."""
        shape = (len(self.members), len(cells), self.layout.n_labels)
        scores = np.reshape([member.log_density(cells) for member in self.members], shape)
        presence = _presence(cells.values, self.evidence)
        scores[:, presence == 0] = 0.0
        terms = self.pool.terms(scores, presence)
        ruled_out = np.isneginf(scores).all(axis=0) & bool(self.members)
        return terms, presence, np.where(ruled_out, -np.inf, self.pool.log_proba(terms, presence))

    def _log_density(self, cells: Cells, log_proba: np.ndarray) -> np.ndarray:
        backdrop = self.backdrop.log_density(cells)
        if self.layout.named("covariate"):
            backdrop -= self.backdrop.log_density(Cells(np.where(self.evidence > 0, np.nan, cells.values), self.grid))
        scores = backdrop[:, None] + log_proba - np.log(self.pool.shares)
        return np.where(_presence(cells.values, self.evidence)[:, None] > 0, scores, 0.0)

    def _draw_terms(self, values: np.ndarray) -> DrawTerms:
        parts = []
        for rows in self._blocks(len(values), MEMBER_DRAWS):
            cells = Cells(values[rows], self.grid)
            terms, presence, log_proba = self._judge(cells)
            moved = np.zeros((MEMBER_DRAWS, *log_proba.shape))
            for member, own, weight in zip(self.members, terms, self._draws.member_weights, strict=True):
                if (drawn := member.log_density_draws(cells)) is not None:
                    moved += weight * self.pool.moved_terms(own, drawn, presence)
            parts.append(self._draws.terms(terms, moved, presence, log_proba, self._log_density(cells, log_proba)))
        return DrawTerms.joined(parts)

    @cached_property
    def _draws(self) -> PoolDraws:
        read = np.zeros((len(self.members), len(self.layout.columns)))
        for own, member in zip(read, self.members, strict=True):
            own[member.columns] = 1.0
        return PoolDraws(self.pool, (read * self.evidence) @ read.T, self.n_draws, self.options.seed)

    @cached_property
    def _last_rows(self) -> dict[str, tuple[bytes, DrawTerms]]:
        return {}

    @cached_property
    def _reservoir(self) -> tuple[Proposals, DrawTerms]:
        """Rows that are scored once, and resampled under each draw."""
        rng, labels = np.random.default_rng([self.options.seed, 0x2E5E]), np.arange(self.layout.n_labels)
        size = min(_RESERVOIR_ROWS, 2 * len(labels) * self.affordable_rows)
        proposals = Proposals.of(self.backdrop, self.grid, labels, size, rng)
        return proposals, self._draw_terms(proposals.values)


def _presence(values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The share of the evidence that each row has observed: exactly 1 for all of it, and exactly 0 for none."""
    missing = np.isnan(values)
    seen, unseen = ~missing @ evidence, missing @ evidence
    return seen / np.maximum(seen + unseen, 1e-300)
