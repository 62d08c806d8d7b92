"""How far a default prior pulls the labels together, where columns are so many that chance alone sets them apart.

Each column's estimates err a little, and a score adds up the errors of all. So an analysis of variance over all the
columns finds the share of the labels' differences that is chance, and the prior takes that share away (James–Stein).
"""

import numpy as np
from scipy import special

from .moments import Moments, ratio

#: So many columns' worth of differences are taken for real, which leaves a narrow table alone.
_SPARED_COLUMNS = 10
#: The grid over which the share that is chance is averaged, under a uniform prior.
_CHANCE_SHARES = (np.arange(500) + 0.5) / 500
#: The pull starts at one column for so many rows of a label, and where one part in so many is chance. It is whole at
#: twice that. Before then it would gain little, and it has a price: pulling a mean in widens the covariance.
_ONSET = 4
#: A strength from more rows than this owes too little to any one of them to flatter leave-one-out.
_MOST_FLATTERED_ROWS = 200


def strength_of_means(moments: Moments, squared_offsets: np.ndarray) -> float:
    """κ₀, or 0 if no pull is needed. `squared_offsets` are over (label, column), in coordinates of unit covariance."""
    return _strength(moments, float((moments.count * squared_offsets).sum()))


def strength_of_variances(moments: Moments) -> float:
    """The rows that a column's pooled variance counts as in each label's, or 0. It rests on Bartlett's statistic."""
    dof = np.maximum(moments.count - 1, 0)
    relative = ratio(moments.squares, dof * moments.pooled_variance()).clip(min=1e-6)
    return _strength(moments, float((dof * (relative - 1 - np.log(relative)) / moments.heaviness()).sum()))


def flatters_leave_one_out(moments: Moments, *strengths: float) -> bool:
    return any(strengths) and bool(moments.count.sum(axis=0).max() <= _MOST_FLATTERED_ROWS)


def _strength(moments: Moments, chi_square: float) -> float:
    """Were the labels alike, `chi_square` would have one degree of freedom for each column and each label but one."""
    counts, width = moments.count.mean(axis=1), moments.count.shape[1]
    n_contrasts = np.count_nonzero(counts) - 1
    if width <= _SPARED_COLUMNS or n_contrasts < 1:
        return 0.0
    rows_a_label = (counts.sum() - counts @ counts / counts.sum()) / n_contrasts
    log_likelihood = (width - _SPARED_COLUMNS) * n_contrasts * np.log(_CHANCE_SHARES) - chi_square * _CHANCE_SHARES
    chance = special.softmax(log_likelihood / 2) @ _CHANCE_SHARES
    onset = np.clip(_ONSET * np.array([width / rows_a_label, chance]) - 1, 0, 1).prod()
    return float(onset * rows_a_label * chance / (1 - chance))
