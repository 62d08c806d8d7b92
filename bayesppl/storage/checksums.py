"""Checksums over a file's bytes, and over what it says, which survives another program's way of writing it down."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr

#: A sealed file ends with this mark and the 32 bytes of a SHA-256.
_MARK = b"bayesppl sha256 "
_SEAL_BYTES = len(_MARK) + 32


def sealed(content: bytes) -> bytes:
    """HDF5 overlooks what follows its own end, and drops it when it edits the file."""
    return content + _MARK + hashlib.sha256(content).digest()


def unsealed(file: bytes) -> bytes:
    """Raises `ValueError` if the seal is there but broken. That keeps from HDF5 the damage that can hang it."""
    if not file[-_SEAL_BYTES:].startswith(_MARK):
        return file
    if sealed(content := file[:-_SEAL_BYTES]) != file:
        raise ValueError("its bytes do not match their checksum")
    return content


def json_checksum(content: Any) -> str:
    """Spacing, the order of keys, and 1 against 1.0 make no difference."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


def dataset_checksum(dataset: xr.Dataset, attributes: Any = None) -> str:
    """Over every variable's name, dimensions and values, and over those attributes that matter."""
    digest = hashlib.sha256(json.dumps(attributes).encode())
    for name in sorted(map(str, dataset.variables)):
        variable = dataset.variables[name]
        digest.update(json.dumps([name, variable.dims, variable.shape]).encode())
        if variable.dtype.kind in "biuf":
            stored = np.ascontiguousarray(variable.values, variable.dtype.newbyteorder("<"))
            digest.update(stored.dtype.str.encode())
            digest.update(stored.data)
        else:
            digest.update(json.dumps(list(map(str, variable.values.ravel()))).encode())
    return digest.hexdigest()
