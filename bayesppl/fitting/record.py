"""Everything that a fit consists of, and how rows create and extend it."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data import Layout, Rows, RowSketch, hash_rows, prior_vector, require_classes
from ..densities import Density, Options, Posterior, SummarisedDensity, density_state
from ..errors import InputError, UnsupportedError, warn
from ..prediction import LabelShares
from ..storage import Flattened
from ..wording import listed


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
        if (own := self.posterior.label_shares()) is not None:
            return LabelShares(own, self.posterior.label_share_draws if self.posterior.n_draws else None)
        if self.options.estimate != "posterior":
            return LabelShares(self.label_counts / self.n_rows)
        return LabelShares((self.label_counts + 1) / (self.n_rows + self.layout.n_labels), self._share_draws)

    def _share_draws(self) -> np.ndarray:
        # A stream of its own, independent of the density's draws from the same seed.
        rng = np.random.default_rng([self.options.seed, 0x5A4E])
        return rng.dirichlet(self.label_counts + 1, self.posterior.n_draws)

    @cached_property
    def fingerprint(self) -> str:
        if self.saved_fingerprint is not None:
            return self.saved_fingerprint
        kept = None if self.rows is None else [self.rows.values, self.rows.y]
        content = [density_state(self.density), self.layout.to_json(), self.options.estimate, self.fixed_prior]
        flat = Flattened.of([*content, self.label_counts, kept, self.posterior.identity()])
        digest = hashlib.sha256(json.dumps(flat.outline).encode())
        draws = [variable.values for tree in flat.trees for variable in tree["posterior"].data_vars.values()]
        for array in [*flat.arrays, *draws]:
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]


def train(density: Density, rows: Rows, options: Options, fixed_prior: np.ndarray | None) -> FitRecord:
    if not isinstance(density, SummarisedDensity):
        rows = replace(rows, values=np.array(rows.values, order="C"))  # They may be a view of the user's frame.
    posterior = density._posterior(rows, options)
    kept = None if posterior.statistics is not None else rows
    return FitRecord(density, posterior, options, rows.label_counts, fixed_prior, kept, RowSketch.of(hash_rows(rows)))


def extend(record: FitRecord, frame: pd.DataFrame, class_prior: Any) -> FitRecord:
    """What `train` would give on the old rows and these together."""
    if record.n_rows == 0:
        raise UnsupportedError("Known parameters have nothing to learn. Use bp.fit with a family such as bp.Gaussian.")
    if len(frame) == 0:
        raise InputError("The table has no rows to learn from.")
    layout, density, statistics = record.layout, record.density, record.posterior.statistics
    if filled := [name for name in layout.empty if name in frame and frame[name].notna().any()]:
        warn(f"Column {listed(filled)} was empty in training, so it stays left out. To use it, fit again on all rows.")
    new = layout.widened_by(frame).rows(frame)
    wider = new.layout
    if wider.labels != layout.labels:
        require_classes(wider.target, wider.labels, record.n_rows + len(new), wider.label_dtype)
    fixed_prior = record.fixed_prior if class_prior is None else prior_vector(class_prior, wider.labels)
    if fixed_prior is not None and len(fixed_prior) != wider.n_labels:
        added = [label for label in wider.labels if label not in layout.labels]
        raise InputError(
            f"The rows add the label {listed(added)}, which the fixed class prior lacks. Pass class_prior to update."
        )
    if record.rows is not None:
        return replace(
            train(density, record.rows.followed_by(new), record.options, fixed_prior), reading=record.reading
        )
    assert isinstance(density, SummarisedDensity)
    assert statistics is not None
    merged = statistics.widened(layout, wider).merged(density._statistics(new))
    counts = new.label_counts
    counts[layout.label_positions(wider)] += record.label_counts
    sketch = record.sketch.merged(RowSketch.of(hash_rows(new)))
    posterior = density._posterior_from(merged, wider, record.options)
    return FitRecord(density, posterior, record.options, counts, fixed_prior, None, sketch, record.reading)
