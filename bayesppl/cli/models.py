"""From --model to a density, and from a saved file to a fit."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..data import prior_vector
from ..densities import FAMILIES, Density, family
from ..errors import InputError
from ..fitting import Fit, load
from ..wording import listed
from .arguments import class_prior_of, pairs


def model_file(model: str | None) -> Path | None:
    return Path(model.rpartition(":")[0]) if model and ":" in model else None


def density_of(model: str | None, settings: list[str] | None) -> Density:
    name = "auto" if model is None else model
    arguments = pairs(settings, "--set", "covariance=shared", split=str.partition)
    if model_file(name):
        if arguments:
            raise InputError("--set gives a built-in family its arguments. A declared density has them in its file.")
        return _declared(name)
    if name.lower() not in FAMILIES:
        raise InputError(f"--model is {name!r}; it must be FILE.py:FUNCTION or one of {listed(FAMILIES, most=20)}.")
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
    if model and not model_file(model) and model.lower() != fit._record.density.name:
        raise InputError(f"{path} holds a fit of {fit._record.density!r}, not of {model}. Leave out --model.")
    if (shares := class_prior_of(class_prior)) is None:
        return fit
    return Fit(replace(fit._record, fixed_prior=prior_vector(shares, fit.labels), saved_fingerprint=fit._fingerprint))
