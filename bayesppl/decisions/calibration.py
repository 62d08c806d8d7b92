"""The rows that a rule calibrates on, and the record of which fit and rows those were."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from ..data import Design, RowSketch, UserTable, hash_scores, subject_and_label
from ..errors import InputError
from ..numerics import log_of
from ..prediction import BARE_PROBABILITIES, JOINED, LIKELIHOODS, WITHOUT, LabelledSample, Scores
from ..storage import State
from ..wording import listed, spelled
from .loss import LabelLosses, Loss

#: Where calibration rows came from: simulation, the user, or a contradicted fit's held-out training rows.
type Source = Literal["model", "held-out", "training"]


@dataclass(frozen=True, eq=False)
class ModelRows:
    """Rows that a fit supplies and scores: from each label's posterior predictive, or its training rows held out."""

    frame: pd.DataFrame
    log_density: np.ndarray
    y: np.ndarray
    #: The probability that a row stands for, given its label; each label's weights sum to 1.
    weight: np.ndarray
    #: None if they were simulated.
    design: Design | None = None


class Simulation(Protocol):
    @property
    def labels(self) -> tuple[Any, ...]: ...

    @property
    def class_prior(self) -> np.ndarray: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def row_shares(self) -> np.ndarray:
        """The labels' shares of the rows, where the class prior gives those of the subjects."""

    @property
    def labels_were_selected(self) -> bool: ...

    @property
    def has_populations(self) -> bool: ...

    def held_out_rows(self) -> ModelRows | None:
        """The training rows as if they were new, if they contradict the model, whose own rows would then mislead."""

    def rows(self, at_least: int, seed: int) -> ModelRows:
        """At least so many rows of each label."""

    def rows_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        """Rows of one label under each of about `n_draws` values of θ, scored by the fit: (draw, row, label)."""


@runtime_checkable
class Simulator(Protocol):
    """A model that rules calibrate from: a `Fit`, which this package does not know."""

    def _simulation(self) -> Simulation: ...


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """Held-out or simulated rows."""

    labels: tuple[Any, ...]
    #: It holds the columns that the rule's loss depends on.
    table: UserTable
    log_density: np.ndarray
    #: Where each row has a prior of its own, this is their mean.
    class_prior: np.ndarray
    #: True label positions; all −1 if they were not given, which only a rule that does not need them allows.
    y: np.ndarray
    #: A row's probability within its label; each label's weights sum to 1.
    within_label: np.ndarray
    #: A row's probability in the population; these sum to 1.
    overall: np.ndarray
    source: Source
    #: The rows' groups and weights, which `within_label` and `overall` already allow for.
    design: Design = field(default_factory=Design)
    #: The (row, label) shares where each row has its own.
    prior_by_row: np.ndarray | None = None

    @classmethod
    def held_out(cls, scores: Scores, sample: LabelledSample, cells: pd.DataFrame, *, by_label: bool) -> Self:
        """`cells` are those that the rule reads. Rows that were sampled `by_label` are reweighted to the prior."""
        (positions, y, design), prior, by_row = sample, scores.shares.mean, scores.shares.by_row
        rows = slice(None) if len(positions) == len(scores.index) else positions
        count = design.headcount(len(y))
        within = overall = count / count.sum()
        if (y >= 0).all():
            within, totals = shares_within_label(y, design), np.bincount(y, count, len(prior))
            if by_label and totals.all():
                overall = count / totals[y] * prior[y]
        if by_row is not None:
            by_row = by_row[rows]
            prior = overall @ by_row
        table = UserTable(cells.iloc[rows])
        log_density = scores.log_density[rows]
        return cls(scores.labels, table, log_density, prior, y, within, overall, "held-out", design, by_row)

    @classmethod
    def from_model(cls, model: Simulation, rows: ModelRows, *, workload: bool = False) -> Self:
        """In a `workload`, a subject counts by its rows."""
        prior, within = model.class_prior, rows.weight
        if workload and rows.design is not None:
            within = shares_within_label(rows.y, rows.design.counting_rows())
        overall = within * (model.row_shares if workload else prior)[rows.y]
        found = cls(model.labels, UserTable(rows.frame), rows.log_density, prior, rows.y, rows.weight, overall, "model")
        return found if rows.design is None else replace(found, source="training", design=rows.design)

    def as_workload(self) -> Self:
        """Of held-out rows: each subject counts by its rows."""
        overall = self.overall * self.design.seen(len(self.y)) / self.design.headcount(len(self.y))
        return replace(self, overall=overall / overall.sum())

    @property
    def large_draw(self) -> float:
        """The share of the rows that one more draw may bring: a row, or a subject at the 95th centile of their sizes.

        The very largest may be a catch-all, such as "guest", which would leave no room at all.
        """
        seen, subjects = self.design.seen(len(self.y)), self.design.subjects
        return float((1 if subjects is None else np.quantile(np.bincount(subjects, seen), 0.95)) / seen.sum())

    @property
    def simulated(self) -> bool:
        return self.source == "model"

    @property
    def log_prior(self) -> np.ndarray:
        """As (row or 1, label)."""
        return log_of(self.class_prior[None] if self.prior_by_row is None else self.prior_by_row)

    @property
    def fixed_log_prior(self) -> np.ndarray:
        """Over labels, for a rule to keep. A label with no share gets a trace, or its rows could not be ranked."""
        return np.log(self.class_prior.clip(min=1e-12))

    @property
    def size(self) -> float:
        """How many independent draws the rows are: their subjects, or the sum of their frequencies."""
        return float(self.design.headcount(len(self.y)).sum())

    def losses(self, loss: Loss | None) -> np.ndarray:
        """As (row or 1, action, label)."""
        return LabelLosses(loss, self.labels).table(self.table)


def count_within_label(y: np.ndarray, design: Design) -> np.ndarray:
    """What each row counts for among those of its label, where every subject that has the label counts once."""
    if design.subjects is not None:
        design = Design(subject_and_label(design.subjects, y), design.frequencies)
    return design.headcount(len(y))


def shares_within_label(y: np.ndarray, design: Design) -> np.ndarray:
    own = count_within_label(y, design)
    return own / np.bincount(y, own)[y]


@dataclass(frozen=True, eq=False)
class Calibration:
    source: Source
    fingerprint: str
    labels: tuple[Any, ...]
    n_rows: int
    sketch: RowSketch
    #: What the rule found: numbers, and lists of numbers.
    figures: dict[str, Any]

    @classmethod
    def of(cls, rows: CalibrationRows, fingerprint: str, figures: dict[str, Any]) -> Self:
        hashes = hash_scores(rows.log_density) if rows.source == "held-out" else np.empty(0, np.uint64)
        n_rows = math.ceil(rows.design.seen(len(rows.y)).sum() * (1 - 1e-12))
        sketch = RowSketch.of(hashes, rows.design.frequencies if len(hashes) else None)
        return cls(rows.source, fingerprint, rows.labels, n_rows, sketch, figures)

    def require_own(self, scores: Scores) -> None:
        if {scores.fingerprint, self.fingerprint} == {LIKELIHOODS, BARE_PROBABILITIES}:
            raise InputError(
                "class_prior was given either in calibration or now, but not both, so the scores are on different "
                "scales. Call Prediction.from_proba the same way each time."
            )
        same_rows = scores.fingerprint.partition(JOINED)[0] == self.fingerprint.partition(JOINED)[0]
        if scores.fingerprint != self.fingerprint and same_rows:
            raise InputError(
                f"The rows were joined with {spelled('per=', '--per')} differently in calibration and now, so "
                "the scores are on different scales. Calibrate on held-out rows, joined as these are."
            )
        same_fit = scores.fingerprint.partition(WITHOUT)[0] == self.fingerprint.partition(WITHOUT)[0]
        if scores.fingerprint != self.fingerprint and same_fit:
            raise InputError(
                "This rule was calibrated with other columns, so its promise does not hold. Calibrate it on held-out "
                f"rows, scored with the same {spelled('without=', '--without (pass --calibrate DATA)')}."
            )
        if scores.fingerprint != self.fingerprint:
            raise InputError(
                "This rule was calibrated for another fit, so its promise does not hold for these predictions. "
                "Calibrate it again with this fit."
            )
        if scores.labels != self.labels:
            raise InputError(
                f"This rule was calibrated for the labels {listed(self.labels)}, not {listed(scores.labels)}."
            )

    def state(self) -> State:
        return {
            "source": self.source,
            "fit": self.fingerprint,
            "labels": self.labels,
            "rows": self.n_rows,
            "figures": {name: _json_number(figure) for name, figure in self.figures.items()},
            "row_hashes": self.sketch.smallest.astype(">u8").tobytes().hex(),
            "row_total": self.sketch.total,
        }

    @classmethod
    def restored(cls, saved: State) -> Self:
        sketch = RowSketch(
            np.frombuffer(bytes.fromhex(saved["row_hashes"]), ">u8").astype(np.uint64), saved["row_total"]
        )
        figures = {name: np.array(figure, dtype=float).tolist() for name, figure in saved["figures"].items()}
        return cls(saved["source"], saved["fit"], tuple(saved["labels"]), saved["rows"], sketch, figures)


def _json_number(figure: Any) -> Any:
    """JSON has no infinity or NaN, so those are written as text."""
    if isinstance(figure, list):
        return [_json_number(item) for item in figure]
    return figure if np.isfinite(figure) else str(figure)
