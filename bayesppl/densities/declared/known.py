"""Class densities whose parameters are known."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import linalg, special

from ...data import Layout, Rows, missing_patterns
from ...errors import UnsupportedError
from ...numerics import blocks
from ..base import Density, Options, Posterior, State

if TYPE_CHECKING:
    from .known_distribution import KnownDistribution

_BLOCK_ROWS = 65536


@dataclass(frozen=True, repr=False)
class Known(Density):
    name: ClassVar[str] = "known"

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        raise UnsupportedError("Known parameters have nothing to learn. Use a family such as bp.Gaussian.")

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        from .known_distribution import KnownDistribution

        return KnownPosterior(layout, [list(map(KnownDistribution.from_state, parts)) for parts in state["labels"]])

    def __repr__(self) -> str:
        return "known densities"


class KnownPosterior(Posterior):
    """For each label, independent distributions that cover the columns from left to right."""

    affordable_rows = 1_000_000

    def __init__(self, layout: Layout, by_label: "list[list[KnownDistribution]]") -> None:
        self.layout, self.draw_shape, self._by_label = layout, (1, 1), by_label

    def log_density(self, values: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(values), self.layout.n_labels))
        for label, parts in enumerate(self._by_label):
            for part in parts:
                columns = [self.layout.names.index(name) for name in part.names]
                for rows in blocks(len(values), _BLOCK_ROWS):
                    scores[rows, label] += part.log_density(values[rows][:, columns])
        return scores

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return np.repeat(self.log_density(values)[None], len(draws), axis=0)

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        values = np.empty((len(y), len(self.layout.columns)))
        for label, parts in enumerate(self._by_label):
            if count := int((y == label).sum()):
                values[y == label] = np.hstack([part.draw(count, rng) for part in parts])
        return values

    def typicality(self, values: np.ndarray) -> np.ndarray:
        try:
            (means,), (covariances,) = self.gaussians(None)
        except UnsupportedError:
            return super().typicality(values)
        typicality = np.ones((len(values), len(means)))
        for missing, rows in missing_patterns(np.isnan(values)):
            if len(seen := np.flatnonzero(~missing)):
                for label, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
                    factor = np.linalg.cholesky(covariance[np.ix_(seen, seen)])
                    whitened = linalg.solve_triangular(factor, (values[np.ix_(rows, seen)] - mean[seen]).T, lower=True)
                    typicality[rows, label] = special.chdtrc(len(seen), np.square(whitened).sum(axis=0))
        return typicality

    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        means, covariances = [], []
        for parts in self._by_label:
            moments = [found for part in parts if (found := part.gaussian()) is not None]
            if len(moments) < len(parts):
                return super().gaussians(draws)
            means.append(np.concatenate([mean for mean, _ in moments]))
            covariances.append(linalg.block_diag(*(covariance for _, covariance in moments)))
        return _per_draw(np.array(means), draws), _per_draw(np.array(covariances), draws)

    def level_probabilities(self, draws: np.ndarray | None) -> list[np.ndarray]:
        by_label = [[table for part in parts for table in part.level_probabilities() or ()] for parts in self._by_label]
        if any(len(tables) < len(self.layout.columns) for tables in by_label):
            return super().level_probabilities(draws)
        return [
            _per_draw(np.array([np.pad(table, (0, max(map(len, tables)) - len(table))) for table in tables]), draws)
            for tables in zip(*by_label, strict=True)
        ]

    def state(self) -> State:
        return {"labels": [[part.state() for part in parts] for parts in self._by_label]}

    def identity(self) -> State:
        try:
            return self.state()
        except UnsupportedError:
            return {"probes": [[part.probe() for part in parts] for parts in self._by_label]}


def _per_draw(figure: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
    return np.repeat(figure[None].astype(float), 1 if draws is None else len(draws), axis=0)
