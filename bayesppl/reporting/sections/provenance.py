"""Where the figures come from, and whether the judged rows were really new."""

import datetime
import hashlib
import platform
from importlib import metadata

import numpy as np
import pandas as pd

from ... import __version__
from ...data import Overlap, find_column
from ...decisions import losses_for
from ...wording import capitalised, counted, percent
from ..blocks import Concern, Facts, Paragraph, Section
from ..context import MUCH_REUSED, ReportContext

_PACKAGES = ("pymc", "nutpie", "arviz", "numpy", "scipy", "pandas", "scikit-learn")
#: With fewer independent rows, a 90% interval for a rate can reach over 10 points to either side.
_FEW_ROWS = 50


def provenance(context: ReportContext) -> Section:
    section, record = Section("Provenance"), context.record
    if context.cross_validated:
        text = (
            f"Judged by {context.outcome.method}: each row was decided by a fit that had not seen it. The figures "
            "describe this way of fitting, on somewhat fewer rows than the final fit has."
        )
        section.blocks.append(Paragraph(text))
        section.passed.append("every row was decided by a fit that had not seen it")
    for overlap in context.overlaps:
        finding = _finding(overlap)
        section.blocks.append(Paragraph(finding, "alarm" if overlap.reused else None))
        if overlap.reused:
            section.concerns.append(
                Concern("alarm" if overlap.share >= MUCH_REUSED else "caution", f"{overlap.kind} rows", finding)
            )
        elif not overlap.ruled_out:
            section.passed.append(f"it cannot be told from the rows whether they were held out from {overlap.kind}")
    unchecked = (
        record.n_rows and not context.cross_validated and all(own.kind != "training" for own in context.overlaps)
    )
    if unchecked:
        holder = "The fit" if record.policy_id is None else "A policy"
        text = f"{holder} keeps no trace of its training rows, so it cannot be told whether the judged rows are new."
        section.blocks.append(Paragraph(text))
        section.concerns.append(Concern("statement", "training rows", text))
    elif context.overlaps and all(overlap.ruled_out for overlap in context.overlaps):
        section.passed.append("the judged rows are new to the model")
    if context.worth < _FEW_ROWS:
        n_worth = max(round(context.worth), 1)
        worth = "" if n_worth == context.n_rows else f", worth about {counted(n_worth, 'independent row')}"
        text = f"With only {context.size} to judge{worth}, every figure is rough."
        section.concerns.append(Concern("caution", "few rows", text))
    partly = context.partly
    unlabelled = "" if partly is None else f" with a label, and {partly.rows.seen @ ~partly.labelled:,.0f} without"
    versions = [f"bayesppl {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{package} {metadata.version(package)}" for package in _PACKAGES]
    facts = [
        *([] if record.policy_id is None else [("Policy", record.policy_id)]),
        ("Training rows", f"{record.n_rows:,}" if record.n_rows else "none: the parameters were given"),
        ("Calibration", _calibration(context)),
        (f"Judged {context.unit}s", f"{context.n_rows:,}" + unlabelled),
        ("Data hash", _data_hash(context)),
        ("Fit fingerprint", record.fingerprint),
        ("Seeds", f"{record.options.seed} for the fit, {context.seed} for this report"),
        ("Versions", ", ".join(versions)),
        ("Made on", datetime.date.today().isoformat()),
    ]
    section.blocks.append(Facts(facts))
    return section


def _finding(overlap: Overlap) -> str:
    kind = overlap.kind
    if np.isnan(overlap.share):
        return f"The judged rows are too few beside the {kind} rows to check whether they are among them."
    alike = "are identical to" if kind == "training" else "score exactly like"
    seen = f"{'about ' if overlap.sampled else ''}{percent(overlap.share)} of the judged rows {alike} {kind} rows"
    if overlap.reused:
        remedy = "held-out rows, or by cross-validation" if kind == "training" else "held-out rows"
        return f"Judged on {kind} rows: {seen}, so the figures are likely to flatter the policy. Judge it on {remedy}."
    if overlap.share == 0:
        return f"None of the judged rows {'that could be checked ' if overlap.sampled else ''}repeats a {kind} row."
    chance = f" The {kind} rows repeat each other too, so chance can explain that." if overlap.by_chance else ""
    return f"{capitalised(seen)}.{chance}"


def _calibration(context: ReportContext) -> str:
    if not context.calibrations:
        return "none: this rule needs none"
    calibration = context.calibrations[0]
    rows, figures = counted(calibration.n_rows), calibration.figures
    if calibration.source == "training":
        rows = f"{counted(calibration.n_rows, 'training row')}, each scored as if it were new"
    elif "share_trained_on" in figures:
        rows += f", of which the fit was trained on about {figures['share_trained_on']:.0%}"
    elif "share_of_training_subjects" in figures:
        rows += f"; the fit was trained on {figures['share_of_training_subjects']:.0%} of their subjects"
    else:
        rows = counted(calibration.n_rows, "simulated row" if calibration.source == "model" else "held-out row")
    return f"inside each fold, on about {rows}" if context.cross_validated else rows


def _data_hash(context: ReportContext) -> str:
    """SHA-256 over the judged rows' cells, in the columns that the fit and the loss use, and their design."""
    fit, table, digest = context.fit, context.table, hashlib.sha256()
    for column in (*fit.features, *fit.covariates, fit.target, *losses_for(context.rule, fit.labels).columns):
        cells = table.frame[find_column(table.frame.columns, column)]
        cells = cells.where(cells.notna()) + 0.0 if cells.dtype.kind == "f" else cells  # One NaN, and one zero.
        digest.update(column.encode() + pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes())
    for array in (table.rows.design.groups, table.rows.design.frequencies, table.rows.design.times):
        digest.update(b"" if array is None else array.tobytes())
    if context.partly is not None:  # The unlabelled rows count by their actions and their weights.
        digest.update(context.partly.rows.codes.astype(np.int64).tobytes() + context.partly.weighted.count.tobytes())
    return digest.hexdigest()
