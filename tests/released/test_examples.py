"""The last release's documented examples run against today's code.

Those that today's docs still hold are run by tests/test_docs.py and tests/cli/test_program.py, and not again here.
"""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesppl as bp
from bayesppl.cli import app

from .copy_examples import COPY, examples


def to_run(released, today):
    """The released examples up to the last one that today's lack, since it may need those before it."""
    gone = [at for at, example in enumerate(released) if example not in today]
    return released[: gone[-1] + 1] if gone else []


def changed():
    today = examples()
    released = json.loads(COPY.read_text(encoding="utf-8"))
    due = {name: to_run(own, today.get(name, [])) for name, own in released.items()}
    return [pytest.param(own, id=name) for name, own in due.items() if own]


@pytest.mark.parametrize(("today", "expected"), [("abc", ""), ("axbc", ""), ("axc", "ab"), ("ab", "abc"), ("", "abc")])
def test_a_changed_example_runs_with_those_before_it(today, expected):
    assert to_run([*"abc"], [*today]) == [*expected]


@pytest.mark.slow
@pytest.mark.filterwarnings("default")  # A program that gets a new warning still works.
@pytest.mark.parametrize("released", changed())
def test_the_examples_that_have_changed_since_the_release_still_run(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__", "bp": bp, "np": np, "pd": pd}  # Docstrings take these for granted.
    for example in released:
        if example.startswith("bayesppl "):
            result = CliRunner().invoke(app, shlex.split(example, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.stderr
        else:
            exec(example, names)
