"""A progress bar on standard error that appears only when a job turns out to be slow."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec

_QUIET_SECONDS = 1.0
_one_bar = threading.Lock()
_silent = ContextVar("silent", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def announce(sentence: str, *, show: bool) -> None:
    """Say what is under way, for a wait whose length is unknown."""
    if show and not _silent.get():
        print(sentence, file=sys.stderr, flush=True)


def track[T](steps: Sequence[T], description: str, *, show: bool = True) -> Iterator[T]:
    """Yield the steps. Once they have taken a second, draw a bar, unless an outer job already has one."""
    if not show or _silent.get() or len(steps) < 2 or not _one_bar.acquire(blocking=False):
        yield from steps
        return
    try:
        started, done = time.monotonic(), 0
        while done < len(steps) and time.monotonic() - started < _QUIET_SECONDS:
            yield steps[done]
            done += 1
        if done < len(steps):
            yield from _with_bar(steps, done, description)
    finally:
        _one_bar.release()


def _with_bar[T](steps: Sequence[T], done: int, description: str) -> Iterator[T]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # Rich's notebook bar needs ipywidgets, and warns without it.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    with Progress(console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(escape(description), total=len(steps), completed=done)
        for step in steps[done:]:
            yield step
            bar.advance(task)


@contextmanager
def row_counter(verb: str) -> Iterator[Callable[[int], None]]:
    """One running count on a terminal, in place of a bar for each block."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), verb + " {task.completed:,.0f} rows", TimeElapsedColumn())
    console, quiet = Console(stderr=True), not sys.stderr.isatty()
    with silenced(), Progress(*columns, console=console, transient=True, disable=quiet) as bar:
        task = bar.add_task("", total=None)
        yield lambda rows: bar.advance(task, rows)
