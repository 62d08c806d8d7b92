"""The training table and the judged table: their subjects and weights, and the faults of their rows and columns."""

import numpy as np

from ...data import Doubt, UnlabelledRows
from ...wording import counted, name, short, spelled
from ..blocks import Concern, Facts, Paragraph, Section
from ..context import ENOUGH_ROWS, MUCH_REUSED, ReportContext

#: For each fault of a table, what the verdict calls it, and the clause that says it was looked for in vain.
_FAULTS = {
    "subjects": ("Several rows of one subject", "no column looks like an undeclared subject"),
    "copies": ("Copies", "the judged rows hold no more copies than chance explains"),
    "counter": ("A counter", "no column is a row counter"),
    "sentinel": ("A sentinel", "no feature holds a sentinel, a code for a missing value"),
    "leak": ("A leak", "no single feature gives the label away"),
    "time": ("Neighbours in time", ""),
    "selection": ("Selected labels", ""),
    "gaps": ("Gaps that depend on the label", ""),
}
#: A table whose size is within this share of the training table's gives practically the same fit.
_SAME_SIZE = 0.1


def tables(context: ReportContext) -> Section:
    section = Section("The rows and their subjects")
    section.blocks.append(Facts([("Training", _training(context)), ("Judged", _judged(context))]))
    _check_subjects(context, section)
    _check_training_size(context, section)
    section.concerns += [_concern(context, doubt, where) for doubt, where in _each_fault_once(context)]
    if len(context.table.rows) >= ENOUGH_ROWS:
        found = {concern.fault for concern in section.concerns}
        found |= {"subjects"} if context.n_subjects is not None else set()
        section.passed += [clause for fault, (_, clause) in _FAULTS.items() if clause and fault not in found]
    return section


def _each_fault_once(context: ReportContext) -> list[tuple[Doubt, str]]:
    """With the words that say which table has it."""
    training, judged = context.faults
    if context.partly is not None:  # The page opens with it.
        training = [doubt for doubt in training if doubt.fault != "selection"]

    def among(doubt: Doubt, others: list[Doubt]) -> bool:
        alike = (other for other in others if (other.fault, other.handled) == (doubt.fault, doubt.handled))
        return any(set(doubt.columns) <= set(other.columns) for other in alike)

    if context.cross_validated:  # The two are one table.
        return [(doubt, "") for doubt in [*judged, *(doubt for doubt in training if not among(doubt, judged))]]
    both = " in the training table, and in the judged one too"
    placed = [(doubt, both if among(doubt, judged) else " in the training table") for doubt in training]
    return placed + [(doubt, " in the judged table") for doubt in judged if not among(doubt, training)]


def _concern(context: ReportContext, doubt: Doubt, where: str) -> Concern:
    title = _FAULTS.get(doubt.fault, ("A fault",))[0]
    text = f"{title}{where}: {short(doubt.message(), 600)}"
    if doubt.handled:
        return Concern("statement", doubt.fault, text, () if doubt.fault == "subjects" else doubt.columns)
    if doubt.fault != "subjects":
        # Gaps that the fit ignores are evidence that it goes without, which the realised figures include.
        return Concern("caution", doubt.fault, text, doubt.columns, if_harmful=doubt.fault == "gaps")
    if context.cross_validated and context.n_subjects is None:
        return Concern("alarm", "subjects", f"{text} The folds split the subjects, so the figures may flatter.")
    return Concern("caution", "subjects", text)


def _training(context: ReportContext) -> str:
    record = context.record
    if not record.n_rows:
        return "None: the parameters were given."
    whose = "" if record.n_subjects is None else f" of {counted(record.n_subjects, 'subject')}"
    return " ".join([f"{counted(record.n_rows)}{whose}.", *record.design_in_words()])


def _judged(context: ReportContext) -> str:
    table, sentences = context.table, [f"{context.size}."]
    if context.n_subjects is not None:
        column = "" if table.reading.groups is None else f" in {name(table.reading.groups)}"
        sentences.append(f"Each subject{column} counts once in error rates and mean losses, however many rows it has.")
    if table.design.frequencies is not None:
        column = "" if table.reading.weights is None else f", {name(table.reading.weights)},"
        sentences.append(
            f"The table lists {counted(len(table.rows))}, and a row's weight{column} is how often it counts."
        )
    elif context.record.reading.weights is not None:
        sentences.append(f"They lack the fit's weights, {name(context.record.reading.weights)}, so each counts once.")
    if context.outcome.sample.in_time or context.outcome.sample.crossed:
        sentences.append("The intervals allow for neighbours in time being alike.")
    elif context.n_subjects is None and context.outcome.sample.groups is not None:
        sentences.append("Repeats of one record tell nothing new, and the intervals allow for that.")
    if context.outcome.sample.groups is not None:
        sentences.append(
            f"For the error rate, they are worth about {counted(round(context.worth), 'independent row')}."
        )
    for notice in context.notices:
        if isinstance(notice, UnlabelledRows):
            like = f"{notice} Nothing shows that they are unlike the others."
            sentences.append(like if context.partly is None else f"Another {notice.count:,} have no label.")
    return " ".join(sentences)


def _check_subjects(context: ReportContext, section: Section) -> None:
    record, judged = context.record, context.outcome.design.groups
    trained = None if record.rows is None else record.rows.design.groups
    if judged is None:
        if record.n_subjects is not None or record.reading.groups is not None:
            lacking = "" if record.reading.groups is None else f", as the table lacks {name(record.reading.groups)}"
            text = (
                f"The fit counts subjects, but the subjects of the judged rows are unknown{lacking}. Each row was "
                "taken for a new subject, so the intervals may be too narrow, and subjects from training would go "
                f"unnoticed. Say whose the rows are with {spelled('groups=', '--groups')}."
            )
            section.concerns.append(Concern("caution", "subjects", text))
    elif context.cross_validated:
        section.blocks.append(Paragraph("The folds kept each subject's rows together."))
        section.passed.append("each subject was judged by a fit that had seen none of its rows")
    elif trained is None:
        if record.n_rows:
            lacking = "The fit has no groups" if record.policy_id is None else "A policy holds no training subjects"
            text = f"{lacking}, so it cannot be told whether the judged subjects were in training."
            section.blocks.append(Paragraph(text))
    elif share := context.share_of_training_subjects:
        text = (
            f"{share:.0%} of the judged subjects were also in training, so the figures are likely to flatter the "
            "policy on a new subject. Hold out whole subjects."
        )
        section.blocks.append(Paragraph(text, "alarm"))
        section.concerns.append(Concern("alarm" if share >= MUCH_REUSED else "caution", "known subjects", text))
    elif common := len(np.intersect1d(trained, judged)):
        text = (
            f"Training had a subject of the same name for {common:,} of the {context.n_subjects:,} judged subjects. "
            "Their rows do not show that they are the same ones; if they are, the figures may flatter the policy."
        )
        section.blocks.append(Paragraph(text))
    else:
        section.blocks.append(Paragraph("None of the judged subjects was in training."))
        section.passed.append("the judged subjects are new to the model")


def _check_training_size(context: ReportContext, section: Section) -> None:
    """A fit that kept only statistics does not know the weights that it got as an array, so only its size tells."""
    trained, shared = round(context.record.n_labelled), round(context.table.design.seen(len(context.table.y)).sum())
    if context.cross_validated and abs(shared - trained) > max(1, _SAME_SIZE * trained):
        text = (
            f"The fit was trained on {counted(trained)}, but the folds share out {shared:,}, so the figures "
            f"describe another fit. Pass the training table, and its {spelled('weights=', '--weights')} if it had any."
        )
        section.concerns.append(Concern("caution", "other table", text))
