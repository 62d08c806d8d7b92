"""The curves of a correction: from a model's log likelihood ratios to those that held-out rows bear out.

A label's shortfall is how far its log density lies below the likeliest label's, softened by asinh. Its corrected score
is its offset, less a rising, piecewise linear function of that shortfall. So with two labels the order of rows stays.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import linalg, special

from ..numerics import fused_kernel, lane_log
from ..storage import Saved

#: A shortfall counts in full up to about so many nats, and logarithmically beyond. It and the constants of the knots
#: and the prior were tuned on the first tables of benchmarks/correction.py, where none of them matters much.
_REACH = 4.0
#: The largest shortfall, in nats, which is also that of a label that the model rules out.
_DEEPEST = 1e6
#: The quantiles of a label's shortfalls at which its curve bends. They crowd towards the ends, where costly errors are.
_QUANTILES = special.ndtr(np.linspace(-1.5, 1.5, 7))
#: More labels share one curve.
_MOST_CURVES = 10
#: The log slopes have a standard normal part in common, and one of their own that is alike over so many pieces.
#: The offsets are standard normal.
_ALIKE_PIECES = 3.0
#: Newton's method stops when a step would gain fewer nats.
_NEGLIGIBLE_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class Curves:
    #: Over (curve, piece): where each piece starts. The last has no end.
    knots: Annotated[np.ndarray, Saved("knots")]
    #: The logarithms of the pieces' slopes, then the labels' offsets; and their covariance, by Laplace's approximation.
    coefficients: Annotated[np.ndarray, Saved("coefficients")]
    covariance: Annotated[np.ndarray, Saved("covariance")]
    #: As `_DEEPEST`. Where held-out rows had labels ruled out, as under KNN, it lies just past their other shortfalls.
    deepest: Annotated[float, Saved("deepest")]

    def softened(self, log_density: np.ndarray) -> np.ndarray:
        return _softened(log_density, self.deepest)

    def scores(self, log_density: np.ndarray) -> np.ndarray:
        """Over (row, label), up to a term of the row's."""
        return self.scores_under(self.softened(log_density[..., None]), self._natural[:, None])[..., 0]

    def scores_under(self, soft: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """From `softened` ratios over (row, label, draw), which it overwrites, and some columns of `draws`."""
        slopes, offsets = np.split(np.ascontiguousarray(drawn), [self.knots.size])
        _follow_curves(soft, self.knots, _widths(self.knots), slopes.reshape(*self.knots.shape, -1), offsets)
        return soft

    def draws(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """The slopes and the offsets, as (coefficient, draw).

        They are normal, which keeps the sums that the rows determine well, where lognormal slopes would not.
        """
        moves = rng.standard_normal((n_draws, len(self.covariance))) @ np.linalg.cholesky(self.covariance).T
        slopes, offsets = np.split(self._natural, [self.knots.size])
        return np.hstack([slopes * (1 + moves[:, : len(slopes)]).clip(min=0), offsets + moves[:, len(slopes) :]]).T

    @property
    def _natural(self) -> np.ndarray:
        return _with_slopes(self.coefficients, self.knots.size)


class LearnedCurves(NamedTuple):
    curves: Curves
    #: log P(the labels | their scores), with the coefficients integrated out.
    log_evidence: float
    #: How many coefficients the rows, and not the prior, determined.
    effective_size: float


def learned_curves(
    log_density: np.ndarray,
    y: np.ndarray,
    worth: np.ndarray,
    log_shares: np.ndarray,
    confusion: np.ndarray | None = None,
) -> LearnedCurves:
    """The mode of the posterior, from held-out rows that have these label shares.

    `confusion` is P(recorded | true) over (true label, recorded label), if `y` may be wrong.
    """
    deepest = _DEEPEST
    if (ruled_out := np.isneginf(log_density)).any():
        deepest = min(deepest, 2 + 2 * float((log_density.max(axis=1, keepdims=True) - log_density)[~ruled_out].max()))
    soft = _softened(log_density[..., None], deepest)[..., 0].T
    problem = _Labels.of(soft.max(axis=0) - soft, y, worth, log_shares)
    if confusion is not None:
        problem = _RecordedLabels(**vars(problem), confusion=confusion)
    n_slopes = problem.knots.size
    mean, prior_precision = _prior(problem.knots, len(log_shares))

    def loss_at(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        loss, proba = problem.loss(_with_slopes(coefficients, n_slopes))
        return loss + (coefficients - mean) @ prior_precision @ (coefficients - mean) / 2, proba

    at = mean
    loss, proba = loss_at(at)
    for _ in range(100):
        gradient, precision = problem.derivatives(proba)
        # By the chain rule, for log slopes. Leaving out the part that is negative keeps the precision positive.
        stretch = np.append(np.exp(at[:n_slopes]), np.ones(len(log_shares)))
        gradient *= stretch
        precision = precision * np.outer(stretch, stretch) + prior_precision
        precision[range(n_slopes), range(n_slopes)] += gradient[:n_slopes].clip(min=0)
        gradient += prior_precision @ (at - mean)
        step = -np.linalg.solve(precision, gradient)
        if -gradient @ step < _NEGLIGIBLE_GAIN:
            break
        step /= max(1.0, np.abs(step[:n_slopes]).max() / 2)
        while (tried := loss_at(at + step))[0] > loss:
            step /= 2
        at = at + step
        loss, proba = tried
    covariance = np.linalg.inv(precision)
    left_to_prior = covariance @ prior_precision
    log_evidence = np.linalg.slogdet(left_to_prior)[1] / 2 - loss
    return LearnedCurves(
        Curves(problem.knots, at, covariance, deepest), log_evidence, len(at) - np.trace(left_to_prior)
    )


def _softened(log_density: np.ndarray, deepest: float) -> np.ndarray:
    """From (row, label, draw) log densities, minus each label's shortfall, about a mean of 0 over the labels."""
    soft = np.array(log_density, dtype=float, order="C")
    _soften(soft, deepest)
    return soft


@dataclass(frozen=True, eq=False)
class _Labels:
    """The likelihood of the held-out labels, in the slopes and the offsets."""

    knots: np.ndarray
    #: Over (label, piece, row): minus the length of each piece that the row's shortfall covers.
    ramps: np.ndarray
    y: np.ndarray
    worth: np.ndarray
    log_shares: np.ndarray
    #: The sum over rows of what each coefficient multiplies under the row's own label.
    observed: np.ndarray

    @classmethod
    def of(cls, shortfalls: np.ndarray, y: np.ndarray, worth: np.ndarray, log_shares: np.ndarray) -> Self:
        """`shortfalls` are over (label, row)."""
        n_curves = len(shortfalls) if len(shortfalls) <= _MOST_CURVES else 1
        by_curve = shortfalls.reshape(n_curves, -1)
        knots = np.array([_knots(own, np.resize(worth, len(own))) for own in by_curve])
        ramps = -np.clip(shortfalls[:, None] - knots[..., None], 0, _widths(knots)[..., None])
        labels = cls(knots, ramps, y, worth, log_shares, np.empty(0))
        return replace(labels, observed=labels._expected(np.arange(len(shortfalls))[:, None] == y) @ worth)

    def loss(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log likelihood, and the (label, row) probabilities."""
        slopes, offsets = np.split(natural, [self.knots.size])
        logits = (slopes.reshape(len(self.knots), 1, -1) @ self.ramps)[:, 0] + (offsets + self.log_shares)[:, None]
        logits -= logits.max(axis=0)
        proba = np.exp(logits)
        total = proba.sum(axis=0)
        return float(self.worth @ (np.log(total) - logits[self.y, np.arange(len(self.y))])), proba / total

    def derivatives(self, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mass, expected = proba * self.worth, self._expected(proba)
        weighted = self.ramps * mass[:, None]
        within = linalg.block_diag(*self._by_curve(weighted @ self.ramps.transpose(0, 2, 1)))
        mixed = weighted.sum(axis=2)[..., None]
        mixed = linalg.block_diag(*mixed) if len(self.knots) > 1 else mixed[..., 0].T
        squares = np.block([[within, mixed], [mixed.T, np.diag(mass.sum(axis=1))]])
        return expected @ self.worth - self.observed, squares - (expected * self.worth) @ expected.T

    def _expected(self, proba: np.ndarray) -> np.ndarray:
        """Over (coefficient, row): the mean over the labels of what each multiplies."""
        return np.vstack([*self._by_curve(self.ramps * proba[:, None]), proba])

    def _by_curve(self, by_label: np.ndarray) -> np.ndarray:
        return by_label if len(self.knots) > 1 else by_label.sum(axis=0, keepdims=True)


@dataclass(frozen=True, eq=False)
class _RecordedLabels(_Labels):
    """The curves are of the true labels, which are summed out."""

    confusion: np.ndarray

    def loss(self, natural: np.ndarray) -> tuple[float, np.ndarray]:
        proba = super().loss(natural)[1]
        return float(-self.worth @ np.log((self.confusion[:, self.y] * proba).sum(axis=0).clip(min=1e-300))), proba

    def derivatives(self, proba: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With Fisher's information in place of the curvature, which may be negative."""
        expected = self._expected(proba)
        gradient, information = np.zeros(len(expected)), np.zeros((len(expected), len(expected)))
        for recorded, chances in enumerate(self.confusion.T):
            chance = (chances @ proba).clip(min=1e-300)
            scores = self._expected(chances[:, None] * proba / chance) - expected
            gradient -= scores @ (self.worth * (self.y == recorded))
            information += (scores * self.worth * chance) @ scores.T
        return gradient, information


def _knots(shortfalls: np.ndarray, worth: np.ndarray) -> np.ndarray:
    if not (behind := shortfalls > 1e-9).any():
        return np.zeros(1 + len(_QUANTILES))
    return np.append(0.0, np.quantile(shortfalls[behind], _QUANTILES, weights=worth[behind], method="inverted_cdf"))


def _widths(knots: np.ndarray) -> np.ndarray:
    return np.diff(knots, append=np.inf)


def _with_slopes(coefficients: np.ndarray, n_slopes: int) -> np.ndarray:
    return np.append(np.exp(coefficients[:n_slopes]), coefficients[n_slopes:])


def _prior(knots: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Its mean, which leaves close calls as they are and softens the rest, and its precision."""
    along_a_curve = linalg.toeplitz(np.exp(-np.arange(knots.shape[1]) / _ALIKE_PIECES))
    covariance = linalg.block_diag(1 + np.kron(np.eye(len(knots)), along_a_curve), np.eye(n_labels))
    return np.append(np.full(knots.size, np.log(_REACH)), np.zeros(n_labels)), np.linalg.inv(covariance)


@fused_kernel
def _soften(scores: np.ndarray, deepest: float) -> None:
    n_rows, n_labels, n_draws = scores.shape
    top, total = np.empty(n_draws), np.empty(n_draws)
    for row in range(n_rows):
        for draw in range(n_draws):
            top[draw], total[draw] = -np.inf, 0.0
        for label in range(n_labels):
            own = scores[row, label]
            for draw in range(n_draws):
                top[draw] = own[draw] if own[draw] > top[draw] else top[draw]
        for label in range(n_labels):
            own = scores[row, label]
            for draw in range(n_draws):
                below = top[draw] - own[draw]
                below = (below if below < deepest else deepest) / _REACH
                own[draw] = -lane_log(below + np.sqrt(1 + below * below))
                total[draw] += own[draw]
        for label in range(n_labels):
            own = scores[row, label]
            for draw in range(n_draws):
                own[draw] -= total[draw] / n_labels


@fused_kernel
def _follow_curves(
    soft: np.ndarray, knots: np.ndarray, widths: np.ndarray, slopes: np.ndarray, offsets: np.ndarray
) -> None:
    n_rows, n_labels, n_draws = soft.shape
    top, shortfall = np.empty(n_draws), np.empty(n_draws)
    for row in range(n_rows):
        for draw in range(n_draws):
            top[draw] = -np.inf
        for label in range(n_labels):
            own = soft[row, label]
            for draw in range(n_draws):
                top[draw] = own[draw] if own[draw] > top[draw] else top[draw]
        for label in range(n_labels):
            own, offset, curve = soft[row, label], offsets[label], label % len(knots)
            for draw in range(n_draws):
                shortfall[draw] = top[draw] - own[draw]
                own[draw] = offset[draw]
            for piece in range(knots.shape[1]):
                start, width, slope = knots[curve, piece], widths[curve, piece], slopes[curve, piece]
                for draw in range(n_draws):
                    covered = shortfall[draw] - start if shortfall[draw] > start else 0.0
                    own[draw] -= slope[draw] * (covered if covered < width else width)
