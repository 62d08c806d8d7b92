"""Running a user's `(x, y)` function on symbolic columns, and reading off what it declared."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from ...data import Layout, Rows, find_column
from ...errors import InputError
from ...internals.pymc import change_dist_size, observed_value, rvs_in_graph
from ...internals.pytensor import TensorSharedVariable, Variable, is_shape
from ...notices import ignoring_warnings
from ...wording import listed
from .cell_maps import BARE, CellMap, cell_map_of, not_invertible

type Function = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class ColumnRead:
    """One way that the function read the table: `x["a"]` or `x[["a", "b"]]`."""

    #: Positions in the layout.
    columns: tuple[int, ...]
    is_matrix: bool
    dtype: str

    def take(self, values: np.ndarray) -> np.ndarray:
        cells = values[:, list(self.columns)] if self.is_matrix else values[:, self.columns[0]]
        return np.array(cells, dtype=self.dtype, order="C")

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (None, len(self.columns)) if self.is_matrix else (None,)


class _RowVariable(TensorSharedVariable):
    """A symbolic column. PyTensor's `y == 1` is plain False, which would silently drop a term from the density."""

    __hash__ = TensorSharedVariable.__hash__

    def __eq__(self, other: object) -> bool:
        # PyTensor's own rewrites compare variables with numbers, and they run whenever the function calls `eval`.
        caller = inspect.currentframe().f_back.f_globals.get("__name__", "").partition(".")[0]  # type: ignore[union-attr]
        if isinstance(other, int | float | str | np.number) and caller not in ("pytensor", "pymc"):
            raise InputError(
                f"The density compares {self.name} with == or !=, which PyTensor does not apply row by row. Write "
                f"pm.math.eq({self.name}, 1) or pm.math.neq; labels and categories are integer codes there."
            )
        return self is other


def _shared(value: np.ndarray, name: str, shape: tuple[int | None, ...]) -> Variable:
    return _RowVariable(type=pt.TensorType(value.dtype.name, shape), value=value, strict=False, name=name)


class SymbolicColumns:
    """The `x` of a declared density: `x["a"]` is a symbolic column, `x[["a", "b"]]` a matrix, `x.train` a frame."""

    def __init__(self, rows: Rows, integers: Collection[int], read: dict[ColumnRead, Variable]) -> None:
        """`read` gathers what the function asks for."""
        self._rows, self._integers, self._read = rows, integers, read
        self._filled = filled(rows.values, typical_cells(rows.values))

    @property
    def train(self) -> pd.DataFrame:
        """The training rows, with the target, for scaling priors."""
        rows, recording = self._rows, self._rows.design.recording
        return rows.layout.decode(rows.values.copy(), rows.y if recording is None else recording.labels)

    def __getitem__(self, key: Any) -> Variable:
        is_matrix = isinstance(key, list | pd.Index | np.ndarray)
        if not is_matrix and not isinstance(key, str | int):
            raise InputError(f'x takes column names, as in x["a"] or x[["a", "b"]], not {key!r}.')
        columns = tuple(_position(self._rows.layout, name) for name in (key if is_matrix else [key]))
        return self._read[self.source(columns, is_matrix)]

    def source(self, columns: tuple[int, ...], is_matrix: bool) -> ColumnRead:
        """These columns, which from now on count as read."""
        layout = self._rows.layout
        whole = all(layout.columns[at].categorical or at in self._integers for at in columns)
        source = ColumnRead(columns, is_matrix, "int64" if whole else "float64")
        if source not in self._read:
            names = [layout.names[at] for at in columns]
            name = f"x[{names if is_matrix else names[0]!r}]"
            self._read[source] = _shared(source.take(self._filled), name, source.shape)
        return source


@dataclass(frozen=True, eq=False)
class TracedModel:
    model: pm.Model
    layout: Layout
    y: Variable
    sources: dict[ColumnRead, Variable]
    #: The unobserved variables that have a value for each row, by name, with the axis that runs over the rows.
    row_axes: Mapping[str, int]
    #: For each observed variable, the cells that it observes, and the map through which it does.
    observed: Mapping[Variable, ColumnRead]
    cell_maps: Mapping[Variable, CellMap]

    @property
    def parameters(self) -> list[Variable]:
        return [rv for rv in self.model.free_RVs if rv.name not in self.row_axes]

    @property
    def latents(self) -> list[Variable]:
        return [rv for rv in self.model.free_RVs if rv.name in self.row_axes]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of the unobserved variables."""
        return {name: tuple(map(int, shape)) for name, shape in self.model.eval_rv_shapes().items()}

    def columns_behind(self, variables: Iterable[Variable], stop: Collection[Variable] = ()) -> set[int]:
        """The columns whose cells these variables depend on."""
        found = value_ancestors(variables, stop)
        return {at for source, variable in self.sources.items() if variable in found for at in source.columns}

    def touches_rows(self, variable: Variable) -> bool:
        """Whether it depends on a column, `y` or a row's latent variable, other than through a parameter's prior."""
        rows = {self.y, *self.sources.values(), *self.model.observed_RVs, *self.latents}
        return bool(rows & value_ancestors([variable], self.model.free_RVs))


def trace(
    function: Function,
    rows: Rows,
    integers: Collection[int] = (),
    row_axes: Mapping[str, int] | None = None,
    *,
    one_label: bool = False,
) -> TracedModel:
    """Declare the model on these rows. With `one_label`, `y` has length 1 and broadcasts over them."""
    layout = rows.layout
    levels = {f"{column.name}_level": column.levels for column in layout.columns if column.levels}
    sources: dict[ColumnRead, Variable] = {}
    x = SymbolicColumns(rows, integers, sources)
    y = _shared(np.array(rows.y[:1] if one_label else rows.y, dtype=np.int64), "y", (1 if one_label else None,))
    # PyMC warns as it imputes constant observations; those are refused afterwards with a better message.
    with (
        pm.Model(coords={"label": layout.labels, **levels}, model=None) as model,
        ignoring_warnings(pm.exceptions.ImputationWarning),
        ignoring_warnings(UserWarning, "PyTensor could not link to a BLAS"),  # Only its C backend needs one.
    ):
        model.add_coord("row", length=len(rows))
        with _any_length(model, row_axes or {}):
            function(x, y)
        observed, cell_maps = {}, {}
        for rv in model.observed_RVs:
            reads = {variable: source for source, variable in sources.items()}
            found, cell_maps[rv] = cell_map_of(rv, observed_value(model, rv), reads, [y, model.dim_lengths["row"]])
            observed[rv] = x.source(tuple(at for variable in found for at in reads[variable].columns), rv.ndim == 2)
            coded = [at for at in observed[rv].columns if layout.columns[at].categorical or at in integers]
            if coded and cell_maps[rv] is not BARE:
                raise not_invertible(rv.name, f"maps the categories or indices in {layout.names[coded[0]]!r}")
    for variable in (y, *sources.values()):
        variable.__class__ = TensorSharedVariable
    return TracedModel(model, layout, y, sources, row_axes or {}, observed, cell_maps)


@contextmanager
def _any_length(model: pm.Model, row_axes: Mapping[str, int]) -> Iterator[None]:
    """Size each latent variable by the dimension "row". A fixed length would be built into all that uses it."""
    register = model.register_rv

    def resized(rv: Variable, name: str, *arguments: Any, **options: Any) -> Variable:
        # PyMC would refuse it next, with no word on what to write.
        if isinstance(observed := options.get("observed"), pt.TensorVariable) and rvs_in_graph(observed):
            raise not_invertible(name, "depends on a parameter or another variable")
        if (axis := row_axes.get(model.name_for(name))) is not None and rv.type.shape[axis] is not None:
            size = [rv.type.shape[at] or rv.shape[at] for at in range(rv.ndim - rv.owner.op.ndim_supp)]
            rv = change_dist_size(rv, [*size[:axis], model.dim_lengths["row"], *size[axis + 1 :]])
        return register(rv, name, *arguments, **options)

    model.register_rv = resized
    try:
        yield
    finally:
        del model.register_rv


def trace_with_integers(function: Function, rows: Rows) -> tuple[TracedModel, frozenset[int]]:
    """With the numeric columns that the function can only take as integers, because it indexes with them.

    All others are floats, so that a column of whole numbers in training can still hold 2.5 in a new row.
    """
    with suppress(TypeError, IndexError):
        return trace(function, rows), frozenset()
    whole = (np.isnan(rows.values) | (rows.values == np.round(rows.values))).all(axis=0)
    needed = {at for at, column in enumerate(rows.layout.columns) if whole[at] and not column.categorical}
    traced = trace(function, rows, needed)
    needed &= {at for source in traced.sources for at in source.columns}
    for at in sorted(needed):
        with suppress(TypeError, IndexError):
            traced = trace(function, rows, needed - {at})
            needed.remove(at)
    return traced, frozenset(needed)


def value_ancestors(variables: Iterable[Variable], stop: Collection[Variable] = ()) -> set[Variable]:
    """The variables whose values, not merely whose shapes, these depend on, themselves included."""
    found: set[Variable] = set()
    waiting = list(variables)
    while waiting:
        variable = waiting.pop()
        if variable not in found:
            found.add(variable)
            if variable.owner is not None and variable not in stop and not is_shape(variable):
                waiting += variable.owner.inputs
    return found


def typical_cells(values: np.ndarray) -> np.ndarray:
    """A cell that really occurs in each column, to stand in for missing ones in terms that are then zeroed."""
    present = [column[~np.isnan(column)] for column in values.T]
    return np.array([np.quantile(cells, 0.5, method="lower") if len(cells) else 0.0 for cells in present])


def filled(values: np.ndarray, stand_ins: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), stand_ins, values)


def _position(layout: Layout, name: Any) -> int:
    if str(name) == layout.target:
        raise InputError(f"The density reads the target as x[{name!r}]. Use y, each row's label index, instead.")
    return layout.names.index(find_column(pd.Index(layout.names), name, "density's column"))


def names_of(variables: Sequence[Variable]) -> str:
    return listed(variable.name for variable in variables)
