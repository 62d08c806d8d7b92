"""The `Fit`: what was learned, and the questions that can be put to it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..data import Rows, as_coordinate, as_frame, has_index, over_labels, over_rows, prior_vector
from ..decisions import SimulatedRows
from ..densities import Density
from ..errors import InputError, require_count, require_memory, require_share, warn
from ..prediction import LabelShares, Prediction
from ..results import Estimate, Result
from ..storage import PathLike
from .diagnostics import Diagnostics
from .inference_data import posterior_tree, tree_with_rows
from .record import FitRecord, extend
from .saved_file import read_fit, write_fit
from .scoring import checked_log_density, predict_encoded, weights_of_evidence
from .simulation import simulate_by_draw, simulate_scored

if TYPE_CHECKING:
    import pymc as pm


class Fit(Result):
    """Class densities and label shares, ready to score new rows. Made by `fit`, `known`, `read_bif` or `load`."""

    _record: FitRecord

    def __init__(self, record: FitRecord) -> None:
        self._set(_record=record)

    @property
    def labels(self) -> tuple[Any, ...]:
        """The labels, sorted, in the type that they came in."""
        return self._record.layout.labels

    @property
    def target(self) -> str:
        """The name of the column that holds the labels."""
        return self._record.layout.target

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the density models."""
        return self._record.layout.named("feature")

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the density conditions on without modelling them."""
        return self._record.layout.named("covariate")

    @property
    def class_prior(self) -> xr.DataArray:
        """P(label | D), or the shares that were fixed."""
        return over_labels(self._record.shares.mean, self.labels, "class_prior")

    @property
    def details(self) -> dict[str, Any]:
        """What the family chose or learned, such as `bandwidth`, `k`, `kinds`, `edges` or `members`."""
        return self._record.posterior.details()

    @cached_property
    def model(self) -> "pm.Model | None":
        """The PyMC model, or None where there is no single one."""
        return self._record.posterior.model()

    @cached_property
    def idata(self) -> xr.DataTree:
        """The posterior draws, for ArviZ. `to_arviz` adds the log likelihood and predictive draws."""
        return posterior_tree(self._record)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Whether the sampling can be trusted: `ok`, `problems` and `summary`."""
        return Diagnostics(self._record)

    def predict(self, data: Any, *, class_prior: Any = None) -> Prediction:
        """Score rows. Missing cells are integrated out. `class_prior` replaces the label shares without refitting."""
        layout = self._record.layout
        shares = (
            self._record.shares
            if class_prior is None
            else LabelShares(prior_vector(class_prior, self.labels), fixed=True)
        )
        frame = self._frame(data)
        return predict_encoded(self._record, layout.encode(frame), frame.index, shares, frame, has_index(data))

    def update(self, data: Any, *, class_prior: Any = None) -> Self:
        """A new fit, equal to one on the old rows and these together. `class_prior` fixes new label shares."""
        return type(self)(extend(self._record, as_frame(data), class_prior))._announced()

    def simulate(self, n: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draw `n` rows, with their labels, from the posterior predictive. Covariates are resampled from training."""
        require_count("n", n)
        layout, rng = self._record.layout, np.random.default_rng(seed)
        require_memory(n * (len(layout.columns) + 1), f"{n:,} simulated rows", "Simulate them in batches.")
        y = rng.choice(layout.n_labels, size=n, p=self._record.shares.mean)
        return layout.decode(self._record.posterior.simulate(y, rng), y).drop(columns=list(layout.named("context")))

    def explain(self, data: Any, *, class_prior: Any = None) -> xr.DataArray:
        """Each feature's weight of evidence, over (row, feature, label), in nats.

        It is the label's log odds given the whole row, less its log odds with that feature integrated out. Positive
        speaks for the label; a missing cell weighs 0.
        """
        frame = self._frame(data)
        require_memory(
            len(frame) * len(self.features) * len(self.labels), "The weights", "Explain the rows in batches."
        )
        values = self._record.layout.encode(frame)
        prior = self._record.shares.mean if class_prior is None else prior_vector(class_prior, self.labels)
        weights = weights_of_evidence(
            self._record, values, checked_log_density(self._record, values, frame.index), prior
        )
        return over_rows(weights, frame.index, "weight_of_evidence", feature=self.features, label=self.labels)

    def estimate_class_prior(self, data: Any, *, prob: float = 0.9) -> Estimate:
        """The label shares among unlabelled rows, each part over `label`, assuming that only the shares have shifted.

        The interval allows for the number of rows and for uncertainty in θ, but not for a wrong model.
        """
        from .prevalence import estimate_shares

        require_share("prob", prob)
        frame = self._frame(data)
        values = self._record.layout.encode(frame)
        figures = estimate_shares(self._record, values, checked_log_density(self._record, values, frame.index), prob)
        return Estimate(*(over_labels(figure, self.labels, "class_prior") for figure in figures))

    def to_arviz(
        self,
        data: Any = None,
        *,
        log_likelihood: bool = True,
        posterior_predictive: bool = False,
        prior_predictive: bool = False,
        seed: int | None = None,
    ) -> xr.DataTree:
        """`idata` with further groups, for `az.loo`, `az.compare` and the predictive plots.

        Parameters
        ----------
        data : DataFrame, optional
            The training rows with their labels; needed when the fit keeps only sufficient statistics.
        log_likelihood : bool
            Add log p(row | its label, θ) for every draw and row.
        posterior_predictive, prior_predictive : bool
            Add copies of the rows simulated under each draw, with the labels and covariates kept.
        seed : int, optional
        """
        rows: Rows | None = self._record.rows if data is None else self._record.layout.rows(as_frame(data))
        if rows is None or not len(rows):
            raise InputError("This fit keeps no training rows. Pass them with their labels: fit.to_arviz(data).")
        rng = np.random.default_rng(seed)
        return tree_with_rows(self._record, rows, log_likelihood, posterior_predictive, prior_predictive, rng)

    def save(self, path: PathLike) -> None:
        """Write one netCDF file, which `load` and ArviZ open. An interrupted save leaves the old file whole."""
        write_fit(self._record, path)

    def _frame(self, data: Any) -> pd.DataFrame:
        return as_frame(data, names=self._record.layout.named("feature", "covariate"))

    def _announced(self) -> Self:
        if not self.diagnostics.ok:
            warn(" ".join([self.diagnostics._verdict, *self.diagnostics.problems]))
        return self

    @property
    def _fingerprint(self) -> str:
        return self._record.fingerprint

    def _simulate_scored(self, seed: int, at_least: int = 0) -> SimulatedRows:
        return simulate_scored(self._record, seed, at_least)

    def _simulate_by_draw(self, label: int, n_draws: int, at_least: int, seed: int) -> np.ndarray:
        return simulate_by_draw(self._record, label, n_draws, at_least, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record,)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        record = self._record
        names = {"Features": self.features, "Covariates": self.covariates}
        sentences = [
            f"{role} ({len(held)}): {', '.join(held[:12])}{', ...' * (len(held) > 12)}"
            for role, held in names.items()
            if held
        ]
        for name, detail in self.details.items():
            if isinstance(detail, pd.DataFrame):
                sentences += [f"{name}:", *detail.to_string(float_format="{:.3g}".format).splitlines()]
            elif isinstance(detail, str | int | float):
                sentences.append(f"{name}: {detail:.4g}" if isinstance(detail, float) else f"{name}: {detail}")
        table = pd.DataFrame(
            {"rows": record.label_counts, "class prior": record.shares.mean},
            index=pd.Index(as_coordinate(self.labels), name=self.target),
        )
        title = f"Fit of {record.density!r}" + (f" to {record.n_rows:,} rows" if record.n_rows else "")
        shown = table if record.n_rows else table[["class prior"]]
        return title, [*sentences, self.diagnostics._verdict, *self.diagnostics.problems], shown


def load(path: PathLike, density: Density | Sequence[Density] | None = None) -> Fit:
    """Open a fit written by `Fit.save`. Loading runs no code from the file.

    Parameters
    ----------
    path : path
    density : a function under `@density`, a `Stack`, or a list of such functions, optional
        A file holds no code, so declared densities are passed again. One that has since been edited is refused.
    """
    given = () if density is None else density if isinstance(density, list | tuple) else (density,)
    if not all(isinstance(one, Density) for one in given):
        raise InputError("density must be a function under @bp.density, as it was when the fit was made.")
    return Fit(read_fit(path, tuple(part for one in given for part in one._declared_parts())))._announced()
