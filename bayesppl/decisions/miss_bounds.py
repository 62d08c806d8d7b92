"""Bounds on how often labels are missed: the thresholds that keep them, their guarantee, and its check on new rows."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..data import Design, plain, positions_of, text_of
from ..errors import InputError, require_share
from ..results import Estimate, span
from ..wording import capitalised, counted, joined, listed, name, percent, spelled, stated
from .bounds import chance_of_mean_above, chance_of_rate_above
from .calibration import Calibration, CalibrationRows, Simulation
from .description import CalibrationNeeds, JudgedRows, PromiseCheck, PromisedRate, Tone
from .selected_calibration import unseen_in_words

#: Simulation takes 200 / alpha rows a label, which gives the error to about 7% of itself. Here that is two million.
_LEAST_SIMULATED_ALPHA = 1e-4
#: The same row can score differently in the last bits; one tied with a threshold must stay on its side.
_ROUNDING = 1e-10
#: The figures that `calibrate` adds when its rows void the promise, and what those rows were.
_VOIDED_BY = {
    "share_trained_on": "training rows",
    "share_of_training_subjects": "subjects that the fit trained on",
    "unseen_rows": "labels that were selected",
    "copies": "rows that are copies of each other",  # Only rules saved by earlier releases have it.
}
#: Those that it adds when it weights the rows, which makes the promise approximate.
_WEIGHTED = {"by_label_chance": "by their chances of being labelled", "mislabelled": "to allow for wrong labels"}
#: The one-sided chance that a sound promise is called violated. Several bounds share it.
_FALSE_ALARM = 0.05
#: The labels that a table of rates lists.
_MOST_LISTED = 20


@dataclass(frozen=True)
class MissBound:
    """At most a share `alpha` of a label's rows may exceed a threshold: on average, or but for a chance `delta`."""

    alpha: float
    delta: float | None = None

    @property
    def fewest_held_out(self) -> int:
        needed = 1 / self.alpha - 1 if self.delta is None else math.log(self.delta) / math.log1p(-self.alpha)
        return math.ceil(needed - 1e-9)

    def allows(self, missed: float, size: float) -> bool:
        """Whether the promise holds for a threshold that misses so many of `size` held-out rows or subjects."""
        if self.delta is None:  # Conformal risk control: a new row or subject may be missed altogether.
            return missed + 1 <= (size + 1) * self.alpha + 1e-9
        return chance_of_rate_above(self.alpha, missed, size) <= self.delta

    def kept_by(self, missed: np.ndarray, design: Design) -> bool:
        """Whether it holds for a rule that misses these of the label's held-out rows."""
        seen = design.seen(len(missed))
        subjects = design.subjects
        if subjects is None:
            return self.allows(seen @ missed, seen.sum())
        shares = np.bincount(subjects, seen * missed) / np.bincount(subjects, seen)
        if self.delta is None:
            return self.allows(shares.sum(), len(shares))
        return chance_of_mean_above(self.alpha, shares) <= self.delta


@dataclass(frozen=True, eq=False)
class BoundedRows:
    """The calibration rows of one label, and its bound."""

    label: int
    bound: MissBound
    log_density: np.ndarray
    #: One of these is set: the design of held-out rows; the probability that each simulated row stands for; or the
    #: number of draws of θ, under each of which equally many rows were simulated in turn.
    design: Design | None = None
    weight: np.ndarray | None = None
    n_draws: int = 0

    def threshold(self, scores: np.ndarray) -> float:
        """The least of these rows' scores that keeps the bound; inf if the rows are too few for any."""
        alpha, delta = self.bound.alpha, self.bound.delta
        design = self.design
        if design is not None:
            if delta is not None and design.across_subjects is not None:
                ways = (replace(design, shared=None), design.across_subjects)
                return max(replace(self, design=own).threshold(scores) for own in ways)
            if delta is not None and design.stretches is not None:  # Neighbours are missed together.
                crowding = design.crowding(np.unique_inverse(scores).inverse_indices)
                design = Design(frequencies=design.seen(len(scores)) / crowding)
                if not self.bound.allows(0, worth := design.seen(len(scores)).sum()):
                    raise InputError(
                        f"alpha={alpha:g} with delta={delta:g} needs {self.bound.fewest_held_out} independent rows of "
                        f"its label. Neighbours in time are alike, so these are worth {worth:.0f}. Add rows, or "
                        "loosen the promise."
                    )
            # A higher threshold misses no more of any subject, so trying many costs nothing in confidence.
            candidates = np.append(np.unique(scores), np.inf)
            first = bisect.bisect_left(candidates[:-1], True, key=lambda cut: self.bound.kept_by(scores > cut, design))
            return float(candidates[first])
        if self.weight is not None:
            weights = None if np.ptp(self.weight) == 0 else self.weight  # Without them nothing needs sorting.
            return float(np.quantile(scores, 1 - alpha - 1e-12, weights=weights, method="inverted_cdf"))
        # Each draw of θ needs its own threshold; take one that is enough for a share 1 − delta of them.
        needed = np.quantile(scores.reshape(self.n_draws, -1), 1 - alpha, axis=1, method="higher")
        return float(np.quantile(needed, 1 - (delta or 0), method="higher"))


class _Finding(NamedTuple):
    """What the judged rows say of one bound."""

    label: str
    alpha: float
    rate: Estimate
    verdict: str
    tone: Tone
    seen: str
    why: str


@dataclass(frozen=True)
class MissBounds:
    """A bound for each of some labels. With `delta`, all hold together but for that chance."""

    limits: Mapping[Any, float]
    delta: float | None = None

    def of(self, label: Any) -> MissBound:
        """The labels share `delta` equally (Bonferroni)."""
        return MissBound(self.limits[label], None if self.delta is None else self.delta / len(self.limits))

    def by_position(self, labels: tuple[Any, ...]) -> dict[int, MissBound]:
        return dict(zip(positions_of(self.limits, labels).tolist(), map(self.of, self.limits), strict=True))

    @property
    def needs(self) -> CalibrationNeeds:
        rows_of = {label: self.of(label).fewest_held_out for label in self.limits}
        return CalibrationNeeds(rows_of=rows_of)

    @property
    def fewest_simulated(self) -> int:
        if (alpha := min(self.limits.values())) < _LEAST_SIMULATED_ALPHA:
            raise InputError(
                f"The share that may be missed, alpha, is {alpha:g}; simulation resolves it only down to "
                f"{_LEAST_SIMULATED_ALPHA:g}. Calibrate on held-out rows."
            )
        return math.ceil(200 / alpha)

    def rows_of_each(self, rows: CalibrationRows, model: Simulation | None = None, seed: int = 0) -> list[BoundedRows]:
        """`model` is the one that simulated the rows, which `delta` needs more from."""
        found = []
        for at, bound in self.by_position(rows.labels).items():
            own = rows.y == at
            bounded = BoundedRows(at, bound, rows.log_density[own], weight=rows.within_label[own])
            if not rows.simulated:
                bounded = replace(bounded, design=rows.design.take(own), weight=None)
            elif model is not None and bound.delta is not None:
                by_draw = model.rows_by_draw(
                    at, max(200, math.ceil(10 / bound.delta)), math.ceil(20 / bound.alpha), seed
                )
                if len(by_draw) > 1:
                    bounded = BoundedRows(at, bound, by_draw.reshape(-1, len(rows.labels)), n_draws=len(by_draw))
            found.append(bounded)
        return found

    def require_enough(self, rows: CalibrationRows) -> None:
        for label, size in zip(self.limits, self.sizes(rows), strict=True):
            if not (bound := self.of(label)).allows(0, size):
                promise = f"alpha={bound.alpha:g}" + ("" if self.delta is None else f" with delta={self.delta:g}")
                kind, of = ("rows", "of") if rows.design.groups is None else ("subjects", "with")
                otherwise = spelled("use calibrate_from_model", "leave out --calibrate to calibrate from the model")
                if rows.source == "training":
                    otherwise = "mend the density: the rows contradict it, so it cannot simulate more (see fit.check())"
                raise InputError(
                    f"{promise} needs at least {bound.fewest_held_out} held-out {kind} {of} the label "
                    f"{label!r}, and there are {size:.10g}. Add {kind}, loosen the promise, or {otherwise}."
                )

    def sizes(self, rows: CalibrationRows) -> list[float]:
        """How many independent rows, or subjects, each bound rests on."""
        designs = [(rows.design.take(rows.y == at), (rows.y == at).sum()) for at in self.by_position(rows.labels)]
        return [round(float(design.headcount(n_rows).sum()), 9) for design, n_rows in designs]

    def size_figures(self, rows: CalibrationRows) -> dict[str, Any]:
        """What `guarantee` needs to know of the held-out rows."""
        if rows.simulated:
            return {}
        return {"label_rows" if rows.design.groups is None else "label_subjects": self.sizes(rows)}

    @property
    def in_words(self) -> str:
        """Such as "5% of A and 10% of B"."""
        if len(self.limits) > 2 and len(alphas := set(self.limits.values())) == 1:
            return f"{stated(alphas.pop())} of each of {joined([*map(str, self.limits)], 8)}"
        return joined([f"{stated(alpha)} of {label}" for label, alpha in self.limits.items()], 8)

    def guarantee(self, calibration: Calibration) -> str:
        """The promise in words, and what it rests on."""
        promise = f"Misses at most {self.in_words}"
        figures = calibration.figures
        from_model = calibration.source == "model"
        if self.delta is None:
            promise += " on average"
        else:
            kind = "posterior probability" if from_model else "probability"
            promise += (
                f", {'all together ' if len(self.limits) > 1 else ''}with {kind} at least {stated(1 - self.delta)}"
            )
        for fault, rows in _VOIDED_BY.items():
            if fault in figures:
                bounded = dict(zip(self.limits, self.by_position(calibration.labels), strict=True))
                ranges = f" {unseen_in_words(figures, bounded)}" if "least_miss_rates" in figures else ""
                return f"None. It aims to miss at most {self.in_words}, but was set on {rows}.{ranges}"
        if from_model:
            return f"{promise}. This comes from the model, and is only as good as the model."
        if calibration.source == "training":
            return (
                f"{promise}. The model is contradicted, so this comes from its {counted(calibration.n_rows)}, each "
                "scored as if held out, and is a close approximation."
            )
        if weighted := [how for figure, how in _WEIGHTED.items() if figure in figures]:
            worth = [f"{size:,.0f} of {label}" for size, label in zip(figures["label_rows"], self.limits, strict=True)]
            return (
                f"{promise}. This is approximate, from held-out rows that were weighted {joined(weighted)}, and are "
                f"worth {joined(worth)}."
            )
        kind = (
            "is approximate, and holds while later rows are like these"
            if "in_time" in figures
            else "is distribution-free"
        )
        if "label_subjects" in figures:
            sizes = zip(figures["label_subjects"], self.limits, strict=True)
            each = [f"{counted(int(size), 'held-out subject')} with rows of {label}" for size, label in sizes]
            return f"{promise}, in new subjects. This {kind}, from {joined(each)}."
        sizes = zip(figures["label_rows"], self.limits, strict=True)
        promise += f". This {kind}, from {joined([f'{n:,.10g} held-out rows of {of}' for n, of in sizes])}."
        if "groups_unknown" in figures:
            promise += " It assumes that no two are of one subject: the fit has groups, but they had none."
        return promise

    def check(self, rows: JudgedRows, calibrated: np.ndarray, guarantee: str) -> PromiseCheck:
        """`calibrated` is each label's miss rate in calibration."""
        bounds = self.by_position(rows.labels)
        findings = {at: self._finding(rows, at, bound.alpha) for at, bound in bounds.items()}
        order = sorted(findings, key=lambda at: _badness(findings[at]), reverse=True)
        worst = findings[order[0]]
        seen = joined([findings[at].seen for at in sorted(order[:3])])
        kind = "are exact binomial ones"
        if rows.design.stretches is not None or rows.design.across_subjects is not None:
            kind = "allow for neighbours in time being alike"
        elif rows.design.groups is not None or rows.design.units is not None:
            kind = "hold however alike the rows of one subject, or the copies of one row, are"
        note = (
            f"The intervals {kind}. The promise is met if the whole interval is within the bound, violated if the "
            "whole is above it, and otherwise unproven."
        )
        if len(bounds) > 1:
            note += f" One of {len(bounds):,} may lie above by chance, so a violation takes a wider interval."
        promise = f"The promise to miss at most {self._named.in_words}"
        return PromiseCheck(
            finding=f"{promise} is {worst.verdict}: {seen}. {worst.why}".strip(),
            tone=worst.tone,
            headline=(
                f"{worst.label} missed",
                percent(worst.rate.value),
                f"promised {stated(worst.alpha)}: {worst.verdict}",
            ),
            claim=f"The guarantee of the {"first fold's rule" if rows.cross_validated else 'rule'}: {guarantee}",
            opening=f"{capitalised(worst.seen)}, against the {stated(worst.alpha)} promised.",
            passed=f"the promise is met, since {seen}" if worst.tone == "good" else "",
            rates=[
                PromisedRate(f"{own.label} missed", f"at most {stated(own.alpha)}", calibrated[at], own.rate, own.tone)
                for at, own in findings.items()
                if at in order[:_MOST_LISTED]
            ],
            caption="Misses",
            note=note,
        )

    @property
    def _named(self) -> "MissBounds":
        return replace(self, limits={name(label): alpha for label, alpha in self.limits.items()})

    def _finding(self, rows: JudgedRows, at: int, alpha: float) -> _Finding:
        label = name(rows.labels[at])
        own = rows.y == at
        rate = rows.rate(rows.missed, at)
        times = rows.design.seen(len(own))
        seen = f"there are no rows of {label} to check it on"
        if own.any():
            counts = f"{round(times[own & rows.missed].sum()):,} of {counted(round(times[own].sum()))}"
            if (subjects := rows.design.take(own).subjects) is not None:
                counts += f", from {counted(subjects.max() + 1, 'subject')} counted once each"
            seen = f"it missed {percent(rate.value)} of {label} ({counts}; 90% interval {span(rate, percent)})"
        if rate.lower > alpha and rows.rate(rows.missed, at, _FALSE_ALARM / len(self.limits)).lower > alpha:
            why = "The whole interval lies above that bound."
            if rows.calibrations[0].source == "model":
                why += " The threshold came from the model; calibrate it on held-out rows instead."
            return _Finding(label, alpha, rate, "violated", "alarm", seen, why)
        if rate.upper <= alpha and rows.held_out:
            return _Finding(label, alpha, rate, "met", "good", seen, "The whole interval lies within that bound.")
        more = "rows of" if rows.design.groups is None else "subjects with"
        why = f"The interval includes {stated(alpha)}, so more {more} {label} are needed to tell."
        if rate.upper <= alpha:
            why = "These rows were not held out, so they cannot confirm it."
        elif rate.lower > alpha:
            why = f"Among {len(self.limits):,} bounds that may be chance, so more {more} {label} are needed to tell."
        return _Finding(label, alpha, rate, "unproven", "caution", seen, "" if math.isnan(rate.value) else why)


def is_distribution_free(calibration: Calibration) -> bool:
    return calibration.source == "held-out" and not calibration.figures.keys() & {*_VOIDED_BY, *_WEIGHTED}


def _badness(finding: _Finding) -> tuple[int, float]:
    return ("good", "caution", "alarm").index(finding.tone), np.nan_to_num(finding.rate.value / finding.alpha)


def shares_by_label(given: Mapping[Any, Any], argument: str) -> dict[Any, float]:
    """A user's {label: share}, checked."""
    if not given:
        raise InputError(f"{argument} names no label. Give each label that matters a share, as in {{'ill': 0.05}}.")
    for label, share in given.items():
        require_share(f"{argument} of {label!r}", share)
    if len(set(map(text_of, given))) < len(given):
        raise InputError(f"{argument} names a label twice: {listed(given)}. Give each one share.")
    return {plain(label): float(share) for label, share in given.items()}


def require_labels(named: Mapping[Any, Any], labels: tuple[Any, ...], argument: str) -> None:
    if unknown := [label for label, at in zip(named, positions_of(named, labels), strict=True) if at < 0]:
        raise InputError(f"{argument} names {listed(unknown)}, but the labels are {listed(labels)}.")


def miss_rates(rows: CalibrationRows, missed: np.ndarray) -> list[float]:
    """Each label's share of rows that are missed; NaN for one without rows."""
    rates = np.bincount(rows.y, rows.within_label * missed, len(rows.labels))
    return np.where(np.isin(range(len(rates)), rows.y), rates, np.nan).tolist()


def past_rounding(threshold: Any) -> Any:
    """A little above a threshold, or an array of them."""
    return threshold + _ROUNDING * (1 + np.abs(np.nan_to_num(threshold, posinf=0.0, neginf=0.0)))
