"""A Gaussian's prior, set by hand."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data.layout import Layout
from ...errors import InputError, listed


@dataclass(frozen=True)
class GaussianPrior:
    """The normal-inverse-Wishart prior: Σ ~ IW(ν₀, ν₀ × covariance) and μ | Σ ~ N(mean, Σ / κ₀).

    The scale matrix is `covariance_count × covariance`, as if that many rows had shown that covariance. Under
    "diagonal" each variance is scaled inverse χ²(ν₀, its entry on the diagonal); under "spherical" the one variance is
    scaled inverse χ²(ν₀, the mean of the diagonal).

    Parameters
    ----------
    mean : float or array
        One number, one for each feature, or a row of them for each label in sorted order. A Series or dict is matched
        to the features by name, and anything else by position.
    mean_count : float
        κ₀, the number of rows that `mean` is worth.
    covariance : float or array
        One variance, one for each feature, or a matrix. A Series, dict or DataFrame is matched by name.
    covariance_count : float
        ν₀, the degrees of freedom. Under "full" and "shared" it must exceed the number of features less one.

    Examples
    --------
    >>> prior = bp.GaussianPrior(mean=[70, 3], mean_count=1, covariance=[25, 0.5], covariance_count=4)
    >>> density = bp.Gaussian(parameter_prior=prior)
    """

    mean: Any
    mean_count: float
    covariance: Any
    covariance_count: float

    def __post_init__(self) -> None:
        for name in ("mean_count", "covariance_count"):
            count = getattr(self, name)
            if isinstance(count, bool) or not isinstance(count, numbers.Real) or not 0 < float(count) < np.inf:
                raise InputError(
                    f"{name} is {count!r}; it must be a positive number, the rows that the prior is worth."
                )
            object.__setattr__(self, name, float(count))
        for name in ("mean", "covariance"):
            try:
                object.__setattr__(self, name, _plain(getattr(self, name)))
                shaped = _array(getattr(self, name))
            except (TypeError, ValueError):
                shaped = np.array(np.nan)
            if shaped.ndim > 2 or not shaped.size or not np.isfinite(shaped).all():
                raise InputError(f"The prior's {name} must be a finite number, or a vector or matrix of them.")
        if not _positive_definite(_array(self.covariance)):
            raise InputError(
                "The prior's covariance must be a positive variance, a vector of them, or a symmetric positive "
                "definite matrix."
            )

    def _arrays(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The mean, which broadcasts to (label, feature), and the covariance as a matrix or as its diagonal."""
        width = len(layout.columns)
        mean, covariance = _array(self.mean, layout.names), _array(self.covariance, layout.names)
        for name, shape, matrix in (("mean", mean.shape, layout.n_labels), ("covariance", covariance.shape, width)):
            if shape not in ((), (width,), (matrix, width)):
                raise InputError(
                    f"The prior's {name} has shape {shape}, but the features are {listed(layout.names)}. Give one "
                    f"number, {width} of them, or a {matrix} × {width} matrix."
                )
        return mean, covariance if covariance.ndim else np.full(width, covariance)


def _plain(value: Any) -> Any:
    """Floats in tuples and dicts, which compare equal and which JSON holds."""
    if isinstance(value, Mapping | pd.Series | pd.DataFrame):
        return {str(name): _plain(item) for name, item in value.items()}
    return tuple(map(_plain, value)) if np.ndim(value) else float(value)


def _array(value: Any, names: tuple[str, ...] | None = None) -> np.ndarray:
    if not isinstance(value, dict):
        return np.array(value, dtype=float)
    names = names or tuple(value)
    if absent := [name for name in names if name not in value]:
        raise InputError(f"The prior names {listed(value)}, and lacks the feature {listed(absent)}.")
    return np.array([_array(value[name], names) for name in names]).T


def _positive_definite(covariance: np.ndarray) -> bool:
    if covariance.ndim < 2:
        return bool((covariance > 0).all())
    if covariance.shape[0] != covariance.shape[1] or (np.diag(covariance) <= 0).any():
        return False
    sd = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd)
    return np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-13
