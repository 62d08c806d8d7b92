"""Features whose absence depends on the label, so that ignoring their gaps throws evidence away."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..wording import listed, percent, spelled
from .columns import are_gaps
from .doubts import Doubt
from .layout import Rows
from .panels import with_shared_time
from .subjects import intraclass_correlation
from .table import TableReading

#: The chance of a false alarm, over all the columns and labels of a table.
_LEVEL = 0.001
#: A label's rate of gaps matters if it is `_APART` from the others', or `_TIMES` theirs and `_LEAST_APART` from it.
_APART = 0.1
_TIMES = 3.0
_LEAST_APART = 0.03
#: A code may be a real value at the top of a scale, whose evidence must not be lost. So its column is tested alone,
#: at this level, and any difference matters.
_LEVEL_WITH_CODES = 0.01
#: A budget of time: the columns whose gaps are learned from, the clearest first, and rows × columns × those columns.
_MOST_COLUMNS = 200
_MOST_WORK = 2e9
#: Fewer rows are too small a batch to judge.
_FEWEST_ROWS = 30
#: The columns whose rates a message spells out.
_MOST_SHOWN = 3


class GapRates(NamedTuple):
    """How often a column is missing in the label that differs most surely, and in the other labels."""

    label: Any
    own: float
    others: float
    #: The likelihood ratio statistic G, which is chi-squared with one degree of freedom if the two are equal.
    statistic: float


@dataclass(frozen=True)
class InformativeGaps(Doubt):
    #: For each of the columns, the clearest first.
    rates: tuple[GapRates, ...]
    fault = "gaps"

    def message(self) -> str:
        each = "; ".join(
            f"{name!r} is missing in {percent(rates.own)} of the rows labelled {rates.label!r} and "
            f"{percent(rates.others)} of the others"
            for name, rates in zip(self.columns[:_MOST_SHOWN], self.rates, strict=False)
        )
        rest = f"; likewise {listed(self.columns[_MOST_SHOWN:])}" if len(self.columns) > _MOST_SHOWN else ""
        if self.handled:
            undo = spelled('missing="ignorable"', "--missing ignorable")
            return f"A gap counts as evidence, because it depends on the label: {each}{rest} ({undo} undoes that)."
        remedy = spelled('missing="informative"', "--missing informative")
        return (
            f"Whether a cell is missing depends on the label: {each}{rest}. The fit takes a gap to say nothing. If new "
            f"rows will have gaps for the same reasons, fit again on all rows with {remedy}."
        )


def informative_gaps(rows: Rows, reading: TableReading | None = None) -> list[InformativeGaps]:
    """One doubt, for all such features whose gaps are not yet evidence."""
    reading = reading or TableReading()
    has_gaps = np.isnan(rows.values.min(axis=0, initial=0.0))
    tested = {
        column.name: at
        for at, column in enumerate(rows.layout.columns)
        if has_gaps[at] and column.role == "feature" and column.name not in reading.informative
    }
    if not tested or rows.times_seen.sum() < _FEWEST_ROWS:
        return []
    n_tests = len(tested) * (1 if rows.layout.n_labels == 2 else rows.layout.n_labels)
    found, timed = {}, with_shared_time(rows.design, rows.y).across_subjects or rows.design
    totals = np.bincount(rows.y, rows.design.frequencies, rows.layout.n_labels)
    for name, at in tested.items():
        missing = are_gaps(rows.values[:, at])
        coded = name in dict(reading.codes)
        critical = special.chdtri(1, (_LEVEL_WITH_CODES * len(tested) if coded else _LEVEL) / n_tests)
        rates = _clearest_rates(rows, missing, rows.design.frequencies, totals, coded)
        if rates.statistic > critical and rows.design.groups is not None:
            # A subject may lack the cell in all its rows, and then they tell no more than one does.
            correlation = np.nan_to_num(intraclass_correlation(missing * 1.0, rows.y, rows.design), nan=1.0)
            weights = replace(rows.design, correlation=float(correlation)).evidence(rows.y)
            rates = _clearest_rates(rows, missing, weights, np.bincount(rows.y, weights, len(totals)), coded)
        if rates.statistic > critical and timed.stretches is not None:  # So may a run of neighbours.
            weights = timed.seen(len(rows)) / timed.crowding(missing)
            rates = _clearest_rates(rows, missing, weights, np.bincount(rows.y, weights, len(totals)), coded)
        if rates.statistic > critical:
            found[name] = rates
    names = tuple(sorted(found, key=lambda name: -round(found[name].statistic, 6)))
    names = names[: int(np.clip(_MOST_WORK / rows.values.size, 1, _MOST_COLUMNS))]
    return [InformativeGaps(tuple(found[name] for name in names), columns=names)] if found else []


def _clearest_rates(
    rows: Rows, missing: np.ndarray, weights: np.ndarray | None, totals: np.ndarray, coded: bool
) -> GapRates:
    """Test each label against the others. A difference too small to matter gets a statistic of 0."""
    at = np.flatnonzero(missing)
    absent = np.bincount(rows.y[at], None if weights is None else weights[at], len(totals))
    # Both are (own or others, label).
    gaps, sizes = np.array([absent, absent.sum() - absent]), np.array([totals, totals.sum() - totals])
    rates, overall = (gaps / sizes.clip(min=1e-300)).clip(0, 1), min(absent.sum() / totals.sum(), 1)
    divergence = special.rel_entr(rates, overall) + special.rel_entr(1 - rates, 1 - overall)
    apart, many_times = np.abs(rates[0] - rates[1]), rates.max(axis=0) >= _TIMES * rates.min(axis=0)
    matters = (sizes > 0).all(axis=0) & (coded | (apart >= np.where(many_times, _LEAST_APART, _APART)))
    statistic = 2 * (sizes * np.where(matters, divergence, 0)).sum(axis=0)
    best = np.lexsort([rates[0], statistic.round(6)])[-1]  # Two labels tie, and the one with more gaps is named.
    return GapRates(rows.layout.labels[best], float(rates[0, best]), float(rates[1, best]), float(statistic[best]))
