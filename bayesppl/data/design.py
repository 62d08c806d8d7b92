"""How rows were sampled: whose they are, and how often each was seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd

from ..errors import InputError
from ..storage import Saved
from ..wording import listed
from .columns import numeric_cells
from .labels import hash_values

#: Past this total, float64 no longer counts single rows.
_MOST_WEIGHT = 1e15


@dataclass(frozen=True, eq=False)
class Design:
    """The groups and weights of some rows. By default every row is its own subject, and was seen once."""

    #: A hash of each row's subject, which is the same in every table.
    groups: Annotated[np.ndarray | None, Saved("groups")] = None
    #: How many times each row was seen. All are positive.
    frequencies: Annotated[np.ndarray | None, Saved("frequencies")] = None
    #: How alike one subject's rows of one label are, from 0 to 1. It is learned from the training rows.
    correlation: Annotated[float, Saved("correlation")] = 0.0
    #: Codes of the rows that are held out together, once `separate_rows` has found them. None if each stands alone.
    units: Annotated[np.ndarray | None, Saved("units")] = None

    @property
    def plain(self) -> bool:
        return self.groups is None and self.frequencies is None and self.units is None

    @cached_property
    def subjects(self) -> np.ndarray | None:
        """The groups as codes from 0, in order of first appearance."""
        return None if self.groups is None else pd.factorize(self.groups)[0]

    def seen(self, n_rows: int) -> np.ndarray:
        """Each row's frequency."""
        return np.ones(n_rows) if self.frequencies is None else self.frequencies

    def evidence(self, y: np.ndarray) -> np.ndarray | None:
        """How many independent rows each row is worth: the power on its likelihood. None without groups or weights.

        The mean of m rows with correlation ρ varies as that of m / (1 + ρ (m − 1)) independent ones (Kish). All rows of
        a subject get that one discount, whatever their labels, or a trait that makes a label frequent would be hidden.
        Each label's weights are then scaled to add up to the independent rows that its weighted mean is worth.
        """
        if self.subjects is None:
            return self.frequencies
        seen = self.seen(len(y))

        def design_effect(codes: np.ndarray) -> np.ndarray:
            return 1 + self.correlation * np.maximum(np.bincount(codes, seen) - 1, 0)[codes]

        discount = 1 / design_effect(self.subjects)
        variance = np.bincount(y, seen * discount**2 * design_effect(subject_and_label(self.subjects, y)))
        return seen * discount * np.bincount(y, seen * discount)[y] / variance[y]

    def headcount(self, n_rows: int) -> np.ndarray:
        """What each row counts for in a rate or a mean loss: its frequency, or its share of its subject."""
        seen = self.seen(n_rows)
        return seen if self.subjects is None else seen / np.bincount(self.subjects, seen)[self.subjects]

    def take(self, rows: np.ndarray | slice) -> Self:
        arrays = {name: getattr(self, name) for name in ("groups", "frequencies", "units")}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})


def subject_and_label(subjects: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Codes from 0 for the rows that share both."""
    return pd.factorize(subjects * (int(y.max(initial=0)) + 1) + y)[0]


def subject_codes(cells: pd.Series, argument: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct values, which are in order of first appearance. 7 and "7" are one."""
    try:
        codes, seen = pd.factorize(cells)
    except TypeError:
        raise InputError(f"{argument} holds lists or other objects; a value must be a number or text.") from None
    if (codes < 0).any():
        raise InputError(
            f"{argument} is missing in {(codes < 0).sum():,} rows, first at row {listed(cells.index[codes < 0][:1])}. "
            "Give every row a group."
        )
    merged = pd.factorize(hash_values(seen))[0]
    return merged[codes], seen[np.unique(merged, return_index=True)[1]]


def frequencies_of(cells: pd.Series) -> np.ndarray:
    frequencies = np.array(numeric_cells(cells, str(cells.name or "weights")))
    for bad, fault in ((np.isnan(frequencies), "missing"), (frequencies < 0, "negative")):
        if bad.any():
            raise InputError(
                f"weights is {fault} in {bad.sum():,} of {len(bad):,} rows, first at row {listed(cells.index[bad][:1])}"
                ". A weight is how many times its row was seen, so it must be a number, 0 or more."
            )
    if frequencies.sum() > _MOST_WEIGHT:
        raise InputError(
            f"weights add up to {frequencies.sum():.3g} rows, over the limit of {_MOST_WEIGHT:g}. Scale them down."
        )
    return frequencies
