"""The findings of `Fit.check`, on the judged rows."""

import pandas as pd

from ...checking import Check, CheckFinding, worst_columns_of
from ...fitting import checked
from ...wording import counted, cut_short, joined, name, short
from ..blocks import Concern, Paragraph, Picture, Section, Table
from ..charts import replicate_chart
from ..context import ENOUGH_ROWS, ReportContext

#: The verdict gathers many checks, so this one may doubt few sound models. With few rows, slight faults pass too.
_ERROR_RATE = 0.002
#: In nats a row. A misfit that costs less leaves the probabilities all but as they are. On the tables that
#: `benchmarks.verdict` was tuned on, `Auto`'s misfits cost at most half of it, and planted heavy tails thrice or more.
_LEAST_COST = 0.01
_MOST_ROWS = 1000
_MOST_LISTED = 8


def predictive(context: ReportContext) -> Section:
    section = Section("Posterior predictive checks")
    if context.partly is not None:
        section.blocks.append(Paragraph("The labelled rows are not typical, so the density is not held to them."))
        return section
    judged = context.observations(_MOST_ROWS)
    check = checked(context.record, judged, pd.DataFrame(index=range(len(judged.rows))), _ERROR_RATE, context.seed)
    if not check.looked_for:
        return section
    _conclude(context, section, check)
    method = "compared these rows with the model's simulations of them"
    if "shapes" not in check.looked_for:
        method = "tried further terms in the model's log odds"
    summary = _summary(context, list(check.findings)) or "It found nothing beyond chance."
    sampled = context.sample_note(judged.rows.times_seen.sum())
    section.blocks.append(Paragraph(f"The check {method}, for {joined(check.looked_for)}. {summary} {sampled}".strip()))
    if shown := check.findings[:_MOST_LISTED]:
        note = (
            f"{cut_short(len(shown), len(check.findings), 'findings', 'costliest')}The cost is about how much of the "
            f"model's log loss, {check.log_loss:.3f}, a mend would save. fit.check() gives the code for each."
        )
        lines = [[str(finding), f"{finding.cost:.3f}"] for finding in shown]
        section.blocks.append(Table("What the model gets wrong", ["Finding", "Cost"], lines, note))
    for bins in worst_columns_of(check):
        chart = replicate_chart(short(bins.column, 50), bins.edges, bins.shares, bins.levels)
        section.blocks.append(Picture(f"{name(bins.column)}, within label {name(bins.label)}", chart))
    return section


def _conclude(context: ReportContext, section: Section, check: Check) -> None:
    # A sentinel or a counter is a misfit too, but the verdict names it for what it is.
    unexplained = [finding for finding in check.findings if context.faulty_features.isdisjoint(finding.columns)]
    if unexplained:
        in_tails = [finding for finding in unexplained if _in_tails(finding)]
        faults = " ".join(f"{finding.fault}." for finding in dict.fromkeys([unexplained[0], *in_tails[:1]]))
        cost = sum(finding.cost for finding in unexplained)
        slight = cost < _LEAST_COST and not context.rests_on_density
        harm = "The realised figures stand, but what comes from the model alone may be off."
        if cost >= _LEAST_COST:
            harm += f" Mending it could save up to {min(cost, check.log_loss):.2f} of the model's log loss."
        text = f"{_summary(context, unexplained)} {faults} {harm}"
        section.concerns.append(Concern("caution", "tails" if in_tails else "misfit", text, if_harmful=slight))
    elif context.worth >= ENOUGH_ROWS and not check.findings:
        if "shapes" not in check.looked_for:
            section.passed.append(f"the model misses no {' or '.join(check.looked_for)}")
        else:
            numeric = any(column.role == "feature" and not column.categorical for column in context.rows.layout.columns)
            section.passed.append("the model reproduces each feature" + ", also in its tails" * numeric)


def _in_tails(finding: CheckFinding) -> bool:
    """Too light, or too far out, as they are when a few training rows lay far out."""
    too_wide = finding.statistic == "standard deviation" and finding.observed < finding.expected
    return finding.statistic == "kurtosis" or too_wide


def _summary(context: ReportContext, findings: list[CheckFinding]) -> str:
    features = context.fit.features
    named = [name(one) for one in dict.fromkeys(c for finding in findings for c in finding.columns) if one in features]
    share = f"{len(named):,} of {counted(len(features), 'feature')}"
    return f"The model does not reproduce {joined(named, 4)} ({share})." if findings else ""
