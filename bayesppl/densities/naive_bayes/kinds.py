"""Each column's kind: declared, or inferred from the statistics, so that an update infers what a refit would."""

import numpy as np

from ...data.layout import Layout
from ...errors import InputError
from ..factors.moments import Moments, ratio
from .statistics import NaiveStatistics

KINDS = ("normal", "categorical", "binary", "count", "lognormal", "multinomial")

#: Fewer cells than this may take just two values, or look Poisson, by chance.
_FEWEST_FOR_BINARY = 10
_FEWEST_FOR_COUNT = 20
#: How far, on average, the labels' variances may be from their means in a column inferred to be Poisson.
_DISPERSION_SLACK = 0.3


def settle_kinds(declared: np.ndarray, statistics: NaiveStatistics, layout: Layout) -> np.ndarray:
    """A kind for every column, or "constant"."""
    moments, n_levels = statistics.moments, np.diff(statistics.starts)
    whole, cells = np.array([column.integer for column in layout.columns]), moments.count.sum(axis=0)
    from_zero = whole & (moments.lowest == 0)
    two_valued = ~moments.between & ((cells >= _FEWEST_FOR_BINARY) | (from_zero & (moments.highest == 1)))
    poisson = from_zero & (cells >= _FEWEST_FOR_COUNT) & (_dispersion_gap(moments) <= _DISPERSION_SLACK)
    inferred = np.select(
        [n_levels > 2, (n_levels > 0) | two_valued, poisson], ["categorical", "binary", "count"], "normal"
    )
    if len(wrong := np.flatnonzero((declared == "binary") & (moments.between | (n_levels > 2)))):
        raise InputError(
            f'Column {layout.names[wrong[0]]!r} has more than two values, so it cannot be "binary". Use "categorical".'
        )
    varying = moments.varying(layout.names)
    for at in statistics.categorical:
        varying[at] = statistics.table(at).any(axis=0).sum() > 1
    return np.where(varying, np.where(declared == "", inferred, declared), "constant")


def _dispersion_gap(moments: Moments) -> np.ndarray:
    """The mean over rows of |variance / mean − 1| in the row's label. Poisson is overconfident where that is large."""
    expected = np.maximum(moments.count - 1, 0) * moments.mean
    with np.errstate(over="ignore", invalid="ignore"):
        gaps = ratio(np.abs(moments.squares - expected), moments.mean)
    return ratio(gaps.sum(axis=0), moments.within_dof)
