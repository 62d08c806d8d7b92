"""Training on a Dask DataFrame in three passes: a sample to type the columns, the levels, then the statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data.frames import as_frame, find_column
from ..data.labels import distinct_labels, prior_vector, require_classes
from ..data.layout import Layout
from ..data.sketch import RowSketch, hash_rows
from ..densities.contract import Density, Options, Statistics, SummarisedDensity
from ..errors import InputError, UnsupportedError, import_extra
from .record import Record

_SAMPLE_ROWS = 5000
_MERGED_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class _Summary:
    statistics: Statistics
    label_counts: np.ndarray
    sketch: RowSketch

    @classmethod
    def of(cls, partition: pd.DataFrame, density: SummarisedDensity, layout: Layout) -> Self:
        rows = layout.rows(as_frame(partition))
        return cls(density._statistics(rows), rows.label_counts, RowSketch.of(hash_rows(rows)))

    def merged(self, other: Self) -> Self:
        counts = self.label_counts + other.label_counts
        return type(self)(self.statistics.merged(other.statistics), counts, self.sketch.merged(other.sketch))


def train_on_partitions(
    density: Density, data: Any, target: Any, features: Sequence[str] | None, class_prior: Any, options: Options
) -> Record:
    from .training import layout_of

    if not isinstance(density, SummarisedDensity):
        raise UnsupportedError(
            f"{density!r} needs all its training rows in memory. bp.Gaussian and bp.NaiveBayes can fit a Dask frame; "
            "for others take a sample: data.sample(frac=0.01).compute()."
        )
    if not isinstance(target, str | int):
        raise InputError("With a Dask frame, target must be the name of a column.")
    sample = as_frame(_one_pass(data, _sample, lambda first, second: _sample(pd.concat([first, second]))))
    if sample.empty:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    target = find_column(sample.columns, target, "target")
    sampled = layout_of(density, sample, target, features, distinct_labels(sample[target])[0])
    layout = _one_pass(data, lambda partition: sampled.widened_by(as_frame(partition)), Layout.union)
    summary = _one_pass(data, lambda partition: _Summary.of(partition, density, layout), _Summary.merged)
    require_classes(target, layout.labels, summary.label_counts.sum(), layout.label_dtype)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, layout.labels)
    posterior = density._posterior_from(summary.statistics, layout, options)
    return Record(density, posterior, options, summary.label_counts, fixed_prior, sketch=summary.sketch)


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    """The first rows, and each column's first present cell: the same rows however the table is partitioned."""
    if frame.empty:
        return frame
    first_present = frame.notna().to_numpy().argmax(axis=0)
    return frame.iloc[np.union1d(np.arange(min(len(frame), _SAMPLE_ROWS)), first_present)].copy()


def _one_pass[T](data: Any, summarise: Callable[[pd.DataFrame], T], merge: Callable[[T, T], T]) -> T:
    """Merge the partitions' summaries in order, as a tree, so that few are held at once."""
    delayed = import_extra("dask", "dask", "Fitting a Dask frame").delayed
    parts = [delayed(summarise)(partition) for partition in data.to_delayed()]
    while len(parts) > 1:
        parts = [
            delayed(reduce)(merge, parts[at : at + _MERGED_AT_ONCE]) for at in range(0, len(parts), _MERGED_AT_ONCE)
        ]
    return parts[0].compute()
