"""Where results go: never over an input, and never in part."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

from ..errors import InputError
from ..storage import replacing


def require_free(output: Path, *inputs: Path | None) -> None:
    """Refuse, before any slow work, an output that is an input or that cannot be written."""
    final = output.expanduser()
    for source in filter(None, inputs):
        if final.exists() and source.expanduser().exists() and final.samefile(source.expanduser()):
            raise InputError(f"The output {output} is also an input, which would be lost. Give -o another name.")
    if final.exists() and not final.is_file():
        raise InputError(f"Cannot write {output}: it is a folder or a device. Give a file name.")
    if not final.parent.is_dir() or not os.access(final.parent, os.W_OK):
        raise InputError(f"Cannot write {output}. Choose a folder that exists and is writable.")


@contextmanager
def csv_destination(output: Path | None) -> Iterator[TextIO]:
    """A UTF-8 text file whose content reaches `output`, or standard output, only if the block succeeds."""
    if output is not None:
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as spool:
        with redirect_stdout(sys.stderr):  # A declared density may print.
            yield spool
        spool.seek(0)
        sys.stdout.flush()
        shutil.copyfileobj(spool.buffer, sys.stdout.buffer)  # type: ignore[type-var]
        sys.stdout.buffer.flush()
