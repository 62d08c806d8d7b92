"""The minimum-risk rule, with optional limits on how often an action is taken."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ..data import as_coordinate, plain, positions_of
from ..errors import InputError, require_share, warn
from ..numerics import log_of, posterior_proba
from ..prediction import Prediction
from ..wording import listed
from .calibration import CalibrationRows
from .decision import Decision, conditional_risk, least_risky
from .loss import Loss, as_loss
from .rule import Rule

_MOST_ROUNDS = 500


class MinRisk(Rule):
    """Take the action with the least expected loss.

    Parameters
    ----------
    loss : Loss
    max_share : mapping, optional
        `{action: share}`: take that action for at most this share of rows, on average. Calibration turns each limit
        into a fixed surcharge on the action's risk, so rows stay independent. The share holds while the rows and the
        class prior stay as they were in calibration.

    Examples
    --------
    >>> prediction = bp.Prediction.from_proba(pd.DataFrame({"healthy": [0.8], "worn": [0.2]}))
    >>> bp.MinRisk(bp.Loss({"run": {"healthy": 0, "worn": 900}, "replace": 150})).decide(prediction).action.item()
    'replace'
    """

    _name = "min-risk"
    loss: Loss
    max_share: dict[Any, float] | None

    def __init__(self, loss: Loss | Mapping[Any, Any], *, max_share: Mapping[Any, float] | None = None) -> None:
        loss = as_loss(loss)
        if max_share is not None and not isinstance(max_share, Mapping):
            raise InputError(f"max_share must map an action to its share, as in {{{loss.actions[-1]!r}: 0.1}}.")
        limits = dict(max_share or {})
        for (action, share), at in zip(limits.items(), positions_of(limits, loss.actions), strict=True):
            if at < 0:
                raise InputError(f"max_share names {action!r}, but the actions are {listed(loss.actions)}.")
            require_share(f"max_share of {action!r}", share, ends=True)
        if len(limits) == len(loss.actions) and sum(limits.values()) <= 1:
            raise InputError(
                f"max_share limits every action, to {sum(limits.values()):.3g} in all. Leave one action free."
            )
        self._set(loss=loss, max_share={plain(action): float(share) for action, share in limits.items()} or None)

    @property
    def surcharge(self) -> xr.DataArray:
        """What is added to each action's risk to keep within `max_share`: the worth of one more place."""
        amounts = self._calibrated().figures["surcharge"] if self.max_share else np.zeros(len(self.loss.actions))
        return xr.DataArray(amounts, {"action": as_coordinate(self.loss.actions)}, "action", name="surcharge")

    def decide(self, prediction: Prediction, data: Any = None) -> Decision:
        decision = super().decide(prediction, data)
        if self.max_share:
            calibrated_under = self._calibrated().figures["class_prior"]
            if not np.allclose(prediction._shares.mean, calibrated_under):
                shares = ", ".join(f"{k} {p:.3g}" for k, p in zip(prediction.labels, calibrated_under, strict=True))
                warn(
                    f"max_share was calibrated under another class prior ({shares}), so the shares may not hold. "
                    "Use that prior, or calibrate again under this one."
                )
        return decision

    @property
    def _needs_calibration(self) -> bool:
        return self.max_share is not None

    @property
    def _needs_held_out_rows(self) -> bool:
        return False  # A capacity is about the rows' scores, not about whether they are right.

    def _arguments(self) -> dict[str, Any]:
        return {"loss": self.loss, "max_share": self.max_share}

    def _policy(self) -> str:
        limits = [
            f"{action} for at most {share:.4g}%"
            for action, share in ((a, 100 * s) for a, s in (self.max_share or {}).items())
        ]
        return "Take the action with the least expected loss" + (
            f", choosing {' and '.join(limits)} of rows." if limits else "."
        )

    def _findings(self) -> list[str]:
        charged = zip(self.loss.actions, self.surcharge.values, strict=True)
        return [
            f"To keep within its share, {action} carries a surcharge of {amount:.4g}."
            for action, amount in charged
            if amount
        ]

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        risk = conditional_risk(proba, table)
        return least_risky(risk + self._calibrated().figures["surcharge"] if self.max_share else risk)

    def _figures(self, cases: CalibrationRows) -> dict[str, Any]:
        assert self.max_share is not None
        table = self.loss._table(cases.labels, cases.data, cases.index)
        risk = conditional_risk(posterior_proba(cases.log_density, log_of(cases.class_prior)), table)
        possible = ~np.isnan(risk[:, 0])
        risk, weight = risk[possible], cases.overall[possible]
        limits = dict(zip(positions_of(self.max_share, self.loss.actions), self.max_share.values(), strict=True))
        surcharge = np.array([np.inf if limits.get(at) == 0 else 0.0 for at in range(risk.shape[1])])
        # A new row exceeds the k-th largest of n held-out rows with probability k / (n + 1).
        unseen = 0.0 if cases.simulated else 1 / len(cases.index)
        # Raising one surcharge sends rows to the other limited actions, so go round until none needs raising.
        for _ in range(_MOST_ROUNDS):
            before = surcharge.copy()
            for at, share in limits.items():
                advantage = np.delete(risk + surcharge, at, axis=1).min(axis=1) - risk[:, at]
                surcharge[at] = max(surcharge[at], _price(advantage, weight, share * (1 + unseen) - unseen))
            if np.allclose(surcharge, before, rtol=1e-7, atol=0):
                return {"surcharge": surcharge.tolist(), "class_prior": cases.class_prior.tolist()}
        raise InputError(
            f"No surcharges keep {listed(self.max_share)} within their shares on these rows, because too many rows "
            "are alike. Raise a share, or leave one more action free."
        )


def _price(advantage: np.ndarray, weight: np.ndarray, room: float) -> float:
    """The least surcharge that leaves an action attractive to rows of at most `room` in weight."""
    order = np.argsort(-advantage)
    first_refused = np.searchsorted(np.cumsum(weight[order]), room + 1e-12, side="right")
    if first_refused == len(order) or advantage[order[first_refused]] < 0:
        return 0.0
    # A little more, so that the rows tied at the limit are all refused.
    return float(
        advantage[order[first_refused]] + 1e-9 * (np.abs(advantage[np.isfinite(advantage)]).max(initial=0) or 1)
    )
