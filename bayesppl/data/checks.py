"""The checks that every labelled table gets before a fit learns from it."""

import pandas as pd

from .absence import informative_gaps
from .doubts import Doubt
from .layout import Rows
from .sentinels import sentinels_in
from .unnamed_subjects import likely_subjects


def doubts_about(frame: pd.DataFrame, rows: Rows, informative: tuple[str, ...] = ()) -> list[Doubt]:
    """The faults of single columns. `frame` holds the same rows, with the columns that are no features too.

    `informative` are the columns whose gaps already count as evidence.
    """
    return [*likely_subjects(frame, rows), *sentinels_in(rows), *informative_gaps(rows, informative)]
