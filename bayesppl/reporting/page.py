"""`report`: judge a policy, gather the sections, and write the page."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..assessment.cross_validation import _MOST_KEPT_FITS
from ..assessment.evaluation import checked_rule
from ..data.atomic import PathLike, replacing
from ..data.frames import as_frame, find_column
from ..decisions.rule import Rule
from ..errors import BayesWarning, InputError, UnsupportedError, require_count
from ..fitting.result import Fit
from ..plot.style import require_instance
from ..progress import track
from .blocks import Section
from .judged import Judged
from .sections.actions import actions
from .sections.cases import least_certain
from .sections.costs import costs
from .sections.groups import groups
from .sections.influence import influence
from .sections.model import model
from .sections.predictive import predictive
from .sections.premises import premises
from .sections.probabilities import probabilities
from .sections.promise import promise
from .sections.provenance import provenance
from .sections.sensitivity import sensitivity
from .sections.unusual import unusual
from .summary import Summary
from .wording import name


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
    """
    require_instance(fit, Fit, "bp.fit")
    rule, frame = checked_rule(rule), as_frame(data)
    require_count("seed", seed, 0)
    if folds is not None:
        _check_folds(fit, folds)
    wanted: Any = [] if by is None else [by] if np.ndim(by) == 0 else by
    grouped = [partial(groups, column=find_column(frame.columns, column, "by column")) for column in wanted]
    makers: list[Callable[[Judged], Section]] = [promise, premises, costs, actions, *grouped, probabilities, model]
    makers += [predictive, unusual, sensitivity, influence, least_certain, provenance]
    with replacing(path) as scratch:  # Entered first, so that a bad path is refused before the slow work.
        with _collected_warnings() as warned:
            judged = Judged.of(fit, rule, frame, folds, seed)
        steps = track(makers, "Making the report", show=fit._record.options.progress)
        # The sections score samples of the same rows again, and would only repeat those warnings with other numbers.
        with closing(steps), warnings.catch_warnings(action="ignore", category=BayesWarning):  # type: ignore[type-var]
            sections = [make(judged) for make in steps]
        page = _template().render(
            title=f"Decision report: {name(fit.target)}" if title is None else title,
            summary=Summary.of(judged, sections, warned),
            sections=[section for section in sections if section.blocks],
        )
        scratch.write_text(page.lstrip(), encoding="utf-8", errors="replace")
    return Path(path).expanduser()


def _check_folds(fit: Fit, folds: int) -> None:
    require_count("folds", folds, 2)
    if folds > _MOST_KEPT_FITS:
        raise InputError(f"folds is {folds:,}, but a report takes at most {_MOST_KEPT_FITS}. Five or ten are usual.")
    if not fit._record.n_rows:
        raise UnsupportedError(
            "Known parameters cannot be fitted again, so there is nothing to cross-validate. Leave folds out."
        )


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """The library's own warnings, once each, in a list that fills when the block ends. Others pass through."""
    texts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BayesWarning)
        yield texts
    for warning in caught:
        text = str(warning.message)
        if warning.category is not BayesWarning:
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        elif text not in texts and not text.startswith("The sampling has problems"):  # The diagnostics say that.
            texts.append(text)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")
