"""The probability of rows with missing cells, by bucket elimination, planned once for each pattern.

`densities.networks.graphs.Graphs` describes the arrays. Every label and every draw is carried along at once.

A probability is held as mantissa · TINY^exponent, with the mantissa in [TINY, 1] or zero. That has the range of
logarithms without an exp or a log in the inner loops. Table entries must be zero or at least TINY.
"""

from collections.abc import Sequence

import numpy as np

from ...data import missing_patterns
from ...errors import MEMORY_LIMIT_BYTES, require_memory
from ...numerics import kernel, log_of, map_blocks
from ...wording import listed
from .graphs import TINY, Graphs

#: Draws are split up before their messages take more numbers than this.
_COMFORTABLE_NUMBERS = 2**24
#: The multiplications in one thread's task, enough to outweigh starting it.
_BLOCK_PRODUCTS = 2_000_000
_HUGE = 2.0**256
#: A message over more nodes has over 2³² entries, which no limit admits.
_WIDEST = 32
#: The `slots` of tables that hold every cell.
WHOLE = np.empty(0, np.int64)


def log_joint(
    graphs: Graphs,
    tables: np.ndarray,
    codes: np.ndarray,
    chosen: Sequence[int] | None = None,
    slots: np.ndarray = WHOLE,
) -> np.ndarray:
    """The log of the product of the tables, summed over missing nodes and averaged over the `chosen` graphs.

    `tables` is (cell, draw), and the result (row, label, draw). If it holds only the cells that the rows read, `slots`
    says where each cell is.
    """
    chosen = range(len(graphs)) if chosen is None else chosen
    result = np.empty((len(codes), graphs.layout.n_labels, tables.shape[1]))
    if not len(codes):
        return result
    by_pattern = np.concatenate([rows for _, rows in missing_patterns(codes < 0)])

    def score(part: slice) -> None:
        result[by_pattern[part]] = _log_joint(graphs, tables, codes[by_pattern[part]], chosen, slots)

    map_blocks(score, len(codes), max(16, _BLOCK_PRODUCTS // (len(chosen) * codes.shape[1] * result[0].size)))
    return result


def _log_joint(
    graphs: Graphs, tables: np.ndarray, codes: np.ndarray, chosen: Sequence[int], slots: np.ndarray
) -> np.ndarray:
    n_labels, n_draws = graphs.layout.n_labels, tables.shape[1]
    mantissas, exponents = np.zeros((2, len(codes), n_labels * n_draws))
    most = (MEMORY_LIMIT_BYTES / 8 if n_draws == 1 else _COMFORTABLE_NUMBERS) / (2 * n_labels * n_draws)
    flat = tables.ravel()
    for at in chosen:
        arrays = graphs.scope[at], graphs.stride[at], graphs.offset[at], graphs.labelled[at], graphs.order[at]
        row = add_joint(codes, graphs.sizes, *arrays, flat, slots, n_draws, most, mantissas, exponents)
        if row >= 0:
            elimination_order(graphs, at, codes[row] < 0)  # It refuses unless one draw at a time would fit.
            halves = np.array_split(tables, 2, axis=1)
            return np.concatenate([_log_joint(graphs, half, codes, chosen, slots) for half in halves], axis=2)
    scores = log_of(mantissas / len(chosen)) + exponents * np.log(TINY)
    return scores.reshape(len(codes), n_labels, n_draws)


def elimination_order(graphs: Graphs, graph: int, missing: np.ndarray) -> np.ndarray:
    """The missing nodes that matter, in the order in which to sum them out."""
    per_entry = 2 * graphs.layout.n_labels
    most = MEMORY_LIMIT_BYTES / 8 / per_entry
    _, nodes, separators, ends = plan_elimination(missing, graphs.sizes, graphs.scope[graph], graphs.order[graph], most)
    if nodes[-1] != graphs.label:
        tied = [graphs.names[node] for node in separators[-1] if node != graphs.label]
        require_memory(
            ends[-1] * per_entry,
            f"Exact elimination of the unobserved {graphs.names[nodes[-1]]!r}, which is tied to the unobserved "
            f"{listed(tied)},",
            "Observe some of these nodes, or use a network with fewer edges.",
        )
    return nodes[:-1]


@kernel
def needed_nodes(missing: np.ndarray, scope: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A missing node with nothing observed below it sums to 1, and does not matter."""
    needed = np.empty(len(missing), np.bool_)
    for node in range(len(missing)):
        needed[node] = not missing[node]
    for at in range(len(order) - 1, -1, -1):
        if needed[order[at]]:
            for place in range(scope.shape[1]):
                needed[scope[order[at], place]] = True
    return needed


@kernel
def plan_elimination(
    missing: np.ndarray, sizes: np.ndarray, scope: np.ndarray, order: np.ndarray, most: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Choose the order in which to sum out the missing nodes, always making the smallest message next.

    Returns which nodes matter, and for each step its node, the nodes of its message (padded with the label's node),
    and where that message ends. The last step gathers everything, unless the plan stops at the step that passes `most`.
    """
    label = len(sizes) - 1
    needed = needed_nodes(missing, scope, order)
    slot, hidden, count = np.empty(len(sizes), np.int64), np.empty(len(sizes), np.int64), 0
    for node in range(len(sizes)):
        if needed[node] and missing[node]:
            slot[node], hidden[count] = count, node
            count += 1

    linked, weight = np.zeros((count, count), np.bool_), np.zeros(count)
    for table in order:
        if needed[table]:
            _link(scope, table, missing, slot, sizes, linked, weight)
    nodes, ends = np.full(count + 1, label), np.empty(count + 1)
    separators = np.full((count + 1, min(count, _WIDEST) + 1), label)
    total = 0.0
    for step in range(count):
        best = 0
        for other in range(count):
            if weight[other] < weight[best]:
                best = other
        nodes[step], weight[best] = hidden[best], np.inf
        entries, width = 1.0, 0
        for other in range(count):
            if linked[best, other] and weight[other] < np.inf:
                separators[step, min(width, _WIDEST - 1)] = hidden[other]
                weight[other] -= np.log(sizes[hidden[best]])
                entries *= sizes[hidden[other]]
                width += 1
        total += entries
        ends[step] = total
        if total > most:
            return needed, nodes[: step + 1], separators[: step + 1], ends[: step + 1]
        _link(separators, step, missing, slot, sizes, linked, weight)
    ends[count] = total + 1
    return needed, nodes, separators, ends


@kernel
def _link(
    groups: np.ndarray,
    group: int,
    missing: np.ndarray,
    slot: np.ndarray,
    sizes: np.ndarray,
    linked: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Make a group's missing nodes each other's neighbours. A node's weight is the log size of its message."""
    for first in range(groups.shape[1]):
        one = groups[group, first]
        if missing[one]:
            for second in range(groups.shape[1]):
                other = groups[group, second]
                if missing[other] and other != one and not linked[slot[one], slot[other]]:
                    linked[slot[one], slot[other]] = True
                    weight[slot[one]] += np.log(sizes[other])


@kernel
def _buckets(
    needed: np.ndarray, nodes: np.ndarray, separators: np.ndarray, scope: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each table and message to the first step that touches it, as linked lists. Messages follow the tables."""
    n_nodes, last = len(needed), len(nodes) - 1
    step_of = np.full(n_nodes, last)
    for step in range(last):
        step_of[nodes[step]] = step
    head, following = np.full(last + 1, -1), np.full(n_nodes + last, -1)
    for table in order:
        if needed[table]:
            step = last
            for place in range(scope.shape[1]):
                step = min(step, step_of[scope[table, place]])
            following[table], head[step] = head[step], table
    for message in range(last):
        step = last
        for place in range(separators.shape[1]):
            step = min(step, step_of[separators[message, place]])
        following[n_nodes + message], head[step] = head[step], n_nodes + message
    return head, following


@kernel
def _sum(mantissa: float, exponent: float, other: float, other_exponent: float) -> tuple[float, float]:
    swap = (mantissa == 0) | ((other != 0) & (other_exponent < exponent))
    large, small = (other, mantissa) if swap else (mantissa, other)
    top, gap = other_exponent if swap else exponent, abs(exponent - other_exponent)
    total = large + small * (1.0 if gap == 0 else TINY if gap == 1 else 0.0)
    return (total * TINY, top - 1) if (total > 1) & (top > 0) else (total, top)


@kernel
def add_joint(
    codes: np.ndarray,
    sizes: np.ndarray,
    scope: np.ndarray,
    stride: np.ndarray,
    offset: np.ndarray,
    labelled: np.ndarray,
    order: np.ndarray,
    tables: np.ndarray,
    slots: np.ndarray,
    n_draws: int,
    most: float,
    mantissas: np.ndarray,
    exponents: np.ndarray,
) -> int:
    """Add one graph's probability of each row to `mantissas` and `exponents`, which are (row, label × draw).

    `tables` is (cell, draw), flattened. Returns −1, or the first row whose messages would pass `most` entries.
    """
    n_nodes, label = len(sizes), len(sizes) - 1
    # Unsigned indices spare the check for negative ones, which would keep the loops from vectorising.
    lanes, draws = np.uint64(mantissas.shape[1]), np.uint64(n_draws)
    missing, state = np.zeros(n_nodes, np.bool_), np.zeros(n_nodes, np.int64)
    product, power = np.empty(mantissas.shape[1]), np.empty(mantissas.shape[1])
    row = 0
    while row < len(codes):
        for node in range(n_nodes):
            missing[node] = codes[row, node] < 0
        needed, nodes, separators, ends = plan_elimination(missing, sizes, scope, order, most)
        if nodes[-1] != label:
            return row
        head, following = _buckets(needed, nodes, separators, scope, order)
        messages, powers = np.empty((int(ends[-1]), len(product))), np.empty((int(ends[-1]), len(product)))
        while row < len(codes):
            alike = True
            for node in range(n_nodes):
                state[node] = codes[row, node]
                alike &= missing[node] == (codes[row, node] < 0)
            if not alike:
                break
            entry = 0
            for step in range(len(nodes)):
                first = entry
                while entry < ends[step]:
                    rest, place = entry - first, 0
                    while separators[step, place] != label:
                        node = separators[step, place]
                        rest, state[node] = divmod(rest, sizes[node])
                        place += 1
                    for lane in range(lanes):
                        messages[entry, lane], powers[entry, lane] = 0.0, 0.0
                    for level in range(sizes[nodes[step]]):
                        state[nodes[step]] = level
                        for lane in range(lanes):
                            product[lane], power[lane] = 1.0, 0.0
                        factor = head[step]
                        while factor >= n_nodes:
                            source = factor - n_nodes
                            at, span, place = int(ends[source - 1]) if source else 0, 1, 0
                            while separators[source, place] != label:
                                at += span * state[separators[source, place]]
                                span *= sizes[separators[source, place]]
                                place += 1
                            for lane in range(lanes):
                                value = product[lane] * messages[at, lane]
                                product[lane] = value * _HUGE if value < TINY else value
                                power[lane] += powers[at, lane] + (value < TINY)
                            factor = following[factor]
                        while factor >= 0:
                            cell = offset[factor]
                            for place in range(scope.shape[1]):
                                cell += state[scope[factor, place]] * stride[factor, place]
                            start, done = np.uint64(slots[cell] if len(slots) else cell) * draws, np.uint64(0)
                            run = lanes if labelled[factor] else draws
                            while done < lanes:  # A table without the label serves every label in turn.
                                for lane in range(run):
                                    value = product[done + lane] * tables[start + lane]
                                    product[done + lane] = value * _HUGE if value < TINY else value
                                    power[done + lane] += value < TINY
                                done += run
                            factor = following[factor]
                        for lane in range(lanes):
                            messages[entry, lane], powers[entry, lane] = _sum(
                                messages[entry, lane], powers[entry, lane], product[lane], power[lane]
                            )
                    entry += 1
            for lane in range(lanes):
                mantissas[row, lane], exponents[row, lane] = _sum(
                    mantissas[row, lane], exponents[row, lane], messages[entry - 1, lane], powers[entry - 1, lane]
                )
            row += 1
    return -1
