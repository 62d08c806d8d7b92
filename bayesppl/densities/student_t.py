"""Student-t densities, whose tails absorb outliers."""

from dataclasses import dataclass

from ..errors import require_choice
from .elliptical.form import Form
from .elliptical.posterior import EllipticalDensity


@dataclass(frozen=True, kw_only=True)
class StudentT(EllipticalDensity):
    """A Student-t for each label, with learned tails, on numeric columns. Outliers barely move it.

    It is sampled with NUTS, and the fit keeps the training rows. `fit.idata` holds `mu`, `sigma`, `correlation` and the
    degrees of freedom `nu` in the data's units; `sigma` is the t's scale, not its standard deviation.

    Parameters
    ----------
    covariance : {"full", "diagonal"}
        "full" is a multivariate t, which discounts an outlying row as a whole. "diagonal" makes the columns independent
        t's that share their label's `nu`, and discounts single cells.
    """

    covariance: str = "full"

    name = "student-t"

    def __post_init__(self) -> None:
        require_choice("covariance", self.covariance, ("full", "diagonal"))

    @property
    def _form(self) -> Form:
        return Form(diagonal=self.covariance == "diagonal")
