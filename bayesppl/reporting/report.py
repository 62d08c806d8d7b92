"""`report`: judge a policy, gather the sections, sum them up, and write the page."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

import jinja2
import numpy as np

from ..data import RowOptions, as_frame, find_column
from ..decisions import Rule, Tone, checked_rule
from ..densities import require_refittable
from ..errors import InputError, UnsupportedError, require_count
from ..evaluation import MOST_KEPT_FITS
from ..fitting import Fit, FitRecord, record_of
from ..notices import Notice, noting
from ..progress import track
from ..storage import PathLike, replacing
from ..wording import capitalised, counted, joined, name, short
from .blocks import Section
from .context import ReportContext
from .verdict import Verdict, section_makers

_VERDICTS: dict[Tone, str] = {
    "good": "These checks found no reason for doubt.",
    "caution": "Use it with care.",
    "alarm": "Do not rely on it as it stands.",
}


def report(
    fit: Fit,
    rule: Rule | None,
    data: Any,
    path: PathLike,
    *,
    by: str | Sequence[str] | None = None,
    against: Any = None,
    per: Any = None,
    folds: int | None = None,
    title: str | None = None,
    seed: int = 0,
    **row_options: Unpack[RowOptions],
) -> Path:
    """Judge a policy on labelled rows, and write the findings as one self-contained HTML file.

    The page opens with a verdict. It names the faults that it finds in the two tables (undeclared subjects, copies, a
    counter, a sentinel, a leaking column) and in the probabilities (a shifted prevalence, a miscalibrated group, wrong
    tails), or else lists what was checked. Warnings raised while judging go there too.

    Parameters
    ----------
    fit : Fit
    rule : a rule, or None for `MinError()`
        Calibrated, if it needs that, unless `folds` is given.
    data : DataFrame
        Rows with their true labels, which neither the fit nor the rule has seen.
    path : str or Path
        An interrupted report leaves an older file there whole.
    by : str or list of str, optional
        Columns to give rates by. They need not be features. The probabilities are checked in each group. A
        measurement is cut into five bands.
    against : str or array, optional
        The action that the current policy took for each row, by the names of the rule's actions. The page then gives
        the paired difference in loss and the rows that change. A row with a missing cell is left out of that.
    per : str or array, optional
        Judge one decision for each subject, from all of its rows, as in `Fit.predict`. `by` and `against` are then read
        in each subject's last row.
    folds : int, optional
        Judge by cross-validation instead. `data` is then the rows that the fit was trained on, its density is fitted
        again without each fold, and the rule is calibrated inside each. The folds follow the fit's groups, weights,
        label order and informative gaps. With `time`, they judge only later rows.
    title : str, optional
    seed : int
        For the folds, the simulations, and the samples that a large table's costlier sections use.
    **row_options
        `groups`, `weights`, `time` and `unlabelled`, as for `fit`. By default the fit's own are followed,
        and False turns a column off. With groups, each subject counts once in every figure and check. A fit with
        groups, judged on rows whose subjects are unknown, gets a doubt.

    Returns
    -------
    Path
        Where the report is.

    Raises
    ------
    InputError
        If the rows lack their labels, the rule cannot decide them, `against` holds an action that the rule lacks, or
        the path cannot be written; or if `folds` needs groups or weights that the fit got as arrays for other rows.
    UnsupportedError
        If `folds` is given for a fit with known parameters, or with draws that were made elsewhere.
    """
    record, rule, columns = record_of(fit), checked_rule(rule), as_frame(data).columns
    require_count("seed", seed, 0)
    if folds is not None:
        _check_folds(record, folds)
    wanted: Any = [] if by is None else [by] if np.ndim(by) == 0 else by
    makers = section_makers([find_column(columns, column, "by column") for column in wanted])
    # The path is entered first, so that a bad one is refused before the slow work. The context keeps the notices of
    # judging; the sections score samples of the same rows again, and would only repeat them with other numbers.
    with replacing(path) as scratch, noting(hold=Notice):
        context = ReportContext.of(fit, rule, data, folds, seed, against, per, **row_options)
        steps = track(makers, "Making the report", show=record.options.progress)
        with closing(steps):  # type: ignore[type-var]
            sections = [make(context) for make in steps]
        page = page_template("report.html").render(
            title=f"Decision report: {name(fit.target)}" if title is None else title,
            summary=_summary(context, sections),
            sections=[section for section in sections if section.blocks],
        )
        scratch.write_text(page.lstrip(), encoding="utf-8", errors="replace")
    return Path(path).expanduser()


def _check_folds(record: FitRecord, folds: int) -> None:
    require_count("folds", folds, 2)
    if folds > MOST_KEPT_FITS:
        raise InputError(f"folds is {folds:,}, but a report takes at most {MOST_KEPT_FITS}. Five or ten are usual.")
    require_refittable(record.options)
    if not record.n_rows:
        raise UnsupportedError(
            "Known parameters cannot be fitted again, so there is nothing to cross-validate. Leave folds out."
        )


def page_template(file: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(file)


def _summary(context: ReportContext, sections: Sequence[Section]) -> dict[str, Any]:
    """The top of the report: what the policy is, what it will cost, and whether to trust it."""
    verdict = Verdict.of(context, sections)
    conventions = "Figures in small type are 90% intervals."
    if context.per is not None:
        conventions += (
            " A decision is about a subject, from all of its rows, so rates and losses count subjects. The sections on"
            " the tables, the density and the features concern single rows."
        )
    elif context.n_subjects is not None:
        conventions += f" Each of the {counted(context.n_subjects, 'subject')} counts once."
    if context.outcome.class_prior is not None:
        conventions += " Rates and losses are reweighted to the fixed class prior."
    return {
        "byline": _byline(context),
        "policy": _policy(context),
        "cost": " ".join(sentence for section in sections for sentence in section.opening),
        "tone": verdict.tone,
        "verdict": _VERDICTS[verdict.tone],
        "concerns": verdict.concerns,
        "passed": [f"{capitalised(clause)}." for clause in verdict.passed],
        "headlines": [headline for section in sections for headline in section.headlines],
        "conventions": conventions,
    }


def _byline(context: ReportContext) -> str:
    record = context.record
    model = short(repr(record.density).partition("(")[0], 60)
    trained = f"fitted to {counted(record.n_rows)}" if record.n_rows else "known parameters"
    trained += "" if record.n_subjects is None else f" of {counted(record.n_subjects, 'subject')}"
    rule = f"{context.policy.title} rule" + (" with a reject option" if context.policy.sets_aside else "")
    how = f"by {context.outcome.method}" if context.cross_validated else f"on {context.size}"
    return f"{model}, {trained} · {rule} · judged {how}"


def _policy(context: ReportContext) -> str:
    policy, actions = context.policy, [name(action) for action in context.outcome.actions]
    sentences = [short(policy.sentence, 600)]
    if policy.loss is None:
        sentences.append(f"The labels of {name(context.fit.target)} are {joined([*map(name, context.fit.labels)])}.")
    else:
        sentences.append(f"The actions are {joined(actions)}.")
    if policy.check_promise is None and not context.cross_validated:  # A promise has a section of its own.
        sentences += policy.findings
    return " ".join(sentences)
