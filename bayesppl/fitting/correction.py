"""Whether held-out rows contradict a density's probabilities, and the correction that rules then act on."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ..data import Mislabelling, correlation_of_scores, label_capped
from ..densities import HeldOut, can_judge
from ..notices import ModelWarning, Notice
from ..numerics import BLOCK_NUMBERS, DRAW_LANES, blocks, log_odds, map_blocks
from ..prediction import DrawScorer
from ..results import Result
from ..storage import Saved
from ..wording import amount, counted, spelled
from .correction_curves import Curves, learned_curves
from .imperfect_labels import proba_given_recorded

#: The log Bayes factor at which the curves replace the model: odds of 12 to 1. Right models pass it in under 3% of
#: fits, as benchmarks/correction.py shows.
_DECISIVE = 2.5
#: Fewer independent rows can show nothing beyond chance.
FEWEST_TO_JUDGE = 10
#: A wrong density's posterior understates how far its ratios move on other rows, by a factor of 1 to 3 on the first
#: tables of that benchmark. Estimating the factor for each fit did no better than this.
_WIDENING = 2.0
#: A log density that is lower would swallow the digits of the ratios that are added to it.
_LOWEST = -1e6
#: A budget of time: the judged rows that recalibrate their own probabilities.
_MOST_RECALIBRATED = 20_000
#: The rows in one thread's task.
_BLOCK_ROWS = 32768
#: The model's probabilities of the second of two labels at which a correction is shown.
_SHOWN = np.array([0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999])


@dataclass(frozen=True, eq=False, repr=False)
class Correction(Result):
    """How a fit's likelihood ratios are changed before a rule acts on them. Made by `fit`, as `Fit.correction`.

    Attributes
    ----------
    model_log_loss, log_loss : float
        The held-out log loss of the training rows, in nats a row, without the correction and with it.
    log_bayes_factor : float
        How strongly those rows prefer the correction to the model, in nats.
    n_rows : int
        How many of the training rows were held out.
    method : str
        How they were: by "leave-one-out" in closed form, by "PSIS-LOO" or by "folds".
    """

    model_log_loss: Annotated[float, Saved("model_log_loss")]
    log_loss: Annotated[float, Saved("log_loss")]
    log_bayes_factor: Annotated[float, Saved("log_bayes_factor")]
    n_rows: Annotated[int, Saved("n_rows")]
    method: Annotated[str, Saved("method")]
    _curves: Annotated[Curves, Saved("curves", Curves)]
    _labels: Annotated[tuple[Any, ...], Saved("labels", tuple)]
    #: The labels' shares of the training rows.
    _shares: Annotated[np.ndarray, Saved("shares")]
    #: How alike the corrected scores of one subject's rows are; 0 without subjects.
    _correlation: Annotated[float, Saved("correlation")]

    def _display(self) -> tuple[str, list[str], pd.DataFrame | None]:
        sentences = [
            f"It was learned from {counted(self.n_rows, 'training row')}, held out by {self.method}.",
            f"It takes their log loss from {amount(self.model_log_loss)} to {amount(self.log_loss)}.",
        ]
        if len(self._labels) > 2:
            return "Correction of the likelihood ratios", sentences, None
        prior_odds = np.log(self._shares[1] / self._shares[0])
        # A log density of 0 under both labels would pass for a row with nothing observed.
        scores = corrected_scores(self, np.outer(special.logit(_SHOWN) - prior_odds, [0, 1]) - 1)
        shown = special.expit(scores[:, 1] - scores[:, 0] + prior_odds)
        column = f"p_{self._labels[1]}"
        table = pd.DataFrame({column: shown}, pd.Index(_SHOWN, name=f"model_{column}"))
        return "Correction of the likelihood ratios", sentences, table


@dataclass(frozen=True)
class Corrected(Notice):
    model_log_loss: float
    log_loss: float
    category = ModelWarning

    @classmethod
    def of(cls, correction: Correction) -> Self:
        return cls(correction.model_log_loss, correction.log_loss)

    def message(self) -> str:
        return (
            f"Held-out rows contradict this density's probabilities, so decisions use corrected ones (log loss "
            f"{amount(self.log_loss)}, not {amount(self.model_log_loss)}; {spelled('correct=False', '--no-correction')}"
            f" undoes that), and fit.check(){spelled('', ' in Python')} says what to mend."
        )


def learned_correction(
    held_out: HeldOut, label_counts: np.ndarray, mislabelling: Mislabelling | None = None, *, always: bool = False
) -> Correction | None:
    """None unless the rows contradict the model beyond chance. `label_counts` are those of all the training rows.

    `always` is for a density that is known to be wrong, whose confident mistakes would pass for wrong labels.
    """
    rows = held_out.rows
    if mislabelling is not None and rows.design.recording is not None:
        rows = replace(rows, y=rows.design.recording.labels)
    confusion = None if mislabelling is None else np.array(mislabelling.table)
    telling = can_judge(rows.y, rows.design.units) & _has_evidence(held_out.log_density)
    rows, log_density = rows.take(telling), held_out.log_density[telling]
    worth = np.ones(len(rows)) if rows.weights is None else rows.weights
    if worth.sum() < FEWEST_TO_JUDGE or len(np.unique(rows.y)) < 2:
        return None
    # The rows' own shares stand in for the class prior, so that what is learned is a likelihood ratio.
    counts = np.bincount(rows.y, worth, rows.layout.n_labels)
    log_shares = np.log(_shares(counts if confusion is None else label_counts))
    curves, log_evidence, effective_size = learned_curves(log_density, rows.y, worth, log_shares, confusion)
    log_bayes_factor = log_evidence + worth @ _log_losses(log_density, rows.y, log_shares, confusion)
    # A density whose unlabelled rows could be trusted only in part has lost the benefit of the doubt.
    doubted = rows.design.recording is not None and 0 < rows.design.recording.trust < 1
    if not always and not log_bayes_factor > (0 if doubted else _DECISIVE):
        return None
    shares, scores = _shares(label_counts), curves.scores(log_density)
    as_in_training = worth * shares[rows.y] / counts[rows.y] if confusion is None else worth
    before, after = (
        float(np.average(_log_losses(own, rows.y, np.log(shares), confusion), weights=as_in_training))
        for own in (log_density, scores)
    )
    correlation = 0.0 if rows.design.groups is None else correlation_of_scores(scores, rows.y, rows.design)
    return Correction(
        model_log_loss=before,
        log_loss=after + effective_size / worth.sum(),  # The curves have seen these rows, which flatters them so much.
        log_bayes_factor=float(log_bayes_factor),
        n_rows=round(rows.times_seen.sum()),
        method=held_out.method,
        _curves=curves,
        _labels=rows.layout.labels,
        _shares=shares,
        _correlation=float(np.nan_to_num(correlation, nan=1.0)),
    )


def recalibrated_given_recorded(
    log_proba: np.ndarray, recorded: np.ndarray, count: np.ndarray, mislabelling: Mislabelling
) -> np.ndarray:
    """P(true label | row, recorded label), after curves that these rows' own labels have set."""
    scores, confusion = np.nan_to_num(log_proba, nan=0.0, neginf=-np.inf), np.array(mislabelling.table)
    some, even = label_capped(recorded, _MOST_RECALIBRATED), np.zeros(len(confusion))
    worth = (count * (np.bincount(recorded) / np.bincount(recorded[some]).clip(min=1))[recorded])[some]
    curves = learned_curves(scores[some], recorded[some], worth, even, confusion).curves
    return proba_given_recorded(curves.scores(scores), recorded, mislabelling)


def corrected_scores(correction: Correction, log_density: np.ndarray) -> np.ndarray:
    """Over (row, label). The largest of a row's log densities stays, and the ratios change."""
    corrected = np.array(log_density)

    def correct(rows: slice) -> None:
        own = corrected[rows]
        scores = correction._curves.scores(own)
        scores += (_largest(own).clip(min=_LOWEST) - _largest(scores))[:, None]
        np.copyto(own, scores, where=_has_evidence(own)[:, None])

    map_blocks(correct, len(corrected), _BLOCK_ROWS)
    return corrected


def correction_draws(correction: Correction, n_draws: int, seed: int) -> np.ndarray:
    # A stream of its own, independent of the density's draws from the same seed.
    return correction._curves.draws(n_draws, np.random.default_rng([seed, 0xC022]))


def corrected_scorer(
    correction: Correction, drawn: np.ndarray, model: DrawScorer, log_density: np.ndarray, draw_order: np.ndarray
) -> DrawScorer:
    """Each of the model's draws goes through one of the `drawn` curves. `log_density` is the model's, for these rows.

    A wrong density's p(x | θ) is no reason to prefer a draw, so the draws count equally. They are widened about their
    median over the first few, which is moved to the posterior-predictive ratios that the curves were learned on.
    """
    curves = correction._curves
    centre, first = curves.softened(log_density[..., None])[..., 0], draw_order[:DRAW_LANES]
    shift, unchanged = np.full(centre.shape, np.nan), ~_has_evidence(log_density)

    def soft_draws(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return curves.softened(model.score(rows, draws).transpose(1, 2, 0))

    def align(rows: np.ndarray, soft: np.ndarray) -> None:
        ordered = np.sort(soft[..., : len(first)])
        median = (ordered[..., len(first) // 2] + ordered[..., (len(first) - 1) // 2]) / 2
        shift[rows] = centre[rows] - _WIDENING * median

    def score(rows: np.ndarray, draws: np.ndarray) -> np.ndarray:
        soft = soft_draws(rows, draws)
        if np.array_equal(draws[: len(first)], first):
            align(rows, soft)
        elif np.isnan(shift[rows]).any():
            for part in blocks(len(rows), BLOCK_NUMBERS // (len(first) * centre.shape[1])):
                align(rows[part], soft_draws(rows[part], first))
        soft *= _WIDENING
        soft += shift[rows, :, None]
        scores = curves.scores_under(soft, drawn[:, draws])
        scores[unchanged[rows]] = log_density[rows[unchanged[rows]], :, None]
        return scores.transpose(2, 0, 1)

    return DrawScorer(score, model.cheap_calls)


def _has_evidence(log_density: np.ndarray) -> np.ndarray:
    """A row with nothing observed keeps the class prior, and one that every label rules out stays impossible."""
    return (_largest(np.abs(log_density)) > 1e-9) & (_largest(log_density) > -np.inf)


def _largest(scores: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(scores.T).max(axis=0)  # NumPy reduces a short last axis slowly.


def _shares(counts: np.ndarray) -> np.ndarray:
    return (counts + 1) / (counts + 1).sum()


def _log_losses(
    log_density: np.ndarray, y: np.ndarray, log_shares: np.ndarray, confusion: np.ndarray | None
) -> np.ndarray:
    """Of the recorded labels."""
    if confusion is not None:
        return -special.logsumexp(special.log_softmax(log_density + log_shares, axis=1), axis=1, b=confusion.T[y])
    return np.logaddexp(0, -log_odds(log_density, log_shares)[np.arange(len(y)), y])
