"""Maximum likelihood and the posterior mode of a declared density.

Both are maxima over the parameters as they were declared. PyMC's transforms serve only to keep the search within the
priors' support, so their Jacobians are left out.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from ...errors import InputError
from ...notices import ignoring_warnings
from ...wording import listed
from ..nuts.compiled_model import CompiledModel
from .declaration import Declaration
from .row_graph import Point

#: Budgets of time: Newton's method takes two gradients for each number in every step.
_MOST_NUMBERS = 1000
_MOST_STEPS = 200
#: In nats: a step that gains less ends the search.
_LEAST_GAIN = 1e-11
#: A second search starts about one standard error away. A maximum is unique if it comes back to within this share of
#: that, or if the parameter itself comes back to within `_SAME_VALUE`, as it does at the edge of its range.
_SAME_PLACE = 0.01
_SAME_VALUE = 1e-5

#: The loss and its gradient.
type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def point_estimate(
    declaration: Declaration, trial: Point, estimate: str, progress: bool, start: Point | None = None
) -> Point:
    model = declaration.sampling_model(trial, marginal=True)
    for rv in model.free_RVs if start else ():
        model.set_initval(rv, start and start[rv.name])
    prior = {*(rv.name for rv in model.free_RVs), *(term.name for term in declaration.traced.model.potentials)}
    terms = [term for term in [*model.basic_RVs, *model.potentials] if estimate == "map" or term.name not in prior]
    with ignoring_warnings():
        compiled = CompiledModel(model, terms, progress=progress)
        first = compiled.start(0)
    if len(first) > _MOST_NUMBERS:
        raise InputError(
            f"The density has {len(first):,} parameters, over the limit of {_MOST_NUMBERS:,} for a point estimate. "
            'Use estimate="posterior".'
        )

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compiled.log_density(flat)
        return (-value, -gradient) if value > -np.inf else (np.inf, np.full(len(flat), np.nan))

    if loss(first)[0] == np.inf:
        raise InputError(
            declaration.impossible_training_rows(trial)
            or "The search cannot start, since the log density is not finite at the priors' centres. Check that scales "
            "and rates stay positive."
        )
    names, rng = [rv.name for rv in model.free_RVs], np.random.default_rng(0)
    with np.errstate(all="ignore"), ignoring_warnings(RuntimeWarning):
        rough = optimize.minimize(loss, first, jac=True, method="L-BFGS-B").x
        best, scale = _newton(loss, rough if loss(rough)[0] < np.inf else first)
        # Where the density has a pole, the search ends on a slope, or where the floats run out.
        pole = ~(np.abs(loss(best)[1]) * scale < 0.1) | (scale < 1e-13 * np.abs(best))
        if pole.any():
            parts = zip(names, compiled.split(pole), strict=True)
            raise _unbounded([name for name, part in parts if part.any()], estimate)
        ends = [best]
        for _ in range(2):
            # Outwards, so that a parameter that was on its way to infinity stays further out.
            push = np.copysign(scale, best) * rng.uniform(0.2, 1, len(best))
            while loss(best + push)[0] == np.inf:
                push /= 2
            ends.append(_newton(loss, best + push)[0])
        values = compiled.constrained(np.array(ends), names)
        moved = compiled.split((np.abs(ends - best) > _SAME_PLACE * scale)[1:])
        loose = {
            name
            for name, by_search in zip(names, moved, strict=True)
            for away, other in zip(by_search, values[name][1:], strict=True)
            if away.any() and not _same_value(values[name][0], other)
        }
    if loose:
        raise _undetermined([name for name in names if name in loose], estimate)
    return {name: np.asarray(values[name][0]) for name in names}


def _same_value(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).max() <= _SAME_VALUE * np.abs(one).max() + 1e-9)


def _newton(loss: Objective, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimum, and each number's standard error given the others, capped by its size.

    SciPy's methods stop by tolerances that depend on the data's units, and do not leave a saddle point.
    """
    value, gradient = loss(at)
    scale = np.maximum(np.abs(at), 1)
    for _ in range(_MOST_STEPS):
        size = np.maximum(np.abs(at), 1)
        steps = np.diag(np.maximum(1e-4 * scale, 4 * np.spacing(np.abs(at))))
        hessian = np.array([(loss(at + step)[1] - loss(at - step)[1]) / (2 * step.sum()) for step in steps])
        if not np.isfinite(hessian).all():
            return at, np.where(np.isfinite(hessian).all(axis=1), scale, np.nan)
        rough, scale = scale, np.minimum(np.abs(np.diag(hessian)) ** -0.5, size)
        if (scale < 1e-2 * rough).any():  # The differences were too coarse.
            continue
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2 * np.outer(scale, scale))
        step = -scale * (axes @ (axes.T @ (scale * gradient) / np.maximum(np.abs(curvatures), 1e-12)))
        if curvatures[0] < -1e-3 and -gradient @ step < 1e-3:  # A saddle, such as a mixture of equal components.
            step = step + scale * axes[:, 0]
        step /= max(1, np.abs(step / size).max())
        for _ in range(40):
            if (tried := loss(at + step))[0] <= value:
                break
            step /= 2
        else:
            return at, scale
        gain, at, (value, gradient) = value - tried[0], at + step, tried
        if gain < _LEAST_GAIN:
            return at, scale
    return at, np.where(np.abs(step) > _SAME_PLACE * scale, np.nan, scale)


def _unbounded(names: list[str], estimate: str) -> InputError:
    return InputError(
        f"estimate={estimate!r} does not exist here: the search does not settle in {listed(names)}. The density grows "
        "without limit when a scale shrinks to zero, as it can for a label with one value, a mixture component or a "
        'hierarchical prior. Use estimate="posterior".'
    )


def _undetermined(names: list[str], estimate: str) -> InputError:
    remedy = 'estimate="map" or "posterior", which use the priors' if estimate == "mle" else 'estimate="posterior"'
    return InputError(
        f"estimate={estimate!r} does not exist here: the rows determine no single finite value of {listed(names)}. "
        "That happens to a parameter that only a prior uses, a redundant one, one whose label or level has no rows, "
        f"and a regression that separates the labels. Remove it, or use {remedy}."
    )
