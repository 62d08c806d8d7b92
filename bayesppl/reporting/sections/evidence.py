"""Which features drive the decisions, and the cases that came closest to another action."""

from contextlib import suppress

import numpy as np
import pandas as pd

from ... import plot
from ...data import are_gaps
from ...decisions import distance_to_another_action, what_if
from ...errors import InputError, UnsupportedError
from ...fitting import record_of, weights_of_evidence
from ...prediction import scores_of
from ...wording import cut_short, joined, name, percent
from ..blocks import Cell, Concern, Paragraph, Picture, Section, Table
from ..charts import bar_chart, svg_of
from ..context import ENOUGH_ROWS, PROB, FoldRows, ReportContext

#: What fits on the page: features in the bar chart, and labels in the picture of densities.
_MOST_BARS = 12
_MOST_CURVES = 12
#: In nats. One row that a feature settles outright would otherwise swamp the mean.
_CAP = 10.0
#: Rows × labels × features.
_MOST_WEIGHTS = 5_000_000
#: The cases that are listed, the reasons for each, and the stability below which a row is counted as unsteady.
_CASES = 8
_REASONS = 3
_STABLE = 0.9
#: Most sound tables have a few rows far from the training data. Over this share, they are a concern.
_MANY_FAR = 0.1
#: Rows × draws × labels × features that are scored for stability.
_MOST_DRAWN = 200_000_000


def influence(context: ReportContext) -> Section:
    section, fit = Section("Each feature's influence"), context.fit
    context = context.single_rows
    if not context.record.posterior.has_density:
        return section
    most = min(context.affordable_rows, _MOST_WEIGHTS / len(fit.labels)) / len(fit.features)
    sample = context.sample(np.clip(most, 30, 1000))
    weights = pd.concat([weights_of(part) for part in context.parts(sample)])
    weights = weights[context.outcome.possible[weights.index]]
    count = context.outcome.count[weights.index]
    strength = weights.abs().clip(upper=_CAP).mul(count, axis=0).sum(min_count=1) / (count.sum() or np.nan)
    strength = strength.dropna().sort_values(ascending=False, kind="stable")
    if strength.empty:
        return section
    shown = strength.head(_MOST_BARS)
    note = (
        f"{cut_short(len(shown), len(strength), 'features', 'strongest')}{context.sample_note(context.rows_in(sample))}"
        "The weight is how far the log odds of a row's most probable label move when the feature is integrated out, "
        f"counted up to {_CAP:g}. Features that say the same thing can each weigh little."
    )
    if context.record.gaps is not None:
        note += " Where gaps are evidence, a missing cell has a weight too."
    if needed := [name(feature) for feature in fit.features if feature not in strength]:
        note += f" The density cannot integrate out {joined(needed)}, so that has no weight here."
    chart = bar_chart(list(shown.index), shown.to_numpy(), "mean size of the weight, in nats")
    section.blocks.append(Picture("Weight of evidence", chart, note))
    if len(fit.labels) > _MOST_CURVES or not context.acts:
        return section
    with suppress(UnsupportedError, InputError):  # The density may be undefined along a line that no real row is on.
        section.blocks.append(_strongest(context, shown.index[0]))
    return section


def _strongest(context: ReportContext, feature: str) -> Picture:
    # Under cross-validation, only the folds' rules are calibrated.
    own = context.folds[0] if context.policy.needs else context
    data = context.frame.iloc[context.sample(5000)]
    # Drawn at once, so that it can be left out if that fails.
    chart = svg_of(lambda ax: plot.class_densities(own.fit, feature, rule=own.rule, data=data, ax=ax))
    note = "In italics, the action for a row of which nothing else is known."
    note += "" if own.fit is context.fit else " This is the first fold's fit."
    return Picture(f"{name(feature)} under each label", lambda: chart, note)


def weights_of(part: FoldRows) -> pd.DataFrame:
    """Each feature's weight of evidence for the row's most probable label, under the row's position."""
    record, prediction, proba = record_of(part.fit), part.prediction, part.prediction.proba.values
    weights = weights_of_evidence(record, part.values, scores_of(prediction).model_log_density, record.shares.mean)
    top = weights[np.arange(len(weights)), :, proba.argmax(axis=1)]
    # A missing cell weighs 0 even in a column that otherwise cannot be weighed, which must not pass for no influence.
    top[:, np.isnan(top[~np.isnan(proba[:, 0])]).any(axis=0)] = np.nan
    return pd.DataFrame(top, part.positions, list(part.fit.features))


def least_certain(context: ReportContext) -> Section:
    section, outcome = Section("The least certain cases"), context.outcome
    distance = _distances(context)
    closest = context.first_distinct(np.argsort(distance, kind="stable")[: outcome.possible.sum()], _CASES)
    if not len(closest):
        return section
    drawn = all(record_of(fold.fit).posterior.n_draws > 1 for fold in context.folds)
    if drawn:
        _stability(context, section)
    rows = {position: row for part in context.parts(closest) for position, row in _cases(context, part, drawn)}
    header, note = (
        [context.row_heading, context.label_heading, "Action", "Most probable", *(["Stability"] if drawn else [])],
        "",
    )
    wordy: tuple[int, ...] = (1, 2, 3)
    if _has_reasons(context):
        wordy = (*wordy, len(header))
        header.append("Strongest reasons")
        note = "Reasons are weights of evidence in nats: + speaks for the most probable label, and − against it."
    caption = f"The {context.unit}s closest to another action"
    section.blocks.append(Table(caption, header, [rows[at] for at in closest], note, wordy=wordy))
    return section


def _has_reasons(context: ReportContext) -> bool:
    return context.record.posterior.has_density and context.per is None


def _distances(context: ReportContext) -> np.ndarray:
    """How far each row is from another action; NaN, which sorts last, for a row with no probabilities."""
    outcome, distance = context.placed, np.empty(len(context))
    for fold in context.folds:
        own = outcome.take(fold.test)
        distance[fold.test] = distance_to_another_action(
            fold.rule, own.proba, own.log_density, own.table, context.cells_of(own)
        )
    return np.where(outcome.possible, distance, np.nan)


def _stability(context: ReportContext, section: Section) -> None:
    fit, n_draws = context.fit, context.n_draws
    most = min(
        context.affordable_rows / 4,
        _MOST_DRAWN / (n_draws * len(fit.labels) * max(len(fit.features), len(fit.labels), 20)),
    )
    parts = context.parts(context.sample(np.clip(most, 20, 1000)))
    decisions = [what_if(part.rule).decide(part.prediction, part.frame) for part in parts]
    stability, regret = np.hstack([[decision.stability, decision.regret] for decision in decisions])
    positions = np.concatenate([part.positions for part in parts])
    among, count, known = context.among(positions), context.outcome.count[positions], ~np.isnan(regret)
    saving = float(count[known] @ regret[known] / (count[known].sum() or np.nan))
    unsteady = float(np.average(stability < _STABLE, weights=count))
    saved = (
        f"{percent(saving)} in error rate"
        if context.counts_errors
        else f"{context.presentation.money(saving)} per {context.unit}"
    )
    text = f"Stability is the share of {n_draws:,} posterior draws that agree with an action."
    if context.rows_in(positions) < ENOUGH_ROWS:  # A share of so few would say nothing.
        section.blocks.append(Paragraph(text))
        return
    text += f" Of {among}, {percent(unsteady)} have a stability below {_STABLE:.0%}."
    text += f" By the model's own account, endless training rows would save {saved}." if known.any() else ""
    section.blocks.append(Paragraph(text))
    if far := sum(notice.count for part in parts for notice in scores_of(part.prediction).far_rows):
        share = far / len(positions)
        text = (
            f"{percent(share)} of {among} lie far from the training data, so their intervals and stability are rough."
        )
        section.blocks.append(Paragraph(text))
        if share > _MANY_FAR:
            section.concerns.append(Concern("caution", "far rows", text, if_harmful=not context.policy.uses_stability))


def _cases(context: ReportContext, part: FoldRows, drawn: bool) -> list[tuple[int, list[str | Cell]]]:
    prediction, proba = part.prediction, part.prediction.proba.values
    weights = weights_of(part) if _has_reasons(context) else None
    cases: list[tuple[int, list[str | Cell]]] = []
    if drawn:
        bounds = prediction.interval(PROB).values
        stability = what_if(part.rule).decide(prediction, part.frame).stability.values
    for at, position in enumerate(part.positions):
        top = int(proba[at].argmax())
        interval = " to ".join(percent(bound) for bound in bounds[at, top]) if drawn else ""
        reasons = [] if weights is None else [_reasons(context, position, weights.loc[position].dropna())]
        likeliest = Cell(f"{name(prediction.labels[top])}: {percent(proba[at, top])}", interval)
        steadiness = [f"{stability[at]:.0%}"] if drawn else []
        cases.append((position, [*context.described(position), likeliest, *steadiness, *reasons]))
    return cases


def _reasons(context: ReportContext, position: int, weights: pd.Series) -> str:
    return "\n".join(
        f"{_reason(context, position, feature)} " + f"({weights[feature]:+.2f})".replace("-", "−")
        for feature in weights[weights.abs() >= 0.005].abs().nlargest(_REASONS).index
    )


def _reason(context: ReportContext, position: int, feature: str) -> str:
    if are_gaps(context.rows.values[position, context.rows.layout.names.index(feature)]):
        return f"{name(feature)} is missing"
    cell = context.cell(position, feature)
    return f"{name(feature)} = {f'{cell:.6g}' if isinstance(cell, float | np.floating) else name(cell)}"
