"""The log-linear pool: P(label | x) ∝ share · exp(offset + Σ weight · the member's log likelihood ratio)."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg, special

from ...data import subject_and_label
from ...numerics import blocks, log_of
from ...storage import Saved
from .member import MEMBER_DRAWS

#: The weights have independent Gamma priors, which make their sum Gamma(2, 2), of mean 1. Offsets are Normal(0, 1).
_FREE = (2.0, 2.0)
#: A few dozen subjects say little about the weights, and following them costs more than it gains. So with groups the
#: weights stay nearly even, unless freeing them gains `_WORTH_FREEING` nats. Both were tuned on simulated subjects with
#: no, weak, moderate and strong signals.
_NEARLY_EVEN = (30.0, 33.0)
_WORTH_FREEING = 0.7
#: A member's log ratio s counts as reach · asinh(s / reach), so only logarithmically past about `reach` nats. A later
#: reach must gain `_DECISIVE` nats on the held-out rows. Both were tuned on the tables of benchmarks/auto.py.
_REACHES = (4.0, 16.0, 1000.0)
_DECISIVE = 3.0
#: The log ratio that stands for minus infinity, near the least whose exponential float64 holds.
_RULED_OUT = -700.0
#: The grid over the overall scale, in standard deviations. It reaches further on the cautious side.
_SCALE_STEPS = np.arange(-6.0, 4.0)
#: Labels × rows × draws in one block, to stay in the cache.
_LOGIT_NUMBERS = 200_000


def log_ratios(scores: np.ndarray, reach: float) -> np.ndarray:
    """Log densities over (..., label) against the likeliest label's, softened. Ruling out all labels says nothing."""
    top = scores.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        ratios = np.where(np.isneginf(top), 0.0, scores - top)
    return reach * np.arcsinh(np.maximum(ratios, _RULED_OUT) / reach)


class JudgingRows(NamedTuple):
    """What the pool knows of the held-out rows, besides their scores."""

    y: np.ndarray
    #: As in `Pool.terms`.
    presence: np.ndarray
    #: How many independent rows each is worth, and the codes of those that were held out together.
    worth: np.ndarray
    units: np.ndarray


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

    @classmethod
    def of(cls, scores: np.ndarray, judged: JudgingRows, *, grouped: bool = False) -> Self:
        """Fit to held-out (member, row, label) log densities."""
        n_members, n_labels = len(scores), scores.shape[2]
        counts = np.bincount(judged.y, judged.worth, n_labels)
        # Without its only row or subject a label has no density, so those rows cannot judge the members.
        first_of_unit = np.unique(subject_and_label(judged.units, judged.y), return_index=True)[1]
        rows = np.bincount(judged.y[first_of_unit])[judged.y] > 1
        scores, judged = scores[:, rows], JudgingRows(*(part[rows] for part in judged))
        start = np.concatenate([np.full(n_members, 0.5 / max(n_members, 1)), np.zeros(n_labels)])
        shares = (counts + 1) / (counts + 1).sum()
        pool = cls(start, np.eye(len(start)), shares, _REACHES[0], 1.0, *np.ones((2, 1)))
        best, loss = pool._optimised(scores, judged, _FREE)
        for reach in _REACHES[1:]:
            rival, rival_loss = replace(best, reach=reach)._optimised(scores, judged, _FREE)
            if rival_loss > loss - _DECISIVE:
                break
            best, loss = rival, rival_loss
        free = best._finished(scores, judged, _FREE)
        if not grouped:
            return free
        even = best._optimised(scores, judged, _NEARLY_EVEN)[0]._finished(scores, judged, _NEARLY_EVEN)
        if free._log_likelihood(scores, judged) > even._log_likelihood(scores, judged) + _WORTH_FREEING:
            return free
        return replace(even, precision=free.precision)  # Even weights are a safe guess, and no better known.

    def _finished(self, scores: np.ndarray, judged: JudgingRows, prior: tuple[float, float]) -> Self:
        """With its temperature, the weights that suit it where cells are missing, and the posterior of its scale."""
        pool = replace(self, temperature=1 / self.weights.sum() if len(scores) else 1.0)
        if (judged.presence < 1).any():
            pool, _ = pool._optimised(scores, judged, prior)
        return pool._with_scales(pool.terms(scores, judged.presence), judged, prior)

    def _log_likelihood(self, scores: np.ndarray, judged: JudgingRows) -> float:
        log_proba = self.log_proba(self.terms(scores, judged.presence), judged.presence)
        return float(log_proba[np.arange(len(judged.y)), judged.y] @ judged.worth)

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

    def log_losses(self, scores: np.ndarray, judged: JudgingRows) -> np.ndarray:
        """Each member's own mean log loss, from (member, row, label) log densities."""
        log_proba = special.log_softmax(log_ratios(scores, _REACHES[-1]) + np.log(self.shares), axis=2)
        return -log_proba[:, np.arange(len(judged.y)), judged.y] @ judged.worth / judged.worth.sum()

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

    def _with_scales(self, terms: np.ndarray, judged: JudgingRows, prior: tuple[float, float]) -> Self:
        """The exact posterior along the ray through the coefficients, on a grid of Laplace's standard deviations."""
        (y, presence, worth, _), (shape, rate) = judged, prior
        logits, offsets = self._logits(terms, presence), self.coefficients[len(terms) :]
        spread = 1 / np.sqrt(max(self.coefficients @ self.precision @ self.coefficients, shape))
        scales = np.exp(spread * _SCALE_STEPS)
        fits = np.array([self._normalised(scale * logits)[np.arange(len(y)), y] @ worth for scale in scales])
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

    def _optimised(self, scores: np.ndarray, judged: JudgingRows, prior: tuple[float, float]) -> tuple[Self, float]:
        """Newton's method on a convex loss: the mode of the posterior over log weights, which keeps all positive."""
        y, presence, worth, _ = judged
        terms, own = self.terms(scores, presence), (np.arange(len(y)), y)
        n_members, n_labels = len(terms), len(self.shares)
        terms -= terms[:, *own][..., None]
        flat = terms.reshape(n_members, len(y) * n_labels)
        shape, rate = prior[0] / max(n_members, 1), prior[1]
        observed = np.bincount(y, worth * presence, n_labels)

        def loss_at(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            weights, offsets = np.split(coefficients, [n_members])
            log_proba = replace(self, coefficients=coefficients).log_proba(terms, presence)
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


@dataclass(frozen=True, eq=False)
class DrawTerms:
    """All that the draws need to know about some rows."""

    #: (label, row, term): the members' terms, their draws' deviations, the offset's factor, and 1.
    terms: np.ndarray
    #: (row, label): added to a draw's log P(label | x), it gives that draw's log density.
    to_density: np.ndarray
    #: (row, label): the part of that which differs between labels, apart from their shares.
    to_mean: np.ndarray

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        rest = (np.concatenate([getattr(part, name) for part in parts]) for name in ("to_density", "to_mean"))
        return cls(np.concatenate([part.terms for part in parts], axis=1), *rest)


class PoolDraws:
    """A draw takes its own weights and offsets, and a normal mix of the members' few draws, with their covariance.

    It moves P(label | x) alone, never p(x), so no draw outweighs the others merely because a density is large.
    """

    def __init__(self, pool: Pool, overlap: np.ndarray, n_draws: int, seed: int) -> None:
        """`overlap` is the (member, member) evidence in the columns that both read."""
        rng = np.random.default_rng([seed, 0x57AC])
        self.coefficients = pool.draws(n_draws, rng)
        weights, offsets = np.split(self.coefficients, [len(pool.weights)], axis=1)
        mix = rng.standard_normal((n_draws, MEMBER_DRAWS)) / np.sqrt(MEMBER_DRAWS - 1)
        by_label = zip(offsets.T, np.log(pool.shares), strict=True)
        #: (label, term, draw).
        self._factors = np.stack([np.vstack([weights.T, mix.T, own, np.full(n_draws, log)]) for own, log in by_label])
        # Members' draws are independent, but their errors are not: they learned from the same cells. These weights
        # give the variance that the sum would have if they erred together as far as their columns overlap.
        size = np.sqrt(np.diag(overlap)) + 1e-150
        self.member_weights = np.sqrt(pool.weights * (overlap / np.outer(size, size) @ pool.weights))

    def terms(
        self, terms: np.ndarray, moved: np.ndarray, presence: np.ndarray, log_proba: np.ndarray, log_density: np.ndarray
    ) -> DrawTerms:
        """From the (member, row, label) terms, the (draw, row, label) deviations, and the averaged answers.

        The held-out rows calibrated the averaged answer, so the draws are scaled to have exactly that mean.
        """
        ones = np.ones((1, *log_proba.shape))
        stacked = np.concatenate([terms, moved - moved.mean(axis=0), presence[:, None] * ones, ones]).T.copy()
        log_mean = np.empty(log_proba.shape)
        for rows in blocks(len(presence), _LOGIT_NUMBERS // self._factors[:, 0].size):
            proba = _exponentials(stacked[:, rows] @ self._factors)
            log_mean[rows] = log_of(np.einsum("krs,rs->rk", proba, 1 / proba.sum(axis=0)) / proba.shape[2])
        return DrawTerms(stacked, log_density - log_mean, log_proba - log_mean)

    def log_density(self, known: DrawTerms, draws: np.ndarray) -> np.ndarray:
        return self._shifted(known.terms, known.to_density, draws)

    def log_proba(self, known: DrawTerms, draws: np.ndarray) -> np.ndarray:
        return self._shifted(known.terms, known.to_mean, draws)

    def _shifted(self, terms: np.ndarray, shift: np.ndarray, draws: np.ndarray) -> np.ndarray:
        factors = self._factors.take(draws, axis=2)
        scores = np.empty((len(factors), len(shift), len(draws)))
        for rows in blocks(len(shift), _LOGIT_NUMBERS // max(1, factors[:, 0].size)):
            logits = terms[:, rows] @ factors
            total = _exponentials(logits).sum(axis=0)
            scores[:, rows] = logits - np.log(total) + shift[rows].T[..., None]
        return scores.T


def _exponentials(logits: np.ndarray) -> np.ndarray:
    """Of logits over (label, ...), which are first lowered in place to a largest of 0, and kept clear of underflow."""
    logits -= logits.max(axis=0)
    return np.exp(np.maximum(logits, -600.0, out=logits))
