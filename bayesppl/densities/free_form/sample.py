"""The standardised training rows that Parzen windows and nearest neighbours consist of."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.layout import Rows
from .scaling import Scaling

_MOST_PROBES = 1000
_FEWEST_PROBES = 300
_PROBE_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows sorted by label, then in an order that is as good as random but owes nothing to the table's."""

    values: np.ndarray
    y: np.ndarray
    #: Each row's position in the table.
    origin: np.ndarray
    slack: np.ndarray

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling) -> Self:
        values = scaling.standardised(rows.values)
        order = np.lexsort([*values.T, rows.y])[np.random.default_rng(0).permutation(len(rows))]
        order = order[np.argsort(rows.y[order], kind="stable")]
        return cls(values[order], rows.y[order], order, scaling.slack)

    def members(self, label: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.y, [label, label + 1]))

    def probes(self, among: np.ndarray) -> np.ndarray:
        """Those of the rows to leave out in turn when tuning: few enough that the cost is linear in the table."""
        most = np.clip(_PROBE_PAIRS // len(self.y), _FEWEST_PROBES, _MOST_PROBES)
        return among[np.linspace(0, len(among), min(most, len(among)), endpoint=False).astype(np.int64)]

    def steps(self) -> np.ndarray:
        """Each column's resolution: the smallest gap between two of its values."""
        gaps = np.diff(np.sort(self.values, axis=0), axis=0)
        return np.where(gaps > self.slack / 2, gaps, np.inf).min(axis=0, initial=np.inf)

    def identities(self) -> np.ndarray:
        """A number for each row, shared by the rows that tuning leaves out together.

        A row's copy would predict it perfectly, so copies go together. On a grid with fewer cells than rows, equal
        rows are no copies: new rows will equal them too.
        """
        span = np.nanmax(self.values, axis=0) - np.nanmin(self.values, axis=0)
        if np.log1p(span / self.steps()).sum() < np.log(len(self.y)):
            return np.arange(len(self.y))
        labelled = np.column_stack([self.y, np.nan_to_num(self.values, nan=np.inf)])
        return np.unique(labelled, axis=0, return_inverse=True)[1]

    def donors(self, label: int, column: int) -> np.ndarray:
        """The rows whose values a label's missing cell ranges over: its own or, if it has none, everyone's."""
        members = self.members(label)
        own = members[~np.isnan(self.values[members, column])]
        return own if len(own) else np.flatnonzero(~np.isnan(self.values[:, column]))

    def spread_out(self, at: np.ndarray, copies: int, rng: np.random.Generator) -> np.ndarray:
        """Rows as (row, copy, column), each missing cell ranging over its donors' values by stratified sampling."""
        spread = np.repeat(self.values[at, None], copies, axis=1)
        for label in np.unique(self.y[at]):
            own = np.flatnonzero(self.y[at] == label)
            for column, missing in enumerate(np.isnan(spread[own, 0]).T):
                if missing.any():
                    donors = np.sort(self.values[self.donors(label, column), column])
                    strata = rng.permuted(np.tile(np.arange(copies), (missing.sum(), 1)), axis=1)
                    ranks = (strata + rng.random(strata.shape)) / copies * len(donors)
                    spread[own[missing], :, column] = donors[ranks.astype(np.int64)]
        return spread
