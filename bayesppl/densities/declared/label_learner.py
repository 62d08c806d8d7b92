"""Unknown true labels under a declared density: short runs of NUTS find the mode, and the chains start there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...data import Recording, alike_rows
from ...errors import InputError, UnsupportedError
from ...notices import ignoring_warnings
from ..base import Options, Posterior
from ..latent_labels import Pilot, powers_of, with_recording
from ..nuts import labelled_draws, sample_points, statistics_per_draw, with_tree_names
from ..nuts.compiled_model import CompiledModel
from .declaration import Declaration
from .inference import Inference, SummedOutPosterior
from .point_estimate import point_estimate
from .summed_labels import SHARES

#: A pilot's draws are enough for PSIS. One with no start has four chains, of which the best is kept.
_PILOT_TUNE, _PILOT_DRAWS = 200, 250
#: Of the scaled scores' largest singular value. A smaller one is rounding, so the rows say nothing in its direction.
_NO_INFORMATION = 1e-7


class _Run(NamedTuple):
    #: Unconstrained, over (draw, number).
    points: np.ndarray
    log_posterior: np.ndarray


class DeclaredLearner:
    def __init__(self, inference: Inference, options: Options) -> None:
        if inference.observes_label:
            raise UnsupportedError(
                "A function with observed=y has no density of the features, which labels that are missing or may be "
                "wrong are learned from. Observe the features, as in pm.Normal(..., mu[y], observed=x[...])."
            )
        self._inference, self._options, declaration = inference, options, inference.declaration
        declaration.check_training_rows()
        declaration.check_rows_independent(declaration.trial_point())
        self._model, self._sum = declaration.summed_model(declaration.trial_point())
        with ignoring_warnings():
            self._compiled = CompiledModel(with_tree_names(self._model), data=self._sum.data, progress=options.progress)

    def pilot(self, recording: Recording, power: np.ndarray, start: Pilot | None) -> Pilot:
        short = Options(draws=_PILOT_DRAWS, tune=_PILOT_TUNE, chains=2 if start else 4, progress=False)
        options = replace(short, seed=self._options.seed, sample_kwargs=self._options.sample_kwargs)
        points, stats = self._sampled(recording, power, start, options)
        heights = stats["logp"].values.mean(axis=1)
        kept = slice(None) if start else [heights.argmax()]
        posterior = self._holding(self._inference.declaration, self._trace(points[kept]), options)
        return Pilot(posterior, _Run(np.concatenate(points[kept]), stats["logp"].values[kept].ravel()))

    def log_posterior(self, pilot: Pilot) -> np.ndarray:
        return pilot.state.log_posterior

    def undetermined(self, pilot: Pilot, *, shares_differ: bool) -> list[str]:
        """By the rank of the distinct rows' scores, which is that of Fisher's information."""
        rows, point = self._inference.rows, np.array(pilot.state.points[-1])
        if not shares_differ:
            shares = self._compiled.split(point)[[rv.name for rv in self._model.free_RVs].index(SHARES)]
            shares[:] = shares.mean(axis=0)
        recording = rows.design.recording
        assert recording is not None
        distinct = alike_rows(np.column_stack([rows.values, recording.labels, recording.populations]))
        tried = np.random.default_rng(0).permutation([own[0] for own in distinct])[: 50 + 5 * len(point)]

        def gradient(row: int) -> np.ndarray:
            self._sum.set(recording, 1.0 * (np.arange(len(rows)) == row))
            return self._compiled.log_density(point)[1]

        scores = np.array([gradient(row) for row in tried]) - gradient(-1)
        _, sizes, directions = np.linalg.svd(scores / np.abs(scores).max(axis=0).clip(min=1e-6))
        idle = directions[np.count_nonzero(sizes > _NO_INFORMATION * sizes[0]) :]
        moved = self._compiled.split(np.abs(idle).max(axis=0, initial=0) > 1e-3)
        names = [rv.name for rv, own in zip(self._model.free_RVs, moved, strict=True) if own.any()]
        return [name for name in names if name != SHARES] if SHARES in names else []

    def posterior(self, recording: Recording, start: Pilot) -> Posterior:
        options, rows = self._options, with_recording(self._inference.rows, recording)
        declaration = Declaration(self._inference.adapter.function, rows)
        if options.estimate == "posterior":
            trace = self._trace(*self._sampled(recording, powers_of(rows, recording), start, options))
        else:
            near = self._compiled.constrained(start.state.points.mean(axis=0))
            found = point_estimate(declaration, declaration.trial_point(), options.estimate, options.progress, near)
            draws = {name: value[None, None] for name, value in found.items()}
            trace = xr.DataTree.from_dict({"posterior": labelled_draws(self._model, draws)})
        posterior = self._holding(declaration, trace, options)
        declaration.check_rows_independent(posterior.point(0))
        self._inference.declaration.check_training_integrals(posterior.point(0))
        return posterior

    def _sampled(
        self, recording: Recording, power: np.ndarray, start: Pilot | None, options: Options
    ) -> tuple[np.ndarray, xr.Dataset]:
        self._sum.set(recording, power)
        try:
            with ignoring_warnings():
                model = self._compiled.for_nutpie(None if start is None else start.state.points)
                return sample_points(model, options, options.seed)
        except RuntimeError as error:
            declaration = self._inference.declaration
            impossible = declaration.impossible_training_rows(declaration.trial_point())
            raise InputError(impossible or f"Sampling could not start or go on: {error}.") from error

    def _trace(self, points: np.ndarray, stats: xr.Dataset | None = None) -> xr.DataTree:
        groups = {"posterior": labelled_draws(self._model, self._compiled.constrained(points))}
        return xr.DataTree.from_dict(groups if stats is None else groups | {"sample_stats": statistics_per_draw(stats)})

    def _holding(self, declaration: Declaration, trace: xr.DataTree, options: Options) -> SummedOutPosterior:
        return SummedOutPosterior(self._inference.adapter, declaration.rows, trace, options, declaration)
