"""What a declared density makes of each cell: it scores it, leaves it out, integrates over it or refuses it."""

from enum import IntEnum

import numpy as np

from ...data import Layout
from ...errors import InputError, MissingCellError
from ...wording import listed
from .row_graph import RowGraph, has_marginals


class CellState(IntEnum):
    #: It is missing, and nothing that is present depends on it, so its term is left out.
    ABSENT = 0
    PRESENT = 1
    #: It is missing, and a present cell depends on it, so it is integrated over.
    OPEN = 2
    #: It names a group that training did not have, whose effects are integrated over.
    NEW = 3


class CellRules:
    """Checks cells before a declared density sees them: PyMC would truncate them or return garbage."""

    def __init__(self, graph: RowGraph, layout: Layout) -> None:
        self._factors, self._columns = graph.factors, layout.columns
        numeric = {at for at, column in enumerate(self._columns) if not column.categorical}
        whole = {at for factor in graph.factors if factor.whole for at in factor.source.columns}
        whole |= {at for source in graph.cells if source.dtype == "int64" for at in source.columns}
        self._whole = sorted(whole & numeric)
        self._modelled_by = {at: factor for factor in graph.factors for at in factor.source.columns}
        parents = {at for factor in graph.factors for at in factor.parents}
        #: The columns whose missing cells can be `OPEN`.
        self.open_columns = {
            at
            for at, own in self._modelled_by.items()
            if at in parents and (not own.obstacle or (at not in numeric and not own.joint))
        }

    def check_values(self, values: np.ndarray) -> None:
        for at in self._whole:
            cells = values[:, at]
            if (bad := (np.abs(cells - np.round(cells)) > 0) | (np.abs(cells) > 2**53)).any():
                raise InputError(
                    f"The density takes column {self._columns[at].name!r} as whole numbers, but it holds "
                    f"{listed(cells[bad], 3)}. Correct those cells, or use a continuous distribution."
                )

    def needed(self, missing: np.ndarray) -> np.ndarray:
        """The cells that a present cell of the same row is conditioned on, directly or through missing ones."""
        needed = np.zeros(missing.shape, dtype=bool)
        for factor in reversed(self._factors):
            own = list(factor.source.columns)
            needed[:, list(factor.parents)] |= (needed[:, own] | ~missing[:, own]).any(axis=1, keepdims=True)
        return needed

    def states(self, missing: np.ndarray, new: np.ndarray | None = None) -> np.ndarray:
        """The `CellState` of each cell. `new` marks those that name new groups."""
        states = np.where(missing, CellState.ABSENT, CellState.PRESENT).astype(np.int8)
        if missing.any():
            states[missing & self.needed(missing)] = CellState.OPEN
        if new is not None:
            states[new] = CellState.NEW
        for at in np.flatnonzero((opened := states == CellState.OPEN).any(axis=0)):
            if at not in self.open_columns:
                raise self._cannot_open(int(at), opened[:, at].sum())
        for factor in self._factors:
            if (rows := factor.partly_missing(missing)).any() and not has_marginals(factor.rv):
                names = [self._columns[at].name for at in factor.source.columns if missing[rows, at].any()]
                raise MissingCellError(
                    f"Column {listed(names)} is missing in {rows.sum():,} rows where {factor.name!r} models it jointly "
                    "with others. Only MvNormal and MvStudentT can integrate out part of a row; fill the cells in, or "
                    "leave those rows out."
                )
        return states

    def _cannot_open(self, at: int, count: int) -> MissingCellError:
        name, children = self._columns[at].name, [factor.name for factor in self._factors if at in factor.parents]
        fault = f"Column {name!r} is missing in {count:,} rows where {listed(children)} is conditioned on it"
        if at in self._modelled_by:
            return MissingCellError(
                f"{fault}. It cannot be integrated out, because {self._modelled_by[at].obstacle}. Fill it in, leave "
                "those rows out, or give it a plain distribution."
            )
        family = (
            f'Categorical("{name}", shares' if self._columns[at].categorical else f'Normal("{name}", centre, spread'
        )
        return MissingCellError(
            f"{fault}, and the density gives it no distribution to integrate over. Fill it in, leave those rows out, "
            f'or model it too:\n    pm.{family}, observed=x["{name}"])'
        )
