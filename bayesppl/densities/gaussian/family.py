"""The Gaussian family, and the prior that users can set for it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ...data import Layout, Rows
from ...errors import InputError, is_number, require_choice, require_memory
from ...storage import State
from ...wording import listed
from ..base import Options, Posterior, Statistics, SummarisedDensity
from ..conjugate import (
    ConjugateLearner,
    Factor,
    IndependentNormals,
    ProductPosterior,
    SphericalNormals,
    require_cells,
    with_any_imputations,
)
from .correlated import CorrelatedNormals
from .learning import correlated_plug_in, correlated_posterior, default_prior
from .statistics import GaussianStatistics

_UNCORRELATED: dict[str, type[IndependentNormals]] = {"diagonal": IndependentNormals, "spherical": SphericalNormals}
#: For the memory limit: the copies of each covariance matrix that a fit holds at once, temporaries included.
_MATRICES_HELD = 12

#: The factor, its prior unless it is a plug-in, and what was chosen from the data.
type Learned = tuple[Factor, list[Factor], dict[str, float]]


@dataclass(frozen=True)
class GaussianPrior:
    """The normal-inverse-Wishart prior: Σ ~ IW(ν₀, ν₀ × covariance) and μ | Σ ~ N(mean, Σ / κ₀).

    The scale matrix is `covariance_count × covariance`, as if that many rows had shown that covariance. Under
    "diagonal" each variance is scaled inverse χ²(ν₀, its entry on the diagonal); under "spherical" the one variance is
    scaled inverse χ²(ν₀, the mean of the diagonal).

    Parameters
    ----------
    mean : float or array
        One number, one for each feature, or a row of them for each label in order. A Series or dict is matched
        to the features by name, and anything else by position.
    mean_count : float
        κ₀, the number of rows that `mean` is worth.
    covariance : float or array
        One variance, one for each feature, or a matrix. A Series, dict or DataFrame is matched by name.
    covariance_count : float
        ν₀, the degrees of freedom. Under "full" and "shared" it must exceed the number of features less one.

    Raises
    ------
    InputError
        If a count is not positive, or the covariance is not positive definite.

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
            if not is_number(count) or not 0 < float(count) < np.inf:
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


def _prior_arrays(prior: GaussianPrior, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The mean, which broadcasts to (label, feature), and the covariance as a matrix or as its diagonal."""
    width = len(layout.columns)
    mean, covariance = _array(prior.mean, layout.names), _array(prior.covariance, layout.names)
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


class GaussianPosterior(ProductPosterior):
    statistics: GaussianStatistics

    def _updated(self, prior: Any, statistics: GaussianStatistics) -> Factor:
        if not isinstance(prior, CorrelatedNormals):
            return super()._updated(prior, statistics)
        complete, incomplete = statistics.correlated(prior.columns)
        return correlated_posterior(prior, complete, incomplete, statistics.moments.take(prior.columns))


@dataclass(frozen=True, kw_only=True)
class Gaussian(SummarisedDensity):
    """A multivariate normal density for each label, with a conjugate prior, exact draws and a Student-t predictive.

    Parameters
    ----------
    covariance : {"full", "shared", "diagonal", "spherical"}
        One matrix for each label (quadratic boundaries); one for all labels (linear boundaries); independent columns
        with their own variances in each label; or σ²I with one σ for all labels.
    parameter_prior : GaussianPrior, optional
        By default the prior is scaled to the data. Under "full" it shrinks each label towards the pooled covariance,
        and that towards its diagonal, by strengths chosen from the data. Plug-in estimates use no prior.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a column holds categories, or a plug-in covariance is singular.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> fit = bp.fit(bp.Gaussian(covariance="shared"), iris, "target", seed=1)
    >>> fit.predict(iris.iloc[[0, 60, 120]]).proba.idxmax("label").values
    array([0, 1, 2])
    """

    covariance: str = "full"
    parameter_prior: GaussianPrior | None = None

    name = "gaussian"
    _has_plug_ins = _has_model = True
    _numeric_only = True

    def __post_init__(self) -> None:
        if not isinstance(self.covariance, str):
            raise InputError('covariance names a case, such as "full". Give a matrix through bp.GaussianPrior.')
        require_choice("covariance", self.covariance, ("full", "shared", *_UNCORRELATED))
        if not isinstance(self.parameter_prior, GaussianPrior | None):
            raise InputError(
                f"parameter_prior is a {type(self.parameter_prior).__name__}; it must be "
                "bp.GaussianPrior(mean, mean_count, covariance, covariance_count)."
            )

    def _statistics(self, rows: Rows) -> GaussianStatistics:
        n_groups = {"full": rows.layout.n_labels, "shared": 1}.get(self.covariance)
        if n_groups is not None:
            self._require_room(n_groups, len(rows.layout.columns))
        return GaussianStatistics.of(rows, n_groups)

    def _require_room(self, n_matrices: int, width: int) -> None:
        require_memory(
            _MATRICES_HELD * n_matrices * width**2,
            f"Fitting {n_matrices:,} covariance matri{'x' if n_matrices == 1 else 'ces'} of {width:,} columns",
            'Use bp.Gaussian(covariance="diagonal") or bp.NaiveBayes(), which keep no such matrix.',
        )

    def _posterior_from(self, statistics: Statistics, layout: Layout, options: Options) -> Posterior:
        assert isinstance(statistics, GaussianStatistics)
        moments, width = statistics.moments, len(layout.columns)
        used = moments.varying(layout.names)
        if options.estimate != "posterior":
            require_cells(moments.count, np.flatnonzero(used), layout)
        elif self.parameter_prior is not None:
            used[:] = True  # A prior set by hand speaks of every column, whatever the rows so far happen to hold.
        factors: list[Factor] = []
        priors: list[Factor] = []
        chosen: dict[str, float] = {}
        if used.any():
            learn = self._uncorrelated if self.covariance in _UNCORRELATED else self._correlated
            factor, priors, chosen = learn(np.flatnonzero(used), statistics, layout, options.estimate)
            factors = [factor]
        return GaussianPosterior(
            layout, options, statistics, factors, priors, moments.lowest, np.zeros(width, dtype=bool), chosen
        ).sampled()

    def _uncorrelated(
        self, columns: np.ndarray, statistics: GaussianStatistics, layout: Layout, estimate: str
    ) -> Learned:
        kind, moments, given = _UNCORRELATED[self.covariance], statistics.moments.take(columns), self.parameter_prior
        if estimate != "posterior":
            return kind.estimated(columns, moments, layout, estimate), [], {}
        if given is None:
            prior = kind.default_prior(columns, moments)
        else:
            (mean, covariance), dof = _prior_arrays(given, layout), given.covariance_count
            variance = covariance if covariance.ndim == 1 else np.diag(covariance)
            prior = kind.prior(columns, layout.n_labels, mean, given.mean_count, dof * variance, dof)
        return prior.updated(moments), [prior], {}

    def _correlated(
        self, columns: np.ndarray, statistics: GaussianStatistics, layout: Layout, estimate: str
    ) -> Learned:
        (complete, incomplete), moments = statistics.correlated(columns), statistics.moments.take(columns)
        if len(incomplete.y):  # Each label's predictive then has a matrix of its own.
            self._require_room(layout.n_labels, len(columns))
        if estimate != "posterior":
            return correlated_plug_in(columns, complete, incomplete, moments, layout, estimate), [], {}
        if (given := self.parameter_prior) is None:
            prior, chosen = default_prior(columns, complete, incomplete, moments)
        else:
            (mean, covariance), dof, chosen = _prior_arrays(given, layout), given.covariance_count, {}
            if dof <= len(columns) - 1:
                raise InputError(
                    f"covariance_count is {dof:g}, but a prior over {len(columns)} correlated features is proper only "
                    f'above {len(columns) - 1}. Raise it, or use covariance="diagonal".'
                )
            matrix = np.diag(covariance) if covariance.ndim == 1 else covariance
            prior = CorrelatedNormals.prior(columns, complete, mean, given.mean_count, dof * matrix, dof)
        return correlated_posterior(prior, complete, incomplete, moments), [prior], chosen

    def _label_learner(self, rows: Rows, options: Options) -> ConjugateLearner:
        return ConjugateLearner(self, rows, options)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        kinds: list[type[Factor]] = [CorrelatedNormals, *_UNCORRELATED.values()]
        centre = GaussianPosterior.restored(state, rows.layout, options, GaussianStatistics, *kinds)
        return with_any_imputations(centre, state)

    def _settings(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        prior = settings["parameter_prior"]
        return cls(covariance=settings["covariance"], parameter_prior=prior and GaussianPrior(**prior))
