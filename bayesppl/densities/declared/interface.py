"""What `fitting` knows of a declared posterior beyond its capabilities. This file does not load PyMC."""

from typing import Protocol, runtime_checkable

import numpy as np

from ...errors import UndefinedRowError


class IndexOutOfRangeError(UndefinedRowError):
    """A row whose cells compute an index that its array does not have."""

    def __init__(self, position: int, reason: str = "") -> None:
        super().__init__(position)
        #: A sentence with `{row}` where the row's name belongs.
        self.reason = reason

    def about(self, row: str) -> str:
        return self.reason.replace("{row}", row)

    def __str__(self) -> str:
        return self.about(f"row number {self.position + 1}")


@runtime_checkable
class SharesEffects(Protocol):
    """For `predict(per=...)`, where the model itself says what the rows of a subject have in common."""

    def check_subjects(self, values: np.ndarray, subjects: np.ndarray, groups: str | None) -> None:
        """Raise or warn if the model says nothing of these subjects. `groups` is the fit's own column of them."""

    def log_density_joined(self, values: np.ndarray, subjects: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """log p(a subject's rows | label, θ) as (draw, subject, label). `subjects` holds each row's, from 0.

        If `draws` is None, it is the log of the mean over all, as (1, subject, label).
        """
