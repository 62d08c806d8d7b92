"""What a stack asks of each member, and how any density becomes one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Column, Layout, Rows, are_gaps, positions_of
from ...errors import InputError
from ...numerics import log_mean_exp
from ...storage import Saved, State, state_of
from ...wording import listed
from ..base import Cached, Density, Options, Posterior
from ..capabilities import (
    ReadsCells,
    Saveable,
    ScoresDraws,
    identity_of,
    needs_rows,
    require,
    traces_to_judge,
    without_rows,
)
from ..families import learned_posterior, restored_posterior, screened_out, typed_columns
from ..held_out import scores_by_refits, scores_without_refits
from .coarse_grid import CoarseGrid
from .grid import GriddedRows
from .training_rows import Clusters, TrainingRows

#: How many of its own posterior draws a member contributes.
MEMBER_DRAWS = 48
#: PSIS is trusted while at most this share of the rows have a Pareto k past ArviZ's limit.
_MOST_UNRELIABLE = 0.02
#: A budget of time: the training cells that a classifier's answer for an unknown level is averaged over.
_STAND_INS = 32


class Member(Cached, ABC):
    name: str
    #: How its scores for the judged rows were held out, in words.
    held_out: str
    #: The positions of the stack's columns that it reads.
    columns: np.ndarray
    affordable_rows: int = 200_000
    has_bootstrap_draws: bool = False

    @abstractmethod
    def log_density(self, cells: GriddedRows) -> np.ndarray:
        """(row, label), up to a term that the labels share."""

    @abstractmethod
    def log_density_draws(self, cells: GriddedRows) -> np.ndarray | None:
        """(`MEMBER_DRAWS`, row, label), up to a term that the draws share; None if it has no draws."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def without_rows(self, coarse: CoarseGrid) -> "Member":
        """As `ForgetsRows`, on the new grid."""

    def identity(self) -> State:
        return self.state()

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        return {}

    def clusters(self, training: TrainingRows) -> Clusters | None:
        """None unless it divides some label's rows."""
        return None


@dataclass(eq=False)
class FoldedMember(Member):
    """A model for each fold of the rows, which never saw that fold. The member is the mean of their log densities."""

    name: Annotated[str, Saved("name")]
    columns: Annotated[np.ndarray, Saved("columns")]
    seed: Annotated[list[int], Saved("seed")]

    held_out = "folds"

    @abstractmethod
    def scores_by_fold(self, cells: GriddedRows) -> np.ndarray:
        """(fold, row, label)."""

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        by_fold = self.scores_by_fold(cells)
        return by_fold.sum(axis=0) / len(by_fold)

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray:
        return _jackknife_draws(self.scores_by_fold(cells), self.seed)

    def held_out_scores(self, training: TrainingRows, folds: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        scores = self.scores_by_fold(training.cells.take(training.judged))
        return scores[np.argmax([tested for _, tested in folds], axis=0), np.arange(scores.shape[1])]

    def state(self) -> State:
        return state_of(self)


def _jackknife_draws(by_fold: np.ndarray, seed: list[int]) -> np.ndarray:
    """Normal draws with the jackknife's covariance, from (fold, row, label) scores."""
    mix = np.random.default_rng(seed).standard_normal((MEMBER_DRAWS, len(by_fold)))
    return np.tensordot(mix * np.sqrt(1 - 1 / len(by_fold)), by_fold - by_fold.mean(axis=0), 1)


#: A member, and its held-out (row, label) log densities for the judged rows.
type Trained = tuple[Member, np.ndarray]


def usable_columns(density: Density, frame: pd.DataFrame, target: pd.Series, *, screen: bool) -> tuple[Column, ...]:
    """What the density makes of the columns that it can take. `screen` leaves out identifiers and the like."""
    left_out = screened_out(density, frame) if screen else {}
    names = [name for name in frame.columns if name not in left_out]
    if density._numeric_only:
        names = [name for name in names if Column.of(frame[name]).levels in (None, (False, True))]
    if not names:
        raise InputError(
            f"{density!r} can use none of the columns {listed(frame.columns)}. Leave it out of the stack, or add a "
            "numeric column."
        )
    return typed_columns(density, frame[names], target)


@dataclass(eq=False)
class FamilyMember(Member):
    name: str
    held_out: str
    posterior: Posterior
    #: The stack's layout.
    outer: Layout
    #: A classifier has no draws, so those that were trained without each fold show how unsure it is.
    refits: list[Posterior] = field(default_factory=list)
    #: The log likelihood ratio past which its rows could not tell a label from one that is ruled out.
    depth: float = np.inf
    #: For a classifier: evenly spaced quantiles of the training cells that were filled in, over (quantile, column).
    stand_ins: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.columns = _places(self.posterior.layout, self.outer)
        self.affordable_rows = self.posterior.affordable_rows
        self.has_bootstrap_draws = self.posterior.kind_of_draws == "bootstrap"

    @classmethod
    def trained(
        cls, name: str, density: Density, columns: tuple[Column, ...], training: TrainingRows, options: Options
    ) -> Trained:
        rows = training.rows
        own = _own_rows(replace(rows.layout, columns=columns), rows)
        posterior = learned_posterior(density, own, options)
        if not posterior.has_density and not rows.layout.named("feature"):
            raise InputError(f"{density!r} reads only groups, but a stack needs a feature. Fit it alone, or add one.")
        refits: list[Posterior] = []

        def refit(part: Rows) -> Posterior:
            learned = learned_posterior(density, part, options)
            if isinstance(learned, ReadsCells):
                refits.append(learned)
            return learned

        found = scores_without_refits(posterior, own, training.judged, _MOST_UNRELIABLE)
        scores, how = found or scores_by_refits(own, training.judged, refit)
        stand_ins = _stand_ins(own) if isinstance(posterior, ReadsCells) else None
        return cls(name, how, posterior, rows.layout, refits, np.log1p(training.weights.sum()), stand_ins), scores

    @classmethod
    def restored(cls, state: State, density: Density, rows: Rows, options: Options) -> Self:
        layout = Layout.restored(state["layout"])
        posterior = restored_posterior(density, state["posterior"], _own_rows(layout, rows), options)
        return cls(state["name"], state["held_out"], posterior, rows.layout)

    def state(self) -> State:
        return self._described(require(self.posterior, Saveable).state())

    def without_rows(self, coarse: CoarseGrid) -> Member:
        posterior = without_rows(self.posterior)
        if posterior.layout != self.posterior.layout:
            raise needs_rows(f"the stack's member {self.name} has an effect for each subject", "Fit that member alone")
        return replace(self, posterior=posterior)

    def identity(self) -> State:
        return self._described(identity_of(self.posterior))

    def _described(self, posterior: State) -> State:
        layout = self.posterior.layout.state()
        return {"name": self.name, "held_out": self.held_out, "layout": layout, "posterior": posterior}

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        return self._scores(self.posterior, cells)

    def _scores(self, posterior: Posterior, cells: GriddedRows) -> np.ndarray:
        """A classifier would take an unknown level for a gap, so its answers for the known ones are averaged."""
        values = _recoded(cells.values, self.outer, posterior.layout)
        if self.stand_ins is None:
            return posterior.log_density(values)
        unknown = (np.isnan(cells.values) & ~are_gaps(cells.values))[:, self.columns]
        scores = posterior.log_density(np.where(unknown, self.stand_ins[0], values))
        if (rows := unknown.any(axis=1)).any():
            each = np.concatenate(np.where(unknown[rows], self.stand_ins[:, None], values[rows]))
            scores[rows] = log_mean_exp(posterior.log_density(each).reshape(_STAND_INS, rows.sum(), -1))
        return scores

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray | None:
        if self.refits:
            by_fold = np.array([self._scores(refit, cells) for refit in self.refits])
            return _jackknife_draws((by_fold - by_fold.max(axis=2, keepdims=True)).clip(min=-self.depth), [0])
        if self.posterior.n_draws < 2:
            return None
        draws = np.resize(self.posterior.spaced_draws(MEMBER_DRAWS), MEMBER_DRAWS)
        values = _recoded(cells.values, self.outer, self.posterior.layout)
        return require(self.posterior, ScoresDraws).log_density_draws(values, draws)

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        traces = traces_to_judge(self.posterior)
        return {f"{self.name}: {part}" if part else self.name: trace for part, trace in traces.items()}


def _places(inner: Layout, outer: Layout) -> np.ndarray:
    return pd.Index(outer.names).get_indexer(pd.Index(inner.names))


def _stand_ins(rows: Rows) -> np.ndarray:
    steps, seen = (np.arange(_STAND_INS) + 0.5) / _STAND_INS, rows.design.seen(len(rows))
    stand_ins = np.full((_STAND_INS, len(rows.layout.columns)), np.nan)
    for at, cells in enumerate(rows.values.T):
        if (present := ~np.isnan(cells)).any():
            stand_ins[:, at] = np.quantile(cells[present], steps, method="inverted_cdf", weights=seen[present])
    return stand_ins


def _own_rows(layout: Layout, rows: Rows) -> Rows:
    return Rows(layout, _recoded(rows.values, rows.layout, layout), rows.y, rows.design)


def _recoded(values: np.ndarray, outer: Layout, inner: Layout) -> np.ndarray:
    """The stack's cells as a member encodes them. One may take as levels what another takes as numbers."""
    places = _places(inner, outer)
    recoded = values.take(places, axis=1)
    for cells, place, own in zip(recoded.T, places, inner.columns, strict=True):
        levels, seen = outer.columns[place].levels, ~np.isnan(cells)
        if own.levels == levels:
            if levels is not None and own.role != "covariate":  # Only a covariate's new level is a new group.
                cells[cells >= len(levels)] = np.nan
            continue
        if levels is not None:
            seen &= cells < len(levels)
            cells[~seen] = np.nan
        if levels is None:
            codes = pd.Index(np.array(own.levels, dtype=float)).get_indexer(pd.Index(cells))
            cells[:] = np.where(codes < 0, np.nan, codes)
        elif own.levels is None:
            cells[seen] = np.array(levels, dtype=float)[cells[seen].astype(np.int64)]
        else:
            codes = positions_of(levels, own.levels)[cells[seen].astype(np.int64)]
            cells[seen] = np.where(codes < 0, np.nan, codes)
    return recoded
