"""From the options' text to what it stands for: pairs, shares, columns, a density, a saved fit."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from ..data import prior_vector, text_of
from ..densities import Density, family, shell_families
from ..errors import InputError
from ..fitting import Fit, load, record_of
from ..io import Reading, Spellings, TableFile, cleaned
from ..wording import listed
from .options import FileOptions

_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


def pairs(texts: Sequence[str] | None, flag: str, example: str, *, split: Callable = str.rpartition) -> dict[str, str]:
    """NAME=VALUE options as a mapping. By default the name is the user's own text, and may hold an equals sign."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = map(cleaned, split(text, "="))
        if not name or not value:
            raise InputError(f"{flag} is {text!r}; write it as in {flag} {example}.")
        if name in found:
            raise InputError(f"{flag} names {name!r} twice. Give it once.")
        found[name] = value
    return found


def shares(texts: Sequence[str] | None, flag: str, example: str) -> dict[str, float] | None:
    """NAME=SHARE options, repeated or separated by commas."""
    items = [item for text in texts or () for item in _split_pairs(text)]
    try:
        return {name: float(value) for name, value in pairs(items, flag, example).items()} or None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{flag} is {' '.join(items)!r}; a share is a number, as in {flag} {example}.") from None


def share_ranges(texts: Sequence[str] | None, flag: str) -> dict[str, tuple[float, float]] | None:
    """NAME=LOW:HIGH options, repeated or separated by commas."""
    found, example = {}, "yes=0.1:0.3"
    for name, ends in pairs([item for text in texts or () for item in _split_pairs(text)], flag, example).items():
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise InputError(f"{flag} gives {name!r} the range {ends!r}; write it as in {flag} {example}.") from None
        found[name] = low, high
    return found or None


def coverage_of(texts: Sequence[str]) -> float | dict[str, float]:
    """One share for all labels, or one for each."""
    with suppress(ValueError):
        (share,) = texts
        return float(share)
    return shares(texts, "--coverage", "0.95, or --coverage yes=0.99,no=0.9") or {}


def _split_pairs(text: str) -> list[str]:
    return text.split(",") if all("=" in item for item in text.split(",")) else [text]


def class_prior_of(texts: Sequence[str] | None) -> dict[str, float] | None:
    return shares(texts, "--class-prior", "yes=0.1,no=0.9")


def prior_columns_of(texts: Sequence[str] | None) -> dict[str, str] | None:
    """The columns that --class-prior names for each label, if it gives no numbers."""
    named = pairs([item for text in texts or () for item in _split_pairs(text)], "--class-prior", "yes=0.1,no=0.9")
    return named if named and not any(re.match(r"[-+]?[\d.,]+(%|e.*)?$", value) for value in named.values()) else None


def split_names(texts: Sequence[str] | None, known: Iterable[Any]) -> list[str]:
    """Names that were repeated or separated by commas. A `known` one may itself hold a comma."""
    whole = {text_of(name).casefold() for name in known}
    return [name for text in texts or () for name in ([text] if text_of(text).casefold() in whole else text.split(","))]


def columns_of(texts: Sequence[str] | None, table: TableFile, flag: str) -> list[str]:
    """The table's columns that an option names."""
    return list(dict.fromkeys(table.find(name, f"{flag} column") for name in split_names(texts, table.names)))


def reading_of(file: FileOptions) -> Reading:
    choices = asdict(file)
    sep = _SEPARATOR_NAMES.get(file.sep or "", file.sep)
    choices.update(na=_spellings(file.na), not_na=_spellings(file.not_na), sep=sep)
    return Reading(**choices)


def _spellings(texts: Sequence[str] | None) -> Spellings:
    return tuple(
        (cleaned(name) or None, cleaned(text)) for name, _, text in (one.rpartition("=") for one in texts or ())
    )


def model_file(model: str | None) -> Path | None:
    return Path(model.rpartition(":")[0]) if model and ":" in model else None


def density_of(model: str | None, settings: list[str] | None) -> Density:
    name = "auto" if model is None else model
    arguments = pairs(settings, "--set", "covariance=shared", split=str.partition)
    if model_file(name):
        if arguments:
            raise InputError("--set gives a built-in family its arguments. A declared density has them in its file.")
        return _declared(name)
    if name.lower() not in shell_families():
        raise InputError(
            f"--model is {name!r}; it must be FILE.py:FUNCTION or one of {listed(shell_families(), most=20)}."
        )
    cls = family(name.lower())
    known = [field.name for field in fields(cls)]
    values = {key.replace("-", "_"): _value(text) for key, text in arguments.items()}
    if unknown := [key for key in values if key not in known]:
        raise InputError(f"--set names {listed(unknown)}, but {name} takes {listed(known) or 'no arguments'}.")
    return cls(**values)


def _value(text: str) -> Any:
    """A number, truth value or JSON list if it reads as one; otherwise the text."""
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def _declared(model: str) -> Density:
    file, _, name = model.rpartition(":")
    try:
        code = compile(Path(file).read_bytes(), file, "exec")
    except OSError as error:
        raise InputError(f"Cannot read the model {file}: {error.strerror}. Check the path.") from None
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}") from None
    sys.path.append(str(Path(file).resolve().parent))  # So that it can import its neighbours.
    defined: dict[str, Any] = {"__name__": Path(file).stem, "__file__": file}
    with redirect_stdout(sys.stderr):
        exec(code, defined)
    if isinstance(defined.get(name), Density):
        return defined[name]
    if name in defined:
        raise InputError(f"{name} in {file} is not a density. Put @bp.density above the function.")
    densities = [key for key, value in defined.items() if isinstance(value, Density)]
    raise InputError(f"{file} has no {name!r}; it declares {listed(densities) or 'no density'}.")


def saved_fit(path: Path, model: str | None, class_prior: list[str] | None = None) -> Fit:
    """Under another class prior it is still the same fit to its calibrated rules."""
    fit = load(path, density_of(model, None) if model_file(model) else None)
    record = record_of(fit)
    if model and not model_file(model) and model.lower() != record.density.name:
        raise InputError(f"{path} holds a fit of {record.density!r}, not of {model}. Leave out --model.")
    if (shares := class_prior_of(class_prior)) is None:
        return fit
    return Fit(replace(record, fixed_prior=prior_vector(shares, fit.labels), saved_fingerprint=record.fingerprint))
