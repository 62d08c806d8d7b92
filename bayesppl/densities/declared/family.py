"""A density that the user declares as a PyMC model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import cloudpickle
import numpy as np
import pandas as pd

from ...data import Column, Layout, Rows, distinct_labels
from ...errors import InputError
from ..base import Density, Options, Posterior, State


def density(function: Callable[[Any, Any], Any]) -> "Declared":
    """Declare each label's density as a function `(x, y)` that runs inside a `pm.Model`.

    `y` is each row's label index, and parameters take `dims="label"`. `x["a"]` is a symbolic column and `x[["a", "b"]]`
    a matrix. A categorical column holds integer codes and has the coordinate `"<column>_level"`. `x.train` is the
    training frame, for scaling priors. A column that is read but never observed is a covariate.

    Examples
    --------
    >>> import pymc as pm
    >>> @bp.density
    ... def pumps(x, y):
    ...     rate = pm.Gamma("rate", 2, 1, dims="label")
    ...     pm.Poisson("alarms", rate[y] * x["hours"], observed=x["alarms"])
    """
    if isinstance(function, Declared):
        return function
    if not callable(function):
        raise InputError(f"@bp.density wraps a function of (x, y), not a {type(function).__name__}.")
    return Declared(function)


@dataclass(frozen=True, repr=False)
class Declared(Density):
    function: Callable[[Any, Any], Any]

    name: ClassVar[str] = "declared"
    _screens_columns: ClassVar[bool] = False

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        """The columns that the function reads. It first sees all, then only those, as it will after loading."""
        from .declaration import Declaration

        labels, y = distinct_labels(target)
        typed, unusable = _typed_columns(frame)

        def declare(names: set[str]) -> Declaration:
            chosen = [typed[name] for name in typed if name in names]
            layout = Layout(tuple(column for column, _ in chosen), str(target.name), labels, str(target.dtype))
            values = np.column_stack([cells for _, cells in chosen]) if chosen else np.empty((len(y), 0))
            try:
                return Declaration(self.function, Rows(layout, values, y))
            except (InputError, KeyError) as error:
                raise next((cause for name, cause in unusable.items() if repr(name) in str(error)), error) from None

        first = declare(set(typed))
        names, factors = first.rows.layout.names, first.graph.factors
        roles: dict[str, Any] = {names[at]: "context" for source in first.traced.sources for at in source.columns}
        roles |= {names[at]: "covariate" for factor in factors for at in factor.parents}
        roles |= {names[at]: "feature" for factor in factors for at in factor.source.columns}
        while len(roles) < len(typed):
            try:
                declare(set(roles))
                break
            except (KeyError, AttributeError, InputError) as error:  # It wants another column, through x.train.
                others = [name for name in typed if name not in roles]
                wanted = [
                    name for name in others if repr(name) in str(error) or f"Column not found: {name}'" in str(error)
                ]
                roles |= dict.fromkeys(wanted or others, "context")
        return tuple(replace(typed[name][0], role=roles[name]) for name in typed if name in roles)

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        from .posterior import DeclaredPosterior

        return DeclaredPosterior.sampled(self, rows, options)

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        from .posterior import DeclaredPosterior

        assert rows is not None
        return DeclaredPosterior.restored(self, state, rows, options)

    def _settings(self) -> dict[str, Any]:
        return {"function": repr(self)}

    def _declared_parts(self) -> tuple[Density, ...]:
        return (self,)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "density")

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator took the function's name, so plain pickling cannot find it again.
        return _unpickled, (cloudpickle.dumps(self.function),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Declared":
        return self


def _unpickled(function: bytes) -> Declared:
    return Declared(cloudpickle.loads(function))


def _typed_columns(frame: pd.DataFrame) -> tuple[dict[str, tuple[Column, np.ndarray]], dict[str, InputError]]:
    """Each column with its cells. A bad one is an error only if the function reads it."""
    typed, unusable = {}, {}
    for name in frame.columns:
        try:
            column = Column.of(frame[name])
            typed[name] = (column, column.encode(frame[name]))
        except InputError as error:
            unusable[name] = error
    return typed, unusable
