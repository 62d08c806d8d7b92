"""What every rule shares: deciding, calibrating and saving."""

import copy
import json
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ..errors import InputError, require_count, warn
from ..prediction import Prediction
from ..results import Result
from ..storage import PathLike, replacing
from ..wording import listed
from .calibration import Calibration, CalibrationRows, Simulator
from .decision import NO_ACTION, REASONS, Choice, Decision, conditional_risk, least_risky
from .loss import Loss, ZeroOne

FORMAT_VERSION = 1


class Rule(Result):
    """A way to turn predictions into actions. Rules never randomise, and ties go to the first action."""

    #: The rule's name in saved files.
    _name: ClassVar[str]
    _calibration: Calibration | None = None

    def decide(self, prediction: Prediction, data: Any = None) -> Decision:
        """Choose an action for each row. `data` supplies the columns of a loss that depends on the row."""
        _require_prediction(prediction)
        if self._needs_calibration:
            self._calibrated().require_own(prediction)
        loss = self._loss(prediction.labels)
        table = loss._table(prediction.labels, prediction._by_row(data), prediction._index)
        choice = Choice(prediction, loss._actions_among(prediction.labels), table, self._choose)
        reasons = np.where(choice.codes == NO_ACTION, REASONS.index("impossible"), REASONS.index("rule"))
        return Decision(choice, choice.actions, table, choice.codes, reasons)

    def calibrate(self, prediction: Prediction, truth: Any = None, *, data: Any = None) -> Self:
        """A new rule, calibrated on held-out rows that the fit did not train on.

        `truth` aligns by index if it is a Series, else by position. A rule with nothing to calibrate returns itself.
        """
        _require_prediction(prediction)
        if not self._needs_calibration:
            return self
        if not len(prediction):
            raise InputError("There are no rows to calibrate on.")
        y = None if truth is None else prediction._truth_codes(truth)
        shares = prediction._shares
        within_label = overall = np.full(len(prediction), 1 / len(prediction))
        if y is not None:
            counts = np.bincount(y, minlength=len(prediction.labels))
            within_label = 1 / counts[y]
            if shares.fixed and counts.all():
                overall = within_label * shares.mean[y]
        scores, data = prediction._log_density, prediction._by_row(data)
        cases = CalibrationRows(
            prediction.labels, prediction._index, scores, shares.mean, y, within_label, overall, data, False
        )
        figures = self._figures(cases)
        trained_on = (
            self._needs_held_out_rows
            and y is not None
            and prediction._source
            and prediction._source.share_trained_on(y)
        )
        if trained_on:
            figures["share_trained_on"] = trained_on
            warn(
                f"{trained_on:.0%} of the calibration rows repeat training rows, which the fit scores too well, so the "
                "rule's promise does not hold. Calibrate on rows that were held out from the fit."
            )
        return self._with(Calibration.of(cases, prediction._fingerprint, figures))

    def calibrate_from_model(self, fit: Simulator, *, seed: int = 0) -> Self:
        """A new rule, calibrated on rows simulated from the fit. Its promise is only as good as the model."""
        if not hasattr(fit, "_simulate_scored"):
            raise InputError(f"calibrate_from_model takes a Fit, not a {type(fit).__name__}. For rows, use calibrate.")
        require_count("seed", seed, 0)
        if not self._needs_calibration:
            return self
        self._check_labels(fit.labels)
        rows, prior = fit._simulate_scored(seed, self._fewest_simulated), fit.class_prior.values
        if absent := [name for name in self._loss(fit.labels).columns if name not in rows.frame]:
            raise InputError(
                f"The loss depends on the column {listed(absent)}, which the model does not simulate. "
                "Calibrate on held-out rows: rule.calibrate(prediction, truth, data=rows)."
            )
        overall = rows.weight * prior[rows.y]
        cases = CalibrationRows(
            fit.labels, rows.frame.index, rows.log_density, prior, rows.y, rows.weight, overall, rows.frame, True
        )
        return self._with(Calibration.of(cases, fit._fingerprint, self._figures_from_model(cases, fit, seed)))

    def save(self, path: PathLike) -> None:
        """Write the rule and its calibration as JSON, which `load_rule` opens."""
        text = json.dumps({"bayesppl_rule_format": FORMAT_VERSION, **self._to_json()}, indent=1, ensure_ascii=False)
        with replacing(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")

    @abstractmethod
    def _arguments(self) -> dict[str, Any]:
        """The constructor's arguments."""

    @abstractmethod
    def _policy(self) -> str:
        """What the rule does, in a plain sentence."""

    @property
    def _needs_calibration(self) -> bool:
        return False

    @property
    def _needs_held_out_rows(self) -> bool:
        return True

    @property
    def _fewest_simulated(self) -> int:
        return 0

    @property
    def _inner(self) -> "Rule":
        """The rule inside any `Reject`."""
        return self

    def _loss(self, labels: tuple[Any, ...]) -> Loss:
        return getattr(self, "loss", None) or ZeroOne(labels)

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        return least_risky(conditional_risk(proba, table))

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        """Refuse labels that the rule cannot serve, before a slow simulation."""

    def _figures(self, cases: CalibrationRows) -> dict[str, Any]:
        """Calibrate: the numbers that `_choose` needs and users ask for."""
        return {}

    def _figures_from_model(self, cases: CalibrationRows, fit: Simulator, seed: int) -> dict[str, Any]:
        return self._figures(cases)

    def _calibrated(self) -> Calibration:
        if self._calibration is None:
            raise InputError(
                f"This {type(self).__name__} is not calibrated yet. Use rule = rule.calibrate(prediction, truth) on "
                "held-out rows, or rule = rule.calibrate_from_model(fit); each returns a new rule."
            )
        return self._calibration

    def _with(self, calibration: Calibration | None) -> Self:
        rule = copy.copy(self)
        rule._set(_calibration=calibration)
        return rule

    def _to_json(self) -> dict[str, Any]:
        arguments = {
            name: value._to_json()
            if isinstance(value, Loss | Rule)
            else list(value.items())
            if isinstance(value, dict)
            else value
            for name, value in self._arguments().items()
        }
        calibration = None if self._calibration is None else self._calibration.to_json()
        return {"type": self._name, "arguments": arguments, "calibration": calibration}

    def _findings(self) -> list[str]:
        """What calibration found, in plain sentences."""
        return []

    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]:
        inner = self._inner
        state = (
            ["Not calibrated yet."] if inner._needs_calibration and inner._calibration is None else inner._findings()
        )
        loss = getattr(inner, "loss", None)
        return type(self).__name__, [self._policy(), *state], None if loss is None else loss._display()[2]


def _require_prediction(prediction: Any) -> None:
    if not isinstance(prediction, Prediction):
        raise InputError(
            f"A rule takes a Prediction, not a {type(prediction).__name__}. Use fit.predict(rows), or "
            "bp.Prediction.from_proba(frame) for another classifier's probabilities."
        )
