"""The probability of rows with missing cells, by variable elimination."""

from collections.abc import Sequence

import numpy as np

from ...data.frames import missing_patterns
from ...errors import MEMORY_LIMIT_BYTES, listed, require_memory
from ...kernels.bayes_formula import log_of
from ...kernels.compiling import map_blocks
from ...kernels.network_elimination import TINY, add_joint, plan
from .graphs import Graphs

#: Draws are split up before their messages take more numbers than this.
_COMFORTABLE_NUMBERS = 2**24
_BLOCK_PRODUCTS = 2_000_000


def log_joint(graphs: Graphs, tables: np.ndarray, codes: np.ndarray, chosen: Sequence[int] | None = None) -> np.ndarray:
    """The log of the product of the tables, summed over missing nodes and averaged over the `chosen` graphs.

    `tables` is (cell, draw), and the result (row, label, draw).
    """
    chosen = range(len(graphs)) if chosen is None else chosen
    result = np.empty((len(codes), graphs.layout.n_labels, tables.shape[1]))
    if not len(codes):
        return result
    by_pattern = np.concatenate([rows for _, rows in missing_patterns(codes < 0)])

    def score(part: slice) -> None:
        result[by_pattern[part]] = _log_joint(graphs, tables, codes[by_pattern[part]], chosen)

    map_blocks(score, len(codes), max(16, _BLOCK_PRODUCTS // (len(chosen) * codes.shape[1] * result[0].size)))
    return result


def _log_joint(graphs: Graphs, tables: np.ndarray, codes: np.ndarray, chosen: Sequence[int]) -> np.ndarray:
    n_labels, n_draws = graphs.layout.n_labels, tables.shape[1]
    mantissas, exponents = np.zeros((2, len(codes), n_labels * n_draws))
    most = (MEMORY_LIMIT_BYTES / 8 if n_draws == 1 else _COMFORTABLE_NUMBERS) / (2 * n_labels * n_draws)
    flat = tables.ravel()
    for at in chosen:
        arrays = graphs.scope[at], graphs.stride[at], graphs.offset[at], graphs.labelled[at], graphs.order[at]
        row = add_joint(codes, graphs.sizes, *arrays, flat, n_draws, most, mantissas, exponents)
        if row >= 0:
            elimination_order(graphs, at, codes[row] < 0)  # It refuses unless one draw at a time would fit.
            halves = np.array_split(tables, 2, axis=1)
            return np.concatenate([_log_joint(graphs, half, codes, chosen) for half in halves], axis=2)
    scores = log_of(mantissas / len(chosen)) + exponents * np.log(TINY)
    return scores.reshape(len(codes), n_labels, n_draws)


def elimination_order(graphs: Graphs, graph: int, missing: np.ndarray) -> np.ndarray:
    """The missing nodes that matter, in the order in which to sum them out."""
    per_entry = 2 * graphs.layout.n_labels
    most = MEMORY_LIMIT_BYTES / 8 / per_entry
    _, nodes, separators, ends = plan(missing, graphs.sizes, graphs.scope[graph], graphs.order[graph], most)
    if nodes[-1] != graphs.label:
        tied = [graphs.names[node] for node in separators[-1] if node != graphs.label]
        require_memory(
            ends[-1] * per_entry,
            f"Exact elimination of the unobserved {graphs.names[nodes[-1]]!r}, which is tied to the unobserved "
            f"{listed(tied)},",
            "Observe some of these nodes, or use a network with fewer edges.",
        )
    return nodes[:-1]
