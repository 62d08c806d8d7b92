"""Options whose text has a structure: pairs, shares and lists of columns."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from ..errors import InputError
from ..io import Reading, TableFile, cleaned
from .options import FileOptions


def pairs(texts: Sequence[str] | None, flag: str, example: str, *, split: Callable = str.rpartition) -> dict[str, str]:
    """NAME=VALUE options as a mapping. By default the name is the user's own text, and may hold an equals sign."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = map(cleaned, split(text, "="))
        if not name or not value:
            raise InputError(f"{flag} is {text!r}; write it as in {flag} {example}.")
        if name in found:
            raise InputError(f"{flag} names {name!r} twice. Give it once.")
        found[name] = value
    return found


def shares(texts: Sequence[str] | None, flag: str, example: str) -> dict[str, float] | None:
    """NAME=SHARE options, repeated or separated by commas."""
    items = [item for text in texts or () for item in _split_pairs(text)]
    try:
        return {name: float(value) for name, value in pairs(items, flag, example).items()} or None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{flag} is {' '.join(items)!r}; a share is a number, as in {flag} {example}.") from None


def _split_pairs(text: str) -> list[str]:
    return text.split(",") if all("=" in item for item in text.split(",")) else [text]


def class_prior_of(texts: Sequence[str] | None) -> dict[str, float] | None:
    return shares(texts, "--class-prior", "yes=0.1,no=0.9")


def columns_of(texts: Sequence[str] | None, table: TableFile, flag: str) -> list[str]:
    """The table's columns that an option names, repeated or separated by commas. A name may itself hold a comma."""
    whole = {name.casefold() for name in table.names}
    names = [name for text in texts or () for name in ([text] if text.casefold() in whole else text.split(","))]
    return list(dict.fromkeys(table.find(name, f"{flag} column") for name in names))


def reading_of(file: FileOptions) -> Reading:
    na = tuple(
        (cleaned(name) or None, cleaned(text)) for name, _, text in (one.rpartition("=") for one in file.na or ())
    )
    choices = asdict(file)
    choices.update(na=na, sep="\t" if file.sep in ("tab", r"\t") else file.sep)
    return Reading(**choices)
