"""How alike rows are that are close in time, and which column of dates shows it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import InputError
from ..wording import spelled
from .copies import originals
from .dates import times_of, without_words
from .design import BEYOND_CHANCE, Design, SharedTime, cut_in_time, subject_and_label
from .doubts import Doubt
from .layout import Rows
from .panels import with_shared_time
from .screening import is_date
from .sketch import hash_rows
from .table import INDEX

#: A date is taken for the time at this design effect, which chance gives in 1 of 100,000 long tables.
_FAR_BEYOND_CHANCE = 3.0
#: Or it is if most columns have this correlation among so many neighbours.
_ALIKE = 0.4
_NEIGHBOURS = 4
#: Fewer rows are too small a batch to judge, and more blanks would be a stretch of their own.
_FEWEST_ROWS = 100
_MOST_BLANK = 0.1
#: A sum of squares that so few visits make up says nothing of a design effect.
_FEWEST_VISITS = 5
#: The share of a label's run that other labels may hold, and of its rows that may lie outside the run.
_SLIPS = 0.1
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
    effect = _design_effect(rows, *_standardised(rows))
    return min(1.0, (effect - 1) / max(rows.design.typical_stretch_size - 1, 1)) if effect > BEYOND_CHANCE else 0.0


def with_correlation_across_subjects(rows: Rows) -> Rows:
    """As `correlation_in_time`, among the rows of different subjects."""
    rows = replace(rows, design=with_shared_time(rows.design, rows.y))
    if (timed := rows.design.across_subjects) is None:
        return rows
    assert timed.times is not None
    effect, excess = _effect_across_subjects(rows, _Visits.of(rows))
    correlation = min(1.0, excess / max(timed.typical_stretch_size - 1, 1)) if effect > BEYOND_CHANCE else 0.0
    return replace(rows, design=replace(rows.design, shared=SharedTime(timed.times, correlation)))


def move_together(rows: Rows) -> bool:
    """Whether a label or a column is far more alike than chance among the different subjects of a shared stretch."""
    if rows.design.across_subjects is None:
        return False
    visits = _Visits.of(rows)
    totals = _sums(np.hstack(_standardised(rows)) * rows.design.seen(len(rows))[:, None], visits.of_row)
    return any(visits.shared_in(own[:, None])[0] > visits.far_effect for own in totals.T)


def likely_time(frame: pd.DataFrame, rows: Rows) -> LikelyTime | None:
    """The date, among the columns and the index of the same rows, in which neighbours are most alike, if they are."""
    if rows.design.times is not None or len(rows) < _FEWEST_ROWS:
        return None
    names = [INDEX] if frame.index.names == [None] else frame.index.names
    index = {name: frame.index.get_level_values(at).to_series() for at, name in enumerate(names)}
    found = []
    for name, cells in (index | dict(frame.items())).items():
        if isinstance(name, str) and name not in (*rows.layout.names, rows.layout.target) and is_date(cells):
            with suppress(InputError):  # Nothing shows whether the day or the month comes first.
                dated = ~np.isnan(times := times_of(without_words(cells)))
                likeness = _likeness(replace(rows, design=Design(rows.design.groups, times=times)).take(dated))
                found.append((dated.mean() >= 1 - _MOST_BLANK, likeness, name))
    usable, _, name = max((own for own in found if own[1] > 1), default=(False, 0, None))
    return None if name is None else LikelyTime(columns=(name,), handled=bool(usable))


def _likeness(rows: Rows) -> float:
    """Over 1 if it is far beyond chance. Copies are alike for another reason, and so are one subject's rows."""
    across = 0.0
    if rows.design.groups is not None:
        rows = replace(rows, design=with_shared_time(rows.design, rows.y))
        if (timed := rows.design.across_subjects) is None or len(rows) < _FEWEST_ROWS:
            return 0.0
        visits = _Visits.of(rows)
        across = _effect_across_subjects(rows, visits)[0] / visits.far_effect
        order = np.argsort(hash_rows(rows), kind="stable")
        one_of_each = np.unique(visits.of_row[order], return_index=True)[1]
        rows = replace(rows, design=timed).take(order[one_of_each])
    rows = rows if (kept := originals(rows)) is None else rows.take(kept)
    times, seen = rows.design.times, np.ones(len(rows))
    if times is None or rows.design.stretches is None:
        return 0.0
    if _collected_in_turn(rows.y, times):  # Then the dates are no order in which rows will go on coming.
        return 0.0
    if len(rows) < _FEWEST_ROWS:
        return across
    columns, labels = _standardised(rows)
    near = cut_in_time(times, seen, len(rows) // _NEIGHBOURS)
    sizes = np.bincount(near)
    effects = [np.square(np.bincount(near, own)).sum() / (own @ own) for own in (labels[:, 0], *columns.T)]
    correlation = (np.quantile(effects, 0.5, method="lower") - 1) / (sizes @ sizes / len(rows) - 1)
    return max(_design_effect(rows, columns, labels) / _FAR_BEYOND_CHANCE, across, correlation / _ALIKE)


def _collected_in_turn(y: np.ndarray, times: np.ndarray) -> bool:
    """Whether half of the time has only one label, and each of the others came in a single run, but for slips."""
    halves = [np.unique(y[half]) for half in cut_in_time(times, np.ones(len(y)), 2) == np.arange(2)[:, None]]
    if len(alone := min(halves, key=len)) > 1:
        return False
    for label in np.setdiff1d(y, alone):
        first, last = np.quantile(times[y == label], [_SLIPS / 2, 1 - _SLIPS / 2], method="nearest")
        if len(between := y[(first < times) & (times < last)]) and np.mean(between != label) > _SLIPS:
            return False
    return True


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
    assert rows.design.stretches is not None
    totals, independent = _score_totals(rows, columns, labels, rows.design.stretches)
    return float(np.square(totals).sum() / independent) if independent else 1.0


@dataclass(frozen=True, eq=False)
class _Visits:
    """A visit is the rows that share both a subject and a stretch."""

    of_row: np.ndarray
    #: Of each visit.
    subject: np.ndarray
    stretch: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> Self:
        subjects, stretches = rows.design.subjects, rows.design.shared_stretches
        assert subjects is not None
        assert stretches is not None
        of_row = subject_and_label(subjects, stretches)
        first = np.unique(of_row, return_index=True)[1]
        return cls(of_row, subjects[first], stretches[first], np.bincount(of_row, rows.design.seen(len(rows))))

    @cached_property
    def far_effect(self) -> float:
        """One far beyond chance. It cannot exceed the subjects in a stretch, so less is asked of two or three."""
        at_a_time = len(self.stretch) / len(np.unique(self.stretch))
        return float(np.clip(1 + (BEYOND_CHANCE - 1) * (at_a_time - 1), BEYOND_CHANCE, _FAR_BEYOND_CHANCE))

    def shared_in(self, totals: np.ndarray) -> tuple[float, float]:
        """From (visit, figure) totals: the stretches' sum of squares against the visits', as a ratio and a difference.

        Differences between subjects that are seen throughout cancel in each stretch, and would hide what they share. So
        it is also measured about each subject's own mean.
        """
        means = _sums(totals, self.subject) / np.bincount(self.subject, self.size)[:, None]
        found = [(1.0, 0.0)]
        for own in (totals, totals - self.size[:, None] * means[self.subject]):
            together, apart = np.square(_sums(own, self.stretch)).sum(), np.square(own).sum(axis=1)
            if apart.sum() > _FEWEST_VISITS * apart.max() + 1e-9 * np.square(totals).sum():
                found.append((float(together / apart.sum()), float(together - apart.sum())))
        return max(found)


def _effect_across_subjects(rows: Rows, visits: _Visits) -> tuple[float, float]:
    """The score equations' variance against the one if subjects were independent; and its excess, against the rows'."""
    totals, independent = _score_totals(rows, *_standardised(rows), visits.of_row)
    if not independent:
        return 1.0, 0.0
    effect, excess = visits.shared_in(totals)
    return effect, excess / independent


def _score_totals(rows: Rows, columns: np.ndarray, labels: np.ndarray, by: np.ndarray) -> tuple[np.ndarray, float]:
    """A linear classifier's score equations over (part, equation), and the rows' own sum of squares or else 0."""
    seen = rows.design.seen(len(rows))
    terms, root = np.column_stack([np.ones(len(rows)), columns]), np.sqrt(seen)[:, None]
    errors = labels - terms @ np.linalg.lstsq(root * terms, root * labels)[0]
    independent = float(seen @ (np.square(terms).sum(axis=1) * np.square(errors).sum(axis=1)))
    totals = np.hstack([_sums(terms * (seen * own)[:, None], by) for own in errors.T])
    return totals, independent if independent >= 1e-12 * seen.sum() else 0.0


def _sums(values: np.ndarray, by: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(len(by)), (by, np.arange(len(by))))) @ values
