"""What a policy keeps of a declared density's training columns, and the made-up rows that follow from that.

The function has to run again whenever it is loaded, and it may read `x.train`. It then gets a frame of the same length,
with the same means, standard deviations and counts of levels, in which no row is anyone's.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy import optimize, special

from ...data import FEW_NUMBERS, FEWEST_TO_SHARE, leading_place
from ...storage import Saved

#: The quantiles near which a measurement is probed, so that an edit of the function shows.
_PROBED = np.linspace(0.02, 0.98, 13)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    #: Valid cells: a column's levels, or else rounded quantiles.
    values: Annotated[np.ndarray, Saved("values")]
    #: How often each level was seen. None for a measurement, which has the other figures instead.
    counts: Annotated[np.ndarray | None, Saved("counts")] = None
    present: Annotated[int, Saved("present")] = 0
    mean: Annotated[float, Saved("mean")] = 0.0
    deviation: Annotated[float, Saved("deviation")] = 0.0
    never_negative: Annotated[bool, Saved("never_negative")] = False

    @classmethod
    def of(cls, cells: np.ndarray, *, has_levels: bool) -> Self:
        cells = cells[~np.isnan(cells)]
        values, counts = np.unique(cells, return_counts=True)
        whole = not (values % 1).any()
        if has_levels or len(values) < 2 or (len(values) <= FEW_NUMBERS and (whole or counts.min() >= FEWEST_TO_SHARE)):
            return cls(values, counts)
        # Rounded towards the middle, so that they stay within the column's support.
        quantiles, step = np.quantile(cells, _PROBED), leading_place(cells.std()) / 10
        step = max(step, 1.0) if whole else step
        rounded = np.where(quantiles < cells.mean(), np.ceil(quantiles / step), np.floor(quantiles / step)) * step
        return cls(rounded, None, len(cells), float(cells.mean()), float(cells.std()), bool(values[0] >= 0))

    def valid_cells(self, n_rows: int) -> np.ndarray:
        """In rising order, like every other column's, which keeps a part below its whole."""
        if not len(self.values):
            return np.full(n_rows, np.nan)
        return self.values[np.arange(n_rows) * len(self.values) // n_rows]

    def matching_cells(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """With the column's count, mean and standard deviation, in random order."""
        cells = self._measurements() if self.counts is None else self.values.repeat(self.counts)
        return rng.permutation(np.append(cells, np.full(n_rows - len(cells), np.nan)))

    def _measurements(self) -> np.ndarray:
        normal = special.ndtri((np.arange(self.present) + 0.5) / self.present)
        if not self.never_negative:
            return self.mean + self.deviation * normal / normal.std()

        def log_normal(width: float) -> np.ndarray:
            return self.present * self.mean * special.softmax(width * normal)

        def excess(width: float) -> float:
            return log_normal(width).std() - self.deviation

        return log_normal(optimize.brentq(excess, 0, 50, xtol=1e-300) if excess(50) > 0 else 50)
