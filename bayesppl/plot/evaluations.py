"""Pictures of an evaluation: its trade-offs, its calibration and its confusion."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..data import positions_of
from ..decisions import NO_ACTION, MinimaxGame, conditional_risk, describe, least_risky
from ..errors import InputError
from ..evaluation import Evaluation, Outcome, outcome_of, overall_reliability
from ..numerics import log_of, posterior_proba
from ..wording import amount, listed, short, stated
from .style import GREY, INK, axes_or_new, colour, finish, in_percent, line_style, name_ticks

#: More points on a curve would not show, and would swell a report.
_MOST_POINTS = 600
#: Rows × actions × labels that are decided again under each class prior.
_MOST_RISKS = 400_000
_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
_POINT: dict[str, Any] = {
    "linestyle": "none",
    "markeredgecolor": "white",
    "markersize": 8,
    "zorder": 4,
    "clip_on": False,
}
#: With more labels or actions, a confusion matrix has no room for its counts.
_MOST_NUMBERED = 20


def roc(evaluation: Evaluation, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """The ROC curve, with the point that the rule reached and, for Neyman–Pearson, its bound `alpha`.

    Parameters
    ----------
    evaluation : Evaluation
    label : optional
        The label to find, against the rest. Of two, it is by default the one that is not a Neyman–Pearson rule's
        `null`, or else the second. Of more, each gets a curve.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `label` is not one of the labels.
    """
    outcome = outcome_of(evaluation)
    labels, mark = outcome.labels, describe(outcome.rule).roc_point
    other = 1 if mark is None else 1 - _position(mark.negative, labels)
    sought = [_position(label, labels)] if label is not None else [other] if len(labels) == 2 else range(len(labels))
    ax, keys = axes_or_new(ax), []
    ax.plot([0, 1], [0, 1], **_GUIDE)
    for at in sought:
        curve = evaluation.roc(labels[at])
        false, true = curve["false_positive_rate"].values, curve["true_positive_rate"].values
        if len(true):
            shown = _spaced(false + true)
            (line,) = ax.plot(false[shown], true[shown], **line_style(at if len(sought) > 1 else 0))
            keys.append((line, f"{short(labels[at], 16)} (area {curve.attrs['auc']:.3f})"))
    if len(sought) == 1 and keys and sought[0] in outcome.action_labels:
        own, called = outcome.y == sought[0], outcome.assigned == sought[0]
        reached = [np.average(called[rows], weights=outcome.weight[rows]) for rows in (~own, own)]
        name = "the rule"
        if mark is not None and sought[0] == other:
            name = mark.name
            keys.append(
                (ax.axvline(mark.limit, color=INK, linestyle="--", linewidth=0.9), f"bound {stated(mark.limit)}")
            )
        (point,) = ax.plot(*reached, marker="o", color=colour(2), **_POINT)
        keys.append((point, f"{name} ({reached[0]:.1%}, {reached[1]:.1%})"))
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    in_percent(ax)
    if len(sought) > 1:
        return finish(ax, "other rows called the label", "the label's rows found", keys)
    found, rest = short(labels[sought[0]]), short(labels[1 - sought[0]]) if len(labels) == 2 else "other rows"
    return finish(ax, f"{rest} called {found}", f"{found} found", keys, loc="lower right")


def risk_by_prior(evaluation: Evaluation, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """Risk on the judged rows against one label's class prior, with the minimax point.

    The curve is the minimum-risk rule for each prior. A rule that stays fixed is a straight line, and the minimax
    rule is the one whose highest point is lowest.

    Parameters
    ----------
    evaluation : Evaluation
        With rows of every label.
    label : optional
        By default the second of two, or the one that the minimax rule weighs most. The others keep the proportions
        that they have at the minimax point.
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If a label has no judged rows.
    """
    outcome = outcome_of(evaluation)
    labels, n_labels = outcome.labels, len(outcome.labels)
    if absent := [name for at, name in enumerate(labels) if not (outcome.possible & (outcome.y == at)).any()]:
        raise InputError(
            f"The risk under another prior needs rows of every label, and there are none of {listed(absent)}."
        )
    some = outcome.take(_balanced_sample(outcome, max(100, _MOST_RISKS // (len(outcome.actions) * n_labels**2))))
    table = np.ascontiguousarray(some.table[:, ~np.isnan(some.table[0, :, 0])])
    weight = some.count / np.bincount(some.y, some.count)[some.y]
    minimax = MinimaxGame(some.log_density, some.y, weight, table).solve()
    guarded = np.exp(minimax.deciding_log_prior)
    at = _position(label, labels) if label is not None else 1 if n_labels == 2 else int(guarded.argmax())
    own, shares = np.arange(n_labels) == at, np.union1d(np.linspace(0.002, 0.998, 84), guarded[at].clip(1e-9, 1 - 1e-9))
    ends = np.array([np.where(own, 0, guarded) / guarded[~own].sum(), own])
    least = []
    for prior in np.column_stack([1 - shares, shares]) @ ends:
        action = least_risky(conditional_risk(posterior_proba(some.log_density, log_of(prior)), table))
        losses = np.take_along_axis(table, action[:, None, None], axis=1)[np.arange(len(some)), 0, some.y]
        least.append(prior @ np.bincount(some.y, weight * losses))

    ax = axes_or_new(ax)
    keys = [(ax.plot(shares, least, **line_style(0))[0], "rule made for each prior")]
    # Rows set aside at no stated cost would make the rule look better than any that decides them all.
    if not np.isnan(some.loss).any():
        judged = ends @ np.bincount(some.y, weight * some.loss)
        keys.append((ax.plot([0, 1], judged, color=colour(1), linewidth=1.4)[0], "the rule, kept fixed"))
    ax.plot([0, 1], ends @ minimax.risks, color=colour(2), linestyle="--", linewidth=0.9)
    (point,) = ax.plot(guarded[at], guarded @ minimax.risks, marker="D", color=colour(2), **_POINT)
    keys.append((point, f"minimax (prior {guarded[at]:.0%})"))
    ax.set_xlim(0, 1)
    in_percent(ax, "x")
    return finish(ax, f"class prior of {short(labels[at])}", "loss per row", keys, loc="best")


def error_reject(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The error of the most probable label as the least certain rows are set aside, with the rule's own point.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `evaluation` is no `Evaluation`.
    """
    outcome = outcome_of(evaluation)
    kept = outcome.possible & (outcome.weight > 0)
    log_proba, weight = outcome.log_proba[kept], outcome.weight[kept]
    wrong = log_proba.argmax(axis=1) != outcome.y[kept]
    # The log probability of the other labels still ranks rows whose top probability has rounded to 1.
    doubt = np.logaddexp.reduce(np.sort(log_proba, axis=1)[:, :-1], axis=1)
    rank = np.unique_inverse(doubt).inverse_indices
    decided = np.bincount(rank, weight).cumsum()
    error = np.bincount(rank, weight * wrong).cumsum() / decided
    shown = _spaced(decided)
    shown = shown[decided[shown] >= 0.05]  # The last few rows are noise.

    ax = axes_or_new(ax)
    (curve,) = ax.plot((1 - decided[shown]).clip(min=0), error[shown], clip_on=False, **line_style(0))
    keys = [(curve, "least certain first")]
    if not np.isnan(evaluation.error.value):
        aside = 1 - outcome.weight @ (outcome.assigned >= 0)
        ax.vlines(aside, evaluation.error.lower, evaluation.error.upper, color=colour(2), clip_on=False)
        (point,) = ax.plot(aside, evaluation.error.value, marker="o", color=colour(2), **_POINT)
        keys.append((point, f"the rule ({aside:.1%}, {evaluation.error.value:.1%})"))
    ax.set(xlim=(-0.02, 1), ylim=(0, max(ax.get_ylim()[1], 0.01)))
    in_percent(ax)
    return finish(ax, "rows set aside", "error among the rest", keys, loc="best")


def _position(label: Any, labels: tuple[Any, ...]) -> int:
    (at,) = positions_of([label], labels)
    if at < 0:
        raise InputError(f"label is {label!r}, but the labels are {listed(labels)}.")
    return int(at)


def _spaced(progress: np.ndarray) -> np.ndarray:
    """Which points of a long curve to draw: evenly along `progress`, and both ends of every jump."""
    if len(progress) <= _MOST_POINTS:
        return np.arange(len(progress))
    after = np.searchsorted(progress, np.linspace(progress[0], progress[-1], _MOST_POINTS // 2))
    return np.union1d(after, after - 1).clip(0, len(progress) - 1)


def _balanced_sample(outcome: Outcome, most_per_label: int) -> np.ndarray:
    """Entries keep their weights, so any random ones will do."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(outcome.possible))
    return np.concatenate([order[outcome.y[order] == at][:most_per_label] for at in range(len(outcome.labels))])


def calibration(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """How often a label came true against the probability given to it, in ten bins, with intervals.

    It shows the second of two labels, or else each row's most probable label. Beside corrected probabilities it
    shows the model's own.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `evaluation` is no `Evaluation`.
    """
    outcome = outcome_of(evaluation)
    bins = overall_reliability(outcome, evaluation.prob).dropna("bin")
    predicted, observed, share = (bins[name].values for name in ("predicted", "observed", "share"))
    ax = axes_or_new(ax)
    (ideal,) = ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    bars = ax.bar(bins["bin"].values, 0.25 * share / share.max(initial=1e-9), 0.094, color=GREY, alpha=0.25)
    ax.vlines(predicted, bins["lower"].values, bins["upper"].values, color=colour(0), linewidth=1.1)
    (points,) = ax.plot(predicted, observed, "o", color=colour(0), markeredgecolor="white", clip_on=False, zorder=3)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    in_percent(ax)
    kind = "corrected" if outcome.corrected else "observed"
    keys = [(points, f"{kind}, {100 * evaluation.prob:.4g}% interval"), (ideal, "perfect")]
    if outcome.corrected:
        own = overall_reliability(outcome.by_the_model(), evaluation.prob).dropna("bin")
        (marks,) = ax.plot(own["predicted"], own["observed"], "x", color=colour(1), clip_on=False)
        keys.insert(1, (marks, "the model's own"))
    keys += [(bar, "number of rows" if outcome.design.groups is None else "number of subjects") for bar in bars[:1]]
    if len(outcome.labels) > 2:
        return finish(ax, "probability of the most probable label", "share that had it", keys, loc="above")
    label = short(outcome.labels[1])
    return finish(ax, f"probability of {label}", f"share that were {label}", keys, loc="above")


def confusion(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """The number of rows of each true label that got each action, shaded by their share of that label.

    Weights count in both. With groups, each subject that has the label counts once in the shares.

    Parameters
    ----------
    evaluation : Evaluation
    ax : Axes, optional

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `evaluation` is no `Evaluation`.
    """
    outcome, counts = outcome_of(evaluation), evaluation.confusion.values
    shares = np.array([_action_shares(outcome, label) for label in range(len(outcome.labels))])
    texts = np.vectorize(lambda count: amount(count) if count % 1 else f"{count:,.0f}", otypes=[object])(counts)
    ax, longest = axes_or_new(ax), max(counts.shape)
    numbered = longest <= _MOST_NUMBERED
    edges = [np.arange(size + 1) - 0.5 for size in counts.shape[::-1]]
    gaps = {"edgecolors": "white", "linewidth": 1.5} if numbered else {"rasterized": True}
    mesh = ax.pcolormesh(*edges, shares, cmap="Blues", vmin=0, vmax=1, **gaps)
    if numbered:
        size = min(10, max(4, 330 / (counts.shape[1] * (1 + max(map(len, texts.flat))))))
        for (label, action), count in np.ndenumerate(counts):
            text = texts[label, action] + (f"\n{shares[label, action]:.1%}" if longest <= 5 else "")
            ink = "white" if shares[label, action] > 0.6 else INK if count else GREY
            ax.text(action, label, text, ha="center", va="center", color=ink, size=size)
    else:
        ax.figure.colorbar(mesh, ax=ax, label="share of the label's rows")
    name_ticks(ax, "x", outcome.actions)
    name_ticks(ax, "y", outcome.labels)
    ax.set_ylim(counts.shape[0] - 0.5, -0.5)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return finish(ax, "action", "true label")


def _action_shares(outcome: Outcome, label: int) -> np.ndarray:
    """Among the label's rows that got an action, counted as `label_error` counts them."""
    own = outcome.take(outcome.y == label).recounted()
    acted = own.codes != NO_ACTION
    counts = np.bincount(own.codes[acted], own.unbiased_weight[acted], len(outcome.actions)).clip(min=0)
    return counts / (counts.sum() or 1)
