"""The commands and their arguments. The work is imported inside each one."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .messages import plain_messages, show
from .options import (
    ClassPrior,
    Data,
    DeclaredModel,
    FileOptions,
    FitOptions,
    PageOptions,
    Per,
    RowClassPrior,
    RowFlags,
    RuleOptions,
    SavedFit,
    Seed,
    Without,
    with_groups,
)

FitOrPolicy = Annotated[Path, Argument(metavar="POLICY | FIT.nc", help="A saved policy, or a fit to use with a rule.")]

app = typer.Typer(
    help="Bayesian decisions from a table: learn each label's density, choose actions, and report on them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(asked: bool) -> None:
    if asked:
        from .. import __version__

        show(f"bayesppl {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.html")] = Path("bayesppl-report.html"),
) -> None:
    """Sample a model of real data, compare five rules, write a report."""
    with plain_messages():
        from .demo import run_demo

        run_demo(output)


@app.command()
@with_groups
def fit(
    *,
    data: Data,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that holds the labels. Without one, give --labels.")
    ] = None,
    output: Annotated[Path, Option("-o", "--output", metavar="FIT.nc")],
    fitting: FitOptions,
    rows: RowFlags,
    class_prior: ClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Learn from labelled rows and save the fit.

    The options that say how to read DATA are saved with it, and apply to later files.
    """
    with plain_messages(fitting.model):
        from .fit import run_fit

        run_fit(data, target, output, fitting, rows, class_prior, seed, file)


@app.command()
@with_groups
def update(
    *,
    saved: SavedFit,
    data: Data,
    output: Annotated[Path, Option("-o", "--output", metavar="NEW.nc")],
    model: DeclaredModel = None,
    rows: RowFlags,
    class_prior: ClassPrior = None,
    file: FileOptions,
) -> None:
    """Add labelled rows to a fit and save the new fit."""
    with plain_messages(model):
        from .update import run_update

        run_update(saved, data, output, model, rows, class_prior, file)


@app.command()
@with_groups
def rule(
    *,
    saved: SavedFit,
    output: Annotated[Path, Option("-o", "--output", metavar="RULE.json")],
    model: DeclaredModel = None,
    per: Per = None,
    without: Without = None,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: RowClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Build a rule, calibrate it for a fit, and save it.

    With --rule, calibrate a saved rule again, as is needed after an update.
    """
    with plain_messages(model):
        from .rule import run_rule

        run_rule(saved, output, model, per, without, policy, rows, class_prior, seed, file)


@app.command("policy")
@with_groups
def write_policy(
    *,
    saved: SavedFit,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.policy")],
    model: DeclaredModel = None,
    required: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Refer a row that lacks any of these cells.")
    ] = None,
    refer: Annotated[str, Option(metavar="NAME", help="What referring is called.")] = "refer",
    keep_rows: Annotated[
        bool, Option("--keep-rows", help="Let the file hold training rows, as parzen and knn need.")
    ] = False,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: ClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Bind a fit, a class prior and a rule into one file that holds no training row.

    decide, report and monitor take it in place of a fit and a rule. It refers a row in which nothing is observed, a
    required cell is missing, or a number is far outside its training range.
    """
    with plain_messages(model):
        from .policy import run_policy

        run_policy(saved, output, model, required, refer, keep_rows, policy, rows, class_prior, seed, file)


@app.command()
@with_groups
def decide(
    *,
    saved: FitOrPolicy,
    data: Data,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="A .csv or .parquet. By default standard output.")
    ] = None,
    model: DeclaredModel = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Copy these columns to the output, as they are written.")
    ] = None,
    reasons: Annotated[
        int, Option(metavar="N", min=0, help="Add each row's N strongest weights of evidence.", show_default=False)
    ] = 0,
    against: Annotated[
        str | None, Option(metavar="LABEL", help="Give only the reasons that speak for this label, such as a default.")
    ] = None,
    named: Annotated[
        list[str] | None,
        Option(metavar="REASON=COLUMNS", help="With --against, weigh these columns together under one name."),
    ] = None,
    spread: Annotated[bool, Option(help="Stability and regret, which score each row under many draws.")] = True,
    all_draws: Annotated[
        bool, Option("--all-draws", help="Use every draw for those, and do not stop once they are close enough.")
    ] = False,
    no_feed_check: Annotated[
        bool, Option("--no-feed-check", help="Decide even if a column is blank throughout, or far outside its range.")
    ] = False,
    per: Per = None,
    without: Without = None,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: RowClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Choose an action for each row and write CSV or Parquet.

    Without rule options the action is the most probable label. DATA may be of any length, unless --per is given.
    """
    with plain_messages(model):
        from .decide import Extras, run_decide

        extras = Extras(keep or [], reasons, against, named or [], spread, all_draws, not no_feed_check)
        run_decide(saved, data, output, model, extras, per, without, policy, rows, class_prior, seed, file)


@app.command()
@with_groups
def report(
    *,
    data: Data,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.html")],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="Fit on DATA with these labels, and judge by cross-validation.")
    ] = None,
    saved: Annotated[
        Path | None, Option("--policy", "--fit", metavar="FILE", help="Judge this saved policy, or fit, on DATA.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Also give rates by the groups in these columns.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare with the current policy, whose actions are in this column.")
    ] = None,
    per: Per = None,
    page: PageOptions,
    policy: RuleOptions,
    fitting: FitOptions,
    rows: RowFlags,
    class_prior: ClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Judge a rule on labelled rows and write an HTML report."""
    with plain_messages(fitting.model):
        from .report import run_report

        run_report(data, output, target, saved, by, against, per, page, policy, fitting, rows, class_prior, seed, file)


@app.command()
@with_groups
def monitor(
    *,
    saved: FitOrPolicy,
    data: Data,
    reference: Annotated[Path, Option(metavar="FILE", help="Labelled rows that the fit has not seen.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE.html")],
    model: DeclaredModel = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Periods, or dates to cut into months. By default all rows are one.")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="A change that may cost less of the reference's loss needs no attention. By default 0.05.",
        ),
    ] = None,
    per: Per = None,
    policy: RuleOptions,
    rows: RowFlags,
    class_prior: ClassPrior = None,
    seed: Seed = None,
    file: FileOptions,
) -> None:
    """Check that a policy still holds on new rows, and write an HTML page.

    DATA needs no labels, and may have them for only some rows. The exit code is 3 if any period needs attention.
    """
    with plain_messages(model):
        from .monitor import run_monitor

        needs_attention = run_monitor(
            saved, data, reference, output, model, by, tolerance, per, policy, rows, class_prior, seed, file
        )
    if needs_attention:
        raise typer.Exit(3)
