"""What is common to densities that consist of their training rows."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property, lru_cache

import numpy as np

from ...data.frames import missing_patterns
from ...data.layout import Rows
from ..contract import Options, Posterior, State
from ..typicality import tail_share
from .bootstrap import Bootstrap, group_count
from .sample import Sample
from .scaling import Scaling
from .sweep import sweep

_MOST_REFERENCES = 2000
_REFERENCES_PER_PATTERN = 500


class MemorisedPosterior(Posterior):
    """Subclasses score standardised queries. `left_out` then names, for each query, a row of `sample` to ignore."""

    def __init__(self, rows: Rows, options: Options, scaling: Scaling, most_groups: int | None = None) -> None:
        self.layout, self.draw_shape = rows.layout, options.draw_shape
        self.rows, self.options, self.scaling = rows, options, scaling
        self.most_groups = most_groups or group_count(self.n_draws, self.layout.n_labels)
        self.affordable_rows = int(np.clip(4e9 / (self.layout.n_labels * rows.values.size + 1), 1000, 200_000))

    @abstractmethod
    def _log_density(self, queries: np.ndarray, left_out: np.ndarray | None) -> np.ndarray: ...

    @abstractmethod
    def _log_density_draws(self, queries: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """As (query, draw, label)."""

    @abstractmethod
    def _conformity(self, queries: np.ndarray, label: int, left_out: np.ndarray | None) -> np.ndarray:
        """A score on the scale of a log density: the higher, the more a query is like the label's rows."""

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.rows, self.scaling)

    def _bootstrap(self, label: int, n_rows: int) -> Bootstrap:
        rng = np.random.default_rng([self.options.seed, 0xB007, label])
        return Bootstrap(n_rows, self.most_groups, self.n_draws, rng)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        def score(part: slice) -> np.ndarray:
            queries = self.scaling.standardised(values[part])
            return self._in_units(self._log_density(queries, None), queries)

        return self._sweep(score, len(values), (self.layout.n_labels,))

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        def score(part: slice) -> np.ndarray:
            queries = self.scaling.standardised(values[part])
            return self._in_units(self._log_density_draws(queries, draws), queries)

        return self._sweep(score, len(values), (len(draws), self.layout.n_labels)).swapaxes(0, 1)

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        position = np.argsort(self.sample.origin)

        def score(part: slice) -> np.ndarray:
            queries = self.sample.values[position[part]]
            return self._in_units(self._log_density(queries, position[part]), queries)

        return self._sweep(score, len(rows), (self.layout.n_labels,))

    def typicality(self, values: np.ndarray) -> np.ndarray:
        """Ranks among each label's own rows, left out in turn.

        Simulated rows would not do: each sits beside the row that it came from, so real rows would all look rare.
        """
        queries = self.scaling.standardised(values)
        result = np.ones((len(queries), self.layout.n_labels))
        scores = [self._conformities(queries, label) for label in range(self.layout.n_labels)]
        for missing, rows in missing_patterns(np.isnan(queries)):
            if not missing.all():
                for label, reference in enumerate(self._references(missing.tobytes())):
                    result[rows, label] = tail_share(scores[label][rows], reference)
        return result

    @cached_property
    def _references(self) -> Callable[[bytes], list[np.ndarray]]:
        chosen, rng = [], np.random.default_rng(0)
        for label in range(self.layout.n_labels):
            at = self.sample.members(label)
            at = (at if len(at) else rng.permutation(len(self.rows)))[:_MOST_REFERENCES]
            chosen.append((at, self.sample.spread_out(at, 1, rng)[:, 0]))

        @lru_cache(maxsize=256)
        def sorted_scores(pattern: bytes) -> list[np.ndarray]:
            missing = np.frombuffer(pattern, dtype=bool)
            most = _REFERENCES_PER_PATTERN if missing.any() else _MOST_REFERENCES
            return [
                np.sort(self._conformities(np.where(missing, np.nan, queries[:most]), label, at[:most]))
                for label, (at, queries) in enumerate(chosen)
            ]

        return sorted_scores

    def _conformities(self, queries: np.ndarray, label: int, left_out: np.ndarray | None = None) -> np.ndarray:
        def score(part: slice) -> np.ndarray:
            return self._conformity(queries[part], label, None if left_out is None else left_out[part])

        return self._sweep(score, len(queries), ())

    def state(self) -> State:
        return {"scaling": asdict(self.scaling), "most_groups": self.most_groups}

    def _in_units(self, scores: np.ndarray, queries: np.ndarray) -> np.ndarray:
        scores[np.isnan(queries).all(axis=1)] = 0.0
        return (scores.T + self.scaling.log_jacobian(queries)).T

    def _sweep(self, score: Callable[[slice], np.ndarray], length: int, shape: tuple[int, ...]) -> np.ndarray:
        return sweep(score, length, shape, len(self.rows), progress=self.options.progress)
