"""What the command line says: plain text, each notice once, and one message for an error."""

import os
import re
import sys
import traceback
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from ..errors import InputError, UnsupportedError
from ..notices import Notice, listening
from ..wording import in_the_shell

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


@contextmanager
def plain_messages(model: str | None = None) -> Iterator[None]:
    """Run a command. `model` is its --model, because a fault in that file is the user's to mend, not a crash."""
    try:
        with in_the_shell(), _notices():
            yield
    except BrokenPipeError:
        # The reader, such as head, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        message = _message_for(error, model)
        if message is None:
            raise
        say(f"Error: {message}")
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
    """Print notices. Blocks of rows repeat them with other figures, so only the first on each topic shows."""
    shown: dict[Hashable, Notice] = {}
    foreign: set[tuple[str, int]] = set()
    varied = False

    def show_first(notice: Notice) -> None:
        nonlocal varied
        if notice.topic not in shown:
            say(f"Notice: {notice}")
        varied |= shown.setdefault(notice.topic, notice) != notice

    def show_foreign(message: Warning | str, category: type[Warning], file: str, line: int, *_: Any) -> None:
        """Another library's warning, or one from the user's own model: once for each line that warns."""
        if (file, line) not in foreign:
            foreign.add((file, line))
            say(f"Notice: {message}")

    shown_by, warnings.showwarning = warnings.showwarning, show_foreign  # type: ignore[assignment]
    try:
        with listening(show_first):
            yield
    finally:
        warnings.showwarning = shown_by
    if varied:
        say("Notice: other parts of the rows gave notices like those above, with other values or counts.")
