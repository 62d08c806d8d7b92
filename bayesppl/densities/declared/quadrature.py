"""Many small integrals at once: sums over discrete unknowns, and adaptive quadrature over continuous ones.

Continuous coordinates are standardised, so that their prior has its bulk within a few units of 0. Each problem's rule
is centred and scaled on its own peak, and grows until two successive rules agree. No problem affects another.
"""

import itertools
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ...numerics import blocks, kernel, lane_exp, placed_points, symmetric_eigen

#: A coordinate's support: the real line, all the integers, or else, if positive, so many values from 0.
CONTINUOUS, INTEGERS = 0, -1
#: In nats: the accuracy that is promised, and how closely two successive rules must agree.
ACCURACY, _AGREEMENT = 0.01, 0.002
#: By dimension, the nodes on each axis of the Gauss–Hermite rules, which are tried first.
_HERMITE_ORDERS = {1: (5, 9, 16), 2: (3, 5, 9), 3: (3, 5, 8), 4: (3, 5), 5: (3, 4), 6: (3, 4)}
#: The dense rules: nodes on each axis, or past three dimensions Sobol points in all. No grid is nested in the next,
#: since nested ones can agree exactly across a jump. The one at `_SURVEY` is fine enough to notice a second peak.
_DENSE_ORDERS = {1: (41, 87, 181, 383, 797, 1667, 3467, 7207, 15013), 2: (29, 47, 73, 113, 181), 3: (25, 33, 45)}
_SOBOL_POINTS = (4096, 16384, 65536)
_SURVEY = {1: 3, 2: 2}
MOST_DIMENSIONS = max(_HERMITE_ORDERS)
#: How far past the peak a dense rule reaches, in the prior's units.
_REACH = 30.0
#: The search for a peak: its most steps, its finite difference in widths of the peak, and the multiples of Newton's
#: step that it tries. No axis of a rule grows wider than `_WIDEST` priors.
_MOST_STEPS, _DIFFERENCE, _STRIDES, _WIDEST = 30, 0.5, np.array([1 / 16, 1 / 4, 1, 4]), 3.0
#: The most times that the search narrows because the integrand ends within a finite difference of it.
_MOST_EDGES = 4
#: A sum over the integers stops when its latest ring holds less than this share, or at this distance from 0.
_NEGLIGIBLE, _FARTHEST = 1e-5, 8192
#: The points that are evaluated at once: a few such arrays stay in the processor's cache.
_BLOCK_POINTS = 65536


class LogIntegral(NamedTuple):
    value: np.ndarray
    #: An estimate of the error in `value`. It is a scalar 0 where nothing was approximated.
    error: np.ndarray = np.zeros(())


#: From problems, in rising order, and their (problem, node, coordinate) points to the log integrand at each.
type Integrand = Callable[[np.ndarray, np.ndarray], LogIntegral]
#: From some positions among the problems to their points and log weights.
type Nodes = Callable[[slice], tuple[np.ndarray, np.ndarray]]


class Effort(Enum):
    #: Use one small rule, where any fixed score will do.
    ROUGH = auto()
    #: Start with the smallest rules, and believe the first two if they agree.
    TRUSTING = auto()
    #: Start with those, but believe them only if they agree far more closely than is needed.
    QUICK = auto()
    #: Use one dense rule, which spans the prior, to check those.
    SURVEY = auto()
    #: Start with that dense rule.
    THOROUGH = auto()


def integrate(f: Integrand, problems: np.ndarray, supports: Sequence[int], effort: Effort) -> LogIntegral:
    """The log of each problem's integral. It is NaN where the integrand is undefined, and not merely in its tails."""
    finite = [at for at, support in enumerate(supports) if support > 0]
    outer = finite or [at for at, support in enumerate(supports) if support == INTEGERS][:1]
    with np.errstate(all="ignore"):
        if supports and not outer:
            return _over_reals(f, problems, len(supports), effort)
        f = integrated_but_for(outer, f, supports, effort)
        if outer and not finite:
            return _over_integers(f, problems)
        return _over_points(f, problems, np.array(list(itertools.product(*(range(supports[at]) for at in outer)))))


def integrated_but_for(outer: Sequence[int], f: Integrand, supports: Sequence[int], effort: Effort) -> Integrand:
    """The integrand over the coordinates `outer`, which are in rising order, with the others integrated out."""
    inner = [at for at in range(len(supports)) if at not in outer]
    if not inner:
        return f

    def marginal(problems: np.ndarray, points: np.ndarray) -> LogIntegral:
        shape = points.shape[:2]
        fixed, owners = points.reshape(shape[0] * shape[1], len(outer)), problems.repeat(shape[1])

        def conditional(cases: np.ndarray, free: np.ndarray) -> LogIntegral:
            whole = np.empty((*free.shape[:2], len(supports)))
            whole[..., list(outer)], whole[..., inner] = fixed[cases, None], free
            return f(owners[cases], whole)

        value, error = integrate(conditional, np.arange(len(owners)), [supports[at] for at in inner], effort)
        return LogIntegral(value.reshape(shape), error.reshape(shape))

    return marginal


def _weighted_sum(
    f: Integrand, problems: np.ndarray, n_nodes: int, nodes: Nodes, *, strict: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The log sum, and the error that it inherits. Unless `strict`, a node where the integrand overflows counts 0."""
    total, inherited = np.empty(len(problems)), np.zeros(len(problems))
    for part in blocks(len(problems), _BLOCK_POINTS // n_nodes):
        points, log_weights = nodes(part)
        values, errors = f(problems[part], points)
        values = values + log_weights
        total[part] = _log_sums(values, strict)
        if errors.ndim:
            inherited[part] = np.nan_to_num((np.exp(_defined(values) - total[part, None]) * errors).sum(axis=1))
    return total, inherited


@kernel
def _log_sums(values: np.ndarray, strict: bool) -> np.ndarray:
    totals = np.empty(len(values))
    for problem in range(len(values)):
        top, mass, undefined = -np.inf, 0.0, 0.0
        for value in values[problem]:
            if value < np.inf:
                top = max(top, value)
            elif strict:
                undefined += value
        for value in values[problem]:
            mass += lane_exp(value - top) if top - 40 < value <= top else 0.0
        totals[problem] = undefined or top + np.log(mass)
    return totals


def _defined(values: np.ndarray) -> np.ndarray:
    return np.where(values < np.inf, values, -np.inf)


def _over_points(f: Integrand, problems: np.ndarray, points: np.ndarray) -> LogIntegral:
    def nodes(part: slice) -> tuple[np.ndarray, np.ndarray]:
        return np.tile(points.astype(float), (part.stop - part.start, 1, 1)), np.zeros(1)

    return LogIntegral(*_weighted_sum(f, problems, len(points), nodes, strict=True))


def _over_integers(f: Integrand, problems: np.ndarray) -> LogIntegral:
    """Outwards from 0, in rings that double."""
    total, inherited, share = np.full(len(problems), -np.inf), np.zeros(len(problems)), np.ones(len(problems))
    active, done, reach = np.arange(len(problems)), -1, 8
    while len(active) and reach <= _FARTHEST:
        ring = np.arange(-reach, reach + 1)
        value, error = _over_points(f, problems[active], ring[np.abs(ring) > done, None])
        total[active] = np.logaddexp(total[active], value)
        share[active] = np.nan_to_num(np.exp(value - total[active]))
        inherited[active] += share[active] * (error - inherited[active])
        active = active[(share[active] > _NEGLIGIBLE) | np.isneginf(total[active])]
        done, reach = reach, 2 * reach
    return LogIntegral(total, inherited + share)


def _over_reals(f: Integrand, problems: np.ndarray, d: int, effort: Effort) -> LogIntegral:
    centre, height = _start(f, problems, d)
    total, error = height.copy(), np.zeros(len(problems))
    active = np.flatnonzero(np.isfinite(height))
    axes, cut_off = np.zeros((len(problems), d, d)), np.zeros(len(problems), dtype=bool)
    centre[active], axes[active], cut_off[active] = _peak(f, problems[active], centre[active])
    change = np.zeros(len(problems))
    for step, (n_nodes, rule) in enumerate(_rules(d, effort)):
        if not len(active):
            break
        nodes = partial(_placed, rule, centre[active], axes[active])
        value, inherited = _weighted_sum(f, problems[active], n_nodes, nodes, strict=False)
        latest = np.nan_to_num(np.abs(value - total[active]), nan=1.0, posinf=1.0) if step else 0.0
        # Agreement may be chance, between the first two rules or after a large change.
        caution = 1 if effort is Effort.TRUSTING else 100
        own = caution * latest if step == 1 else np.maximum(latest, change[active] / 8)
        total[active], error[active], change[active] = value, own + inherited, latest
        if step:
            active = active[own > _AGREEMENT]
    # Along a jump in several dimensions the rules converge erratically, so their agreement proves little.
    return LogIntegral(total, np.where(cut_off & (d > 1), np.maximum(error, 2 * ACCURACY), error))


def _start(f: Integrand, problems: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """A point where each integrand is positive, and its log there; failing that, −inf, or NaN if it is undefined."""
    centre = np.zeros((len(problems), d))
    height = f(problems, centre[:, None]).value[:, 0]
    height = np.where(height < np.inf, height, np.nan)
    if len(lost := np.flatnonzero(~np.isfinite(height))):
        scan = _scan(d)
        for part in blocks(len(lost), _BLOCK_POINTS // len(scan)):
            some = lost[part]
            values = _defined(f(problems[some], np.tile(scan, (len(some), 1, 1))).value)
            centre[some], best = scan[values.argmax(axis=1)], values.max(axis=1)
            height[some] = np.where(np.isfinite(best), best, height[some])
    return centre, height


@cache
def _scan(d: int) -> np.ndarray:
    """Points far out into the prior's tails, and in several dimensions many more across its bulk."""
    wide = 2 * np.sinh(5 * (2 * _sobol(d, 512) - 1))
    return wide if d == 1 else np.vstack([wide, 3 * special.ndtri(_sobol(d, 2048))])


def _peak(f: Integrand, problems: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each peak's place, its principal axes as rows one deviation long, and whether it lies by an edge.

    It is Newton's method, with differences over a good part of the peak's width, so that a kink does not mislead it.
    """
    n, d = centre.shape
    axes, edges, active = np.tile(np.eye(d), (n, 1, 1)), np.zeros(n), np.arange(n)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        points = placed_points(centre[active], _stencil(d)[None], axes[active])
        values = _defined(f(problems[active], points).value)
        inside = np.isfinite(values).all(axis=1)
        gradient, curvature = _derivatives(np.where(inside[:, None], values, 0.0), d)
        sharpness, turn = symmetric_eigen(curvature)
        directions = _along(turn, axes[active])
        least = np.maximum(np.square(directions).sum(axis=2) / _WIDEST**2, 1 / 16)
        sharpness = np.where(inside[:, None], np.clip(sharpness, least, 1e4), 4.0)
        axes[active] = directions / np.sqrt(sharpness)[..., None]
        step = (turn * gradient[:, None]).sum(axis=2) / np.sqrt(sharpness)
        move = _along(step[:, None], axes[active])
        settled = inside & (np.abs(step) < 0.5).all(axis=1) & (np.abs(np.log2(sharpness)) < 1).all(axis=1)
        centre[active[settled]] += move[settled, 0]
        active, points, values, move, inside = (part[~settled] for part in (active, points, values, move, inside))
        if len(active):
            tried = centre[active, None] + _STRIDES[:, None] * move
            values = np.hstack([values, _defined(f(problems[active], tried).value)])
            centre[active] = np.hstack([points, tried])[np.arange(len(active)), values.argmax(axis=1)]
            edges[active] += ~inside
            active = active[edges[active] < _MOST_EDGES]
    if d > 1:
        variances, directions = symmetric_eigen(_along(np.ascontiguousarray(axes.mT), axes))
        # Rounding may have taken the smallest below zero.
        axes = np.sqrt(variances.clip(min=1e-15 * variances.max(axis=1, keepdims=True)))[..., None] * directions
    return centre, axes, edges >= _MOST_EDGES


def _along(steps: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """`steps @ axes`, which is slow for small matrices."""
    return placed_points(np.zeros(axes.shape[:2]), np.ascontiguousarray(steps), axes)


@cache
def _stencil(d: int) -> np.ndarray:
    """The centre, a step along each axis and each pair of axes, and those steps reversed."""
    first, second = np.triu_indices(d, 1)
    steps = np.vstack([np.eye(d), np.eye(d)[first] + np.eye(d)[second]])
    return _DIFFERENCE * np.vstack([np.zeros(d), steps, -steps])


def _derivatives(values: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the negated Hessian, from the values on the stencil."""
    forward, backward = np.split(np.clip(values[:, 1:] - values[:, :1], -1e100, 1e100), 2, axis=1)
    bends = -(forward + backward) / _DIFFERENCE**2
    curvature, (first, second) = bends[:, :d, None] * np.eye(d), np.triu_indices(d, 1)
    curvature[:, first, second] = curvature[:, second, first] = (bends[:, d:] - bends[:, first] - bends[:, second]) / 2
    return (forward - backward)[:, :d] / (2 * _DIFFERENCE), curvature


#: From the reach along each (problem, axis), in the axis's own lengths, to nodes in those lengths and log weights.
type _Rule = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _rules(d: int, effort: Effort) -> list[tuple[int, _Rule]]:
    dense: list[tuple[int, _Rule]] = [(order**d, partial(_sinh_rule, order)) for order in _DENSE_ORDERS.get(d, ())]
    dense = dense or [(size, partial(_fixed, _sobol_rule, size)) for size in _SOBOL_POINTS]
    small: list[tuple[int, _Rule]] = [(order**d, partial(_fixed, _hermite_rule, order)) for order in _HERMITE_ORDERS[d]]
    if effort in (Effort.ROUGH, Effort.TRUSTING, Effort.QUICK):
        return small[1:2] if effort is Effort.ROUGH else small + dense
    return dense[_SURVEY.get(d, 0) :][: 1 if effort is Effort.SURVEY else None]


def _placed(rule: _Rule, centre: np.ndarray, axes: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
    centre, axes = centre[part], axes[part]
    widths = np.linalg.norm(axes, axis=2)
    nodes, log_weights = rule((_REACH + np.linalg.norm(centre, axis=1, keepdims=True)) / widths)
    points = placed_points(centre, np.ascontiguousarray(nodes), axes)
    return points, log_weights + np.log(widths).sum(axis=1, keepdims=True)


def _fixed(
    rule: Callable[[int, int], tuple[np.ndarray, np.ndarray]], size: int, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nodes, log_weights = rule(reach.shape[1], size)
    return nodes[None], log_weights


@cache
def _grid(d: int, order: int) -> np.ndarray:
    return np.indices((order,) * d).reshape(d, -1).T


@cache
def _hermite_rule(d: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = special.roots_hermitenorm(order)
    return nodes[_grid(d, order)], (np.log(weights) + nodes**2 / 2)[_grid(d, order)].sum(axis=1)


def _sinh_rule(order: int, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The trapezoid rule in t, where x = sinh t: fine at the peak, and ever coarser out to the prior's tails."""
    d, end = reach.shape[1], np.arcsinh(reach)[..., None]
    t = end * np.linspace(-1, 1, order)
    nodes, log_weights = np.sinh(t), np.log(np.cosh(t) * 2 * end / (order - 1))
    return nodes[:, np.arange(d), _grid(d, order)], log_weights[:, np.arange(d), _grid(d, order)].sum(axis=2)


@cache
def _sobol(d: int, size: int) -> np.ndarray:
    return stats.qmc.Sobol(d, rng=0).random(size).clip(1e-12, 1 - 1e-12)


@cache
def _sobol_rule(d: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Importance sampling, from a proposal with heavier tails than the peak's."""
    nodes = stats.t.ppf(_sobol(d, size), 5)
    return nodes, -stats.t.logpdf(nodes, 5).sum(axis=1) - np.log(size)
