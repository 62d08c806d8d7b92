"""How a rule did on rows whose labels are known."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..data import as_coordinate, over_labels, positions_of
from ..decisions import NO_ACTION, REASONS, set_columns
from ..errors import InputError
from ..notices import Notice, notify
from ..prediction import probability_columns
from ..results import UNDEFINED, Estimate, Result
from ..wording import counted, listed, with_shares
from .intervals import rate_interval
from .outcome import Outcome
from .partly_labelled import PartlyLabelled
from .policy_change import PolicyChange
from .predictive_value import label_shares

#: The customary number for a reliability diagram.
_BINS = 10


@dataclass(frozen=True)
class LabelsWithoutRows(Notice):
    labels: tuple[Any, ...]

    def message(self, effect: str = "The rates are those among the other labels.") -> str:
        return f"The class prior gives a share to {listed(self.labels)}, but no judged row has that label. {effect}"


class Evaluation(Result):
    """Error rates and losses with their posterior intervals. Made by `evaluate` and `cross_validate`.

    If the labels were selected, a figure that depends on the unseen ones has the value NaN, and its interval covers
    whatever they are. `confusion`, `calibration`, `roc`, `to_pandas` and the pictures then show the labelled rows.

    Attributes
    ----------
    labels, actions : tuple
    prob : float
        The probability that each interval holds.
    notices : tuple
        What scoring, deciding and any folds warned of.
    """

    labels: tuple[Any, ...]
    actions: tuple[Any, ...]
    prob: float
    notices: tuple[Notice, ...]
    #: Of the labelled rows.
    _outcome: Outcome
    #: Every row, if the labels were selected.
    _partly: PartlyLabelled | None
    _change: PolicyChange | None

    def __init__(
        self,
        outcome: Outcome,
        prob: float = 0.9,
        *,
        notices: Iterable[Notice] = (),
        partly: PartlyLabelled | None = None,
        change: PolicyChange | None = None,
    ) -> None:
        self._set(labels=outcome.labels, actions=outcome.actions, prob=prob, notices=tuple(notices))
        self._set(_outcome=outcome, _partly=partly, _change=change)

    @cached_property
    def counted(self) -> "Evaluation":
        """The same figures for the labelled rows just as they are, with no reweighting and no unlabelled row."""
        return Evaluation(self._outcome.as_counted(), self.prob, notices=self.notices)

    @cached_property
    def difference(self) -> Estimate:
        """The rule's mean loss less that of the current policy, paired by row; NaN without `against`."""
        return UNDEFINED if self._change is None else self._change.difference(self.prob)

    @property
    def break_even(self) -> float:
        """The share of the changed, unseen rows that may turn out for the worst before the change stops saving.

        It is below 0 if the change costs whatever their labels, over 1 if it saves, and NaN if there are no such rows.
        """
        return np.nan if self._change is None else self._change.break_even

    @property
    def class_prior(self) -> xr.DataArray | None:
        """The shares over `label` that the rates are reweighted to; None if the rows count equally."""
        shares = self._outcome.class_prior
        return None if shares is None else over_labels(shares, self.labels, "class_prior")

    @property
    def confusion(self) -> xr.DataArray:
        """Counts of rows over (label, action), whatever the groups or class prior. A row with no action is in none."""
        outcome, shape = self._outcome, (len(self.labels), len(self.actions))
        acted = outcome.codes != NO_ACTION
        cells, seen = (outcome.y * shape[1] + outcome.codes)[acted], outcome.design.seen(len(outcome))[acted]
        coords = {"label": as_coordinate(self.labels), "action": as_coordinate(self.actions)}
        counts = np.bincount(cells, seen, shape[0] * shape[1]).reshape(shape)
        if outcome.unmixing is not None:
            unmixed = np.bincount(cells, seen * outcome.unmixing[acted, 0], counts.size).reshape(shape).clip(min=0)
            counts = unmixed * counts.sum(axis=0) / unmixed.sum(axis=0).clip(min=1e-300)
        counts = counts if (counts % 1).any() else counts.astype(np.int64)
        return xr.DataArray(counts, coords, list(coords), name="confusion")

    @cached_property
    def error(self) -> Estimate:
        """The share given a wrong label, among the rows given a label; NaN if there are none."""
        return self._outcome.rate(self._outcome.wrong, self.prob)

    @cached_property
    def coverage(self) -> Estimate:
        """The share of rows given a label, and not another action or none.

        Under `LabelSets` it is the share of rows whose set holds their true label.
        """
        return self._outcome.rate(self._outcome.covered, self.prob)

    @cached_property
    def set_size(self) -> Estimate:
        """The mean number of labels in a set under `LabelSets`, and NaN under any other rule."""
        own = self._outcome
        return UNDEFINED if own.sets is None else own.sample.mean(own.sets.sum(axis=1), 0, len(own.labels), self.prob)

    @cached_property
    def predictive_value(self) -> Estimate:
        """P(label | action) under the class prior, each part over (action, label); NaN for an action never taken."""
        own, coords = self._outcome, {"action": as_coordinate(self.actions), "label": as_coordinate(self.labels)}
        each = np.stack([label_shares(own, own.codes == at, self.prob) for at in range(len(self.actions))], axis=1)
        return Estimate(*(xr.DataArray(part, coords, list(coords), name="predictive_value") for part in each))

    @cached_property
    def risk(self) -> Estimate:
        """The mean loss. It leaves out rows with no action, and rows set aside by a `Reject` without a cost."""
        outcome = self._outcome
        return outcome.sample.mean(outcome.loss, *outcome.loss_range, self.prob) if len(self) else UNDEFINED

    @cached_property
    def expected_risk(self) -> Estimate:
        """The mean loss that the probabilities led one to expect on the rows that `risk` covers."""
        expected = self._outcome.expected_loss
        least, most = (end.reduce(expected, initial=np.nan) for end in (np.fmin, np.fmax))
        return self._outcome.sample.mean(expected, least, most, self.prob)

    @cached_property
    def log_loss(self) -> Estimate:
        """The mean of −log P(true label), in nats, over the rows that have probabilities."""
        outcome = self._outcome
        losses = np.where(outcome.weight > 0, outcome.log_loss, np.nan)
        # It has no upper limit. A surprise too rare to show in n rows costs a calibrated model about log n.
        worst = np.fmax.reduce(losses, initial=np.log(outcome.count.sum() + len(self.labels)))
        return outcome.sample.mean(losses, 0.0, worst, self.prob)

    @cached_property
    def brier(self) -> Estimate:
        """The mean squared distance from the probabilities to the truth, summed over labels: from 0 to 2."""
        return self._outcome.sample.mean(self._outcome.brier, 0.0, 2.0, self.prob)

    @cached_property
    def ranked_probability_score(self) -> Estimate:
        """From 0 to 1, and higher the further along an ordered Categorical the probability misses. Otherwise NaN."""
        own = self._outcome
        return own.sample.mean(own.ranked_probability_score, 0.0, 1.0, self.prob) if own.scale else UNDEFINED

    @cached_property
    def label_error(self) -> Estimate:
        """`error` among the rows of each label, each part over `label`."""
        return self._by_label("error")

    @cached_property
    def label_coverage(self) -> Estimate:
        """`coverage` among the rows of each label, each part over `label`."""
        return self._by_label("coverage")

    @cached_property
    def label_risk(self) -> Estimate:
        """`risk` among the rows of each label, each part over `label`."""
        return self._by_label("risk")

    @property
    def calibration(self) -> xr.Dataset:
        """Over (label, bin): `predicted`, `observed` with its `lower` and `upper`, and the `share` and `rows`."""
        own = self._outcome
        each = [reliability(own, own.proba[:, at], own.y == at, self.prob) for at in range(len(self.labels))]
        return xr.concat(each, "label").assign_coords(label=as_coordinate(self.labels))

    @cached_property
    def calibration_error(self) -> float:
        """The expected calibration error over ten bins: of the second label if two, else of the most probable."""
        bins = overall_reliability(self._outcome, self.prob)
        return float((bins["share"] * abs(bins["observed"] - bins["predicted"])).sum(min_count=1))

    def roc(self, label: Any = None) -> xr.Dataset:
        """The ROC curve of one label against the rest.

        Parameters
        ----------
        label : optional
            By default the second of two.

        Returns
        -------
        Dataset (point)
            `false_positive_rate` and `true_positive_rate` when a row is called `label` from the probability `threshold`
            on. `attrs["auc"]` is the area, which also ranks the rows whose probabilities have rounded to 0 or 1.

        Raises
        ------
        InputError
            If `label` is not one of the labels, or is left out when there are more than two.
        """
        at = 1 if label is None and len(self.labels) == 2 else int(positions_of([label], self.labels)[0])
        if at < 0:
            raise InputError(f"label is {label!r}; a ROC curve needs one of the labels {listed(self.labels)}.")
        return roc_curve(self._outcome, at)

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve; for more than two labels, its mean over the labels that have rows."""
        return float(pd.Series([self.roc(label).attrs["auc"] for label in self.labels]).mean())

    @property
    def summary(self) -> pd.DataFrame:
        """The main figures with their intervals, leaving out those that do not apply."""
        names = ["error", "coverage", "set_size"] if (self._outcome.action_labels >= 0).any() else []
        names += ["risk", "expected_risk", "log_loss", "brier", "ranked_probability_score", "difference"]
        figures = {name: getattr(self, name) for name in names}
        return pd.DataFrame(list(figures.values()), index=list(figures)).dropna(how="all")

    def to_pandas(self) -> pd.DataFrame:
        """The judged rows as a table.

        Returns
        -------
        DataFrame
            Each row's true label, action, reason, `p_<label>` and loss, and its `weight` if rows have them.
            A correction adds the model's own `model_p_<label>`, and sets add `in_<label>`.
        """
        outcome = self._listed
        uncorrected = outcome.model_log_density if outcome.corrected else None
        columns = {
            "label": as_coordinate(self.labels)[outcome.y],
            "action": np.array([*self.actions, None], dtype=object)[outcome.codes],
            "reason": np.array([*REASONS], dtype=object)[outcome.reasons],
            **probability_columns(self.labels, outcome.proba, uncorrected, outcome.log_prior),
            "loss": outcome.loss,
        }
        if outcome.design.frequencies is not None:
            columns["weight"] = outcome.design.frequencies
        table = pd.DataFrame(columns, index=outcome.index).infer_objects()
        if outcome.sets is None:
            return table
        return pd.concat([table, set_columns(outcome.sets, self.labels, table.index)], axis="columns")

    def __len__(self) -> int:
        return len(self._listed)

    @cached_property
    def _listed(self) -> Outcome:
        """A row stands once for each fold that judged it, under the label that was recorded."""
        own = self._outcome
        return own if own.method and own.unmixing is None else own.with_pieces_joined()

    def _by_label(self, name: str) -> Estimate:
        each = np.eye(len(self.labels), dtype=bool)
        figures = [getattr(Evaluation(self._outcome.among(only), self.prob), name) for only in each]
        return Estimate(*(over_labels(part, self.labels, f"label_{name}") for part in np.transpose(figures)))

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        outcome = self._outcome
        sentences = [f"Intervals hold {100 * self.prob:.4g}%."]
        if outcome.design.subjects is not None:
            sentences.append(
                f"The rows are of {counted(len(np.unique(outcome.design.subjects)), 'subject')}, each counted once."
            )
        if outcome.sample.in_time or outcome.sample.crossed:
            sentences.append("They allow for neighbours in time being alike.")
        if outcome.class_prior is not None:
            sentences.append(f"Reweighted to the class prior: {with_shares(self.labels, outcome.class_prior)}.")
        if outcome.mislabelling is not None:
            wrong = outcome.mislabelling.in_words(self.labels)
            sentences.append(f"The figures are for the true labels, given that {wrong} are recorded as another.")
        if outcome.stands_for is not None:
            sentences.append("Each labelled row weighs one over its chance of being labelled.")
        if self._partly is not None or outcome.class_prior is not None:
            sentences.append(f"Counted as they are, the labelled rows have a risk of {self.counted.risk.value:.4g}.")
        if self._change is not None:
            sentences += self._change.in_words(self.prob)
        if outcome.corrected:
            sentences.append("The probabilities are the corrected ones, which the rule acted on.")
        if outcome.calibration is not None:
            source = "from the model" if outcome.calibration == "model" else "on held-out rows"
            sentences.append(f"The rule was calibrated inside each fold, {source}.")
        times = outcome.design.seen(len(outcome))
        if impossible := round(times[~outcome.possible].sum()):
            sentences.append(f"Every label rules out {impossible:,} rows, which log_loss and brier leave out.")
        if outcome.sets is not None:
            sentences.append("Coverage is that of the sets. Error and risk are among the rows with a single label.")
        elif unpriced := round(times[np.isnan(outcome.loss)].sum()):
            sentences.append(f"The risk leaves out {unpriced:,} rows with no action, or set aside at no stated cost.")
        how = f", by {outcome.method}" if outcome.method else ""
        rows = outcome if self._partly is None else self._partly.rows
        return f"Evaluation of {rows.seen.sum():,.0f} rows{how}", sentences, self.summary


def outcome_of(evaluation: Any) -> Outcome:
    if not isinstance(evaluation, Evaluation):
        raise InputError(
            f"Expected an Evaluation from bp.evaluate or bp.cross_validate, not a {type(evaluation).__name__}."
        )
    return evaluation._outcome


def partly_labelled(evaluation: Evaluation) -> PartlyLabelled | None:
    return evaluation._partly


def policy_change_of(evaluation: Evaluation) -> PolicyChange | None:
    return evaluation._change


def reweighted(outcome: Outcome, class_prior: np.ndarray | None, *, insist: bool = False) -> Outcome:
    """The outcome as a sample of a population with these label shares, as far as its labels have rows."""
    if class_prior is None:
        return outcome
    present = np.where(outcome.label_sizes > 0, class_prior, 0.0)
    if absent := [label for label, lost in zip(outcome.labels, present < class_prior, strict=True) if lost]:
        unmatched = LabelsWithoutRows(tuple(absent))
        if insist or not present.any():
            raise InputError(unmatched.message("The rates cannot be reweighted to it. Add such rows."))
        notify(unmatched)
    return replace(outcome, class_prior=present / present.sum())


def reliability(outcome: Outcome, claimed: np.ndarray, happened: np.ndarray, prob: float) -> xr.Dataset:
    """How often an event happened, in ten equal bins of the probability claimed for it."""
    kept = outcome.possible
    claimed, happened, weight, count = claimed[kept], happened[kept], outcome.weight[kept], outcome.draws[kept]
    bins = np.minimum((claimed * _BINS).astype(np.int64), _BINS - 1)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, values, _BINS)

    mass = total(weight)
    with np.errstate(invalid="ignore"):
        predicted, observed = total(weight * claimed) / mass, total(weight * happened) / mass
        lower, upper = rate_interval(observed, mass**2 / total(weight**2 / count), prob)  # Kish's effective size.
        share = mass / mass.sum()
    if outcome.sample.groups is not None:
        events = np.full((_BINS, len(outcome)), np.nan)
        events[bins, np.flatnonzero(kept)] = happened
        each = [outcome.rate(in_bin, prob) for in_bin in events]
        _, lower, upper = np.transpose(each)
    columns = {"predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
    columns |= {"share": share, "rows": total(outcome.seen[kept])}
    centres = (np.arange(_BINS) + 0.5) / _BINS
    return xr.Dataset({name: ("bin", values) for name, values in columns.items()}, {"bin": centres})


def overall_reliability(outcome: Outcome, prob: float) -> xr.Dataset:
    """Of the second label where there are two; otherwise of each row's most probable label."""
    if len(outcome.labels) == 2:
        return reliability(outcome, outcome.proba[:, 1], outcome.y == 1, prob)
    return reliability(outcome, outcome.proba.max(axis=1), outcome.proba.argmax(axis=1) == outcome.y, prob)


def roc_curve(outcome: Outcome, label: int) -> xr.Dataset:
    """One label against the rest. The area ranks by log odds, which still differ where probabilities round to 1."""
    from sklearn import metrics

    kept = outcome.possible & (outcome.weight > 0)
    log_proba, positive = outcome.log_proba[kept], outcome.y[kept] == label
    false = true = log_odds = threshold = np.empty(0)
    area = np.nan
    if positive.any() and not positive.all():
        score = log_proba[:, label] - np.logaddexp.reduce(np.delete(log_proba, label, axis=1), axis=1)
        proba, weight = outcome.proba[kept, label], outcome.weight[kept]
        rank = np.unique(score, return_inverse=True)[1]  # scikit-learn refuses infinite scores.
        area = float(metrics.roc_auc_score(positive, rank, sample_weight=weight))
        false, true, threshold = metrics.roc_curve(positive, proba, sample_weight=weight)
        log_odds = np.append(np.inf, pd.Series(score).groupby(proba).min().loc[threshold[1:]])
    return xr.Dataset(
        {"false_positive_rate": ("point", false), "true_positive_rate": ("point", true)},
        {"threshold": ("point", threshold), "log_odds": ("point", log_odds)},
        {"auc": area},
    )
