"""Copy the examples of the manual and the docstrings into examples.json. Run it on the commit of each release."""

import doctest
import inspect
import json
import re
from pathlib import Path

import bayesppl as bp

ROOT = Path(__file__).parents[2]
COPY = Path(__file__).with_name("examples.json")


def on_page(page):
    """Each block of Python and each `bayesppl` command, in order."""
    found = []
    for language, block in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8")):
        found += [block] if language == "python" else re.findall(r"(?m)^bayesppl .*", block.replace("\\\n", " "))
    return found


def examples():
    """By page or docstring. An example may use what those before it left behind."""
    found = {page.name: on_page(page) for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
    del found["architecture.md"]  # It is no user's page, and its examples use what is private.
    for module in (bp, bp.plot, bp.distributed):
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                for docstring in doctest.DocTestFinder().find(thing, f"{module.__name__}.{name}"):
                    found[docstring.name] = [example.source for example in docstring.examples]
    return {name: own for name, own in found.items() if own}


if __name__ == "__main__":
    COPY.write_text(json.dumps(examples(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
