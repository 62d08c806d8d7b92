"""A rule in the words of those who will follow it: which action to take at which probability."""

import numpy as np

from ..prediction import scores_of
from ..wording import name
from .assumptions import DecidedRows
from .decision import taken_actions
from .rule import describe


def in_thresholds(decided: DecidedRows) -> str | None:
    """Such as "choose overhaul when the chance of worn is over 15%, and otherwise run", for the first row.

    None if the rule does not come to thresholds on one probability.
    """
    own, labels = decided.take(slice(1)), decided.decision.prediction.labels
    if taken_actions(decided.decision).choice.sets is not None or (sides := _two_sides(own)) is None:
        return None
    if scores_of(decided.decision.prediction).shares.by_row is not None and not describe(decided.rule).uses_class_prior:
        return None  # Its threshold is on the evidence, which is another probability under each row's prior.
    counted, others = sides
    if not (above := own.thresholds(counted[0], others[0])):
        return None
    # The action below all thresholds is the one above them, seen from the other side.
    lowest = name(own.thresholds(others[0], counted[0])[-1][1])
    chance = f"the chance of {' or '.join(name(labels[at]) for at in counted)}"
    (cut, highest), *between = reversed(above)
    clauses = [f"choose {name(highest)} when {chance} is over {_percent(cut)}"]
    clauses += [f"{name(action)} when it is over {_percent(cut)}" for cut, action in between]
    return f"{', or else '.join(clauses)}, and otherwise {lowest}"


def _two_sides(rows: DecidedRows) -> tuple[np.ndarray, np.ndarray] | None:
    """The labels in two groups, if only the group matters to the choice. The rarer group comes first."""
    own, table = describe(rows.rule), rows.table[0]
    side = np.arange(2)
    if table.shape[1] > 2:
        if not own.uses_class_prior or own.sets_aside:
            return None
        kinds, side = np.unique(table - table[0], axis=1, return_inverse=True)
        if kinds.shape[1] != 2:
            return None
    shares = np.bincount(side, scores_of(rows.decision.prediction).shares.mean)
    rarer = int(shares[1] <= shares[0])
    return np.flatnonzero(side == rarer), np.flatnonzero(side != rarer)


def _percent(share: float) -> str:
    """To three figures of the share or of the rest, whichever is less."""
    decimals = max(1, 2 - int(np.floor(np.log10(100 * min(share, 1 - share)))))
    return f"{100 * share:.{decimals}f}".rstrip("0").rstrip(".") + "%"
