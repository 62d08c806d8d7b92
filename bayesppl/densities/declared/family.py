"""A density that the user declares as a PyMC model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import cloudpickle
import numpy as np
import pandas as pd

from ...data import Column, Layout, Rows, distinct_labels, has_one_label_each
from ...errors import AbsentColumnError, InputError, UnsupportedError
from ...notices import Notice, noting
from ...storage import State
from ..base import Density, Options, Posterior

if TYPE_CHECKING:
    import pymc as pm

    from .inference import Inference


@dataclass(frozen=True, repr=False)
class Declared(Density):
    function: Callable[[Any, Any], Any]

    name: ClassVar[str] = "declared"
    _has_model: ClassVar[bool] = True
    _screens_columns: ClassVar[bool] = False
    _in_the_shell: ClassVar[bool] = False

    @property
    def _point_estimates(self) -> tuple[str, ...]:
        return ("mle", "map")

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        """The columns that the function reads. It first sees all, then only those, as it will after loading."""
        from .inference import Inference

        labels, y = distinct_labels(target)
        with noting(hold=Notice):  # Most of these columns are never read.
            typed, faults = _typed_columns(frame)

        def declare(names: Collection[str]) -> "Inference":
            chosen = [typed[name] for name in typed if name in names]
            layout = Layout(tuple(column for column, _ in chosen), str(target.name), labels, str(target.dtype))
            values = np.column_stack([cells for _, cells in chosen]) if chosen else np.empty((len(y), 0))
            return Inference.of(self, Rows(layout, values, y))

        def runs(names: Collection[str], failure: Any = (KeyError, AttributeError, InputError)) -> bool:
            try:
                declare(names)
            except Exception as error:
                return not isinstance(error, failure)
            return True

        usable, absence = [name for name in typed if name not in faults], (AbsentColumnError, KeyError)
        try:
            inference = declare(usable)
        except absence as error:
            # If it wanted a faulty column, that fault is the thing to report.
            wanted = [error.column] if isinstance(error, AbsentColumnError) else []
            if not wanted and faults and runs(typed, absence):
                wanted = _fewest_needed(partial(runs, failure=absence), usable, list(faults))
            raise next((faults[name] for name in faults if name in wanted), error) from None
        first = inference.declaration
        names, factors = first.rows.layout.names, first.graph.factors
        roles: dict[str, Any] = {names[at]: "context" for source in first.traced.sources for at in source.columns}
        # With observed=y, what is conditioned on is the evidence.
        conditioned_on = "feature" if inference.observes_label else "covariate"
        roles |= {names[at]: conditioned_on for factor in factors for at in factor.parents}
        roles |= {names[at]: "feature" for factor in factors for at in factor.source.columns}
        if inference.observes_label:
            del roles[names[-1]]
            # A group is no trait of the row, and as a covariate it may have new levels.
            roles |= {name: "covariate" for name in inference.pooled_groups() if roles.get(name) == "feature"}
            if set(roles.values()) <= {"context"}:
                raise InputError(
                    "The density observes y but reads no column, so every row would get the same answer. Add one:\n"
                    '    pm.Bernoulli("outcome", logit_p=intercept + slope * x["a"], observed=y)'
                )
        covariates = [name for name, role in roles.items() if role == "covariate"]
        subjects = {
            name
            for name in covariates
            if has_one_label_each(typed[name][1], y) and first.has_effects(names.index(name))
        }
        # It may also read columns through x.train.
        others = [name for name in usable if name not in roles]
        roles |= dict.fromkeys(_fewest_needed(runs, list(roles), others), "context")
        return tuple(
            replace(typed[name][0], role=roles[name], names_subjects=name in subjects)
            for name in typed
            if name in roles
        )

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        from .inference import Inference

        return Inference.of(self, rows).posterior(options)

    def _label_learner(self, rows: Rows, options: Options) -> Any:
        from .inference import Inference
        from .label_learner import DeclaredLearner

        return DeclaredLearner(Inference.of(self, rows), options)

    def _with_draws(self, idata: Any) -> Density:
        return _WithGivenDraws(self, idata)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        from .inference import restored

        return restored(self, state, rows, options)

    def _settings(self) -> dict[str, Any]:
        return {"function": repr(self)}

    def _declared_parts(self) -> tuple[Density, ...]:
        return (self,)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "density")

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator took the function's name, so plain pickling cannot find it again.
        return _unpickled, (type(self), cloudpickle.dumps(self.function))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Declared":
        return self


@dataclass(frozen=True, eq=False)
class _WithGivenDraws(Density):
    """It trains once and is never kept, so no later fit can mistake the draws for those of its own rows."""

    density: Declared
    idata: Any

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        from .inference import Inference

        return Inference.of(self.density, rows).posterior(options, self.idata)

    def _label_learner(self, rows: Rows, options: Options) -> Any:
        raise UnsupportedError("Draws from elsewhere may have swapped labels that are unknown. Leave idata out.")


def declared_model(density: Declared, rows: Rows) -> "pm.Model":
    from .inference import Inference

    return Inference.of(density, rows).model()


def _unpickled(kind: type[Declared], function: bytes) -> Declared:
    return kind(cloudpickle.loads(function))


def _typed_columns(frame: pd.DataFrame) -> tuple[dict[str, tuple[Column, np.ndarray]], dict[str, InputError]]:
    """Each column with its cells. A faulty one gets ones in their place, and is an error only if it is read."""
    typed, faults = {}, {}
    for name in frame.columns:
        try:
            column = Column.of(frame[name])
            typed[name] = (column, column.encode(frame[name]))
        except InputError as error:
            typed[name], faults[name] = (Column(name), np.ones(len(frame))), error
    return typed, faults


def _fewest_needed(suffice: Callable[[list[str]], bool], given: list[str], candidates: list[str]) -> list[str]:
    """The candidates to add to `given` for them to suffice, as all of them together do. It searches by halving."""
    if not candidates or suffice(given):
        return []
    if len(candidates) == 1:
        return candidates
    first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
    second = _fewest_needed(suffice, given + first, second)
    return _fewest_needed(suffice, given + second, first) + second
