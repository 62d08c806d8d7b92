"""What the policy costs, beside what the model expected and what doing without it would cost."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ...data import positions_of
from ...results import Estimate, bracketed, span
from ...wording import counted, cut_short, name, short
from ..blocks import Cell, Concern, Headline, Picture, Section, Table, with_interval
from ..chance import mean_in_errors
from ..charts import interval_chart
from ..context import ENOUGH_ROWS, PROB, ReportContext

#: The single actions that are listed beside the policy.
_MOST_BASELINES = 6
#: A gap must be this sure, and this large against the loss, before it becomes a concern.
_SURE = 0.998
_LARGE = 0.1


def costs(context: ReportContext) -> Section:
    evaluation, section = context.evaluation, Section("What it costs")
    write, unit = context.loss_unit[0], context.loss_unit[1].lower()
    realised, expected = evaluation.risk, evaluation.expected_risk
    priced = ~np.isnan(context.outcome.loss)
    unpriced = context.rows_in(~priced)
    if np.isnan(realised.value):
        section.opening.append("Its cost is unknown, because it decided none of the rows.")
        section.concerns.append(
            Concern("alarm", "undecided", "Every row was set aside or ruled out, so nothing could be judged.")
        )
        return section

    rows = counted(context.rows_in(priced), context.unit) + (" that it decided" if unpriced else "")
    if context.per is None and (n_subjects := context.subjects_in(priced)) is not None:
        rows += f", from {counted(n_subjects, 'subject')} counted once each"
    figure = write(realised.value) + bracketed(realised, write)
    result = f"its error rate was {figure}" if context.counts_errors else f"the loss per {context.unit} was {figure}"
    section.opening.append(f"On the {rows}, {result}; the model expected {write(expected.value)}.")
    section.headlines += [
        Headline(f"Realised {unit}", with_interval(realised, write)),
        Headline("Expected by the model", with_interval(expected, write)),
    ]
    _compare_with_expected(context, section, write)

    lines = [("This policy, realised", realised), ("This policy, expected", expected)]
    baselines = _baselines(context)
    for action, (estimate, _) in baselines.items():
        lines.append((f"Always {name(context.outcome.actions[action])}", estimate))
    if allowed := [action for action in baselines if action not in _limited(context)]:
        _compare_with_baseline(context, section, allowed[0], *baselines[allowed[0]])
    over = [False, False, *(action in _limited(context) for action in baselines)]
    table: list[list[str | Cell]] = [
        [Cell(title, "over its limit" if beyond else ""), write(estimate.value), span(estimate, write)]
        for (title, estimate), beyond in zip(lines, over, strict=True)
    ]
    note = cut_short(len(baselines), int((~np.isnan(context.outcome.table[0, :, 0])).sum()), "actions", "cheapest")
    if unpriced:
        why = "with no action or no stated cost" if context.outcome.sets is None else "without a single label"
        note += f"Every line leaves out the {counted(unpriced)} {why}."
        section.opening.append(f"That leaves out {counted(unpriced)} {why}.")
    named = [(short(title), estimate) for title, estimate in lines]
    chart = interval_chart(named, unit, stressed=2, mark=realised.value, percent=context.counts_errors)
    legend = "Realised uses the true labels; expected uses only the model's probabilities."
    section.blocks.append(
        Table("Realised, expected and baselines", ["", unit.capitalize(), "90% interval"], table, note)
    )
    section.blocks.append(Picture("The same, side by side", chart, legend))
    return section


def _difference(context: ReportContext, gaps: np.ndarray, prob: float) -> Estimate:
    """The mean of a paired difference in loss."""
    reach = float(np.nanmax(np.abs(gaps)))
    return context.outcome.sample.mean(gaps, -reach, reach, prob)


def _compare_with_expected(context: ReportContext, section: Section, write: Callable[[float], str]) -> None:
    outcome, realised, expected = context.outcome, context.evaluation.risk.value, context.evaluation.expected_risk.value
    excess = _difference(context, outcome.loss - outcome.expected_loss, _SURE)
    if excess.lower > 0 and excess.value > _LARGE * abs(expected):
        text = (
            f"The model is too hopeful: it expected {write(expected)} where the rows gave {write(realised)}, "
            "which is more than chance explains. Plan with the realised figure."
        )
        section.concerns.append(Concern("caution", "too hopeful", text))
    elif excess.lower <= 0 <= excess.upper and context.worth >= ENOUGH_ROWS:
        section.passed.append("the realised loss is within chance of what the model expected")


def _baselines(context: ReportContext) -> dict[int, tuple[Estimate, np.ndarray]]:
    """The cheapest fixed actions, each with its mean loss and its losses, on the rows that the policy's risk covers."""
    outcome = context.outcome
    priced = ~np.isnan(outcome.loss)
    weight = outcome.weight * priced
    if len(outcome.table) == 1:
        means = outcome.table[0] @ np.bincount(outcome.y, weight, len(outcome.labels))
    else:
        means = weight @ outcome.table[np.arange(len(outcome)), :, outcome.y]
    baselines = {}
    for action in np.argsort(means, kind="stable")[: min(_MOST_BASELINES, (~np.isnan(means)).sum())]:
        table = outcome.table[:, action]
        losses = np.where(priced, np.take_along_axis(table, outcome.y[:, None], axis=1)[:, 0], np.nan)
        typical = np.average(table, axis=0, weights=outcome.count if len(table) > 1 else None)
        best, worst = (typical.min(), typical.max()) if outcome.class_prior is None else (typical, typical)
        baselines[int(action)] = (outcome.sample.mean(losses, best, worst, PROB), losses)
    return baselines


def _probabilities_inform(context: ReportContext) -> bool:
    """Whether they surely go with the labels, and have a lower log loss than the label shares alone."""
    outcome = context.outcome.take(context.outcome.possible & (context.outcome.weight > 0))
    shares = np.bincount(outcome.y, outcome.weight, len(outcome.labels))
    happened = outcome.y[:, None] == np.arange(len(shares))
    products = ((outcome.proba - outcome.weight @ outcome.proba) * (happened - shares)).sum(axis=1)
    better = outcome.weight @ outcome.log_loss < special.entr(shares).sum()
    return bool(better and mean_in_errors(outcome, products) > special.ndtri((1 + PROB) / 2))


def _limited(context: ReportContext) -> list[int]:
    limits = context.policy.share_limits
    return list(positions_of([action for action, share in limits.items() if share < 1], context.outcome.actions))


def _compare_with_baseline(
    context: ReportContext, section: Section, action: int, baseline: Estimate, losses: np.ndarray
) -> None:
    write, _ = context.loss_unit
    always = f"choosing {name(context.outcome.actions[action])}"
    saving = _difference(context, losses - context.outcome.loss, PROB)
    sentence = f"Always {always}, the best single action, would give {write(baseline.value)}"
    if not context.counts_errors and saving.value > 0:
        sentence += f", an estimated {write(saving.value)} more per {context.unit}{bracketed(saving, write)}"
    section.opening.append(f"{sentence}.")
    section.headlines.append(
        Headline(f"Always {short(context.outcome.actions[action])}", with_interval(baseline, write))
    )
    if not context.policy.minimises_risk:
        return
    if saving.upper < 0:
        section.concerns.append(Concern("alarm", "no gain", f"The policy does worse than always {always}."))
    elif saving.lower <= 0 and _probabilities_inform(context):
        # As with a rare label, where a sound model seldom departs from the usual action, or with few subjects.
        section.opening.append("These rows do not show that the policy beats that, though its probabilities do inform.")
    elif saving.lower <= 0:
        section.concerns.append(
            Concern("caution", "no gain", f"These rows do not show that the policy beats always {always}.")
        )
    else:
        section.passed.append("the policy beats the best single action")
