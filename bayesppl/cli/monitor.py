"""The command `monitor`."""

from pathlib import Path

import pandas as pd

from .. import monitor, monitoring_report
from ..data import find_column
from .arguments import model_file, saved_fit
from .messages import say, show
from .options import FileOptions, RowFlags, RuleOptions
from .outputs import require_free
from .rule import calibrated, files_of, loss_columns, rule_of
from .scoring import Scoring
from .tables import as_written, later_table


def run_monitor(
    saved: Path,
    data: Path,
    reference: Path,
    output: Path,
    model: str | None,
    by: str | None,
    per: str | None,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> bool:
    """Returns whether a period needs attention."""
    require_free(output, saved, data, reference, model_file(model), *files_of(policy))
    fit = saved_fit(saved, model, class_prior)
    rule = calibrated(rule_of(policy), fit, policy, rows, Scoring(per), seed, file)

    def read(path: Path, *, labelled: bool, by: str | None = None) -> tuple[pd.DataFrame, pd.Series | None]:
        """The rows, and their periods."""
        with later_table(path, fit, file) as table:
            if labelled or table.file.has(fit.target):
                table.use_target()
            table.use_amounts(loss_columns(rule))
            named = [] if by is None else [table.file.find(by, "--by column")]
            block, frame = table.whole_block([*named, *Scoring(per).columns_in(table), *table.design_columns(rows)])
        table.describe()
        if not named:
            return frame, None
        periods = frame[find_column(frame.columns, named[0])]
        if periods.dtype.kind == "f" and (periods % 1).any() and not table.file.typed:  # 2024.10 is no 2024.1.
            periods = as_written(block, named[0]).where(periods.notna()).rename(periods.name)
        return frame, periods

    known, _ = read(reference, labelled=True)
    new, periods = read(data, labelled=False, by=by)
    result = monitor(fit, rule, new, reference=known, by=periods, per=per, **rows.arguments)
    monitoring_report(result, output)
    show(result)
    say(f"Wrote the page to {output}")
    return bool(result.needs_attention.any())
