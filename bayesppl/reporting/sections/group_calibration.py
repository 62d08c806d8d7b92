"""Whether the probabilities hold in each group of a `by` column, and not only over all rows together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...evaluation import Outcome
from ...numerics import posterior_proba
from ...wording import joined, name, percent
from ..blocks import MOST_LISTED, Cell, Concern, Section, Table
from ..chance import gap_in_errors, independent_rows, matters, sure_distance
from ..context import ENOUGH_ROWS, ReportContext

#: In standard errors. A group that is off must also differ so much from all rows together, or it is not to blame.
_APART = 2.5
#: The groups that the verdict gives figures for.
_MOST_NAMED = 3


@dataclass(frozen=True)
class _Gap:
    group: str
    #: A label's position, or None for each row's most probable label.
    label: int | None
    claimed: float
    observed: float
    #: In standard errors: from what was claimed, and from the gap that all rows share.
    distance: float
    apart: float


def check_groups(
    context: ReportContext, section: Section, column: str, titles: Sequence[str], codes: np.ndarray
) -> list[Table]:
    """Add the finding to the section, and return the table behind it."""
    outcome = context.outcome
    usable = outcome.possible & (outcome.weight > 0)
    parts = {title: outcome.take(own) for code, title in enumerate(titles) if (own := usable & (codes == code)).any()}
    if len(parts) < 2 or column == context.table.target:
        return []
    gaps = list(_gaps(outcome.take(usable), parts, context.record.shares.mean))
    sure = sure_distance(len(gaps))
    off = [gap for gap in gaps if abs(gap.distance) > sure and matters(gap.claimed, gap.observed)]
    worst: dict[str, _Gap] = {}
    # A wrong prevalence also makes the model too sure, so it is named first.
    for gap in sorted(off, key=lambda gap: (gap.label is None, -abs(gap.distance))):
        if gap.apart * np.sign(gap.distance) > _APART:
            worst.setdefault(gap.group, gap)
    if worst:
        section.concerns.append(Concern("caution", "group", _finding(context, column, [*worst.values()]), (column,)))
    elif not off and (large := sum(independent_rows(part) >= ENOUGH_ROWS for part in parts.values())):
        which = "each group" if large == len(parts) else f"the larger groups ({large:,} of {len(parts):,})"
        section.passed.append(f"the probabilities hold in {which} of {name(column)}")
    # Each group is shown by its finding, or else by the label that is furthest off.
    furthest = {gap.group: gap for gap in sorted(gaps, key=lambda gap: (gap.label is not None, abs(gap.distance)))}
    lines: list[list[str | Cell]] = [
        [
            gap.group,
            "the most probable" if gap.label is None else name(outcome.labels[gap.label]),
            percent(gap.claimed),
            Cell(percent(gap.observed), tone="caution" if gap.group in worst else None),
        ]
        for gap in (worst.get(title, furthest[title]) for title in parts)
    ]
    header = [name(column), "Label", "Mean probability", "Came true"]
    note = "A figure is marked where the gap is large, and beyond what chance gives among so many groups."
    return [Table("Probabilities in each group", header, lines, note, wordy=(1,))]


def _gaps(outcome: Outcome, parts: dict[str, Outcome], prior: np.ndarray) -> Iterator[_Gap]:
    commonest = np.argsort(-outcome.label_sizes, kind="stable")[:MOST_LISTED].tolist()
    # A prevalence that has shifted everywhere is no group's fault, so groups are compared under the judged rows' own.
    shift = np.bincount(outcome.y, outcome.weight, len(prior)).clip(min=1e-12) / prior.clip(min=1e-12)
    overall, *shifted = (posterior_proba(own.log_proba, np.log(shift)[None]) for own in (outcome, *parts.values()))
    # Of two labels, one says it all, and the rarer reads as a prevalence.
    for label in [*(commonest[1:] if len(commonest) == 2 else commonest), None]:
        claimed, happened = _event(outcome, overall, label)
        shared = float(outcome.weight @ (happened - claimed))
        for (title, part), proba in zip(parts.items(), shifted, strict=True):
            apart = gap_in_errors(part, *_event(part, proba, label), shared)
            claimed, happened = _event(part, part.proba, label)
            means = float(part.weight @ claimed), float(part.weight @ happened)
            yield _Gap(title, label, *means, gap_in_errors(part, claimed, happened), apart)


def _event(outcome: Outcome, proba: np.ndarray, label: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Its probability in each row, and whether it came true."""
    named = outcome.proba.argmax(axis=1) if label is None else label
    return proba[np.arange(len(proba)), named], outcome.y == named


def _finding(context: ReportContext, column: str, gaps: list[_Gap]) -> str:
    labels, prior = context.fit.labels, context.record.shares.mean
    sentences = [f"The probabilities are off by {name(column)}: a miscalibrated group."]
    if len(gaps) > 1:
        sentences = [f"The probabilities are off by {name(column)}: {len(gaps):,} groups are miscalibrated."]
    for gap in gaps[:_MOST_NAMED]:
        event = "the most probable label" if gap.label is None else f"“{name(labels[gap.label])}”"
        sentences.append(
            f"Where it is {gap.group}, the model put {event} at {percent(gap.claimed)} on average, but it came true "
            f"for {percent(gap.observed)}."
        )
    if rest := [gap.group for gap in gaps[_MOST_NAMED:]]:
        sentences.append(f"They are also off for {joined(rest)}.")
    # Probabilities are drawn towards the class prior, so under another prevalence they lie between the two.
    if any(
        gap.label is not None and (gap.observed - gap.claimed) * (gap.observed - prior[gap.label]) > 0 for gap in gaps
    ):
        sentences.append(
            "The groups differ in prevalence, so give each row its own group's class prior: predict(class_prior=frame)."
        )
    else:
        sentences.append("The features mean something else there, so fit the groups apart.")
    if column not in context.fit.features:
        sentences.append(f"Or make {name(column)} a feature.")
    return " ".join(sentences)
