"""One label's PyMC distribution with known parameters: scoring, drawing and saving it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data import missing_patterns
from ...errors import InputError, MissingCellError, UnsupportedError
from ...internals.pymc import (
    change_dist_size,
    distribution,
    distribution_name,
    distribution_parameters,
    is_distribution,
    rvs_in_graph,
)
from ...internals.pytensor import Variable
from ...wording import listed
from .row_graph import has_marginals, logp_or_nan, marginal_logp, plain_function
from .simulator import RandomFunction

#: A budget: so many sizes leave 4% between neighbours.
_GRID_SIZES = 1000


class KnownDistribution:
    """A distribution over the columns `names`: a scalar for one, else a vector, independent or joint."""

    def __init__(self, rv: Variable, names: tuple[str, ...]) -> None:
        self.rv, self.names, self._lock = rv, names, threading.Lock()
        self._value = pt.tensor(dtype=rv.dtype, shape=(None, len(names))[: rv.ndim + 1])
        self._logp = logp_or_nan(rv, self._value)
        if rvs_in_graph(self._logp):
            raise InputError(f"The distribution of {listed(names)} has a random parameter. To learn it, use bp.fit.")

    @staticmethod
    def width(rv: Any) -> int:
        if not is_distribution(rv):
            raise InputError(f"Expected a PyMC distribution such as pm.Normal.dist(0, 1), not {type(rv).__name__}.")
        if rv.ndim > 1:
            raise InputError("A distribution must describe one row: a number or a vector, not a matrix.")
        return int(_constant(rv.size))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        cells = np.where(missing, 1.0, values)
        if not self.rv.dtype.startswith("float") and (bad := cells != np.round(cells)).any():
            name = self.names[bad.any(axis=0).argmax()]
            raise InputError(
                f"Column {name!r} must hold whole numbers, not {listed(cells[bad], 3)}. Correct the cells."
            )
        with self._lock:
            logp = self._plain(cells.astype(self.rv.dtype).reshape(-1, *self._value.type.shape[1:]))[0]
            if logp.ndim == self._value.ndim:
                return np.where(missing, 0.0, logp.reshape(missing.shape)).sum(axis=1)
            for pattern, rows in missing_patterns(missing):
                if pattern.any():
                    logp[rows] = 0.0 if pattern.all() else self._marginal(cells[rows], pattern)
        return logp

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        with self._lock:
            self._random.seed(rng)
            return self._random(n).reshape(n, len(self.names)).astype(float)

    def check(self) -> None:
        try:
            valid = not np.isnan(self.log_density(np.ones((1, len(self.names))))).any()
        except np.linalg.LinAlgError:
            valid = False
        if not valid:
            raise InputError(
                f"The distribution of {listed(self.names)} has an invalid parameter, such as a negative scale or a "
                "covariance that is not positive definite."
            )

    def gaussian(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and covariance, if it is normal."""
        op, size = self.rv.owner.op, len(self.names)
        if not isinstance(op, pm.Normal | pm.MvNormal):
            return None
        mean, spread = self._parameters
        return np.broadcast_to(mean, size), spread if isinstance(op, pm.MvNormal) else np.diag(
            np.broadcast_to(spread**2, size)
        )

    def level_probabilities(self) -> list[np.ndarray] | None:
        """P(0), P(1), ... for each column, if they are independent and have few values."""
        op = self.rv.owner.op
        if isinstance(op, pm.Bernoulli | pm.Categorical):
            n_values = 2 if isinstance(op, pm.Bernoulli) else self._parameters[0].shape[-1]
        elif isinstance(op, pm.Binomial) and self._parameters[0].max() <= 1000:
            n_values = int(self._parameters[0].max()) + 1
        else:
            return None
        grid = np.repeat(np.arange(n_values), len(self.names)).reshape(-1, *self._value.type.shape[1:])
        with self._lock:
            return list(np.exp(self._plain(grid)[0]).reshape(n_values, -1).T)

    def probe(self) -> np.ndarray:
        """Some rows, and in a last column their log densities, which tell this distribution from another."""
        try:
            rows = self.draw(16, np.random.default_rng(0))
        except UnsupportedError:
            rows = self._grid()
        return np.column_stack([rows, self.log_density(rows)])

    def state(self) -> dict[str, Any]:
        """Its description, or where only code could give one, enough log densities to know it again."""
        probe = self.probe()
        with suppress(TypeError, ValueError, AttributeError):
            state = {"names": self.names, "distribution": _describe(self.rv)}
            # PyTensor 3.0 holds 1 / 3 as a float32.
            if np.allclose(self.from_state(state).log_density(probe[:, :-1]), probe[:, -1], rtol=1e-6, atol=1e-6):
                return state
        rows = np.unique(np.vstack([probe[:, :-1], self._grid()]), axis=0)
        return {"names": self.names, "rows": rows, "log_density": self.log_density(rows), "dtype": self.rv.dtype}

    def matches(self, state: dict[str, Any]) -> bool:
        """Whether it is the distribution that was saved."""
        if "distribution" in state:
            saved = self.from_state(state)
            rows, expected, dtype = saved.probe()[:, :-1], saved.probe()[:, -1], saved.rv.dtype
        else:
            rows, expected, dtype = state["rows"], state["log_density"], state["dtype"]
        if tuple(state["names"]) != self.names or dtype != self.rv.dtype:
            return False
        return np.allclose(self.log_density(rows), expected, rtol=1e-8, atol=1e-8, equal_nan=True)

    def _grid(self) -> np.ndarray:
        """Rows of either sign and every size, since nothing says where a bare log density has its mass."""
        sizes = np.append(np.geomspace(1e-9, 1e9, _GRID_SIZES), np.arange(20))
        slopes = np.random.default_rng(0).uniform(0.5, 1, (len(sizes), len(self.names)))
        rows = np.vstack([sizes[:, None] * slopes, -sizes[:, None] * slopes])
        rows = rows if self.rv.dtype.startswith("float") else np.unique(rows.round(), axis=0)
        while len(rows) > 1:
            try:
                self.log_density(rows)
                break
            except IndexError:  # It looks its value up in a table, so keep the rows nearer to zero.
                rows = rows[np.argsort(np.abs(rows).max(axis=1), kind="stable")[: len(rows) * 9 // 10]]
        return rows

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(_rebuild(state["distribution"]), tuple(state["names"]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rv, self.names)

    def _marginal(self, cells: np.ndarray, missing: np.ndarray) -> np.ndarray:
        if not has_marginals(self.rv):
            raise MissingCellError(
                f"Column {listed(np.array(self.names)[missing])} is missing, and only MvNormal and MvStudentT can "
                "integrate out part of a row. Fill the cells in, or leave those rows out."
            )
        return self._plain_marginal(cells, ~missing[None])[0]

    @cached_property
    def _parameters(self) -> list[np.ndarray]:
        return [_constant(parameter) for parameter in distribution_parameters(self.rv)]

    @cached_property
    def _plain(self) -> Callable[..., list[np.ndarray]]:
        return plain_function([self._value], [self._logp])

    @cached_property
    def _plain_marginal(self) -> Callable[..., list[np.ndarray]]:
        present = pt.tensor(dtype="bool", shape=(1, len(self.names)))
        return plain_function([self._value, present], [marginal_logp(self.rv, self._value, present)])

    @cached_property
    def _random(self) -> RandomFunction:
        n = pt.lscalar()
        return RandomFunction([n], change_dist_size(self.rv, (n,), expand=True), listed(self.names))


def _constant(variable: Variable) -> np.ndarray:
    return plain_function([], [variable])()[0]


def _describe(rv: Variable) -> dict[str, Any]:
    op = rv.owner.op
    name = distribution_name(rv)
    if name is None:
        raise TypeError("It is none of PyMC's own distributions.")
    parameters = [
        _describe(parameter) if is_distribution(parameter) else _constant(parameter)
        for parameter in distribution_parameters(rv)
    ]
    return {"name": name, "parameters": parameters, "size": _constant(rv.shape)[: rv.ndim - op.ndim_supp].tolist()}


def widened(state: Any) -> Any:
    """PyTensor 3.0 narrows a Python number to the least type that holds it, which must not change a fingerprint."""
    if isinstance(state, dict):
        return {name: widened(part) for name, part in state.items()}
    if isinstance(state, list):
        return list(map(widened, state))
    if isinstance(state, np.ndarray) and state.size == 1:
        return state.astype({"i": np.int64, "f": np.float64}.get(state.dtype.kind, state.dtype))
    return state


def _rebuild(saved: dict[str, Any]) -> Variable:
    parameters = [_rebuild(one) if isinstance(one, dict) else pt.constant(one) for one in saved["parameters"]]
    return distribution(saved["name"], parameters, saved["size"] or None)


def known_parts(label: Any, given: Any, names: tuple[str, ...]) -> list[KnownDistribution]:
    rvs = list(given) if isinstance(given, list | tuple) else [given]
    ends = np.cumsum([0, *map(KnownDistribution.width, rvs)])
    if ends[-1] != len(names):
        raise InputError(
            f"The distribution of {label!r} describes {ends[-1]} columns, but there are {len(names)} features: "
            f"{listed(names)}. Give its parameters one entry per feature, or pass shape={len(names)}."
        )
    parts = [KnownDistribution(rv, names[start:end]) for rv, start, end in zip(rvs, ends, ends[1:], strict=False)]
    for part in parts:
        part.check()
    return parts
