"""Whether a Neyman–Pearson or minimax rule kept its promise."""

import numpy as np
from scipy import special

from ... import plot
from ...decisions import Minimax, NeymanPearson
from ...results import Estimate
from ...wording import amount, bracketed, counted, name, percent, span, stated
from ..blocks import Cell, Concern, Headline, Paragraph, Picture, Section, Table, Tone, with_interval
from ..charts import svg_of
from ..context import PROB, ReportContext

_TONES: dict[str, Tone] = {"met": "good", "unproven": "caution", "violated": "alarm"}


def promise(context: ReportContext) -> Section:
    rule = context.rule._inner
    if isinstance(rule, NeymanPearson):
        return _bounded_miss_rate(context, rule)
    return _worst_label(context, rule) if isinstance(rule, Minimax) else Section("The promise")


def exact_rate(happened: np.ndarray) -> Estimate:
    """A share with its Clopper–Pearson interval."""
    if not len(happened):
        return Estimate(np.nan, np.nan, np.nan)
    hits, others = int(happened.sum()), int((~happened).sum())
    lower = special.betaincinv(hits, others + 1, (1 - PROB) / 2) if hits else 0.0
    upper = special.betaincinv(hits + 1, others, (1 + PROB) / 2) if others else 1.0
    return Estimate(hits / len(happened), float(lower), float(upper))


def verdict_on(miss_rate: Estimate, alpha: float) -> str:
    return "met" if miss_rate.upper <= alpha else "violated" if miss_rate.lower > alpha else "unproven"


def _bounded_miss_rate(context: ReportContext, rule: NeymanPearson) -> Section:
    outcome, section = context.outcome, Section("The promise")
    null = rule._null_position(outcome.labels)
    protected, other, alpha = name(outcome.labels[null]), name(outcome.labels[1 - null]), stated(rule.alpha)
    called_other = outcome.assigned == 1 - null
    missed, found = called_other[outcome.y == null], called_other[outcome.y != null]
    rate, power = exact_rate(missed), exact_rate(found)
    verdict = verdict_on(rate, rule.alpha)
    if verdict == "met" and any(overlap.reused for overlap in context.overlaps):
        verdict, why = "unproven", "These rows were not held out, so they cannot confirm it."
    elif verdict == "unproven":
        why = f"The interval holds {alpha}, so more rows of {protected} are needed to tell." if len(missed) else ""
    else:
        why = f"The whole interval lies {'within' if verdict == 'met' else 'above'} that bound."
    if verdict == "violated" and (outcome.calibration or rule._calibrated().source) == "model":
        why += " The threshold came from the model; calibrate it on held-out rows instead."
    seen = f"there are no rows of {protected} to check it on"
    if len(missed):
        seen = (
            f"it missed {percent(rate.value)} of {protected} ({missed.sum():,} of {counted(len(missed))}; "
            f"90% interval {span(rate, percent)})"
        )
    finding = f"The promise to miss at most {alpha} of {protected} is {verdict}: {seen}. {why}".strip()
    if verdict == "met":
        section.passed.append(f"the promise is met, since {seen}")
    else:
        section.concerns.append(Concern("alarm" if verdict == "violated" else "caution", finding))
    section.opening.append(f"{seen[0].upper()}{seen[1:]}, against the {alpha} promised.")
    tone = _TONES[verdict]
    section.headlines.append(
        Headline(f"{protected} missed", Cell(percent(rate.value), f"promised {alpha}: {verdict}", tone))
    )

    def at_calibration(figure: str) -> str:
        return percent(float(np.mean([getattr(fold.rule._inner, figure) for fold in context.folds])))

    rows: list[list[str | Cell]] = [
        [Cell(f"{protected} missed", "type I error"), at_calibration("type1"), with_interval(rate, percent, tone)],
        [Cell(f"{other} found", "power"), at_calibration("power"), with_interval(power, percent)],
    ]
    note = (
        "The intervals are exact binomial ones. The promise is met if the whole interval is within the bound, "
        "violated if the whole is above it, and otherwise unproven."
    )
    if set_aside := int((outcome.assigned[outcome.y == null] < 0).sum()):
        note += f" {counted(set_aside)} of {protected} got no label, which does not count as a miss."
    guarantee = context.folds[0].rule._inner.guarantee  # type: ignore[attr-defined]
    lead = "The first fold's rule" if context.cross_validated else "The rule"
    section.blocks += [
        Paragraph(f"{lead} says that it {guarantee[0].lower()}{guarantee[1:]}"),
        Paragraph(finding, tone),
        Table("Misses and finds", ["", "At calibration", "On the judged rows"], rows, note),
    ]
    if len(missed) and len(found):
        section.blocks.append(
            Picture("What other thresholds would give", svg_of(lambda ax: plot.roc(context.evaluation, ax=ax)))
        )
    return section


def _worst_label(context: ReportContext, rule: Minimax) -> Section:
    section, write = Section("The promise"), percent if context.counts_errors else amount
    risks = context.evaluation.label_risk
    if np.isnan(risks.value.values).all():
        return section
    worst = int(np.nanargmax(risks.value.values))
    label, risk = name(context.fit.labels[worst]), context.label_risk(worst)
    promised = float(np.mean([fold.rule._inner.max_risk for fold in context.folds]))  # type: ignore[attr-defined]
    finding = (
        f"Calibration put the worst label's risk at {write(promised)}. On the judged rows the worst was {label}, "
        f"at {write(risk.value)}{bracketed(risk, write)}."
    )
    broken = risk.lower > promised
    section.concerns += [Concern("caution", finding)] if broken else []
    section.headlines.append(
        Headline(f"Worst label: {label}", with_interval(risk, write, "caution" if broken else None))
    )
    section.blocks.append(Paragraph(finding, "caution" if broken else None))
    section.blocks += [] if context.cross_validated else [Paragraph(" ".join(rule._findings()))]
    return section
