"""Write docs/api.md from the public docstrings."""

import functools
import inspect
import re
from pathlib import Path

import bayesppl as bp

PAGE = Path(__file__).with_name("api.md")
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def signature(function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def markdown(docstring):
    """A NumPy docstring's sections: examples as code, and the others as lists."""
    summary, *rest = SECTION.split(inspect.cleandoc(docstring or ""))
    parts = [summary.strip()]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        else:
            parts.append(f"{title}:\n\n" + "\n".join(map(list_item, re.split(r"\n(?=\S)", body.strip()))))
    return "\n\n".join(parts)


def list_item(entry):
    head, _, text = entry.partition("\n")
    name, _, kind = head.partition(" : ")
    return f"- `{name}`" + f" ({kind})" * bool(kind) + f": {' '.join(text.split())}" * bool(text)


def members(cls):
    own = {
        name: member
        for base in cls.__mro__[::-1]
        if base.__module__.startswith("bayesppl")
        for name, member in vars(base).items()
    }
    for name, member in own.items():
        is_property = isinstance(member, property | functools.cached_property)
        if not name.startswith("_") and (is_property or isinstance(member, classmethod) or inspect.isfunction(member)):
            shown = name if is_property else name + signature(getattr(cls, name))
            yield f"### `{cls.__name__}.{shown}`\n\n{markdown(inspect.getdoc(getattr(cls, name)))}"


def entries(module):
    for name in sorted(module.__all__, key=str.casefold):
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            continue
        made_by_calls = inspect.isclass(thing) and (issubclass(thing, Exception) or "Made by" in thing.__doc__)
        yield f"## `{module.__name__}.{name}{'' if made_by_calls else signature(thing)}`\n\n{markdown(thing.__doc__)}"
        if inspect.isclass(thing):
            yield from members(thing)


def page():
    parts = [entry for module in (bp, bp.plot, bp.distributed) for entry in entries(module)]
    return "\n\n".join(["# API reference", "Built from the docstrings by `make docs`.", *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
