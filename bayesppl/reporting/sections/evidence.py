"""Which features drive the decisions, and the cases that came closest to another action."""

from contextlib import suppress

import numpy as np
import pandas as pd

from ... import plot
from ...decisions import Minimax, MinRisk, NeymanPearson, _score, conditional_risk, rows_of
from ...errors import InputError, UnsupportedError
from ...fitting import weights_of_evidence
from ...numerics import posterior_proba
from ...prediction import _FEW_DRAWS
from ...wording import amount, counted, cut_short, joined, name, percent
from ..blocks import Cell, Concern, Paragraph, Picture, Section, Table
from ..charts import bar_chart, svg_of
from ..context import PROB, FoldRows, ReportContext

_MOST_BARS = 12
_MOST_CURVES = 12
#: In nats. One row that a feature settles outright would otherwise swamp the mean.
_CAP = 10.0
#: Rows × labels × features.
_MOST_WEIGHTS = 5_000_000
_CASES = 8
_REASONS = 3
_STABLE = 0.9
#: Rows × draws × labels × features that are scored for stability.
_MOST_DRAWN = 200_000_000


def influence(context: ReportContext) -> Section:
    section, fit = Section("Each feature's influence"), context.fit
    most = min(context.affordable_rows, _MOST_WEIGHTS / len(fit.labels)) / len(fit.features)
    sample = context.sample(np.clip(most, 30, 1000))
    weights = pd.concat([weights_of(part) for part in context.parts(sample)])
    weights = weights[context.outcome.possible[weights.index]]
    strength = weights.abs().clip(upper=_CAP).mean().dropna().sort_values(ascending=False, kind="stable")
    if strength.empty:
        return section
    shown = strength.head(_MOST_BARS)
    note = (
        f"{cut_short(len(shown), len(strength), 'features', 'strongest')}{context.sample_note(len(sample))}"
        "The weight is how far the log odds of a row's most probable label move when the feature is integrated out, "
        f"counted up to {_CAP:g}. Features that say the same thing can each weigh little."
    )
    if needed := [name(feature) for feature in fit.features if feature not in strength]:
        note += f" The density cannot integrate out {joined(needed)}, so that has no weight here."
    chart = bar_chart(list(shown.index), shown.to_numpy(), "mean size of the weight, in nats")
    section.blocks.append(Picture("Weight of evidence", chart, note))
    if len(fit.labels) > _MOST_CURVES:
        return section
    with suppress(UnsupportedError, InputError):  # The density may be undefined along a line that no real row is on.
        section.blocks.append(_strongest(context, shown.index[0]))
    return section


def _strongest(context: ReportContext, feature: str) -> Picture:
    # Under cross-validation, only the folds' rules are calibrated.
    own = context.folds[0] if context.rule._needs_calibration else context
    data = context.frame.iloc[context.sample(5000)]
    chart = svg_of(lambda ax: plot.class_densities(own.fit, feature, rule=own.rule, data=data, ax=ax))
    note = "In italics, the action for a row of which nothing else is known."
    note += " This is the first fold's fit." * (own.fit is not context.fit)
    return Picture(f"{name(feature)} under each label", chart, note)


def weights_of(part: FoldRows) -> pd.DataFrame:
    """Each feature's weight of evidence for the row's most probable label, under the row's position."""
    record, prediction = part.fit._record, part.prediction
    weights = weights_of_evidence(record, part.values, prediction._log_density, record.shares.mean)
    top = weights[np.arange(len(weights)), :, prediction._proba.argmax(axis=1)]
    # A missing cell weighs 0 even in a column that otherwise cannot be weighed, which must not pass for no influence.
    top[:, np.isnan(top[~np.isnan(prediction._proba[:, 0])]).any(axis=0)] = np.nan
    return pd.DataFrame(top, part.positions, list(part.fit.features))


def least_certain(context: ReportContext) -> Section:
    section, outcome = Section("The least certain cases"), context.outcome
    distance = _distance_to_another_action(context)
    closest = np.argsort(distance, kind="stable")[: min(_CASES, int(outcome.possible.sum()))]
    if not len(closest):
        return section
    drawn = all(fold.fit._record.posterior.n_draws > 1 for fold in context.folds)
    if drawn:
        _stability(context, section)
    rows = {position: row for part in context.parts(closest) for position, row in _cases(context, part, drawn)}
    header = ["Row", "True label", "Action", "Most probable", *["Stability"] * drawn, "Strongest reasons"]
    note = "Reasons are weights of evidence in nats: + speaks for the most probable label, and − against it."
    caption = "The rows closest to another action"
    section.blocks.append(Table(caption, header, [rows[at] for at in closest], note, wordy=(1, 2, 3, len(header) - 1)))
    return section


def _distance_to_another_action(context: ReportContext) -> np.ndarray:
    """In each rule's own terms; NaN, which sorts last, for a row with no probabilities."""
    outcome, distance = context.outcome, np.empty(len(context))
    for fold in context.folds:
        rule, log_density, proba = fold.rule._inner, outcome.log_density[fold.test], outcome.proba[fold.test]
        with np.errstate(invalid="ignore", divide="ignore"):
            if isinstance(rule, NeymanPearson):
                gap = np.abs(_score(log_density, rule._null_position(outcome.labels)) - rule.log_threshold)
            else:
                if isinstance(rule, Minimax):
                    proba = posterior_proba(log_density, np.array(rule._calibrated().figures["deciding_log_prior"]))
                if getattr(rule, "loss", None) is None:
                    risk, stakes = -proba, np.ones(1)
                else:
                    table = rows_of(outcome.table, fold.test)[:, : len(rule._loss(outcome.labels).actions)]
                    risk = conditional_risk(proba, table) + (rule.surcharge.values if isinstance(rule, MinRisk) else 0)
                    stakes = np.ptp(table, axis=(1, 2))  # So that a small loan does not pass for a close call.
                least = np.partition(risk, 1, axis=1)
                gap = (least[:, 1] - least[:, 0]) / stakes
        distance[fold.test] = np.nan_to_num(gap, nan=np.inf)
    return np.where(outcome.possible, distance, np.nan)


def _stability(context: ReportContext, section: Section) -> None:
    fit, n_draws = context.fit, context.n_draws
    most = min(
        context.affordable_rows / 4,
        _MOST_DRAWN / (n_draws * len(fit.labels) * max(len(fit.features), len(fit.labels), 20)),
    )
    parts = context.parts(context.sample(np.clip(most, 20, 1000)))
    figures = [part.rule._inner.decide(part.prediction, part.frame)._choice.stability_and_regret for part in parts]
    stability, regret = np.concatenate(figures, axis=1)
    among = counted(len(regret), "row" if len(regret) == len(context) else "randomly sampled row")
    saving = float(pd.Series(regret).mean())
    saved = f"{percent(saving)} in error rate" if context.counts_errors else f"{amount(saving)} per row"
    text = (
        f"Stability is the share of {n_draws:,} posterior draws that agree with an action. Of {among}, "
        f"{percent((stability < _STABLE).mean())} have a stability below {_STABLE:.0%}. By the model's own account, "
        f"endless training rows would save {saved}."
    )
    section.blocks.append(Paragraph(text))
    ess = np.concatenate([part.prediction.ess.values for part in parts])
    if few := int((ess < min(_FEW_DRAWS, n_draws / 10)).sum()):
        text = (
            f"Few draws carry {few:,} of {among}. Such rows lie far from the training rows, so their figures are rough."
        )
        section.concerns.append(Concern("caution", text))


def _cases(context: ReportContext, part: FoldRows, drawn: bool) -> list[tuple[int, list[str | Cell]]]:
    prediction, weights = part.prediction, weights_of(part)
    cases: list[tuple[int, list[str | Cell]]] = []
    if drawn:
        bounds = prediction.interval(PROB).values
        stability = part.rule._inner.decide(prediction, part.frame).stability.values
    for at, position in enumerate(part.positions):
        top = int(prediction._proba[at].argmax())
        interval = " to ".join(percent(bound) for bound in bounds[at, top]) if drawn else ""
        row = weights.loc[position].dropna()
        reasons = [
            f"{name(feature)} = {_value(context.cell(position, feature))} ({row[feature]:+.2f})".replace("(-", "(−")
            for feature in row[row.abs() >= 0.005].abs().nlargest(_REASONS).index
        ]
        likeliest = Cell(f"{name(prediction.labels[top])}: {percent(prediction._proba[at, top])}", interval)
        steadiness = [f"{stability[at]:.0%}"] if drawn else []
        cases.append((position, [*context.described(position), likeliest, *steadiness, "\n".join(reasons)]))
    return cases


def _value(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else name(cell)
