"""The command `policy`, and how the other commands take a policy in place of a fit and a rule."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from ..fitting import Fit
from ..policy import Policy, policy_of, read_policy
from ..storage import is_policy_file
from .arguments import density_of, model_file, saved_fit, split_names
from .messages import say, show
from .options import FileOptions, RowFlags, RuleOptions, flags, given
from .outputs import require_free
from .rule import calibrated, files_of, loss_columns, require_calibration_rows, rule_of
from .scoring import Scoring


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
    names = split_names(required, [*fit.features, *fit.covariates, *loss_columns(rule)])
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
