"""`BayesClassifier`, the scikit-learn interface."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .data import as_frame, in_order, prior_vector
from .decisions import Rule, checked_rule, taken_actions
from .densities import Density, Options
from .densities.ensemble import Auto
from .errors import InputError
from .fitting import Fit, checked_options, diagnosed_fit, layout_of, record_of, train
from .numerics import log_of
from .prediction import Scores, scores_of
from .wording import listed


class BayesClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier around `fit`. NaN is a missing cell, and a DataFrame may hold categories.

    Parameters
    ----------
    density : default `Auto()`
        Its arguments can be searched as `density__<name>`.
    rule : default `MinError()`
        What `predict` follows. One that needs calibration is calibrated from the model after each fit.
    class_prior, estimate, sampler, draws, tune, chains, progress
        As for `fit`.
    random_state : int or RandomState, optional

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

    def __init__(
        self,
        density: Density | None = None,
        rule: Rule | None = None,
        *,
        class_prior: Any = None,
        estimate: str = "posterior",
        sampler: str = "auto",
        draws: int = 1000,
        tune: int = 1000,
        chains: int = 4,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.density = density
        self.rule = rule
        self.class_prior = class_prior
        self.estimate = estimate
        self.sampler = sampler
        self.draws = draws
        self.tune = tune
        self.chains = chains
        self.random_state = random_state
        self.progress = progress

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from these rows alone.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        y : array (row,)

        Returns
        -------
        self

        Raises
        ------
        InputError
            As for `bp.fit`.
        """
        frame, y = self._labelled(X, y, reset=True)
        return self._start(frame, y, np.unique(y))

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn from these rows too, with the result of one `fit` on all rows so far.

        Parameters
        ----------
        X : DataFrame or array (row, feature)
        y : array (row,)
        classes : array, optional
            Every label. It is needed only if the first rows hold just one; later rows may add labels.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `classes` disagrees with `y`, or with an earlier call.
        """
        started = hasattr(self, "fit_")
        frame, y = self._labelled(X, y, reset=not started)
        if classes is not None and len(unlisted := np.setdiff1d(y, classes)):
            raise InputError(f"y holds {listed(unlisted)}, which classes does not list.")
        if not started:
            return self._start(frame, y, np.unique(y if classes is None else classes))
        if classes is not None and set(classes) != set(self.classes_):
            raise InputError(f"classes is {listed(classes)}, but earlier calls had {listed(self.classes_)}.")
        updated = self.fit_.update(frame.assign(**{self.fit_.target: y}))
        return self._keep(updated, np.union1d(self.classes_, y))

    def predict(self, X: Any) -> np.ndarray:
        """Follow the rule.

        Parameters
        ----------
        X : DataFrame or array (row, feature)

        Returns
        -------
        array (row,)
            The actions, which are the labels unless the rule has others.

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        frame = self._unlabelled(X)
        decision = self.rule_.decide(self.fit_.predict(frame), frame)
        codes = taken_actions(decision).codes
        if decision.actions == self.fit_.labels and (codes >= 0).all():
            return self.classes_[codes]
        return decision.action.values.copy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the posterior-predictive probabilities.

        Parameters
        ----------
        X : DataFrame or array (row, feature)

        Returns
        -------
        array (row, label)
            In the order of `classes_`.

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        return self._scores(X).proba

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give the logarithms of the probabilities, which stay finite where one underflows.

        Parameters
        ----------
        X : DataFrame or array (row, feature)

        Returns
        -------
        array (row, label)

        Raises
        ------
        NotFittedError
            Before `fit`.
        """
        scores = self._scores(X)
        with np.errstate(invalid="ignore"):
            centred = scores.log_density - scores.log_density.max(axis=1, keepdims=True)
            return log_softmax(centred + log_of(scores.shares.mean), axis=1)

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
        if nested:  # Densities are immutable, so setting an argument makes a new one.
            density = self._density()
            valid = [field.name for field in dataclasses.fields(density)]
            if unknown := [name for name in nested if name not in valid]:
                raise InputError(f"{density!r} has no argument {listed(unknown)}; it has {listed(valid) or 'none'}.")
            self.density = dataclasses.replace(density, **nested)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _density(self) -> Density:
        return Auto() if self.density is None else self.density

    def _start(self, frame: pd.DataFrame, y: np.ndarray, classes: np.ndarray) -> Self:
        if len(classes) < 2:
            raise InputError(
                f"y holds one class, {listed(classes)}. A classifier needs two; see partial_fit's classes."
            )
        density, seed = self._density(), self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31))
        given = Options(self.estimate, self.sampler, self.draws, self.tune, self.chains, progress=self.progress)
        options = checked_options(density, seed, given)
        target, labels = "label", in_order(classes)
        while target in frame.columns:
            target += "_"
        # Categorical, since scikit-learn has already judged that these are classes and not a measurement.
        labelled = frame.assign(**{target: pd.Categorical(y, classes)})
        layout = layout_of(density, labelled, target, list(frame.columns), labels)
        prior = None if self.class_prior is None else prior_vector(self.class_prior, labels)
        self._columns_in = list(frame.columns)
        return self._keep(diagnosed_fit(lambda: train(density, layout.rows(labelled), options, prior)), classes)

    def _keep(self, fit: Fit, classes: np.ndarray) -> Self:
        self.rule_ = checked_rule(self.rule).calibrate_from_model(fit, seed=record_of(fit).options.seed)
        self.fit_, self.classes_ = fit, classes
        return self

    def _scores(self, X: Any) -> Scores:
        frame = self._unlabelled(X)
        return scores_of(self.fit_.predict(frame))

    def _labelled(self, X: Any, y: Any, reset: bool) -> tuple[pd.DataFrame, np.ndarray]:
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        frame = self._frame(X, reset)
        check_consistent_length(frame, y)
        return frame, y

    def _unlabelled(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._frame(X, reset=False)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if hasattr(X, "columns"):  # Left as it is, so that categories stay categories.
            frame = as_frame(validate_data(self, X, reset=reset, skip_check_array=True))
        else:
            frame = as_frame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        return frame if reset else frame.set_axis(self._columns_in, axis="columns")
