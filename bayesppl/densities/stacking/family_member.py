"""Any density as a member of a stack, on the columns that it can use."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data.columns import Column
from ...data.labels import positions_of
from ...data.layout import Layout, Rows
from ...data.screening import unusable_columns
from ...errors import InputError, listed
from ..contract import Density, Options, Posterior, State
from .grid import Cells
from .held_out import held_out_scores
from .member import MEMBER_DRAWS, Member, Trained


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

    def log_density(self, cells: Cells) -> np.ndarray:
        return self.posterior.log_density(_recoded(cells.values, self.outer, self.posterior.layout))

    def log_density_draws(self, cells: Cells) -> np.ndarray | None:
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
