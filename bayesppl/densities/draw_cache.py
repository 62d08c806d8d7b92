"""Keeping draws that are slow to make, within a budget of memory."""

import math
from collections.abc import Callable, Hashable


class DrawCache[T]:
    """Keeps the latest value, and the first ones that fit.

    Callers sweep all the draws again and again, so keeping only the most recent would never help them.
    """

    def __init__(self, most_numbers: int) -> None:
        self._room: float = most_numbers
        self._kept: dict[Hashable, T] = {}
        self._latest: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T], numbers: float | Callable[[T], float] = math.inf) -> T:
        """The value of `make()`, which holds so many numbers. It must be the same whenever it is made."""
        value = self._kept.get(key, self._latest.get(key))
        if value is None:
            value = make()
            self._latest = {key: value}
            size = numbers(value) if callable(numbers) else numbers
            if size <= self._room and key not in self._kept:  # Another thread may have made it meanwhile.
                self._kept[key], self._room = value, self._room - size
        return value
