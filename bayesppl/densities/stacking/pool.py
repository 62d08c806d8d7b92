"""The log-linear pool: P(label | x) ∝ share · exp(offset + Σ weight · the member's log likelihood ratio)."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
from scipy import linalg, optimize, special

#: The weights have independent Gamma priors, which make their sum Gamma(2, 2), of mean 1. Offsets are Normal(0, 1).
_SHAPE, _RATE = 2.0, 2.0
#: Past about so many nats, a member's ratio counts only logarithmically. A later one must win by `_DECISIVE` nats.
_REACHES = (4.0, 16.0, 1000.0)
_DECISIVE = 3.0
_RULED_OUT = -700.0
_SCALE_STEPS = np.arange(-6.0, 4.0)


def log_ratios(scores: np.ndarray, reach: float) -> np.ndarray:
    """Log densities over (..., label) against the likeliest label's, softened. Ruling out all labels says nothing."""
    top = scores.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        ratios = np.where(np.isneginf(top), 0.0, scores - top)
    return reach * np.arcsinh(np.maximum(ratios, _RULED_OUT) / reach)


@dataclass(frozen=True, eq=False)
class Pool:
    #: The members' weights, then the labels' offsets.
    coefficients: np.ndarray
    #: Their posterior precision, by Laplace's approximation.
    precision: np.ndarray
    #: The label shares of the rows that the pool was fitted to.
    shares: np.ndarray
    reach: float
    #: 1 / the sum of the weights: how many times over the members count their evidence.
    temperature: float
    #: The posterior of a factor on all the coefficients, as points and their probabilities.
    scales: np.ndarray
    scale_shares: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, y: np.ndarray, presence: np.ndarray) -> Self:
        """Fit to held-out (member, row, label) log densities. `presence` is as in `terms`."""
        n_members, n_labels = len(scores), scores.shape[2]
        counts = np.bincount(y, minlength=n_labels)
        # Without its only row a label has no density, so that row cannot judge the members.
        rows = counts[y] > 1
        scores, y, presence = scores[:, rows], y[rows], presence[rows]
        start = np.concatenate([np.full(n_members, 0.5 / max(n_members, 1)), np.zeros(n_labels)])
        shares = (counts + 1) / (counts + 1).sum()
        pool = cls(start, np.eye(len(start)), shares, _REACHES[0], 1.0, *np.ones((2, 1)))
        best, loss = pool._optimised(scores, y, presence)
        for reach in _REACHES[1:]:
            rival, rival_loss = replace(best, reach=reach)._optimised(scores, y, presence)
            if rival_loss > loss - _DECISIVE:
                break
            best, loss = rival, rival_loss
        best = replace(best, temperature=1 / best.weights.sum() if n_members else 1.0)
        if (presence < 1).any():
            best, _ = best._optimised(scores, y, presence)
        return best._with_scales(best.terms(scores, presence), y, presence)

    @property
    def weights(self) -> np.ndarray:
        return self.coefficients[: -len(self.shares)]

    def terms(self, scores: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """What the weights multiply, from (..., row, label) log densities.

        `presence` falls from 1 to 0 as a row's cells go missing. The fewer are left, the less can be counted twice, so
        the temperature goes to 1, as it would for equally correlated columns; and the offsets go to 0.
        """
        return log_ratios(scores, self.reach) * self._tempering(presence)

    def moved_terms(self, terms: np.ndarray, drawn: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """One member's terms under each of its (draw, row, label) log densities, given its averaged `terms`."""
        drawn = np.where(np.isneginf(drawn), _RULED_OUT, drawn)
        ratios = self.reach * np.sinh(terms / (self.reach * self._tempering(presence)))
        return self.terms(ratios + drawn - drawn.mean(axis=0), presence) * (presence > 0)[:, None]

    def _tempering(self, presence: np.ndarray) -> np.ndarray:
        return self.temperature / (1 + presence[:, None] * (self.temperature - 1))

    def log_losses(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each member's own mean log loss, from (member, row, label) log densities."""
        log_proba = special.log_softmax(log_ratios(scores, _REACHES[-1]) + np.log(self.shares), axis=2)
        return -log_proba[:, np.arange(len(y)), y].mean(axis=1)

    def log_proba(self, terms: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """log P(label | x) under the pool's own shares, as (row, label)."""
        logits = self._logits(terms, presence)
        # Averaging over the scale keeps a few separable rows from buying certainty.
        pairs = zip(self.scales, np.log(self.scale_shares), strict=True)
        return reduce(np.logaddexp, (log_share + self._normalised(scale * logits) for scale, log_share in pairs))

    def _logits(self, terms: np.ndarray, presence: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, terms, 1) + presence[:, None] * self.coefficients[len(terms) :]

    def _normalised(self, logits: np.ndarray) -> np.ndarray:
        joint = (logits + np.log(self.shares)).T.copy()  # Labels first: NumPy reduces a short last axis slowly.
        joint -= joint.max(axis=0)
        return (joint - np.log(np.exp(joint).sum(axis=0))).T

    def _with_scales(self, terms: np.ndarray, y: np.ndarray, presence: np.ndarray) -> Self:
        """The exact posterior along the ray through the coefficients, on a grid of Laplace's standard deviations."""
        logits, offsets = self._logits(terms, presence), self.coefficients[len(terms) :]
        spread = 1 / np.sqrt(max(self.coefficients @ self.precision @ self.coefficients, _SHAPE))
        scales = np.exp(spread * _SCALE_STEPS)
        fits = np.array([self._normalised(scale * logits)[np.arange(len(y)), y].sum() for scale in scales])
        prior = _SHAPE * np.log(scales) - _RATE * self.weights.sum() * scales - offsets @ offsets * scales**2 / 2
        return replace(self, scales=scales, scale_shares=special.softmax(fits + prior).clip(min=1e-300))

    def draws(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """(draw, coefficient): normal draws, each moved to the nearest point where no weight is negative."""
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

    def _optimised(self, scores: np.ndarray, y: np.ndarray, presence: np.ndarray) -> tuple[Self, float]:
        """Newton's method on a convex loss: the mode of the posterior over log weights, which keeps all positive."""
        terms, own = self.terms(scores, presence), (np.arange(len(y)), y)
        n_members, n_labels = len(terms), len(self.shares)
        terms -= terms[:, *own][..., None]
        flat, shape = terms.reshape(n_members, len(y) * n_labels), _SHAPE / max(n_members, 1)
        observed = np.bincount(y, presence, n_labels)

        def judged(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            weights, offsets = np.split(coefficients, [n_members])
            log_proba = replace(self, coefficients=coefficients).log_proba(terms, presence)
            penalty = _RATE * weights.sum() - shape * np.log(weights).sum() + offsets @ offsets / 2
            return penalty - log_proba[own].sum(), np.exp(log_proba)

        at = self.coefficients
        loss, proba = judged(at)
        for _ in range(200):
            weights, offsets = np.split(at, [n_members])
            means = np.hstack([np.einsum("mrk,rk->rm", terms, proba), presence[:, None] * proba])
            gradient = means.sum(axis=0) + np.concatenate([_RATE - shape / weights, offsets - observed])
            mixed = np.einsum("mrk,rk->mk", terms, means[:, n_members:])
            squares = [[(flat * proba.ravel()) @ flat.T, mixed], [mixed.T, np.diag(presence**2 @ proba)]]
            precision = np.block(squares) - means.T @ means
            # Where a weight is pressed against zero, the prior's curvature is taken at the point that it is bound for.
            barrier = np.maximum(shape / weights, gradient[:n_members] + shape / weights) / weights
            precision += np.diag(np.concatenate([barrier, np.ones(n_labels)]))
            step = -linalg.cho_solve(linalg.cho_factor(precision), gradient)
            if -gradient @ step < 1e-11 * (1 + abs(loss)):
                at = at + step
                break
            step *= min(1.0, 0.95 / np.max(-step[:n_members] / weights, initial=1e-9))
            while (tried := judged(at + step))[0] > loss + 1e-12 * abs(loss):
                step /= 2
            at, (loss, proba) = at + step, tried
        return replace(self, coefficients=at, precision=np.ascontiguousarray(precision)), loss
