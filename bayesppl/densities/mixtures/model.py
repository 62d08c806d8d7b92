"""The model: its form, its priors, which a quick pilot estimate scales to the data, and its declaration in PyMC.

NUTS is chaotic: a change in the last bit of one input gives other draws. So everything that it sees is snapped to a
grid relative to the data's spread, and other units give the very same numbers.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from ...data import Layout, Rows, as_coordinate, missing_patterns
from ...errors import InputError, require_memory
from ...notices import ignoring_warnings
from ...storage import Saved
from ..base import Options
from ..scaling import NORMAL_MEDIAN_DEVIATION, Scaling, total_weight, weighted_median, weights_at

if TYPE_CHECKING:
    import pymc as pm

#: Past this limit, or the next, NUTS would take too long to be of use, so the fit is refused.
_MOST_PARAMETERS = 10_000
#: Roughly the multiplications in one gradient, of which a default fit takes some hundred thousand.
_MOST_WORK = 50_000_000
#: What a row costs besides its Mahalanobis distance, in multiplications: mostly a logarithm and an exponential.
_WORK_PER_ROW = 30
#: Steps per standard deviation. Snapping adds five millionths to a variance.
_GRID = 128
#: For the pilot estimate, which only scales weak priors: the rows' worth of the pooled spread, where cells are clipped
#: (in standard deviations), the floor under a correlation's eigenvalues, and the rows that are clustered.
_POOLED_ROWS = 3
_WINSORISED_AT = 3
_LEAST_EIGENVALUE = 1e-3
_PILOT_ROWS = 5000
#: A budget of time: the places that weighted rows share out among themselves, before the pilot draws its rows.
_MOST_PLACES = 200_000
#: Weights are Dirichlet with this concentration. Near weight 0, nothing would hold a component's other parameters.
_WEIGHT_CONCENTRATION = 4.0


@dataclass(frozen=True)
class MixtureForm:
    #: How many normal components a label has; None for one Student-t.
    components: int | None = None
    #: Independent columns, which only a Student-t has.
    diagonal: bool = False

    @property
    def parts(self) -> int:
        return self.components or 1

    @property
    def dims(self) -> tuple[str, ...]:
        """What tells one component from another."""
        return ("label",) if self.components is None else ("label", "component")

    def free_parameters(self, n_labels: int, width: int) -> int:
        return n_labels * self.parts * (1 + 2 * width + (0 if self.diagonal else width * (width - 1) // 2))

    def require_feasible(self, values: np.ndarray, n_labels: int, options: Options) -> None:
        n_rows, width = values.shape
        remedy = (
            "Use fewer columns or rows, "
            + ("" if self.diagonal else 'bp.StudentT(covariance="diagonal"), ')
            + "or a family that needs no sampling: bp.Gaussian or bp.Parzen."
        )
        if width == 0:
            raise InputError("No column varies among the training rows, so there is no density to learn. Add one.")
        if (count := self.free_parameters(n_labels, width)) > _MOST_PARAMETERS:
            raise InputError(
                f"{n_labels:,} labels and {width:,} columns make {count:,} parameters, over the limit of "
                f"{_MOST_PARAMETERS:,} for NUTS. {remedy}"
            )
        work = self.parts * n_rows * (_WORK_PER_ROW * width / 3 if self.diagonal else _WORK_PER_ROW + width**2)
        if work > _MOST_WORK:
            raise InputError(
                f"{n_rows:,} rows are too many for NUTS on this model of {width:,} columns; the limit is "
                f"{int(n_rows * _MOST_WORK / work):,}. {remedy}"
            )
        patterns = 1 if self.diagonal else len(np.unique(np.packbits(np.isnan(values), axis=1), axis=0))
        if self.parts * patterns * width**3 > _MOST_WORK:
            raise InputError(
                f"{patterns:,} patterns of missing cells are too many for NUTS on {width:,} columns; the limit is "
                f"{_MOST_WORK // (self.parts * width**3):,}. {remedy}"
            )
        require_memory(10 * count * options.chains * options.draws, "The draws", "Fit with fewer draws or chains.")


@dataclass(frozen=True, eq=False)
class MixturePrior:
    """Over (label, ...), in standardised units: μ = centre + A·shift and Σ ~ inverse Wishart(df, A·Aᵀ), A = `root`."""

    centre: Annotated[np.ndarray, Saved("centre")]
    #: (label, column, column), or only the diagonals for a diagonal form.
    root: Annotated[np.ndarray, Saved("root")]
    #: A component's typical standard deviations.
    spread: Annotated[np.ndarray, Saved("spread")]
    df: Annotated[float, Saved("df")]
    shift_sd: Annotated[np.ndarray, Saved("shift_sd")]
    #: Where the chains start, as (label, component, column).
    first_shift: Annotated[np.ndarray, Saved("first_shift")]

    @classmethod
    def of(
        cls, values: np.ndarray, y: np.ndarray, n_labels: int, form: MixtureForm, weights: np.ndarray | None
    ) -> Self:
        width = values.shape[1]
        by_label = [values[y == label] for label in range(n_labels)]
        label_weights = [weights_at(weights, y == label) for label in range(n_labels)]
        centre, spread = _centres_and_spreads(by_label, label_weights)
        coarse = [_snap((rows - centre[label]) / spread[label]) for label, rows in enumerate(by_label)]
        pilots = [_pilot(rows, own, form) for rows, own in zip(coarse, label_weights, strict=True)]
        means, narrowing, correlations = (np.array(part) for part in zip(*pilots, strict=True))
        means, spread = means * spread[:, None], spread * narrowing
        if form.diagonal:
            unit_root, offsets = spread, means
        else:
            pooled = _pooled(correlations, np.bincount(y, weights, n_labels))
            unit_root = spread[:, :, None] * np.linalg.cholesky(pooled)
            offsets = np.linalg.solve(unit_root, means.mT).mT
        # The prior's mean is the pilot's covariance, and it counts for `strength` rows.
        dimension = 1 if form.diagonal else width
        strength = dimension + (1 if form.parts == 1 else 4)
        reach = np.full((n_labels, width), 5.0)
        if form.parts > 1:  # Alike in every direction, since the root's axes follow the order of the columns.
            reach[:] = np.sqrt(1 + np.square(offsets).mean(axis=2).max(axis=1, keepdims=True))
        scale = np.sqrt(strength)
        return cls(centre, scale * unit_root, spread, dimension + 1.0 + strength, reach / scale, offsets / scale)

    def snapped(self, values: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.centre[y] + self.spread[y] * _snap((values - self.centre[y]) / self.spread[y])


def _snap(values: np.ndarray, steps: int = _GRID) -> np.ndarray:
    return np.round(values * steps) / steps + 0.0


def _centres_and_spreads(
    by_label: list[np.ndarray], label_weights: list[np.ndarray | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's medians, and its robust deviations, drawn towards the pooled ones where it has few rows."""
    centre, log_spread = np.zeros((2, len(by_label), by_label[0].shape[1]))
    for column in range(centre.shape[1]):
        seen, gaps, gap_weights = [~np.isnan(rows[:, column]) for rows in by_label], [], []
        for label, present in enumerate(seen):
            cells, weights = by_label[label][present, column], weights_at(label_weights[label], present)
            centre[label, column] = weighted_median(cells, weights) if len(cells) else 0.0
            gap = np.abs(cells - centre[label, column]) / NORMAL_MEDIAN_DEVIATION
            gaps.append(gap[gap > 1e-12])
            gap_weights.append(weights_at(weights, gap > 1e-12))
        given = [weights for weights in gap_weights if weights is not None]
        all_weights = np.concatenate(given) if given else None
        pooled = np.log2(weighted_median(np.concatenate(gaps), all_weights)) if any(map(len, gaps)) else 0.0
        for label, (gap, weights) in enumerate(zip(gaps, gap_weights, strict=True)):
            own = np.log2(weighted_median(gap, weights)) if len(gap) else pooled
            count = total_weight(weights, len(gap))
            log_spread[label, column] = (count * own + _POOLED_ROWS * pooled) / (count + _POOLED_ROWS)
        # A label that never shows the column could lie anywhere in it.
        log_spread[[not present.any() for present in seen], column] = max(pooled, 0.0)
    # The odd offset keeps simple ratios, which rounded data is full of, off the grid's boundaries.
    spread = 2 ** _snap(log_spread + 0.0137, 16) * 1.0013
    return spread * _snap(centre / spread, 16), spread


def _pilot(
    rows: np.ndarray, weights: np.ndarray | None, form: MixtureForm
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A label's component means, and the standard deviations and correlations within its components."""
    width = rows.shape[1]
    if form.diagonal:
        return np.zeros((1, width)), np.ones(width), np.eye(1)
    if form.parts > 1 and total_weight(weights, len(rows)) >= 2 * form.parts:
        # Clustering starts at random, so it gets the columns and the rows in an order that their cells decide.
        moments = [np.average(np.nan_to_num(rows) ** power, axis=0, weights=weights) for power in (1, 2)]
        columns = np.lexsort(np.round(moments, 9))
        order = np.lexsort(rows.T[columns])
        means, sds, correlation = _clusters(rows[np.ix_(order, columns)], weights_at(weights, order), form.parts)
        back = np.argsort(columns)
        return means[:, back], sds[back], correlation[np.ix_(back, back)]
    seen, cells = (~np.isnan(rows)).astype(float), np.nan_to_num(rows).clip(-_WINSORISED_AT, _WINSORISED_AT)
    weighted = cells if weights is None else cells * weights[:, None]
    squares = (weighted * cells).T @ seen
    correlation = weighted.T @ cells / np.maximum(np.sqrt(squares * squares.T), 1e-12)
    np.fill_diagonal(correlation, 1.0)
    return np.zeros((form.parts, width)), np.ones(width), correlation


def _clusters(rows: np.ndarray, weights: np.ndarray | None, parts: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    rng, complete = np.random.default_rng(0), ~np.isnan(rows).any(axis=1)
    if total_weight(weights_at(weights, complete), int(complete.sum())) >= 5 * parts * rows.shape[1]:
        rows, weights = rows[complete], weights_at(weights, complete)
    chosen = rows[rng.permutation(np.arange(len(rows)) if weights is None else _in_proportion(weights))[:_PILOT_ROWS]]
    for cells in chosen.T:  # Good enough for a starting point; the likelihood itself integrates missing cells out.
        missing = np.isnan(cells)
        cells[missing] = (
            rng.standard_normal(len(cells)) if missing.all() else rng.choice(cells[~missing], missing.sum())
        )
    # One thread, so that sums always run in the same order.
    with ignoring_warnings(ConvergenceWarning), threadpool_limits(1):
        mixture = GaussianMixture(parts, n_init=5, reg_covar=1e-4, random_state=0).fit(chosen.clip(-1e4, 1e4))
    sds = np.sqrt(np.diagonal(mixture.covariances_, axis1=1, axis2=2))
    correlation = np.tensordot(mixture.weights_, mixture.covariances_ / (sds[:, :, None] * sds[:, None, :]), 1)
    count = min(total_weight(weights, len(rows)), _PILOT_ROWS)
    trust = count / (count + _POOLED_ROWS * parts)
    return mixture.means_, np.exp(trust * mixture.weights_ @ np.log(sds)), correlation


def _in_proportion(weights: np.ndarray) -> np.ndarray:
    """Positions that repeat each row in proportion to its weight, because scikit-learn's mixture takes no weights."""
    below = np.cumsum(weights)
    places = max(len(weights), min(round(below[-1]), _MOST_PLACES))
    return np.searchsorted(below, (np.arange(places) + 0.5) * below[-1] / places)


def _pooled(correlations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The labels' mean correlation, drawn towards independence by one row for each column, and positive definite."""
    width, weights = correlations.shape[1], np.maximum(counts - 1, 0)
    mean = (np.tensordot(weights, correlations, 1) + width * np.eye(width)) / (weights.sum() + width)
    eigenvalues, vectors = np.linalg.eigh(mean)
    return vectors * np.maximum(eigenvalues, _LEAST_EIGENVALUE) @ vectors.T


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """Normal(0, `scale`), or Gamma(`alpha`, `scale`) where `alpha` is positive. Both arrays have the full shape."""

    dims: tuple[str, ...]
    alpha: np.ndarray
    scale: np.ndarray


def free_variables(prior: MixturePrior, form: MixtureForm) -> dict[str, FreeVariable]:
    """Stated once, for both the sampler and the PyMC model."""
    n_labels, width = prior.centre.shape
    sizes = {"label": n_labels, "component": form.parts, "feature": width, "pair": width * (width - 1) // 2}

    def variable(dims: tuple[str, ...], alpha: Any, scale: Any) -> FreeVariable:
        full = np.zeros([sizes[dim] for dim in dims])
        return FreeVariable(dims, full + alpha, full + scale)

    shift_sd = prior.shift_sd if form.components is None else prior.shift_sd[:, None]
    # chi_square and lower are Bartlett's decomposition of a Wishart precision matrix.
    df = prior.df - np.arange(width) * (not form.diagonal)
    found = {
        "shift": variable((*form.dims, "feature"), 0, shift_sd),
        "chi_square": variable((*form.dims, "feature"), df / 2, 2),
    }
    if width > 1 and not form.diagonal:
        found["lower"] = variable((*form.dims, "pair"), 0, 1)
    if form.components is None:
        found["extra_nu"] = variable(("label",), 2, 10)
    elif form.components > 1:
        found["mass"] = variable(form.dims, _WEIGHT_CONCENTRATION, 1)
    return found


def coordinates(layout: Layout, scaling: Scaling, form: MixtureForm) -> dict[str, np.ndarray]:
    names = as_coordinate([layout.names[at] for at in scaling.used])
    coords = {"label": as_coordinate(layout.labels), "feature": names}
    if not form.diagonal:
        coords["other_feature"] = names
    if not form.diagonal and len(names) > 1:
        coords["pair"] = np.arange(len(names) * (len(names) - 1) // 2)
    return coords | ({} if form.components is None else {"component": np.arange(form.components)})


def declare_mixture(rows: Rows, scaling: Scaling, prior: MixturePrior, form: MixtureForm) -> "pm.Model":
    """It has an observed variable for each label and pattern of missing cells; a Potential if rows have weights."""
    import pymc as pm

    with pm.Model(coords=coordinates(rows.layout, scaling, form)) as model:
        free = {
            name: pm.Gamma(name, variable.alpha, 1 / variable.scale, dims=variable.dims)
            if variable.alpha.any()
            else pm.Normal(name, 0, variable.scale, dims=variable.dims)
            for name, variable in free_variables(prior, form).items()
        }
        mu, sigma, covariance = _in_units(free, scaling, prior, form)
        nu: Any = pm.Deterministic("nu", 1 + free["extra_nu"], dims="label") if "extra_nu" in free else None
        if "mass" in free:
            weight = pm.Deterministic("weight", free["mass"] / free["mass"].sum(axis=1, keepdims=True), dims=form.dims)
        for label in range(rows.layout.n_labels):
            own, weights = rows.values[rows.y == label][:, scaling.used], weights_at(rows.weights, rows.y == label)
            for number, (missing, at) in enumerate(missing_patterns(np.isnan(own))):
                if missing.all():
                    continue
                name, seen = f"x_{label}_{number}", np.flatnonzero(~missing)
                observe, centre = (
                    partial(_observe, name, own[at][:, seen], weights_at(weights, at)),
                    mu[label][..., seen],
                )
                if form.diagonal:
                    observe(pm.StudentT, nu=nu[label], mu=centre, sigma=sigma[label][seen])
                    continue
                scale = covariance[label][..., seen, :][..., seen]
                if nu is not None:
                    observe(pm.MvStudentT, nu=nu[label], mu=centre, scale=scale)
                elif form.parts == 1:
                    observe(pm.MvNormal, mu=centre[0], cov=scale[0])
                else:
                    observe(pm.Mixture, w=weight[label], comp_dists=pm.MvNormal.dist(centre, scale))
    return model


def _observe(name: str, cells: np.ndarray, weights: np.ndarray | None, distribution: Any, **parameters: Any) -> None:
    import pymc as pm

    if weights is None:
        distribution(name, **parameters, observed=cells)
    else:
        logp = pm.logp(distribution.dist(**parameters), cells, warn_rvs=False)
        pm.Potential(name, (weights * logp.T).sum())


def _in_units(free: dict[str, Any], scaling: Scaling, prior: MixturePrior, form: MixtureForm) -> tuple[Any, Any, Any]:
    import pymc as pm
    import pytensor.tensor as pt

    width, each = len(scaling.used), form.dims
    centre, root = scaling.centre + scaling.spread * prior.centre, prior.root
    if form.diagonal:
        root = scaling.spread * root
        mu, sigma, covariance = centre + root * free["shift"], root / pt.sqrt(free["chi_square"]), None
    else:
        root = scaling.spread[:, None] * root
        if form.components is not None:
            centre, root = centre[:, None], root[:, None]
        triangle = pt.sqrt(free["chi_square"])[..., None] * np.eye(width)
        if width > 1:
            triangle = triangle[(..., *np.tril_indices(width, -1))].set(free["lower"])
        factor = root @ pt.linalg.inv(triangle).mT
        mu, covariance = centre + (root * free["shift"][..., None, :]).sum(axis=-1), factor @ factor.mT
        sigma = pt.sqrt(pt.square(factor).sum(axis=-1))
        correlation = covariance / (sigma[..., None] * sigma[..., None, :])
        pm.Deterministic("correlation", correlation, dims=(*each, "feature", "other_feature"))
    dims = (*each, "feature")
    return pm.Deterministic("mu", mu, dims=dims), pm.Deterministic("sigma", sigma, dims=dims), covariance
