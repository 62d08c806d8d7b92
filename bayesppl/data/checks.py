"""What a fit makes of copies and gaps, and the faults that are left in a later table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .absence import informative_gaps
from .copies import originals
from .doubts import Copies, Doubt
from .layout import Rows
from .sentinels import sentinels_in
from .table import TableReading
from .unnamed_subjects import likely_subjects

#: The share of a table from which copies are left out. Sound public tables reach 9%, where columns are rounded or
#: derived from each other, and so few narrow an interval by under a tenth.
MANY_COPIES = 0.1
#: Fewer distinct rows are a tally, whose repeats are meant.
_FEWEST_RECORDS = 20


def kept_rows(rows: Rows, reading: TableReading, hashes: np.ndarray | None = None) -> np.ndarray | None:
    """The positions of those to learn from, if copies are left out."""
    kept = originals(rows, hashes) if reading.drops_copies else None
    return kept if kept is not None and _FEWEST_RECORDS <= len(kept) <= (1 - MANY_COPIES) * len(rows) else None


def without_copies(rows: Rows, reading: TableReading, hashes: np.ndarray | None = None) -> tuple[Rows, list[Doubt]]:
    if (kept := kept_rows(rows, reading, hashes)) is None:
        return rows, []
    return rows.take(kept), [Copies(len(rows) - len(kept), len(rows), handled=True)]


def settled(
    rows: Rows, reading: TableReading, hashes: np.ndarray | None = None
) -> tuple[Rows, TableReading, list[Doubt]]:
    """The rows to learn from, the reading with the gaps that are evidence, and what has changed."""
    rows, doubts = without_copies(rows, reading, hashes)
    if not reading.finds_gaps:
        return rows, reading, doubts
    gaps = informative_gaps(rows, replace(reading, informative=()))
    informative = tuple(name for name in rows.layout.names if gaps and name in gaps[0].columns)
    if informative != reading.informative:
        doubts += [replace(doubt, handled=True) for doubt in gaps]
    return rows, replace(reading, informative=informative), doubts


def doubts_about(frame: pd.DataFrame, rows: Rows, reading: TableReading) -> list[Doubt]:
    """The faults that `reading` has not mended. `frame` holds the same rows, with the columns that are no features."""
    copies = without_copies(rows, reading)[1]
    return [*likely_subjects(frame, rows), *sentinels_in(rows, reading), *informative_gaps(rows, reading), *copies]
