"""Fitting and scoring a sparse matrix without making it dense."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    Column,
    Layout,
    Rows,
    aligned,
    by_position,
    distinct_labels,
    prior_vector,
    require_classes,
    rows_that_count,
    sparse_cells,
)
from ..densities import Density, Options, takes_sparse
from ..errors import InputError, UnsupportedError
from .record import FitRecord, train
from .table import TableArguments, TableSettings, in_given_order
from .updating import extend_by_rows


def train_on_sparse(
    density: Density, data: Any, target: Any, given: TableArguments, class_prior: Any, options: Options
) -> FitRecord:
    _require_sparse_family(density)
    if given.features is not None or given.groups is not None or not np.array_equal(given.missing, "ignorable"):
        raise UnsupportedError(
            "features, groups and informative gaps need a dense table. Slice the sparse matrix's columns first, or "
            "use data.toarray()."
        )
    rows = _labelled_rows(data, target, given.weights, given.unlabelled)
    layout = rows.layout
    if given.labels is None:
        require_classes(layout.target, layout.labels, int(max(len(rows), rows.times_seen.sum())), layout.label_dtype)
    else:
        rows = _under(replace(layout, labels=in_given_order(given.labels, layout.labels)), rows)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, rows.layout.labels)
    return train(density, rows, options, fixed_prior, TableSettings(unlabelled=given.unlabelled))


def extend_by_sparse(record: FitRecord, data: Any, target: Any, weights: Any) -> FitRecord:
    """What `train_on_sparse` would give on the old rows and these together."""
    _require_sparse_fit(record)
    if record.rows is not None:
        raise UnsupportedError("A fit with groups or informative gaps learns from dense rows. Use data.toarray().")
    new = _labelled_rows(data, target, weights, record.settings.unlabelled, record.layout.names)
    return extend_by_rows(record, _under(record.layout.union(new.layout), new), None, [])


def sparse_rows_to_score(record: FitRecord, data: Any) -> tuple[pd.DataFrame, sparse.csr_array]:
    """A frame that only numbers the rows, and their cells."""
    _require_sparse_fit(record)
    return pd.DataFrame(index=pd.RangeIndex(data.shape[0])), sparse_cells(data, record.layout.names)


def _require_sparse_family(density: Density) -> None:
    if not takes_sparse(density):
        raise InputError(
            f'{density!r} takes no sparse matrix. Use bp.NaiveBayes(kinds="multinomial") for counts and tf-idf, or '
            'kinds="binary" for presence; or make the matrix dense with data.toarray().'
        )


def _require_sparse_fit(record: FitRecord) -> None:
    _require_sparse_family(record.density)
    if record.gaps is not None or any(column.categorical for column in record.layout.columns):
        raise InputError("A fit with categories or informative gaps takes no sparse matrix. Pass the rows as a table.")


def _labelled_rows(data: Any, target: Any, weights: Any, unlabelled: str, names: tuple[str, ...] | None = None) -> Rows:
    cells = sparse_cells(data, names)
    n_rows, width = cells.shape
    if not n_rows or not width:
        raise InputError(f"The sparse matrix has {n_rows} rows and {width} columns, so there is nothing to learn from.")
    if np.ndim(target) == 0 or (weights is not None and np.ndim(weights) == 0):
        raise InputError("A sparse matrix has no named columns, so give the labels and the weights as arrays.")
    name = str(getattr(target, "name", None) or "label")
    truth = aligned(by_position(target, n_rows), pd.RangeIndex(n_rows), "target").rename(name)
    positions, design = rows_that_count(truth, None, by_position(weights, n_rows), None, unlabelled)
    labels, y = distinct_labels(truth.iloc[positions])
    names = names or tuple(f"x{at}" for at in range(width))
    columns = tuple(Column(name, integer=data.dtype.kind in "biu") for name in names)
    return Rows(Layout(columns, name, labels, str(truth.dtype)), cells[positions], y, design)


def _under(layout: Layout, rows: Rows) -> Rows:
    return replace(rows, layout=layout, y=rows.layout.label_positions(layout)[rows.y])
