"""What is common to densities that consist of their training rows."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from ...data import Rows, missing_patterns
from ...errors import require_memory
from ...numerics import sweep, vectorised_kernel
from ...storage import State, state_of
from ..base import Options, Posterior
from ..capabilities import LeavesOneOut, RanksTypicality, Saveable, ScoresDraws
from ..scaling import Scaling
from ..typicality import tail_share

#: Tuning leaves out 300 to 1,000 rows in turn, as far as the budget `_PROBE_PAIRS` on pairs of rows allows.
_MOST_PROBES = 1000
_FEWEST_PROBES = 300
_PROBE_PAIRS = 50_000_000
#: A label has 64 to 1,024 bootstrap weights in a draw, as far as a budget of 128 MB for all of them allows.
_MOST_GROUPS = 1024
_FEWEST_GROUPS = 64
_MOST_WEIGHTS = 16_000_000
#: The left-out rows that typicality ranks among: for complete rows, and for each pattern of missing cells.
_MOST_REFERENCES = 2000
_REFERENCES_PER_PATTERN = 500
#: The training points that all queries meet in turn, few enough to stay in the nearest cache.
TILE_POINTS = 1024


@dataclass(frozen=True, eq=False)
class StandardisedRows:
    """Rows sorted by label, then in an order that is as good as random but owes nothing to the table's."""

    values: np.ndarray
    y: np.ndarray
    #: Each row's position in the table.
    origin: np.ndarray
    slack: np.ndarray

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling) -> Self:
        values = scaling.standardised(rows.values)
        order = np.lexsort([*values.T, rows.y])[np.random.default_rng(0).permutation(len(rows))]
        order = order[np.argsort(rows.y[order], kind="stable")]
        return cls(values[order], rows.y[order], order, scaling.slack)

    def members(self, label: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.y, [label, label + 1]))

    def probes(self, among: np.ndarray) -> np.ndarray:
        """Those of the rows to leave out in turn when tuning: few enough that the cost is linear in the table."""
        most = np.clip(_PROBE_PAIRS // len(self.y), _FEWEST_PROBES, _MOST_PROBES)
        return among[np.linspace(0, len(among), min(most, len(among)), endpoint=False).astype(np.int64)]

    def steps(self) -> np.ndarray:
        """Each column's resolution: the smallest gap between two of its values."""
        gaps = np.diff(np.sort(self.values, axis=0), axis=0)
        return np.where(gaps > self.slack / 2, gaps, np.inf).min(axis=0, initial=np.inf)

    def identities(self) -> np.ndarray:
        """A number for each row, shared by the rows that tuning leaves out together.

        A row's copy would predict it perfectly, so copies go together. On a grid with fewer cells than rows, equal
        rows are no copies: new rows will equal them too.
        """
        span = np.nanmax(self.values, axis=0) - np.nanmin(self.values, axis=0)
        if np.log1p(span / self.steps()).sum() < np.log(len(self.y)):
            return np.arange(len(self.y))
        labelled = np.column_stack([self.y, np.nan_to_num(self.values, nan=np.inf)])
        return np.unique(labelled, axis=0, return_inverse=True)[1]

    def donors(self, label: int, column: int) -> np.ndarray:
        """The rows whose values a label's missing cell ranges over: its own or, if it has none, everyone's."""
        members = self.members(label)
        own = members[~np.isnan(self.values[members, column])]
        return own if len(own) else np.flatnonzero(~np.isnan(self.values[:, column]))

    def spread_out(self, at: np.ndarray, copies: int, rng: np.random.Generator) -> np.ndarray:
        """Rows as (row, copy, column), each missing cell ranging over its donors' values by stratified sampling."""
        spread = np.repeat(self.values[at, None], copies, axis=1)
        for label in np.unique(self.y[at]):
            own = np.flatnonzero(self.y[at] == label)
            for column, missing in enumerate(np.isnan(spread[own, 0]).T):
                if missing.any():
                    donors = np.sort(self.values[self.donors(label, column), column])
                    strata = rng.permuted(np.tile(np.arange(copies), (missing.sum(), 1)), axis=1)
                    ranks = (strata + rng.random(strata.shape)) / copies * len(donors)
                    spread[own[missing], :, column] = donors[ranks.astype(np.int64)]
        return spread


def group_count(n_draws: int, n_labels: int) -> int:
    """How many weights each label may have in one draw."""
    return int(np.clip(_MOST_WEIGHTS // (n_draws * n_labels), _FEWEST_GROUPS, _MOST_GROUPS))


class Bootstrap:
    """Dirichlet(1) weights on rows that are in random order.

    Past `most_groups` rows, each run of consecutive rows shares one weight. Runs are random groups, so a weighted mean
    keeps its expectation and, on average, its variance.
    """

    def __init__(self, n_rows: int, most_groups: int, n_draws: int, rng: np.random.Generator) -> None:
        n_groups = min(n_rows, most_groups)
        require_memory(n_groups * n_draws, "The bootstrap weights", "Fit with fewer draws or chains.")
        self.group_of_row = np.arange(n_rows) * n_groups // n_rows
        sizes = np.bincount(self.group_of_row)
        self.starts = np.cumsum(sizes) - sizes
        #: The weight of each row in a group, as (draw, group). A draw's weights sum to 1 over the rows.
        self.weights = rng.dirichlet(sizes / sizes.mean(), n_draws) / sizes

    def weighted_means(self, group_sums: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """From (query, group) sums over rows to (draw, query) means."""
        every_draw = np.array_equal(draws, np.arange(len(self.weights)))
        return (self.weights if every_draw else self.weights[draws]) @ group_sums.T


class MemorisedPosterior(Posterior, ScoresDraws, RanksTypicality, LeavesOneOut, Saveable):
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
    def sample(self) -> StandardisedRows:
        return StandardisedRows.of(self.rows, self.scaling)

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
        return {"scaling": state_of(self.scaling), "most_groups": self.most_groups}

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
