"""The values that an unmeasured cell might take, as nodes with weights, found from log densities alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..errors import UnsupportedError
from ..fitting.record import Record
from ..kernels.bayes_formula import log_of

#: Candidate values (row, node) → log p(the row with that value | label) as (row, node, label).
type Scorer = Callable[[np.ndarray], np.ndarray]
#: The probability of each node within each label (row, node, label) → the loss saved there, and the action taken.
type Saving = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_SAMPLE_ROWS = 4000
_MOST_COUNTS = 1500
_QUANTILES = 33
_TAIL_STEPS = 4.0 ** np.arange(-1, 8)
_ROUNDS = 18
_SPLITS = 8
#: How much of the gap between the trapezoid and Simpson's rule is taken as the latter's error in a smooth cell.
_SMOOTH = 0.05
NODES = 3 * (_QUANTILES + 2 * len(_TAIL_STEPS) + _ROUNDS * _SPLITS)


@dataclass(frozen=True, eq=False)
class Support:
    """Where a column's values lie, whatever the row."""

    #: Values with a probability of their own: levels, counts, or a censoring limit.
    atoms: np.ndarray
    #: The first cells for integrating over the rest; empty for a categorical column.
    edges: np.ndarray
    #: Only whole numbers occur. The edges then serve rows whose counts the atoms do not hold.
    whole: bool = False

    @classmethod
    def of(cls, record: Record, column: int, sample: np.ndarray | None) -> Self:
        levels = record.layout.columns[column].levels
        if levels is not None:
            return cls(np.arange(len(levels), dtype=float), np.empty(0))
        if sample is None and record.rows is None:
            raise UnsupportedError("The density neither simulates nor keeps rows, so a column's range is unknown.")
        cells = (record.rows.values if sample is None else sample)[:, column]  # type: ignore[union-attr]
        cells = cells[np.isfinite(cells)]
        distinct, counts = np.unique_counts(cells)
        if len(distinct) < 2:
            return cls(distinct, np.empty(0))
        middle = np.quantile(cells, np.linspace(0, 1, _QUANTILES))
        spread = middle[-3] - middle[2] or np.ptp(cells)
        edges = np.concatenate([middle[0] - spread * _TAIL_STEPS, middle, middle[-1] + spread * _TAIL_STEPS])
        if sample is None:  # Repeats among training rows come of rounding, and say nothing of the density.
            return cls(np.empty(0), np.unique(edges))
        if (distinct == np.round(distinct)).all():
            margin = np.ceil(max(spread, 10))
            low, high = distinct[0] - margin, distinct[-1] + margin
            if distinct[0] >= 0:
                low, edges = max(low, 0), edges.clip(min=-0.499)
            return cls(np.arange(low, high + 1) if high - low < _MOST_COUNTS else np.empty(0), np.unique(edges), True)
        # Values far from 0 repeat now and then by rounding alone.
        repeated = counts > max(2, len(cells) / 2000)
        return cls(distinct[repeated], np.unique(edges) if counts[~repeated].sum() > len(cells) / 100 else np.empty(0))


def marginal_sample(record: Record) -> np.ndarray | None:
    """Rows of every label, the same on every call; None if the density cannot simulate."""
    n_labels = record.layout.n_labels
    try:
        y = np.arange(max(_SAMPLE_ROWS, 20 * n_labels)) % n_labels
        return record.posterior.simulate(y, np.random.default_rng(0))
    except UnsupportedError:
        return None


def integrated(score: Scorer, saving: Saving, n_rows: int, edges: np.ndarray, log_atoms: np.ndarray) -> np.ndarray:
    """Log masses (row, node, label) by Simpson's rule, after `log_atoms` of the same form.

    Each round halves the few cells of each row that are least accurate, for the densities or for the saving. That finds
    a narrow peak, a far one, and the kink where the action changes. Every row gets the same work, whatever its batch.
    """
    row = np.arange(n_rows)[:, None]
    points = np.insert(edges, range(1, len(edges)), (edges[:-1] + edges[1:]) / 2)
    thirds = 2 * np.arange(len(edges) - 1)[:, None] + np.arange(3)
    # Each cell's start, middle and end, and the log densities there: (row, cell, 3) and (row, cell, 3, label).
    at = np.tile(points[thirds], (n_rows, 1, 1))
    logs = score(np.tile(points, (n_rows, 1)))[:, thirds]
    for _ in range(_ROUNDS):
        worst = np.argsort(-_inaccuracy(at, logs, saving), axis=1, kind="stable")[:, :_SPLITS]
        old_at, old_logs = at[row, worst], logs[row, worst]
        new_at = (old_at[:, :, :-1] + old_at[:, :, 1:]) / 2
        new_logs = score(new_at.reshape(n_rows, -1)).reshape(*new_at.shape, -1)
        five_at, five_logs = np.dstack([old_at, new_at]), np.dstack([old_logs, new_logs])
        at[row, worst], logs[row, worst] = five_at[:, :, [0, 3, 1]], five_logs[:, :, [0, 3, 1]]
        at, logs = np.hstack([at, five_at[:, :, [1, 4, 2]]]), np.hstack([logs, five_logs[:, :, [1, 4, 2]]])
    weight = (at[:, :, 2:] - at[:, :, :1]) * np.array([1, 4, 1]) / 6
    return np.hstack([log_atoms, (logs + log_of(weight)[..., None]).reshape(n_rows, -1, logs.shape[-1])])


def _inaccuracy(at: np.ndarray, logs: np.ndarray, saving: Saving) -> np.ndarray:
    tiny = np.finfo(float).tiny
    top = logs.max(axis=(1, 2), keepdims=True)
    mass = np.exp(logs - np.where(np.isfinite(top), top, 0.0)) * (at[:, :, 2] - at[:, :, 0])[:, :, None, None]
    mass /= mass.sum(axis=(1, 2), keepdims=True).clip(min=tiny) / 3
    saved, action = (figure.reshape(at.shape) for figure in saving(mass.reshape(len(at), -1, mass.shape[-1])))
    saved /= saved.sum(axis=(1, 2), keepdims=True).clip(min=tiny) / 3
    bend = np.abs(mass[:, :, 0] - 2 * mass[:, :, 1] + mass[:, :, 2]).mean(axis=2)
    bend += np.abs(saved[:, :, 0] - 2 * saved[:, :, 1] + saved[:, :, 2])
    return bend * np.where((action[:, :, 0] == action[:, :, 1]) & (action[:, :, 1] == action[:, :, 2]), _SMOOTH, 1.0)
