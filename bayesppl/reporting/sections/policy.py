"""What the policy promises, and the losses and the class prior that it rests on."""

from dataclasses import replace

import numpy as np

from ... import plot
from ...decisions import JudgedRows, Terms, factors_of, losses_for
from ...fitting import independent_training_rows
from ...wording import cut_short, name, percent, spelled
from ..blocks import MOST_LISTED, Cell, Concern, Headline, Paragraph, Picture, Section, Table, with_interval
from ..chance import LARGE_IN_LOSS, independent_labels, matters, sure_distance
from ..charts import drawing
from ..context import ENOUGH_ROWS, ReportContext
from .selected_labels import promise_on_selected_labels

#: The labels that fit across the loss table.
_MOST_COLUMNS = 10


def promise(context: ReportContext) -> Section:
    section, outcome = Section("The promise"), context.outcome
    if context.policy.check_promise is None:
        return section
    held_out = not (context.share_of_training_subjects or any(overlap.reused for overlap in context.overlaps))
    rows = JudgedRows(
        labels=outcome.labels,
        y=outcome.y,
        assigned=outcome.assigned,
        missed=outcome.missed,
        label_risks=[context.label_risk(at) for at in range(len(outcome.labels))],
        calibrations=context.calibrations,
        cross_validated=context.cross_validated,
        held_out=held_out,
        write_loss=context.loss_unit[0],
        design=outcome.design,
        true_rate=outcome.true_rate,
    )
    if (check := context.policy.check_promise(rows)) is None:
        return section
    if context.partly is not None:
        # The folds calibrated on the labelled rows alone, and so do not know that their guarantee is void.
        claim = "" if context.cross_validated else check.claim
        check = replace(promise_on_selected_labels(context, held_out), claim=claim)
    if check.tone == "caution" or check.tone == "alarm":
        section.concerns.append(Concern(check.tone, "promise", check.finding))
    section.passed += [check.passed] if check.passed else []
    section.opening += [check.opening] if check.opening else []
    section.headlines.append(Headline(check.headline[0], Cell(check.headline[1], check.headline[2], check.tone)))
    section.blocks += [Paragraph(check.claim)] if check.claim else []
    section.blocks.append(Paragraph(check.finding, check.tone))
    if check.rates:
        lines: list[list[str | Cell]] = [
            [Cell(title, term), percent(calibrated), with_interval(judged, percent, tone)]
            for title, term, calibrated, judged, tone in check.rates
        ]
        section.blocks.append(Table(check.caption, ["", "At calibration", "On the judged rows"], lines, check.note))
    if context.policy.roc_point and outcome.label_sizes.all() and context.ranges is None:
        chart = drawing(lambda ax: plot.roc(context.evaluation, ax=ax))
        section.blocks.append(Picture("What other thresholds would give", chart))
    return section


def premises(context: ReportContext) -> Section:
    section = Section("Losses and class prior")
    section.blocks += [_losses(context), _class_prior(context)]
    learned_here = context.cross_validated and not context.record.shares.fixed
    if (
        context.outcome.class_prior is None
        and context.ranges is None
        and not learned_here
        and context.record.reading.class_prior_by is None
    ):
        _check_prevalence(context, section)
    return section


def _check_prevalence(context: ReportContext, section: Section) -> None:
    """Compare the judged rows' label shares with the class prior, which is itself from a sample unless it is fixed."""
    record, counts = context.record, context.outcome.label_sizes
    prior, shares, n_judged = record.shares.mean, counts / counts.sum(), independent_labels(context.outcome)
    n_trained = np.inf if record.shares.fixed else independent_training_rows(record)
    # On the arcsine scale a share's variance is 1 / 4n, however rare the label.
    distance = 2 * np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(prior)))
    distance /= np.sqrt(1 / n_judged + 1 / max(n_trained, 1))
    sure = sure_distance(1 if len(prior) == 2 else len(prior))
    # A rare label that is costly to miss moves the loss long before it moves a share by a point.
    reweighted, risk = context.under_class_prior, context.evaluation.risk.value
    costly = reweighted is not None and abs(risk - reweighted.risk.value) > LARGE_IN_LOSS * abs(reweighted.risk.value)
    beyond_chance = np.flatnonzero(distance > sure)
    if shifted := [at for at in beyond_chance if costly or matters(prior[at], shares[at])]:
        at = min(shifted, key=lambda at: (-round(distance[at], 6), prior[at]))
        text = (
            f"The prevalence has shifted: {name(context.fit.labels[at])} makes up {percent(shares[at])} of the judged "
            f"{'rows' if context.n_subjects is None else 'subjects'}, but its class prior is {percent(prior[at])}. If "
            "these rows are typical, give the fit that class prior. If they were sampled by label, say so with "
            f"{spelled('sampled_by_label=True', '--sampled-by-label')}."
        )
        section.concerns.append(Concern("caution", "prevalence", text))
    elif min(n_judged, n_trained) >= ENOUGH_ROWS and not len(beyond_chance):
        section.passed.append("the labels' prevalence agrees with the class prior")


def _losses(context: ReportContext) -> Table | Paragraph:
    labels, cost = context.fit.labels, context.policy.aside_cost
    if context.policy.loss is None:
        text = "No losses were stated, so a wrong label counts as 1 and a right one as 0."
        if not (context.policy.uses_losses or context.policy.uses_class_prior):
            text += " The rule itself uses neither losses nor the class prior."
        return Paragraph(text + ("" if cost is None else f" Setting a row aside costs {cost:g}."))
    loss = losses_for(context.rule, labels)
    cells = [[_written(terms) for terms in action[:_MOST_COLUMNS]] for action in loss.terms()[:MOST_LISTED]]
    rows = [[name(action), *row] for action, row in zip(loss.actions, cells, strict=False)]
    if cost is not None:
        rows.append([name(context.outcome.actions[-1]), *[_written({"constant": cost})] * len(cells[0])])
    note = cut_short(len(cells), len(loss.actions), "actions") + cut_short(len(cells[0]), len(labels), "labels")
    note += "" if context.presentation.unit is None else f"In {name(context.presentation.unit)}."
    header = ["Action", *(f"if {name(label)}" for label in labels[:_MOST_COLUMNS])]
    return Table(f"Loss of each action, by the true {name(context.fit.target)}", header, rows, note)


def _written(terms: Terms) -> str:
    parts = [" × ".join([f"{value:,.10g}", *map(name, factors_of(term))]) for term, value in terms.items()]
    return " + ".join(parts).replace("+ -", "− ")


def _class_prior(context: ReportContext) -> Table:
    record, counts = context.record, context.outcome.as_counted().label_sizes
    shown = np.sort(np.argsort(-record.shares.mean, kind="stable")[:MOST_LISTED])
    judged = [f"{count:,.0f} ({percent(count / counts.sum())})" for count in counts]
    rows = [[name(context.fit.labels[at]), percent(record.shares.mean[at]), judged[at]] for at in shown]
    note = cut_short(len(shown), len(counts), "labels", "commonest")
    if record.shares.fixed:
        note += "The class prior was fixed."
    elif record.n_subjects is not None:
        note += f"The class prior was learned from the {record.n_subjects:,} training subjects."
    elif record.n_rows:
        whose = "" if record.share_counts is None or record.sums_out_labels else ", allowing for those that are alike"
        note += f"The class prior was learned from the {record.n_rows:,} training rows{whose}."
    if (by := record.reading.class_prior_by) is not None:
        note += f" Each value of {name(by)} has its own, which its rows are decided by."
    if context.outcome.class_prior is not None:
        note += " The judged rows were sampled by label, so rates and losses are reweighted to it."
    header = [
        name(context.fit.target),
        "Class prior",
        f"{'Judged' if context.partly is None else 'Labelled'} {'rows' if context.n_subjects is None else 'subjects'}",
    ]
    return Table("Class prior", header, rows, note)
