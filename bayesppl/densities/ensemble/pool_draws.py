"""Draws of a pool's probabilities: what its weights, its members and its own form leave in doubt."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...numerics import DRAW_LANES, add_products, blocks, in_lanes, lane_exp, lane_log, vectorised_kernel
from .member import MEMBER_DRAWS
from .pool import Pool

#: The rows that go through all the draws together, few enough that their logits stay in the cache.
_AVERAGED_ROWS = 32
#: No label falls more than this below the likeliest, which keeps every probability clear of underflow.
_LOWEST_LOGIT = -600.0
#: With this many training rows, draws differ as much as the members do; with n, by √(this / n) of that. It was chosen
#: for the coverage of simulated truths, on other seeds than those of benchmarks/calibration.py.
_UNDECIDED_ROWS = 40


@dataclass(frozen=True, eq=False)
class DrawTerms:
    """All that the draws need to know about some rows."""

    #: Over (label but the first, row, term): the members' terms, their draws' deviations and the bend, all less the
    #: first label's; then the offset's factor, and 1.
    terms: np.ndarray
    #: (row, label): added to a draw's log P(label | x), it gives the draws the pool's own answer as their mean.
    to_mean: np.ndarray

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.terms for part in parts], axis=1), np.concatenate([part.to_mean for part in parts])
        )

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.terms.take(rows, axis=1), self.to_mean[rows])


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
        self._pool = pool
        bends = np.expm1(pool.bend_spread * rng.standard_normal(n_draws))  # Above −1, so no logit changes its sign.
        weights = weights + _moved_weight(pool.weights, n_rows, rng.standard_normal(weights.shape))
        scales = 1 + pool.bend_as_scale * bends
        weights, offsets, bends = weights / scales[:, None], offsets / scales[:, None], bends / scales
        shared, by_label = [weights.T, mix.T, bends], zip(offsets.T, np.log(pool.shares), strict=True)
        factors = np.stack([np.vstack([*shared, own, np.full(n_draws, log)]).T for own, log in by_label], axis=1)
        factors[..., -2:] -= factors[:, :1, -2:].copy()
        #: (draw, label, term). Logits are taken against the first label's, which then needs no products.
        self._factors = factors[:, 1:]
        self._lanes = [in_lanes(self._factors[chunk]) for chunk in blocks(n_draws, DRAW_LANES)]
        size = np.sqrt(np.diag(overlap)) + 1e-150
        self._correlation = overlap / np.outer(size, size)

    def terms(
        self,
        terms: np.ndarray,
        drawn: Iterable[np.ndarray | None],
        presence: np.ndarray,
        log_proba: np.ndarray,
        *,
        rough: bool,
    ) -> DrawTerms:
        """From the members' (member, row, label) terms, their `log_density_draws`, and the averaged answers.

        The held-out rows calibrated the averaged answer, so the draws are scaled to have that mean. That takes every
        draw, and most of the time. With many draws, `rough` does it in single precision, to about six digits.
        """
        stacked, n_members = np.ones((*log_proba.T.shape, self._factors.shape[2])), len(terms)
        stacked[..., :n_members] = terms.T
        stacked[..., n_members:-3] = self._joint_deviations(terms, drawn, presence).transpose(1, 0, 2)
        stacked[..., -3], stacked[..., -2] = self._pool.bend(terms, presence).T, presence
        stacked[1:, :, :-2] -= stacked[0, :, :-2]
        total, n_draws = np.zeros(log_proba.shape), len(self._factors)
        all_lanes = self._single_lanes if rough and n_draws > DRAW_LANES else self._lanes
        own = stacked[1:].astype(all_lanes[0].dtype)
        for lanes, chunk in zip(all_lanes, blocks(n_draws, DRAW_LANES), strict=True):
            _add_probabilities(own, lanes, chunk.stop - chunk.start, total)
        return DrawTerms(stacked[1:], log_proba - np.log(total / n_draws))

    @cached_property
    def _single_lanes(self) -> list[np.ndarray]:
        return [lanes.astype(np.float32) for lanes in self._lanes]

    def _joint_deviations(
        self, terms: np.ndarray, drawn: Iterable[np.ndarray | None], presence: np.ndarray
    ) -> np.ndarray:
        """The sum of the members' (row, label, draw) deviations, under the pool's weights.

        Members' draws are independent, but their errors are not: they learned from the same cells. So the sum is given
        the variance that it would have if they erred together, as far as their columns overlap.
        """
        moved, sizes = np.zeros((*terms.shape, MEMBER_DRAWS)), np.zeros(terms.shape[:2])
        for at, own in enumerate(drawn):
            if own is not None:
                self._pool.move_terms(terms[at], own, presence, moved[at], sizes[at])
        sizes += 1e-12
        weights = self._pool.weights[:, None]
        return np.einsum("mr,mrkd->rkd", np.sqrt(weights / sizes * (self._correlation @ (weights * sizes))), moved)

    def log_proba(self, known: DrawTerms, draws: np.ndarray) -> np.ndarray:
        """As (draw, row, label). A draw's do not quite sum to 1."""
        logits, scores = np.zeros((*known.terms.shape[1::-1], len(draws))), np.empty((*known.to_mean.shape, len(draws)))
        for chunk in blocks(len(draws), DRAW_LANES):
            lanes = self._lanes_of(draws[chunk])
            for label, terms in enumerate(known.terms):
                add_products(terms, lanes, label, chunk.start, logits)
        _shifted_log_softmax(logits, known.to_mean, scores)
        return scores.transpose(2, 0, 1)

    def _lanes_of(self, draws: np.ndarray) -> np.ndarray:
        if draws[0] % DRAW_LANES or (np.diff(draws) != 1).any():
            return in_lanes(self._factors[draws])
        return self._lanes[draws[0] // DRAW_LANES]


def _moved_weight(weights: np.ndarray, n_rows: int, noise: np.ndarray) -> np.ndarray:
    """(draw, member), adding up to 0. They give a logit the variance of the members' own, times a falling factor.

    Few rows cannot tell which member is right where members differ, and all of them may be wrong there.
    """
    shares = weights / weights.sum()
    shifts = noise * np.sqrt(shares * min(1.0, _UNDECIDED_ROWS / n_rows)) * weights.sum()
    return shifts - shifts.sum(axis=1, keepdims=True) * shares


@vectorised_kernel
def _add_probabilities(terms: np.ndarray, lanes: np.ndarray, width: int, total: np.ndarray) -> None:
    """Add the probabilities under one chunk of draws to the (row, label) `total`."""
    n_others, n_rows = terms.shape[:2]
    logits, powers = np.empty((_AVERAGED_ROWS, n_others, width), lanes.dtype), np.empty((n_others + 1, width))
    top, scale = np.empty(width), np.empty(width)
    for first in range(0, n_rows, _AVERAGED_ROWS):
        logits.reshape(-1)[:] = 0.0
        for label in range(n_others):
            add_products(terms[label, first : first + _AVERAGED_ROWS], lanes, label, 0, logits)
        for row in range(min(_AVERAGED_ROWS, n_rows - first)):
            _exponentials(logits[row], powers, top, scale)
            for draw in range(width):
                scale[draw] = 1 / scale[draw]
            for label in range(n_others + 1):
                mass = 0.0
                for draw in range(width):
                    mass += powers[label, draw] * scale[draw]
                total[first + row, label] += mass


@vectorised_kernel
def _shifted_log_softmax(logits: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Over the labels of (row, label, draw), plus the (row, label) `shift`. `logits` lacks the first label's 0."""
    n_rows, n_labels, width = out.shape
    powers, top, total = np.empty((n_labels, width)), np.empty(width), np.empty(width)
    for row in range(n_rows):
        _exponentials(logits[row], powers, top, total)
        for draw in range(width):
            total[draw] = lane_log(total[draw])
        for label in range(n_labels):
            own, counts, extra = logits[row, max(label - 1, 0)], 1.0 if label else 0.0, shift[row, label]
            for draw in range(width):
                out[row, label, draw] = max(counts * own[draw] - top[draw], _LOWEST_LOGIT) - total[draw] + extra


@vectorised_kernel
def _exponentials(logits: np.ndarray, powers: np.ndarray, top: np.ndarray, total: np.ndarray) -> None:
    """Of 0 and the (label, draw) logits, less each draw's `top`. `total` is their sum over the labels."""
    for draw in range(len(top)):
        top[draw] = 0.0
    for label in range(len(logits)):
        for draw in range(len(top)):
            top[draw] = logits[label, draw] if logits[label, draw] > top[draw] else top[draw]
    for draw in range(len(top)):
        total[draw] = powers[0, draw] = lane_exp(max(-top[draw], _LOWEST_LOGIT))
    for label in range(len(logits)):
        for draw in range(len(top)):
            power = lane_exp(max(logits[label, draw] - top[draw], _LOWEST_LOGIT))
            powers[label + 1, draw] = power
            total[draw] += power
