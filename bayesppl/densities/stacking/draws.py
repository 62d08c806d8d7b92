"""A stack's posterior draws: its weights and offsets, and its members' own uncertainty."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...kernels.bayes_formula import log_of
from ...kernels.compiling import blocks
from .member import MEMBER_DRAWS
from .pool import Pool

_BLOCK_NUMBERS = 200_000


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
        #: (label, term, draw).
        self._factors = np.stack(
            [
                np.vstack([weights.T, mix.T, offset, np.full(n_draws, np.log(share))])
                for offset, share in zip(offsets.T, pool.shares, strict=True)
            ]
        )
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
        for rows in blocks(len(presence), _BLOCK_NUMBERS // self._factors[:, 0].size):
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
        for rows in blocks(len(shift), _BLOCK_NUMBERS // max(1, factors[:, 0].size)):
            logits = terms[:, rows] @ factors
            total = _exponentials(logits).sum(axis=0)
            scores[:, rows] = logits - np.log(total) + shift[rows].T[..., None]
        return scores.T


def _exponentials(logits: np.ndarray) -> np.ndarray:
    """Of logits over (label, ...), which are first lowered in place to a largest of 0, and kept clear of underflow."""
    logits -= logits.max(axis=0)
    return np.exp(np.maximum(logits, -600.0, out=logits))
