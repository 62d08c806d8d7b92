"""The Gaussian family."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from ...data.layout import Layout, Rows
from ...errors import InputError, require_choice, require_memory
from ..contract import Options, Posterior, State, Statistics, SummarisedDensity
from ..factors.factor import Factor, require_cells
from ..factors.normals import IndependentNormals, SphericalNormals
from ..factors.product import ProductPosterior
from . import learning
from .correlated import CorrelatedNormals
from .prior import GaussianPrior
from .shrinkage import default_prior
from .statistics import GaussianStatistics

_UNCORRELATED: dict[str, type[IndependentNormals]] = {"diagonal": IndependentNormals, "spherical": SphericalNormals}
#: The statistics, the prior, the posterior, their factorisations and the temporaries between them.
_MATRICES_HELD = 12

#: The factor, its prior unless it is a plug-in, and what was chosen from the data.
type Learned = tuple[Factor, list[Factor], dict[str, float]]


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
    _has_plug_ins = True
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
        return ProductPosterior(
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
            (mean, covariance), dof = given._arrays(layout), given.covariance_count
            variance = covariance if covariance.ndim == 1 else np.diag(covariance)
            prior = kind.prior(columns, layout.n_labels, mean, given.mean_count, dof * variance, dof)
        return prior.updated(moments), [prior], {}

    def _correlated(
        self, columns: np.ndarray, statistics: GaussianStatistics, layout: Layout, estimate: str
    ) -> Learned:
        (complete, fragments), moments = statistics.correlated(columns), statistics.moments.take(columns)
        if len(fragments.y):  # Each label's predictive then has a matrix of its own.
            self._require_room(layout.n_labels, len(columns))
        if estimate != "posterior":
            return learning.plug_in(columns, complete, fragments, moments, layout, estimate), [], {}
        if (given := self.parameter_prior) is None:
            prior, chosen = default_prior(columns, complete, fragments, moments)
        else:
            (mean, covariance), dof, chosen = given._arrays(layout), given.covariance_count, {}
            if dof <= len(columns) - 1:
                raise InputError(
                    f"covariance_count is {dof:g}, but a prior over {len(columns)} correlated features is proper only "
                    f'above {len(columns) - 1}. Raise it, or use covariance="diagonal".'
                )
            matrix = np.diag(covariance) if covariance.ndim == 1 else covariance
            prior = CorrelatedNormals.prior(columns, complete, mean, given.mean_count, dof * matrix, dof)
        return learning.posterior(prior, complete, fragments, moments), [prior], chosen

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        kinds: list[type[Factor]] = [CorrelatedNormals, *_UNCORRELATED.values()]
        return ProductPosterior.restored(state, layout, options, GaussianStatistics, *kinds)

    def _settings(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Self:
        prior = settings["parameter_prior"]
        return cls(covariance=settings["covariance"], parameter_prior=prior and GaussianPrior(**prior))
