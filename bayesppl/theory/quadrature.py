"""Where an unmeasured cell may lie, whatever the family, and adaptive quadrature over it for many rows at once."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..densities import Posterior
from ..errors import BayesWarning, InputError, UnsupportedError
from ..fitting import FitRecord
from ..numerics import log_of

_SAMPLE_ROWS = 4000
_PROBE_ROWS = 50
_FEW_COUNTS, _MOST_COUNTS = 32, 1500
_OUTER_LEVELS = np.array([0, 0.001, 0.003, 0.01])
_LEVELS = np.concatenate([_OUTER_LEVELS, np.linspace(0, 1, 29)[1:-1], 1 - _OUTER_LEVELS[::-1]])
#: Beyond the sample, each cell is about so many times as wide as the last, out to so many times the sample's spread.
_GROWTH, _REACH = 4, 16_000
#: The same reach on a logarithmic scale, where it must not overflow.
_LOG_REACH = 100
#: Candidate values (row, node) → log p(the row with that value | label) as (row, node, label).
type NodeScorer = Callable[[np.ndarray], np.ndarray]
#: The probability of each node within each label (row, node, label) → the loss saved there, and the action taken.
type Saving = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_ROUNDS = 18
_SPLITS = 8
#: How much of the gap between the trapezoid and Simpson's rule is taken as the latter's error in a smooth cell.
_SMOOTH = 0.05


@dataclass(frozen=True, eq=False)
class Support:
    """Where a column's values lie, whatever the row."""

    #: Values with a probability of their own: levels, counts, or a censoring limit.
    atoms: np.ndarray
    #: The first cells for integrating over the rest; empty if there is no rest.
    edges: np.ndarray
    #: Where only whole numbers occur, a wider range for rows that the atoms do not hold; past that, the edges serve.
    counts: np.ndarray | None = None
    #: The column is positive, and the edges are of its logarithm.
    logarithmic: bool = False

    @property
    def most_nodes(self) -> int:
        return max(1, len(self.atoms) + node_count(self.edges), 0 if self.counts is None else len(self.counts))

    @classmethod
    def of(cls, record: FitRecord, column: int, sample: np.ndarray | None) -> Self:
        """`sample` is from `marginal_sample`; without one, the training rows give the range."""
        levels, nothing = record.layout.columns[column].levels, np.empty(0)
        if levels is not None:
            return cls(np.arange(len(levels), dtype=float), nothing)
        if sample is None:
            if record.rows is None:
                raise UnsupportedError("The density neither simulates nor keeps rows, so a column's range is unknown.")
            # Repeats among training rows come of rounding, and say nothing of the density.
            return cls._continuous(record.posterior, record.rows.values, column, nothing)
        cells = sample[np.isfinite(sample[:, column]), column]
        distinct, counts = np.unique_counts(cells)
        if len(distinct) > 1 and (distinct == np.round(distinct)).all():
            return cls._whole(cells, distinct)
        # Values far from 0 repeat now and then by rounding alone.
        return cls._continuous(record.posterior, sample, column, distinct[counts > max(2, len(cells) / 2000)])

    @classmethod
    def _whole(cls, cells: np.ndarray, distinct: np.ndarray) -> Self:
        margin, edges = max(distinct[-1] - distinct[0], 10), _edges(cells)
        low, high = distinct[0] - margin, distinct[-1] + margin
        if distinct[0] >= 0:
            low, edges = max(low, 0), np.unique(edges.clip(min=-0.499))
        return cls(distinct[:_FEW_COUNTS], edges, np.arange(low, high + 1 if high - low < _MOST_COUNTS else low))

    @classmethod
    def _continuous(cls, posterior: Posterior, rows: np.ndarray, column: int, atoms: np.ndarray) -> Self:
        cells = rows[np.isfinite(rows[:, column]) & ~np.isin(rows[:, column], atoms), column]
        if len(np.unique(cells)) < 2 or (len(atoms) and len(cells) < len(rows) / 100):
            return cls(np.union1d(atoms, cells), np.empty(0))
        if cells.min() <= 0 or _allows(posterior, rows[:_PROBE_ROWS], column, -1e-6 * cells.min()):
            return cls(atoms, _edges(cells))
        logs = np.log(cells)
        edges = _edges(logs).clip(max(logs.min() - _LOG_REACH, -700), min(logs.max() + _LOG_REACH, 700))
        return cls(atoms, np.unique(edges), logarithmic=True)


def marginal_sample(record: FitRecord) -> np.ndarray | None:
    """Rows of every label, the same on every call; None if the density cannot simulate."""
    n_labels = record.layout.n_labels
    try:
        y = np.arange(max(_SAMPLE_ROWS, 20 * n_labels)) % n_labels
        return record.posterior.simulate(y, np.random.default_rng(0))
    except UnsupportedError:
        return None


def _edges(cells: np.ndarray) -> np.ndarray:
    """Quantiles, then ever wider cells. These start small where the values crowd against a limit."""
    middle = np.quantile(cells, _LEVELS)
    spread = middle[-6] - middle[5] or np.ptp(cells)

    def outwards(last_gap: float) -> np.ndarray:
        first = np.clip(last_gap, 1e-9 * spread, spread / 4)
        return np.geomspace(first, _REACH * spread, 1 + round(np.emath.logn(_GROWTH, _REACH * spread / first)))

    below, above = middle[0] - outwards(middle[1] - middle[0]), middle[-1] + outwards(middle[-1] - middle[-2])
    return np.unique(np.concatenate([below, middle, above]))


def _allows(posterior: Posterior, rows: np.ndarray, column: int, value: float) -> bool:
    """A family may give a value outside its support no density, refuse it, or warn and treat it as missing."""
    probes = np.array(rows)
    probes[:, column] = value
    try:
        with warnings.catch_warnings(action="error", category=BayesWarning):
            return bool(np.isfinite(posterior.log_density(probes)).any())
    except (InputError, BayesWarning):
        return False


def node_count(edges: np.ndarray) -> int:
    return 3 * (len(edges) + _ROUNDS * _SPLITS) if len(edges) else 0


def integrated(score: NodeScorer, saving: Saving, n_rows: int, edges: np.ndarray) -> np.ndarray:
    """Log masses (row, node, label) by Simpson's rule, starting from the cells between `edges`.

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
    return (logs + log_of(weight)[..., None]).reshape(n_rows, -1, logs.shape[-1])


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
