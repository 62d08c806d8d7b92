"""Simulating a column whose censored rows are flagged in another.

The model gives the time of the event, but not the time at which watching stopped. That is drawn from the training rows,
by the Kaplan–Meier estimate with the two roles swapped, and independently of the label, as the likelihood assumes.
"""

import numpy as np
import pytensor.tensor as pt

from ...data import Rows
from ...errors import UnsupportedError
from .row_graph import ObservedFactor, Point, RowGraph, plain_function
from .tracing import filled, typical_cells, value_ancestors


class FlaggedCensoring:
    def __init__(self, graph: RowGraph, factor: ObservedFactor, rows: Rows, point: Point) -> None:
        (self._column,), self._flags, place = factor.source.columns, sorted(factor.flags), factor.flagged_bounds[0]
        inputs = list(factor.rv.owner.inputs)
        # Times are negated for censoring from below.
        self._sign = 1.0 if place == 2 else -1.0
        bound, inputs[place] = inputs[place], pt.full_like(inputs[place], self._sign * np.inf, dtype="float64")
        #: The distribution before it is censored.
        self.rv = factor.rv.owner.op(*inputs)
        found = value_ancestors([inputs[0], *(step.rv for step in graph.steps if step is not factor)])
        reread = any(factor.flags & set(source.columns) for source, cells in graph.cells.items() if cells in found)
        if (
            reread
            or len(factor.flagged_bounds) > 1
            or not value_ancestors([bound]).isdisjoint(one.value for one in graph.latents)
        ):
            raise UnsupportedError(
                f"{factor.name!r} is flagged as censored on both sides, or by a column that the density also uses "
                "otherwise, so rows cannot be simulated. Use held-out rows."
            )
        usable = ~np.isnan(rows.values[:, [self._column, *self._flags]]).any(axis=1)
        values = filled(rows.values[usable], typical_cells(rows.values))
        (limits,) = plain_function(graph.inputs, [bound])(*graph.arguments(point, rows.y[usable], values))
        censored = limits.ravel() == values[:, self._column]
        self._flags_of = {status: values[censored == status][:, self._flags] for status in (False, True)}
        weights = np.ones(len(values)) if rows.weights is None else rows.weights[usable]
        self._limits, self._shares = _limit_shares(self._sign * values[:, self._column], censored, weights)

    def censor(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Cut short the times in these rows, and set their flags."""
        times, limits = self._sign * values[:, self._column], rng.choice(self._limits, len(values), p=self._shares)
        values[:, self._column] = self._sign * np.minimum(times, limits)
        for status, flags in self._flags_of.items():
            rows = np.flatnonzero((times >= limits) == status)
            if len(flags):
                values[np.ix_(rows, self._flags)] = flags[rng.integers(len(flags), size=len(rows))]


def _limit_shares(times: np.ndarray, censored: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times at which watching stops, the last of which is never, and their probabilities."""
    distinct, at = np.unique(times, return_inverse=True)
    stopped, ended = np.bincount(at, weights * censored), np.bincount(at, weights)
    later = np.append(ended[::-1].cumsum()[::-1][1:], 0.0)
    hazard = np.divide(stopped, stopped + later, out=np.zeros(len(distinct)), where=stopped > 0)
    watched = np.concatenate([[1.0], np.cumprod(1 - hazard), [0.0]])
    return np.append(distinct, np.inf), -np.diff(watched)
