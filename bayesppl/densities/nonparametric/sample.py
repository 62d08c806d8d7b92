"""The training rows as Parzen and KNN use them: standardised, weighted, and in units that are left out together."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ...data import Rows, independent_label_counts, separated
from ..ordering import ContentOrder
from ..scaling import Scaling

#: Tuning leaves out 300 to 1,000 rows in turn, as far as the budget `_PROBE_PAIRS` on pairs of rows allows.
_MOST_PROBES = 1000
_FEWEST_PROBES = 300
_PROBE_PAIRS = 50_000_000
#: A budget of time: weights that add up to no more than this may be expanded to single rows.
_MOST_EXPANDED = 200_000
#: Heavier rows are cut into a few pieces each, so that leaving one out keeps most of its row, as the expansion would.
_PIECES_PER_ROW = 8
_FEWEST_PIECES = 4000


def entries_of(rows: Rows) -> Rows:
    """The rows in the form that a weighted table shares with its expansion, at a cost that ignores huge weights."""
    if rows.times_seen.sum() <= _MOST_EXPANDED:
        return separated(rows, _MOST_EXPANDED)
    return separated(rows, int(np.clip(_PIECES_PER_ROW * len(rows), _FEWEST_PIECES, _MOST_EXPANDED)))


def scaling_and_label_order(rows: Rows, entries: Rows, *, scale: bool) -> tuple[Scaling, np.ndarray]:
    """Columns and labels take their random numbers in the order of their content, and not in the table's."""
    order = ContentOrder.of(entries)
    scaling = Scaling.of(rows.values[:, order.columns], scale=scale, weights=rows.weights)
    constants = scaling.constants[np.argsort(order.columns)]
    return replace(scaling, used=order.columns[scaling.used], constants=constants), order.labels


@dataclass(frozen=True, eq=False)
class StandardisedRows:
    """Rows sorted by label, then in an order that is as good as random but owes nothing to the table's."""

    values: np.ndarray
    y: np.ndarray
    #: Each row's position among the entries.
    origin: np.ndarray
    slack: np.ndarray
    #: Each row's mass in the density. They add up to the rows seen, and a label's to its share of those.
    weights: np.ndarray
    #: What each row counts for in a held-out score.
    headcount: np.ndarray
    #: How many independent rows each is worth. A record with its copies is one.
    worth: np.ndarray
    #: Codes from 0 that a subject's rows share. A record's copies are already one row.
    units: np.ndarray
    grouped: bool
    #: Every row stands alone and was seen once.
    plain: bool
    #: The order in which the labels take their random numbers.
    label_order: np.ndarray

    @classmethod
    def of(cls, entries: Rows, scaling: Scaling, label_order: np.ndarray) -> Self:
        values, y, design = scaling.standardised(entries.values), entries.y, entries.design
        weights = worth = design.seen(len(y))
        if design.groups is not None:
            assert entries.weights is not None
            worth, shares = entries.weights, independent_label_counts(y, entries.layout.n_labels, design)
            weights = worth / entries.label_counts[y] * (shares / shares.sum() * weights.sum())[y]
        elif design.stretches is not None:
            worth = weights if entries.weights is None else entries.weights
        elif design.units is not None:
            worth = np.minimum(weights, 1)
        tie_breaks = [key for key in (design.times, design.groups, design.frequencies) if key is not None]
        order = np.lexsort([*tie_breaks, *values.T, np.argsort(label_order)[y]])
        order = order[np.random.default_rng(0).permutation(len(y))]
        order = order[np.argsort(y[order], kind="stable")]
        return cls(
            values[order],
            y[order],
            order,
            scaling.slack,
            weights[order],
            design.headcount(len(y))[order],
            worth[order],
            np.arange(len(y)) if design.units is None else pd.factorize(design.units[order])[0],
            grouped=design.groups is not None,
            plain=design.plain,
            label_order=label_order,
        )

    def members(self, label: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.y, [label, label + 1]))

    def weights_of(self, at: np.ndarray) -> np.ndarray | None:
        """None if all are 1, which spares the arithmetic."""
        return None if self.plain else self.weights[at]

    def probes(self, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows to leave out in turn when tuning, and their weights: so few that the cost is linear in the table."""
        among = among[np.argsort(np.argsort(self.label_order)[self.y[among]], kind="stable")]
        return self.representatives(among, int(np.clip(_PROBE_PAIRS // len(self.y), _FEWEST_PROBES, _MOST_PROBES)))

    def representatives(self, among: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most so many of these rows, and weights of about 1 under which they stand for all of them."""
        headcount = self.headcount[among]
        if len(among) <= most:
            return among, headcount / headcount.mean() if len(among) else headcount
        edges = headcount.cumsum()  # Systematic sampling, which cannot miss a heavy row.
        marks = np.linspace(0, edges[-1], most, endpoint=False)
        chosen, times = np.unique_counts(np.searchsorted(edges, marks, side="right"))
        return among[chosen], times

    def spreads(self) -> np.ndarray:
        """Each column's standard deviation."""
        if self.plain:
            return np.nanstd(self.values, axis=0)
        total = self.weights @ ~np.isnan(self.values)
        gaps = self.values - self.weights @ np.nan_to_num(self.values) / total
        return np.sqrt(self.weights @ np.nan_to_num(gaps) ** 2 / total)

    def steps(self) -> np.ndarray:
        """Each column's resolution: the smallest gap between two of its values."""
        gaps = np.diff(np.sort(self.values, axis=0), axis=0)
        return np.where(gaps > self.slack / 2, gaps, np.inf).min(axis=0, initial=np.inf)

    def tuning_units(self) -> np.ndarray:
        """A number for each row, shared by the rows that tuning leaves out together.

        Without groups these are wider than `units`: repeats that are too few to be called copies still predict each
        other perfectly. On a grid with fewer cells than rows they stand alone, since new rows will equal them too.
        """
        span = np.nanmax(self.values, axis=0) - np.nanmin(self.values, axis=0)
        if self.grouped or np.log1p(span / self.steps()).sum() < np.log(self.weights.sum()):
            return self.units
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
        for label in self.label_order:
            own = np.flatnonzero(self.y[at] == label)
            for column, missing in enumerate(np.isnan(spread[own, 0]).T):
                if missing.any():
                    donors = self.donors(label, column)
                    strata = rng.permuted(np.tile(np.arange(copies), (missing.sum(), 1)), axis=1)
                    levels = (strata + rng.random(strata.shape)) / copies
                    spread[own[missing], :, column] = quantiles(
                        self.values[donors, column], self.weights_of(donors), levels
                    )
        return spread


def quantiles(values: np.ndarray, weights: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
    """The values at these shares of the total weight, without interpolation, so infinite values are welcome."""
    if weights is None:
        return np.sort(values)[(levels * len(values)).astype(np.int64)]
    order = np.argsort(values, kind="stable")
    edges = weights[order].cumsum()
    # Rounding must not decide a level that falls on an edge.
    return values[order[np.searchsorted(edges[:-1], levels * edges[-1] * (1 + 1e-12), side="right")]]
