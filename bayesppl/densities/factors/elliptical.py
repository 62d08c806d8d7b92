"""Factors whose density depends on a row only through a Mahalanobis distance: multivariate t or normal."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from ...kernels.independent_sums import any_missing, log1p_in_place
from .factor import Factor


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
class Elliptical(Factor):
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
