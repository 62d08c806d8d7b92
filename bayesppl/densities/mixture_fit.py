"""Whether rows look like a mixture of the labels' densities."""

import numpy as np

from ..data import Rows
from ..errors import UnsupportedError
from .base import Posterior
from .capabilities import SumsOutLabels, replicate, require

#: Fewer rows would show too few faults for passing to mean anything.
_FEWEST_ROWS = 100
#: The simulated copies of the rows, each under another draw.
_REPLICATES = 20
#: The chance of failing that the statistics share, were the parameters not fitted to these very rows.
_LEVEL = 0.1


def explains(posterior: Posterior, rows: Rows) -> bool:
    return len(rows) >= _FEWEST_ROWS and _p_value(posterior, rows) > _LEVEL


def misses(posterior: Posterior, rows: Rows) -> bool:
    """Rows that are too few or are weighted may neither be explained nor show a misfit."""
    return _p_value(posterior, rows) <= _LEVEL


def _p_value(posterior: Posterior, rows: Rows) -> float:
    """Of Kolmogorov–Smirnov tests of each column, the log density, and the rows' widest and narrowest directions.

    The directions show a wrong dependence, which no column does alone. It is NaN if the rows cannot be tested.
    """
    from scipy import stats

    recording, rng = rows.design.recording, np.random.default_rng(0)
    assert recording is not None
    if (rows.design.seen(len(rows)) != 1).any():
        return np.nan
    shares = require(posterior, SumsOutLabels).label_draws().shares.mean(axis=0)[recording.populations]
    try:
        copies = [
            replicate(posterior, Rows(rows.layout, rows.values, rng.multinomial(1, shares).argmax(axis=1)), rng, draw)
            for draw in posterior.spaced_draws(_REPLICATES).tolist()
        ]
    except UnsupportedError:
        return np.nan
    values = np.vstack([rows.values, *np.where(np.isnan(rows.values), np.nan, copies)])
    cells = values[:, [column.role == "feature" for column in rows.layout.columns]]
    cells = cells[:, ~np.isnan(cells).all(axis=0)]
    standard = np.nan_to_num((cells - np.nanmean(cells, axis=0)) / np.nanstd(cells, axis=0).clip(min=1e-300))
    # They come from half of the rows and are tested on the others, or chance would make them wide and narrow.
    directions = np.linalg.svd(standard[: len(rows) // 2], full_matrices=False)[2][[0, -1]]
    along = np.abs(standard @ directions.T)
    along[: len(rows) // 2] = np.nan
    log_density = np.logaddexp.reduce(posterior.log_density(values) + np.log(shares.mean(axis=0)), axis=1)
    figures = np.column_stack([cells, along, log_density]).T
    chances = [stats.ks_2samp(own[: len(rows)], own[len(rows) :], nan_policy="omit").pvalue for own in figures]
    return float(np.nanmin(chances) * len(chances))
