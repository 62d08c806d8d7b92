"""Which rows have a label, if that was no accident, and what the labels can then show."""

import numpy as np

from ...data import positions_of
from ...decisions import PromiseCheck, Tone
from ...results import span
from ...wording import cut_short, joined, name, percent, stated
from ..blocks import MOST_LISTED, Concern, Paragraph, Section, Table
from ..context import ReportContext

_VERDICTS: tuple[tuple[str, Tone], ...] = (("met", "good"), ("unproven", "caution"), ("violated", "alarm"))


def selected_labels(context: ReportContext) -> Section:
    section = Section("Which rows have a label")
    if (partly := context.partly) is None:
        return section
    if partly.selection.chances_given:
        text = (
            "Each row's chance of being labelled is known, so a labelled row weighs one over its chance, and speaks "
            f"for the unlabelled ones like it. The labelled {context.unit}s are worth about {context.worth:,.0f} that "
            "were drawn with equal chances."
        )
        section.blocks.append(Paragraph(text))
    for notice in partly.selection.notices:
        text = (
            f"{notice.finding} The page gives the range that they allow, and takes nothing about them from the model."
        )
        section.concerns.append(Concern("caution", "selected labels", f"{text} {notice.remedy}"))
        section.blocks.append(Paragraph(text, "caution"))
    rows = partly.rows
    sizes, labelled = (
        np.bincount(rows.codes + 1, own, len(rows.actions) + 1)[1:] for own in (rows.seen, rows.seen * partly.labelled)
    )
    shown = sorted(at for at in np.argsort(-sizes, kind="stable")[:MOST_LISTED] if sizes[at])
    lines = [[name(rows.actions[at]), f"{labelled[at]:,.0f}", f"{sizes[at] - labelled[at]:,.0f}"] for at in shown]
    note = cut_short(len(shown), int((sizes > 0).sum()), "actions", "commonest")
    section.blocks.append(Table("This policy's actions", ["Action", "Labelled", "Unlabelled"], lines, note))
    return section


def promise_on_selected_labels(context: ReportContext, held_out: bool) -> PromiseCheck:
    """A promise is about all rows, so only a rate that allows for the unlabelled ones can confirm or break it."""
    assert context.partly is not None
    limits, labels = context.fold_policy.miss_limits, context.outcome.labels
    if not limits:
        finding = "The labels were selected, so the worst risk that calibration found is not confirmed here."
        return PromiseCheck(finding=finding, tone="caution", headline=("The worst risk", "unproven", ""))
    rates = []
    for at, limit in zip(positions_of(limits, labels), limits.values(), strict=True):
        rate = context.partly.miss_rate(int(at), 1 - (1 - context.evaluation.prob) / len(limits))
        badness = 2 if rate.lower > limit else 0 if rate.upper <= limit and held_out else 1
        rates.append((badness, name(labels[at]), limit, rate))
    badness, label, limit, rate = max(rates, key=lambda own: own[0])
    verdict, tone = _VERDICTS[badness]
    seen = joined([f"{span(rate, percent) or 'an unknown share'} of {label}" for _, label, _, rate in rates])
    return PromiseCheck(
        finding=f"The promise is {verdict}: allowing for the unlabelled rows and for chance, it missed {seen}.",
        tone=tone,
        headline=(f"{label} missed", span(rate, percent), f"promised {stated(limit)}: {verdict}"),
        opening=f"It missed {span(rate, percent)} of {label}, against the {stated(limit)} promised.",
        passed="" if badness else f"the promise is met, since it missed {seen}",
    )
