"""Notices: typed reasons to doubt a result. They are carried on the result, and shown as warnings.

Code tells notices apart by their types and fields, never by their wording. Who hears of them is a context variable, so
what one thread holds back is no concern of another's.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar


class BayesWarning(UserWarning):
    """A result was produced, but there is a reason to doubt it. Filter by this class or a subclass, not by wording.

    Attributes
    ----------
    notice : object
        What the warning shows, as a result's `notices` holds it. Its `columns` are those that it concerns.
    """

    notice: "Notice"


class DataWarning(BayesWarning):
    """Some cells, columns or labels were left out, or read in a way that may not be what was meant."""


class ModelWarning(BayesWarning):
    """Held-out rows contradict the density, so decisions are corrected, and what the model alone says may be wrong."""


class SamplingWarning(BayesWarning):
    """NUTS did not converge, so the probabilities may be wrong."""


class ApproximationWarning(BayesWarning):
    """Some figures are rough, such as the intervals of rows that lie far from the training data."""


class CalibrationWarning(BayesWarning):
    """A rule's promise or an error rate may not hold, because of the rows that it came from."""


@dataclass(frozen=True)
class Notice(ABC):
    """A subclass stands beside the code that gives it, and adds the figures that its message needs."""

    #: The columns that it concerns, if any.
    columns: tuple[str, ...] = field(default=(), kw_only=True)
    #: Other folds gave a notice on the same topic, with other figures.
    recurs: bool = field(default=False, kw_only=True)

    category: ClassVar[type[BayesWarning]] = DataWarning

    @abstractmethod
    def message(self) -> str: ...

    @property
    def topic(self) -> Hashable:
        """Notices on one topic differ only in their figures, so a reader needs just the first."""
        return type(self), self.columns

    def __str__(self) -> str:
        return self.message() + (" Other folds gave similar warnings." if self.recurs else "")


def _warn(notice: Notice) -> None:
    warning = notice.category(str(notice))
    warning.notice = notice
    warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parent),))


_listener: ContextVar[Callable[[Notice], None]] = ContextVar("listener", default=_warn)


def notify(*notices: Notice) -> None:
    """Tell whoever listens. By default that is a warning, which points at the user's own line."""
    for notice in notices:
        _listener.get()(notice)


@contextmanager
def listening(listener: Callable[[Notice], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def noting(*, hold: type[Notice] | tuple[()] = ()) -> Iterator[list[Notice]]:
    """List the notices of a block. They are also passed on at once, except those of the type `hold`."""
    outer = _listener.get()
    notices: list[Notice] = []

    def note(notice: Notice) -> None:
        notices.append(notice)
        if not isinstance(notice, hold):
            outer(notice)

    with listening(note):
        yield notices


def first_of_each_topic(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    firsts: dict[Hashable, Notice] = {}
    for notice in notices:
        first = firsts.setdefault(notice.topic, notice)
        if notice != first:
            firsts[notice.topic] = replace(first, recurs=True)
    return tuple(firsts.values())


class _ForeignWarnings(type):
    """As a filter's category, it matches the warnings of some `kinds`, but never one of ours."""

    kinds: tuple[type[Warning], ...]

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, cls.kinds) and not issubclass(other, BayesWarning)


@contextmanager
def ignoring_warnings(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Silence another library's warnings, around a call to that library alone.

    This adds one filter and takes that one away. `catch_warnings` would put back all of them, undoing other threads'.
    """
    ignored: Any = _ForeignWarnings("Ignored", (Warning,), {"kinds": (category,)})
    warnings.filterwarnings("ignore", message, ignored)
    try:
        yield
    finally:
        ignored.kinds = ()  # Another library may have copied the filters meanwhile.
        for entry in [entry for entry in warnings.filters if entry[2] is ignored]:
            warnings.filters.remove(entry)  # type: ignore[attr-defined]
