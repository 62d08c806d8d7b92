"""The losses and the class prior that the policy rests on."""

import numpy as np

from ...decisions import NeymanPearson, Terms
from ...wording import cut_short, name, percent
from ..blocks import MOST_LISTED, Concern, Paragraph, Section, Table
from ..context import ReportContext

_MOST_COLUMNS = 10
#: A label's share of the judged rows is a concern this far from its prior, in standard errors and outright.
_SHIFT_ERRORS = 4
_SHIFT = 0.05


def premises(context: ReportContext) -> Section:
    section = Section("Losses and class prior")
    section.blocks += [_losses(context), _class_prior(context)]
    record, counts = context.fit._record, context.outcome.label_sizes
    prior, shares = record.shares.mean, counts / len(context)
    error = np.sqrt(prior * (1 - prior) * (1 / len(context) + 1 / max(record.n_rows, 1)))
    gap = np.abs(shares - prior)
    at = int(gap.argmax())
    if not record.shares.fixed and gap[at] > max(_SHIFT, _SHIFT_ERRORS * error[at]):
        text = (
            f"{name(context.fit.labels[at])} makes up {percent(shares[at])} of the judged rows, but its class prior is "
            f"{percent(prior[at])}. If these rows are typical, give the fit that class prior."
        )
        section.concerns.append(Concern("caution", text))
    return section


def _losses(context: ReportContext) -> Table | Paragraph:
    labels, rule = context.fit.labels, context.rule
    cost = getattr(rule, "cost", None)
    if getattr(rule._inner, "loss", None) is None:
        text = "No losses were stated, so a wrong label counts as 1 and a right one as 0."
        if isinstance(rule._inner, NeymanPearson):
            text += " The rule itself uses neither losses nor the class prior."
        return Paragraph(text + ("" if cost is None else f" Setting a row aside costs {cost:g}."))
    loss = rule._loss(labels)
    cells = [[_written(terms) for terms in action[:_MOST_COLUMNS]] for action in loss._terms_for(labels)[:MOST_LISTED]]
    rows = [[name(action), *row] for action, row in zip(loss.actions, cells, strict=False)]
    if cost is not None:
        rows.append([name(context.outcome.actions[-1]), *[_written({"constant": cost})] * len(cells[0])])
    note = cut_short(len(cells), len(loss.actions), "actions") + cut_short(len(cells[0]), len(labels), "labels")
    header = ["Action", *(f"if {name(label)}" for label in labels[:_MOST_COLUMNS])]
    return Table(f"Loss of each action, by the true {name(context.fit.target)}", header, rows, note)


def _written(terms: Terms) -> str:
    parts = [
        f"{value:,.10g}" + ("" if column == "constant" else f" × {name(column)}") for column, value in terms.items()
    ]
    return " + ".join(parts).replace("+ -", "− ")


def _class_prior(context: ReportContext) -> Table:
    record, counts = context.fit._record, context.outcome.label_sizes
    shown = np.sort(np.argsort(-record.shares.mean, kind="stable")[:MOST_LISTED])
    rows = [
        [
            name(context.fit.labels[at]),
            percent(record.shares.mean[at]),
            f"{counts[at]:,.0f} ({percent(counts[at] / len(context))})",
        ]
        for at in shown
    ]
    note = cut_short(len(shown), len(counts), "labels", "commonest") + (
        "The class prior was fixed, and rates and losses in this report are reweighted to it."
        if record.shares.fixed
        else f"The class prior was learned from the {record.n_rows:,} training rows." * bool(record.n_rows)
    )
    return Table("Class prior", [name(context.fit.target), "Class prior", "Judged rows"], rows, note)
