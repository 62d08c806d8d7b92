"""From the option --mislabelled to the argument `mislabelled`."""

from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io import Reading, open_table, typed_by_look


def mislabelled_of(texts: list[str]) -> Any:
    if len(texts) == 1 and Path(texts[0]).is_file():
        with open_table(Path(texts[0]), Reading()) as table:
            return typed_by_look(table, table.names, {table.names[0]: "text"}).set_index(table.names[0])
    if [text.lower() for text in texts] == ["none"]:
        return False
    items = [item for text in texts for item in (text.split(",") if text.count("=") > 1 else [text])]
    rates = {label.strip(): _rate(value, item) for item in items for label, _, value in [item.rpartition("=")]}
    if len(rates) < len(items) or ("" in rates and len(rates) > 1):
        raise InputError(f"--mislabelled is {' '.join(items)!r}. Give one chance for all labels, or one for each.")
    return rates.get("", rates)


def _rate(value: str, item: str) -> float | tuple[float, ...]:
    try:
        return tuple(map(float, value.split(":"))) if ":" in value else float(value)
    except ValueError:
        raise InputError(
            f"--mislabelled is {item!r}, which is no file. Write it as in --mislabelled ill=0.2,well=0.05, or with a "
            "Beta prior as in ill=2:18."
        ) from None
