"""What a posterior may be able to do beyond `log_density`: one protocol for each capability.

A family inherits the protocols that it implements. Callers ask with `require`, whose `UnsupportedError` makes tables
and reports leave the figure out. `draws` are always positions, chain by chain, and a position is always the same θ.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import xarray as xr

from ..data import Rows, correlation_of_scores
from ..errors import InputError, UnsupportedError
from ..notices import ApproximationWarning, Notice
from ..prediction import DrawScorer
from ..storage import State
from ..wording import spelled
from .base import Posterior, Statistics

if TYPE_CHECKING:
    import pymc as pm


@runtime_checkable
class ScoresDraws(Protocol):
    """For intervals, stability and regret. It goes with `Posterior.draw_shape`."""

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """log p(x | label, θ) as (draw, row, label). A view of a (row, label, draw) array is spared a copy."""


@runtime_checkable
class ReadsCells(Protocol):
    def log_density_of_cells(self, values: np.ndarray, frame: pd.DataFrame | None) -> np.ndarray:
        """As `log_density`, with the rows as they were written, so that a new level is no missing cell."""


@runtime_checkable
class PreparesDraws(Protocol):
    """For quicker intervals, stability and regret, which ask about the same rows again at each stage of the draws."""

    def prepared(self, values: np.ndarray) -> DrawScorer:
        """Do once what needs no draws, and give what scores some of these rows under some draws."""

    def prepared_marginally(self, values: np.ndarray) -> DrawScorer:
        """The same, where other draws than the fit's own will do, if each row's scores have the right distribution."""
        return self.prepared(values)


@runtime_checkable
class Simulates(Protocol):
    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        """One row for each label position in `y`: from the posterior predictive, or under one draw of θ."""


@runtime_checkable
class KeepsCovariates(Protocol):
    def replicate(self, rows: Rows, rng: np.random.Generator, draw: int) -> np.ndarray:
        """The rows as one draw of θ might have made them, keeping their labels and covariates."""


@runtime_checkable
class SimulatesPrior(Protocol):
    def replicate_from_prior(self, rows: Rows, rng: np.random.Generator, n_draws: int) -> tuple[xr.Dataset, np.ndarray]:
        """Prior draws of θ (one chain), and the rows as each might have made them: (draw, row, column)."""


@runtime_checkable
class RanksTypicality(Protocol):
    def typicality(self, values: np.ndarray) -> np.ndarray:
        """P(p(X | label, D) ≤ p(x | label, D)) over each row's observed columns, as (row, label)."""


@runtime_checkable
class HasModel(Protocol):
    def model(self) -> "pm.Model | None": ...


@runtime_checkable
class HasParameters(Protocol):
    @property
    def parameter_count(self) -> int:
        """How many numbers one draw holds, known without drawing."""

    def parameters(self) -> xr.Dataset:
        """Draws of θ over (chain, draw, ...), in the data's units and under the names in the model."""


@runtime_checkable
class SharesEffects(Protocol):
    """For `predict(per=...)`, where the model itself says what the rows of a subject have in common."""

    def check_subjects(self, values: np.ndarray, subjects: np.ndarray, groups: str | None) -> None:
        """Raise or warn if the model says nothing of these subjects. `groups` is the fit's own column of them."""

    def log_density_joined(self, values: np.ndarray, subjects: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """log p(a subject's rows | label, θ) as (draw, subject, label). `subjects` holds each row's, from 0.

        If `draws` is None, it is the log of the mean over all, as (1, subject, label).
        """


@runtime_checkable
class PoolsGroups(Protocol):
    def pools(self, column: int) -> bool:
        """Whether this covariate's levels have effects from a learned population. A missing cell is a new level."""


@runtime_checkable
class HasPointParameters(Protocol):
    def point_parameters(self) -> xr.Dataset:
        """The point estimate or the posterior mean, where the mean of the draws would be noisy, wrong or absent."""


@runtime_checkable
class HasLogPrior(Protocol):
    def log_prior(self) -> xr.Dataset:
        """The log prior density of each draw, as terms over (chain, draw)."""


@dataclass(frozen=True)
class RaisedPrior:
    posterior: Posterior
    #: The parameters whose priors were raised.
    names: list[str]
    #: It ends a sentence.
    method: str = "in closed form"
    #: A sampler ran, whose convergence has to be judged.
    refitted: bool = False


@runtime_checkable
class RaisesPrior(Protocol):
    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        """The posterior of the same rows, under the prior to this power. Only with `refit` may it sample again."""


@runtime_checkable
class RunsUserCode(Protocol):
    def require_unedited(self) -> None:
        """Refuse if the user's function now gives another model, as it does once a global that it reads has changed."""


@runtime_checkable
class Sampled(Protocol):
    #: The group `posterior`, with `sample_stats` if NUTS drew it. A point estimate may be held as a single draw.
    trace: xr.DataTree | None


@runtime_checkable
class ChoosesDiagnostics(Protocol):
    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        """The NUTS output whose convergence matters, by the name of the part that it belongs to ("" for the whole)."""


@runtime_checkable
class ModelsLabel(Protocol):
    def label_shares(self) -> np.ndarray | None:
        """P(label | D), or None to take it from the label counts."""

    def label_share_draws(self) -> np.ndarray:
        """The (draw, label) draws behind `label_shares`."""


class LabelDraws(NamedTuple):
    """A point estimate has one draw."""

    #: Over (draw, population, label).
    shares: np.ndarray
    #: Each true label's chance of being recorded as another, over (draw, label).
    rates: np.ndarray


@runtime_checkable
class SumsOutLabels(Protocol):
    """It was learned from rows whose true labels are unknown, together with how those came about."""

    def label_draws(self) -> LabelDraws: ...


@runtime_checkable
class LeavesOneOut(Protocol):
    #: The labels chose something that `leave_one_out` keeps fixed (bins, edges, a bandwidth), so it would flatter.
    tuned_on_labels: bool = False

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        """For some training rows, log p(x | label, D without that row) as (row, label), under the same prior.

        The rows have no groups, weights or copies.
        """


@runtime_checkable
class KeepsHeldOutScores(Protocol):
    def held_out_scores(self) -> tuple[Rows, np.ndarray]:
        """Some separated training rows, and the (row, label) log densities that each had when it was held out."""


@runtime_checkable
class JoinsRows(Protocol):
    """For `predict(per=...)`."""

    def score_correlation(self, rows: Rows) -> float:
        """How alike the log likelihood ratios of a new subject's rows are, given the grouped training rows.

        Those rows' own scores will do, unless the density can learn a subject by heart.
        """
        assert isinstance(self, Posterior)
        return correlation_of_scores(self.log_density(rows.values), rows.y, rows.design)


@runtime_checkable
class GaussianForm(Protocol):
    def gaussians(self, draws: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Means (draw, label, column) and covariances in the data's units. None asks for the posterior mean alone."""


@runtime_checkable
class DiscreteForm(Protocol):
    def level_probabilities(self, draws: np.ndarray | None) -> list[np.ndarray]:
        """For independent discrete columns, P(encoded value | label): a (draw, label, value) array for each column."""


@runtime_checkable
class Summarised(Protocol):
    """It has sufficient statistics, which the fit keeps in place of the training rows."""

    statistics: Statistics


@runtime_checkable
class Saveable(Protocol):
    def state(self) -> State:
        """All that `Density._restore` needs, beyond the layout, options and kept rows, to give identical answers."""


@dataclass(frozen=True)
class NotAsFitted(Notice):
    """What a posterior had to change to do without its rows. A policy measures how much that matters."""

    change: str
    category = ApproximationWarning

    def message(self) -> str:
        return f"{self.change}."


@runtime_checkable
class ForgetsRows(Protocol):
    def without_rows(self) -> Posterior:
        """A copy for a policy, whose `state` holds no training row, cell or subject, and is restored without rows.

        It gives the same probabilities, or else gives `NotAsFitted`. It raises `needs_rows` if it cannot be made.
        """


@runtime_checkable
class HasIdentity(Protocol):
    def identity(self) -> State:
        """What tells this posterior from any other, where `state` would be slow or impossible."""


_WITHOUT: dict[type, str] = {
    ScoresDraws: 'has no posterior draws. If it is a plug-in estimate, fit with estimate="posterior".',
    Simulates: "cannot simulate rows. Use held-out rows instead, or a family such as bp.Gaussian.",
    SimulatesPrior: "has no prior predictive. Declare the model with @bp.density.",
    RanksTypicality: "cannot say how typical a row is. Use a family such as bp.Gaussian.",
    LeavesOneOut: "has no closed-form leave-one-out. Use folds.",
    JoinsRows: "cannot join the rows of a subject. bp.Gaussian and bp.Auto can.",
    GaussianForm: "is not Gaussian. bp.Gaussian and bp.known with normal distributions are.",
    DiscreteForm: "is not of independent discrete features. bp.NaiveBayes on categorical columns is.",
    RaisesPrior: "cannot vary its prior. Declared densities, bp.Gaussian, bp.NaiveBayes and networks can.",
    Saveable: "cannot be saved. Fit it again where you need it.",
}
_NEED_DENSITY: dict[type, str] = {
    Simulates: "simulation",
    SimulatesPrior: "simulation",
    RanksTypicality: "typicality",
}


def lacks(what: type | str) -> UnsupportedError:
    """The error for a missing capability. Text in its place ends the sentence "This fit's density ..."."""
    return UnsupportedError(f"This fit's density {what if isinstance(what, str) else _WITHOUT[what]}")


def needs_rows(why: str, remedy: str = "") -> InputError:
    """The error for a density that a policy cannot hold. `why` ends the sentence "A policy ..., but ..."."""
    return InputError(
        f"A policy holds no training row, but {why}. {remedy or 'Use another family'}, or pass "
        f"{spelled('keep_rows=True', '--keep-rows')} and guard the policy's file as you would the rows."
    )


def without_rows(posterior: Posterior) -> Posterior:
    """One that cannot be saved is left as it is, since it reaches no file."""
    if isinstance(posterior, ForgetsRows):
        return posterior.without_rows()
    if isinstance(posterior, Saveable):
        raise needs_rows("this density is its rows, as bp.Parzen and bp.KNN are")
    return posterior


def require_density(posterior: Posterior, what: str) -> None:
    if not posterior.has_density:
        raise lacks(
            f"declares only P(label | x), as a classifier or observed=y does, and {what} needs a density of the "
            "features. Use held-out rows, a density that observes the features, or bp.Stack([density]), which adds one."
        )


def require[T](posterior: Posterior, capability: type[T]) -> T:
    if capability in _NEED_DENSITY:
        require_density(posterior, _NEED_DENSITY[capability])
    if not isinstance(posterior, capability) or (capability is ScoresDraws and not posterior.n_draws):
        raise lacks(capability)
    return posterior


def unprepared(posterior: Posterior, values: np.ndarray) -> DrawScorer:
    scores = require(posterior, ScoresDraws)
    return DrawScorer(lambda rows, draws: scores.log_density_draws(values[rows], draws))


def replicate(posterior: Posterior, rows: Rows, rng: np.random.Generator, draw: int) -> np.ndarray:
    if isinstance(posterior, KeepsCovariates):
        return posterior.replicate(rows, rng, draw)
    return require(posterior, Simulates).simulate(rows.y, rng, draw)


def left_out_scores(posterior: Posterior, rows: Rows) -> np.ndarray:
    """`leave_one_out`, where that is as honest as fitting again without each row."""
    if not isinstance(posterior, LeavesOneOut) or posterior.tuned_on_labels or not rows.design.plain:
        raise lacks(LeavesOneOut)
    return posterior.leave_one_out(rows)


def with_prior_power(posterior: Posterior, power: float, *, refit: bool) -> RaisedPrior:
    raises = require(posterior, RaisesPrior)
    if not posterior.n_draws:
        raise lacks("has a point estimate, and no posterior.")
    return raises.with_prior_power(power, refit=refit)


def require_unedited(posterior: Posterior) -> None:
    """Before the density is fitted again in the name of this posterior."""
    if isinstance(posterior, RunsUserCode):
        posterior.require_unedited()


def trace_of(posterior: Posterior) -> xr.DataTree | None:
    return posterior.trace if isinstance(posterior, Sampled) and posterior.n_draws else None


def traces_to_judge(posterior: Posterior) -> dict[str, xr.DataTree]:
    if isinstance(posterior, ChoosesDiagnostics):
        return posterior.traces_to_judge()
    return {} if (trace := trace_of(posterior)) is None else {"": trace}


def parameters_of(posterior: Posterior) -> xr.Dataset:
    if isinstance(posterior, HasParameters):
        return posterior.parameters()
    return xr.Dataset() if (trace := trace_of(posterior)) is None else trace["posterior"].to_dataset()


def point_parameters(posterior: Posterior) -> xr.Dataset:
    if isinstance(posterior, HasPointParameters):
        return posterior.point_parameters()
    if isinstance(posterior, Sampled) and posterior.trace is not None:
        return posterior.trace["posterior"].to_dataset().mean(["chain", "draw"])
    return parameters.mean(["chain", "draw"]) if (parameters := parameters_of(posterior)) else parameters


def parameter_count(posterior: Posterior) -> int:
    return posterior.parameter_count if isinstance(posterior, HasParameters) else 0


def identity_of(posterior: Posterior) -> State:
    if isinstance(posterior, HasIdentity):
        return posterior.identity()
    return posterior.state() if isinstance(posterior, Saveable) else {}
