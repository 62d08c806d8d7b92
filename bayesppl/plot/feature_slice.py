"""A line or a plane through the features, on which a fit and a rule can be drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..data import Column, find_column, numeric_cells, positions_of
from ..decisions import Decision, Rule, checked_rule, losses_for, taken_actions
from ..densities import ReadsCells, Simulates, require
from ..errors import InputError, MissingCellError, UnsupportedError
from ..fitting import Fit, record_of, scored
from ..notices import noting
from ..prediction import FarRows, scores_of
from ..wording import counted, listed, short
from .style import name_ticks

#: Enough rows to find a column's 0.2% and 99.8% points.
_SIMULATED_ROWS = 4000


@dataclass(frozen=True, eq=False)
class Span:
    """One column's stretch of an axis."""

    column: Column
    at: int
    low: float
    high: float
    #: Only whole numbers are scored, since a count or a level has no density between them.
    whole: bool

    def positions(self, count: int) -> np.ndarray:
        inset = 1e-6 * self.whole
        return np.linspace(self.low + inset, self.high - inset, count)

    def values(self, positions: np.ndarray) -> np.ndarray:
        return np.round(positions) + 0.0 if self.whole else positions

    def mark(self, ax: Axes, axis: Literal["x", "y"]) -> None:
        if self.column.levels is not None:
            name_ticks(ax, axis, self.column.levels)
        elif self.whole:
            ax.locator_params(axis=axis, integer=True)
        getattr(ax, f"set_{axis}lim")(self.low, self.high)


class FeatureSlice:
    """Some columns vary. The others are integrated out, or held at a typical value where the density needs them.

    A picture's corners lie far from the training rows on purpose, so that notice is held back.
    """

    def __init__(self, fit: Fit, rule: Rule | None, features: Sequence[Any] | None, count: int, data: Any) -> None:
        self.record, self.rule = record_of(fit), checked_rule(rule)
        layout = self.record.layout
        self._frame = None if data is None else self.record.table(data).frame
        self._known_rows()
        self.spans = [self._span(layout.names.index(name)) for name in _chosen(fit, features, count)]
        self._held: dict[str, Any] = {}
        self._base = self._base_row()
        self._amounts = {name: self._typical_amount(name) for name in losses_for(self.rule, fit.labels).columns}

    @property
    def note(self) -> str:
        """What became of the columns that are not drawn."""
        hidden = len(self.record.layout.named("feature")) - sum(span.column.role == "feature" for span in self.spans)
        hidden -= sum(column.role == "feature" for column in self._held_columns)
        held = [f"{short(name)} = {short(value)}" for name, value in self._held.items()]
        parts = [f"{counted(hidden, 'other feature')} integrated out"] if hidden else []
        if held:
            parts.append(f"at {', '.join(held)}" if len(held) <= 3 else f"{len(held)} columns held at typical values")
        return "; ".join(parts)

    def rows(self, *columns: np.ndarray) -> np.ndarray:
        values = np.tile(self._base, (len(columns[0]), 1))
        values[:, [span.at for span in self.spans]] = np.column_stack(columns)
        return values

    def decide(self, values: np.ndarray) -> Decision:
        amounts = {name: values[:, own.at] if isinstance(own, Span) else own for name, own in self._amounts.items()}
        frame = pd.DataFrame(amounts, index=pd.RangeIndex(len(values)))
        with noting(hold=FarRows):
            return self.rule.decide(scored(self.record, values, frame.index, unknown=np.isnan(values)), frame)

    def stability(self, decision: Decision, values: np.ndarray, most_draws: int) -> np.ndarray:
        scores = scores_of(decision.prediction)
        few = scored(
            self.record, values, scores.index, scores.model_log_density, most_draws, np.isnan(values)
        ).corrected
        with noting(hold=FarRows):
            return replace(taken_actions(decision).choice, prediction=few).stability_and_regret[0]

    def _known_rows(self) -> None:
        """Rows that say where to look: the user's, the training rows, or simulated ones."""
        record, layout = self.record, self.record.layout
        #: Each of the user's rows' label position, −1 where it is not known.
        self.y: np.ndarray | None = None
        if self._frame is not None:
            if not len(self._frame):
                raise InputError("data has no rows. Pass some, or leave it out.")
            self.known = layout.encode(self._frame)
            self.y = np.full(len(self.known), -1)
            if layout.target in self._frame:
                codes, seen = pd.factorize(self._frame[layout.target])
                self.y = np.append(positions_of(seen, layout.labels), -1)[codes]
        elif record.rows is not None:
            self.known = record.rows.values
        else:
            y = np.arange(_SIMULATED_ROWS) % layout.n_labels
            try:
                self.known = require(record.posterior, Simulates).simulate(y, np.random.default_rng(0))
            except UnsupportedError:
                raise InputError("This fit cannot say where its rows lie. Pass some of them: data=...") from None

    def _cells(self, at: int) -> np.ndarray:
        cells = self.known[:, at][~np.isnan(self.known[:, at])]
        if not len(cells):
            raise InputError(f"Column {self.record.layout.names[at]!r} is missing in every row. Pass other data.")
        return cells

    def _span(self, at: int) -> Span:
        column = self.record.layout.columns[at]
        if column.categorical:
            return Span(column, at, -0.5, column.n_levels - 0.5, True)
        cells = self._cells(at)
        low, high = np.quantile(cells, [0.002, 0.998], method="nearest")
        room = 0.08 * (high - low) or 0.1 * abs(low) or 1.0
        if (cells == np.round(cells)).all():
            floor = min(cells.min(), 1) if cells.min() >= 0 else -np.inf
            return Span(column, at, max(low - round(room), floor) - 0.5, high + round(room) + 0.5, True)
        # A positive column may be a scale or a rate, which must not cross zero.
        return Span(column, at, max(low - room, low / 2) if cells.min() > 0 else low - room, high + room, False)

    def _typical(self, at: int) -> float:
        cells = self._cells(at)
        if self.record.layout.columns[at].categorical:
            return float(np.bincount(cells.astype(int)).argmax())
        return float(np.quantile(cells, 0.5, method="nearest"))

    def _base_row(self) -> np.ndarray:
        columns, shown = self.record.layout.columns, [span.at for span in self.spans]
        probe = np.array(
            [np.nan if column.role == "context" else self._typical_or_nan(at) for at, column in enumerate(columns)]
        )
        others = [at for at, column in enumerate(columns) if at not in shown and column.role == "feature"]
        # Usually all the others can go at once; if not, they go one by one, as far as the density allows.
        if not self._hide(probe, others):
            for at in others:
                self._hide(probe, [at])
        held = [int(at) for at in np.flatnonzero(~np.isnan(probe)) if at not in shown]
        self._held_columns = [columns[at] for at in held]
        for at, column in zip(held, self._held_columns, strict=True):
            if column.levels is None:
                self._held[column.name] = f"{probe[at]:.4g}"
            else:
                self._held[column.name] = (*column.levels, "a new level")[min(int(probe[at]), column.n_levels)]
        return probe

    def _typical_or_nan(self, at: int) -> float:
        return np.nan if np.isnan(self.known[:, at]).all() else self._typical(at)

    def _hide(self, probe: np.ndarray, positions: list[int]) -> bool:
        if isinstance(self.record.posterior, ReadsCells):  # A classifier may take a gap, but integrates nothing out.
            return False
        trial = probe.copy()
        trial[positions] = np.nan
        try:
            self.record.posterior.log_density(trial[None])
        except MissingCellError:
            return False
        probe[:] = trial
        return True

    def _typical_amount(self, name: str) -> Span | float:
        """What a loss that depends on the row gets for this column: an axis, or else the median."""
        names = self.record.layout.names
        if drawn := [span for span in self.spans if span.column.name == name and not span.column.categorical]:
            return drawn[0]
        if self._frame is not None:
            cells = self._frame[find_column(self._frame.columns, name, "loss's column")]
            amount = float(pd.Series(numeric_cells(cells, name)).median())
        elif name in names and not self.record.layout.columns[names.index(name)].categorical:
            amount = self._typical(names.index(name))
        else:
            raise InputError(f"The loss depends on the column {name!r}, so pass rows that have it: data=...")
        self._held.setdefault(name, f"{amount:.4g}")
        return amount


def _chosen(fit: Fit, features: Sequence[Any] | None, count: int) -> list[str]:
    columns = pd.Index([*fit.features, *fit.covariates])
    if features is None:
        names = list(columns[:count])
    else:
        wanted = [features] if np.ndim(features) == 0 else features
        names = list(dict.fromkeys(find_column(columns, name, "feature") for name in wanted))
    if len(names) != count:
        raise InputError(
            f"This picture needs {count} different features, not {listed(names)}; the fit has {listed(columns)}."
        )
    return names
