"""What a report is made of. Sections describe themselves in these terms, and the template turns them into HTML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from markupsafe import Markup

from ..decisions import Tone
from ..results import Estimate, span
from ..wording import amount

#: Gives a picture's SVG. Drawing is most of a report's time, so it waits until the page is written.
type Drawing = Callable[[], Markup]

#: The most labels, actions, groups or features that a table lists.
MOST_LISTED = 20


@dataclass(frozen=True)
class Cell:
    text: str
    #: Smaller and paler, such as an interval.
    detail: str = ""
    tone: Tone | None = None


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    caption: str
    header: Sequence[str]
    #: The first cell of a row names it.
    rows: Sequence[Sequence[str | Cell]]
    note: str = ""
    #: The positions of the columns, after the first, that hold words and not numbers.
    wordy: Sequence[int] = ()


@dataclass(frozen=True)
class Picture:
    kind: ClassVar[str] = "picture"
    caption: str
    svg: Drawing
    note: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Paragraph:
    kind: ClassVar[str] = "paragraph"
    text: str
    tone: Tone | None = None


@dataclass(frozen=True)
class Facts:
    kind: ClassVar[str] = "facts"
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Concern:
    """A reason for doubt, which goes to the top of the report. After an alarm, the policy is not to be relied on."""

    #: A statement is of something that was found but moves nothing on the page, and leaves the verdict clean.
    tone: Literal["statement", "caution", "alarm"]
    #: Its kind, such as "copies" or "tails". Code tells concerns apart by this and by `about`, never by `text`.
    fault: str
    text: str
    #: What has the fault, such as a column, where a report can find several of its kind.
    about: tuple[str, ...] = ()
    #: It could do harm only by spoiling the probabilities, so it is a statement unless another check finds them off.
    if_harmful: bool = False


@dataclass(frozen=True)
class Headline:
    """A figure for the top of the report."""

    name: str
    figure: Cell


@dataclass
class Section:
    title: str
    blocks: list[Table | Picture | Paragraph | Facts] = field(default_factory=list)
    concerns: list[Concern] = field(default_factory=list)
    headlines: list[Headline] = field(default_factory=list)
    #: What the section adds to the opening paragraph.
    opening: list[str] = field(default_factory=list)
    #: The checks that ran on enough rows and found nothing wrong, each as a clause.
    passed: list[str] = field(default_factory=list)


def in_range(least: Estimate, most: Estimate, write: Callable[[float], str]) -> Cell:
    """A figure that unseen labels leave open: its ends, and the interval that covers both."""
    ends = " to ".join(dict.fromkeys(write(float(end.value)) for end in (least, most)))
    return Cell(ends, span(Estimate(least.value, least.lower, most.upper), write))


def with_interval(estimate: Estimate, write: Callable[[float], str] = amount, tone: Tone | None = None) -> Cell:
    return Cell(write(float(estimate.value)), span(estimate, write), tone)
