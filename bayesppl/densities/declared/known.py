"""Class densities whose parameters are known."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import linalg, special

from ...data import Layout, Rows
from ...errors import UnsupportedError
from ...numerics import blocks
from ...storage import State
from ..base import Density, Options, Posterior
from ..capabilities import DiscreteForm, GaussianForm, HasIdentity, Saveable, ScoresDraws, lacks
from ..conjugate import columns_first
from ..gaussian import distances, whitener_of
from ..typicality import TypicalBySimulation

if TYPE_CHECKING:
    from .known_distribution import KnownDistribution

#: It bounds the memory of PyTensor's intermediate arrays.
_BLOCK_ROWS = 65536


@dataclass(frozen=True, repr=False)
class Known(Density):
    name: ClassVar[str] = "known"
    _in_the_shell: ClassVar[bool] = False

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        raise UnsupportedError("Known parameters have nothing to learn. Use a family such as bp.Gaussian.")

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        from .known_distribution import KnownDistribution

        return KnownPosterior(
            rows.layout, [list(map(KnownDistribution.from_state, parts)) for parts in state["labels"]]
        )

    def __repr__(self) -> str:
        return "known densities"


class KnownPosterior(TypicalBySimulation, ScoresDraws, GaussianForm, DiscreteForm, Saveable, HasIdentity):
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
        squared, _ = distances(columns_first(values), means[:, None], whitener_of(covariances))
        return special.chdtrc(np.maximum((~np.isnan(values)).sum(axis=1), 1), squared[:, 0]).T

    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        means, covariances = [], []
        for parts in self._by_label:
            moments = [found for part in parts if (found := part.gaussian()) is not None]
            if len(moments) < len(parts):
                raise lacks(GaussianForm)
            means.append(np.concatenate([mean for mean, _ in moments]))
            covariances.append(linalg.block_diag(*(covariance for _, covariance in moments)))
        return _per_draw(np.array(means), draws), _per_draw(np.array(covariances), draws)

    def level_probabilities(self, draws: np.ndarray | None) -> list[np.ndarray]:
        by_label = [[table for part in parts for table in part.level_probabilities() or ()] for parts in self._by_label]
        if any(len(tables) < len(self.layout.columns) for tables in by_label):
            raise lacks(DiscreteForm)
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
