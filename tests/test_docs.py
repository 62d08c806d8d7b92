"""The examples in the manual and the docstrings run, and the manual is in step with the code."""

import doctest
import inspect
import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import bayesppl as bp
from bayesppl.densities.base import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = [getattr(module, name) for module in (bp, bp.plot, bp.distributed) for name in module.__all__]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(FAMILIES):  # A page may define a family of its own.
        exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out or list(tmp_path.iterdir())


@pytest.mark.slow
def test_docstring_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for thing in PUBLIC:
        if not inspect.ismodule(thing):
            for example in doctest.DocTestFinder().find(thing, extraglobs={"bp": bp, "np": np, "pd": pd}):
                runner.run(example)
    assert runner.tries > 10
    assert runner.failures == 0


def public_calls():
    for thing in PUBLIC:
        if inspect.isfunction(thing):
            yield thing
        elif inspect.isclass(thing) and not issubclass(thing, Exception):
            yield from [] if "Made by" in thing.__doc__ else [thing]
            for name, method in inspect.getmembers(thing, lambda one: inspect.isfunction(one) or inspect.ismethod(one)):
                if name[0] != "_" and method.__module__.startswith("bayesppl") and name not in dir(BaseEstimator):
                    yield method


@pytest.mark.parametrize("call", dict.fromkeys(public_calls()), ids=lambda call: call.__qualname__)
def test_a_docstring_gives_every_parameter_and_the_result(call):
    _, *parts = re.split(r"(?m)^(\w+)\n-{3,}\n", inspect.getdoc(call))
    sections, signature = dict(zip(parts[::2], parts[1::2], strict=True)), inspect.signature(call)
    headings = re.findall(r"(?m)^(\S[^:\n]*)", sections.get("Parameters", ""))
    assert set(re.findall(r"\w+", " ".join(headings))) == set(signature.parameters) - {"self"}
    assert "Returns" in sections or inspect.isclass(call) or signature.return_annotation is None


def test_the_api_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == built, "Run make docs."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
