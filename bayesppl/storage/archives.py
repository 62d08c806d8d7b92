"""A policy's file is a ZIP archive without compression, so that anyone can open it and search its bytes."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from .atomic import PathLike

#: The first member, whose name follows the 30 bytes of its header.
_FIRST = "policy.json"
_HEADER_BYTES = 30


def archived(parts: Mapping[str, bytes]) -> bytes:
    """With no dates, so that the same parts give the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(parts, key=lambda name: name != _FIRST):
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, parts[name])
    return content.getvalue()


def is_policy_file(path: PathLike) -> bool:
    """By its first bytes, so that a truncated one is still taken for a policy."""
    try:
        with Path(path).expanduser().open("rb") as file:
            start = file.read(_HEADER_BYTES + len(_FIRST))
    except OSError:
        return False
    return start.startswith(b"PK") and start.endswith(_FIRST.encode())


def policy_parts(path: PathLike) -> dict[str, bytes]:
    """A compressed member is refused, since it could be of any size."""
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it was packed by another program")
        return {name: archive.read(name) for name in archive.namelist()}
