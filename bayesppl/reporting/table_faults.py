"""The faults of the training table and of the judged table."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from ..data import (
    Doubt,
    LeftOutCounter,
    Rows,
    Unusable,
    doubts_about,
    leaking_columns,
    likely_time,
    unusable_columns,
)
from ..densities import Simulates, require
from ..errors import UnsupportedError
from ..fitting import FitRecord, LabelledTable
from .chance import FALSE_ALARMS

#: A budget of time: the rows that stand in for training rows that were not kept.
_MOST_SIMULATED = 2000


@dataclass(frozen=True)
class CounterAsFeature(Doubt):
    fault = "counter"

    def message(self) -> str:
        return (
            f"Column {self.columns[0]!r} looks like a counter: it numbers the rows, yet it is a feature. What the fit "
            "learned from it will not hold for new rows. Unless it is a measurement, leave it out."
        )


class TableFaults(NamedTuple):
    training: list[Doubt]
    judged: list[Doubt]

    @classmethod
    def of(cls, record: FitRecord, table: LabelledTable, seed: int) -> Self:
        rows = table.rows
        judged = doubts_about(table.frame, rows, record.reading)
        judged += [*_counters(record, table), *leaking_columns(rows)]
        if table.whole.options.get("time") is None and (time := likely_time(table.frame, rows)) is not None:
            judged.append(replace(time, handled=False))
        training = [*record.doubts, *_leaks_in_training(record, seed)]
        return cls(*([_as_it_stands(doubt, record) for doubt in doubts] for doubts in (training, judged)))


def _as_it_stands(doubt: Doubt, record: FitRecord) -> Doubt:
    """A counter that is no feature has been dealt with."""
    left_out = doubt.fault == "counter" and doubt.columns[0] not in record.layout.named("feature")
    return replace(doubt, handled=True) if left_out else doubt


def _counters(record: FitRecord, table: LabelledTable) -> list[Doubt]:
    reserved = {table.target, *table.reading.design_columns}
    frame, features = table.frame, record.layout.named("feature")
    others = [name for name in frame.columns if name not in reserved and name not in record.layout.named("covariate")]
    counters: list[Doubt] = []
    for name, reason in unusable_columns(frame[others], frame[table.target]).items():
        # Most tables have an identifier, which is harmless unless it is learned from or follows the label.
        numbering = reason is Unusable.IDENTIFIER and frame[name].dtype.kind in "iuf"
        if reason is Unusable.COUNTER or (numbering and (name in features or _follows(frame[name], table.rows.y))):
            counters.append((CounterAsFeature if name in features else LeftOutCounter)(columns=(name,)))
    return counters


def _follows(numbers: pd.Series, y: np.ndarray) -> bool:
    """Whether the labels' ranks differ beyond chance (Kruskal–Wallis), as in a table that was sorted by label."""
    ranks = numbers.reset_index(drop=True).rank().dropna()
    by_label = ranks.groupby(y[ranks.index])
    between = float(np.square(by_label.transform("mean") - ranks.mean()).sum() / ranks.var())
    return by_label.ngroups > 1 and special.chdtrc(by_label.ngroups - 1, between) < FALSE_ALARMS


def _leaks_in_training(record: FitRecord, seed: int) -> list[Doubt]:
    """A column that is filled in after the outcome may look innocent in new rows, so the fit itself is asked."""
    rows = record.rows
    if rows is None and record.n_rows:
        rng, counts = np.random.default_rng(seed), record.label_counts
        y = rng.choice(len(counts), min(record.n_rows, _MOST_SIMULATED), p=counts / counts.sum())
        with suppress(UnsupportedError):
            rows = Rows(record.layout, require(record.posterior, Simulates).simulate(y, rng), y)
    return [] if rows is None else leaking_columns(rows)
