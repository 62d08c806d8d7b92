"""`monitoring_report`: what monitoring found, as a page in the style of the report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import plot
from ..decisions import Tone
from ..evaluation.monitoring import (
    Monitoring,
    MonitoringRecord,
    PeriodFinding,
    attention_in_words,
    monitoring_record,
    signed_cost,
)
from ..notices import CalibrationWarning, first_of_each_topic
from ..results import Estimate
from ..storage import PathLike, replacing
from ..wording import UNKNOWN, amount, capitalised, counted, cut_short, name, percent, short, stated
from .blocks import MOST_LISTED, Cell, Concern, Facts, Headline, Paragraph, Picture, Section, Table, with_interval
from .charts import HALF_PAGE, drawing
from .report import page_template

#: The latest periods that a table lists, and the latest that need attention which the top of the page explains.
_MOST_PERIODS = 36
_MOST_EXPLAINED = 3
#: The labels or actions that fit across a table.
_MOST_COLUMNS = 5
_MOST_WARNINGS = 8
#: A picture of more periods takes the page's whole width, which is in inches.
_MOST_BESIDE_A_TABLE = 8
_WHOLE_WIDTH = 9.0
_FINDINGS = (
    (
        "Stable",
        "No change was found. Where nothing has changed, at most one year in ten has a period that needs attention.",
    ),
    ("Class prior", "The labels are more or less common than the policy assumes, but each looks as it did."),
    ("Features", "No change in how common the labels are explains the rows, and the change is priced."),
    ("Outcomes", "The labels show that the probabilities, or the rule's promise, no longer hold."),
)


def monitoring_report(result: Monitoring, path: PathLike, *, title: str | None = None) -> Path:
    """Write what `monitor` found as one self-contained HTML file.

    The page opens with the periods that need attention and what to do about them. The class prior, the risk, the
    columns that have changed and the actions follow, period by period.

    Parameters
    ----------
    result : Monitoring
    path : str or Path
        An interrupted write leaves an older file there whole.
    title : str, optional

    Returns
    -------
    Path
        Where the page is.

    Raises
    ------
    InputError
        If the path cannot be written.
    """
    record = monitoring_record(result)
    with replacing(path) as scratch:
        page = page_template("monitoring.html").render(
            title=f"Monitoring: {name(record.target)}" if title is None else title,
            summary=_summary(result, record),
            sections=[make(result, record) for make in (_periods, _class_prior, _risk, _columns, _actions)],
        )
        scratch.write_text(page.lstrip(), encoding="utf-8", errors="replace")
    return Path(path).expanduser()


def _tone(own: PeriodFinding) -> Tone:
    return "good" if own.advice == "nothing" else "alarm" if own.finding in ("features", "outcomes") else "caution"


def _loss_unit(record: MonitoringRecord) -> tuple[Callable[[float], str], str]:
    return (percent, "error rate") if record.counts_errors else (amount, "loss per row")


def _latest(record: MonitoringRecord) -> tuple[list[tuple[str, PeriodFinding]], str]:
    """The periods that a table lists, by name, and a note if some are left out."""
    listed = list(zip(map(name, record.periods), record.findings, strict=True))[-_MOST_PERIODS:]
    return listed, cut_short(len(listed), len(record.periods), "periods", "latest")


def _summary(result: Monitoring, record: MonitoringRecord) -> dict[str, Any]:
    named = list(zip(map(name, record.periods), record.findings, strict=True))
    urgent = [(period, own) for period, own in named if own.advice != "nothing"][::-1]
    lead = "{}: " if len(named) > 1 else ""
    concerns = [Concern("caution", "period", lead.format(at) + own.explanation) for at, own in urgent[:_MOST_EXPLAINED]]
    notices = first_of_each_topic(result.notices)[:_MOST_WARNINGS]
    tones = {_tone(own) for _, own in urgent}
    tones |= {"caution" for notice in notices if notice.category is CalibrationWarning}
    (period, last), (write, unit) = named[-1], _loss_unit(record)
    headlines = [
        Headline(
            "Finding" if len(named) == 1 else f"Latest period: {period}",
            Cell(capitalised(last.finding), "", _tone(last)),
        ),
        Headline("What to do", Cell(capitalised(last.advice))),
    ]
    risks = {f"Expected {unit}": last.expected_risk, f"Real {unit}": last.risk}
    headlines += [
        Headline(what, with_interval(risk, write)) for what, risk in risks.items() if not np.isnan(risk.value)
    ]
    n_rows = round(sum(own.n_rows for own in record.findings))
    return {
        "byline": ("" if record.policy_id is None else f"Policy {record.policy_id} · ")
        + f"{counted(n_rows)} in {counted(len(named), 'period')} · {record.policy.title} rule · "
        f"compared with {record.reference_rows:,.0f} reference rows",
        "policy": short(record.policy.sentence, 600),
        "tone": next((tone for tone in ("alarm", "caution") if tone in tones), "good"),
        "verdict": attention_in_words(record),
        "concerns": concerns,
        "warnings": [short(notice.message(), 600) for notice in notices],
        "passed": [],
        "headlines": headlines,
        "conventions": "Figures in small type, and bars, are 90% intervals."
        + (" Each subject counts once." if record.counts_subjects else ""),
    }


def _picture(result: Monitoring, show: str, caption: str, height: float = HALF_PAGE[1]) -> list[Picture]:
    """One period has no course to show."""
    wide = len(result) > _MOST_BESIDE_A_TABLE
    size = (_WHOLE_WIDTH if wide else HALF_PAGE[0], height)
    chart = drawing(lambda ax: plot.monitoring(result, show=show, ax=ax), size)
    return [Picture(caption, chart, wide=wide)] if len(result) > 1 else []


def _periods(result: Monitoring, record: MonitoringRecord) -> Section:
    listed, note = _latest(record)
    rows: list[list[str | Cell]] = [
        [period, Cell(capitalised(own.finding), counted(round(own.n_rows)), _tone(own)), own.explanation]
        for period, own in listed
    ]
    table = Table("What each period shows", ["Period", "Finding", "Why, and what to do"], rows, note, wordy=(2,))
    return Section("Findings", [table, Facts(_FINDINGS)])


def _class_prior(result: Monitoring, record: MonitoringRecord) -> Section:
    (listed, note), shown = _latest(record), np.sort(np.argsort(-record.baseline, kind="stable")[:_MOST_COLUMNS])
    stated = {"Policy": record.baseline} if record.follows_prior else {}
    rows: list[list[str | Cell]] = [
        [title, *map(percent, shares[shown])]
        for title, shares in (stated | {"Reference": record.reference_shares}).items()
    ]
    for period, own in listed:
        source = "counted" if own.n_labelled == own.n_rows else ""
        rows.append(
            [Cell(period, source), *(with_interval(Estimate(*own.class_prior[:, at]), percent) for at in shown)]
        )
    note += cut_short(len(shown), len(record.labels), "labels", "commonest")
    note += "Until all of a period's labels are in, its shares are estimated, unless changed columns hide them."
    table = Table(
        f"Share of each {name(record.target)}", ["Period", *(name(record.labels[at]) for at in shown)], rows, note
    )
    return Section("Class prior", [*_picture(result, "class_prior", "How common the labels are"), table])


def _risk(result: Monitoring, record: MonitoringRecord) -> Section:
    (listed, note), (write, unit) = _latest(record), _loss_unit(record)
    rows: list[list[str | Cell]] = [["Reference", UNKNOWN, with_interval(record.reference_risk, write)]]
    rows += [
        [
            Cell(period, f"{own.n_labelled:,.0f} labelled" if 0 < own.n_labelled < own.n_rows else ""),
            *(with_interval(risk, write) for risk in (own.expected_risk, own.risk)),
        ]
        for period, own in listed
    ]
    note += (
        "The expected figure needs no labels. It allows for the period's class prior, and is unknown after a costly "
        "change in the features. The real figure needs labels for some rows of every action."
    )
    table = Table(capitalised(unit), ["Period", "Expected", "Real"], rows, note)
    return Section("Risk", [*_picture(result, "risk", "What the policy costs"), table])


def _columns(result: Monitoring, record: MonitoringRecord) -> Section:
    section, watched = Section("Columns"), counted(len(record.features), "column")
    unit, allowed = _loss_unit(record)[1], signed_cost(record.allowed_cost, record.policy)

    def cost(rise: float) -> Cell:
        text = UNKNOWN if np.isnan(rise) else signed_cost(rise, record.policy)
        return Cell(text, "", "alarm" if rise > record.allowed_cost else None)

    # The latest period comes first, so that a long list loses the oldest changes and the cheapest.
    rows: list[list[str | Cell]] = [
        [name(period), name(column), f"It {words}.", percent(price.actions_changed), *map(cost, price[1:])]
        for period, own in list(zip(record.periods, record.findings, strict=True))[::-1]
        for column, (words, price) in own.changes.items()
    ]
    if not rows:
        section.blocks.append(Paragraph(f"Of the {watched}, none was found to have changed beyond the class prior."))
        return section
    height = 1.6 + 0.22 * max(min(len(record.features), MOST_LISTED), 3)
    section.blocks += _picture(result, "drifted", "Changes beyond the class prior", height=height)
    note = cut_short(min(len(rows), _MOST_PERIODS), len(rows), "changes", "latest")
    note += "What was expected is the reference's share, under the period's class prior if that is known. "
    note += (
        f"The last two columns give the change in the {unit}, if the population has moved and if the measurement has "
        f"broken. The tolerance is {allowed}, which is {stated(record.tolerance)} of the reference's."
    )
    header = ["Period", "Column", "The plainest change", "Actions changed", "If moved", "If broken"]
    section.blocks.append(Table("How they have changed", header, rows[:_MOST_PERIODS], note, wordy=(1, 2)))
    return section


def _actions(result: Monitoring, record: MonitoringRecord) -> Section:
    listed, note = _latest(record)
    shown = np.sort(np.argsort(-result.action_share.values.mean(axis=0), kind="stable")[:_MOST_COLUMNS])
    shares = [("Reference", record.reference_action_share), *((period, own.action_share) for period, own in listed)]
    rows = [[period, *map(percent, share[shown])] for period, share in shares]
    note += cut_short(len(shown), len(record.actions), "actions", "commonest")
    table = Table("Share of each action", ["Period", *(name(record.actions[at]) for at in shown)], rows, note)
    return Section("Actions", [*_picture(result, "action_share", "What the policy does"), table])
