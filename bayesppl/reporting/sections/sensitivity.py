"""How the decisions change with the class prior and the losses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import plot
from ...decisions import Loss, OtherClassPrior, losses_for, taken_actions, what_if
from ...notices import noting
from ...wording import name, percent
from ..blocks import Cell, Paragraph, Picture, Section, Table
from ..charts import drawing
from ..context import FoldRows, ReportContext

#: Rows × actions × labels that are decided again in each case.
_MOST_RISKS = 2_000_000
#: What fits on the page: labels or losses that are varied, actions whose shares are shown, and labels in the picture.
_MOST_VARIED = 5
_MOST_SHARES = 4
_MOST_LABELS_DRAWN = 10
#: Every case builds the loss cell by cell, so a larger one gets few cases.
_MOST_LOSS_CELLS = 2500

#: A case's name, and the function that decides one fold's rows under it.
type Case = tuple[str, Callable[[FoldRows], np.ndarray]]


def sensitivity(context: ReportContext) -> Section:
    section, outcome, policy = Section("If the class prior or the losses are wrong"), context.outcome, context.policy
    n_cells = len(outcome.actions) * len(outcome.labels)
    parts = context.parts(context.sample(np.clip(_MOST_RISKS / n_cells, 100, 20_000)))
    if not policy.uses_class_prior:
        unused = "the class prior" if policy.uses_losses else "the class prior or the losses"
        section.blocks.append(Paragraph(f"The rule's choice does not depend on {unused}. What it costs does."))
    if policy.uses_class_prior or policy.sets_aside:
        section.blocks.append(_table(context, parts, "Decisions under another class prior", _prior_cases(context)))
    if policy.uses_losses and n_cells <= _MOST_LOSS_CELLS:
        section.blocks.append(_table(context, parts, "Decisions under other losses", _loss_cases(context)))
    most_drawn = 2 if policy.uses_class_prior else _MOST_LABELS_DRAWN
    priced = not np.isnan(outcome.loss[outcome.possible]).any()
    if priced and len(np.unique(outcome.y[outcome.possible])) == len(outcome.labels) <= most_drawn:
        note = "If the label shares move, this rule follows the line. The curve is plain minimum risk, told the shares."
        chart = drawing(lambda ax: plot.risk_by_prior(context.evaluation, ax=ax))
        section.blocks.append(Picture("Loss against the class prior", chart, note))
    return section


def _table(context: ReportContext, parts: list[FoldRows], caption: str, cases: list[Case]) -> Table:
    actions = context.outcome.actions if len(context.outcome.actions) <= _MOST_SHARES else ()
    positions = np.concatenate([part.positions for part in parts])
    weight = context.outcome.weight[positions]
    weight = weight / (weight.sum() or np.nan)
    before = np.concatenate([_decided(part) for part in parts])

    def shares(codes: np.ndarray) -> list[str]:
        return [percent(weight @ (codes == action)) for action in range(len(actions))]

    rows: list[list[str | Cell]] = [["As it is", "", *shares(before)]] if actions else []
    for title, decide in cases:
        after = np.concatenate([decide(part) for part in parts])
        rows.append([title, percent(weight @ (after != before)), *shares(after)])
    note = context.sample_note(context.rows_in(positions))
    if actions:
        note += "The other columns are each action's share of the same rows. "
    if context.policy.needs:
        note += "The calibration is kept as it is. "
    if context.policy.uses_stability or context.policy.uses_typicality:
        note += "Setting aside by stability or typicality is left out."
    return Table(caption, ["", "Decisions changed", *map(name, actions)], rows, note)


def _decided(part: FoldRows, prior: np.ndarray | None = None, loss: Loss | None = None) -> np.ndarray:
    prediction = part.prediction
    if prior is not None:
        prediction = prediction.with_class_prior(dict(zip(prediction.labels, prior, strict=True)))
    with noting(hold=OtherClassPrior):  # Here that is the very question.
        return taken_actions(what_if(part.rule, loss).decide(prediction, part.frame)).codes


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
    loss = losses_for(context.rule, labels)
    terms = loss.terms()
    varied: list[tuple[int, int | None]] = []
    for action, row in enumerate(terms):
        priced: list[int | None] = [None] if all(cell == row[0] for cell in row) else list(range(len(row)))
        varied += [(action, at) for at in priced if any(row[at or 0].values())]
    if len(varied) > _MOST_VARIED:
        taken = np.bincount(context.outcome.codes + 1, context.outcome.count, len(terms) + 1)[1 : len(terms) + 1]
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
