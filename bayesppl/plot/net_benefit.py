"""The decision curve: what acting on the probabilities gains, whatever a false alarm is worth."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..data import positions_of
from ..errors import InputError
from ..evaluation import Evaluation, Outcome, outcome_of
from ..results import Estimate
from ..wording import listed, short
from .style import GREY, INK, axes_or_new, colour, finish, in_percent, line_style

#: Rounding must not decide whether a probability such as 3 in 10 reaches the threshold 30%.
_TIE = 1e-12


def decision_curve(evaluation: Evaluation, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Net benefit against the threshold, with a band, beside acting on all rows and on none.

    At the threshold t, a row is acted on if its probability of `label` is t or more. The net benefit is the share of
    all rows that are acted on and have the label, less t / (1 − t) times the share that are acted on and lack it. The
    probabilities are worth using at the thresholds where their curve lies above both others.

    Parameters
    ----------
    evaluation : Evaluation
        Its class prior, weights and groups apply, and its rule does not. The band holds `evaluation.prob` at each
        threshold on its own.
    label : optional
        The label to act on, against the rest. By default the second of two.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `label` is not one of the labels, is left out when there are more than two, or has no judged rows.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> prediction = bp.Prediction.from_proba(pd.DataFrame({"a": [0.9, 0.6, 0.2, 0.3], "b": [0.1, 0.4, 0.8, 0.7]}))
    >>> ax = bp.plot.decision_curve(bp.evaluate(prediction, ["a", "b", "b", "a"]), ax=Figure().subplots())
    >>> ax.get_ylabel()
    'net benefit per row'
    """
    outcome = outcome_of(evaluation)
    labels = outcome.labels
    at = 1 if label is None and len(labels) == 2 else int(positions_of([label], labels)[0])
    if at < 0:
        raise InputError(f"label is {label!r}; a decision curve needs one of the labels {listed(labels)}.")
    share = float(outcome.weight @ (outcome.y == at))
    if not share:
        raise InputError(
            f"No judged row that counts has the label {labels[at]!r}, so acting could gain nothing. Add such rows, or "
            "choose another label."
        )
    thresholds = _thresholds(share)
    benefit, lower, upper = np.transpose([net_benefit(outcome, at, cut, evaluation.prob) for cut in thresholds])

    ax = axes_or_new(ax)
    band = ax.fill_between(thresholds, lower, upper, color=colour(0), alpha=0.2, linewidth=0)
    (curve,) = ax.plot(thresholds, benefit, zorder=3, **line_style(0))
    (everyone,) = ax.plot(thresholds, (share - thresholds) / (1 - thresholds), color=INK, linestyle="--", linewidth=0.9)
    (no_one,) = ax.plot([0, 1], [0, 0], color=GREY, linewidth=0.9)
    # Both the band and acting on all fall without limit as the threshold nears 1.
    ax.set(xlim=(0, 1), ylim=(-0.25 * share, 1.05 * upper.max()))
    in_percent(ax, "x")
    keys = [(curve, "the model"), (band, f"{100 * evaluation.prob:.4g}% interval")]
    keys += [(everyone, "act on all"), (no_one, "act on none")]
    unit = "row" if outcome.design.groups is None else "subject"
    return finish(
        ax, f"threshold on the probability of {short(labels[at])}", f"net benefit per {unit}", keys, loc="above"
    )


def _thresholds(share: float) -> np.ndarray:
    """Every whole percentage, and finer steps around the share of a rare label, where acting on all stops paying."""
    finer = np.linspace(0, 4 * share, 21) if share < 0.05 else np.empty(0)
    return np.union1d(np.arange(100) / 100, finer)


def net_benefit(outcome: Outcome, label: int, threshold: float, prob: float) -> Estimate:
    harm, sample, y, n_labels = threshold / (1 - threshold), outcome.sample, outcome.y, len(outcome.labels)
    # A row that every label rules out has no probability, and is not acted on.
    acted = outcome.proba[:, label] >= threshold - _TIE
    stratified = outcome.class_prior is not None
    if sample.groups is None:  # The counts of each label and action then give the same interval, and far sooner.
        count = np.bincount(2 * y + acted, sample.count, 2 * n_labels)
        cells = np.flatnonzero(count)
        y, acted = np.divmod(cells, 2)
        sample = replace(sample, stratum=y if stratified else np.zeros_like(y), count=count[cells])
    worth = np.where(np.arange(n_labels) == label, 1.0, -harm)
    # A stratum of one label can only gain, or only lose.
    least, most = (worth.clip(max=0), worth.clip(min=0)) if stratified else (-harm, 1.0)
    return sample.mean(acted * worth[y], least, most, prob)
