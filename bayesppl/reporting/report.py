"""`report`: judge a policy, gather the sections, sum them up, and write the page."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..data import as_frame, find_column
from ..decisions import Rule, Tone, checked_rule
from ..errors import InputError, UnsupportedError, require_count
from ..evaluation import MOST_KEPT_FITS
from ..fitting import Fit, FitRecord, SamplingProblems, record_of
from ..notices import Notice, noting
from ..progress import track
from ..storage import PathLike, replacing
from ..wording import capitalised, counted, joined, name, short
from .blocks import Concern, Section
from .context import ReportContext
from .sections.costs import costs
from .sections.evidence import influence, least_certain
from .sections.model import model, predictive
from .sections.policy import premises, promise
from .sections.probabilities import probabilities
from .sections.provenance import provenance
from .sections.rates import actions, groups
from .sections.sensitivity import sensitivity
from .sections.unusual import unusual

_VERDICTS: dict[Tone, str] = {
    "good": "These checks found no reason for doubt.",
    "caution": "Use it with care.",
    "alarm": "Do not rely on it as it stands.",
}
_MOST_WARNINGS = 8


def report(
    fit: Fit,
    rule: Rule | None,
    data: Any,
    path: PathLike,
    *,
    by: str | Sequence[str] | None = None,
    folds: int | None = None,
    title: str | None = None,
    seed: int = 0,
) -> Path:
    """Judge a policy on labelled rows, and write the findings as one self-contained HTML file.

    Warnings raised while judging go to the top of the page.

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
        Columns to give rates by. They need not be features. A measurement is cut into five bands.
    folds : int, optional
        Judge by cross-validation instead. `data` is then the rows that the fit was trained on, its density is fitted
        again without each fold, and the rule is calibrated inside each.
    title : str, optional
    seed : int
        For the folds, the simulations, and the samples that a large table's costlier sections use.

    Returns
    -------
    Path
        Where the report is.

    Raises
    ------
    InputError
        If the rows lack their labels, the rule cannot decide them, or the path cannot be written.
    UnsupportedError
        If `folds` is given for a fit with known parameters.
    """
    record, rule, frame = record_of(fit), checked_rule(rule), as_frame(data)
    require_count("seed", seed, 0)
    if folds is not None:
        _check_folds(record, folds)
    wanted: Any = [] if by is None else [by] if np.ndim(by) == 0 else by
    grouped = [partial(groups, column=find_column(frame.columns, column, "by column")) for column in wanted]
    makers: list[Callable[[ReportContext], Section]] = [promise, premises, costs, actions, *grouped]
    makers += [probabilities, model, predictive, unusual, sensitivity, influence, least_certain, provenance]
    with replacing(path) as scratch:  # Entered first, so that a bad path is refused before the slow work.
        with noting(hold=Notice) as notices:
            context = ReportContext.of(fit, rule, frame, folds, seed)
        steps = track(makers, "Making the report", show=record.options.progress)
        # The sections score samples of the same rows again, and would only repeat those notices with other numbers.
        with closing(steps), noting(hold=Notice):  # type: ignore[type-var]
            sections = [make(context) for make in steps]
        page = _template().render(
            title=f"Decision report: {name(fit.target)}" if title is None else title,
            summary=_summary(context, sections, notices),
            sections=[section for section in sections if section.blocks],
        )
        scratch.write_text(page.lstrip(), encoding="utf-8", errors="replace")
    return Path(path).expanduser()


def _check_folds(record: FitRecord, folds: int) -> None:
    require_count("folds", folds, 2)
    if folds > MOST_KEPT_FITS:
        raise InputError(f"folds is {folds:,}, but a report takes at most {MOST_KEPT_FITS}. Five or ten are usual.")
    if not record.n_rows:
        raise UnsupportedError(
            "Known parameters cannot be fitted again, so there is nothing to cross-validate. Leave folds out."
        )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


def _summary(context: ReportContext, sections: Sequence[Section], notices: Sequence[Notice]) -> dict[str, Any]:
    """The top of the report: what the policy is, what it will cost, and whether to trust it."""
    # The section on the model speaks of the sampling.
    warned = [str(notice) for notice in dict.fromkeys(notices) if not isinstance(notice, SamplingProblems)]
    concerns = [concern for section in sections for concern in section.concerns]
    lead = "While cross-validating: " if context.cross_validated else ""
    concerns += [Concern("caution", lead + short(text, 600)) for text in warned[:_MOST_WARNINGS]]
    if len(warned) > _MOST_WARNINGS:
        concerns.append(Concern("caution", f"There were {counted(len(warned) - _MOST_WARNINGS, 'more warning')}."))
    concerns.sort(key=lambda concern: concern.tone != "alarm")
    tone: Tone = concerns[0].tone if concerns else "good"
    passed = "; ".join(clause for section in sections for clause in section.passed)
    conventions = "Figures in small type are 90% intervals."
    if context.outcome.class_prior is not None:
        conventions += " Rates and losses are reweighted to the fixed class prior."
    return {
        "byline": _byline(context),
        "policy": _policy(context),
        "cost": " ".join(sentence for section in sections for sentence in section.opening),
        "tone": tone,
        "verdict": _VERDICTS[tone],
        "grounds": f"{capitalised(passed)}.{' However:' if concerns else ''}" if passed and tone != "alarm" else "",
        "concerns": concerns,
        "headlines": [headline for section in sections for headline in section.headlines],
        "conventions": conventions,
    }


def _byline(context: ReportContext) -> str:
    record = context.record
    model = short(repr(record.density).partition("(")[0], 60)
    trained = f"fitted to {counted(record.n_rows)}" if record.n_rows else "known parameters"
    rule = f"{context.policy.title} rule" + (" with a reject option" if context.policy.sets_aside else "")
    how = f"by {context.outcome.method}" if context.cross_validated else f"on {counted(len(context))}"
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
