"""A mean loss, and what it comes to in a period."""

from typing import NamedTuple

import numpy as np

from ...evaluation import Outcome
from ...results import Estimate, bracketed, span
from ..blocks import Cell, in_range, with_interval
from ..context import PROB, ReportContext


class MeanLoss(NamedTuple):
    #: As the page states it: among the entries that have a cost, with each subject counted once.
    estimate: Estimate
    outcome: Outcome
    #: Of each entry, and NaN where it has none.
    losses: np.ndarray

    @property
    def of_any_row(self) -> Estimate:
        """What a total is scaled up from. Every row counts, and one without a cost adds nothing."""
        if self.outcome.design.groups is None and not np.isnan(self.losses).any():
            return self.estimate
        outcome, losses = self.outcome.counting_rows(), np.nan_to_num(self.losses)
        return outcome.sample.mean(losses, *extremes_by_stratum(outcome, losses), PROB)


def extremes_by_stratum(outcome: Outcome, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most, and 0 if that lies beyond. A rare label's large losses are no risk of a common one."""
    least, most = np.zeros((2, len(outcome.sample.shares)))
    np.fmin.at(least, outcome.sample.stratum, values)
    np.fmax.at(most, outcome.sample.stratum, values)
    return least, most


def figures(context: ReportContext, loss: MeanLoss) -> list[str | Cell]:
    """A line's cells under `headings`."""
    write = context.loss_unit[0]
    cells: list[str | Cell] = [write(loss.estimate.value), span(loss.estimate, write)]
    if context.presentation.rows_per_period is not None:
        cells.append(with_interval(loss.of_any_row, context.total))
    return cells


def headings(context: ReportContext) -> list[str]:
    total = f"{'Errors' if context.counts_errors else 'Total'} {context.presentation.per_period}"
    return ["", context.loss_unit[1], "90% interval", *[total] * (context.presentation.rows_per_period is not None)]


def in_a_period(context: ReportContext, subject: str, loss: MeanLoss, most: MeanLoss | None = None) -> list[str]:
    """Such as "At 5,000 rows per month, that comes to €900.", if there is a period. `most` makes it a range."""
    if (n_rows := context.presentation.rows_per_period) is None:
        return []
    own = loss.of_any_row
    total = context.total(own.value) + bracketed(own, context.total)
    if most is not None:
        total = in_range(own, most.of_any_row, context.total).text
    size = f"{n_rows:,.10g} {context.unit}s {context.presentation.per_period}"
    if context.per is None and context.n_subjects is not None:
        size += ", each of which counts"
    return [f"At {size}, {subject}{', in errors,' * context.counts_errors} comes to {total}."]
