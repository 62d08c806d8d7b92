"""From a table to a `Fit`, in memory or over the partitions of a Dask frame."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Layout,
    Rows,
    RowSketch,
    aligned,
    as_frame,
    by_position,
    distinct_labels,
    find_column,
    has_index,
    hash_rows,
    prior_vector,
    require_classes,
    unusable_columns,
)
from ..densities import Density, Options, Statistics, SummarisedDensity
from ..errors import InputError, UnsupportedError, import_extra, require_choice, require_count, warn
from ..wording import listed
from .fit import Fit
from .record import FitRecord, train

_SAMPLE_ROWS = 5000
_MERGED_AT_ONCE = 8


def fit(
    density: Density,
    data: Any,
    target: Any,
    *,
    features: Sequence[str] | None = None,
    class_prior: Any = None,
    estimate: str = "posterior",
    sampler: str = "auto",
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Learn each label's density from labelled rows.

    Parameters
    ----------
    density : a built-in family such as `Gaussian()`, or a function under `@density`
    data : pandas, Polars or Dask DataFrame, or NumPy array
        An array's columns are named x0, x1, ...
    target : str or array
        The column that holds the labels, or the labels themselves.
    features : list of str, optional
        The columns to use. By default all are, except identifiers, dates and free text.
    class_prior : mapping, optional
        Fixes the label shares. Otherwise they are learned, under a Dirichlet(1) prior.
    estimate : {"posterior", "mle", "unbiased"}
        The last two are plug-ins for conjugate families, and have no draws.
    sampler : {"auto", "nuts"}
        "auto" takes exact draws where the model is conjugate, and otherwise uses NUTS.
    draws, tune, chains : int
        Draws and NUTS tuning steps for each chain, and the number of chains.
    seed : int, optional
    progress : bool
        Show a bar while sampling, and later while scoring, when these are slow.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.Gaussian(), load_iris(as_frame=True).frame, "target", seed=1)
    >>> fit.labels
    (0, 1, 2)
    """
    options = checked_options(density, estimate, sampler, draws, tune, chains, seed, progress)
    if type(data).__module__.startswith("dask"):
        return Fit(train_on_partitions(density, data, target, features, class_prior, options))._announced()
    rows = training_rows(density, data, target, features)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, rows.layout.labels)
    return Fit(train(density, rows, options, fixed_prior))._announced()


def checked_options(
    density: Any,
    estimate: str = "posterior",
    sampler: str = "auto",
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    progress: bool = True,
) -> Options:
    if not isinstance(density, Density):
        if isinstance(density, type) and issubclass(density, Density):
            raise InputError(f"density is the class {density.__name__}; call it: bp.{density.__name__}().")
        hint = "Put @bp.density above the function." if callable(density) else "The order is (density, data, target)."
        raise InputError(f"density is a {type(density).__name__}, not a density such as bp.Gaussian(). {hint}")
    require_choice("estimate", estimate, ("posterior", "mle", "unbiased"))
    require_choice("sampler", sampler, ("auto", "nuts"))
    for name, value, least in (("draws", draws, 1), ("tune", tune, 0), ("chains", chains, 1)):
        require_count(name, value, least)
    if seed is not None:
        require_count("seed", seed, 0)
    if estimate != "posterior" and not density._has_plug_ins:
        raise UnsupportedError(
            f"{density!r} has no {estimate!r} estimate; conjugate families such as bp.Gaussian and bp.NaiveBayes do. "
            'Use estimate="posterior".'
        )
    if sampler == "nuts" and estimate != "posterior":
        raise InputError(f'estimate={estimate!r} takes no draws, so sampler="nuts" does not apply. Drop one of them.')
    if sampler == "nuts" and not density._has_model:
        raise UnsupportedError(f'{density!r} is no single PyMC model, so NUTS cannot sample it. Use sampler="auto".')
    # An unseeded fit still records a seed, so that its answers repeat.
    seed = secrets.randbits(31) if seed is None else int(seed)
    return Options(estimate, sampler, int(draws), int(tune), int(chains), seed, bool(progress))


def labelled_frame(data: Any, target: Any) -> tuple[pd.DataFrame, str]:
    """The table with its labels as a column, and that column's name."""
    frame = as_frame(data)
    if len(frame) == 0:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    if np.ndim(target) == 0:
        return frame, find_column(frame.columns, target, "target")
    name = str(getattr(target, "name", None) or "label")
    labels = aligned(target if has_index(data) else by_position(target, len(frame)), frame.index, "target")
    while name in frame and not frame[name].equals(labels):  # A feature of that name must not be overwritten.
        name += "_"
    frame[name] = labels
    return frame, name


def training_rows(density: Density, data: Any, target: Any, features: Sequence[str] | None) -> Rows:
    frame, target = labelled_frame(data, target)
    labels, y = distinct_labels(frame[target])
    require_classes(target, labels, len(y), str(frame[target].dtype))
    layout = layout_of(density, frame, target, features, labels)
    return Rows(layout, layout.encode(frame, training=True), y)


def layout_of(
    density: Density, frame: pd.DataFrame, target: str, features: Sequence[str] | None, labels: tuple[Any, ...]
) -> Layout:
    left_out: dict[str, str] = {}
    if features is None:
        names = [name for name in frame.columns if name != target]
        if density._screens_columns:
            left_out = unusable_columns(frame[names])
        names = [name for name in names if name not in left_out]
    else:
        wanted = [features] if isinstance(features, str) else features
        names = list(dict.fromkeys(find_column(frame.columns, name, "feature") for name in wanted))
        if target in names:
            raise InputError(f"features includes the target {target!r}. Take it out.")
    notice = "; ".join(f"{name!r} ({reason})" for name, reason in left_out.items())
    if not names:
        raise InputError(f"There is no column to learn from besides the target {listed([target])}. {notice}".strip())
    if left_out:
        warn(f"Left out: {notice}. To use such a column, name it in features.")
    empty = tuple(name for name, reason in left_out.items() if reason == "empty")
    return Layout(density._columns(frame[names], frame[target]), target, labels, str(frame[target].dtype), empty)


@dataclass(frozen=True, eq=False)
class _PartitionSummary:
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
) -> FitRecord:

    if not isinstance(density, SummarisedDensity):
        raise UnsupportedError(
            f"{density!r} needs all its training rows in memory. bp.Gaussian and bp.NaiveBayes can fit a Dask frame; "
            "for others take a sample: data.sample(frac=0.01).compute()."
        )
    if not isinstance(target, str | int):
        raise InputError("With a Dask frame, target must be the name of a column.")
    sample = as_frame(_one_pass(data, _first_rows, lambda first, second: _first_rows(pd.concat([first, second]))))
    if sample.empty:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    target = find_column(sample.columns, target, "target")
    sampled = layout_of(density, sample, target, features, distinct_labels(sample[target])[0])
    layout = _one_pass(data, lambda partition: sampled.widened_by(as_frame(partition)), Layout.union)
    summary = _one_pass(
        data, lambda partition: _PartitionSummary.of(partition, density, layout), _PartitionSummary.merged
    )
    require_classes(target, layout.labels, summary.label_counts.sum(), layout.label_dtype)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, layout.labels)
    posterior = density._posterior_from(summary.statistics, layout, options)
    return FitRecord(density, posterior, options, summary.label_counts, fixed_prior, sketch=summary.sketch)


def _first_rows(frame: pd.DataFrame) -> pd.DataFrame:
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
