"""`monitor`: read the two tables as the policy sees them, and judge each period."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from ...data import RowOptions, UserTable, prior_vector
from ...decisions import Rule, checked_rule, describe, losses_for
from ...errors import InputError, UnsupportedError, is_number
from ...fitting import Fit, FitRecord, record_of
from ...notices import ApproximationWarning, CalibrationWarning, Notice, notify, noting
from ...prediction import scores_of
from ...progress import track
from ...wording import counted, listed, spelled
from .findings import FEWEST_ROWS, judge_period
from .outcomes import real_risk
from .periods import periods_of
from .pricing import Pricing
from .reference import Reference
from .result import Monitoring, MonitoringRecord
from .rows import WatchedRows, allowing_for_time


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
            f"The rows have groups, but the subjects of the {self.table} are unknown, so each row counts as "
            f"independent and sound periods may be flagged. Name their column with {spelled('groups=', '--groups')}"
            f"{spelled(', or give the values of both tables as groups=(of data, of reference)', '')}."
        )


def monitor(
    fit: Fit,
    rule: Rule | None,
    data: Any,
    *,
    reference: Any,
    by: Any = None,
    per: Any = None,
    class_prior: Any = None,
    tolerance: float = 0.05,
    **row_options: Unpack[RowOptions],
) -> Monitoring:
    """Compare new rows with reference rows, and say for each period whether the policy still holds.

    It tells a change in how common the labels are, which a new class prior corrects, from a change that breaks the
    model. The rows are judged against the reference and not against the model, so an imperfect density raises no alarm.
    Where nothing has changed, at most 5% of periods have a finding, and at most 10% of years of twelve periods have one
    that needs attention.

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
    by : str or array, optional
        A column of `data` that holds periods, or dates to be cut into months. By default all rows are one period.
    per : str, optional
        The column of both tables that names the subjects, if the policy decides about each from all of its rows. A
        subject's last row gives its period, and its features for the tests of drift.
    class_prior : mapping, optional
        The class prior that the policy decides under, if it is not the fit's own.
    tolerance : float
        A change needs attention only if it may cost more than this share of the reference's loss. So does one that
        sets aside a further such share of the rows at no stated cost, or that raises one label's loss by as much under
        a rule that guards each label. A broken promise or capacity always does.
    **row_options
        `groups`, `weights`, `time` and `unlabelled`, as for `fit`. By default the fit's own are followed,
        and False turns a column off. A column's name holds for both tables. Values are those of `data`, and a pair
        gives those of `data` and of `reference`. "drop" leaves out the reference rows that have no label.

    Returns
    -------
    Monitoring

    Raises
    ------
    InputError
        If a column is absent, a cell or a date is invalid, the reference has too few rows of a label, or the rule
        cannot decide the rows.
    UnsupportedError
        If the fit allows for wrong labels, unless `mislabelled=False` says that these were verified.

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
    if not is_number(tolerance) or not 0 <= tolerance < np.inf:
        raise InputError(f"tolerance is {tolerance!r}; it must be a share of the reference's loss, such as 0.05.")
    if class_prior is not None:
        class_prior = dict(zip(fit.labels, prior_vector(class_prior, fit.labels), strict=True))
    _require_true_labels(record, row_options)
    with noting() as notices:
        if not len((given := UserTable.of(data, record.reading)).index):
            raise InputError("There are no new rows to monitor.")
        of_new, of_reference = _for_each_table(row_options, given, UserTable.of(reference), fit.target)
        # The new rows go first, so that a fault of the rule is not blamed on the reference.
        losses_for(rule, fit.labels)
        new, positions = WatchedRows.of_new(fit, rule, given.told(of_new), class_prior, per)
        with _naming("the reference"):
            table = WatchedRows.of_reference(fit, rule, reference, class_prior, per, of_reference)
        _require_one_population(record, new, table)
        table, new = allowing_for_time(table, new, joined=per is not None)
        known = Reference(record, describe(rule), table)
        shares = known.sample.shares
        notify(*known.doubts())
        unknown = [what for what, own in (("reference", table), ("new rows", new)) if own.rows.design.groups is None]
        if record.n_subjects is not None or len(unknown) == 1:
            notify(*map(SubjectsUnknown, unknown))
        if not unknown or (record.n_subjects is None and len(unknown) == 2):
            lost = record.reading.lost_in(new.rows.design, of_new, record.shares_time)
            notify(*lost or record.reading.lost_in(table.rows.design, of_reference, record.shares_time))
        periods, codes = ("all",), np.zeros(len(new.frame), np.int64)
        if by is not None:
            periods, codes = periods_of(given.cells(by, "by").iloc[positions])
        steps = track(range(len(periods)), "Monitoring", show=record.options.progress)
        pricing = Pricing(known, tolerance)
        findings = [judge_period(pricing, new.take(np.flatnonzero(codes == at))) for at in steps]
        if small := tuple(period for period, own in zip(periods, findings, strict=True) if own.too_small):
            notify(SmallPeriods(small))
    found = MonitoringRecord(
        target=fit.target,
        labels=fit.labels,
        actions=new.decision.actions,
        features=tuple(table.columns[at].name for at in known.thinned.columns),
        policy=known.policy,
        policy_id=record.policy_id,
        periods=periods,
        findings=findings,
        baseline=known.baseline[0],
        follows_prior=known.follows_prior,
        reference_rows=float(table.seen.sum()),
        reference_shares=shares,
        reference_action_share=table.by_action(table.sample.weight)[:-1],
        reference_risk=real_risk(table),
        tolerance=tolerance,
        allowed_cost=pricing.allowed,
        counts_subjects=new.rows.design.groups is not None,
    )
    return Monitoring(found, notices=notices)


def _require_true_labels(record: FitRecord, options: RowOptions) -> None:
    """Each label's reference rows stand for its density, which wrong labels would blend with the others'."""
    stated = options.get("mislabelled")
    if stated is not False and (stated is not None or record.mislabelling is not None):
        raise UnsupportedError(
            "Labels that may be wrong would give monitoring a wrong prevalence and a wrong loss. Verify the labels of "
            "the reference, and of any new rows that have one, and pass "
            f"{spelled('mislabelled=False', '--mislabelled none')}."
        )


def _require_one_population(record: FitRecord, *tables: WatchedRows) -> None:
    """A period is explained by one class prior, so a new mix of populations would pass for a change within them."""
    each = [scores_of(table.decision.prediction).shares.populations for table in tables]
    if len({code for codes in each if codes is not None for code in np.unique(codes)}) > 1:
        raise InputError(
            f"The fit has a class prior for each value of {record.reading.class_prior_by!r}, and these tables hold "
            "several. Monitor each value apart, with the reference rows of that value."
        )


def _for_each_table(options: RowOptions, new: UserTable, reference: UserTable, target: str) -> tuple[Any, Any]:
    """The options for the new rows, and those for the reference."""
    of_new, of_reference = dict(options), dict(options)
    for name, values in cast(dict[str, Any], options).items():
        if isinstance(values, tuple) and len(values) == 2:
            of_new[name], of_reference[name] = values
        elif isinstance(values, pd.Series) and _reaches_both(values.index, new, reference):
            continue
        elif np.ndim(values) > 0:
            column = getattr(new.told(cast(RowOptions, {name: values})).reading_in_force(target), name)
            of_reference[name] = column if column in reference.frame else None
    return of_new, of_reference


def _reaches_both(index: pd.Index, new: UserTable, reference: UserTable) -> bool:
    """As a column does of the table that both were cut from."""
    return not reference.index.isin(new.index).any() and bool(reference.index.isin(index).all())


@contextmanager
def _naming(table: str) -> Iterator[None]:
    """Both tables have the same columns, so an error must say which it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {table}: {error}") from None
