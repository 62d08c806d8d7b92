"""The command `update`."""

from dataclasses import replace
from pathlib import Path

from ..fitting import Fit, record_of
from ..io import Reading
from ..wording import listed
from .arguments import class_prior_of, model_file, saved_fit
from .fit import save_and_show
from .messages import say
from .options import FileOptions, RowFlags
from .outputs import require_free
from .tables import later_table


def run_update(
    saved: Path,
    data: Path,
    output: Path,
    model: str | None,
    rows: RowFlags,
    class_prior: list[str] | None,
    file: FileOptions,
) -> None:
    require_free(output, saved, data, model_file(model))
    fit = saved_fit(saved, model)
    with later_table(data, fit, file, learning=True) as table:
        if table.file.has(fit.target) or (rows.unlabelled or record_of(fit).reading.unlabelled) != "use":
            table.use_target()
        frame = table.whole(table.design_columns(rows))
        fit = _with_real_values(fit, table.file.reading)
        updated = fit.update(frame, class_prior=class_prior_of(class_prior), **rows.arguments)
    table.describe()
    before, after = record_of(fit).layout, record_of(updated).layout
    levels = [(old.name, old.levels, new.levels) for old, new in zip(before.columns, after.columns, strict=True)]
    for name, old, new in [(fit.target, fit.labels, updated.labels), *levels]:
        if added := [value for value in new or () if value not in (old or ())]:
            say(f"New in {name!r}: {listed(added)}")
    save_and_show(updated, output)


def _with_real_values(fit: Fit, reading: Reading) -> Fit:
    """A number under --not-na is not to be taken for a code in the new rows."""
    record = record_of(fit)
    meant = [(name, value) for name in fit.features for value in reading.numbers_not_missing_in(name)]
    not_na = tuple(dict.fromkeys([*record.reading.not_na, *meant]))
    return Fit(replace(record, reading=replace(record.reading, not_na=not_na)))
