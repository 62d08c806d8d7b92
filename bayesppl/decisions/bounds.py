"""Distribution-free bounds on the mean of independent shares, such as the share of each subject's rows that is missed.

Gaffke's bound adds a share of 1 to those seen, and takes a quantile of their mean under flat Dirichlet weights. It does
not depend on their order. For shares that are all 0 or 1 it is the Clopper–Pearson bound.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from ..data import Design, crossed_interval, subject_and_label
from ..results import UNDEFINED, Estimate

#: The trapezoid rule's nodes in u, for t ∝ sinh u. Against an exact recursion they give seven digits or more.
_STEP = 0.08
_NODES = np.arange(0, 16, _STEP)


def exact_rate(happened: np.ndarray, design: Design | None = None, tail: float = 0.05) -> Estimate:
    """A share with its Clopper–Pearson interval; with groups, the mean of the subjects' shares with Gaffke's.

    `design` is that of the same rows as `happened`, and `tail` the chance beyond each end.
    """
    if not len(happened):
        return UNDEFINED
    design = design or Design()
    count = design.headcount(len(happened))
    hits, others = float(count[happened].sum()), float(count[~happened].sum())
    rate = hits / (hits + others)
    if (timed := design.across_subjects) is not None and timed.stretches is not None:
        alone = replace(design, shared=None)
        subjects = alone.subjects if alone.units is None else alone.units
        assert subjects is not None
        both = replace(alone, units=subject_and_label(subjects, timed.stretches))
        each = (exact_rate(happened, own, tail) for own in (alone, timed, both))
        return Estimate(*np.clip(crossed_interval(*each), 0, 1).tolist())
    if design.stretches is not None:
        crowding = design.crowding(happened, tail)
        return Estimate(rate, *rate_limits(hits / crowding, others / crowding, tail))
    if (units := design.subjects if design.units is None else design.units) is None:
        return Estimate(rate, *rate_limits(hits, others, tail))
    units = np.unique_inverse(units).inverse_indices
    shares = np.bincount(units, count * happened) / np.bincount(units, count)
    return Estimate(rate, min(1 - _upper_bound(1 - shares, tail), rate), max(_upper_bound(shares, tail), rate))


def rate_limits(hits: float, others: float, tail: float) -> tuple[float, float]:
    """Clopper and Pearson's. The counts may be fractions."""
    lower = special.betaincinv(hits, others + 1, tail) if hits else 0.0
    return float(lower), float(special.betaincinv(hits + 1, others, 1 - tail)) if others else 1.0


def _upper_bound(shares: np.ndarray, tail: float) -> float:
    from scipy.optimize import brentq

    if shares.min() == 1:
        return 1.0
    return brentq(lambda limit: chance_of_mean_above(limit, shares) - tail, 0, 1, xtol=1e-12)


def chance_of_rate_above(limit: float, hits: float, size: float) -> float:
    """P(Binomial(size, limit) ≤ hits): the p-value against a rate of `limit` or more. Counts may be fractions."""
    return float(special.betainc(size - hits, hits + 1, 1 - limit)) if hits < size else 1.0


def chance_of_mean_above(limit: float, shares: np.ndarray) -> float:
    """Gaffke's p-value against a mean of `limit` or more."""
    if np.isin(shares, (0, 1)).all():
        return chance_of_rate_above(limit, shares.sum(), len(shares))
    return _chance_above_zero(*np.unique(np.append(shares, 1.0) - limit, return_counts=True))


def _chance_above_zero(scales: np.ndarray, counts: np.ndarray) -> float:
    """P(Σ scaleᵢ · Gamma(countᵢ) > 0), for sorted scales.

    It is the integral of M(z) / (2πi z) up the line through the saddle point, where M is the sum's moment function.
    """
    from scipy.optimize import brentq

    if scales[0] >= 0 or scales[-1] <= 0:
        return float(scales[0] >= 0)
    scales = scales / scales[-1]
    saddle = brentq(lambda z: z * (counts @ (scales / (1 - z * scales))) - 1, 0, 1 - 1e-15)
    width = (counts @ np.square(scales / (1 - saddle * scales)) + saddle**-2) ** -0.5
    z = saddle + 1j * width * np.sinh(_NODES)
    heights = (np.exp(-(np.log(1 - z[:, None] * scales) * counts).sum(axis=1)) / z).real * np.cosh(_NODES)
    return float(np.clip(np.trapezoid(heights, dx=_STEP) * width / np.pi, 0, 1))
