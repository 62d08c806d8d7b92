"""What the command line says: plain text, each notice once, and one message for an error."""

import os
import re
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from ..errors import BayesWarning, InputError, UnsupportedError

#: The library's remedies name Python's arguments; these are the same remedies in the shell.
_IN_THE_SHELL = {
    "with features=": "with --drop",
    "name it in features": "name it in --features",
    "Pass class_prior to update": "Pass --class-prior",
    'declare them with .astype("category")': "declare them with --kind COLUMN=categorical",
    "use calibrate_from_model": "leave out --calibrate to calibrate from the model",
    "rule.calibrate(prediction, truth, data=rows)": "--calibrate DATA",
    'Reject(..., action="refer")': "--reject-action refer",
    "bp.NaiveBayes, bp.TAN or bp.Auto": "--model naive-bayes, tan or auto",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(text: object) -> None:
    """Print a result."""
    print(_printable(str(text)), flush=True)


def say(text: object) -> None:
    """Print a remark, apart from the results."""
    print(_printable(str(text)), file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """A label that holds terminal codes is shown, not obeyed."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _for_the_shell(text: str) -> str:
    for python, shell in _IN_THE_SHELL.items():
        text = text.replace(python, shell)
    return re.sub(r" \(\w+=\S*(?: \S+)? in Python\)", "", text)


@contextmanager
def plain_messages(model: str | None = None) -> Iterator[None]:
    """Run a command. `model` is its --model, because a fault in that file is the user's to mend, not a crash."""
    try:
        with _notices():
            yield
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        message = _message_for(error, model)
        if message is None:
            raise
        say(f"Error: {_for_the_shell(message)}")
        raise typer.Exit(1) from None


def _message_for(error: Exception, model: str | None) -> str | None:
    file = (model or "").rpartition(":")[0]
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    if isinstance(error, InputError | UnsupportedError):
        return f"{file}, line {lines[-1]}: {error}" if lines else str(error)
    if lines:
        return f"{file}, line {lines[-1]}: {type(error).__name__}: {error}"
    if isinstance(error, OSError):
        return f"{error.filename or 'Reading or writing failed'}: {error.strerror or error}."
    return str(error) if isinstance(error, ImportError) else None


@contextmanager
def _notices() -> Iterator[None]:
    """Print warnings as notices. Blocks of rows and folds repeat them with other figures, so only the first shows."""
    first: dict[tuple[str, str], str] = {}
    variants: Counter[tuple[str, str]] = Counter()

    def notice(message: Warning | str, *_: Any) -> None:
        text = _for_the_shell(str(message))
        subject = re.match(r"\D*?'[^']*'", text)
        wording = re.sub(r"'[^']*'| and [\d,]+ more|[\W\d]", "", text)
        key = (subject[0] if subject else "", wording)
        if key not in first:
            first[key] = text
            say(f"Notice: {text}")
        variants[key] += text != first[key]

    with warnings.catch_warnings():
        warnings.simplefilter("always", BayesWarning)
        warnings.showwarning = notice  # type: ignore[assignment]
        yield
    if variants.total():
        say("Notice: other parts of the rows gave notices like those above, with other values or counts.")
