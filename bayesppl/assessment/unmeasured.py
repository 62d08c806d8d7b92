"""The values that an unmeasured cell might take, found without asking which family the density is."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..densities.contract import Posterior
from ..errors import BayesWarning, InputError, UnsupportedError
from ..fitting.record import Record
from .quadrature import node_count

_SAMPLE_ROWS = 4000
_PROBE_ROWS = 50
_FEW_COUNTS, _MOST_COUNTS = 32, 1500
_OUTER_LEVELS = np.array([0, 0.001, 0.003, 0.01])
_LEVELS = np.concatenate([_OUTER_LEVELS, np.linspace(0, 1, 29)[1:-1], 1 - _OUTER_LEVELS[::-1]])
#: Beyond the sample, each cell is about so many times as wide as the last, out to so many times the sample's spread.
_GROWTH, _REACH = 4, 16_000
#: The same reach on a logarithmic scale, where it must not overflow.
_LOG_REACH = 100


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
    def of(cls, record: Record, column: int, sample: np.ndarray | None) -> Self:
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


def marginal_sample(record: Record) -> np.ndarray | None:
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
