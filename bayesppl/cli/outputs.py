"""Where results go: never over an input, and never in part."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from ..errors import InputError
from ..io import PACKED
from ..storage import replacing
from ..wording import listed

#: The endings of delimited text, and what each separates its cells with.
SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t", ".psv": "|"}
#: gzip is kept from recording the scratch file's name and the time.
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}


def format_of(output: Path) -> str:
    """The name's ending, before any that says how it is compressed."""
    return (output.with_suffix("") if output.suffix.lower() in _COMPRESSORS else output).suffix.lower()


def require_free(output: Path, *inputs: Path | None) -> None:
    """Refuse, before any slow work, an output that is an input or that cannot be written."""
    final = output.expanduser()
    for source in filter(None, inputs):
        if final.exists() and source.expanduser().exists() and final.samefile(source.expanduser()):
            raise InputError(f"The output {output} is also an input, which would be lost. Give -o another name.")
    if final.exists() and not final.is_file():
        raise InputError(f"Cannot write {output}: it is a folder or a device. Give a file name.")
    if output.suffix.lower() in PACKED and format_of(output) not in SEPARATORS:
        raise InputError(
            f"Cannot write {output}: only the text of decide is compressed, under a name such as out.csv.gz that ends "
            f"in one of {listed(_COMPRESSORS)}. Give -o another name."
        )
    if not final.parent.is_dir() or not os.access(final.parent, os.W_OK):
        raise InputError(f"Cannot write {output}. Choose a folder that exists and is writable.")


@contextmanager
def csv_destination(output: Path | None) -> Iterator[TextIO]:
    """A UTF-8 text file whose content reaches `output`, or standard output, only if the block succeeds."""
    if output is not None:
        compressed = _COMPRESSORS.get(output.suffix.lower(), lambda file: file)
        with (
            replacing(output) as scratch,
            scratch.open("wb") as raw,
            io.TextIOWrapper(compressed(raw), encoding="utf-8", newline="") as file,
        ):
            yield file
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as spool:
        with redirect_stdout(sys.stderr):  # A declared density may print.
            yield spool
        spool.seek(0)
        sys.stdout.flush()
        shutil.copyfileobj(spool.buffer, sys.stdout.buffer)  # type: ignore[type-var]
        sys.stdout.buffer.flush()
