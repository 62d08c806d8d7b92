"""What counts against a row, in the form that a declined customer is owed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data import TEXT, find_column, positions_of
from ..decisions import REFERRALS, Decision
from ..densities import require_density
from ..errors import InputError, MissingCellError, require_count, require_memory
from ..fitting import ScoredRows, scored
from ..notices import Notice, noting
from ..numerics import log_odds
from ..prediction import Prediction, scores_of
from ..wording import listed, spelled

#: A smaller weight is rounding error.
_NO_EVIDENCE = 1e-9


def adverse_reasons(decision: Decision, against: Any, named: Mapping[Any, Any] | None, most: int) -> pd.DataFrame:
    """For each row, the names of the strongest reasons for the label `against`, and their weights."""
    require_count("most", most)
    names, weights = _adverse_weights(decision.prediction, against, named)
    judged = ~np.isin(decision.reason.values, list(REFERRALS))
    weights = np.where((weights > _NO_EVIDENCE) & judged[:, None], weights, np.nan)
    order = np.argsort(-weights.round(9), axis=1, kind="stable")
    columns: dict[str, Any] = {}
    for rank, chosen in enumerate(order.T[:most], 1):
        own = weights[np.arange(len(weights)), chosen]
        columns[f"reason_{rank}"] = pd.array(names, TEXT).take(np.where(np.isnan(own), -1, chosen), allow_fill=True)
        columns[f"weight_{rank}"] = own
    return pd.DataFrame(columns, scores_of(decision.prediction).index)


def _adverse_weights(
    prediction: Prediction, against: Any, named: Mapping[Any, Any] | None
) -> tuple[list[str], np.ndarray]:
    """As (row, reason). A reason's columns are integrated out together, or related ones would cover for each other."""
    scores = scores_of(prediction)
    assert isinstance(scores.source, ScoredRows)
    record, values, layout = scores.source.record, scores.source.values, scores.source.record.layout
    require_density(record.posterior, "a reason")
    if (label := positions_of([against], layout.labels)[0]) < 0:
        raise InputError(
            f"{spelled('against', '--against')} is {against!r}, but the labels are {listed(layout.labels)}. Name the "
            "one that counts against a row, such as a default."
        )
    reasons = _columns_by_reason(layout.named("feature"), {} if named is None else named)
    require_memory(len(values) * len(reasons), "The reasons", "Explain the rows in batches.")
    with_all = log_odds(scores.model_log_density, scores.shares.log_prior)[:, label]
    weights = np.empty((len(values), len(reasons)))
    for own, (reason, columns) in zip(weights.T, reasons.items(), strict=True):
        unknown = np.isin(layout.names, columns)
        try:
            with noting(hold=Notice):  # Scoring has warned of these rows already.
                hidden = scored(record, np.where(unknown, np.nan, values), scores.index, unknown=unknown)
        except MissingCellError as error:
            raise InputError(
                f"The reason {reason!r} cannot be weighed alone. Put it under one name with the columns that depend on "
                f"it. {error}"
            ) from None
        with np.errstate(invalid="ignore"):
            own[:] = with_all - log_odds(scores_of(hidden).log_density, scores.shares.log_prior)[:, label]
    return list(reasons), weights


def _columns_by_reason(features: tuple[str, ...], named: Mapping[Any, Any]) -> dict[str, list[str]]:
    """A feature that the user does not name is a reason by itself."""
    if not isinstance(named, Mapping):
        raise InputError('named must map a reason to its columns, as in {"Payment history": ["late", "missed"]}.')
    reasons: dict[str, list[str]] = {}
    for reason, given in named.items():
        columns = [given] if isinstance(given, str) or not np.iterable(given) else given
        reasons[str(reason)] = [find_column(pd.Index(features), one, f"feature of {reason!r}") for one in columns]
    used = pd.Index([column for columns in reasons.values() for column in dict.fromkeys(columns)])
    if used.has_duplicates:
        raise InputError(f"The column {listed(used[used.duplicated()])} stands under two reasons. Choose one.")
    others = {feature: [feature] for feature in features if feature not in used}
    if clashes := [reason for reason in reasons if reason in others]:
        raise InputError(f"The reason {listed(clashes)} has the name of a feature that it leaves out. Rename it.")
    return reasons | others
