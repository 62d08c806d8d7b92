"""A declared density for a policy: its draws, with made-up rows for its function to run on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ...data import Layout, Rows, has_one_label_each, hash_values
from ...errors import InputError
from ...notices import Notice, ignoring_warnings, notify, noting
from ...storage import State, from_state, state_of
from ...wording import listed
from ..base import Options, Posterior
from ..capabilities import LabelDraws, NotAsFitted, SumsOutLabels, lacks, needs_rows
from .adapters import AsWritten, LabelAsColumn, LabelObserved, with_label_column
from .column_summaries import ColumnSummary
from .declaration import Declaration, as_seen
from .label_model import LabelPosterior
from .posterior import DeclaredDensity, DeclaredPosterior
from .refusals import is_given_its_total
from .row_graph import Point
from .simulator import RowSimulator

#: The training rows on which the copy has to score as the fit does.
_COMPARED_ROWS = 64


@dataclass(frozen=True, eq=False)
class MadeUpRows:
    layout: Layout
    columns: list[ColumnSummary]
    label_counts: np.ndarray

    @cached_property
    def _y(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(np.arange(self.layout.n_labels).repeat(self.label_counts))

    def valid(self) -> Rows:
        return Rows(self.layout, np.column_stack([one.valid_cells(len(self._y)) for one in self.columns]), self._y)

    @cached_property
    def train(self) -> pd.DataFrame:
        rng = np.random.default_rng(1)
        cells = [one.matching_cells(len(self._y), rng) for one in self.columns]
        return self.layout.decode(np.column_stack(cells), self._y)

    def state(self) -> State:
        return {"columns": list(map(state_of, self.columns)), "label_counts": self.label_counts}


@dataclass(frozen=True, repr=False)
class _OnMadeUpRows:
    density: DeclaredDensity
    rows: MadeUpRows

    def function(self, x: Any, y: Any) -> None:
        with ignoring_warnings(RuntimeWarning):  # A prior may take a figure that made-up rows do not have.
            self.density.function(_WithMadeUpTrain(x, self.rows.train), y)

    def __repr__(self) -> str:
        return repr(self.density)


class _WithMadeUpTrain:
    def __init__(self, x: Any, train: pd.DataFrame) -> None:
        self._x, self._train = x, train

    @property
    def train(self) -> pd.DataFrame:
        """The tracer adds a row to see which variables grow with the table, so this must grow too."""
        return self._train.iloc[np.arange(len(self._x.train)) % len(self._train)].reset_index(drop=True)

    def __getitem__(self, key: Any) -> Any:
        return self._x[key]


class _RowlessPosterior(DeclaredPosterior):
    """Its priors may have been scaled by the made-up rows, so it answers no question about them."""

    _density: Any

    def state(self) -> State:
        return super().state() | {"made_up_rows": self._density.density.rows.state()}

    @cached_property
    def _covariate_rows(self) -> tuple[np.ndarray, None]:
        traced = self._declaration.traced
        if self.layout.named("covariate") or any(is_given_its_total(traced, rv) for rv in traced.observed):
            raise lacks("is a policy's, which keeps no covariates to simulate rows from.")
        return self._declaration.stand_ins[None], None

    @cached_property
    def _simulator(self) -> RowSimulator:
        if any(factor.flags for factor in self._declaration.graph.factors):
            raise lacks("is a policy's, which keeps no times of censoring to simulate rows from.")
        return super()._simulator

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        raise lacks("is a policy's, which keeps no rows to scale its priors by.")


class _RowlessSummedOut(_RowlessPosterior, SumsOutLabels):
    """Made-up rows have labels, so its model lacks the shares and the rates that were sampled beside the density."""

    _label_draws: LabelDraws

    def label_draws(self) -> LabelDraws:
        return self._label_draws

    def knowing(self, label_draws: LabelDraws) -> Self:
        self._label_draws = label_draws
        return self

    def state(self) -> State:
        return super().state() | {"label_draws": list(self._label_draws)}


def forgetful_copy(
    joint: DeclaredPosterior, adapter: DeclaredDensity, fitted: Declaration, options: Options
) -> DeclaredPosterior:
    """Under `observed=y`, this is the posterior whose last column is the label."""
    rows = as_seen(fitted.rows)
    assert isinstance(adapter, AsWritten | LabelAsColumn)
    observed = None
    if isinstance(adapter, LabelAsColumn):
        rows = Rows(adapter.layout, rows.values[:, :-1], rows.values[:, -1].astype(np.int64))
        observed = [at for at, column in enumerate(joint.layout.columns) if column.role == "feature"]
    subjects = [at for at in range(len(rows.layout.columns)) if _names_subjects(fitted, rows, at)]
    columns = [
        ColumnSummary.of(rows.values[:, at], has_levels=one.categorical or at in fitted.seen_levels)
        for at, one in enumerate(rows.layout.columns)
    ]
    made_up = MadeUpRows(_unnamed(rows.layout, subjects), columns, np.bincount(rows.y, minlength=rows.layout.n_labels))
    adapter, valid = _adapted(adapter.density, made_up, observed)
    try:
        declaration = Declaration(adapter.function, valid)
    except Exception as error:  # The user's function may raise anything.
        raise _reads_rows(adapter) from error
    if declaration.shapes != fitted.shapes or not _same_populations(fitted, declaration, joint.point(0)):
        raise _reads_rows(adapter)
    copy = _RowlessPosterior(adapter, valid, joint.trace, options, declaration)
    some = fitted.rows.values[fitted.probe_positions(_COMPARED_ROWS)]
    with noting(hold=Notice):
        if not np.allclose(copy.log_density(some), joint.log_density(some), rtol=1e-9, atol=1e-9):
            raise _reads_rows(adapter)
    parts = adapter, valid, _draws_to_keep(joint.trace, fitted, subjects), options, declaration
    if isinstance(joint, SumsOutLabels):
        return _RowlessSummedOut(*parts).knowing(joint.label_draws())
    return _RowlessPosterior(*parts)


def restored_without_rows(density: DeclaredDensity, state: State, layout: Layout, options: Options) -> Posterior:
    saved = state["made_up_rows"]
    made_up = MadeUpRows(layout, [from_state(ColumnSummary, one) for one in saved["columns"]], saved["label_counts"])
    adapter, valid = _adapted(density, made_up, state.get("observed"))
    try:
        if "label_draws" in state:
            return _RowlessSummedOut.restored(adapter, state, valid, options).knowing(LabelDraws(*state["label_draws"]))
        joint = _RowlessPosterior.restored(adapter, state, valid, options)
    except LabelObserved:
        raise InputError(f"The density {density!r} observes y, and the policy's did not. Pass the original.") from None
    return LabelPosterior(layout, joint, state["label_shares"]) if "label_shares" in state else joint


def _adapted(
    density: DeclaredDensity, made_up: MadeUpRows, observed: list[int] | None
) -> tuple[AsWritten | LabelAsColumn, Rows]:
    """`observed` is None unless the function observes the label."""
    own = _OnMadeUpRows(density, made_up)
    if observed is None:
        return AsWritten(own), made_up.valid()
    return LabelAsColumn(own, made_up.layout), with_label_column(made_up.valid(), observed)


def _reads_rows(density: DeclaredDensity) -> InputError:
    return needs_rows(
        f"{density!r} scores new rows by more of x.train than each column's mean, standard deviation and levels",
        "Write that figure into the function as a number",
    )


def _same_populations(fitted: Declaration, declaration: Declaration, point: Point) -> bool:
    """Other priors have done their work, but a new group's effects are drawn from theirs."""
    if not (effects := {effect.name for at in fitted.seen_levels for effect in fitted.groups.population(at).effects}):
        return True
    before, after = (own.signature(point, np.arange(1)) for own in (fitted, declaration))
    return all(np.allclose(before[name], after[name], rtol=1e-9, atol=1e-9) for name in effects)


def _names_subjects(declaration: Declaration, rows: Rows, at: int) -> bool:
    """Whether the column is the fit's groups, or has an effect for each level and one label in each."""
    column, fitted = rows.layout.columns[at], declaration.rows
    if (groups := fitted.design.groups) is not None:
        first = np.unique(groups, return_index=True)[1]
        if np.array_equal(hash_values(column.decode(fitted.values[first, at])), groups[first]):
            return True
    return has_one_label_each(rows.values[:, at], rows.y) and declaration.has_effects(at)


def _unnamed(layout: Layout, subjects: list[int]) -> Layout:
    """With levels that no row will hold, so that every subject is a new one."""
    columns = list(layout.columns)
    for at in subjects:
        if not columns[at].categorical:
            raise needs_rows(
                f"the density reads the subjects' numbers in {columns[at].name!r}",
                "Make that column a pandas Categorical",
            )
        levels = tuple(f"(unnamed {code})" for code in range(columns[at].n_levels))
        columns[at] = replace(columns[at], levels=levels, declared=True)
    return replace(layout, columns=tuple(columns))


def _draws_to_keep(trace: xr.DataTree, declaration: Declaration, subjects: list[int]) -> xr.DataTree:
    """The parameters, in which each subject's effects are replaced by the mean of all subjects'."""
    names = declaration.rows.layout.names
    drawn = trace["posterior"].to_dataset()[list(declaration.shapes)]
    drawn = drawn.drop_vars([f"{names[at]}_level" for at in subjects], errors="ignore")
    if modelled := [at for at in subjects if at in declaration.seen_levels]:
        populations = [declaration.groups.population(at) for at in modelled]
        for at, population in zip(modelled, populations, strict=True):
            if population.obstacle:
                why = f"the density cannot score a new subject in {names[at]!r}, because {population.obstacle}"
                raise needs_rows(why, "Draw the subjects' effects from one population")
            for effect in population.effects:
                own = drawn[effect.name]
                mean = own.values.mean(axis=2 + effect.axis, keepdims=True)
                drawn[effect.name] = own.copy(data=np.broadcast_to(mean, own.shape).astype(own.dtype))
        columns = tuple(names[at] for at in modelled)
        notify(NotAsFitted(f"The policy takes every subject in {listed(columns)} for a new one", columns=columns))
    statistics = {name: node.to_dataset() for name, node in trace.children.items() if name == "sample_stats"}
    return xr.DataTree.from_dict({"posterior": drawn} | statistics)
