"""Standardising columns, and setting aside those that never vary."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from ..data import ROUNDING, negligible_step, varies
from ..storage import Saved

#: Standardised cells stop here, so that sums of their squares stay finite.
_FARTHEST = 1e140
#: The median of |Z| for a standard normal Z.
NORMAL_MEDIAN_DEVIATION = 0.6745


@dataclass(frozen=True, eq=False)
class Scaling:
    #: The positions of the columns that vary. The others have no influence.
    used: Annotated[np.ndarray, Saved("used")]
    centre: Annotated[np.ndarray, Saved("centre")]
    spread: Annotated[np.ndarray, Saved("spread")]
    #: How far rounding may have moved the difference of two standardised cells, by column.
    slack: Annotated[np.ndarray, Saved("slack")]
    #: Every column's largest value (NaN if it has none), which simulated rows repeat where it never varies.
    constants: Annotated[np.ndarray, Saved("constants")]

    @classmethod
    def of(
        cls, values: np.ndarray, *, scale: bool = True, robust: bool = False, weights: np.ndarray | None = None
    ) -> Self:
        """By mean and standard deviation or, if `robust`, by median and the deviation of the central rows.

        A row counts as many times as its weight says, which must be positive.
        """
        low, high = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
        size = np.maximum(np.abs(low), np.abs(high))
        used = np.flatnonzero(varies(low, high))
        centre, spread = np.zeros(len(used)), np.ones(len(used))
        for at, column in enumerate(used):
            present = ~np.isnan(values[:, column])
            cells, own = values[present, column], weights_at(weights, present)
            centre[at] = weighted_median(cells, own) if robust else np.average(cells, weights=own)
            gaps = np.abs(cells - centre[at])
            if scale and robust:  # Zeros would shrink it to nothing.
                off = gaps > max(ROUNDING * abs(centre[at]), negligible_step(cells))
                spread[at] = weighted_median(gaps[off], weights_at(own, off)) / NORMAL_MEDIAN_DEVIATION
            elif scale:
                spread[at] = gaps.max() * np.sqrt(np.average(np.square(gaps / gaps.max()), weights=own))
        return cls(used, centre, spread, ROUNDING * size[used] / spread, high)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray((values[:, self.used] - self.centre) / self.spread).clip(-_FARTHEST, _FARTHEST)

    def restored(self, standardised: np.ndarray) -> np.ndarray:
        values = np.tile(self.constants, (len(standardised), 1))
        values[:, self.used] = self.centre + self.spread * standardised
        return values

    def log_jacobian(self, standardised: np.ndarray) -> np.ndarray:
        """What turns each row's standardised log density into one in the data's units."""
        return -np.where(np.isnan(standardised), 0.0, np.log(self.spread)).sum(axis=1)


def weights_at(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def total_weight(weights: np.ndarray | None, n_rows: int) -> float:
    """Rounded, so that ten rows of a tenth reach any threshold that one row does."""
    return n_rows if weights is None else round(float(weights.sum()), 9)


def weighted_median(cells: np.ndarray, weights: np.ndarray | None) -> float:
    """With whole weights, the median of the cells repeated that often."""
    if weights is None:
        return float(np.median(cells))
    order = np.argsort(cells)
    below = np.cumsum(weights[order])
    # An even split falls between two cells, even if rounding has tipped the sums.
    middle = np.searchsorted(below, below[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(cells[order[middle]].mean())
