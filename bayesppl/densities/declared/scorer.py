"""Scoring rows under many draws. The compiled row graph runs in a loop that releases the GIL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ...data import missing_patterns
from ...errors import UndefinedRowError
from ...internals.compiled import Call, CompiledGraph, call_graph
from ...internals.pytensor import Variable, ancestors, scoring_mode
from ...numerics import blocks, kernel, log_mean_exp, map_blocks, one_blas_thread
from .indexing import with_guarded_indices
from .quick_functions import QUICK_FUNCTIONS
from .row_graph import BUILDING, ObservedFactor, RowGraph, substitute
from .tracing import filled

#: One call's intermediate arrays stay in the processor's cache.
BLOCK_ROWS = 2048
#: The draws that are averaged together, whatever the rows, so that a row's last bits depend on no other row.
_BLOCK_DRAWS = 125
#: A thread's task is one such batch, or with fewer rows than this, as many as make up for them.
_FEWEST_ROWS = 16


class Scorer:
    """`theta` is (draw, number): each draw's parameters, flattened in the graph's order."""

    def __init__(self, graph: RowGraph, theta: np.ndarray, stand_ins: np.ndarray) -> None:
        self._graph, self._theta, self._stand_ins = graph, theta, stand_ins
        self._compiled: dict[bool, CompiledGraph] = {}

    def log_density(self, values: np.ndarray, draws: np.ndarray, labels: np.ndarray, *, average: bool) -> np.ndarray:
        """A block of rows as (draw, row, label), or with `average` the log of the mean as (1, row, label)."""
        joint = [at for factor in self._graph.factors if factor.marginalises for at in factor.source.columns]
        missing = np.isnan(values)
        scores = np.empty((1 if average else len(draws), len(values), len(labels)))
        with one_blas_thread():
            # Each pattern of missing cells has its own marginal covariance.
            for _, rows in missing_patterns(missing[:, joint]):
                scores[:, rows] = self._checked(values, rows, self._theta[draws], labels, average)
        return scores

    def _checked(
        self, values: np.ndarray, rows: np.ndarray, theta: np.ndarray, labels: np.ndarray, average: bool
    ) -> np.ndarray:
        scores = self._score(values[rows], theta, labels, average)
        if not np.isnan(scores).any():
            return scores
        if len(rows) == 1:
            raise UndefinedRowError(int(rows[0]))
        # PyMC checks parameters over the whole batch, so one bad row spoils all. Find it by halving.
        return np.concatenate(
            [self._checked(values, half, theta, labels, average) for half in np.array_split(rows, 2)], 1
        )

    def _score(self, values: np.ndarray, theta: np.ndarray, labels: np.ndarray, average: bool) -> np.ndarray:
        missing, cells, factors = np.isnan(values), filled(values, self._stand_ins), self._graph.factors
        marginal = any(factor.partly_missing(missing[:1])[0] for factor in factors)
        masks = [
            ~missing[:1, list(factor.source.columns)].copy()
            if marginal and factor.marginalises
            else factor.present(missing)
            for factor in factors
        ]
        arguments = (*(source.take(cells) for source in self._graph.cells), *masks)
        with BUILDING:
            if marginal not in self._compiled:
                self._compiled[marginal] = _compile(self._graph, marginal)
        calls = [self._compiled[marginal].given(label[None], *arguments) for label in labels]

        def score(draws: slice) -> np.ndarray:
            scores = np.stack([score_draws(call, theta[draws], len(values)) for call in calls], axis=1)
            if not average:
                return scores
            with np.errstate(invalid="ignore"):
                batches = [scores[batch] for batch in blocks(len(scores), _BLOCK_DRAWS)]
                return np.stack([log_mean_exp(batch) + np.log(len(batch) / len(theta)) for batch in batches])

        parts = np.concatenate(map_blocks(score, len(theta), _BLOCK_DRAWS * max(1, _FEWEST_ROWS // len(values))))
        with np.errstate(invalid="ignore"):
            return (np.logaddexp.reduce(parts, keepdims=True) if average else parts).transpose(0, 2, 1)


def _compile(graph: RowGraph, marginal: bool) -> CompiledGraph:
    """Its inputs are a label of length 1, the cells and the masks."""
    masks, terms = [], []
    for factor in graph.factors:
        integrated = marginal and factor.marginalises
        shape = (1, len(factor.source.columns)) if integrated else factor.source.shape[: factor.logp.ndim]
        masks.append(pt.tensor(dtype="bool", shape=shape))
        term = graph.row_logp(factor, masks[-1], marginal=integrated)
        terms.append(
            _with_plain_log(term, factor) if isinstance(factor.rv.owner.op, pm.StudentT | pm.MvStudentT) else term
        )
    parameters, replacements = as_doubles(graph.parameters)
    label = pt.tensor("label", dtype="int64", shape=(1,))
    replacements[graph.y] = label if graph.y.type.shape == (1,) else pt.broadcast_to(label, (graph.n_rows,))
    (total,) = with_guarded_indices([pt.add(*terms) if len(terms) > 1 else terms[0]], graph.parameters.values())
    return CompiledGraph(
        parameters, [label, *graph.cells.values(), *masks], substitute(total, replacements), with_quick_functions
    )


def with_quick_functions(output: Variable, parameters: Sequence[Variable]) -> tuple[list[Variable], Any]:
    return [output], scoring_mode(QUICK_FUNCTIONS)


def as_doubles(parameters: Mapping[str, Variable]) -> tuple[list[Variable], dict[Variable, Variable]]:
    """A variable of doubles for each, and each one in terms of that."""
    doubles = {parameter: pt.tensor(shape=parameter.type.shape) for parameter in parameters.values()}
    return list(doubles.values()), {parameter: own.astype(parameter.dtype) for parameter, own in doubles.items()}


def _with_plain_log(term: Variable, factor: ObservedFactor) -> Variable:
    """A Student-t spends most of its time in log1p. log(1 + z) is far quicker, and off by only 1e-16 × nu nats."""
    own = ancestors([term], blockers=factor.rv.owner.inputs)
    logs = [step for step in own if step.owner and step.owner.op == pt.log1p and step not in factor.rv.owner.inputs]
    return substitute(term, {step: pt.log(1 + step.owner.inputs[0]) for step in logs})


def score_draws(call: Call, theta: np.ndarray, n_rows: int) -> np.ndarray:
    """Over (draw, row)."""
    scores = np.empty((len(theta), n_rows))
    _over_draws(call.directory, theta, scores)
    return scores


@kernel
def _over_draws(directory: np.ndarray, theta: np.ndarray, scores: np.ndarray) -> None:
    for draw in range(len(theta)):
        call_graph(directory, theta[draw], scores[draw])
