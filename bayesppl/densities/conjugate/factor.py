"""A factor: a group of columns, independent of the rest given the label, with a conjugate belief about its parameters.

The same class holds a prior, a posterior or a plug-in estimate. `cells` are (column, row) over its own columns, with
NaN for missing; log densities are (label, row).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from scipy import sparse, special

from ...data import Layout
from ...errors import InputError, UnsupportedError
from ...numerics import any_missing, log1p_in_place
from ...prediction import DrawScorer
from ...storage import Saved
from ...wording import listed
from ..base import Cached
from ..capabilities import lacks

#: Parameters by name, each with a leading axis of draws.
type Theta = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Factor(Cached, ABC):
    #: Positions in the layout.
    columns: Annotated[np.ndarray, Saved("columns")]
    plug_in: Annotated[bool, Saved("plug_in")]
    #: For a prior, as in `LeavesOneOut`.
    tuned_on_labels: Annotated[bool, Saved("tuned_on_labels")] = field(default=False, kw_only=True)

    #: The factor in saved files.
    name: ClassVar[str]
    #: Whether `gaussians` exists.
    normal: ClassVar[bool] = False
    #: Whether it takes each row's total as given, and so is no density of whole rows.
    given_total: ClassVar[bool] = False

    @abstractmethod
    def log_density(self, cells: np.ndarray) -> np.ndarray:
        """The closed-form predictive, or the plug-in density."""

    @abstractmethod
    def simulate(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(row, column) from `log_density`."""

    @abstractmethod
    def leave_one_out(self, cells: np.ndarray, y: np.ndarray, prior: Any) -> np.ndarray:
        """`log_density` of each training row with that row taken out. A plug-in's `prior` is None."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, n_draws: int) -> Theta: ...

    @abstractmethod
    def log_density_given(self, cells: np.ndarray, theta: Theta) -> np.ndarray:
        """(draw, label, row)."""

    @abstractmethod
    def simulate_given(self, y: np.ndarray, rng: np.random.Generator, theta: Theta) -> np.ndarray:
        """(row, column) under the one draw in `theta`."""

    @abstractmethod
    def declare(self, summary: Any) -> None:
        """Inside a PyMC model, declare this prior and the likelihood of the sufficient statistics."""

    @property
    @abstractmethod
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The public parameters and their dimensions."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many numbers one draw holds."""

    def marginal_draws(self, n_draws: int, seed: int) -> Callable[[np.ndarray], DrawScorer] | None:
        """Where whole draws of θ are dear: from cells to scores that have the right distribution in each row alone."""
        return None

    def suits_lanes(self, cells: np.ndarray) -> np.ndarray:
        """Which rows `add_draws` takes. It is the quick way to score a row under very many draws."""
        return np.ones(cells.shape[1], dtype=bool)

    def in_lanes(self, theta: Theta) -> np.ndarray:
        """A chunk of draws, as `add_draws` reads them."""
        raise NotImplementedError

    def add_draws(self, cells: np.ndarray, lanes: np.ndarray, start: int, out: np.ndarray) -> None:
        """Add `log_density_given` to the (row, label, draw) `out` from the draw `start`, up to a term of the row's."""
        raise NotImplementedError

    def coords(self, layout: Layout) -> dict[str, list[str]]:
        names = layout.names
        dims = {dim for dims in self.dims.values() for dim in dims} - {"label"}
        return {dim: [names[at] for at in self.columns] for dim in sorted(dims)}

    def published(self, theta: Theta) -> Theta:
        """Draws as the public parameters, where they are held in another form."""
        return theta

    def unpublished(self, parameters: Theta) -> Theta:
        return parameters

    @property
    def support(self) -> str | None:
        """What a cell must be, where not every number will do."""
        return None

    def outside(self, cells: np.ndarray) -> np.ndarray:
        """Which observed cells break `support`."""
        return np.zeros(cells.shape, dtype=bool)

    def takes_sparse(self, cells: sparse.csc_array) -> bool:
        """Whether `log_density` and `log_density_given` take these cells as they are. Else they are made dense."""
        return False

    def typicality(self, cells: np.ndarray) -> np.ndarray | None:
        """None where there is no closed form."""
        return None

    def gaussians(self, theta: Theta | None) -> tuple[np.ndarray, np.ndarray]:
        """Means and covariances that broadcast over (draw, label). None asks for their posterior mean."""
        raise NotImplementedError

    @property
    def tabular(self) -> bool:
        """Whether `level_probabilities` exists."""
        return False

    def level_probabilities(self, theta: Theta | None) -> list[np.ndarray]:
        raise NotImplementedError


def require_cells(count: np.ndarray, columns: np.ndarray, layout: Layout) -> None:
    """Refuse a plug-in for a label that has rows but no cell in some column. `count` is over all columns."""
    labels, places = np.nonzero((count[:, columns] == 0) & count.any(axis=1, keepdims=True))
    if len(labels):
        raise InputError(
            f"Label {listed([layout.labels[labels[0]]])} has no value in column {layout.names[columns[places[0]]]!r}, "
            'so it has no plug-in estimate there. Leave the column out, or use estimate="posterior".'
        )


def singular(labels: list[Any], why: str) -> InputError:
    return InputError(
        f"The plug-in covariance of {'labels' if len(labels) > 1 else 'label'} {listed(labels)} is singular: {why}. "
        'Use estimate="posterior", whose prior copes with that, or leave columns out.'
    )


def no_leave_one_out(why: str) -> UnsupportedError:
    return lacks(f"has no closed-form leave-one-out, because {why}. Use folds.")


def student_constant(dof: np.ndarray, n_observed: np.ndarray | int) -> np.ndarray:
    """log Γ((ν + p)/2) − log Γ(ν/2) − (p/2) log π, through the beta function, which keeps its digits at large ν."""
    half = np.maximum(n_observed, 1) / 2
    return special.gammaln(half) - special.betaln(dof / 2, half) - half * np.log(np.pi)


def normal_log_density(squared: np.ndarray, log_det: np.ndarray, n_observed: np.ndarray) -> np.ndarray:
    result = squared + (log_det + n_observed * np.log(2 * np.pi))
    result *= -0.5 * (n_observed > 0)
    return result


def radial_log_density(
    squared: np.ndarray, log_det: np.ndarray, n_observed: np.ndarray, dof: np.ndarray, plug_in: bool
) -> np.ndarray:
    """The log density whose shape matrix is a scatter over `dof`, given distance and determinant under the scatter."""
    if plug_in:
        return normal_log_density(squared * dof, log_det - n_observed * np.log(dof), n_observed)
    result = np.array(squared, order="C")
    log1p_in_place(result.reshape(-1))
    result *= -(dof + n_observed) / 2
    if dof.shape[-1] == 1 and len(n_observed) > 1:
        constant = student_constant(dof, np.arange(n_observed.max() + 1))[:, n_observed]
    else:
        constant = student_constant(dof, n_observed)
    result += np.where(n_observed > 0, constant - log_det / 2, 0.0)
    return result


def count_observed(cells: np.ndarray) -> np.ndarray:
    """Each row's number of observed cells, or one number for all when none is missing."""
    return len(cells) - np.isnan(cells).sum(axis=0) if any_missing(cells) else np.array([len(cells)])


@dataclass(frozen=True, eq=False)
class EllipticalFactor(Factor):
    @abstractmethod
    def _distances(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and log determinants under the predictive scatter, broadcasting to (label, row)."""

    @property
    @abstractmethod
    def _tail_dof(self) -> np.ndarray:
        """The predictive's degrees of freedom, or the plug-in's divisor, broadcasting to (label, 1)."""

    def log_density(self, cells: np.ndarray) -> np.ndarray:
        return radial_log_density(*self._distances(cells), count_observed(cells), self._tail_dof, self.plug_in)

    def typicality(self, cells: np.ndarray) -> np.ndarray:
        squared, size = self._distances(cells)[0] * self._tail_dof, np.maximum(count_observed(cells), 1)
        return special.chdtrc(size, squared) if self.plug_in else special.fdtrc(size, self._tail_dof, squared / size)

    def _radii(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What turns normal rows with the predictive scatter as their covariance into predictive rows."""
        dof = self._tail_dof[y % len(self._tail_dof)]
        return (dof if self.plug_in else rng.chisquare(dof)) ** -0.5
