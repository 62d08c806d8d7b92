"""nutpie's internals: a model that is a Python function."""

from collections.abc import Callable
from typing import Any

import numpy as np


def model_of(log_posterior: Callable[..., Any], size: int, start: Callable[[int], np.ndarray]) -> Any:
    """For `nutpie.sample`, whose draws then hold the whole vector as "point". `start` takes a seed."""
    from nutpie.compiled_pyfunc import from_pyfunc

    def expander(*seeds: Any) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        return lambda point: {"point": np.array(point)}

    shape = [np.dtype(float)], [(size,)], ["point"]
    return from_pyfunc(size, lambda: log_posterior, expander, *shape, make_initial_point_fn=start)
