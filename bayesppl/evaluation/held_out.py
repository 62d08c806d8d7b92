"""Judging a rule on rows that were held out from its fit."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from ..data import RowOptions, UnlabelledRows, prior_vector, scale_of
from ..decisions import (
    Rule,
    Selection,
    checked_rule,
    describe,
    letting_in,
    losses_for,
    selection_in,
    tell_of_unlabelled,
)
from ..errors import InputError, require_share
from ..notices import notify, noting
from ..prediction import LabelledSample, Prediction, as_it_came, scores_of
from .evaluation import Evaluation, reweighted
from .outcome import Outcome
from .selected import with_selection


def evaluate(
    prediction: Prediction,
    truth: Any,
    rule: Rule | None = None,
    *,
    data: Any = None,
    class_prior: Any = None,
    against: Any = None,
    label_chance: Any = None,
    prob: float = 0.9,
    **row_options: Unpack[RowOptions],
) -> Evaluation:
    """Judge a rule on rows whose labels are known, and that neither the fit nor the rule has seen.

    Unlabelled rows are left out only if they are like the others. If having a label depends on the features or on
    `against`, every row counts, and the figures become the ranges that the labels allow.

    Parameters
    ----------
    prediction : Prediction
    truth : str, Series or array
        The true labels: a column's name, or matched by index if a Series, else by position.
    rule : a rule, default `MinError()`
    data : DataFrame, optional
        More columns of the same rows. It is needed only for a column that the scored table lacks.
    class_prior : mapping, optional
        The population's label shares, to which rates are reweighted; by default those that the prediction fixed. It
        changes no probability or action. For that, pass it to `Fit.predict` instead.
    against : str or array, optional
        The action that the current policy took for each row, which gives the result's `difference`.
    label_chance : str or array, optional
        Each row's known chance of being labelled. Labelled rows then weigh one over it, and unlabelled rows are let in.
    prob : float
        The probability that each interval holds.
    **row_options
        `groups`, `weights`, `time`, `unlabelled` and `mislabelled`, as for `fit`. By default the fit's own are
        followed, and False turns one off. With groups, each subject counts once. The intervals allow for a subject's
        rows being alike, and for copies of a row.

    Returns
    -------
    Evaluation

    Raises
    ------
    InputError
        If `truth` does not match the rows or the labels, a group or a weight is invalid, or the rule cannot decide
        these rows. If `label_chance` contradicts the labels, or `class_prior` is given although labels are unseen.

    Examples
    --------
    >>> prediction = bp.Prediction.from_proba(pd.DataFrame({"a": [0.9, 0.6, 0.2, 0.3], "b": [0.1, 0.4, 0.8, 0.7]}))
    >>> bp.evaluate(prediction, ["a", "b", "b", "b"]).error.value
    0.25
    """
    scores, rule = scores_of(prediction), checked_rule(rule)
    require_share("prob", prob)
    if not len(prediction):
        raise InputError("The prediction has no rows to evaluate.")
    if truth is None:
        raise InputError("truth is None; it must hold the rows' true labels.")
    row_options = letting_in(row_options, label_chance)
    table = scores.table.told(row_options, data)
    with noting() as of_rows:
        with noting(hold=UnlabelledRows) as left_out:
            sample = scores.with_units(scores.sample(truth, row_options, data))
        acted, amounts = scores_of(prediction.corrected), describe(rule).columns
        selection = selection_in(acted, table, sample.positions, amounts, against, label_chance)
        tell_of_unlabelled(left_out, selection)
    shares = None if class_prior is None else prior_vector(class_prior, prediction.labels)
    if shares is not None and selection is not None and selection.notices:
        raise InputError(
            f"{selection.notices[0].finding} So the rates cannot be reweighted to class_prior. Leave that out. "
            f"{selection.notices[0].remedy}"
        )
    scale = scale_of(table.cells(truth, "truth")) or scores.table.reading.scale
    with noting() as notices:
        labelled, unlabelled = judged(prediction, sample, rule, data, shares, selection)
    return with_selection(
        replace(labelled, scale=scale),
        selection,
        unlabelled,
        prob,
        current_actions=None if against is None else table.cells(against, "against"),
        mislabelling=scores.mislabelling(row_options),
        notices=dict.fromkeys([*of_rows, *prediction.corrected.notices, *notices]),
    )


def judged(
    prediction: Prediction,
    sample: LabelledSample,
    rule: Rule,
    data: Any = None,
    shares: np.ndarray | None = None,
    selection: Selection | None = None,
) -> tuple[Outcome, list[Outcome]]:
    """What became of the labelled rows, and of any unlabelled ones that count. `shares` are to reweight them to."""
    scores, insist = scores_of(prediction), shares is not None
    if shares is None and scores.shares.fixed:
        shares = scores.shares.mean
    if (losses := losses_for(rule, scores.labels)).columns:
        # The rows that do not count may lack their amounts, so others stand in for them.
        counting = sample.positions if selection is None else selection.positions
        stand_ins = np.full(len(prediction), counting[0])
        stand_ins[counting] = counting
        data = losses.cells(scores.table.told({}, data)).iloc[stand_ins].set_axis(scores.index)
    decision = rule.decide(as_it_came(prediction), data)
    notify(*scores.known_subjects(sample))
    labelled = reweighted(Outcome.of(rule, decision, sample), shares, insist=insist)
    if selection is None or selection.labelled.all():
        return labelled, []
    return labelled, [Outcome.of(rule, decision, selection.unlabelled)]
