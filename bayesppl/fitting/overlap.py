"""Whether rows are ones that a fit or a rule has seen, beyond the repeats that chance brings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data import KEPT_HASHES, Rows, RowSketch, hash_rows
from .record import FitRecord

#: A few repeated records are ordinary, and move no figure much.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Overlap:
    #: "training" or "calibration".
    kind: str
    #: The share of the judged rows that equal one of those rows; NaN if none could be checked.
    share: float
    #: The most that the share would be for new rows.
    by_chance: float
    reused: bool
    #: The share is from a sample of the rows.
    sampled: bool

    @classmethod
    def of(cls, kind: str, sketch: RowSketch, n_sketched: int, hashes: np.ndarray) -> Self:
        sampled = len(sketch.smallest) == KEPT_HASHES
        covered = float(sketch.smallest[-1]) / 2**64 if sampled else 1.0
        repeats = 1 - len(sketch.smallest) / covered / n_sketched
        if sampled and repeats < 3 / np.sqrt(KEPT_HASHES):  # Within the error of counting distinct rows from a sketch.
            repeats = 0.0
        # A new row matches about as often as an old row matches another (Good–Turing): at most twice the repeats.
        by_chance = min(1.0, 2 * repeats)
        share = sketch.share_seen(hashes)
        noise = 3 * np.sqrt(by_chance * (1 - by_chance) * (1 / max(covered * len(hashes), 1) + 2 / n_sketched))
        # Where every row repeats by chance, the same rows still give themselves away by their number.
        same_table = share == 1 and len(hashes) == n_sketched
        return cls(kind, share, by_chance, bool(same_table or share > by_chance + noise + _NEGLIGIBLE), sampled)

    @property
    def ruled_out(self) -> bool:
        return not self.reused and self.share < 0.1


def training_overlap(record: FitRecord, rows: Rows) -> Overlap | None:
    if not len(record.sketch.smallest):
        return None
    sketch = record.sketch
    context = np.array([column.role == "context" for column in record.layout.columns])
    if context.any() and record.rows is not None:  # Judged rows are encoded without those columns.
        sketch = RowSketch.of(hash_rows(replace(record.rows, values=np.where(context, np.nan, record.rows.values))))
    overlap = Overlap.of("training", sketch, record.n_rows, hash_rows(rows))
    # Two halves of one table have the same number of rows too, but seldom of each label.
    if overlap.by_chance > 0.9 and not np.array_equal(rows.label_counts, record.label_counts):
        return replace(overlap, reused=False)
    return overlap
