"""A naive Bayes classifier of the reference's own, which scores rows by any of their columns at next to no cost."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from .samples import ReferenceSample
from .summaries import LevelSummary, NumberSummary

#: The rows' worth of each bin's prior, which is that the bin says nothing about the label.
_PRIOR_ROWS = 2.0


@dataclass(frozen=True, eq=False)
class ColumnEvidence:
    summary: NumberSummary | LevelSummary
    #: log P(bin | label), as (bin, label).
    table: np.ndarray
    #: The reference rows' bins, and the entry for each one's own label when its unit is left out.
    bins: np.ndarray
    left_out: np.ndarray

    @classmethod
    def of(cls, summary: NumberSummary | LevelSummary, cells: np.ndarray, reference: ReferenceSample) -> Self:
        bins, y, sample = summary.bins(cells), reference.y, reference.sample
        worth = sample.weight / reference.shares[y] * reference.sizes[y]
        place = bins * reference.n_labels + y
        counts = np.bincount(place, worth, summary.n_bins * reference.n_labels).reshape(summary.n_bins, -1)
        prior = _PRIOR_ROWS * summary.n_bins * (counts.sum(axis=1) + 1) / (counts.sum() + summary.n_bins)
        totals = reference.sizes + prior.sum()
        if sample.units is None:
            in_bin = in_label = worth / sample.draws.clip(min=1)
        else:
            one_draw = worth / sample.draws[sample.units].clip(min=1)
            pairs = (pd.factorize(sample.units * counts.size + key)[0] for key in (place, y))
            in_bin, in_label = (np.bincount(pair, one_draw)[pair] for pair in pairs)
        left_out = np.log((counts[bins, y] - in_bin + prior[bins]) / (totals[y] - in_label))
        return cls(summary, np.log((counts + prior[:, None]) / totals), bins, left_out)


@dataclass(frozen=True, eq=False)
class ColumnScores:
    columns: dict[int, ColumnEvidence]
    reference: ReferenceSample

    def log_densities(self, cells: dict[int, np.ndarray], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Of a period with these columns, and of the reference, whose rows are left out so as not to flatter them."""
        y = self.reference.y
        new, old = (np.zeros((n, self.reference.n_labels)) for n in (n_rows, len(y)))
        own_label = np.zeros(len(y))
        for at, own in cells.items():
            column = self.columns[at]
            new += column.table.take(column.summary.bins(own), axis=0)
            old += column.table.take(column.bins, axis=0)
            own_label += column.left_out
        old[np.arange(len(y)), y] = own_label
        return new, old
