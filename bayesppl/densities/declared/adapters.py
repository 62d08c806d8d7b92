"""A user's function as the tracer runs it: under any variable name, and with `observed=y` as an ordinary column."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ...data import Column, Design, Layout, Rows, hash_values, intraclass_correlation
from ...internals.arviz import tree_name
from ...internals.pymc import observed_value
from ...internals.pytensor import Variable, recasts
from .posterior import DeclaredDensity


class LabelObserved(Exception):
    """The function has `observed=y`, so it must be traced as a `LabelAsColumn`."""


@dataclass(frozen=True, repr=False)
class AsWritten:
    density: DeclaredDensity

    def function(self, x: Any, y: Any) -> None:
        with _any_name() as model:
            self.density.function(x, y)
        if observing(model, y):
            raise LabelObserved

    def __repr__(self) -> str:
        return repr(self.density)


@dataclass(frozen=True, repr=False)
class LabelAsColumn:
    """The function for the rows of `with_label_column`."""

    density: DeclaredDensity
    #: The fit's own, with the real labels.
    layout: Layout

    def function(self, x: Any, y: Any) -> None:
        with _any_name() as model:
            model.set_dim("label", self.layout.n_labels, coord_values=self.layout.labels)
            self.density.function(_WithoutLabelColumn(x, self.layout), x[self.layout.target])

    def __repr__(self) -> str:
        return repr(self.density)


class _WithoutLabelColumn:
    """The `x` that the function would see if the label were no column."""

    def __init__(self, x: Any, layout: Layout) -> None:
        self._x, self._layout = x, layout

    @property
    def train(self) -> pd.DataFrame:
        frame, target = self._x.train.iloc[:, :-1], self._layout.target
        frame[target] = self._layout.label_column(pd.Categorical(frame[target]).codes)
        return frame

    def __getitem__(self, key: Any) -> Variable:
        return self._x[key]


def with_label_column(rows: Rows, observed: Collection[int]) -> Rows:
    """The rows under a single label, with the real one's position as a last, categorical column.

    To the fit a predictor is a feature, since it is evidence. Here it is a covariate, unless it is among `observed`.
    """
    layout = rows.layout
    own = [
        replace(column, role="covariate") if column.role == "feature" and at not in observed else column
        for at, column in enumerate(layout.columns)
    ]
    columns = (*own, Column(layout.target, tuple(range(layout.n_labels)), declared=True))
    target = "_" + max((column.name for column in columns), key=len)
    single = replace(layout, columns=columns, target=target, labels=(0,), label_dtype="int64")
    return Rows(single, np.column_stack([rows.values, rows.y]), np.zeros_like(rows.y), _label_design(rows))


def _label_design(rows: Rows) -> Design:
    """Only the labels are modelled, so a subject's rows are discounted by how alike their labels are."""
    design = rows.design
    if design.groups is None:
        return design
    first_rows = np.unique(design.groups, return_index=True)[1]
    for column, cells in zip(rows.layout.columns, rows.values.T, strict=True):
        names = column.decode(cells[first_rows])
        if np.array_equal(hash_values(names), design.groups[first_rows]):  # The function models the subjects itself.
            return replace(design, correlation=0.0)
    correlation = intraclass_correlation(rows.y.astype(float), np.zeros_like(rows.y), design, categorical=True)
    return replace(design, correlation=float(np.nan_to_num(correlation, nan=1.0)))


def observing(model: pm.Model, column: Variable) -> list[Variable]:
    """The variables that observe this symbolic column, allowing a cast."""
    return [rv for rv in model.observed_RVs if recasts(observed_value(model, rv))[-1] is column]


@contextmanager
def _any_name() -> Iterator[pm.Model]:
    """Variables are often named after their columns, but PyMC refuses a slash, a last colon, and a dimension's name."""
    model = pm.modelcontext(None)
    strict = model.name_for

    def name_for(name: str) -> str:
        name = f"{name}_value" if name in (*model.coords, "chain", "draw") else name
        return strict(tree_name(name[:-1] + "꞉" if name.endswith(":") else name))

    model.name_for = name_for
    try:
        yield model
    finally:
        del model.name_for
