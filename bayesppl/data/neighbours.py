"""How alike rows are that are close in time, and which column of dates shows it."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import InputError
from ..wording import spelled
from .copies import originals
from .dates import times_of
from .design import BEYOND_CHANCE, Design, cut_in_time
from .doubts import Doubt
from .layout import Rows
from .screening import is_date
from .table import INDEX

#: A date is taken for the time at this design effect, which chance gives in 1 of 100,000 long tables.
_FAR_BEYOND_CHANCE = 3.0
#: Or it is if most columns have this correlation among so many neighbours.
_ALIKE = 0.4
_NEIGHBOURS = 4
#: Fewer rows are too small a batch to judge, and more blanks would be a stretch of their own.
_FEWEST_ROWS = 100
_MOST_BLANK = 0.1
#: Budgets of time: the columns, and the labels, that are compared.
_MOST_COMPARED = 16


@dataclass(frozen=True)
class LikelyTime(Doubt):
    fault = "time"

    def message(self) -> str:
        found = f"Rows that are close in {self.columns[0]!r} are far more alike than chance"
        if self.handled:
            return f"{found}, so it is taken for their time ({spelled('time=False', '--no-time')} undoes that)."
        return (
            f"{found}. Each counts as independent, so held-out scores may look better than they are for later rows. "
            f"Give every row its date, and fit on all rows with {spelled('time=', '--time')}."
        )


def correlation_in_time(rows: Rows) -> float:
    """Among a stretch's rows, of what they add to a fit. It is 0 unless it is beyond chance."""
    assert rows.design.stretches is not None
    sizes = np.bincount(rows.design.stretches, rows.design.seen(len(rows)))
    typical_size = float(sizes @ sizes / sizes.sum())
    effect = _design_effect(rows, *_standardised(rows))
    return min(1.0, (effect - 1) / max(typical_size - 1, 1)) if effect > BEYOND_CHANCE else 0.0


def likely_time(frame: pd.DataFrame, rows: Rows) -> LikelyTime | None:
    """The date, among the columns and the index of the same rows, in which neighbours are most alike, if they are.

    A subject's visits are close in time and alike for another reason, so rows with groups have none.
    """
    if rows.design.groups is not None or rows.design.times is not None or len(rows) < _FEWEST_ROWS:
        return None
    names = [INDEX] if frame.index.names == [None] else frame.index.names
    index = {name: frame.index.get_level_values(at).to_series() for at, name in enumerate(names)}
    found = []
    for name, cells in (index | dict(frame.items())).items():
        if isinstance(name, str) and name not in (*rows.layout.names, rows.layout.target) and is_date(cells):
            with suppress(InputError):  # Nothing shows whether the day or the month comes first.
                dated = ~np.isnan(times := times_of(cells))
                likeness = _likeness(replace(rows, design=Design(times=times)).take(dated))
                found.append((dated.mean() >= 1 - _MOST_BLANK, likeness, name))
    usable, _, name = max((own for own in found if own[1] > 1), default=(False, 0, None))
    return None if name is None else LikelyTime(columns=(name,), handled=bool(usable))


def _likeness(rows: Rows) -> float:
    """Over 1 if it is far beyond chance. Copies are alike for another reason."""
    rows = rows if (kept := originals(rows)) is None else rows.take(kept)
    times, seen = rows.design.times, np.ones(len(rows))
    if len(rows) < _FEWEST_ROWS or times is None or rows.design.stretches is None:
        return 0.0
    # Where each label was collected in its turn, the dates are no order in which rows will go on coming.
    if pd.Series(rows.y).groupby(cut_in_time(times, seen, 2)).nunique().min() < 2:
        return 0.0
    columns, labels = _standardised(rows)
    near = cut_in_time(times, seen, len(rows) // _NEIGHBOURS)
    sizes = np.bincount(near)
    effects = [np.square(np.bincount(near, own)).sum() / (own @ own) for own in (labels[:, 0], *columns.T)]
    correlation = (np.quantile(effects, 0.5, method="lower") - 1) / (sizes @ sizes / len(rows) - 1)
    return max(_design_effect(rows, columns, labels) / _FAR_BEYOND_CHANCE, correlation / _ALIKE)


def _standardised(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The columns that tell most about the labels, with gaps at 0; and the commonest labels' indicators, centred."""
    seen, counts = rows.design.seen(len(rows)), rows.times_seen
    common = np.argsort(-counts, kind="stable")[:_MOST_COMPARED]
    labels = (rows.y[:, None] == common) - counts[common] / counts.sum()
    columns = []
    for column, cells in zip(rows.layout.columns, rows.values.T, strict=True):
        present = ~np.isnan(cells)
        value = np.unique_inverse(cells[present]).inverse_indices
        if len(sizes := np.bincount(value, seen[present])) < 2:
            continue
        # A level stands for its share of the commonest label, and a number for its rank.
        scores = (
            np.bincount(value, (seen * labels[:, 0])[present]) / sizes
            if column.categorical
            else sizes.cumsum() - sizes / 2
        )
        own = np.zeros(len(rows))
        own[present] = (scores - sizes @ scores / sizes.sum())[value]
        if (spread := np.sqrt(seen @ own**2 / seen.sum())) > 1e-9:
            columns.append(own / spread)
    columns.sort(key=lambda own: -np.square((seen * own) @ labels).sum())
    return np.reshape(columns[: min(_MOST_COMPARED, int(seen.sum() // 10))], (-1, len(rows))).T, labels


def _design_effect(rows: Rows, columns: np.ndarray, labels: np.ndarray) -> float:
    """The variance of a linear classifier's score equations over the stretches, against that of independent rows.

    So a column that only moves slowly costs no evidence, while a run of like errors does.
    """
    stretches, seen = rows.design.stretches, rows.design.seen(len(rows))
    assert stretches is not None
    terms, root = np.column_stack([np.ones(len(rows)), columns]), np.sqrt(seen)[:, None]
    errors = labels - terms @ np.linalg.lstsq(root * terms, root * labels)[0]
    if (independent := seen @ (np.square(terms).sum(axis=1) * np.square(errors).sum(axis=1))) < 1e-12 * seen.sum():
        return 1.0
    parts = [stretches == at for at in np.unique(stretches)]
    return float(
        sum(np.square((seen[part, None] * terms[part]).T @ errors[part]).sum() for part in parts) / independent
    )
