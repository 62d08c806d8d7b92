"""What a fit makes of rows whose labels are missing or may be wrong."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data import NO_LABEL, Mislabelling, Recording, Rows, TableReading, UserTable, label_codes
from ..densities import (
    Density,
    Gaps,
    Options,
    Posterior,
    label_learner,
    membership_of,
    powers_of,
    summed_out,
    true_label_proba,
    with_recording,
)
from ..errors import InputError
from ..notices import Notice, notify
from ..numerics import log_of
from ..wording import counted, spelled
from .populations import population_codes

#: The steps of EM that let the gaps' own evidence sharpen the labels that they are learned from.
_GAP_STEPS = 10


@dataclass(frozen=True)
class UnlabelledUsed(Notice):
    count: float
    trust: float

    def message(self) -> str:
        rows = counted(round(self.count), "row")
        if not self.trust:
            return (
                f"The {rows} without a label did not clearly help to predict held-out labels, so they are not used. "
                f"They help only a density that fits: see fit.check(){spelled('', ' in Python')}."
            )
        if self.trust == 1:
            return f"The {rows} without a label count in full, since held-out labels bear that out."
        return f"The {rows} without a label count as {self.trust:g} of a row each, which predicts held-out labels best."


def recorded_codes(truth: pd.Series, labels: tuple[object, ...]) -> np.ndarray:
    codes, present = np.full(len(truth), NO_LABEL), truth.notna().to_numpy()
    codes[present] = label_codes(truth[present], labels, f"The target {truth.name!r}")
    return codes


def with_stand_ins(frame: pd.DataFrame, target: str, labels: tuple[object, ...]) -> pd.DataFrame:
    """With some label in each blank, for code that only types the columns."""
    if not frame[target].hasnans:
        return frame
    every_label = np.resize(np.array(labels, dtype=object), len(frame))
    return frame.assign(**{target: frame[target].astype(object).where(frame[target].notna(), every_label)})


def with_what_was_recorded(rows: Rows, frame: pd.DataFrame, reading: TableReading) -> Rows:
    """`rows.y` may hold NO_LABEL, and comes back valid. `frame` holds the same rows."""
    if not reading.needs_recording:
        return rows
    mislabelling = reading.mislabelling or Mislabelling.none(rows.layout.n_labels)
    if len(mislabelling.table) != rows.layout.n_labels:
        raise InputError("The rows add a label, of which mislabelled says nothing. Fit again on all rows.")
    populations = population_codes(UserTable(frame), reading)
    recording = Recording(rows.y, populations, len(reading.populations) or 1, mislabelling)
    return with_recording(replace(rows, y=recording.stand_ins), recording)


class SummedOut(NamedTuple):
    posterior: Posterior
    gaps: Gaps | None
    #: With a draw of the true labels, and the trust that was chosen.
    rows: Rows
    #: The expected rows of each true label; and what they are worth as evidence, by population.
    label_counts: np.ndarray
    population_counts: np.ndarray


def learned_with_labels_summed_out(density: Density, rows: Rows, reading: TableReading, options: Options) -> SummedOut:
    posterior, recording = summed_out(label_learner(density, rows, options), rows)
    rows, seen = with_recording(rows, recording), rows.design.seen(len(rows))
    if recording.judges_trust:
        notify(UnlabelledUsed(float(seen[~recording.labelled].sum()), recording.trust))
    scores, power = posterior.log_density(rows.values), powers_of(rows, recording)[:, None]
    gaps, membership = None, true_label_proba(posterior, rows, scores)
    for _ in range(_GAP_STEPS if reading.informative else 0):
        if (gaps := Gaps.learned(rows.shared_out(membership * power), reading.informative, options)) is not None:
            membership = true_label_proba(posterior, rows, scores + gaps.log_density(rows.values))
    rows = replace(rows, y=drawn_labels(membership, options.seed))
    return SummedOut(posterior, gaps, rows, seen @ membership, recording.by_population(membership * power))


def drawn_labels(proba: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 0x7A0E]).multinomial(1, proba).argmax(axis=1)


def proba_given_recorded(log_joint: np.ndarray, recorded: np.ndarray, mislabelling: Mislabelling) -> np.ndarray:
    """P(true label | row, recorded label) over (row, label), from log P(row, true label)."""
    return membership_of(log_joint + log_of(np.array(mislabelling.table).T[recorded]))


def unmixed(counts: np.ndarray, mislabelling: Mislabelling, least: float = 0.5) -> np.ndarray:
    """From counts or shares of the recorded labels, over the last axis, to those of the true ones."""
    true = (counts @ mislabelling.inverses()[0]).clip(min=least)
    return true * (counts.sum(axis=-1) / true.sum(axis=-1))[..., None]
