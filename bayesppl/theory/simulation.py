"""Integrals over x that have no formula, from as many simulated rows of each label under each draw."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..densities import ScoresDraws, Simulates, require
from ..errors import require_count
from ..numerics import BLOCK_NUMBERS, blocks
from ..progress import track
from .parameters import ChosenDraws

#: By default, at least this many rows are simulated under each draw, however many draws there are.
_FEWEST_SIMULATED = 200
OR_SIMULATE = 'method="simulation" serves any density that can simulate.'

#: From a draw's number, a block of encoded rows and their (row, label) log densities, each row's term as (label, row).
#: The block holds as many rows of each label, one label after another.
type Integrand = Callable[[int, np.ndarray, np.ndarray], np.ndarray]


def require_simulation_options(rows: int | None, seed: int) -> None:
    require_count("seed", seed, 0)
    if rows is not None:
        require_count("rows", rows, 2)


def simulated_integral(
    chosen: ChosenDraws, integrand: Integrand, what: str, rows: int | None, seed: int
) -> tuple[np.ndarray, dict[str, Any]]:
    """Under each draw, the sum over labels of the mean term of that label's rows; and the attributes of the result."""
    posterior, layout, rng = chosen.record.posterior, chosen.record.layout, np.random.default_rng(seed)
    simulate = require(posterior, Simulates).simulate
    positions, n_labels = chosen.positions.ravel(), layout.n_labels
    if rows is None:
        rows = max(_FEWEST_SIMULATED, 10 * posterior.affordable_rows // max(len(positions), 2), 20 * n_labels)
    each = max(2, -(-rows // n_labels))
    parts = blocks(each, BLOCK_NUMBERS // (n_labels * (len(layout.columns) + n_labels)))
    sums = np.zeros((2, len(positions), n_labels))
    steps = [(at, part.stop - part.start) for at in range(len(positions)) for part in parts]
    for at, size in track(steps, f"Simulating the {what}", show=chosen.record.options.progress):
        y = np.repeat(np.arange(n_labels), size)
        if posterior.n_draws:
            values = simulate(y, rng, int(positions[at]))
            log_density = require(posterior, ScoresDraws).log_density_draws(values, positions[at : at + 1])[0]
        else:
            values = simulate(y, rng)
            log_density = posterior.log_density(values)
        terms = integrand(at, values, log_density)
        sums[:, at] += terms.sum(axis=1), np.square(terms).sum(axis=1)
    mean, square = sums / each
    variance = (square - mean**2).clip(min=0).sum(axis=1) / (each - 1)
    attrs = {"method": "simulation", "standard_error": float(np.sqrt(variance.mean())), "rows": each * n_labels}
    return mean.sum(axis=1), attrs
