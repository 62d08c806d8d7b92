"""The command `policy`, and how the other commands take a policy in place of a fit and a rule."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from ..fitting import Fit
from ..policy import Policy, policy_of, read_policy
from ..storage import is_policy_file
from .arguments import columns_of, density_of, model_file, saved_fit
from .messages import say, show
from .options import FileOptions, FitOptions, PageOptions, RowFlags, RuleOptions, flags, given
from .outputs import require_free
from .rule import calibrated, files_of, loss_columns, require_calibration_rows, rule_of
from .scoring import Scoring, split_names
from .tables import later_table


def run_policy(
    saved: Path,
    output: Path,
    model: str | None,
    required: list[str] | None,
    refer: str,
    keep_rows: bool,
    options: RuleOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    require_free(output, saved, model_file(model), *files_of(options))
    require_calibration_rows(options, rows)
    fit = saved_fit(saved, model, class_prior)
    rule = calibrated(rule_of(options), fit, options, rows, Scoring(), seed, file)
    names = split_names(required or (), [*fit.features, *fit.covariates, *loss_columns(rule)])
    policy = Policy(fit, rule, required=names, refer=refer, keep_rows=keep_rows)
    policy.save(output)
    show(policy)
    say(f"Saved the policy to {output}")


@dataclass(frozen=True)
class SavedPolicy:
    policy: Policy
    #: Its own copy of the fit, by which files are read.
    fit: Fit

    @classmethod
    def at(cls, path: Path, model: str | None, options: RuleOptions, **others: Any) -> Self | None:
        """None if the file is no policy. `others` are the command's further options that would change its decisions."""
        if not is_policy_file(path):
            return None
        if unwanted := [*given(options), *(name for name, value in others.items() if value)]:
            raise InputError(
                f"{path} is a policy, which settles how rows are decided, so leave out {flags(unwanted)}. To decide "
                "otherwise, pass a fit, or write another policy with bayesppl policy."
            )
        parts = read_policy(path, [density_of(model, None)] if model_file(model) else [])
        return cls(policy_of(parts), Fit(parts.record))


def run_policy_report(
    data: Path,
    output: Path,
    target: str | None,
    path: Path | None,
    by: list[str] | None,
    against: str | None,
    per: str | None,
    page: PageOptions,
    options: RuleOptions,
    fitting: FitOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    assert path is not None
    require_free(output, data, path, model_file(fitting.model))
    chance = options.label_chance
    judged: dict[str, Any] = {"label_chance": chance, "sampled_by_label": bool(options.sampled_by_label)}
    options = replace(options, label_chance=None, sampled_by_label=None)
    if chance is not None:
        rows = replace(rows, unlabelled=rows.unlabelled or "drop")
    shaping = dict.fromkeys(given(fitting).keys() - {"model"}, True)
    saved = SavedPolicy.at(path, fitting.model, options, target=target, per=per, class_prior=class_prior, **shaping)
    assert saved is not None
    with later_table(data, saved.fit, file) as table:
        table.use_target()
        table.use_amounts(loss_columns(saved.policy.rule))
        table.use_amounts([] if chance is None else [chance], "--label-chance column")
        groups = columns_of(by, table.file, "--by")
        named = {"--against": against, "--label-chance": chance, "--identifiers": page.identifiers}
        others = [table.file.find(name, f"{flag} column") for flag, name in named.items() if name is not None]
        frame = table.whole([*groups, *others, *table.design_columns(rows)])
    table.describe()
    saved.policy.report(
        frame, output, by=groups, against=against, seed=seed or 0, **judged, **given(page), **rows.arguments
    )
    say(f"Wrote the report on policy {saved.policy.id} to {output}")
