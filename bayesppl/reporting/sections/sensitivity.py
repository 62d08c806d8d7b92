"""How the decisions change with the class prior and the losses."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import plot
from ...decisions import Loss, MinError, Minimax, MinRisk, NeymanPearson, Reject, Rule
from ...wording import name, percent
from ..blocks import Cell, Paragraph, Picture, Section, Table
from ..charts import svg_of
from ..context import FoldRows, ReportContext

#: Rows × actions × labels that are decided again in each case.
_MOST_RISKS = 2_000_000
_MOST_VARIED = 5
_MOST_SHARES = 4
_MOST_LABELS_DRAWN = 10
#: Every case builds the loss cell by cell, so a larger one gets few cases.
_MOST_LOSS_CELLS = 2500

#: A case's name, and how it decides a part's rows.
type Case = tuple[str, Callable[[FoldRows], np.ndarray]]


def sensitivity(context: ReportContext) -> Section:
    section, outcome, rule = Section("If the class prior or the losses are wrong"), context.outcome, context.rule
    n_cells = len(outcome.actions) * len(outcome.labels)
    parts = context.parts(context.sample(np.clip(_MOST_RISKS / n_cells, 100, 20_000)))
    by_prior = not isinstance(rule._inner, NeymanPearson | Minimax)
    if not by_prior:
        unused = "the class prior or the losses" if isinstance(rule._inner, NeymanPearson) else "the class prior"
        section.blocks.append(Paragraph(f"The rule's choice does not depend on {unused}. What it costs does."))
    if by_prior or isinstance(rule, Reject):
        section.blocks.append(_table(context, parts, "Decisions under another class prior", _prior_cases(context)))
    if not isinstance(rule._inner, NeymanPearson) and n_cells <= _MOST_LOSS_CELLS:
        section.blocks.append(_table(context, parts, "Decisions under other losses", _loss_cases(context)))
    most_drawn = _MOST_LABELS_DRAWN if isinstance(rule._inner, Minimax) else 2
    priced = not np.isnan(outcome.loss[outcome.possible]).any()
    if priced and len(np.unique(outcome.y[outcome.possible])) == len(outcome.labels) <= most_drawn:
        note = "If the label shares move, this rule follows the line. The curve is plain minimum risk, told the shares."
        chart = svg_of(lambda ax: plot.risk_by_prior(context.evaluation, ax=ax))
        section.blocks.append(Picture("Loss against the class prior", chart, note))
    return section


def _table(context: ReportContext, parts: list[FoldRows], caption: str, cases: list[Case]) -> Table:
    actions = context.outcome.actions if len(context.outcome.actions) <= _MOST_SHARES else ()
    weight = context.outcome.weight[np.concatenate([part.positions for part in parts])]
    weight = weight / (weight.sum() or np.nan)
    before = np.concatenate([_decided(part) for part in parts])

    def shares(codes: np.ndarray) -> list[str]:
        return [percent(weight @ (codes == action)) for action in range(len(actions))]

    rows: list[list[str | Cell]] = [["As it is", "", *shares(before)]] if actions else []
    for title, decide in cases:
        after = np.concatenate([decide(part) for part in parts])
        rows.append([title, percent(weight @ (after != before)), *shares(after)])
    note = context.sample_note(len(before)) + "The other columns are each action's share of the same rows. " * bool(
        actions
    )
    note += "The calibration is kept as it is. " * context.rule._needs_calibration
    if any(getattr(context.rule, threshold, None) is not None for threshold in ("min_stability", "min_typicality")):
        note += "Setting aside by stability or typicality is left out."
    return Table(caption, ["", "Decisions changed", *map(name, actions)], rows, note)


def _decided(part: FoldRows, prior: np.ndarray | None = None, loss: Loss | None = None) -> np.ndarray:
    prediction, rule = part.prediction, part.rule._inner
    if prior is not None:
        prediction = prediction.with_class_prior(dict(zip(prediction.labels, prior, strict=True)))
    if loss is not None:
        rule = _with_loss(rule, loss)
    if isinstance(outer := part.rule, Reject):
        rule = Reject(rule, cost=outer.cost, min_proba=outer.min_proba or 0.0, action=outer.action)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "max_share was calibrated under")  # Here that is the very question.
        return rule.decide(prediction, part.frame)._codes


def _with_loss(rule: Rule, loss: Loss) -> Rule:
    if isinstance(rule, MinError):
        return MinRisk(loss)
    changed = copy.copy(rule)
    changed._set(loss=loss)
    return changed


def _prior_cases(context: ReportContext) -> list[Case]:
    """Multiply one label's odds: the rarer of two, or each of the commonest."""
    prior, labels = context.fit.class_prior.values, context.fit.labels
    order = [at for at in np.argsort(-prior, kind="stable") if 0 < prior[at] < 1]
    most = _MOST_VARIED if context.outcome.table[0].size <= _MOST_LOSS_CELLS else 1
    varied, factors = (order[1:], (0.25, 0.5, 2, 4)) if len(labels) == 2 else (order[:most], (0.5, 2))

    def case(at: int, factor: float) -> Case:
        def shifted(shares: np.ndarray) -> np.ndarray:
            scaled = shares * np.where(np.arange(len(shares)) == at, factor, 1)
            return scaled / scaled.sum()

        title = f"{name(labels[at])} at {percent(shifted(prior)[at])}, not {percent(prior[at])}"
        return title, lambda part: _decided(part, prior=shifted(part.fit.class_prior.values))

    return [case(at, factor) for at in varied for factor in factors]


def _loss_cases(context: ReportContext) -> list[Case]:
    """Halve and double each loss, or, where they are many, all those of each of the commonest actions."""
    labels = context.fit.labels
    loss = context.rule._loss(labels)
    terms = loss._terms_for(labels)
    varied: list[tuple[int, int | None]] = []
    for action, row in enumerate(terms):
        priced: list[int | None] = [None] if all(cell == row[0] for cell in row) else list(range(len(row)))
        varied += [(action, at) for at in priced if any(row[at or 0].values())]
    if len(varied) > _MOST_VARIED:
        taken = np.bincount(context.outcome.codes + 1, minlength=len(terms) + 1)[1 : len(terms) + 1]
        varied = [(int(action), None) for action in np.argsort(-taken, kind="stable")[:_MOST_VARIED]]

    def case(action: int, at: int | None, factor: float, word: str) -> Case:
        table: dict[Any, Any] = {
            title: dict(zip(labels, row, strict=True)) for title, row in zip(loss.actions, terms, strict=True)
        }
        for label in labels if at is None else [labels[at]]:
            cell = table[loss.actions[action]]
            cell[label] = {column: factor * value for column, value in cell[label].items()}
        which = name(loss.actions[action]) + ("" if at is None else f" if {name(labels[at])}")
        return f"Loss of {which}, {word}", lambda part: _decided(part, loss=Loss(table))

    return [case(*cell, *change) for cell in varied for change in ((0.5, "halved"), (2, "doubled"))]
