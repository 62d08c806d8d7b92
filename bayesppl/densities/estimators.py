"""What can be told of a scikit-learn estimator, or of one that only follows its conventions, before it is trained."""

from typing import Any

import numpy as np

from ..errors import InputError

#: A budget of time and memory: the rows that whole weights are repeated to, for a classifier that takes no weights.
_MOST_REPEATED = 200_000


def estimator_name(estimator: Any) -> str:
    """Its class, or that of a pipeline's last step."""
    return type(_last_step(estimator)).__name__


def require_classifier(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise InputError(f"{estimator.__name__} is a class; call it: {estimator.__name__}().")
    last = _last_step(estimator)
    # A mixture has `predict_proba` too, but of its own clusters.
    kind = last.__sklearn_tags__().estimator_type if hasattr(last, "__sklearn_tags__") else None
    if kind != "classifier" and (kind is not None or not hasattr(estimator, "predict_proba")):
        raise InputError(
            f"{estimator_name(estimator)} is no classifier. Give one with fit and predict_proba, or a pipeline that "
            "ends in one."
        )


def arguments_named(estimator: Any, *names: str) -> dict[str, Any]:
    """Those of its parts are included."""
    return {key: value for key, value in _arguments(estimator).items() if key.split("__")[-1] in names}


def columns_named_in(estimator: Any) -> frozenset[str]:
    """Those that a `ColumnTransformer` asks for."""
    parts = [estimator, *_arguments(estimator).values()]
    selections = [selection for part in parts for *_, selection in getattr(part, "transformers", ())]
    return frozenset(name for selection in selections for name in np.ravel(selection).tolist() if isinstance(name, str))


def weighted_rows(estimator: Any, seen: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The rows to train on, and the arguments of `fit`. Repeated rows also reach steps that take no weights."""
    rows = np.arange(len(seen))
    if (seen == 1).all():
        return rows, {}
    takes = _weight_arguments(estimator)
    if not all(takes) and np.allclose(seen, seen.round(), 1e-12, 0) and seen.sum() <= _MOST_REPEATED:
        return rows.repeat(seen.round().astype(np.int64)), {}
    if not takes[-1]:
        raise InputError(
            f"The classifier {estimator_name(estimator)} takes no sample_weight, and rows can be repeated in its place "
            f"only for whole weights that add up to {_MOST_REPEATED:,} at most. Use a classifier that takes weights."
        )
    return rows, dict.fromkeys(filter(None, takes), seen)


def splits_by_groups(estimator: Any) -> bool:
    """Whether it tunes itself on folds of whole groups, as a search with `cv=GroupKFold()` does."""
    from sklearn.utils.metadata_routing import get_routing_for_object

    return bool(get_routing_for_object(getattr(estimator, "cv", None)).consumes("split", ["groups"]))


def _arguments(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _steps(estimator: Any) -> list[tuple[str, Any]]:
    return [(name, step) for name, step in getattr(estimator, "steps", ()) if hasattr(step, "fit")]


def _last_step(estimator: Any) -> Any:
    return steps[-1][1] if (steps := _steps(estimator)) else estimator


def _weight_arguments(estimator: Any) -> list[str | None]:
    """For each step, the argument of the whole estimator's `fit` that gives it weights; None if it takes none."""
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
    from sklearn.utils.validation import has_fit_parameter

    if steps := _steps(estimator):
        return [inner and f"{name}__{inner}" for name, step in steps for inner in _weight_arguments(step)]
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_arguments(estimator.estimator)
    return ["sample_weight" if has_fit_parameter(estimator, "sample_weight") else None]
