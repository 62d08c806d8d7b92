"""How programs write a missing cell, and which of those spellings hold in a column."""

import string
from collections.abc import Collection

from .reading import Reading

#: "None" and "unknown" are not here: they are real levels in many tables.
MISSING = frozenset(["", "?", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"])
#: Stata's .a to .z, and SAS's .A to .Z and ._. Among words they might as well be file extensions.
DOT_CODES = frozenset(f".{letter}" for letter in string.ascii_letters + "_")
_ERROR_NAMES = {
    "English": "#NULL! #DIV/0! #VALUE! #REF! #NAME? #NUM! #GETTING_DATA #SPILL! #CALC! #FIELD! #BLOCKED! #CONNECT! "
    "#BUSY! #UNKNOWN! #PYTHON! #TIMEOUT! #EXTERNAL! #ERROR! #N/A!",
    "German": "#NV #WERT! #BEZUG! #ZAHL! #ÜBERLAUF! #KALK!",
    "French": "#NUL! #VALEUR! #NOM? #NOMBRE!",
    "Spanish": "#N/D #¡NULO! #¡DIV/0! #¡VALOR! #¡REF! #¿NOMBRE? #¡NUM!",
    "Italian and Portuguese": "#NULLO! #VALORE! #RIF! #NOME? #NULO! #VALOR! #NÚM!",
    "Dutch": "#N/B #LEEG! #DEEL/0! #WAARDE! #VERW! #NAAM? #GETAL!",
    "Russian": "#Н/Д #ПУСТО! #ДЕЛ/0! #ЗНАЧ! #ССЫЛКА! #ИМЯ? #ЧИСЛО!",
}
#: What Excel, LibreOffice and Google Sheets show where a formula failed, or where a column was too narrow.
SPREADSHEET_ERRORS = frozenset(
    [
        *" ".join(_ERROR_NAMES.values()).split(),
        *(f"Err:{code}" for code in range(501, 541)),
        *("#" * width for width in range(4, 21)),
    ]
)
_AMONG_WORDS = MISSING | SPREADSHEET_ERRORS
_AMONG_NUMBERS = MISSING | DOT_CODES


def missing_among_words(reading: Reading, column: str, levels: Collection[object] = ()) -> frozenset[str]:
    """A fit may have a real level such as "NA", which only the user's own `na` overrides."""
    return _adjusted(_AMONG_WORDS, [*reading.not_missing_in(column), *levels], reading.missing_in(column))


def missing_among_numbers(reading: Reading, column: str) -> frozenset[str]:
    """A failed formula is not among them: it may hide an extreme value, so it is refused as stray text.

    Nor does a `not_na` for all columns count here, or it would turn numbers with gaps into words.
    """
    return _adjusted(_AMONG_NUMBERS, reading.not_missing_in(column, by_name=True), reading.missing_in(column))


def _adjusted(usual: frozenset[str], spared: Collection[object], stated: Collection[str]) -> frozenset[str]:
    return usual.difference(spared).union(stated) if spared or stated else usual
