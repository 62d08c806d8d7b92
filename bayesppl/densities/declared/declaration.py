"""A user's function on its training rows: checked, turned into graphs, and made ready for NUTS."""

import contextlib
from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data import Rows
from ...errors import InputError, MissingCellError
from ...internals.pymc import forget
from ...internals.pytensor import Variable, ancestors, index_arrays, is_shift
from ...notices import ignoring_warnings
from ...wording import listed
from . import refusals
from .row_graph import (
    ObservedFactor,
    Point,
    RowGraph,
    frozen_constants,
    has_marginals,
    logp_or_nan,
    plain_function,
    substitute,
)
from .tracing import Function, TracedModel, filled, integer_columns, trace, typical_cells

#: To catch a function that works across rows, a few probe rows are scored singly and among `_MANY_ROWS` others.
_PROBE_ROWS = 8
_MANY_ROWS = 5000
#: Each label's own copy of the graph adds compile time.
_MOST_LABELS_APART = 12
#: From this many rows on, the quicker gradient of a graph for each label repays compiling it.
_ROWS_WORTH_SPLITTING = 5000
#: A budget of time and memory: the rows that frequencies may add to the table that the function is shown.
_MOST_REPEATS = 100_000


class CellRules:
    """Checks cells before a declared density sees them: PyMC would truncate, wrap round or return garbage."""

    def __init__(self, graph: RowGraph, rows: Rows) -> None:
        self._factors, self._columns = graph.factors, rows.layout.columns
        numeric = {at for at, column in enumerate(self._columns) if not column.categorical}
        self._ranges = {
            at: (np.nanmin(rows.values[:, at]), np.nanmax(rows.values[:, at])) for at in _index_columns(graph) & numeric
        }
        whole = {at for factor in graph.factors if factor.whole for at in factor.source.columns}
        whole |= {at for source in graph.cells if source.dtype == "int64" for at in source.columns}
        self._whole = sorted(whole & numeric)

    def check_values(self, values: np.ndarray) -> None:
        for at in self._whole:
            cells = values[:, at]
            if (bad := (np.abs(cells - np.round(cells)) > 0) | (np.abs(cells) > 2**53)).any():
                raise InputError(
                    f"The density takes column {self._columns[at].name!r} as whole numbers, but it holds "
                    f"{listed(cells[bad], 3)}. Correct those cells, or use a continuous distribution."
                )
        for at, (lowest, highest) in self._ranges.items():
            cells = values[:, at]
            if (bad := (cells < max(lowest, 0)) | (cells > highest)).any():
                raise InputError(
                    f"The density indexes with column {self._columns[at].name!r}, which holds {listed(cells[bad], 3)}, "
                    f"outside {max(lowest, 0):g} to {highest:g}. Declare every level in a pandas Categorical."
                )

    def needed_but_missing(self, missing: np.ndarray) -> np.ndarray:
        """The missing cells that a present cell of the same row is conditioned on."""
        needed = np.zeros(missing.shape, dtype=bool)
        for factor in self._factors:
            needed[:, list(factor.parents)] |= ~missing[:, list(factor.source.columns)].all(axis=1, keepdims=True)
        return needed & missing

    def check_missing(self, missing: np.ndarray) -> None:
        for at in np.flatnonzero((stuck := self.needed_but_missing(missing)).any(axis=0)):
            children = [factor.name for factor in self._factors if at in factor.parents]
            raise MissingCellError(
                f"Column {self._columns[at].name!r} is missing in {stuck[:, at].sum():,} rows where {listed(children)} "
                "is conditioned on it, so it cannot be integrated out. Fill it in, or leave those rows out."
            )
        for factor in self._factors:
            if (rows := factor.partly_missing(missing)).any() and not has_marginals(factor.rv):
                names = [self._columns[at].name for at in factor.source.columns if missing[rows, at].any()]
                raise MissingCellError(
                    f"Column {listed(names)} is missing in {rows.sum():,} rows where {factor.name!r} models it jointly "
                    "with others. Only MvNormal and MvStudentT can integrate out part of a row; fill the cells in, or "
                    "leave those rows out."
                )


def _index_columns(graph: RowGraph) -> set[int]:
    """The columns that serve as indices, as they are or shifted."""
    waiting = [index for step in ancestors([factor.rv for factor in graph.factors]) for index in index_arrays(step)]
    found = set()
    while waiting:
        found.add(variable := waiting.pop())
        if is_shift(variable):
            waiting += variable.owner.inputs
    return {at for source, cells in graph.cells.items() if cells in found for at in source.columns}


def as_seen(rows: Rows) -> Rows:
    """Each row as often as it was seen, so that the summaries that scale a prior are those of the expanded table.

    Frequencies are rounded, and large ones scaled down together. Every row stays, so no label or level is lost.
    """
    if (frequencies := rows.design.frequencies) is None:
        return rows
    scale = min(1.0, (len(rows) + _MOST_REPEATS) / frequencies.sum())
    positions = np.arange(len(rows)).repeat(np.maximum(np.round(frequencies * scale), 1).astype(np.int64))
    return Rows(rows.layout, rows.values[positions], rows.y[positions])


def observable_as_written(rows: Rows) -> bool:
    """Whether the function's own observed variables give the likelihood: no cell is missing and no row is weighted."""
    once_each = rows.design.frequencies is None and (rows.weights is None or (rows.weights == 1).all())
    return bool(once_each and not np.isnan(rows.values).any())


class Declaration:
    def __init__(self, function: Function, rows: Rows) -> None:
        """Raises `InputError` for a function whose structure cannot give right probabilities."""
        self.function, self.rows = function, rows
        self._shown = as_seen(rows)
        self._integers = integer_columns(function, rows)
        self.traced = self.retrace()
        longer = self._shown.take(np.append(np.arange(len(self._shown)), 0))
        refusals.check_structure(self.traced, trace(function, longer, self._integers))
        shapes = self.traced.model.eval_rv_shapes()
        self.shapes = {rv.name: tuple(map(int, shapes[rv.name])) for rv in self.traced.model.free_RVs}
        self.graph = RowGraph(self.traced, self.shapes)
        self.stand_ins = typical_cells(rows.values)

    def retrace(self, *, one_label: bool = False) -> TracedModel:
        return trace(self.function, self._shown, self._integers, one_label=one_label)

    @cached_property
    def cell_rules(self) -> CellRules:
        return CellRules(self.graph, self.rows)

    def check_training_rows(self) -> None:
        refusals.check_training_cells(self.traced, self.rows)
        self.cell_rules.check_values(self.rows.values)
        self.cell_rules.check_missing(np.isnan(self.rows.values))

    def check_rows_independent(self, point: Point) -> None:
        """Refuse a function under which a few rows score differently together and singly."""
        probes, many = self._probes, self.rows.take(slice(_MANY_ROWS))
        many = replace(many, values=filled(many.values, self.stand_ins))
        try:
            # Among many rows too: a sum over a few may not reach a threshold that the whole table does.
            batches = [
                self.graph.evaluate(point, batch.y, batch.values) for batch in (probes, probes.followed_by(many))
            ]
            singly = [self.graph.evaluate(point, probes.y[[at]], probes.values[[at]]) for at in range(len(probes))]
        except (ValueError, AssertionError, IndexError) as error:
            if _fails(self.graph, point, replace(self._shown, values=filled(self._shown.values, self.stand_ins))):
                raise InputError(f"The density fails on its training rows: {str(error).splitlines()[0]}") from error
            raise refusals.across_rows("an observed variable", " (it needs the training length)") from error
        for at, factor in enumerate(self.graph.factors):
            alone = np.concatenate([terms[at] for terms in singly])
            # An invalid parameter in one row makes the whole batch NaN, which says nothing about this question.
            together = [terms[at][: len(probes)] for terms in batches if not np.isnan(terms[at]).any()]
            if len(alone) != len(probes) or not all(_same(alone, found) for found in together):
                raise refusals.across_rows(repr(factor.name))

    def one_label_graph(self, point: Point) -> RowGraph | None:
        """The graph for a `y` of length 1, which shares work between rows; None if the function does not broadcast."""
        probes = self._probes
        # Whatever goes wrong in the user's function here, the full-length graph is still right.
        with contextlib.suppress(Exception):
            graph = RowGraph(self.retrace(one_label=True), self.shapes)
            for label in np.unique(probes.y):
                expected = self.graph.evaluate(point, np.full(len(probes), label), probes.values)
                found = graph.evaluate(point, label[None], probes.values)
                if not all(_same(*pair) for pair in zip(found, expected, strict=True)):
                    return None
            return graph
        return None

    def sampling_model(self, point: Point) -> pm.Model:
        return for_sampling(self.retrace(), self.graph, self.one_label_graph(point), self.rows)

    def trial_point(self) -> Point:
        """Valid parameters without the zeros and symmetries of PyMC's starting point, which would hide faults."""
        model, rng = self.traced.model, np.random.default_rng(0)
        with ignoring_warnings():  # PyTensor warns of a BLAS that only its C backend uses.
            start = model.initial_point(random_seed=0)
        constrain = plain_function(model.value_vars, model.replace_rvs_by_values(model.free_RVs))
        moved = [start[value.name] + rng.uniform(0.1, 0.5, start[value.name].shape) for value in model.value_vars]
        return dict(zip(self.shapes, constrain(*moved), strict=True))

    def impossible_training_rows(self, point: Point) -> str | None:
        """Name the training cells that have no density at this point."""
        rows, missing = self.rows, np.isnan(self.rows.values)
        terms = self.graph.evaluate(point, rows.y, filled(rows.values, self.stand_ins))
        for factor, logp in zip(self.graph.factors, terms, strict=True):
            bad = np.flatnonzero((np.isinf(logp) & factor.present(missing)).reshape(len(rows), -1).any(axis=1))
            if len(bad):
                names = listed(rows.layout.names[at] for at in factor.source.columns)
                return (
                    f"Column {names} is impossible under {factor.name!r} in {len(bad):,} training rows, such as "
                    f"{listed(rows.values[bad[0], list(factor.source.columns)])}. Correct those cells, or choose a "
                    "distribution that allows them."
                )
        return None

    def signature(self, point: Point, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Every variable's log density, priors included, at one point, on these training rows under each label."""
        model, n_labels = self.traced.model, self.rows.layout.n_labels
        values = np.repeat(filled(self.rows.values[positions], self.stand_ins), n_labels, axis=0)
        terms = self.graph.evaluate(point, np.tile(np.arange(n_labels), len(positions)), values)
        cuts = {rv: self.graph.parameters[rv.name] for rv in model.free_RVs}
        cuts |= frozen_constants(
            [*(parent for rv in model.free_RVs for parent in rv.owner.inputs), *model.potentials], {}
        )
        priors = [
            logp_or_nan(substitute(rv, {old: new for old, new in cuts.items() if old is not rv}), cuts[rv])
            for rv in model.free_RVs
        ]
        priors += [substitute(potential, cuts) for potential in model.potentials]
        prior_terms = plain_function(list(self.graph.parameters.values()), priors)(
            *(point[name] for name in self.shapes)
        )
        names = [
            *(factor.name for factor in self.graph.factors),
            *self.shapes,
            *(term.name for term in model.potentials),
        ]
        return {name: np.asarray(term, dtype=float) for name, term in zip(names, [*terms, *prior_terms], strict=True)}

    def probe_positions(self, spaced: int) -> np.ndarray:
        """Evenly spaced training rows, and the extremes of some columns."""
        values = filled(self.rows.values, self.stand_ins)[:, :spaced]
        evenly = np.linspace(0, len(values) - 1, spaced).astype(int)
        return np.unique([*evenly, *values.argmin(axis=0), *values.argmax(axis=0)])

    @cached_property
    def _probes(self) -> Rows:
        first_of_label = np.unique(self.rows.y, return_index=True)[1][:_PROBE_ROWS]
        probes = self.rows.take(np.union1d(self.probe_positions(_PROBE_ROWS), first_of_label))
        return replace(probes, values=filled(probes.values, self.stand_ins))


def _same(found: np.ndarray, expected: np.ndarray) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-10, atol=1e-10, equal_nan=True)


def _fails(graph: RowGraph, point: Point, rows: Rows) -> bool:
    try:
        graph.evaluate(point, rows.y, rows.values)
    except (ValueError, AssertionError, IndexError):
        return True
    return False


def for_sampling(traced: TracedModel, graph: RowGraph, one_label_graph: RowGraph | None, rows: Rows) -> pm.Model:
    """Take over `traced.model`, and return it ready to sample: each row's log likelihood counts by its weight.

    `chol[y]` costs rows × d³ in every gradient; summing the one-label graph over each label's rows costs labels × d³.
    """
    model, missing = traced.model, np.isnan(rows.values)
    for variable in [variable for variable in model.deterministics if traced.touches_rows(variable)]:
        forget(model, variable)  # A value per row and draw would swamp the trace.
    if rows.layout.n_labels > _MOST_LABELS_APART:
        one_label_graph = None
    apart = [
        one_label_graph is not None and (factor.joint or len(rows) >= _ROWS_WORTH_SPLITTING) for factor in graph.factors
    ]
    if observable_as_written(rows) and not any(apart):
        return model
    cells = filled(rows.values, typical_cells(rows.values))

    def summed(
        used: RowGraph, factor: ObservedFactor, chosen: np.ndarray, y: np.ndarray, marginal: bool = False
    ) -> Variable:
        present = ~missing[np.ix_(chosen, factor.source.columns)] if marginal else factor.present(missing[chosen])
        replacements = {parameter: model[name] for name, parameter in used.parameters.items()}
        replacements[used.y] = pt.constant(y)
        replacements |= {variable: pt.constant(source.take(cells[chosen])) for source, variable in used.cells.items()}
        logp = used.row_logp(factor, pt.constant(present), marginal=marginal)
        if rows.weights is not None:
            logp = logp * rows.weights[chosen]
        return substitute(logp.sum(), replacements)

    for at, factor in enumerate(graph.factors):
        partly = factor.partly_missing(missing)
        plain = ~partly & ~missing[:, list(factor.source.columns)].all(axis=1)
        parts = [summed(graph, factor, partly, rows.y[partly], marginal=True)] if partly.any() else []
        if apart[at]:
            assert one_label_graph is not None
            for label in np.unique(rows.y[plain]):
                parts.append(
                    summed(one_label_graph, one_label_graph.factors[at], plain & (rows.y == label), label[None])
                )
        elif plain.any():
            parts.append(summed(graph, factor, plain, rows.y[plain]))
        forget(model, model[factor.name])
        total = pt.sum(parts) if parts else pt.constant(0.0)
        # An invalid parameter is NaN in the row graph; to the sampler it is a point of no density.
        pm.Potential(factor.name, pt.switch(pt.isnan(total), -np.inf, total), model=model)
    return model
