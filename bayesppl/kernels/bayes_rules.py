"""Each label's risk under the Bayes rule for a prior, and how it changes along a line of priors.

`likelihood` is (row, label) up to a factor per row, and `table` is (row or 1, action, label).
"""

import numpy as np

from .compiling import kernel


@kernel
def label_risks(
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
def action_changes(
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
def worst_risks(start: np.ndarray, whose: np.ndarray, step: np.ndarray, total_weight: float) -> np.ndarray:
    """Before and after each change in turn: the worst label's risk, plus `total_weight` times the sum of all."""
    risks, worst = start.copy(), np.empty(len(step) + 1)
    worst[0] = risks.max() + total_weight * risks.sum()
    for change in range(len(step)):
        risks[whose[change]] += step[change]
        worst[change + 1] = risks.max() + total_weight * risks.sum()
    return worst
