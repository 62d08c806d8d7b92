"""Choosing the bandwidth by leave-one-out likelihood."""

from functools import cache

import numpy as np

from ..free_form.sample import Sample
from ..free_form.sweep import sweep
from .windows import Windows

#: Candidates are the data's spread × 2^(step / 16). The search narrows from whole octaves.
_STEPS_PER_OCTAVE = 16
_OCTAVES = range(4, -11, -1)
#: No row costs more than about this many nats, so that one wild row cannot widen every window.
_WORST_SURPRISE = 100


def best_bandwidth(sample: Sample, windows: list[Windows]) -> float:
    """The bandwidth under which each row is likeliest, given the other rows of its label."""
    if sample.values.shape[1] == 0:
        return 1.0
    spreads = np.nanstd(sample.values, axis=0)
    unit = float(np.sqrt(np.square(spreads).mean()))
    identities = sample.identities()
    informative = ~np.isnan(sample.values).all(axis=1)
    varied = [label for label, own in enumerate(windows) if np.ptp(identities[own.members]) > 0]
    probes = sample.probes(np.flatnonzero(informative & np.isin(sample.y, varied)))
    if len(probes) == 0:
        return unit / 2
    # A rounded value stands for its whole cell. Without this, ties would drive the bandwidth to zero.
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (len(probes), len(spreads)))
    queries = sample.values[probes] + jitter * np.minimum(sample.steps(), spreads)
    floor = -_WORST_SURPRISE - (~np.isnan(queries)).sum(axis=1) * (3 + np.log(unit))

    def bandwidth(step: int) -> float:
        return unit * 2 ** (step / _STEPS_PER_OCTAVE)

    @cache
    def likelihood(step: int) -> float:
        def score(part: slice) -> np.ndarray:
            at, scores = probes[part], floor[part].copy()
            for label in np.unique(sample.y[at]):
                own = sample.y[at] == label
                left_out = identities[at[own]], identities
                scores[own] = windows[label].log_density(queries[part][own], bandwidth(step), left_out)
            return np.maximum(scores, floor[part])

        return float(sweep(score, len(probes), (), len(sample.y), progress=False).sum())

    best = max((octave * _STEPS_PER_OCTAVE for octave in _OCTAVES), key=likelihood)
    for stride in (8, 4, 2, 1):
        best = max((best + stride, best, best - stride), key=likelihood)
    return bandwidth(best)
