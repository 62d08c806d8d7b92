"""The least risk under bounds on several labels' misses, by Lagrange multipliers.

The rule takes the action a with the most λₐ P(a | x) − R(a | x), where λₐ is 0 unless a is a bounded label. Raising one
multiplier takes rows from the other labels, so each is raised in turn, from 0 and never more than it must be. That ends
at the least multipliers that keep every bound, and so at the least risk.

Why held-out rows give a guarantee, although they set all multipliers together: given one label's multiplier, the others
depend on the other labels' rows alone. If every miss of a label costs the same, they also grow no faster than it does,
so the rows that it wins only grow with it. It is then an order statistic of its own rows, as with two labels.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from ..numerics import kernel, log_odds, posterior_proba
from .calibration import CalibrationRows
from .minimax_game import MinimaxGame
from .miss_bounds import BoundedRows, past_rounding
from .risk import conditional_risk, rows_of

#: A row must be won by this share of the risks at stake, so that rounding cannot lose it again.
_MARGIN = 1e-9
#: Labels that want the same rows outbid each other by a hair, so after each round those that have been rising get one
#: raise together, which keeps their ratios. It is 1e-6 after 50 rounds, by when nearly all problems have settled, and
#: in the end passes any log density.
_JOINT_RAISES = 1e-9 * 1.15 ** np.arange(250)


@dataclass(frozen=True, eq=False)
class Multipliers:
    """A miss of a label costs its multiplier on top of the loss. Each array is over the labels."""

    log_prior: np.ndarray
    log_multipliers: np.ndarray
    #: The position of the action that is the label; −1 where there is none.
    actions: np.ndarray

    @classmethod
    def least(
        cls, rows: CalibrationRows, bounded: Sequence[BoundedRows], table: np.ndarray, actions: np.ndarray
    ) -> Self | None:
        """None if no multipliers keep all the bounds."""
        log_prior = rows.fixed_log_prior
        labels = np.array([own.label for own in bounded])
        bidders = [_Bidder.of(own, log_prior, rows_of(table, rows.y == own.label)) for own in bounded]
        # Whether the bounds can be kept does not depend on the losses. Without any, only the multipliers' ratios
        # matter, so if they can be kept, one multiplier never has to rise. That tells a hopeless case in two rounds.
        lossless = [replace(bidder, risk=0 * bidder.risk) for bidder in bidders]
        if len(labels) > 1 and _raised(lossless, labels, actions[labels], 0.0) is None:
            return None
        if (found := _raised(bidders, labels, actions[labels], -np.inf)) is None:
            return None
        log_multipliers = np.full(len(log_prior), -np.inf)
        log_multipliers[labels] = found
        return cls(log_prior, log_multipliers, actions)

    @classmethod
    def at_threshold(cls, null: int, log_threshold: float) -> Self:
        """Of two labels under zero-one loss, leave `null` only when the log likelihood ratio exceeds a threshold.

        That is the more probable label under prior odds of the threshold, and needs no multiplier.
        """
        if log_threshold == np.inf:  # No odds keep a row that `null` rules out, so any other action counts as a miss.
            return cls(np.zeros(2), np.ones(2), np.full(2, null))
        log_prior = np.zeros(2)
        log_prior[null] = np.nan_to_num(past_rounding(log_threshold))
        return cls(log_prior, np.full(2, -np.inf), np.arange(2))

    @property
    def log_weight(self) -> np.ndarray:
        """A multiplier may be too large for a float, so it goes into the prior, and `losses` are scaled to match."""
        return self.log_prior + np.logaddexp(0, self.log_multipliers)

    def losses(self, table: np.ndarray) -> np.ndarray:
        misses = np.arange(table.shape[1])[:, None] != self.actions
        return table * special.expit(-self.log_multipliers) + misses * special.expit(self.log_multipliers)

    def risks(self, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        proba = posterior_proba(log_density.reshape(-1, len(self.actions)), self.log_weight)
        return conditional_risk(proba.reshape(log_density.shape), self.losses(table))


def bounds_interact(table: np.ndarray, actions: np.ndarray) -> bool:
    """Whether what a miss costs depends on the row or on the action, so that the guarantee is not exact."""
    if len(table) > 1 or (actions < 0).any() or len(actions) < table.shape[1]:
        return True
    return any(np.ptp(np.delete(table[0, :, label], action)) > 0 for label, action in enumerate(actions))


def least_common_bound(
    rows: CalibrationRows, bounded: Sequence[BoundedRows], table: np.ndarray, actions: np.ndarray
) -> float:
    """To four decimals, the least bound that these labels could share: the one that their minimax rule keeps."""
    labels = np.array([own.label for own in bounded])
    log_prior = np.zeros(len(rows.labels))
    log_multipliers = np.zeros(len(labels))
    if len(labels) > 1:
        among = np.isin(rows.y, labels)
        zero_one = 1 - np.eye(len(labels))[None]
        y = np.argsort(labels)[np.sort(labels).searchsorted(rows.y[among])]
        game = MinimaxGame(rows.log_density[among][:, labels], y, rows.within_label[among], zero_one)
        log_multipliers = game.solve().deciding_log_prior
    free = np.zeros((1, len(log_prior), len(log_prior)))
    bids = [
        _Bidder.of(own, log_prior, free).bids(labels, labels, log_multipliers, at) for at, own in enumerate(bounded)
    ]

    def loosened(steps: int) -> list[BoundedRows]:
        return [replace(own, bound=replace(own.bound, alpha=steps / 10_000)) for own in bounded]

    def kept(steps: int) -> bool:
        return all(own.threshold(bids[at]) <= log_multipliers[at] for at, own in enumerate(loosened(steps)))

    steps = bisect.bisect_left(range(10_000), True, lo=1, key=kept)
    more = 1
    # At the very edge the search can step over the few multipliers that serve, and a user will try the bound named.
    while not rows.simulated and steps + more < 10_000 and not Multipliers.least(rows, loosened(steps), table, actions):
        steps += more
        more *= 4
    return steps / 10_000


@dataclass(frozen=True, eq=False)
class _Bidder:
    rows: BoundedRows
    #: Over (row, label), and over (row, action).
    log_proba: np.ndarray
    risk: np.ndarray

    @classmethod
    def of(cls, rows: BoundedRows, log_prior: np.ndarray, table: np.ndarray) -> Self:
        risk = conditional_risk(posterior_proba(rows.log_density, log_prior), table)
        return cls(rows, special.log_expit(log_odds(rows.log_density, log_prior)), risk)

    def bids(self, labels: np.ndarray, actions: np.ndarray, log_multipliers: np.ndarray, at: int) -> np.ndarray:
        """For each row, the least log multiplier that wins it for this label, which is number `at` of the bounded."""
        return _winning_bids(self.log_proba, self.risk, labels, actions, log_multipliers, at)


def _raised(bidders: Sequence[_Bidder], labels: np.ndarray, actions: np.ndarray, start: float) -> np.ndarray | None:
    log_multipliers = np.full(len(bidders), start)
    rose_before = np.zeros(len(bidders), dtype=bool)
    for joint_raise in _JOINT_RAISES:
        before = log_multipliers.copy()
        for at, bidder in enumerate(bidders):
            needed = bidder.rows.threshold(bidder.bids(labels, actions, log_multipliers, at))
            if needed == np.inf:
                return None
            log_multipliers[at] = max(needed, log_multipliers[at])
        if not (rose := log_multipliers > before).any():
            return log_multipliers
        if start > -np.inf and (log_multipliers > start).all():
            return None
        log_multipliers[rose | rose_before] += joint_raise
        rose_before = rose
    return None


@kernel
def _winning_bids(
    log_proba: np.ndarray,
    risk: np.ndarray,
    labels: np.ndarray,
    actions: np.ndarray,
    log_multipliers: np.ndarray,
    at: int,
) -> np.ndarray:
    bids = np.full(len(risk), -np.inf)
    value = np.empty(risk.shape[1])
    for row in range(len(risk)):
        own = log_proba[row, labels[at]]
        if np.isnan(risk[row, 0]):  # Every label rules it out, so it gets no action, which is no miss.
            continue
        # Values are in units of the largest term, e^top. Where nothing is at stake, a tie must still not lose the row.
        largest_risk = 1e-200
        for action in range(len(value)):
            largest_risk = max(largest_risk, abs(risk[row, action]))
        top = np.log(largest_risk) if largest_risk > 1e-200 else max(own - 400, -1e300)
        for other in range(len(labels)):
            if other != at:
                top = max(top, log_multipliers[other] + log_proba[row, labels[other]])
        unit = np.exp(-top) if largest_risk > 1e-200 else 0.0
        for action in range(len(value)):
            value[action] = -risk[row, action] * unit
        for other in range(len(labels)):
            if other != at:
                value[actions[other]] += np.exp(log_multipliers[other] + log_proba[row, labels[other]] - top)
        needed = _MARGIN - value[actions[at]]
        value[actions[at]] = -np.inf
        needed += value.max()
        if needed > 0:
            bids[row] = np.log(needed) + top - own
    return bids
