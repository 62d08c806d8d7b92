"""From a declared function and its rows to a posterior: by NUTS, from given draws, or as a point estimate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr

from ...data import Rows
from ...errors import InputError, UnsupportedError
from ...storage import State
from ..base import Options, Posterior
from ..capabilities import HasLogPrior, LabelDraws, RaisedPrior, RaisesPrior, SumsOutLabels, lacks
from ..nuts import with_tree_names
from .adapters import AsWritten, LabelAsColumn, LabelObserved, with_label_column
from .declaration import Declaration
from .given_draws import given_trace
from .label_model import LabelPosterior, check_label_distribution, training_shares
from .parameters import log_prior_draws, posterior_group
from .point_estimate import point_estimate
from .posterior import DeclaredDensity, DeclaredPosterior
from .prior_power import resampled, sampled_again, top_level_priors
from .row_graph import BUILDING, Point
from .summed_labels import RATES, SHARES
from .without_rows import forgetful_copy, restored_without_rows


class _PosteriorWithPrior(DeclaredPosterior, HasLogPrior, RaisesPrior):
    def log_prior(self) -> xr.Dataset:
        drawn = self.trace["posterior"].to_dataset()
        terms = log_prior_draws(self._declaration, {name: drawn[name].values for name in self._declaration.shapes})
        return xr.Dataset({name: (("chain", "draw"), values) for name, values in terms.items()})

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        if not (terms := self._top_level_terms):
            raise lacks("has only flat priors, which no power changes.")
        trace = weighted = resampled(self.trace, (power - 1) * np.sum(list(terms.values()), axis=0))
        if trace is None and (not refit or self._options.sampler == "given"):
            way = "sample it yourself under other priors" if self._options.sampler == "given" else "use bp.sensitivity"
            raise lacks(f"has draws that cannot stand for the power {power:g} of its priors. To refit it, {way}.")
        if trace is None:
            self.require_unedited()
            trace = sampled_again(self._declaration, self.point(0), self._options, list(terms), power)
        posterior = type(self)(self._density, self._rows, trace, self._options, self._declaration)
        method = "by refitting" if weighted is None else "by weighting the draws"
        return RaisedPrior(posterior, list(terms), method, refitted=weighted is None)

    @cached_property
    def _top_level_terms(self) -> dict[str, np.ndarray]:
        """The log densities that a power scales, over (chain, draw). A flat one is the same at any power."""
        with BUILDING:
            names = top_level_priors(self._declaration)
        terms = self.log_prior()
        return {name: terms[name].values for name in names if np.ptp(terms[name].values) > 1e-9}

    def model(self) -> pm.Model:
        return with_tree_names(super().model())

    def without_rows(self) -> Posterior:
        with BUILDING:
            return forgetful_copy(self, self._density, self._declaration, self._options)


class SummedOutPosterior(_PosteriorWithPrior, SumsOutLabels):
    def label_draws(self) -> LabelDraws:
        drawn, recording = self.trace["posterior"].to_dataset(), self._rows.design.recording
        assert recording is not None
        shares = np.concatenate(drawn[SHARES].values)
        rates = np.tile(recording.mislabelling.rates, (len(shares), 1))
        if recording.mislabelling.learned.any():
            rates[:, recording.mislabelling.learned] = np.concatenate(drawn[RATES].values)
        return LabelDraws(shares, rates)

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        try:
            return super().with_prior_power(power, refit=False)
        except UnsupportedError:  # Chains that start afresh might swap the labels.
            raise lacks(
                f"has draws that cannot stand for the power {power:g} of its priors. Edit them, and fit again."
            ) from None


@dataclass(frozen=True, eq=False)
class Inference:
    #: The user's rows.
    rows: Rows
    adapter: AsWritten | LabelAsColumn
    declaration: Declaration

    @classmethod
    def of(cls, density: DeclaredDensity, rows: Rows) -> Self:
        adapter: AsWritten | LabelAsColumn = AsWritten(density)
        try:
            return cls(rows, adapter, Declaration(adapter.function, rows))
        except LabelObserved:
            adapter = LabelAsColumn(density, rows.layout)
        factors = Declaration(adapter.function, with_label_column(rows, ())).graph.factors
        observed = [at for factor in factors for at in factor.source.columns]
        return cls(rows, adapter, Declaration(adapter.function, with_label_column(rows, observed)))

    @property
    def observes_label(self) -> bool:
        return isinstance(self.adapter, LabelAsColumn)

    def pooled_groups(self) -> list[str]:
        """The columns whose levels have effects from a learned population, such as sites."""
        return [name for at, name in enumerate(self.rows.layout.names) if self.declaration.pools(at)]

    def model(self) -> pm.Model:
        return self._holding(self._one_draw(self._checked_point()), Options()).model()

    def posterior(self, options: Options, idata: Any = None) -> Posterior:
        joint: DeclaredPosterior
        if idata is None and options.estimate == "posterior":
            self._check_label()
            joint = _PosteriorWithPrior.sampled(self.adapter, self.declaration, options)
        else:
            trial = self._checked_point()
            if idata is None:
                trace = self._one_draw(point_estimate(self.declaration, trial, options.estimate, options.progress))
            else:
                trace = given_trace(self.declaration, idata)
            joint = self._holding(trace, options)
        # Again where the rows are sure to have a density: at the trial point they may all have scored −inf.
        self.declaration.check_rows_independent(joint.point(0))
        self.declaration.check_training_integrals(joint.point(0))
        if not self.observes_label:
            return joint
        return LabelPosterior(self.rows.layout, joint, training_shares(self.rows, self.declaration.rows))

    def _check_label(self) -> None:
        if self.observes_label:
            check_label_distribution(self.declaration, self.rows.layout.labels)

    def _checked_point(self) -> Point:
        self.declaration.check_training_rows()
        self._check_label()
        point = self.declaration.trial_point()
        self.declaration.check_rows_independent(point)
        return point

    def _one_draw(self, point: Point) -> xr.DataTree:
        draws = {name: np.asarray(point[name])[None, None] for name in self.declaration.shapes}
        return xr.DataTree.from_dict({"posterior": posterior_group(self.declaration, draws)})

    def _holding(self, trace: xr.DataTree, options: Options) -> DeclaredPosterior:
        return _PosteriorWithPrior(self.adapter, self.declaration.rows, trace, options, self.declaration)


def restored(density: DeclaredDensity, state: State, rows: Rows, options: Options) -> Posterior:
    if "made_up_rows" in state:
        return restored_without_rows(density, state, rows.layout, options)
    if "label_shares" in state:
        adapter = LabelAsColumn(density, rows.layout)
        joint = _PosteriorWithPrior.restored(adapter, state, with_label_column(rows, state["observed"]), options)
        return LabelPosterior(rows.layout, joint, state["label_shares"])
    kind = SummedOutPosterior if rows.design.recording and rows.design.recording.latent else _PosteriorWithPrior
    try:
        return kind.restored(AsWritten(density), state, rows, options)
    except LabelObserved:
        raise InputError(
            f"The density {density!r} is not the one that this fit was sampled from: it observes y. Pass the original "
            "function, or fit again."
        ) from None
