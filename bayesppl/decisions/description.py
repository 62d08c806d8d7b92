"""How a rule describes itself. Reports, pictures, cross-validation and the shell know a rule only by this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ..data import Design, positions_of
from ..results import Estimate
from .bounds import exact_rate
from .calibration import Calibration, count_within_label
from .capacity import Budget
from .loss import Loss

type Tone = Literal["good", "caution", "alarm"]


@dataclass(frozen=True, kw_only=True)
class CalibrationNeeds:
    #: It needs the true labels, and so rows that the fit did not train on.
    truth: bool = True
    #: The fewest rows, or with groups subjects, that cross-validation holds out: of every label, and of some.
    rows_of_each: int = 0
    rows_of: Mapping[Any, int] = field(default_factory=dict)

    def rows(self, labels: tuple[Any, ...]) -> np.ndarray:
        needed = np.full(len(labels), self.rows_of_each)
        needed[positions_of(self.rows_of, labels)] = list(self.rows_of.values())
        return needed

    def met_by(self, labels: tuple[Any, ...], y: np.ndarray, design: Design) -> bool:
        counts = np.bincount(y, count_within_label(y, design), len(labels))
        return bool((counts * (1 + 1e-12) >= self.rows(labels)).all())


@dataclass(frozen=True, eq=False)
class JudgedRows:
    """What became of labelled rows, against which a rule checks its promise."""

    labels: tuple[Any, ...]
    #: Each row's true label and the label that it was given, as positions; −1 where it was given none.
    y: np.ndarray
    assigned: np.ndarray
    #: Whether its set lacks its label, or else it got another action. A row set aside without a label is not missed.
    missed: np.ndarray
    label_risks: Sequence[Estimate]
    #: One for each fold; without cross-validation, the rule's own.
    calibrations: Sequence[Calibration]
    cross_validated: bool
    #: False if the rows repeat those of training or calibration, so that they can confirm nothing.
    held_out: bool
    #: Writes a loss as the report does: as a percentage where it is an error rate.
    write_loss: Callable[[float], str]
    #: The rows' groups and weights.
    design: Design = field(default_factory=Design)
    #: It takes the place of `rate`, where recorded labels may be wrong.
    true_rate: Callable[[np.ndarray, int, float], Estimate] | None = None

    def rate(self, happened: np.ndarray, label: int, tail: float = 0.05) -> Estimate:
        """How often a per-row event happened among the rows of one label, with its exact interval."""
        if self.true_rate is not None:
            return self.true_rate(happened, label, tail)
        return exact_rate(happened[self.y == label], self.design.take(self.y == label), tail)

    def at_calibration(self, figure: str) -> float:
        return float(np.mean([calibration.figures[figure] for calibration in self.calibrations]))

    def by_label_at_calibration(self, figure: str) -> np.ndarray:
        return np.mean([calibration.figures[figure] for calibration in self.calibrations], axis=0)


class PromisedRate(NamedTuple):
    name: str
    term_of_art: str
    at_calibration: float
    judged: Estimate
    tone: Tone | None = None


@dataclass(frozen=True, kw_only=True)
class PromiseCheck:
    """What the rows say of a promise. A finding whose tone is "caution" or "alarm" goes into the report's verdict."""

    finding: str
    tone: Tone | None
    #: For the top of the report: a name, a figure, and a remark in small type.
    headline: tuple[str, str, str]
    #: The promise in the rule's own words.
    claim: str = ""
    #: A sentence for the opening paragraph, and a clause for the list of checks that passed.
    opening: str = ""
    passed: str = ""
    #: A table, with its caption and its note.
    rates: Sequence[PromisedRate] = ()
    caption: str = ""
    note: str = ""


class RocPoint(NamedTuple):
    """How the rule is marked on a two-label ROC curve: `limit` bounds the share of `negative` called the other."""

    name: str
    negative: Any
    limit: float


@dataclass(frozen=True, kw_only=True)
class Description:
    #: Such as "minimum-risk".
    title: str
    #: What the rule does, in a plain sentence.
    sentence: str
    #: None if each label is an action, and a wrong one costs 1.
    loss: Loss | None = None
    #: None if there is nothing to calibrate.
    needs: CalibrationNeeds | None = None
    check_promise: Callable[[JudgedRows], PromiseCheck | None] | None = None
    #: The most of a label that may be missed, and the most of all rows that may get an action.
    miss_limits: Mapping[Any, float] = field(default_factory=dict)
    share_limits: Mapping[Any, float] = field(default_factory=dict)
    budgets: Sequence[Budget] = ()
    #: The actions that a limit on their share keeps some rows from, once that is calibrated.
    full_actions: Sequence[Any] = ()
    roc_point: RocPoint | None = None
    #: False for a rule that gives up mean loss on purpose, so that doing worse than a single action is no fault.
    minimises_risk: bool = True
    #: What its choice depends on, besides the class densities.
    uses_class_prior: bool = True
    uses_losses: bool = True
    uses_stability: bool = False
    uses_typicality: bool = False
    #: Whether it sets rows aside, and the cost of that if one was stated.
    sets_aside: bool = False
    aside_cost: float | None = None
    #: The end of `sentence`, which says when it does.
    provisos: tuple[str, ...] = ()
    #: `Rule` fills these in once the rule is calibrated.
    calibration: Calibration | None = None
    findings: Sequence[str] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the rule reads beside the probabilities."""
        of_loss = () if self.loss is None else self.loss.columns
        return tuple(dict.fromkeys([*of_loss, *(budget.column for budget in self.budgets)]))
