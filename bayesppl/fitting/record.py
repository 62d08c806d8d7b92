"""Everything that a fit consists of, and how rows create and extend it."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data import Layout, Overlap, Rows, RowSketch, as_frame, hash_rows, prior_vector, require_classes
from ..densities import (
    Density,
    ModelsLabel,
    Options,
    Posterior,
    Summarised,
    SummarisedDensity,
    density_state,
    identity_of,
    learned_posterior,
    posterior_from,
    require,
    statistics_of,
)
from ..errors import InputError, UnsupportedError
from ..notices import Notice, notify
from ..prediction import LabelShares
from ..storage import Flattened
from ..wording import listed, spelled


@dataclass(frozen=True)
class StillLeftOut(Notice):
    def message(self) -> str:
        return (
            f"Column {listed(self.columns)} was empty in training, so it stays left out. To use it, fit again on all "
            "rows."
        )


@dataclass(frozen=True, eq=False)
class FitRecord:
    density: Density
    posterior: Posterior
    options: Options
    #: All zero where the parameters were known, not learned.
    label_counts: np.ndarray
    fixed_prior: np.ndarray | None = None
    #: The training rows, unless the posterior has sufficient statistics.
    rows: Rows | None = None
    sketch: RowSketch = field(default_factory=lambda: RowSketch(np.empty(0, np.uint64)))
    #: How the command line read the training file, so that later files are read alike.
    reading: dict[str, Any] = field(default_factory=dict)
    #: From the saved file, so that a rule still knows its fit after the way to compute this changes.
    saved_fingerprint: str | None = None

    @property
    def layout(self) -> Layout:
        return self.posterior.layout

    @property
    def n_rows(self) -> int:
        return int(self.label_counts.sum())

    @property
    def shares(self) -> LabelShares:
        if self.fixed_prior is not None:
            return LabelShares(self.fixed_prior, fixed=True)
        if isinstance(self.posterior, ModelsLabel) and (own := self.posterior.label_shares()) is not None:
            return LabelShares(own, self.posterior.label_share_draws if self.posterior.n_draws else None)
        if self.options.estimate != "posterior":
            return LabelShares(self.label_counts / self.n_rows)
        return LabelShares((self.label_counts + 1) / (self.n_rows + self.layout.n_labels), self._share_draws)

    def shares_under(self, class_prior: Any) -> LabelShares:
        """For a user's argument `class_prior`, which may be None."""
        return (
            self.shares
            if class_prior is None
            else LabelShares(prior_vector(class_prior, self.layout.labels), fixed=True)
        )

    def frame_of(self, data: Any) -> pd.DataFrame:
        """A user's new rows. An array's columns are the fit's, in order."""
        return as_frame(data, names=self.layout.named("feature", "covariate"))

    def _share_draws(self) -> np.ndarray:
        # A stream of its own, independent of the density's draws from the same seed.
        rng = np.random.default_rng([self.options.seed, 0x5A4E])
        return rng.dirichlet(self.label_counts + 1, self.posterior.n_draws)

    @cached_property
    def fingerprint(self) -> str:
        if self.saved_fingerprint is not None:
            return self.saved_fingerprint
        kept = None if self.rows is None else [self.rows.values, self.rows.y]
        content = [density_state(self.density), self.layout.state(), self.options.estimate, self.fixed_prior]
        flat = Flattened.of([*content, self.label_counts, kept, identity_of(self.posterior)])
        digest = hashlib.sha256(json.dumps(flat.outline).encode())
        draws = [variable.values for tree in flat.trees for variable in tree["posterior"].data_vars.values()]
        for array in [*flat.arrays, *draws]:
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]


def train(density: Density, rows: Rows, options: Options, fixed_prior: np.ndarray | None) -> FitRecord:
    if not isinstance(density, SummarisedDensity):
        rows = replace(rows, values=np.array(rows.values, order="C"))  # They may be a view of the user's frame.
    posterior = learned_posterior(density, rows, options)
    kept = None if isinstance(posterior, Summarised) else rows
    return FitRecord(density, posterior, options, rows.label_counts, fixed_prior, kept, RowSketch.of(hash_rows(rows)))


def extend(record: FitRecord, frame: pd.DataFrame, class_prior: Any) -> FitRecord:
    """What `train` would give on the old rows and these together."""
    if record.n_rows == 0:
        raise UnsupportedError("Known parameters have nothing to learn. Use bp.fit with a family such as bp.Gaussian.")
    if len(frame) == 0:
        raise InputError("The table has no rows to learn from.")
    layout, density = record.layout, record.density
    if filled := [name for name in layout.empty if name in frame and frame[name].notna().any()]:
        notify(StillLeftOut(columns=tuple(filled)))
    new = layout.widened_by(frame).rows(frame)
    wider = new.layout
    if wider.labels != layout.labels:
        require_classes(wider.target, wider.labels, record.n_rows + len(new), wider.label_dtype)
    fixed_prior = record.fixed_prior if class_prior is None else prior_vector(class_prior, wider.labels)
    if fixed_prior is not None and len(fixed_prior) != wider.n_labels:
        added = [label for label in wider.labels if label not in layout.labels]
        raise InputError(
            f"The rows add the label {listed(added)}, which the fixed class prior lacks. "
            f"{spelled('Pass class_prior to update', 'Pass --class-prior')}."
        )
    if record.rows is not None:
        return replace(
            train(density, record.rows.followed_by(new), record.options, fixed_prior), reading=record.reading
        )
    assert isinstance(density, SummarisedDensity)
    merged = require(record.posterior, Summarised).statistics.widened(layout, wider).merged(statistics_of(density, new))
    counts = new.label_counts
    counts[layout.label_positions(wider)] += record.label_counts
    sketch = record.sketch.merged(RowSketch.of(hash_rows(new)))
    posterior = posterior_from(density, merged, wider, record.options)
    return FitRecord(density, posterior, record.options, counts, fixed_prior, None, sketch, record.reading)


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
