"""The command `rule`, and the way from the rule options to a calibrated rule."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ..decisions import (
    LabelSets,
    Loss,
    MinError,
    Minimax,
    MinRisk,
    NeymanPearson,
    Reject,
    Rule,
    describe,
    load_rule,
    losses_for,
)
from ..errors import InputError, UnsupportedError
from ..fitting import Fit, record_of
from ..notices import CalibrationWarning, Notice, notify
from ..wording import in_the_shell
from .arguments import coverage_of, model_file, pairs, saved_fit, share_ranges, shares
from .messages import say, show
from .options import FileOptions, RowFlags, RuleOptions, flags, given
from .outputs import require_free
from .scoring import Scoring
from .tables import later_table

#: The options that choose the rule inside any `Reject`.
_SHAPING = (
    "loss",
    "max_share",
    "budget",
    "budget_rows",
    "minimax",
    "class_prior_range",
    "max_miss",
    "null",
    "alpha",
    "delta",
    "coverage",
)
#: Those that say how the rows of --calibrate, or of a report, were sampled.
_OF_SAMPLING = ("label_chance", "sampled_by_label")


@dataclass(frozen=True)
class CalibratedFromModel(Notice):
    category = CalibrationWarning

    def message(self) -> str:
        return (
            "The rule was calibrated from the model, so its promise is only as good as the model. To use held-out "
            "rows, pass --calibrate."
        )


def run_rule(
    saved: Path,
    output: Path,
    model: str | None,
    per: str | None,
    without: list[str] | None,
    options: RuleOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    require_free(output, saved, model_file(model), *files_of(options))
    require_calibration_rows(options, rows)
    rule, scoring = rule_of(options), Scoring.of(per, class_prior, without)
    fit = saved_fit(saved, model, None if scoring.prior_columns else class_prior)
    rule = calibrated(rule, fit, options, rows, scoring, seed, file, again=True)
    rule.save(output)
    show(rule)
    if class_prior:
        say("Notice: a rule does not hold the class prior. Give decide and report the same --class-prior.")
    say(f"Saved the rule to {output}")


def files_of(options: RuleOptions) -> tuple[Path | None, ...]:
    return options.rule, options.loss, options.calibrate


def rule_of(options: RuleOptions) -> Rule:
    """The rule that the options describe, not yet calibrated unless it was saved so."""
    if options.rule is not None:
        if others := [name for name in given(options) if name not in ("rule", "calibrate", *_OF_SAMPLING)]:
            raise InputError(
                f"--rule gives the whole rule, so {flags(others)} cannot go with it. Use one or the other."
            )
        return load_rule(options.rule)
    thresholds = {
        "cost": options.reject_cost,
        "min_proba": options.min_proba,
        "min_stability": options.min_stability,
        "min_typicality": options.min_typicality,
    }
    if any(value is not None for value in thresholds.values()):
        return Reject(_inner_rule(options), **thresholds, action=options.reject_action or "reject")
    if options.reject_action is not None:
        raise InputError("--reject-action needs --reject-cost, --min-proba, --min-stability or --min-typicality.")
    return _inner_rule(options)


def _inner_rule(options: RuleOptions) -> Rule:
    chosen = given(options)
    if options.coverage:
        _refuse_others(chosen, "--coverage makes sets of labels, and so", "coverage")
        return LabelSets(coverage_of(options.coverage))
    if not options.max_miss and chosen.keys() & {"null", "alpha", "delta"}:
        _refuse_others(chosen, "--null and --alpha make a Neyman-Pearson rule, which", "null", "alpha", "delta")
        if options.null is None or options.alpha is None:
            raise InputError(
                "A Neyman-Pearson rule needs both --null LABEL and --alpha SHARE, or else --max-miss LABEL=SHARE."
            )
        return NeymanPearson(options.null, alpha=options.alpha, delta=options.delta)
    loss = None if options.loss is None else _read_loss(options.loss, options.loss_encoding)
    if options.max_miss:
        _refuse_others(chosen, "--max-miss makes a Neyman-Pearson rule, which", "max_miss", "loss", "delta")
        return NeymanPearson(shares(options.max_miss, "--max-miss", "ill=0.05"), loss, options.delta)
    minimax = options.minimax or options.class_prior_range
    limits = [name for name in ("max_share", "budget", "budget_rows") if name in chosen]
    if limits and (loss is None or minimax):
        raise InputError(
            f"{flags(limits[:1])} limits a minimum-risk rule: it needs --loss FILE, and no --minimax or "
            "--class-prior-range."
        )
    if minimax:
        return Minimax(loss, class_prior_range=share_ranges(options.class_prior_range, "--class-prior-range"))
    if loss is None:
        return MinError()
    max_share = shares(options.max_share, "--max-share", "call=0.1")
    return MinRisk(loss, max_share=max_share, budget=_budget_of(options.budget), budget_rows=options.budget_rows)


def _budget_of(texts: list[str] | None) -> dict[str, dict[str, float]] | None:
    budget: dict[str, dict[str, float]] = {}
    example = "approve:amount=500000"
    for key, total in pairs(texts, "--budget", example).items():
        action, _, column = (part.strip() for part in key.partition(":"))
        if not (action and column and re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d+)?", total)):
            raise InputError(f"--budget is '{key}={total}'; write it as in --budget {example}, with a plain number.")
        budget.setdefault(action, {})[column] = float(total)
    return budget or None


def _refuse_others(chosen: Collection[str], rule: str, *own: str) -> None:
    if clash := [name for name in _SHAPING if name in chosen and name not in own]:
        raise InputError(f"{rule} takes no {flags(clash)}.")


def _read_loss(path: Path, encoding: str | None) -> Loss:
    with in_the_shell(encoding="loss-encoding"):
        return Loss.read(path, encoding=encoding or "utf-8")


def require_calibration_rows(options: RuleOptions, rows: RowFlags) -> None:
    if options.calibrate is None and given(rows):
        raise InputError(
            f"{flags(given(rows))} would say how the rows of --calibrate count, but there are none. For one answer for "
            "each subject, use --per."
        )


def loss_columns(rule: Rule) -> tuple[str, ...]:
    return describe(rule).columns


def calibrated(
    rule: Rule,
    fit: Fit,
    options: RuleOptions,
    rows: RowFlags,
    scoring: Scoring,
    seed: int | None,
    file: FileOptions,
    *,
    again: bool = False,
    against: str | None = None,
) -> Rule:
    """The rule, checked against the fit and ready to decide. `again` replaces a saved rule's calibration."""
    losses_for(rule, fit.labels)
    if options.calibrate is None and (unused := [name for name in given(options) if name in _OF_SAMPLING]):
        raise InputError(f"{flags(unused)} would say how the rows of --calibrate were sampled, but there are none.")
    needs, earlier = describe(rule).needs, describe(rule).calibration
    if needs is None:
        if options.calibrate is not None:
            raise InputError(
                "This rule has nothing to calibrate; --calibrate goes with --max-share, --budget, --max-miss, "
                "--null, --coverage or --minimax."
            )
        return rule
    if options.calibrate is not None:
        return _on_held_out_rows(rule, fit, options, rows, scoring, file, against)
    if earlier is not None and not again:
        if not earlier.fingerprint.startswith(record_of(fit).fingerprint):
            raise InputError(
                f"The rule {options.rule} was calibrated for another fit, so its promise does not hold for this one. "
                f"Calibrate it again: bayesppl rule FIT.nc --rule {options.rule} --calibrate DATA -o NEW.json"
            )
        return rule
    if scoring.per is not None or scoring.without:
        raise InputError(
            "The model simulates single, whole rows, so with --per or --without this rule needs held-out ones: "
            "--calibrate DATA."
        )
    try:
        rule = rule.calibrate_from_model(fit, seed=seed or 0)
    except UnsupportedError as error:
        raise UnsupportedError(f"{error} To calibrate on held-out rows, pass --calibrate DATA.") from None
    if fit.correction is None:  # Otherwise its own rows served, held out.
        notify(CalibratedFromModel())
    return rule


def _on_held_out_rows(
    rule: Rule, fit: Fit, options: RuleOptions, rows: RowFlags, scoring: Scoring, file: FileOptions, against: str | None
) -> Rule:
    needs, chance = describe(rule).needs, options.label_chance
    assert needs is not None
    assert options.calibrate is not None
    with later_table(options.calibrate, fit, file, without=scoring.left_out(fit)) as table:
        # A capacity can be set on unlabelled rows, such as the very list that is to be decided.
        reweights = record_of(fit).fixed_prior is not None or options.sampled_by_label
        if needs.truth or (reweights and table.file.has(fit.target)):
            table.use_target()
            table.use_amounts([] if chance is None else [chance], "--label-chance column")
        table.use_amounts(loss_columns(rule))
        current = [table.file.find(against)] if against is not None and table.file.has(against) else []
        frame = table.whole([*table.design_columns(rows), *scoring.columns_in(table), *current])
        rule = rule.calibrate(
            scoring.predict(fit, frame),
            frame.get(fit.target),
            against=current[0] if current else None,
            label_chance=chance,
            sampled_by_label=options.sampled_by_label,
            **rows.arguments,
        )
    table.describe()
    return rule
