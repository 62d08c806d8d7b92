"""Telling a broken feed from new rows: a column in other units, or one that has stopped arriving."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from ..errors import InputError
from ..storage import Saved
from ..wording import spelled
from .columns import varies
from .layout import Layout
from .rounding import rounded_outwards

#: Fewer rows, in training or to decide, may all be unusual by chance.
FEWEST_FEED_ROWS = 20
#: The share of training rows in which a column was present, if it was so nearly always.
_NEARLY_ALWAYS = 0.9
#: A smaller unit leaves a positive column within its width of the range, but this many times below its least value.
_TIMES_BELOW = 3.0
#: The columns that a message spells out.
_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class Ranges:
    """Of some rows' columns. Those of two sets of rows merge."""

    n_rows: Annotated[int, Saved("n_rows")]
    #: The cells that are not missing, and their extremes.
    present: Annotated[np.ndarray, Saved("present")]
    lowest: Annotated[np.ndarray, Saved("lowest")]
    highest: Annotated[np.ndarray, Saved("highest")]

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        lowest, highest = (end.reduce(values, initial=np.nan) for end in (np.fmin, np.fmax))
        return cls(len(values), len(values) - np.count_nonzero(np.isnan(values), axis=0), lowest, highest)

    def merged(self, other: Self) -> Self:
        lowest, highest = np.fmin(self.lowest, other.lowest), np.fmax(self.highest, other.highest)
        return type(self)(self.n_rows + other.n_rows, self.present + other.present, lowest, highest)

    def without(self, hidden: np.ndarray) -> Self:
        return replace(self, present=np.where(hidden, 0, self.present))

    def rounded(self) -> Self:
        lowest, highest = rounded_outwards(
            self.lowest, np.where(varies(self.lowest, self.highest), self.highest, np.nan)
        )
        return replace(self, lowest=lowest, highest=highest)

    @property
    def known(self) -> np.ndarray:
        """Which columns had enough cells to show their range."""
        return (self.present >= FEWEST_FEED_ROWS) & varies(self.lowest, self.highest)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Past these, a cell lies far outside the range."""
        with np.errstate(over="ignore"):
            width = self.highest - self.lowest
            low, high = self.lowest - width, self.highest + width
        return np.where(self.lowest > 0, np.maximum(low, self.lowest / _TIMES_BELOW), low), high


@dataclass(frozen=True, eq=False)
class Feed:
    """Rows to decide, beside the training rows."""

    layout: Layout
    trained: Ranges
    new: Ranges
    #: Each column's cells that lie far outside its training range.
    far: np.ndarray

    @classmethod
    def of(cls, layout: Layout, trained: Ranges, values: np.ndarray) -> Self:
        new = Ranges.of(values)
        low, high = trained.limits()
        far = np.zeros(len(layout.columns), dtype=np.int64)
        for at in np.flatnonzero((new.lowest < low) | (new.highest > high)):
            if not layout.columns[at].categorical:
                far[at] = np.count_nonzero((values[:, at] < low[at]) | (values[:, at] > high[at]))
        return cls(layout, trained, new, far)

    def merged(self, later: Self) -> Self:
        return replace(self, new=self.new.merged(later.new), far=self.far + later.far)

    def require_sound(self, *, may_leave_out: bool = True) -> None:
        trained, new = self.trained, self.new
        if new.n_rows < FEWEST_FEED_ROWS:
            return
        read = np.array([column.role != "context" for column in self.layout.columns])
        known = read & trained.known
        blank = (new.present == 0) & (trained.present >= _NEARLY_ALWAYS * trained.n_rows)
        far = 2 * self.far > np.maximum(new.present, FEWEST_FEED_ROWS)
        if not len(broken := np.flatnonzero(known & (blank | far))):
            return
        names = [self.layout.names[at] for at in broken if self.layout.columns[at].role == "feature"]
        shown = names if len(names) <= _MOST_NAMED else ["..."]
        leave_out = spelled(f"predict(rows, without={shown!r})", f'--without "{",".join(shown)}"')
        faults = "; ".join(map(self._fault, broken[:_MOST_NAMED]))
        more = f"; likewise {len(broken) - _MOST_NAMED:,} more" if len(broken) > _MOST_NAMED else ""
        may_leave_out = may_leave_out and not any(self.layout.columns[at].read_by_classifier for at in broken)
        offer = f", leave those columns out with {leave_out}," if names and may_leave_out else ""
        raise InputError(
            f"These {new.n_rows:,} rows look like a broken feed: {faults}{more}. Mend them{offer} or go on with "
            f"{spelled('check_feed=False', '--no-feed-check')}."
        )

    def _fault(self, at: int) -> str:
        column, trained, new = self.layout.columns[at], self.trained, self.new
        before = f"from {trained.lowest[at]:.6g} to {trained.highest[at]:.6g}"
        if new.present[at]:
            return (
                f"{column.name!r} runs from {new.lowest[at]:.6g} to {new.highest[at]:.6g}, with {self.far[at]:,} cells "
                f"far outside its training range {before}"
            )
        now, then = ("blank or of an unknown level", "") if column.categorical else ("blank", f", {before}")
        share = trained.present[at] / trained.n_rows
        return f"{column.name!r} is {now} throughout, but was present in {share:.0%} of the training rows{then}"
