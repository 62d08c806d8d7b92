"""The posterior of a declared density: NUTS draws, scored and simulated through the model's own graph."""

import threading
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pymc as pm
import xarray as xr

from ...data import Rows
from ...errors import InputError, MissingCellError, UndefinedRowError, require_memory
from ...notices import ignoring_warnings
from ...numerics import blocks
from ...progress import track
from ...storage import State
from ...wording import listed
from ..base import Options
from ..capabilities import HasIdentity, HasModel, KeepsCovariates, Sampled, Saveable, ScoresDraws, SimulatesPrior, lacks
from ..nuts import sample_nuts
from ..scaling import weights_at
from ..typicality import SimulatedTypicality, TypicalBySimulation
from .declaration import Declaration, observable_as_written
from .row_graph import MODE, Point
from .scorer import BLOCK_ROWS, RowSimulator, Scorer
from .tracing import Function, filled

#: The rows on which a saved fit records the function's log densities, so as to notice an edit.
_SIGNATURE_ROWS = 32
#: Each draw used costs a call of an uncompiled graph, and each row ranked a pass over its draws. These are budgets.
_SIMULATION_DRAWS = 1000
_TYPICALITY_DRAWS = 250
_TYPICALITY_ROWS = 4000
#: The limit on the combinations of levels that are summed out of one row, each of which is a pass over the draws.
_MOST_COMBINATIONS = 10_000


class DeclaredDensity(Protocol):
    @property
    def function(self) -> Function: ...


class _built_once[T](cached_property[T]):
    """Threads that ask at the same time, as Dask's do, wait for one build. Graphs are not safe to build in parallel."""

    _lock = threading.RLock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with self._lock:
            return super().__get__(instance, owner)


class DeclaredPosterior(
    TypicalBySimulation, ScoresDraws, KeepsCovariates, SimulatesPrior, HasModel, Sampled, Saveable, HasIdentity
):
    trace: xr.DataTree

    def __init__(self, density: DeclaredDensity, rows: Rows, trace: xr.DataTree, options: Options) -> None:
        self._density, self._rows, self._options = density, rows, options
        self.layout, self.trace = rows.layout, trace
        chains, draws = (trace["posterior"].sizes[dim] for dim in ("chain", "draw"))
        self.draw_shape = (chains, draws) if options.estimate == "posterior" else None
        #: The values of θ that are averaged over. A point estimate has one, though it has no draws.
        self._n_points = chains * draws
        # About 15 ns for each cell, label and draw.
        cost = self._n_points * self.layout.n_labels**2 * (len(self.layout.columns) + 1)
        self.affordable_rows = int(np.clip(5e8 / cost, 4000, 200_000))

    @classmethod
    def sampled(cls, density: DeclaredDensity, rows: Rows, options: Options) -> Self:
        declaration = Declaration(density.function, rows)
        declaration.check_training_rows()
        size = sum(int(np.prod(shape)) for shape in declaration.shapes.values())
        require_memory(3 * size * options.chains * options.draws, "The draws", "Use fewer parameters or draws.")
        point = declaration.trial_point()
        declaration.check_rows_independent(point)
        try:
            trace = sample_nuts(declaration.sampling_model(point), options)
        except InputError as error:
            raise InputError(declaration.impossible_training_rows(point) or str(error)) from error
        posterior = cls(density, rows, trace, options)
        vars(posterior)["_declaration"] = declaration
        # Again where the rows are sure to have a density: at the trial point they may all have scored −inf.
        declaration.check_rows_independent(posterior.point(0))
        return posterior

    @classmethod
    def restored(cls, density: DeclaredDensity, state: State, rows: Rows, options: Options) -> Self:
        posterior = cls(density, rows, state["trace"], options)
        saved, drawn = state["signature"], state["trace"]["posterior"]
        try:
            declaration = vars(posterior)["_declaration"] = Declaration(density.function, rows)
        except (InputError, KeyError) as error:
            raise _edited(density, f"it does not run on the saved columns ({error})") from error
        changed = [
            name for name, shape in declaration.shapes.items() if name not in drawn or drawn[name].shape[2:] != shape
        ]
        if not changed:
            found = declaration.signature(posterior.point(0), state["probe_rows"])
            changed = [
                name
                for name in saved | found
                if name not in saved or name not in found or _differ(saved[name], found[name])
            ]
        if changed:
            raise _edited(density, f"it differs in {listed(changed)}")
        return posterior

    def state(self) -> State:
        positions = self._declaration.probe_positions(_SIGNATURE_ROWS)
        signature = self._declaration.signature(self.point(0), positions)
        return {"trace": self.trace, "probe_rows": positions, "signature": signature}

    def identity(self) -> State:
        return {"trace": self.trace}

    def model(self) -> pm.Model:
        if observable_as_written(self._rows):
            return self._declaration.retrace().model
        return self._declaration.sampling_model(self.point(0))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self._score(values, np.arange(self._n_points), np.arange(self.layout.n_labels), average=True)[0]

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return self._score(values, draws, np.arange(self.layout.n_labels), average=False)

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        values, shares = self._covariate_rows
        values = values[rng.choice(len(values), len(y), p=shares)]
        draws = rng.choice(self._spaced_points(_SIMULATION_DRAWS), len(y)) if draw is None else np.full(len(y), draw)
        order = np.argsort(draws, kind="stable")
        used, starts = np.unique(draws[order], return_index=True)
        groups = zip(map(self.point, used), np.split(order, starts[1:]), strict=False)
        self._simulator.fill(values, y, groups, rng)
        return self._valid(values)

    def replicate(self, rows: Rows, rng: np.random.Generator, draw: int) -> np.ndarray:
        return self._replicate(rows, self.point(draw), rng)

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        model = self._declaration.traced.model
        if model.potentials:
            raise lacks("has a Potential in its prior, which forward draws would ignore. Use a distribution.")
        with ignoring_warnings():
            drawn = pm.draw(model.free_RVs, draws=n_draws, random_seed=rng, mode=MODE)
        prior = dict(zip(self._declaration.shapes, drawn, strict=True))
        values = [
            self._replicate(rows, {name: draws[at] for name, draws in prior.items()}, rng) for at in range(n_draws)
        ]
        posterior = self.trace["posterior"].to_dataset().drop_vars(["chain", "draw"])
        variables = {name: (posterior[name].dims, draws[None]) for name, draws in prior.items()}
        return xr.Dataset(variables, posterior.coords), np.stack(values)

    def _replicate(self, rows: Rows, point: Point, rng: np.random.Generator) -> np.ndarray:
        values = filled(rows.values, self._declaration.stand_ins)
        self._simulator.fill(values, rows.y, [(point, np.arange(len(rows)))], rng)
        return self._valid(values)

    def _valid(self, values: np.ndarray) -> np.ndarray:
        for at, column in enumerate(self.layout.columns):
            if column.categorical and ((values[:, at] < 0) | (values[:, at] >= column.n_levels)).any():
                raise InputError(
                    f"The density draws values of column {column.name!r} beyond its {column.n_levels} levels. Size the "
                    f'distribution with dims="{column.name}_level", or declare every level in a pandas Categorical.'
                )
            if column.role == "context":
                values[:, at] = np.nan
        return values

    def _score(self, values: np.ndarray, draws: np.ndarray, labels: np.ndarray, *, average: bool) -> np.ndarray:
        self._declaration.cell_rules.check_values(values)
        scores = np.empty((1 if average else len(draws), len(values), len(labels)))
        for rows in track(blocks(len(values), BLOCK_ROWS), "Scoring", show=self._options.progress):
            try:
                scores[:, rows] = self._score_block(values[rows], draws, labels, average)
            except UndefinedRowError as error:
                raise UndefinedRowError(rows.start + error.position) from None
        return scores

    def _score_block(self, values: np.ndarray, draws: np.ndarray, labels: np.ndarray, average: bool) -> np.ndarray:
        """A missing categorical feature that others are conditioned on is summed over its levels."""
        rules, missing = self._declaration.cell_rules, np.isnan(values)
        n_levels = np.array([column.n_levels * (column.role == "feature") for column in self.layout.columns])
        summable = rules.needed_but_missing(missing) & (n_levels > 0)
        if not summable.any():
            rules.check_missing(missing)
            return self._scorer.log_density(values, draws, labels, average=average)
        if np.where(summable, n_levels, 1.0).prod(axis=1).max() > _MOST_COMBINATIONS:
            names = listed(np.array(self.layout.names)[summable.any(axis=0)])
            raise MissingCellError(f"Summing out {names} needs over {_MOST_COMBINATIONS:,} combinations. Fill some in.")
        at = int(summable.any(axis=0).argmax())
        scores = np.full((1 if average else len(draws), len(values), len(labels)), -np.inf)
        for level in range(n_levels[at]):
            rows = np.flatnonzero(summable[:, at] | (level == 0))
            tried = values[rows]
            tried[summable[rows, at], at] = level
            try:
                scores[:, rows] = np.logaddexp(scores[:, rows], self._score_block(tried, draws, labels, average))
            except UndefinedRowError as error:
                raise UndefinedRowError(int(rows[error.position])) from None
        return scores

    def point(self, draw: int) -> Point:
        return {name: draws[draw] for name, draws in self._draws.items()}

    def _spaced_points(self, most: int) -> np.ndarray:
        return self.spaced_draws(most) if self.n_draws else np.arange(self._n_points)

    @_built_once
    def _declaration(self) -> Declaration:
        return Declaration(self._density.function, self._rows)

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        posterior = self.trace["posterior"].to_dataset()
        return {name: posterior[name].values.reshape(-1, *shape) for name, shape in self._declaration.shapes.items()}

    @_built_once
    def _scorer(self) -> Scorer:
        declaration = self._declaration
        graph = declaration.one_label_graph(self.point(0)) or declaration.graph
        theta = np.hstack([self._draws[name].reshape(self._n_points, -1) for name in graph.parameters])
        return Scorer(graph, np.ascontiguousarray(theta, dtype=float), declaration.stand_ins)

    @_built_once
    def _simulator(self) -> RowSimulator:
        return RowSimulator(self._declaration.graph)

    @cached_property
    def _covariate_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Training rows to resample covariates from, and their shares of the weight.

        Their labels play no part: a covariate is no evidence by itself.
        """
        covariates = [column.role == "covariate" for column in self.layout.columns]
        complete = ~np.isnan(self._rows.values[:, covariates]).any(axis=1)
        usable = complete | ~complete.any()
        weights = weights_at(self._rows.weights, usable)
        shares = None if weights is None else weights / weights.sum()
        return filled(self._rows.values[usable], self._declaration.stand_ins), shares

    @_built_once
    def _simulated_typicality(self) -> SimulatedTypicality:
        # Any fixed score ranks rows validly, so a few hundred draws stand in for all of them.
        draws = self._spaced_points(_TYPICALITY_DRAWS)

        def score(values: np.ndarray, label: int) -> np.ndarray:
            return self._score(values, draws, np.array([label]), average=True)[0, :, 0]

        return SimulatedTypicality(self.simulate, score, self.layout, _TYPICALITY_ROWS)


def _differ(saved: np.ndarray, found: np.ndarray) -> bool:
    return saved.shape != found.shape or not np.allclose(saved, found, rtol=1e-8, atol=1e-8, equal_nan=True)


def _edited(density: DeclaredDensity, how: str) -> InputError:
    return InputError(
        f"The density {density!r} is not the one that this fit was sampled from: {how}. Pass the original function, "
        "or fit again."
    )
