"""StudentT and Mixture: training, scoring and saving them. PyMC is imported only to show the model."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy  # It loads scipy.stats, which is slow to import, only once that is used.
import xarray as xr

from ...data import Rows, leading_place, missing_patterns
from ...errors import require_choice, require_count
from ...internals.arviz import arviz_ready
from ...numerics import BLOCK_NUMBERS, blocks, sweep
from ...storage import State, from_state, state_of
from ..base import Density, Options, Posterior
from ..capabilities import (
    ChoosesDiagnostics,
    ForgetsRows,
    HasLogPrior,
    HasModel,
    HasParameters,
    HasPointParameters,
    JoinsRows,
    Sampled,
    Saveable,
    ScoresDraws,
)
from ..scaling import Scaling
from ..typicality import SimulatedTypicality, TypicalBySimulation
from .components import Components, aligned_components, in_units, log_sum, to_judge
from .model import MixtureForm, MixturePrior, coordinates, declare_mixture, free_variables
from .sampling import LogPosterior, sample_log_posterior

if TYPE_CHECKING:
    import pymc as pm

#: Typicality ranks rows by their density under this many draws, which is plenty to order them.
_RANKING_DRAWS = 200


@dataclass(frozen=True)
class MixtureFamily(Density):
    _numeric_only = _has_model = True

    @property
    @abstractmethod
    def _form(self) -> MixtureForm: ...

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        form, scaling = self._form, Scaling.of(rows.values, robust=True, weights=rows.weights)
        values = scaling.standardised(rows.values)
        form.require_feasible(values, rows.layout.n_labels, options)
        prior = MixturePrior.of(values, rows.y, rows.layout.n_labels, form, rows.weights)
        free, statistics = sample_log_posterior(
            LogPosterior(prior.snapped(values, rows.y), rows.y, prior, form, rows.weights), form, options
        )
        drawn = in_units(free, Components.of(free, prior, form), scaling, form)
        drawn = arviz_ready(drawn.assign_coords(coordinates(rows.layout, scaling, form)))
        trace = xr.DataTree.from_dict({"posterior": drawn, "sample_stats": statistics})
        return MixturePosterior(rows, options, form, scaling, prior, trace)

    def _restore(self, state: State, rows: Rows, options: Options) -> Posterior:
        scaling, prior = from_state(Scaling, state["scaling"]), from_state(MixturePrior, state["prior"])
        return MixturePosterior(rows, options, self._form, scaling, prior, state["trace"])


class MixturePosterior(
    TypicalBySimulation,
    ScoresDraws,
    HasModel,
    HasParameters,
    HasPointParameters,
    HasLogPrior,
    Sampled,
    ChoosesDiagnostics,
    JoinsRows,
    Saveable,
    ForgetsRows,
):
    trace: xr.DataTree

    def __init__(
        self, rows: Rows, options: Options, form: MixtureForm, scaling: Scaling, prior: MixturePrior, trace: xr.DataTree
    ) -> None:
        self.layout, self.draw_shape, self.trace = rows.layout, options.draw_shape, trace
        self.rows, self.options, self.form, self.scaling, self.prior = rows, options, form, scaling, prior
        n_labels = self.layout.n_labels
        work = n_labels * self.n_draws * (form.free_parameters(n_labels, len(scaling.used)) + 20 * n_labels)
        self.affordable_rows = int(np.clip(2e10 / work, 1000, 200_000))

    @cached_property
    def components(self) -> Components:
        return Components.of(self.trace["posterior"].dataset, self.prior, self.form)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        return self._score(values, np.arange(self.n_draws), range(self.layout.n_labels), averaged=True)[:, 0]

    def log_density_draws(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return self._score(values, draws, range(self.layout.n_labels), averaged=False).swapaxes(0, 1)

    def _score(self, values: np.ndarray, draws: np.ndarray, labels: range, *, averaged: bool) -> np.ndarray:
        """As (row, draw, label), with one entry for all the draws if `averaged`."""
        components, draws = self.components, np.ascontiguousarray(draws, dtype=np.int64)
        shape = (1 if averaged else len(draws), len(labels))
        # Rows that lack the same cells go together, because each such pattern factorises every covariance again.
        patterns = missing_patterns(np.isnan(values)[:, self.scaling.used])
        order = np.concatenate([np.empty(0, np.int64), *(at for _, at in patterns)])

        def score(part: slice) -> np.ndarray:
            queries = self.scaling.standardised(values[order[part]])
            scores = np.zeros((len(queries), *shape))
            for missing, at in missing_patterns(np.isnan(queries)):
                columns = np.flatnonzero(~missing)
                cells, mean = np.ascontiguousarray(queries[at][:, columns].T), np.empty(len(at))
                for slot, label in enumerate(labels if len(columns) else ()):
                    per_draw = components.score(label, cells, columns, draws)
                    if averaged:
                        log_sum(per_draw, mean)
                    scores[at, :, slot] = mean[:, None] - np.log(len(draws)) if averaged else per_draw.T
            scores += self.scaling.log_jacobian(queries)[:, None, None]
            return scores

        scores = sweep(score, len(values), shape, len(draws), progress=self.options.progress)
        return scores if len(patterns) < 2 else scores[np.argsort(order)]

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        draws = rng.integers(self.n_draws, size=len(y)) if draw is None else np.full(len(y), draw)
        simulated = np.empty((len(y), len(self.scaling.used)))
        for part in blocks(len(y), BLOCK_NUMBERS // simulated.shape[1] ** 2):
            simulated[part] = self.components.simulate(y[part], draws[part], rng)
        return self.scaling.restored(simulated)

    @cached_property
    def _simulated_typicality(self) -> SimulatedTypicality:
        draws = self.spaced_draws(_RANKING_DRAWS)

        def score(values: np.ndarray, label: int) -> np.ndarray:
            return self._score(values, draws, range(label, label + 1), averaged=True)[:, 0, 0]

        return SimulatedTypicality(self.simulate, score, self.layout, min(self.affordable_rows, 20_000))

    def model(self) -> "pm.Model":
        return declare_mixture(self.rows, self.scaling, self.prior, self.form)

    def parameters(self) -> xr.Dataset:
        return self.trace["posterior"].to_dataset()

    def point_parameters(self) -> xr.Dataset:
        drawn = self.parameters().drop_vars(free_variables(self.prior, self.form))
        return (aligned_components(drawn) if self.form.parts > 1 else drawn).mean(["chain", "draw"])

    def log_prior(self) -> xr.Dataset:
        terms = {}
        for name, free in free_variables(self.prior, self.form).items():
            prior = (
                scipy.stats.gamma(free.alpha, scale=free.scale) if free.alpha.any() else scipy.stats.norm(0, free.scale)
            )
            logp = prior.logpdf(self.trace["posterior"][name].values)
            terms[name] = (("chain", "draw"), logp.reshape(*logp.shape[:2], -1).sum(axis=2))
        return xr.Dataset(terms)

    @property
    def parameter_count(self) -> int:
        return sum(variable.size for variable in self.trace["posterior"].data_vars.values()) // self.n_draws

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        judged = to_judge(self.trace["posterior"].to_dataset(), self.components, self.rows, self.scaling, self.form)
        return {"": xr.DataTree.from_dict({"posterior": judged, "sample_stats": self.trace["sample_stats"].dataset})}

    def without_rows(self) -> Posterior:
        """The scaling's centre is a median, and so may be a cell. The prior's centre makes up for rounding it."""
        scaling, step = self.scaling, leading_place(self.scaling.spread)
        centre, constants = np.round(scaling.centre / step) * step, scaling.constants.copy()
        constants[scaling.used] = np.nan
        prior = replace(self.prior, centre=self.prior.centre + (scaling.centre - centre) / scaling.spread)
        # Only the families that are their rows use the slack, which tells each column's largest cell.
        scaling = replace(scaling, centre=centre, constants=constants, slack=np.zeros_like(scaling.slack))
        return type(self)(self.rows.take(np.arange(0)), self.options, self.form, scaling, prior, self.trace)

    def state(self) -> State:
        return {"scaling": state_of(self.scaling), "prior": state_of(self.prior), "trace": self.trace}


@dataclass(frozen=True, kw_only=True)
class StudentT(MixtureFamily):
    """A Student-t for each label, with learned tails, on numeric columns. Outliers barely move it.

    It is sampled with NUTS, and the fit keeps the training rows. `fit.idata` holds `mu`, `sigma`, `correlation` and the
    degrees of freedom `nu` in the data's units; `sigma` is the t's scale, not its standard deviation.

    Parameters
    ----------
    covariance : {"full", "diagonal"}
        "full" is a multivariate t, which discounts an outlying row as a whole. "diagonal" makes the columns independent
        t's that share their label's `nu`, and discounts single cells.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a column holds categories, or the model is too large for NUTS.
    """

    covariance: str = "full"

    name = "student-t"

    def __post_init__(self) -> None:
        require_choice("covariance", self.covariance, ("full", "diagonal"))

    @property
    def _form(self) -> MixtureForm:
        return MixtureForm(diagonal=self.covariance == "diagonal")


@dataclass(frozen=True, kw_only=True)
class Mixture(MixtureFamily):
    """A mixture of Gaussians for each label, each with its own full covariance, on numeric columns.

    It is sampled with NUTS, and the fit keeps the training rows. `fit.idata` holds `weight`, `mu`, `sigma` and
    `correlation` in the data's units. Components may swap places between draws, which changes no probability, so
    `fit.diagnostics` judges each label's overall mean, standard deviation and log density at a few of its rows.

    Parameters
    ----------
    components : int
        How many Gaussians each label has.

    Raises
    ------
    InputError
        If an argument is invalid; and in `fit`, if a column holds categories, or the model is too large for NUTS.
    """

    components: int = 2

    name = "mixture"

    def __post_init__(self) -> None:
        require_count("components", self.components)

    @property
    def _form(self) -> MixtureForm:
        return MixtureForm(components=int(self.components))
