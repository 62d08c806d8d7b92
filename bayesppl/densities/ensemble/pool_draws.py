"""Draws of a pool's probabilities: what its weights, its members and its own form leave in doubt."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...numerics import blocks, log_of
from .member import MEMBER_DRAWS
from .pool import Pool

#: Labels × rows × draws in one block, to stay in the cache.
_LOGIT_NUMBERS = 200_000
#: With this many training rows, draws differ as much as the members do; with n, by √(this / n) of that. It was chosen
#: for the coverage of simulated truths, on other seeds than those of benchmarks/calibration.py.
_UNDECIDED_ROWS = 40


@dataclass(frozen=True, eq=False)
class DrawTerms:
    """All that the draws need to know about some rows."""

    #: (label, row, term): the members' terms, their draws' deviations, the bend, the offset's factor, and 1.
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
    """A draw has its own weights, offsets and bend, and a normal mix of the members' few draws, of their covariance.

    It moves P(label | x) alone, never p(x), so no draw outweighs the others merely because a density is large.
    """

    def __init__(self, pool: Pool, overlap: np.ndarray, n_rows: int, n_draws: int, seed: int) -> None:
        """`overlap` is the (member, member) evidence in the columns that both read."""
        rng = np.random.default_rng([seed, 0x57AC])
        self.coefficients = pool.draws(n_draws, rng)
        weights, offsets = np.split(self.coefficients, [len(pool.weights)], axis=1)
        mix = rng.standard_normal((n_draws, MEMBER_DRAWS)) / np.sqrt(MEMBER_DRAWS - 1)
        self._pool, bends = pool, np.zeros(n_draws)
        if pool.bend_spread is not None:
            bends = np.expm1(pool.bend_spread * rng.standard_normal(n_draws))  # Above −1, so no logit changes its sign.
            weights = weights + _shifts_of_trust(pool.weights, n_rows, rng.standard_normal(weights.shape))
            scales = 1 + pool.bend_as_scale * bends
            weights, offsets, bends = weights / scales[:, None], offsets / scales[:, None], bends / scales
        shared, by_label = [weights.T, mix.T, bends], zip(offsets.T, np.log(pool.shares), strict=True)
        #: (label, term, draw).
        self._factors = np.stack([np.vstack([*shared, own, np.full(n_draws, log)]) for own, log in by_label])
        size = np.sqrt(np.diag(overlap)) + 1e-150
        self._correlation = overlap / np.outer(size, size)

    def _joint_deviations(self, moved: np.ndarray) -> np.ndarray:
        """The sum of the members' (member, draw, row, label) deviations, under the pool's weights.

        Members' draws are independent, but their errors are not: they learned from the same cells. So the sum is given
        the variance that it would have if they erred together, as far as their columns overlap.
        """
        moved -= moved.mean(axis=1, keepdims=True)
        sizes = np.sqrt(np.einsum("mdrk,mdrk->mr", moved, moved)) + 1e-12
        if self._pool.bend_spread is None:  # The first release took all members for equally unsure.
            sizes[:] = 1.0
        weights = self._pool.weights[:, None]
        return np.einsum("mr,mdrk->drk", np.sqrt(weights / sizes * (self._correlation @ (weights * sizes))), moved)

    def terms(
        self, terms: np.ndarray, moved: np.ndarray, presence: np.ndarray, log_proba: np.ndarray, log_density: np.ndarray
    ) -> DrawTerms:
        """From the (member, row, label) terms, the (member, draw, row, label) deviations, and the averaged answers.

        The held-out rows calibrated the averaged answer, so the draws are scaled to have exactly that mean.
        """
        ones = np.ones((1, *log_proba.shape))
        bend = self._pool.bend(terms, presence)[None]
        stacked = np.concatenate([terms, self._joint_deviations(moved), bend, presence[:, None] * ones, ones]).T.copy()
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


def _shifts_of_trust(weights: np.ndarray, n_rows: int, noise: np.ndarray) -> np.ndarray:
    """(draw, member), adding up to 0. They give a logit the variance of the members' own, times a falling factor.

    Few rows cannot tell which member is right where members differ, and all of them may be wrong there.
    """
    shares = weights / weights.sum()
    shifts = noise * np.sqrt(shares * min(1.0, _UNDECIDED_ROWS / n_rows)) * weights.sum()
    return shifts - shifts.sum(axis=1, keepdims=True) * shares


def _exponentials(logits: np.ndarray) -> np.ndarray:
    """Of logits over (label, ...), which are first lowered in place to a largest of 0, and kept clear of underflow."""
    logits -= logits.max(axis=0)
    return np.exp(np.maximum(logits, -600.0, out=logits))
