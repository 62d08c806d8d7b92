"""Unknown true labels under conjugate factors: EM finds a mode, and data augmentation samples around it.

Each sweep draws the labels given the parameters, and then the parameters given the labels (Tanner and Wong, 1987).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...data import Recording, Rows, as_coordinate
from ...errors import UnsupportedError
from ...internals.arviz import arviz_ready
from ...notices import Notice, ignoring_warnings, noting
from ...progress import track
from ..base import Options, SummarisedDensity
from ..capabilities import LabelDraws, SumsOutLabels, require
from ..families import posterior_from, statistics_of
from ..latent_labels import Pilot, membership_of, powers_of
from ..nuts import LEAST_ESS, MOST_R_HAT
from ..ordering import ContentOrder
from .factor import Factor
from .imputed import ImputedPosterior, drawn_labels, expected_label_draws
from .product import ProductPosterior

#: EM stops when no row's membership moves by this much. A plug-in is an exactly defined number, so it goes further.
_PILOT_TOLERANCE, _PILOT_STEPS = 0.01, 40
_PLUG_IN_TOLERANCE, _PLUG_IN_STEPS = 1e-9, 5000
#: The imputations that are kept. Their mean errs by a tenth of the spread between them.
_IMPUTATIONS = 100
#: A chain starts at the mode, and first runs for a quarter of `draws` after these sweeps. If ArviZ finds that too
#: short, it goes on for at most so many times `draws`.
_WARM_UP = 25
_MOST_SWEEPS_PER_DRAW = 4


class _Mode(NamedTuple):
    #: P(true label | row, recorded label), over (row, label).
    membership: np.ndarray
    log_likelihood: float


class _Sweep(NamedTuple):
    factors: list[Factor]
    label_counts: np.ndarray
    mistake_counts: np.ndarray
    labels: LabelDraws
    #: Each true label's mean log density of its imputed rows, which follows the density's parameters.
    fit: np.ndarray


@dataclass(frozen=True, eq=False)
class ConjugateLearner:
    density: SummarisedDensity
    rows: Rows
    options: Options

    def __post_init__(self) -> None:
        if self.options.sampler == "nuts":
            raise UnsupportedError(
                f'{self.density!r} draws unknown labels and its parameters in turn, without NUTS. Use sampler="auto".'
            )

    def pilot(self, recording: Recording, power: np.ndarray, start: Pilot | None) -> Pilot:
        options = replace(self.options, estimate="posterior", chains=1, draws=200)
        return self._expectation_maximisation(recording, power, start, options, _PILOT_TOLERANCE, _PILOT_STEPS)

    def _expectation_maximisation(
        self,
        recording: Recording,
        power: np.ndarray,
        start: Pilot | None,
        options: Options,
        tolerance: float,
        most_steps: int,
    ) -> Pilot:
        sure = recording.labelled & ~recording.mislabelling.rates.any()
        own = recording.labels[:, None] == np.arange(recording.n_labels)
        membership = 1.0 * own
        if start is not None:
            shares = require(start.posterior, SumsOutLabels).label_draws().shares.mean(axis=0)
            with noting(hold=Notice):
                log_joint = start.posterior.log_density(self.rows.values)
            log_joint += recording.log_weights(shares, recording.mislabelling.rates)
            membership = np.where(sure[:, None], own, membership_of(log_joint))
        plug_in = options.estimate != "posterior"
        for _ in range(most_steps):
            counts = membership * power[:, None]
            with noting(hold=Notice):
                centre = self._learned(counts, options)
                scores = centre.log_density(self.rows.values)
            by_population, mistakes = recording.by_population(counts), recording.wrong_and_right(counts)
            shares, rates = expected_label_draws(by_population, mistakes, recording.mislabelling, plug_in=plug_in)
            log_joint = scores + recording.log_weights(shares[0], rates[0])
            before, membership = membership, np.where(sure[:, None], own, membership_of(log_joint))
            if np.abs(membership - before)[power > 0].max(initial=0) < tolerance:
                break
        posterior = ImputedPosterior.around(
            centre,
            imputations=[centre.factors],
            label_counts=by_population[None],
            mistake_counts=mistakes[None],
            mislabelling=recording.mislabelling,
        )
        return Pilot(posterior, _Mode(membership, float(power @ np.logaddexp.reduce(log_joint, axis=1))))

    def _learned(self, counts: np.ndarray, options: Options) -> ProductPosterior:
        statistics = statistics_of(self.density, self.rows.shared_out(counts))
        posterior = posterior_from(self.density, statistics, self.rows.layout, options)
        assert isinstance(posterior, ProductPosterior)
        return posterior

    def log_posterior(self, pilot: Pilot) -> np.ndarray:
        assert isinstance(pilot.posterior, ProductPosterior)
        log_prior = sum(np.ravel(term) for term in pilot.posterior.log_prior().values())
        return pilot.state.log_likelihood + log_prior

    def undetermined(self, pilot: Pilot, *, shares_differ: bool) -> list[str]:
        """Mixtures of normal or Poisson densities are identifiable. Those of tables need more cells than parameters."""
        centre, recording = pilot.posterior, self.rows.design.recording
        assert isinstance(centre, ProductPosterior)
        assert recording is not None
        if not all(factor.tabular for factor in centre.factors):
            return []
        sizes = np.array([table.shape[-1] for one in centre.factors for table in one.level_probabilities(None)], float)
        n_labels, n_unseen = recording.n_labels, len(np.setdiff1d(np.arange(recording.n_labels), recording.labels))
        n_populations = recording.n_populations if shares_differ else 1
        n_parameters = n_unseen * (sizes - 1).sum() + n_populations * (n_labels - 1)
        return ["p"] if n_parameters > n_populations * (sizes.prod() - 1) else []

    def posterior(self, recording: Recording, start: Pilot) -> ImputedPosterior:
        power = powers_of(self.rows, recording)
        plug_in = self.options.estimate != "posterior"
        limits = (_PLUG_IN_TOLERANCE, _PLUG_IN_STEPS) if plug_in else (_PILOT_TOLERANCE, _PILOT_STEPS)
        mode = self._expectation_maximisation(recording, power, start, self.options, *limits)
        assert isinstance(mode.posterior, ImputedPosterior)
        if plug_in or not _redrawn(recording).any():
            return mode.posterior
        centre = self._learned(mode.state.membership * power[:, None], self.options)
        # In an order that only the cells decide, so that the same rows get the same random numbers.
        order = ContentOrder.of(replace(self.rows, y=recording.codes)).rows
        order = order[power[order] > 0]
        sampler = _Augmentation(self.density, centre, self.rows.take(order), recording.take(order), power[order])
        return sampler.posterior(mode.state.membership[order])


@dataclass(frozen=True, eq=False)
class _Augmentation:
    """The priors, which may be scaled to the rows, stay those of `centre`."""

    density: SummarisedDensity
    centre: ProductPosterior
    rows: Rows
    recording: Recording
    power: np.ndarray

    def posterior(self, membership: np.ndarray) -> ImputedPosterior:
        options = self.centre.options
        rngs = np.random.default_rng([options.seed, 0x61BB]).spawn(options.chains)
        chains = [self._chain(membership, rng) for rng in rngs]
        self._run(chains, _WARM_UP)
        length, longest = max(options.draws // 4, 4), _MOST_SWEEPS_PER_DRAW * options.draws
        kept, course = self._run(chains, length)
        while length < longest and (shortfall := _shortfall(course)) > 1:
            length = min(longest, int(length * max(2, 1.5 * shortfall)))
            kept, course = self._run(chains, length)
        return ImputedPosterior.around(
            self.centre,
            imputations=[sweep.factors for sweep in kept],
            label_counts=np.array([sweep.label_counts for sweep in kept]),
            mistake_counts=np.array([sweep.mistake_counts for sweep in kept]),
            mislabelling=self.recording.mislabelling,
            course=course,
        )

    def _run(self, chains: list[Iterator[_Sweep]], length: int) -> tuple[list[_Sweep], xr.DataTree]:
        """Evenly spaced sweeps, and the course of all."""
        spaced = np.linspace(length - 1, 0, -(-_IMPUTATIONS // len(chains)), endpoint=False).astype(int)
        kept, shares, rates, fits = [], [], [], []
        for step in track(range(length), "Drawing the true labels", show=self.centre.options.progress):
            sweeps = [next(chain) for chain in chains]
            kept += sweeps if step in spaced else []
            shares.append([sweep.labels.shares[0] for sweep in sweeps])
            rates.append([sweep.labels.rates[0] for sweep in sweeps])
            fits.append([sweep.fit for sweep in sweeps])
        variables = {
            "class_prior": (("draw", "chain", "population", "label"), shares),
            "log_density": (("draw", "chain", "label"), fits),
        }
        if self.recording.mislabelling.learned.any():
            variables["mislabelled"] = (("draw", "chain", "label"), rates)
        coords = {"chain": range(len(chains)), "draw": range(length), "label": as_coordinate(self.rows.layout.labels)}
        drawn = xr.Dataset(variables, coords | {"population": range(self.recording.n_populations)})
        return kept, xr.DataTree.from_dict({"posterior": arviz_ready(drawn.transpose("chain", "draw", ...))})

    def _chain(self, membership: np.ndarray, rng: np.random.Generator) -> Iterator[_Sweep]:
        centre, recording = self.centre, self.recording
        cells = centre.cells_by_factor(self.rows.values)
        # A weighted row stands for so many, whose labels may differ.
        trials = np.ceil(self.power * (1 - 1e-12)).astype(np.int64)
        expected, redrawn = membership * self.power[:, None], _redrawn(recording)[:, None]
        while True:
            counts = np.where(redrawn, rng.multinomial(trials, membership) * (self.power / trials)[:, None], expected)
            factors = centre.factors_given(statistics_of(self.density, self.rows.shared_out(counts)))
            by_population, mistakes = recording.by_population(counts), recording.wrong_and_right(counts)
            labels = drawn_labels(by_population[None], mistakes[None], recording.mislabelling, rng)
            scores = np.zeros(counts.shape)
            for factor, own in zip(factors, cells, strict=True):
                scores += factor.log_density_given(own, factor.draw(rng, 1))[0].T
            membership = membership_of(scores + recording.log_weights(labels.shares[0], labels.rates[0]))
            fit = np.einsum("rl,rl->l", np.where(counts > 0, scores, 0), counts) / by_population.sum(axis=0).clip(min=1)
            yield _Sweep(factors, by_population, mistakes, labels, fit)


def _redrawn(recording: Recording) -> np.ndarray:
    """The rows whose labels are drawn. Those that are trusted only in part keep their expected labels.

    A discounted posterior is too wide to label them by, and would drift from the mode that held-out labels bore out.
    """
    return np.where(recording.labelled, recording.mislabelling.rates.any(), recording.trust == 1)


def _shortfall(course: xr.DataTree) -> float:
    """How many times longer the chains must be, by the limits that `Diagnostics` holds them to."""
    import arviz as az

    with ignoring_warnings():
        sizes = [az.ess(course, method="bulk"), az.ess(course, method="tail", prob=(0.05, 0.95))]
        r_hat = max(float(one.max()) for one in az.rhat(course).data_vars.values())
    least = min(float(one.min()) for size in sizes for one in size.data_vars.values())
    return max(LEAST_ESS / least, (r_hat - 1) / (MOST_R_HAT - 1))
