"""Label shares that differ by population: `class_prior_by`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import Rows, TableReading, UserTable, in_order, independent_label_counts, positions_of
from ..errors import InputError
from ..notices import Notice, notify
from ..wording import listed

#: More values are rather subjects or a measurement.
_MOST_POPULATIONS = 1000
#: The population of the training rows whose cell is blank.
_BLANK = "(blank)"


@dataclass(frozen=True)
class NewPopulations(Notice):
    values: tuple[Any, ...]

    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} holds {listed(self.values, 5)}, which training did not have. Those rows "
            "get the label shares of all populations together."
        )


def _distinct(table: UserTable, reading: TableReading) -> tuple[np.ndarray, list[Any]]:
    codes, values = pd.factorize(table.column(reading.class_prior_by, "class_prior_by column"), use_na_sentinel=False)
    return codes, [_BLANK if pd.isna(value) else value for value in values]


def with_populations(reading: TableReading, frame: pd.DataFrame) -> TableReading:
    """With those that the frame adds, after the known ones."""
    if reading.class_prior_by is None:
        return reading
    values = _distinct(UserTable(frame), reading)[1]
    added = [value for value, at in zip(values, positions_of(values, reading.populations), strict=True) if at < 0]
    if len(added) + len(reading.populations) > _MOST_POPULATIONS:
        raise InputError(
            f"class_prior_by is {reading.class_prior_by!r}, which has {len(values):,} values, over the limit of "
            f"{_MOST_POPULATIONS:,} populations. Merge some, or use the column as a feature."
        )
    return replace(reading, populations=(*reading.populations, *in_order(added)))


def population_codes(table: UserTable, reading: TableReading) -> np.ndarray:
    """Each row's position in `reading.populations`, or −1 if it has none of those."""
    if reading.class_prior_by is None:
        return np.zeros(len(table.index), np.int64)
    codes, values = _distinct(table, reading)
    positions = positions_of(values, reading.populations)
    if new := tuple(value for value, at in zip(values, positions, strict=True) if at < 0 and value != _BLANK):
        notify(NewPopulations(new, columns=(reading.class_prior_by,)))
    return positions[codes]


def counts_by_population(rows: Rows) -> np.ndarray:
    """The independent rows, over (population, label)."""
    recording = rows.design.recording
    assert recording is not None
    counts = np.zeros((recording.n_populations, rows.layout.n_labels))
    for at, positions in pd.Series(rows.y).groupby(recording.populations).indices.items():
        counts[at] = independent_label_counts(rows.y[positions], rows.layout.n_labels, rows.design.take(positions))
    return counts
