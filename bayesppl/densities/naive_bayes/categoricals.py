"""Categorical and binary columns: each label's level probabilities are Dirichlet."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy import sparse

from ...data import Layout, text_of
from ...errors import InputError
from ...numerics import add_entries, in_lanes, kernel, log_of
from ...storage import Saved
from ..conjugate import Factor, Theta, no_leave_one_out

#: How near, as a share of the gap between a binary column's two numbers, a cell must be to one of them.
_NEAR = 1e-4


def log_dirichlet(rng: np.random.Generator, concentration: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Log probabilities, with one Dirichlet for each run of the last axis that begins at one of `starts`."""
    # Gamma(a) = Gamma(a + 1) U^(1/a), whose logarithm survives a small a.
    with np.errstate(divide="ignore"):
        logs = np.log(rng.standard_gamma(concentration + 1))
        logs -= rng.standard_exponential(concentration.shape) / concentration
    sizes = np.diff(starts, append=logs.shape[-1])
    logs -= np.maximum.reduceat(logs, starts, axis=-1).repeat(sizes, axis=-1)
    return logs - np.log(np.add.reduceat(np.exp(logs), starts, axis=-1)).repeat(sizes, axis=-1)


def sparse_products(table: np.ndarray, cells: sparse.csc_array) -> np.ndarray:
    """`table @ cells` for a (..., column) table. Only stored cells are multiplied, so 0 × −inf is 0."""
    return (table.reshape(-1, table.shape[-1]) @ cells).reshape(*table.shape[:-1], cells.shape[1])


def require_proper(concentration: np.ndarray) -> None:
    if not concentration.all():
        raise InputError("smoothing=0 is an improper prior, which a PyMC model cannot hold. Use a positive smoothing.")


@dataclass(frozen=True, eq=False)
class Categoricals(Factor):
    #: (label, level), with the columns' levels end to end. A plug-in holds counts, raw unless it is smoothed.
    concentration: Annotated[np.ndarray, Saved("concentration")]
    #: These are over columns. Level i is the cell origin + i × step, which is i itself unless the column is numeric.
    sizes: Annotated[np.ndarray, Saved("sizes")]
    origin: Annotated[np.ndarray, Saved("origin")]
    step: Annotated[np.ndarray, Saved("step")]
    numeric: Annotated[np.ndarray, Saved("numeric")]

    name = "levels"

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    def _totals(self, by_level: np.ndarray) -> np.ndarray:
        """Each column's sum, at each of its levels."""
        return np.add.reduceat(by_level, self._starts, axis=-1).repeat(self.sizes, axis=-1)

    @cached_property
    def _filled(self) -> np.ndarray:
        """Without smoothing, a label that has no cell in a column takes its levels as equally likely."""
        return np.where(self._totals(self.concentration) > 0, self.concentration, 1.0)

    @cached_property
    def _mean(self) -> Theta:
        return {"log_p": log_of(self._filled / self._totals(self._filled))[None]}

    def _codes(self, cells: np.ndarray) -> np.ndarray:
        return (cells - self.origin[:, None]) / self.step[:, None]

    def _places(self, cells: np.ndarray) -> np.ndarray:
        """Each cell's position among all levels; a missing cell's is one past the end."""
        places = self._codes(cells) + (self._starts[:, None] + 0.5)
        return np.fmin(places, self.sizes.sum()).astype(np.uint32)

    @property
    def support(self) -> str | None:
        return "one of two values" if self.numeric.any() else None

    def outside(self, cells: np.ndarray) -> np.ndarray:
        return self.numeric[:, None] & (np.abs(np.abs(self._codes(cells) - 0.5) - 0.5) > _NEAR)

    def takes_sparse(self, cells: sparse.csc_array) -> bool:
        """Every column is 0 or one other value, and has a chance of being 0."""
        from_zero = self.numeric.all() and not self.origin.any() and self._filled[:, ::2].all()
        return bool(from_zero and (cells.data == self.step[cells.indices]).all())

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        return self.log_density_given(cells, self._mean)[0]

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        log_p = theta["log_p"]
        if sparse.issparse(cells):  # Each stored cell turns one of the zeros into the other level.
            absent, present = log_p[..., ::2], log_p[..., 1::2]
            return absent.sum(axis=-1, keepdims=True) + sparse_products(present - absent, cells.astype(bool))
        table = np.zeros((log_p.shape[0] * log_p.shape[1], log_p.shape[2] + 1))
        table[:, :-1] = log_p.reshape(len(table), -1)
        out = np.zeros((len(table), cells.shape[1]))
        table_sums(self._places(cells), table, out)
        return out.reshape(*log_p.shape[:2], -1)

    def in_lanes(self, theta: Theta) -> np.ndarray:
        return in_lanes(np.pad(theta["log_p"], ((0, 0), (0, 0), (0, 1))))

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        add_entries(np.ascontiguousarray(self._places(cells).T), lanes, start, out)

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Factor | None) -> np.ndarray:
        if sparse.issparse(cells):
            return self._sparse_leave_one_out(cells, y)
        result, observed = self.log_density(cells), ~np.isnan(cells)
        places = np.where(observed, self._places(cells), 0)
        count, total = self._filled[y, places] - observed, self._totals(self._filled)[y, places] - observed
        if not total.all():
            raise no_leave_one_out("a label's estimate rests on one row")
        result[y, np.arange(len(y))] = log_of(np.where(observed, count / total, 1.0)).sum(axis=0)
        return result

    def _sparse_leave_one_out(self, cells: sparse.csc_array, y: np.ndarray) -> np.ndarray:
        """A row's own label has one case fewer of each of the row's cells, so it is scored under those counts."""
        count, total = self._filled - 1, self._totals(self._filled) - 1
        if self.plug_in or not self.concentration.all():
            raise no_leave_one_out("a sparse matrix has no smoothing")
        # No row of a label reads a level that it never has, so any chance will do there.
        log_p = np.log(np.where(count > 0, count, 1.0) / np.maximum(total, 1e-300))
        result, own = self.log_density(cells), (y, np.arange(len(y)))
        result[own] = self.log_density_given(cells, {"log_p": log_p[None]})[0][own]
        return result

    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta:
        return {
            "log_p": log_dirichlet(rng, np.broadcast_to(self._filled, (n_draws, *self._filled.shape)), self._starts)
        }

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.simulate_given(y, rng, self._mean)

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        # Each label's and column's probabilities add up to one, so one running sum holds all their distributions.
        running, n_levels = np.exp(theta["log_p"][0]).cumsum(), self.sizes.sum()
        points = y[:, None] * len(self.sizes) + np.arange(len(self.sizes)) + rng.random((len(y), len(self.sizes)))
        codes = np.searchsorted(running, points, side="right") - y[:, None] * n_levels - self._starts
        return self.origin + self.step * codes.clip(0, self.sizes - 1)

    @property
    def tabular(self) -> bool:
        return bool((self.origin == 0).all() and (self.step == 1).all())

    def level_probabilities(self, theta: Theta | None) -> list[np.ndarray]:
        return np.split(np.exp((theta or self._mean)["log_p"]), self._starts[1:], axis=-1)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"p": ("label", "level")}

    @property
    def size(self) -> int:
        return self.concentration.size

    def coords(self, layout: Layout) -> dict[str, list[str]]:
        columns = [layout.columns[at] for at in self.columns]
        return {
            "level": [
                f"{column.name}={level if isinstance(level, str) else text_of(level)}"
                for column, origin, step in zip(columns, self.origin, self.step, strict=True)
                for level in column.levels or (origin, origin + step)
            ]
        }

    def published(self, theta: Theta) -> Theta:
        return {"p": np.exp(theta["log_p"])}

    def unpublished(self, parameters: Theta) -> Theta:
        return {"log_p": log_of(parameters["p"])}

    def declare(self, summary: np.ndarray) -> None:
        import pymc as pm

        require_proper(self.concentration)
        # Columns with as many levels form one variable, so that the graph stays small however many there are.
        parts, order = [], []
        for size in np.unique(self.sizes):
            places = self._starts[self.sizes == size, None] + np.arange(size)
            p = pm.Dirichlet(f"p_of_{size}_levels", self.concentration[:, places])
            # pm.Multinomial's checks and constants would only slow the compilation.
            pm.Potential(f"likelihood_of_{size}_levels", (summary[:, places] * pm.math.log(p)).sum())
            parts.append(p.reshape((len(summary), places.size)))
            order.extend(places.ravel())
        pm.Deterministic("p", pm.math.concatenate(parts, axis=1)[:, np.argsort(order)], dims=self.dims["p"])


@kernel
def table_sums(places: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Add up the (component, place) table's entries at each row's (column, row) places."""
    for component in range(len(table)):
        entries, total = table[component], out[component]
        for column in range(len(places)):
            for row in range(places.shape[1]):
                total[row] += entries[places[column, row]]
