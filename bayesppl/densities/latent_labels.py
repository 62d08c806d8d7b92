"""Learning from rows whose true labels are unknown, because they are missing or may be wrong.

A row's likelihood is Σₖ share(k) · P(recorded label | k) · p(x | k, θ). A family explores that posterior in its own
way, as a `LabelLearner`. Which of its modes is meant, and how far rows without a label are trusted, is settled here.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import numpy as np
from scipy import special

from ..data import NO_LABEL, Mislabelling, Recording, Rows, sample_size, separate_rows
from ..errors import InputError
from ..wording import listed
from .base import Posterior
from .capabilities import SumsOutLabels, require, trace_of
from .held_out import HeldOut, can_judge, masked, psis_scores, scores_by_fold
from .mixture_fit import explains, misses
from .ordering import ContentOrder

#: The powers that are tried on the rows without a label.
_TRUSTS = (0.0, 0.03, 0.1, 0.3, 1.0)
#: Each step up must cut the held-out log loss by this share. No step may overturn what the labelled rows were sure of:
#: its cross-entropy with their probabilities stays under so many times the entropy of those. Both were tuned on the
#: first tables of benchmarks/imperfect_labels.py.
_LEAST_GAIN = 0.03
_MOST_SURPRISE = 4.0
#: The standard errors by which held-out labels must lose to speak against a density that explains the other rows.
_CLEAR_HARM = 1.645
#: The log odds that they must lose too, and by which the priors must prefer one naming of two labels: 20 to 1.
_DECISIVE = 3.0
#: A budget of time: the unlabelled rows that a density is held to.
_MOST_COMPARED = 2000
_FOLDS = 10
#: The level at which populations must differ. It is low because the density was fitted to make them differ.
_LEVEL = 0.001
#: A budget of time: each pair of labels that no row has is tried the other way round.
_MOST_UNSEEN = 8


@dataclass(frozen=True, eq=False)
class Pilot:
    """A rough posterior, which is enough to compare modes and trusts, and to start from."""

    posterior: Posterior
    #: Whatever the learner needs in order to go on from here.
    state: Any = None


class LabelLearner(Protocol):
    """It is made for some rows. A `recording` is of those rows, and `power` is the power on each one's likelihood."""

    def pilot(self, recording: Recording, power: np.ndarray, start: Pilot | None) -> Pilot: ...

    def log_posterior(self, pilot: Pilot) -> np.ndarray:
        """The log density of each draw of the pilot's parameters, up to a constant."""

    def undetermined(self, pilot: Pilot, *, shares_differ: bool) -> list[str]:
        """The parameters that can change together with the label shares, and leave every row as likely as it was.

        Unless the populations' shares differ, they tell no more than one population does.
        """

    def posterior(self, recording: Recording, start: Pilot) -> Posterior: ...


def powers_of(rows: Rows, recording: Recording) -> np.ndarray:
    """What each row is worth as evidence."""
    worth = rows.design.evidence(recording.codes)
    return np.where(recording.labelled, 1.0, recording.trust) * (1.0 if worth is None else worth)


def membership_of(log_joint: np.ndarray) -> np.ndarray:
    """Over (row, label). A row that every label rules out says nothing."""
    return special.softmax(np.maximum(log_joint.T, -1e300, order="C"), axis=0).T  # A short last axis would be slow.


def summed_out(learner: LabelLearner, rows: Rows) -> tuple[Posterior, Recording]:
    """The posterior, and the recording with the trust that it was learned under."""
    recording = rows.design.recording
    assert recording is not None
    unseen = np.setdiff1d(np.arange(recording.n_labels), recording.labels)
    if len(unseen) > _MOST_UNSEEN:
        raise InputError(f"{len(unseen):,} labels have no row, over the limit of {_MOST_UNSEEN}. Label some of each.")
    if len(unseen) == recording.n_labels - 1:
        raise InputError(
            f"Only {rows.layout.labels[recording.labels.max()]!r} has labelled rows, so they were picked by their "
            "label, and the fit would take most other rows for it too. Label some of another label, or none at all."
        )
    pilot = _taught(learner, rows, recording.labels, None) if recording.labelled.any() else None
    if recording.judges_trust:
        assert pilot is not None
        recording, pilot = _trusted(learner, rows, pilot)
    else:
        pilot = learner.pilot(recording, powers_of(rows, recording), pilot)
    if len(unseen) > 1:
        pilot = _oriented(learner, rows, pilot, unseen)
    if len(unseen) and not recording.judges_trust:
        _require_determined(learner, rows, pilot)
    return learner.posterior(recording, pilot), recording


def _require_determined(learner: LabelLearner, rows: Rows, pilot: Pilot) -> None:
    if loose := learner.undetermined(pilot, shares_differ=_populations_differ(rows, pilot.posterior)):
        raise InputError(
            f"The rows cannot determine the label shares: other shares explain them just as well, with other values of "
            f"{listed(loose)}. Add a feature, or populations that clearly differ in their shares (class_prior_by); or "
            "put a known value in place of a parameter; or label some rows of each label."
        )


def _populations_differ(rows: Rows, posterior: Posterior) -> bool:
    """Whether the evidence for some label differs among them beyond chance, by an analysis of variance."""
    recording = rows.design.recording
    assert recording is not None
    power, evidence = powers_of(rows, recording), membership_of(posterior.log_density(rows.values))
    sizes = np.bincount(recording.populations, power, recording.n_populations)
    if np.count_nonzero(sizes) < 2:
        return False
    centred = evidence - np.average(evidence, axis=0, weights=power)
    between = (np.square(recording.by_population(centred * power[:, None]))[sizes > 0] / sizes[sizes > 0, None]).sum(0)
    critical = special.chdtri(np.count_nonzero(sizes) - 1, _LEVEL)
    return bool((between > critical * np.average(np.square(centred), axis=0, weights=power)).any())


def _taught(learner: LabelLearner, rows: Rows, labels: np.ndarray, start: Pilot | None) -> Pilot:
    """With these labels taken at their word, and without the rows that have none."""
    recording = rows.design.recording
    assert recording is not None
    sure = replace(recording, labels=labels, mislabelling=Mislabelling.none(recording.n_labels))
    return learner.pilot(sure, powers_of(rows, recording) * sure.labelled, start)


def _trusted(learner: LabelLearner, rows: Rows, pilot: Pilot) -> tuple[Recording, Pilot]:
    """Full trust if nothing speaks against the density, and otherwise that under which held-out labels are likeliest.

    A few labels cannot show rare, confident mistakes, which is how a wrong density fails. The other rows can.
    """
    recording = rows.design.recording
    assert recording is not None
    order = ContentOrder.of(replace(rows, y=recording.codes)).rows
    blank = rows.take(order[~recording.labelled[order]][:_MOST_COMPARED])
    tried = []
    for trust in _TRUSTS:  # Each starts from the last, so that the labelled rows lead the others.
        recording = replace(recording, trust=trust)
        pilot = learner.pilot(recording, powers_of(rows, recording), pilot)
        tried.append((recording, pilot))

    @cache
    def losses(step: int) -> np.ndarray:
        own, posterior = with_recording(rows, tried[step][0]), tried[step][1].posterior
        return _log_losses(held_out_labels(learner, own, posterior), posterior)

    if explains(pilot.posterior, blank):
        harm = losses(len(tried) - 1) - losses(0)
        if harm.sum() <= max(_DECISIVE, _CLEAR_HARM * harm.std() * np.sqrt(len(harm))):
            return tried[-1]
    probas = [true_label_proba(own.posterior, blank).clip(min=1e-300) for _, own in tried]
    surprises = np.array([blank.design.seen(len(blank)) @ -(probas[0] * np.log(own)).sum(axis=1) for own in probas])
    allowed = np.flatnonzero(np.maximum.accumulate(surprises) <= _MOST_SURPRISE * surprises[0]).tolist()
    return tried[min(allowed, key=lambda step: losses(step).sum() * (1 + _LEAST_GAIN) ** step)]


def features_contradict(posterior: Posterior, rows: Rows) -> bool:
    """Whether these training rows' cells, whatever their labels, show the density to be wrong."""
    recording = rows.design.recording
    assert recording is not None
    return misses(posterior, rows.take(ContentOrder.of(replace(rows, y=recording.codes)).rows[:_MOST_COMPARED]))


def _log_losses(held_out: HeldOut, posterior: Posterior) -> np.ndarray:
    """Of each unit's recorded labels. Their own shares stand in for the class prior, as rows may be picked by label."""
    rows, recording = held_out.rows, held_out.rows.design.recording
    assert recording is not None
    counts = np.bincount(recording.labels, rows.design.frequencies, recording.n_labels) + 1
    rates = require(posterior, SumsOutLabels).label_draws().rates.mean(axis=0)
    recorded = membership_of(held_out.log_density + np.log(counts)) @ recording.mislabelling.confusion(rates)
    weights = rows.design.headcount(len(rows)) * can_judge(recording.labels, rows.design.units)
    each = -weights * np.log(recorded[np.arange(len(rows)), recording.labels].clip(min=1e-300))
    return each if rows.design.units is None else np.bincount(rows.design.units, each)


def with_recording(rows: Rows, recording: Recording) -> Rows:
    return replace(rows, design=replace(rows.design, recording=recording))


def held_out_labels(
    learner: LabelLearner | None, rows: Rows, posterior: Posterior, hidden: np.ndarray | None = None
) -> HeldOut:
    """The rows with a recorded label, or all if none has one, scored as if they were new. `y` is no true label.

    Draws of NUTS are reweighted, and need no `learner`. Otherwise it learns again without each fold.
    The columns in the mask `hidden` are integrated out of the scores.
    """
    recording = rows.design.recording
    assert recording is not None
    chosen = ContentOrder.of(replace(rows, y=recording.codes)).rows
    chosen = chosen[recording.labelled[chosen] | ~recording.labelled.any()]
    entries, design = separate_rows(rows.take(chosen), sample_size(rows.layout))
    entries = chosen[entries]
    judged = with_recording(replace(rows.take(entries), design=design), recording.take(entries))
    judged, power = masked(judged, hidden), powers_of(rows, recording)
    own_power = (power / rows.design.seen(len(rows)))[entries] * design.seen(len(entries))
    if learner is None or trace_of(posterior) is not None:
        return HeldOut.of(judged, psis_scores(posterior, judged, own_power)[0], "PSIS-LOO")

    def refitted(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
        left = power - np.bincount(entries[~learned], own_power[~learned], len(rows))
        return learner.pilot(recording, left * (left > 1e-9), Pilot(posterior)).posterior.log_density(
            judged.values[tested]
        )

    return HeldOut.of(judged, scores_by_fold(judged, np.arange(len(judged)), _FOLDS, refitted), "folds")


def true_label_proba(posterior: Posterior, rows: Rows, log_density: np.ndarray | None = None) -> np.ndarray:
    """Of training rows, given what was recorded, over (row, label). `log_density` replaces the posterior's own."""
    recording, (shares, rates) = rows.design.recording, require(posterior, SumsOutLabels).label_draws()
    assert recording is not None
    scores = posterior.log_density(rows.values) if log_density is None else log_density
    return membership_of(scores + recording.log_weights(shares.mean(axis=0), rates.mean(axis=0)))


def _oriented(learner: LabelLearner, rows: Rows, pilot: Pilot, unseen: np.ndarray) -> Pilot:
    """The mode in which the labels that no row has are named as the priors say. Rows alone cannot tell."""
    recording = rows.design.recording
    assert recording is not None
    power = powers_of(rows, recording)

    def searched_from(membership: np.ndarray, start: Pilot) -> Pilot:
        labels = np.where(recording.labelled, recording.labels, membership.argmax(axis=1))
        labels[~recording.labelled & ~np.isin(labels, unseen)] = NO_LABEL
        return learner.pilot(recording, power, _taught(learner, rows, labels, start))

    pairs = [list(pair) for pair in itertools.combinations(unseen, 2)]
    waiting, swaps_left = list(pairs), len(pairs) + 1
    while waiting:
        pair = waiting.pop()
        membership = true_label_proba(pilot.posterior, rows)
        swapped = membership.copy()
        swapped[:, pair] = swapped[:, pair[::-1]]
        other = searched_from(swapped, pilot)
        found = true_label_proba(other.posterior, rows)
        # A search may leave for another mode, so the swapped one is held to the same search without the swap.
        same = searched_from(membership, pilot)
        unswapped = true_label_proba(same.posterior, rows)
        if power @ np.abs(found - unswapped).sum(axis=1) < power @ np.abs(swapped - membership).sum(axis=1) / 3:
            continue  # The priors rule that naming out, so the search came back.
        heights = [learner.log_posterior(own) for own in (other, same)]
        gain = heights[0].mean() - heights[1].mean()
        decisive = _DECISIVE + 3 * np.sqrt(sum(own.var() / own.size for own in heights))
        if gain > decisive and swaps_left:
            pilot, waiting, swaps_left = other, list(pairs), swaps_left - 1
        elif not gain < -decisive:
            first, second = (rows.layout.labels[at] for at in pair)
            raise InputError(
                f"No row is labelled {first!r} or {second!r}, and the density's priors do not say which is which: the "
                "rows and the priors fit about as well with the two swapped. Give the labels different priors, as in "
                'pm.Beta("positive", [1, 4], [4, 1], dims="label") or a GaussianPrior with a mean for each; or label '
                "some rows."
            )
    return pilot
