"""The search among the Bayes rules for the one whose worst class prior costs least.

In the kernels, `likelihood` is (row, label) up to a factor per row, and `table` is (row or 1, action, label).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ..numerics import kernel

#: The widest gap between two log priors. Twice this still leaves a product within float64.
_LOG_RANGE = 300.0
#: Among rules with the same worst risk, prefer the one that is better for the other labels.
_TOTAL_WEIGHT = 1e-9
#: Risks this close, as a share of the losses' range, count as equal.
_CLOSE = 2e-4


@dataclass(frozen=True, eq=False)
class PriorRange:
    """The class priors whose share of each label lies between `low` and `high`."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def whole(cls, n_labels: int) -> "PriorRange":
        return cls(np.zeros(n_labels), np.ones(n_labels))

    @property
    def is_whole(self) -> bool:
        return not self.low.any() and bool((self.high == 1).all())

    def worst_risk(self, label_risks: np.ndarray) -> float:
        return _worst_risk(np.asarray(label_risks, float), self.low, self.high - self.low, np.empty(len(self.low)))

    def holds(self, prior: np.ndarray) -> bool:
        return bool(((self.low - 1e-9 <= prior) & (prior <= self.high + 1e-9)).all())


@dataclass(frozen=True, eq=False)
class MinimaxSolution:
    deciding_log_prior: np.ndarray
    risks: np.ndarray
    least_favorable_prior: np.ndarray
    lower_bound: float


class MinimaxGame:
    """Nature picks a prior and the analyst a Bayes rule; the payoffs come from weighted rows of every label."""

    def __init__(
        self,
        log_density: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        table: np.ndarray,
        priors: PriorRange | None = None,
    ) -> None:
        self._n_labels = log_density.shape[1]
        self._priors = priors or PriorRange.whole(self._n_labels)
        top = log_density.max(axis=1)
        possible = np.isfinite(top)
        # A row that every label rules out gets no action; count it at its worst.
        worst = np.broadcast_to(table.max(axis=1), log_density.shape)[np.arange(len(y)), y]
        self._unavoidable = np.bincount(y[~possible], (weight * worst)[~possible], self._n_labels)
        likelihood = np.ascontiguousarray(np.exp(log_density[possible] - top[possible, None]))
        table = np.array(table if len(table) == 1 else table[possible], order="C")
        self._rows = (likelihood, y[possible].astype(np.int64), weight[possible], table)
        self._scale = float(np.ptp(table.mean(axis=0))) or 1.0
        self._tried: list[np.ndarray] = []
        self._best = (np.zeros(self._n_labels), np.full(self._n_labels, np.inf))
        self._least_badness = np.inf

    def solve(self) -> MinimaxSolution:
        self._play(np.zeros(self._n_labels))
        if self._n_labels > 2:
            self._equalise()
        self._polish()
        prior, bound = self._least_favorable()
        if self._n_labels > 2 and self._best[1].max() > bound + _CLOSE * self._scale:
            self._explore(np.log(prior + 1e-12))
            self._polish()
        log_prior, risks = self._best
        deciding = np.exp(log_prior)
        # Where the best rule equalises the risks, its own prior is least favourable, and is the steadier estimate.
        if deciding @ risks >= bound - _CLOSE * self._scale:
            prior = deciding
        return MinimaxSolution(log_prior, risks, prior, float(min(prior @ tried for tried in self._tried)))

    def solve_in_range(self, noise: float) -> MinimaxSolution:
        """`noise` is what a search would gain by chance, as a share of the losses' range.

        At the edge of the range the worst risk is flat in the threshold, so the rows' best one is a poor estimate.
        The Bayes rule of the least favourable prior is kept, unless the rows show that another is better.
        """
        prior, bound = self._least_favorable()
        own = _beside_ties(prior)
        risks, enough = self._play(own), (_CLOSE + noise) * self._scale
        if self._priors.worst_risk(risks) > bound + enough:
            self._polish(good_enough=bound + _CLOSE * self._scale)
            if self._n_labels > 2 and self._least_badness > bound + _CLOSE * self._scale:
                self._explore(own)
            if self._priors.worst_risk(risks) > self._least_badness + enough:
                own, risks = self._best
                prior = (
                    np.exp(own) if self._priors.holds(np.exp(own)) and np.exp(own) @ risks >= bound - enough else prior
                )
        lower_bound = float(min(prior @ tried for tried in self._tried))
        return MinimaxSolution(special.log_softmax(own), risks, prior, lower_bound)

    def _play(self, log_prior: np.ndarray, *, midway: bool = False) -> np.ndarray:
        log_prior = special.log_softmax(np.maximum(log_prior - log_prior.max(), -_LOG_RANGE))
        risks = _label_risks(*self._rows, np.exp(log_prior)) + self._unavoidable
        self._tried.append(risks)
        # A line search wins ties: it ends midway between two changes of action, where rounding cannot tip a row.
        badness = self._priors.worst_risk(risks) + _TOTAL_WEIGHT * risks.sum()
        if badness < self._least_badness or (midway and badness == self._least_badness):
            self._best, self._least_badness = (log_prior, risks), badness
        return risks

    def _equalise(self) -> None:
        """Raise the prior of labels that fare worse than average, with steps that halve on overshooting."""
        log_prior, step, before = np.zeros(self._n_labels), np.full(self._n_labels, 0.5), np.zeros(self._n_labels)
        for _ in range(150):
            risks = self._play(log_prior)
            direction = np.sign(risks - special.softmax(log_prior) @ risks)
            step = np.minimum(step * np.where(direction * before < 0, 0.5, 1.2), 5.0)
            log_prior, before = log_prior + step * direction, direction
            if step.max() < 1e-4 or np.ptp(risks) < 1e-5 * self._scale:
                return

    def _polish(self, good_enough: float = -np.inf) -> None:
        """Exact line searches. With two labels one line holds every Bayes rule, so the answer is exact."""
        for _ in range(1 if self._n_labels == 2 else 20):
            settled = np.ptp(self._best[1]) < _CLOSE * self._scale or self._least_badness < good_enough
            if self._n_labels > 2 and len(self._rows[1]) > 100_000 and settled:
                return  # The rest is within the rows' own noise.
            before = self._least_badness
            rank = np.argsort(np.argsort(-self._best[1]))
            lines = [rank < count for count in range(1, min(self._n_labels, 12))]
            lines += [rank == place for place in range(1, min(self._n_labels - 1, 12))]
            for raised in lines:
                self._search_line(self._best[0], raised)
            if self._least_badness > before - 1e-5 * self._scale:
                return

    def _explore(self, least_favorable: np.ndarray) -> None:
        """Few distinct rows make a rugged landscape with local optima, but cheap steps; so search from many starts."""
        rng = np.random.default_rng(0)
        for attempt in range(min(4000, 10_000_000 // (len(self._rows[1]) * self._n_labels + 1))):
            centre = self._best[0] if attempt % 2 else least_favorable
            start = centre + rng.normal(size=self._n_labels) * 10 ** rng.uniform(-2, 0.5)
            raised = rng.permutation(self._n_labels) < rng.integers(1, self._n_labels)
            self._search_line(start - start.max(), raised)

    def _search_line(self, log_prior: np.ndarray, raised: np.ndarray) -> None:
        start, where, whose, step = _action_changes(*self._rows, np.exp(log_prior), raised)
        if not len(where):
            return
        order = np.argsort(where)
        edges = np.concatenate([[where.min() - 2], where[order], [where.max() + 2]])
        low, room = self._priors.low, self._priors.high - self._priors.low
        badness = _worst_risks(start + self._unavoidable, whose[order], step[order], low, room)
        # Rows with the same score change together; no prior lies between them.
        badness[np.diff(edges) < 1e-9] = np.inf
        best = badness.argmin()
        self._play(log_prior + raised * (edges[best] + edges[best + 1]) / 2, midway=True)

    def _least_favorable(self) -> tuple[np.ndarray, float]:
        """Maximise the Bayes risk by cutting planes: each rule tried bounds it from above at every prior."""
        from scipy import optimize  # It is slow to import, and no other rule needs it.

        k, tolerance = self._n_labels, self._scale * (1e-5 if len(self._rows[1]) > 100_000 else 1e-7)
        for corner in np.eye(k):
            self._play(30 * corner)
        for _ in range(100):
            risks = np.array(self._tried) / self._scale
            found = optimize.linprog(
                c=np.append(np.zeros(k), -1),
                A_ub=np.column_stack([-risks, np.ones(len(risks))]),
                b_ub=np.zeros(len(risks)),
                A_eq=np.append(np.ones(k), 0)[None],
                b_eq=[1],
                bounds=[*zip(self._priors.low, self._priors.high, strict=True), (None, None)],
            )
            prior, bound = found.x[:k].clip(min=0), found.x[k] * self._scale
            if prior @ self._play(_beside_ties(prior)) >= bound - tolerance:
                break
        return prior / prior.sum(), bound


def _beside_ties(prior: np.ndarray) -> np.ndarray:
    """A log prior just off the tie between rules on which a least favourable prior lies, so that no tie decides."""
    return np.log(prior + 1e-12) + 1e-7 * np.sqrt(np.arange(len(prior)))


@kernel
def _label_risks(
    likelihood: np.ndarray, y: np.ndarray, weight: np.ndarray, table: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    risks = np.zeros(len(prior))
    for row in range(len(y)):
        at = row if len(table) > 1 else 0
        best, least = 0, np.inf
        for action in range(table.shape[1]):
            risk = 0.0
            for label in range(len(prior)):
                risk += table[at, action, label] * prior[label] * likelihood[row, label]
            if risk < least:
                best, least = action, risk
        risks[y[row]] += weight[row] * table[at, best, y[row]]
    return risks


@kernel
def _action_changes(
    likelihood: np.ndarray, y: np.ndarray, weight: np.ndarray, table: np.ndarray, prior: np.ndarray, raised: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Multiply the `raised` labels' prior by c, from 0 to infinity, and follow each row's best action.

    Returns the label risks as c → 0, and for each change of action its log c, its row's label and its step in risk.
    """
    n_actions = table.shape[1]
    start = np.zeros(len(prior))
    where, step = np.empty(len(y) * (n_actions - 1)), np.empty(len(y) * (n_actions - 1))
    whose = np.empty(len(where), dtype=np.int64)
    intercept, slope = np.empty(n_actions), np.empty(n_actions)
    count = 0
    for row in range(len(y)):
        at, now = (row if len(table) > 1 else 0), 0
        for action in range(n_actions):  # An action's risk is intercept + c · slope.
            intercept[action], slope[action] = 0.0, 0.0
            for label in range(len(prior)):
                term = table[at, action, label] * prior[label] * likelihood[row, label]
                if raised[label]:
                    slope[action] += term
                else:
                    intercept[action] += term
            if intercept[action] < intercept[now] or (
                intercept[action] == intercept[now] and slope[action] < slope[now]
            ):
                now = action
        start[y[row]] += weight[row] * table[at, now, y[row]]
        for _ in range(n_actions - 1):
            following, soonest = -1, np.inf
            for action in range(n_actions):
                if slope[action] < slope[now]:
                    crossing = (intercept[action] - intercept[now]) / (slope[now] - slope[action])
                    if crossing < soonest:
                        following, soonest = action, crossing
            if following < 0:
                break
            where[count], whose[count] = np.log(max(soonest, 1e-300)), y[row]
            step[count] = weight[row] * (table[at, following, y[row]] - table[at, now, y[row]])
            count, now = count + 1, following
    return start, where[:count], whose[:count], step[:count]


@kernel
def _worst_risk(risks: np.ndarray, low: np.ndarray, room: np.ndarray, left: np.ndarray) -> float:
    """Every label has its least share, and the rest goes to the riskiest that still have room. `left` is scratch."""
    total, spare = 0.0, 1.0
    for label in range(len(risks)):
        total, spare, left[label] = total + low[label] * risks[label], spare - low[label], risks[label]
    for _ in range(len(risks)):
        riskiest = left.argmax()
        share = min(spare, room[riskiest])
        total, spare, left[riskiest] = total + share * risks[riskiest], spare - share, -np.inf
        if spare <= 0:
            break
    return total


@kernel
def _worst_risks(
    start: np.ndarray, whose: np.ndarray, step: np.ndarray, low: np.ndarray, room: np.ndarray
) -> np.ndarray:
    """Before and after each change in turn: the worst risk in the range, plus `_TOTAL_WEIGHT` times the sum of all."""
    risks, worst, scratch = start.copy(), np.empty(len(step) + 1), np.empty(len(start))
    worst[0] = _worst_risk(risks, low, room, scratch) + _TOTAL_WEIGHT * risks.sum()
    for change in range(len(step)):
        risks[whose[change]] += step[change]
        worst[change + 1] = _worst_risk(risks, low, room, scratch) + _TOTAL_WEIGHT * risks.sum()
    return worst
