"""`report`: judge a policy, gather the sections, sum them up, and write the page."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

import jinja2
import numpy as np

from ..data import RowOptions, UserTable, as_frame, find_column
from ..decisions import Rule, Tone, checked_rule, describe
from ..densities import require_refittable
from ..errors import InputError, UnsupportedError, require_count
from ..evaluation import MOST_KEPT_FITS
from ..fitting import Fit, FitRecord, record_of
from ..notices import Notice, noting
from ..progress import track
from ..storage import PathLike, replacing
from ..wording import capitalised, counted, name, short
from .blocks import Section
from .context import ReportContext
from .policy_in_words import policy_in_words
from .presentation import Presentation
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
    label_chance: Any = None,
    sampled_by_label: bool = False,
    per: Any = None,
    folds: int | None = None,
    unit: str | None = None,
    rows_per_period: float | None = None,
    period: str | None = None,
    identifiers: bool | str = False,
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
        Columns to give rates by. They need not be features. Each group is compared with the largest, and its
        probabilities are checked. A numeric column of over 12 values is cut into five bands.
    against : str or array, optional
        The action that the current policy took for each row, by the names of the rule's actions. The page then gives
        the paired difference in loss and the rows that change. A row with a missing cell is left out of that.
    label_chance : str or array, optional
        Each row's known chance of being labelled, as in `evaluate`. Without it, labels that depend on the features or
        on `against` give ranges and a break-even.
    sampled_by_label : bool
        The rows' label shares are not the population's, so every figure is reweighted to the fit's class prior. By
        default the rows count as they are, and the loss under a fixed class prior stands beside theirs.
    per : str or array, optional
        Judge one decision for each subject, from all of its rows, as in `Fit.predict`. `by` and `against` are then read
        in each subject's last row.
    folds : int, optional
        Judge by cross-validation instead. `data` is then the rows that the fit was trained on, its density is fitted
        again without each fold, and the rule is calibrated inside each. The folds follow the fit's groups, weights,
        label order and informative gaps. With `time`, they judge only later rows.
    unit : str, optional
        Of the losses, such as "€" or "hours".
    rows_per_period : float, optional
        How many decisions a period has, which adds totals.
    period : str, optional
        What that period is called, such as "month".
    identifiers : bool or str
        Rows are listed by their position in `data`, from 0. True shows their index instead, or with `per` their
        subject, and a name shows that column.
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
    presentation = Presentation(unit, rows_per_period, period, identifiers or False)
    if unit is not None and describe(rule).loss is None and describe(rule).aside_cost is None:
        raise InputError(f"unit is {unit!r}, but the rule has no loss, so it only counts errors. Give it a loss.")
    if not isinstance(presentation.identifiers, bool):
        UserTable.of(data).cells(identifiers, "identifiers")
    if folds is not None:
        _check_folds(record, folds)
    wanted: Any = [] if by is None else [by] if np.ndim(by) == 0 else by
    makers = section_makers([find_column(columns, column, "by column") for column in wanted])
    # The path is entered first, so that a bad one is refused before the slow work. The context keeps the notices of
    # judging; the sections score samples of the same rows again, and would only repeat them with other numbers.
    with replacing(path) as scratch, noting(hold=Notice):
        context = ReportContext.of(
            fit,
            rule,
            data,
            folds,
            seed,
            against,
            per,
            label_chance=label_chance,
            sampled_by_label=sampled_by_label,
            presentation=presentation,
            **row_options,
        )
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
        conventions += " Rates and losses are reweighted to the class prior."
    if context.ranges is not None:
        conventions += " A range is what the unseen labels allow, and its small type allows for chance too."
    if context.presentation.identifiers is False:
        conventions += " Rows are listed by their position in the table, from 0."
    return {
        "byline": _byline(context),
        "policy": policy_in_words(context),
        "cost": [" ".join(section.opening) for section in sections if section.opening],
        "tone": verdict.tone,
        "verdict": _VERDICTS[verdict.tone],
        "concerns": verdict.concerns,
        "statements": verdict.statements,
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
    if context.partly is not None and not context.cross_validated:
        how += f" with a label and {context.partly.rows.seen @ ~context.partly.labelled:,.0f} without"
    policy = "" if record.policy_id is None else f"Policy {record.policy_id} · "
    return f"{policy}{model}, {trained} · {rule} · judged {how}"
