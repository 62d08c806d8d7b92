"""The minimax rule, for when the class prior is unknown, or known only to lie in a range."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from ..data import over_labels, plain, positions_of, text_of
from ..errors import InputError, require_share
from ..numerics import posterior_proba
from ..results import Estimate, bracketed, span
from ..wording import joined, listed, name, stated, with_shares
from .bounds import rate_limits
from .calibration import CalibrationRows, count_within_label
from .description import CalibrationNeeds, Description, JudgedRows, PromiseCheck
from .loss import Loss, as_loss
from .minimax_game import MinimaxGame, PriorRange
from .miss_bounds import require_labels
from .risk import conditional_risk, rows_of
from .rule import Rule
from .stability import BayesAction

#: With fewer held-out rows or subjects of a label, the rule would balance noise. It was set by judgement.
_FEWEST_HELD_OUT = 10
#: The chance beyond each end of `max_risk_interval`.
_TAIL = 0.05


class Minimax(Rule):
    """The Bayes rule that does best under its worst class prior. Calibrate it first.

    Parameters
    ----------
    loss : Loss, optional
        By default an error costs 1.
    class_prior_range : mapping, optional
        `{label: (low, high)}`: guard only against the priors that give these labels such shares. By default any prior
        may hold, so the rule looks after the worst-off label.

    Raises
    ------
    InputError
        If the loss is invalid, or no class prior lies in the range.
    """

    _name = "minimax"
    _mappings = ("class_prior_range",)
    loss: Loss | None
    class_prior_range: dict[Any, tuple[float, float]] | None

    def __init__(
        self,
        loss: Loss | Mapping[Any, Any] | None = None,
        *,
        class_prior_range: Mapping[Any, Sequence[float]] | None = None,
    ) -> None:
        ranges = None if class_prior_range is None else _ranges(class_prior_range)
        self._set(loss=None if loss is None else as_loss(loss), class_prior_range=ranges)

    @property
    def max_risk(self) -> float:
        """This rule's risk under its worst prior, on the calibration rows.

        Held-out rows flatter the rule that they chose, so quote `max_risk_interval` with it.
        """
        return self._priors(self._calibrated().labels).worst_risk(self._calibrated().figures["label_risks"])

    @property
    def max_risk_interval(self) -> Estimate:
        """`max_risk` with limits that hold its value on new rows at least 90% of the time.

        The limits are NaN if the rule was calibrated from the model or on selected labels, or saved in format 1.
        """
        figures, priors = self._calibrated().figures, self._priors(self._calibrated().labels)
        ends = [None if "unseen_rows" in figures else figures.get(f"label_risks_{end}") for end in ("lower", "upper")]
        return Estimate(self.max_risk, *(np.nan if end is None else priors.worst_risk(end) for end in ends))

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

    def _priors(self, labels: tuple[Any, ...]) -> PriorRange:
        priors, ranges = PriorRange.whole(len(labels)), self.class_prior_range or {}
        for at, ends in zip(positions_of(ranges, labels), ranges.values(), strict=True):
            priors.low[at], priors.high[at] = ends
        return priors

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        require_labels(self.class_prior_range or {}, labels, "class_prior_range")
        priors = self._priors(labels)
        if priors.low.sum() > 1 + 1e-9 or priors.high.sum() < 1 - 1e-9:
            raise InputError(
                f"No class prior lies in class_prior_range: its shares add up to between {priors.low.sum():.4g} and "
                f"{priors.high.sum():.4g}, and must be able to make 1. Widen a range."
            )

    def _describe(self) -> Description:
        sentence = "Keep the risk of the worst-off label as low as possible, whatever the class prior."
        if ranges := self.class_prior_range:
            each = [f"{label} between {stated(low)} and {stated(high)}" for label, (low, high) in ranges.items()]
            sentence = f"Keep the risk as low as possible under the worst class prior that has {joined(each, 8)}."
        return Description(
            title="minimax",
            sentence=sentence,
            loss=self.loss,
            needs=CalibrationNeeds(rows_of_each=_FEWEST_HELD_OUT),
            check_promise=self._check_promise,
            minimises_risk=False,
            uses_class_prior=False,
        )

    def _check_promise(self, rows: JudgedRows) -> PromiseCheck | None:
        figures, write = np.array(rows.label_risks).T, rows.write_loss
        if np.isnan(figures[0]).any() if self.class_prior_range else np.isnan(figures[0]).all():
            return None
        folds = [self._with(_calibration=calibration).max_risk_interval for calibration in rows.calibrations]
        promised = Estimate(*np.mean(folds, axis=0))
        if self.class_prior_range:
            risk = Estimate(*map(self._priors(rows.labels).worst_risk, figures))
            what, was, title = "the worst risk in the range", "it was", "Worst prior in the range"
        else:
            worst = int(np.nanargmax(figures[0]))
            label, risk = name(rows.labels[worst]), rows.label_risks[worst]
            what, was, title = "the worst label's risk", f"the worst was {label}, at", f"Worst label: {label}"
        return PromiseCheck(
            finding=f"Calibration put {what} at {write(promised.value)}{bracketed(promised, write)}. On the judged "
            f"rows {was} {write(risk.value)}{bracketed(risk, write)}.",
            tone="caution" if risk.lower > np.fmax(promised.value, promised.upper) else None,
            headline=(title, write(risk.value), span(risk, write)),
            claim="" if rows.cross_validated else " ".join(self._findings()),
        )

    def _findings(self) -> list[str]:
        prior = with_shares(self._calibrated().labels, self.least_favorable_prior.values)
        what = "The worst risk in the range" if self.class_prior_range else "The worst label's risk"
        worst = f"{self.max_risk:.4g}{bracketed(self.max_risk_interval, '{:.4g}'.format)}"
        if "unseen_rows" in self._calibrated().figures:
            what = f"The labels were selected, so nothing is guaranteed. Among the labelled rows, {what.lower()}"
        return [
            f"{what} is {worst}, against a lower bound of {self.lower_bound:.4g}.",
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
        table, priors = rows.losses(self.loss), self._priors(rows.labels)
        game = MinimaxGame(rows.log_density, rows.y, rows.within_label, table, priors)
        # The best of all thresholds on n rows flatters itself by the order of n^(−2/3) (Kim and Pollard).
        noise = 0.0 if rows.simulated else rows.size ** (-2 / 3)
        solution = game.solve() if priors.is_whole else game.solve_in_range(noise)
        limits = {} if rows.simulated else _label_risk_limits(rows, table, solution.risks)
        return {
            "deciding_log_prior": solution.deciding_log_prior.tolist(),
            "label_risks": solution.risks.tolist(),
            "least_favorable_prior": solution.least_favorable_prior.tolist(),
            "lower_bound": solution.lower_bound,
            **limits,
        }


def _ranges(given: Any) -> dict[Any, tuple[float, float]]:
    example = "as in {'ill': (0.1, 0.3)}"
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"class_prior_range must map a label to its least and greatest share, {example}.")
    for label, ends in given.items():
        if not isinstance(ends, Sequence | np.ndarray) or isinstance(ends, str) or len(ends) != 2:
            raise InputError(f"class_prior_range of {label!r} is {ends!r}; it must be two shares, {example}.")
        for end in ends:
            require_share(f"An end of the class_prior_range of {label!r}", end, ends=True)
        if ends[0] > ends[1]:
            raise InputError(f"class_prior_range of {label!r} is {ends!r}; put the lesser share first, {example}.")
    if len(set(map(text_of, given))) < len(given):
        raise InputError(f"class_prior_range names a label twice: {listed(given)}. Give each one range.")
    return {plain(label): (float(low), float(high)) for label, (low, high) in given.items()}


def _label_risk_limits(rows: CalibrationRows, table: np.ndarray, risks: np.ndarray) -> dict[str, list[float]]:
    """Limits that hold for all labels together, so that picking the worst of them flatters nothing.

    A label's losses are taken to be all at their extremes, which is the most that they can vary.
    """
    sizes = np.bincount(rows.y, count_within_label(rows.y, rows.design))
    own = [rows_of(table, rows.y == at)[..., at] for at in range(len(risks))]
    least, width = np.array([one.min() for one in own]), np.array([np.ptp(one) for one in own])
    hits = sizes * ((risks - least) / np.where(width > 0, width, 1)).clip(0, 1)
    limits = [rate_limits(count, size - count, _TAIL / len(risks)) for count, size in zip(hits, sizes, strict=True)]
    lower, upper = least + width * np.transpose(limits)
    return {"label_risks_lower": lower.tolist(), "label_risks_upper": upper.tolist()}
