"""The posterior that is a product of conjugate factors. Columns in no factor are constant, and are ignored."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import xarray as xr
from scipy import sparse

from ...data import Layout, Rows, as_coordinate
from ...errors import InputError, require_memory
from ...notices import Notice, notify, noting
from ...numerics import BLOCK_NUMBERS, DRAW_LANES, blocks, log_mean_exp, map_blocks
from ...prediction import DrawScorer
from ...storage import State, from_state, state_of
from ...wording import listed
from ..base import Options, Posterior, Statistics
from ..capabilities import (
    DiscreteForm,
    GaussianForm,
    HasLogPrior,
    HasModel,
    HasParameters,
    HasPointParameters,
    JoinsRows,
    LeavesOneOut,
    PreparesDraws,
    RaisedPrior,
    RaisesPrior,
    Sampled,
    Saveable,
    ScoresDraws,
    SimulatesPrior,
    Summarised,
    lacks,
    require,
    unprepared,
)
from ..nuts import sample_nuts
from ..typicality import TypicalBySimulation
from .beliefs import log_prior_of, point_parameters_of, raised_prior
from .draws import FactorDraws
from .factor import Factor, Theta
from .moments import block_rows, columns_first

if TYPE_CHECKING:
    import pymc as pm

#: Rows × parameters × labels that take a few seconds.
_AFFORDABLE_WORK = 1e9
#: A chunk of draws may take this many numbers (128 MB) side by side. Wider tables go a few draws at a time.
_MOST_IN_LANES = 16_000_000


@dataclass(frozen=True)
class CellsOutsideKind(Notice):
    values: tuple[float, ...]
    support: str

    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} holds {listed(self.values, 3)}, but in training every cell was "
            f"{self.support}. Those cells count as missing. To read them as measurements, fit with "
            f'kinds={{{listed(self.columns)}: "normal"}}.'
        )


class FactorStatistics(Statistics):
    @abstractmethod
    def summary_for(self, factor: Factor) -> Any:
        """What the factor's `declare` takes."""

    @abstractmethod
    def without_rows(self) -> Self | None:
        """With no cell of a single row. None if they could not then stand for the rows."""


@dataclass(eq=False)
class ProductPosterior(
    TypicalBySimulation,
    ScoresDraws,
    PreparesDraws,
    SimulatesPrior,
    HasModel,
    HasParameters,
    HasPointParameters,
    HasLogPrior,
    RaisesPrior,
    Sampled,
    LeavesOneOut,
    JoinsRows,
    GaussianForm,
    DiscreteForm,
    Summarised,
    Saveable,
):
    layout: Layout
    options: Options
    #: None in a policy, if they held rows.
    statistics: FactorStatistics
    factors: list[Factor]
    #: One for each factor; none for a plug-in.
    priors: list[Factor]
    #: Over columns: what an ignored one held in training, and whether its support was inferred, not declared.
    constants: np.ndarray
    inferred: np.ndarray
    chosen: dict[str, Any]
    trace: xr.DataTree | None = None

    def __post_init__(self) -> None:
        self.draw_shape, self.independent_draws = self.options.draw_shape, self.trace is None
        self.tuned_on_labels = any(prior.tuned_on_labels for prior in self.priors)
        work = (self.parameter_count + 1) * self.layout.n_labels * (1 if self.trace is None else self.n_draws)
        self.affordable_rows = int(np.clip(_AFFORDABLE_WORK / work, 1000, Posterior.affordable_rows))

    def sampled(self) -> Self:
        """This posterior, drawn by NUTS if the options ask for it."""
        if self.options.sampler != "nuts" or not self.factors:
            return self

        require_memory(self.n_draws * self.parameter_count, "The draws of NUTS", 'Use sampler="auto".')
        names = [name for factor in self.factors for name in factor.dims]
        return replace(self, trace=sample_nuts(self.model(), self.options, names))

    def without_rows(self) -> Self:
        constants = self.constants.copy()
        constants[[at for factor in self.factors for at in factor.columns]] = np.nan
        return replace(self, statistics=cast(Any, self.statistics.without_rows()), constants=constants)

    def state(self) -> State:
        return {
            "statistics": self.statistics and state_of(self.statistics),
            "factors": [[factor.name, state_of(factor)] for factor in self.factors],
            "priors": [[prior.name, state_of(prior)] for prior in self.priors],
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
        factors, priors = (
            [from_state(by_name[name], own) for name, own in state[key]] for key in ("factors", "priors")
        )
        rest = state["constants"], state["inferred"], state["chosen"], state["trace"]
        return cls(
            layout, options, state["statistics"] and from_state(statistics, state["statistics"]), factors, priors, *rest
        )

    @cached_property
    def _draws(self) -> FactorDraws:
        return FactorDraws(self.factors, self.n_draws, self.options.seed, self.trace)

    @cached_property
    def _marginal_draws(self) -> Callable[[np.ndarray], DrawScorer] | None:
        exact = len(self.factors) == 1 and self.trace is None
        return self.factors[0].marginal_draws(self.n_draws, self.options.seed) if exact else None

    def _cells(self, values: np.ndarray) -> list[np.ndarray]:
        """Each factor's (column, row) cells."""
        cells = columns_first(values)
        return [cells if len(factor.columns) == len(cells) else cells[factor.columns] for factor in self.factors]

    def cells_by_factor(self, values: np.ndarray) -> list[np.ndarray]:
        return self._cells(self._supported(values))

    def _supported(self, values: np.ndarray, *, announce: bool = False) -> np.ndarray:
        """Refuse a cell that its declared kind rules out. One that an inferred kind rules out counts as missing."""
        given = values
        for factor in self.factors:
            if factor.support is None:
                continue
            outside = factor.outside(values.T[factor.columns])
            for place in np.flatnonzero(outside.any(axis=1)):
                at, rows = factor.columns[place], outside[place]
                name, cells = self.layout.columns[at].name, tuple(np.unique(values[rows, at]))
                if not self.inferred[at]:
                    raise unsupported_cells(name, listed(cells, 3), factor.support)
                if announce:
                    notify(CellsOutsideKind(cells, factor.support, columns=(name,)))
                values = np.array(values) if values is given else values
                values[rows, at] = np.nan
        return values

    def _sparse_cells(self, values: sparse.csr_array) -> list[Any] | None:
        """Each factor's (column, row) cells, if all factors take them without their being made dense."""
        cells = [values[:, factor.columns].T for factor in self.factors]
        return cells if all(one.takes_sparse(own) for one, own in zip(self.factors, cells, strict=True)) else None

    def _sparse_log_density(self, values: sparse.csr_array) -> np.ndarray:
        result = np.zeros((values.shape[0], self.layout.n_labels))
        if self.trace is None and (by_factor := self._sparse_cells(values)) is not None:
            return sum((one.log_density(cells).T for one, cells in zip(self.factors, by_factor, strict=True)), result)
        with noting(hold=CellsOutsideKind) as notices:
            for rows in _dense_blocks(values):
                result[rows] = self.log_density(values[rows].toarray())
        notify(*{notice.topic: notice for notice in notices}.values())
        return result

    def log_density(self, values: np.ndarray) -> np.ndarray:
        if sparse.issparse(values):
            return self._sparse_log_density(values)
        values, result = self._supported(values, announce=True), np.zeros((len(values), self.layout.n_labels))
        if self.trace is not None:
            for rows in blocks(len(values), BLOCK_NUMBERS // (self.n_draws * self.layout.n_labels)):
                result[rows] = log_mean_exp(self.log_density_draws(values[rows], np.arange(self.n_draws)))
            return result

        def score(rows: slice) -> None:
            parts = zip(self.factors, self._cells(values[rows]), strict=True)
            result[rows] = reduce(np.add, (factor.log_density(cells) for factor, cells in parts)).T

        if self.factors:
            map_blocks(score, len(values), block_rows(max(values.shape[1], self.layout.n_labels)))
        return result

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        require(self, ScoresDraws)
        given: Any = values
        by_factor = self._sparse_cells(given) if sparse.issparse(given) else self.cells_by_factor(given)
        if by_factor is None:
            return np.hstack([self.log_density_draws(given[rows].toarray(), draws) for rows in _dense_blocks(given)])
        batches, result = self._draws.batches(draws), np.empty((values.shape[0], self.layout.n_labels, len(draws)))

        def score(batch: slice) -> None:
            (places,) = batches[batch]
            parts = zip(self.factors, by_factor, self._draws.take(draws[places]), strict=True)
            terms = [factor.log_density_given(cells, theta) for factor, cells, theta in parts]
            result[..., places[0] : places[-1] + 1] = reduce(np.add, terms).T if terms else 0.0

        if result.size:
            map_blocks(score, len(batches), 1)
        return result.transpose(2, 0, 1)

    def prepared_marginally(self, values: np.ndarray) -> DrawScorer:
        return self.prepared(values) if self._marginal_draws is None else self._marginal_draws(self._cells(values)[0])

    def prepared(self, values: np.ndarray) -> DrawScorer:
        if sparse.issparse(values) or self.parameter_count * DRAW_LANES > _MOST_IN_LANES or not self.factors:
            return unprepared(self, values)
        by_factor = self.cells_by_factor(values)
        suited = np.all([one.suits_lanes(cells) for one, cells in zip(self.factors, by_factor, strict=True)], axis=0)

        def in_lanes(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
            out = np.zeros((len(rows), self.layout.n_labels, len(draws)))
            own = [cells.take(rows, axis=1) for cells in by_factor]
            for chunk in blocks(len(draws) if len(rows) else 0, DRAW_LANES):
                for factor, cells, lanes in zip(self.factors, own, self._draws.in_lanes(draws[chunk]), strict=True):
                    factor.add_draws(cells, lanes, chunk.start, out)
            return out.transpose(2, 0, 1)

        def score(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
            if (quick := suited[rows]).all():
                return in_lanes(rows, draws)
            out = np.empty((len(rows), self.layout.n_labels, len(draws))).transpose(2, 0, 1)
            out[:, quick] = in_lanes(rows[quick], draws)
            out[:, ~quick] = self.log_density_draws(values[rows[~quick]], draws)
            return out

        return DrawScorer(score, cheap_calls=bool(suited.any()))

    def typicality(self, values: np.ndarray) -> np.ndarray:
        if any(factor.given_total for factor in self.factors):
            raise lacks("takes each row's number of words as given, so it has no typicality. Use other kinds.")
        given: Any = values
        if sparse.issparse(given):
            return np.vstack([self.typicality(given[rows].toarray()) for rows in _dense_blocks(given)])
        values = self._supported(values)
        if len(self.factors) == 1 and self.trace is None:
            exact = self.factors[0].typicality(self._cells(values)[0])
            if exact is not None:
                return exact.T
        return super().typicality(values)

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        result = np.zeros((len(rows), self.layout.n_labels))
        priors: list[Any] = [*self.priors] or [None] * len(self.factors)
        given: Any = rows.values
        if sparse.issparse(given) and (stored := self._sparse_cells(given)) is not None:
            parts: Iterable[tuple[slice, list[Any]]] = [(slice(None), stored)]
        else:
            dense = (lambda cells: cells.toarray()) if sparse.issparse(given) else np.asarray
            parts = ((part, self._cells(dense(given[part]))) for part in blocks(len(rows), block_rows(given.shape[1])))
        for part, by_factor in parts:
            for factor, prior, cells in zip(self.factors, priors, by_factor, strict=True):
                result[part] += factor.leave_one_out(cells, rows.y[part], prior).T
        return result

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is not None:
            require(self, ScoresDraws)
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
        require(self, ScoresDraws)
        require_memory(n_draws * self.parameter_count, "The prior draws", "Use fewer columns.")
        draws = FactorDraws(self.priors, n_draws, int(rng.integers(2**31)))
        values = [self._simulate_given(rows.y, rng, draws.take(np.array([draw]))) for draw in range(n_draws)]
        return self._dataset(draws, (1, n_draws)), np.stack(values)

    @property
    def parameter_count(self) -> int:
        return sum(factor.size for factor in self.factors)

    def parameters(self) -> xr.Dataset:
        if self.trace is not None:
            return self.trace["posterior"].to_dataset().drop_vars("label").rename(label_="label")
        return xr.Dataset() if self.draw_shape is None else self._dataset(self._draws, self.draw_shape)

    def point_parameters(self) -> xr.Dataset:
        if self.trace is not None:
            return self.parameters().mean(["chain", "draw"])
        variables = {
            name: (factor.dims[name], values[0])
            for factor in self.factors
            for name, values in point_parameters_of(factor).items()
        }
        return xr.Dataset(variables, self._coords())

    def log_prior(self) -> xr.Dataset:
        assert self.draw_shape is not None
        draws, terms = np.arange(self.n_draws), np.empty((len(self.priors), self.n_draws))
        with np.errstate(invalid="ignore"):
            for batch in self._draws.batches(draws) if self.priors else ():
                terms[:, batch] = list(map(log_prior_of, self.priors, self._draws.take(draws[batch])))
        if not np.isfinite(terms).all():  # The prior is improper, as with no smoothing.
            return xr.Dataset()
        by_factor = zip(self.priors, terms.reshape(-1, *self.draw_shape), strict=True)
        return xr.Dataset({" and ".join(prior.dims): (("chain", "draw"), term) for prior, term in by_factor})

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        if self.statistics is None:
            raise lacks("is a policy's, which keeps no incomplete rows to weigh against another prior.")
        priors = [raised_prior(prior, power) for prior in self.priors]
        factors = [self._updated(prior, self.statistics) for prior in priors]
        if any(prior.name in ("levels", "multinomial") and not vars(prior)["concentration"].all() for prior in priors):
            raise lacks("has no prior on its levels, because its smoothing is 0.")
        posterior = replace(self, factors=factors, priors=priors, trace=None)
        return RaisedPrior(posterior, [name for prior in priors for name in prior.dims])

    def factors_given(self, statistics: Any) -> list[Factor]:
        """What the same priors would have made of other rows."""
        return [self._updated(prior, statistics) for prior in self.priors]

    def _updated(self, prior: Any, statistics: Any) -> Factor:
        summary = statistics.summary_for(prior)
        if prior.name in ("levels", "multinomial"):
            return replace(prior, concentration=prior.concentration + summary)
        return prior.updated(summary)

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
        require(self, ScoresDraws)
        return self._draws.take(draws)

    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if not all(factor.normal for factor in self.factors):
            raise lacks(GaussianForm)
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
            raise lacks(DiscreteForm)
        shape = (1 if draws is None else len(draws), self.layout.n_labels)
        sizes = [column.n_levels or 2 for column in self.layout.columns]
        tables = [np.full((*shape, size), 1 / size) for size in sizes]  # An ignored column is alike in every label.
        for factor, theta in zip(self.factors, self._thetas(draws), strict=True):
            for at, table in zip(factor.columns, factor.level_probabilities(theta), strict=True):
                tables[at] = table
        return tables


def _dense_blocks(values: sparse.csr_array) -> list[slice]:
    """So few rows at a time that they can be made dense."""
    return blocks(max(values.shape[0], 1), BLOCK_NUMBERS // values.shape[1])


def unsupported_cells(name: str, cells: str, support: str) -> InputError:
    return InputError(
        f"Column {name!r} holds {cells}, but its kind needs every cell to be {support}. Correct the cells, make them "
        'missing, or choose another kind, such as "normal".'
    )
