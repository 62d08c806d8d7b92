"""Anything with scikit-learn's `fit` and `predict_proba`, as a model of P(label | x).

Its probabilities over the label shares that it was trained on are in proportion to the likelihoods.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..data import Column, Layout, Rows, as_coordinate, find_column, plain, positions_of
from ..errors import InputError
from ..notices import CalibrationWarning, Notice
from ..numerics import log_of
from ..storage import State
from ..wording import listed
from .base import Density, Options, Posterior
from .capabilities import ForgetsRows, HasIdentity, ModelsLabel, ReadsCells, Saveable, lacks
from .estimators import (
    arguments_named,
    columns_named_in,
    estimator_name,
    require_classifier,
    splits_by_groups,
    weighted_rows,
)

#: The arguments by which scikit-learn's classifiers are given label shares other than those of their rows.
_OWN_PRIORS = ("class_weight", "class_prior", "priors")
#: The training rows whose scores tell one trained classifier from another.
_TELLING_ROWS = 200


@dataclass(frozen=True)
class TwoClassPriors(Notice):
    classifier: str
    argument: str
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"The probabilities of {self.classifier} are moved from the training rows' label shares to class_prior, "
            f"but its {self.argument} has moved them already, so they will be off. Leave one of the two out."
        )

    @property
    def topic(self) -> tuple[type, Any]:
        return type(self), self.classifier


@dataclass(frozen=True, repr=False)
class Classifier(Density):
    estimator: Any
    #: The user's table is an array, so the estimator gets one.
    takes_array: bool = False

    name: ClassVar[str] = "classifier"
    _in_the_shell: ClassVar[bool] = False
    _may_simulate: ClassVar[bool] = False
    _integrates_gaps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        from sklearn import clone

        require_classifier(self.estimator)
        object.__setattr__(self, "estimator", clone(self.estimator, safe=False))  # The user may go on to change it.

    def __repr__(self) -> str:
        return f"{estimator_name(self.estimator)}()"

    @property
    def gives_proba(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    def _named_columns(self) -> frozenset[str]:
        return columns_named_in(self.estimator)

    def _class_prior_doubts(self) -> tuple[Notice, ...]:
        return tuple(TwoClassPriors(repr(self), key) for key in self._own_priors())

    def _own_priors(self) -> list[str]:
        own = arguments_named(self.estimator, *_OWN_PRIORS) if self.gives_proba else {}
        return [key for key, value in own.items() if value is not None]

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        named = self._named_columns()
        return tuple(_as_it_is(frame[name], name in named) for name in frame.columns)

    def _settings(self) -> dict[str, Any]:
        return {"estimator": repr(self)}

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        import sklearn

        model = sklearn.clone(self.estimator, safe=False)
        if unseeded := [key for key, seed in arguments_named(model, "random_state").items() if seed is None]:
            model.set_params(**dict.fromkeys(unseeded, options.seed % 2**32))
        positions, arguments = weighted_rows(model, rows.design.seen(len(rows)))
        if rows.design.clusters is not None and splits_by_groups(model):
            arguments["groups"] = rows.design.clusters[positions]
        shares = _shares(rows.times_seen)
        heads = np.bincount(rows.y, rows.design.headcount(len(rows)), rows.layout.n_labels)
        prior = shares if self._own_priors() else _shares(heads)
        trained = TrainedClassifier(rows.layout, self, model, shares, prior, rows.values[:_TELLING_ROWS])
        features, y = trained.features(rows.values[positions]), trained.classes[rows.y[positions]]
        # With routing on, each step would have to ask for the weights first.
        with trained.blamed(), sklearn.config_context(enable_metadata_routing=False if arguments else None):
            model.fit(features, y, **arguments)
        trained.known = positions_of(getattr(model, "classes_", np.unique(y)), trained.classes.tolist())
        return trained


@dataclass(eq=False)
class TrainedClassifier(Posterior, ModelsLabel, ReadsCells, Saveable, ForgetsRows, HasIdentity):
    layout: Layout
    density: Classifier
    model: Any
    #: Of the labels among the rows that it was trained on, and with each subject counted once.
    shares: np.ndarray
    class_prior: np.ndarray
    some_rows: np.ndarray
    #: The label of each column of `predict_proba`, by its position.
    known: np.ndarray = field(init=False)

    has_density = False
    weighs_draws = False
    affordable_rows = 20_000

    @property
    def classes(self) -> np.ndarray:
        """The labels themselves, since `class_weight` names them; or their positions, if scikit-learn refuses them."""
        labels = self.layout.labels
        usual = all(isinstance(label, str) or float(label).is_integer() for label in labels)
        return as_coordinate(labels) if usual and len(set(map(type, labels))) == 1 else np.arange(len(labels))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self.log_density_of_cells(values, None)

    def log_density_of_cells(self, values: np.ndarray, frame: pd.DataFrame | None) -> np.ndarray:
        proba = np.zeros((len(values), self.layout.n_labels))
        if not len(values):
            return proba
        features = self.features(values, frame)
        with self.blamed():
            if self.density.gives_proba:
                proba[:, self.known] = self.model.predict_proba(features)
            else:
                proba[:] = np.ravel(self.model.predict(features))[:, None] == self.classes
        return log_of(proba) - np.log(self.shares)

    def features(self, values: np.ndarray, frame: pd.DataFrame | None = None) -> Any:
        """In the types that they had in training. A new level, which has no code, comes from `frame`."""
        features = self.layout.decode(values)
        for column in self.layout.columns:
            cells = features[column.name]
            if column.categorical and frame is not None and not isinstance(column.dtype, pd.CategoricalDtype):
                written = frame[find_column(frame.columns, column.name)].to_numpy(object)
                cells = cells.astype(object).where(cells.notna(), written)
            # Plain integers and booleans hold no missing cell, and a new row may have a fraction.
            plain_numbers = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"
            if plain_numbers or (not column.categorical and column.integer and column.dtype.kind != "f"):
                features[column.name] = cells.astype(float) if cells.hasnans else cells.infer_objects()
            else:
                features[column.name] = cells.astype(column.dtype)
        return features.to_numpy(copy=True) if self.density.takes_array else features

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"The classifier {self.density!r} failed. It gets the columns {listed(self.layout.names)} as they are, "
                f"so text or missing cells need an encoder or an imputer in a pipeline. It said: {error}"
            ) from error

    def label_shares(self) -> np.ndarray:
        return self.class_prior

    def label_share_draws(self) -> np.ndarray:
        return np.empty((0, len(self.shares)))

    def details(self) -> dict[str, str]:
        return {"declares": f"P({self.layout.target} | features), and no density of the features"}

    def identity(self) -> State:
        return {"scores": self.log_density(self.some_rows).round(9)}

    def without_rows(self) -> Posterior:
        """It cannot be saved, so it reaches no file."""
        return self

    def state(self) -> State:
        raise lacks(
            f"holds the classifier {self.density!r}, which only a pickle could store, and a saved fit holds none. Fit "
            "it again where you need it, or pickle the fit yourself. Its rule can be saved as usual."
        )


def as_density(candidate: Any, data: Any = None) -> Any:
    """A classifier as a density, for the table `data`. Anything else is left as it is."""
    if isinstance(candidate, Density) or not callable(getattr(candidate, "fit", None)):
        return candidate
    return Classifier(candidate, takes_array=isinstance(data, np.ndarray | list))


def require_proba(density: Any, purpose: str) -> None:
    if isinstance(density, Classifier) and not density.gives_proba:
        raise InputError(
            f"The classifier {density!r} has no predict_proba, which {purpose} needs. Wrap it in "
            "sklearn.calibration.CalibratedClassifierCV."
        )


def _shares(counts: np.ndarray) -> np.ndarray:
    """A label with no rows has no probability, and any share will do for it."""
    counts = np.where(counts > 0, counts, counts.max())
    return counts / counts.sum()


def _as_it_is(cells: pd.Series, named: bool) -> Column:
    """Free text and dates, which only a column that is asked for by name can hold, go by their distinct values."""
    if named and cells.dtype.kind not in "biuf" and not isinstance(cells.dtype, pd.CategoricalDtype):
        return Column(str(cells.name), tuple(map(plain, cells.dropna().unique())), dtype=cells.dtype)
    return replace(Column.of(cells), dtype=cells.dtype)
