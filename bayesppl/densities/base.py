"""What a family provides: a `Density` that gets a posterior, and that `Posterior`.

Rows arrive as a float64 (row, column) array in either memory order, possibly read-only. A categorical cell is its
level's code. NaN is a missing cell, to be integrated out. A row's answer never depends on the other rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import Column, Layout, Rows
from ..errors import InputError, UnsupportedError
from ..wording import listed
from .typicality import SimulatedTypicality

if TYPE_CHECKING:
    import pymc as pm

#: What is saved. Values are numeric or boolean arrays, nested states, ArviZ DataTrees, or anything JSON can hold.
type State = dict[str, Any]


@dataclass(frozen=True)
class Options:
    estimate: str = "posterior"
    sampler: str = "auto"
    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    seed: int = 0
    progress: bool = True

    @property
    def draw_shape(self) -> tuple[int, int] | None:
        return (self.chains, self.draws) if self.estimate == "posterior" else None


class Statistics(ABC):
    """Sufficient statistics, whose size does not grow with the rows behind them."""

    @abstractmethod
    def merged(self, other: Self) -> Self:
        """The statistics of both sets of rows, which share a layout."""

    @abstractmethod
    def widened(self, layout: Layout, wider: Layout) -> Self:
        """The same statistics under a layout with more labels or levels."""


class Posterior(ABC):
    """The class densities after training. Anything slow to make is a `cached_property`, which pickling drops."""

    layout: Layout
    #: (chains, draws); None for a plug-in estimate, and (1, 1) where the parameters are known.
    draw_shape: tuple[int, int] | None
    #: Set by a family that has them; otherwise the fit keeps the training rows.
    statistics: Statistics | None = None
    #: Set when NUTS drew the posterior: the groups `posterior` and `sample_stats`.
    trace: xr.DataTree | None = None
    #: How many rows of each label can be simulated and scored in a few seconds.
    affordable_rows: int = 200_000
    #: The labels chose something that `leave_one_out` keeps fixed (bins, edges, a bandwidth), so it flatters.
    tuned_on_labels: bool = False

    @abstractmethod
    def log_density(self, values: np.ndarray) -> np.ndarray:
        """log p(x | label, D) as (row, label), for any number of rows in bounded memory. 0 if nothing is observed."""

    @abstractmethod
    def state(self) -> State:
        """All that `Density._restore` needs, beyond the layout, options and kept rows, to give identical answers."""

    def identity(self) -> State:
        """What tells this posterior from any other; it differs from `state` only where saving is impossible."""
        return self.state()

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """log p(x | label, θ) as (draw, row, label). `draws` are positions, chain by chain; each is always one θ."""
        raise self.lacks("has no posterior draws", 'Fit with estimate="posterior".')

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        """One row for each label position in `y`: from the posterior predictive, or under one draw of θ."""
        raise self.lacks("cannot simulate rows", "Use held-out rows instead, or a family such as bp.Gaussian.")

    def replicate(self, rows: Rows, rng: np.random.Generator, draw: int) -> np.ndarray:
        """The rows as one draw of θ might have made them, keeping their labels and covariates."""
        return self.simulate(rows.y, rng, draw)

    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        """Prior draws of θ (one chain), and the rows as each might have made them: (draw, row, column)."""
        raise self.lacks("has no prior predictive", "Declare the model with @bp.density.")

    def typicality(self, values: np.ndarray) -> np.ndarray:
        """P(p(X | label, D) ≤ p(x | label, D)) over each row's observed columns, as (row, label)."""
        return self._simulated_typicality(values)

    @cached_property
    def _simulated_typicality(self) -> SimulatedTypicality:
        size = int(np.clip(self.affordable_rows // 10, 1000, 20_000))
        return SimulatedTypicality(self.simulate, lambda values, k: self.log_density(values)[:, k], self.layout, size)

    def model(self) -> "pm.Model | None":
        return None

    def parameters(self) -> xr.Dataset:
        """Draws of θ over (chain, draw, ...), in the data's units and under the names in `model`."""
        return xr.Dataset() if self.trace is None else self.trace["posterior"].to_dataset()

    @property
    def parameter_count(self) -> int:
        """How many numbers one draw of `parameters` holds, known without drawing."""
        return 0

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        """The NUTS output whose convergence matters, by the name of the part that it belongs to ("" for the whole)."""
        return {} if self.trace is None else {"": self.trace}

    def label_shares(self) -> np.ndarray | None:
        """P(label | D), for a density that models the label itself."""
        return None

    def label_share_draws(self) -> np.ndarray:
        """The (draw, label) draws behind `label_shares`."""
        raise self.lacks("has no label shares of its own", "Use fit.class_prior.")

    def details(self) -> dict[str, Any]:
        """What the family chose or learned, for people: a bandwidth, `kinds`, `edges`, `members`."""
        return {}

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        """For the training rows, log p(x | label, D without that row) as (row, label), under the same prior."""
        raise self.lacks("has no closed-form leave-one-out", "Use folds.")

    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Means (draw, label, column) and covariances in the data's units. None asks for the posterior mean alone."""
        raise self.lacks("is not Gaussian", "bp.Gaussian and bp.known with normal distributions are.")

    def level_probabilities(self, draws: np.ndarray | None) -> list[np.ndarray]:
        """For independent discrete columns, P(encoded value | label): a (draw, label, value) array for each column."""
        raise self.lacks("is not of independent discrete features", "bp.NaiveBayes on categorical columns is.")

    @property
    def n_draws(self) -> int:
        return 0 if self.draw_shape is None else self.draw_shape[0] * self.draw_shape[1]

    def spaced_draws(self, most: int) -> np.ndarray:
        """The positions of at most so many draws, evenly spaced."""
        return np.linspace(0, self.n_draws, min(most, self.n_draws), endpoint=False).astype(np.int64)

    def lacks(self, what: str, remedy: str) -> UnsupportedError:
        return UnsupportedError(f"This fit's density {what}. {remedy}")

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }


@dataclass(frozen=True)
class Density(ABC):
    """A family and its settings. Subclasses are frozen, keyword-only dataclasses that check themselves."""

    #: The family on the command line and in saved files.
    name: ClassVar[str]
    #: Whether `estimate="mle"` and `"unbiased"` exist.
    _has_plug_ins: ClassVar[bool] = False
    #: Whether `sampler="nuts"` exists.
    _has_model: ClassVar[bool] = True
    _numeric_only: ClassVar[bool] = False
    #: Whether identifiers, dates and free text are left out before `_columns` sees them.
    _screens_columns: ClassVar[bool] = True

    @abstractmethod
    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        """Train. A label in the layout may have no rows, as in a fold."""

    @abstractmethod
    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        """Undo `Posterior.state`. `rows` are the training rows, unless the posterior has statistics."""

    def _columns(self, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
        """Which of the candidate columns the density uses, and whether each is numeric or categorical."""
        columns = tuple(Column.of(frame[name]) for name in frame.columns)
        if not self._numeric_only:
            return columns
        if text := [column.name for column in columns if column.levels not in (None, (False, True), (0,), (1,))]:
            raise InputError(
                f"{type(self).__name__} takes numeric columns, but {listed(text)} hold categories. Leave them out "
                "with features=, or use a family for mixed columns: bp.NaiveBayes, bp.TAN or bp.Auto."
            )
        return tuple(Column(column.name, integer=column.integer) for column in columns)

    def _settings(self) -> dict[str, Any]:
        """The arguments, as JSON can hold them."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)

    def _declared_parts(self) -> tuple["Density", ...]:
        """The user's own functions inside this density, which a file cannot hold."""
        return ()


@dataclass(frozen=True)
class SummarisedDensity(Density):
    """A family that trains from sufficient statistics alone, so it updates cheaply and fits beyond memory."""

    @abstractmethod
    def _statistics(self, rows: Rows) -> Statistics:
        """Any part of the training rows; it may be empty, or lack labels and levels."""

    @abstractmethod
    def _posterior_from(self, statistics: Statistics, layout: Layout, options: Options) -> Posterior: ...

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        return self._posterior_from(self._statistics(rows), rows.layout, options)
