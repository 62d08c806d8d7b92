"""What a check needs of a fit: labelled rows with scores that do not flatter it, and its draws."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..checking import REPLICATES, Check, check_density
from ..data import RowOptions, sample_size, separate_rows, unusable_columns, with_correlation
from ..densities import HeldOut, with_subjects
from ..errors import InputError, UnsupportedError
from ..wording import listed
from .held_out import held_out_matches, held_out_of, with_true_labels
from .later_tables import later_table, require_design, with_training_design
from .record import FitRecord, independent_training_rows
from .scoring import affordable_draws, checked_log_density
from .table import UnreadColumns


def rows_to_check(record: FitRecord, data: Any, options: RowOptions) -> tuple[HeldOut, pd.DataFrame]:
    """With, row for row, the table's usable columns that the density does not read. `data` may be None."""
    table = record.unread if data is None else _read(record, data, options)
    if data is None and options:
        raise InputError(f"{listed(options)} would say how the rows of data count, but there are none.")
    if data is None and record.rows is None and record.sample is None:
        raise InputError("This fit does not keep all its rows. Pass some labelled rows: fit.check(data).")
    if table is None:
        held_out = held_out_of(record)
        if sparse.issparse(held_out.rows.values):
            raise UnsupportedError(
                "A check looks at each column, so it needs a dense table. Pass one: fit.check(data)."
            )
        return held_out, pd.DataFrame(index=range(len(held_out.rows)))
    rows = with_correlation(with_subjects(record.posterior, table.rows))
    positions, design = separate_rows(rows, sample_size(rows.layout))
    rows, cells = replace(rows.take(positions), design=design), table.cells.iloc[positions].reset_index(drop=True)
    scores = held_out_matches(record, rows.values)[1]
    new = np.isnan(scores[:, 0])
    scores[new] = checked_log_density(record, rows.without_context().values[new])
    held_out = HeldOut.of(
        with_true_labels(record, rows, scores), scores, "new rows" if new.all() else "held-out training rows"
    )
    return held_out, cells.drop(columns=list(unusable_columns(cells, rows.layout.label_column(rows.y))))


def _read(record: FitRecord, data: Any, options: RowOptions) -> UnreadColumns:
    table = with_training_design(record, later_table(record, data, options, training=True))
    require_design(record, table)
    return table.unread()


def checked(record: FitRecord, held_out: HeldOut, other_columns: pd.DataFrame, error_rate: float, seed: int) -> Check:
    return check_density(
        record.posterior,
        held_out,
        other_columns,
        record.shares.mean,
        draws=affordable_draws(record.posterior, REPLICATES),
        unadmitted=_unadmitted_variance(record),
        error_rate=error_rate,
        seed=seed,
    )


def _unadmitted_variance(record: FitRecord) -> float:
    """A plug-in estimate admits none of its own variance, and a posterior that took copies for evidence too little."""
    if not record.n_rows or (record.posterior.n_draws and record.n_subjects is not None):
        return 0.0
    admitted = 1 / record.n_rows if record.posterior.n_draws else 0.0
    return max(0.0, 1 / independent_training_rows(record) - admitted)
