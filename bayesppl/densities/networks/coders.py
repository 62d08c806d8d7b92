"""How one column's cells become a node's codes, and back.

A network models the codes. Inside a bin, a numeric column has one shape for all labels, so that shape moves no
probability; it makes the density a proper one, for `simulate` and `typicality`.

A cut is the position of a distinct value: it falls between that value and the next. Rows are counted by their
weights throughout, so with groups it takes subjects, not repeated rows, to earn a cut.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from scipy.special import xlogy

from ...data import Column, real_steps, rounded_outwards, varies
from ...storage import Saved
from ..scaling import total_weight, weights_at

#: A column with no more distinct values than this is taken to have those values only.
_FEW_VALUES = 8
#: The flat pieces of a column's shape. All labels share it, so their number moves no probability.
_SHAPE_PIECES = 16
#: Just off the middle of a gap: rounded data often falls exactly there, where a change of units would tip it.
_INTO_GAP = 0.5 + 2**0.5 / 1000
#: Beyond the range, P(excess > z) = (1 + z / scale)^−power. That is nearly exponential close by, yet no distance makes
#: the log density so large that it swamps the differences between labels. The scale is in widths of the outer piece.
_TAIL_POWER, _TAIL_WIDTHS = 20, 5
#: Budgets for the supervised cuts: the places that are tried, and the depth, which allows 32 bins.
_MOST_CANDIDATES = 4096
_MOST_HALVINGS = 5
#: With this many rows for each label, a column that the labels do not cut gets four bins instead of two.
_AMPLE_ROWS = 100


@dataclass(frozen=True, eq=False)
class LevelCoder:
    size: Annotated[int, Saved("size")]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return np.fmax(cells, 0)

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return codes


@dataclass(frozen=True, eq=False)
class ConstantCoder:
    """A column that never varied in training, which has no influence whatever a new row holds."""

    value: Annotated[float | None, Saved("value")]
    size = 1

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return np.zeros(len(cells), dtype=int)

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.full(len(codes), np.nan if self.value is None else self.value)


@dataclass(frozen=True, eq=False)
class Bins:
    """A numeric column, divided into pieces that make up its bins."""

    #: Between the pieces; a cell on a boundary belongs below it.
    boundaries: Annotated[np.ndarray, Saved("boundaries")]
    bin_of_piece: Annotated[np.ndarray, Saved("bin_of_piece")]
    #: P(piece | its bin).
    share: Annotated[np.ndarray, Saved("share")]

    @property
    def size(self) -> int:
        return int(self.bin_of_piece[-1]) + 1

    @cached_property
    def edges(self) -> np.ndarray:
        return self.boundaries[np.diff(self.bin_of_piece) > 0]

    def encode(self, cells: np.ndarray) -> np.ndarray:
        return self.edges.searchsorted(cells)

    def _draw_pieces(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Each bin's shares sum to 1, so bin b covers the running sum from b to b + 1.
        return np.searchsorted(np.cumsum(self.share)[:-1], codes + rng.random(len(codes)))


@dataclass(frozen=True, eq=False)
class Atoms(Bins):
    """A numeric column of a few repeated values, such as 0 and 1. Each piece is one value."""

    values: Annotated[np.ndarray, Saved("values")]
    rows: Annotated[float, Saved("rows")]

    def log_shape(self, cells: np.ndarray) -> np.ndarray:
        """log P(cell | its bin). Any other value counts as the nearest, made rare by 1 / rows and by its distance."""
        piece = np.searchsorted(self.boundaries, cells)
        shape = np.log(self.share)[piece]
        gap, distance = np.diff(self.values).min(), np.abs(cells - self.values[piece])
        off = np.flatnonzero(distance > 1e-4 * gap)
        shape[off] -= np.log(self.rows) + (_TAIL_POWER + 1) * _log_stretch(distance[off], _TAIL_WIDTHS * gap)
        return shape

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.values[self._draw_pieces(codes, rng)]


@dataclass(frozen=True, eq=False)
class Histogram(Bins):
    """Flat pieces over the training range. The first and last pieces are the tails beyond it."""

    #: The density is then a probability of whole numbers.
    integer: Annotated[bool, Saved("integer")]

    def without_extremes(self) -> "Histogram":
        """Only the shape within the outer bins changes, and all labels share that."""
        boundaries = self.boundaries.copy()
        boundaries[0], boundaries[-1] = rounded_outwards(boundaries[0], boundaries[-1])
        return replace(self, boundaries=boundaries)

    @cached_property
    def _knots(self) -> np.ndarray:
        return np.floor(self.boundaries) + 0.5 if self.integer else self.boundaries

    @cached_property
    def _widths(self) -> np.ndarray:
        """Of each piece; for a tail, its scale."""
        inner = np.maximum(np.diff(self._knots), np.spacing(np.abs(self._knots[1:])))
        return np.concatenate([_TAIL_WIDTHS * inner[:1], inner, _TAIL_WIDTHS * inner[-1:]])

    @cached_property
    def _log_heights(self) -> np.ndarray:
        return np.log(self.share) - np.log(self._widths)

    @cached_property
    def _is_tail(self) -> np.ndarray:
        return np.arange(len(self.share)) % len(self.boundaries) == 0

    def log_shape(self, cells: np.ndarray) -> np.ndarray:
        """log p(cell | its bin)."""
        piece, knots, widths = self.boundaries.searchsorted(cells), self._knots, self._widths
        shape = self._log_heights[piece]
        (out,) = self._is_tail[piece].nonzero()
        if not len(out):
            return shape
        excess, scale = np.maximum(knots[0] - cells[out], cells[out] - knots[-1]), widths[piece[out]]
        if self.integer:
            nearer = np.maximum(excess - 0.5, 0)
            within_one = -np.expm1(-_TAIL_POWER * np.log1p(1 / (scale + nearer)))
            shape[out] += np.log(scale) + np.log(within_one) - _TAIL_POWER * _log_stretch(nearer, scale)
        else:
            shape[out] += np.log(_TAIL_POWER) - (_TAIL_POWER + 1) * _log_stretch(excess, scale)
        return shape

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        piece, knots = self._draw_pieces(codes, rng), self._knots
        along = rng.random(len(codes))
        tail = (piece == 0) | (piece == len(knots))
        along[tail] = (1 - along[tail]) ** (-1 / _TAIL_POWER) - 1
        cells = knots[np.maximum(piece - 1, 0)] + np.where(piece == 0, -along, along) * self._widths[piece]
        return np.round(cells) if self.integer else cells


def _log_stretch(distance: np.ndarray, scale: Any) -> np.ndarray:
    """log(1 + distance / scale), without overflow."""
    return np.log(scale + distance) - np.log(scale)


type Coder = LevelCoder | ConstantCoder | Atoms | Histogram
CODERS: dict[str, type[Coder]] = {
    "levels": LevelCoder,
    "constant": ConstantCoder,
    "atoms": Atoms,
    "histogram": Histogram,
}


def learn_coder(
    column: Column, cells: np.ndarray, y: np.ndarray, weights: np.ndarray | None, bins: int | None
) -> Coder:
    """`bins` is a number of quantile bins, or None to let the labels choose."""
    present = ~np.isnan(cells)
    cells, y, weights = cells[present], y[present], weights_at(weights, present)
    if not len(cells):
        return ConstantCoder(None)
    if column.categorical and varies(cells.min(), cells.max()):
        return LevelCoder(column.n_levels)
    ranked = np.sort(cells)
    if not len(before_gap := np.flatnonzero(real_steps(ranked))):
        return ConstantCoder(float(ranked[0]))
    counts = repeats = np.diff(before_gap, prepend=-1, append=len(ranked) - 1)
    n_rows, order = total_weight(weights, len(cells)), None
    if weights is not None:
        order = np.argsort(cells)
        weights = weights[order]
        counts = np.add.reduceat(weights, np.append(0, before_gap + 1))
    gaps = ranked[before_gap] + _INTO_GAP * (ranked[before_gap + 1] - ranked[before_gap])
    few = len(counts) <= min(_FEW_VALUES, n_rows / 2)
    if bins is None and not few:
        cuts = supervised_cuts(counts, repeats, y[np.argsort(cells) if order is None else order], weights)
    else:
        cuts = quantile_cuts(counts, bins or _FEW_VALUES)
    if few:
        bin_of_piece = np.searchsorted(cuts, np.arange(len(counts)))
        values = np.append(ranked[before_gap], ranked[-1])
        return Atoms(gaps, bin_of_piece, _shares(counts, bin_of_piece), values, n_rows)
    pieces = np.union1d(cuts, quantile_cuts(counts, min(_SHAPE_PIECES, max(2, int(n_rows) // 10))))
    lowest = ranked[0] - 0.5 if column.integer else np.nextafter(ranked[0], -np.inf)
    boundaries = np.concatenate([[lowest], gaps[pieces], [ranked[-1] + 0.5 * column.integer]])
    bin_of_piece = np.concatenate([[0], np.searchsorted(cuts, pieces), [len(cuts)] * 2])
    # A new row falls beyond either end of n rows once in n + 1 times, so each tail counts as one row.
    rows = np.concatenate([[1], np.add.reduceat(counts, np.append(0, pieces + 1)), [1]])
    return Histogram(boundaries, bin_of_piece, _shares(rows, bin_of_piece), column.integer)


def _shares(rows: np.ndarray, bin_of_piece: np.ndarray) -> np.ndarray:
    return rows / np.bincount(bin_of_piece, rows)[bin_of_piece]


def quantile_cuts(counts: np.ndarray, n_bins: int) -> np.ndarray:
    """The cuts nearest to equal shares, given how many rows hold each distinct value. Ties are never split."""
    if len(counts) <= n_bins:
        return np.arange(len(counts) - 1)
    below = np.cumsum(counts)[:-1]
    # A tie goes to the lower cut, even if rounding has tipped the sums of fractional weights.
    wanted = counts.sum() * np.arange(1, n_bins) / n_bins * (1 - 1e-12)
    return np.unique(np.searchsorted((below[:-1] + below[1:]) / 2, wanted))


def supervised_cuts(counts: np.ndarray, repeats: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Fayyad and Irani's cuts by minimum description length, given labels and weights in the order of the values.

    Each distinct value is held by `repeats` rows, which weigh `counts` together.

    That test finds none on a small table, or in a column that matters only together with another. Such a column is
    cut at its quantiles, so that it is not thrown away.
    """
    candidates = quantile_cuts(counts, _MOST_CANDIDATES)
    n_labels = int(y.max()) + 1
    piece = np.repeat(np.searchsorted(candidates, np.arange(len(counts))), repeats)
    table = np.bincount(piece * n_labels + y, weights, (len(candidates) + 1) * n_labels).reshape(-1, n_labels)
    if accepted := _halve(table, _MOST_HALVINGS):
        return candidates[accepted]
    ample = total_weight(weights, len(y)) >= _AMPLE_ROWS * np.count_nonzero(table.sum(axis=0))
    return quantile_cuts(counts, 4 if ample else 2)


def _halve(table: np.ndarray, depth: int) -> list[int]:
    if len(table) < 2 or depth == 0:
        return []
    # Summed from each end: a difference of fractional counts would leave a residue where a label has no rows.
    whole, below, above = table.sum(axis=0), table.cumsum(axis=0)[:-1], table[::-1].cumsum(axis=0)[-2::-1]
    at = int(np.argmin(np.round(code_length(below) + code_length(above), 9)))
    parts = np.stack([whole, below[at], above[at]])
    lengths, labels, sign = code_length(parts), np.count_nonzero(parts, axis=1), np.array([1, -1, -1])
    # log(3^k − 2), without overflow.
    choices = labels[0] * np.log(3) + np.log1p(-2 * 3.0 ** -labels[0])
    price = np.log(max(whole.sum() - 1, 1)) + choices - sign @ (labels * lengths / parts.sum(axis=1))
    if sign @ lengths <= price + 1e-9:
        return []
    higher = _halve(table[at + 1 :], depth - 1)
    return [*_halve(table[: at + 1], depth - 1), at, *(at + 1 + cut for cut in higher)]


def code_length(counts: np.ndarray) -> np.ndarray:
    """Rows times the entropy of their labels, in nats."""
    rows = counts.sum(axis=-1)
    return xlogy(rows, rows) - xlogy(counts, counts).sum(axis=-1)
