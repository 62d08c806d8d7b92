"""Label sets: every label that cannot be ruled out, at a stated coverage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ..data import over_labels, positions_of
from ..errors import InputError, require_share
from ..notices import CalibrationWarning, Notice, notify
from ..numerics import log_odds
from ..prediction import Prediction
from ..wording import joined, listed, stated, with_shares
from .calibration import CalibrationRows
from .decision import Choice
from .description import CalibrationNeeds, Description, JudgedRows, PromiseCheck, PromisedRate
from .miss_bounds import (
    MissBound,
    MissBounds,
    is_distribution_free,
    miss_rates,
    past_rounding,
    require_labels,
    shares_by_label,
)
from .risk import with_flat_action
from .rule import Rule

#: The actions of a row whose set is not a single label.
_SEVERAL, _EMPTY = "several labels", "no label"


@dataclass(frozen=True)
class InEverySet(Notice):
    labels: tuple[Any, ...]
    needed: int
    grouped: bool
    category = CalibrationWarning

    def message(self) -> str:
        kind = "subjects" if self.grouped else "rows"
        return (
            f"There are too few held-out {kind} of {listed(self.labels)} to rule that label out at this coverage, so "
            f"it is in every set. It takes at least {self.needed:,}. Add {kind}, or ask for less coverage."
        )


class LabelSets(Rule):
    """Give each row the smallest set of labels that holds the true one often enough. Calibrate it first.

    A label is in a set when its probability, under the class prior of calibration, passes that label's threshold. The
    coverage holds for each label, and so under any class prior. On held-out rows it is conformal, and needs no model.

    `Decision.sets` holds the sets. The action is the label if there is just one, and else "several labels" or
    "no label". An empty set means that every label's own rows seldom score as badly for it as this row does. It counts
    against the coverage, so treat it as undecided. To find rows unlike any label, use `Reject(min_typicality=...)`.

    Parameters
    ----------
    coverage : float or mapping
        The least share of each label's rows whose set holds it, on average; or `{label: share}` for every label.

    Raises
    ------
    InputError
        If a coverage is not between 0 and 1.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame[["sepal length (cm)", "target"]]
    >>> fit, held_out = bp.fit(bp.Gaussian(), iris[::2], "target"), iris[1::2]
    >>> rule = bp.LabelSets(0.9).calibrate(fit.predict(held_out), held_out["target"])
    >>> rule.decide(fit.predict({"sepal length (cm)": [4.5, 6.2]})).sets.values
    array([[ True, False, False],
           [False,  True,  True]])
    """

    _name = "label-sets"
    _mappings = ("coverage",)
    coverage: float | dict[Any, float]

    def __init__(self, coverage: float | Mapping[Any, float] = 0.95) -> None:
        if isinstance(coverage, Mapping):
            self._set(coverage=shares_by_label(coverage, "coverage"))
        else:
            require_share("coverage", coverage)
            self._set(coverage=float(coverage))

    @property
    def min_proba(self) -> xr.DataArray:
        """Over `label`, the probability from which it is in a set, under the class prior of calibration."""
        thresholds = np.array(self._calibrated().figures["thresholds"])
        return over_labels(np.exp(-np.logaddexp(0, thresholds)), self._calibrated().labels, "min_proba")

    @property
    def guarantee(self) -> str:
        """The promise in words, and what it rests on."""
        return self._bounds(self._calibrated().labels).guarantee(self._calibrated())

    def _bounds(self, labels: tuple[Any, ...]) -> MissBounds:
        """A row is missed if its set lacks its label."""
        coverage = self.coverage if isinstance(self.coverage, dict) else dict.fromkeys(labels, self.coverage)
        return MissBounds({label: round(1 - share, 15) for label, share in coverage.items()})

    def _fewest_simulated(self) -> int:
        return self._bounds(("any",)).fewest_simulated

    def _describe(self) -> Description:
        if isinstance(self.coverage, dict):
            wanted = joined([f"{stated(share)} of {label}" for label, share in self.coverage.items()], 8)
            needs = self._bounds(()).needs
        else:
            wanted = f"{stated(self.coverage)} of each label's rows"
            needs = CalibrationNeeds(rows_of_each=MissBound(1 - self.coverage).fewest_held_out)
        return Description(
            title="label-set",
            sentence=f"Give each row the smallest set of labels that holds the true one for {wanted}.",
            needs=needs,
            check_promise=self._check_promise,
            miss_limits=self._bounds(self._calibration.labels if self._calibration else ()).limits,
            minimises_risk=False,
            uses_class_prior=False,
            uses_losses=False,
        )

    def _check_promise(self, rows: JudgedRows) -> PromiseCheck:
        first = self._with(_calibration=rows.calibrations[0])
        check = self._bounds(rows.labels).check(rows, rows.by_label_at_calibration("miss_rates"), first.guarantee)
        # Sets aim at their coverage exactly, so rows can seldom confirm it. A conformal guarantee needs no confirming.
        if check.tone == "caution" and rows.held_out and is_distribution_free(rows.calibrations[0]):
            check = replace(check, tone=None, rates=[PromisedRate(*rate[:-1]) for rate in check.rates])
        return replace(check, note=f"A row is missed if its set lacks its label. {check.note}")

    def _findings(self) -> list[str]:
        least = with_shares(self._calibrated().labels, self.min_proba.values)
        return [self.guarantee, f"A label is in a set from this probability on: {least}."]

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        if taken := [label for label in labels if label in (_SEVERAL, _EMPTY)]:
            raise InputError(f"LabelSets has an action of its own called {listed(taken)}. Rename that label.")
        if isinstance(self.coverage, dict):
            require_labels(self.coverage, labels, "coverage")
            named = positions_of(self.coverage, labels)
            if absent := [label for at, label in enumerate(labels) if at not in named]:
                raise InputError(f"coverage lacks {listed(absent)}. Give every label a share, or one number for all.")

    def _choice(
        self, prediction: Prediction, actions: tuple[Any, ...], table: np.ndarray, notices: tuple[Notice, ...]
    ) -> Choice:
        table = with_flat_action(with_flat_action(table, None), None)
        return Choice(
            prediction, (*actions, _SEVERAL, _EMPTY), table, self._choose, None, notices, make_sets=self._sets
        )

    def _sets(self, log_density: np.ndarray) -> np.ndarray:
        figures = self._calibrated().figures
        return _doubt(log_density, np.array(figures["log_prior"])) <= past_rounding(np.array(figures["thresholds"]))

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        sets = self._sets(log_density)
        size, n_labels = sets.sum(axis=-1), sets.shape[-1]
        return np.select([size == 1, size > 1], [sets.argmax(axis=-1), n_labels], n_labels + 1)

    def _miss_limits(self, labels: tuple[Any, ...]) -> Mapping[Any, float]:
        return self._bounds(labels).limits

    def _distance_to_another_action(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        figures = self._calibrated().figures
        return np.fmin.reduce(
            np.abs(_doubt(log_density, np.array(figures["log_prior"])) - figures["thresholds"]), axis=1
        )

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        bounds, log_prior = self._bounds(rows.labels), rows.fixed_log_prior
        thresholds, bounded = np.empty(len(rows.labels)), bounds.rows_of_each(rows)
        for own in bounded:
            thresholds[own.label] = own.threshold(_doubt(own.log_density, log_prior)[:, own.label])
        sizes = zip(bounded, bounds.sizes(rows), strict=True)
        if few := [own for own, size in sizes if not rows.simulated and not own.bound.allows(0, size)]:
            needed = max(own.bound.fewest_held_out for own in few)
            notify(InEverySet(tuple(rows.labels[own.label] for own in few), needed, rows.design.groups is not None))
        doubt = _doubt(rows.log_density, log_prior)[np.arange(len(rows.y)), rows.y]
        missed = miss_rates(rows, doubt > past_rounding(thresholds)[rows.y])
        figures = {"log_prior": log_prior.tolist(), "thresholds": thresholds.tolist(), "miss_rates": missed}
        return figures | bounds.size_figures(rows)


def _doubt(log_density: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """The log odds against each label; inf in a row that every label rules out."""
    odds = log_odds(log_density, log_prior)
    return np.where(np.isnan(odds), np.inf, -odds)
