"""How often each true label is recorded as another: the argument `mislabelled`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError, is_number
from ..storage import Saved
from ..wording import joined, listed
from .columns import numeric_cells
from .labels import label_positions


def _tuples(saved: Any) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(map(float, row)) for row in saved)


@dataclass(frozen=True)
class Mislabelling:
    #: P(recorded | true) over (true label, recorded label), at the means of any priors.
    table: Annotated[tuple[tuple[float, ...], ...], Saved("table", _tuples)]
    #: For each true label, the rows that the Beta prior on its rate is worth. It is 0 where the rate is known.
    strengths: Annotated[tuple[float, ...], Saved("strengths", tuple)]

    @classmethod
    def of(cls, given: Any, labels: Sequence[Any]) -> Self:
        if isinstance(given, cls):
            return given
        if isinstance(given, pd.DataFrame):
            table, strengths = _confusion_table(given, labels), np.zeros(len(labels))
        else:
            rates, strengths = _rates(given, labels)
            table = np.where(np.eye(len(labels)), 1 - rates[:, None], rates[:, None] / (len(labels) - 1))
        others = np.where(np.eye(len(labels)), -np.inf, table).max(axis=0)
        if len(useless := np.flatnonzero(np.diag(table) <= others)) or np.linalg.cond(table) > 1e6:
            at = int(useless[0] if len(useless) else np.diag(table).argmin())
            raise InputError(
                f"By mislabelled, a row that is truly {labels[at]!r} is recorded so {table[at, at]:.0%} of the time, "
                f"and one of another label {others[at]:.0%}, so the labels do not say which is which. Give the chances "
                "of a wrong label, which are usually small."
            )
        return cls(_tuples(table), tuple(strengths.tolist()))

    @classmethod
    def none(cls, n_labels: int) -> Self:
        return cls(_tuples(np.eye(n_labels)), (0.0,) * n_labels)

    @property
    def rates(self) -> np.ndarray:
        """Each true label's chance of being recorded as another."""
        return 1 - np.diag(self.table)

    @property
    def learned(self) -> np.ndarray:
        return np.array(self.strengths) > 0

    @property
    def counts(self) -> np.ndarray:
        """The Beta priors, as (label, wrong or right)."""
        return np.array(self.strengths)[:, None] * np.column_stack([self.rates, 1 - self.rates])

    @property
    def mistakes(self) -> np.ndarray:
        """P(recorded | true, wrong), over (true label, recorded label)."""
        wrong = np.where(np.eye(len(self.table)), 0.0, self.table)
        return wrong / wrong.sum(axis=1, keepdims=True).clip(min=1e-300)

    def confusion(self, rates: np.ndarray) -> np.ndarray:
        """`table` under other (..., label) rates."""
        return np.eye(len(self.table)) * (1 - rates[..., None]) + self.mistakes * rates[..., None]

    def inverses(self) -> np.ndarray:
        """Of the table, as (1 + learned, recorded, true): as it is, then with each learned rate a deviation up."""
        deviations = np.diag(np.sqrt(self.rates * (1 - self.rates) / (np.array(self.strengths) + 1)))[self.learned]
        return np.linalg.inv(self.confusion(np.vstack([self.rates, self.rates + deviations])))

    def reordered(self, order: np.ndarray) -> Self:
        return type(self)(
            _tuples(np.array(self.table)[np.ix_(order, order)]), tuple(self.strengths[at] for at in order)
        )

    def in_words(self, labels: Sequence[Any]) -> str:
        return joined([f"{rate:.1%} of {label}" for label, rate in zip(labels, self.rates, strict=True) if rate], 12)

    def given_draws(self, rates: np.ndarray) -> Self:
        """With the Beta distributions that have the means and variances of these (draw, label) rates."""
        mean, variance = rates.mean(axis=0), rates.var(axis=0)
        strengths = np.where(self.learned & (variance > 0), mean * (1 - mean) / variance.clip(min=1e-300) - 1, 0.0)
        return type(self)(_tuples(self.confusion(mean)), tuple(strengths.tolist()))


def _rates(given: Any, labels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The mean rate of each label, and the strength of its prior."""
    by_label = dict(given.items()) if isinstance(given, Mapping | pd.Series) else dict.fromkeys(labels, given)
    rates, strengths = np.zeros((2, len(labels)))
    positions = label_positions(by_label, labels)
    for (label, rate), at in zip(by_label.items(), positions, strict=True):
        if at < 0 or (positions == at).sum() > 1:
            raise InputError(f"mislabelled names {label!r}. It must name each of {listed(labels)} once at most.")
        if is_number(rate) and 0 <= rate < 1:
            rates[at] = rate
        elif isinstance(rate, tuple | list) and len(rate) == 2 and all(is_number(n) and 0 < n < np.inf for n in rate):
            rates[at], strengths[at] = rate[0] / sum(rate), sum(rate)
        else:
            raise InputError(
                f"mislabelled gives {label!r} the chance {rate!r}. It must be a share from 0 to under 1, or a pair of "
                "positive numbers such as (2, 18), which is a Beta prior worth 2 wrong labels and 18 right ones."
            )
    return rates, strengths


def _confusion_table(frame: pd.DataFrame, labels: Sequence[Any]) -> np.ndarray:
    true, recorded = (label_positions(names, labels) for names in (frame.index, frame.columns))
    if not sorted(true) == sorted(recorded) == list(range(len(labels))):
        raise InputError(
            f"mislabelled has the rows {listed(frame.index)} and the columns {listed(frame.columns)}. It needs a row "
            f"for each true label and a column for each recorded one, and the labels are {listed(labels)}."
        )
    columns = [numeric_cells(frame.iloc[:, at], str(frame.columns[at])) for at in np.argsort(recorded)]
    table = np.column_stack(columns)[np.argsort(true)]
    # The slack is that of shares which a file holds to three decimals.
    if len(bad := np.flatnonzero(~((table >= 0).all(axis=1) & (np.abs(table.sum(axis=1) - 1) <= 5e-4 * len(labels))))):
        raise InputError(
            f"In mislabelled, the row {labels[bad[0]]!r} holds {listed(table[bad[0]])}. A row gives the chances that "
            "one true label is recorded as each, so they lie between 0 and 1 and sum to 1."
        )
    return table / table.sum(axis=1, keepdims=True)
