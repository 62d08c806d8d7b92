"""Whether the probabilities mean what they say."""

from dataclasses import replace

import numpy as np

from ... import plot
from ...evaluation import Evaluation, overall_reliability
from ...fitting import independent_training_rows
from ...wording import amount, counted, name, percent
from ..blocks import Cell, Concern, Paragraph, Picture, Section, Table, with_interval
from ..charts import drawing
from ..context import ENOUGH_ROWS, PROB, ReportContext

#: Ten bins are looked at, so each gets a wide interval. A gap must also be large and cover enough rows to matter.
_SURE = 0.999
_LARGE_GAP = 0.05
_LEAST_SHARE = 0.02
#: The most variance that is put down to the fit, against the judged rows' own. More would excuse a poor fit.
_MOST_OF_FIT = 0.5
#: Each label's area takes a sort of all the rows.
_MOST_LABELS_FOR_AUC = 10


def probabilities(context: ReportContext) -> Section:
    evaluation, outcome, section = context.evaluation, context.outcome, Section("Calibration")
    if not outcome.possible.any():
        return section
    bins = overall_reliability(outcome, _SURE).to_pandas().dropna()
    gap = (bins["observed"] - bins["predicted"]).abs()
    reach = (bins["upper"] - bins["observed"]).where(
        bins["predicted"] > bins["observed"], bins["observed"] - bins["lower"]
    )
    surely = gap > reach * _slack(context)
    off = surely & (gap > _LARGE_GAP) & (bins["share"] >= _LEAST_SHARE)
    if off.any():
        worst = bins.loc[(gap * bins["share"])[off].idxmax()]
        event = f"“{name(outcome.labels[1])}”" if len(outcome.labels) == 2 else "the most probable label"
        text = (
            f"The probabilities are off: in {counted(round(worst['rows']))} the model put {event} at about "
            f"{percent(worst['predicted'])}, but it came true for {percent(worst['observed'])}."
        )
        section.concerns.append(Concern("caution", "calibration", text))
    elif context.worth >= ENOUGH_ROWS:
        section.passed.append("over all rows, the probabilities show no clear miscalibration")

    chart = drawing(lambda ax: plot.calibration(evaluation, ax=ax))
    if outcome.corrected:
        section.opening.append(
            "Held-out training rows contradicted the density, so the policy acts on corrected probabilities."
        )
        section.blocks.append(Paragraph(_of_the_correction(context)))
    section.blocks += [
        Picture("Probabilities against what happened", chart, "Well-calibrated points lie along the diagonal."),
        _scores(context),
    ]
    return section


def _of_the_correction(context: ReportContext) -> str:
    corrections = [fold.fit.correction for fold in context.folds if fold.fit.correction is not None]
    if context.cross_validated:
        found = f"In {len(corrections)} of {len(context.folds)} folds, held-out training rows contradicted the density."
    else:
        found = (
            f"Held out, the training rows had a log loss of {amount(corrections[0].model_log_loss)} under the "
            f"density's own probabilities, and of {amount(corrections[0].log_loss)} once its ratios were corrected."
        )
    return f"{found} Every action and expected loss on this page rests on the corrected probabilities."


def _scores(context: ReportContext) -> Table:
    outcome, judged = context.outcome, {"This model": context.evaluation}
    if outcome.corrected:
        judged = {"Corrected": context.evaluation, "The model's own": Evaluation(outcome.by_the_model(), PROB)}
    each = judged.values()
    shares = np.bincount(outcome.y, outcome.weight)
    shares = shares[shares > 0]
    entropy, impurity = float(-shares @ np.log(shares)), float(1 - shares @ shares)
    rows: list[list[str | Cell]] = [
        [Cell("Log loss", "nats; lower is better"), *(with_interval(one.log_loss) for one in each), amount(entropy)],
        [Cell("Brier score", "0 to 2; lower is better"), *(with_interval(one.brier) for one in each), amount(impurity)],
        [Cell("Calibration error", "mean gap over ten bins"), *(percent(one.calibration_error) for one in each), ""],
    ]
    if not np.isnan(context.evaluation.ranked_probability_score.value):
        alone = np.bincount(outcome.y, outcome.weight, len(outcome.labels))
        blind = replace(outcome, proba=np.broadcast_to(alone, outcome.proba.shape)).ranked_probability_score
        scores = [with_interval(one.ranked_probability_score) for one in each]
        rows.append(
            [Cell("Ranked probability score", "0 to 1; lower is better"), *scores, amount(outcome.weight @ blind)]
        )
    if len(outcome.labels) <= _MOST_LABELS_FOR_AUC and not np.isnan(areas := list(map(_area_under_roc, each))).any():
        rows.append([Cell("Area under ROC", "higher is better"), *(f"{area:.3f}" for area in areas), "0.500"])
    return Table("Scores", ["", *judged, "Label shares alone"], rows, "The last column ignores every feature.")


def _slack(context: ReportContext) -> float:
    """A sound fit's probabilities are estimates too, which adds to the variance of a gap on new rows."""
    if context.cross_validated or not context.record.n_rows:
        return 1.0
    return float(np.sqrt(1 + min(context.worth / independent_training_rows(context.record), _MOST_OF_FIT)))


def _area_under_roc(evaluation: Evaluation) -> float:
    return evaluation.roc().attrs["auc"] if len(evaluation.labels) == 2 else evaluation.auc
