"""How the decisions change with the priors and the losses."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ... import plot
from ...data import positions_of
from ...decisions import NO_ACTION, REASONS, REFERRALS, Assumption, DecidedRows
from ...errors import UnsupportedError
from ...evaluation import under_prior_power
from ...wording import capitalised, name, percent, short
from ..blocks import Cell, Paragraph, Picture, Section, Table
from ..charts import drawing
from ..context import FoldRows, ReportContext

#: Rows × actions × labels that are decided again in each case.
_MOST_RISKS = 2_000_000
#: Other priors on the parameters score the rows again, so they get at most so many.
_MOST_SCORED = 1000
#: What fits on the page: labels or losses that are varied, actions whose shares are shown, and labels in the picture.
_MOST_VARIED = 5
_MOST_SHARES = 4
_MOST_LABELS_DRAWN = 10

type Folds = list[tuple[FoldRows, DecidedRows]]
#: A case's name, and the function that decides one fold's rows under it.
type Case = tuple[str, Callable[[FoldRows, DecidedRows], np.ndarray]]


def sensitivity(context: ReportContext) -> Section:
    section, outcome, policy = Section("If the priors or the losses are wrong"), context.outcome, context.policy
    n_rows = np.clip(_MOST_RISKS / outcome.table[0].size, 100, 20_000)
    folds = _decided(context, n_rows)
    if not policy.uses_class_prior:
        unused = "the class prior" if policy.uses_losses else "the class prior or the losses"
        section.blocks.append(Paragraph(f"The rule's choice does not depend on {unused}. What it costs does."))
    for what, cases in (("another class prior", _prior_cases), ("other losses", _loss_cases)):
        if found := cases(context, folds[0][1]):
            section.blocks.append(_table(context, folds, f"Decisions under {what}", found))
    powers: list[Case] = [
        ("Half as strong", partial(_under_power, 0.5)),
        ("Twice as strong", partial(_under_power, 2.0)),
    ]
    try:
        few = _decided(context, min(n_rows, _MOST_SCORED))
        section.blocks.append(_table(context, few, "Decisions under other priors on the parameters", powers))
    except UnsupportedError as error:
        section.blocks.append(Paragraph(f"The parameters' priors are not varied. {error}"))
    most_drawn = 2 if policy.uses_class_prior else _MOST_LABELS_DRAWN
    priced = not np.isnan(outcome.loss[outcome.possible]).any()
    if (
        priced
        and context.ranges is None
        and len(np.unique(outcome.y[outcome.possible])) == len(outcome.labels) <= most_drawn
    ):
        note = "If the label shares move, this rule follows the line. The curve is plain minimum risk, told the shares."
        chart = drawing(lambda ax: plot.risk_by_prior(context.evaluation, ax=ax))
        section.blocks.append(Picture("Loss against the class prior", chart, note))
    return section


def _decided(context: ReportContext, most: float) -> Folds:
    parts = context.parts(context.sample(most))
    return [(part, DecidedRows.of(part.rule, part.prediction, part.frame)) for part in parts]


def _table(context: ReportContext, folds: Folds, caption: str, cases: list[Case]) -> Table:
    actions = context.outcome.actions if len(context.outcome.actions) <= _MOST_SHARES else ()
    positions = np.concatenate([part.positions for part, _ in folds])
    weight = context.outcome.weight[positions]
    weight = weight / (weight.sum() or np.nan)
    referred = np.isin(np.array([*REASONS])[context.outcome.reasons[positions]], REFERRALS)
    among_all = np.append(positions_of(folds[0][1].decision.actions, context.outcome.actions), NO_ACTION)

    def taken(parts: list[np.ndarray]) -> np.ndarray:
        """From the rule's codes. No assumption changes a policy's referrals."""
        return np.where(referred, context.outcome.codes[positions], among_all[np.concatenate(parts)])

    before = taken([decided.codes for _, decided in folds])

    def shares(codes: np.ndarray) -> list[str]:
        return [percent(weight @ (codes == action)) for action in range(len(actions))]

    rows: list[list[str | Cell]] = [["As it is", "", *shares(before)]] if actions else []
    for title, decide in cases:
        after = taken([decide(*fold) for fold in folds])
        rows.append([title, percent(weight @ (after != before)), *shares(after)])
    note = context.sample_note(context.rows_in(positions))
    note += "" if context.ranges is None else "These are labelled rows only. "
    if actions:
        note += "The other columns are each action's share of the same rows. "
    if context.policy.needs:
        note += "The calibration is kept as it is. "
    if context.policy.uses_stability or context.policy.uses_typicality:
        note += "Setting aside by stability or typicality is left out."
    return Table(caption, ["", "Decisions changed", *map(name, actions)], rows, note)


def _under_power(power: float, part: FoldRows, decided: DecidedRows) -> np.ndarray:
    return under_prior_power(part.fit, decided, part.predict, power, refit=False)[1]


def _scaled(title: str, assumption: Assumption, factor: float) -> Case:
    return title, lambda _, decided: assumption.actions(decided, factor)


def _prior_cases(context: ReportContext, decided: DecidedRows) -> list[Case]:
    """Multiply one label's odds: the rarer of two, or each of the commonest."""
    prior, labels = context.fit.class_prior.values, context.fit.labels
    order = sorted(
        (one for one in decided.class_shares() if 0 < prior[one.label] < 1), key=lambda one: -prior[one.label]
    )
    varied, factors = (order[1:], (0.25, 0.5, 2, 4)) if len(labels) == 2 else (order[:_MOST_VARIED], (0.5, 2))

    def title(at: int, factor: float) -> str:
        return f"{name(labels[at])} at {percent(factor / (factor - 1 + 1 / prior[at]))}, not {percent(prior[at])}"

    return [_scaled(title(one.label, factor), one, factor) for one in varied for factor in factors]


def _loss_cases(context: ReportContext, decided: DecidedRows) -> list[Case]:
    """Halve and double each loss, or, where they are many, all those of each of the commonest actions."""
    costs = decided.costs(_MOST_VARIED)
    if len(costs) > _MOST_VARIED:
        costs.sort(key=lambda cost: -context.outcome.count[context.outcome.codes == cost.action].sum())
    return [
        _scaled(f"{capitalised(short(cost.name, 130))}, {word}", cost, factor)
        for cost in costs[:_MOST_VARIED]
        for factor, word in ((0.5, "halved"), (2, "doubled"))
    ]
