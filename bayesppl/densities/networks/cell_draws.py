"""Drawing single cells of tables that are too large to draw whole.

A Dirichlet can be drawn by halving its levels again and again, with an independent Beta for each half's share. A cell
then needs only the few Betas on its way. Each Beta has a random stream of its own, which a hash of its place and of
the draw starts, so a cell is the same whichever others are drawn with it. NumPy's generators are too slow to start.
"""

import math

import numpy as np

from ...numerics import kernel, map_blocks
from .elimination import needed_nodes
from .graphs import TINY, Graphs

#: The draws in one thread's task.
_TASK_DRAWS = 64
#: Steele, Lea and Flood's SplitMix64: its step, and its two multipliers.
_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class CellDraws:
    def __init__(self, weights: np.ndarray, distributions: np.ndarray, seed: int) -> None:
        """`weights` are the cells' Dirichlet parameters, and `distributions` as in `Graphs`."""
        #: The cells, with each distribution's levels side by side; and where each distribution starts among them.
        self._cell = np.argsort(distributions, kind="stable")
        self._starts = np.append(np.flatnonzero(np.diff(distributions[self._cell], prepend=-1)), len(weights))
        self._weights = weights[self._cell].astype(float)
        self._key = np.random.SeedSequence([seed, 0x7AB1E]).generate_state(1, np.uint64)[0]

    def __call__(self, wanted: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The cells that the mask `wanted` marks, in their order, as (cell, draw)."""
        before, slots = np.append(0, wanted[self._cell].cumsum()), (wanted.cumsum() - 1)[self._cell]
        drawn = np.empty((before[-1], len(draws)))

        def draw(part: slice) -> None:
            _draw(self._weights, self._starts, before, slots, self._key, np.array(draws[part]), part.start, drawn)

        map_blocks(draw, len(draws), _TASK_DRAWS)
        return drawn


def cells_read(graphs: Graphs, codes: np.ndarray) -> np.ndarray:
    """A mask of the cells that these rows' scores read, with those behind the label's own marginal."""
    if graphs.has_label_table:
        codes = np.vstack([codes, np.where(graphs.sizes > 1, -1, 0).astype(codes.dtype)])
    read, n_labels = np.zeros(graphs.n_cells, dtype=bool), graphs.layout.n_labels
    for at in range(len(graphs)):
        spans = np.where(graphs.labelled[at], n_labels, 1)
        _mark(
            codes, graphs.sizes, graphs.scope[at], graphs.stride[at], graphs.offset[at], spans, graphs.order[at], read
        )
    return read


@kernel
def _mark(
    codes: np.ndarray,
    sizes: np.ndarray,
    scope: np.ndarray,
    stride: np.ndarray,
    offset: np.ndarray,
    spans: np.ndarray,
    order: np.ndarray,
    read: np.ndarray,
) -> None:
    for row in range(len(codes)):
        needed = needed_nodes(codes[row] < 0, scope, order)
        for table in range(len(offset)):
            states = 1 if needed[table] else 0
            for node in scope[table]:
                states *= sizes[node] if codes[row, node] < 0 else 1
            for state in range(states):
                cell, rest = offset[table], state
                for place in range(scope.shape[1]):
                    level = np.int64(codes[row, scope[table, place]])
                    if level < 0:
                        rest, level = divmod(rest, sizes[scope[table, place]])
                    cell += level * stride[table, place]
                for label in range(spans[table]):
                    read[cell + label] = True


@kernel
def _draw(
    weights: np.ndarray,
    starts: np.ndarray,
    before: np.ndarray,
    slots: np.ndarray,
    key: np.uint64,
    draws: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """`before` counts the wanted cells ahead of each. The ranges of levels that still hold some wait on a stack."""
    ranges, shares = np.empty((64, 2), np.int64), np.empty((64, len(draws)))
    for distribution in range(len(starts) - 1):
        ranges[0, 0], ranges[0, 1], top = starts[distribution], starts[distribution + 1], 0
        if before[ranges[0, 0]] < before[ranges[0, 1]]:
            shares[0] = 1.0
        while top >= 0:
            low, high = ranges[top, 0], ranges[top, 1]
            if before[low] == before[high] or high - low == 1:
                for at in range(len(draws) if before[low] < before[high] else 0):
                    out[slots[low], first + at] = max(shares[top, at], TINY)
                top -= 1
                continue
            middle = (low + high) // 2
            left, right = weights[low:middle].sum(), weights[middle:high].sum()
            place = _mixed(key + np.uint64(middle) * np.uint64(_STEP))
            for at in range(len(draws)):
                state, log_left = _log_gamma(_mixed(place ^ np.uint64(draws[at])), left)
                odds = math.exp(min(_log_gamma(state, right)[1] - log_left, 700.0))
                shares[top + 1, at] = shares[top, at] / (1 + odds)
                shares[top, at] *= odds / (1 + odds)
            ranges[top, 0], ranges[top + 1, 0], ranges[top + 1, 1] = middle, low, middle
            top += 1


@kernel
def _mixed(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(_FIRST)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(_SECOND)
    return state ^ (state >> np.uint64(31))


@kernel
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """The stream's next state, and a number strictly between 0 and 1."""
    state += np.uint64(_STEP)
    return state, (np.int64(_mixed(state) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def _log_gamma(state: np.uint64, shape: float) -> tuple[np.uint64, float]:
    """The logarithm of a gamma variate, by Cheng's rejection from a log-logistic."""
    boost = 0.0
    if shape < 1:  # Gamma(a) is Gamma(a + 1) · U^(1/a).
        state, uniform = _uniform(state)
        boost, shape = math.log(uniform) / shape, shape + 1
    root = math.sqrt(2 * shape - 1)
    while True:
        state, first = _uniform(state)
        state, second = _uniform(state)
        step = math.log(first / (1 - first)) / root
        bound, height = (shape + root) * step - shape * math.expm1(step) - math.log(4), first * first * second
        if bound + 1 + math.log(4.5) >= 4.5 * height or bound >= math.log(height):
            return state, math.log(shape) + step + boost
