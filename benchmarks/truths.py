"""Two-label problems in four columns whose true probabilities are known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

COLUMNS = list("abcd")
_I, _R = np.eye(4), (np.eye(4) + 1) / 2


@dataclass(frozen=True)
class Independent:
    columns: list[Any]

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        return np.column_stack([column.rvs(size=size, random_state=random_state) for column in self.columns])

    def logpdf(self, points: np.ndarray) -> np.ndarray:
        return sum(column.logpdf(cells) for column, cells in zip(self.columns, points.T, strict=True))


@dataclass(frozen=True)
class Truth:
    #: For each of two equally common labels, its components as (share, distribution).
    labels: list[list[tuple[float, Any]]]

    def sample(self, n_rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        y, points = rng.permutation(n_rows) % 2, np.empty((n_rows, len(COLUMNS)))
        for label, components in enumerate(self.labels):
            chosen = rng.choice(len(components), n_rows, p=[share for share, _ in components])
            for at, (_, component) in enumerate(components):
                own = (y == label) & (chosen == at)
                points[own] = component.rvs(size=own.sum(), random_state=rng)
        return pd.DataFrame(points, columns=COLUMNS), y

    def proba(self, rows: pd.DataFrame) -> np.ndarray:
        """Of the second label."""
        first, second = (
            special.logsumexp([np.log(share) + own.logpdf(rows.to_numpy()) for share, own in components], axis=0)
            for components in self.labels
        )
        return special.expit(second - first)


_normal = stats.multivariate_normal
TRUTHS = {
    "G": Truth([[(1, _normal(np.zeros(4)))], [(1, _normal([1.5, 1, 0.5, 0]))]]),
    "M": Truth(
        [
            [(0.7, _normal(np.zeros(4), _R)), (0.3, _normal([3, 3, 0, 0], 0.6 * _I))],
            [(0.6, _normal([1.8, 0, 0.8, 0], _R)), (0.4, _normal([0, 2.5, 1.5, 1], 0.6 * _I))],
        ]
    ),
    "unequal": Truth([[(1, _normal(np.zeros(4), _R))], [(1, _normal([1, 1, 0, 0], np.diag([2.5, 0.5, 1, 1.5])))]]),
    "skewed": Truth(
        [
            [(1, Independent([stats.gamma(2), stats.lognorm(0.6), stats.expon(), stats.norm()]))],
            [(1, Independent([stats.gamma(4), stats.lognorm(0.9, scale=2), stats.expon(scale=2), stats.norm()]))],
        ]
    ),
    "skewed apart": Truth(
        [
            [(1, Independent([stats.gamma(2), stats.lognorm(0.6), stats.expon(), stats.norm()]))],
            [(1, Independent([stats.gamma(6), stats.lognorm(0.6, scale=3), stats.expon(scale=3), stats.norm()]))],
        ]
    ),
}


def _quadrants(diagonal: float) -> list[tuple[float, Any]]:
    """Of the first two columns, with this share of the rows in the two where their signs agree."""
    return [
        (
            (diagonal if a == b else 1 - diagonal) / 2,
            Independent([stats.uniform(a), stats.uniform(b), stats.norm(), stats.norm()]),
        )
        for a in (-1, 0)
        for b in (-1, 0)
    ]


#: One sharp rule amid noise.
SHARP = Truth([_quadrants(0.12), _quadrants(0.88)])
