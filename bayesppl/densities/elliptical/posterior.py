"""Training, scoring and saving an elliptical model. PyMC is imported only to show the model."""

from abc import abstractmethod
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from ...data.arviz_groups import arviz_ready
from ...data.frames import missing_patterns
from ...data.layout import Layout, Rows
from ...kernels.compiling import blocks
from ...kernels.elliptical import log_sum
from ..contract import Density, Options, Posterior, State
from ..free_form.scaling import Scaling
from ..free_form.sweep import sweep
from ..typicality import SimulatedTypicality
from .components import Components
from .form import Form
from .prior import Prior
from .sampling import Target, sample
from .summaries import in_units, to_judge
from .variables import coordinates

if TYPE_CHECKING:
    import pymc as pm

_SIMULATED_NUMBERS = 4_000_000
#: Typicality ranks rows by their density under this many draws, which is plenty to order them.
_RANKING_DRAWS = 200


@dataclass(frozen=True)
class EllipticalDensity(Density):
    _numeric_only = True

    @property
    @abstractmethod
    def _form(self) -> Form: ...

    def _posterior(self, rows: Rows, options: Options) -> Posterior:
        form, scaling = self._form, Scaling.of(rows.values, robust=True)
        values = scaling.standardised(rows.values)
        form.require_feasible(values, rows.layout.n_labels, options)
        prior = Prior.of(values, rows.y, rows.layout.n_labels, form)
        free, stats = sample(Target(prior.snapped(values, rows.y), rows.y, prior, form), form, options)
        drawn = in_units(free, Components.of(free, prior, form), scaling, form)
        drawn = arviz_ready(drawn.assign_coords(coordinates(rows.layout, scaling, form)))
        trace = xr.DataTree.from_dict({"posterior": drawn, "sample_stats": stats})
        return EllipticalPosterior(rows, options, form, scaling, prior, trace)

    def _restore(self, state: State, layout: Layout, options: Options, rows: Rows | None) -> Posterior:
        assert rows is not None
        scaling, prior = Scaling(**state["scaling"]), Prior(**state["prior"])
        return EllipticalPosterior(rows, options, self._form, scaling, prior, state["trace"])


class EllipticalPosterior(Posterior):
    trace: xr.DataTree

    def __init__(
        self, rows: Rows, options: Options, form: Form, scaling: Scaling, prior: Prior, trace: xr.DataTree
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
        for part in blocks(len(y), _SIMULATED_NUMBERS // simulated.shape[1] ** 2):
            simulated[part] = self.components.simulate(y[part], draws[part], rng)
        return self.scaling.restored(simulated)

    @cached_property
    def _simulated_typicality(self) -> SimulatedTypicality:
        draws = self.spaced_draws(_RANKING_DRAWS)

        def score(values: np.ndarray, label: int) -> np.ndarray:
            return self._score(values, draws, range(label, label + 1), averaged=True)[:, 0, 0]

        return SimulatedTypicality(self.simulate, score, self.layout, min(self.affordable_rows, 20_000))

    def model(self) -> "pm.Model":
        from .model import declare

        return declare(self.rows, self.scaling, self.prior, self.form)

    @property
    def parameter_count(self) -> int:
        return sum(variable.size for variable in self.trace["posterior"].data_vars.values()) // self.n_draws

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        judged = to_judge(self.trace["posterior"].to_dataset(), self.components, self.rows, self.scaling, self.form)
        return {"": xr.DataTree.from_dict({"posterior": judged, "sample_stats": self.trace["sample_stats"].dataset})}

    def state(self) -> State:
        return {"scaling": asdict(self.scaling), "prior": asdict(self.prior), "trace": self.trace}
