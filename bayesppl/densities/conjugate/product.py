"""The posterior that is a product of conjugate factors. Columns in no factor are constant, and are ignored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from ...data import Layout, Rows, as_coordinate
from ...errors import InputError, require_memory, warn
from ...numerics import blocks, log_mean_exp, map_blocks
from ...wording import listed
from ..base import Options, Posterior, State, Statistics
from .factor import Factor, Theta
from .moments import block_rows, columns_first

if TYPE_CHECKING:
    import pymc as pm

_BLOCK_NUMBERS = 4_000_000
_AFFORDABLE_WORK = 1e9
# These two decide which random numbers a position gets, so saved fits depend on them.
_BATCH_NUMBERS = 250_000
_LARGEST_BATCH = 250

_KEPT_NUMBERS = 40_000_000


class FactorDraws(ABC):
    """Draws come in batches of consecutive positions, and as many are kept as a memory budget allows."""

    def __init__(self, factors: list[Factor], n_draws: int) -> None:
        self._factors, self._n_draws = factors, n_draws
        size = max(1, sum(factor.size for factor in factors))
        self._batch_size = min(max(1, _BATCH_NUMBERS // size), _LARGEST_BATCH)
        self._room = _KEPT_NUMBERS // (size * self._batch_size)
        self._kept: dict[int, list[Theta]] = {}
        self._latest: tuple[int, list[Theta]] = (-1, [])

    @abstractmethod
    def _make(self, batch: int) -> list[Theta]: ...

    def _batch(self, batch: int) -> list[Theta]:
        # Keeping the first batches, not the most recent, is what helps a caller that sweeps all draws again and again.
        latest = self._latest
        thetas = self._kept.get(batch) or (latest[1] if latest[0] == batch else self._make(batch))
        if len(self._kept) < self._room:
            self._kept[batch] = thetas
        self._latest = (batch, thetas)
        return thetas

    def batches(self, draws: np.ndarray) -> list[np.ndarray]:
        """The places in `draws`, split wherever they pass to another batch."""
        return np.split(np.arange(len(draws)), np.flatnonzero(np.diff(draws // self._batch_size)) + 1)

    def take(self, draws: np.ndarray) -> list[Theta]:
        """Each factor's parameters at these positions."""
        parts = []
        for places in self.batches(draws):
            batch, within = np.divmod(draws[places], self._batch_size)
            parts.append([{name: all_[within] for name, all_ in theta.items()} for theta in self._batch(int(batch[0]))])
        if len(parts) == 1:
            return parts[0]
        return [
            {name: np.concatenate([theta[name] for theta in thetas]) for name in thetas[0]}
            for thetas in zip(*parts, strict=True)
        ]


class ExactDraws(FactorDraws):
    """Independent draws, made when asked for. Each batch has its own random stream, so it is the same every time."""

    def __init__(self, factors: list[Factor], n_draws: int, seed: int) -> None:
        super().__init__(factors, n_draws)
        self._seed = seed

    def _make(self, batch: int) -> list[Theta]:
        rng = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(0xD7A3, batch)))
        return [factor.draw(rng, min(self._batch_size, self._n_draws)) for factor in self._factors]


class SampledDraws(FactorDraws):
    def __init__(self, factors: list[Factor], n_draws: int, trace: xr.DataTree) -> None:
        super().__init__(factors, n_draws)
        drawn = trace["posterior"].data_vars
        self._parameters = {name: drawn[name].values.reshape(n_draws, *drawn[name].shape[2:]) for name in drawn}

    def _make(self, batch: int) -> list[Theta]:
        span = slice(batch * self._batch_size, (batch + 1) * self._batch_size)
        return [
            factor.unpublished({name: self._parameters[name][span] for name in factor.dims}) for factor in self._factors
        ]


class FactorStatistics(Statistics):
    @abstractmethod
    def summary_for(self, factor: Factor) -> Any:
        """What the factor's `declare` takes."""

    @abstractmethod
    def state(self) -> State: ...

    @classmethod
    @abstractmethod
    def restored(cls, state: State) -> Self: ...


@dataclass(eq=False)
class ProductPosterior(Posterior):
    layout: Layout
    options: Options
    statistics: FactorStatistics = field()  # Hides the inherited default.
    factors: list[Factor]
    #: One for each factor; none for a plug-in.
    priors: list[Factor]
    #: Over columns: what an ignored one held in training, and whether its support was inferred, not declared.
    constants: np.ndarray
    inferred: np.ndarray
    chosen: dict[str, Any]
    trace: xr.DataTree | None = None

    def __post_init__(self) -> None:
        self.draw_shape = self.options.draw_shape
        work = (self.parameter_count + 1) * self.layout.n_labels * (1 if self.trace is None else self.n_draws)
        self.affordable_rows = int(np.clip(_AFFORDABLE_WORK / work, 1000, Posterior.affordable_rows))

    def sampled(self) -> Self:
        """This posterior, drawn by NUTS if the options ask for it."""
        if self.options.sampler != "nuts" or not self.factors:
            return self
        from ..nuts import sample_nuts

        require_memory(self.n_draws * self.parameter_count, "The draws of NUTS", 'Use sampler="auto".')
        settings = {name: getattr(self.options, name) for name in ("draws", "tune", "chains", "seed", "progress")}
        names = [name for factor in self.factors for name in factor.dims]
        trace = sample_nuts(self.model(), var_names=names, **settings)
        trace["posterior"] = xr.DataTree(trace["posterior"].to_dataset()[names])  # nutpie adds the free variables.
        return replace(self, trace=trace)

    def state(self) -> State:
        return {
            "statistics": self.statistics.state(),
            "factors": [[factor.name, factor.state()] for factor in self.factors],
            "priors": [[prior.name, prior.state()] for prior in self.priors],
            "constants": self.constants,
            "inferred": self.inferred,
            "chosen": self.chosen,
            "trace": self.trace,
        }

    @classmethod
    def restored(
        cls, state: State, layout: Layout, options: Options, statistics: type[FactorStatistics], *kinds: type[Factor]
    ) -> Self:
        by_name = {kind.name: kind for kind in kinds}
        parts: State = {key: [by_name[name](**saved) for name, saved in state[key]] for key in ("factors", "priors")}
        parts["statistics"] = statistics.restored(state["statistics"])
        return cls(layout, options, **state | parts)

    @cached_property
    def _draws(self) -> FactorDraws:
        if self.trace is None:
            return ExactDraws(self.factors, self.n_draws, self.options.seed)
        return SampledDraws(self.factors, self.n_draws, self.trace)

    def _require_draws(self) -> None:
        if self.draw_shape is None:
            raise self.lacks("is a plug-in estimate, which has no draws", 'Fit with estimate="posterior".')

    def _cells(self, values: np.ndarray) -> list[np.ndarray]:
        """Each factor's (column, row) cells."""
        cells = columns_first(values)
        return [cells if len(factor.columns) == len(cells) else cells[factor.columns] for factor in self.factors]

    def _supported(self, values: np.ndarray, *, announce: bool = False) -> np.ndarray:
        """Refuse a cell that its declared kind rules out. One that an inferred kind rules out counts as missing."""
        given = values
        for factor in self.factors:
            if factor.support is None:
                continue
            outside = factor.outside(values.T[factor.columns])
            for place in np.flatnonzero(outside.any(axis=1)):
                at, rows = factor.columns[place], outside[place]
                name, cells = self.layout.columns[at].name, listed(np.unique(values[rows, at]), 3)
                if not self.inferred[at]:
                    raise unsupported_cells(name, cells, factor.support)
                if announce:
                    warn(
                        f"Column {name!r} holds {cells}, but in training every cell was {factor.support}. Those cells "
                        f'count as missing. To read them as measurements, fit with kinds={{{name!r}: "normal"}}.'
                    )
                values = np.array(values) if values is given else values
                values[rows, at] = np.nan
        return values

    def log_density(self, values: np.ndarray) -> np.ndarray:
        values, result = self._supported(values, announce=True), np.zeros((len(values), self.layout.n_labels))
        if self.trace is not None:
            for rows in blocks(len(values), _BLOCK_NUMBERS // (self.n_draws * self.layout.n_labels)):
                result[rows] = log_mean_exp(self.log_density_draws(values[rows], np.arange(self.n_draws)))
            return result

        def score(rows: slice) -> None:
            parts = zip(self.factors, self._cells(values[rows]), strict=True)
            result[rows] = reduce(np.add, (factor.log_density(cells) for factor, cells in parts)).T

        if self.factors:
            map_blocks(score, len(values), block_rows(max(values.shape[1], self.layout.n_labels)))
        return result

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        self._require_draws()
        by_factor, batches = self._cells(self._supported(values)), self._draws.batches(draws)
        result = np.zeros((len(draws), self.layout.n_labels, len(values)))

        def score(batch: slice) -> None:
            (places,) = batches[batch]
            parts = zip(self.factors, by_factor, self._draws.take(draws[places]), strict=True)
            result[places] = sum(factor.log_density_given(cells, theta) for factor, cells, theta in parts)

        if len(values):
            map_blocks(score, len(batches), 1)
        return result.transpose(0, 2, 1)

    def typicality(self, values: np.ndarray) -> np.ndarray:
        values = self._supported(values)
        if any(factor.name == "multinomial" for factor in self.factors):
            raise self.lacks("takes each row's number of words as given, so it has no typicality", "Use other kinds.")
        if len(self.factors) == 1 and self.trace is None:
            exact = self.factors[0].typicality(self._cells(values)[0])
            if exact is not None:
                return exact.T
        return super().typicality(values)

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        result = np.zeros((len(rows), self.layout.n_labels))
        priors: list[Any] = [*self.priors] or [None] * len(self.factors)
        for part in blocks(len(rows), block_rows(rows.values.shape[1])):
            for factor, prior, cells in zip(self.factors, priors, self._cells(rows.values[part]), strict=True):
                result[part] += factor.leave_one_out(cells, rows.y[part], prior).T
        return result

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is not None:
            self._require_draws()
            return self._simulate_given(y, rng, self._draws.take(np.array([draw])))
        values = np.tile(self.constants, (len(y), 1))
        if self.trace is None:
            for factor in self.factors:
                values[:, factor.columns] = factor.simulate(y, rng)
            return values
        picked = rng.integers(self.n_draws, size=len(y))
        for each in np.unique(picked):
            values[picked == each] = self.simulate(y[picked == each], rng, each)
        return values

    def _simulate_given(self, y: np.ndarray, rng: np.random.Generator, thetas: list[Theta]) -> np.ndarray:
        values = np.tile(self.constants, (len(y), 1))
        for factor, theta in zip(self.factors, thetas, strict=True):
            values[:, factor.columns] = factor.simulate_given(y, rng, theta)
        return values

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        self._require_draws()
        require_memory(n_draws * self.parameter_count, "The prior draws", "Use fewer columns.")
        draws = ExactDraws(self.priors, n_draws, int(rng.integers(2**31)))
        values = [self._simulate_given(rows.y, rng, draws.take(np.array([draw]))) for draw in range(n_draws)]
        return self._dataset(draws, (1, n_draws)), np.stack(values)

    @property
    def parameter_count(self) -> int:
        return sum(factor.size for factor in self.factors)

    def parameters(self) -> xr.Dataset:
        if self.trace is not None:
            return self.trace["posterior"].to_dataset().drop_vars("label").rename(label_="label")
        return xr.Dataset() if self.draw_shape is None else self._dataset(self._draws, self.draw_shape)

    def _dataset(self, draws: FactorDraws, shape: tuple[int, int]) -> xr.Dataset:
        variables = {
            name: (("chain", "draw", *factor.dims[name]), drawn.reshape(*shape, *drawn.shape[1:]))
            for factor, theta in zip(self.factors, draws.take(np.arange(shape[0] * shape[1])), strict=True)
            for name, drawn in factor.published(theta).items()
        }
        return xr.Dataset(variables, self._coords())

    def _coords(self) -> dict[str, np.ndarray]:
        coords = {dim: at for factor in self.factors for dim, at in factor.coords(self.layout).items()}
        return {dim: as_coordinate(at) for dim, at in {"label": self.layout.labels, **coords}.items()}

    def model(self) -> "pm.Model | None":
        if self.draw_shape is None:
            return None
        import pymc as pm

        with pm.Model(coords=self._coords(), model=None) as model:
            for prior in self.priors:
                prior.declare(self.statistics.summary_for(prior))
        return model

    def details(self) -> dict[str, Any]:
        return {name: dict(detail) if isinstance(detail, dict) else detail for name, detail in self.chosen.items()}

    def _thetas(self, draws: np.ndarray | None) -> list[Theta] | list[None]:
        if draws is None:
            return [None] * len(self.factors)
        self._require_draws()
        return self._draws.take(draws)

    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if not all(factor.normal for factor in self.factors):
            return super().gaussians(draws)
        width = len(self.constants)
        shape = (1 if draws is None else len(draws), self.layout.n_labels, width)
        require_memory(2.0 * np.prod(shape) * width, "The covariance matrices", "Use fewer columns or draws.")
        means, covariances = np.full(shape, np.nan_to_num(self.constants)), np.full((*shape, width), np.eye(width))
        for factor, theta in zip(self.factors, self._thetas(draws), strict=True):
            at = factor.columns
            means[..., at], covariances[..., at[:, None], at] = factor.gaussians(theta)
        return means, covariances

    def level_probabilities(self, draws: np.ndarray | None) -> list[np.ndarray]:
        if not all(factor.tabular for factor in self.factors):
            return super().level_probabilities(draws)
        shape = (1 if draws is None else len(draws), self.layout.n_labels)
        sizes = [column.n_levels or 2 for column in self.layout.columns]
        tables = [np.full((*shape, size), 1 / size) for size in sizes]  # An ignored column is alike in every label.
        for factor, theta in zip(self.factors, self._thetas(draws), strict=True):
            for at, table in zip(factor.columns, factor.level_probabilities(theta), strict=True):
                tables[at] = table
        return tables


def unsupported_cells(name: str, cells: str, support: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {cells}, but its kind needs every cell to be {support}. Correct the cells, make them "
        'missing, or choose another kind, such as "normal".'
    )
