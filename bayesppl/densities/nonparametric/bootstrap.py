"""The Bayesian bootstrap over rows, or over the units that were sampled: subjects, and records with their copies."""

from typing import Self

import numpy as np
import pandas as pd

from ...errors import require_memory
from .sample import StandardisedRows

#: A label has 64 to 1,024 bootstrap weights in a draw, as far as a budget of 128 MB for all of them allows.
_MOST_GROUPS = 1024
_FEWEST_GROUPS = 64
_MOST_WEIGHTS = 16_000_000
#: A weight stays within so many nats of its draw's largest, so that no row is ruled out by underflow.
_DEEPEST = 300


def group_count(n_draws: int, n_labels: int) -> int:
    """How many weights each label may have in one draw."""
    return int(np.clip(_MOST_WEIGHTS // (n_draws * n_labels), _FEWEST_GROUPS, _MOST_GROUPS))


class Bootstrap:
    """Random weights on one label's rows. The rows of a group share a weight.

    Past `most_groups` rows or units, random groups of them share one, which keeps the expectation of a weighted mean
    and, on average, its variance.
    """

    def __init__(self, group_of_row: np.ndarray, weights: np.ndarray) -> None:
        self.group_of_row = group_of_row
        #: The factor on each row in a group, as (draw, group). Times the rows' own weights, a draw's sum to 1.
        self.weights = weights
        sizes = np.bincount(group_of_row)
        self.n_groups, self._starts = len(sizes), np.cumsum(sizes) - sizes
        self._by_group = np.argsort(group_of_row, kind="stable") if (np.diff(group_of_row) < 0).any() else slice(None)

    @classmethod
    def of_rows(cls, n_rows: int, most_groups: int, n_draws: int, rng: np.random.Generator) -> Self:
        """Dirichlet(1) weights on independent rows that are in random order."""
        n_groups = _affordable(min(n_rows, most_groups), n_draws)
        group_of_row = np.arange(n_rows) * n_groups // n_rows
        sizes = np.bincount(group_of_row)
        return cls(group_of_row, rng.dirichlet(sizes / sizes.mean(), n_draws) / sizes)

    @classmethod
    def of_units(
        cls, sample: StandardisedRows, parts: list[np.ndarray], most_groups: int, n_draws: int, rng: np.random.Generator
    ) -> list[Self]:
        """One for each part of the sample. A unit's rows are multiplied by one Gamma variable, whatever their label."""
        mass = np.bincount(sample.units, sample.weights)
        worth = np.ones(len(mass)) if sample.grouped else np.bincount(sample.units, sample.worth)
        n_groups = _affordable(min(len(mass), most_groups), n_draws)
        group_of_unit = rng.permutation(len(mass)) * n_groups // len(mass)
        # A unit worth c rows gets a factor of variance 1 / c, and a group the mean of those, weighted by mass².
        squares = np.square(mass / mass.max()).clip(min=1e-300)
        shapes = np.bincount(group_of_unit, squares) / np.bincount(group_of_unit, squares / worth)
        log_factors, bootstraps = log_gamma_factors(shapes, n_draws, rng), []
        for at in parts:
            group_of_row, groups = pd.factorize(group_of_unit[sample.units[at]])
            factors = relative_to_largest(log_factors[:, groups])
            totals = factors @ np.bincount(group_of_row, sample.weights[at])
            bootstraps.append(cls(group_of_row, factors / totals[:, None]))
        return bootstraps

    def group_sums(self, terms: np.ndarray) -> np.ndarray:
        """From (query, row) to (query, group)."""
        return np.add.reduceat(terms[:, self._by_group], self._starts, axis=1)

    def weighted_means(self, group_sums: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """From (query, group) sums over rows to (draw, query) means."""
        every_draw = np.array_equal(draws, np.arange(len(self.weights)))
        return (self.weights if every_draw else self.weights[draws]) @ group_sums.T


def log_gamma_factors(shapes: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Logs of Gamma variables of mean 1, as (draw, shape). Gamma(a) = Gamma(a + 1) · U^(1/a) survives a tiny a."""
    size = (n_draws, len(shapes))
    return np.log(rng.gamma(shapes + 1, size=size) / shapes) - rng.exponential(size=size) / shapes


def relative_to_largest(log_factors: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(log_factors - log_factors.max(axis=1, keepdims=True), -_DEEPEST))


def _affordable(n_groups: int, n_draws: int) -> int:
    require_memory(n_groups * n_draws, "The bootstrap weights", "Fit with fewer draws or chains.")
    return n_groups
