"""What measuring one more feature is worth: where its value may lie, and adaptive quadrature over that."""

import itertools
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ..data import UserTable, find_column, over_rows
from ..decisions import LabelLosses, Loss, as_loss, conditional_risk, least_risky, rows_of
from ..densities import Posterior, Simulates, require, require_density
from ..errors import InputError, UnsupportedError, require_memory
from ..fitting import Fit, FitRecord, ScoredRows, record_of, say_if_contradicted
from ..notices import ApproximationWarning, Notice, notify, noting
from ..numerics import blocks, log_of
from ..prediction import scores_of
from ..progress import track
from ..wording import listed

#: The numbers in one block of rows × nodes, of which the quadrature holds several copies.
_BLOCK_NUMBERS = 1_000_000
#: A sum over counts is widened if it misses `_COUNTS_MISSED` of the probability. Past `_MASS_MISSED` it warns.
_COUNTS_MISSED = 1e-9
_MASS_MISSED = 0.02
#: The rows simulated to find a column's range, and those of them that test whether it may be negative.
_SAMPLE_ROWS = 4000
_PROBE_ROWS = 50
#: Whole numbers are summed over the lowest `_FEW_COUNTS`, then over a range of up to `_MOST_COUNTS`, then integrated.
_FEW_COUNTS, _MOST_COUNTS = 32, 1500
#: The quantiles between which the first cells lie, closer together in the tails.
_OUTER_LEVELS = np.array([0, 0.001, 0.003, 0.01])
_LEVELS = np.concatenate([_OUTER_LEVELS, np.linspace(0, 1, 29)[1:-1], 1 - _OUTER_LEVELS[::-1]])
#: Beyond the sample, each cell is `_GROWTH` times as wide as the last, out to `_REACH` times the sample's spread.
_GROWTH, _REACH = 4, 16_000
#: On a logarithmic scale, the cells stop this far beyond the sample's logarithms, so that exp does not overflow.
_LOG_REACH = 100
#: Candidate values (row, node) → log p(the row with that value | label) as (row, node, label).
type NodeScorer = Callable[[np.ndarray], np.ndarray]
#: The probability of each node within each label (row, node, label) → the loss saved there, and the action taken.
type Saving = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

#: A budget: each of `_ROUNDS` rounds halves the `_SPLITS` least accurate cells of each row.
_ROUNDS = 18
_SPLITS = 8
#: How much of the gap between the trapezoid and Simpson's rule is taken as the latter's error in a smooth cell.
_SMOOTH = 0.05


@dataclass(frozen=True)
class InconsistentMarginals(Notice):
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"Over the values of {listed(self.columns)}, the density does not add up to the density without that "
            "feature, so those figures are rough. A family such as bp.Gaussian or bp.Parzen does add up."
        )


def value_of_information(
    fit: Fit, data: Any, loss: Loss | Mapping[Any, Any], *, costs: Any = None, class_prior: Any = None
) -> xr.DataArray:
    """The expected fall in loss from measuring each missing feature and then taking the best action, less its cost.

    It looks one measurement ahead. Levels and counts are enumerated, and other numbers integrated by quadrature.

    Parameters
    ----------
    fit : Fit
    data : DataFrame
        Rows with NaN in the cells that have not been measured.
    loss : Loss
    costs : mapping or float, optional
        `{feature: cost}` in the units of the loss, or one cost for all. A feature that is not named is free.
    class_prior : mapping, optional
        Replaces the fit's label shares.

    Returns
    -------
    DataArray (row, feature)
        Positive where measuring pays. NaN for a feature that is already measured, and for a row that every label rules
        out.

    Raises
    ------
    InputError
        If `costs` names an unknown feature or is negative, or the loss does not match the labels.
    UnsupportedError
        If the fit declares only P(label | x).
    """
    record = record_of(fit)
    require_density(record.posterior, "the value of a measurement")
    frame = record.table(data).frame
    prices = _prices(costs, fit.features)
    require_memory(len(frame) * len(prices), "The values", "Work through the rows in batches.")
    table = LabelLosses(as_loss(loss), fit.labels).table(UserTable(frame))
    scores = scores_of(fit.predict(frame, class_prior=class_prior))
    assert isinstance(scores.source, ScoredRows)
    say_if_contradicted(record)
    values = scores.source.values
    # What the gaps say is in the probabilities, and taking a measurement now does not change it.
    log_density = scores.log_density - (0.0 if record.gaps is None else record.gaps.log_density(values))
    rows = _UnmeasuredRows(record.posterior, values, log_density, scores.proba, table)
    columns = [record.layout.names.index(name) for name in fit.features]
    wanted = np.isnan(values[:, columns]) & ~np.isnan(rows.proba[:, :1])
    numeric = [not record.layout.columns[column].categorical for column in columns]
    sample = marginal_sample(record) if wanted[:, numeric].any() else None
    steps = []
    for slot in np.flatnonzero(wanted.any(axis=0)):
        support, chosen = Support.of(record, columns[slot], sample), np.flatnonzero(wanted[:, slot])
        numbers_a_row = support.most_nodes * max(values.shape[1], *table.shape[1:])
        steps += [(slot, support, chosen[part]) for part in blocks(len(chosen), _BLOCK_NUMBERS // numbers_a_row)]
    worth, rough = np.full(wanted.shape, np.nan), np.zeros(len(columns), dtype=bool)
    for slot, support, chosen in track(steps, "Value of information", show=record.options.progress):
        worth[chosen, slot], missed = rows.take(chosen).worth(columns[slot], support)
        rough[slot] |= (np.abs(missed) > _MASS_MISSED).any()
    if rough.any():
        notify(InconsistentMarginals(columns=tuple(itertools.compress(fit.features, rough))))
    return over_rows(worth - prices, frame.index, "value_of_information", feature=fit.features)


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


@dataclass(frozen=True, eq=False)
class _UnmeasuredRows:
    """Rows as they stand before the measurement."""

    posterior: Posterior
    values: np.ndarray
    log_density: np.ndarray
    proba: np.ndarray
    table: np.ndarray

    def take(self, rows: np.ndarray) -> Self:
        parts = (self.values[rows], self.log_density[rows], self.proba[rows], rows_of(self.table, rows))
        return type(self)(self.posterior, *parts)

    def worth(self, column: int, support: Support) -> tuple[np.ndarray, np.ndarray]:
        """The expected saving, and how much probability the nodes missed; negative if they overcounted."""
        n_rows, atoms = len(self.values), support.atoms
        if not len(support.edges) and len(atoms) < 2:
            return np.zeros(n_rows), np.zeros(n_rows)
        log_mass = self._score(column, np.tile(atoms, (n_rows, 1)))
        if support.counts is None:
            return self._integrated(column, support, log_mass) if len(support.edges) else self._expected(log_mass)
        saving, missed = self._expected(log_mass)
        if len(support.counts) and len(far := np.flatnonzero(missed > _COUNTS_MISSED)):
            rows = self.take(far)
            saving[far], missed[far] = rows._expected(rows._score(column, np.tile(support.counts, (len(far), 1))))
        if len(far := np.flatnonzero(missed > _COUNTS_MISSED)):
            saving[far], missed[far] = self.take(far)._integrated(column, support, log_mass[far, :0])
        return saving, missed

    def _integrated(self, column: int, support: Support, log_atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def score(nodes: np.ndarray) -> np.ndarray:
            if support.counts is not None:  # A sum over whole numbers is the integral of a staircase.
                return self._score(column, np.round(nodes) + 0.0)
            cells = np.exp(nodes) if support.logarithmic else nodes
            # An atom's probability is no density, so step off it.
            cells = cells + np.isin(cells, support.atoms) * 1e-9 * np.maximum(
                np.abs(cells), np.diff(support.edges).min()
            )
            return self._score(column, cells) + support.logarithmic * nodes[..., None]

        return self._expected(np.hstack([log_atoms, integrated(score, self._saving, len(self.values), support.edges)]))

    def _score(self, column: int, nodes: np.ndarray) -> np.ndarray:
        if not nodes.size:
            return np.empty((*nodes.shape, self.proba.shape[1]))
        filled = np.repeat(self.values, nodes.shape[1], axis=0)
        filled[:, column] = nodes.ravel()
        log_density = self.posterior.log_density(filled).reshape(*nodes.shape, -1)
        # Nodes may fall outside the support or on a pole, which hold no probability.
        return np.where(log_density < np.inf, log_density, -np.inf)

    @cached_property
    def _gains(self) -> np.ndarray:
        """P(label) × what each action saves against the one that is best now, as (row, label, action)."""
        table = np.broadcast_to(self.table, (len(self.values), *self.table.shape[1:]))
        now = table[np.arange(len(table)), least_risky(conditional_risk(self.proba, self.table))]
        return ((now[:, None] - table) * self.proba[:, None]).mT

    def _saving(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        savings = np.einsum("rnk,rka->arn", mass, self._gains, order="C")
        return savings.max(axis=0), savings.argmax(axis=0)

    def _expected(self, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Normalising within each label keeps the mean of the later probabilities equal to the present ones.
        total = special.logsumexp(log_mass, axis=1)
        found, possible = np.isfinite(total), self.proba > 0
        mass = np.exp(log_mass - np.where(found, total, 0.0)[:, None])
        log_ratio = np.subtract(total, self.log_density, out=np.zeros(total.shape), where=possible)
        return self._saving(mass)[0].sum(axis=1), -np.vecdot(self.proba, np.expm1(log_ratio.clip(max=1)))


def _prices(costs: Any, features: tuple[str, ...]) -> np.ndarray:
    if not isinstance(costs, Mapping | pd.Series):
        costs = dict.fromkeys(features, 0.0 if costs is None else costs)
    prices = np.zeros(len(features))
    for name, cost in costs.items():
        if not isinstance(cost, numbers.Real) or not math.isfinite(cost) or cost < 0:
            raise InputError(f"The cost of {name!r} is {cost!r}; it must be a number, 0 or more, in the loss's units.")
        try:
            prices[features.index(find_column(pd.Index(features), name))] = cost
        except InputError:
            raise InputError(f"costs names {name!r}, but the features are {listed(features, most=25)}.") from None
    return prices


def marginal_sample(record: FitRecord) -> np.ndarray | None:
    """Rows of every label, the same on every call; None if the density cannot simulate."""
    n_labels = record.layout.n_labels
    try:
        y = np.arange(max(_SAMPLE_ROWS, 20 * n_labels)) % n_labels
        return require(record.posterior, Simulates).simulate(y, np.random.default_rng(0))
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
    """A family may give a value outside its support no density, refuse it, or give notice and treat it as missing."""
    probes = np.array(rows)
    probes[:, column] = value
    try:
        with noting(hold=Notice) as objections:
            return bool(np.isfinite(posterior.log_density(probes)).any()) and not objections
    except InputError:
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
