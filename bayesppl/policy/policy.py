"""`Policy`: all that decides, in one object that is signed, shipped and watched."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..data import FEWEST_FEED_ROWS, as_coordinate, find_column, plain, positions_of, prior_vector
from ..decisions import Rule, checked_rule, describe, losses_for, taken_actions, what_if
from ..densities import class_prior_doubts, needs_rows
from ..errors import AbsentColumnError, InputError, UnsupportedError
from ..fitting import Fit, FitRecord, given_densities, record_of, scored
from ..notices import Notice, notify, noting
from ..prediction import scores_of
from ..results import Result
from ..storage import PathLike
from ..wording import percent, spelled, with_shares
from .decision import PolicyDecision
from .forgetting import ProbabilitiesMoved, on_training_rows, without_training_rows
from .reasons import adverse_reasons
from .referral import Referral, Referring
from .rule_text import rule_from_text, rule_text
from .saved_policy import PolicyParts, read_policy, write_policy

if TYPE_CHECKING:
    from ..evaluation.monitoring import Monitoring

#: The share of the training rows whose action may change, before a calibration no longer speaks for the policy.
#: Two rows always may.
_MOST_CHANGED = 0.005


class Policy(Result):
    """A fit, a class prior and a rule, bound into the one thing that is signed, shipped and watched.

    It holds no training row, column of cells, row hash or subject. A row that it should not decide is referred: one
    with nothing observed, with a `required` cell missing, or with a number far outside the training range. That is
    further out than the range is wide, or in a positive column below a third of its least value.

    Parameters
    ----------
    fit : Fit
    rule : a rule, or None for `MinError()`
        Calibrated for this fit, if it needs that.
    class_prior : mapping, optional
        `{label: share}` among the rows to be decided, if those are not the fit's own shares.
    required : list of str
        Features, covariates or columns of the loss that a row must have. A feature's unknown level counts as missing.
    refer : default "refer"
        What referring is called. If it is one of the loss's own actions, that gives its cost. Otherwise it has none,
        and losses are those of the other rows. An action that would break the rule's promise is refused.
    keep_rows : bool
        Let the policy hold training rows. `Parzen` and `KNN` need that, and `Auto` then gives the fit's probabilities
        exactly, and not just nearly.

    Attributes
    ----------
    id : str
        A short hash of all that decides. It stands on the report, the monitoring page and every output.
    rule, required, refer
        As given.
    notices : tuple
        What making the policy warned of.

    Raises
    ------
    InputError
        If the rule does not suit the fit or is not calibrated for it, `required` names another column, or the density
        cannot do without its rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fraud = np.arange(2000) % 2 == 1
    >>> fit = bp.fit(bp.Gaussian(), pd.DataFrame({"score": rng.normal(2 * fraud), "fraud": fraud}), "fraud")
    >>> rule = bp.MinRisk({"review": 5, "pass": {True: 1000, False: 0}})
    >>> policy = bp.Policy(fit, rule, class_prior={True: 0.004, False: 0.996})
    >>> policy.decide({"score": [0.5, 3, 300, None]}).reason.values
    array(['rule', 'rule', 'out_of_range', 'nothing_observed'], dtype=object)
    """

    id: str
    rule: Rule
    required: tuple[str, ...]
    refer: Any
    notices: tuple[Notice, ...]
    _parts: PolicyParts
    _fit: Fit
    _referring: Referring
    _covariates: tuple[str, ...]

    def __init__(
        self,
        fit: Fit,
        rule: Rule | None,
        *,
        class_prior: Any = None,
        required: Sequence[str] = (),
        refer: Any = "refer",
        keep_rows: bool = False,
    ) -> None:
        record, rule = record_of(fit), checked_rule(rule)
        losses_for(rule, fit.labels)
        if not isinstance(refer, str | int | np.integer) or refer == "":
            raise InputError(f'refer is {refer!r}; it must name an action, such as "refer".')
        required = Referral.of(record, rule, () if required is None else required).required
        with noting() as notices:
            if class_prior is not None:
                if record.reading.class_prior_by is not None:
                    raise InputError(
                        f"The fit has a class prior for each value of {record.reading.class_prior_by!r}, and "
                        "class_prior would replace them all. Leave it out, or fit without class_prior_by."
                    )
                prior = prior_vector(class_prior, fit.labels)
                record = replace(record, fixed_prior=prior, saved_fingerprint=record.fingerprint)
                notify(*class_prior_doubts(record.density))
            _require_calibrated(record, rule)
            _require_promise_despite(refer, rule, fit.labels, required)
            bare = without_training_rows(record, keep_rows=bool(keep_rows))
            _require_draws_and_typicality(record, bare, rule)
            if any(isinstance(notice, ProbabilitiesMoved) and not notice.columns for notice in notices):
                _require_same_promise(record, bare, rule)
        parts = PolicyParts(bare, rule_from_text(rule_text(rule)), required, plain(refer), bool(keep_rows))
        self._set(**vars(policy_of(parts.with_id())) | {"notices": tuple(notices)})

    def decide(self, rows: Any, *, check_feed: bool = True) -> PolicyDecision:
        """Choose an action for each row.

        Parameters
        ----------
        rows : pandas or Polars DataFrame, dict or array
            As for `Fit.predict`, with any columns that the loss reads.
        check_feed : bool
            Refuse 20 rows or more that look like a broken feed, as rules do. False decides or refers them one by one.

        Returns
        -------
        Decision
            A referred row's `reason` is "required", "nothing_observed" or "out_of_range", or "impossible" if every
            label rules it out. The decision's `policy` is the id, which its table has as a column.

        Raises
        ------
        InputError
            If a column is absent, a cell is invalid, or the feed is broken.
        """
        prediction = self._fit.predict(self._scorable(rows), check_feed=False)
        if check_feed and len(prediction) >= FEWEST_FEED_ROWS and (feed := scores_of(prediction).feed()) is not None:
            feed.require_sound(may_leave_out=False)
        return PolicyDecision(self._referring.decide(prediction), self.id)

    def reasons(
        self, rows: Any, against: Any, *, named: Mapping[str, Sequence[str]] | None = None, most: int = 4
    ) -> pd.DataFrame:
        """What counts against each row, strongest first, in the form that a declined customer is owed.

        A reason's weight is the log odds of the label `against` given the row, less those without the reason's columns.
        Only those that raise the odds are given. An amount in the loss may also sway an action, but is no evidence.

        Parameters
        ----------
        rows : DataFrame
            As for `decide`.
        against : label
            The one that counts against a row, such as a default.
        named : mapping, optional
            `{reason: [columns]}`. Related columns are weighed together, under that name. Any other goes by its own.
        most : int
            How many reasons to give.

        Returns
        -------
        DataFrame
            Under the input's index: `action`, `reason`, then `reason_1`, `weight_1` and so on, and `policy`. They are
            missing where a row has fewer, and for a row that the policy referred without judging it.

        Raises
        ------
        InputError
            If `against` is no label, or `named` has a column that is no feature, or has one twice.
        UnsupportedError
            If the fit declares only P(label | x), and so cannot integrate a feature out.
        """
        decision = self.decide(rows)
        table = decision.to_pandas(spread=False)
        reasons = adverse_reasons(decision, against, named, most)
        return table[["action", "reason"]].assign(
            **{name: own.array for name, own in reasons.items()}, policy=table["policy"].array
        )

    def report(self, rows: Any, path: PathLike, **options: Any) -> Path:
        """Judge the policy on labelled rows, with its class prior and its referrals, and write the page to be signed.

        Parameters
        ----------
        rows : DataFrame
            Rows that neither the fit nor the rule has seen. A policy holds no hashes, so it cannot check that.
        path : str or Path
        **options
            As for `bp.report`, except `folds` and `per`.

        Returns
        -------
        Path

        Raises
        ------
        InputError
            As for `bp.report`.
        """
        from .. import report  # A service that only decides is spared the plotting library.

        _refuse(options, "folds", "per", "class_prior")
        rows, own = self._scorable(rows), self._referring
        with noting(hold=Notice):  # The report gives these.
            table = self._parts.record.table(rows)
            refers = own.referral.reasons(self._parts.record.encode(table.frame), table).any()
        return report(
            self._fit, Referring(own.rule, own.referral, own.action, sets_aside=bool(refers)), rows, path, **options
        )

    def monitor(self, rows: Any, *, reference: Any, **options: Any) -> "Monitoring":
        """Say for each period whether the policy still holds, with its class prior and its referrals.

        Parameters
        ----------
        rows : DataFrame
            The new rows, with or without labels.
        reference : DataFrame
            Labelled rows that the fit has not seen, such as those that the report judged. The policy lacks them.
        **options
            As for `bp.monitor`, such as `by` and `tolerance`, except `class_prior` and `per`.

        Returns
        -------
        Monitoring

        Raises
        ------
        InputError
            As for `bp.monitor`.
        """
        from .. import monitor

        _refuse(options, "per", "class_prior")
        return monitor(self._fit, self._referring, self._scorable(rows), reference=self._scorable(reference), **options)

    def save(self, path: PathLike) -> None:
        """Write one file, which `load_policy` and the command line open.

        Parameters
        ----------
        path : str or Path
            An interrupted save leaves an older file there whole.

        Raises
        ------
        InputError
            If the path cannot be written.
        UnsupportedError
            If the fit cannot be saved, as that of a classifier cannot.
        """
        write_policy(self._parts, path)

    def _scorable(self, rows: Any) -> Any:
        """A density refuses a row that lacks a covariate, unless nothing in it depends on that."""
        if not isinstance(rows, pd.DataFrame) and sparse.issparse(rows):
            raise InputError("A policy takes no sparse matrix. Make a block of its rows dense: rows.toarray().")
        if not self._covariates:
            return rows
        frame = self._parts.record.table(rows).frame
        lacking = frame[[find_column(frame.columns, name) for name in self._covariates]].isna().any(axis=1).to_numpy()
        if not lacking.any():
            return rows
        features = [find_column(frame.columns, name) for name in self._fit.features]
        return frame.assign(**{name: frame[name].mask(lacking) for name in features})

    def _display(self) -> tuple[str, list[str], pd.DataFrame]:
        record, own = self._parts.record, describe(self._referring)
        learned = f", fitted to {record.n_rows:,} rows" if record.n_rows else ""
        held = "It may hold training rows." if self._parts.keeps_rows else "It holds no training row."
        labels = pd.Index(as_coordinate(record.layout.labels), name=record.layout.target)
        table = pd.DataFrame({"class prior": record.shares.mean}, labels)
        density = repr(record.density).partition("(")[0]
        return f"Policy {self.id}", [f"{density}{learned}. {held}", own.sentence, *own.findings], table


def load_policy(path: PathLike, density: Any = None) -> Policy:
    """Open a policy written by `Policy.save`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or Path
    density : a function under `@density`, optional
        As for `load`. A file holds no code, so a declared density is passed again, and one that was edited is refused.

    Returns
    -------
    Policy
        With the id, the probabilities and the actions that it had.

    Raises
    ------
    InputError
        If the file is missing, damaged, edited or from a later release, or a declared density is absent or edited.
    """
    return policy_of(read_policy(path, given_densities(density)))


def policy_of(parts: PolicyParts) -> Policy:
    """From parts that have been checked already."""
    policy, record = object.__new__(Policy), parts.record
    vars(policy).update(
        id=record.policy_id,
        rule=parts.rule,
        required=parts.required,
        refer=parts.refer,
        notices=(),
        _parts=parts,
        _fit=Fit(record),
        _referring=Referring(parts.rule, Referral(record, parts.required), parts.refer),
        _covariates=tuple(name for name in record.layout.named("covariate") if name in parts.required),
    )
    return policy


def _refuse(options: Mapping[str, Any], *names: str) -> None:
    why = {
        "folds": "holds no rows to fit again",
        "per": "decides single rows",
        "class_prior": "has its own class prior",
    }
    for name in (name for name in names if options.get(name) is not None):
        raise InputError(f"A policy {why[name]}, so it takes no {name}. Leave that out, or pass a fit and a rule.")


def _require_calibrated(record: FitRecord, rule: Rule) -> None:
    own = describe(rule)
    if own.needs is None:
        return
    if own.calibration is None:
        raise InputError(
            f"The {own.title} rule is not calibrated yet. Use rule = rule.calibrate(prediction, truth) on held-out "
            "rows, or rule = rule.calibrate_from_model(fit)."
        )
    if own.calibration.fingerprint != record.fingerprint:
        raise InputError(
            "The rule was calibrated for another fit, or on rows that were joined or lacked features, so its promise "
            "does not hold for this policy. Calibrate it on this fit's predictions of single, whole rows."
        )
    prior = own.calibration.figures.get("class_prior") if own.share_limits or own.budgets else None
    if prior is not None and record.reading.class_prior_by is None and not np.allclose(prior, record.shares.mean):
        then, now = (with_shares(record.layout.labels, shares) for shares in (prior, record.shares.mean))
        raise InputError(
            f"The capacity was calibrated under the class prior {then}, but the policy has {now}, so it would miss "
            f"its mark. Give both the same {spelled('class_prior=', '--class-prior')}."
        )


def _require_promise_despite(refer: Any, rule: Rule, labels: tuple[Any, ...], required: tuple[str, ...]) -> None:
    """Calibration saw no referral, so one that takes an action of the rule comes on top of what that allowed for."""
    own = describe(rule)

    def is_among(actions: Iterable[Any]) -> bool:
        return bool(positions_of([refer], list(actions))[0] >= 0)

    only_helps = len(own.miss_limits) == 1 and is_among(own.miss_limits)
    breaks_promise = own.check_promise is not None and is_among(losses_for(rule, labels).actions) and not only_helps
    # Without required columns, too few rows are referred to strain a capacity.
    if breaks_promise or (required and is_among([*own.share_limits, *(budget.action for budget in own.budgets)])):
        raise InputError(
            f"Referred rows would get {refer!r} as well, which the rule's calibration does not allow for, so its "
            f"promise would not hold. Give them an action of their own, or leave out {spelled('refer=', '--refer')}."
        )


def _require_draws_and_typicality(record: FitRecord, bare: FitRecord, rule: Rule) -> None:
    """What a rule cannot get from the fit should show now, and not on the first row in service."""
    own, nothing = describe(rule), np.full((1, len(record.layout.columns)), np.nan)
    if own.uses_stability and not record.posterior.n_draws:
        raise InputError(
            "The rule needs the stability of an action, but the fit has no draws. Leave out min_stability."
        )
    if not own.uses_typicality:
        return
    values = nothing if record.rows is None else record.rows.without_context().values[:1]
    with noting(hold=Notice):
        try:
            _ = scored(bare, values, pd.RangeIndex(1)).typicality
        except UnsupportedError as error:
            _ = scored(record, values, pd.RangeIndex(1)).typicality  # It raises, if the fit cannot tell either.
            raise needs_rows("min_typicality simulates rows from the training covariates", "Leave that out") from error


def _require_same_promise(record: FitRecord, bare: FitRecord, rule: Rule) -> None:
    """A threshold may lie on a heap of equal scores, which the least change moves to its other side."""
    if describe(rule).needs is None:
        return
    # A loss may read a column that the fit does not keep.
    with suppress(AbsentColumnError), noting(hold=Notice):
        before, after = on_training_rows(record, bare)
        frame = record.layout.decode(scores_of(before).source.values)  # type: ignore[union-attr]
        if frame[[name for name in losses_for(rule, before.labels).columns if name in frame]].isna().any(axis=None):
            return
        old, new = (taken_actions(what_if(rule).decide(one, frame)).codes for one in (before, after))
        if (changed := float(np.mean(old != new))) > max(_MOST_CHANGED, 2 / len(old)):
            raise needs_rows(
                f"without them {percent(changed)} of the training rows get another action, so the rule's calibration "
                "would not hold",
                "Use a family such as bp.NaiveBayes",
            )
