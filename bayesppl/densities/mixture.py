"""Gaussian mixtures, for labels that come in clusters."""

from dataclasses import dataclass
from typing import Any

from ..errors import require_count
from .elliptical.form import Form
from .elliptical.posterior import EllipticalDensity


@dataclass(frozen=True, kw_only=True)
class Mixture(EllipticalDensity):
    """A mixture of Gaussians for each label, each with its own full covariance, on numeric columns.

    It is sampled with NUTS, and the fit keeps the training rows. `fit.idata` holds `weight`, `mu`, `sigma` and
    `correlation` in the data's units. Components may swap places between draws, which changes no probability, so
    `fit.diagnostics` judges each label's overall mean, standard deviation and log density at a few of its rows.

    Parameters
    ----------
    components : int
        How many Gaussians each label has.
    """

    components: int = 2

    name = "mixture"

    def __post_init__(self) -> None:
        require_count("components", self.components)

    def _settings(self) -> dict[str, Any]:
        return {"components": int(self.components)}

    @property
    def _form(self) -> Form:
        return Form(components=int(self.components))
