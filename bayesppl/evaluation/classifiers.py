"""A scikit-learn classifier in the place of a density, so that both meet the same folds and the same rule."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..data import Design, as_coordinate, positions_of
from ..decisions import Rule, describe
from ..densities import Options
from ..densities.naive_bayes import NaiveBayes
from ..errors import InputError, UnsupportedError
from ..notices import CalibrationWarning, Notice, notify
from ..numerics import log_of
from ..prediction import LabelShares, Prediction
from ..results import UNDEFINED, Estimate
from ..wording import listed
from .evaluation import Evaluation
from .experiment import Experiment

#: A budget of time and memory: the rows that whole weights are repeated to, for a classifier that takes no weights.
_MOST_REPEATED = 200_000
#: The arguments by which scikit-learn's classifiers are given label shares other than those of their rows.
_OWN_PRIORS = ("class_weight", "class_prior", "priors")


@dataclass(frozen=True)
class TwoClassPriors(Notice):
    classifier: Any
    argument: str
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"The probabilities of {self.classifier!r} are moved from the training rows' label shares to class_prior, "
            f"but its {self.argument} has moved them already, so they will be off. Leave one of the two out."
        )

    @property
    def topic(self) -> tuple[type, Any]:
        return type(self), self.classifier


class LabelEvaluation(Evaluation):
    """Of a classifier that gives labels alone, and so lacks the figures that judge probabilities."""

    log_loss: Estimate = UNDEFINED
    brier: Estimate = UNDEFINED
    expected_risk: Estimate = UNDEFINED
    calibration_error: float = np.nan
    auc: float = np.nan


def is_estimator(candidate: Any) -> bool:
    return hasattr(candidate, "fit") and hasattr(candidate, "get_params")


def estimator_name(estimator: Any) -> str:
    """Its class, or that of a pipeline's last step."""
    return type([estimator, *(step for _, step in _steps(estimator))][-1]).__name__


@dataclass(frozen=True, eq=False)
class ClassifierExperiment(Experiment):
    """Its `density` is never fitted. It only reads the table, as any family for mixed columns would."""

    classifier: Any
    name: Any
    #: The user passed an array, so the classifier gets one.
    takes_array: bool

    has_density = False

    @classmethod
    def of_classifier(cls, name: Any, classifier: Any, data: Any, target: Any, rule: Rule, **fit_options: Any) -> Self:
        _require_suited(name, classifier, rule)
        for_densities = {field.name for field in fields(Options)} - {"seed", "progress"}
        others = {option: value for option, value in fit_options.items() if option not in for_densities}
        read = Experiment.of(NaiveBayes(), data, target, **others)
        if read.class_prior is not None and hasattr(classifier, "predict_proba"):
            notify(*(TwoClassPriors(name, key) for key, value in _arguments(classifier, *_OWN_PRIORS) if value))
        return cls(**vars(read), classifier=classifier, name=name, takes_array=isinstance(data, np.ndarray | list))

    @property
    def gives_proba(self) -> bool:
        return hasattr(self.classifier, "predict_proba")

    @cached_property
    def columns(self) -> list[str]:
        """Those that a density is offered, and any that a `ColumnTransformer` asks for by name, such as free text."""
        table, parts = self.table, [self.classifier, *self.classifier.get_params().values()]
        selections = [selection for part in parts for *_, selection in getattr(part, "transformers", ())]
        named = {name for selection in selections for name in np.ravel(selection).tolist() if isinstance(name, str)}
        named -= {table.layout.target, *table.candidates}
        return [*table.candidates, *(name for name in table.frame.columns if name in named)]

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels themselves, since `class_weight` names them; or their positions, if scikit-learn refuses them."""
        usual = all(isinstance(label, str) or float(label).is_integer() for label in self.labels)
        return (
            as_coordinate(self.labels)
            if usual and len(set(map(type, self.labels))) == 1
            else np.arange(len(self.labels))
        )

    def features(self, frame: pd.DataFrame) -> Any:
        chosen = frame[self.columns].copy()  # A step may work in place.
        return chosen.to_numpy(copy=True) if self.takes_array else chosen

    def trained(self, entries: np.ndarray) -> "TrainedClassifier":
        import sklearn

        positions, y, design = self.sample(entries)
        model = sklearn.clone(self.classifier)
        unseeded = [key for key, seeded in _arguments(model, "random_state") if not seeded]
        model.set_params(**dict.fromkeys(unseeded, self.options.seed % 2**32))
        rows, arguments = self._weighted(design, len(y))
        if design.subjects is not None and _splits_by_groups(model):
            arguments["groups"] = design.subjects[rows]
        # With routing on, each step would have to ask for the weights first.
        with self.blamed(), sklearn.config_context(enable_metadata_routing=False if arguments else None):
            model.fit(self.features(self.table.frame.iloc[positions[rows]]), self.classes[y[rows]], **arguments)
        # A label with no rows has no probability, and any share will do for it.
        counts = np.bincount(y, design.frequencies, len(self.labels))
        counts = np.where(counts > 0, counts, counts.max())
        return TrainedClassifier(self, model, counts / counts.sum())

    def _weighted(self, design: Design, n_rows: int) -> tuple[np.ndarray, dict[str, Any]]:
        """The rows to train on, and the arguments of `fit`. Repeated rows also reach steps that take no weights."""
        rows, seen = np.arange(n_rows), design.seen(n_rows)
        if (seen == 1).all():
            return rows, {}
        takes = _weight_arguments(self.classifier)
        if not all(takes) and np.allclose(seen, seen.round(), 1e-12, 0) and seen.sum() <= _MOST_REPEATED:
            return rows.repeat(seen.round().astype(np.int64)), {}
        if not takes[-1]:
            raise InputError(
                f"The classifier {self.name!r} takes no sample_weight, and rows can be repeated in its place only for "
                f"whole weights that add up to {_MOST_REPEATED:,} at most. Use a classifier that takes weights."
            )
        return rows, dict.fromkeys(filter(None, takes), seen)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"The classifier {self.name!r} failed on a fold. It gets the columns {listed(self.columns)} as they "
                f"are, so text or missing cells need an encoder or an imputer in a pipeline. It said: {error}"
            ) from error


@dataclass(frozen=True, eq=False)
class TrainedClassifier:
    experiment: ClassifierExperiment
    model: Any
    #: The label shares that it was trained on. Its probabilities over these are in proportion to the likelihoods.
    shares: np.ndarray

    def predict(self, data: pd.DataFrame) -> Prediction:
        own, features = self.experiment, self.experiment.features(data)
        proba = np.zeros((len(data), len(own.labels)))
        with own.blamed():
            if own.gives_proba:
                proba[:, positions_of(self.model.classes_, list(own.classes))] = self.model.predict_proba(features)
            else:
                proba[:] = np.ravel(self.model.predict(features))[:, None] == own.classes
        prior = LabelShares(self.shares)
        if own.class_prior is not None and own.gives_proba:
            prior = LabelShares(own.class_prior, fixed=True)
        return Prediction(data.index, own.labels, log_of(proba) - np.log(self.shares), prior, relative=True)


def _require_suited(name: Any, classifier: Any, rule: Rule) -> None:
    from sklearn.base import ClassifierMixin, is_classifier

    if isinstance(classifier, type):
        raise InputError(f"{classifier.__name__} is a class; call it: {classifier.__name__}().")
    tagged = hasattr(classifier, "__sklearn_tags__") and is_classifier(classifier)
    if not tagged and not isinstance(classifier, ClassifierMixin):
        raise InputError(f"{name!r} is no classifier. Give a scikit-learn classifier, or a pipeline that ends in one.")
    own = describe(rule)
    if own.uses_stability or own.uses_typicality:
        raise UnsupportedError(
            f"The classifier {name!r} has no draws and no density, so its rows have no stability or typicality. Set "
            "rows aside by cost or min_proba instead."
        )
    if not hasattr(classifier, "predict_proba") and (own.needs or own.sets_aside):
        raise InputError(
            f"The classifier {name!r} has no predict_proba, which this {type(rule).__name__} needs. Wrap it in "
            "sklearn.calibration.CalibratedClassifierCV."
        )


def _arguments(estimator: Any, *names: str) -> list[tuple[str, bool]]:
    """The arguments of these names, those of its parts included, and whether each is set."""
    return [(key, value is not None) for key, value in estimator.get_params().items() if key.split("__")[-1] in names]


def _steps(estimator: Any) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in getattr(estimator, "steps", ()) if hasattr(step, "fit")]


def _weight_arguments(estimator: Any) -> list[str | None]:
    """For each step, the argument of the whole estimator's `fit` that gives it weights; None if it takes none."""
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
    from sklearn.utils.validation import has_fit_parameter

    if steps := _steps(estimator):
        return [inner and f"{name}__{inner}" for name, step in steps for inner in _weight_arguments(step)]
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_arguments(estimator.estimator)
    return ["sample_weight" if has_fit_parameter(estimator, "sample_weight") else None]


def _splits_by_groups(estimator: Any) -> bool:
    """Whether it tunes itself on folds of whole groups, as a search with `cv=GroupKFold()` does."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    return bool(get_routing_for_object(getattr(estimator, "cv", None)).consumes("split", ["groups"]))
