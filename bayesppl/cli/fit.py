"""The command `fit`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from .. import fit as learn
from ..data import Column, is_date
from ..densities import Density
from ..errors import InputError
from ..fitting import AllBut, Fit, record_of
from ..io import TableFile, open_table, typed_by_look
from ..wording import listed
from .arguments import class_prior_of, columns_of, density_of, model_file, pairs, reading_of, split_names
from .messages import say, show
from .options import FileOptions, FitOptions, RowFlags, given
from .outputs import require_free
from .tables import describe_reading, named_columns, roles_of

_SAMPLING = ("estimate", "sampler", "draws", "tune", "chains")


def run_fit(
    data: Path,
    target: str | None,
    output: Path,
    options: FitOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
) -> None:
    require_free(output, data, model_file(options.model))
    fit, _ = fit_to_file(data, target, options, rows, class_prior, seed, file)
    save_and_show(fit, output)


def save_and_show(fit: Fit, output: Path) -> None:
    fit.save(output)
    show(fit)
    say(f"Saved the fit to {output}")


def fit_to_file(
    data: Path,
    target: str | None,
    options: FitOptions,
    rows: RowFlags,
    class_prior: list[str] | None,
    seed: int | None,
    file: FileOptions,
    also: Callable[[TableFile], list[str]] = lambda _: [],
    of_policy: Mapping[str, str | None] | None = None,
) -> tuple[Fit, pd.DataFrame]:
    """The fit, and the rows that it learned from, with the columns that `also` picks even if they are no features.

    A column `of_policy`, under its flag, is no feature unless it is asked for: a rule must not lean on the policy that
    it is to replace.
    """
    density, shares = density_of(options.model, options.set), class_prior_of(class_prior)
    if options.no_groups and rows.groups is not None:
        raise InputError("--no-groups contradicts --groups. Give only one.")
    sampling = {name: value for name, value in given(options).items() if name in _SAMPLING}
    with open_table(data, reading_of(file)) as table:
        labelled = target is not None
        if not labelled and not options.labels:
            raise InputError("Name the column of labels with --target. To fit with none, list them with --labels.")
        target = "" if target is None else table.find(target, "target")
        chosen, dropped = columns_of(options.features, table, "--features"), columns_of(options.drop, table, "--drop")
        if target in chosen + dropped:
            raise InputError(f"The target {target!r} cannot be in --features or --drop. Take it out.")
        design = named_columns(rows, table)
        if options.class_prior_by is not None:
            design["class_prior_by"] = table.find(options.class_prior_by, "--class-prior-by column")
        current = [table.find(name, f"{flag} column") for flag, name in (of_policy or {}).items() if name is not None]
        unwanted = {target, *(name for name in [*design.values(), *current] if name not in chosen)}
        offered = [name for name in table.names if name not in table.index_names]
        names = [name for name in chosen or offered if name not in {*unwanted, *dropped}]
        kinds = pairs(options.kind, "--kind", "region=categorical")
        kinds = {table.find(name, "--kind column"): kind for name, kind in kinds.items()}
        density = _with_kinds(density, {name: kind for name, kind in kinds.items() if name in names})
        # Two values may be numbers or words.
        types = {name: kind if kind == "categorical" else "numeric" for name, kind in kinds.items() if kind != "binary"}
        others, missing = also(table), _missing(options.missing, table)
        # A column that is no feature may still say whose the rows are, or when. As text, it cannot be refused.
        seeks = rows.groups is None and not (options.no_groups and "time" in rows.arguments)
        unchosen = [name for name in offered if seeks and name not in {*names, *unwanted, *table.uncalculated}]
        as_text = {name: "text" for name in unchosen if name not in {*types, *others}}
        passed = list(dict.fromkeys([*names, *[target] * labelled, *design.values(), *unchosen]))
        indexes = [
            name for name in table.index_names if seeks and name in table.names and name not in {*passed, *unwanted}
        ]
        frame = typed_by_look(table, list(dict.fromkeys([*passed, *others, *indexes])), types | as_text)
    passed += [name for name in indexes if name in frame and is_date(frame[name])]
    for name in as_text.keys() & set(frame.columns):
        with suppress(ValueError):
            frame[name] = pd.to_numeric(frame[name].astype(object))
    if labelled and frame[target].dtype == float and frame[target].hasnans:  # Blanks made floats of the labels 0 and 1.
        frame[target] = frame[target].convert_dtypes()
    candidates = frame[[name for name in passed if name in frame]]
    arguments: dict[str, Any] = sampling | rows.arguments | design | ({"groups": False} if options.no_groups else {})
    fit = learn(
        density,
        candidates,
        target if labelled else None,
        features=names if chosen else AllBut(name for name in dropped if name not in design.values()),
        labels=_labels(options.labels, frame.get(target, pd.Series())),
        missing=missing,
        not_na={name: table.reading.numbers_not_missing_in(name) for name in candidates.columns},
        class_prior=shares,
        correct=not options.no_correction,
        sample_kwargs=None if options.target_accept is None else {"target_accept": options.target_accept},
        seed=seed,
        **arguments,
    )
    columns = [*record_of(fit).layout.columns, *[Column(target, fit.labels)] * labelled]
    roles = roles_of({column.name: column for column in columns}, fit)
    found = {"groups": record_of(fit).reading.groups, "time": record_of(fit).reading.time}
    design |= {argument: name for argument, name in found.items() if name is not None and name in table.names}
    roles |= {name: f"the {argument}".replace("class_prior_by", "populations") for argument, name in design.items()}
    describe_reading(data, table, len(frame), roles, frame.isna().sum().to_dict())
    positions = {"columns": table.names, "target": target} if file.header is False else {}
    return Fit(replace(record_of(fit), file_reading=table.reading.to_json() | positions)), frame


def _missing(texts: list[str] | None, table: TableFile) -> str | list[str]:
    if texts in (None, ["auto"], ["informative"], ["ignorable"]):
        return texts[0] if texts else "auto"
    return columns_of(texts, table, "--missing")


def _labels(texts: list[str] | None, target: pd.Series) -> list[str] | None:
    return [label.strip() for label in split_names(texts, target.dropna().unique())] if texts else None


def _with_kinds(density: Density, kinds: dict[str, str]) -> Density:
    """Numeric or categorical is a matter of reading the file. A finer kind is for a family that takes `kinds`."""
    finer = {name: kind for name, kind in kinds.items() if kind not in ("numeric", "categorical")}
    if finer and "kinds" in [field.name for field in fields(density)]:
        if vars(density)["kinds"] is not None:
            raise InputError("Give kinds either with --kind or with --set kinds=..., not both.")
        return replace(density, kinds=finer)  # type: ignore[call-arg]
    if unknown := [kind for kind in finer.values() if kind != "normal"]:
        raise InputError(
            f"--kind is {listed(unknown)}, but this model tells only numeric from categorical. "
            "For finer kinds, use --model naive-bayes."
        )
    return density
