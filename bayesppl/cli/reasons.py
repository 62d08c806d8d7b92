"""Each row's strongest weights of evidence, in words."""

import numpy as np
import pandas as pd

from ..data.labels import positions_of
from ..decisions.decision import Decision
from ..fitting.result import Fit


def strongest_reasons(
    fit: Fit, frame: pd.DataFrame, written: pd.DataFrame, decision: Decision, count: int
) -> dict[str, list[str]]:
    """Columns of cells such as "age = 61 (1.2 for yes)". `written` holds the features as the file spells them.

    The weights concern the label that the action names, or else the most probable one.
    """
    labels, rows = fit.labels, np.arange(len(frame))
    named = np.append(positions_of(decision.actions, labels), -1)[decision._codes]
    focus = np.where(named >= 0, named, np.nan_to_num(decision.prediction._proba).argmax(axis=1))
    weights = fit.explain(frame).values[rows, :, focus]
    strength = np.nan_to_num(np.abs(weights)).round(9)  # Rounding error is no evidence, and settles no tie.
    order = np.argsort(-strength, axis=1, kind="stable")
    values, features = written[list(fit.features)].to_numpy(), fit.features

    def reason(row: int, feature: int) -> str:
        weight, label = weights[row, feature], focus[row]
        if strength[row, feature] == 0:
            return ""
        if weight < 0 and len(labels) == 2:
            weight, label = -weight, 1 - label
        side = "for" if weight > 0 else "against"
        return f"{features[feature]} = {values[row, feature]} ({abs(weight):.3g} {side} {labels[label]})"

    ranks = range(min(count, len(features)))
    return {f"reason_{rank + 1}": list(map(reason, rows.tolist(), order[:, rank].tolist())) for rank in ranks}
