"""The minimax rule, for when the class prior is unknown, and its search among the Bayes rules.

In the kernels, `likelihood` is (row, label) up to a factor per row, and `table` is (row or 1, action, label).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from ..data import over_labels
from ..errors import InputError
from ..numerics import kernel, posterior_proba
from ..results import bracketed, span
from ..wording import listed, name, with_shares
from .calibration import CalibrationRows
from .description import CalibrationNeeds, Description, JudgedRows, PromiseCheck
from .loss import Loss, as_loss
from .risk import conditional_risk
from .rule import Rule
from .stability import BayesAction

#: With fewer held-out rows or subjects of a label, the rule would balance noise. It was set by judgement.
_FEWEST_HELD_OUT = 10
#: The widest gap between two log priors. Twice this still leaves a product within float64.
_LOG_RANGE = 300.0
#: Among rules with the same worst risk, prefer the one that is better for the other labels.
_TOTAL_WEIGHT = 1e-9
#: Risks this close, as a share of the losses' range, count as equal.
_CLOSE = 2e-4


class Minimax(Rule):
    """The Bayes rule whose worst label has the least risk, for when the class prior is unknown. Calibrate it first.

    Parameters
    ----------
    loss : Loss, optional
        By default an error costs 1.

    Raises
    ------
    InputError
        If the loss is invalid.
    """

    _name = "minimax"
    loss: Loss | None

    def __init__(self, loss: Loss | Mapping[Any, Any] | None = None) -> None:
        self._set(loss=None if loss is None else as_loss(loss))

    @property
    def max_risk(self) -> float:
        """This rule's risk under its worst label, on the calibration rows."""
        return max(self._calibrated().figures["label_risks"])

    @property
    def lower_bound(self) -> float:
        """The Bayes risk at the least favourable prior. With discrete features only randomising would reach it."""
        return min(self._calibrated().figures["lower_bound"], self.max_risk)

    @property
    def least_favorable_prior(self) -> xr.DataArray:
        """The class prior with the greatest Bayes risk, over `label`."""
        calibration = self._calibrated()
        return over_labels(calibration.figures["least_favorable_prior"], calibration.labels, "least_favorable_prior")

    @property
    def label_risks(self) -> xr.DataArray:
        """This rule's risk under each label, on the calibration rows."""
        return over_labels(self._calibrated().figures["label_risks"], self._calibrated().labels, "label_risks")

    def _describe(self) -> Description:
        return Description(
            title="minimax",
            sentence="Keep the risk of the worst-off label as low as possible, whatever the class prior.",
            loss=self.loss,
            needs=CalibrationNeeds(rows_of_each=_FEWEST_HELD_OUT),
            check_promise=self._check_promise,
            minimises_risk=False,
            uses_class_prior=False,
        )

    def _check_promise(self, rows: JudgedRows) -> PromiseCheck | None:
        values, write = [risk.value for risk in rows.label_risks], rows.write_loss
        if np.isnan(values).all():
            return None
        worst = int(np.nanargmax(values))
        label, risk = name(rows.labels[worst]), rows.label_risks[worst]
        promised = float(np.mean([max(calibration.figures["label_risks"]) for calibration in rows.calibrations]))
        return PromiseCheck(
            finding=f"Calibration put the worst label's risk at {write(promised)}. On the judged rows the worst was "
            f"{label}, at {write(risk.value)}{bracketed(risk, write)}.",
            tone="caution" if risk.lower > promised else None,
            headline=(f"Worst label: {label}", write(risk.value), span(risk, write)),
            claim="" if rows.cross_validated else " ".join(self._findings()),
        )

    def _findings(self) -> list[str]:
        prior = with_shares(self._calibrated().labels, self.least_favorable_prior.values)
        return [
            f"The worst label's risk is {self.max_risk:.4g}, against a lower bound of {self.lower_bound:.4g}.",
            f"Least favourable prior: {prior}.",
        ]

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        log_prior = np.array(self._calibrated().figures["deciding_log_prior"])
        guarded = posterior_proba(log_density.reshape(-1, len(log_prior)), log_prior).reshape(log_density.shape)
        return conditional_risk(guarded, table)

    def _as_bayes_action(self) -> BayesAction:
        return BayesAction(np.array(self._calibrated().figures["deciding_log_prior"]))

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        if absent := [label for at, label in enumerate(rows.labels) if not (rows.y == at).any()]:
            raise InputError(f"Minimax needs calibration rows of every label, and there are none of {listed(absent)}.")
        solution = MinimaxGame(rows.log_density, rows.y, rows.within_label, rows.losses(self.loss)).solve()
        return {
            "deciding_log_prior": solution.deciding_log_prior.tolist(),
            "label_risks": solution.risks.tolist(),
            "least_favorable_prior": solution.least_favorable_prior.tolist(),
            "lower_bound": solution.lower_bound,
        }


@dataclass(frozen=True, eq=False)
class MinimaxSolution:
    deciding_log_prior: np.ndarray
    risks: np.ndarray
    least_favorable_prior: np.ndarray
    lower_bound: float


class MinimaxGame:
    """Nature picks a prior and the analyst a Bayes rule; the payoffs come from weighted rows of every label."""

    def __init__(self, log_density: np.ndarray, y: np.ndarray, weight: np.ndarray, table: np.ndarray) -> None:
        self._n_labels = log_density.shape[1]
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

    def _play(self, log_prior: np.ndarray, *, midway: bool = False) -> np.ndarray:
        log_prior = special.log_softmax(np.maximum(log_prior - log_prior.max(), -_LOG_RANGE))
        risks = _label_risks(*self._rows, np.exp(log_prior)) + self._unavoidable
        self._tried.append(risks)
        # A line search wins ties: it ends midway between two changes of action, where rounding cannot tip a row.
        if _badness(risks) < _badness(self._best[1]) or (midway and _badness(risks) == _badness(self._best[1])):
            self._best = (log_prior, risks)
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

    def _polish(self) -> None:
        """Exact line searches. With two labels one line holds every Bayes rule, so the answer is exact."""
        for _ in range(1 if self._n_labels == 2 else 20):
            if self._n_labels > 2 and len(self._rows[1]) > 100_000 and np.ptp(self._best[1]) < _CLOSE * self._scale:
                return  # Equalised to within the rows' own noise.
            before = _badness(self._best[1])
            rank = np.argsort(np.argsort(-self._best[1]))
            lines = [rank < count for count in range(1, min(self._n_labels, 12))]
            lines += [rank == place for place in range(1, min(self._n_labels - 1, 12))]
            for raised in lines:
                self._search_line(self._best[0], raised)
            if _badness(self._best[1]) > before - 1e-5 * self._scale:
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
        badness = _worst_risks(start + self._unavoidable, whose[order], step[order], _TOTAL_WEIGHT)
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
                bounds=[(0, 1)] * k + [(None, None)],
            )
            prior, bound = found.x[:k].clip(min=0), found.x[k] * self._scale
            # This prior lies on a tie between rules, which must not settle which rule is best; so step off it.
            if prior @ self._play(np.log(prior + 1e-12) + 1e-7 * np.sqrt(np.arange(k))) >= bound - tolerance:
                break
        return prior / prior.sum(), bound


def _badness(risks: np.ndarray) -> float:
    return float(risks.max() + _TOTAL_WEIGHT * risks.sum())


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
def _worst_risks(start: np.ndarray, whose: np.ndarray, step: np.ndarray, total_weight: float) -> np.ndarray:
    """Before and after each change in turn: the worst label's risk, plus `total_weight` times the sum of all."""
    risks, worst = start.copy(), np.empty(len(step) + 1)
    worst[0] = risks.max() + total_weight * risks.sum()
    for change in range(len(step)):
        risks[whose[change]] += step[change]
        worst[change + 1] = risks.max() + total_weight * risks.sum()
    return worst
