"""What monitoring found in each period."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...data import as_coordinate
from ...decisions import Description
from ...errors import InputError
from ...notices import Notice
from ...results import Estimate, Result
from ...wording import counted, joined, name
from .findings import PeriodFinding
from .promises import counts_errors

#: The latest periods that a display explains.
_MOST_EXPLAINED = 6


@dataclass(frozen=True, eq=False)
class MonitoringRecord:
    """A monitoring as plain values, for the other packages."""

    target: str
    labels: tuple[Any, ...]
    actions: tuple[Any, ...]
    features: tuple[str, ...]
    policy: Description
    #: None for a fit and a rule.
    policy_id: str | None
    periods: tuple[Any, ...]
    findings: Sequence[PeriodFinding]
    #: The shares that the periods' are compared with, and whether those are the policy's or else the reference's.
    baseline: np.ndarray
    follows_prior: bool
    #: The reference's figures, as if it were a period.
    reference_rows: float
    reference_shares: np.ndarray
    reference_action_share: np.ndarray
    reference_risk: Estimate
    #: As a share of the reference's loss, and as a loss per row.
    tolerance: float
    allowed_cost: float
    counts_subjects: bool

    @property
    def counts_errors(self) -> bool:
        return counts_errors(self.policy)


class Monitoring(Result):
    """Whether a policy still holds in each period, and what to do if it does not. Made by `monitor`.

    Intervals hold 90%. With groups, each subject counts once in every share and risk.

    Attributes
    ----------
    periods, labels, actions : tuple
    notices : tuple
        What reading, scoring and deciding the two tables warned of.
    """

    periods: tuple[Any, ...]
    labels: tuple[Any, ...]
    actions: tuple[Any, ...]
    notices: tuple[Notice, ...]
    _record: MonitoringRecord

    def __init__(self, record: MonitoringRecord, *, notices: Iterable[Notice] = ()) -> None:
        self._set(periods=record.periods, labels=record.labels, actions=record.actions)
        self._set(notices=tuple(notices), _record=record)

    @property
    def finding(self) -> xr.DataArray:
        """Over `period`, one of four.

        - "stable": no change was found.
        - "class prior": the labels' shares are not those that the policy assumes, and that explains the rows.
        - "features": no class prior explains the rows.
        - "outcomes": the labels show that P(label | x), or the rule's promise, has failed.
        """
        return self._over_periods("finding", self._each("finding", object))

    @property
    def advice(self) -> xr.DataArray:
        """Over `period`, what to do: "nothing", "pass this class prior", "calibrate again" or "fit again"."""
        return self._over_periods("advice", self._each("advice", object))

    @property
    def explanation(self) -> xr.DataArray:
        """Over `period`, the finding and the advice in sentences, with their figures."""
        return self._over_periods("explanation", self._each("explanation", object))

    @property
    def needs_attention(self) -> xr.DataArray:
        """Over `period`, whether the advice is to do anything. It is not, for a change within the tolerance."""
        return self._over_periods("needs_attention", self._each("advice", object) != "nothing")

    @property
    def class_prior(self) -> Estimate:
        """The labels' shares, each part over (period, label).

        They are counted where every row has its label, and otherwise estimated. After a drift the interval spans
        the estimates with and without the drifted columns, and they are NaN if those disagree.
        """
        parts = self._each("class_prior").transpose(1, 0, 2)
        return Estimate(*(self._over_periods("class_prior", part, label=self.labels) for part in parts))

    @property
    def drifted(self) -> xr.DataArray:
        """Over (period, feature), whether a feature or covariate has changed beyond what the class prior explains.

        A change in its share of missing cells counts, and so do new levels.
        """
        features = self._record.features
        drifted = np.array([[feature in own.changes for feature in features] for own in self._record.findings], bool)
        return self._over_periods("drifted", drifted, feature=features)

    @property
    def actions_changed(self) -> xr.DataArray:
        """Over `period`, the share of the rows whose action the drifted columns change. NaN where none has drifted."""
        return self._over_periods("actions_changed", self._each("actions_changed"))

    @property
    def cost_if_moved(self) -> Estimate:
        """The rise in the loss per row if the features changed because the population did, each part over `period`."""
        return Estimate(*(self._over_periods("cost_if_moved", part) for part in self._each("cost_if_moved").T))

    @property
    def cost_if_broken(self) -> xr.DataArray:
        """Over `period`, the rise in the loss per row if the rows are as they were, and the drifted columns misread.

        It takes the least distortion that explains each column. It is NaN if no column is to blame, or under `per`.
        """
        return self._over_periods("cost_if_broken", self._each("cost_if_broken"))

    @property
    def changes(self) -> pd.DataFrame:
        """The drifted columns, indexed by period and feature, and within a period the costliest first.

        It has each one's own `actions_changed`, `cost_if_moved` and `cost_if_broken`, and its `change` in words.
        """
        rows = [
            (period, feature, *price, words)
            for period, own in zip(self.periods, self._record.findings, strict=True)
            for feature, (words, price) in own.changes.items()
        ]
        columns = ["period", "feature", "actions_changed", "cost_if_moved", "cost_if_broken", "change"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    @property
    def action_share(self) -> xr.DataArray:
        """Over (period, action), the share of the rows that the policy gives that action."""
        return self._over_periods("action_share", self._each("action_share"), action=self.actions)

    @property
    def expected_risk(self) -> Estimate:
        """The mean loss to expect from those actions, each part over `period`. It needs no labels.

        It allows for the period's class prior, and for the model's errors on the reference. It is NaN where the
        features have changed by more than the tolerance. `cost_if_moved` and `cost_if_broken` then say what may be.
        """
        return Estimate(*(self._over_periods("expected_risk", part) for part in self._each("expected_risk").T))

    @property
    def risk(self) -> Estimate:
        """The real mean loss, each part over `period`. It is NaN until labels are in.

        An action's labelled rows stand for all of its rows, so every action whose cost depends on the label needs some.
        """
        return Estimate(*(self._over_periods("risk", part) for part in self._each("risk").T))

    def to_pandas(self) -> pd.DataFrame:
        """The periods as a table.

        Returns
        -------
        DataFrame
            Indexed by period: `rows`, `labelled`, `finding`, `advice`, the names in `drifted`, `class_prior_<label>`,
            `share_<action>`, `actions_changed`, `cost_if_broken`, `cost_if_moved`, `expected_risk`, `risk`,
            `explanation` and a policy's id in `policy`. An estimate has a `_lower` and an `_upper`.
        """
        counts = np.array([self._each("n_rows"), self._each("n_labelled")])
        columns: dict[str, Any] = dict(
            zip(("rows", "labelled"), counts if (counts % 1).any() else counts.astype(int), strict=True)
        )
        columns |= {"finding": self._each("finding", object), "advice": self._each("advice", object)}
        columns["drifted"] = [", ".join(own.changes) for own in self._record.findings]
        for label, parts in zip(self.labels, self._each("class_prior").T, strict=True):
            columns |= _with_ends(f"class_prior_{label}", parts)
        columns |= {
            f"share_{action}": share for action, share in zip(self.actions, self._each("action_share").T, strict=True)
        }
        columns |= {figure: self._each(figure) for figure in ("actions_changed", "cost_if_broken")}
        for figure in ("cost_if_moved", "expected_risk", "risk"):
            columns |= _with_ends(figure, self._each(figure).T)
        columns["explanation"] = self._each("explanation", object)
        if self._record.policy_id is not None:
            columns["policy"] = self._record.policy_id
        return pd.DataFrame(columns, pd.Index(as_coordinate(self.periods), name="period")).infer_objects()

    def __len__(self) -> int:
        return len(self.periods)

    def _each(self, figure: str, dtype: type = float) -> np.ndarray:
        return np.array([getattr(own, figure) for own in self._record.findings], dtype)

    def _over_periods(self, name: str, values: np.ndarray, **other_dims: Sequence[Any]) -> xr.DataArray:
        values.flags.writeable = False
        coords = {dim: as_coordinate(at) for dim, at in {"period": self.periods, **other_dims}.items()}
        return xr.DataArray(values, coords, list(coords), name=name)

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        record = self._record
        flagged = [
            pair
            for pair in zip(self.periods, record.findings, strict=True)
            if pair[1].finding != "stable" or pair[1].advice != "nothing"
        ]
        sentences = [attention_in_words(record)]
        sentences += [f"{name(period)}: {own.explanation}" for period, own in flagged[-_MOST_EXPLAINED:]]
        table = self.to_pandas()
        shown = ["rows", "finding", "advice", "expected_risk", *(["risk"] if table["labelled"].any() else [])]
        whose = "" if record.policy_id is None else f"policy {record.policy_id} in "
        title = (
            f"Monitoring of {whose}{counted(len(self), 'period')} against {record.reference_rows:,.0f} reference rows"
        )
        return title, sentences, table[shown]


def _with_ends(figure: str, parts: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip((figure, f"{figure}_lower", f"{figure}_upper"), parts, strict=True))


def attention_in_words(record: MonitoringRecord) -> str:
    urgent = [
        name(period) for period, own in zip(record.periods, record.findings, strict=True) if own.advice != "nothing"
    ]
    if len(record.periods) == 1:
        return "These rows need attention." if urgent else "These rows need no attention."
    if not urgent:
        return "No period needs attention."
    verb = "needs" if len(urgent) == 1 else "need"
    return f"{len(urgent):,} of {len(record.periods):,} periods {verb} attention: {joined(urgent, 8)}."


def monitoring_record(monitoring: Any) -> MonitoringRecord:
    if not isinstance(monitoring, Monitoring):
        raise InputError(f"Expected a Monitoring from bp.monitor, not a {type(monitoring).__name__}.")
    return monitoring._record
