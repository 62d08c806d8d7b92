"""The minimum-error rule."""

from typing import Any

import numpy as np

from .decision import least_risky
from .rule import Rule


class MinError(Rule):
    """Take the most probable label."""

    _name = "min-error"

    def _arguments(self) -> dict[str, Any]:
        return {}

    def _policy(self) -> str:
        return "Take the most probable label."

    def _choose(self, proba: np.ndarray, log_density: np.ndarray, table: np.ndarray) -> np.ndarray:
        return least_risky(-proba)
