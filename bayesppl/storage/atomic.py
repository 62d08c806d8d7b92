"""Writing a file so that an interruption leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only if the block succeeds."""
    final = Path(path).expanduser().resolve()
    if final.exists() and not final.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    scratch = final.with_name(f".{uuid.uuid4().hex}.partial{final.suffix}")
    try:
        scratch.touch()
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from None
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, scratch)
        scratch.replace(final)
    finally:
        scratch.unlink(missing_ok=True)
