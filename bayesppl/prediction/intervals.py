"""Equal-tailed intervals of the class probabilities, as weighted quantiles over the draws."""

import numpy as np

from ..numerics import kernel, vectorised_kernel
from .draw_weights import DrawSums, variance_of_share, weigh_draws
from .spread import DrawBlock

#: How far an end may be from its value under all draws.
_TOLERANCE = 0.02
#: It spans so many standard errors on the worse side of the worst end, and usually more, since the stages double.
_STANDARD_ERRORS = 2.4
#: The effective draws beyond each end. They keep the coverage, also of probabilities far below the tolerance.
_DRAWS_IN_A_TAIL = 6.0
#: It keeps rounding in a sum of weights from moving a quantile that falls exactly on a draw.
_SLACK = 1e-12
#: The least or the largest of so many values cuts off about a ninth of all, which usually holds a tail's quantile.
_PIVOTS = 8
#: A quantile counts as in a tail with less than this share of the weight beyond it.
_THIN = 0.2


def tally_intervals(bounds: np.ndarray, prob: float, block: DrawBlock, fewest: float) -> tuple[np.ndarray, np.ndarray]:
    """The `WholeTally` that fills the (row, label, bound) `bounds`."""
    sums, tail = DrawSums.empty(len(block.rows), 0), (1 - prob) / 2
    own, needed = np.empty((len(block.rows), *bounds.shape[1:])), np.zeros(len(block.rows))
    _tally(block.log_density, block.log_prior, block.weighted, fewest, tail, sums.array, own, needed)
    bounds[block.rows] = own
    return sums.ess, np.maximum(needed, block.log_density.shape[2] * _DRAWS_IN_A_TAIL / (tail * sums.ess))


@kernel
def _tally(
    scores: np.ndarray,
    log_prior: np.ndarray,
    weighted: bool,
    fewest: float,
    tail: float,
    sums: np.ndarray,
    bounds: np.ndarray,
    needed: np.ndarray,
) -> None:
    """`fewest` is 0 before the last stage, and only then is `needed` worked out."""
    n_rows, n_labels, n_draws = scores.shape
    proba, weight, even = np.empty((n_labels, n_draws)), np.empty(n_draws), np.empty(n_draws)
    work = np.empty((4, n_draws))
    for row in range(n_rows):
        weigh_draws(scores[row], log_prior[row % len(log_prior)], weighted, proba, weight, even, sums[row])
        mass, possible = sums[row, 0, 0], sums[row, 0, 3]
        ess = mass * mass / sums[row, 0, 1]
        for draw in range(n_draws):
            weight[draw], even[draw] = weight[draw] * (1 / mass), even[draw] * (1 / possible)
        for label in range(n_labels):
            lower, upper = equal_tails(proba[label], weight, tail, work) if possible else (np.nan, np.nan)
            if ess < fewest:
                plain_lower, plain_upper = equal_tails(proba[label], even, tail, work)
                lower, upper = min(lower, plain_lower), max(upper, plain_upper)
            elif fewest == 0:
                for level, end in ((tail, lower), (1 - tail, upper)):
                    needed[row] = max(needed[row], _draws_needed(proba[label], weight, ess, level, end))
            bounds[row, label, 0], bounds[row, label, 1] = lower, upper


@vectorised_kernel
def _draws_needed(values: np.ndarray, weight: np.ndarray, ess: float, level: float, end: float) -> float:
    """An end will do if the weights below it, a tolerance to either side, are clearly short of and past `level`."""
    short = past = sandwich = 0.0
    for draw in range(len(values)):
        value, own = values[draw], weight[draw]
        short += own if value < end - _TOLERANCE else 0.0
        past += own if value <= end + _TOLERANCE else 0.0
        step = own * (1 - level if value < end else level if value > end else 0.0)
        sandwich += step * step
    needed = 0.0
    for share, bounded in ((short, end > _TOLERANCE), (past, end < 1 - _TOLERANCE)):
        if bounded:
            between = (share + level) / 2
            scaled = sandwich * between * (1 - between) / (level * (1 - level))
            variance = variance_of_share(between, scaled, ess, len(values))
            needed = max(needed, len(values) * variance * (_STANDARD_ERRORS / (share - level)) ** 2)
    return needed


@kernel
def equal_tails(values: np.ndarray, weight: np.ndarray, tail: float, work: np.ndarray) -> tuple[float, float]:
    """The least values up to which the weights, which sum to 1, reach `tail` and 1 − `tail`. `work` has four rows.

    One pass first leaves out most of the middle.
    """
    low, high, up_to_low, below_high = -np.inf, np.inf, 0.0, 1.0
    for attempt in range(_PIVOTS if tail < _THIN else 0):
        least, most = _extremes(values, attempt)
        if up_to_low < tail and least > low:
            low, up_to_low = least, _weight_below(values, weight, least)[1]
        if below_high >= 1 - tail - _SLACK and most < high:
            high, below_high = most, _weight_below(values, weight, most)[0]
        if up_to_low >= tail and below_high < 1 - tail - _SLACK and low < high:
            outer, outer_weight, size = work[2], work[3], np.uint64(0)
            for at in range(np.uint64(len(values))):
                value = values[at]
                outer[size], outer_weight[size] = value, weight[at]
                size += np.uint64((value <= low) | (value >= high))
            values, weight, middle = outer[:size], outer_weight[:size], below_high - up_to_low
            break
    else:
        middle = 0.0
    return _select(values, weight, tail, 1 - middle, work), _select(values, weight, 1 - tail - middle, 1 - middle, work)


@kernel
def _extremes(values: np.ndarray, shift: int) -> tuple[float, float]:
    """Of a few evenly spaced values."""
    least, most = np.inf, -np.inf
    for at in range(_PIVOTS):
        value = values[(_PIVOTS * at + shift) * len(values) // _PIVOTS**2]
        least, most = min(least, value), max(most, value)
    return least, most


@kernel
def _select(values: np.ndarray, weight: np.ndarray, level: float, mass: float, work: np.ndarray) -> float:
    """Hoare's selection of the least value up to which the weights, which sum to `mass`, reach `level`."""
    wanted, count, kept, kept_weight = max(level - _SLACK, 1e-300), len(values), work[0], work[1]
    while True:
        pivot = values[count // 2]
        if not _THIN * mass < wanted < (1 - _THIN) * mass:
            least, most = _extremes(values[:count], _PIVOTS // 2)
            pivot = least if wanted < mass / 2 else most
        below, up_to = _weight_below(values[:count], weight[:count], pivot)
        if below < wanted <= up_to:
            return pivot
        sign = 1.0 if wanted <= below else -1.0
        wanted, mass = (wanted, below) if wanted <= below else (wanted - up_to, mass - up_to)
        size = np.uint64(0)
        for at in range(np.uint64(count)):
            value = values[at]
            kept[size], kept_weight[size] = value, weight[at]
            size += np.uint64(sign * value < sign * pivot)
        if size == 0:  # Rounding left a little weight unaccounted for.
            return pivot
        values, weight, count = kept, kept_weight, len(kept[:size])


@vectorised_kernel
def _weight_below(values: np.ndarray, weight: np.ndarray, pivot: float) -> tuple[float, float]:
    """Without and with the pivot's own."""
    below = up_to = 0.0
    for at in range(len(values)):
        own = weight[at]
        below += own if values[at] < pivot else 0.0
        up_to += own if values[at] <= pivot else 0.0
    return below, up_to
