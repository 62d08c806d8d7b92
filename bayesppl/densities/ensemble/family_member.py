"""Any density as a member of a stack, and its scores for training rows that it did not learn from."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ...data import Column, Layout, Rows, positions_of, unusable_columns
from ...errors import InputError, UnsupportedError
from ...numerics import blocks
from ...wording import listed
from ..base import Density, Options, Posterior, State
from .grid import GriddedRows
from .member import MEMBER_DRAWS, Member, Trained

_FOLDS = 5
_FEWEST_DRAWS = 200
_BLOCK_NUMBERS = 4_000_000
#: PSIS is trusted while at most this share of the rows have a Pareto k past ArviZ's limit.
_MOST_UNRELIABLE = 0.02


def usable_columns(density: Density, frame: pd.DataFrame, target: pd.Series, *, screen: bool) -> tuple[Column, ...]:
    """What the density makes of the columns that it can take. `screen` leaves out identifiers and the like."""
    left_out = unusable_columns(frame) if screen and density._screens_columns else {}
    names = [name for name in frame.columns if name not in left_out]
    if density._numeric_only:
        names = [name for name in names if Column.of(frame[name]).levels in (None, (False, True))]
    if not names:
        raise InputError(
            f"{density!r} can use none of the columns {listed(frame.columns)}. Leave it out of the stack, or add a "
            "numeric column."
        )
    return density._columns(frame[names], target)


@dataclass(eq=False)
class FamilyMember(Member):
    name: str
    held_out: str
    posterior: Posterior
    #: The stack's layout.
    outer: Layout

    def __post_init__(self) -> None:
        self.columns = _places(self.posterior.layout, self.outer)
        self.affordable_rows = self.posterior.affordable_rows

    @classmethod
    def trained(
        cls, name: str, density: Density, columns: tuple[Column, ...], rows: Rows, judged: np.ndarray, options: Options
    ) -> Trained:
        own = _own_rows(replace(rows.layout, columns=columns), rows)
        posterior = density._posterior(own, options)
        scores, how = held_out_scores(posterior, own, judged, lambda part: density._posterior(part, options))
        return cls(name, how, posterior, rows.layout), scores

    @classmethod
    def restored(cls, state: State, density: Density, rows: Rows, options: Options) -> Self:
        layout = Layout.from_json(state["layout"])
        posterior = density._restore(state["posterior"], layout, options, _own_rows(layout, rows))
        return cls(state["name"], state["held_out"], posterior, rows.layout)

    def state(self) -> State:
        return self._described(self.posterior.state())

    def identity(self) -> State:
        return self._described(self.posterior.identity())

    def _described(self, posterior: State) -> State:
        layout = self.posterior.layout.to_json()
        return {"name": self.name, "held_out": self.held_out, "layout": layout, "posterior": posterior}

    def log_density(self, cells: GriddedRows) -> np.ndarray:
        return self.posterior.log_density(_recoded(cells.values, self.outer, self.posterior.layout))

    def log_density_draws(self, cells: GriddedRows) -> np.ndarray | None:
        if self.posterior.n_draws < 2:
            return None
        values = _recoded(cells.values, self.outer, self.posterior.layout)
        return self.posterior.log_density_draws(
            values, np.resize(self.posterior.spaced_draws(MEMBER_DRAWS), MEMBER_DRAWS)
        )

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        traces = self.posterior.traces_to_judge()
        return {f"{self.name}: {part}" if part else self.name: trace for part, trace in traces.items()}


def _places(inner: Layout, outer: Layout) -> np.ndarray:
    return pd.Index(outer.names).get_indexer(pd.Index(inner.names))


def _own_rows(layout: Layout, rows: Rows) -> Rows:
    return Rows(layout, _recoded(rows.values, rows.layout, layout), rows.y)


def _recoded(values: np.ndarray, outer: Layout, inner: Layout) -> np.ndarray:
    """The stack's cells as a member encodes them. One may take as levels what another takes as numbers."""
    places = _places(inner, outer)
    recoded = values.take(places, axis=1)
    for cells, place, own in zip(recoded.T, places, inner.columns, strict=True):
        levels, seen = outer.columns[place].levels, ~np.isnan(cells)
        if own.levels == levels:
            continue
        if levels is None:
            codes = pd.Index(np.array(own.levels, dtype=float)).get_indexer(pd.Index(cells))
            cells[:] = np.where(codes < 0, np.nan, codes)
        elif own.levels is None:
            cells[seen] = np.array(levels, dtype=float)[cells[seen].astype(np.int64)]
        else:
            codes = positions_of(levels, own.levels)[cells[seen].astype(np.int64)]
            cells[seen] = np.where(codes < 0, np.nan, codes)
    return recoded


def held_out_scores(
    posterior: Posterior, rows: Rows, judged: np.ndarray, train: Callable[[Rows], Posterior]
) -> tuple[np.ndarray, str]:
    """log p(x | label) over (judged row, label), by the cheapest sound way, and that way's name."""
    # Bins or edges that the labels chose have seen every row, and would flatter the member.
    if posterior.tuned_on_labels:
        return fold_scores(rows, judged, train), "folds"
    with suppress(UnsupportedError):
        return posterior.leave_one_out(rows)[judged], "leave-one-out"
    if posterior.trace is not None and posterior.n_draws >= _FEWEST_DRAWS:
        scores, pareto_k = psis_scores(posterior, rows.take(judged))
        if np.mean(pareto_k > min(1 - 1 / np.log10(posterior.n_draws), 0.7)) <= _MOST_UNRELIABLE:
            return scores, "PSIS-LOO"
    return fold_scores(rows, judged, train), "folds"


def psis_scores(posterior: Posterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Weighting each draw by 1 / p(row | its label, θ) removes the row from θ, for every label. Also Pareto k."""
    from arviz_stats.base import array_stats

    draws = np.arange(posterior.n_draws)
    scores, pareto_k = np.empty((len(rows), rows.layout.n_labels)), np.zeros(len(rows))
    for part in blocks(len(rows), _BLOCK_NUMBERS // (len(draws) * rows.layout.n_labels)):
        per_draw = posterior.log_density_draws(rows.values[part], draws)
        own = per_draw[:, np.arange(per_draw.shape[1]), rows.y[part]].T
        # A row that every draw scores alike, such as an empty one, has no tail to smooth.
        varies = np.ptp(own, axis=1) > 1e-9
        log_weights = np.zeros(own.shape)
        if varies.any():
            with warnings.catch_warnings(action="ignore"):  # The caller judges the Pareto k values.
                log_weights[varies], pareto_k[part][varies] = array_stats.psislw(own[varies])
        scores[part] = special.logsumexp(per_draw + special.log_softmax(log_weights, axis=1).T[..., None], axis=0)
    return scores, pareto_k


def fold_scores(rows: Rows, judged: np.ndarray, train: Callable[[Rows], Posterior]) -> np.ndarray:
    """By refitting, in stratified folds."""
    order = np.random.default_rng(0).permutation(len(rows))
    fold_of = np.empty(len(rows), dtype=np.int64)
    fold_of[order[np.argsort(rows.y[order], kind="stable")]] = np.arange(len(rows)) % _FOLDS
    scores = np.empty((len(judged), rows.layout.n_labels))
    for fold in np.unique(fold_of[judged]):
        inside = fold_of[judged] == fold
        scores[inside] = train(rows.take(fold_of != fold)).log_density(rows.values[judged[inside]])
    return scores
