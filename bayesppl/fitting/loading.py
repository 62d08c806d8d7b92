"""Opening a saved fit."""

from collections.abc import Sequence

from ..data.atomic import PathLike
from ..densities.contract import Density
from ..errors import InputError
from . import saved_file
from .result import Fit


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
    return Fit(saved_file.read(path, tuple(part for one in given for part in one._declared_parts())))._announced()
