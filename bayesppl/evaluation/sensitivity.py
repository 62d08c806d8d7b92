"""Which rows' actions depend on the parameters' priors, the class prior or a cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data import over_rows
from ..decisions import FARTHEST, NO_ACTION, DecidedRows, Rule, describe
from ..densities import RaisedPrior, with_prior_power
from ..errors import InputError, UnsupportedError, is_number
from ..fitting import Diagnostics, Fit, record_of
from ..notices import Notice, noting
from ..prediction import Prediction, scores_of
from ..progress import track
from ..results import Result
from ..wording import counted, joined

PARAMETER_PRIORS = "parameters' priors"
_DIRECTIONS = ("down", "up")
#: With more costs, those of each action move together.
_MOST_COSTS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """What each row's action depends on. Made by `sensitivity`.

    An `assumption` is "parameters' priors", a class share such as "share of ill", or a cost such as "loss of wait if
    ill". A `direction` is "down" or "up", which weakens or strengthens the parameters' priors.

    Attributes
    ----------
    action : DataArray (row)
    changes : DataArray (row, assumption, direction)
        Whether the action changes within `factor`.
    stated : DataArray (row, assumption)
        The share or the cost as it is.
    break_even, break_even_factor : DataArray (row, assumption, direction)
        The share or the cost at which the action first changes, and the factor on the odds or the cost that leads
        there. They are NaN if no factor up to a million does, and for the parameters' priors.
    new_action : DataArray (row, assumption, direction)
        The action just past the break-even, or under the other priors; None if it stays.
    factor : float
    notes : tuple of str
        How the parameters' priors were changed, and what was left out and why.
    """

    action: xr.DataArray
    changes: xr.DataArray
    stated: xr.DataArray
    break_even: xr.DataArray
    break_even_factor: xr.DataArray
    new_action: xr.DataArray
    factor: float
    notes: tuple[str, ...]

    def to_pandas(self) -> pd.DataFrame:
        """The answers as a table.

        Returns
        -------
        DataFrame
            Indexed by row and assumption: `action`, `changes` in either direction, `stated`, and the break-evens
            `down` and `up`, each with its new action.
        """
        columns = {"action": self.action, "changes": self.changes.any("direction"), "stated": self.stated}
        for direction in _DIRECTIONS:
            columns[direction] = self.break_even.sel(direction=direction, drop=True)
            columns[f"action_{direction}"] = self.new_action.sel(direction=direction, drop=True)
        return xr.Dataset(columns).to_dataframe(["row", "assumption"])

    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]:
        count = int(self.changes.any(["assumption", "direction"]).sum())
        sentence = f"The action changes in {counted(count)} when one assumption moves by a factor of {self.factor:g}."
        table = self.changes.sum("row").to_pandas().rename_axis(index=None, columns="rows that change")
        return (
            f"Sensitivity of {counted(len(self.action), 'decision')}",
            [sentence, *self.notes],
            table if len(table) else None,
        )


def sensitivity(
    fit: Fit,
    rule: Rule,
    rows: Any,
    *,
    factor: float = 2.0,
    **scoring: Any,
) -> Sensitivity:
    """Say for each row whether its action depends on the parameters' priors, the class prior or a cost.

    One assumption moves at a time. The rule's calibration and the fit's correction stay as they are.

    Parameters
    ----------
    fit : Fit
    rule : a rule
        Calibrated, if it needs to be.
    rows : DataFrame
        As for `Fit.predict`, with any columns that the loss depends on. They need no labels.
    factor : float
        How far an assumption may be off. Each label's odds and each cost are divided and multiplied by it, and the
        parameters' priors are raised to the powers 1 / `factor` and `factor`.
    **scoring
        Passed to `Fit.predict`, such as `class_prior`, `without` and `per`. With `per`, the answers are about subjects.

    Returns
    -------
    Sensitivity
        What the family cannot vary is left out, and its `notes` say why.

    Raises
    ------
    InputError
        If `factor` is not above 1, or the rows cannot be decided.

    Examples
    --------
    >>> days = pd.DataFrame({"sky": ["sun", "sun", "rain", "rain"], "play": ["yes", "yes", "no", "no"]})
    >>> result = bp.sensitivity(bp.fit(bp.NaiveBayes(), days, "play"), bp.MinError(), {"sky": ["sun"]})
    >>> round(result.break_even.sel(assumption="share of yes", direction="down").item(), 3)
    0.25
    """
    show, policy = record_of(fit).options.progress, describe(rule)
    if not is_number(factor) or not 1 < factor <= FARTHEST:
        raise InputError(f"factor is {factor!r}; it must be above 1 and at most a million. 2 halves and doubles.")
    factor = float(factor)
    predict = methodcaller("predict", rows, **scoring)
    decided = DecidedRows.of(rule, predict(fit))
    costs = decided.costs(_MOST_COSTS)
    assumptions = [*decided.class_shares(), *costs]
    names = [PARAMETER_PRIORS, *(one.name for one in assumptions)]
    shape = (len(decided.codes), len(names), len(_DIRECTIONS))
    stated, values, factors = np.full(shape[:2], np.nan), np.full(shape, np.nan), np.full(shape, np.nan)
    codes = np.full(shape, NO_ACTION)
    for at, assumption in track(list(enumerate(assumptions, start=1)), "Break-evens", show=show):
        stated[:, at] = assumption.value(decided, 1.0)
        for side, end in enumerate((1 / FARTHEST, FARTHEST)):
            factors[:, at, side], codes[:, at, side] = assumption.break_even(decided, end)
            values[:, at, side] = assumption.value(decided, factors[:, at, side])
    changes = (factors >= 1 / factor) & (factors <= factor)

    kept = slice(None)
    try:
        under = [under_prior_power(fit, decided, predict, power, refit=True) for power in (1 / factor, factor)]
    except UnsupportedError as error:
        kept, notes = slice(1, None), [f"The {PARAMETER_PRIORS} are left out. {error}"]
    else:
        (weaker, down), (stronger, up) = under
        again = np.column_stack([down, up])
        changes[:, 0] = again != decided.codes[:, None]
        codes[:, 0] = np.where(changes[:, 0], again, NO_ACTION)
        how = weaker.method if weaker.method == stronger.method else f"{weaker.method} and {stronger.method}"
        notes = [f"The priors of {joined(weaker.names, 12)} were weakened and strengthened {how}."]
    if not policy.uses_class_prior and not policy.sets_aside:
        notes.append("The rule's choice does not depend on the class prior.")
    if not costs:
        notes.append("The costs are too many to vary." if policy.uses_losses else "The rule weighs no costs.")
    if policy.uses_stability or policy.uses_typicality:
        notes.append("Setting aside by stability or typicality is left out, even of the action as it is.")

    index, actions = scores_of(decided.decision.prediction).index, np.array([*decided.decision.actions, None], object)
    arrays = {"changes": changes, "break_even": values, "break_even_factor": factors, "new_action": actions[codes]}
    dims: dict[str, Any] = {"assumption": names[kept], "direction": _DIRECTIONS}
    return Sensitivity(
        action=decided.decision.action,
        stated=over_rows(stated[:, kept], index, "stated", assumption=names[kept]),
        factor=factor,
        notes=tuple(notes),
        **{name: over_rows(array[:, kept], index, name, **dims) for name, array in arrays.items()},
    )


def under_prior_power(
    fit: Fit, decided: DecidedRows, predict: Callable[[Fit], Prediction], power: float, *, refit: bool
) -> tuple[RaisedPrior, np.ndarray]:
    """How the parameters' priors were raised to this power, and the rows' actions then."""
    record = record_of(fit)
    if not fit.diagnostics.ok:
        raise UnsupportedError("The sampling has problems that could pass for their effect. See fit.diagnostics.")
    raised = with_prior_power(record.posterior, power, refit=refit)
    record = replace(record, posterior=raised.posterior)
    if raised.refitted and (problems := Diagnostics(record).problems):
        raise UnsupportedError(f"Sampling under the power {power:g} cannot be trusted: {problems[0]}")
    with noting(hold=Notice):  # The fit itself has warned of these rows.
        scores = scores_of(predict(Fit(record)).corrected)
    return raised, replace(decided, proba=scores.proba, log_density=scores.log_density).decided_again()
