"""Any densities, combined by their held-out predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd

from ...data import Column, Rows
from ...errors import InputError
from ...storage import State
from ..base import Density, Options, Posterior
from ..classifier import as_density, require_proba
from ..families import declared_parts, density_state, may_simulate, restored_density
from .member import FamilyMember, Member, usable_columns
from .posterior import StackPosterior
from .training_rows import TrainingRows

_ROLES = ("feature", "covariate", "context")


@dataclass(frozen=True)
class Stack(Density):
    """Combine densities by how well they predict rows that they did not learn from.

    The members' log likelihood ratios are added up with non-negative weights, which need not sum to 1, so a stack of
    one recalibrates its member. `fit.details["members"]` shows the weights.

    Parameters
    ----------
    densities : list of densities
        Built-in families, functions under `@density` and classifiers. Each uses the columns that it can.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a member can use none of the columns.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> stack = bp.Stack([bp.Gaussian(covariance="shared"), bp.NaiveBayes()])
    >>> fit = bp.fit(stack, load_wine(as_frame=True).frame, "target", seed=1)
    >>> list(fit.details["members"]["held_out"])
    ['leave-one-out', 'leave-one-out']
    """

    densities: Sequence[Density]

    name: ClassVar[str] = "stack"
    _in_the_shell: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.densities, list | tuple) or not self.densities:
            raise InputError(
                f"densities is {self.densities!r}; it must be a list of one or more densities, such as "
                "[bp.Gaussian(), bp.NaiveBayes()]."
            )
        object.__setattr__(self, "densities", tuple(map(as_density, self.densities)))
        for number, density in enumerate(self.densities, 1):
            require_proba(density, "a stack")
            if not isinstance(density, Density):
                raise InputError(
                    f"Member {number} of the stack is {density!r}, not a density. Call a family, as in bp.Gaussian(), "
                    "or put @bp.density above a function."
                )

    def __repr__(self) -> str:
        return f"Stack({list(self.densities)!r})"

    @property
    def _screens_columns(self) -> bool:  # type: ignore[override]
        return all(density._screens_columns for density in self.densities)

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        """Every column that a member uses. It is a feature if any member models it."""
        uses: dict[str, list[Column]] = {}
        for density in self.densities:
            for column in usable_columns(density, frame, target, screen=not self._screens_columns):
                uses.setdefault(column.name, []).append(column)
        return tuple(_common(uses[name], frame[name]) for name in frame.columns if name in uses)

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        training = TrainingRows.of(rows)
        frame = rows.layout.decode(training.rows.values)
        # Text was decoded as categories, and a classifier may pick its columns by their types.
        frame = frame.astype({column.name: column.dtype for column in rows.layout.columns if _was_text(column)})
        target = rows.layout.label_column(training.y).rename(rows.layout.target)
        trained = []
        for name, density in zip(self._names(), self.densities, strict=True):
            columns = usable_columns(density, frame, target, screen=not self._screens_columns)
            trained.append(FamilyMember.trained(name, density, columns, training, options))
        # The user's own code may fail on a simulated row.
        built_in = not self._declared_parts() and all(map(may_simulate, self.densities))
        return StackPosterior.pooled(trained, training, options, balance=built_in)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        training = TrainingRows.restored(state, rows)
        pairs = zip(state["members"], self.densities, strict=True)
        members: list[Member] = [FamilyMember.restored(own, density, training.rows, options) for own, density in pairs]
        return StackPosterior.restored(state, training, options, members)

    def _names(self) -> list[str]:
        shown = [repr(density) for density in self.densities]
        return [
            f"{name} ({shown[:at].count(name) + 1})" if name in shown[:at] else name for at, name in enumerate(shown)
        ]

    def _settings(self) -> dict[str, Any]:
        return {"densities": [density_state(density) for density in self.densities]}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls([restored_density(density) for density in settings["densities"]])

    def _declared_parts(self) -> tuple[Density, ...]:
        return declared_parts(self.densities)


def _common(uses: list[Column], cells: pd.Series) -> Column:
    """Where the members type a column differently, it keeps the type that it came in."""
    column = uses[0] if len({use.levels for use in uses}) == 1 else Column.of(cells)
    dtype = next((use.dtype for use in uses if use.dtype is not None), None)
    return replace(column, role=min((use.role for use in uses), key=_ROLES.index), dtype=dtype)


def _was_text(column: Column) -> bool:
    return column.categorical and column.dtype is not None and pd.api.types.is_string_dtype(column.dtype)
