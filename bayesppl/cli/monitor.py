"""The command `monitor`."""

from functools import partial
from pathlib import Path

import pandas as pd

from .. import monitor, monitoring_report
from ..data import find_column
from .arguments import model_file, saved_fit
from .messages import say, show
from .options import FileOptions, RowFlags, RuleOptions
from .outputs import require_free
from .policy import SavedPolicy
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
    tolerance: float | None,
    per: str | None,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> bool:
    """Returns whether a period needs attention."""
    require_free(output, saved, data, reference, model_file(model), *files_of(policy))
    if signed := SavedPolicy.at(saved, model, policy, per=per, class_prior=class_prior):
        fit, rule, watch = signed.fit, signed.policy.rule, signed.policy.monitor
    else:
        fit = saved_fit(saved, model, class_prior)
        rule = calibrated(rule_of(policy), fit, policy, rows, Scoring(per), seed, file)
        watch = partial(monitor, fit, rule, per=per)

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
    options = rows.arguments | ({} if tolerance is None else {"tolerance": tolerance})
    result = watch(new, reference=known, by=periods, **options)
    monitoring_report(result, output)
    show(result)
    say(f"Wrote the page to {output}")
    return bool(result.needs_attention.any())
