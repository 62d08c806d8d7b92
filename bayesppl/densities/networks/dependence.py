"""How strongly two columns depend on each other within the labels."""

import numpy as np
from scipy.special import xlogy

from ...errors import listed, require_memory
from ...kernels.compiling import map_blocks
from ...kernels.network_tables import pair_information
from .coding import CodedRows

_BLOCK_COUNTS = 4_000_000


def log_likelihood_gains(rows: CodedRows) -> tuple[np.ndarray, np.ndarray]:
    """What an edge between two columns adds to the log likelihood, and the n rows that have both: (column, column).

    The gain is n · I(one; other | label), in nats.
    """
    sizes, n_labels, n_rows = rows.sizes, rows.layout.n_labels, len(rows.y)
    remedy = "Leave out some columns or merge rare levels, or use bp.NaiveBayes."
    require_memory(3 * len(sizes) ** 2, f"Comparing {len(sizes):,} columns in pairs", remedy)
    largest = np.argsort(-sizes, kind="stable")[:2]
    require_memory(
        2.0 * n_labels * np.prod(sizes[largest], dtype=float),
        f"The table of {listed(rows.layout.names[at] for at in largest)} ({listed(sizes[largest])} levels) by label",
        remedy,
    )
    columns, counts = np.ascontiguousarray(rows.codes[:, :-1].T), np.arange(n_rows + 1)
    n_log_n = xlogy(counts, counts)
    gains, shared = np.zeros((2, len(sizes), len(sizes)))

    def compare(part: slice) -> None:
        for one in range(part.start, part.stop):
            pair_information(columns, rows.y, n_labels, sizes, n_log_n, one, gains, shared)

    map_blocks(compare, len(sizes), _BLOCK_COUNTS // (n_rows * len(sizes)))
    # Rounded, so that the order of the columns breaks ties, and not the order of a sum.
    return np.round(gains, 7, out=gains), shared
