"""Whether to trust a policy: what the sections' checks found, with each fault named once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from ..data import Doubt, UnlabelledRows
from ..decisions import Tone
from ..fitting import Corrected, SamplingProblems
from ..notices import Notice, noting
from ..prediction import KnownSubjects
from ..wording import counted, short
from .blocks import Concern, Section
from .context import ReportContext
from .sections.costs import costs
from .sections.current_policy import current_policy
from .sections.evidence import influence, least_certain
from .sections.model import model
from .sections.over_time import over_time
from .sections.policy import premises, promise
from .sections.predictive import predictive
from .sections.predictive_values import predictive_values
from .sections.probabilities import probabilities
from .sections.provenance import provenance
from .sections.rates import actions, groups
from .sections.sensitivity import sensitivity
from .sections.tables import tables
from .sections.unusual import unusual

type SectionMaker = Callable[[ReportContext], Section]

#: These sections describe, and check nothing.
_WITHOUT_CHECKS = (predictive_values, sensitivity, influence)
#: Causes are listed before their symptoms, which keep the order of the page.
_CAUSES = ("promise", "subjects", "known subjects", "copies", "counter", "sentinel", "leak", "prevalence", "group")
#: A section speaks of each of these in its own words.
_TOLD_ELSEWHERE = (Corrected, SamplingProblems, Doubt, KnownSubjects, UnlabelledRows)
_MOST_WARNINGS = 8


@dataclass(frozen=True)
class Verdict:
    #: Alarms first.
    concerns: tuple[Concern, ...]
    #: The checks that ran on enough rows and found nothing wrong, each as a clause.
    passed: tuple[str, ...]

    @classmethod
    def of(cls, context: ReportContext, sections: Sequence[Section]) -> Self:
        found = [concern for section in sections for concern in section.concerns]
        found.sort(key=lambda concern: (concern.tone != "alarm", _rank(concern.fault)))
        firsts: dict[tuple[str, tuple[str, ...]], Concern] = {}
        for concern in found:
            firsts.setdefault((concern.fault, concern.about), concern)
        passed = tuple(clause for section in sections for clause in section.passed)
        return cls((*firsts.values(), *_warnings(context)), passed)

    @property
    def tone(self) -> Tone:
        return self.concerns[0].tone if self.concerns else "good"


def section_makers(by: Sequence[str]) -> list[SectionMaker]:
    """In the order of the page. `by` are the columns to give rates by."""
    return [
        promise,
        premises,
        costs,
        over_time,
        current_policy,
        actions,
        predictive_values,
        *(partial(groups, column=name) for name in by),
        probabilities,
        _of_single_rows(tables),
        model,
        _of_single_rows(predictive),
        _of_single_rows(unusual),
        sensitivity,
        influence,
        least_certain,
        provenance,
    ]


def _of_single_rows(make: SectionMaker) -> SectionMaker:
    return lambda context: make(context.single_rows)


def verdict_on(context: ReportContext, by: Sequence[str] = ()) -> Verdict:
    """The verdict that the page would open with, without drawing anything."""
    with noting(hold=Notice):
        return Verdict.of(context, [make(context) for make in section_makers(by) if make not in _WITHOUT_CHECKS])


def _rank(fault: str) -> int:
    return _CAUSES.index(fault) if fault in _CAUSES else len(_CAUSES)


def _warnings(context: ReportContext) -> list[Concern]:
    warned = [str(notice) for notice in dict.fromkeys(context.notices) if not isinstance(notice, _TOLD_ELSEWHERE)]
    lead = "While cross-validating: " if context.cross_validated else ""
    texts = [lead + short(text, 600) for text in warned[:_MOST_WARNINGS]]
    if len(warned) > _MOST_WARNINGS:
        texts.append(f"There were {counted(len(warned) - _MOST_WARNINGS, 'more warning')}.")
    return [Concern("caution", "warning", text) for text in texts]
