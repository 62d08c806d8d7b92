"""Whether to trust a policy: what the sections' checks found, with each fault named once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from ..data import Doubt, UnknownLevels, UnlabelledRows
from ..decisions import Tone
from ..evaluation import LabelsWithoutRows
from ..fitting import Corrected, SamplingProblems, UnlabelledUsed
from ..notices import Notice, noting
from ..prediction import KnownSubjects
from ..wording import counted, short
from .blocks import Concern, Section
from .context import ReportContext
from .sections.costs import costs
from .sections.current_policy import current_policy
from .sections.evidence import influence, least_certain
from .sections.groups import groups
from .sections.model import model
from .sections.over_time import over_time
from .sections.policy import premises, promise
from .sections.predictive import predictive
from .sections.predictive_values import predictive_values
from .sections.probabilities import probabilities
from .sections.provenance import provenance
from .sections.rates import actions
from .sections.selected_labels import selected_labels
from .sections.sensitivity import sensitivity
from .sections.tables import tables
from .sections.unusual import unusual

type SectionMaker = Callable[[ReportContext], Section]

#: These sections describe, and check nothing.
_WITHOUT_CHECKS = (predictive_values, sensitivity, influence)
#: Causes are listed before their symptoms, which keep the order of the page.
_CAUSES = (
    "selected labels",
    "promise",
    "subjects",
    "known subjects",
    "copies",
    "counter",
    "sentinel",
    "leak",
    "prevalence",
    "group",
)
#: A section speaks of each of these in its own words.
_TOLD_ELSEWHERE = (Corrected, SamplingProblems, Doubt, KnownSubjects, UnlabelledRows, UnlabelledUsed, LabelsWithoutRows)
#: The findings that show the probabilities to be off.
_HARM = ("too hopeful", "calibration", "group", "no gain")
_TONES = ("alarm", "caution", "statement")
_MOST_WARNINGS = 8


@dataclass(frozen=True)
class Verdict:
    #: Alarms first.
    concerns: tuple[Concern, ...]
    #: The checks that ran on enough rows and found nothing wrong, each as a clause.
    passed: tuple[str, ...]
    #: What was found, but has been allowed for or does no harm.
    statements: tuple[Concern, ...] = ()

    @classmethod
    def of(cls, context: ReportContext, sections: Sequence[Section]) -> Self:
        found = [*(concern for section in sections for concern in section.concerns), *_warnings(context)]
        if not any(concern.fault in _HARM for concern in found):
            found = [replace(concern, tone="statement") if concern.if_harmful else concern for concern in found]
        found.sort(key=lambda concern: (_TONES.index(concern.tone), _rank(concern.fault)))
        firsts: dict[tuple[str, tuple[str, ...]], Concern] = {}
        for concern in found:
            firsts.setdefault((concern.fault, concern.about), concern)
        concerns = tuple(concern for concern in firsts.values() if concern.tone != "statement")
        passed = tuple(clause for section in sections for clause in section.passed)
        return cls(concerns, passed, tuple(firsts.values())[len(concerns) :])

    @property
    def tone(self) -> Tone:
        return "good" if not self.concerns else "alarm" if self.concerns[0].tone == "alarm" else "caution"


def section_makers(by: Sequence[str]) -> list[SectionMaker]:
    """In the order of the page. `by` are the columns to give rates by."""
    return [
        selected_labels,
        promise,
        premises,
        costs,
        _of_labelled_rows(over_time),
        current_policy,
        actions,
        predictive_values,
        *(partial(groups, column=name) for name in by),
        _of_labelled_rows(probabilities),
        _of_single_rows(tables),
        model,
        _of_labelled_rows(_of_single_rows(predictive)),
        _of_labelled_rows(_of_single_rows(unusual)),
        sensitivity,
        influence,
        least_certain,
        provenance,
    ]


def _of_single_rows(make: SectionMaker) -> SectionMaker:
    return lambda context: make(context.single_rows)


def _of_labelled_rows(make: SectionMaker) -> SectionMaker:
    """Where labels are unseen, the section says that it speaks only for the others."""

    def made(context: ReportContext) -> Section:
        section = make(context)
        if context.ranges is None:
            return section
        passed = [f"among the labelled rows, {clause.removeprefix('over all rows, ')}" for clause in section.passed]
        return replace(section, title=f"{section.title}, in the labelled rows", passed=passed)

    return made


def verdict_on(context: ReportContext, by: Sequence[str] = ()) -> Verdict:
    """The verdict that the page would open with, without drawing anything."""
    with noting(hold=Notice):
        return Verdict.of(context, [make(context) for make in section_makers(by) if make not in _WITHOUT_CHECKS])


def _rank(fault: str) -> int:
    return _CAUSES.index(fault) if fault in _CAUSES else len(_CAUSES)


def _warnings(context: ReportContext) -> list[Concern]:
    warned = [notice for notice in dict.fromkeys(context.notices) if not isinstance(notice, _TOLD_ELSEWHERE)]
    warned.sort(key=lambda notice: isinstance(notice, UnknownLevels))
    lead = "While cross-validating: " if context.cross_validated else ""
    # The realised figures include what it costs to take a new level for a missing cell.
    concerns = [
        Concern("caution", "warning", lead + short(notice, 600), (str(at),), isinstance(notice, UnknownLevels))
        for at, notice in enumerate(warned)
    ]
    if rest := concerns[_MOST_WARNINGS:]:
        concerns[_MOST_WARNINGS:] = [replace(rest[0], text=f"There were {counted(len(rest), 'more warning')}.")]
    return concerns
