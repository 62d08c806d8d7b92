"""From a table to a `Fit`, in memory or over the partitions of a Dask frame."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import (
    Layout,
    Rows,
    RowSketch,
    Unusable,
    aligned,
    as_frame,
    by_position,
    distinct_labels,
    find_column,
    has_index,
    hash_rows,
    prior_vector,
    require_classes,
)
from ..densities import (
    Density,
    Options,
    Statistics,
    SummarisedDensity,
    posterior_from,
    require_supported,
    screened_out,
    statistics_of,
    typed_columns,
)
from ..errors import InputError, UnsupportedError, import_extra, require_choice, require_count
from ..notices import Notice, notify
from ..wording import spelled
from .fit import Fit, diagnosed_fit
from .record import FitRecord, train

#: The rows of a Dask frame that type its columns, and the partitions' summaries that one task merges.
_SAMPLE_ROWS = 5000
_MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class LeftOutColumns(Notice):
    reasons: tuple[Unusable, ...]

    def message(self) -> str:
        each = "; ".join(f"{name!r} ({why.value})" for name, why in zip(self.columns, self.reasons, strict=True))
        return f"Left out: {each}. To use such a column, name it in {spelled('features', '--features')}."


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

    Returns
    -------
    Fit
        Its `notices` hold what fitting warned of, such as columns left out, or problems in the sampling.

    Raises
    ------
    InputError
        If the target is no label, a cell is invalid, or the job is over a limit.
    UnsupportedError
        If the family lacks the estimate or the sampler, or cannot fit a Dask frame.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.Gaussian(), load_iris(as_frame=True).frame, "target", seed=1)
    >>> fit.labels
    (0, 1, 2)
    """
    options = checked_options(density, seed, Options(estimate, sampler, draws, tune, chains, progress=progress))
    learn = _train_on_partitions if type(data).__module__.startswith("dask") else _train_in_memory
    return diagnosed_fit(lambda: learn(density, data, target, features, class_prior, options))


def _train_in_memory(
    density: Density, data: Any, target: Any, features: Sequence[str] | None, class_prior: Any, options: Options
) -> FitRecord:
    rows = training_rows(density, data, target, features)
    return train(density, rows, options, None if class_prior is None else prior_vector(class_prior, rows.layout.labels))


def checked_options(density: Any, seed: int | None, given: Options) -> Options:
    if not isinstance(density, Density):
        if isinstance(density, type) and issubclass(density, Density):
            raise InputError(f"density is the class {density.__name__}; call it: bp.{density.__name__}().")
        hint = "Put @bp.density above the function." if callable(density) else "The order is (density, data, target)."
        raise InputError(f"density is a {type(density).__name__}, not a density such as bp.Gaussian(). {hint}")
    require_choice("estimate", given.estimate, ("posterior", "mle", "unbiased"))
    require_choice("sampler", given.sampler, ("auto", "nuts"))
    # An unseeded fit still records a seed, so that its answers repeat.
    counts = {"draws": given.draws, "tune": given.tune, "chains": given.chains}
    counts["seed"] = secrets.randbits(31) if seed is None else seed
    for name, count in counts.items():
        require_count(name, count, 1 if name in ("draws", "chains") else 0)
    require_supported(density, given.estimate, given.sampler)
    draws, tune, chains, seed = map(int, counts.values())
    return replace(given, draws=draws, tune=tune, chains=chains, seed=seed, progress=bool(given.progress))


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
    left_out: dict[str, Unusable] = {}
    if features is None:
        names = [name for name in frame.columns if name != target]
        left_out = screened_out(density, frame[names])
        names = [name for name in names if name not in left_out]
    else:
        wanted = [features] if isinstance(features, str) else features
        names = list(dict.fromkeys(find_column(frame.columns, name, "feature") for name in wanted))
        if target in names:
            raise InputError(f"features includes the target {target!r}. Take it out.")
    notice = LeftOutColumns(tuple(left_out.values()), columns=tuple(left_out))
    if not names:
        why = f" {notice}" if left_out else ""
        raise InputError(f"There is no column to learn from besides the target {target!r}.{why}")
    if left_out:
        notify(notice)
    empty = tuple(name for name, reason in left_out.items() if reason is Unusable.EMPTY)
    return Layout(typed_columns(density, frame[names], frame[target]), target, labels, str(frame[target].dtype), empty)


@dataclass(frozen=True, eq=False)
class _PartitionSummary:
    statistics: Statistics
    label_counts: np.ndarray
    sketch: RowSketch

    @classmethod
    def of(cls, partition: pd.DataFrame, density: SummarisedDensity, layout: Layout) -> Self:
        rows = layout.rows(as_frame(partition))
        return cls(statistics_of(density, rows), rows.label_counts, RowSketch.of(hash_rows(rows)))

    def merged(self, other: Self) -> Self:
        counts = self.label_counts + other.label_counts
        return type(self)(self.statistics.merged(other.statistics), counts, self.sketch.merged(other.sketch))


def _train_on_partitions(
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
    posterior = posterior_from(density, summary.statistics, layout, options)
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
