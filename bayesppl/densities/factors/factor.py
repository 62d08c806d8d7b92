"""A factor: a group of columns, independent of the rest given the label, with a conjugate belief about its parameters.

The same class holds a prior, a posterior or a plug-in estimate. `cells` are (column, row) over its own columns, with
NaN for missing; log densities are (label, row).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from ...data.layout import Layout
from ...errors import InputError, UnsupportedError, listed

#: Parameters by name, each with a leading axis of draws.
type Theta = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Factor(ABC):
    #: Positions in the layout.
    columns: np.ndarray
    plug_in: bool

    #: The factor in saved files.
    name: ClassVar[str]
    #: Whether `gaussians` exists.
    normal: ClassVar[bool] = False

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

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self.state()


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
        f"The plug-in covariance of label{'s' * (len(labels) > 1)} {listed(labels)} is singular: {why}. "
        'Use estimate="posterior", whose prior copes with that, or leave columns out.'
    )


def no_leave_one_out(why: str) -> UnsupportedError:
    return UnsupportedError(f"This fit's density has no closed-form leave-one-out, because {why}. Use folds.")
