"""The cases that came closest to another action, with their reasons."""

import numpy as np
import pandas as pd

from ...decisions.min_risk import MinRisk
from ...decisions.minimax import Minimax
from ...decisions.neyman_pearson import NeymanPearson, _score
from ...decisions.risk import conditional_risk, rows_of
from ...kernels.bayes_formula import posterior_proba
from ...spread import _FEW_DRAWS
from ..blocks import Cell, Concern, Section, Table, Words
from ..judged import PROB, Judged, Part
from ..wording import amount, counted, name, percent
from .influence import weights_of

_CASES = 8
_REASONS = 3
_STABLE = 0.9
#: Rows × draws × labels × features that are scored for stability.
_MOST_DRAWN = 200_000_000


def least_certain(judged: Judged) -> Section:
    section, outcome = Section("The least certain cases"), judged.outcome
    distance = _distance_to_another_action(judged)
    closest = np.argsort(distance, kind="stable")[: min(_CASES, int(outcome.possible.sum()))]
    if not len(closest):
        return section
    drawn = all(fold.fit._record.posterior.n_draws > 1 for fold in judged.folds)
    if drawn:
        _stability(judged, section)
    rows = {position: row for part in judged.parts(closest) for position, row in _cases(judged, part, drawn)}
    header = ["Row", "True label", "Action", "Most probable", *["Stability"] * drawn, "Strongest reasons"]
    note = "Reasons are weights of evidence in nats: + speaks for the most probable label, and − against it."
    caption = "The rows closest to another action"
    section.blocks.append(Table(caption, header, [rows[at] for at in closest], note, wordy=(1, 2, 3, len(header) - 1)))
    return section


def _distance_to_another_action(judged: Judged) -> np.ndarray:
    """In each rule's own terms; NaN, which sorts last, for a row with no probabilities."""
    outcome, distance = judged.outcome, np.empty(len(judged))
    for fold in judged.folds:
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


def _stability(judged: Judged, section: Section) -> None:
    fit, n_draws = judged.fit, judged.n_draws
    most = min(
        judged.affordable_rows / 4,
        _MOST_DRAWN / (n_draws * len(fit.labels) * max(len(fit.features), len(fit.labels), 20)),
    )
    parts = judged.parts(judged.sample(np.clip(most, 20, 1000)))
    figures = [part.rule._inner.decide(part.prediction, part.frame)._choice.stability_and_regret for part in parts]
    stability, regret = np.concatenate(figures, axis=1)
    among = counted(len(regret), "row" if len(regret) == len(judged) else "randomly sampled row")
    saving = float(pd.Series(regret).mean())
    saved = f"{percent(saving)} in error rate" if judged.counts_errors else f"{amount(saving)} per row"
    text = (
        f"Stability is the share of {n_draws:,} posterior draws that agree with an action. Of {among}, "
        f"{percent((stability < _STABLE).mean())} have a stability below {_STABLE:.0%}. By the model's own account, "
        f"endless training rows would save {saved}."
    )
    section.blocks.append(Words(text))
    ess = np.concatenate([part.prediction.ess.values for part in parts])
    if few := int((ess < min(_FEW_DRAWS, n_draws / 10)).sum()):
        text = (
            f"Few draws carry {few:,} of {among}. Such rows lie far from the training rows, so their figures are rough."
        )
        section.concerns.append(Concern("caution", text))


def _cases(judged: Judged, part: Part, drawn: bool) -> list[tuple[int, list[str | Cell]]]:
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
            f"{name(feature)} = {_value(judged.cell(position, feature))} ({row[feature]:+.2f})".replace("(-", "(−")
            for feature in row[row.abs() >= 0.005].abs().nlargest(_REASONS).index
        ]
        likeliest = Cell(f"{name(prediction.labels[top])}: {percent(prediction._proba[at, top])}", interval)
        steadiness = [f"{stability[at]:.0%}"] if drawn else []
        cases.append((position, [*judged.described(position), likeliest, *steadiness, "\n".join(reasons)]))
    return cases


def _value(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float | np.floating) else name(cell)
