"""The top of the report: what the policy is, what it will cost, and whether to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..decisions.min_risk import MinRisk
from ..plot.style import short
from .blocks import Concern, Headline, Section, Tone
from .judged import Judged
from .wording import counted, joined, name

_VERDICTS: dict[Tone, str] = {
    "good": "These checks found no reason for doubt.",
    "caution": "Use it with care.",
    "alarm": "Do not rely on it as it stands.",
}
_RULES = {"min-error": "minimum-error", "min-risk": "minimum-risk", "neyman-pearson": "Neyman–Pearson"}
_MOST_WARNINGS = 8


@dataclass(frozen=True)
class Summary:
    byline: str
    policy: str
    cost: str
    tone: Tone
    verdict: str
    grounds: str
    concerns: list[Concern]
    headlines: list[Headline]
    conventions: str

    @classmethod
    def of(cls, judged: Judged, sections: Sequence[Section], warned: Sequence[str]) -> Self:
        concerns = [concern for section in sections for concern in section.concerns]
        lead = "While cross-validating: " * judged.cross_validated
        concerns += [Concern("caution", lead + short(text, 600)) for text in warned[:_MOST_WARNINGS]]
        if len(warned) > _MOST_WARNINGS:
            concerns.append(Concern("caution", f"There were {counted(len(warned) - _MOST_WARNINGS, 'more warning')}."))
        concerns.sort(key=lambda concern: concern.tone != "alarm")
        tone: Tone = concerns[0].tone if concerns else "good"
        passed = "; ".join(clause for section in sections for clause in section.passed)
        conventions = "Figures in small type are 90% intervals."
        if judged.outcome.class_prior is not None:
            conventions += " Rates and losses are reweighted to the fixed class prior."
        return cls(
            byline=_byline(judged),
            policy=_policy(judged),
            cost=" ".join(sentence for section in sections for sentence in section.opening),
            tone=tone,
            verdict=_VERDICTS[tone],
            grounds=f"{passed[0].upper()}{passed[1:]}.{' However:' * bool(concerns)}"
            if passed and tone != "alarm"
            else "",
            concerns=concerns,
            headlines=[headline for section in sections for headline in section.headlines],
            conventions=conventions,
        )


def _byline(judged: Judged) -> str:
    record = judged.fit._record
    model = short(repr(record.density).partition("(")[0], 60)
    trained = f"fitted to {counted(record.n_rows)}" if record.n_rows else "known parameters"
    kind = judged.rule._inner._name
    rule = f"{_RULES.get(kind, kind)} rule" + " with a reject option" * (judged.rule is not judged.rule._inner)
    how = f"by {judged.outcome.method}" if judged.cross_validated else f"on {counted(len(judged))}"
    return f"{model}, {trained} · {rule} · judged {how}"


def _policy(judged: Judged) -> str:
    rule, actions = judged.rule._inner, [name(action) for action in judged.outcome.actions]
    sentences = [short(judged.rule._policy(), 600)]
    if getattr(rule, "loss", None) is None:
        sentences.append(f"The labels of {name(judged.fit.target)} are {joined([*map(name, judged.fit.labels)])}.")
    else:
        sentences.append(f"The actions are {joined(actions)}.")
    if isinstance(rule, MinRisk) and not judged.cross_validated:
        sentences += rule._findings()
    return " ".join(sentences)
