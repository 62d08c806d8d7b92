"""Subjects that are seen over the same time, whose rows may be alike both within a subject and within a stretch."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..results import Estimate
from .design import Design, SharedTime

#: The share of the label's variance that may lie within subjects that have one label each.
_SLIPS = 0.1
#: First visits show a calendar if they spread over this share of a stay; or over a whole one, if this share coincide.
_STAGGERED = 0.25


def has_one_label_each(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether some rows share a value, and those share their label, but for a few slips."""
    present = ~np.isnan(codes)
    values, labels = np.unique_inverse(codes[present]), np.unique_inverse(y[present])
    counts = np.zeros((len(values.values), len(labels.values)))
    np.add.at(counts, (values.inverse_indices, labels.inverse_indices), 1)
    sizes, shares = counts.sum(axis=1), counts.sum(axis=0) / max(present.sum(), 1)
    # How often two rows of one value disagree, against any two rows.
    within = (sizes - np.square(counts).sum(axis=1) / sizes).sum()
    return bool((sizes > 1).any() and within <= _SLIPS * (sizes - 1).sum() * (1 - shares @ shares))


def with_shared_time(design: Design, y: np.ndarray, trained: Design | None = None) -> Design:
    """Where a subject's label changes, each row goes by its own time. Otherwise a subject goes by its first visit.

    Rows of a single label, or of none, cannot show which, and follow the `trained` ones if those had both.
    """
    if design.subjects is None or design.times is None or not len(y):
        return design
    labelled = y >= 0
    if len(np.unique(y[labelled])) > 1:
        by_visits = not has_one_label_each(design.subjects[labelled], y[labelled])
    else:
        by_visits = trained is None or trained.groups is None or trained.times is None or trained.goes_by_visits
    return replace(design, shared=SharedTime(design.times)) if by_visits else by_first_visit(design)


def by_first_visit(design: Design) -> Design:
    """Subjects share no time if theirs counts from each one's enrolment, so that most begin together."""
    if design.subjects is None or design.times is None:
        return design
    visits = pd.Series(design.times).groupby(design.subjects)
    first, last = visits.min().to_numpy(), visits.max().to_numpy()
    dated = np.isfinite(last)
    if not dated.any():
        return replace(design, shared=None)
    spread, stay = np.ptp(np.quantile(first[dated], [0.1, 0.9])), np.median(last[dated] - first[dated])
    in_waves = np.unique_counts(first).counts.max() > _STAGGERED * len(first)
    staggered = spread > (stay if in_waves else _STAGGERED * stay)
    return replace(design, shared=SharedTime(first[design.subjects]) if staggered else None)


def crossed_variance(by_subject: float, by_stretch: float, by_both: float) -> float:
    """Of a mean, from its variances with each kind of cluster (Cameron, Gelbach and Miller, 2011)."""
    return max(by_subject + by_stretch - by_both, by_subject, by_stretch)


def crossed_interval(by_subject: Estimate, by_stretch: Estimate, by_both: Estimate) -> Estimate:
    """Each side reaches as far as `crossed_variance` says. The caller keeps it within the figure's range."""
    value, each = by_subject.value, np.array([by_subject, by_stretch, by_both])
    if not np.isfinite(each).all():
        return by_subject
    below, above = (float(np.sqrt(crossed_variance(*np.square(each[:, side] - each[:, 0])))) for side in (1, 2))
    return Estimate(value, value - below, value + above)
