"""Whole rows as the codes of a network's nodes, and how strongly two nodes depend on each other."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import xlogy

from ...data import Layout, Rows
from ...errors import require_memory
from ...numerics import BLOCK_NUMBERS, any_missing, kernel, map_blocks
from ...storage import State, from_state, state_of
from ...wording import listed
from ..scaling import total_weight
from .coders import CODERS, Atoms, Coder, ConstantCoder, Histogram, code_length, learn_coder

#: A parent starves a child if, in a label with at least `_FEWEST_ROWS` of the child's cells, the two are seen together
#: in under `_LEAST_SHARE` of those rows and in fewer than `_ENOUGH_ROWS`.
_FEWEST_ROWS, _LEAST_SHARE, _ENOUGH_ROWS = 10, 1 / 3, 100


@dataclass(frozen=True, eq=False)
class Coding:
    coders: tuple[Coder, ...]

    @classmethod
    def learned(cls, rows: Rows, bins: int | None) -> Self:
        columns = zip(rows.layout.columns, np.ascontiguousarray(rows.values.T), strict=True)
        return cls(tuple(learn_coder(column, cells, rows.y, rows.weights, bins) for column, cells in columns))

    def without_extremes(self) -> Self:
        return type(self)(tuple(one.without_extremes() if isinstance(one, Histogram) else one for one in self.coders))

    @property
    def sizes(self) -> np.ndarray:
        return np.array([coder.size for coder in self.coders], dtype=np.int64)

    @cached_property
    def binned(self) -> dict[int, Atoms | Histogram]:
        return {at: coder for at, coder in enumerate(self.coders) if isinstance(coder, Atoms | Histogram)}

    @property
    def has_chosen_cuts(self) -> bool:
        """False where each value of every numeric column is a bin of its own."""
        return any(coder.size < len(coder.share) for coder in self.binned.values())

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Codes as (row, node), −1 where missing. The last node is the label's, and always 0."""
        codes = np.zeros((len(self.coders) + 1, len(values)), dtype=np.int32)
        by_column = np.ascontiguousarray(values.T)
        for at, coder in enumerate(self.coders):
            codes[at] = coder.encode(by_column[at])
        codes[:-1][np.isnan(by_column) & self._can_be_missing] = -1
        return np.ascontiguousarray(codes.T)

    @cached_property
    def _can_be_missing(self) -> np.ndarray:
        return np.array([not isinstance(coder, ConstantCoder) for coder in self.coders], dtype=bool)[:, None]

    def log_shape(self, values: np.ndarray) -> np.ndarray:
        """log p(row | its codes), which all labels share."""
        total, gaps = np.zeros(len(values)), any_missing(values)
        for at, coder in self.binned.items():
            cells = np.ascontiguousarray(values[:, at])
            total += np.where(np.isnan(cells), 0.0, coder.log_shape(cells)) if gaps else coder.log_shape(cells)
        return total

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = np.empty((len(codes), len(self.coders)), order="F")
        for at, coder in enumerate(self.coders):
            values[:, at] = coder.decode(codes[:, at], rng)
        return values

    def state(self) -> list[State]:
        names = {kind: name for name, kind in CODERS.items()}
        return [{"kind": names[type(coder)], "fields": state_of(coder)} for coder in self.coders]

    @classmethod
    def restored(cls, state: list[State]) -> Self:
        return cls(tuple(from_state(CODERS[saved["kind"]], saved["fields"]) for saved in state))


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Training rows, from which a structure is learned."""

    layout: Layout
    #: How many codes each column has.
    sizes: np.ndarray
    codes: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows, coding: Coding) -> Self:
        y = np.array(rows.y, dtype=np.int64)
        return cls(rows.layout, coding.sizes, coding.encode(rows.values), y, rows.weights)

    @property
    def total_weight(self) -> float:
        return total_weight(self.weights, len(self.y))

    @property
    def varying(self) -> np.ndarray:
        """In order of `precedence`."""
        return self.precedence[self.sizes[self.precedence] > 1]

    @cached_property
    def precedence(self) -> np.ndarray:
        """The columns in the order that breaks ties between graphs: those that say most about the label first.

        Among equals, those of more entropy go first, and then the names decide.
        """
        n_labels = self.layout.n_labels
        information, entropy = np.zeros((2, len(self.sizes)))
        for at, size in enumerate(self.sizes):
            cell = (self.codes[:, at] + 1) * n_labels + self.y
            table = np.bincount(cell, self.weights, (size + 1) * n_labels).reshape(-1, n_labels)[1:]
            entropy[at] = code_length(table.sum(axis=1))
            information[at] = entropy[at] - code_length(table.T).sum()
        nats = np.array([entropy, information]) / self.total_weight
        return np.lexsort([self.layout.names, *-nats.round(9)])

    @property
    def missing_cells(self) -> np.ndarray:
        """For each column, the weight of the rows that lack it."""
        missing = self.codes[:, :-1] < 0
        return missing.sum(axis=0) if self.weights is None else (self.weights @ missing).round(9)

    def starves(self) -> np.ndarray:
        """Whether a node is too seldom seen with another to be its parent, as (parent, child), the label last.

        A table counts only the rows that have all of its nodes, so such an edge would waste the child's cells.
        """
        starves = np.zeros((len(self.sizes) + 1,) * 2, dtype=bool)
        incomplete = np.flatnonzero(self.missing_cells)
        for label in np.unique(self.y) if len(incomplete) else ():
            present = (self.codes[self.y == label] >= 0).astype(np.float32)
            counted = present if self.weights is None else present * self.weights[self.y == label, None]
            rows, together = counted.sum(axis=0), present[:, incomplete].T @ counted
            starves[incomplete] |= (rows >= _FEWEST_ROWS) & (together < np.minimum(_LEAST_SHARE * rows, _ENOUGH_ROWS))
        return starves


def log_likelihood_gains(rows: CodedRows) -> tuple[np.ndarray, np.ndarray]:
    """What an edge between two columns adds to the log likelihood, and the n rows that have both: (column, column).

    The gain is n · I(one; other | label), in nats.
    """
    sizes, n_labels, n_rows = rows.sizes, rows.layout.n_labels, len(rows.y)
    remedy = "Leave out some columns or merge rare levels, or use bp.NaiveBayes."
    require_memory(3 * len(sizes) ** 2, f"Comparing {len(sizes):,} columns in pairs", remedy)
    largest = np.argsort(-sizes, kind="stable")[:2]
    require_memory(
        2.0 * n_labels * np.prod(sizes[largest], dtype=float),
        f"The table of {listed(rows.layout.names[at] for at in largest)} ({listed(sizes[largest])} levels) by label",
        remedy,
    )
    columns, weights, n_log_n = np.ascontiguousarray(rows.codes[:, :-1].T), rows.weights, None
    if weights is None:
        weights, counts = np.ones(n_rows, dtype=np.int64), np.arange(n_rows + 1)
        n_log_n = xlogy(counts, counts)
    gains, shared = np.zeros((2, len(sizes), len(sizes)))

    def compare(part: slice) -> None:
        for one in range(part.start, part.stop):
            pair_information(columns, rows.y, weights, n_labels, sizes, n_log_n, one, gains, shared)

    map_blocks(compare, len(sizes), BLOCK_NUMBERS // (n_rows * len(sizes)))
    # Rounded, so that `precedence` breaks ties, and not the order of a sum.
    return np.round(gains, 7, out=gains), shared


@kernel
def _n_log_n(count: float, table: np.ndarray | None) -> float:
    """From the table where counts are whole and few, which is quicker than a logarithm."""
    if table is None:
        return count * math.log(count) if count > 0 else 0.0
    return table[int(count)]


@kernel
def pair_information(
    columns: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    n_labels: int,
    sizes: np.ndarray,
    n_log_n: np.ndarray | None,
    one: int,
    information: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Between column `one` and each earlier one: rows · I(one; other | label), over the `rows` that have both."""
    for other in range(one):
        # Position 0 of each axis takes the missing cells, so that counting needs no branch.
        counts = np.zeros((n_labels, sizes[one] + 1, sizes[other] + 1), weights.dtype)
        for row in range(len(y)):
            counts[y[row], columns[one, row] + 1, columns[other, row] + 1] += weights[row]
        total, seen = 0.0, 0
        for label in range(n_labels):
            in_label = 0
            for first in range(1, sizes[one] + 1):
                margin = 0
                for second in range(1, sizes[other] + 1):
                    total += _n_log_n(counts[label, first, second], n_log_n)
                    margin += counts[label, first, second]
                total -= _n_log_n(margin, n_log_n)
                in_label += margin
            for second in range(1, sizes[other] + 1):
                margin = 0
                for first in range(1, sizes[one] + 1):
                    margin += counts[label, first, second]
                total -= _n_log_n(margin, n_log_n)
            total += _n_log_n(in_label, n_log_n)
            seen += in_label
        information[one, other] = information[other, one] = max(total, 0.0)
        rows[one, other] = rows[other, one] = seen
