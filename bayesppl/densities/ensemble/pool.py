"""The log-linear pool: P(label | x) ∝ share · exp(offset + Σ weight · the member's log likelihood ratio)."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg, special

from ...numerics import any_missing, lane_log, log_mean_exp, vectorised_kernel
from ...storage import Saved
from ..held_out import can_judge
from .training_rows import TrainingRows

#: The shape and the rate of the Gamma prior on the sum of the weights, which share it evenly. Offsets are Normal(0, 1).
_PRIOR = (1.0, 1.0)
#: A few dozen subjects say little about the weights, so with groups those stay nearer to even. This was tuned on
#: simulated subjects with no, weak, moderate and strong signals.
_SUBJECTS_PRIOR = (12.0, 14.0)
#: A member's log ratio s counts as reach · asinh(s / reach), so only logarithmically past about `reach` nats. It was
#: tuned with the prior on the tuning tables of benchmarks/tables.py.
_REACH = 12.0
#: A user's member may overstate its ratios many times over. They count in full if that gains so many held-out nats.
_DECISIVE = 3.0
#: The log ratio that stands for minus infinity, near the least whose exponential float64 holds.
_RULED_OUT = -700.0
#: The grid over the overall scale, in standard deviations. It reaches further on the cautious side.
_SCALE_STEPS = np.arange(-6.0, 4.0)
#: The logit at which `bend` is half of it, and the prior's spread of the factor on that. Both were chosen for the
#: coverage of simulated truths, on other seeds than those of benchmarks/calibration.py.
_HALF_BENT = 4.5
_BEND_PRIOR = 1.2


def log_ratios(scores: np.ndarray, reach: float) -> np.ndarray:
    """Log densities over (..., label) against the likeliest label's, softened. Ruling out all labels says nothing."""
    top = scores.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        ratios = np.where(top == -np.inf, 0.0, scores - top)
    return reach * np.arcsinh(np.maximum(ratios, _RULED_OUT) / reach)


@vectorised_kernel
def _move_terms(
    ratios: np.ndarray, drawn: np.ndarray, reach: float, tempering: np.ndarray, moved: np.ndarray, sizes: np.ndarray
) -> None:
    """`log_ratios` under each draw, which is too slow in NumPy."""
    n_rows, n_labels, n_draws = drawn.shape
    top = np.empty(n_draws)
    for row in range(n_rows):
        top[:] = -np.inf
        for label in range(n_labels):
            source, own, total = drawn[row, label], moved[row, label], 0.0
            for draw in range(n_draws):
                own[draw] = source[draw] if source[draw] > -np.inf else _RULED_OUT
                total += own[draw]
            mean, ratio = total / n_draws, ratios[row, label]
            for draw in range(n_draws):
                own[draw] += ratio - mean
                top[draw] = own[draw] if own[draw] > top[draw] else top[draw]
        squares, factor = 0.0, -reach * tempering[row]
        for label in range(n_labels):
            own, total = moved[row, label], 0.0
            for draw in range(n_draws):
                below = min(top[draw] - own[draw], -_RULED_OUT) / reach
                own[draw] = factor * lane_log(below + np.sqrt(1 + below * below))
                total += own[draw]
            for draw in range(n_draws):
                own[draw] -= total / n_draws
                squares += own[draw] * own[draw]
        sizes[row] = np.sqrt(squares)


def presence_of(values: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """How far each row's observed columns can repeat each other's evidence: exactly 1 for all of them, and 0 for none.

    With e the evidence of each observed column, it is 1.1 Σe − Σe² / Σe, over the same figure for a complete row.
    Σe − Σe² / Σe is the evidence in the columns other than one that is picked in proportion to its own. The extra tenth
    keeps the measure steady where one column has nearly all the evidence.
    """
    if not any_missing(values):
        return np.full(len(values), float(evidence.any()))
    seen = ~np.isnan(values) & (evidence > 0)
    total, squares = (np.append(seen @ power, power.sum()) for power in (evidence, evidence**2))
    repetition = (1.1 * total - squares / total.clip(min=1e-300)).clip(min=0)
    complete = (seen == (evidence > 0)).all(axis=1) & evidence.any()
    return np.where(complete, 1.0, repetition[:-1] / max(repetition[-1], 1e-300))


class HeldOutRows(NamedTuple):
    """What the pool knows of the held-out rows, besides their scores."""

    y: np.ndarray
    #: As in `Pool.terms`.
    presence: np.ndarray
    #: How many independent rows each is worth, and the codes of those that were held out together.
    worth: np.ndarray
    units: np.ndarray
    #: As in `TrainingRows`.
    gap_scores: np.ndarray

    @classmethod
    def of(cls, training: TrainingRows) -> Self:
        at = training.judged
        presence = presence_of(training.rows.values[at], training.evidence)
        return cls(training.y[at], presence, training.weights[at], training.units[at], training.gap_scores[at])


def _able_to_judge(scores: np.ndarray, judged: HeldOutRows) -> tuple[np.ndarray, HeldOutRows]:
    rows = can_judge(judged.y, judged.units)
    return scores[:, rows], HeldOutRows(*(part[rows] for part in judged))


@dataclass(frozen=True, eq=False)
class Pool:
    #: The members' weights, then the labels' offsets.
    coefficients: Annotated[np.ndarray, Saved("coefficients")]
    #: Their posterior precision, by Laplace's approximation.
    precision: Annotated[np.ndarray, Saved("precision")]
    #: The label shares of the rows that the pool was fitted to.
    shares: Annotated[np.ndarray, Saved("shares")]
    reach: Annotated[float, Saved("reach")]
    #: 1 / the sum of the weights: how many times over the members count their evidence.
    temperature: Annotated[float, Saved("temperature")]
    #: The posterior of a factor on all the coefficients, as points and their probabilities.
    scales: Annotated[np.ndarray, Saved("scales")]
    scale_shares: Annotated[np.ndarray, Saved("scale_shares")]
    #: How far the pool's form may be wrong in its tails: the spread of a factor on `bend`. It serves the draws alone.
    bend_spread: Annotated[float, Saved("bend_spread")] = 0.0
    #: The part of the bend that a draw undoes, since it would change the scale by more than the held-out rows allow.
    bend_as_scale: Annotated[float, Saved("bend_as_scale")] = 0.0

    @classmethod
    def of(cls, scores: np.ndarray, judged: HeldOutRows, *, grouped: bool = False, may_overstate: bool = False) -> Self:
        """Fit to held-out (member, row, label) log densities."""
        n_members, n_labels = len(scores), scores.shape[2]
        counts = np.bincount(judged.y, judged.worth, n_labels)
        scores, judged = _able_to_judge(scores, judged)
        start = np.concatenate([np.full(n_members, 0.5 / max(n_members, 1)), np.zeros(n_labels)])
        shares = (counts + 1) / (counts + 1).sum()
        pool = cls(start, np.eye(len(start)), shares, _REACH, 1.0, *np.ones((2, 1)))
        prior = _SUBJECTS_PRIOR if grouped else _PRIOR
        pool, loss = pool._optimised(scores, judged, prior)
        if may_overstate:
            linear, linear_loss = replace(pool, reach=-_RULED_OUT)._optimised(scores, judged, prior)
            pool = linear if linear_loss < loss - _DECISIVE else pool
        if n_members:
            pool = replace(pool, temperature=1 / pool.weights.sum())
        if (judged.presence < 1).any():  # The temperature has changed these rows' terms.
            pool, _ = pool._optimised(scores, judged, prior)
        return pool._with_scales(pool.terms(scores, judged.presence), judged, prior)

    def with_bend(self, scores: np.ndarray, judged: HeldOutRows) -> Self:
        """One Newton step gives the posterior of the factor, once the overall scale has done what it can.

        The spread is the root of its mean square, since the pool's own answer takes the factor for 0.
        """
        scores, judged = _able_to_judge(scores, judged)
        terms = self.terms(scores, judged.presence)
        proba = np.exp(self.log_proba(terms, judged.presence, judged.gap_scores))
        directions = np.stack([self.bend(terms, judged.presence), self._logits(terms, judged.presence)])
        directions -= np.vecdot(directions, proba)[..., None]
        slopes = directions[:, np.arange(len(proba)), judged.y] @ judged.worth
        information = np.einsum("ark,brk,rk->ab", directions, directions, judged.worth[:, None] * proba)
        covariance = np.linalg.inv(information + np.diag([_BEND_PRIOR**-2, 1.0]))
        spread = np.sqrt((covariance[0] @ slopes) ** 2 + covariance[0, 0])
        # Where all logits are of one size, as with a few patterns, no number of rows tells a bend from a scale. So
        # the bend may move the scale by half its standard error, and no more.
        allowed = 0.5 / np.sqrt(information[1, 1] + 1) / np.sinh(spread)
        as_scale = np.clip(-covariance[0, 1] / covariance[0, 0] - allowed, 0, 1)
        return replace(self, bend_spread=float(spread), bend_as_scale=float(as_scale))

    def bend(self, terms: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """Over (row, label): next to nothing for a close call, and the whole logit far into the tails."""
        logits = self._logits(terms, presence)
        logits -= logits.max(axis=1, keepdims=True)
        return logits - logits / (1 + np.square(np.square(logits / _HALF_BENT)))

    @property
    def weights(self) -> np.ndarray:
        return self.coefficients[: -len(self.shares)]

    def terms(self, scores: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """What the weights multiply, from (..., row, label) log densities.

        `presence` falls from 1 to 0 as a row's cells go missing. The fewer are left, the less can be counted twice, so
        the temperature goes to 1, as it would for equally correlated columns; and the offsets go to 0.
        """
        return log_ratios(scores, self.reach) * self._tempering(presence)

    def move_terms(
        self, terms: np.ndarray, drawn: np.ndarray, presence: np.ndarray, moved: np.ndarray, sizes: np.ndarray
    ) -> None:
        """How one member's (draw, row, label) log densities move its averaged `terms`.

        It fills `moved` over (row, label, draw), about a mean of 0, and `sizes` with each row's root sum of squares.
        """
        tempering = self._tempering(presence)
        ratios = self.reach * np.sinh(terms / (self.reach * tempering))
        by_row = np.require(drawn.transpose(1, 2, 0), float, ["C", "W"])
        _move_terms(ratios, by_row, self.reach, tempering[:, 0] * (presence > 0), moved, sizes)

    def _tempering(self, presence: np.ndarray) -> np.ndarray:
        return self.temperature / (1 + presence[:, None] * (self.temperature - 1))

    def log_losses(self, scores: np.ndarray, judged: HeldOutRows) -> np.ndarray:
        """Each member's own mean log loss, from (member, row, label) log densities."""
        log_proba = special.log_softmax(log_ratios(scores, -_RULED_OUT) + np.log(self.shares), axis=2)
        return -log_proba[:, np.arange(len(judged.y)), judged.y] @ judged.worth / judged.worth.sum()

    def log_proba(self, terms: np.ndarray, presence: np.ndarray, gap_scores: np.ndarray | float = 0.0) -> np.ndarray:
        """log P(label | x) under the pool's own shares, as (row, label)."""
        logits = self._logits(terms, presence)
        # Averaging over the scale keeps a few separable rows from buying certainty.
        if len(self.scales) == 1:
            return self._normalised(self.scales[0] * logits + gap_scores)
        each = self._normalised((self.scales[:, None, None] * logits + gap_scores).reshape(-1, logits.shape[1]))
        log_weights = np.log(len(self.scales) * self.scale_shares)[:, None, None]
        return log_mean_exp(each.reshape(len(self.scales), *logits.shape) + log_weights)

    def _logits(self, terms: np.ndarray, presence: np.ndarray) -> np.ndarray:
        pooled = np.dot(self.weights, terms.reshape(len(terms), math.prod(terms.shape[1:]))).reshape(terms.shape[1:])
        return pooled + presence[:, None] * self.coefficients[len(terms) :]

    def _normalised(self, logits: np.ndarray) -> np.ndarray:
        joint = (logits + np.log(self.shares)).T.copy()  # Labels first: NumPy reduces a short last axis slowly.
        joint -= joint.max(axis=0)
        return (joint - np.log(np.exp(joint).sum(axis=0))).T

    def _with_scales(self, terms: np.ndarray, judged: HeldOutRows, prior: tuple[float, float]) -> Self:
        """The exact posterior along the ray through the coefficients, on a grid of Laplace's standard deviations."""
        (y, presence, worth, _, gap_scores), (shape, rate) = judged, prior
        logits, offsets = self._logits(terms, presence), self.coefficients[len(terms) :]
        spread = 1 / np.sqrt(max(self.coefficients @ self.precision @ self.coefficients, shape))
        scales = np.exp(spread * _SCALE_STEPS)
        own = (np.arange(len(y)), y)
        fits = np.array([self._normalised(scale * logits + gap_scores)[own] @ worth for scale in scales])
        log_prior = shape * np.log(scales) - rate * self.weights.sum() * scales - offsets @ offsets * scales**2 / 2
        return replace(self, scales=scales, scale_shares=special.softmax(fits + log_prior).clip(min=1e-300))

    def draws(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """(draw, coefficient): normal draws, each moved to the nearest point where no weight is negative."""
        from scipy import optimize  # It is slow to import, and loading any fit imports every family.

        n_members = len(self.weights)
        covariance = np.linalg.inv(self.precision)
        drawn = self.coefficients + rng.standard_normal((n_draws, len(covariance))) @ np.linalg.cholesky(covariance).T
        if n_members:
            among = np.linalg.inv(covariance[:n_members, :n_members])
            metric, follow = np.linalg.cholesky(among).T, among @ covariance[:n_members, n_members:]
            for draw in np.flatnonzero((drawn[:, :n_members] < 0).any(axis=1)):
                nearest = optimize.nnls(metric, metric @ drawn[draw, :n_members], maxiter=50 * n_members)[0]
                drawn[draw, n_members:] += (nearest - drawn[draw, :n_members]) @ follow
                drawn[draw, :n_members] = nearest
        return drawn

    def _optimised(self, scores: np.ndarray, judged: HeldOutRows, prior: tuple[float, float]) -> tuple[Self, float]:
        """Newton's method on a convex loss: the mode of the posterior over log weights, which keeps all positive."""
        y, presence, worth, _, gap_scores = judged
        terms, own = self.terms(scores, presence), (np.arange(len(y)), y)
        n_members, n_labels = len(terms), len(self.shares)
        terms -= terms[:, *own][..., None]
        flat = terms.reshape(n_members, len(y) * n_labels)
        shape, rate = prior[0] / max(n_members, 1), prior[1]
        observed = np.bincount(y, worth * presence, n_labels)

        def loss_at(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            weights, offsets = np.split(coefficients, [n_members])
            log_proba = replace(self, coefficients=coefficients).log_proba(terms, presence, gap_scores)
            penalty = rate * weights.sum() - shape * np.log(weights).sum() + offsets @ offsets / 2
            return penalty - log_proba[own] @ worth, np.exp(log_proba)

        at = self.coefficients
        loss, proba = loss_at(at)
        for _ in range(200):
            weights, offsets = np.split(at, [n_members])
            means = np.hstack([np.einsum("mrk,rk->rm", terms, proba), presence[:, None] * proba])
            gradient = worth @ means + np.concatenate([rate - shape / weights, offsets - observed])
            mass = worth[:, None] * proba
            mixed = np.einsum("mrk,rk->mk", terms, presence[:, None] * mass)
            squares = [[(flat * mass.ravel()) @ flat.T, mixed], [mixed.T, np.diag(presence**2 @ mass)]]
            precision = np.block(squares) - (means.T * worth) @ means
            # Where a weight is pressed against zero, the prior's curvature is taken at the point that it is bound for.
            barrier = np.maximum(shape / weights, gradient[:n_members] + shape / weights) / weights
            precision += np.diag(np.concatenate([barrier, np.ones(n_labels)]))
            step = -linalg.cho_solve(linalg.cho_factor(precision), gradient)
            if -gradient @ step < 1e-11 * (1 + abs(loss)):
                at = at + step
                break
            step *= min(1.0, 0.95 / np.max(-step[:n_members] / weights, initial=1e-9))
            while (tried := loss_at(at + step))[0] > loss + 1e-12 * abs(loss):
                step /= 2
            at, (loss, proba) = at + step, tried
        return replace(self, coefficients=at, precision=np.ascontiguousarray(precision)), loss
