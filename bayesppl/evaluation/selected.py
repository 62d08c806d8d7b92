"""An evaluation of rows whose labels were selected, which gives a range where it cannot give a figure."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from ..data import Mislabelling, over_labels
from ..decisions import Selection
from ..notices import Notice
from ..results import Estimate
from .evaluation import Evaluation, partly_labelled
from .mislabelled import by_true_labels
from .outcome import Outcome
from .partly_labelled import PartlyLabelled, PerRow, between, weighted_by
from .policy_change import PolicyChange

#: The figure of each row that an evaluation's figure is the mean of.
_PER_ROW: dict[str, PerRow] = {
    "error": attrgetter("wrong"),
    "coverage": attrgetter("covered"),
    "risk": attrgetter("loss"),
    "log_loss": attrgetter("log_loss"),
    "brier": attrgetter("brier"),
    "ranked_probability_score": attrgetter("ranked_probability_score"),
}


def _ranging(name: str) -> Any:
    def figure(self: "RangeEvaluation") -> Estimate:
        return between(*ends_of(self, name))

    figure.__doc__ = getattr(Evaluation, name).__doc__
    return cached_property(figure)


class RangeEvaluation(Evaluation):
    """Of every row, although some are unseen. Their labels could be any, so each figure is known only to a range."""

    _partly: PartlyLabelled

    error = _ranging("error")
    coverage = _ranging("coverage")
    risk = _ranging("risk")
    log_loss = _ranging("log_loss")
    brier = _ranging("brier")
    ranked_probability_score = _ranging("ranked_probability_score")
    auc: float = np.nan
    calibration_error: float = np.nan

    @cached_property
    def expected_risk(self) -> Estimate:
        return Evaluation(self._partly.rows, self.prob).expected_risk

    @cached_property
    def set_size(self) -> Estimate:
        return Evaluation(self._partly.rows, self.prob).set_size

    @cached_property
    def predictive_value(self) -> Estimate:
        each = [Evaluation(self._partly.assuming(at), self.prob).predictive_value for at in range(len(self.labels))]
        value, lower, upper = (np.array([own[part] for own in each]) for part in range(3))
        least = Estimate(value.min(axis=0), lower.min(axis=0), upper.min(axis=0))
        most = Estimate(value.max(axis=0), lower.max(axis=0), upper.max(axis=0))
        return Estimate(*(each[0].value.copy(data=part) for part in between(least, most)))

    def _by_label(self, name: str) -> Estimate:
        figures = []
        for at, only in enumerate(np.eye(len(self.labels), dtype=bool)):
            extremes = self._partly.extremes_among(at, _PER_ROW[name])
            figures.append(between(*(getattr(Evaluation(own.among(only), self.prob), name) for own in extremes)))
        return Estimate(*(over_labels(part, self.labels, f"label_{name}") for part in np.transpose(figures)))

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        title, sentences, table = super()._display()
        ranges = "A figure that depends on them has no value, and its interval covers whatever their labels are."
        sentences[1:1] = [self._partly.selection.notices[0].finding, ranges]
        return title, sentences, table


def ends_of(evaluation: RangeEvaluation, name: str) -> tuple[Estimate, Estimate]:
    """A figure if the unseen labels were the best for it, and if they were the worst."""
    partly = partly_labelled(evaluation)
    assert partly is not None
    extremes = partly.extremes(_PER_ROW[name])
    least, most = (getattr(Evaluation(outcome, evaluation.prob), name) for outcome in extremes)
    return least, most


def with_selection(
    labelled: Outcome,
    selection: Selection | None,
    unlabelled: Iterable[Outcome],
    prob: float,
    *,
    current_actions: pd.Series | None = None,
    mislabelling: Mislabelling | None = None,
    notices: Iterable[Notice] = (),
) -> Evaluation:
    """The outcomes' positions are in the table as it was passed, and `current_actions` is over that table."""
    labelled = by_true_labels(labelled, mislabelling)
    partly = None if selection is None else PartlyLabelled.of(selection, labelled, list(unlabelled))
    kind = RangeEvaluation if partly is not None and partly.unseen.any() else Evaluation
    if selection is not None:
        labelled = weighted_by(selection, labelled, labelled.positions)
    if kind is RangeEvaluation:  # A label's own rate is known only to a range, so it cannot be reweighted.
        labelled = replace(labelled, class_prior=None)
    elif partly is not None and labelled.class_prior is not None:
        partly = replace(partly, class_prior=labelled.class_prior)
    change = None if current_actions is None else PolicyChange.of(labelled, current_actions, partly)
    return kind(labelled, prob, notices=notices, partly=partly, change=change)
