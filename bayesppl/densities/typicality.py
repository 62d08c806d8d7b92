"""Typicality by simulation: where a row's density ranks among those of rows simulated from each label."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from ..data import Layout, missing_patterns
from ..notices import Notice, noting
from .base import Posterior
from .capabilities import RanksTypicality, Simulates

#: Log densities this close are equal but for rounding, as those of discrete rows often are.
_TIE = 1e-9
#: The simulated cells that are kept: 160 MB.
_MOST_CELLS = 20_000_000
#: Every pattern of missing cells needs the reference rows scored again, so it gets fewer of them.
_ROWS_PER_PATTERN = 1000


class SimulatedTypicality:
    def __init__(
        self,
        simulate: Callable[[np.ndarray, np.random.Generator], np.ndarray],
        score: Callable[[np.ndarray, int], np.ndarray],
        layout: Layout,
        size: int,
    ) -> None:
        """`score(values, label)` is the log density under one label, and `size` the rows simulated from each."""
        size = min(size, max(_ROWS_PER_PATTERN, _MOST_CELLS // (layout.n_labels * len(layout.columns))))
        rng = np.random.default_rng(0)  # Fixed, so that asking again gives the same answer.
        y = np.repeat(np.arange(layout.n_labels), size)
        self._references = simulate(y, rng).reshape(layout.n_labels, size, -1)
        self._score = score
        self._scored = np.array([column.role != "context" for column in layout.columns])
        self._reference_scores = lru_cache(maxsize=256)(self._score_references)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scores = [self._score(values, label) for label in range(len(self._references))]
        result = np.empty((len(values), len(scores)))
        for missing, rows in missing_patterns(np.isnan(values) & self._scored):
            for label, reference in enumerate(self._reference_scores(missing.tobytes())):
                result[rows, label] = tail_share(scores[label][rows], reference)
        return result

    def _score_references(self, pattern: bytes) -> list[np.ndarray]:
        missing = np.frombuffer(pattern, dtype=bool)
        references = self._references[:, :_ROWS_PER_PATTERN] if missing.any() else self._references
        with noting(hold=Notice):  # These rows are not the user's, whose own have given the same notices.
            return [np.sort(self._score(np.where(missing, np.nan, rows), k)) for k, rows in enumerate(references)]


class TypicalBySimulation(Posterior, Simulates, RanksTypicality):
    """Gives typicality to a posterior that can simulate."""

    def typicality(self, values: np.ndarray) -> np.ndarray:
        return self._simulated_typicality(values)

    @cached_property
    def _simulated_typicality(self) -> SimulatedTypicality:
        size = int(np.clip(self.affordable_rows // 10, 1000, 20_000))
        return SimulatedTypicality(self.simulate, lambda values, k: self.log_density(values)[:, k], self.layout, size)


def tail_share(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The rank p-value (1 + #{reference ≤ score}) / (1 + size) against sorted reference scores.

    Ranks stop at 1 / (1 + size), so a smaller threshold could never trigger. Below the lowest reference the tail is
    continued as an exponential with the mean gap of the lowest 5%.
    """
    below = np.searchsorted(reference, scores + _TIE, side="right")
    share = (1 + below) / (1 + len(reference))
    finite = reference[np.isfinite(reference)]
    if len(finite):
        lowest = finite[: max(1, len(finite) // 20)]
        gap = max(float((lowest[-1] - lowest).mean()), 1.0)
        share[below == 0] *= np.exp((scores[below == 0] - finite[0]) / gap)
    return np.where(np.isneginf(scores), 0.0, share)
