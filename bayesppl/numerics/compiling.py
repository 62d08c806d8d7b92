"""How kernels are compiled, and kept on disk without going stale."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np

# Reordering sums lets loops vectorise; these flags still honour NaN and infinity.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cached on disk."""
    return _compile(function, fastmath=False)


def vectorised_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, but free to reorder arithmetic, so the last bits may depend on a row's position."""
    return _compile(function, fastmath=_REORDERING)


def fused_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, but a product and a sum may be one instruction. The order of the arithmetic stays as written."""
    return _compile(function, fastmath={"contract"})


def callback(signature: str) -> Callable[[Callable[..., Any]], Any]:
    """Like `kernel`, for a C function that is compiled at once."""
    return partial(_cached, compiler=partial(numba.cfunc, signature))


def _compile(function: Callable[..., Any], fastmath: bool | set[str]) -> Any:
    return _cached(function, partial(numba.njit, nogil=True, error_model="numpy", fastmath=fastmath))


def _cached(function: Callable[..., Any], compiler: Callable[..., Any]) -> Any:
    # Numba names its cache files after this, and by itself watches only the kernel's own file.
    function.__qualname__ += f"_{_stamp(function.__module__)}"
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return compiler()(function)


@cache
def _stamp(name: str) -> str:
    """A hash of what a module's kernels can compile in: its code, and the kernels and constants that it imports.

    It is taken at the module's first kernel, when the imports are complete. This module's options count too.
    """
    module, digest = sys.modules[name], hashlib.sha256()
    for file in (__file__, inspect.getfile(module)):
        digest.update(Path(file).read_bytes())
    for key, value in vars(module).items():
        if isinstance(value, int | float | np.ndarray) or (key.isupper() and isinstance(value, tuple)):
            digest.update(repr(np.asarray(value, dtype=object).tolist()).encode())
        elif _is_compiled_in(value) and value.__module__ != name:
            digest.update(_stamp(value.__module__).encode())
    return digest.hexdigest()[:12]


def _is_compiled_in(value: Any) -> bool:
    """Whether it is a kernel or an intrinsic."""
    return type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
