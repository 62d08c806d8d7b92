"""Checking cells before a declared density sees them: PyMC would truncate, wrap round or return garbage."""

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add, Cast, Sub
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor

from ...data import Rows
from ...errors import InputError, MissingCellError
from ...wording import listed
from .row_graph import RowGraph, has_marginals


class CellRules:
    def __init__(self, graph: RowGraph, rows: Rows) -> None:
        self._factors, self._columns = graph.factors, rows.layout.columns
        numeric = {at for at, column in enumerate(self._columns) if not column.categorical}
        self._ranges = {
            at: (np.nanmin(rows.values[:, at]), np.nanmax(rows.values[:, at])) for at in _index_columns(graph) & numeric
        }
        whole = {at for factor in graph.factors if factor.whole for at in factor.source.columns}
        whole |= {at for source in graph.cells if source.dtype == "int64" for at in source.columns}
        self._whole = sorted(whole & numeric)

    def check_values(self, values: np.ndarray) -> None:
        for at in self._whole:
            cells = values[:, at]
            if (bad := (np.abs(cells - np.round(cells)) > 0) | (np.abs(cells) > 2**53)).any():
                raise InputError(
                    f"The density takes column {self._columns[at].name!r} as whole numbers, but it holds "
                    f"{listed(cells[bad], 3)}. Correct those cells, or use a continuous distribution."
                )
        for at, (lowest, highest) in self._ranges.items():
            cells = values[:, at]
            if (bad := (cells < max(lowest, 0)) | (cells > highest)).any():
                raise InputError(
                    f"The density indexes with column {self._columns[at].name!r}, which holds {listed(cells[bad], 3)}, "
                    f"outside {max(lowest, 0):g} to {highest:g}. Declare every level in a pandas Categorical."
                )

    def needed_but_missing(self, missing: np.ndarray) -> np.ndarray:
        """The missing cells that a present cell of the same row is conditioned on."""
        needed = np.zeros(missing.shape, dtype=bool)
        for factor in self._factors:
            needed[:, list(factor.parents)] |= ~missing[:, list(factor.source.columns)].all(axis=1, keepdims=True)
        return needed & missing

    def check_missing(self, missing: np.ndarray) -> None:
        for at in np.flatnonzero((stuck := self.needed_but_missing(missing)).any(axis=0)):
            children = [factor.name for factor in self._factors if at in factor.parents]
            raise MissingCellError(
                f"Column {self._columns[at].name!r} is missing in {stuck[:, at].sum():,} rows where {listed(children)} "
                "is conditioned on it, so it cannot be integrated out. Fill it in, or leave those rows out."
            )
        for factor in self._factors:
            if (rows := factor.partly_missing(missing)).any() and not has_marginals(factor.rv):
                names = [self._columns[at].name for at in factor.source.columns if missing[rows, at].any()]
                raise MissingCellError(
                    f"Column {listed(names)} is missing in {rows.sum():,} rows where {factor.name!r} models it jointly "
                    "with others. Only MvNormal and MvStudentT can integrate out part of a row; fill the cells in, or "
                    "leave those rows out."
                )


def _index_columns(graph: RowGraph) -> set[int]:
    """The columns that serve as indices, as they are or shifted."""
    waiting = [
        index
        for variable in ancestors([factor.rv for factor in graph.factors])
        if variable.owner is not None and isinstance(variable.owner.op, AdvancedSubtensor)
        for index in variable.owner.inputs[1:]
    ]
    found = set()
    while waiting:
        found.add(variable := waiting.pop())
        op = variable.owner and variable.owner.op
        if isinstance(op, DimShuffle) or isinstance(getattr(op, "scalar_op", None), Add | Sub | Cast):
            waiting += variable.owner.inputs
    return {at for source, cells in graph.cells.items() if cells in found for at in source.columns}
