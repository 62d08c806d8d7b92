"""The Neyman–Pearson rule: the fewest other mistakes, under bounds on how often some labels are missed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..data import over_labels, plain, positions_of
from ..errors import InputError, require_share
from ..wording import counted, listed, name, spelled, with_shares
from .calibration import CalibrationRows, Simulation
from .description import Description, JudgedRows, PromiseCheck, PromisedRate, RocPoint
from .loss import LabelLosses, Loss, as_loss
from .miss_bounds import BoundedRows, MissBounds, miss_rates, require_labels, shares_by_label
from .multipliers import Multipliers, bounds_interact, least_common_bound
from .risk import least_risky
from .rule import Rule
from .stability import BayesAction


class NeymanPearson(Rule):
    """Bound how often some labels are missed, and do as well as that allows. Calibrate it first.

    `NeymanPearson({label: alpha, ...})` serves any number of labels, and takes the least risk within the bounds. A row
    is missed if the rule gives it any action but its own label. The risk is that under the class prior of calibration;
    the bounds hold under any.

    `NeymanPearson(null, alpha=...)` serves two labels, and finds as many of the other as it can, whatever the class
    prior. It leaves `null` only when log p(x | other) − log p(x | null) exceeds `log_threshold`.

    If it is calibrated with `groups`, a bound is on the share of a new subject's rows that is missed.

    Parameters
    ----------
    null : mapping or label
        `{label: alpha}`, the largest share of each label that may be missed; or the one label to protect.
    loss : Loss, optional
        With a mapping, whose labels must be among its actions. By default an error costs 1.
    delta : float, optional
        Without it each bound holds on average. With it, all hold together with probability at least 1 − `delta`.
    alpha : float
        With one label, the bound on missing it, which is the type I error.

    Raises
    ------
    InputError
        If a bound or `delta` is not between 0 and 1; and in calibration, if the bounds cannot all be kept.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> fit, held_out = bp.fit(bp.Gaussian(), iris[::2], "target"), iris[1::2]
    >>> bp.NeymanPearson({1: 0.1}).calibrate(fit.predict(held_out), held_out["target"]).guarantee
    'Misses at most 10% of 1 on average. This is distribution-free, from 25 held-out rows of 1.'
    """

    _name = "neyman-pearson"
    _mappings = ("null",)
    null: Any
    loss: Loss | None
    alpha: float | None
    delta: float | None

    def __init__(
        self,
        null: Any,
        loss: Loss | Mapping[Any, Any] | None = None,
        delta: float | None = None,
        *,
        alpha: float | None = None,
    ) -> None:
        if isinstance(null, Mapping) != (alpha is None) or (alpha is not None and loss is not None):
            raise InputError(
                "Give either a bound for each label that matters, as in NeymanPearson({'ill': 0.05}, loss), or one "
                "label of two and its alpha, as in NeymanPearson('ill', alpha=0.05), which takes no loss."
            )
        for argument, share in (("alpha", alpha), ("delta", delta)):
            if share is not None:
                require_share(argument, share)
        self._set(
            null=shares_by_label(null, "The bound") if alpha is None else plain(null),
            loss=None if loss is None else as_loss(loss),
            alpha=None if alpha is None else float(alpha),
            delta=None if delta is None else float(delta),
        )

    @property
    def log_threshold(self) -> float:
        """The log likelihood ratio above which the rule leaves a single `null`."""
        return self._of_one_null("log_threshold")

    @property
    def type1(self) -> float:
        """The share of a single `null`'s calibration rows that were called the other; each subject counts once."""
        return self._of_one_null("type1")

    @property
    def power(self) -> float:
        """With a single `null`, the share of the other label's calibration rows that were found; NaN without any."""
        return self._of_one_null("power")

    @property
    def miss_rates(self) -> xr.DataArray:
        """Over `label`, the share of its calibration rows that were missed; NaN for a label that had none."""
        labels = self._calibrated().labels
        if self.alpha is None:
            return over_labels(self._calibrated().figures["miss_rates"], labels, "miss_rates")
        is_null = np.arange(2) == self._null_position(labels)
        return over_labels(np.where(is_null, self.type1, 1 - self.power), labels, "miss_rates")

    @property
    def guarantee(self) -> str:
        """The promise in words, and what it rests on."""
        calibration = self._calibrated()
        figures = calibration.figures
        sizes = {f"label_{of}": [figures[f"null_{of}"]] for of in ("rows", "subjects") if f"null_{of}" in figures}
        promise = self._bounds.guarantee(replace(calibration, figures=figures | sizes))
        if "bounds_interact" in figures and not promise.startswith("None."):
            promise += " Under this loss the bounds interact, so it is a close approximation and not exact."
        return promise

    @property
    def _bounds(self) -> MissBounds:
        return MissBounds(self.null if self.alpha is None else {self.null: self.alpha}, self.delta)

    @property
    def _multipliers(self) -> Multipliers:
        return self._multipliers_of(self._calibrated().figures, self._calibrated().labels)

    def _multipliers_of(self, figures: Mapping[str, Any], labels: tuple[Any, ...]) -> Multipliers:
        """However the rule was called, these decide."""
        if self.alpha is not None:
            return Multipliers.at_threshold(self._null_position(labels), figures["log_threshold"])
        return Multipliers(np.array(figures["log_prior"]), np.array(figures["log_multipliers"]), self._actions(labels))

    def _actions(self, labels: tuple[Any, ...]) -> np.ndarray:
        """Each label's position among the actions, or −1."""
        return positions_of(labels, LabelLosses(self.loss, labels).actions)

    def _of_one_null(self, figure: str) -> float:
        if self.alpha is None:
            raise InputError(f"{figure} belongs to NeymanPearson(null, alpha=...). With a mapping, use miss_rates.")
        return self._calibrated().figures[figure]

    def _null_position(self, labels: tuple[Any, ...]) -> int:
        return int(positions_of([self.null], labels)[0])

    def _fewest_simulated(self) -> int:
        return self._bounds.fewest_simulated

    def _describe(self) -> Description:
        aim = "take the least expected loss within that" if self.loss else "make as few errors as that allows"
        aim = aim if self.alpha is None else "find as many of the other label as possible"
        return Description(
            title="Neyman–Pearson",
            sentence=f"Miss at most {self._bounds.in_words}, and {aim}.",
            loss=self.loss,
            needs=self._bounds.needs,
            check_promise=self._check_promise,
            miss_limits=self._bounds.limits,
            roc_point=None if self.alpha is None else RocPoint("Neyman–Pearson", self.null, self.alpha),
            minimises_risk=False,
            uses_class_prior=False,
            uses_losses=self.alpha is None,
        )

    def _check_promise(self, rows: JudgedRows) -> PromiseCheck:
        folds = [self._with(_calibration=calibration) for calibration in rows.calibrations]
        calibrated = np.mean([fold.miss_rates.values for fold in folds], axis=0)
        check = self._bounds.check(rows, calibrated, folds[0].guarantee)
        unlabelled = rows.design.seen(len(rows.y)) * (~rows.missed & (rows.assigned < 0))
        for at in self._bounds.by_position(rows.labels):
            if count := round(unlabelled[rows.y == at].sum()):
                remark = f"{counted(count)} of {name(rows.labels[at])} got no label, which does not count as a miss."
                check = replace(check, note=f"{check.note} {remark}")
        if self.alpha is None:
            return check
        other = 1 - self._null_position(rows.labels)
        power = rows.at_calibration("power"), rows.rate(rows.assigned == other, other)
        rates = [
            PromisedRate(check.rates[0].name, "type I error", *check.rates[0][2:]),
            PromisedRate(f"{name(rows.labels[other])} found", "power", *power),
        ]
        return replace(check, rates=rates, caption="Misses and finds")

    def _findings(self) -> list[str]:
        if self.alpha is None:
            return [
                self.guarantee,
                f"Missed in calibration: {with_shares(self._calibrated().labels, self.miss_rates.values)}.",
            ]
        return [
            self.guarantee,
            f"Log threshold {self.log_threshold:.4g}; type I error {self.type1:.4g}; power {self.power:.4g}.",
        ]

    def _check_labels(self, labels: tuple[Any, ...]) -> None:
        if self.alpha is None:
            require_labels(self.null, labels, "A bound")
            actions = self._actions(labels)
            if absent := [labels[at] for at in self._bounds.by_position(labels) if actions[at] < 0]:
                raise InputError(
                    f"A row of {listed(absent)} is missed unless it gets the action of that name, which the loss "
                    "lacks. Name the action that is right for each bounded label after that label."
                )
        elif len(labels) != 2:
            remedy = spelled(
                f"NeymanPearson({{{self.null!r}: {self.alpha:g}}})", f"--max-miss {self.null}={self.alpha:g}"
            )
            raise InputError(f"A single null takes two labels, not {len(labels)}: {listed(labels)}. Use {remedy}.")
        elif self._null_position(labels) < 0:
            raise InputError(f"null is {self.null!r}, but the labels are {listed(labels)}.")

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        return self._multipliers.risks(log_density, table)

    def _as_bayes_action(self) -> BayesAction:
        return BayesAction(self._multipliers.log_weight, deciding_losses=self._multipliers.losses)

    def _contradicts_calibration(self) -> bool:
        assert self.alpha is not None  # Format 1 had no other form.
        if self._calibrated().source == "model":
            return self.type1 > self.alpha + (self.delta or 0) + 1e-9
        size = self._calibrated().figures["null_rows"]
        return not self._bounds.of(self.null).allows(round(self.type1 * size), size)

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        self._bounds.require_enough(rows)
        return self._solved(rows, self._bounds.rows_of_each(rows))

    def _figures_from_model(self, rows: CalibrationRows, model: Simulation, seed: int) -> dict[str, Any]:
        if self.delta is not None and self.loss is not None and self.loss.columns:
            raise InputError("With delta, a loss that depends on the row needs held-out rows to calibrate on.")
        return self._solved(rows, self._bounds.rows_of_each(rows, model, seed))

    def _solved(self, rows: CalibrationRows, bounded: list[BoundedRows]) -> dict[str, Any]:
        table = rows.losses(self.loss)
        actions = self._actions(rows.labels)
        if self.alpha is None:
            figures = self._least_multipliers(rows, bounded, table, actions)
        else:
            figures = {"log_threshold": bounded[0].threshold(_log_likelihood_ratio(bounded[0]))}
        risks = self._multipliers_of(figures, rows.labels).risks(rows.log_density, table)
        missed = (least_risky(risks) != actions[rows.y]) & ~np.isnan(risks[:, 0])
        rates = miss_rates(rows, missed)
        sizes = self._bounds.size_figures(rows)
        if self.alpha is None:
            return figures | {"miss_rates": rates} | sizes
        # With a single null, saved files hold the same figures under these names.
        figures |= {"type1": rates[bounded[0].label], "power": 1 - rates[1 - bounded[0].label]}
        return figures | {key.replace("label", "null"): size for key, [size] in sizes.items()}

    def _least_multipliers(
        self, rows: CalibrationRows, bounded: list[BoundedRows], table: np.ndarray, actions: np.ndarray
    ) -> dict[str, Any]:
        if (found := Multipliers.least(rows, bounded, table, actions)) is None:
            raise InputError(
                f"The bounds are infeasible. By {'the model' if rows.simulated else 'these held-out rows'}, no rule "
                f"can promise to miss at most {self._bounds.in_words}. The least common bound for these labels is "
                f"{least_common_bound(rows, bounded, table, actions):.4f}. Loosen a bound or leave one out, or add "
                "features that tell the labels apart."
            )
        figures = {"log_prior": found.log_prior.tolist(), "log_multipliers": found.log_multipliers.tolist()}
        interact = not rows.simulated and len(bounded) > 1 and bounds_interact(table, actions)
        return figures | {"bounds_interact": 1} if interact else figures


def _log_likelihood_ratio(null: BoundedRows) -> np.ndarray:
    """Against the null, for its own rows; −inf for one that both labels rule out, which is no miss."""
    with np.errstate(invalid="ignore"):
        ratio = null.log_density[:, 1 - null.label] - null.log_density[:, null.label]
    return np.where(np.isnan(ratio), -np.inf, ratio)
