"""One row under many draws: its probabilities, and the weight p(x | θ) that each draw gets for having seen it."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..numerics import kernel, lane_exp, largest, vectorised_kernel

#: With an effective size under this (or a tenth of all draws), a 5% quantile would rest on five draws or fewer.
_FEW_DRAWS = 100


def fewest_effective(n_draws: int) -> float:
    """Below this effective size, a row's weighted figures do not stand alone."""
    return min(_FEW_DRAWS, n_draws / 10)


class DrawSums(NamedTuple):
    """What the draws so far add up to, for each of some figures f and for the constant 1 before them."""

    #: Over (row, 1 + figure, sum): Σ w f, Σ w² f, Σ w² f², and Σ f over the draws that allow the row. The constant has
    #: a fifth entry, the logarithm of the weight that counts as 1.
    array: np.ndarray

    @classmethod
    def empty(cls, n_rows: int, n_figures: int) -> Self:
        array = np.zeros((n_rows, 1 + n_figures, 5))
        array[:, 0, 4] = -np.inf
        return cls(array)

    @property
    @np.errstate(invalid="ignore")
    def ess(self) -> np.ndarray:
        """NaN for a row that every draw rules out."""
        return np.square(self.array[:, 0, 0]) / self.array[:, 0, 1]

    @np.errstate(invalid="ignore")
    def means(self, figure: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Over rows: the weighted mean, its variance, and the plain mean."""
        (mass, squares, _, count, _), own = self.array[:, 0].T, self.array[:, 1 + figure].T
        mean = own[0] / mass
        return mean, (own[2] - 2 * mean * own[1] + mean**2 * squares) / mass**2, own[3] / count


@vectorised_kernel
def normalise_draws(
    log_density: np.ndarray, log_prior: np.ndarray, proba: np.ndarray, top: np.ndarray, scale: np.ndarray
) -> None:
    """Bayes' formula over (label, draw), where `log_prior` may have one draw for all.

    It leaves p(x | θ) as exp(top) / scale. A draw that rules the row out has probabilities of 0, and a scale of 0.
    """
    n_labels, n_draws = log_density.shape
    for draw in range(n_draws):
        top[draw], scale[draw] = -np.inf, 0.0
    for label in range(n_labels):
        own, prior, joint = log_density[label], log_prior[label], proba[label]
        if len(prior) == 1:
            shared = prior[0]
            for draw in range(n_draws):
                joint[draw] = own[draw] + shared
        else:
            for draw in range(n_draws):
                joint[draw] = own[draw] + prior[draw]
        for draw in range(n_draws):
            top[draw] = joint[draw] if joint[draw] > top[draw] else top[draw]
    for label in range(n_labels):
        joint = proba[label]
        for draw in range(n_draws):
            joint[draw] = lane_exp(joint[draw] - top[draw])
            scale[draw] += joint[draw]
    for draw in range(n_draws):
        scale[draw] = 1 / scale[draw] if scale[draw] > 0 else 0.0
    for label in range(n_labels):
        joint = proba[label]
        for draw in range(n_draws):
            joint[draw] *= scale[draw]


@vectorised_kernel
def weigh_draws(
    log_density: np.ndarray,
    log_prior: np.ndarray,
    weighted: bool,
    proba: np.ndarray,
    weight: np.ndarray,
    even: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill a row's (label, draw) `proba`, its draws' `weight`, and `even`, which is 1 for those that allow the row.

    The weights are added to the row's part of `DrawSums.array`, and are on the scale of those.
    """
    normalise_draws(log_density, log_prior, proba, weight, even)
    top = max(sums[0, 4], largest(weight)) if weighted else 0.0
    shrink, sums[0, 4] = lane_exp(sums[0, 4] - top), top
    for figure in range(len(sums)):
        sums[figure, 0] *= shrink
        sums[figure, 1] *= shrink * shrink
        sums[figure, 2] *= shrink * shrink
    for draw in range(len(weight)):
        own = lane_exp(weight[draw] - top) / even[draw] if weighted else 1.0
        weight[draw] = own if even[draw] > 0 else 0.0
        even[draw] = 1.0 if even[draw] > 0 else 0.0
    add_figure(even, weight, even, sums[0])


@kernel
def add_figure(values: np.ndarray, weight: np.ndarray, even: np.ndarray, sums: np.ndarray) -> None:
    """In a fixed order. Reordered sums differ in the last bit between a fresh kernel and a cached one."""
    weighted = twice_weighted = squared = plain = 0.0
    for draw in range(len(values)):
        own = weight[draw] * values[draw]
        weighted += own
        twice_weighted += own * weight[draw]
        squared += own * own
        plain += even[draw] * values[draw]
    for at, total in enumerate((weighted, twice_weighted, squared, plain)):
        sums[at] += total


@vectorised_kernel
def weigh_rows(scores: np.ndarray, log_prior: np.ndarray, weighted: bool, proba: np.ndarray, sums: np.ndarray) -> None:
    """`weigh_draws` for (row, label, draw) `scores`. `proba` may have one row, if only `sums` are wanted."""
    weight, even = np.empty(scores.shape[2]), np.empty(scores.shape[2])
    for row in range(len(scores)):
        prior = log_prior[row % len(log_prior)]
        weigh_draws(scores[row], prior, weighted, proba[row % len(proba)], weight, even, sums[row])


@vectorised_kernel
def variance_of_share(share: Any, sandwich: Any, ess: Any, n_draws: int) -> Any:
    """Of a weighted share of the draws. `sandwich` is Σ weight² (counted − share)², which few draws understate.

    The last term stands for a draw of the other kind that has not turned up yet.
    """
    return np.maximum(sandwich, share * (1 - share) / ess) + 1 / (n_draws * ess)
