"""Each column's moments within each label, over its observed cells."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Self

import numpy as np

from ...data.layout import Layout
from ...errors import InputError, listed
from ...kernels.compiling import map_blocks
from ...kernels.label_moments import any_between, column_moments, columns_first
from ..contract import Statistics

_BLOCK_CELLS = 400_000
_SAFE_RANGE = (1e-140, 1e140)


def block_rows(n_columns: int) -> int:
    """How many rows to work on at a time, so that they stay in the cache."""
    return max(256, _BLOCK_CELLS // max(n_columns, 20))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """above / below, and 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def relabelled(by_label: np.ndarray, layout: Layout, wider: Layout) -> np.ndarray:
    """An array over labels, with zeros for those that `wider` adds."""
    result = np.zeros((wider.n_labels, *by_label.shape[1:]))
    result[layout.label_positions(wider)] = by_label
    return result


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    #: These three are (label, column), and zero where a label has no cell. `squares` is centred.
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    #: These three are over columns. The extremes of an empty column are NaN.
    lowest: np.ndarray
    highest: np.ndarray
    #: The column has a third value.
    between: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, y: np.ndarray, n_labels: int) -> Self:
        def summarise(rows: slice) -> Self:
            cells = columns_first(values[rows])
            sums, between = np.zeros((len(cells), n_labels, 4)), np.zeros(len(cells), dtype=bool)
            lowest, highest = (pick.reduce(cells, axis=1, initial=np.nan) for pick in (np.fmin, np.fmax))
            column_moments(cells, y[rows].astype(np.int64), sums)
            any_between(cells, lowest, highest, between)
            count, mean, squares, _ = sums.T.copy()
            return cls(count, mean, np.maximum(squares, 0), lowest, highest, between)

        size = max(block_rows(values.shape[1]), 64 * n_labels)
        return reduce(cls.merged, map_blocks(summarise, max(1, len(y)), size))

    def merged(self, other: Self) -> Self:
        """Chan, Golub and LeVeque's pairwise update."""
        count, step = self.count + other.count, other.mean - self.mean
        share = ratio(other.count, count)
        with np.errstate(over="ignore"):  # `varying` refuses such a column.
            squares = self.squares + other.squares + self.count * share * step * step
        ends = np.stack([self.lowest, other.lowest, self.highest, other.highest])
        lowest, highest = np.fmin.reduce(ends), np.fmax.reduce(ends)
        between = self.between | other.between | ((lowest < ends) & (ends < highest)).any(axis=0)
        return type(self)(count, self.mean + share * step, squares, lowest, highest, between)

    def widened(self, layout: Layout, wider: Layout) -> Self:
        count, mean, squares = (relabelled(part, layout, wider) for part in (self.count, self.mean, self.squares))
        return replace(self, count=count, mean=mean, squares=squares)

    def take(self, columns: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[..., columns] for field in fields(self)))

    def varying(self, names: tuple[str, ...]) -> np.ndarray:
        """Whether each column takes more than one value, rounding in the last digit aside."""
        spread = self.highest / 2 - self.lowest / 2
        varying = spread > np.spacing(np.abs(self.highest))
        if len(extreme := np.flatnonzero(varying & ((spread < _SAFE_RANGE[0]) | (spread > _SAFE_RANGE[1])))):
            raise InputError(
                f"Column {listed([names[extreme[0]]])} runs from {self.lowest[extreme[0]]:g} to "
                f"{self.highest[extreme[0]]:g}, so its variance is beyond floating point. Change its units."
            )
        return varying

    @property
    def centre(self) -> np.ndarray:
        """The mean over all labels."""
        return (ratio(self.count, self.count.sum(axis=0)) * self.mean).sum(axis=0)

    @property
    def offset(self) -> np.ndarray:
        """Each label's mean less the centre."""
        return np.where(self.count > 0, self.mean - self.centre, 0.0)

    @property
    def within_dof(self) -> np.ndarray:
        return np.maximum(self.count - 1, 0).sum(axis=0)

    def pooled_variance(self) -> np.ndarray:
        """The variance within labels; where no label varies, the total variance spread over all the rows."""
        within, count = self.squares.sum(axis=0), self.count.sum(axis=0)
        total = (within + (self.count * self.offset**2).sum(axis=0)) / count
        return np.where(within > 1e-20 * total, ratio(within, self.within_dof), total / (1 + self.within_dof))
