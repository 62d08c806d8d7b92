"""The posterior of conjugate factors whose rows' true labels are unknown: a mean over imputations of those labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import special

from ...data import Mislabelling, Rows
from ...storage import State, from_state, state_of
from ..capabilities import ChoosesDiagnostics, LabelDraws, RaisedPrior, SumsOutLabels, lacks
from ..typicality import TypicalBySimulation
from .draws import FactorDraws
from .factor import Factor, Theta, no_leave_one_out
from .product import ProductPosterior


class _ImputedDraws(FactorDraws):
    """Successive positions take successive imputations, so the first few draws stand for all."""

    def __init__(self, centre: list[Factor], imputations: list[list[Factor]], n_draws: int, seed: int) -> None:
        super().__init__(centre, n_draws, seed)
        self._imputations = imputations

    def take(self, draws: np.ndarray, *, keep: bool = True) -> list[Theta]:
        """A batch takes a call for each imputation, so it is always worth keeping."""
        return super().take(draws)

    def _make(self, batch: int) -> list[Theta]:
        rng = np.random.default_rng([self._seed, 0x1ABE, batch])
        which = (batch * self._batch_size + np.arange(self._batch_size)) % len(self._imputations)
        order = np.argsort(np.argsort(which, kind="stable"))
        used = zip(*np.unique_counts(which), strict=True)
        drawn = [[factor.draw(rng, int(count)) for factor in self._imputations[at]] for at, count in used]
        return [
            {name: np.concatenate([theta[name] for theta in thetas])[order] for name in thetas[0]}
            for thetas in zip(*drawn, strict=True)
        ]


@dataclass(eq=False, kw_only=True)
class ImputedPosterior(ProductPosterior, SumsOutLabels, ChoosesDiagnostics):
    """Its `factors` are those of the expected labels. They give shapes and scales, but no probability."""

    #: The factors under each imputation.
    imputations: list[list[Factor]]
    #: The imputed rows over (imputation, population, label), and over (imputation, label, wrong or right).
    label_counts: np.ndarray
    mistake_counts: np.ndarray
    mislabelling: Mislabelling
    #: The sampler's course, for ArviZ to judge. None if there was nothing to impute.
    course: xr.DataTree | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.affordable_rows = max(1000, self.affordable_rows // len(self.imputations))

    @classmethod
    def around(cls, centre: ProductPosterior, **imputed: Any) -> Self:
        shared = centre.layout, centre.options, centre.statistics, centre.factors, centre.priors
        return cls(*shared, centre.constants, centre.inferred, centre.chosen, **imputed)

    def state(self) -> State:
        return super().state() | {
            "imputations": [_stacked(factors) for factors in zip(*self.imputations, strict=True)],
            "label_counts": self.label_counts,
            "mistake_counts": self.mistake_counts,
            "mislabelling": state_of(self.mislabelling),
            "course": self.course,
        }

    @cached_property
    def _parts(self) -> list[ProductPosterior]:
        shared = self.priors, self.constants, self.inferred, self.chosen
        return [ProductPosterior(self.layout, self.options, self.statistics, own, *shared) for own in self.imputations]

    @cached_property
    def _draws(self) -> FactorDraws:
        return _ImputedDraws(self.factors, self.imputations, self.n_draws, self.options.seed)

    @cached_property
    def _marginal_draws(self) -> None:
        return None

    def log_density(self, values: np.ndarray) -> np.ndarray:
        values, total = self._supported(values, announce=True), np.full((len(values), self.layout.n_labels), -np.inf)
        for part in self._parts:
            np.logaddexp(total, part.log_density(values), out=total)
        return np.where(np.isnan(values).all(axis=1, keepdims=True), 0.0, total - np.log(len(self._parts)))

    def label_draws(self) -> LabelDraws:
        return self._label_draws

    @cached_property
    def _label_draws(self) -> LabelDraws:
        if not self.n_draws:
            return expected_label_draws(self.label_counts[0], self.mistake_counts[0], self.mislabelling, plug_in=True)
        which, rng = np.arange(self.n_draws) % len(self.imputations), np.random.default_rng([self.options.seed, 0x5A4E])
        return drawn_labels(self.label_counts[which], self.mistake_counts[which], self.mislabelling, rng)

    def traces_to_judge(self) -> dict[str, xr.DataTree]:
        return {} if self.course is None else {"": self.course}

    def simulate(self, y: np.ndarray, rng: np.random.Generator, draw: int | None = None) -> np.ndarray:
        if draw is not None:
            return super().simulate(y, rng, draw)
        values, picked = np.empty((len(y), len(self.constants))), rng.integers(len(self._parts), size=len(y))
        for at in np.unique(picked):
            values[picked == at] = self._parts[at].simulate(y[picked == at], rng)
        return values

    def typicality(self, values: np.ndarray) -> np.ndarray:
        if any(factor.given_total for factor in self.factors):
            return super().typicality(values)
        return TypicalBySimulation.typicality(self, self._supported(values))

    def point_parameters(self) -> xr.Dataset:
        return xr.concat([part.point_parameters() for part in self._parts], "imputation").mean("imputation")

    def leave_one_out(self, rows: Rows) -> np.ndarray:
        raise no_leave_one_out("the true labels are unknown")

    def with_prior_power(self, power: float, *, refit: bool) -> RaisedPrior:
        raise lacks("cannot vary its prior while true labels are unknown. Fit again with another, or declare it.")

    def model(self) -> None:
        return None


def _stacked(factors: tuple[Factor, ...]) -> State:
    """One array for each field, since a file is slow with many."""
    states = list(map(state_of, factors))
    return {
        key: np.stack([own[key] for own in states]) if isinstance(first, np.ndarray) else first
        for key, first in states[0].items()
    }


def _unstacked(like: Factor, saved: State, at: int) -> Factor:
    return from_state(type(like), {key: own[at] if isinstance(own, np.ndarray) else own for key, own in saved.items()})


def with_any_imputations(centre: ProductPosterior, state: State) -> ProductPosterior:
    """Of a saved fit."""
    if "imputations" not in state:
        return centre
    by_factor = list(zip(centre.factors, state["imputations"], strict=True))
    return ImputedPosterior.around(
        centre,
        imputations=[
            [_unstacked(like, saved, at) for like, saved in by_factor] for at in range(len(state["label_counts"]))
        ],
        label_counts=state["label_counts"],
        mistake_counts=state["mistake_counts"],
        mislabelling=from_state(Mislabelling, state["mislabelling"]),
        course=state["course"],
    )


def drawn_labels(
    label_counts: np.ndarray, mistake_counts: np.ndarray, mislabelling: Mislabelling, rng: np.random.Generator
) -> LabelDraws:
    """One draw for each entry of the first axis. The shares have a uniform prior."""
    shares = special.softmax(np.log(rng.standard_gamma(label_counts + 1)), axis=-1)
    counts = np.where(mislabelling.learned[:, None], mistake_counts + mislabelling.counts, 1.0)
    rates = rng.beta(counts[..., 0], counts[..., 1])
    return LabelDraws(shares, np.where(mislabelling.learned, rates, mislabelling.rates))


def expected_label_draws(
    label_counts: np.ndarray, mistake_counts: np.ndarray, mislabelling: Mislabelling, *, plug_in: bool
) -> LabelDraws:
    """The posterior means, or with `plug_in` the likeliest values, as one draw."""
    shares = label_counts + (1e-300 if plug_in else 1)
    counts = mistake_counts + (1e-300 if plug_in else mislabelling.counts.clip(min=1e-300))
    rates = np.where(mislabelling.learned, counts[:, 0] / counts.sum(axis=1), mislabelling.rates)
    return LabelDraws((shares / shares.sum(axis=1, keepdims=True))[None], rates[None])
