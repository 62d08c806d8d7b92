"""Stability and regret: what the rule would do under each draw, tallied against what it did."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..numerics import vectorised_kernel
from ..prediction import (
    DrawBlock,
    DrawSums,
    add_figure,
    normalise_draws,
    variance_of_share,
    weigh_draws,
    weigh_rows,
)
from .risk import TIE, rows_of

#: How far stability may be from its value under all draws; and regret, as a share of the range of the row's losses.
_STABILITY_TOLERANCE = 0.02
_REGRET_TOLERANCE = 0.005
#: A tolerance spans so many standard errors. 99% takes 2.6, but rows share their draws and so may err together.
_STANDARD_ERRORS = 2.8

#: (proba, log density, loss table) → each row's action position. The first two are (..., row, label).
type Chooser = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
#: Log densities → whether each label is in the row's set. Both are (..., row, label).
type SetMaker = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class BayesAction:
    """A rule's choice as the first action of least risk, which compiled code can follow."""

    #: Over labels, a prior that takes the place of the prediction's. It need not sum to 1.
    log_prior: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: Over actions, what is added to each one's risk.
    surcharge: np.ndarray | float = 0.0
    #: With a `log_prior`: from the (row or 1, action, label) losses to those that take their place.
    deciding_losses: Callable[[np.ndarray], np.ndarray] = np.asarray


@dataclass(frozen=True, eq=False)
class StabilityTally:
    """The `RunningTally` that fills the (2, row) `figures` with stability and regret."""

    figures: np.ndarray
    taken: np.ndarray
    table: np.ndarray
    choose: Chooser
    #: None if only `choose` can tell.
    bayes_action: BayesAction | None

    n_figures = 2

    @cached_property
    def _takes_likeliest_label(self) -> bool:
        action, zero_one = self.bayes_action, 1 - np.eye(self.table.shape[2])[None]
        plain = action is not None and not len(action.log_prior) and not np.any(action.surcharge)
        return plain and np.array_equal(self.table, zero_one)

    def add(self, block: DrawBlock, sums: np.ndarray) -> None:
        if self._takes_likeliest_label:
            _tally_errors(block.log_density, block.log_prior, block.weighted, self.taken[block.rows], sums)
            return
        table, action = rows_of(self.table, block.rows), self.bayes_action or BayesAction()
        chosen = np.empty((0, 0))
        if self.bayes_action is None:
            chosen = np.ascontiguousarray(self._by_draw(block, table, sums).T, dtype=float)
        losses, deciding = (np.array(one, float, order="C") for one in (table, action.deciding_losses(table)))
        rule = losses, deciding, action.log_prior[:, None].copy(), np.full(table.shape[1], action.surcharge), chosen
        _tally(block.log_density, block.log_prior, block.weighted, *rule, self.taken[block.rows], sums)

    def _by_draw(self, block: DrawBlock, table: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The action over (draw, row)."""
        proba = np.empty(block.log_density.shape)
        weigh_rows(block.log_density, block.log_prior, block.weighted, proba, sums.copy())
        return self.choose(proba.transpose(2, 0, 1), block.log_density.transpose(2, 0, 1), table)

    def settle(self, rows: np.ndarray, sums: DrawSums, count: int, fewest: float) -> np.ndarray:
        (stability, sandwich, plain_stability), (regret, variance, plain_regret) = sums.means(0), sums.means(1)
        few, decided = sums.ess < fewest, self.taken[rows] >= 0
        stability = np.where(few, np.minimum(stability, plain_stability), stability).clip(max=1)
        # A rule that does not minimise risk can lose by knowing θ, which then saves nothing.
        regret = np.where(few, np.maximum(regret, plain_regret), regret).clip(min=0)
        self.figures[:, rows] = np.where(decided, [stability, regret], np.nan)
        allowed = np.square(_REGRET_TOLERANCE * np.ptp(rows_of(self.table, rows), axis=(1, 2))).clip(min=1e-300)
        # A few dissenting draws understate their own variance, so it is taken half a tolerance nearer to one half.
        nearer = np.where(plain_stability < 1, _STABILITY_TOLERANCE / 2, 0.0) * np.sign(0.5 - stability)
        of_stability = variance_of_share(stability + nearer, sandwich, sums.ess, count) / _STABILITY_TOLERANCE**2
        return np.where(decided, count * _STANDARD_ERRORS**2 * np.maximum(of_stability, variance / allowed), 0.0)


@dataclass(frozen=True, eq=False)
class SetTally(StabilityTally):
    """A draw agrees only if it gives the very same set of labels."""

    sets: np.ndarray
    make_sets: SetMaker

    def _by_draw(self, block: DrawBlock, table: np.ndarray, sums: np.ndarray) -> np.ndarray:
        same = (self.make_sets(block.log_density.transpose(2, 0, 1)) == self.sets[block.rows]).all(axis=2)
        return np.where(same, self.taken[block.rows], -1)


@vectorised_kernel
def _tally_errors(
    scores: np.ndarray, log_prior: np.ndarray, weighted: bool, taken: np.ndarray, sums: np.ndarray
) -> None:
    """`_tally` for the minimum-error rule, which needs no risks and takes half the time."""
    n_rows, n_labels, n_draws = scores.shape
    proba, weight, even = np.empty((n_labels, n_draws)), np.empty(n_draws), np.empty(n_draws)
    best, agrees, saving = np.empty((2, n_draws)), np.empty(n_draws), np.empty(n_draws)
    for row in range(n_rows):
        weigh_draws(scores[row], log_prior[row % len(log_prior)], weighted, proba, weight, even, sums[row])
        own = max(taken[row], 0)
        for draw in range(n_draws):
            best[0, draw] = best[1, draw] = 0.0
        for label in range(n_labels):
            side = 0 if label < own else 1  # A tie with an earlier label goes to that one.
            for draw in range(n_draws):
                best[side, draw] = proba[label, draw] if proba[label, draw] > best[side, draw] else best[side, draw]
        for draw in range(n_draws):
            top = max(best[0, draw], best[1, draw])
            same = (best[0, draw] < top * (1 - TIE)) & (proba[own, draw] >= top * (1 - TIE))
            agrees[draw], saving[draw] = 1.0 if same else 0.0, 0.0 if same else top - proba[own, draw]
        add_figure(agrees, weight, even, sums[row, 1])
        add_figure(saving, weight, even, sums[row, 2])


@vectorised_kernel
def _tally(
    scores: np.ndarray,
    log_prior: np.ndarray,
    weighted: bool,
    table: np.ndarray,
    deciding_table: np.ndarray,
    deciding_log_prior: np.ndarray,
    surcharge: np.ndarray,
    chosen: np.ndarray,
    taken: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each draw's agreement and saving to `sums`. `chosen` is over (row, draw), or empty to choose here."""
    n_rows, n_labels, n_draws = scores.shape
    proba, risk = np.empty((n_labels, n_draws)), np.empty((table.shape[1], n_draws))
    deciding_risk = np.empty(risk.shape) if len(deciding_log_prior) else risk
    weight, even, knowing = np.empty(n_draws), np.empty(n_draws), np.empty(n_draws)
    agrees, saving = np.empty(n_draws), np.empty(n_draws)
    for row in range(n_rows):
        losses = table[row % len(table)]
        weigh_draws(scores[row], log_prior[row % len(log_prior)], weighted, proba, weight, even, sums[row])
        if taken[row] < 0:
            continue
        largest_gain = _risks(losses, proba, risk)
        if len(deciding_log_prior):
            normalise_draws(scores[row], deciding_log_prior, proba, agrees, saving)
            largest_gain = _risks(deciding_table[row % len(table)], proba, deciding_risk)
        if not len(chosen):
            _first_least(deciding_risk, surcharge, TIE * largest_gain, knowing, saving)
        _compare(risk, chosen[row] if len(chosen) else knowing, taken[row], agrees, saving)
        add_figure(agrees, weight, even, sums[row, 1])
        add_figure(saving, weight, even, sums[row, 2])


@vectorised_kernel
def _risks(losses: np.ndarray, proba: np.ndarray, risk: np.ndarray) -> float:
    """Fill the (action, draw) `risk`, and return the largest gain among the losses, or 0."""
    gain = 0.0
    for action in range(len(losses)):
        total = risk[action]
        for draw in range(len(total)):
            total[draw] = 0.0
        for label in range(len(proba)):
            loss, own = losses[action, label], proba[label]
            if loss != 0:
                gain = max(gain, -loss)
                for draw in range(len(total)):
                    total[draw] += loss * own[draw]
    return gain


@vectorised_kernel
def _first_least(risk: np.ndarray, surcharge: np.ndarray, slack: float, first: np.ndarray, least: np.ndarray) -> None:
    """As `least_risky`, for each draw. `slack` is the rounding that is left where gains and losses cancel."""
    for draw in range(len(first)):
        least[draw], first[draw] = np.inf, 0.0
    for action in range(len(risk)):
        own, extra = risk[action], surcharge[action]
        for draw in range(len(first)):
            least[draw] = own[draw] + extra if own[draw] + extra < least[draw] else least[draw]
    for draw in range(len(first)):
        least[draw] += TIE * abs(least[draw]) + slack
    for action in range(len(risk) - 1, -1, -1):
        own, extra = risk[action], surcharge[action]
        for draw in range(len(first)):
            first[draw] = action if own[draw] + extra <= least[draw] else first[draw]


@vectorised_kernel
def _compare(risk: np.ndarray, knowing: np.ndarray, taken: int, agrees: np.ndarray, saving: np.ndarray) -> None:
    dissent = 0.0
    for draw in range(len(knowing)):
        agrees[draw], saving[draw] = 1.0 if knowing[draw] == taken else 0.0, 0.0
        dissent += 1 - agrees[draw]
    for action in range(len(risk) if dissent else 0):
        own, other = risk[taken], risk[action]
        for draw in range(len(knowing)):
            saving[draw] = own[draw] - other[draw] if knowing[draw] == action else saving[draw]
