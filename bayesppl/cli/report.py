"""The command `report`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .. import report
from ..errors import InputError
from ..io import TableFile
from .arguments import columns_of, model_file, saved_fit
from .fit import fit_to_file
from .messages import say
from .options import FileOptions, FitOptions, PageOptions, RowFlags, RuleOptions, flags, given
from .outputs import require_free
from .policy import SavedPolicy
from .rule import calibrated, files_of, loss_columns, rule_of
from .scoring import Scoring
from .tables import later_table

#: As in `cross_validate`.
_FOLDS = 5


def run_report(
    data: Path,
    output: Path,
    target: str | None,
    saved: Path | None,
    by: list[str] | None,
    against: str | None,
    per: str | None,
    page: PageOptions,
    policy: RuleOptions,
    fitting: FitOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    if (target is None) == (saved is None):
        raise InputError(
            "Give either --target COLUMN, to fit and cross-validate, or --fit FIT.nc, to judge a saved fit."
        )
    require_free(output, data, saved, model_file(fitting.model), *files_of(policy))
    chance = policy.label_chance
    by_columns: list[str] = []
    if chance is not None:
        rows = replace(rows, unlabelled=rows.unlabelled or "drop")
    options: dict[str, Any] = {"by": by_columns, "against": against, "per": per, "seed": seed or 0} | given(page)
    options |= {"label_chance": chance, "sampled_by_label": bool(policy.sampled_by_label)}

    # Without rows to calibrate on, these two concern the judged rows alone.
    of_rule = policy if policy.calibrate is not None else replace(policy, label_chance=None, sampled_by_label=None)
    shaping = [name for name in given(fitting) if name != "model"]
    deciding = {"per": per, "class_prior": class_prior} | dict.fromkeys(shaping, True)
    signed = None if saved is None else SavedPolicy.at(saved, fitting.model, of_rule, **deciding)
    rule = signed.policy.rule if signed else rule_of(policy)

    def other_columns(table: TableFile) -> list[str]:
        by_columns.extend(columns_of(by, table, "--by"))
        named = {"--against": against, "--per": per, "--label-chance": chance, "--identifiers": page.identifiers}
        others = [table.find(name, f"{flag} column") for flag, name in named.items() if name is not None]
        return [*by_columns, *others, *(table.find(name, "loss's column") for name in loss_columns(rule))]

    if target is not None:
        if policy.calibrate is not None:
            raise InputError("With --target each fold calibrates the rule, so leave out --calibrate, or use --fit.")
        rows = replace(rows, groups=rows.groups or per)
        of_policy = {"--against": against, "--label-chance": chance}
        fit, frame = fit_to_file(data, target, fitting, rows, class_prior, seed, file, other_columns, of_policy)
        report(fit, rule, frame, output, folds=_FOLDS, **options)
    elif saved is not None:
        if shaping:
            raise InputError(f"{flags(shaping)} would shape a new fit, but --fit judges a saved one. Use --target.")
        if signed:
            fit, write = signed.fit, signed.policy.report
        else:
            fit = saved_fit(saved, fitting.model, class_prior)
            rule = calibrated(rule, fit, of_rule, rows, Scoring(per), seed, file, against=against)
            write = partial(report, fit, rule)
        with later_table(data, fit, file) as table:
            table.use_target()
            table.use_amounts(loss_columns(rule))
            table.use_amounts([] if chance is None else [chance], "--label-chance column")
            frame = table.whole([*other_columns(table.file), *table.design_columns(rows)])
        table.describe()
        write(frame, output, **options, **rows.arguments)
    say(f"Wrote the report {f'on policy {signed.policy.id} ' if signed else ''}to {output}")
