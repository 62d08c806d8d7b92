"""Each column's moments within each label, over its observed cells."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse, special

from ...data import FEWEST_TO_SHARE, Layout, rounded_outwards, varies
from ...errors import InputError
from ...numerics import CACHED_NUMBERS, kernel, map_blocks, vectorised_kernel
from ...storage import Saved
from ...wording import listed
from ..base import Statistics

#: The spreads whose fourth powers stay well within float64.
_SAFE_RANGE = (1e-60, 1e60)
#: A cap on `heaviness`, so that one outlier cannot let the prior swamp the rows. It is a matter of judgement.
_HEAVIEST = 50
#: A label's prior narrows only if its variance is surely under 1 / this of the pooled one. That too is judgement.
_SLACK = 4


def block_rows(n_columns: int) -> int:
    """How many rows to work on at a time, so that they stay in the cache."""
    return max(256, CACHED_NUMBERS // max(n_columns, 20))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """above / below, and 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def nearest_whole(counts: np.ndarray) -> np.ndarray:
    """Counts that were worked out from means, without the rounding error. Fractional weights keep their fractions."""
    return np.where(np.abs(counts - np.round(counts)) < 1e-9 + 1e-11 * np.abs(counts), np.round(counts), counts)


def relabelled(by_label: np.ndarray, layout: Layout, wider: Layout) -> np.ndarray:
    """An array over labels, with zeros for those that `wider` adds."""
    result = np.zeros((wider.n_labels, *by_label.shape[1:]))
    result[layout.label_positions(wider)] = by_label
    return result


@dataclass(frozen=True, eq=False)
class Moments(Statistics):
    #: These five are (label, column), and zero where a label has no cell. The sums of powers are centred.
    count: Annotated[np.ndarray, Saved("count")]
    mean: Annotated[np.ndarray, Saved("mean")]
    squares: Annotated[np.ndarray, Saved("squares")]
    cubes: Annotated[np.ndarray, Saved("cubes")]
    fourths: Annotated[np.ndarray, Saved("fourths")]
    #: These three are over columns. The extremes of an empty column are NaN.
    lowest: Annotated[np.ndarray, Saved("lowest")]
    highest: Annotated[np.ndarray, Saved("highest")]
    #: The column has a third value.
    between: Annotated[np.ndarray, Saved("between")]

    @classmethod
    def of(cls, values: np.ndarray, y: np.ndarray, n_labels: int, weights: np.ndarray | None = None) -> Self:
        if sparse.issparse(values):
            return cls._of_sparse(values, y, n_labels, np.ones(len(y)) if weights is None else weights)

        def summarise(rows: slice) -> Any:
            cells = columns_first(values[rows])
            sums, between = np.zeros((5, n_labels, len(cells))), np.zeros(len(cells), dtype=bool)
            lowest, highest = (pick.reduce(cells, axis=1, initial=np.nan) for pick in (np.fmin, np.fmax))
            if weights is None:
                column_moments(*grouped(cells, y[rows], n_labels), sums)
            else:
                weighted_moments(cells, y[rows].astype(np.int64), np.array(weights[rows], dtype=float), sums)
            any_between(cells, lowest, highest, between)
            count, mean, squares, cubes, fourths = sums
            return cls(count, mean, squares, cubes, fourths, lowest, highest, between)

        size = max(block_rows(values.shape[1]), 64 * n_labels)
        return reduce(cls.merged, map_blocks(summarise, max(1, len(y)), size))

    @classmethod
    def _of_sparse(cls, values: sparse.csr_array, y: np.ndarray, n_labels: int, weights: np.ndarray) -> Self:
        """The stored cells are summed one by one, and each label's zeros in a column all at once."""
        stored, width = values.tocoo(), values.shape[1]
        (row, column), cells = stored.coords, stored.data
        place, present = y[row] * width + column, ~np.isnan(cells)

        def summed(terms: Any) -> np.ndarray:
            return np.bincount(place, weights[row] * terms, n_labels * width).reshape(n_labels, width)

        # The rows tell exactly whether there is a zero, where a difference of weights would leave rounding.
        rows_stored = np.bincount(place, minlength=n_labels * width).reshape(n_labels, width)
        has_zero = rows_stored < np.bincount(y, minlength=n_labels)[:, None]
        zeros = np.where(has_zero, np.bincount(y, weights, n_labels)[:, None] - summed(1.0), 0.0)
        count = zeros + summed(present)
        mean = ratio(summed(np.nan_to_num(cells)), count)
        step = np.nan_to_num(cells - mean.ravel()[place])
        with np.errstate(over="ignore", invalid="ignore"):  # `varying` refuses such a column.
            squares, cubes, fourths = (summed(step**power) + zeros * (-mean) ** power for power in (2, 3, 4))
        zero = np.where(has_zero.any(axis=0), 0.0, np.nan)
        lowest, highest = zero.copy(), zero.copy()
        np.fmin.at(lowest, column, cells)
        np.fmax.at(highest, column, cells)
        between = (lowest < zero) & (zero < highest)
        between[column[(lowest[column] < cells) & (cells < highest[column])]] = True
        return cls(count, mean, squares, cubes, fourths, lowest, highest, between)

    def without_extremes(self) -> Self:
        """Those of a column of two values are its levels, and stay."""
        lowest, highest = rounded_outwards(self.lowest, self.highest)
        levels = ~self.between & (self.count.sum(axis=0) >= FEWEST_TO_SHARE)
        return replace(
            self, lowest=np.where(levels, self.lowest, lowest), highest=np.where(levels, self.highest, highest)
        )

    def merged(self, other: Self) -> Self:
        """Each part's powers, moved to the joint mean by the binomial theorem, add up."""
        count = self.count + other.count
        step, share = other.mean - self.mean, ratio(other.count, count)
        with np.errstate(over="ignore", invalid="ignore"):  # `varying` refuses such a column.
            squares, cubes, fourths = self._moved(-share * step) + other._moved((1 - share) * step)
        ends = np.stack([self.lowest, other.lowest, self.highest, other.highest])
        lowest, highest = np.fmin.reduce(ends), np.fmax.reduce(ends)
        between = self.between | other.between | ((lowest < ends) & (ends < highest)).any(axis=0)
        return type(self)(count, self.mean + share * step, squares, cubes, fourths, lowest, highest, between)

    def _moved(self, by: np.ndarray) -> np.ndarray:
        """The sums of powers 2 to 4 of (x − mean + by)."""
        squares = self.squares + self.count * by * by
        cubes = self.cubes + by * (2 * self.squares + squares)
        return np.stack([squares, cubes, self.fourths + by * (4 * self.cubes + by * (5 * self.squares + squares))])

    def widened(self, layout: Layout, wider: Layout) -> Self:
        by_label = {name: part for name, part in vars(self).items() if part.ndim == 2}
        return replace(self, **{name: relabelled(part, layout, wider) for name, part in by_label.items()})

    def take(self, columns: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[..., columns] for field in fields(self)))

    def varying(self, names: tuple[str, ...]) -> np.ndarray:
        """Whether each column takes more than one value, rounding in the last digit aside."""
        spread = self.highest / 2 - self.lowest / 2
        varying = varies(self.lowest, self.highest)
        if len(extreme := np.flatnonzero(varying & ((spread < _SAFE_RANGE[0]) | (spread > _SAFE_RANGE[1])))):
            raise InputError(
                f"Column {listed([names[extreme[0]]])} runs from {self.lowest[extreme[0]]:g} to "
                f"{self.highest[extreme[0]]:g}, so its moments are beyond floating point. Change its units."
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
        """Fractional weights can leave cells that vary, but are worth under two rows. Half of that worth counts."""
        return np.maximum(self.count - 1, np.where(self.squares > 0, self.count / 2, 0)).sum(axis=0)

    @property
    def sums(self) -> np.ndarray:
        return nearest_whole(self.count * self.mean)

    def pooled_variance(self) -> np.ndarray:
        """The variance within labels; where no label varies, the total variance spread over all the rows."""
        within, count = self.squares.sum(axis=0), self.count.sum(axis=0)
        total = (within + (self.count * self.offset**2).sum(axis=0)) / count
        return np.where(within > 1e-20 * total, ratio(within, self.within_dof), total / (1 + self.within_dof))

    def heaviness(self) -> np.ndarray:
        """How many of a label's cells say as much about its variance as one normal cell would: (kurtosis − 1) / 2."""
        kurtosis = np.where(self._flat(), self.count, self.count * ratio(self.fourths, self.squares**2))
        return np.clip((kurtosis - 1) / 2, 1, _HEAVIEST)

    def narrowing(self) -> np.ndarray:
        """The share of the pooled variance that suits a label's prior: 1 unless its own cells show far less."""
        dof = np.maximum(self.count - 1, 1)
        worth = dof / self.heaviness()
        at_most = self.squares / dof * worth / np.maximum(special.chdtri(worth, 0.999), 1e-30)
        return np.where(self._flat(), 1.0, np.minimum(_SLACK * at_most / self.pooled_variance(), 1))

    def _flat(self) -> np.ndarray:
        """Where a label's cells are all alike, rounding aside."""
        return self.squares <= self.count * np.maximum(np.spacing(self.mean) ** 2, 1e-24 * self.pooled_variance())


def columns_first(values: np.ndarray) -> np.ndarray:
    """A (column, row) copy. Whatever the input's memory order, kernels then compile for one array type."""
    return np.array(values.T, order="C")


def grouped(cells: np.ndarray, y: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells with each label's rows side by side, and the edges between the labels."""
    edges, out = np.append(0, np.bincount(y, minlength=n_labels).cumsum()), np.empty(cells.shape)
    _group(cells, y.astype(np.int64), edges, out)
    return out, edges


@kernel
def _group(cells: np.ndarray, y: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    order, filled = np.empty(len(y), np.uint32), edges.copy()
    for row in range(len(y)):
        order[filled[y[row]]] = row
        filled[y[row]] += 1
    for column in range(len(cells)):
        source, target = cells[column], out[column]
        for place in range(len(y)):
            target[place] = source[order[place]]


@vectorised_kernel
def column_moments(cells: np.ndarray, edges: np.ndarray, moments: np.ndarray) -> None:
    """Fill the zeroed (5, label, column) array with the count, the mean and the centred sums of powers 2 to 4."""
    for column in range(len(cells)):
        for label in range(len(edges) - 1):
            own = cells[column, edges[label] : edges[label + 1]]
            # Measuring from the label's first cell keeps the digits of a column far from zero.
            origin = np.nan
            for origin in own:
                if origin == origin:
                    break
            count = total = squares = cubes = fourths = 0.0
            for row in range(len(own)):
                step = own[row] - origin
                count += 1.0 if step == step else 0.0
                total += step if step == step else 0.0
            if count == 0:
                continue
            mean = origin + total / count
            for row in range(len(own)):
                step = own[row] - mean if own[row] == own[row] else 0.0
                squares += step * step
                cubes += step * step * step
                fourths += step * step * (step * step)
            for order, moment in enumerate((count, mean, squares, cubes, fourths)):
                moments[order, label, column] = moment


@kernel
def weighted_moments(cells: np.ndarray, y: np.ndarray, weights: np.ndarray, moments: np.ndarray) -> None:
    """As `column_moments`, for rows in any order. The mean is a running one, which keeps its digits."""
    for column in range(len(cells)):
        own, count, mean = cells[column], moments[0, :, column], moments[1, :, column]
        for row in range(len(y)):
            if own[row] == own[row]:
                count[y[row]] += weights[row]
                mean[y[row]] += (own[row] - mean[y[row]]) * (weights[row] / count[y[row]])
        for row in range(len(y)):
            if own[row] == own[row]:
                step = own[row] - mean[y[row]]
                moments[2, y[row], column] += weights[row] * step * step
                moments[3, y[row], column] += weights[row] * step * step * step
                moments[4, y[row], column] += weights[row] * step * step * (step * step)


@kernel
def any_between(cells: np.ndarray, lowest: np.ndarray, highest: np.ndarray, between: np.ndarray) -> None:
    """Mark the columns with a cell strictly between their extremes."""
    for column in range(len(cells)):
        for row in range(cells.shape[1]):
            if (lowest[column] < cells[column, row]) & (cells[column, row] < highest[column]):
                between[column] = True
                break
