"""From a table to a `Fit`, in memory or over the partitions of a Dask frame."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import (
    FEW_NUMBERS,
    Design,
    Doubt,
    Layout,
    Ranges,
    RowOptions,
    Rows,
    RowSketch,
    TableReading,
    UnlabelledRows,
    UserTable,
    as_frame,
    bounded_sample,
    count_copies,
    distinct_labels,
    find_column,
    hash_rows,
    informative_gaps,
    likely_time,
    prior_vector,
    require_classes,
    sentinels_in,
    with_codes,
)
from ..densities import (
    Density,
    Options,
    Statistics,
    SummarisedDensity,
    as_density,
    checked_sample_kwargs,
    posterior_from,
    require_proba,
    require_supported,
    statistics_of,
    with_draws,
)
from ..errors import InputError, UnsupportedError, import_extra, require_choice, require_count
from ..notices import Notice, notify, noting
from ..wording import listed
from .candidates import Screening, unnamed_subject
from .fit import Fit, learned_fit
from .later_tables import later_table
from .record import FitRecord, latest_doubts, train
from .selected_labels import selection_doubts
from .sparse import train_on_sparse
from .table import LabelledTable, in_given_order, layout_of
from .table_arguments import AllBut, TableArguments

#: The rows of a Dask frame that type its columns, and the partitions' summaries that one task merges.
_SAMPLE_ROWS = 5000
_MERGED_AT_ONCE = 8
_DECIMAL = r"-?(0|[1-9]\d*)(\.\d+)?(E[-+]\d+)?"


def fit(
    density: Any,
    data: Any,
    target: Any,
    *,
    features: Sequence[str] | None = None,
    groups: Any = None,
    weights: Any = None,
    time: Any = None,
    labels: Sequence[Any] | None = None,
    unlabelled: str = "error",
    mislabelled: Any = None,
    missing: str | Sequence[str] = "auto",
    not_na: Any = None,
    class_prior: Any = None,
    class_prior_by: str | None = None,
    correct: bool = True,
    estimate: str = "posterior",
    sampler: str = "auto",
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    sample_kwargs: Mapping[str, Any] | None = None,
    idata: Any = None,
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Learn each label's density from labelled rows.

    Parameters
    ----------
    density : a built-in family such as `Gaussian()`, a function under `@density`, or a classifier
        A classifier is anything with scikit-learn's `fit` and `predict_proba`. A copy of it is trained.
    data : pandas, Polars or Dask DataFrame, or NumPy array
        An array's columns are named x0, x1, ... `NaiveBayes` also takes a SciPy sparse matrix.
    target : str, array or None
        The column that holds the labels, or the labels themselves. With None no row has a label: list them in
        `labels`, and let the density's priors say which is which.
    features : list of str, optional
        The columns to use. By default all are, except identifiers, counters, dates and free text.
    groups : str, array or False, optional
        Which rows belong to one subject, such as a patient. The fit then counts subjects and not rows, and answers for
        a new subject. A column named here is no feature, and the fit follows it in every later table that has it.
        By default they are the column that looks like a subject, if one does and `features` does not name it.
    weights : str or array, optional
        How many times each row was seen. The result is that of a table with so many such rows. A fraction counts as
        that part of a row, so the weights' sum is the amount of evidence. A column named here is no feature,
        and is followed as that of the groups is. Without weights, copies of a row are left out.
    time : str, array or False, optional
        When each row was seen, as numbers or dates. Whatever is held out is then a stretch of time, and rows count for
        less as far as their neighbours repeat them. With `groups`, subjects are held out too. A column named here
        is no feature, and is followed as that of the groups is. By default it is a column or index of dates in which
        close rows are far more alike than chance.
    labels : list, optional
        All the labels, in the order that results are to have. By default they are sorted, or in the order of an
        ordered Categorical.
    unlabelled : {"error", "drop", "use"}
        "drop" leaves out the rows that have no label, and says how many. "use" learns from them as far as that helps
        to predict held-out labels. It and `mislabelled` are for declared densities, `Gaussian` and `NaiveBayes`.
    mislabelled : mapping or DataFrame, optional
        For each true label, the chance that a row of it was recorded as another, or a pair such as `(2, 18)` for a Beta
        prior on that chance. A frame has P(recorded | true), with a row for each true label. Probabilities are then
        about the true label, and the labels of later tables are taken to be as often wrong.
    missing : {"auto", "ignorable", "informative"} or list of str
        The features whose missing cells are evidence: by default those in which they clearly depend on the label; or
        none, all, or those listed.
    not_na : number, list, or mapping from a column to either, optional
        Real values. Otherwise a code such as 999999, far from the rest of its column, is a missing cell.
    class_prior : mapping, optional
        Fixes the label shares. Otherwise they are learned, under a Dirichlet(1) prior.
    class_prior_by : str, optional
        A column, such as a site, for each of whose values the shares are learned apart. New rows need it too.
    correct : bool
        Score the training rows as if each were held out, and if they contradict the density's probabilities, learn
        the correction that rules then act on. A point estimate is never corrected.
    estimate : {"posterior", "mle", "unbiased", "map"}
        The last three are plug-ins, and have no draws. Conjugate families have "mle" and "unbiased". Declared
        densities have "mle", which ignores the priors, and "map", the mode of the posterior.
    sampler : {"auto", "nuts"}
        "auto" takes exact draws where the model is conjugate, and otherwise uses NUTS.
    draws, tune, chains : int
        Draws and NUTS tuning steps for each chain, and the number of chains.
    sample_kwargs : mapping, optional
        Further arguments of `pm.sample`, such as `{"target_accept": 0.95}`, wherever NUTS is used. The fit keeps them.
    idata : DataTree, optional
        For a declared density, draws of `density.model(data, target)` that were made elsewhere, such as by `pm.sample`,
        ADVI or Pathfinder. Nothing is sampled, and the fit cannot be updated.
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
        If the target is no label, a cell or a weight is invalid, the job is over a limit, `idata` is not of this
        model, or a point estimate does not exist.
    UnsupportedError
        If the family lacks the estimate or the sampler, or cannot fit a Dask frame.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bp.fit(bp.Gaussian(), load_iris(as_frame=True).frame, "target", seed=1)
    >>> fit.labels
    (0, 1, 2)
    """
    density = as_density(density, data)
    require_proba(density, "a fit")
    settings = checked_sample_kwargs(sample_kwargs)
    asked = Options(estimate, sampler, draws, tune, chains, progress=progress, sample_kwargs=settings, correct=correct)
    options = checked_options(density, seed, asked)
    learn = _train_on_partitions if type(data).__module__.startswith("dask") else train_on_table
    row_options = RowOptions(groups=groups, weights=weights, time=time, unlabelled=unlabelled, mislabelled=mislabelled)
    given = TableArguments(
        features=None if isinstance(features, AllBut) else features,
        no_features=features if isinstance(features, AllBut) else (),
        rows=row_options,
        labels=labels,
        missing=missing,
        not_na=not_na,
        class_prior_by=class_prior_by,
    )
    if idata is not None:
        return learned_fit(lambda: _with_given_draws(density, data, target, given, class_prior, options, idata))
    return learned_fit(lambda: learn(density, data, target, given, class_prior, options))


def train_on_table(
    density: Density,
    data: Any,
    target: Any,
    given: TableArguments,
    class_prior: Any,
    options: Options,
    drawn: Density | None = None,
) -> FitRecord:
    """`drawn` stands in for the density, if its draws were made elsewhere."""
    if sparse.issparse(data):
        return train_on_sparse(density, data, target, given, class_prior, options)
    table = LabelledTable.of(density, data, target, given)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, table.layout.labels)
    notify(*(selected := selection_doubts(table)))
    doubts = (*table.doubts, *selected)
    record = train(drawn or density, table.training_rows, options, fixed_prior, table.reading, doubts)
    return replace(record, unread=table.unread() if table.unread_names and not record.sums_out_labels else None)


def _with_given_draws(
    density: Density, data: Any, target: Any, given: TableArguments, class_prior: Any, options: Options, idata: Any
) -> FitRecord:
    drawn = with_draws(density, idata)
    if (options.estimate, options.sampler, options.sample_kwargs) != ("posterior", "auto", None):
        raise InputError("With idata nothing is sampled or estimated. Leave out estimate, sampler and sample_kwargs.")
    record = train_on_table(density, data, target, given, class_prior, options, drawn)
    assert record.posterior.draw_shape is not None
    chains, draws = record.posterior.draw_shape
    options = replace(options, sampler="given", chains=chains, draws=draws, tune=0)
    gaps = record.gaps and replace(record.gaps, options=options)
    return replace(record, density=density, options=options, gaps=gaps)


def checked_options(density: Any, seed: int | None, given: Options) -> Options:
    if not isinstance(density, Density):
        if isinstance(density, type) and issubclass(density, Density):
            raise InputError(f"density is the class {density.__name__}; call it: bp.{density.__name__}().")
        hint = "Put @bp.density above the function." if callable(density) else "The order is (density, data, target)."
        raise InputError(f"density is a {type(density).__name__}, not a density such as bp.Gaussian(). {hint}")
    require_choice("estimate", given.estimate, ("posterior", "mle", "unbiased", "map"))
    require_choice("sampler", given.sampler, ("auto", "nuts"))
    # An unseeded fit still records a seed, so that its answers repeat.
    counts = {"draws": given.draws, "tune": given.tune, "chains": given.chains}
    counts["seed"] = secrets.randbits(31) if seed is None else seed
    for name, count in counts.items():
        require_count(name, count, 1 if name in ("draws", "chains") else 0)
    if not isinstance(given.correct, bool | np.bool_):
        raise InputError(f"correct is {given.correct!r}; it must be True or False.")
    require_supported(density, given.estimate, given.sampler)
    draws, tune, chains, seed = map(int, counts.values())
    require_count("draws × chains", draws * chains)
    given = replace(given, sample_kwargs=checked_sample_kwargs(given.sample_kwargs))
    return replace(
        given,
        draws=draws,
        tune=tune,
        chains=chains,
        seed=seed,
        progress=bool(given.progress),
        correct=bool(given.correct),
    )


@dataclass(frozen=True, eq=False)
class _PartitionSummary:
    statistics: Statistics
    label_counts: np.ndarray
    sketch: RowSketch
    n_given: int
    n_unlabelled: int
    sample: Rows
    ranges: Ranges

    @classmethod
    def of(cls, partition: pd.DataFrame, density: SummarisedDensity, layout: Layout, reading: TableReading) -> Self:
        frame, design = _counted(partition, layout.target, reading)
        rows = layout.rows(frame, design)
        sketch = RowSketch.of(hash_rows(rows), design.frequencies)
        n_unlabelled = int(as_frame(partition)[layout.target].isna().sum())
        statistics, ranges = statistics_of(density, rows), Ranges.of(rows.values)
        return cls(statistics, rows.times_seen, sketch, len(partition), n_unlabelled, bounded_sample(rows), ranges)

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.statistics.merged(other.statistics),
            self.label_counts + other.label_counts,
            self.sketch.merged(other.sketch),
            self.n_given + other.n_given,
            self.n_unlabelled + other.n_unlabelled,
            bounded_sample(self.sample.followed_by(other.sample)),
            self.ranges.merged(other.ranges),
        )

    @property
    def telling_rows(self) -> Rows:
        """The sample, and a row for each extreme that it lacks, since a code may be too rare to be drawn."""
        drawn = Ranges.of(self.sample.values)
        ends = np.array([self.ranges.lowest, self.ranges.highest])
        ends[ends == [drawn.lowest, drawn.highest]] = np.nan
        return self.sample.followed_by(Rows(self.sample.layout, ends, np.zeros(2, dtype=np.int64)))


def _counted(partition: pd.DataFrame, target: str, reading: TableReading) -> tuple[pd.DataFrame, Design]:
    """A partition's rows that count, of which there may be none."""
    table = UserTable.of(partition, reading)
    with noting(hold=UnlabelledRows):  # They are told once, for all partitions.
        positions, design = table.counted(table.frame[target], or_none=True)
    return table.frame.iloc[positions], design


def _train_on_partitions(
    density: Density, data: Any, target: Any, given: TableArguments, class_prior: Any, options: Options
) -> FitRecord:
    if not isinstance(density, SummarisedDensity):
        raise UnsupportedError(
            f"{density!r} needs all its training rows in memory. bp.Gaussian and bp.NaiveBayes can fit a Dask frame; "
            "for others take a sample: data.sample(frac=0.01).compute()."
        )
    if given.needs_all_rows or target is None:
        raise UnsupportedError(
            "groups, time, informative gaps, class_prior_by and unknown labels need all the training rows in memory. "
            "Use data.compute(), or take a sample of whole subjects or stretches of time."
        )
    if not isinstance(target, str | int) or not isinstance(given.rows.get("weights"), str | int | None):
        raise InputError("With a Dask frame, target and weights must be the names of columns.")
    # Partitions with categories of their own would lose that type when joined, and numbers become measurements.
    categorical = [name for name, dtype in data.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    if unknown := [name for name in categorical if not data[name].cat.known]:
        ordered = {name: data[name].cat.as_known() for name in unknown if data[name].dtype.ordered}
        data = data.assign(**ordered).categorize([name for name in unknown if name not in ordered], index=False)
    headings = UserTable.of(pd.DataFrame(columns=data.columns).astype(data.dtypes)).told(given.rows)
    target = find_column(headings.frame.columns, target, "target")
    reading = given.reading_of(headings, target, density)

    def counted(partition: pd.DataFrame) -> pd.DataFrame:
        return _counted(partition, target, reading)[0]

    sample = _one_pass(data, lambda part: _first_rows(counted(part)), lambda *parts: _first_rows(pd.concat(parts)))
    if sample.empty:
        raise InputError("The table has no rows. A fit needs at least one row for each of two labels.")
    sample = sample.apply(_with_decimals_restored).assign(**{target: sample[target]})
    screening = Screening.of(density, sample, target, given, reading)
    labels, y = distinct_labels(sample[target])
    design = UserTable(sample, reading=reading).counted()[1]
    subject = unnamed_subject(density, sample, target, screening.candidates, given, y, design)
    if subject is not None and subject.handled:
        raise _needs_memory(
            f"Column {listed(subject.columns)} looks like a subject", "If it is none, pass groups=False"
        )
    sampled = replace(layout_of(density, sample, target, screening.candidates, labels), empty=screening.empty)
    if given.rows.get("time") is None and (time := likely_time(sample, sampled.rows(sample))) is not None:
        raise _needs_memory(
            f"Rows that are close in {listed(time.columns)} are alike", "To ignore that, pass time=False"
        )
    layout = _one_pass(data, lambda partition: sampled.widened_by(counted(partition)), Layout.union)
    order = reading.along_scale(layout.labels) if given.labels is None else in_given_order(given.labels, layout.labels)
    layout = replace(layout, labels=order)
    doubts: list[Doubt] = [] if subject is None else [subject]
    while True:  # A code shows only once every row has been read, and then they are read again.
        summarise = partial(_PartitionSummary.of, density=density, layout=layout, reading=reading)
        summary = _one_pass(data, summarise, _PartitionSummary.merged)
        sentinels = sentinels_in(summary.telling_rows, reading, handle=True)
        doubts = list(latest_doubts(*doubts, *sentinels))
        if not any(sentinel.handled for sentinel in sentinels):
            break
        reading = with_codes(reading, sentinels)
    if summary.n_unlabelled:
        notify(UnlabelledRows(summary.n_unlabelled, summary.n_given))
    if given.labels is None:
        require_classes(target, layout.labels, max(summary.n_given, summary.label_counts.sum()), layout.label_dtype)
    _require_nothing_to_mend(summary, reading)
    notify(*doubts)
    fixed_prior = None if class_prior is None else prior_vector(class_prior, layout.labels)
    posterior, counts = posterior_from(density, summary.statistics, layout, options), summary.label_counts
    record = FitRecord(density, posterior, options, counts, fixed_prior, None, summary.sketch, reading=reading)
    kept = summary.sample if options.corrects else None
    if summary.n_unlabelled:
        doubts += _selection_in_partitions(record, data, summary)
    return replace(record, doubts=(*screening.doubts, *doubts), sample=kept, ranges=summary.ranges)


def _selection_in_partitions(record: FitRecord, data: Any, summary: _PartitionSummary) -> list[Doubt]:
    """Thinning the labelled and the unlabelled rows apart leaves the test exact, and keeps the scarcer kind."""
    blank = data[find_column(data.columns, record.layout.target)].isna()
    kinds = [(data[blank], summary.n_unlabelled), (data[~blank], summary.n_given - summary.n_unlabelled)]
    parts = [rows.sample(frac=min(1, _SAMPLE_ROWS / size), random_state=0).compute() for rows, size in kinds]
    with noting(hold=Notice):  # All the rows have had their say.
        found = selection_doubts(later_table(record, pd.concat(parts, ignore_index=True), RowOptions()))
    notify(*found)
    return found


def _with_decimals_restored(cells: pd.Series) -> pd.Series:
    """Dask turns a column of `Decimal` into text. A few whole numbers, or leading zeros, are rather meant as text."""
    if not isinstance(cells.dtype, pd.StringDtype) or not (present := cells.dropna()).str.fullmatch(_DECIMAL).all():
        return cells
    measured = present.str.contains(".", regex=False).any() or present.nunique() > FEW_NUMBERS
    return pd.to_numeric(cells.astype(object)) if measured else cells


def _require_nothing_to_mend(summary: _PartitionSummary, reading: TableReading) -> None:
    sample = summary.sample
    # Only measurements can show, in a sample, that equal rows are no matter of chance.
    whole = sample.times_seen.sum() == summary.label_counts.sum()
    telling = whole or any(len(np.unique(cells)) > len(sample) / 2 for cells in sample.values.T)
    if reading.drops_copies and telling and count_copies(sample):
        raise _needs_memory(
            "Many rows are copies of others",
            "Or use data.drop_duplicates(); or if the repeats are real, name a column of ones in weights=",
        )
    if reading.finds_gaps and (gaps := informative_gaps(sample, reading)):
        raise _needs_memory(
            f"The gaps in {listed(gaps[0].columns)} depend on the label", 'To ignore them, pass missing="ignorable"'
        )


def _needs_memory(finding: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"{finding}, and allowing for that needs all rows in memory: data.compute(). {remedy}.")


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
