"""What the policy costs, beside what the model expected and what doing without it would cost."""

from collections.abc import Callable

import numpy as np
from scipy import special

from ...data import positions_of
from ...evaluation import PolicyChange, RangeEvaluation, ends_of, outcome_of
from ...results import Estimate, bracketed
from ...wording import counted, cut_short, name, percent, short
from ..blocks import Cell, Concern, Headline, Picture, Section, Table, in_range, with_interval
from ..chance import LARGE_IN_LOSS, mean_in_errors
from ..charts import interval_chart
from ..context import ENOUGH_ROWS, PROB, ReportContext
from .totals import MeanLoss, extremes_by_stratum, figures, headings, in_a_period

#: The single actions that are listed beside the policy.
_MOST_BASELINES = 6
#: A gap must be this sure before it becomes a concern.
_SURE = 0.998


def costs(context: ReportContext) -> Section:
    evaluation, section = context.evaluation, Section("What it costs")
    write, unit = context.loss_unit[0], context.loss_unit[1].lower()
    realised, expected = evaluation.risk, evaluation.expected_risk
    priced = ~np.isnan(context.outcome.loss)
    unpriced = context.rows_in(~priced)
    if (mislabelling := context.outcome.mislabelling) is not None:
        wrong = short(mislabelling.in_words(context.outcome.labels), 300)
        section.opening.append(
            f"All figures are estimates for the true labels, given that {wrong} are recorded as another."
        )
    if context.ranges is not None and not np.isnan(context.ranges.risk.lower):
        return _costs_in_range(context, context.ranges, section)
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
    lead, title = f"On the {rows}", f"Realised {unit}"
    if (how := _reweighting(context)) is not None:
        lead, title = f"{lead}, {how}", f"{unit.capitalize()}, reweighted"
    section.opening.append(f"{lead}, {result}; the model expected {write(expected.value)}.")
    own = MeanLoss(realised, context.outcome, context.outcome.loss)
    section.opening += in_a_period(context, "that", own)
    section.headlines.append(Headline(title, with_interval(realised, write)))
    lines = [(f"This policy, {'realised' if how is None else 'reweighted'}", own)]
    lines += _beside(context, section)
    lines.append(("This policy, expected", MeanLoss(expected, context.outcome, context.outcome.expected_loss)))
    section.headlines.append(Headline("Expected by the model", with_interval(expected, write)))
    _compare_with_expected(context, section, write)

    n_own = len(lines)
    baselines = _baselines(context)
    lines += [(f"Always {name(context.outcome.actions[action])}", loss) for action, loss in baselines.items()]
    if allowed := [action for action in baselines if action not in _limited(context)]:
        _compare_with_baseline(context, section, allowed[0], baselines[allowed[0]])
    over = [*[False] * n_own, *(action in _limited(context) for action in baselines)]
    table: list[list[str | Cell]] = [
        [Cell(title, "over its limit" if beyond else ""), *figures(context, loss)]
        for (title, loss), beyond in zip(lines, over, strict=True)
    ]
    note = cut_short(len(baselines), int((~np.isnan(context.outcome.table[0, :, 0])).sum()), "actions", "cheapest")
    if unpriced:
        why = "with no action or no stated cost" if context.outcome.sets is None else "without a single label"
        note += f"Every line leaves out the {counted(unpriced)} {why}."
        section.opening.append(f"That leaves out {counted(unpriced)} {why}.")
    named = [(short(title), loss.estimate) for title, loss in lines]
    chart = interval_chart(named, unit, stressed=n_own, mark=realised.value, percent=context.counts_errors)
    legend = "Realised uses the true labels; expected uses only the model's probabilities."
    section.blocks.append(Table("Realised, expected and baselines", headings(context), table, note))
    section.blocks.append(Picture("The same, side by side", chart, legend))
    return section


def _reweighting(context: ReportContext) -> str | None:
    """How the figures that lead the page are reweighted, if they are."""
    ways = {
        "weighted by their chances of being labelled": context.outcome.stands_for,
        "reweighted to the class prior": context.outcome.class_prior,
    }
    return " and ".join(way for way, weights in ways.items() if weights is not None) or None


def _beside(context: ReportContext, section: Section) -> list[tuple[str, MeanLoss]]:
    """The counted figure beside a reweighted one, or else the figure under a fixed class prior beside the counted."""
    write = context.loss_unit[0]
    if _reweighting(context) is not None:
        title, evaluation = "Counted as they are", context.evaluation.counted
        figure = evaluation.risk
        section.opening.append(f"Counted as they are, those {context.unit}s gave {write(figure.value)}.")
    elif context.record.shares.fixed and context.under_class_prior is not None:
        prior, sizes = context.record.shares.mean, context.outcome.label_sizes
        title, evaluation, at = "Reweighted to the class prior", context.under_class_prior, int(prior.argmin())
        figure = evaluation.risk
        section.opening.append(
            f"Reweighted to the class prior, in which {name(context.fit.labels[at])} has {percent(prior[at])} against "
            f"{percent(sizes[at] / sizes.sum())} here, it would be {write(figure.value)}{bracketed(figure, write)}."
        )
    else:
        return []
    section.headlines.append(Headline(title, with_interval(figure, write)))
    return [(title, MeanLoss(figure, outcome_of(evaluation), outcome_of(evaluation).loss))]


def _costs_in_range(context: ReportContext, ranges: RangeEvaluation, section: Section) -> Section:
    """Where labels are unseen, the policy beats a single action only if it does so whatever they are."""
    assert context.partly is not None
    (write, unit), rows = context.loss_unit, context.partly.rows
    ends, labelled = ends_of(ranges, "risk"), context.evaluation.counted.risk
    every = f"all {counted(round(rows.seen.sum()), context.unit)}"
    if unpriced := round(rows.seen @ np.isnan(rows.loss)):
        every = f"the {counted(round(rows.seen.sum()) - unpriced, context.unit)} that have a stated cost"
    figure = in_range(*ends, write)
    section.opening.append(
        f"On {every}, the labels allow {'an' if context.counts_errors else 'a'} {unit.lower()} of {figure.text}."
    )
    extremes = zip(ends, context.partly.extremes(lambda outcome: outcome.loss), strict=True)
    section.opening += in_a_period(context, "that", *(MeanLoss(end, own, own.loss) for end, own in extremes))
    section.opening.append(
        f"The {context.n_rows:,} labelled ones gave {write(labelled.value)}, but they are not typical."
    )
    section.headlines.append(Headline(f"{unit}, as far as the labels show", figure))
    if not np.isnan(labelled.value):
        _compare_with_expected(context, section, write)
    lines = [
        ("This policy", figure),
        ("As the model expects", with_interval(ranges.expected_risk, write)),
        ("In the labelled rows alone", with_interval(labelled, write)),
    ]
    free = [at for at in _baselines(context) if at not in _limited(context)]
    changes = {at: PolicyChange.from_always(at, context.partly) for at in free}
    gaps = {at: [own.difference(PROB) for own in change.extremes] for at, change in changes.items()}
    lines += [(f"Less always {name(rows.actions[at])}", in_range(gap[0], gap[1], write)) for at, gap in gaps.items()]
    if context.policy.minimises_risk and (better := [at for at, gap in gaps.items() if gap[0].lower > 0]):
        always = name(rows.actions[better[0]])
        text = f"The policy does worse than always choosing {always}, whatever the unseen labels are."
        section.concerns.append(Concern("alarm", "no gain", text))
    table = [[title, cell.text, cell.detail] for title, cell in lines]
    note = "A range runs from the best that the unseen labels could be to the worst. A difference below 0 is a saving."
    section.blocks.append(Table("What the labels allow", ["", unit, "90% interval"], table, note))
    return section


def _difference(context: ReportContext, gaps: np.ndarray, prob: float) -> Estimate:
    """The mean of a paired difference in loss."""
    reach = extremes_by_stratum(context.outcome, np.abs(gaps))[1]
    return context.outcome.sample.mean(gaps, -reach, reach, prob)


def _compare_with_expected(context: ReportContext, section: Section, write: Callable[[float], str]) -> None:
    outcome, realised, expected = context.outcome, context.evaluation.risk.value, context.evaluation.expected_risk.value
    excess = _difference(context, outcome.loss - outcome.expected_loss, _SURE)
    if excess.lower > 0 and excess.value > LARGE_IN_LOSS * abs(expected):
        text = (
            f"The model is too hopeful: it expected {write(expected)} where the rows gave {write(realised)}, "
            "which is more than chance explains. Plan with the realised figure."
        )
        section.concerns.append(Concern("caution", "too hopeful", text))
    elif excess.lower <= 0 <= excess.upper and context.worth >= ENOUGH_ROWS:
        among = "" if context.ranges is None else "among the labelled rows, "
        section.passed.append(f"{among}the realised loss is within chance of what the model expected")


def _baselines(context: ReportContext) -> dict[int, MeanLoss]:
    """The cheapest fixed actions, on the rows that the policy's risk covers."""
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
        baselines[int(action)] = MeanLoss(outcome.sample.mean(losses, best, worst, PROB), outcome, losses)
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
    limited = [action for action, share in limits.items() if share < 1]
    return list(positions_of([*limited, *(own.action for own in context.policy.budgets)], context.outcome.actions))


def _compare_with_baseline(context: ReportContext, section: Section, action: int, fixed: MeanLoss) -> None:
    write, baseline = context.loss_unit[0], fixed.estimate
    always = f"choosing {name(context.outcome.actions[action])}"
    saving = _difference(context, fixed.losses - context.outcome.loss, PROB)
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
