"""The density of new rows under a set of draws: it checks their cells, and integrates out what each does not have."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...data import alike_rows
from ...errors import UndefinedRowError, UnsupportedError
from ...notices import Notice, notify
from ...numerics import BLOCK_NUMBERS, blocks, log_mean_exp
from ...progress import track
from ...wording import listed
from .cell_rules import CellState
from .declaration import Declaration
from .factorising import TooManyUnknownsError
from .groups import UnnamedGroups, UnpooledLevels
from .integrator import Integrator, RoughIntegrals
from .quadrature import ACCURACY
from .row_graph import BUILDING, Point
from .scorer import BLOCK_ROWS, Scorer

#: The draws on which each row's quadrature is checked against a dense rule.
_PILOT_DRAWS = 4
#: The rows that are integrated between two steps of the progress bar.
_INTEGRATED_ROWS = 128


class built_once[T](cached_property[T]):
    """Threads that ask at the same time, as Dask's do, wait for one build. Graphs are not safe to build in parallel."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with BUILDING:
            return super().__get__(instance, owner)


@dataclass(frozen=True)
class SubjectsWithoutEffects(Notice):
    def message(self) -> str:
        return (
            f"The density has effects for {listed(self.columns)}, but none for the subjects that per= joins. So a "
            "subject's rows count as independent evidence given those effects, which overstates it if they are alike. "
            "Give each subject an effect."
        )


class Predictive:
    def __init__(self, declaration: Declaration, draws: dict[str, np.ndarray], *, progress: bool) -> None:
        """`draws` holds each parameter over (draw, ...)."""
        self._declaration, self._draws, self._progress = declaration, draws, progress
        self._layout, self._n_draws = declaration.rows.layout, len(next(iter(draws.values())))

    def point(self, draw: int) -> Point:
        return {name: draws[draw] for name, draws in self._draws.items()}

    def log_density(self, values: np.ndarray, draws: np.ndarray, *, average: bool) -> np.ndarray:
        """As (draw, row, label), or with `average` the log of the mean as (1, row, label)."""
        states, labels = self.states(values), np.arange(self._layout.n_labels)
        scores, errors = self._score(values, states, draws, labels, average, checked=True)
        _notify_if_rough(errors)
        if average:
            self._notify_of_groups(values, states)
        return scores

    def rank(self, values: np.ndarray, new: frozenset[int], draws: np.ndarray, label: int) -> np.ndarray:
        """Each row's mean density under one label, to rank it by, with the columns in `new` naming new groups."""
        flagged = np.tile(np.isin(np.arange(values.shape[1]), list(new)), (len(values), 1))
        states = self._declaration.cell_rules.states(np.isnan(values), flagged)
        with BUILDING:  # A simulated cell may compute an index too.
            self._declaration.index_bounds.check(self.point(0), self._cells(values, states))
        return self._score(values, states, draws, np.array([label]), True, checked=False)[0][0, :, 0]

    def states(self, values: np.ndarray) -> np.ndarray:
        """The `CellState` of each cell. It raises for a row that cannot be scored."""
        declaration, missing = self._declaration, np.isnan(values)
        declaration.cell_rules.check_values(values)
        unseen = {at: ~np.isin(values[:, at], seen) for at, seen in declaration.seen_levels.items()}
        new, foreign = np.zeros(values.shape, dtype=bool), values >= self._n_levels
        with BUILDING:
            if foreign.any() or any(rows.any() for rows in unseen.values()):
                needed = declaration.cell_rules.needed(missing)
                for at, rows in unseen.items():
                    if (rows := rows & needed[:, at]).any():
                        new[rows, at] = self._are_new(at, values[rows, at])
                for at in np.flatnonzero((foreign & needed & ~new).any(axis=0)).tolist():
                    why = declaration.groups.population(at).obstacle if at in unseen else None
                    raise declaration.groups.refusal([at], why or "no parameter has a value for each level")
            states = declaration.cell_rules.states(missing | foreign, new)
            if declaration.index_bounds.columns:
                declaration.index_bounds.check(self.point(0), self._cells(values, states))
        return states

    def _are_new(self, column: int, codes: np.ndarray) -> np.ndarray:
        """Which of these cells, none of which training had, are taken for new groups."""
        population = self._declaration.groups.population(column)
        if population.obstacle:
            return np.zeros(len(codes), dtype=bool)
        effect = population.effects[0]
        drawn = (codes >= 0) & (codes < self._declaration.shapes[effect.name][effect.axis])
        # A gap, or a number past the array's end, may well be a known level, unless the levels are a population.
        beyond = ~drawn & ~(codes < 0) & (population.learned | (codes >= self._n_levels[column]))
        try:
            self._declaration.check_limits(self.point(0), frozenset([column]))
        except TooManyUnknownsError:
            return beyond  # A level that was only declared has draws from its prior, which will do.
        return drawn | beyond

    def check_subjects(self, values: np.ndarray, subjects: np.ndarray, groups: str | None) -> None:
        declaration, names = self._declaration, self._layout.names
        with BUILDING:
            columns = [at for at in declaration.seen_levels if declaration.groups.population(at).effects]
        if not columns or groups not in (None, *(names[at] for at in columns)):
            name = groups or "subject"
            raise UnsupportedError(
                "This fit's density cannot join the rows of a subject, because it does not say what they share. Give "
                f'each subject an effect:\n    u = pm.Normal("u", 0, tau, dims="{name}_level")\n'
                f'    pm.Normal("a", mu[y] + u[x["{name}"]], sigma, observed=x["a"])'
            )
        if not any(np.array_equal(pd.factorize(values[:, at])[0], subjects) for at in columns):
            notify(SubjectsWithoutEffects(columns=tuple(names[at] for at in columns)))

    def joined(self, values: np.ndarray, subjects: np.ndarray, draws: np.ndarray, *, average: bool) -> np.ndarray:
        """As `log_density`, over subjects. Their rows share θ, and the effects of any new group that they have."""
        states, labels = self.states(values), np.arange(self._layout.n_labels)
        n_subjects = subjects.max() + 1
        scores, errors = np.empty((1 if average else len(draws), n_subjects, len(labels))), np.zeros(n_subjects)
        batches = np.bincount(subjects).cumsum()[subjects] // _INTEGRATED_ROWS
        for rows in track(alike_rows(batches[:, None]), "Joining rows", show=self._progress):
            own, owners = np.unique(subjects[rows], return_inverse=True)
            total, error = self._joined(values[rows], states[rows], owners, draws, labels)
            scores[:, own] = log_mean_exp(total) if average else total
            errors[own] = _mean_error(total, error).max(axis=1)
        _notify_if_rough(errors)
        if average:
            self._notify_of_groups(values, states)
        return scores

    def _joined(
        self, values: np.ndarray, states: np.ndarray, subjects: np.ndarray, draws: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log densities over (draw, subject, label), and their errors."""
        total, error = np.zeros((2, len(draws), subjects.max() + 1, len(labels)))
        sharing = (states == CellState.NEW).any(axis=1)
        apart = np.flatnonzero(~sharing)
        for rows in (apart[part] for part in blocks(len(apart), BLOCK_NUMBERS // (len(draws) * len(labels)))):
            found, rough = self._score(values[rows], states[rows], draws, labels, False, checked=True)
            np.add.at(total.swapaxes(0, 1), subjects[rows], found.swapaxes(0, 1))
            error += np.bincount(subjects[rows], rough, error.shape[1])[:, None]
        if sharing.any():
            values, states = values[sharing], states[sharing]
            own, owners = np.unique(subjects[sharing], return_inverse=True)
            for label in labels:
                found, rough = self._integrator.joined(
                    self._cells(values, states), states, values, owners, draws, label
                )
                total[:, own, label] += found
                error[:, own, label] += rough
        return total, error

    def _score(
        self,
        values: np.ndarray,
        states: np.ndarray,
        draws: np.ndarray,
        labels: np.ndarray,
        average: bool,
        *,
        checked: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and each row's error."""
        scores, errors = np.empty((1 if average else len(draws), len(values), len(labels))), np.zeros(len(values))
        integrated = (states > CellState.PRESENT).any(axis=1) | bool(self._declaration.graph.latents)
        tasks = [
            (rows[part], kind)
            for kind, size in ((False, BLOCK_ROWS), (True, _INTEGRATED_ROWS))
            for rows in [np.flatnonzero(integrated == kind)]
            for part in blocks(len(rows), size)
        ]
        for rows, kind in track(tasks, "Scoring", show=self._progress):
            try:
                if kind:
                    found, errors[rows] = self._integrate(values[rows], states[rows], draws, labels, checked)
                    scores[:, rows] = log_mean_exp(found) if average else found
                else:
                    present = np.where(states[rows] == CellState.PRESENT, values[rows], np.nan)
                    scores[:, rows] = self._scorer.log_density(present, draws, labels, average=average)
            except UndefinedRowError as error:
                error.position = int(rows[error.position])
                raise
        return scores, errors

    def _integrate(
        self, values: np.ndarray, states: np.ndarray, draws: np.ndarray, labels: np.ndarray, checked: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells(values, states)
        found = [self._integrator.log_density(cells, states, draws, label, checked=checked) for label in labels]
        scores, errors = np.stack(found, axis=3)
        if (undefined := np.isnan(scores).any(axis=(0, 2))).any():
            raise UndefinedRowError(int(undefined.argmax()))
        return scores, _mean_error(scores, errors).max(axis=1)

    def _cells(self, values: np.ndarray, states: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.where(states == CellState.PRESENT, values, self._declaration.stand_ins))

    def _notify_of_groups(self, values: np.ndarray, states: np.ndarray) -> None:
        for at in np.flatnonzero((new := states == CellState.NEW).any(axis=0)).tolist():
            codes, name = values[new[:, at], at], self._layout.names[at]
            if count := int(np.isnan(codes).sum()):
                notify(UnnamedGroups(count, columns=(name,)))
            foreign = int((codes >= self._n_levels[at]).sum())
            if foreign and not self._declaration.groups.population(at).learned:
                notify(UnpooledLevels(foreign, columns=(name,)))

    @cached_property
    def _n_levels(self) -> np.ndarray:
        """A code from here on is a level that the layout does not have."""
        return np.array([column.n_levels if column.categorical else np.inf for column in self._layout.columns])

    @cached_property
    def _theta(self) -> np.ndarray:
        parts = [self._draws[name].reshape(self._n_draws, -1) for name in self._declaration.graph.parameters]
        return np.ascontiguousarray(np.hstack(parts), dtype=float)

    @built_once
    def _scorer(self) -> Scorer:
        declaration = self._declaration
        graph = declaration.one_label_graph(self.point(0)) or declaration.graph
        return Scorer(graph, self._theta, declaration.stand_ins)

    @built_once
    def _integrator(self) -> Integrator:
        pilots = np.unique(np.linspace(0, self._n_draws, _PILOT_DRAWS, endpoint=False).astype(np.int64))
        return Integrator(self._declaration, self._theta, {int(draw): self.point(draw) for draw in pilots})


def _mean_error(scores: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The error in the log of the mean over the draws, in which each counts by its density."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((np.exp(scores - log_mean_exp(scores)) * errors).mean(axis=0))


def _notify_if_rough(errors: np.ndarray) -> None:
    if (rough := errors > ACCURACY).any():
        notify(RoughIntegrals(int(rough.sum()), float(errors.max())))
