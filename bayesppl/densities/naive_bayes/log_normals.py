"""Positive, skewed columns: their logarithms are independent normals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..conjugate import IndependentNormals, Theta

POSITIVE_SUPPORT = "positive"
#: The predictive's t tails reach beyond what exp can hold.
_LARGEST_LOG = 700


def _log_slope(cells: np.ndarray) -> np.ndarray:
    """The Jacobian that turns a density of logarithms into one in the data's units."""
    return -np.nansum(np.log(cells), axis=0)


@dataclass(frozen=True, eq=False)
class LogNormals(IndependentNormals):
    name = "lognormal"
    normal = False
    _prefix = "log_"

    @property
    def support(self) -> str:
        return POSITIVE_SUPPORT

    def outside(self, cells: np.ndarray) -> np.ndarray:
        return cells <= 0

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        return super().log_density(np.log(cells)) + _log_slope(cells)

    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        return super().log_density_given(np.log(cells), theta) + _log_slope(cells)

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        super().add_draws(np.log(cells), lanes, start, out)

    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Self | None) -> np.ndarray:
        return super().leave_one_out(np.log(cells), y, prior) + _log_slope(cells)

    def typicality(self, cells: np.ndarray) -> None:
        return None

    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.exp(super().simulate(y, rng).clip(-_LARGEST_LOG, _LARGEST_LOG))

    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        return np.exp(super().simulate_given(y, rng, theta).clip(-_LARGEST_LOG, _LARGEST_LOG))
