"""Which checks a fit allows, and how they share one error rate."""

import numpy as np
import pandas as pd

from ..densities import HeldOut, Posterior
from ..errors import UnsupportedError
from ..wording import counted
from .bins import ReplicateBins, binned
from .dependence import Pairs
from .findings import Check, CheckFinding
from .marginals import Marginals
from .missed_terms import TermSearch, curves, encoded, interactions, omissions, predictors_in
from .replicates import MOST_COLUMNS, MOST_PAIRED, REPLICATES, Replicated, replicated_columns, shape_figures, threshold
from .sample import FEWEST_IN_LABEL, MOST_ROWS, Sample
from .single_columns import column_finding

#: The share of sound models that may have any finding.
ERROR_RATE = 0.05
#: Fewer subjects cannot show how much subjects differ, and so what chance allows.
_FEWEST_SUBJECTS = 10
#: Budgets of time: the cells of all replicates, the rows that a wide table keeps even so, and the columns shown.
_MOST_CELLS = 10_000_000
_FEWEST_ROWS = 100
_MOST_NAMED = 20
_MOST_DRAWN = 3


def check_density(
    posterior: Posterior,
    held_out: HeldOut,
    other_columns: pd.DataFrame,
    shares: np.ndarray,
    *,
    draws: np.ndarray,
    unadmitted: float,
    error_rate: float,
    seed: int,
) -> Check:
    """`unadmitted` is the variance of the fit that its `draws` leave out, in units of one row's."""
    layout = posterior.layout
    rng = np.random.default_rng([seed, 0xC4EC])  # A stream of its own, or it might repeat that of a simulated table.
    most_rows = np.clip(_MOST_CELLS // (REPLICATES * len(layout.columns)), _FEWEST_ROWS, MOST_ROWS)
    sample = Sample.of(held_out, shares, int(most_rows))
    if len(sample) == 0 or sample.units.max() + 1 < _FEWEST_SUBJECTS:
        too_few = (
            f"It needs {_FEWEST_SUBJECTS} independent rows or subjects, in labels of {FEWEST_IN_LABEL} rows or more."
        )
        return Check([], np.nan, len(held_out.rows), [], [too_few])
    findings: list[CheckFinding] = []
    worst: list[ReplicateBins] = []
    looked_for: list[str] = []
    limits: list[str] = []
    if left_out := layout.n_labels - len(sample.labels):
        limits.append(f"It left out the rows of {counted(left_out, 'label')}, the rarest.")

    features = predictors_in(
        [
            (column, cells)
            for column, cells in zip(layout.columns, sample.rows.values.T, strict=True)
            if column.role == "feature"
        ]
    )
    terms = {"omitted columns": omissions(predictors_in(encoded(other_columns.iloc[sample.positions])))}
    if not posterior.has_density:
        terms = {"curves": curves(features), "interactions": interactions(features)} | terms
    terms = {kind: own for kind, own in terms.items() if own and len(sample.labels) > 1}

    try:
        columns = replicated_columns(posterior, sample, draws, rng) if posterior.has_density else []
    except UnsupportedError:
        columns = []
        limits.append("This density cannot simulate rows, so its shapes and dependence were not checked.")
    error_rate /= max(1, bool(columns) + bool(terms))
    if columns:
        slack = np.sqrt(1 + unadmitted * sample.weight.sum())
        findings, worst = _against_replicates(columns, Marginals(posterior, sample, draws), slack, error_rate, limits)
        looked_for += ["shapes", "dependence"][: len(columns)]
    if terms:
        search = TermSearch(sample, features, posterior.has_density)
        findings += search.findings([term for own in terms.values() for term in own], error_rate)
        looked_for += terms
    return Check(findings, sample.log_loss(sample.log_density), len(sample), looked_for, limits, worst)


def _against_replicates(
    columns: list[Replicated], marginals: Marginals, slack: float, error_rate: float, limits: list[str]
) -> tuple[list[CheckFinding], list[ReplicateBins]]:
    """Also adds to `limits` what its budgets left out."""
    features = [column for column in columns if column.column.role == "feature"]
    departures = [shape_figures(column).departures for column in features]
    pairs = Pairs(columns[:MOST_PAIRED], marginals.sample, marginals)
    limit = slack * threshold([*departures, pairs.departures], error_rate)

    worst = np.array([np.abs(own[0]).max() for own in departures])
    order = np.argsort(-worst, kind="stable")
    off = order[: (worst > limit).sum()]
    if len(columns) > MOST_PAIRED:
        limits.append(f"Of so many columns, it checked {MOST_PAIRED} in pairs and at most {MOST_COLUMNS} singly.")
    if len(off) > _MOST_NAMED:
        limits.append(f"Another {counted(len(off) - _MOST_NAMED, 'column')} misfit less clearly.")
    found = pairs.findings(limit) + [
        column_finding(features[at], marginals, pairs.is_tied(features[at])) for at in off[:_MOST_NAMED]
    ]
    drawn = []
    for at in order[:_MOST_DRAWN]:
        labels = np.unique(features[at].y)
        drawn.append(binned(features[at], labels[np.abs(departures[at][0, labels]).max(axis=1).argmax()]))
    return found, drawn
