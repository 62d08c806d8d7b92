"""Integrals in closed form, where a log density is quadratic in the unknowns: normal effects in a normal mean.

Such a log density is −½ zᵀ Q z, where z holds the unknowns and then a 1. A few of its values give Q, the Q of a
subject's rows add up, and integrating out an unknown is one step of Gaussian elimination.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from ...internals.compiled import Call
from ...numerics import CACHED_NUMBERS, map_blocks
from .scorer import score_draws

#: Rounding moves an integral by up to 4e-16 times the square of the log density, which past this is 0.0004 nats.
_LARGEST_LOG_DENSITY = 1e6


@dataclass(frozen=True, eq=False)
class QuadraticRows:
    """Rows whose log densities have one form. Each row's own unknowns come first, and then those that it shares."""

    #: It gives their log densities over (node of the `stencil`, row), without the priors of the shared unknowns.
    call: Call
    n_own: int
    #: Each row's subject, and over (shared unknown, row) its place among that subject's unknowns.
    subjects: np.ndarray
    places: np.ndarray

    @property
    def n_unknowns(self) -> int:
        return self.n_own + len(self.places)


@cache
def stencil(d: int) -> np.ndarray:
    """The fewest points that determine a quadratic: 0, a step each way along each axis, and one along each pair."""
    first, second = np.triu_indices(d, 1)
    axes = np.eye(d)
    return np.vstack([np.zeros(d), axes, -axes, axes[first] + axes[second]])


def normal_integrals(parts: Sequence[QuadraticRows], n_subjects: int, theta: np.ndarray) -> np.ndarray:
    """Over (draw, subject), with standard normal priors on the shared unknowns. It is NaN where it may be inexact."""
    n_shared = 1 + max(part.places.max(initial=-1) for part in parts)
    sums = [_summing_matrix(part, n_shared, n_subjects) for part in parts]

    def integrate(draws: slice) -> np.ndarray:
        with np.errstate(all="ignore"):
            total = sum(matrix @ _row_forms(part, theta[draws]) for part, matrix in zip(parts, sums, strict=True))
            forms = np.reshape(total, (n_shared + 1, n_shared + 1, n_subjects, -1))
            forms[range(n_shared), range(n_shared)] += 1
            return -_eliminated(forms, n_shared)[0, 0].T / 2

    numbers = max(*(len(part.subjects) * (part.n_unknowns + 1) ** 2 for part in parts), sums[0].shape[0])
    return np.concatenate(map_blocks(integrate, len(theta), CACHED_NUMBERS // numbers))


def _summing_matrix(part: QuadraticRows, n_shared: int, n_subjects: int) -> sparse.csr_array:
    """From each (entry of Q, row) to the same entry of its subject's."""
    places = np.vstack([part.places, np.full(len(part.subjects), n_shared)])
    targets = ((places[:, None] * (n_shared + 1) + places) * n_subjects + part.subjects).ravel()
    shape = (n_shared + 1) ** 2 * n_subjects, len(targets)
    return sparse.csr_array((np.ones(len(targets)), (targets, np.arange(len(targets)))), shape)


def _row_forms(part: QuadraticRows, theta: np.ndarray) -> np.ndarray:
    """Q with the rows' own unknowns integrated out, over ((entry, row), draw)."""
    d = part.n_unknowns
    values = score_draws(part.call, theta, len(stencil(d)) * len(part.subjects)).T.copy().reshape(len(stencil(d)), -1)
    centre = np.where(np.abs(values).max(axis=0) <= _LARGEST_LOG_DENSITY, values[0], np.nan)
    forward, backward, pairs = np.split(values[1:], [d, 2 * d])
    first, second = np.triu_indices(d, 1)
    forms = np.empty((d + 1, d + 1, len(centre)))
    forms[d, d] = -2 * centre - part.n_own * np.log(2 * np.pi)
    forms[d, :d] = forms[:d, d] = (backward - forward) / 2
    forms[range(d), range(d)] = 2 * centre - forward - backward
    forms[first, second] = forms[second, first] = forward[first] + forward[second] - centre - pairs
    return _eliminated(forms, part.n_own).reshape(-1, len(theta))


def _eliminated(forms: np.ndarray, count: int) -> np.ndarray:
    """Q over the other unknowns, once the first `count` are integrated out and each integral is divided by √2π."""
    for _ in range(count):
        pivot = forms[0, 0]
        forms = forms[1:, 1:] - forms[1:, :1] * (forms[:1, 1:] / pivot)
        forms[-1, -1] += np.log(pivot)
    return forms
