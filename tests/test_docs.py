"""The examples in the manual and the docstrings run, and the manual is in step with the code."""

import doctest
import inspect
import math
import re
import runpy
from decimal import Decimal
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
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n*```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?"
#: The most that a shown figure varies over the draws, as a share of its size. The tutorial's least risk has 0.38.
SPREAD = 0.5


def examples(page):
    """Each block of Python, with the output shown for it: a `text` block that follows with no prose between."""
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


def least_ess(names):
    """Of the sampled fits that a page has made. Without any, its figures have no Monte Carlo error."""
    sampled = [fit for fit in names.values() if isinstance(fit, bp.Fit) and fit.diagnostics.sampled]
    return min((fit.diagnostics.summary["ess_bulk"].min() for fit in sampled), default=math.inf)


def tolerance(shown, printed, ess):
    """One in the last decimal, and four standard errors of the gap between two runs of NUTS, as on two machines."""
    exponent = min(shown.as_tuple().exponent, printed.as_tuple().exponent)
    rounding = Decimal(10) ** exponent if exponent < 0 else 0
    size = shown * (1 - shown) if 0 <= shown <= 1 else abs(shown)  # A probability varies least near 0 and 1.
    return rounding + size * Decimal(4 * SPREAD * math.sqrt(2 / ess))


def shows(shown, printed, ess):
    """Whether the words agree, and the numbers to within `tolerance`. A line of `...` stands for any lines."""

    def same(one, other):
        if re.fullmatch(NUMBER, one) and re.fullmatch(NUMBER, other):
            numbers = [Decimal(text.replace(",", "")) for text in (one, other)]
            return abs(numbers[0] - numbers[1]) <= tolerance(*numbers, ess)
        return one == other

    def agree(wanted, got):
        if not wanted:
            return not got
        if wanted[0] == ["..."]:
            return any(agree(wanted[1:], got[skipped:]) for skipped in range(len(got) + 1))
        if not got or len(wanted[0]) != len(got[0]):
            return False
        return all(map(same, wanted[0], got[0])) and agree(wanted[1:], got[1:])

    def lines(text):
        return [re.findall(rf"{NUMBER}|\.\.\.|\w+|\S", line) for line in text.splitlines() if line.strip()]

    return agree(lines(shown), lines(printed))


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("action risk\n\noperate 0.51\nwait 4,000", True),
        ("...\nwait 4100", True),
        ("action risk\n...", True),
        ("action risk", False),
        ("...\noperate 0.6\n...", False),
        ("...\noperate -0.5\n...", False),
        ("...\nwait 0.5\n...", False),
    ],
)
def test_shown_output_may_differ_only_by_noise(shown, expected):
    assert shows(shown, "action   risk\noperate  0.4987\nwait     4000\n", ess=2000) == expected


@pytest.mark.parametrize(("shown", "expected"), [("0.13 40", True), ("0.14 40", False), ("0.12 41", False)])
def test_output_without_sampling_may_differ_only_by_rounding(shown, expected):
    assert shows(shown, "0.12 40", ess=math.inf) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayesppl.ApproximationWarning", "error::bayesppl.ModelWarning")
@pytest.mark.filterwarnings("ignore:The 585 rows without a label count in full")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    output = ""
    # A page may define a family of its own. pandas would otherwise fit its tables to the terminal.
    with mock.patch.dict(FAMILIES), pd.option_context("display.width", 120, "display.max_columns", 20):
        for code, shown in examples(page):
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
            if shown:
                assert shows(shown, printed, least_ess(names)), f"The page shows\n{shown}\nbut it prints\n{printed}"
            output += printed
    assert output or list(tmp_path.iterdir())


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
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    signature = inspect.signature(call)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_name_a_heading(page):
    def anchors(path):
        prose = re.sub(r"(?ms)^```.*?^```", "", path.read_text(encoding="utf-8"))
        return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)]

    links = re.findall(r"\]\(([\w./-]+\.md)?#([^)\s]+)\)", page.read_text(encoding="utf-8"))
    assert [(path, name) for path, name in links if name not in anchors(page.parent / (path or page.name))] == []
