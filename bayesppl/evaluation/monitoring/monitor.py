"""`monitor`: read the two tables as the policy sees them, and judge each period."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data import as_frame, column_or_index, find_column, label_codes, prior_vector, rows_that_count
from ...decisions import Rule, checked_rule, describe
from ...errors import InputError
from ...fitting import Fit, record_of
from ...notices import ApproximationWarning, CalibrationWarning, Notice, notify, noting
from ...progress import track
from ...wording import counted, listed, spelled
from .findings import FEWEST_ROWS, judge_period
from .outcomes import real_risk
from .periods import periods_of
from .reference import Reference
from .result import Monitoring, MonitoringRecord
from .rows import WatchedRows


@dataclass(frozen=True)
class SmallPeriods(Notice):
    periods: tuple[Any, ...]
    category = ApproximationWarning

    def message(self) -> str:
        return (
            f"There are fewer than {FEWEST_ROWS} independent rows in {counted(len(self.periods), 'period')} "
            f"({listed(self.periods, 5)}), so only a gross change can show there. Use longer periods."
        )


@dataclass(frozen=True)
class SubjectsUnknown(Notice):
    table: str
    category = CalibrationWarning

    def message(self) -> str:
        return (
            f"The fit has groups, but the subjects of the {self.table} are unknown, so each row counts as independent "
            f"and sound periods may be flagged. Name their column with {spelled('groups=', '--groups')}."
        )


def monitor(
    fit: Fit,
    rule: Rule | None,
    data: Any,
    *,
    reference: Any,
    by: str | None = None,
    class_prior: Any = None,
    groups: str | None = None,
    weights: str | None = None,
    unlabelled: str | None = None,
) -> Monitoring:
    """Compare new rows with reference rows, and say for each period whether the policy still holds.

    It tells a change in how common the labels are, which a new class prior corrects, from a change that breaks the
    model. The rows are judged against the reference and not against the model, so an imperfect density raises no alarm.
    Where nothing has changed, at most about 5% of periods are flagged, over all the tests together.

    Parameters
    ----------
    fit : Fit
    rule : a rule, or None for `MinError()`
        Calibrated, if it needs that.
    data : DataFrame
        The new rows. Their labels may be absent, or present for only some rows. Which rows have a label may depend on
        the action that they got, but not on the label itself.
    reference : DataFrame
        Labelled rows that the fit has not seen, such as those that the report judged. They need at least 5 rows of
        each label, but their labels need not be in the population's proportions.
    by : str, optional
        A column of `data` that holds periods, or dates to be cut into months. By default all rows are one period.
    class_prior : mapping, optional
        The class prior that the policy decides under, if it is not the fit's own.
    groups, weights : str, optional
        The columns of both tables that say whose each row is, and how many times it was seen. By default they are the
        fit's own, where a table has them.
    unlabelled : {"error", "drop"}, optional
        "drop" leaves out the reference rows that have no label. By default it is as in the fit.

    Returns
    -------
    Monitoring

    Raises
    ------
    InputError
        If a column is absent, a cell or a date is invalid, the reference has too few rows of a label, or the rule
        cannot decide the rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> def patients(prevalence, drift=0):
    ...     ill = rng.random(1000) < prevalence
    ...     return pd.DataFrame({"level": rng.normal(2 * ill) + drift, "ill": ill})
    >>> fit = bp.fit(bp.Gaussian(), patients(0.1), "ill")
    >>> months = pd.concat({"May": patients(0.1), "June": patients(0.3), "July": patients(0.1, 1)}, names=["month"])
    >>> bp.monitor(fit, None, months[["level"]], reference=patients(0.1), by="month").finding.values
    array(['stable', 'class prior', 'features'], dtype=object)
    """
    record, rule = record_of(fit), checked_rule(rule)
    for argument, column in {"by": by, "groups": groups, "weights": weights}.items():
        if pd.api.types.is_list_like(column):
            raise InputError(f"{argument} must name one column. Add the values to the table as a column first.")
    if class_prior is not None:
        class_prior = dict(zip(fit.labels, prior_vector(class_prior, fit.labels), strict=True))
    with noting() as notices:
        with _naming("the reference"):
            labelled = _labelled(fit, as_frame(reference), unlabelled or record.settings.unlabelled)
        if not len(frame := as_frame(data)):
            raise InputError("There are no new rows to monitor.")
        # The new rows go first, so that a fault of the rule is not blamed on the reference.
        new = WatchedRows.of(fit, rule, frame, class_prior, groups, weights)
        with _naming("the reference"):
            table = WatchedRows.of(fit, rule, labelled, class_prior, groups, weights)
        known = Reference(record, describe(rule), table)
        shares = known.sample.shares
        notify(*known.doubts())
        for what, rows in {"reference": table, "new rows": new}.items():
            if record.n_subjects is not None and rows.rows.design.groups is None:
                notify(SubjectsUnknown(what))
        periods, codes = ("all",), np.zeros(len(new.frame), np.int64)
        if by is not None:
            periods, codes = periods_of(column_or_index(new.frame, by, "by column"))
        steps = track(range(len(periods)), "Monitoring", show=record.options.progress)
        findings = [judge_period(known, new.take(np.flatnonzero(codes == at))) for at in steps]
        if small := tuple(period for period, own in zip(periods, findings, strict=True) if own.too_small):
            notify(SmallPeriods(small))
    found = MonitoringRecord(
        target=fit.target,
        labels=fit.labels,
        actions=new.decision.actions,
        features=tuple(record.layout.names[at] for at in known.columns),
        policy=known.policy,
        periods=periods,
        findings=findings,
        baseline=known.baseline[0],
        follows_prior=known.follows_prior,
        reference_rows=float(table.seen.sum()),
        reference_shares=shares,
        reference_action_share=table.by_action(table.sample.weight)[:-1],
        reference_risk=real_risk(table),
        counts_subjects=new.rows.design.groups is not None,
    )
    return Monitoring(found, notices=notices)


def _labelled(fit: Fit, frame: pd.DataFrame, unlabelled: str) -> pd.DataFrame:
    if not len(frame):
        raise InputError("There are no rows. It needs labelled rows that the fit has not seen.")
    truth = frame[find_column(frame.columns, fit.target, "target")]
    positions = rows_that_count(truth, None, None, None, unlabelled)[0]
    label_codes(truth.iloc[positions], fit.labels, f"The target {fit.target!r}")
    return frame.iloc[positions]


@contextmanager
def _naming(table: str) -> Iterator[None]:
    """Both tables have the same columns, so an error must say which it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {table}: {error}") from None
