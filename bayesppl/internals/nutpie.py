"""nutpie's internals: a model that is a Python function, or one that is machine code."""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

#: From a seed to a chain's first point.
type Start = Callable[[int], np.ndarray]


def model_of(log_posterior: Callable[..., Any], size: int, start: Start) -> Any:
    """For `nutpie.sample`, whose draws then hold the whole vector as "point"."""
    from nutpie.compiled_pyfunc import from_pyfunc

    def expander(*seeds: Any) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        return lambda point: {"point": np.array(point)}

    shape = [np.dtype(float)], [(size,)], ["point"]
    return from_pyfunc(size, lambda: log_posterior, expander, *shape, make_initial_point_fn=start)


def compiled_model_of(log_posterior: Any, user_data: np.ndarray, size: int, start: Start) -> Any:
    """The same for a `numba.cfunc`, whose chains need no GIL.

    It takes the size, pointers to the point, the gradient and the log density, and the address of `user_data`. It
    returns 0, or a positive number at a point that the sampler should turn back from.
    """
    from nutpie.compile_pymc import CompiledPyMCModel

    return CompiledPyMCModel(
        compiled_logp_func=log_posterior,
        compiled_expand_func=SimpleNamespace(address=ctypes.cast(_copy_point, ctypes.c_void_p).value),
        initial_point_func=start,
        user_data=user_data,
        n_expanded=size,
        shape_info=(["point"], [slice(size)], [(size,)]),
        _n_dim=size,
        _shapes={"point": (size,)},
        _coords={},
        dims={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
def _copy_point(size: int, expanded_size: int, point: int, expanded: int, user_data: int) -> int:
    ctypes.memmove(expanded, point, 8 * size)
    return 0
