"""The `Fit`: what was learned, and the questions that can be put to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ..checking import ERROR_RATE, Check
from ..data import (
    NO_LABEL,
    RowOptions,
    Rows,
    UserTable,
    as_coordinate,
    find_column,
    moments_of,
    over_labels,
    over_rows,
    with_shared_time,
)
from ..densities import HasModel, point_parameters, require_density
from ..errors import AbsentColumnError, InputError, UnsupportedError, require_count, require_memory, require_share
from ..notices import Notice, notify, noting
from ..prediction import Prediction, SubjectTable, scores_of
from ..results import Estimate, Result
from ..storage import PathLike
from ..wording import listed
from .correcting import with_correction, without_features
from .correction import Corrected, Correction
from .criticism import checked, rows_to_check
from .diagnostics import Diagnostics, SamplingProblems, verdict_of
from .imperfect_labels import proba_given_recorded, recorded_codes
from .inference_data import by_name, label_parameters, posterior_tree, tree_with_rows
from .joining import JoinedRows
from .later_tables import later_table, with_new_codes_missing
from .prevalence import estimate_shares
from .record import FitRecord
from .saved_file import write_fit
from .scoring import ScoredRows, checked_log_density, unhideable_features, weights_of_evidence
from .simulation import FitSimulation, simulated
from .sparse import sparse_rows
from .updating import extend

if TYPE_CHECKING:
    import pymc as pm


class Fit(Result):
    """Class densities and label shares, ready to score new rows. Made by `fit`, `known`, `read_bif` or `load`.

    Attributes
    ----------
    notices : tuple
        What fitting warned of. Each has the `columns` that it concerns, and `str` gives its message.
    """

    notices: tuple[Notice, ...]
    _record: FitRecord

    def __init__(self, record: FitRecord, *, notices: Iterable[Notice] = ()) -> None:
        self._set(_record=record, notices=tuple(notices))

    @property
    def labels(self) -> tuple[Any, ...]:
        """The labels, in the type that they came in. They are sorted, unless `fit` or the target gave an order."""
        return self._record.layout.labels

    @property
    def target(self) -> str:
        """The name of the column that holds the labels."""
        return self._record.layout.target

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the density models."""
        return self._record.layout.named("feature")

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the density conditions on without modelling them."""
        return self._record.layout.named("covariate")

    @property
    def class_prior(self) -> xr.DataArray:
        """P(label | D) over `label`, or the shares that were fixed."""
        return over_labels(self._record.shares.mean, self.labels, "class_prior")

    @property
    def details(self) -> dict[str, Any]:
        """What the family chose or learned, such as `bandwidth`, `k`, `kinds`, `edges` or `members`."""
        return self._record.posterior.details()

    @property
    def parameters(self) -> dict[str, xr.DataArray]:
        """Each parameter's point estimate or posterior mean, with its coordinates. Empty if the family has none.

        With `class_prior_by` or unknown labels they include `class_prior`, and `mislabelled` if that is learned.
        """
        of_labels = label_parameters(self._record)
        means = by_name(of_labels.mean("draw")) if of_labels else {}
        return by_name(point_parameters(self._record.posterior)) | means

    @property
    def correction(self) -> Correction | None:
        """What rules make of the likelihood ratios, if held-out rows contradict the density. Otherwise None."""
        return self._record.correction

    @cached_property
    def model(self) -> "pm.Model | None":
        """The PyMC model, or None where there is no single one."""
        posterior = self._record.posterior
        return posterior.model() if isinstance(posterior, HasModel) else None

    @cached_property
    def idata(self) -> xr.DataTree:
        """The posterior draws over (chain, draw, ...), for ArviZ. A plug-in estimate raises `UnsupportedError`."""
        return posterior_tree(self._record)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Whether the sampling can be trusted: `ok`, `problems` and `summary`."""
        return Diagnostics(self._record)

    def predict(
        self,
        data: Any,
        *,
        class_prior: Any = None,
        without: Sequence[str] = (),
        per: Any = None,
        running: bool = False,
        time: Any = None,
        weights: Any = None,
        all_draws: bool = False,
        check_feed: bool = True,
    ) -> Prediction:
        """Give each row's posterior-predictive probability of each label.

        Parameters
        ----------
        data : pandas or Polars DataFrame, dict or array
            It needs the fit's features and covariates, and may have other columns. An array holds just those, in order,
            or those and the fit's groups, weights and counters. `NaiveBayes` also takes a SciPy sparse matrix.
            A missing cell is integrated out. So is a level that training did not have, or a code such as 999999 far
            outside the training range, with a warning. In a declared density with effects by group, a new group's
            effects are integrated over their population.
        class_prior : mapping or DataFrame, optional
            `{label: share}`, in place of the fit's own shares. A frame gives each row a prior of its own, such as its
            site's prevalence, in one column per label. It is matched by index.
        without : list of str
            Features to integrate out, whatever they hold. The table need not have them, and unlike a gap their absence
            is never evidence. A fit with a correction learns it again without them, once, which takes five fits.
        per : str or array, optional
            Give one answer for each value, such as a patient, from all of its rows. It takes those rows to have one
            label, and allows for how alike they are, which a fit with `groups` has learned. Under a declared density
            the rows share their groups' effects.
        running : bool
            With `per`, answer at each row instead, from that subject's rows up to the same `time`.
        time : str or array, optional
            When each row was seen, for `running`. By default it is the fit's own column.
        weights : str or array, optional
            With `per`, how many times each row was seen. By default it is the fit's own column, if that is there.
        all_draws : bool
            Use every draw for intervals, stability and regret. By default a row takes draws until those figures are
            close to their values under all: within 0.02, and regret within 0.005 of the range of the losses.
        check_feed : bool
            Rules refuse 20 rows or more in which a column is mostly far outside its training range, or is blank
            throughout although it was nearly always present. False lets them go on.

        Returns
        -------
        Prediction
            Over (row, label), under the index of `data`. With `per`, under its values in order of first appearance.
            It holds the model's own probabilities. Rules act on its `corrected`.

        Raises
        ------
        InputError
            If a column is absent, a cell is invalid, or the density cannot integrate out a missing one.
        UnsupportedError
            If `per` is given, and the fit has no groups or its family cannot join rows.

        Examples
        --------
        >>> days = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "play": ["yes", "yes", "no", "no"]})
        >>> bp.fit(bp.NaiveBayes(), days, "play").predict({"sky": ["sun", None]}).proba.values
        array([[0.25, 0.75],
               [0.5 , 0.5 ]])
        """
        if per is None and (weights is not None or running):
            raise InputError("weights and running change no single row's probabilities, so they go only with per.")
        if time is not None and not running:
            raise InputError("time orders a subject's rows, so it goes only with per and running=True.")
        with noting() as notices:
            record, table, values = _rows_to_score(self._record, data, without)
            source: ScoredRows | JoinedRows = ScoredRows(record, values)
            if per is None:
                log_density = checked_log_density(record, values, table.index, frame=table.frame)
            else:
                times = _times_of(table.told({"time": time})) if running else None
                source = JoinedRows.of(record, values, table.told({"weights": weights}), per, times)
                log_density = source.log_density()
                if not running:
                    table = SubjectTable.joining(table, source.subjects)
        prediction = Prediction(
            table,
            self.labels,
            log_density,
            record.shares_of(table) if class_prior is None else record.shares,
            source,
            notices=notices,
            all_draws=bool(all_draws),
            check_feed=bool(check_feed),
        )
        return prediction if class_prior is None else prediction.with_class_prior(class_prior)

    def update(self, data: Any, *, class_prior: Any = None, **row_options: Unpack[RowOptions]) -> "Fit":
        """Learn from more rows.

        Parameters
        ----------
        data : DataFrame
            Labelled rows. They may bring new labels and levels.
        class_prior : mapping, optional
            Fixes new label shares. It is needed if the shares were fixed and the rows bring a new label.
        **row_options
            `groups`, `weights`, `time` and `unlabelled`, as for `fit`. By default the fit's own are
            followed, and False turns a column off. Rows may belong to known subjects.

        Returns
        -------
        Fit
            A new one, equal to a fit on the old rows and these together.

        Raises
        ------
        InputError
            If there are no rows, a column is absent, or a cell is invalid.
        UnsupportedError
            If the parameters were given and not learned, or the draws were made elsewhere.
        """
        return learned_fit(lambda: extend(self._record, data, class_prior, row_options))

    def simulate(self, n: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draw labelled rows from the posterior predictive. Covariates are resampled from the training rows.

        Parameters
        ----------
        n : int
            How many rows.
        seed : int, optional

        Returns
        -------
        DataFrame
            The features, the covariates and the target. Cells are missing only where gaps are informative.

        Raises
        ------
        InputError
            If `n` is not a positive whole number, or the rows would not fit in memory.
        UnsupportedError
            If the density cannot simulate.
        """
        require_count("n", n)
        layout, rng = self._record.layout, np.random.default_rng(seed)
        require_memory(n * (len(layout.columns) + 1), f"{n:,} simulated rows", "Simulate them in batches.")
        y = rng.choice(layout.n_labels, size=n, p=self._record.shares.mean)
        values = simulated(self._record, y, rng)
        return layout.decode(values, y).drop(columns=list(layout.named("context")))

    def explain(self, data: Any, *, class_prior: Any = None, without: Sequence[str] = ()) -> xr.DataArray:
        """Each feature's weight of evidence: a label's log odds given the row, less those without that feature.

        Parameters
        ----------
        data, class_prior, without
            As for `predict`.

        Returns
        -------
        DataArray (row, feature, label)
            In nats. Positive speaks for the label. A missing cell weighs 0 unless gaps are informative, and one that
            cannot be integrated out is NaN.

        Raises
        ------
        InputError
            As for `predict`.
        UnsupportedError
            If the fit declares only P(label | x), and so cannot integrate a feature out.
        """
        require_density(self._record.posterior, "a weight of evidence")
        frame = self._record.table(data).frame
        require_memory(
            len(frame) * len(self.features) * len(self.labels), "The weights", "Explain the rows in batches."
        )
        scores = scores_of(self.predict(data, class_prior=class_prior, without=without))
        assert isinstance(scores.source, ScoredRows)
        prior = scores.shares.mean if scores.shares.by_row is None else scores.shares.by_row
        weights = weights_of_evidence(scores.source.record, scores.source.values, scores.log_density, prior)
        return over_rows(weights, frame.index, "weight_of_evidence", feature=self.features, label=self.labels)

    def wrong_label_proba(self, data: Any) -> xr.DataArray:
        """Each row's probability that its recorded label is wrong, for a fit with `mislabelled`.

        Parameters
        ----------
        data : DataFrame
            Rows with their recorded labels: the training rows, or others.

        Returns
        -------
        DataArray (row)
            NaN for a row without a label. It rests on the corrected probabilities, if the fit has a correction.

        Raises
        ------
        InputError
            If the fit takes its labels to be right.
        """
        if (mislabelling := self._record.mislabelling) is None:
            raise InputError("This fit takes its labels to be right. Fit with mislabelled=, such as (2, 18).")
        # A fixed class prior is that of new rows, and these were sampled as the training rows were.
        counts = self._record.label_counts
        shares = (
            None if self._record.fixed_prior is None else dict(zip(self.labels, counts / counts.sum(), strict=True))
        )
        scores = scores_of(self.predict(data, class_prior=shares).corrected)
        assert scores.source is not None
        recorded, every_row = (
            recorded_codes(scores.table.column(self.target, "target"), self.labels),
            np.arange(len(scores.index)),
        )
        log_joint = scores.source.as_if_new(every_row, scores.log_density) + scores.shares.log_prior
        wrong = 1 - proba_given_recorded(log_joint, recorded, mislabelling)[every_row, recorded]
        return over_rows(np.where(recorded == NO_LABEL, np.nan, wrong), scores.index, "wrong_label_proba")

    def check(self, data: Any = None, **row_options: Unpack[RowOptions]) -> Check:
        """Find what is wrong with the density, what each fault costs in log loss, and the code that would mend it.

        It compares the rows with the model's simulations of them, column by column and pair by pair within each label.
        It also tries the columns that the density leaves out and, for `observed=y`, curves and interactions. About one
        sound model in twenty has a finding by chance.

        Parameters
        ----------
        data : DataFrame, optional
            Labelled rows, old or new. By default they are the training rows that the fit keeps.
        **row_options
            As for `update`.

        Returns
        -------
        Check
            Its `findings` come costliest first.

        Raises
        ------
        InputError
            If the fit keeps no rows and none are given, or `data` lacks a column.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> bp.fit(bp.NaiveBayes(), iris, "target", seed=1).check().findings[0].kind
        'dependence'
        """
        return checked(self._record, *rows_to_check(self._record, data, row_options), ERROR_RATE, seed=0)

    def estimate_class_prior(self, data: Any, *, prob: float = 0.9) -> Estimate:
        """Estimate the label shares among unlabelled rows, assuming that only the shares have shifted.

        Parameters
        ----------
        data : DataFrame
            As for `predict`. The fit's columns of groups and weights are followed, if they are there.
        prob : float
            The probability that the interval holds. It allows for chance and for θ, but not for a wrong model.

        Returns
        -------
        Estimate
            Each part is over `label`. It can be passed on as a `class_prior`.

        Raises
        ------
        InputError
            If no label could have produced any of the rows.
        """
        require_share("prob", prob)
        scores = scores_of(self.predict(data).corrected)
        assert isinstance(scores.source, ScoredRows)
        positions, design = scores.table.counted()
        design = with_shared_time(design, np.full(len(positions), NO_LABEL), self._record.design)
        figures = estimate_shares(scores.source.take(positions), scores.log_density[positions], design, prob)
        return Estimate(*(over_labels(figure, self.labels, "class_prior") for figure in figures))

    def to_arviz(
        self,
        data: Any = None,
        *,
        log_likelihood: bool | str = True,
        posterior_predictive: bool = False,
        prior_predictive: bool = False,
        seed: int | None = None,
    ) -> xr.DataTree:
        """`idata` with further groups, for `az.loo`, `az.compare`, `az.psense_summary` and the predictive checks.

        Parameters
        ----------
        data : DataFrame, optional
            The training rows with their labels; needed when the fit keeps only sufficient statistics.
        log_likelihood : bool or "label"
            Add log p(row | its label, θ) for every draw and row, and the log prior. "label" adds log P(label | row, θ)
            instead, so that `az.compare` ranks fits by how well they classify; the observed and predicted values
            are then the labels' positions. A fit with `observed=y` always gives that.
        posterior_predictive, prior_predictive : bool
            Add copies of the rows under each posterior draw, or 500 prior draws, with the labels and covariates kept.
        seed : int, optional

        Returns
        -------
        DataTree
            The added groups are over (chain, draw, row), except `prior`, and `observed_data`, which is over `row`.

        Raises
        ------
        InputError
            If the fit does not keep all its training rows, and none are given.
        UnsupportedError
            For a plug-in estimate, or a group that the density cannot give, such as the log likelihood of the
            bootstrap draws of `Parzen` and `KNN`.
        """
        kept = data is None or self._record.sums_out_labels
        rows: Rows | None = self._record.rows if kept else later_table(self._record, data, {}, training=True).rows
        if rows is None or not len(rows):
            raise InputError("This fit does not keep all its rows. Pass them with their labels: fit.to_arviz(data).")
        rng = np.random.default_rng(seed)
        return tree_with_rows(self._record, rows, log_likelihood, posterior_predictive, prior_predictive, rng)

    def save(self, path: PathLike) -> None:
        """Write one netCDF file, which `load` and ArviZ open. Unlike a pickle, it opens in every later release.

        Parameters
        ----------
        path : str or Path
            An interrupted save leaves an older file there whole.

        Raises
        ------
        InputError
            If the path cannot be written.
        """
        write_fit(self._record, path)

    def _simulation(self) -> FitSimulation:
        return FitSimulation(self._record)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), notices=self.notices), (replace(self._record, held_out=None, unread=None),)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        record = self._record
        names = {"Features": self.features, "Covariates": self.covariates}
        sentences = [
            f"{role} ({len(held)}): {', '.join(held[:12])}" + (", ..." if len(held) > 12 else "")
            for role, held in names.items()
            if held
        ]
        sentences += record.design_in_words()
        if record.correction is not None:
            sentences.append(str(Corrected.of(record.correction)))
        for name, detail in self.details.items():
            if isinstance(detail, pd.DataFrame):
                sentences += [f"{name}:", *detail.to_string(float_format="{:.3g}".format).splitlines()]
            elif isinstance(detail, str | int | float):
                sentences.append(f"{name}: {detail:.4g}" if isinstance(detail, float) else f"{name}: {detail}")
        table = pd.DataFrame(
            {"rows": record.label_counts, "class prior": record.shares.mean},
            index=pd.Index(as_coordinate(self.labels), name=self.target),
        )
        if record.reading.class_prior_by is not None:
            each = zip(record.reading.populations[:12], record.population_shares, strict=False)
            table = table.assign(**{f"in {population}": shares for population, shares in each})
        title = f"Fit of {record.density!r}" + (f" to {record.n_rows:,} rows" if record.n_rows else "")
        shown = table if record.n_rows else table[["class prior"]]
        return title, [*sentences, verdict_of(self.diagnostics), *self.diagnostics.problems], shown


def _times_of(table: UserTable) -> np.ndarray:
    if (cells := table.option("time")) is None or (moments := moments_of(cells)).hasnans:
        raise InputError("running=True needs the order of each subject's rows. Give every row's time in time=.")
    return moments.to_numpy()


def _rows_to_score(record: FitRecord, data: Any, without: Any) -> tuple[FitRecord, UserTable, np.ndarray]:
    features = record.layout.named("feature")
    given = without if pd.api.types.is_list_like(without) else [] if without is None else [without]
    if not len(given):
        if sparse.issparse(data):
            return record, *sparse_rows(record, data)
        table = record.table(data)
        return record, *_without_new_codes(record, table, record.encode(table.frame))
    require_density(record.posterior, "leaving a feature out")
    try:
        names = tuple(sorted({find_column(pd.Index(features), name) for name in given}))
    except AbsentColumnError as error:
        raise InputError(f"without names {error.column!r}, but the features are {listed(features, 25)}.") from None
    if gappy := [name for name in unhideable_features(record) if name in names]:
        raise UnsupportedError(
            f"A classifier in this fit has learned what a gap in {listed(gappy)} says, so it cannot leave that out. "
            "Fit again without it, by features=."
        )
    table = record.table(data)  # It keeps those columns, which a loss may read.
    values = record.encode(table.frame.assign(**dict.fromkeys(names, np.nan)))
    return without_features(record, names), *_without_new_codes(record, table, values)


def _without_new_codes(record: FitRecord, table: UserTable, values: np.ndarray) -> tuple[UserTable, np.ndarray]:
    frame, values = with_new_codes_missing(record, table.frame, values)
    return table if frame is table.frame else replace(table, frame=frame), values


def record_of(fit: Any) -> FitRecord:
    if not isinstance(fit, Fit):
        raise InputError(f"Expected a Fit from bp.fit, bp.known or bp.load, not a {type(fit).__name__}.")
    return fit._record


def learned_fit(learn: Callable[[], FitRecord]) -> Fit:
    """The fit of a record that has just learned from rows, corrected if they contradict it."""
    return diagnosed_fit(lambda: with_correction(learn()))


def diagnosed_fit(make_record: Callable[[], FitRecord]) -> Fit:
    """The fit of a new record, with the notices that making it gave, and one more if its sampling has problems."""
    with noting() as notices:
        record = make_record()
        diagnostics = Diagnostics(record)
        if not diagnostics.ok:
            notify(SamplingProblems(diagnostics.problems))
    fit = Fit(record, notices=notices)
    vars(fit)["diagnostics"] = diagnostics
    return fit
