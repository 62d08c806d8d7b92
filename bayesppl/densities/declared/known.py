"""Class densities whose parameters are known."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import xarray as xr
from scipy import linalg, special

from ...data import Layout, Rows, as_coordinate, positions_of
from ...errors import InputError, UnsupportedError
from ...numerics import blocks
from ...storage import State
from ...wording import listed
from ..base import Density, Options, Posterior
from ..capabilities import DiscreteForm, GaussianForm, HasIdentity, HasPointParameters, Saveable, ScoresDraws, lacks
from ..conjugate import columns_first
from ..gaussian import distances, whitener_of
from ..typicality import TypicalBySimulation

if TYPE_CHECKING:
    from .known_distribution import KnownDistribution

#: It bounds the memory of PyTensor's intermediate arrays.
_BLOCK_ROWS = 65536


@dataclass(frozen=True, repr=False, eq=False)
class Known(Density):
    #: The user's mapping from labels to distributions. A loaded fit has it only if it was passed again.
    distributions: Mapping[Any, Any] | None = None

    name: ClassVar[str] = "known"
    _in_the_shell: ClassVar[bool] = False

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        raise UnsupportedError("Known parameters have nothing to learn. Use a family such as bp.Gaussian.")

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        from .known_distribution import KnownDistribution, known_parts

        layout, saved = rows.layout, state["labels"]
        if self.distributions is None:
            if any("distribution" not in part for parts in saved for part in parts):
                raise InputError(
                    "This fit has a known distribution that only code describes, and a saved file holds no code. Pass "
                    "the mapping that bp.known was given: bp.load(path, density={label: distribution, ...})."
                )
            return KnownPosterior(layout, [list(map(KnownDistribution.from_state, parts)) for parts in saved])
        given, places = list(self.distributions.values()), positions_of(layout.labels, list(self.distributions))
        if sorted(places) != list(range(len(given))):
            raise InputError(f"density has the labels {listed(self.distributions)}, not {listed(layout.labels)}.")
        by_label = [
            known_parts(label, given[at], layout.names) for label, at in zip(layout.labels, places, strict=True)
        ]
        for label, parts, states in zip(layout.labels, by_label, saved, strict=True):
            if len(parts) != len(states) or not all(map(KnownDistribution.matches, parts, states)):
                raise InputError(
                    f"The distribution of {label!r} is not the one that this fit was saved with: it differs in its log "
                    "density. Pass the original, or call bp.known again."
                )
        return KnownPosterior(layout, by_label)

    def _settings(self) -> dict[str, Any]:
        return {}

    def _declared_parts(self) -> tuple[Density, ...]:
        return () if self.distributions is None else (self,)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # The posterior holds the distributions.

    def __repr__(self) -> str:
        return "known densities"


class KnownPosterior(
    TypicalBySimulation, ScoresDraws, GaussianForm, DiscreteForm, HasPointParameters, Saveable, HasIdentity
):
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

    def point_parameters(self) -> xr.Dataset:
        """Only normal distributions have parameters in common, over labels and features."""
        try:
            (means,), (covariances,) = self.gaussians(None)
        except UnsupportedError:
            return xr.Dataset()
        dims, names = ("label", "feature", "other_feature"), as_coordinate(self.layout.names)
        coords = dict(zip(dims, (as_coordinate(self.layout.labels), names, names), strict=True))
        return xr.Dataset({"mu": (dims[:2], means), "covariance": (dims, covariances)}, coords)

    def state(self) -> State:
        return {"labels": [[part.state() for part in parts] for parts in self._by_label]}

    def without_rows(self) -> Posterior:
        return self

    def identity(self) -> State:
        from .known_distribution import widened

        state = self.state()
        if all("distribution" in part for parts in state["labels"] for part in parts):
            return widened(state)
        return {"probes": [[part.probe() for part in parts] for parts in self._by_label]}


def _per_draw(figure: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
    return np.repeat(figure[None].astype(float), 1 if draws is None else len(draws), axis=0)
