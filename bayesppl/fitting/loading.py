"""`load`: a saved fit, with the code that its file cannot hold."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..densities import Density
from ..densities.declared.known import Known
from ..errors import InputError
from ..storage import PathLike
from .fit import Fit, diagnosed_fit, record_of
from .saved_file import read_fit


def load(path: PathLike, density: Density | Sequence[Density] | Mapping[Any, Any] | Fit | None = None) -> Fit:
    """Open a fit written by `Fit.save`. Loading runs no code from the file.

    Parameters
    ----------
    path : path
    density : a function under `@density`, a `Stack`, or a list of such functions, optional
        A file holds no code, so declared densities are passed again. One that has since been edited is refused.
        Where `known` was given a distribution that only code describes, such as a `CustomDist`, pass its mapping again.

    Returns
    -------
    Fit
        It gives the answers that it gave when it was saved.

    Raises
    ------
    InputError
        If the file is missing, damaged or from a later release, or a declared density is absent or edited.
    """
    given = given_densities(density)
    return diagnosed_fit(lambda: read_fit(path, given))


def given_densities(density: Any) -> Sequence[Density]:
    if isinstance(density, Fit):
        density = record_of(density).density
    elif isinstance(density, Mapping):
        density = Known(density)
    given = () if density is None else density if isinstance(density, list | tuple) else (density,)
    if not all(isinstance(one, Density) for one in given):
        raise InputError("density must be the fit's function under @bp.density, or the mapping given to bp.known.")
    return given
