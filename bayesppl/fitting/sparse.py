"""Fitting and scoring a sparse matrix without making it dense."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    Column,
    Design,
    Layout,
    RowOptions,
    Rows,
    TableReading,
    UserTable,
    distinct_labels,
    label_codes,
    prior_vector,
    scale_of,
    sparse_cells,
)
from ..densities import Density, Options, takes_sparse
from ..errors import InputError, UnsupportedError
from .record import FitRecord, train
from .table import labels_of, with_labels
from .table_arguments import TableArguments
from .updating import extend_by_rows


def train_on_sparse(
    density: Density, data: Any, target: Any, given: TableArguments, class_prior: Any, options: Options
) -> FitRecord:
    _require_sparse_family(density)
    if given.features is not None or given.needs_all_rows or target is None:
        raise UnsupportedError(
            "features, groups, time, informative gaps and unknown labels need a dense table. Slice the sparse "
            "matrix's columns first, or use data.toarray()."
        )
    table = _numbered(data, TableReading()).told(given.rows)
    cells = sparse_cells(data, None)
    truth, positions, design = _counted(table, cells, target)
    labels, y = labels_of(truth, design, given.labels)
    rows = Rows(_layout(cells, truth, labels), cells[positions], y, design)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, labels)
    return train(density, rows, options, fixed_prior, TableReading(unlabelled=table.unlabelled, scale=scale_of(truth)))


def extend_by_sparse(record: FitRecord, data: Any, target: Any, options: RowOptions) -> FitRecord:
    """What `train_on_sparse` would give on the old rows and these together."""
    table, cells = sparse_rows(record, data)
    if record.rows is not None or TableArguments(rows=options).needs_all_rows:
        raise UnsupportedError("groups, time and informative gaps need a dense table. Use data.toarray().")
    truth, positions, design = _counted(table.told(options), cells, target)
    layout = record.layout.union(_layout(cells, truth, distinct_labels(truth)[0]))
    rows = Rows(layout, cells[positions], label_codes(truth, layout.labels), design)
    return extend_by_rows(record, rows, None, [])


def sparse_rows(record: FitRecord, data: Any) -> tuple[UserTable, sparse.csr_array]:
    """A table that only numbers the rows, and their cells."""
    _require_sparse_family(record.density)
    if record.gaps is not None or any(column.categorical for column in record.layout.columns):
        raise InputError("A fit with categories or informative gaps takes no sparse matrix. Pass the rows as a table.")
    return _numbered(data, record.reading), sparse_cells(data, record.layout.names)


def _require_sparse_family(density: Density) -> None:
    if not takes_sparse(density):
        raise InputError(
            f'{density!r} takes no sparse matrix. Use bp.NaiveBayes(kinds="multinomial") for counts and tf-idf, or '
            'kinds="binary" for presence; or make the matrix dense with data.toarray().'
        )


def _numbered(data: Any, reading: TableReading) -> UserTable:
    return UserTable.without_columns(pd.RangeIndex(data.shape[0]), False, reading)


def _counted(table: UserTable, cells: sparse.csr_array, target: Any) -> tuple[pd.Series, np.ndarray, Design]:
    """The labels of the rows that count, their positions and their design."""
    n_rows, width = cells.shape
    if not n_rows or not width:
        raise InputError(f"The sparse matrix has {n_rows} rows and {width} columns, so there is nothing to learn from.")
    if np.ndim(target) == 0 or isinstance(table.options.get("weights"), str):
        raise InputError("A sparse matrix has no named columns, so give the labels and the weights as arrays.")
    table, name = with_labels(table, target)
    positions, design = table.counted(table.frame[name])
    return table.frame[name].iloc[positions], positions, design


def _layout(cells: sparse.csr_array, truth: pd.Series, labels: tuple[Any, ...]) -> Layout:
    fractional = np.bincount(cells.indices, cells.data % 1 > 0, cells.shape[1])
    columns = tuple(Column(f"x{at}", integer=not count) for at, count in enumerate(fractional))
    return Layout(columns, str(truth.name), labels, str(truth.dtype))
