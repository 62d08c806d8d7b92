"""The posterior of a declared density: NUTS draws, scored and simulated through the model's own graph."""

from functools import cached_property, partial
from typing import Protocol, Self

import numpy as np
import pymc as pm
import xarray as xr

from ...data import Rows, alike_rows
from ...errors import InputError, require_memory
from ...internals.pytensor import surely_same
from ...notices import ignoring_warnings
from ...numerics import blocks
from ...storage import State
from ...wording import listed
from ..base import Options
from ..capabilities import (
    HasIdentity,
    HasModel,
    KeepsCovariates,
    PoolsGroups,
    Sampled,
    Saveable,
    ScoresDraws,
    SharesEffects,
    SimulatesPrior,
    lacks,
)
from ..nuts import sample_nuts
from ..scaling import weights_at
from ..typicality import SimulatedTypicality, TypicalBySimulation
from .cell_rules import CellState
from .declaration import Declaration
from .likelihood import observable_as_written
from .predictive import Predictive, built_once
from .refusals import is_given_its_total
from .row_graph import BUILDING, MODE, Point
from .simulator import RowSimulator
from .summed_labels import RATES, SHARES
from .tracing import Function, filled

#: The rows on which a saved fit records the function's log densities, so as to notice an edit.
_SIGNATURE_ROWS = 32
#: Each draw used costs a call of an uncompiled graph, and each row ranked a pass over its draws. These are budgets.
_SIMULATION_DRAWS = 1000
_TYPICALITY_DRAWS = 250
_TYPICALITY_ROWS = 4000
#: About how many times longer a row takes if it has a latent variable to integrate out.
_INTEGRATION_COST = 8
#: The simulated rows that share one draw of the new groups' effects.
_ROWS_OF_NEW_GROUPS = 4


class DeclaredDensity(Protocol):
    @property
    def function(self) -> Function: ...


class DeclaredPosterior(
    TypicalBySimulation,
    ScoresDraws,
    SharesEffects,
    PoolsGroups,
    KeepsCovariates,
    SimulatesPrior,
    HasModel,
    Sampled,
    Saveable,
    HasIdentity,
):
    trace: xr.DataTree

    def __init__(
        self,
        density: DeclaredDensity,
        rows: Rows,
        trace: xr.DataTree,
        options: Options,
        declaration: Declaration | None = None,
    ) -> None:
        """`declaration` is that of this density on these rows, if the caller has it already."""
        self._density, self._rows, self._options = density, rows, options
        if declaration is not None:
            vars(self)["_declaration"] = declaration
        self.layout, self.trace = rows.layout, _without_row_values(trace, self._declaration)
        chains, draws = (trace["posterior"].sizes[dim] for dim in ("chain", "draw"))
        self.draw_shape = (chains, draws) if options.estimate == "posterior" else None
        #: The values of θ that are averaged over. A point estimate has one, though it has no draws.
        self._n_points = chains * draws
        # About 15 ns for each cell, label and draw.
        cost = self._n_points * self.layout.n_labels**2 * (len(self.layout.columns) + 1)
        slower = _INTEGRATION_COST if self._declaration.graph.latents else 1
        self.affordable_rows = int(np.clip(5e8 / cost, 4000, 200_000)) // slower

    @classmethod
    def sampled(cls, density: DeclaredDensity, declaration: Declaration, options: Options) -> Self:
        declaration.check_training_rows()
        size = sum(int(np.prod(shape)) for shape in declaration.shapes.values())
        require_memory(3 * size * options.chains * options.draws, "The draws", "Use fewer parameters or draws.")
        point = declaration.trial_point()
        declaration.check_rows_independent(point)
        try:
            trace = sample_nuts(declaration.sampling_model(point), options)
        except InputError as error:
            raise InputError(declaration.impossible_training_rows(point) or str(error)) from error
        return cls(density, declaration.rows, trace, options, declaration)

    @classmethod
    def restored(cls, density: DeclaredDensity, state: State, rows: Rows, options: Options) -> Self:
        saved, drawn = state["signature"], state["trace"]["posterior"]
        try:
            declaration = Declaration(density.function, rows)
        except (InputError, KeyError) as error:
            raise _edited(density, f"it does not run on the saved columns ({error})") from error
        posterior = cls(density, rows, state["trace"], options, declaration)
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

    def require_unedited(self) -> None:
        with BUILDING:
            models = self._declaration.traced.model, self._declaration.retrace().model
            if not surely_same(*([*model.basic_RVs, *model.potentials] for model in models)):
                self.restored(self._density, self.state(), self._rows, self._options)

    def identity(self) -> State:
        return {"trace": self.trace}

    def model(self) -> pm.Model:
        if observable_as_written(self._rows) and not self._declaration.sums_out_labels:
            return self._declaration.retrace().model
        return self._declaration.sampling_model(self.point(0))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self._predictive.log_density(values, np.arange(self._n_points), average=True)[0]

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return self._predictive.log_density(values, draws, average=False)

    def pools(self, column: int) -> bool:
        with BUILDING:
            return self._declaration.pools(column)

    def check_subjects(self, values: np.ndarray, subjects: np.ndarray, groups: str | None) -> None:
        self._predictive.check_subjects(values, subjects, groups)

    def log_density_joined(self, values: np.ndarray, subjects: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        used = np.arange(self._n_points) if draws is None else draws
        return self._predictive.joined(values, subjects, used, average=draws is None)

    def typicality(self, values: np.ndarray) -> np.ndarray:
        """A row of a new group is ranked among rows of new groups, which spread more widely than known ones."""
        states, result = self._predictive.states(values), np.empty((len(values), self.layout.n_labels))
        present = np.where(np.isin(states, (CellState.PRESENT, CellState.NEW)), np.nan_to_num(values), np.nan)
        for rows in alike_rows(states == CellState.NEW) if len(values) else ():
            new = frozenset(np.flatnonzero(states[rows[0]] == CellState.NEW).tolist())
            result[rows] = self._typicality_among(new)(present[rows])
        return result

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        return self._simulate(frozenset(), y, rng, draw)

    def _simulate(
        self, new: frozenset[int], y: np.ndarray, rng: np.random.Generator, draw: int | None = None
    ) -> np.ndarray:
        values, shares = self._covariate_rows
        values = values[rng.choice(len(values), len(y), p=shares)]
        draws = rng.choice(self._spaced_points(_SIMULATION_DRAWS), len(y)) if draw is None else np.full(len(y), draw)
        # Rows that shared a new group would not be independent.
        size = _ROWS_OF_NEW_GROUPS if new else max(len(y), 1)
        groups = [
            (self._simulator.with_new_groups(self.point(draws[rows[0]]), new, rng), rows[part])
            for rows in (alike_rows(draws.astype(">i8")[:, None]) if len(y) else ())
            for part in blocks(len(rows), size)
        ]
        self._simulator.fill(values, y, groups, rng)
        return self._valid(values)

    def replicate(self, rows: Rows, rng: np.random.Generator, draw: int) -> np.ndarray:
        return self._replicate(rows, self.point(draw), rng)

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        model = self._declaration.traced.model
        if model.potentials:
            raise lacks("has a Potential in its prior, which forward draws would ignore. Use a distribution.")
        with ignoring_warnings():
            drawn = pm.draw(self._declaration.traced.parameters, draws=n_draws, random_seed=rng, mode=MODE)
        prior = dict(zip(self._declaration.shapes, drawn, strict=True))
        values = [
            self._replicate(rows, {name: draws[at] for name, draws in prior.items()}, rng) for at in range(n_draws)
        ]
        posterior = self.trace["posterior"].to_dataset().drop_vars(["chain", "draw"])
        variables = {name: (posterior[name].dims, draws[None]) for name, draws in prior.items()}
        return xr.Dataset(variables, posterior.coords), np.stack(values)

    def _replicate(self, rows: Rows, point: Point, rng: np.random.Generator) -> np.ndarray:
        states = self._replicated_states(rows)
        values, new = (
            np.where(states == CellState.PRESENT, rows.values, self._declaration.stand_ins),
            states == CellState.NEW,
        )
        groups = [
            (self._simulator.with_new_groups(point, np.flatnonzero(new[own[0]]).tolist(), rng), own)
            for own in alike_rows(np.where(new, rows.values, -1.0))
        ]
        self._simulator.fill(values, rows.y, groups, rng)
        return self._valid(np.where(new, rows.values, values))

    def _replicated_states(self, rows: Rows) -> np.ndarray:
        """Rows are replicated once for each draw, so the latest are checked only once."""
        checked, states = self._checked_rows
        if checked is not rows:
            vars(self)["_checked_rows"] = checked, states = rows, self._predictive.states(rows.values)
        return states

    def _valid(self, values: np.ndarray) -> np.ndarray:
        for at, column in enumerate(self.layout.columns):
            if (
                column.role == "feature"
                and column.categorical
                and ((values[:, at] < 0) | (values[:, at] >= column.n_levels)).any()
            ):
                raise InputError(
                    f"The density draws values of column {column.name!r} beyond its {column.n_levels} levels. Size the "
                    f'distribution with dims="{column.name}_level", or declare every level in a pandas Categorical.'
                )
            if column.role == "context":
                values[:, at] = np.nan
        return values

    def point(self, draw: int) -> Point:
        return self._predictive.point(draw)

    def _spaced_points(self, most: int) -> np.ndarray:
        return self.spaced_draws(most) if self.n_draws else np.arange(self._n_points)

    @built_once
    def _declaration(self) -> Declaration:
        return Declaration(self._density.function, self._rows)

    @built_once
    def _predictive(self) -> Predictive:
        posterior, shapes = self.trace["posterior"].to_dataset(), self._declaration.shapes
        draws = {name: posterior[name].values.reshape(-1, *shape) for name, shape in shapes.items()}
        return Predictive(self._declaration, draws, progress=self._options.progress)

    @built_once
    def _simulator(self) -> RowSimulator:
        return RowSimulator(self._declaration)

    @cached_property
    def _covariate_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Training rows to resample covariates and totals from, and their shares of the weight.

        Their labels play no part: a covariate is no evidence by itself.
        """
        traced = self._declaration.traced
        given = [at for at, column in enumerate(self.layout.columns) if column.role == "covariate"]
        given += [at for rv, own in traced.observed.items() if is_given_its_total(traced, rv) for at in own.columns]
        complete = ~np.isnan(self._rows.values[:, given]).any(axis=1)
        usable = complete | ~complete.any()
        weights = weights_at(self._rows.weights, usable)
        shares = None if weights is None else weights / weights.sum()
        return filled(self._rows.values[usable], self._declaration.stand_ins), shares

    @cached_property
    def _typicalities(self) -> dict[frozenset[int], SimulatedTypicality]:
        return {}

    @cached_property
    def _checked_rows(self) -> tuple[Rows | None, np.ndarray]:
        return None, np.empty(0)

    def _typicality_among(self, new: frozenset[int]) -> SimulatedTypicality:
        # Any fixed score ranks rows validly, so a few hundred draws stand in for all of them.
        draws = self._spaced_points(_TYPICALITY_DRAWS // (2 if new or self._declaration.graph.latents else 1))

        def score(values: np.ndarray, label: int) -> np.ndarray:
            return self._predictive.rank(values, new, draws, label)

        with BUILDING:
            if new not in self._typicalities:
                simulate = partial(self._simulate, new)
                self._typicalities[new] = SimulatedTypicality(simulate, score, self.layout, _TYPICALITY_ROWS)
        return self._typicalities[new]


def _without_row_values(trace: xr.DataTree, declaration: Declaration) -> xr.DataTree:
    """A new row has no use for the training rows' own unknowns, and they would swamp the saved file."""
    traced, posterior = declaration.traced, trace["posterior"].to_dataset()
    kept = {*declaration.shapes, *(one.name for one in traced.model.deterministics if not traced.touches_rows(one))}
    kept |= {SHARES, RATES} if declaration.sums_out_labels else set()
    if kept >= set(posterior.data_vars):
        return trace
    groups = {name: node.to_dataset() for name, node in trace.children.items()}
    return xr.DataTree.from_dict(
        groups | {"posterior": posterior[[name for name in posterior.data_vars if name in kept]]}
    )


def _differ(saved: np.ndarray, found: np.ndarray) -> bool:
    return saved.shape != found.shape or not np.allclose(saved, found, rtol=1e-8, atol=1e-8, equal_nan=True)


def _edited(density: DeclaredDensity, how: str) -> InputError:
    return InputError(
        f"The density {density!r} is not the one that this fit was sampled from: {how}. Pass the original function, "
        "or fit again."
    )
