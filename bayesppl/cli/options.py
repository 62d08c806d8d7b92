"""The options that several commands share, in groups, and the decorator that spreads a group over a command."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ..errors import InputError

Data = Annotated[Path, Argument(metavar="DATA", help="A table: text, a workbook, Parquet, ARFF, SPSS, Stata or SAS.")]
SavedFit = Annotated[Path, Argument(metavar="FIT.nc", help="A fit saved by fit or update.")]
DeclaredModel = Annotated[
    str | None, Option("--model", metavar="FILE.py:FUNCTION", help="The declared density, if the fit used one.")
]
ClassPrior = Annotated[
    list[str] | None, Option(metavar="LABEL=SHARE", help="Fix the label shares. Give one for every label.")
]
RowClassPrior = Annotated[
    list[str] | None,
    Option(
        "--class-prior",
        metavar="LABEL=SHARE",
        help="Fix the label shares. Give one for every label. LABEL=COLUMN gives each row a prior of its own.",
    ),
]
Per = Annotated[str | None, Option(metavar="COLUMN", help="One answer for each value, from all of its rows.")]
Without = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="Integrate these features out, whatever they hold.")
]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same answers.")]


@dataclass(frozen=True)
class FileOptions:
    sep: Annotated[
        str | None,
        Option(metavar="CHAR", help='The separator, "tab" or "space". By default it is found from the file.'),
    ] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252 or gbk. By default UTF-8.")] = None
    decimal: Annotated[str | None, Option(metavar="CHAR", help="The decimal mark. By default what fits.")] = None
    thousands: Annotated[str | None, Option(metavar="CHAR", help="The thousands separator. By default none.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="By default the first that holds a table.")] = None
    header: Annotated[bool | None, Option(help="Without one, the columns are column1, column2, ...")] = None
    skip_rows: Annotated[int | None, Option(metavar="N", help="How many rows stand above the header.")] = None
    units_row: Annotated[bool | None, Option(help="Leave out the row below the header.")] = None
    totals_row: Annotated[bool | None, Option(help="Leave out the last row.")] = None
    case: Annotated[
        Literal["merge", "keep"] | None, Option(help="Whether values that differ only in letter case are one.")
    ] = None
    na: Annotated[
        list[str] | None, Option(metavar="[COLUMN=]TEXT", help="What else means missing. Repeat it for more.")
    ] = None
    not_na: Annotated[
        list[str] | None,
        Option(metavar="[COLUMN=]TEXT", help="What is a value although it looks missing, such as NA or 999."),
    ] = None


@dataclass(frozen=True)
class RowFlags:
    """How labelled rows count: in a fit, a calibration or a report."""

    groups: Annotated[
        str | None, Option(metavar="COLUMN", help="Whose each labelled row is, such as a patient. A fit keeps this.")
    ] = None
    weights: Annotated[str | None, Option(metavar="COLUMN", help="How many times each labelled row was seen.")] = None
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="When each row was seen. By default a date whose close rows are alike."),
    ] = None
    no_time: Annotated[bool | None, Option("--no-time", help="Take the rows to have no order.")] = None
    unlabelled: Annotated[
        Literal["error", "drop", "use"] | None,
        Option(help="What to do with rows that have no label. By default error."),
    ] = None
    mislabelled: Annotated[
        list[str] | None,
        Option(
            metavar="[LABEL=]CHANCE | FILE | none",
            help="How often a true label is recorded as another. 2:18 is a Beta prior. A file has a row for each true "
            "label, which its first column names, and a column for each recorded one.",
        ),
    ] = None

    @property
    def arguments(self) -> dict[str, Any]:
        """As Python takes them."""
        if self.no_time and self.time is not None:
            raise InputError("--no-time contradicts --time. Give only one.")
        arguments = given(dataclasses.replace(self, no_time=None)) | ({"time": False} if self.no_time else {})
        if self.mislabelled:
            from .mislabelling import mislabelled_of

            arguments["mislabelled"] = mislabelled_of(self.mislabelled)
        return arguments


@dataclass(frozen=True)
class FitOptions:
    model: Annotated[
        str | None,
        Option(
            metavar="NAME | FILE.py:FUNCTION",
            help="auto (the default), gaussian, naive-bayes, student-t, mixture, spode, tan, aode, bayes-net, parzen, "
            "knn, or a declared density.",
        ),
    ] = None
    set: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An argument of the family, such as covariance=shared.")
    ] = None
    features: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Use only these columns, separated by commas.")
    ] = None
    drop: Annotated[list[str] | None, Option(metavar="COLUMNS", help="Leave these out of the features.")] = None
    kind: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=KIND", help="numeric or categorical; for naive-bayes also its own, such as count."),
    ] = None
    labels: Annotated[
        list[str] | None, Option("--labels", metavar="LABELS", help="All the labels, in order. By default sorted.")
    ] = None
    class_prior_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Learn the label shares apart for each of its values.")
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(
            metavar="ignorable | informative | COLUMNS",
            help="Take a gap as evidence in no column, in all, or in these. By default where it depends on the label.",
        ),
    ] = None
    no_groups: Annotated[
        bool | None, Option("--no-groups", help="Count each row, even if a column looks like a subject.")
    ] = None
    no_correction: Annotated[
        bool | None,
        Option(
            "--no-correction", help="Decide from the model's own probabilities, even if held-out rows contradict them."
        ),
    ] = None
    estimate: Annotated[
        Literal["posterior", "mle", "unbiased", "map"] | None,
        Option(help="By default posterior; the others are plug-ins."),
    ] = None
    sampler: Annotated[Literal["auto", "nuts"] | None, Option(help="By default exact draws where they exist.")] = None
    draws: Annotated[int | None, Option(metavar="N", help="Draws in each chain. By default 1000.")] = None
    tune: Annotated[int | None, Option(metavar="N", help="Tuning steps of NUTS. By default 1000.")] = None
    chains: Annotated[int | None, Option(metavar="N", help="By default 4.")] = None
    target_accept: Annotated[
        float | None, Option(metavar="SHARE", help="Raise it, say to 0.95, if NUTS reports divergences.")
    ] = None


@dataclass(frozen=True)
class RuleOptions:
    rule: Annotated[Path | None, Option(metavar="FILE", help="A saved rule.")] = None
    loss: Annotated[
        Path | None, Option(metavar="FILE", help="Minimum risk under this table: a column action, and one per label.")
    ] = None
    loss_encoding: Annotated[str | None, Option(metavar="NAME", help="Of the loss file. By default UTF-8.")] = None
    max_share: Annotated[
        list[str] | None, Option(metavar="ACTION=SHARE", help="Take the action for at most this share of rows.")
    ] = None
    budget: Annotated[
        list[str] | None,
        Option(metavar="ACTION:COLUMN=TOTAL", help="Keep the column's sum over the action's rows within this total."),
    ] = None
    budget_rows: Annotated[int | None, Option(metavar="N", help="How many rows a budget must last for.")] = None
    minimax: Annotated[bool, Option("--minimax", help="Guard the worst-off label, with or without --loss.")] = False
    class_prior_range: Annotated[
        list[str] | None,
        Option(metavar="LABEL=LOW:HIGH", help="Minimax over only the class priors that give the label such a share."),
    ] = None
    max_miss: Annotated[
        list[str] | None,
        Option(metavar="LABEL=SHARE", help="Neyman-Pearson: miss at most this share, with or without --loss."),
    ] = None
    null: Annotated[str | None, Option(metavar="LABEL", help="Neyman-Pearson for two labels: which to protect.")] = None
    alpha: Annotated[float | None, Option(metavar="SHARE", help="Miss at most this share of the null label.")] = None
    delta: Annotated[
        float | None, Option(metavar="P", help="Exceed --max-miss or --alpha with at most this probability.")
    ] = None
    coverage: Annotated[
        list[str] | None,
        Option(metavar="[LABEL=]SHARE", help="Give sets of labels that hold the true one at least this often."),
    ] = None
    reject_cost: Annotated[
        float | None, Option(metavar="LOSS", help="Set a row aside when its risk is above this.")
    ] = None
    min_proba: Annotated[float | None, Option(metavar="P", help="... or when no label is this probable.")] = None
    min_stability: Annotated[
        float | None, Option(metavar="SHARE", help="... or when fewer draws agree with the action.")
    ] = None
    min_typicality: Annotated[float | None, Option(metavar="P", help="... or when it is unlike every label.")] = None
    reject_action: Annotated[
        str | None, Option(metavar="NAME", help="What setting aside is called. By default reject.")
    ] = None
    calibrate: Annotated[
        Path | None, Option(metavar="DATA", help="Held-out rows to calibrate on. By default the model is used.")
    ] = None
    label_chance: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Each row's known chance of being labelled, in a calibration or a report."),
    ] = None
    sampled_by_label: Annotated[
        bool | None, Option(help="Whether those rows were sampled by label, and so are reweighted to the class prior.")
    ] = None


@dataclass(frozen=True)
class PageOptions:
    unit: Annotated[str | None, Option(metavar="TEXT", help="Of the losses, such as EUR.")] = None
    rows_per_period: Annotated[float | None, Option(metavar="N", help="Add totals for a period of N rows.")] = None
    period: Annotated[str | None, Option(metavar="NAME", help="What that period is called, such as month.")] = None
    identifiers: Annotated[
        str | None, Option(metavar="COLUMN", help="List rows by this column. By default by their position.")
    ] = None


def given(group: Any) -> dict[str, Any]:
    """The options of a group that the user set."""
    return {
        field.name: getattr(group, field.name)
        for field in dataclasses.fields(group)
        if getattr(group, field.name) is not field.default
    }


def flags(names: Any) -> str:
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a dataclass parameter as an option, and hand the command the dataclass."""
    own = inspect.signature(command).parameters
    groups = {name: one.annotation for name, one in own.items() if dataclasses.is_dataclass(one.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]
    spread = [one for name in own for one in members.get(name, {name: own[name]}).values()]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        gathered = {name: own[name].annotation(**{key: values.pop(key) for key in members[name]}) for name in groups}
        command(**values, **gathered)

    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in spread}
    return run
