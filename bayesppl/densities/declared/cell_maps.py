"""What a variable observes: some cells as they are, or an invertible map of each, such as its log.

If g(cell) has the density p, the cell itself has the density p(g(cell)) · |g′(cell)|.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from ...errors import InputError
from ...internals.pymc import has_full_density
from ...internals.pytensor import (
    Variable,
    ancestors,
    axis_order,
    constant_value,
    elementwise_name,
    is_recast,
    joined_axis,
    rebuilt,
    recasts,
)

#: About 50 times the rounding error of a float.
_NUDGE = 1e-14


def _root(value: Variable, power: np.ndarray | float) -> Variable:
    """The base whose `power` is `value`. Only an odd power may have a negative one."""
    return pt.switch((value > 0) | pt.eq(power % 2, 1), pt.sign(value) * pt.abs(value) ** (1 / power), np.nan)


#: By the operation's name, and the place of the cell among its inputs: that input, from the result and the constant.
_INVERSES: dict[tuple[str, int], Callable[..., Variable]] = {
    ("Identity", 0): lambda value: value,
    ("Neg", 0): pt.neg,
    ("Reciprocal", 0): pt.reciprocal,
    ("Log", 0): pt.exp,
    ("Log1p", 0): pt.expm1,
    ("Log2", 0): pt.exp2,
    ("Log10", 0): lambda value: 10.0**value,
    ("Exp", 0): pt.log,
    ("Expm1", 0): pt.log1p,
    ("Sqrt", 0): lambda value: _root(value, 0.5),
    ("Sqr", 0): lambda value: _root(value, 2.0),
    ("ArcSinh", 0): pt.sinh,
    ("ArcTanh", 0): pt.tanh,
    ("Add", 0): pt.sub,
    ("Add", 1): pt.sub,
    ("Sub", 0): pt.add,
    ("Sub", 1): lambda value, constant: constant - value,
    ("Mul", 0): pt.true_div,
    ("Mul", 1): pt.true_div,
    ("TrueDiv", 0): pt.mul,
    ("TrueDiv", 1): lambda value, constant: constant / value,
    ("Pow", 0): _root,
    ("Pow", 1): lambda value, base: pt.log(value) / pt.log(base),
}


class CellMap:
    """The map of cells that are observed as they are. Its methods take and give graphs of the cells' shape."""

    def forward(self, cells: Variable) -> Variable:
        """In the distribution's units."""
        return cells

    def inverse(self, value: Variable) -> Variable:
        """NaN for a value that no cell has, such as a negative square root."""
        return value

    def log_slopes(self, cells: Variable) -> Variable:
        """log |g′|, and −inf for a cell outside the domain."""
        return pt.zeros(cells.shape)

    def with_jacobian(self, logp: Variable, cells: Variable, present: Variable = np.True_) -> Variable:
        """From the log density of the mapped cells, one by one or jointly, to that of the cells themselves."""
        return logp


BARE = CellMap()


@dataclass(frozen=True, eq=False)
class _InvertibleMap(CellMap):
    #: The function's own expression, and the symbolic columns in it, each with its place among the observed cells.
    expression: Variable
    places: Mapping[Variable, int | slice]
    constants: Mapping[Variable, Variable]
    #: The cells as a graph of `unknown`, which stands for the expression's value.
    solution: Variable
    unknown: Variable

    def forward(self, cells: Variable) -> Variable:
        # A cell outside the domain has no density, but NaN would spoil whatever else is computed from it.
        value = pt.switch(pt.isinf(self.log_slopes(cells)), 1.0, self._applied(cells))
        return pt.specify_shape(value, cells.type.shape)

    def inverse(self, value: Variable) -> Variable:
        (cells,) = rebuilt([self.solution], {self.unknown: value})
        return pt.switch(pt.isinf(self.log_slopes(cells)), np.nan, cells)

    def log_slopes(self, cells: Variable) -> Variable:
        value = self._applied(cells)
        slopes = pt.grad(value.sum(), cells)
        log_slopes = pt.log(pt.abs(slopes))
        # Compiled, 49 / 49 may fall just short of 1, and so inside a logit's domain. Its slope then jumps at a nudge.
        nudged = cells * (1 + _NUDGE)
        steady = pt.abs(pt.grad(self._applied(nudged).sum(), nudged) / slopes - 1) < 0.5
        return pt.switch(pt.isfinite(value) & pt.isfinite(log_slopes) & steady, log_slopes, -np.inf)

    def with_jacobian(self, logp: Variable, cells: Variable, present: Variable = np.True_) -> Variable:
        log_slopes = pt.switch(present, self.log_slopes(cells), 0.0)
        log_jacobian = log_slopes if logp.ndim == cells.ndim else log_slopes.sum(axis=1)
        return pt.switch(pt.isinf(log_jacobian), -np.inf, logp + log_jacobian)

    def _applied(self, cells: Variable) -> Variable:
        parts = {
            column: cells if len(self.places) == 1 and column.ndim == cells.ndim else cells[:, place]
            for column, place in self.places.items()
        }
        return rebuilt([self.expression], {**self.constants, **parts}, _with_positive_base)[0]


def _with_positive_base(output: Variable, inputs: list[Variable]) -> list[Variable]:
    """An even power is invertible on one side of zero only."""
    if elementwise_name(output) not in ("Sqr", "Pow"):
        return inputs
    base, *power = inputs
    allowed = (base > 0) | pt.eq(power[0] % 2, 1) if power else base > 0
    return [pt.switch(allowed, base, np.nan), *power]


def cell_map_of(
    rv: Variable, observed: Variable, columns: Collection[Variable], others: Collection[Variable]
) -> tuple[list[Variable], CellMap]:
    """Which of the symbolic `columns` it observes, side by side, and how. `others` also vary with the rows."""
    *casts, expression = recasts(observed)
    solver, unknown = _Solver(rv.name, columns, others), pt.tensor(shape=(None,) * expression.ndim)
    solver.solve(expression, unknown if unknown.ndim != 1 else unknown[:, None], 0)
    found, solutions = [column for column, _ in solver.solved], [cells for _, cells in solver.solved]
    if not solver.changes_cells:
        return found, BARE
    if not has_full_density(rv) or any(cast.dtype != "float64" for cast in casts):
        raise InputError(
            f"{rv.name!r} observes a transformed column, which takes a Jacobian. That is right only for a continuous "
            "distribution, and not for one that is discrete, censored, a hurdle, a CustomDist or of a fixed sum. "
            "Observe the column itself, and move the map into the distribution or the table:\n"
            '    pm.Poisson("a", rate[y], observed=x["a"])  # or pm.Normal(..., observed=pm.math.log(x["a"] + 1))\n'
            '    pm.Censored("a", pm.LogNormal.dist(mu[y], sigma), lower=None, upper=limit, observed=x["a"])'
        )
    places: dict[Variable, int | slice] = {}
    start = 0
    for column in found:
        places[column] = start if column.ndim == 1 else slice(start, start + _width(column, 0))
        start += _width(column, 0)
    solution = pt.concatenate(solutions, axis=1) if unknown.ndim == 2 else solutions[0][:, 0]
    return found, _InvertibleMap(expression, places, solver.constants, solution, unknown)


class _Solver:
    """Undoes an expression from the outside in, and refuses a step that cannot be undone cell by cell."""

    def __init__(self, name: str, columns: Collection[Variable], others: Collection[Variable]) -> None:
        self._name, self._columns, self._varying = name, set(columns), {*columns, *others}
        #: Each symbolic column, from left to right, with its cells.
        self.solved: list[tuple[Variable, Variable]] = []
        self.constants: dict[Variable, Variable] = {}
        self.changes_cells = False

    def solve(self, expression: Variable, value: Variable, row_axis: int) -> None:
        """`value` is that of `expression` as (row, column), whichever way the expression itself is laid out."""
        if expression in self._columns and row_axis == 0:
            self.solved.append((expression, value))
        elif expression.owner is None or expression.ndim not in (1, 2) or self._is_constant(expression):
            raise not_invertible(self._name, "is not made of the columns of x")
        elif is_recast(expression) and expression.dtype == "float64":
            self.solve(expression.owner.inputs[0], value, row_axis)
        elif (order := axis_order(expression)) and order[row_axis] != "x":
            self.solve(expression.owner.inputs[0], value, order[row_axis])
        elif expression.ndim == 2 and joined_axis(expression) == 1 - row_axis:
            start = 0
            for part in (part for part in expression.owner.inputs if part.ndim):
                self.solve(part, value[:, start : start + _width(part, row_axis)], row_axis)
                start += _width(part, row_axis)
        elif elementwise_name(expression):
            self.changes_cells = True
            self.solve(*self._undone(expression, value, row_axis), row_axis)
        else:
            raise not_invertible(self._name, "picks or mixes rows or cells")

    def _undone(self, expression: Variable, value: Variable, row_axis: int) -> tuple[Variable, Variable]:
        """The input that holds the cells, and its value."""
        name, inputs = elementwise_name(expression), expression.owner.inputs
        if name == "TrueDiv" and elementwise_name(inputs[1]) == "Sub" and inputs[1].owner.inputs[1] is inputs[0]:
            # The odds p / (whole − p), as in a logit.
            return inputs[0], self._constant(inputs[1].owner.inputs[0], row_axis) / (1 + 1 / value)
        place = next(at for at, part in enumerate(inputs) if not self._is_constant(part))
        constants = [self._constant(part, row_axis) for at, part in enumerate(inputs) if at != place]
        if (name, place) not in _INVERSES or len(constants) > 1:
            raise not_invertible(self._name, f"uses {name.lower()}, which cannot be undone here")
        if _width(inputs[place], row_axis) != _width(expression, row_axis):
            raise not_invertible(self._name, "repeats a column")
        return inputs[place], _INVERSES[name, place](value, *constants)

    def _is_constant(self, variable: Variable) -> bool:
        return self._varying.isdisjoint(ancestors([variable]))

    def _constant(self, variable: Variable, row_axis: int) -> np.ndarray:
        """One number, or one for each column."""
        if not self._is_constant(variable) or (values := constant_value(variable)).shape[row_axis] != 1:
            raise not_invertible(self._name, "combines a cell with y, with itself, or with other cells or rows")
        self.constants[variable] = pt.constant(values)
        return values.astype(float).ravel()


def _width(variable: Variable, row_axis: int) -> int:
    return (variable.type.shape[1 - row_axis] or 1) if variable.ndim == 2 else 1


def not_invertible(name: str, why: str) -> InputError:
    return InputError(
        f"{name!r} must observe a bare column, or an invertible map of each cell, but what it observes {why}. A map "
        "may use log, log1p, sqrt, powers, exp, logit, arcsinh and arithmetic with constants. Move the rest into the "
        "distribution or the table:\n"
        '    pm.Normal("a", mu[y], sigma[y], observed=pm.math.log(x["a"] + 1))  # not abs, clip or round\n'
        '    pm.Normal("a", mu[y], sigma[y], observed=x["a"] ** 0.5)  # not a power that depends on y or a parameter\n'
        '    pm.LogNormal("a", mu[y] + pm.math.log(x["h"]), sigma[y], observed=x["a"])  # not log(x["a"] / x["h"])\n'
        '    pm.Normal("a", mu[y], sigma[y], observed=x["a"])  # not x["a"][pm.math.eq(y, 0)], or x.train["a"]'
    )
