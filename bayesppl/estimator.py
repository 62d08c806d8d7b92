"""`BayesClassifier`, the scikit-learn interface."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .data import (
    RowOptions,
    TableReading,
    as_coordinate,
    as_frame,
    by_position,
    in_order,
    label_codes,
    positions_of,
    scale_of,
    unmasked,
)
from .decisions import Rule, checked_rule, describe, labels_named_in, taken_actions
from .densities import Density, Options, as_density, require_proba, takes_sparse
from .densities.ensemble import Auto
from .errors import InputError
from .fitting import (
    Fit,
    TableArguments,
    UnseenLabels,
    checked_options,
    extend_by_sparse,
    learned_fit,
    record_of,
    train_on_table,
)
from .notices import Notice, notify, noting
from .prediction import Prediction, as_it_came, scores_of
from .wording import listed

type Table = pd.DataFrame | sparse.csr_array


@dataclasses.dataclass(frozen=True)
class RenumberedLabels(Notice):
    names: tuple[Any, ...]

    def message(self) -> str:
        return (
            f"y holds 0 to {len(self.names) - 1}, which are taken for {listed(self.names)} in that order, as "
            f"cross_val_predict and VotingClassifier number them (labels={list(self.names)!r} confirms that)."
        )


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier around `fit`. A DataFrame may hold categories.

    NaN and masked cells are missing. With `NaiveBayes`, `X` may be a sparse matrix.

    Parameters
    ----------
    density : default `Auto()`
        Its arguments can be searched as `density__<name>`.
    rule : default `MinError()`
        What `predict` follows. One that needs calibration is calibrated from the model after each fit.
    class_prior, correct, estimate, sampler, draws, tune, chains, sample_kwargs, progress
        As for `fit`.
    random_state : int or RandomState, optional
    features, unlabelled, mislabelled, class_prior_by, missing, not_na
        As for `fit`. By default identifiers, counters, dates and free text are left out.
    labels : list, optional
        The labels' order in `fit_`, which settles ties. `classes_` stays sorted, as scikit-learn's scorers assume.
        Where `cross_val_predict` or `VotingClassifier` numbers the labels from 0, these are what the numbers mean.
    check_feed : bool
        As for `Fit.predict`. Only `predict` refuses a broken feed.

    Attributes
    ----------
    fit_ : Fit
    rule_ : the rule, calibrated
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> bp.BayesClassifier(bp.Gaussian()).fit(X, y).predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    #: The sorted labels, where `y` held only their positions.
    _names: tuple[Any, ...] | None = None

    def __init__(
        self,
        density: Any = None,
        rule: Rule | None = None,
        *,
        class_prior: Any = None,
        correct: bool = True,
        estimate: str = "posterior",
        sampler: str = "auto",
        draws: int = 1000,
        tune: int = 1000,
        chains: int = 4,
        sample_kwargs: Any = None,
        random_state: Any = None,
        progress: bool = False,
        features: Any = None,
        labels: Any = None,
        unlabelled: str = "error",
        mislabelled: Any = None,
        class_prior_by: str | None = None,
        missing: Any = "auto",
        not_na: Any = None,
        check_feed: bool = True,
    ) -> None:
        self.density = density
        self.rule = rule
        self.class_prior = class_prior
        self.correct = correct
        self.estimate = estimate
        self.sampler = sampler
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.sample_kwargs = sample_kwargs
        self.random_state = random_state
        self.progress = progress
        self.features = features
        self.labels = labels
        self.unlabelled = unlabelled
        self.mislabelled = mislabelled
        self.class_prior_by = class_prior_by
        self.missing = missing
        self.not_na = not_na
        self.check_feed = check_feed

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        """Learn from these rows alone.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        y : array (row,)
        sample_weight : array (row,), optional
            How many times each row was seen, as `weights` in `bp.fit`.
        groups, time : array (row,), str or False, optional
            Whose each row is and when it was seen, as in `bp.fit`. A column of `X` that is named here is no feature.

        Returns
        -------
        self

        Raises
        ------
        InputError
            As for `bp.fit`.
        """
        frame, truth = self._labelled(X, y, reset=True)
        return self._start(frame, truth, y, _classes(truth, sample_weight), _row_options(sample_weight, groups, time))

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Self:
        """Learn from these rows too, with the result of one `fit` on all rows so far.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        y : array (row,)
        classes : array, optional
            Every label. It is needed only if the first rows hold just one; later rows may add labels.
        sample_weight, groups, time : optional
            As for `fit`.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `classes` disagrees with `y`, or with an earlier call.
        """
        started = hasattr(self, "fit_")
        given = y
        frame, y = self._labelled(X, y, reset=not started)
        seen = _classes(y, sample_weight)
        classes = None if classes is None else np.unique(_labels(classes))
        if classes is not None and len(unlisted := seen[positions_of(seen, classes.tolist()) < 0]):
            raise InputError(f"y holds {listed(unlisted)}, which classes does not list.")
        options = _row_options(sample_weight, groups, time)
        if not started:
            return self._start(frame, y, given, seen if classes is None else classes, options)
        if classes is not None and not len(classes) == len(self.classes_) == len(in_order([*classes, *self.classes_])):
            raise InputError(f"classes is {listed(classes)}, but earlier calls had {listed(self.classes_)}.")
        if sparse.issparse(frame):
            updated = learned_fit(lambda: extend_by_sparse(record_of(self.fit_), frame, self._named(y), options))
        else:
            updated = self.fit_.update(frame.assign(**{self.fit_.target: self._named(y)}), **options)
        return self._keep(updated, np.union1d(self.classes_, seen))

    def predict(self, X: Any, *, class_prior: Any = None, per: Any = None, without: Any = ()) -> np.ndarray:
        """Follow the rule.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        class_prior, per, without : optional
            As for `Fit.predict`, but matched by position. An array of priors is (row, label), as `predict_proba` is.

        Returns
        -------
        array (row,)
            The actions, which are the labels unless the rule has others.

        Raises
        ------
        NotFittedError
            Before `fit`.
        InputError
            If the rows look like a broken feed.
        """
        return self._actions(self._prediction(self._unlabelled(X), class_prior, per, without))

    def predict_proba(self, X: Any, *, class_prior: Any = None, per: Any = None, without: Any = ()) -> np.ndarray:
        """Give the posterior-predictive probabilities, corrected if held-out rows contradict the density.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        class_prior, per, without : optional
            As for `Fit.predict`, but matched by position. An array of priors is (row, label), as `predict_proba` is.

        Returns
        -------
        array (row, label)
            In the order of `classes_`.

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        return scores_of(self._prediction(self._unlabelled(X), class_prior, per, without)).proba[
            :, self._label_positions
        ]

    def predict_log_proba(self, X: Any, *, class_prior: Any = None, per: Any = None, without: Any = ()) -> np.ndarray:
        """Give the logarithms of the probabilities, which stay finite where one underflows.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        class_prior, per, without : optional
            As for `Fit.predict`, but matched by position. An array of priors is (row, label), as `predict_proba` is.

        Returns
        -------
        array (row, label)

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        scores = scores_of(self._prediction(self._unlabelled(X), class_prior, per, without))
        with np.errstate(invalid="ignore"):
            centred = scores.log_density - scores.log_density.max(axis=1, keepdims=True)
            return log_softmax(centred + scores.shares.log_prior, axis=1)[:, self._label_positions]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of rows whose action is their label.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        y : array (row,)
            Read as in `fit`, so that the spellings of one label are one.
        sample_weight : array (row,), optional

        Returns
        -------
        float

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        actions = self._actions(as_it_came(self._prediction(self._unlabelled(X), None, None, ())))
        y = self._truth(y)
        check_consistent_length(actions, y, sample_weight)
        labelled = ~pd.isna(y)
        (taken, names), (true, labels) = (pd.factorize(one[labelled], use_na_sentinel=False) for one in (actions, y))
        right = positions_of(names, labels.tolist())[taken] == true
        return float(np.average(right, weights=None if sample_weight is None else np.asarray(sample_weight)[labelled]))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        if deep and isinstance(self.density, Density):
            params |= {
                f"density__{field.name}": getattr(self.density, field.name)
                for field in dataclasses.fields(self.density)
            }
        return params

    def set_params(self, **params: Any) -> Self:
        nested = {
            name.removeprefix("density__"): params.pop(name) for name in list(params) if name.startswith("density__")
        }
        super().set_params(**params)
        if nested and not isinstance(self._density(), Density):  # It is a classifier.
            self.density.set_params(**nested)
        elif nested:  # Densities are immutable, so setting an argument makes a new one.
            density = self._density()
            valid = [field.name for field in dataclasses.fields(density)]
            if unknown := [name for name in nested if name not in valid]:
                raise InputError(f"{density!r} has no argument {listed(unknown)}; it has {listed(valid) or 'none'}.")
            self.density = dataclasses.replace(density, **nested)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = isinstance(self.density, Density) and takes_sparse(self.density)
        return tags

    def _density(self) -> Density:
        return Auto() if self.density is None else self.density

    def _start(self, frame: Table, y: np.ndarray, as_given: Any, classes: np.ndarray, rows: RowOptions) -> Self:
        if len(classes) == 1:
            raise InputError(
                f"y holds one class, {listed(classes)}. A classifier needs two; see partial_fit's classes."
            )
        density, seed = as_density(self._density()), self.random_state
        require_proba(density, "a fit")
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))
        given = Options(self.estimate, self.sampler, self.draws, self.tune, self.chains, progress=self.progress)
        given = dataclasses.replace(given, sample_kwargs=self.sample_kwargs, correct=self.correct)
        options = checked_options(density, seed, given)
        self._names = self._names_behind(classes) if isinstance(as_given, np.ndarray) else None
        y, named, scale = self._named(y), self._named(classes), scale_of(as_given)
        # Listing the labels spares them the check for being a measurement, which scikit-learn has made.
        table = TableArguments(
            features=self.features,
            rows=rows | RowOptions(unlabelled=self.unlabelled, mislabelled=self.mislabelled),
            class_prior_by=self.class_prior_by,
            labels=TableReading(scale=scale).along_scale(in_order(named)) if self.labels is None else self.labels,
            missing=self.missing,
            not_na=self.not_na,
            keep_empty=True,
        )
        names = list(frame.columns) if isinstance(frame, pd.DataFrame) else [f"x{at}" for at in range(frame.shape[1])]
        self._columns_in, name = names, "label"
        while name in names:
            name += "_"
        target = pd.Series(pd.Categorical(as_given if scale else y), getattr(frame, "index", None), name=name)
        with noting(hold=UnseenLabels if self.labels is None else ()):  # Later calls of partial_fit bring their rows.
            fit = learned_fit(lambda: train_on_table(density, frame, target, table, self.class_prior, options))
        unseen = [
            label for label, at in zip(fit.labels, positions_of(fit.labels, named.tolist()), strict=True) if at < 0
        ]
        if self._names is not None:
            unseen = positions_of(unseen, self._names).tolist()
        return self._keep(fit, np.union1d(classes, unseen) if unseen else classes)

    def _names_behind(self, classes: np.ndarray) -> tuple[Any, ...] | None:
        """The labels that the arguments name, if scikit-learn has replaced them by their ranks from 0."""
        if classes.dtype.kind != "i" or not len(classes) or classes.min() < 0:
            return None
        rule = describe(checked_rule(self.rule))
        shares = self.class_prior.keys() if hasattr(self.class_prior, "keys") else None
        lists: list[Any] = [self.labels, shares, rule.loss and labels_named_in(rule.loss), rule.miss_limits]
        names = next((in_order(own) for own in lists if pd.api.types.is_list_like(own) and len(own)), ())
        ranks = range(max(len(names), len(classes)))
        as_they_are = (positions_of(names, ranks) >= 0).all() or (positions_of(classes, names) >= 0).all()
        if as_they_are or classes.max() not in ranks:
            return None
        if self.labels is not None and classes.max() < len(names):
            return names
        if not np.array_equal(classes, np.arange(len(names))):
            raise InputError(
                f"The arguments name {listed(names)}, but y holds {listed(classes)}. cross_val_predict and "
                "VotingClassifier number the labels so; for them, list all the real ones in labels=[...]."
            )
        notify(RenumberedLabels(names))
        return names

    def _named(self, y: np.ndarray) -> np.ndarray:
        if self._names is None:
            return y
        return as_coordinate(self._names)[label_codes(pd.Series(y), range(len(self._names)), "y")]

    def _actions(self, prediction: Prediction) -> np.ndarray:
        """One that is a label comes as `classes_` has it."""
        decision = self.rule_.decide(prediction)
        codes, labels = (
            taken_actions(decision).codes,
            positions_of(decision.actions, self._named(self.classes_).tolist()),
        )
        if (labels >= 0).all() and (codes >= 0).all():
            return self.classes_[labels[codes]]
        actions, is_label = decision.action.values.copy(), np.append(labels, -1)[codes] >= 0
        if self._names is not None:
            actions = actions.astype(object)
            actions[is_label] = self.classes_[labels[codes[is_label]]]
        return actions

    def _keep(self, fit: Fit, classes: np.ndarray) -> Self:
        self.rule_ = checked_rule(self.rule).calibrate_from_model(fit, seed=record_of(fit).options.seed)
        self.fit_ = fit
        self.classes_ = np.unique(_labels(classes))
        self._label_positions = positions_of(self._named(self.classes_), fit.labels)
        return self

    def _prediction(self, frame: Table, class_prior: Any, per: Any, without: Any) -> Prediction:
        if np.ndim(class_prior) == 2 and np.shape(class_prior)[0] == frame.shape[0]:
            named = hasattr(class_prior, "columns")
            class_prior = as_frame(class_prior, names=None if named else list(map(str, self._named(self.classes_))))
            class_prior.index = getattr(frame, "index", pd.RangeIndex(frame.shape[0]))
        return self.fit_.predict(
            frame, class_prior=class_prior, per=_by_position(per), without=without, check_feed=self.check_feed
        ).corrected

    def _truth(self, y: Any) -> np.ndarray:
        y = _labels(y)
        labelled = ~pd.isna(y)
        if self.unlabelled == "error" and not labelled.all():
            raise InputError(
                f"y contains NaN or None in {(~labelled).sum():,} of {len(y):,} rows. Label those rows, or leave them "
                'out with unlabelled="drop".'
            )
        return y

    def _labelled(self, X: Any, y: Any, reset: bool) -> tuple[Table, np.ndarray]:
        y = self._truth(y)
        present = _typed(y[~pd.isna(y)])
        assert_all_finite(present, input_name="y")
        check_classification_targets(present)
        frame = self._frame(X, reset)
        check_consistent_length(frame, y)
        return frame, y

    def _unlabelled(self, X: Any) -> Table:
        check_is_fitted(self)
        return self._frame(X, reset=False)

    def _frame(self, X: Any, reset: bool) -> Table:
        if sparse.issparse(X):
            return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        if hasattr(X, "columns"):  # Left as it is, so that categories stay categories.
            frame = as_frame(validate_data(self, X, reset=reset, skip_check_array=True))
        else:
            frame = as_frame(validate_data(self, unmasked(X), reset=reset, ensure_all_finite="allow-nan"))
        return frame if reset else frame.set_axis(self._columns_in, axis="columns")


def _row_options(weights: Any, groups: Any, time: Any) -> RowOptions:
    return RowOptions(groups=_by_position(groups), weights=_by_position(weights), time=_by_position(time))


def _by_position(values: Any) -> Any:
    """scikit-learn ignores an index. A column's name, None and False stay as they are."""
    return values if values is None or isinstance(values, str | bool) else np.asarray(unmasked(values))


def _labels(y: Any) -> np.ndarray:
    """A vector with one spelling of each label, as `bp.fit` reads them."""
    if type(y).__module__.startswith("polars.series"):  # NumPy has no type for its longest integers.
        y = by_position(y, len(y))
    dtypes = y.dtypes if isinstance(y, pd.DataFrame) else [getattr(y, "dtype", None)]
    if any(isinstance(dtype, pd.api.extensions.ExtensionDtype) for dtype in dtypes):
        y = np.asarray(y.astype(object))  # scikit-learn would turn Int64 and boolean into floats.
    y = column_or_1d(unmasked(y), warn=True)
    if y.dtype.kind not in "OSU":
        return y
    codes, seen = pd.factorize(y.astype(object))
    labels = in_order(seen)
    spelled = np.array([*(labels[at] for at in positions_of(seen, labels)), None], dtype=object)[codes]
    return spelled.astype(str) if y.dtype.kind in "SU" else _typed(spelled)


def _typed(labels: np.ndarray) -> np.ndarray:
    """Numbers and booleans leave an array of objects, in which scikit-learn cannot tell them from measurements."""
    return as_coordinate(labels.tolist()) if labels.dtype == object and not pd.isna(labels).any() else labels


def _classes(y: np.ndarray, weights: Any) -> np.ndarray:
    """The labels of the rows that count. Weights of the wrong shape are refused later."""
    counts = ~pd.isna(y)
    if np.shape(weights := _by_position(weights)) == y.shape:
        counts &= weights != 0
    return np.unique(_typed(y[counts]))
