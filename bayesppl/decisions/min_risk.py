"""The minimum-risk rule, with optional limits on how often an action is taken."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..data import as_coordinate, plain, positions_of
from ..errors import InputError, require_share
from ..notices import CalibrationWarning, Notice
from ..numerics import posterior_proba
from ..prediction import LabelShares, Scores
from ..wording import listed, with_shares
from .calibration import CalibrationRows
from .description import CalibrationNeeds, Description
from .loss import Loss, as_loss
from .risk import conditional_risk
from .rule import Rule
from .stability import BayesAction

#: Rounds of raising surcharges, after which the limits are taken to be out of reach.
_MOST_ROUNDS = 500
#: The standard errors by which the mean of the rows' own priors may stray from that in calibration.
_PRIOR_ERRORS = 4


@dataclass(frozen=True)
class OtherClassPrior(Notice):
    labels: tuple[Any, ...]
    calibrated_under: tuple[float, ...]
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"max_share was calibrated under another class prior ({with_shares(self.labels, self.calibrated_under)}), "
            "so the shares may not hold. Use that prior, or calibrate again under this one."
        )


class MinRisk(Rule):
    """Take the action with the least expected loss.

    Parameters
    ----------
    loss : Loss
    max_share : mapping, optional
        `{action: share}`: take that action for at most this share of rows, on average. Calibration turns each limit
        into a fixed surcharge on the action's risk, so rows stay independent. The share holds while the rows and the
        class prior stay as they were in calibration. With `groups` there, each subject counts once.

    Raises
    ------
    InputError
        If `max_share` names an unknown action, or leaves no room for all the rows.

    Examples
    --------
    >>> prediction = bp.Prediction.from_proba(pd.DataFrame({"healthy": [0.8], "worn": [0.2]}))
    >>> bp.MinRisk(bp.Loss({"run": {"healthy": 0, "worn": 900}, "replace": 150})).decide(prediction).action.item()
    'replace'
    """

    _name = "min-risk"
    _mappings = ("max_share",)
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
        """Over `action`, what is added to its risk to keep within `max_share`: the worth of one more place."""
        amounts = self._calibrated().figures["surcharge"] if self.max_share else np.zeros(len(self.loss.actions))
        return xr.DataArray(amounts, {"action": as_coordinate(self.loss.actions)}, "action", name="surcharge")

    def _describe(self) -> Description:
        limits = self.max_share or {}
        each = " and ".join(f"{action} for at most {100 * share:.4g}%" for action, share in limits.items())
        return Description(
            title="minimum-risk",
            sentence="Take the action with the least expected loss" + (f", choosing {each} of rows." if each else "."),
            loss=self.loss,
            # A capacity is about the rows' scores, not about whether they are right.
            needs=CalibrationNeeds(truth=False) if limits else None,
            share_limits=limits,
        )

    def _doubts(self, scores: Scores) -> tuple[Notice, ...]:
        if not self.max_share:
            return ()
        figures = self._calibrated().figures
        if _same_prior(scores.shares, figures):
            return ()
        return (OtherClassPrior(scores.labels, tuple(figures["class_prior"])),)

    def _findings(self) -> list[str]:
        charged = zip(self.loss.actions, self.surcharge.values, strict=True)
        return [
            f"To keep within its share, {action} carries a surcharge of {amount:.4g}."
            for action, amount in charged
            if amount
        ]

    def _risks(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        risk = conditional_risk(proba, table)
        return risk + self._calibrated().figures["surcharge"] if self.max_share else risk

    def _as_bayes_action(self) -> BayesAction:
        return BayesAction(surcharge=np.array(self._calibrated().figures["surcharge"]) if self.max_share else 0.0)

    def _figures(self, rows: CalibrationRows) -> dict[str, Any]:
        assert self.max_share is not None
        table = rows.losses(self.loss)
        risk = conditional_risk(posterior_proba(rows.log_density, rows.log_prior), table)
        possible = ~np.isnan(risk[:, 0])
        risk, weight = risk[possible], rows.overall[possible]
        limits = dict(zip(positions_of(self.max_share, self.loss.actions), self.max_share.values(), strict=True))
        surcharge = np.array([np.inf if limits.get(at) == 0 else 0.0 for at in range(risk.shape[1])])
        # A new row exceeds the k-th largest of n held-out rows with probability k / (n + 1). So it is for n subjects,
        # where k is the sum of their shares (conformal risk control).
        unseen = 0.0 if rows.simulated else 1 / rows.size
        # Raising one surcharge sends rows to the other limited actions, so go round until none needs raising.
        for _ in range(_MOST_ROUNDS):
            before = surcharge.copy()
            for at, share in limits.items():
                advantage = np.delete(risk + surcharge, at, axis=1).min(axis=1) - risk[:, at]
                surcharge[at] = max(surcharge[at], _price(advantage, weight, share * (1 + unseen) - unseen))
            if np.allclose(surcharge, before, rtol=1e-7, atol=0):
                return {"surcharge": surcharge.tolist(), **_prior_figures(rows)}
        raise InputError(
            f"No surcharges keep {listed(self.max_share)} within their shares on these rows, because too many rows "
            "are alike. Raise a share, or leave one more action free."
        )


def _prior_figures(rows: CalibrationRows) -> dict[str, Any]:
    figures: dict[str, Any] = {"class_prior": rows.class_prior.tolist()}
    if rows.prior_by_row is not None:
        variance = rows.overall @ np.square(rows.prior_by_row - rows.class_prior)
        figures |= {"class_prior_variance": variance.tolist(), "size": rows.size}
    return figures


def _same_prior(shares: LabelShares, figures: dict[str, Any]) -> bool:
    """Priors that differ from row to row need only be like those in calibration, as another sample's would be."""
    prior, variance = figures["class_prior"], np.array(figures.get("class_prior_variance", 0.0))
    if np.allclose(variance, 0, atol=1e-16):
        return np.allclose(shares.mean if shares.by_row is None else shares.by_row, prior)
    if shares.by_row is None:
        return False
    error = np.sqrt(variance * (1 / figures["size"] + 1 / max(len(shares.by_row), 1e-9)))
    return bool((np.abs(shares.mean - prior) <= _PRIOR_ERRORS * error + 1e-8).all())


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
