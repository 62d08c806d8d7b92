"""What the policy cost, period by period."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...data import cut_in_time, moments_of
from ...errors import InputError
from ...evaluation import Evaluation
from ...wording import name, spelled
from ..blocks import Concern, Picture, Section
from ..charts import time_chart
from ..context import PROB, ReportContext

#: The periods have equally many rows, and at least so many.
_MOST_PERIODS = 10
_FEWEST_ROWS = 20


def over_time(context: ReportContext) -> Section:
    section, outcome, table = Section("Loss over time"), context.outcome, context.table
    if (times := outcome.design.times) is None:
        if context.record.has_times and table.whole.options.get("time") is None:
            text = (
                "The fit knows when its rows were seen, but the judged rows lack their times, so the intervals may be "
                f"too narrow. Give them with {spelled('time=', '--time')}."
            )
            section.concerns.append(Concern("caution", "time", text))
        return section
    dated = np.flatnonzero(np.isfinite(times))
    if len(np.unique(times[dated])) < 2:
        return section
    seen = outcome.seen[dated]
    period = cut_in_time(times[dated], seen, int(np.clip(seen.sum() // _FEWEST_ROWS, 2, _MOST_PERIODS)))
    # Each period is cut into stretches of its own.
    unjoined = (
        outcome if outcome.design.stretches is None else replace(outcome, design=replace(outcome.design, units=None))
    )
    each = [Evaluation(unjoined.take(dated[period == at]).recounted(), PROB) for at in range(period.max() + 1)]
    distinct = np.unique(times[dated])
    starts = [times[dated][period == at].min() for at in range(len(each))]
    edges = np.append(starts, 2 * distinct[-1] - distinct[-2])
    with suppress(InputError):  # The fit may have recalled times that this table spells unreadably.
        if (cells := table.whole.option("time")) is not None and moments_of(cells).dtype.kind == "M":
            edges = (edges * 1e3).astype("datetime64[ms]")
    chart = time_chart(
        edges,
        np.array([own.risk for own in each]),
        np.array([own.expected_risk.value for own in each]),
        (name(table.reading.time or "time"), context.loss_unit[1].lower()),
        percent=context.counts_errors,
    )
    note = f"The periods hold about equally many {context.unit}s. Expected uses only the model's probabilities."
    section.blocks.append(Picture("Realised and expected, period by period", chart, note, wide=True))
    return section
