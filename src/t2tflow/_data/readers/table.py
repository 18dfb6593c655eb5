"""What every format is read as: named columns, and rows of text.

Typed values as the text that their author sees.

What people call their columns, as `name_key` spells it.
"""

import datetime
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from t2tflow._data.readers.limits import MOST_CHARACTERS, too_long

UNTRANSLATED, UNFINISHED = "without a translation", "marked as fuzzy or unfinished"
OTHER_LANGUAGES = "in another pair of languages (see --input-column and --target-column)"
MARKED_BAD = "with a reply whose label marks it as bad"
_SAMPLED_CHARACTERS = 300


def clean(text: str) -> str:
    """One spelling for text that looks the same, without the white space around it."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text).strip()


class Row(NamedTuple):
    number: int
    cells: Sequence[str]
    fault: str = ""
    """Why it cannot be used, in words that follow "it"."""
    aside: str = ""
    """Why it is no example, though nothing is wrong with it, in words that follow "rows"."""

    def cell(self, place: int) -> str:
        return clean(self.cells[place]) if place < len(self.cells) else ""

    def is_empty(self) -> bool:
        return not self.fault and not "".join(self.cells).strip()


Rows = Callable[[], Iterator[Row]]


@dataclass(frozen=True)
class Form:
    """How a table was stored, as far as it takes to write it back alike."""

    separator: str = ""
    quotes_are_text: bool = False
    sheet: str = ""
    header: int = 0
    """The number of its line or row, if it has one."""
    records: Callable[[], Iterator[tuple[int, object]]] | None = None
    """Of JSON, the one behind each row."""
    is_parquet: bool = False


@dataclass(frozen=True)
class Table:
    path: Path
    columns: Sequence[str]
    """Empty text for one that has no name."""
    rows: Rows
    """Each call starts at the first row below the header."""
    unit: str = "line"
    doubts: list[str] = field(default_factory=list)
    """Warnings of what had to be guessed."""
    layout: Sequence[str] = ()
    """What was found out, in words that follow "with"."""
    languages: Sequence[str] = ()
    """In a translation file, each column's, or empty text. The first is the one translated from."""
    has_lists: bool = False
    """Whether an empty cell may stand for a list of several values."""
    form: Form = Form()

    def doubt(self, warning: str) -> None:
        """Rows are read more than once."""
        if warning not in self.doubts:
            self.doubts.append(warning)


def bounded_row(number: int, cells: Sequence[str], path: Path) -> Row:
    """For a format that has no lines."""
    if max(map(len, cells), default=0) > MOST_CHARACTERS:
        raise too_long(f"A cell in row {number:,} of {path}")
    return Row(number, cells)


def text_row(number: int, cells: Sequence[str]) -> Row:
    """For JSON, whose escapes can spell what is no character."""
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return Row(number, (), "holds half of a surrogate pair")
    return Row(number, cells)


def sample_of(rows: Rows, count: int) -> list[Row]:
    """The first rows that hold anything, with long cells cut."""
    sound = (row for row in rows() if not (row.fault or row.aside or row.is_empty()))
    return [
        Row(row.number, [clean(cell.strip()[:_SAMPLED_CHARACTERS]) for cell in row.cells])
        for row in itertools.islice(sound, count)
    ]


def name_key(name: str) -> str:
    """The same for names that differ only in case, spaces or Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", folded).strip()


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        # Several values are no one text.
        return as_text(value[0]) if len(value) == 1 and not isinstance(value[0], dict) else ""
    # NaN is how pandas writes a gap.
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    with suppress(UnicodeDecodeError):
        return value.decode() if isinstance(value, bytes) else str(value)
    return ""


def flattened(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """An inner record's values are named `outer.inner`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _any_of(names: str) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(names.split())})s?( text)?")


INPUT = _any_of(
    "input source src text sentence review message content body question prompt tweet comment "
    "description document article utterance sms query original instruction headline"
)
LABEL = _any_of("label class category sentiment intent topic tag polarity emotion")
ANSWER = _any_of("target tgt trg translation output answer response completion summary reference")
BOOKKEEPING = re.compile(
    r"(.* )?(id|uuid|url|date|time|timestamp)|index|idx|no\.?|nr\.?|#|row|split|created( at)?"
    r"|unnamed: \d+"
)
ROW_NUMBER = re.compile(r"id|index|idx|unnamed: \d+|index level \d+")
_LANGUAGE = _any_of(
    "en de fr es pt it nl ru zh ja english german french spanish portuguese italian dutch russian "
    "chinese japanese arabic hindi"
)


def is_usual(key: str) -> bool:
    return any(kind.fullmatch(key) for kind in (INPUT, LABEL, ANSWER, _LANGUAGE)) or key == "id"
