"""A change of the features with its price, and both in words."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ...decisions import Description
from ...results import Estimate, bracketed
from ...wording import amount, joined, name, percent
from . import budget
from .drift import Drift, surprise_of_shares
from .mixing import LabelMix, share_estimates
from .pricing import UNKNOWN_EFFECT, ColumnPrice, Effect, Pricing
from .promises import counts_errors
from .rows import WatchedRows

#: The changed columns that an explanation describes.
_MOST_DESCRIBED = 3
MAY_BE_CHANCE = "Chance alone does as much in some periods, so see whether the next one agrees."


@dataclass(frozen=True, eq=False)
class PricedDrift:
    """A change of the features, and what it may cost."""

    drift: Drift
    if_moved: Estimate
    if_broken: Effect
    #: How each drifted column has changed and what that may cost, by its name, the costliest first.
    columns: dict[str, tuple[str, ColumnPrice]]
    harmless: bool
    #: As (3, label), and NaN if the drift hides it.
    class_prior: np.ndarray

    @classmethod
    def of(cls, drift: Drift, pricing: Pricing, period: WatchedRows, whole: LabelMix) -> Self:
        """`whole` is from all the columns. Prices take the old class prior, unless the new one is beyond doubt."""
        reference, mix, estimates = pricing.reference.thinned, drift.mix, _agreeing_estimates(whole, drift.mix)
        unknown = np.isnan(estimates).any()
        if (
            mix is None
            or unknown
            or surprise_of_shares(mix, *reference.baseline) <= -np.log(budget.CLASS_PRIOR.finding)
        ):
            mix = reference.mix(period, period.log_density, reference.table.log_density).fixed_at(*reference.baseline)
        if_moved, if_broken = pricing.if_moved(period, mix), UNKNOWN_EFFECT
        prices: dict[int, ColumnPrice] = {}
        if drift.culprits:
            if_broken, prices = pricing.if_broken(period, list(drift.culprits), mix)
        if len(prices) == 1:  # The period's own figure is then that column's.
            prices = {
                at: ColumnPrice(price.actions_changed, if_moved.value, price.if_broken) for at, price in prices.items()
            }
        ranked = sorted(prices, key=lambda at: -prices[at].most)
        columns = {reference.table.columns[at].name: (drift.culprits[at].in_words(mix), prices[at]) for at in ranked}
        harmless = pricing.is_harmless(if_broken) and if_moved.lower <= pricing.allowed
        ends = estimates[:, 1].min(axis=0), estimates[:, 2].max(axis=0)
        return cls(drift, if_moved, if_broken, columns, harmless, np.array([estimates[0 if harmless else 1, 0], *ends]))


def _agreeing_estimates(whole: LabelMix, others: LabelMix | None) -> np.ndarray:
    """The class prior by all the columns and by those that seem unchanged, as (2, 3, label); NaN if they disagree.

    The drift may have corrupted the first, and the other columns may have drifted unseen. So an interval spans both.
    """
    unknown = np.full((2, 3, len(whole.shares)), np.nan)
    both = unknown if others is None else np.array([share_estimates(whole), share_estimates(others)])
    return both if (both[:, 1].max(axis=0) <= both[:, 2].min(axis=0)).all() else unknown


def signed_cost(cost: float, policy: Description) -> str:
    """A change in an error rate is in points, lest it be taken for a share of that rate."""
    if counts_errors(policy):
        return f"{round(100 * cost, 2) + 0.0:+g} points".replace("-", "−")
    return "+" * (cost > 0) + amount(cost)


def drift_in_words(priced: PricedDrift, pricing: Pricing) -> list[str]:
    columns, effect = list(priced.columns.items()), priced.if_broken
    sentences = [f"Column {name(column)} {words}." for column, (words, _) in columns[:_MOST_DESCRIBED]]
    if others := [name(column) for column, _ in columns[_MOST_DESCRIBED:]]:
        sentences.append(f"There are also changes in {joined(others)}.")
    if not columns:
        sentences.append("No single column is to blame, but the columns no longer go together as they did.")
    policy = pricing.reference.policy
    write, unit = (percent, "error rate") if counts_errors(policy) else (amount, "loss per row")
    signed = partial(signed_cost, policy=policy)

    def change(cost: float) -> str:
        return "by an unknown amount" if np.isnan(cost) else f"by {signed(cost)}"

    prior = " under the policy's class prior" if pricing.reference.follows_prior else ""
    interval = bracketed(priced.if_moved, lambda cost: signed(cost).removesuffix(" points"))
    if not np.isnan(effect.actions_changed):
        sentences.append(f"That changes the action for {percent(effect.actions_changed)} of the rows.")
    sentences.append(
        f"The {unit}, which was {write(pricing.reference.loss)}{prior}, changes {change(priced.if_moved.value)}"
        f"{interval} if the population has moved, and {change(effect.cost)} if a measurement has broken."
    )
    if priced.harmless:
        within = (
            "By its interval, the first figure may still be" if priced.if_moved.value > pricing.allowed else "That is"
        )
        sentences.append(f"{within} within the tolerance of {signed(pricing.allowed)}.")
    elif not priced.drift.certain:
        sentences.append(MAY_BE_CHANCE)
    elif effect.unpriced > pricing.tolerance:
        sentences.append(
            f"Those figures leave out the {percent(effect.unpriced)} of the rows that it sets aside or takes back."
        )
    elif effect.cost <= pricing.allowed and not pricing.is_harmless(effect):
        sentences.append(
            f"One label's own loss may rise by {percent(effect.rise_for_a_label)}, against the rule's promise."
        )
    return sentences
