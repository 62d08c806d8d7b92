"""A user's function on its training rows: checked, turned into graphs, and made ready for NUTS."""

import contextlib
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pymc as pm

from ...data import Design, Rows
from ...errors import IndexOutOfRangeError, InputError
from ...internals.pymc import forget
from ...internals.pytensor import Variable
from ...notices import ignoring_warnings, notify
from ...wording import listed
from ..latent_labels import powers_of
from . import refusals
from .cell_maps import BARE
from .cell_rules import CellRules, CellState
from .factorising import factorised, require_within_limits
from .groups import Groups
from .indexing import IndexBounds
from .latent_graph import LatentGraph
from .likelihood import (
    IntegratedLikelihood,
    RowTerms,
    forget_row_deterministics,
    observable_as_written,
    rewrite_factors,
)
from .row_graph import Point, RowGraph, logp_or_nan, plain_function
from .summed_labels import LabelSum, with_each_possible_label
from .tracing import Function, TracedModel, filled, trace, trace_with_integers, typical_cells

#: To catch a function that works across rows, a few probe rows are scored singly and among `_MANY_ROWS` others.
_PROBE_ROWS = 8
_MANY_ROWS = 5000
#: A budget of time and memory: the rows that frequencies may add to the table that the function is shown.
_MOST_REPEATS = 100_000
#: Up to so many times the rows, sampling the unknowns of each repeat is quicker than a grid for each weighted row.
_MOST_EXPANSION = 20


def as_seen(rows: Rows) -> Rows:
    """Each row as often as it was seen, so that the summaries that scale a prior are those of the expanded table.

    Frequencies are rounded, and large ones scaled down together. Every row stays, so no label or level is lost.
    """
    if (frequencies := rows.design.frequencies) is None:
        return rows
    scale = min(1.0, (len(rows) + _MOST_REPEATS) / frequencies.sum())
    positions = np.arange(len(rows)).repeat(np.maximum(np.round(frequencies * scale), 1).astype(np.int64))
    return replace(rows, design=Design(recording=rows.design.recording)).take(positions)


class Declaration:
    def __init__(self, function: Function, rows: Rows) -> None:
        """Raises `InputError` for a function whose structure cannot give right probabilities."""
        self.function, self.rows = function, rows
        self._shown = as_seen(rows)
        try:
            traced, self._integers = trace_with_integers(function, self._shown)
            longer = trace(function, self._shown.take(np.append(np.arange(len(self._shown)), 0)), self._integers)
        except (TypeError, ValueError, IndexError, NotImplementedError) as error:
            if isinstance(error, InputError):
                raise
            raise refusals.fails_on_symbols(error) from error
        except KeyError as error:
            if "_level" not in str(error):
                raise
            raise refusals.no_levels(error) from error
        self._all_shapes = traced.shapes
        self._row_axes = refusals.row_axes(traced, longer)
        self.traced = self.retrace() if self._row_axes else traced
        refusals.check_structure(self.traced)
        #: Those of the parameters, which a row's latent variables are not.
        self.shapes = {rv.name: self._all_shapes[rv.name] for rv in self.traced.parameters}
        self.graph = RowGraph(self.traced, self._all_shapes)
        self.stand_ins = typical_cells(rows.values)
        self._latent_graphs: dict[tuple[frozenset[int], bool], LatentGraph] = {}
        self._likelihood: IntegratedLikelihood | None = None

    def retrace(self, *, one_label: bool = False) -> TracedModel:
        return trace(self.function, self._shown, self._integers, self._row_axes, one_label=one_label)

    @cached_property
    def cell_rules(self) -> CellRules:
        return CellRules(self.graph, self.rows.layout)

    @cached_property
    def index_bounds(self) -> IndexBounds:
        return IndexBounds(self.graph, self.rows.layout)

    @cached_property
    def seen_levels(self) -> dict[int, np.ndarray]:
        """The covariates of whole numbers that an index is computed from, with the values that they had in training."""
        whole = {at for source in self.graph.cells if source.dtype == "int64" for at in source.columns}
        whole -= {at for factor in self.graph.factors for at in factor.source.columns}
        indexing = {at for columns in self.index_bounds.columns for at in columns}
        return {at: np.unique(self.rows.values[:, at]) for at in sorted(whole & indexing)}

    @cached_property
    def groups(self) -> Groups:
        return Groups(self.traced, self.graph, self._plain_graph, self._probes, self.trial_point())

    def pools(self, column: int) -> bool:
        """Whether it is a covariate whose levels have effects from a learned population, as sites may."""
        return self.has_effects(column) and self.groups.population(column).learned

    def has_effects(self, column: int) -> bool:
        """Whether it is a covariate for each of whose levels a parameter has a value."""
        factors = self.graph.factors
        given = {at for one in factors for at in one.parents} - {at for one in factors for at in one.source.columns}
        has_levels = self.rows.layout.columns[column].categorical or column in self.seen_levels
        return column in given and has_levels and bool(self.groups.population(column).effects)

    def latent_graph(self, new: frozenset[int], opened: bool) -> LatentGraph:
        """For rows that name new groups in these columns, and that may have `OPEN` cells."""
        if (new, opened) not in self._latent_graphs:
            effects, layout = self.groups.effects(new) if new else [], self.rows.layout
            columns, chosen = self.cell_rules.open_columns if opened else set(), None
            # A `y` of length 1 shares work between rows. Whatever goes wrong with it, the full length is still right.
            with contextlib.suppress(Exception):
                quick = LatentGraph(self.graph, layout, effects, columns, one_label=True)
                chosen = (
                    quick
                    if quick.matches(self._plain_graph, self.trial_point(), self._probes.values, effects)
                    else None
                )
            self._latent_graphs[new, opened] = chosen or LatentGraph(self.graph, layout, effects, columns)
        return self._latent_graphs[new, opened]

    def check_limits(self, point: Point, new: frozenset[int] = frozenset()) -> None:
        """Refuse a model in which a complete row, with new groups in these columns, has too many unknowns."""
        graph, probes = self.latent_graph(new, False) if new else self._plain_graph, self._probes
        state = np.full(len(self.stand_ins), CellState.PRESENT, np.int8)
        for label in np.unique(probes.y):
            for _, parts in factorised(graph, [point], np.full(len(probes), label), probes.values, state):
                for part in parts:
                    require_within_limits([graph.coordinates[at] for at in part.coordinates], self.rows.layout)

    def check_training_rows(self) -> None:
        refusals.check_training_cells(self.traced, self.rows)
        self._check_domains()
        self.cell_rules.check_values(self.rows.values)
        self.cell_rules.states(np.isnan(self.rows.values))
        if self.index_bounds.columns:
            try:
                self.index_bounds.check(self.trial_point(), filled(self.rows.values, self.stand_ins), self.rows.y)
            except IndexOutOfRangeError as error:
                raise InputError(error.about(f"training row number {error.position + 1}")) from None
            except (ValueError, AssertionError, IndexError):
                return  # `check_rows_independent` meets the same failure, and says what it means.

    def _check_domains(self) -> None:
        for factor in (factor for factor in self.graph.factors if factor.cell_map is not BARE):
            symbolic, cells = self.graph.cells[factor.source], factor.source.take(self.rows.values)
            (log_slopes,) = plain_function([symbolic], [factor.cell_map.log_slopes(symbolic)])(cells)
            outside = (np.isinf(log_slopes) & ~np.isnan(cells)).reshape(len(cells), -1)
            for at, rows in zip(factor.source.columns, outside.T, strict=True):
                if rows.any():
                    raise refusals.outside_domain(factor.name, self.rows.layout.names[at], self.rows.values[rows, at])

    def check_rows_independent(self, point: Point) -> None:
        """Refuse a function under which a few rows score differently together and singly."""
        probes, many = self._probes, self.rows.take(slice(_MANY_ROWS))
        many = replace(many, values=filled(many.values, self.stand_ins))
        try:
            # Among many rows too: a sum over a few may not reach a threshold that the whole table does.
            batches = [self._terms(point, batch.y, batch.values) for batch in (probes, probes.followed_by(many))]
            singly = [self._terms(point, probes.y[[at]], probes.values[[at]]) for at in range(len(probes))]
        except (ValueError, AssertionError, IndexError) as error:
            try:
                self._terms(point, self._shown.y, filled(self._shown.values, self.stand_ins))
            except (ValueError, AssertionError, IndexError):
                raise InputError(f"The density fails on its training rows: {str(error).splitlines()[0]}") from error
            raise refusals.across_rows("an observed variable", " (it needs the training length)") from error
        for name in singly[0]:
            alone = np.concatenate([terms[name] for terms in singly])
            # An invalid parameter in one row makes the whole batch NaN, which says nothing about this question.
            together = [terms[name][: len(probes)] for terms in batches if not np.isnan(terms[name]).any()]
            if len(alone) != len(probes) or not all(_same(alone, found) for found in together):
                raise refusals.across_rows(repr(name))
        if self.graph.latents:
            self.check_limits(point)

    def check_training_integrals(self, point: Point) -> None:
        """Warn if the grids in the latest `sampling_model` are too coarse at this point."""
        if self._likelihood is not None:
            notify(*self._likelihood.roughness(point))

    def one_label_graph(self, point: Point) -> RowGraph | None:
        """The graph for a `y` of length 1, which shares work between rows; None if the function does not broadcast."""
        probes = self._probes
        # Whatever goes wrong in the user's function here, the full-length graph is still right.
        with contextlib.suppress(Exception):
            graph = RowGraph(self.retrace(one_label=True), self._all_shapes)
            for label in np.unique(probes.y):
                expected = self.graph.evaluate(point, np.full(len(probes), label), probes.values)
                found = graph.evaluate(point, label[None], probes.values)
                if not all(_same(*pair) for pair in zip(found, expected, strict=True)):
                    return None
            return graph
        return None

    def sampling_model(self, point: Point, *, marginal: bool = False) -> pm.Model:
        """The model with the training rows' likelihood. Besides the parameters, it may hold the rows' own unknowns.

        With `marginal` it holds none. A point estimate needs that, since maximising over them too is no estimate.
        """
        if self.sums_out_labels:
            return self.summed_model(point)[0]
        return self._model_of(self.rows, point, marginal)

    @property
    def sums_out_labels(self) -> bool:
        return self.rows.design.recording is not None and self.rows.design.recording.latent

    def summed_model(self, point: Point) -> tuple[pm.Model, LabelSum]:
        """The model in which each row's true label is summed out. It holds no unknown of a row."""
        recording, terms = self.rows.design.recording, list[tuple[np.ndarray, Variable]]()
        assert recording is not None
        positions, each = with_each_possible_label(self.rows, recording)
        model, pairs = self._model_of(each, point, True, terms), positions * recording.n_labels + each.y
        return model, LabelSum.added_to(model, recording, powers_of(self.rows, recording), pairs, terms)

    def _model_of(self, rows: Rows, point: Point, marginal: bool, terms: RowTerms | None = None) -> pm.Model:
        traced, latents, for_one_label = self.retrace(), self.graph.latents, partial(self.one_label_graph, point)
        forget_row_deterministics(traced)
        states = self.cell_rules.states(np.isnan(rows.values))
        if not latents and not (states == CellState.OPEN).any():
            rewrite_factors(traced.model, self.graph, for_one_label, rows, np.zeros(len(rows), bool), terms)
            return traced.model
        if not marginal and self._repeats_are_exact:
            rows = self._shown
            states = self.cell_rules.states(np.isnan(rows.values))
        if not marginal and observable_as_written(rows) and all(rv.dtype.startswith("float") for rv in traced.latents):
            return traced.model
        self._likelihood = IntegratedLikelihood(
            traced, self.graph, rows, states, self.cell_rules.open_columns, point, marginal=marginal
        )
        if latents:
            for factor in self.graph.factors:
                forget(traced.model, traced.model[factor.name])
        else:
            rewrite_factors(traced.model, self.graph, for_one_label, rows, self._likelihood.rows, terms)
        self._likelihood.add_to(traced.model, terms)
        return traced.model

    def trial_point(self) -> Point:
        """Valid parameters without the zeros and symmetries of PyMC's starting point, which would hide faults."""
        return self._trial_point

    @cached_property
    def _trial_point(self) -> Point:
        model, rng = self.traced.model, np.random.default_rng(0)
        with ignoring_warnings():  # PyTensor warns of a BLAS that only its C backend uses.
            start = model.initial_point(random_seed=0)
        free = [model.rvs_to_values[rv] for rv in self.traced.parameters]
        constrain = plain_function(free, model.replace_rvs_by_values(self.traced.parameters))
        moved = [start[value.name] + rng.uniform(0.1, 0.5, start[value.name].shape) for value in free]
        return dict(zip(self.shapes, constrain(*moved), strict=True))

    def impossible_training_rows(self, point: Point) -> str | None:
        """Name the training cells that have no density at this point."""
        rows, missing = self.rows, np.isnan(self.rows.values)
        terms = self._terms(point, rows.y, filled(rows.values, self.stand_ins))
        for factor in self.graph.factors:
            logp, present = (part.reshape(len(rows), -1) for part in (terms[factor.name], factor.present(missing)))
            if len(bad := np.flatnonzero((np.isinf(logp) & present).any(axis=1))):
                names = listed(rows.layout.names[at] for at in factor.source.columns)
                return (
                    f"Column {names} is impossible under {factor.name!r} in {len(bad):,} training rows, such as "
                    f"{listed(rows.values[bad[0], list(factor.source.columns)])}. Correct those cells, or choose a "
                    "distribution that allows them."
                )
        return None

    def signature(self, point: Point, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Every variable's log density, priors included, at one point, on these training rows under each label."""
        graph, n_labels = self.graph, self.rows.layout.n_labels
        values = np.repeat(filled(self.rows.values[positions], self.stand_ins), n_labels, axis=0)
        terms = self._terms(point, np.tile(np.arange(n_labels), len(positions)), values)
        priors = {name: logp_or_nan(graph.prior(name), value) for name, value in graph.parameters.items()}
        priors |= {potential.name: graph.prior(potential.name) for potential in self.traced.model.potentials}
        found = plain_function(list(graph.parameters.values()), list(priors.values()))(
            *(point[name] for name in self.shapes)
        )
        terms |= dict(zip(priors, found, strict=True))
        return {name: np.asarray(term, dtype=float) for name, term in terms.items()}

    def _terms(self, point: Point, y: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable's log density of complete rows. Latent variables take values that each row itself decides."""
        if self.graph.latents:
            return self._plain_graph.evaluate(point, y, values, self._plain_graph.trial_coordinates(y, values))[0]
        names = [factor.name for factor in self.graph.factors]
        return dict(zip(names, self.graph.evaluate(point, y, values), strict=True))

    @cached_property
    def _plain_graph(self) -> LatentGraph:
        return LatentGraph(self.graph, self.rows.layout, marginal=False)

    @property
    def _repeats_are_exact(self) -> bool:
        """Whether the rows that the function is shown are just the weighted ones, and not too many."""
        weights, seen = self.rows.weights, self.rows.design.frequencies
        if weights is None or seen is None or len(self._shown) > _MOST_EXPANSION * len(self.rows):
            return False
        return bool(np.array_equal(weights, np.round(seen)) and len(self._shown) == seen.sum())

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
