"""What is common to densities that consist of their training rows."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from ...data import Rows, missing_patterns
from ...numerics import sweep, vectorised_kernel
from ...storage import State, state_of
from ..base import Options, Posterior
from ..capabilities import LeavesOneOut, RanksTypicality, Saveable, ScoresDraws, lacks
from ..scaling import Scaling
from ..typicality import tail_share
from .bootstrap import Bootstrap, group_count
from .sample import StandardisedRows, quantiles

#: The left-out rows that typicality ranks among: for complete rows, and for each pattern of missing cells.
_MOST_REFERENCES = 2000
_REFERENCES_PER_PATTERN = 500
#: The training points that all queries meet in turn, few enough to stay in the nearest cache.
TILE_POINTS = 1024


def restored_label_order(state: State, rows: Rows) -> np.ndarray:
    """Before format 3 it was the user's, on which the probabilities of a `KNN` with missing cells depend."""
    return state.get("label_order", np.arange(rows.layout.n_labels))


class MemorisedPosterior(Posterior, ScoresDraws, RanksTypicality, LeavesOneOut, Saveable):
    """Its `rows` are those of `entries_of`.

    Subclasses score standardised queries. `left_out` then names, for each, a row of `sample` whose unit to ignore.
    """

    kind_of_draws = "bootstrap"

    def __init__(
        self, rows: Rows, options: Options, scaling: Scaling, label_order: np.ndarray, most_groups: int | None = None
    ) -> None:
        self.layout, self.draw_shape = rows.layout, options.draw_shape
        self.rows, self.options, self.scaling = rows, options, scaling
        self.label_order = label_order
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
    def sample(self) -> StandardisedRows:
        return StandardisedRows.of(self.rows, self.scaling, self.label_order)

    def _bootstraps_of(self, members: dict[int, np.ndarray]) -> list[Bootstrap]:
        """One for each label, over the given rows of `sample`."""
        size, stream = (self.most_groups, self.n_draws), [self.options.seed, 0xB007]
        if not self.sample.plain:
            return Bootstrap.of_units(self.sample, list(members.values()), *size, np.random.default_rng(stream))
        return [
            Bootstrap.of_rows(len(at), *size, np.random.default_rng([*stream, label])) for label, at in members.items()
        ]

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
        # Copies need not show in the design of `rows`, and only the whole table says which row is which.
        if not self.sample.plain or len(rows) != len(self.sample.origin):
            raise lacks(LeavesOneOut)
        position = np.argsort(self.sample.origin)

        def score(part: slice) -> np.ndarray:
            queries = self.sample.values[position[part]]
            return self._in_units(self._log_density(queries, position[part]), queries)

        return self._sweep(score, len(rows), (self.layout.n_labels,))

    def typicality(self, values: np.ndarray) -> np.ndarray:
        """Ranks among each label's own rows, each left out in turn with its unit.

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
        sample, chosen, rng = self.sample, {}, np.random.default_rng(0)
        for label in self.label_order.tolist():
            among = sample.members(label)
            among = among if len(among) else rng.permutation(len(self.rows))
            at, weights = among[:_MOST_REFERENCES], None
            if not sample.plain:
                at, weights = sample.representatives(among, _MOST_REFERENCES)
                shuffled = rng.permutation(len(at))  # Any first few must stand for all.
                at, weights = at[shuffled], weights[shuffled]
            chosen[label] = at, sample.spread_out(at, 1, rng)[:, 0], weights, sample.worth[among].sum()

        def reference(label: int, missing: np.ndarray) -> np.ndarray:
            at, queries, weights, worth = chosen[label]
            most = _REFERENCES_PER_PATTERN if missing.any() else _MOST_REFERENCES
            scores = self._conformities(np.where(missing, np.nan, queries[:most]), label, at[:most])
            if weights is None:
                return np.sort(scores)
            # As many ranks as there are independent rows: more would claim a finer tail than the rows can show.
            size = int(np.clip(round(worth), 1, most))
            return quantiles(scores, weights[:most], (np.arange(size) + 0.5) / size)

        @lru_cache(maxsize=256)
        def sorted_scores(pattern: bytes) -> list[np.ndarray]:
            return [reference(label, np.frombuffer(pattern, dtype=bool)) for label in range(len(chosen))]

        return sorted_scores

    def _conformities(self, queries: np.ndarray, label: int, left_out: np.ndarray | None = None) -> np.ndarray:
        def score(part: slice) -> np.ndarray:
            return self._conformity(queries[part], label, None if left_out is None else left_out[part])

        return self._sweep(score, len(queries), ())

    def state(self) -> State:
        state = {"scaling": state_of(self.scaling), "label_order": self.label_order, "most_groups": self.most_groups}
        return state if self.rows.design.plain else state | {"separated": True}

    def _in_units(self, scores: np.ndarray, queries: np.ndarray) -> np.ndarray:
        scores[np.isnan(queries).all(axis=1)] = 0.0
        return (scores.T + self.scaling.log_jacobian(queries)).T

    def _sweep(self, score: Callable[[slice], np.ndarray], length: int, shape: tuple[int, ...]) -> np.ndarray:
        return sweep(score, length, shape, len(self.rows), progress=self.options.progress)


@vectorised_kernel
def squared_distances(queries: np.ndarray, points: np.ndarray, factor: float) -> np.ndarray:
    """Over each query's observed columns, times `factor`, as (query, point). `points` is a complete (column, point)."""
    squares, seen = np.empty((len(queries), points.shape[1])), np.empty(len(points), np.int64)
    for start in range(0, points.shape[1], TILE_POINTS):
        stop = start + TILE_POINTS
        for query in range(len(queries)):
            x, total, count = queries[query], squares[query, start:stop], 0
            for column in range(len(points)):
                seen[count] = column
                count += not np.isnan(x[column])
            for i in range(len(total)):
                total[i] = 0.0
            for at in range(0, count - 3, 4):  # Four columns to a pass, because storing the sums is the slow part.
                a, b, c, d = seen[at], seen[at + 1], seen[at + 2], seen[at + 3]
                xa, xb, xc, xd = x[a], x[b], x[c], x[d]
                ta, tb = points[a, start:stop], points[b, start:stop]
                tc, td = points[c, start:stop], points[d, start:stop]
                for i in range(len(total)):
                    total[i] += factor * ((xa - ta[i]) ** 2 + (xb - tb[i]) ** 2 + (xc - tc[i]) ** 2 + (xd - td[i]) ** 2)
            for at in range(count - count % 4, count):
                xa, ta = x[seen[at]], points[seen[at], start:stop]
                for i in range(len(total)):
                    total[i] += factor * (xa - ta[i]) ** 2
    return squares
