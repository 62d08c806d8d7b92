"""The model that is sampled: the function's own where that will do, and otherwise with its likelihood rewritten."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data import Rows, alike_rows
from ...errors import InputError
from ...internals.pymc import forget
from ...internals.pytensor import Variable
from ...notices import ApproximationWarning, Notice
from ...wording import listed
from .cell_rules import CellState
from .factorising import Part, factorised, require_within_limits
from .latent_graph import LatentGraph
from .quadrature import ACCURACY, CONTINUOUS, INTEGERS
from .refusals import parent_columns
from .row_graph import ObservedFactor, Point, RowGraph, plain_function, substitute
from .tracing import TracedModel, filled, typical_cells, value_ancestors

#: Each label's own copy of the graph adds compile time.
_MOST_LABELS_APART = 12
#: From this many rows on, the quicker gradient of a graph for each label repays compiling it.
_ROWS_WORTH_SPLITTING = 5000
#: A fixed grid, in the prior's units. The trapezoid rule errs by 2 exp(−2π² (width / step)²), which is under 0.001
#: for a peak a tenth as wide as the prior.
_GRID_STEP, _GRID_REACH = 0.15, 7.0
#: A count is summed at least so far on each side of its typical value.
_LEAST_COUNT_REACH = 16

#: Parts of the log likelihood, each with the positions of the rows that it has a number for.
type RowTerms = list[tuple[np.ndarray, Variable]]


@dataclass(frozen=True)
class RoughLikelihood(Notice):
    count: int
    worst: float
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"In training, the unknowns of {self.count:,} rows were integrated out on a fixed grid that errs by up to "
            f"{self.worst:.2g} nats, so the parameters may be off. Use a distribution that includes the latent "
            "variable, such as pm.NegativeBinomial or pm.StudentT. A continuous one needs no grid in the posterior of "
            "rows without weights or groups."
        )


def observable_as_written(rows: Rows) -> bool:
    """Whether the function's own observed variables give the likelihood: no cell is missing and no row is weighted."""
    once_each = rows.design.frequencies is None and (rows.weights is None or (rows.weights == 1).all())
    return bool(once_each and not np.isnan(rows.values).any())


def forget_row_deterministics(traced: TracedModel) -> None:
    """A value per row and draw would swamp the trace."""
    for variable in [variable for variable in traced.model.deterministics if traced.touches_rows(variable)]:
        forget(traced.model, variable)


def add_potential(model: pm.Model, name: str, total: Variable) -> None:
    # An invalid parameter is NaN in the row graph; to the sampler it is a point of no density.
    pm.Potential(name, pt.switch(pt.isnan(total), -np.inf, total), model=model)


def rewrite_factors(
    model: pm.Model,
    graph: RowGraph,
    for_one_label: Callable[[], RowGraph | None],
    rows: Rows,
    left_out: np.ndarray,
    terms: RowTerms | None = None,
) -> None:
    """Let each row's log likelihood count by its weight, without its missing cells. `left_out` rows do not count.

    `chol[y]` costs rows × d³ in every gradient; summing the one-label graph over each label's rows costs labels × d³.
    If there are `terms`, they get each row's log likelihood, and the model does not.
    """
    missing = np.isnan(rows.values) | left_out[:, None]
    worth = [factor.joint or len(rows) >= _ROWS_WORTH_SPLITTING for factor in graph.factors]
    one_label_graph = for_one_label() if any(worth) and rows.layout.n_labels <= _MOST_LABELS_APART else None
    apart = [one_label_graph is not None and factor_is_worth for factor_is_worth in worth]
    if observable_as_written(rows) and not any(apart) and terms is None:
        return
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
        if terms is not None:
            terms.append((np.flatnonzero(chosen), substitute(logp, replacements)))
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
        if terms is None:
            add_potential(model, factor.name, pt.sum(parts) if parts else pt.constant(0.0))


class _Integrals(NamedTuple):
    """Some rows' parts that are alike: the same terms, summed over the same nodes."""

    rows: np.ndarray
    terms: Sequence[int]
    #: The coordinates that NUTS samples, and those that are summed over.
    sampled: Sequence[int]
    summed: Sequence[int]


class IntegratedLikelihood:
    """The likelihood of training rows that have unknowns of their own.

    Discrete ones are summed out, and NUTS samples continuous ones. But a weight is a power of a row's integral, and not
    of its integrand, so a weighted row's continuous unknown is summed over a grid. So is any in a point estimate.
    """

    def __init__(
        self,
        traced: TracedModel,
        graph: RowGraph,
        rows: Rows,
        states: np.ndarray,
        open_columns: set[int],
        point: Point,
        *,
        marginal: bool,
    ) -> None:
        """With `marginal`, nothing but the parameters is left to sample."""
        self._traced, self._rows, self._states = traced, rows, states
        self._weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        self._cells = filled(rows.values, typical_cells(rows.values))
        opened = open_columns if (states == CellState.OPEN).any() else set()
        partial = any(factor.partly_missing(states == CellState.ABSENT).any() for factor in graph.factors)
        self._as_declared = [] if marginal or (self._weights != 1).any() else _samplable(traced, states)
        self._given = {one.name: one.value.type() for one in graph.latents if one.name in self._as_declared}

        def build(given: dict[str, Variable]) -> LatentGraph:
            return LatentGraph(graph, rows.layout, (), opened, one_state=False, marginal=partial, given=given)

        self._whole, self._graph = build({}), build(self._given)
        #: The rows that it covers.
        self.rows = (states == CellState.OPEN).any(axis=1) | bool(graph.latents)
        self._integrals, chosen = [], np.flatnonzero(self.rows)
        gridded = (self._weights != 1) | marginal
        for some in alike_rows(np.column_stack([states, gridded])[chosen]):
            alike = chosen[some]
            for own, parts in factorised(self._whole, [point], rows.y[alike], self._cells[alike], states[alike[0]]):
                self._integrals += self._plan(alike[own], parts, gridded[alike[0]])

    def _plan(self, rows: np.ndarray, parts: list[Part], gridded: bool) -> list[_Integrals]:
        """What needs no sum is gathered in one node."""
        coordinates, plain, integrals = self._whole.coordinates, _Integrals(rows, [], [], []), []
        for part in parts:
            own = [at for at in part.coordinates if coordinates[at].name not in self._given]
            require_within_limits([coordinates[at] for at in own if coordinates[at].support], self._rows.layout)
            continuous = [at for at in own if coordinates[at].support == CONTINUOUS]
            if gridded and len(continuous) > 1:
                raise InputError(
                    f"A row has {len(continuous)} continuous unknowns that depend on each other, in "
                    f"{listed({coordinates[at].name: 0 for at in continuous})}. With fractional weights, with groups "
                    "or for a point estimate, training can integrate out only one. Fit the posterior of unweighted "
                    'rows, and give subjects an effect in place of groups=:\n    u = pm.Normal("u", 0, tau, '
                    'dims="subject_level")\n    pm.Normal("a", mu[y] + u[x["subject"]], sigma, observed=x["a"])'
                )
            # Beside a discrete unknown, a continuous one has a peak for each of its values, which would trap NUTS.
            sampled = [] if gridded or len(continuous) == 1 < len(own) else continuous
            if summed := [at for at in own if at not in sampled]:
                integrals.append(_Integrals(rows, part.terms, sampled, summed))
            else:
                plain = _Integrals(rows, [*plain.terms, *part.terms], [*plain.sampled, *sampled], [])
        return [*integrals, plain] if plain.terms else integrals

    def add_to(self, model: pm.Model, terms: RowTerms | None = None) -> None:
        """`model` is a fresh trace, whose observed variables no longer count these rows. `terms` take its place."""
        for name in self._traced.row_axes.keys() - self._given.keys():
            forget(model, model[name])
        count = sum(len(one.rows) * len(one.sampled) for one in self._integrals)
        with model:
            sampled = pm.Flat("row_unknowns", shape=count) if count else pt.zeros(0)
        logps = self._log_integrals(self._graph, self._integrals, sampled, 1, lambda name: model[name])
        positions = np.concatenate([one.rows for one in self._integrals])
        if terms is None:
            add_potential(model, "rows_with_unknowns", (logps * self._weights[positions]).sum())
        else:
            terms.append((positions, logps))

    def roughness(self, point: Point) -> list[RoughLikelihood]:
        """The notice that finer and wider grids give other integrals at this point, if they do."""
        supports = [one.support for one in self._whole.coordinates]
        inexact = [one for one in self._integrals if any(supports[at] <= 0 for at in one.summed)]
        if not inexact:
            return []
        graph, sampled = self._whole, pt.zeros(sum(len(one.rows) * len(one.sampled) for one in inexact))
        both = [self._log_integrals(graph, inexact, sampled, fineness, graph.parameters.get) for fineness in (1, 2)]
        coarse, fine = plain_function(list(graph.parameters.values()), both)(
            *(point[name] for name in graph.parameters)
        )
        errors = np.abs(coarse - fine)
        rough = np.unique(np.concatenate([one.rows for one in inexact])[errors > ACCURACY])
        return [RoughLikelihood(len(rough), float(np.nanmax(errors)))] if len(rough) else []

    def _log_integrals(
        self,
        graph: LatentGraph,
        integrals: list[_Integrals],
        sampled: Variable,
        fineness: int,
        variable: Callable[[str], Variable],
    ) -> Variable:
        """One copy of the graph takes every node of every row, since each copy would add compile time."""
        rules = [self._rule(one.summed, fineness) for one in integrals]
        rows = np.concatenate([one.rows.repeat(len(nodes)) for one, (nodes, _) in zip(integrals, rules, strict=True)])
        fixed, counted = (
            np.zeros((len(rows), len(self._whole.coordinates))),
            np.zeros((len(rows), len(self._whole.terms))),
        )
        places, spans, taken = np.full(fixed.shape, -1), list[slice](), 0
        for one, (nodes, _) in zip(integrals, rules, strict=True):
            start = spans[-1].stop if spans else 0
            spans.append(span := slice(start, start + len(one.rows) * len(nodes)))
            fixed[span, one.summed], counted[span, one.terms] = np.tile(nodes, (len(one.rows), 1)), 1
            own = taken + np.arange(len(one.rows) * len(one.sampled)).reshape(len(one.rows), -1)
            places[span, one.sampled], taken = own.repeat(len(nodes), axis=0), taken + own.size
        given = self._given if graph is self._graph else {}
        coordinates = [one.name not in given for one in self._whole.coordinates]
        u = pt.constant(fixed[:, coordinates])
        inputs = {graph.u: u + pt.concatenate([sampled, pt.zeros(1)])[places[:, coordinates]] if taken else u}
        inputs |= {graph.y: pt.constant(self._rows.y[rows]), graph.table: pt.constant(self._cells[rows])}
        inputs |= {graph.state: pt.constant(self._states[rows])}
        inputs |= {parameter: variable(name) for name, parameter in graph.parameters.items()}
        inputs |= {value: variable(name).take(rows, self._traced.row_axes[name]) for name, value in given.items()}
        terms = [term.name not in given for term in self._whole.terms]
        logp = substitute(graph.weighted(pt.constant(counted[:, terms])), inputs)
        return pt.concatenate(
            [
                pt.logsumexp(logp[span].reshape((-1, len(nodes))), axis=1) + log_weight
                if len(nodes) > 1
                else logp[span]
                for span, (nodes, log_weight) in zip(spans, rules, strict=True)
            ]
        )

    def _rule(self, summed: Sequence[int], fineness: int) -> tuple[np.ndarray, float]:
        """The nodes, and the log weight that they share."""
        axes, log_weight = [], 0.0
        for coordinate in (self._whole.coordinates[at] for at in summed):
            if coordinate.support == CONTINUOUS:
                step, reach = _GRID_STEP / fineness, _GRID_REACH * fineness
                axes.append(np.arange(-reach, reach, step))
                log_weight += np.log(step)
            elif coordinate.support == INTEGERS:
                reach = fineness * self._count_reach(coordinate.cell)
                axes.append(np.arange(-reach, reach + 1))
            else:
                axes.append(np.arange(coordinate.support))
        return np.array(list(itertools.product(*axes)), dtype=float), log_weight

    def _count_reach(self, column: int | None) -> int:
        """The range of the count's own column; for a latent count, four times that of the counts that are observed."""
        if column is not None:
            return int(max(_LEAST_COUNT_REACH, np.ptp(self._cells[:, column])))
        observed = self._traced.observed
        counts = [at for rv, source in observed.items() if rv.dtype.startswith("int") for at in source.columns]
        return int(4 * np.abs(self._cells[:, counts]).max(initial=_LEAST_COUNT_REACH))


def _samplable(traced: TracedModel, states: np.ndarray) -> list[str]:
    """The latent variables that NUTS can sample as they were declared: their priors read no other kind of unknown."""
    holed, kept = set(np.flatnonzero((states != CellState.PRESENT).any(axis=0))), list[Variable]()
    for rv in traced.latents:
        parents = value_ancestors(rv.owner.inputs, traced.model.basic_RVs)
        others = {*traced.latents, *traced.model.observed_RVs} - set(kept)
        if rv.dtype.startswith("float") and parents.isdisjoint(others) and holed.isdisjoint(parent_columns(traced, rv)):
            kept.append(rv)
    return [rv.name for rv in kept]
