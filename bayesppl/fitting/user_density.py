"""`@density`: a user's function, which can also show its PyMC model for a table."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ..data import RowOptions, without_copies
from ..densities.declared.family import Declared, declared_model
from ..errors import InputError
from ..notices import notify
from .record import discounted
from .table import LabelledTable
from .table_arguments import TableArguments

if TYPE_CHECKING:
    import pymc as pm


class UserDensity(Declared):
    """A function under `@density`. Reading a table is this package's job, so `model` is added here."""

    def model(
        self,
        data: Any,
        target: Any,
        *,
        features: Sequence[str] | None = None,
        labels: Sequence[Any] | None = None,
        **row_options: Unpack[RowOptions],
    ) -> "pm.Model":
        """The PyMC model of these rows, for prior checks, graphs and any sampler. Nothing is sampled.

        Parameters
        ----------
        data, target, features, labels, **row_options
            As for `fit`, with its `groups`, `weights`, `time` and `unlabelled`. To use the draws, give `fit` the
            same arguments, and `idata`.

        Returns
        -------
        pm.Model
            A new one. With weights, groups or missing cells, Potentials stand in for the observed variables.

        Raises
        ------
        InputError
            If `fit` would refuse the function or the table.
        """
        given = TableArguments(features=features, rows=row_options, labels=labels)
        table = LabelledTable.of(self, data, target, given)
        rows, copies = without_copies(table.training_rows, table.reading)
        notify(*copies)
        return declared_model(self, discounted(rows, table.reading))


def density(function: Callable[[Any, Any], Any]) -> UserDensity:
    """Declare each label's density as a function `(x, y)` that runs inside a `pm.Model`.

    `y` is each row's label index, and parameters take `dims="label"`. `x["a"]` is a symbolic column and `x[["a", "b"]]`
    a matrix. A categorical column holds integer codes and has the coordinate `"<column>_level"`. `x.train` is the
    training frame, for scaling priors. A column that is read but never observed is a covariate.

    With `observed=y` the function declares P(label | x) instead, as a logistic or softmax regression does.

    Parameters
    ----------
    function : callable

    Returns
    -------
    density
        For `fit`, which refuses a function that would give wrong probabilities and shows how to rewrite it. Its
        method `model(data, target)` returns the `pm.Model`.

    Raises
    ------
    InputError
        If `function` is not callable.

    Examples
    --------
    >>> import pymc as pm
    >>> @bp.density
    ... def pumps(x, y):
    ...     rate = pm.Gamma("rate", 2, 1, dims="label")
    ...     pm.Poisson("alarms", rate[y] * x["hours"], observed=x["alarms"])
    """
    if isinstance(function, UserDensity):
        return function
    if not callable(function):
        raise InputError(f"@bp.density wraps a function of (x, y), not a {type(function).__name__}.")
    return UserDensity(function)
