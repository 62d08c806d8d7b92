"""The command `decide`, which holds one block of rows at a time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data import TEXT, Feed, positions_of
from ..decisions import Decision, taken_actions
from ..errors import InputError
from ..fitting import Fit
from ..io import NOT_TEXT, Block
from ..policy import adverse_reasons
from ..prediction import scores_of
from ..progress import row_counter
from .arguments import columns_of, model_file, pairs, saved_fit, split_names
from .messages import say
from .options import FileOptions, RowFlags, RuleOptions
from .outputs import require_free
from .policy import SavedPolicy
from .row_writers import is_parquet, row_writer
from .rule import calibrated, files_of, loss_columns, require_calibration_rows, rule_of
from .scoring import Scoring
from .tables import LaterTable, as_written, later_table

#: How many probabilities or weights of evidence are held at once.
_MOST_NUMBERS = 2_000_000


@dataclass(frozen=True)
class Extras:
    """What the output holds besides the actions and probabilities."""

    keep: list[str]
    reasons: int
    #: The label that counts against a row, and the REASON=COLUMNS that go with it.
    against: str | None
    named: list[str]
    spread: bool
    all_draws: bool
    check_feed: bool


def run_decide(
    saved: Path,
    data: Path,
    output: Path | None,
    model: str | None,
    extras: Extras,
    per: str | None,
    without: list[str] | None,
    options: RuleOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    output = None if output == Path("-") else output
    if output is not None:
        require_free(output, saved, data, model_file(model), *files_of(options))
        if output.suffix.lower() in NOT_TEXT and not is_parquet(output):
            raise InputError(
                f"decide writes CSV or Parquet, which {output} would not be taken for. End the name in .csv or "
                ".parquet."
            )
    require_calibration_rows(options, rows)
    if per is not None and extras.reasons:
        raise InputError("--reasons weighs the cells of single rows, so it cannot go with --per.")
    if extras.against is not None and not extras.reasons:
        raise InputError(f"Say how many reasons to give, as in --reasons 4 --against {extras.against}.")
    if extras.named and extras.against is None:
        raise InputError("--named goes with --against, as in --reasons 4 --against default.")
    actions: Counter[object] = Counter()
    feed: Feed | None = None
    keep_types = is_parquet(data) and is_parquet(output)
    with row_writer(output) as write:
        others = {"per": per, "without": without, "class_prior": class_prior, "all_draws": extras.all_draws}
        signed, scoring = SavedPolicy.at(saved, model, options, **others), Scoring.of(per, class_prior, without)
        if signed:
            fit, rule = signed.fit, signed.policy.rule
        else:
            rule = rule_of(options)
            fit = saved_fit(saved, model, None if scoring.prior_columns else class_prior)
            rule = calibrated(rule, fit, options, rows, scoring, seed, file)
        with later_table(data, fit, file, without=scoring.left_out(fit)) as table, row_counter("Decided") as count:
            table.use_amounts(loss_columns(rule))
            table.file.limit_blocks(_MOST_NUMBERS // (len(fit.labels) * (len(fit.features) if extras.reasons else 1)))
            joining = scoring.columns_in(table)
            keep = list(dict.fromkeys([*joining, *columns_of(extras.keep, table.file, "--keep")]))
            # A subject's rows may stand anywhere in the file.
            for block, frame in (
                [table.whole_block([*joining, *table.design_columns(RowFlags())], keep)] if per else table.blocks(keep)
            ):
                decision = (
                    signed.policy.decide(frame, check_feed=False)
                    if signed
                    else rule.decide(scoring.predict(fit, frame, all_draws=extras.all_draws))
                )
                if extras.check_feed and (own := scores_of(decision.prediction).feed()) is not None:
                    feed = own if feed is None else feed.merged(own)
                write(_decided(fit, decision, table, block, frame, keep, extras, keep_types, scoring.left_out(fit)))
                names = (*decision.actions, "no action")
                codes, counts = np.unique_counts(taken_actions(decision).codes)
                actions.update({names[code]: int(n) for code, n in zip(codes, counts, strict=True)})
                count(len(decision))
        if feed is not None:
            feed.require_sound(may_leave_out=not signed)
        table.describe()
    shares = ", ".join(f"{action} {n:,} ({n / actions.total():.1%})" for action, n in actions.most_common())
    say(
        f"Decided {actions.total():,} {'subjects' if per else 'rows'}"
        + (f" by policy {signed.policy.id}" if signed else "")
        + (f" into {output}" if output else "")
        + (f": {shares}" if shares else "")
    )


def _decided(
    fit: Fit,
    decision: Decision,
    table: LaterTable,
    block: Block,
    frame: pd.DataFrame,
    keep: Sequence[str],
    extras: Extras,
    keep_types: bool,
    without: Sequence[str],
) -> pd.DataFrame:
    decided = decision.to_pandas(spread=extras.spread)
    decided["action"] = _actions(decision)
    if extras.against is not None:
        named = pairs(extras.named, "--named", '"Payment history=late,missed"', split=str.partition)
        columns = {reason: split_names([text], fit.features) for reason, text in named.items()}
        decided = decided.join(adverse_reasons(decision, extras.against, columns, extras.reasons))
    elif extras.reasons:
        written = pd.DataFrame({column.name: as_written(block, name) for name, column in table.columns.items()})
        reasons = strongest_reasons(fit, frame, written, decision, extras.reasons, without)
        decided = decided.assign(**{name: pd.array(cells, TEXT) for name, cells in reasons.items()})
    for position, name in enumerate(keep):
        heading = name
        while heading in decided:
            heading = f"input_{heading}"
        cells = (_as_typed if keep_types else as_written)(block, name).rename(name)
        if (subjects := scores_of(decision.prediction).subjects) is not None:
            # One subject's name may be written in several ways, as 7 and 7.0 are.
            cells = subjects.collapsed(cells if position else cells.groupby(subjects.codes).transform("first"))
        decided.insert(position, heading, cells)
    return decided


def _actions(decision: Decision) -> Any:
    """Of one type in every block, whether or not a row has no action. Actions of mixed types become text."""
    kinds = set(map(type, decision.actions))
    dtype = {int: "Int64", float: "Float64", bool: "boolean"}.get(kinds.pop()) if len(kinds) == 1 else None
    names = pd.array(decision.actions, dtype) if dtype else pd.array(list(map(str, decision.actions)), TEXT)
    return names.take(taken_actions(decision).codes, allow_fill=True)


def _as_typed(block: Block, name: str) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(block.columns[name]), block.rows)


def strongest_reasons(
    fit: Fit, frame: pd.DataFrame, written: pd.DataFrame, decision: Decision, count: int, without: Sequence[str]
) -> dict[str, list[str]]:
    """Columns of cells such as "age = 61 (1.2 for yes)". `written` holds the features as the file spells them.

    The weights concern the label that the action names, or else the most probable one.
    """
    labels, rows = fit.labels, np.arange(len(frame))
    named = np.append(positions_of(decision.actions, labels), -1)[taken_actions(decision).codes]
    focus = np.where(named >= 0, named, np.nan_to_num(decision.prediction.proba.values).argmax(axis=1))
    by_row = scores_of(decision.prediction).shares.by_row is not None
    prior = decision.prediction.class_prior if by_row else None
    weights = fit.explain(frame, class_prior=prior, without=without).values[rows, :, focus]
    strength = np.nan_to_num(np.abs(weights)).round(9)  # Rounding error is no evidence, and settles no tie.
    order = np.argsort(-strength, axis=1, kind="stable")
    values, features = written.reindex(columns=fit.features).to_numpy(), fit.features
    absent = frame.reindex(columns=features).isna().to_numpy()

    def reason(row: int, feature: int) -> str:
        weight, label = weights[row, feature], focus[row]
        if strength[row, feature] == 0:
            return ""
        if weight < 0 and len(labels) == 2:
            weight, label = -weight, 1 - label
        side = "for" if weight > 0 else "against"
        cell = "is missing" if absent[row, feature] else f"= {values[row, feature]}"
        return f"{features[feature]} {cell} ({abs(weight):.3g} {side} {labels[label]})"

    ranks = range(min(count, len(features)))
    return {f"reason_{rank + 1}": list(map(reason, rows.tolist(), order[:, rank].tolist())) for rank in ranks}
