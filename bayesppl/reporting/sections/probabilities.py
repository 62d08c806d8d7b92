"""Whether the probabilities mean what they say."""

import numpy as np

from ... import plot
from ...evaluation import overall_reliability
from ...fitting import independent_training_rows
from ...wording import amount, counted, name, percent
from ..blocks import Cell, Concern, Picture, Section, Table, with_interval
from ..charts import drawing
from ..context import ENOUGH_ROWS, ReportContext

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

    shares = np.bincount(outcome.y, outcome.weight)
    shares = shares[shares > 0]
    entropy, impurity = float(-shares @ np.log(shares)), float(1 - shares @ shares)
    rows: list[list[str | Cell]] = [
        [Cell("Log loss", "nats; lower is better"), with_interval(evaluation.log_loss), amount(entropy)],
        [Cell("Brier score", "0 to 2; lower is better"), with_interval(evaluation.brier), amount(impurity)],
        [Cell("Calibration error", "mean gap over ten bins"), percent(evaluation.calibration_error), ""],
    ]
    if len(outcome.labels) <= _MOST_LABELS_FOR_AUC and not np.isnan(area := _area_under_roc(context)):
        rows.append([Cell("Area under ROC", "higher is better"), f"{area:.3f}", "0.500"])
    chart = drawing(lambda ax: plot.calibration(evaluation, ax=ax))
    section.blocks += [
        Picture("Probabilities against what happened", chart, "Well-calibrated points lie along the diagonal."),
        Table("Scores", ["", "This model", "Label shares alone"], rows, "The last column ignores every feature."),
    ]
    return section


def _slack(context: ReportContext) -> float:
    """A sound fit's probabilities are estimates too, which adds to the variance of a gap on new rows."""
    if context.cross_validated or not context.record.n_rows:
        return 1.0
    return float(np.sqrt(1 + min(context.worth / independent_training_rows(context.record), _MOST_OF_FIT)))


def _area_under_roc(context: ReportContext) -> float:
    evaluation = context.evaluation
    return evaluation.roc().attrs["auc"] if len(evaluation.labels) == 2 else evaluation.auc
