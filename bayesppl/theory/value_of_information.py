"""What measuring one more feature is worth."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ..data import find_column, over_rows
from ..decisions import Loss, as_loss, conditional_risk, least_risky, rows_of
from ..densities import Posterior
from ..errors import InputError, require_memory, warn
from ..fitting import Fit
from ..numerics import blocks
from ..progress import track
from ..wording import listed
from .parameters import require_fit
from .quadrature import Support, integrated, marginal_sample

_BLOCK_NUMBERS = 1_000_000
_COUNTS_MISSED = 1e-9
_MASS_MISSED = 0.02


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
    """
    record, frame = require_fit(fit)._record, fit._frame(data)
    prices = _prices(costs, fit.features)
    require_memory(len(frame) * len(prices), "The values", "Work through the rows in batches.")
    table = as_loss(loss)._table(fit.labels, frame, frame.index)
    prediction = fit.predict(frame, class_prior=class_prior)
    values = prediction._source.values  # type: ignore[union-attr]
    rows = _UnmeasuredRows(record.posterior, values, prediction._log_density, prediction._proba, table)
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
        warn(
            f"Over the values of {listed(np.array(fit.features)[rough])}, the density does not add up to the density "
            "without that feature, so those figures are rough. A family such as bp.Gaussian or bp.Parzen does add up."
        )
    return over_rows(worth - prices, frame.index, "value_of_information", feature=fit.features)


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
