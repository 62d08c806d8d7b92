"""The Neyman–Pearson rule: the most power under a bound on the type I error."""

import bisect
import math
from typing import Any

import numpy as np

from ..data import Design, plain, positions_of
from ..errors import InputError, require_share
from ..results import Estimate, span
from ..wording import capitalised, counted, listed, name, percent, spelled, stated
from .bounds import chance_of_mean_above, chance_of_rate_above
from .calibration import CalibrationRows, Simulation
from .description import (
    CalibrationNeeds,
    Description,
    JudgedRows,
    PromiseCheck,
    PromisedRate,
    RocPoint,
    Tone,
)
from .rule import Rule
from .stability import BayesAction

#: The same row can score differently in the last bits; one tied with the threshold must stay with the null.
_ROUNDING = 1e-10
#: Simulation takes 200 / alpha rows a label, which gives the error to about 7% of itself. Here that is two million.
_LEAST_SIMULATED_ALPHA = 1e-4
#: The figures that `calibrate` adds when its rows void the promise, and what those rows were.
_VOIDED_BY = {
    "share_trained_on": "training rows",
    "share_of_training_subjects": "subjects that the fit trained on",
    "copies": "rows that are copies of each other",
}


class NeymanPearson(Rule):
    """Bound how often one label is missed, and find as many of the other as that allows.

    It leaves `null` only when log p(x | other) − log p(x | null) exceeds `log_threshold`. Calibrate it first.
    If it is calibrated with `groups`, the bound is on the share of a new subject's null rows that is missed.

    Parameters
    ----------
    null : label
        The label to protect. Calling one of its rows the other label is the type I error.
    alpha : float
        The bound on that error.
    delta : float, optional
        Without it the bound holds on average. With it, the error exceeds `alpha` with probability at most `delta`.

    Raises
    ------
    InputError
        If `alpha` or `delta` is not between 0 and 1.
    """

    _name = "neyman-pearson"
    null: Any
    alpha: float
    delta: float | None

    def __init__(self, null: Any, *, alpha: float, delta: float | None = None) -> None:
        require_share("alpha", alpha)
        if delta is not None:
            require_share("delta", delta)
        self._set(null=plain(null), alpha=float(alpha), delta=None if delta is None else float(delta))

    @property
    def log_threshold(self) -> float:
        """The log likelihood ratio above which the rule leaves `null`."""
        return self._calibrated().figures["log_threshold"]

    @property
    def type1(self) -> float:
        """The share of the null label's calibration rows that were called the other; each subject counts once."""
        return self._calibrated().figures["type1"]

    @property
    def power(self) -> float:
        """The share of the other label's calibration rows that were found; NaN if there were none."""
        return self._calibrated().figures["power"]

    @property
    def guarantee(self) -> str:
        """The promise in words, and what it rests on."""
        promise = f"Misses at most {stated(self.alpha)} of {self.null}"
        from_model = self._calibrated().source == "model"
        if self.delta is None:
            promise += " on average"
        else:
            kind = "posterior probability" if from_model else "probability"
            promise += f", with {kind} at least {stated(1 - self.delta)}"
        if from_model:
            return f"{promise}. This comes from the model, and is only as good as the model."
        figures = self._calibrated().figures
        for fault, rows in _VOIDED_BY.items():
            if fault in figures:
                return f"None. It aims to miss at most {stated(self.alpha)} of {self.null}, but was set on {rows}."
        if "null_subjects" in figures:
            subjects = counted(int(figures["null_subjects"]), "held-out subject")
            return f"{promise}, in new subjects. This is distribution-free, from {subjects} with rows of {self.null}."
        promise += f". This is distribution-free, from {figures['null_rows']:,.10g} held-out rows of {self.null}."
        if "groups_unknown" in figures:
            promise += " It assumes that no two are of one subject: the fit has groups, but they had none."
        return promise

    def _fewest_simulated(self) -> int:
        if self.alpha < _LEAST_SIMULATED_ALPHA:
            raise InputError(
                f"alpha is {self.alpha:g}; simulation resolves it only down to {_LEAST_SIMULATED_ALPHA:g}."
            )
        return math.ceil(200 / self.alpha)

    def _describe(self) -> Description:
        return Description(
            title="Neyman–Pearson",
            sentence=f"Miss at most {stated(self.alpha)} of {self.null}, and find as many of the other label as "
            "possible.",
            needs=CalibrationNeeds(rows_of={self.null: self._fewest_held_out}, independence=self.delta is not None),
            check_promise=self._check_promise,
            miss_limits={self.null: self.alpha},
            roc_point=RocPoint("Neyman–Pearson", self.null, self.alpha),
            minimises_risk=False,
            uses_class_prior=False,
            uses_losses=False,
        )

    def _check_promise(self, rows: JudgedRows) -> PromiseCheck:
        null, alpha = self._null_position(rows.labels), stated(self.alpha)
        protected, other, is_null = name(rows.labels[null]), name(rows.labels[1 - null]), rows.y == null
        left, times = rows.assigned == 1 - null, rows.design.seen(len(is_null))
        rate, power = rows.rate(left, null), rows.rate(left, 1 - null)
        verdict, tone, why = self._verdict(rate, rows, protected)
        seen = f"there are no rows of {protected} to check it on"
        if is_null.any():
            counts = f"{round(times[is_null & left].sum()):,} of {counted(round(times[is_null].sum()))}"
            if (subjects := rows.design.take(is_null).subjects) is not None:
                counts += f", from {counted(subjects.max() + 1, 'subject')} counted once each"
            seen = f"it missed {percent(rate.value)} of {protected} ({counts}; 90% interval {span(rate, percent)})"
        kind = "are exact binomial ones"
        if rows.design.groups is not None or rows.design.units is not None:
            kind = "hold however alike the rows of one subject, or the copies of one row, are"
        note = (
            f"The intervals {kind}. The promise is met if the whole interval is within the bound, violated if the "
            "whole is above it, and otherwise unproven."
        )
        if set_aside := round(times[is_null & (rows.assigned < 0)].sum()):
            note += f" {counted(set_aside)} of {protected} got no label, which does not count as a miss."
        whose = "first fold's rule" if rows.cross_validated else "rule"
        return PromiseCheck(
            finding=f"The promise to miss at most {alpha} of {protected} is {verdict}: {seen}. {why}".strip(),
            tone=tone,
            headline=(f"{protected} missed", percent(rate.value), f"promised {alpha}: {verdict}"),
            claim=f"The guarantee of the {whose}: {self._with(_calibration=rows.calibrations[0]).guarantee}",
            opening=f"{capitalised(seen)}, against the {alpha} promised.",
            passed=f"the promise is met, since {seen}" if tone == "good" else "",
            rates=[
                PromisedRate(f"{protected} missed", "type I error", rows.at_calibration("type1"), rate, tone),
                PromisedRate(f"{other} found", "power", rows.at_calibration("power"), power),
            ],
            caption="Misses and finds",
            note=note,
        )

    def _verdict(self, miss_rate: Estimate, rows: JudgedRows, protected: str) -> tuple[str, Tone, str]:
        if miss_rate.lower > self.alpha:
            why = "The whole interval lies above that bound."
            if rows.calibrations[0].source == "model":
                why += " The threshold came from the model; calibrate it on held-out rows instead."
            return "violated", "alarm", why
        if miss_rate.upper <= self.alpha and rows.held_out:
            return "met", "good", "The whole interval lies within that bound."
        if miss_rate.upper <= self.alpha:
            return "unproven", "caution", "These rows were not held out, so they cannot confirm it."
        more = "rows of" if rows.design.groups is None else "subjects with"
        why = f"The interval includes {stated(self.alpha)}, so more {more} {protected} are needed to tell."
        return "unproven", "caution", "" if math.isnan(miss_rate.value) else why

    def _findings(self) -> list[str]:
        return [
            self.guarantee,
            f"Log threshold {self.log_threshold:.4g}; type I error {self.type1:.4g}; power {self.power:.4g}.",
        ]

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        if len(labels) != 2:
            raise InputError(
                f"NeymanPearson takes two labels, not {len(labels)}: {listed(labels)}. Merge some, or use Minimax."
            )
        if self._null_position(labels) < 0:
            raise InputError(f"null is {self.null!r}, but the labels are {listed(labels)}.")

    def _null_position(self, labels: tuple[Any, ...]) -> int:
        return int(positions_of([self.null], labels)[0])

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        null = self._null_position(self._calibrated().labels)
        return np.where(_exceeds(_score(log_density, null), self.log_threshold), 1 - null, null)

    def _as_bayes_action(self) -> BayesAction | None:
        """A threshold on the likelihood ratio is the most probable label, under prior odds of that threshold."""
        if not math.isfinite(self.log_threshold):
            return None
        is_null = np.arange(2) == self._null_position(self._calibrated().labels)
        return BayesAction(is_null * _past_rounding(self.log_threshold))

    def _distance_to_another_action(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        return np.abs(_score(log_density, self._null_position(self._calibrated().labels)) - self.log_threshold)

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        null = self._null_position(rows.labels)
        own = rows.y == null
        scores, design = _score(rows.log_density[own], null), rows.design.take(own)
        size = float(design.seen(len(scores)).sum()) if design.subjects is None else len(np.unique(design.subjects))
        if (threshold := self._least_threshold(scores, design, size)) is None:
            promise = f"alpha={self.alpha:g}" + ("" if self.delta is None else f" with delta={self.delta:g}")
            kind, of = ("rows", "of") if design.groups is None else ("subjects", "with")
            raise InputError(
                f"{promise} needs at least {self._fewest_held_out} held-out {kind} {of} the null label {self.null!r}, "
                f"and there are {size:.10g}. Add {kind}, loosen the promise, or "
                f"{spelled('use calibrate_from_model', 'leave out --calibrate to calibrate from the model')}."
            )
        n_rows = float(design.seen(len(scores)).sum())
        figures = self._rates(rows, threshold) | {"null_rows": n_rows if n_rows % 1 else int(n_rows)}
        return figures if design.groups is None else figures | {"null_subjects": size}

    def _least_threshold(self, scores: np.ndarray, design: Design, size: float) -> float | None:
        """The least of the null scores that keeps the promise, from `size` rows or subjects; None if none does."""
        seen, subjects = design.seen(len(scores)), design.subjects

        def keeps_promise(threshold: float) -> bool:
            missed = seen * (scores > threshold)
            if subjects is not None:
                missed = np.bincount(subjects, missed) / np.bincount(subjects, seen)
                if self.delta is not None:
                    return chance_of_mean_above(self.alpha, missed) <= self.delta
            return self._allows(missed.sum(), size)

        # A higher threshold misses no more of any subject, so trying many costs nothing in confidence.
        candidates = np.unique(scores)
        first = bisect.bisect_left(candidates, True, key=keeps_promise)
        return float(candidates[first]) if first < len(candidates) else None

    def _allows(self, missed: float, size: float) -> bool:
        """Whether the promise holds for a threshold that misses so many of `size` held-out rows."""
        if self.delta is None:  # Conformal risk control: a new row or subject may be missed altogether.
            return missed + 1 <= (size + 1) * self.alpha + 1e-9
        return chance_of_rate_above(self.alpha, missed, size) <= self.delta

    def _contradicts_calibration(self) -> bool:
        if self._calibrated().source == "model":
            return self.type1 > self.alpha + (self.delta or 0) + 1e-9
        size = self._calibrated().figures["null_rows"]
        return not self._allows(round(self.type1 * size), size)

    @property
    def _fewest_held_out(self) -> int:
        needed = 1 / self.alpha - 1 if self.delta is None else math.log(self.delta) / math.log1p(-self.alpha)
        return math.ceil(needed - 1e-9)

    def _figures_from_model(self, rows: CalibrationRows, model: Simulation, seed: int) -> dict[str, Any]:
        null = self._null_position(rows.labels)
        own = rows.y == null
        scores, level = _score(rows.log_density[own], null), 1 - self.alpha - 1e-12
        threshold = np.quantile(scores, level, weights=rows.within_label[own], method="inverted_cdf")
        if self.delta is not None:
            # Each draw of θ needs its own threshold; take one that is enough for a share 1 − delta of them.
            n_draws = max(200, math.ceil(10 / self.delta))
            by_draw = _score(model.rows_by_draw(null, n_draws, math.ceil(20 / self.alpha), seed), null)
            if len(by_draw) > 1:
                needed = np.quantile(by_draw, 1 - self.alpha, axis=1, method="higher")
                threshold = np.quantile(needed, 1 - self.delta, method="higher")
        return self._rates(rows, float(threshold))

    def _rates(self, rows: CalibrationRows, threshold: float) -> dict[str, Any]:
        null = self._null_position(rows.labels)
        left = rows.within_label * _exceeds(_score(rows.log_density, null), threshold)
        others = rows.y != null
        power = float(left[others].sum()) if others.any() else math.nan
        return {"log_threshold": threshold, "type1": float(left[~others].sum()), "power": power}


def _score(log_density: np.ndarray, null: int) -> np.ndarray:
    """The log likelihood ratio against the null; −inf for a row that both labels rule out, which never leaves it."""
    with np.errstate(invalid="ignore"):
        score = log_density[..., 1 - null] - log_density[..., null]
    return np.where(np.isnan(score), -np.inf, score)


def _exceeds(score: np.ndarray, threshold: float) -> np.ndarray:
    return score > _past_rounding(threshold)


def _past_rounding(threshold: float) -> float:
    return threshold + _ROUNDING * (1 + abs(threshold)) if math.isfinite(threshold) else threshold
