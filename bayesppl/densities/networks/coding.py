"""Whole rows as the codes of a network's nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.layout import Layout, Rows
from ..contract import State
from .coders import KINDS, Atoms, Coder, Histogram, learn_coder

#: A parent starves a child if, in a label where the child has at least the fewest rows, it comes with less than
#: this share of them and with less than enough.
_FEWEST_ROWS, _LEAST_SHARE, _ENOUGH_ROWS = 10, 1 / 3, 100


@dataclass(frozen=True, eq=False)
class Coding:
    coders: tuple[Coder, ...]

    @classmethod
    def learned(cls, rows: Rows, bins: int | None) -> Self:
        columns = zip(rows.layout.columns, np.ascontiguousarray(rows.values.T), strict=True)
        return cls(tuple(learn_coder(column, cells, rows.y, bins) for column, cells in columns))

    @property
    def sizes(self) -> np.ndarray:
        return np.array([coder.size for coder in self.coders], dtype=np.int64)

    @property
    def binned(self) -> dict[int, Atoms | Histogram]:
        return {at: coder for at, coder in enumerate(self.coders) if isinstance(coder, Atoms | Histogram)}

    @property
    def has_chosen_cuts(self) -> bool:
        """False where each value of every numeric column is a bin of its own."""
        return any(coder.size < len(coder.share) for coder in self.binned.values())

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Codes as (row, node), −1 where missing. The last node is the label's, and always 0."""
        codes = np.zeros((len(self.coders) + 1, len(values)), dtype=np.int32)
        for at, coder in enumerate(self.coders):
            codes[at] = coder.encode(np.ascontiguousarray(values[:, at]))
        return np.ascontiguousarray(codes.T)

    def log_shape(self, values: np.ndarray) -> np.ndarray:
        """log p(row | its codes), which all labels share."""
        total = np.zeros(len(values))
        for at, coder in self.binned.items():
            cells = np.ascontiguousarray(values[:, at])
            total += np.where(np.isnan(cells), 0.0, coder.log_shape(cells))
        return total

    def decode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = np.empty((len(codes), len(self.coders)), order="F")
        for at, coder in enumerate(self.coders):
            values[:, at] = coder.decode(codes[:, at], rng)
        return values

    def state(self) -> list[State]:
        names = {kind: name for name, kind in KINDS.items()}
        return [{"kind": names[type(coder)], "fields": dict(vars(coder))} for coder in self.coders]

    @classmethod
    def restored(cls, state: list[State]) -> Self:
        return cls(tuple(KINDS[saved["kind"]](**saved["fields"]) for saved in state))


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Training rows, from which a structure is learned."""

    layout: Layout
    #: How many codes each column has.
    sizes: np.ndarray
    codes: np.ndarray
    y: np.ndarray

    @classmethod
    def of(cls, rows: Rows, coding: Coding) -> Self:
        return cls(rows.layout, coding.sizes, coding.encode(rows.values), np.array(rows.y, dtype=np.int64))

    @property
    def varying(self) -> np.ndarray:
        return np.flatnonzero(self.sizes > 1)

    @property
    def missing_cells(self) -> np.ndarray:
        return (self.codes[:, :-1] < 0).sum(axis=0)

    def starves(self) -> np.ndarray:
        """Whether a node is too seldom seen with another to be its parent, as (parent, child), the label last.

        A table counts only the rows that have all of its nodes, so such an edge would waste the child's cells.
        """
        starves = np.zeros((len(self.sizes) + 1,) * 2, dtype=bool)
        incomplete = np.flatnonzero(self.missing_cells)
        for label in np.unique(self.y) if len(incomplete) else ():
            present = (self.codes[self.y == label] >= 0).astype(np.float32)
            rows, together = present.sum(axis=0), present[:, incomplete].T @ present
            starves[incomplete] |= (rows >= _FEWEST_ROWS) & (together < np.minimum(_LEAST_SHARE * rows, _ENOUGH_ROWS))
        return starves
