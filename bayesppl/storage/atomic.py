"""Writing a file so that an interruption leaves the old one whole."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, WriteError

type PathLike = str | os.PathLike[str]

#: Only writing gives these, so they are not mistaken for the faults of a file that is being read meanwhile.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    except OSError as error:
        if error.errno not in _NO_ROOM or isinstance(error, WriteError):
            raise
        kept = "The older file there is unchanged" if final.exists() else "Nothing was written"
        failure = WriteError(f"Cannot write {path}: {os.strerror(error.errno)}. {kept}. Make room, or write elsewhere.")
        failure.errno = error.errno
        raise failure from None
    finally:
        scratch.unlink(missing_ok=True)
